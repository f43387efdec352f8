//! What took longer than it usually does, in each step.
//!
//! An item's *excess* is its cost less its usual cost in the same process, and at most its time on the critical path.
//! So a long op off the path is not blamed, and neither is one that merely came onto it.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use steptrace_decode::index::{SessionNumber, Step, StepNumber};
use steptrace_decode::{Run, Selection};

use super::costs::{Baseline, Cost, Costs, Usual, usual_among};
use super::evidence::Unseen;
use super::graph::{Graph, LaneId, LaneKind, Origin, Slice, Span};
use super::limits::IN_A_ROW;
use super::meanwhile::Overruns;
use super::model::PartKind;
use super::path::Stretch;
use super::series::{largest, median, spaced};
use super::timing::{Timed, Timing};
use super::waits::Item;

#[derive(Clone, Copy, Debug)]
pub(super) struct Excess<'a> {
    /// Its longest stretch, which has the item, the lane and the step that it ran in.
    pub(super) longest: Stretch<'a>,
    /// Negative if it was faster than usual.
    pub(super) ns: f64,
    pub(super) cost: Cost,
    pub(super) usual: Cost,
    /// It is not on the path, but ran while the path waited in this.
    pub(super) waited_in: Option<Item>,
    /// What is missing, so that this need not be the cause.
    pub(super) unseen: Option<Unseen>,
}

impl Excess<'_> {
    pub(super) fn item(&self) -> Item {
        self.longest.item
    }

    pub(super) fn process(&self) -> u32 {
        self.longest.slice.lane.process
    }

    /// A slow link is blamed on its sender.
    pub(super) fn blamed(&self) -> u32 {
        self.item().from.unwrap_or(self.process())
    }
}

/// A session, its graph, and what is usual in it.
pub(super) struct Inquiry<'a> {
    pub(super) run: &'a Run,
    pub(super) graph: &'a Graph,
    pub(super) timing: &'a Timing,
    pub(super) session: SessionNumber,
    /// Places in `timing.steps`, in order.
    pub(super) examined: &'a [usize],
    /// Those of them that are in the baseline.
    pub(super) usual_steps: Vec<usize>,
    pub(super) baseline: Baseline,
    /// The time in which devices still work for the steps, after the last has ended.
    pub(super) after_last_step: Range<u64>,
    pub(super) selection: &'a Selection,
    /// The processes whose recordings have gaps.
    pub(super) with_gaps: Vec<u32>,
    pub(super) overruns: OnceCell<Overruns<'a>>,
    costs: Vec<OnceCell<Costs>>,
    usual_by_rank: RefCell<FxHashMap<Option<u64>, Usual>>,
    sessions: FxHashMap<StepNumber, SessionNumber>,
    /// Time in no span has no cost but that on the path.
    usual_gaps: OnceCell<[f64; 2]>,
    pub(super) usual_other_steps: OnceCell<[f64; 1]>,
}

/// So many other processes say what is usual for one that cannot.
const OTHERS: usize = 31;
pub(super) const GAPS: [PartKind; 2] = [PartKind::Uncovered, PartKind::LateStart];

