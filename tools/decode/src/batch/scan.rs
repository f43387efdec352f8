//! Passing a run's batches to sinks, on one thread or several.
//!
//! A *worker* is a thread with its sink. It takes the processes that no other has begun, and then helps
//! with those that are unfinished. Within a process it takes the next segment, reads it, waits for its
//! *turn* to pair it, and then describes and delivers the batch while another worker pairs the next.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::Batch;
use super::describe::Describer;
use crate::context::Context;
use crate::error::DamageLog;
use crate::index::Applied;
use crate::pairing::{Blocks, Pairing, Schedule};
use crate::process::Process;
use crate::report::{ProcessReport, Report};
use crate::run::Run;
use crate::selection::{Matcher, Selection};

/// Takes the batches of a run. Any closure that takes a `&Batch<'_>` is one.
pub trait BatchSink {
    /// Takes a batch. Those of one process come in the order of their numbers.
    fn batch(&mut self, batch: &Batch<'_>);
    /// Hears that it has had its share of a process, before it gets a batch of another.
    fn leave_process(&mut self, _process: &Process) {}
    /// Hears that all the sinks have left a process. Only one of them hears it.
    fn finish_process(&mut self, _process: &Process, _report: &ProcessReport) {}
    /// Hears that this many more of [`Run::bytes`] are done.
    fn progress(&mut self, _bytes: u64) {}
    /// Whether the scan can stop, for all its sinks. Its report then lacks the unfinished processes.
    fn has_enough(&self) -> bool {
        false
    }
}

impl<F: FnMut(&Batch<'_>)> BatchSink for F {
    fn batch(&mut self, batch: &Batch<'_>) {
        self(batch);
    }
}

/// How a scan divides the events among several sinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Any batch can go to any sink, so that even one thread's events keep several processors busy.
    Batches,
    /// All the batches of a process go to one sink.
    Processes,
}

/// Changes each batch before the selection is applied to it.
pub(crate) trait Refine: Sync {
    fn refine(&self, batch: &mut Batch<'_>);
    /// The ids of the only steps whose events it keeps, in order. What cannot hold those need not be read.
    fn step_ids(&self) -> Option<&[u64]> {
        None
    }
}

impl Refine for () {
    fn refine(&self, _: &mut Batch<'_>) {}
}

impl Run {
    /// Passes the selected events to `sink`, one process after the other.
    pub fn scan(&self, selection: &Selection, sink: &mut impl BatchSink) -> Report {
        self.scan_refined(selection, &Applied::new(self, selection, &Context::default().with_threads(1)), sink)
    }

    /// Passes the selected events to `sinks`, with a thread for each. The batches and the report are
    /// the same however many they are.
    pub fn scan_parallel<S: BatchSink + Send>(&self, selection: &Selection, split: Split, sinks: &mut [S]) -> Report {
        let applied = Applied::new(self, selection, &Context::default().with_threads(sinks.len()));
        self.scan_refined_parallel(selection, &applied, split, sinks)
    }

    /// All of one process on this thread, without the index, which is built from it.
    pub(crate) fn scan_as_recorded(&self, process: &Process, mut sink: impl FnMut(&Batch<'_>)) {
        self.scan_refined(&Selection { processes: vec![process.index()], ..Selection::default() }, &(), &mut sink);
    }

    pub(crate) fn scan_refined(&self, selection: &Selection, refine: &dyn Refine, sink: &mut impl BatchSink) -> Report {
        self.report(Scan::new(self, selection, refine, Split::Processes).work(0, sink))
    }

    pub(crate) fn scan_refined_parallel<S: BatchSink + Send>(
        &self,
        selection: &Selection,
        refine: &dyn Refine,
        split: Split,
        sinks: &mut [S],
    ) -> Report {
        if let [only] = sinks {
            return self.scan_refined(selection, refine, only);
        }
        let scan = &Scan::new(self, selection, refine, split);
        self.report(std::thread::scope(|scope| {
            let spawn = |(number, sink): (usize, _)| scope.spawn(move || scan.work(number, sink as &mut S));
            let workers: Vec<_> = sinks.iter_mut().enumerate().map(spawn).collect();
            let results = workers.into_iter().map(|worker| worker.join());
            results.flat_map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        }))
    }
}

/// A sink that panics ends the scan anyway, so a poisoned lock needs no handling.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Scan<'a> {
    run: &'a Run,
    selection: &'a Selection,
    refine: &'a dyn Refine,
    split: Split,
    processes: Vec<&'a Process>,
    /// The first of `processes`. The last worker to leave one frees it.
    begun: Mutex<Vec<Weak<Job<'a>>>>,
    is_stopped: AtomicBool,
}

/// A process, and its scan once the first worker has prepared that.
type Job<'a> = (&'a Process, OnceLock<ProcessScan<'a>>);

struct ProcessScan<'a> {
    matcher: Matcher<'a>,
    schedule: Schedule<'a>,
    next_turn: AtomicUsize,
    turns: Mutex<Turns<'a>>,
    turn_ended: Condvar,
    nameless: AtomicU64,
}

struct Turns<'a> {
    /// `None` once a worker has panicked, whose turn would never end.
    current: Option<usize>,
    pairing: Pairing<'a>,
}

