//! What a host's clocks read at the times that the caller gives.

use std::fmt::Debug;

use steptrace_format::layout::Anchor;

/// The rate of a true cycle counter. It is a power of two, so that times decode exactly.
pub const TICKS_PER_NS: u64 = 2;

/// A host's cycle counter, monotonic clock and wall clock, as functions of the caller's time.
pub trait Clocks: Debug + Send + Sync {
    /// What all three read.
    fn anchor(&self, at_ns: u64) -> Anchor;

    /// What the counter reads.
    fn ticks(&self, at_ns: u64) -> u64 {
        self.anchor(at_ns).ticks
    }

    /// What the wall clock reads. This is what a program gives as an event's own time.
    fn unix_ns(&self, at_ns: u64) -> u64 {
        self.anchor(at_ns).unix_ns
    }
}

/// Clocks for a caller whose times are Unix nanoseconds.
#[derive(Debug)]
pub(crate) struct UnixTime;

impl Clocks for UnixTime {
    fn anchor(&self, at_ns: u64) -> Anchor {
        Anchor { ticks: at_ns.wrapping_mul(TICKS_PER_NS), monotonic_ns: at_ns, unix_ns: at_ns }
    }
}

/// For how many ticks an anchor serves in a recording of this age, as in the recorder.
pub(crate) fn anchor_window(age_ns: u64) -> u32 {
    (age_ns.min(1_000_000_000) * TICKS_PER_NS).max(1 << 16) as u32
}
