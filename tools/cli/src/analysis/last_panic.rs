//! Where a thread last panicked, told by the spans that the panic ended.

use std::ops::Range;

use steptrace_decode::Span;

/// Spans end from the inside out, so those past this depth are the outermost.
const MOST_SPANS: usize = 128;

/// The spans that one thread's latest panic ended, each with a `T` that describes it.
pub(crate) struct LastPanic<T>(Vec<(Range<u64>, T)>);

impl<T> Default for LastPanic<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> LastPanic<T> {
    /// Takes a span that a panic ended, in any order. Returns what is no longer kept.
    pub(crate) fn add(&mut self, span: &Span<'_>, item: T) -> Vec<T> {
        self.insert(span.start_ns()..span.end_ns(), item)
    }

    fn insert(&mut self, during_ns: Range<u64>, item: T) -> Vec<T> {
        // Of two that began together, the one that ended later is the outer one.
        let place = self.0.partition_point(|(kept, _)| (kept.start, during_ns.end) < (during_ns.start, kept.end));
        self.0.insert(place, (during_ns, item));
        let innermost_ns = self.0[self.0.len() - 1].0.start;
        let is_earlier = |(kept, _): &mut (Range<u64>, T)| kept.start < innermost_ns && kept.end <= innermost_ns;
        let mut dropped: Vec<_> = self.0.extract_if(.., is_earlier).collect();
        dropped.extend(self.0.drain(..self.0.len().saturating_sub(MOST_SPANS)));
        dropped.into_iter().map(|(_, item)| item).collect()
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(during_ns, item)| _ = self.insert(during_ns, item));
    }

    /// When the innermost span ended.
    pub(crate) fn at_ns(&self) -> Option<u64> {
        self.0.last().map(|(during_ns, _)| during_ns.end)
    }

    /// From the outside in.
    pub(crate) fn spans(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, item)| item)
    }
}
