//! What took longer than it typically does.
//!
//! Only time on the critical path counts, and only as far as the same thing in the same process is
//! slower than in typical steps. So a long op off the path is not blamed, and neither is an op that
//! merely came onto it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::SCHEDULER_NS;
use super::graph::{Graph, Node, Role};
use super::load::Names;
use super::model::{Difference, PartKind, Place};
use super::path::{Stretch, kind_of};
use super::ranks::union_ns;

/// What is compared within a process: an op by its name, a link by its sender, and a queue as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Item {
    kind: PartKind,
    name: Option<u32>,
    from: Option<u32>,
}

impl Item {
    fn new(kind: PartKind, name: Option<u32>, from: Option<u32>) -> Self {
        let is_whole = matches!(kind, PartKind::Queue | PartKind::Wake) || from.is_some();
        Self { kind, name: name.filter(|_| !is_whole), from }
    }

    /// Whether it exists only on a path.
    fn is_of_path(self) -> bool {
        matches!(self.kind, PartKind::Wake | PartKind::LateStart | PartKind::Uncovered)
    }
}

type Costs = FxHashMap<Item, u64>;

fn add<K: Eq + std::hash::Hash>(totals: &mut FxHashMap<K, u64>, key: K, ns: u64) {
    let total = totals.entry(key).or_default();
    *total = total.saturating_add(ns);
}

/// A process's time for each item, without the time in which it waited for other processes.
fn costs(graph: &Graph, process: u32) -> Costs {
    let mut costs = Costs::default();
    let Some(rank) = graph.ranks.get(&process) else { return costs };
    rank.innermost(|node, during_ns| {
        let cause = match node.role {
            Role::Transfer => graph.send_of(rank, node),
            Role::Collective => graph.last_arrival(rank, node),
            _ => None,
        };
        let from = cause.filter(|_| node.role == Role::Transfer).map(|send| send.process);
        let start_ns = cause.map_or(0, |cause| cause.at_ns).max(during_ns.start);
        add(&mut costs, Item::new(kind_of(node.role), Some(node.name), from), during_ns.end.saturating_sub(start_ns));
    });
    let queued: Vec<_> = rank.nodes.iter().filter_map(|node| Some(rank.ready(node)?.0..node.start_ns)).collect();
    add(&mut costs, Item::new(PartKind::Queue, None, None), union_ns(&[&queued]));
    costs
}

pub(super) fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

fn cost(costs: &Costs, item: &Item) -> u64 {
    costs.get(item).copied().unwrap_or(0)
}

fn place(names: &Names, process: u32, item: Item, name: Option<u32>) -> Place {
    let name = name.map(|name| names.texts[name as usize].to_string());
    Place { kind: item.kind, process: process as usize, name, from: item.from.map(|from| from as usize) }
}

pub(super) fn place_of(names: &Names, stretch: &Stretch) -> Place {
    place(names, stretch.process, Item::new(stretch.kind, stretch.name, stretch.from), stretch.name)
}

fn length(stretch: &Stretch) -> u64 {
    stretch.during_ns.end - stretch.during_ns.start
}

/// What the stretch's thread ran for most of it, if the stretch is not itself a span.
fn meanwhile(graph: &Graph, names: &Names, stretch: &Stretch) -> Option<String> {
    let is_gap = matches!(stretch.kind, PartKind::Queue | PartKind::LateStart | PartKind::Uncovered);
    let (rank, mut totals) = (graph.ranks.get(&stretch.process).filter(|_| is_gap)?, FxHashMap::default());
    let (start_ns, end_ns) = (stretch.during_ns.start, stretch.during_ns.end);
    let others = rank.nodes[rank.on_thread(stretch.thread)].iter().chain(&rank.strangers);
    // A span that goes on past the stretch is around the step's work, and not in its way.
    for node in others.filter(|node| node.thread == stretch.thread && node.end_ns <= end_ns) {
        add(&mut totals, node.name, node.end_ns.saturating_sub(node.start_ns.max(start_ns)));
    }
    let (name, ns) = totals.into_iter().max_by_key(|&(name, ns)| (ns, &names.texts[name as usize]))?;
    (ns > length(stretch) / 4).then(|| names.texts[name as usize].to_string())
}

/// What an op or a wait may have waited for with no link to say so, as in a join or at a lock.
fn ended_with(graph: &Graph, names: &Names, stretch: &Stretch) -> Option<String> {
    let rank = graph.ranks.get(&stretch.process).filter(|_| matches!(stretch.kind, PartKind::Op | PartKind::Wait))?;
    let (start_ns, end_ns) = (stretch.during_ns.start, stretch.during_ns.end);
    let fits = |node: &&Node| {
        node.thread != stretch.thread
            && node.role != Role::Wait
            && (end_ns - length(stretch) / 10..=end_ns).contains(&node.end_ns)
            && node.end_ns - node.start_ns.max(start_ns) > length(stretch) / 2
    };
    // An op waits only for work that began after it. A wait can also be for a lock that was taken before.
    let could_be_awaited = |node: &&Node| stretch.kind == PartKind::Wait || node.start_ns >= start_ns;
    let candidates = rank.nodes.iter().chain(&rank.strangers).filter(fits).filter(could_be_awaited);
    let innermost = candidates.min_by_key(|node| (node.end_ns - node.start_ns, &names.texts[node.name as usize]))?;
    Some(names.texts[innermost.name as usize].to_string())
}

