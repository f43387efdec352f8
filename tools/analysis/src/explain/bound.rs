//! What a step is bound by: its device, or what keeps the device waiting.
//!
//! A host runs ahead of its device, so a step's span says little of that. A step's *turn* on a device begins when the
//! work of earlier steps is done, and lasts until both the step and its own work have ended. Each moment of a turn goes
//! to one [`Limit`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use steptrace_decode::Run;
use steptrace_decode::index::StepNumber;

use super::costs::union_ns;
use super::graph::{Graph, LaneId, Moment, Origin, Role, Slice, Span};
use super::model::{Bound, DeviceTurn, Limit, PartKind, Total};
use super::path::Stretch;
use super::series::{largest, median};
use super::wording;

const MOST_TOTALS: usize = 3;
/// So many spans before a launch are searched for the op that made it.
const NEARBY: usize = 256;

/// A process's part in a step, or all of its time if the run has no steps.
pub(super) struct Occasion {
    pub(super) process: u32,
    pub(super) step: Option<(StepNumber, Range<u64>)>,
}

type Work<'a> = (LaneId, &'a Span);

/// A turn, with what its time went to.
struct Turn<'a> {
    times: DeviceTurn,
    stretches: Vec<(Limit, Stretch<'a>)>,
    /// Some of its collectives lack the kernel of a rank.
    lacks_ranks: bool,
}

/// `subject` opens the text, as in `A typical step`. There is no answer without device work.
pub(super) fn find<'a>(run: &Run, graph: &'a Graph, occasions: &[Occasion], subject: &str) -> Option<Bound> {
    let turns = |occasion: &Occasion| {
        let mut devices = BTreeMap::<_, Vec<Work<'_>>>::new();
        for (stream, index, all) in graph.processes[occasion.process as usize].used_streams() {
            let lane = LaneId { process: occasion.process, index };
            devices.entry(&stream.device).or_default().extend(all.iter().map(|work| (lane, work)));
        }
        devices.into_iter().filter_map(|(device, work)| turn(run, graph, occasion, device, work)).collect::<Vec<_>>()
    };
    // Waiting for another rank is no cause, so the one that does least of it sets the pace.
    let (mut devices, mut pace) = (Vec::new(), None::<Turn<'_>>);
    for turns in occasions.iter().map(turns) {
        devices.extend(turns.iter().map(|turn| turn.times.clone()));
        let busiest = largest(turns, |turn| turn.times.compute_ns as f64);
        pace = pace.into_iter().chain(busiest).min_by_key(|turn| turn.times.communication_ns);
    }
    let Turn { times, stretches, lacks_ranks } = pace?;
    let own = || stretches.iter().filter(|(limit, _)| *limit == times.by).map(|(_, stretch)| stretch);
    let totals = |stretches: &mut dyn Iterator<Item = Stretch<'_>>| {
        Total::of(stretches.map(|stretch| graph.part(run, &stretch))).into_iter().take(MOST_TOTALS).collect()
    };
    let as_its_op = |work: &Stretch<'a>| {
        let (lane, op) = launching_op(graph, &work.slice)?;
        Some(Stretch { slice: Slice { lane, span: Some(op), ..work.slice }, ..*work })
    };
    let mut bound = Bound {
        by: times.by,
        who: times.who.clone(),
        device: Arc::clone(&times.device),
        largest: totals(&mut own().copied()),
        launched_by: totals(&mut own().filter(|_| times.by == Limit::Device).filter_map(as_its_op)),
        devices,
        text: String::new(),
    };
    bound.text = wording::bound(subject, &bound, &times, lacks_ranks);
    Some(bound)
}

fn launch(graph: &Graph, (lane, work): Work<'_>) -> Option<Moment> {
    graph.followed(lane, work).find(|at| graph.lane(at.lane).thread.is_some())
}

/// The innermost span around the launch of some work, other than the runtime's own.
fn launching_op<'a>(graph: &'a Graph, work: &Slice<'_>) -> Option<Work<'a>> {
    let Moment { ns, lane, .. } = launch(graph, (work.lane, work.span?))?;
    let spans = &graph.lane(lane).spans;
    let begun = spans[..spans.partition_point(|span| span.start_ns <= ns)].iter().rev().take(NEARBY);
    let op = begun.filter(|span| span.end_ns > ns).find(|span| span.role != Role::Launch)?;
    matches!(op.role, Role::Work | Role::Inner).then_some((lane, op))
}

