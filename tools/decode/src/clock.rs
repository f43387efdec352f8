//! From ticks to Unix time, through one mapping per host.
//!
//! The mapping is linear between knots, which are a thinned set of all the host's anchors. It
//! follows the monotonic clock, so setting the wall clock moves no event.

use steptrace_format::layout::Anchor;

/// Knots are this far apart, once a recording is that old.
pub(crate) const KNOT_SPACING_NS: u64 = 100_000_000;
/// Anchors that are closer than this give a rate that is mostly noise.
const SHORTEST_BASELINE_NS: u64 = 20_000;
/// An anchor further than this from the mapping knows better than the mapping does.
const AGREEMENT_NS: f64 = 2_000.0;
/// The wall clock's distance from the monotonic clock changes by more only if it is set.
pub(crate) const WALL_STEP_NS: u64 = 5_000_000;
const RATE_BITS: u32 = 50;

/// What broke a host's clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClockBreakKind {
    /// The cycle counter jumped, stood still or was reset.
    Counter,
    /// The wall clock was set, or the machine slept. Later times do not include the jump.
    WallClock,
}

/// A moment at which a host's clocks stopped agreeing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockBreak {
    /// Unix time, at or shortly after the break.
    pub at_ns: u64,
    /// Which clock jumped.
    pub kind: ClockBreakKind,
    /// By how much.
    pub jump_ns: i64,
}

/// Moves one host's times onto another's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Correction {
    /// What is added to a time at `reference_ns`.
    pub offset_ns: i64,
    /// What is added for each nanosecond after it.
    pub drift: f64,
    /// A time on the host's own clock.
    pub reference_ns: u64,
    /// A process of the host whose clock the times are moved onto, if they are aligned with any.
    #[doc(hidden)]
    pub basis: Option<usize>,
    /// How far `offset_ns` can be from the truth, if that is known.
    pub uncertainty_ns: Option<u64>,
}

impl Correction {
    /// Adds `offset_ns + drift * (time - reference_ns)` to each time.
    pub fn new(offset_ns: i64, drift: f64, reference_ns: u64) -> Self {
        Self { offset_ns, drift, reference_ns, ..Self::default() }
    }

    /// Corrects a time on the host's own clock.
    #[inline]
    pub fn apply(&self, unix_ns: u64) -> u64 {
        let drifted = (unix_ns.wrapping_sub(self.reference_ns) as i64 as f64 * self.drift) as i64;
        unix_ns.saturating_add_signed(self.offset_ns.saturating_add(drifted))
    }
}

#[derive(Clone, Copy, Debug)]
struct Knot {
    ticks: u64,
    ns: u64,
    /// Nanoseconds per tick from here on.
    rate: f64,
    /// Whether the counter runs unbroken to the next knot.
    continues: bool,
}

impl Knot {
    fn ns_from_here(&self, ticks: u64) -> f64 {
        ticks.wrapping_sub(self.ticks) as i64 as f64 * self.rate
    }
}

/// A stretch of ticks over which the mapping is one multiplication.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Piece {
    first_ticks: u64,
    length: u64,
    first_ns: u64,
    rate: u64,
}

impl Piece {
    #[inline(always)]
    pub(crate) fn unix_ns(&self, ticks: u64) -> Option<u64> {
        let elapsed = ticks.wrapping_sub(self.first_ticks);
        // Shifting first leaves the result in the product's high word. A piece is short enough for that.
        let ns = ((u128::from(elapsed << (64 - RATE_BITS)) * u128::from(self.rate)) >> 64) as u64;
        (elapsed < self.length).then(|| self.first_ns.wrapping_add(ns))
    }

    pub(crate) fn first_ns(&self) -> u64 {
        self.first_ns
    }
}

/// One host's mapping.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    knots: Vec<Knot>,
    /// The usual nanoseconds per tick.
    pub(crate) rate: f64,
    /// Unix time less monotonic time, when recording started.
    offset: u64,
    pub(crate) breaks: Vec<ClockBreak>,
}

pub(crate) fn wall_offset(anchor: &Anchor) -> u64 {
    anchor.unix_ns.wrapping_sub(anchor.monotonic_ns)
}

/// Keeps the first and the last of `anchors`, and between them enough to interpolate well.
pub(crate) fn thin(anchors: &mut Vec<Anchor>) {
    anchors.sort_unstable_by_key(|anchor| anchor.monotonic_ns);
    let (Some(&first), Some(&last)) = (anchors.first(), anchors.last()) else { return };
    let mut next_ns = 0;
    anchors.retain(|anchor| {
        let keep = anchor.monotonic_ns >= next_ns;
        if keep {
            let age = anchor.monotonic_ns - first.monotonic_ns;
            next_ns = anchor.monotonic_ns.saturating_add(age.clamp(SHORTEST_BASELINE_NS, KNOT_SPACING_NS));
        }
        keep
    });
    if anchors.len() > 1
        && anchors.last().is_some_and(|kept| last.monotonic_ns - kept.monotonic_ns < SHORTEST_BASELINE_NS)
    {
        anchors.pop();
    }
    if anchors.last().is_some_and(|kept| kept.monotonic_ns < last.monotonic_ns) {
        anchors.push(last);
    }
}

/// What passed between two anchors.
#[derive(Clone, Copy)]
struct Stretch {
    ticks: f64,
    ns: f64,
}

