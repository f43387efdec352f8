//! The model of the whole run: which causes struck which steps, and in what pattern.
//!
//! A *cause* is an item by its name, on whichever rank. Its excess in each step makes a series. Lasting rises are
//! taken out of each series first. What remains of all of them together gives the run's *noise*, and a cause
//! *strikes* a step where it adds more than that. What no one cause accounts for is judged in the same way, as a whole.

use std::collections::BTreeMap;

use steptrace_decode::index::MissingCause;

use super::evidence::Unseen;
use super::excess::{Excess, Inquiry};
use super::limits::{HICCUP_NS, IN_A_ROW, LEAST_SHARE, MOST, NOISE_FACTOR, SCHEDULER_NS};
use super::model::{PartKind, Pattern};
use super::series::{Ordinary, Shift, is_apart, largest, median, quantile, sorted};
use super::waits::Item;

/// So many excesses are kept of each step, and so many causes are followed through the run.
const MOST_OF_A_STEP: usize = 24;
const MOST_CAUSES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Named(Item),
    /// The events that would tell are missing.
    Unknown,
    /// It is in steps that sampling left out.
    Unsampled,
    /// Many things, each by a little.
    Spread,
}

impl Cause {
    pub(super) fn of(excess: &Excess<'_>) -> Self {
        match (excess.unseen, excess.item().kind) {
            (Some(Unseen::Events { cause: MissingCause::NotSampled, .. }), PartKind::LateStart) => Self::Unsampled,
            (Some(_), _) => Self::Unknown,
            (None, _) => Self::Named(Item { from: None, ..excess.item() }),
        }
    }

