//! The steps of one session as the index has them, and which of them to look into.
//!
//! A step's *window* is the time that it answers for. In a loop that is from the end of the step before to its own
//! end, on the rank where each comes last. So windows tile the run, time between steps is in one, and a delay that
//! several ranks feel is in only one. Where steps run side by side, as requests do, a window is the step itself.
//!
//! The *baseline* is the steps that show what is usual. The *examined* steps are those whose events are loaded.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashSet;
use steptrace_decode::index::{MissingCause, Session, Step, StepNumber, StepsMeeting};
use steptrace_decode::{Run, Selection, Status};
use steptrace_format::layout::mix;

use super::limits::{IN_A_ROW, LEAST_SHARE};
use super::series::{Ordinary, Shift, median, spaced};

/// Of a longer session, about this many steps are drawn to stand for all.
const MOST_KEPT: u64 = 100_000;
/// This many of the slowest are kept besides.
const SLOWEST_KEPT: usize = 1000;
const MOST_EXAMINED: usize = 20_000;
/// One fewer will do if that many hold more than `MOST_EVENTS`.
const FEWEST_EXAMINED: usize = 5;
/// The examined steps hold about this many events, unless the fewest hold more.
const EXAMINED_EVENTS: u64 = 1_500_000;
/// Beyond this many events, short ops are left out.
const MOST_EVENTS: u64 = 4_500_000;

/// One step's times.
#[derive(Clone, Debug)]
pub(super) struct Timed {
    pub(super) number: StepNumber,
    pub(super) window: Range<u64>,
    /// The part of the window before any rank began the step.
    pub(super) gap_ns: f64,
    /// How many steps in that gap sampling left out.
    pub(super) unsampled: f64,
    pub(super) duration_ns: f64,
    pub(super) events: u64,
    /// For how many steps it stands.
    pub(super) weight: f64,
    pub(super) is_open: bool,
    pub(super) has_failed: bool,
    /// Some of its events are lost.
    is_partial: bool,
}

impl Timed {
    pub(super) fn window_ns(&self) -> f64 {
        (self.window.end - self.window.start) as f64
    }

    /// Whether a time in the window is in the gap.
    pub(super) fn began_after(&self, ns: u64) -> bool {
        self.gap_ns > 0.0 && ns <= self.window.start + self.gap_ns as u64
    }

    /// The window without the gap.
    pub(super) fn own_ns(&self) -> f64 {
        self.window_ns() - self.gap_ns
    }
}

/// The times in which any process lost events, by start, each with the latest end so far.
struct Gaps(Vec<(u64, u64)>);

impl Gaps {
    fn of(run: &Run) -> Self {
        let gaps = run.steps().report().processes.iter().flat_map(|process| &process.gaps);
        let mut gaps: Vec<_> = gaps.map(|gap| (gap.start_ns, gap.end_ns)).collect();
        gaps.sort_unstable();
        (1..gaps.len()).for_each(|at| gaps[at].1 = gaps[at].1.max(gaps[at - 1].1));
        Self(gaps)
    }

    fn touch(&self, start_ns: u64, end_ns: u64) -> bool {
        self.0[..self.0.partition_point(|gap| gap.0 <= end_ns)].last().is_some_and(|gap| gap.1 >= start_ns)
    }
}

#[derive(Default)]
pub(super) struct Timing {
    /// The steps that ended, in order.
    pub(super) steps: Vec<Timed>,
    /// The last steps, from the first after which none ended well.
    pub(super) unfinished: Vec<Timed>,
    pub(super) is_loop: bool,
    /// The first step is the job's first, so it can be warming up.
    pub(super) has_first_step: bool,
    /// Places in `steps`.
    pub(super) baseline: Vec<usize>,
    /// The baseline's medians. Under a drift, the last two are where that began.
    pub(super) typical_ns: f64,
    pub(super) typical_own_ns: f64,
    pub(super) typical_gap_ns: f64,
    pub(super) total_ns: u64,
}

