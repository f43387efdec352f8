//! From ticks to Unix time, through one mapping per host.
//!
//! The mapping is linear between knots, which are a thinned set of all the host's anchors. It
//! follows the monotonic clock, so setting the wall clock moves no event.
//!
//! A time daemon *slews* the monotonic clock: it runs it fast or slow for a while. Between two
//! anchors that looks just like a small jump of the counter, so only what no slew explains is a break.

use steptrace_format::layout::Anchor;

/// Knots are this far apart, once a recording is that old.
pub(crate) const KNOT_SPACING_NS: u64 = 100_000_000;
/// Anchors that are closer than this give a rate that is mostly noise.
const SHORTEST_BASELINE_NS: u64 = 20_000;
/// An anchor further than this from the mapping, and than a slew explains, knows better than the mapping does.
const AGREEMENT_NS: f64 = 2_000.0;
/// How much two rates of the monotonic clock can differ. Linux slews by up to a tenth either way, and
/// the usual rate of a recording can itself be a slewed one.
const MOST_SLEW: f64 = 1.1 / 0.9 - 1.0;
/// Rates that differ by less are the same but for drift.
const MOST_DRIFT: f64 = 0.001;
/// Every record lies within this time after some knot.
const RECORDS_REACH_NS: f64 = 1.5e9;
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

    /// Whether an anchor at or after this knot lies on the mapping, which goes on to `next`.
    fn agrees_with(&self, ticks: u64, ns: u64, next: Option<&Self>) -> bool {
        let nearest_knot_ns =
            next.filter(|_| self.continues).map_or(0, |next| next.ns.abs_diff(ns).min(self.ns.abs_diff(ns)));
        let error_ns = self.ns_from_here(ticks) - ns.wrapping_sub(self.ns) as i64 as f64;
        error_ns.abs() <= AGREEMENT_NS + nearest_knot_ns as f64 * MOST_SLEW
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

    /// The same piece, for ticks that count from `origin`.
    #[inline(always)]
    pub(crate) fn after(&self, origin: u64) -> Self {
        Self { first_ticks: self.first_ticks.wrapping_sub(origin), ..*self }
    }

    pub(crate) fn first_ns(&self) -> u64 {
        self.first_ns
    }
}

/// One host's mapping.
#[derive(Debug, Default)]
pub(crate) struct ClockMap {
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
    /// Enough for both sides of a jump, and for a slew that starts or stops beside it.
    const BEND_DEPTH: u32 = 3;
    anchors.sort_unstable_by_key(|anchor| anchor.monotonic_ns);
    let (Some(&first), Some(&last)) = (anchors.first(), anchors.last()) else { return };
    let (mut spaced, mut next_ns) = (Vec::new(), 0);
    for (index, anchor) in anchors.iter().enumerate() {
        let is_clear_of_last = index == 0 || last.monotonic_ns - anchor.monotonic_ns >= SHORTEST_BASELINE_NS;
        if anchor.monotonic_ns >= next_ns && is_clear_of_last {
            let age = anchor.monotonic_ns - first.monotonic_ns;
            next_ns = anchor.monotonic_ns.saturating_add(age.clamp(SHORTEST_BASELINE_NS, KNOT_SPACING_NS));
            spaced.push(index);
        }
    }
    spaced.extend((first.monotonic_ns < last.monotonic_ns).then_some(anchors.len() - 1));
    let mut kept = vec![first];
    for pair in spaced.windows(2) {
        keep_bends(&anchors[pair[0]..=pair[1]], BEND_DEPTH, &mut kept);
        kept.push(anchors[pair[1]]);
    }
    *anchors = kept;
}