    /// When a step comes need not be up to the job, so time in no span before it has its own noise.
    fn is_before_step(self) -> bool {
        matches!(self, Self::Named(Item { kind: PartKind::LateStart, .. }) | Self::Unsampled)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Strike {
    /// A place in the session's steps.
    pub(super) at: usize,
    pub(super) ns: f64,
}

#[derive(Debug)]
pub(super) struct Suspect {
    pub(super) cause: Cause,
    pub(super) pattern: Pattern,
    /// In order.
    pub(super) strikes: Vec<Strike>,
}

impl Suspect {
    pub(super) fn strikes(&self, at: usize) -> bool {
        self.strike(at).is_some()
    }

    pub(super) fn strike(&self, at: usize) -> Option<Strike> {
        self.strikes.binary_search_by_key(&at, |strike| strike.at).ok().map(|place| self.strikes[place])
    }
}

pub(super) struct RunModel<'a> {
    /// For each examined step, its largest excesses and the sum of all.
    examined: Vec<(Vec<Excess<'a>>, f64)>,
    /// For each step, the examined one that stands for it, and by what to scale that one's excesses.
    stand_ins: Vec<(usize, f64)>,
    is_loop: bool,
    /// What a cause must add, and how much whole steps vary without any.
    pub(super) noise_ns: f64,
    pub(super) step_noise_ns: f64,
    /// The noise with no cause left out.
    whole_noise_ns: f64,
    pub(super) suspects: Vec<Suspect>,
}

impl<'a> RunModel<'a> {
    pub(super) fn of(inquiry: &Inquiry<'a>) -> Self {
        let examine = |&at: &usize| {
            let mut all = inquiry.excesses(&inquiry.timing.steps[at]);
            let total = all.iter().filter(|excess| !Cause::of(excess).is_before_step()).map(|excess| excess.ns).sum();
            if all.len() > MOST_OF_A_STEP {
                all.sort_by(|one, other| other.ns.abs().total_cmp(&one.ns.abs()));
                all.truncate(MOST_OF_A_STEP);
                all.sort_by(|one, other| other.ns.total_cmp(&one.ns));
            }
            all.shrink_to_fit();
            (all, total)
        };
        let examined = inquiry.examined.iter().map(examine).collect();
        let mut model = Self {
            examined,
            stand_ins: stand_ins(inquiry),
            is_loop: inquiry.timing.is_loop,
            noise_ns: 0.0,
            step_noise_ns: 0.0,
            whole_noise_ns: 0.0,
            suspects: Vec::new(),
        };
        model.find_suspects(inquiry);
        model
    }

    /// The place among the examined steps of the one that stands for a step.
    pub(super) fn stand_in(&self, at: usize) -> usize {
        self.stand_ins[at].0
    }

    /// The excesses of the step that stands for this one, the largest first.
    pub(super) fn excesses(&self, at: usize) -> &[Excess<'a>] {
        &self.examined[self.stand_in(at)].0
    }

    fn series(&self, cause: Cause, least_ns: f64) -> Vec<f64> {
        let sum = |(all, _): &(Vec<Excess<'_>>, f64)| {
            let own = || all.iter().filter(|excess| Cause::of(excess) == cause).map(|excess| excess.ns);
            // Under skew the other ranks have less to do, which makes up for nothing.
            let is_slow = own().any(|ns| ns > least_ns);
            own().filter(|&ns| ns > 0.0 || !is_slow).sum::<f64>()
        };
        let examined: Vec<_> = self.examined.iter().map(sum).collect();
        self.stand_ins.iter().map(|&(stand_in, scale)| examined[stand_in] * scale).collect()
    }

    /// The causes that add enough to some step, the costliest first.
    fn candidates(&self, least_ns: f64) -> Vec<Cause> {
        let mut totals = BTreeMap::<Cause, f64>::new();
        for (all, _) in &self.examined {
            let mut sums = BTreeMap::<Cause, f64>::new();
            all.iter().for_each(|excess| *sums.entry(Cause::of(excess)).or_default() += excess.ns.max(0.0));
            sums.into_iter()
                .filter(|sum| sum.1 > least_ns)
                .for_each(|(cause, ns)| *totals.entry(cause).or_default() += ns);
        }
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by(|one, other| other.1.total_cmp(&one.1));
        totals.into_iter().take(MOST_CAUSES).map(|(cause, _)| cause).collect()
    }

    fn find_suspects(&mut self, inquiry: &Inquiry<'a>) {
        let (timing, least_ns) = (inquiry.timing, inquiry.timing.least_ns());
        let total = |(at, &(stand_in, _)): (usize, &(usize, f64))| match inquiry.examined[stand_in] == at {
            true => self.examined[stand_in].1,
            false => timing.steps[at].own_ns() - timing.typical_own_ns,
        };
        let mut rest: Vec<_> = self.stand_ins.iter().enumerate().map(total).collect();
        let mut causes: Vec<_> =
            self.candidates(least_ns).into_iter().map(|cause| (cause, self.series(cause, least_ns))).collect();
        for (cause, series) in &mut causes {
            // A path through lost events can stay where it would have left, so only a longer step tells.
            for (at, step) in timing.steps.iter().enumerate().filter(|_| *cause == Cause::Unknown) {
                let unsure_ns = (series[at] - timing.sure_excess_ns(step)).max(0.0);
                (series[at], rest[at]) = (series[at] - unsure_ns, rest[at] - unsure_ns);
            }
            let taken = self.take_shift(inquiry, *cause, series);
            taken.iter().filter(|_| !cause.is_before_step()).for_each(|strike| rest[strike.at] -= strike.ns);
        }
        self.take_shift(inquiry, Cause::Spread, &mut rest);

        self.whole_noise_ns = Ordinary::of(rest.iter().copied(), least_ns).noise;
        if timing.is_loop {
            // Excesses that slack takes up make no step longer, and are no noise.
            let of_steps = Ordinary::of(timing.steps.iter().map(|step| step.own_ns()), least_ns);
            self.whole_noise_ns = self.whole_noise_ns.min(of_steps.noise);
        }
        self.noise_ns = noise_ns(&rest, &causes, least_ns).min(self.whole_noise_ns);
        // What is unknown is judged by what is known.
        causes.sort_by_key(|(cause, _)| *cause == Cause::Unknown);
        for (cause, series) in &causes {
            let taken = self.take_strikes(inquiry, *cause, series);
            taken.iter().filter(|_| !cause.is_before_step()).for_each(|strike| rest[strike.at] -= strike.ns);
        }
        self.take_strikes(inquiry, Cause::Spread, &rest);
        self.step_noise_ns = Ordinary::of(rest, self.noise_ns).noise;
    }

    /// Takes a lasting rise out of the series, and leaves the spikes on top of it.
    fn take_shift(&mut self, inquiry: &Inquiry<'a>, cause: Cause, series: &mut [f64]) -> Vec<Strike> {
        let least_ns = inquiry.timing.least_ns();
        let Some(shift) = Shift::find(series, least_ns) else { return Vec::new() };
        // A cause that varies by nature can stay high for a while, at a level that it often has elsewhere.
        let outside = sorted((0..series.len()).filter(|at| !shift.during.contains(at)).map(|at| series[at]));
        let is_common = shift.level(shift.during.start) < quantile(&outside, MOST) + least_ns / 2.0;
        if is_common && !shift.is_gradual() && cause != Cause::Spread {
            return Vec::new();
        }
        let off_level = Ordinary::of(shift.during.clone().map(|at| series[at] - shift.level(at)), least_ns);
        // What has grown varies more, so a spike must double the rise.
        let is_spike = |at: usize, value: f64| {
            let above_ns = value - shift.level(at);
            !off_level.holds(above_ns) && above_ns > shift.level(at) - shift.base
        };
        let strike = |at: usize| Strike {
            at,
            ns: if is_spike(at, series[at]) { shift.level(at) } else { series[at] } - shift.base,
        };
        let strikes: Vec<_> = shift.during.clone().map(strike).collect();
        if turns(inquiry, &strikes) < IN_A_ROW {
            return Vec::new();
        }
        for at in shift.during.clone() {
            // Off the path a cause has no excess, which is no spike even where the level is below zero.
            let spike_ns = if is_spike(at, series[at]) { series[at] - shift.level(at).max(0.0) } else { 0.0 };
            series[at] = shift.base + spike_ns.max(0.0);
        }
        let pattern = match shift.during.start {
            _ if shift.is_gradual() => Pattern::Drift,
            0 if inquiry.timing.has_first_step => Pattern::WarmUp,
            _ => Pattern::Since,
        };
        self.suspects.push(Suspect { cause, pattern, strikes: strikes.clone() });
        strikes
    }

    fn take_strikes(&mut self, inquiry: &Inquiry<'a>, cause: Cause, series: &[f64]) -> Vec<Strike> {
        // The noise of the steps that sampling left out adds up in the gap that they leave. Neighbors share some of
        // theirs, so it grows faster than the root of their number.
        let unsampled = inquiry.timing.steps.iter().map(|step| step.unsampled).filter(|_| cause.is_before_step());
        // Where the causes cannot be seen, none can be left out of the noise.
        let is_unseen = matches!(cause, Cause::Unknown | Cause::Unsampled);
        let least_ns = if is_unseen { self.whole_noise_ns } else { self.noise_ns };
        let least_ns = least_ns.max(self.noise_ns * (1.0 + median(unsampled)).powf(0.75));
        let own = Ordinary::of(series.iter().copied(), least_ns).up_to_gap(series, least_ns);
        let noise_ns = own.noise;
        let all = series.iter().enumerate().map(|(at, value)| Strike { at, ns: value - own.median });
        let taken: Vec<_> = all.filter(|strike| strike.ns > noise_ns).collect();
        let mut later = self.without_hiccups(inquiry, cause, &taken);
        if cause == Cause::Unknown {
            let known = || self.suspects.iter().filter(|known| known.pattern == Pattern::Periodic);
            later.retain(|strike| !known().any(|known| is_due(inquiry, strike, &known.strikes, self.noise_ns)));
        }
        let warming = self.warming(inquiry, cause, &later);
        let warm_up = later.drain(..warming).collect();
        // A cause that recurs can also strike once far harder.
        let episodes = self.episodes(cause, &later);
        let size = |episode: &[Strike]| episode.iter().map(|strike| strike.ns).fold(0.0, f64::max);
        let mut harder = Vec::new();
        if let Some((place, hardest)) = largest(episodes.iter().enumerate(), |episode| size(episode.1)) {
            let others = || episodes.iter().enumerate().filter(|other| other.0 != place).map(|other| size(other.1));
            let usual = Ordinary::of(others(), noise_ns);
            let next_ns = others().fold(0.0, f64::max);
            let is_recurring = is_apart(&sorted(others()), size(hardest), least_ns);
            if is_recurring || episodes.len() > 1 && size(hardest) > NOISE_FACTOR * next_ns {
                let usual_ns = if is_recurring { usual.median } else { 0.0 };
                let beyond = hardest.iter().filter(|strike| !is_recurring || strike.ns > next_ns + least_ns);
                harder.extend(beyond.map(|strike| Strike { ns: strike.ns - usual_ns, ..*strike }));
                harder.retain(|strike| strike.ns > noise_ns);
                harder = self.without_hiccups(inquiry, cause, &harder);
                let is_harder = |strike: &Strike| harder.iter().any(|other| other.at == strike.at);
                later.iter_mut().filter(|strike| is_harder(strike)).for_each(|strike| strike.ns = usual_ns);
                later.retain(|strike| strike.ns > 0.0);
            }
        }
        let pattern = |strikes: &[Strike]| match self.episodes(cause, strikes).len() {
            2.. => Pattern::Periodic,
            _ if turns(inquiry, strikes) >= IN_A_ROW => Pattern::Since,
            _ => Pattern::Once,
        };
        let all: [(_, Vec<_>); 3] = [(Pattern::WarmUp, warm_up), (pattern(&later), later), (pattern(&harder), harder)];
        for (pattern, strikes) in all {
            if strikes.iter().map(|strike| strike.ns).sum::<f64>() > HICCUP_NS {
                self.suspects.push(Suspect { cause, pattern, strikes });
            }
        }
        taken
    }

    /// Leaves out what any machine does to a thread now and then. What comes regularly, or in most of a stretch of steps,
    /// is not that.
    fn without_hiccups(&self, inquiry: &Inquiry<'a>, cause: Cause, strikes: &[Strike]) -> Vec<Strike> {
        let is_regular =
            strikes.len() > 3 && strikes.windows(3).all(|three| three[1].at - three[0].at == three[2].at - three[1].at);
        let is_rare = strikes.len() as f64 <= LEAST_SHARE * LEAST_SHARE * inquiry.timing.steps.len() as f64;
        let mut verdicts = BTreeMap::new();
        let mut was_held = |strike: &Strike| {
            // Looking costs a read of the recording, so the first few strikes speak for the others.
            let known = verdicts.len();
            let judge = || {
                let lane = self
                    .excesses(strike.at)
                    .iter()
                    .find(|excess| cause == Cause::Spread || Cause::of(excess) == cause)?
                    .longest
                    .slice
                    .lane;
                let window = inquiry.timing.steps[inquiry.examined[self.stand_in(strike.at)]].window.clone();
                inquiry.off_cpu_ns(lane, window).map(|ns| ns as f64 > strike.ns / 2.0)
            };
            *verdicts.entry(known.min(MOST_OF_A_STEP)).or_insert_with(|| judge().unwrap_or(false))
        };
        let mut is_hiccup = |strike: &Strike| match strike.ns {
            _ if is_regular => false,
            ns if ns <= HICCUP_NS && is_rare => true,
            ns => ns <= SCHEDULER_NS && was_held(strike),
        };
        strikes.iter().filter(|strike| !is_hiccup(strike)).copied().collect()
    }

    /// How many of the first strikes are warm-up: those in a row from the run's first step, unless their like recurs.
    fn warming(&self, inquiry: &Inquiry<'a>, cause: Cause, strikes: &[Strike]) -> usize {
        let (Some(first), steps) = (strikes.first(), &inquiry.timing.steps) else { return 0 };
        let culprit = self.excesses(first.at).iter().find(|excess| Cause::of(excess) == cause);
        let is_at_start = steps[first.at].window.start <= steps[0].window.start
            || first.at == 1 && inquiry.timing.excess_ns(&steps[0]) > self.noise_ns
            || culprit.and_then(|excess| excess.longest.slice.span?.step) == Some(steps[0].number);
        let in_a_row = self.episodes(cause, strikes)[0].len();
        let (early, later) = strikes.split_at(in_a_row);
        let size = |strikes: &[Strike]| median(strikes.iter().map(|strike| strike.ns));
        let is_like =
            size(early) < 2.0 * size(later) || later.iter().any(|other| size(early) < other.ns + self.noise_ns);
        let recurs = self.episodes(cause, later).len() > 1 && is_like;
        if is_at_start && !recurs && inquiry.timing.has_first_step { in_a_row } else { 0 }
    }

    /// Each time that a cause struck. Steps in a row count as one, and so do steps that it let go at once.
    fn episodes<'s>(&self, cause: Cause, strikes: &'s [Strike]) -> Vec<&'s [Strike]> {
        let end_ns = |strike: &Strike| {
            let culprit = self.excesses(strike.at).iter().find(|excess| Cause::of(excess) == cause);
            culprit.filter(|_| self.stand_ins[strike.at].1 == 1.0).map(|excess| excess.longest.slice.end_ns)
        };
        let is_at_once = |one: &Strike, next: &Strike| {
            end_ns(one).zip(end_ns(next)).is_some_and(|ends| (ends.0.abs_diff(ends.1) as f64) < LEAST_SHARE * one.ns)
        };
        strikes.chunk_by(|one, next| next.at == one.at + 1 || !self.is_loop && is_at_once(one, next)).collect()
    }
}