/// When the turn is. `work` is in order.
fn during(occasion: &Occasion, work: &[Work<'_>]) -> Option<Range<u64>> {
    let Some((step, span)) = &occasion.step else {
        return Some(work.first()?.1.start_ns..work.iter().map(|work| work.1.end_ns).max()?);
    };
    let first = work.iter().position(|work| work.1.step == Some(*step))?;
    let free_ns = work[..first].iter().map(|work| work.1.end_ns).fold(span.start, u64::max);
    let own = work.iter().filter(|work| work.1.step == Some(*step));
    Some(free_ns.min(work[first].1.start_ns)..own.map(|work| work.1.end_ns).fold(span.end, u64::max))
}

fn turn<'a>(
    run: &Run,
    graph: &'a Graph,
    occasion: &Occasion,
    device: &Arc<str>,
    mut work: Vec<Work<'a>>,
) -> Option<Turn<'a>> {
    work.sort_by_key(|(lane, span)| (span.start_ns, *lane));
    let Range { start, end } = during(occasion, &work)?;
    work.retain(|(_, span)| span.end_ns > start && span.start_ns < end);
    let union = |end_of: &dyn Fn(&Work<'_>) -> Option<u64>| {
        union_ns(work.iter().filter_map(|work| Some((work.1.start_ns.max(start), end_of(work)?.clamp(start, end)))))
    };
    let of_limits = |limits: &[Limit]| union(&|(_, span)| limits.contains(&limit_of(span)).then_some(span.end_ns));
    let (compute_ns, in_kernels_ns) = (of_limits(&[Limit::Device]), of_limits(&[Limit::Device, Limit::Communication]));
    let computing_or_early_ns = union(&|&(lane, span)| match limit_of(span) {
        Limit::Device => Some(span.end_ns),
        _ => graph.arrivals_for(lane, span).last().map(|last| last.ns),
    });
    let kernels = || work.iter().filter(|(_, span)| limit_of(span) == Limit::Device);
    let mut times = DeviceTurn {
        device: Arc::clone(device),
        who: super::Who::of(run, occasion.process as usize),
        by: Limit::Device,
        duration_ns: end - start,
        compute_ns,
        communication_ns: in_kernels_ns - compute_ns,
        copies_ns: union(&|(_, span)| Some(span.end_ns)) - in_kernels_ns,
        input_ns: 0,
        launches_ns: 0,
        queued_ns: 0,
        overlap_ns: of_limits(&[Limit::Communication]) - (in_kernels_ns - compute_ns),
        early_ns: computing_or_early_ns - compute_ns,
        kernels: kernels().count() as u64,
        median_kernel_ns: median(kernels().map(|(_, span)| (span.end_ns - span.start_ns) as f64)) as u64,
    };

    let (mut stretches, mut reached_ns) = (Vec::new(), start);
    for next in work.iter().map(Some).chain([None]) {
        let until_ns = next.map_or(end, |(_, span)| span.start_ns);
        if reached_ns < until_ns {
            let known = stretches.len();
            let is_queued =
                next.and_then(|&(lane, span)| graph.process(lane).launched_ns(span)).is_some_and(|ns| ns <= reached_ns);
            if !is_queued {
                stretches.extend(on_the_host(graph, occasion, next, reached_ns..until_ns));
            }
            let total = |wanted: Limit| {
                stretches[known..]
                    .iter()
                    .filter(|(limit, _)| *limit == wanted)
                    .map(|(_, part)| part.ns() as u64)
                    .sum::<u64>()
            };
            let (input_ns, communication_ns) = (total(Limit::Input), total(Limit::Communication));
            (times.input_ns, times.communication_ns) =
                (times.input_ns + input_ns, times.communication_ns + communication_ns);
            *if is_queued { &mut times.queued_ns } else { &mut times.launches_ns } +=
                until_ns - reached_ns - input_ns - communication_ns;
        }
        if let Some(&(lane, span)) = next {
            let slice =
                Slice { lane, start_ns: span.start_ns.max(start), end_ns: span.end_ns.min(end), span: Some(span) };
            let stretch =
                Stretch { slice, item: graph.item(&slice), step: span.step, is_inferred: false, is_guess: false };
            stretches.push((limit_of(span), stretch));
            reached_ns = reached_ns.max(span.end_ns);
        }
    }
    times.by = times.limits()[0].0;
    let lacks_ranks =
        work.iter().any(|&(lane, span)| span.role == Role::Collective && !graph.has_all_members(run, lane, span));
    Some(Turn { times, stretches, lacks_ranks })
}

fn limit_of(work: &Span) -> Limit {
    match work.role {
        Role::Collective => Limit::Communication,
        Role::Copy => Limit::Copies,
        _ => Limit::Device,
    }
}

/// What the host did while the device was `idle`: the critical path to the launch of the `next` work, or else to the
/// step's end.
fn on_the_host<'a>(
    graph: &'a Graph,
    occasion: &Occasion,
    next: Option<&Work<'a>>,
    idle: Range<u64>,
) -> impl Iterator<Item = (Limit, Stretch<'a>)> {
    // The runtime's call can itself be slow, as when it loads a kernel.
    let launch = next.and_then(|&work| launch(graph, work)).map(|at| {
        let call = graph.before(at.lane, at.ns.saturating_add(1)).span.filter(|span| span.role == Role::Launch);
        Moment { ns: call.map_or(at.ns, |call| call.end_ns), ..at }
    });
    let step_end = || {
        let (step, _) = occasion.step.as_ref()?;
        let (lane, span) = graph.openings_in(*step, occasion.process).iter().max_by_key(|(_, span)| span.end_ns)?;
        Some(Moment { ns: span.end_ns, lane: *lane, step: Some(*step) })
    };
    let end = launch.or_else(step_end).map(|end| Moment { ns: end.ns.min(idle.end), ..end });
    let process = occasion.process;
    end.into_iter().flat_map(move |end| graph.critical_path(idle.start, end)).map(move |part| match part.item.kind {
        _ if part.slice.lane.process != process => (Limit::Communication, part),
        PartKind::Collective | PartKind::Transfer => (Limit::Communication, part),
        PartKind::Input => (Limit::Input, part),
        _ if part.slice.span.is_some_and(|span| span.origin == Origin::Input) => (Limit::Input, part),
        _ => (Limit::Launches, part),
    })
}
