//! What a fix would buy: a step is run again on paper, with the cause cut to its usual length.
//!
//! Each lane has a *gain*: how much sooner it would be where it is. A cut adds to the gain. Wherever a lane needs
//! others, it goes on as soon as it and all of them would be ready, so that another path can become the critical one.

use rustc_hash::FxHashMap;
use steptrace_decode::index::{CallId, StepNumber};

use super::graph::{Graph, LaneId, LaneKind, Moment, Role, Slice, Span};
use super::timing::Timed;

/// Time to take out of a slice.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub(super) lane: LaneId,
    pub(super) end_ns: u64,
    pub(super) ns: f64,
}

/// The cuts that take `ns` out of some slices of a lane, by shortening the longest first.
pub(super) fn cuts(graph: &Graph, slices: &[Slice<'_>], ns: f64) -> Vec<Cut> {
    let own = |slice: &Slice<'_>| (slice.end_ns - graph.own_since(slice)) as f64;
    let mut all: Vec<_> =
        slices.iter().map(|slice| Cut { lane: slice.lane, end_ns: slice.end_ns, ns: own(slice) }).collect();
    all.sort_by(|one, other| other.ns.total_cmp(&one.ns));
    let (mut sum, mut level) = (0.0, 0.0);
    for (count, cut) in (1u32..).zip(&all) {
        if cut.ns > level || count == 1 {
            sum += cut.ns;
            level = ((sum - ns) / f64::from(count)).max(0.0);
        }
    }
    all.into_iter().map(|cut| Cut { ns: cut.ns - level, ..cut }).filter(|cut| cut.ns > 0.0).collect()
}

enum Needs {
    Moments(Vec<Moment>),
    /// So many of the first arrivals.
    Arrivals(CallId, usize),
    /// Nothing that is recorded. It is taken to end sooner if a cut ends near its end.
    Unknown,
}

/// A place where a lane needs others.
struct Join {
    lane: LaneId,
    /// When it was ready itself, and when it went on.
    since_ns: u64,
    ns: u64,
    needs: Needs,
}

pub(super) struct Replay<'a> {
    graph: &'a Graph,
    /// By time.
    joins: Vec<Join>,
}

impl<'a> Replay<'a> {
    /// Time in no span that is shorter than `least_ns` is taken to wait for nothing.
    pub(super) fn new(graph: &'a Graph, least_ns: u64) -> Self {
        let mut replay = Self { graph, joins: Vec::new() };
        for lane in graph.process_numbers().flat_map(|process| graph.lanes(process)) {
            graph.slices(lane, 0..u64::MAX).for_each(|slice| replay.add_slice(&slice, least_ns));
            graph.lane(lane).spans.iter().for_each(|span| replay.add_start(lane, span));
        }
        // Of those at one time, what frees a lane comes before what that lane hands on or joins.
        replay.joins.sort_by_key(|join| (join.ns, matches!(join.needs, Needs::Arrivals(..)), join.since_ns == join.ns));
        replay
    }

    fn add(&mut self, lane: LaneId, since_ns: u64, until_ns: u64, needed: Vec<Moment>) {
        if let Some(last_ns) = needed.iter().map(|moment| moment.ns).max() {
            self.joins.push(Join {
                lane,
                since_ns,
                ns: last_ns.clamp(since_ns, until_ns),
                needs: Needs::Moments(needed),
            });
        }
    }

    fn add_slice(&mut self, slice: &Slice<'_>, least_ns: u64) {
        let (graph, &Slice { lane, start_ns, end_ns, span }) = (self.graph, slice);
        let Some(span) = span else {
            let Some(next) = graph.lane(lane).starting_at(end_ns).next() else { return };
            let needed = match graph.handed_by(slice, next.step) {
                _ if graph.lane(lane).starting_at(end_ns).any(|span| graph.ready(lane, span).is_some()) => return,
                Some(home) if matches!(graph.lane(lane).kind, LaneKind::Beside(_)) => {
                    vec![Moment { ns: end_ns, lane: home, step: next.step }]
                }
                Some(home) => self.handed(home, end_ns, next.step),
                None if graph.lane(lane).opens_steps() => {
                    let join = Join { lane, since_ns: start_ns, ns: end_ns, needs: Needs::Unknown };
                    return self.joins.extend((end_ns - start_ns > least_ns).then_some(join));
                }
                None => graph.all_to_end(slice, next.step),
            };
            return self.add(lane, start_ns, end_ns, needed);
        };
        match (graph.linked(slice), graph.call(lane, span)) {
            (Some(last), _) if last.ns > end_ns && end_ns < span.end_ns => {}
            (Some(last), Some(call)) => {
                let needs = Needs::Arrivals(call, graph.arrivals_for(lane, span).len());
                self.joins.push(Join { lane, since_ns: start_ns, ns: last.ns.clamp(start_ns, end_ns), needs });
            }
            (Some(last), None) if span.role.is_remote() => self.add(lane, start_ns, end_ns, vec![last]),
            (Some(_), None) => {
                let needed = graph.followed(lane, span).filter(|cause| span.role == Role::Wait || cause.ns > start_ns);
                self.add(lane, start_ns, end_ns, needed.filter(|cause| cause.ns <= end_ns).collect());
            }
            (None, _) => {
                let needed = graph.all_to_end(slice, span.step);
                let since_ns = needed.iter().map(|end| end.ns).max().unwrap_or(start_ns);
                self.add(lane, start_ns, end_ns, needed);
                if matches!(span.role, Role::Wait | Role::Step) && end_ns - since_ns > least_ns {
                    self.joins.push(Join { lane, since_ns, ns: end_ns, needs: Needs::Unknown });
                }
            }
        }
    }

