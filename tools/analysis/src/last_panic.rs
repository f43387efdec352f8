//! Where a thread last panicked, told by the spans that the panic ended.

use std::ops::Range;

use steptrace_decode::{EventKind, Span};
use steptrace_format::key;

/// Spans end from the inside out, so those past this depth are the outermost.
const MOST_SPANS: usize = 128;

/// Whether the span ended on the thread that began it. Blocking transfers and collectives do.
pub(crate) fn stayed_on_its_thread(span: &Span<'_>) -> bool {
    let is_remote = matches!(span.kind(), EventKind::Transfer | EventKind::Sending | EventKind::Collective);
    !span.is_detached() || is_remote && span.busy_ns().is_none()
}

/// The spans that one thread's latest panic ended, each with a `T` that describes it.
pub(crate) struct LastPanic<T> {
    /// From the outside in.
    spans: Vec<(Range<u64>, T)>,
    /// When the thread first began a span after those, other than in a destructor.
    went_on_ns: Option<u64>,
}

impl<T> Default for LastPanic<T> {
    fn default() -> Self {
        Self { spans: Vec::new(), went_on_ns: None }
    }
}

impl<T> LastPanic<T> {
    /// Takes a span that a panic ended. Returns what is no longer kept.
    pub(crate) fn add(&mut self, span: &Span<'_>, item: T) -> Vec<T> {
        let (start_ns, end_ns) = (span.start_ns(), span.end_ns());
        let is_new = self.at_ns().is_some_and(|at_ns| start_ns >= at_ns && end_ns > at_ns)
            || self.went_on_ns.is_some_and(|ns| ns < end_ns);
        let mut dropped = if is_new { std::mem::take(self).spans } else { Vec::new() };
        // Of two that began together, the one that ended later is the outer one.
        let place = self.spans.partition_point(|(kept, _)| (kept.start, end_ns) < (start_ns, kept.end));
        self.spans.insert(place, (start_ns..end_ns, item));
        dropped.extend(self.spans.drain(..self.spans.len().saturating_sub(MOST_SPANS)));
        dropped.into_iter().map(|(_, item)| item).collect()
    }

    /// Takes any other span of the thread.
    pub(crate) fn see(&mut self, span: &Span<'_>) {
        let is_later = self.went_on_ns.is_none() && self.at_ns().is_some_and(|at_ns| span.start_ns() >= at_ns);
        if is_later && span.attribute(key::CLEANUP).is_none() {
            self.went_on_ns = Some(span.start_ns());
        }
    }

    /// Whether the panic was caught, and the thread did more.
    pub(crate) fn went_on(&self) -> bool {
        self.went_on_ns.is_some()
    }

    /// When the innermost span ended.
    pub(crate) fn at_ns(&self) -> Option<u64> {
        self.spans.last().map(|(during_ns, _)| during_ns.end)
    }

    /// From the outside in.
    pub(crate) fn spans(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.spans.iter().map(|(_, item)| item)
    }
}