/// Adds the anchors that lie furthest from the line between the first and the last, in order.
fn keep_bends(anchors: &[Anchor], depth: u32, kept: &mut Vec<Anchor>) {
    const BEND_NS: f64 = 20_000.0;
    let ([first, .., last], 1..) = (anchors, depth) else { return };
    let whole = Stretch::between(first, last);
    let is_inside = |anchor: &Anchor| {
        (anchor.monotonic_ns - first.monotonic_ns).min(last.monotonic_ns - anchor.monotonic_ns) >= SHORTEST_BASELINE_NS
    };
    let distances = (anchors.iter().enumerate())
        .filter(|(_, anchor)| is_inside(anchor))
        .map(|(index, anchor)| (index, Stretch::between(first, anchor).jump_ns(whole.rate()).abs()));
    let furthest = distances.filter(|&(_, ns)| ns > BEND_NS).max_by(|one, other| one.1.total_cmp(&other.1));
    if let Some((index, _)) = furthest {
        keep_bends(&anchors[..=index], depth - 1, kept);
        kept.push(anchors[index]);
        keep_bends(&anchors[index..], depth - 1, kept);
    }
}

/// What passed between two anchors.
#[derive(Clone, Copy)]
struct Stretch {
    ticks: f64,
    ns: f64,
    wall_jump_ns: i64,
}

impl Stretch {
    /// How far off the readings of an anchor can be.
    const NOISE_NS: f64 = 5_000.0;

    fn between(from: &Anchor, to: &Anchor) -> Self {
        Self {
            ticks: to.ticks.wrapping_sub(from.ticks) as i64 as f64,
            ns: (to.monotonic_ns - from.monotonic_ns) as f64,
            wall_jump_ns: wall_offset(to).wrapping_sub(wall_offset(from)) as i64,
        }
    }

    fn rate(&self) -> f64 {
        self.ns / self.ticks
    }

    fn jump_ns(&self, rate: f64) -> f64 {
        self.ticks * rate - self.ns
    }

    fn has_rate(&self, rate: f64) -> bool {
        let tolerance_ns = (self.ns / 100.0).min(self.ns * MOST_DRIFT + 1e8) + Self::NOISE_NS;
        self.ticks > 0.0 && self.jump_ns(rate).abs() <= tolerance_ns
    }

    fn has_wall_step(&self) -> bool {
        self.wall_jump_ns.unsigned_abs() > WALL_STEP_NS
    }

    /// Whether the counter and the wall clock went on while the monotonic clock stood still.
    fn has_sleep(&self, rate: f64) -> bool {
        let slept_ns = self.wall_jump_ns as f64;
        self.has_wall_step() && (self.jump_ns(rate) - slept_ns).abs() < slept_ns / 2.0
    }

    fn is_unbroken(&self, rate: f64) -> bool {
        let is_slew = self.ticks > 0.0 && self.jump_ns(rate).abs() <= self.ns * MOST_SLEW + Self::NOISE_NS;
        is_slew && !self.has_sleep(rate)
    }

    /// Its rate, if it tells that a slew was under way, and otherwise the usual one.
    fn rate_or(&self, usual: f64) -> f64 {
        let is_slewed = self.jump_ns(usual).abs() > self.ns * MOST_DRIFT + 10.0 * Self::NOISE_NS;
        if is_slewed && self.is_unbroken(usual) { self.rate() } else { usual }
    }
}

/// Nanoseconds per tick over the stretches that agree with each other.
fn usual_rate(stretches: &[Stretch]) -> f64 {
    let mut forward: Vec<_> = stretches.iter().filter(|stretch| stretch.ticks > 0.0).collect();
    forward.sort_unstable_by(|one, other| one.rate().total_cmp(&other.rate()));
    let agreeing = |rate: f64| stretches.iter().filter(move |stretch| stretch.has_rate(rate));
    // Among few stretches the median can be a broken one. The shortest is the least likely to be.
    let shortest = forward.iter().min_by(|one, other| one.ns.total_cmp(&other.ns));
    let guesses = forward.get(forward.len() / 2).into_iter().chain(shortest).map(|stretch| stretch.rate());
    let Some(guess) = guesses.max_by_key(|&rate| agreeing(rate).count()) else { return 1.0 };
    let (ticks, ns) = agreeing(guess).fold((0.0, 0.0), |(ticks, ns), part| (ticks + part.ticks, ns + part.ns));
    if ticks > 0.0 { ns / ticks } else { guess }
}