impl<'a> Inquiry<'a> {
    pub(super) fn new(
        run: &'a Run,
        graph: &'a Graph,
        (session, timing): (SessionNumber, &'a Timing),
        examined: &'a [usize],
        selection: &'a Selection,
    ) -> Self {
        let usual_steps: Vec<_> =
            examined.iter().copied().filter(|at| timing.baseline.binary_search(at).is_ok()).collect();
        let mut baseline: Baseline = usual_steps.iter().map(|&at| (timing.steps[at].number, session)).collect();
        let mut sessions: FxHashMap<_, _> = examined.iter().map(|&at| (timing.steps[at].number, session)).collect();
        let lanes = graph.processes.iter().flat_map(|process| &process.lanes);
        for number in lanes.flat_map(|lane| lane.spans.chunk_by(|one, other| one.step == other.step)) {
            let Some(number) = number[0].step.filter(|number| !sessions.contains_key(number)) else { continue };
            let step = run.steps().get(number);
            sessions.insert(number, step.session.number);
            // Another session's steps show what is usual in it, if they are loaded whole.
            if step.session.number != session && graph.has_all_of(&(step.start_ns()..step.end_ns())) {
                baseline.insert(number, step.session.number);
            }
        }
        let has_gaps = |&process: &u32| {
            let is_sampled =
                run.steps().report().processes.get(process as usize).is_some_and(|report| report.sampling.is_some());
            is_sampled || !run.missing(process as usize, None, 0..u64::MAX).is_empty()
        };
        let end_ns = timing.steps.iter().map(|step| step.window.end).max().unwrap_or(0);
        let lanes = graph.processes.iter().flat_map(|process| &process.lanes);
        let is_judged = |span: &&Span| span.step.and_then(|step| timing.place_of(step)).is_some();
        let last_work =
            lanes.filter(|lane| lane.kind == LaneKind::Stream).filter_map(|lane| lane.spans.iter().rfind(is_judged));
        Self {
            after_last_step: end_ns..last_work.map(|span| span.end_ns).fold(end_ns, u64::max),
            with_gaps: graph.process_numbers().filter(has_gaps).collect(),
            costs: graph.processes.iter().map(|_| OnceCell::new()).collect(),
            overruns: OnceCell::new(),
            usual_gaps: OnceCell::new(),
            usual_other_steps: OnceCell::new(),
            run,
            graph,
            timing,
            session,
            examined,
            usual_steps,
            baseline,
            selection,
            usual_by_rank: RefCell::default(),
            sessions,
        }
    }

    /// From the first step's start until the last one and all their device work have ended.
    pub(super) fn run_ns(&self) -> u64 {
        self.timing.total_ns.saturating_add(self.after_last_step.end - self.after_last_step.start)
    }

    pub(super) fn session_of(&self, step: StepNumber) -> SessionNumber {
        self.sessions.get(&step).copied().unwrap_or(self.session)
    }

    /// A process's costs, worked out anew. [`Self::cost`] keeps them.
    pub(super) fn costs_of(&self, process: u32, wanted: impl Fn(Item) -> bool) -> Costs {
        let mut costs = self.own_costs(process, wanted);
        // A server can fork for each request, and a ring can lose all ordinary steps. Others must say what is usual.
        let rank = self.run.processes()[process as usize].description().rank;
        let is_kin = |other: &u32| self.run.processes()[*other as usize].description().rank == rank;
        let is_one_of_many = || self.graph.process_numbers().filter(is_kin).nth(IN_A_ROW).is_some();
        if !costs.rows.is_empty() && (costs.usual_steps == 0 || costs.usual_steps < IN_A_ROW && is_one_of_many()) {
            let among = || {
                let openings =
                    self.usual_steps.iter().flat_map(|&at| self.graph.openings(self.timing.steps[at].number));
                let all: BTreeSet<_> = openings.map(|(lane, _)| lane.process).collect();
                let has_kin = all.iter().any(is_kin);
                let others: Vec<_> = all.into_iter().filter(|other| is_kin(other) || !has_kin).collect();
                usual_among(
                    &spaced(&others, OTHERS).iter().map(|&other| self.own_costs(other, |_| true)).collect::<Vec<_>>(),
                )
            };
            costs.usual = Rc::clone(self.usual_by_rank.borrow_mut().entry(rank).or_insert_with(among));
        }
        costs
    }

    fn own_costs(&self, process: u32, wanted: impl Fn(Item) -> bool) -> Costs {
        Costs::of(self.graph, &self.baseline, &self.graph.lanes(process).collect::<Vec<LaneId>>(), wanted)
    }

    /// A step, in the processes that are selected.
    pub(super) fn step(&self, number: StepNumber) -> Step<'a> {
        let step = self.run.steps().get(number);
        step.clone().within(&self.selection.processes).unwrap_or(step)
    }

    /// An item's cost in a step, and its usual one.
    pub(super) fn cost(&self, process: u32, item: Item, step: StepNumber) -> (Cost, Cost) {
        let costs = self.costs[process as usize].get_or_init(|| self.costs_of(process, |_| true));
        (costs.get(item, step), costs.usual(item, self.session_of(step)))
    }

