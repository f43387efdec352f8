//! Counting the polls of a span.
//!
//! `tracing::Instrument` enters a span for each poll of its future, and a layer is told no more than of any other
//! entry. So an entry counts as a further poll if the one before it was in the same step, or like it in none. A span
//! that a model keeps, and enters once in each step, has no polls.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::runtime::thread::StepContext;

const COUNT_BITS: u32 = 32;

/// The low bits of the serial of a span's latest step, and how often the span was entered in that.
#[derive(Default)]
pub(super) struct Polls(AtomicU64);

impl Polls {
    /// Counts an entry in a step. Returns its number, unless it is the first.
    ///
    /// A future is polled by one thread at a time. Threads that race for another span can only repeat a number.
    #[inline(always)]
    pub(super) fn enter(&self, step: StepContext) -> Option<u32> {
        let (before, step) = (self.0.load(Relaxed), step.serial() as u32);
        let earlier = if (before >> COUNT_BITS) as u32 == step { before as u32 } else { 0 };
        let number = earlier.saturating_add(1);
        self.0.store(u64::from(step) << COUNT_BITS | u64::from(number), Relaxed);
        (earlier > 0).then_some(number)
    }

    /// Goes on from where `other` is.
    #[inline(always)]
    pub(super) fn set(&self, other: &Self) {
        self.0.store(other.0.load(Relaxed), Relaxed);
    }
}