/// The knots of an unbroken stretch. In a long silence the records are all near its start, and a slew
/// or a jump most likely came after them. So they get the rate that the stretches `around` bear out.
fn knots_across(from: &Anchor, stretch: &Stretch, around: [f64; 2]) -> impl Iterator<Item = Knot> {
    let knot = Knot { ticks: from.ticks, ns: from.monotonic_ns, rate: stretch.rate(), continues: true };
    let likely = knot.rate.max(around[0].min(around[1])).min(around[0].max(around[1]));
    if stretch.ns < 3.0 * RECORDS_REACH_NS || (likely / knot.rate - 1.0).abs() <= MOST_DRIFT {
        return std::iter::once(knot).chain(None);
    }
    let ticks = RECORDS_REACH_NS / likely;
    let rest = Knot {
        ticks: knot.ticks.wrapping_add(ticks as u64),
        ns: knot.ns + RECORDS_REACH_NS as u64,
        rate: (stretch.ns - RECORDS_REACH_NS) / (stretch.ticks - ticks),
        continues: true,
    };
    std::iter::once(Knot { rate: likely, ..knot }).chain(Some(rest))
}

impl ClockMap {
    pub(crate) fn new(mut anchors: Vec<Anchor>) -> Self {
        thin(&mut anchors);
        let stretches: Vec<_> = anchors.windows(2).map(|pair| Stretch::between(&pair[0], &pair[1])).collect();
        let (rate, offset) = (usual_rate(&stretches), anchors.first().map_or(0, wall_offset));
        let rate_of = |index: usize| stretches.get(index).map_or(rate, |stretch| stretch.rate_or(rate));
        let (mut knots, mut breaks) = (Vec::new(), Vec::new());
        for (index, anchor) in anchors.iter().enumerate() {
            let before = rate_of(index.wrapping_sub(1));
            match stretches.get(index).filter(|stretch| stretch.is_unbroken(rate)) {
                Some(stretch) => knots.extend(knots_across(anchor, stretch, [before, rate_of(index + 1)])),
                None => {
                    knots.push(Knot { ticks: anchor.ticks, ns: anchor.monotonic_ns, rate: before, continues: false })
                }
            }
        }
        for (stretch, end) in stretches.iter().zip(anchors.iter().skip(1)) {
            let at_ns = end.monotonic_ns.wrapping_add(offset);
            if !stretch.is_unbroken(rate) {
                breaks.push(ClockBreak { at_ns, kind: ClockBreakKind::Counter, jump_ns: stretch.jump_ns(rate) as i64 });
            }
            if stretch.has_wall_step() {
                breaks.push(ClockBreak { at_ns, kind: ClockBreakKind::WallClock, jump_ns: stretch.wall_jump_ns });
            }
        }
        Self { knots, rate, offset, breaks }
    }

    /// The uncorrected Unix time of a reading of the monotonic clock.
    pub(crate) fn unix_ns(&self, monotonic_ns: u64) -> u64 {
        monotonic_ns.wrapping_add(self.offset)
    }

    /// The nanoseconds per tick between an event's two readings, each of ticks and of time.
    pub(crate) fn rate_between(&self, [start, end]: [(u64, u64); 2]) -> f64 {
        let (ticks, ns) = (end.0.wrapping_sub(start.0) as i64 as f64, end.1.saturating_sub(start.1) as f64);
        Stretch { ticks, ns, wall_jump_ns: 0 }.rate_or(self.rate)
    }

    /// The piece that starts at `ticks`, which were read near the anchor at `anchor_ticks`.
    pub(crate) fn piece(&self, anchor_ticks: u64, anchor_ns: u64, ticks: u64, correction: &Correction) -> Piece {
        // The anchor is placed by its monotonic time, since ticks can repeat. A record lies within
        // about a second of its anchor, which is fewer knots than this.
        const REACH_KNOTS: usize = 256;
        let mut at = self.knots.partition_point(|knot| knot.ns <= anchor_ns).saturating_sub(1);
        let rate = self.knots.get(at).map_or(self.rate, |knot| knot.rate);
        let (mut knot, mut length) = (Knot { ticks: anchor_ticks, ns: anchor_ns, rate, continues: false }, 1 << 32);
        if self.knots.get(at).is_some_and(|knot| knot.agrees_with(anchor_ticks, anchor_ns, self.knots.get(at + 1))) {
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