impl Stretch {
    fn between(pair: &[Anchor]) -> Self {
        let ticks = pair[1].ticks.wrapping_sub(pair[0].ticks) as i64 as f64;
        Self { ticks, ns: (pair[1].monotonic_ns - pair[0].monotonic_ns) as f64 }
    }

    fn rate(&self) -> f64 {
        self.ns / self.ticks
    }

    fn jump_ns(&self, rate: f64) -> f64 {
        self.ticks * rate - self.ns
    }

    /// A time daemon can hurry the monotonic clock by 1% for some seconds, but not by 0.1% for long.
    fn is_unbroken(&self, rate: f64) -> bool {
        let tolerance_ns = (self.ns / 100.0).min(self.ns / 1000.0 + 1e8) + 5_000.0;
        self.ticks > 0.0 && self.jump_ns(rate).abs() <= tolerance_ns
    }
}

/// Nanoseconds per tick over the stretches that agree with each other.
fn usual_rate(stretches: &[Stretch]) -> f64 {
    let mut forward: Vec<_> = stretches.iter().filter(|stretch| stretch.ticks > 0.0).collect();
    forward.sort_unstable_by(|one, other| one.rate().total_cmp(&other.rate()));
    let agreeing = |rate: f64| stretches.iter().filter(move |stretch| stretch.is_unbroken(rate));
    // Among few stretches the median can be a broken one. The shortest is the least likely to be.
    let shortest = forward.iter().min_by(|one, other| one.ns.total_cmp(&other.ns));
    let guesses = forward.get(forward.len() / 2).into_iter().chain(shortest).map(|stretch| stretch.rate());
    let Some(guess) = guesses.max_by_key(|&rate| agreeing(rate).count()) else { return 1.0 };
    let (ticks, ns) = agreeing(guess).fold((0.0, 0.0), |(ticks, ns), part| (ticks + part.ticks, ns + part.ns));
    if ticks > 0.0 { ns / ticks } else { guess }
}

impl Timeline {
    pub(crate) fn new(mut anchors: Vec<Anchor>) -> Self {
        thin(&mut anchors);
        let stretches: Vec<_> = anchors.windows(2).map(Stretch::between).collect();
        let rate = usual_rate(&stretches);
        let knot = |anchor: &Anchor| Knot { ticks: anchor.ticks, ns: anchor.monotonic_ns, rate, continues: false };
        let offset = anchors.first().map_or(0, wall_offset);
        let mut timeline = Self { knots: anchors.iter().map(knot).collect(), rate, offset, breaks: Vec::new() };
        for ((knot, pair), stretch) in timeline.knots.iter_mut().zip(anchors.windows(2)).zip(stretches) {
            let at_ns = pair[1].monotonic_ns.wrapping_add(offset);
            if stretch.is_unbroken(rate) {
                (knot.rate, knot.continues) = (stretch.rate(), true);
            } else {
                let jump_ns = stretch.jump_ns(rate) as i64;
                timeline.breaks.push(ClockBreak { at_ns, kind: ClockBreakKind::Counter, jump_ns });
            }
            let jump_ns = wall_offset(&pair[1]).wrapping_sub(wall_offset(&pair[0])) as i64;
            if jump_ns.unsigned_abs() > WALL_STEP_NS {
                timeline.breaks.push(ClockBreak { at_ns, kind: ClockBreakKind::WallClock, jump_ns });
            }
        }
        timeline
    }

    /// The uncorrected Unix time of a reading of the monotonic clock.
    pub(crate) fn unix_ns(&self, monotonic_ns: u64) -> u64 {
        monotonic_ns.wrapping_add(self.offset)
    }

    /// The piece that starts at `ticks`, which were read near the anchor at `anchor_ticks`.
    pub(crate) fn piece(&self, anchor_ticks: u64, anchor_ns: u64, ticks: u64, correction: &Correction) -> Piece {
        // The anchor is placed by its monotonic time, since ticks can repeat. A record lies within
        // about a second of its anchor, which is fewer knots than this.
        const REACH_KNOTS: usize = 64;
        let own = Knot { ticks: anchor_ticks, ns: anchor_ns, rate: self.rate, continues: false };
        let mut at = self.knots.partition_point(|knot| knot.ns <= anchor_ns).saturating_sub(1);
        let agrees = |knot: &&Knot| {
            (knot.ns_from_here(anchor_ticks) - anchor_ns.wrapping_sub(knot.ns) as i64 as f64).abs() <= AGREEMENT_NS
        };
        let (mut knot, mut length) = (own, 1 << 32);
        if self.knots.get(at).filter(agrees).is_some() {
            for _ in 0..REACH_KNOTS {
                if ticks < self.knots[at].ticks && at > 0 && self.knots[at - 1].continues {
                    at -= 1;
                } else if self.knots[at].continues && ticks >= self.knots[at + 1].ticks {
                    at += 1;
                } else {
                    break;
                }
            }
            knot = self.knots[at];
            if knot.continues {
                length = self.knots[at + 1].ticks.wrapping_sub(ticks).clamp(1, length);
            }
        }
        let monotonic_ns = knot.ns.saturating_add_signed(knot.ns_from_here(ticks).round() as i64);
        let rate = (knot.rate * (1.0 + correction.drift) * (1u64 << RATE_BITS) as f64) as u64;
        Piece { first_ticks: ticks, length, first_ns: correction.apply(self.unix_ns(monotonic_ns)), rate }
    }
}