    /// The critical path through a step's window.
    pub(super) fn path(&self, step: &Timed) -> Vec<Stretch<'a>> {
        let end = self.graph.ends_of(step.number).into_iter().min_by_key(|end| std::cmp::Reverse(end.ns));
        end.map(|end| self.graph.critical_path(step.window.start, end)).unwrap_or_default()
    }

    /// The medians of some measures over the paths of usual steps.
    pub(super) fn usual_on_path<const N: usize>(
        &self,
        measure: impl Fn(&Timed, &[Stretch<'a>]) -> [f64; N],
    ) -> [f64; N] {
        const ENOUGH_STEPS: usize = 101;
        let steps = spaced(&self.usual_steps, ENOUGH_STEPS).into_iter().map(|at| &self.timing.steps[at]);
        let measured: Vec<_> = steps.map(|step| measure(step, &self.path(step))).collect();
        std::array::from_fn(|at| median(measured.iter().map(|measures| measures[at])))
    }

    fn usual_gap_ns(&self, kind: PartKind) -> Option<f64> {
        let at = GAPS.iter().position(|&gap| gap == kind)?;
        Some(self.usual_gaps.get_or_init(|| self.usual_on_path(|_, path| gaps_ns(path)))[at])
    }

    /// How late a step can seem to start for no fault: after steps that sampling left out, or, if it is the first, by
    /// the error of the hosts' clocks.
    pub(super) fn excused_ns(&self, step: &Timed) -> f64 {
        let is_first = self.timing.steps.first().is_some_and(|first| first.number == step.number);
        if is_first { self.graph.clock_error_ns as f64 } else { self.timing.unsampled_ns(step) }
    }

    /// The excess of each item on a step's path, the largest first.
    pub(super) fn excesses(&self, step: &Timed) -> Vec<Excess<'a>> {
        let mut path = self.path(step);
        let mut found = Vec::from_iter(self.take_other_steps(step, &mut path));
        let gaps_ns = gaps_ns(&path);
        let key = |part: &Stretch<'_>| {
            let is_idle = |span: &Span| part.item.kind == PartKind::Wait && span.step.is_none();
            let is_outside = part.slice.span.is_some_and(|span| is_idle(span) || span.origin == Origin::LostLaunch);
            (part.slice.lane.process, part.item, part.step.filter(|_| !GAPS.contains(&part.item.kind)), is_outside)
        };
        path.sort_by_key(key);
        for parts in path.chunk_by(|one, other| key(one) == key(other)) {
            let longest = *largest(parts, |part| part.ns()).unwrap_or(&parts[0]);
            let ((process, item, own_step, is_outside), on_path_ns) =
                (key(&longest), parts.iter().map(Stretch::ns).sum());
            let (cost, usual) = match self.usual_gap_ns(item.kind) {
                Some(usual_ns) => {
                    let is_late_start = item.kind == PartKind::LateStart;
                    let usual_ns =
                        usual_ns.max(if is_late_start { self.excused_ns(step).min(gaps_ns[1]) } else { 0.0 });
                    let share = on_path_ns / gaps_ns[usize::from(item.kind == GAPS[1])];
                    (Cost { ns: on_path_ns, count: 0.0 }, Cost { ns: usual_ns * share, count: 0.0 })
                }
                None => self.cost(process, item, own_step.unwrap_or(step.number)),
            };
            let cost = Cost { ns: cost.ns.max(on_path_ns), ..cost };
            let ns = (cost.ns - usual.ns).min(on_path_ns);
            let mut excess = Excess { longest, ns, cost, usual, waited_in: None, unseen: None };
            if excess.ns > self.timing.least_ns() {
                let ran = self.ran_meanwhile(&excess, parts);
                excess.ns = if ran.is_empty() { excess.ns } else { 0.0 };
                excess.unseen = self.unseen(&longest, step).filter(|_| ran.is_empty());
                found.extend(ran);
            }
            // A thread that waits between steps, for nothing in the recording, is idle. Device work whose launch
            // is lost has nothing to be compared with.
            found.extend((!is_outside).then_some(excess));
        }
        // What ran meanwhile can be found from several waits, and on the path too.
        let key = |excess: &Excess<'_>| (excess.process(), excess.item(), excess.longest.step);
        found.sort_by(|one, other| key(one).cmp(&key(other)).then(other.ns.total_cmp(&one.ns)));
        found.dedup_by(|next, kept| {
            let is_same = key(next) == key(kept);
            kept.ns = if is_same { (kept.ns + next.ns).min(kept.cost.ns - kept.usual.ns) } else { kept.ns };
            is_same
        });
        found.sort_by(|one, other| other.ns.total_cmp(&one.ns));
        found
    }
}

fn gaps_ns(path: &[Stretch<'_>]) -> [f64; 2] {
    GAPS.map(|kind| path.iter().filter(|part| part.item.kind == kind).map(Stretch::ns).sum())
}

pub(super) fn overlap_ns(slice: &Slice<'_>, during: Range<u64>) -> f64 {
    slice.end_ns.min(during.end).saturating_sub(slice.start_ns.max(during.start)) as f64
}