impl Timing {
    /// `wanted` is kept in any case.
    pub(super) fn of(
        run: &Run,
        selection: &Selection,
        meeting: &StepsMeeting,
        session: &Session,
        wanted: Option<StepNumber>,
    ) -> Self {
        let gaps = Gaps::of(run);
        // Where a step's own span is lost, what is left of its events does not give its time.
        let has_time = |step: &Step<'_>| {
            step.timed().any(|part| matches!(part.status, Some(Status::Complete | Status::Open)))
                || !gaps.touch(step.start_ns(), step.end_ns())
        };
        let is_judged =
            |step: &Step<'_>| has_time(step) && meeting.contains(step.number) || Some(step.number) == wanted;
        let is_selected = |step: &Step<'_>| {
            selection.from_ns.is_none_or(|ns| step.end_ns() >= ns)
                && selection.to_ns.is_none_or(|ns| step.start_ns() <= ns)
        };
        let in_session = || run.steps().in_session(session.number).filter_map(|step| step.within(&selection.processes));
        let all = || in_session().filter(is_selected);
        let (mut is_loop, mut reached_ns, mut first_ns) = (true, 0, u64::MAX);
        let mut slowest = BinaryHeap::new();
        for step in all().filter(|step| !step.is_open() && is_judged(step)) {
            let (start, end) = (step.start_ns(), step.end_ns());
            is_loop &= end >= reached_ns && (start >= reached_ns || !step.longest().is_detached);
            let since_ns = if is_loop && reached_ns > 0 { reached_ns } else { start };
            slowest.push(Reverse((end - since_ns, step.number)));
            if slowest.len() > SLOWEST_KEPT {
                slowest.pop();
            }
            (reached_ns, first_ns) = (reached_ns.max(end), first_ns.min(start));
        }
        let certain: FxHashSet<_> = slowest.into_iter().map(|Reverse((_, number))| number).chain(wanted).collect();
        let one_in = session.steps.div_ceil(MOST_KEPT).max(1);
        let mut timing = Self { is_loop, total_ns: reached_ns.saturating_sub(first_ns), ..Self::default() };
        let mut before = None;
        for (at, step) in (0..).zip(all()) {
            let (start, end) = (step.start_ns(), step.end_ns());
            if !is_judged(&step) {
                before = None;
                continue;
            }
            let is_well = !step.is_open() && !step.has_failed();
            let is_certain = certain.contains(&step.number) || !is_well && timing.unfinished.is_empty();
            if is_well {
                timing.end_unfinished();
            }
            if is_certain || mix(at, 0).is_multiple_of(one_in) {
                let process = step.longest().process;
                let is_sampled =
                    run.steps().report().processes.get(process).is_some_and(|report| report.sampling.is_some());
                let is_known = |&(since_ns, _): &(u64, u64)| match start.saturating_sub(since_ns) {
                    0 => true,
                    ns if is_sampled || ns < step.duration_ns() => {
                        !run.processes()[process].lost_events_during(since_ns, start)
                    }
                    _ => run.missing(process, Some(step.longest().thread), since_ns..start).is_empty(),
                };
                let before = before.filter(|_| is_loop).filter(is_known);
                let since_ns = before.map_or(start, |(ns, _)| ns).min(end);
                let timed = Timed {
                    number: step.number,
                    window: since_ns..end,
                    gap_ns: start.saturating_sub(since_ns) as f64,
                    unsampled: before
                        .filter(|_| is_sampled)
                        .map_or(0, |(_, id)| step.id.saturating_sub(id).saturating_sub(1))
                        as f64,
                    duration_ns: step.duration_ns() as f64,
                    events: step.events() + step.occurrences.len() as u64,
                    weight: if is_certain { 1.0 } else { one_in as f64 },
                    is_open: step.is_open(),
                    has_failed: step.has_failed(),
                    is_partial: gaps.touch(since_ns, end),
                };
                if is_well { &mut timing.steps } else { &mut timing.unfinished }.push(timed);
            }
            before = (!step.is_open()).then_some((end, step.id));
        }
        timing.has_first_step = in_session().next().filter(is_selected).is_some_and(|first| {
            let (process, thread) = (first.longest().process, first.longest().thread);
            // A profiler is started at any point of a job, and a capture holds only the last steps.
            let is_excerpt = run.processes()[process].description().imported_from.is_some() && first.id > 0
                || crate::captured::step(run).is_some();
            let before = run.missing(process, Some(thread), 0..first.start_ns());
            !is_excerpt && before.iter().all(|gap| gap.cause == MissingCause::NotSampled)
        });
        timing.choose_baseline();
        timing
    }

    /// The job went on, so its failed steps count as any others.
    pub(super) fn end_unfinished(&mut self) {
        self.steps.extend(self.unfinished.drain(..).filter(|step| !step.is_open));
    }

    pub(super) fn choose_baseline(&mut self) {
        let steps = &self.steps;
        let mut places: Vec<_> =
            (0..steps.len()).filter(|&at| !steps[at].is_partial && !steps[at].has_failed).collect();
        if places.len() < IN_A_ROW {
            places = (0..steps.len()).collect();
        }
        let least_ns = LEAST_SHARE * Ordinary::of(places.iter().map(|&at| steps[at].duration_ns), 0.0).median;
        let series = |time: fn(&Timed) -> f64| places.iter().map(|&at| time(&steps[at])).collect::<Vec<_>>();
        let (own, own_drift_ns) = are_usual(&series(Timed::own_ns), least_ns);
        // The first step has no gap to show.
        let gap_ns = |&at: &usize| steps[at.max(1).min(steps.len() - 1)].gap_ns;
        let (gap, gap_drift_ns) = are_usual(&places.iter().map(gap_ns).collect::<Vec<_>>(), least_ns);
        let mut both: Vec<_> = own.iter().zip(&gap).map(|(own, gap)| *own && *gap).collect();
        if !both.contains(&true) {
            both = are_usual(&series(Timed::window_ns), least_ns).0;
        }
        self.baseline = places.iter().zip(both).filter_map(|(&at, is_usual)| is_usual.then_some(at)).collect();
        let typical = |time: fn(&Timed) -> f64| median(self.baseline.iter().map(|&at| time(&steps[at])));
        [self.typical_ns, self.typical_own_ns, self.typical_gap_ns] = [
            typical(|step| step.duration_ns),
            typical(Timed::own_ns).min(own_drift_ns),
            typical(|step| step.gap_ns).min(gap_drift_ns),
        ];
    }

    pub(super) fn least_ns(&self) -> f64 {
        LEAST_SHARE * self.typical_ns
    }

    /// How much longer a step's window is than a typical one.
    pub(super) fn excess_ns(&self, step: &Timed) -> f64 {
        (step.own_ns() - self.typical_own_ns).max(0.0) + (step.gap_ns - self.typical_gap_ns).max(0.0)
    }

    /// How much shorter than usual the time before a step was. A server that has fallen behind no longer waits for
    /// requests, and would do so again if it were faster.
    pub(super) fn idle_saved_ns(&self, step: &Timed) -> f64 {
        let saved_ns = self.typical_gap_ns - step.gap_ns;
        if step.gap_ns > 0.0 && step.unsampled == 0.0 && saved_ns > self.least_ns() { saved_ns } else { 0.0 }
    }

    /// A step's excess where events are lost. Without the ends of some ranks a window can be too long, but a step's span cannot.
    pub(super) fn sure_excess_ns(&self, step: &Timed) -> f64 {
        let most_ns = if step.unsampled == 0.0 { step.duration_ns - self.typical_ns } else { f64::INFINITY };
        self.excess_ns(step).min(most_ns).max(0.0)
    }

    /// What the steps that sampling left out before `step` may have taken, if they were like those on either side.
    pub(super) fn unsampled_ns(&self, step: &Timed) -> f64 {
        let before = self.place_of(step.number).and_then(|at| self.steps.get(at.checked_sub(1)?));
        step.unsampled * step.own_ns().max(before.map_or(0.0, Timed::own_ns))
    }

    pub(super) fn place_of(&self, number: StepNumber) -> Option<usize> {
        self.steps.binary_search_by_key(&number, |step| step.number).ok()
    }

    /// Places in `steps`, the longest window first.
    pub(super) fn slowest(&self) -> Vec<usize> {
        let mut places: Vec<_> = (0..self.steps.len()).collect();
        places.sort_by_key(|&at| Reverse((self.steps[at].own_ns() as u64, self.steps[at].duration_ns as u64)));
        places
    }

    /// The places of the steps to examine, in order. That is all of them, if they fit.
    pub(super) fn examined(&self, wanted: Option<usize>) -> Vec<usize> {
        let mut slowest: Vec<_> = (0..self.steps.len()).collect();
        slowest.sort_by_key(|&at| Reverse(self.excess_ns(&self.steps[at]) as u64));
        // Steps of one length tend to have one cause, so one of each length comes first.
        let mut lengths = slowest.clone();
        lengths.retain(|&at| self.excess_ns(&self.steps[at]) > self.least_ns());
        lengths.dedup_by(|next, kept| self.excess_ns(&self.steps[*next]) > 0.8 * self.excess_ns(&self.steps[*kept]));
        let drawn = |mut places: Vec<usize>| {
            places.sort_by_cached_key(|&at| mix(at as u64, 1));
            places
        };
        let usual =
            drawn(self.baseline.clone()).into_iter().chain(std::iter::repeat(slowest.first().copied().unwrap_or(0)));
        let any = drawn(slowest.clone());
        let rest = slowest.iter().zip(usual).zip(any).flat_map(|((&slow, usual), any)| [slow, usual, any]);
        let (mut chosen, mut events) = (FxHashSet::default(), 0u64);
        for at in wanted.into_iter().chain(spaced(&self.baseline, 3)).chain(lengths).chain(rest) {
            let more = events.saturating_add(self.steps[at].events);
            let fewest = FEWEST_EXAMINED - usize::from(more > MOST_EVENTS);
            if chosen.len() >= MOST_EXAMINED || chosen.len() >= fewest && more > EXAMINED_EVENTS {
                break;
            }
            events = if chosen.insert(at) { more } else { events };
        }
        (0..self.steps.len()).filter(|at| chosen.contains(at)).collect()
    }
}

