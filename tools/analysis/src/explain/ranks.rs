//! How each process spent a step, and which one was late.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::calls::Arrivals;
use super::graph::{Graph, Rank, Role};
use super::model::{RankTime, Straggler};

pub(super) fn union_ns(lists: &[&[Range<u64>]]) -> u64 {
    let mut intervals = lists.concat();
    intervals.sort_by_key(|interval| interval.start);
    let add = |(total, reached): (u64, u64), next: &Range<u64>| {
        (total + next.end.saturating_sub(next.start.max(reached)), reached.max(next.end))
    };
    intervals.iter().fold((0, 0), add).0
}

fn time_of(process: u32, rank: &Rank) -> RankTime {
    let extent = || {
        let start_ns = rank.nodes.iter().map(|node| node.start_ns).min().unwrap_or(0);
        (start_ns, rank.nodes.iter().map(|node| node.end_ns).max().unwrap_or(0))
    };
    let (start_ns, end_ns) = rank.step.map_or_else(extent, |step| (step.start_ns, step.end_ns));
    let add = |list: &mut Vec<Range<u64>>, during_ns: Range<u64>| {
        let clipped = during_ns.start.clamp(start_ns, end_ns)..during_ns.end.clamp(start_ns, end_ns);
        match list.last_mut() {
            Some(last) if last.end == clipped.start => last.end = clipped.end,
            _ => list.push(clipped),
        }
    };
    let (mut compute, mut communication, mut input) = (Vec::new(), Vec::new(), Vec::new());
    // An op that is blocked in a collective is not computing, so only its own time counts.
    rank.innermost(|node, during_ns| match node.role {
        Role::Work => add(&mut compute, during_ns),
        Role::Input => add(&mut input, during_ns),
        Role::Communication => add(&mut communication, during_ns),
        _ => {}
    });
    for node in rank.nodes.iter().filter(|node| node.role.is_remote()) {
        add(&mut communication, node.start_ns..node.end_ns);
    }
    let (compute_ns, communication_ns) = (union_ns(&[&compute]), union_ns(&[&communication]));
    RankTime {
        process: process as usize,
        duration_ns: end_ns - start_ns,
        compute_ns,
        communication_ns,
        overlap_ns: compute_ns - (union_ns(&[&compute, &communication]) - communication_ns),
        input_ns: union_ns(&[&input]),
        idle_ns: end_ns - start_ns - union_ns(&[&compute, &communication, &input]),
    }
}

pub(super) fn times(graph: &Graph) -> Vec<RankTime> {
    graph.ranks.iter().map(|(&process, rank)| time_of(process, rank)).collect()
}

/// An all-reduce ends everywhere at once, so only the arrivals show who was slow.
pub(super) fn straggler(graph: &Graph) -> Option<Straggler> {
    let (mut late, mut collectives) = (FxHashMap::<u32, (u64, u64)>::default(), 0);
    for parts in graph.arrivals.chunk_by(|one, other| one.key == other.key) {
        let arrivals = parts.iter().map(|part| Arrivals::one(part.at_ns, part.process)).reduce(Arrivals::merge);
        if let Some((process, ns)) = arrivals.and_then(|arrivals| arrivals.latecomer()) {
            let (late_ns, times_last) = late.entry(process).or_default();
            (*late_ns, *times_last, collectives) = (late_ns.saturating_add(ns), *times_last + 1, collectives + 1);
        }
    }
    let (process, (late_ns, times_last)) = late.into_iter().max_by_key(|&(process, late)| (late, process))?;
    (late_ns > 0).then_some(Straggler { process: process as usize, times_last, collectives, late_ns })
}
