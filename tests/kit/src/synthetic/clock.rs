//! A host's clocks, as functions of true time.

use std::ops::Range;

use steptrace_write::{Anchor, Clocks, TICKS_PER_NS};

/// The Unix time of true time 0, which is in January 2026.
pub const EPOCH_NS: u64 = 1_767_225_600_000_000_000;
/// The monotonic clock at true time 0.
const UPTIME_NS: u64 = 1_000_000_000_000;

/// The cycle counter, the monotonic clock and the wall clock. By default all three are true.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    offset_ns: i64,
    drift: f64,
    counter_drift: f64,
    /// From when, and by how many nanoseconds.
    counter_jumps: Vec<(u64, i64)>,
    wall_jumps: Vec<(u64, i64)>,
    /// When, and by what part of the time.
    slews: Vec<(Range<u64>, f64)>,
}

fn jumped(jumps: &[(u64, i64)], at_ns: u64) -> i64 {
    jumps.iter().filter(|(from_ns, _)| *from_ns <= at_ns).map(|(_, by_ns)| by_ns).sum()
}

impl Clock {
    /// True clocks.
    pub fn new() -> Self {
        Self::default()
    }

    /// The wall clock is this far ahead at time 0.
    pub fn offset_ns(self, offset_ns: i64) -> Self {
        Self { offset_ns, ..self }
    }

    /// All three clocks gain this much.
    pub fn drift_ppm(self, ppm: f64) -> Self {
        Self { drift: ppm / 1e6, ..self }
    }

    /// The counter gains this much on the other two.
    pub fn counter_drift_ppm(self, ppm: f64) -> Self {
        Self { counter_drift: ppm / 1e6, ..self }
    }

    /// A time daemon has the monotonic clock and the wall clock gain `part` of the time `during`.
    pub fn slew(mut self, during: Range<u64>, part: f64) -> Self {
        self.slews.push((during, part));
        self
    }

    fn slewed_ns(&self, at_ns: u64) -> u64 {
        let gain = |(during, part): &(Range<u64>, f64)| {
            (at_ns.min(during.end).saturating_sub(during.start) as f64 * part) as i64
        };
        self.elapsed_ns(at_ns).wrapping_add_signed(self.slews.iter().map(gain).sum())
    }

    /// The counter jumps.
    pub fn counter_jump(mut self, at_ns: u64, by_ns: i64) -> Self {
        self.counter_jumps.push((at_ns, by_ns));
        self
    }

    /// The counter starts again from about 0.
    pub fn counter_reset(self, at_ns: u64) -> Self {
        let reading_ns = self.ticks(at_ns) / TICKS_PER_NS;
        self.counter_jump(at_ns, -(reading_ns as i64))
    }

    /// The wall clock is set.
    pub fn wall_jump(mut self, at_ns: u64, by_ns: i64) -> Self {
        self.wall_jumps.push((at_ns, by_ns));
        self
    }

    /// The machine sleeps: the monotonic clock stands still, and the others go on. The sleep takes no
    /// true time.
    pub fn sleep(self, at_ns: u64, for_ns: i64) -> Self {
        self.counter_jump(at_ns, for_ns).wall_jump(at_ns, for_ns)
    }

    #[inline]
    fn elapsed_ns(&self, at_ns: u64) -> u64 {
        at_ns.wrapping_add_signed((at_ns as f64 * self.drift) as i64)
    }

    /// What the wall clock reads. This is what a program gives as an event's own time.
    pub fn unix_ns(&self, at_ns: u64) -> u64 {
        (EPOCH_NS + self.slewed_ns(at_ns)).wrapping_add_signed(self.offset_ns + jumped(&self.wall_jumps, at_ns))
    }
}

impl Clocks for Clock {
    fn ticks(&self, at_ns: u64) -> u64 {
        let error_ns = (at_ns as f64 * self.counter_drift) as i64 + jumped(&self.counter_jumps, at_ns);
        (UPTIME_NS + self.elapsed_ns(at_ns)).wrapping_add_signed(error_ns).wrapping_mul(TICKS_PER_NS)
    }

    fn anchor(&self, at_ns: u64) -> Anchor {
        let monotonic_ns = UPTIME_NS + self.slewed_ns(at_ns);
        Anchor { ticks: self.ticks(at_ns), monotonic_ns, unix_ns: self.unix_ns(at_ns) }
    }
}