/// The noise of all causes together. Frequent strikes, as of checkpoints, can blur into it, and so can one cause that
/// varies by nature, as the reading of a prompt does. If they make most of it they are left out, so that they hide no other.
fn noise_ns(total: &[f64], causes: &[(Cause, Vec<f64>)], least_ns: f64) -> f64 {
    let noise = |values: &[f64]| Ordinary::of(values.iter().copied(), least_ns).noise;
    let less = |all: &[f64], own: &[f64]| all.iter().zip(own).map(|(all, own)| all - own).collect::<Vec<_>>();
    let (all_ns, mut rest, mut calmed) = (noise(total), total.to_vec(), Vec::new());
    for (_, series) in causes.iter().filter(|(cause, _)| !cause.is_before_step() && all_ns > 2.0 * least_ns) {
        let own = Ordinary::of(series.iter().copied(), least_ns).up_to_gap(series, least_ns);
        let is_frequent = !own.holds(quantile(&sorted(series.iter().copied()), 0.95));
        let strike_ns = |&ns: &f64| if is_frequent && !own.holds(ns) { ns - own.median } else { 0.0 };
        let strikes: Vec<_> = series.iter().map(strike_ns).collect();
        rest = less(&rest, &strikes);
        calmed.push(less(series, &strikes));
    }
    let rest_ns = noise(&rest);
    let without = calmed.iter().filter(|own| noise(own) >= MOST * rest_ns).map(|own| noise(&less(&rest, own)));
    Some(without.fold(rest_ns, f64::min)).filter(|&ns| ns <= all_ns / 2.0).unwrap_or(all_ns)
}