    /// What a lane that handed work over at `ns` had last waited for, or else that lane itself.
    fn handed(&self, home: LaneId, ns: u64, step: Option<StepNumber>) -> Vec<Moment> {
        let slice = self.graph.before(home, ns);
        let mut needed = if slice.span.is_some() { self.graph.all_to_end(&slice, step) } else { Vec::new() };
        needed.extend(needed.is_empty().then_some(Moment { ns, lane: home, step }));
        needed
    }

    fn add_start(&mut self, lane: LaneId, span: &Span) {
        let Some((_, Some(_))) = self.graph.ready(lane, span) else { return };
        let before = self.graph.before(lane, span.start_ns);
        let is_idle = before.span.is_none_or(|outer| outer.end_ns > span.start_ns && outer.role != Role::Step);
        let needed = self.graph.followed(lane, span).filter(|cause| cause.ns <= span.start_ns).collect();
        self.add(lane, if is_idle { before.start_ns } else { span.start_ns }, span.start_ns, needed);
    }

    /// How much sooner a step would end. The cuts must be in order of time.
    pub(super) fn gain_ns(&self, step: &Timed, cuts: &[Cut]) -> f64 {
        let (start_ns, end_ns) = (step.window.start, step.window.end);
        let cuts =
            &cuts[cuts.partition_point(|cut| cut.end_ns <= start_ns)..cuts.partition_point(|cut| cut.end_ns <= end_ns)];
        let joins = &self.joins[self.joins.partition_point(|join| join.ns <= start_ns)..];
        let mut gains = Gains { start_ns, lanes: FxHashMap::default() };
        let (mut pending, mut calls) = (cuts.iter().peekable(), FxHashMap::default());
        for join in joins.iter().take_while(|join| join.ns <= end_ns) {
            while let Some(cut) = pending.next_if(|cut| cut.end_ns <= join.ns) {
                gains.set(cut.lane, cut.end_ns, gains.sooner(cut.lane, cut.end_ns) - cut.ns);
            }
            let last = |moments: &[Moment]| moments.iter().map(|at| gains.sooner(at.lane, at.ns)).fold(0.0, f64::max);
            let ready = match &join.needs {
                Needs::Moments(moments) => last(moments),
                &Needs::Arrivals(call, count) => {
                    *calls.entry((call, count)).or_insert_with(|| last(&self.graph.arrivals[&call][..count]))
                }
                Needs::Unknown => {
                    let since_ns = join.since_ns.max(start_ns);
                    let near = since_ns.midpoint(join.ns)..join.ns.saturating_add((join.ns - since_ns) / 10);
                    let ending = cuts[cuts.partition_point(|cut| cut.end_ns < near.start)..].iter();
                    let ending = ending.take_while(|cut| cut.end_ns <= near.end && cut.lane != join.lane);
                    let gain =
                        |cut: &Cut| cut.ns.max(gains.since_start(cut.end_ns) - gains.sooner(cut.lane, cut.end_ns));
                    let Some(gain_ns) = ending.map(gain).reduce(f64::max) else { continue };
                    gains.since_start(join.ns) - gain_ns
                }
            };
            gains.set(join.lane, join.ns, ready.max(gains.sooner(join.lane, join.since_ns)));
        }
        pending.for_each(|cut| gains.set(cut.lane, cut.end_ns, gains.sooner(cut.lane, cut.end_ns) - cut.ns));
        let ends = self.graph.ends_of(step.number).into_iter().map(|end| gains.sooner(end.lane, end.ns));
        ends.reduce(f64::max).map_or(0.0, |end| (step.window_ns() - end).max(0.0))
    }
}

/// Each lane's gain from certain times on.
struct Gains {
    start_ns: u64,
    lanes: FxHashMap<LaneId, Vec<(u64, f64)>>,
}

impl Gains {
    fn since_start(&self, ns: u64) -> f64 {
        ns.saturating_sub(self.start_ns) as f64
    }

    /// When a lane would be where it was at `ns`, from the window's start.
    fn sooner(&self, lane: LaneId, ns: u64) -> f64 {
        let known = self.lanes.get(&lane).and_then(|known| known[..known.partition_point(|gain| gain.0 <= ns)].last());
        self.since_start(ns) - known.map_or(0.0, |gain| gain.1)
    }

    fn set(&mut self, lane: LaneId, ns: u64, sooner: f64) {
        let gain = (self.since_start(ns) - sooner.max(0.0)).max(0.0);
        if gain > 0.0 || self.lanes.contains_key(&lane) {
            self.lanes.entry(lane).or_default().push((ns, gain));
        }
    }
}
