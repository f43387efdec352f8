//! How a caller steers long work: the threads that it takes, its progress, and an early end.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::batch::Refine;
use crate::event::OneAtATime;
use crate::index::Applied;
use crate::{Batch, BatchSink, Process, ProcessReport, Report, Run, Selection, Sink, Split};

/// Hears how far the work is. Work makes one or more *passes* over the recordings. One can run inside another.
pub trait Progress: Send + Sync {
    /// A pass over so many bytes begins.
    fn begin(&self, bytes: u64);
    /// So many more are read. Any thread can call this.
    fn advance(&self, bytes: u64);
    /// The pass is over.
    fn end(&self);
}

/// What analyses and exports take besides their input. A clone is cancelled together with its original.
///
/// By default, work takes a thread for each processor up to 8, and tells nobody of its progress.
#[derive(Clone, Default)]
pub struct Context {
    threads: Option<NonZeroUsize>,
    progress: Option<Arc<dyn Progress>>,
    is_cancelled: Arc<AtomicBool>,
}

impl Context {
    /// Uses so many threads, or the default for 0. No result depends on it.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: NonZeroUsize::new(threads), ..self }
    }

    /// Tells `progress` how far the work is.
    pub fn with_progress(self, progress: impl Progress + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// How many threads the work may use.
    pub fn threads(&self) -> usize {
        /// Each thread has its own tables, so this also bounds the memory.
        const MOST_BY_DEFAULT: usize = 8;
        let default = || std::thread::available_parallelism().map_or(1, usize::from).min(MOST_BY_DEFAULT);
        self.threads.map_or_else(default, usize::from)
    }

    /// Has the work end soon, with [`Cancelled`]. Any thread can call this.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// A cancelled pass ends early, so work asks this before it trusts what a pass found.
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.is_cancelled.load(Relaxed) { Err(Cancelled) } else { Ok(()) }
    }

    /// Tells how far a [`pass`](Self::pass) is: so many more bytes are read.
    pub fn advance(&self, bytes: u64) {
        self.progress.iter().for_each(|progress| progress.advance(bytes));
    }

    /// Shows `work` as a pass over so many bytes.
    pub fn pass<T>(&self, bytes: u64, work: impl FnOnce() -> T) -> T {
        self.progress.iter().for_each(|progress| progress.begin(bytes));
        let result = work();
        self.progress.iter().for_each(|progress| progress.end());
        result
    }

    /// One pass with [`Run::scan`].
    pub fn scan(&self, run: &Run, selection: &Selection, sink: &mut impl BatchSink) -> Result<Report, Cancelled> {
        let applied = Applied::new(run, selection, self);
        let report =
            self.pass(run.bytes(selection), || run.scan_refined(selection, &applied, &mut Steered(sink, self)));
        self.check().map(|()| report)
    }

    /// One pass with [`Run::scan_parallel`], and a new sink for each thread.
    pub fn scan_parallel<S: BatchSink + Send>(
        &self,
        run: &Run,
        selection: &Selection,
        split: Split,
        new_sink: impl Fn() -> S,
    ) -> Result<(Vec<S>, Report), Cancelled> {
        self.scan_refined(run, selection, &Applied::new(run, selection, self), split, new_sink)
    }

    pub(crate) fn scan_refined<S: BatchSink + Send>(
        &self,
        run: &Run,
        selection: &Selection,
        refine: &dyn Refine,
        split: Split,
        new_sink: impl Fn() -> S,
    ) -> Result<(Vec<S>, Report), Cancelled> {
        let mut sinks: Vec<S> = (0..self.threads()).map(|_| new_sink()).collect();
        let mut steered: Vec<_> = sinks.iter_mut().map(|sink| Steered(sink, self)).collect();
        let report =
            self.pass(run.bytes(selection), || run.scan_refined_parallel(selection, refine, split, &mut steered));
        self.check().map(|()| (sinks, report))
    }

    /// One pass with [`Run::decode`].
    pub fn decode(&self, run: &Run, selection: &Selection, sink: &mut impl Sink) -> Report {
        self.pass(run.bytes(selection), || run.scan(selection, &mut Steered(&mut OneAtATime(sink), self)))
    }

    /// One pass with [`Run::decode_parallel`], and a new sink for each thread.
    pub fn decode_parallel<S: Sink + Send>(
        &self,
        run: &Run,
        selection: &Selection,
        new_sink: impl Fn() -> S,
    ) -> (Vec<S>, Report) {
        let mut sinks: Vec<S> = (0..self.threads()).map(|_| new_sink()).collect();
        let mut views: Vec<_> = sinks.iter_mut().map(OneAtATime).collect();
        let mut steered: Vec<_> = views.iter_mut().map(|view| Steered(view, self)).collect();
        let report = self.pass(run.bytes(selection), || run.scan_parallel(selection, Split::Processes, &mut steered));
        (sinks, report)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Context").field("threads", &self.threads()).finish_non_exhaustive()
    }
}

/// The work's [`Context`] was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancelled;

impl fmt::Display for Cancelled {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the work was cancelled")
    }
}

impl std::error::Error for Cancelled {}

/// A sink that reports to a context, and stops when that is cancelled.
struct Steered<'a, S>(&'a mut S, &'a Context);

impl<S: BatchSink> BatchSink for Steered<'_, S> {
    fn batch(&mut self, batch: &Batch<'_>) {
        self.0.batch(batch);
    }

    fn leave_process(&mut self, process: &Process) {
        self.0.leave_process(process);
    }

    fn finish_process(&mut self, process: &Process, report: &ProcessReport) {
        self.0.finish_process(process, report);
    }

    fn progress(&mut self, bytes: u64) {
        self.0.progress(bytes);
        self.1.progress.iter().for_each(|progress| progress.advance(bytes));
    }

    fn has_enough(&self) -> bool {
        self.1.check().is_err() || self.0.has_enough()
    }
}
