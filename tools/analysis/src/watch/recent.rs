//! Sums that forget.

use std::collections::VecDeque;

/// The figures of a view are those of about this long.
pub(super) const WINDOW_NS: u64 = 10_000_000_000;
const BUCKET_NS: u64 = 1_000_000_000;

/// A `T` for each of the latest seconds in which anything was added, the oldest first.
#[derive(Default)]
pub(super) struct Recent<T>(VecDeque<(u64, T)>);

impl<T: Default> Recent<T> {
    /// The bucket for this time, which is no earlier than any before.
    pub(super) fn at(&mut self, now_ns: u64) -> &mut T {
        if self.0.back().is_none_or(|(second, _)| *second != now_ns / BUCKET_NS) {
            self.0.push_back((now_ns / BUCKET_NS, T::default()));
        }
        let latest = self.0.len() - 1;
        &mut self.0[latest].1
    }

    fn old(&self, now_ns: u64, least: usize) -> usize {
        let old = self.0.partition_point(|(second, _)| *second <= now_ns.saturating_sub(WINDOW_NS) / BUCKET_NS);
        old.min(self.0.len().saturating_sub(least))
    }

    /// Drops the buckets from before the window, but keeps the `least` latest. Returns whether any is left.
    pub(super) fn forget(&mut self, now_ns: u64, least: usize) -> bool {
        self.0.drain(..self.old(now_ns, least));
        !self.0.is_empty()
    }

    /// Those that [`Self::forget`] would keep.
    pub(super) fn within(&self, now_ns: u64, least: usize) -> impl DoubleEndedIterator<Item = &T> {
        self.iter().skip(self.old(now_ns, least))
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.0.iter().map(|(_, bucket)| bucket)
    }
}