/// Whether a strike whose events are lost is where a known cause that comes regularly was due, and no larger.
fn is_due(inquiry: &Inquiry<'_>, strike: &Strike, known: &[Strike], noise_ns: f64) -> bool {
    let id = |strike: &Strike| inquiry.run.steps().get(inquiry.timing.steps[strike.at].number).id;
    let [.., first, second, last] = known else { return false };
    let period = id(last).abs_diff(id(second));
    // Without the end of the step that it struck, the delay shows in the next.
    let is_at = |step: u64| step.abs_diff(id(last)).is_multiple_of(period);
    period > 1
        && period == id(second).abs_diff(id(first))
        && (is_at(id(strike)) || is_at(id(strike).saturating_sub(1)))
        && known.iter().any(|other| strike.ns <= (1.0 + LEAST_SHARE) * other.ns + noise_ns)
}

/// How many of the steps ran one after the other. One pause can delay any number that run side by side.
fn turns(inquiry: &Inquiry<'_>, strikes: &[Strike]) -> usize {
    let windows = strikes.iter().map(|strike| &inquiry.timing.steps[strike.at].window);
    let count = |(turns, until_ns), window: &std::ops::Range<u64>| match window.start >= until_ns {
        true => (turns + 1, window.end),
        false => (turns, window.end.min(until_ns)),
    };
    windows.fold((0, 0), count).0
}

