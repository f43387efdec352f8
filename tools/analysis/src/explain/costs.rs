//! What each item cost a process in each step, on the critical path or off it, and what it usually costs.
//!
//! A *cost* is the time in which any of the process's lanes was in the item and waited for nothing. It is a union, so
//! four threads that each take 200 ms at once cost 200 ms.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::index::{SessionNumber, StepNumber};

use super::graph::{Graph, LaneId, LaneKind, Origin, Role, Slice};
use super::limits::LEAST_SHARE;
use super::model::PartKind;
use super::series::{median, quantile, sorted};
use super::waits::Item;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    pub(super) ns: f64,
    /// How many spans.
    pub(super) count: f64,
}

/// The session of each step that shows what is usual.
pub(super) type Baseline = FxHashMap<StepNumber, SessionNumber>;

pub(super) type Usual = Rc<FxHashMap<(Item, SessionNumber), Cost>>;

pub(super) struct Costs {
    /// By item and step.
    pub(super) rows: Vec<(Item, StepNumber, Cost)>,
    pub(super) items: Vec<Item>,
    pub(super) usual: Usual,
    /// In how many steps of the baseline the lanes have a part.
    pub(super) usual_steps: usize,
}

impl Graph {
    /// The slices of a lane that have a span other than a step's, with their steps if those are known.
    pub(super) fn busy_slices(&self, lane: LaneId) -> impl Iterator<Item = (Slice<'_>, StepNumber)> {
        let busy = self.slices(lane, 0..u64::MAX).filter(|slice| {
            slice.span.is_some_and(|span| span.role != Role::Step && span.origin != Origin::LostLaunch)
        });
        busy.filter_map(|slice| Some((slice, self.step_of(&slice)?)))
    }
}

impl Costs {
    /// The costs on some lanes of one process, of the items that are `wanted`.
    pub(super) fn of(graph: &Graph, baseline: &Baseline, lanes: &[LaneId], wanted: impl Fn(Item) -> bool) -> Self {
        let (mut pieces, mut steps, mut last) = (Vec::new(), FxHashSet::default(), None);
        for &lane in lanes {
            for (slice, step) in graph.busy_slices(lane) {
                if last.replace(step) != Some(step) {
                    steps.insert(step);
                }
                let (item, is_last) = (graph.item(&slice), slice.span.is_some_and(|span| span.end_ns <= slice.end_ns));
                if wanted(item) {
                    pieces.push((item, step, graph.own_since(&slice), slice.end_ns, is_last));
                }
            }
            let queue = Item::whole(PartKind::Queue);
            for span in graph.lane(lane).spans.iter().filter(|_| wanted(queue)) {
                if let Some(((ready_ns, _), step)) = graph.ready(lane, span).zip(span.step) {
                    pieces.push((queue, step, ready_ns, span.start_ns, false));
                }
            }
        }
        pieces.sort_unstable();
        let total = |pieces: &[(Item, StepNumber, u64, u64, bool)]| {
            let count = pieces.iter().filter(|piece| piece.4).count() as f64;
            (
                pieces[0].0,
                pieces[0].1,
                Cost { ns: union_ns(pieces.iter().map(|piece| (piece.2, piece.3))) as f64, count },
            )
        };
        let rows: Vec<_> = pieces.chunk_by(|one, other| (one.0, one.1) == (other.0, other.1)).map(total).collect();

        // A step in which the process has other costs, but not this one, counts as 0.
        let mut sessions = FxHashMap::<SessionNumber, usize>::default();
        steps
            .iter()
            .filter_map(|step| baseline.get(step))
            .for_each(|&session| *sessions.entry(session).or_default() += 1);
        let mut usual = FxHashMap::default();
        let has_streams = lanes.iter().any(|&lane| graph.lane(lane).kind == LaneKind::Stream);
        for of_item in rows.chunk_by(|one, other| one.0 == other.0) {
            for (session, &steps) in &sessions {
                let known = || of_item.iter().filter(|row| baseline.get(&row.1) == Some(session)).map(|row| row.2);
                if known().count() * 2 > steps {
                    let all = || known().chain(std::iter::repeat(Cost::default())).take(steps);
                    let cost =
                        Cost { ns: median(all().map(|cost| cost.ns)), count: median(all().map(|cost| cost.count)) };
                    // Slow device work delays a later step than its own, which can then be in the baseline.
                    let own = || quantile(&sorted(of_item.iter().map(|row| row.2.ns)), 0.4);
                    let lower = has_streams.then(own).filter(|&ns| ns < (1.0 - LEAST_SHARE) * cost.ns);
                    usual.insert((of_item[0].0, *session), Cost { ns: lower.unwrap_or(cost.ns), ..cost });
                }
            }
        }
        Self {
            items: rows.chunk_by(|one, other| one.0 == other.0).map(|rows| rows[0].0).collect(),
            rows,
            usual: Rc::new(usual),
            usual_steps: sessions.values().sum(),
        }
    }

    pub(super) fn get(&self, item: Item, step: StepNumber) -> Cost {
        let found = self.rows.binary_search_by_key(&(item, step), |row| (row.0, row.1));
        found.map_or_else(|_| Cost::default(), |at| self.rows[at].2)
    }

    pub(super) fn usual(&self, item: Item, session: SessionNumber) -> Cost {
        self.usual.get(&(item, session)).copied().unwrap_or_default()
    }
}

/// What is usual in the median one of several processes.
pub(super) fn usual_among(all: &[Costs]) -> Usual {
    let keys: FxHashSet<_> = all.iter().flat_map(|costs| costs.usual.keys()).collect();
    let middle = |&(item, session): &(Item, SessionNumber)| {
        let of = |part: fn(Cost) -> f64| median(all.iter().map(|costs| part(costs.usual(item, session))));
        ((item, session), Cost { ns: of(|cost| cost.ns), count: of(|cost| cost.count) })
    };
    Rc::new(keys.into_iter().map(middle).collect())
}

/// The length of the union of intervals, which must come in order of their starts.
pub(super) fn union_ns(intervals: impl IntoIterator<Item = (u64, u64)>) -> u64 {
    let add = |(total, reached): (u64, u64), (start, end): (u64, u64)| {
        (total + end.saturating_sub(start.max(reached)), reached.max(end))
    };
    intervals.into_iter().fold((0, 0), add).0
}
