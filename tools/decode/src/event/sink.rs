//! Taking a run's events one at a time.

use super::{Point, Span};
use crate::batch::{Batch, BatchSink, Split};
use crate::report::Report;
use crate::run::Run;
use crate::selection::Selection;

/// Takes the events of a run.
///
/// A span comes once, when it has ended, with all that was added to it; so children come before
/// their parents. The events of one thread come in their exact order, but for detached spans and
/// those that are open or clipped, which can come later. Threads are not ordered among each other.
pub trait Sink {
    /// Takes a span.
    fn span(&mut self, _span: &Span<'_>) {}
    /// Takes an event without duration.
    fn point(&mut self, _point: &Point<'_>) {}
    /// Hears that this many more of [`Run::bytes`] are done.
    fn progress(&mut self, _bytes: u64) {}
}

pub(crate) struct OneAtATime<'s, S>(pub(crate) &'s mut S);

impl<S: Sink> BatchSink for OneAtATime<'_, S> {
    fn batch(&mut self, batch: &Batch<'_>) {
        batch.feed(self.0);
    }

    fn progress(&mut self, bytes: u64) {
        self.0.progress(bytes);
    }
}

impl Run {
    /// Streams the selected events to `sink`, one process after the other.
    pub fn decode(&self, selection: &Selection, sink: &mut impl Sink) -> Report {
        self.scan(selection, &mut OneAtATime(sink))
    }

    /// Streams the selected events to `sinks`, with a thread for each. A process's events all go to one
    /// sink. [`scan_parallel`](Self::scan_parallel) can also divide a process.
    pub fn decode_parallel<S: Sink + Send>(&self, selection: &Selection, sinks: &mut [S]) -> Report {
        self.scan_parallel(selection, Split::Processes, &mut sinks.iter_mut().map(OneAtATime).collect::<Vec<_>>())
    }
}