/// A slow step that was not examined is taken to be like the examined one that is nearest in length.
fn stand_ins(inquiry: &Inquiry<'_>) -> Vec<(usize, f64)> {
    let (timing, examined) = (inquiry.timing, inquiry.examined);
    let excess_ns = |at: usize| timing.excess_ns(&timing.steps[at]);
    let mut by_length: Vec<_> = examined.iter().enumerate().map(|(place, &at)| (excess_ns(at), place)).collect();
    by_length.sort_by(|one, other| one.0.total_cmp(&other.0));
    let stand_in = |at: usize| {
        let own_ns = excess_ns(at);
        let slow = &by_length[by_length.partition_point(|other| other.0 <= timing.least_ns())..];
        let next = slow.partition_point(|other| other.0 < own_ns);
        let near = slow[next.saturating_sub(1)..slow.len().min(next + 1)].iter();
        let nearest = near.min_by(|one, other| (one.0 - own_ns).abs().total_cmp(&(other.0 - own_ns).abs()));
        nearest.filter(|_| own_ns > timing.least_ns()).map_or((0, 0.0), |&(ns, place)| (place, own_ns / ns))
    };
    (0..timing.steps.len())
        .map(|at| examined.binary_search(&at).map_or_else(|_| stand_in(at), |own| (own, 1.0)))
        .collect()
}