impl<'a> Scan<'a> {
    fn new(run: &'a Run, selection: &'a Selection, refine: &'a dyn Refine, split: Split) -> Self {
        let (begun, is_stopped) = Default::default();
        Self { run, selection, refine, split, processes: run.selected(selection), begun, is_stopped }
    }

    /// Returns the results of the processes that this worker was the last to leave.
    fn work(&self, worker: usize, sink: &mut dyn BatchSink) -> Vec<(ProcessReport, DamageLog)> {
        let begin = || {
            let mut begun = lock(&self.begun);
            let job = Arc::new((*self.processes.get(begun.len())?, OnceLock::new()));
            begun.push(Arc::downgrade(&job));
            Some(job)
        };
        let helped = if self.split == Split::Batches { self.processes.len() } else { 0 };
        // The latest processes have the most left. Each worker starts with another of them.
        let unfinished =
            (0..helped).rev().filter_map(|at| lock(&self.begun)[(at + helped - worker % helped) % helped].upgrade());
        let (mut results, mut batch) = (Vec::new(), None);
        for job in std::iter::from_fn(begin).chain(unfinished).take_while(|_| !self.is_stopped.load(Relaxed)) {
            let (process, prepared) = &*job;
            let (process, batch) = (*process, batch.get_or_insert_with(|| Batch::new(process, &self.run.rows)));
            batch.process = process;
            self.take_turns(prepared.get_or_init(|| self.prepare(process)), batch, sink);
            let finished = Arc::into_inner(job).and_then(|(_, prepared)| prepared.into_inner()?.into_results());
            finished.iter().for_each(|(report, _)| sink.finish_process(process, report));
            results.extend(finished);
        }
        results
    }

    fn prepare(&self, process: &'a Process) -> ProcessScan<'a> {
        let (schedule, pairing) =
            Pairing::new(process, self.selection, self.refine.step_ids(), self.run.processes().len());
        ProcessScan {
            matcher: Matcher::new(self.selection, process),
            schedule,
            next_turn: AtomicUsize::new(0),
            turns: Mutex::new(Turns { current: Some(0), pairing }),
            turn_ended: Condvar::new(),
            nameless: AtomicU64::new(0),
        }
    }

    fn take_turns(&self, scan: &ProcessScan<'a>, batch: &mut Batch<'a>, sink: &mut dyn BatchSink) {
        let _wakes_the_others = OnPanic(scan);
        let (process, mut blocks, mut describer) = (batch.process, Blocks::default(), None);
        loop {
            if sink.has_enough() {
                self.is_stopped.store(true, Relaxed);
            }
            let turn = (!self.is_stopped.load(Relaxed)).then(|| scan.next_turn.fetch_add(1, Relaxed));
            let Some(turn) = turn.filter(|&turn| turn < scan.schedule.turns()) else { break };
            let describer = describer.get_or_insert_with(|| Describer::new(process));
            let mut deliver = |batch: &mut Batch<'_>| {
                describer.describe(batch);
                self.refine.refine(batch);
                if !scan.matcher.allows_all {
                    batch.retain(|event| scan.matcher.allows(event));
                }
                if !batch.is_empty() {
                    sink.batch(batch);
                }
                batch.clear();
            };
            let bytes = scan.schedule.read(turn, &mut blocks, batch);
            let is_anothers = |turns: &mut Turns<'_>| turns.current.is_some_and(|current| current != turn);
            let mut turns =
                scan.turn_ended.wait_while(lock(&scan.turns), is_anothers).unwrap_or_else(PoisonError::into_inner);
            if turns.current.is_none() || scan.turns.is_poisoned() {
                return self.is_stopped.store(true, Relaxed);
            }
            turns.pairing.pair(&scan.schedule, turn, &blocks, batch, &mut deliver);
            turns.current = Some(turn + 1);
            drop(turns);
            scan.turn_ended.notify_all();
            deliver(batch);
            sink.progress(bytes);
        }
        if let Some(describer) = describer {
            scan.nameless.fetch_add(describer.nameless, Relaxed);
            sink.leave_process(process);
        }
    }
}

impl ProcessScan<'_> {
    /// Returns `None` if the scan was stopped.
    fn into_results(self) -> Option<(ProcessReport, DamageLog)> {
        let Turns { current, pairing } = self.turns.into_inner().ok()?;
        (current? == self.schedule.turns()).then(|| pairing.into_report(self.nameless.into_inner()))
    }
}

struct OnPanic<'s, 'a>(&'s ProcessScan<'a>);

impl Drop for OnPanic<'_, '_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            lock(&self.0.turns).current = None;
            self.0.turn_ended.notify_all();
        }
    }
}