/// How many spans of a process have each name and kind.
fn counts(graph: &Graph, process: u32) -> Costs {
    let mut counts = Costs::default();
    for node in graph.ranks.get(&process).map_or(&[][..], |rank| &rank.nodes) {
        add(&mut counts, Item::new(kind_of(node.role), Some(node.name), None), 1);
    }
    counts
}

/// The differences between a step and typical ones, each given with its critical path.
pub(super) fn from_typical(
    (graph, path): (&Graph, &[Stretch]),
    typical: &[(&Graph, &[Stretch])],
    names: &Names,
) -> Vec<Difference> {
    const MOST: usize = 100;
    let key = |stretch: &&Stretch| (stretch.process, Item::new(stretch.kind, stretch.name, stretch.from));
    let mut sorted: Vec<_> = path.iter().collect();
    sorted.sort_by_key(key);
    let mut found = Vec::new();
    for in_process in sorted.chunk_by(|one, other| one.process == other.process) {
        let process = in_process[0].process;
        let (own, usual): (_, Vec<_>) =
            (costs(graph, process), typical.iter().map(|step| costs(step.0, process)).collect());
        for stretches in in_process.chunk_by(|one, other| key(one) == key(other)) {
            let (item, on_path_ns) = (key(&stretches[0]).1, stretches.iter().copied().map(length).sum::<u64>());
            let (duration_ns, typical_ns) = if item.is_of_path() {
                let total = |path: &[Stretch]| path.iter().filter(|other| other.kind == item.kind).map(length).sum();
                (on_path_ns, median(typical.iter().map(|step| total(step.1))))
            } else {
                (cost(&own, &item).max(on_path_ns), median(usual.iter().map(|costs| cost(costs, &item))))
            };
            let longest = stretches.iter().copied().max_by_key(|stretch| length(stretch)).unwrap_or(stretches[0]);
            found.push((duration_ns.saturating_sub(typical_ns).min(on_path_ns), duration_ns, typical_ns, longest));
        }
    }
    found.sort_by_key(|&(added_ns, .., longest)| (Reverse(added_ns), longest.during_ns.start));
    let mut counted = FxHashMap::<u32, (Costs, Vec<Costs>)>::default();
    let describe = |(added_ns, duration_ns, typical_ns, longest): (_, _, _, &Stretch)| {
        let (process, item) = key(&longest);
        let count_all = || (counts(graph, process), typical.iter().map(|step| counts(step.0, process)).collect());
        let counts = item.name.map(|_| {
            let (own, usual) = counted.entry(process).or_insert_with(count_all);
            (cost(own, &item), median(usual.iter().map(|counts| cost(counts, &item))))
        });
        Difference {
            place: place_of(names, longest),
            added_ns,
            duration_ns,
            typical_ns,
            meanwhile: meanwhile(graph, names, longest),
            ended_with: ended_with(graph, names, longest).filter(|_| length(longest) > added_ns / 2),
            counts,
        }
    };
    found.into_iter().take(MOST).take_while(|&(added_ns, ..)| added_ns > 0).map(describe).collect()
}

/// By how much `process` exceeds the others on the paths of typical steps, and where it does so most.
pub(super) fn from_peers(process: u32, typical: &[(&Graph, &[Stretch])], names: &Names) -> Option<(u64, Difference)> {
    const PEERS: usize = 7;
    let (mut samples, mut items) = (Vec::new(), FxHashMap::default());
    for (graph, path) in typical {
        let others = graph.ranks.keys().filter(|&&other| other != process);
        let peers = others.step_by(graph.ranks.len().div_ceil(PEERS).max(1));
        let (peers, mut on_path): (Vec<_>, _) = (peers.map(|&peer| costs(graph, peer)).collect(), Costs::default());
        for stretch in path.iter().filter(|stretch| stretch.process == process) {
            let item = Item::new(stretch.kind, stretch.name, stretch.from);
            add(&mut on_path, item, length(stretch));
            items.insert(item, stretch.name);
        }
        samples.push((costs(graph, process), peers, on_path));
    }
    let compare = |(item, name): (Item, Option<u32>)| {
        let alike = |costs: &Costs| match item.from {
            Some(_) => median(costs.iter().filter(|(other, _)| other.from.is_some()).map(|(_, ns)| *ns)),
            None => cost(costs, &item),
        };
        let typical_ns = median(samples.iter().flat_map(|(_, peers, _)| peers.iter().map(alike)));
        let on_path_ns = median(samples.iter().map(|(.., on_path)| cost(on_path, &item)));
        // What is slow by nature is slow every time.
        let least_ns = samples.iter().map(|(own, _, on_path)| cost(own, &item).max(cost(on_path, &item))).min()?;
        let added_ns = least_ns.saturating_sub(typical_ns).min(on_path_ns);
        // All else includes waiting for a processor, and a scheduler can have habits.
        let is_its_own = matches!(item.kind, PartKind::Op | PartKind::Input) || added_ns > SCHEDULER_NS;
        is_its_own.then_some((added_ns, item, name, least_ns, typical_ns))
    };
    let slower: Vec<_> = items.into_iter().filter_map(compare).collect();
    let (added_ns, item, name, duration_ns, typical_ns) = *slower.iter().max()?;
    let place = place(names, process, item, name);
    let largest =
        Difference { place, added_ns, duration_ns, typical_ns, meanwhile: None, ended_with: None, counts: None };
    Some((slower.iter().map(|item| item.0).sum(), largest))
}