/// Which of these times are ordinary, and not raised by a shift. A drift in the first tenth will do.
/// Also gives the time from which a drift rises, or else infinity.
fn are_usual(times: &[f64], least_ns: f64) -> (Vec<bool>, f64) {
    let (shifted, from_ns) = match Shift::find(times, least_ns) {
        Some(drift) if drift.is_gradual() => {
            (drift.during.start.max(times.len() / 10).max(IN_A_ROW)..drift.during.end, drift.base.max(0.0))
        }
        shift => (shift.map_or(0..0, |shift| shift.during), f64::INFINITY),
    };
    let ordinary = Ordinary::of((0..times.len()).filter(|at| !shifted.contains(at)).map(|at| times[at]), least_ns);
    ((0..times.len()).map(|at| !shifted.contains(&at) && ordinary.holds(times[at])).collect(), from_ns)
}

/// The shortest op to load, so that these steps fit. A thread has time for only so many longer ones.
pub(super) fn shortest_ns(steps: &[&Timed], threads: usize) -> u64 {
    let events = steps.iter().map(|step| step.events as f64).sum::<f64>();
    let busy_ns = steps.iter().map(|step| step.duration_ns).sum::<f64>() * threads as f64;
    if events > MOST_EVENTS as f64 { (2.0 * busy_ns / MOST_EVENTS as f64).ceil() as u64 } else { 0 }
}
