//! The critical path, found by walking back from a step's end to whatever each thing waited for.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::graph::{FIRST_STREAM, Graph, Node, Rank, Role, Source};
use super::model::PartKind;
use super::steps::Step;

#[derive(Clone, Debug)]
pub(super) struct Stretch {
    pub(super) kind: PartKind,
    pub(super) process: u32,
    pub(super) thread: u32,
    pub(super) name: Option<u32>,
    pub(super) from: Option<u32>,
    pub(super) during_ns: Range<u64>,
    pub(super) is_inferred: bool,
}

pub(super) fn kind_of(role: Role) -> PartKind {
    match role {
        Role::Work | Role::Communication => PartKind::Op,
        Role::Input => PartKind::Input,
        Role::Wait => PartKind::Wait,
        Role::Transfer => PartKind::Transfer,
        Role::Collective => PartKind::Collective,
        Role::Step => PartKind::Uncovered,
    }
}

/// Ways to search one rank's nodes. It is built for the ranks that the path reaches.
struct Index {
    /// For each node, the latest earlier one of its thread that is not in the background and was
    /// open when it began, and when the last one that had closed did so.
    before: Vec<(Option<u32>, u64)>,
    /// The nodes that can end a wait, by their ends.
    by_end: Vec<u32>,
}

impl Index {
    fn new(Rank { nodes, .. }: &Rank) -> Self {
        let (mut before, mut open, mut closed_ns) = (Vec::with_capacity(nodes.len()), Vec::<u32>::new(), 0);
        for (index, node) in nodes.iter().enumerate() {
            if index > 0 && nodes[index - 1].thread != node.thread {
                (open, closed_ns) = (Vec::new(), 0);
            }
            while let Some(top) = open.pop_if(|top| nodes[*top as usize].end_ns <= node.start_ns) {
                closed_ns = closed_ns.max(nodes[top as usize].end_ns);
            }
            before.push((open.last().copied(), closed_ns));
            open.extend((!node.is_background).then_some(index as u32));
        }
        let can_end_wait = |node: &Node| node.role != Role::Wait && node.start_ns < node.end_ns;
        let mut by_end: Vec<_> = (0..nodes.len() as u32).filter(|&at| can_end_wait(&nodes[at as usize])).collect();
        by_end.sort_by_key(|&at| nodes[at as usize].end_ns);
        Self { before, by_end }
    }

    /// What the thread was in just before `at_ns`, and since when without a break.
    fn innermost(&self, rank: &Rank, thread: u32, at_ns: u64) -> (Option<usize>, u64) {
        let all = rank.on_thread(thread);
        let begun = rank.nodes[all.clone()].partition_point(|node| node.start_ns < at_ns);
        let mut next = begun.checked_sub(1).map(|last| all.start + last);
        let mut since_ns = next.map_or(0, |last| self.before[last].1);
        while let Some(index) = next {
            let node = &rank.nodes[index];
            if !node.is_background {
                if node.end_ns >= at_ns {
                    return (next, since_ns.max(node.start_ns));
                }
                since_ns = since_ns.max(node.end_ns);
            }
            next = self.parent(index);
        }
        (None, since_ns)
    }

    fn parent(&self, index: usize) -> Option<usize> {
        self.before[index].0.map(|parent| parent as usize)
    }

    /// The last node to end after the start of `during_ns`, and no later than its end.
    fn last_to_end(&self, rank: &Rank, during_ns: Range<u64>, accepts: impl Fn(&Node) -> bool) -> Option<usize> {
        let ended = self.by_end.partition_point(|&at| rank.nodes[at as usize].end_ns <= during_ns.end);
        let latest_first = self.by_end[..ended].iter().rev().map(|&at| at as usize);
        latest_first.take_while(|&at| rank.nodes[at].end_ns > during_ns.start).find(|&at| accepts(&rank.nodes[at]))
    }
}

/// How the walk came to where it is.
#[derive(Clone, Copy, PartialEq)]
enum Came {
    AlongThread,
    ByLink,
    /// To the end of this node, for want of a link.
    ByInference(usize),
}

struct Walk<'a> {
    graph: &'a Graph,
    start_ns: u64,
    process: u32,
    thread: u32,
    now_ns: u64,
    came: Came,
    path: Vec<Stretch>,
}

impl<'a> Walk<'a> {
    /// Adds the stretch from `since_ns` to now, and moves back over it.
    fn back(&mut self, kind: PartKind, name: Option<u32>, from: Option<u32>, since_ns: u64) {
        let since_ns = since_ns.clamp(self.start_ns, self.now_ns);
        let (process, thread, during_ns) = (self.process, self.thread, since_ns..self.now_ns);
        let is_inferred = matches!(self.came, Came::ByInference(_));
        match self.path.last_mut() {
            _ if during_ns.is_empty() => {}
            Some(later)
                if (later.kind, later.process, later.thread, later.name, later.from)
                    == (kind, process, thread, name, from) =>
            {
                later.during_ns.start = since_ns;
            }
            _ => self.path.push(Stretch { kind, process, thread, name, from, during_ns, is_inferred }),
        }
        (self.now_ns, self.came) = (since_ns, Came::AlongThread);
    }

    fn follow(&mut self, source: &Source) {
        (self.process, self.thread, self.came) = (source.process, source.thread, Came::ByLink);
    }

    fn infer(&mut self, rank: &Rank, index: usize) {
        (self.thread, self.came) = (rank.nodes[index].thread, Came::ByInference(index));
    }

    fn advance(&mut self, rank: &'a Rank, index: &Index) {
        let (found, since_ns) = match self.came {
            Came::ByInference(at) if rank.nodes[at].is_background => (Some(at), rank.nodes[at].start_ns),
            _ => index.innermost(rank, self.thread, self.now_ns),
        };
        match found {
            Some(at) => self.through(rank, index, at, since_ns),
            None => self.through_gap(rank, index, since_ns),
        }
    }

    /// Crosses time in which the thread was in no span.
    fn through_gap(&mut self, rank: &Rank, index: &Index, idle_since_ns: u64) {
        let began_ns = rank.step.map_or(self.start_ns, |step| step.start_ns);
        if self.now_ns <= began_ns {
            return self.back(PartKind::LateStart, None, None, idle_since_ns);
        }
        let (since_ns, thread) = (idle_since_ns.max(began_ns), self.thread);
        let is_first = idle_since_ns == 0 && rank.step.is_none_or(|step| step.thread != thread);
        // What ended early in the gap was not what the thread waited for. And a thread that a link
        // starts from was running.
        let earliest_ns = if is_first { since_ns } else { since_ns.midpoint(self.now_ns) };
        let cause =
            index.last_to_end(rank, earliest_ns..self.now_ns, |node| node.thread != thread || node.is_background);
        match (cause.filter(|_| is_first || self.came != Came::ByLink), rank.step) {
            (Some(cause), _) => {
                self.back(PartKind::Uncovered, None, None, rank.nodes[cause].end_ns);
                self.infer(rank, cause);
            }
            (None, Some(step)) if is_first => (self.thread, self.came) = (step.thread, Came::AlongThread),
            (None, _) => self.back(PartKind::Uncovered, None, None, since_ns),
        }
    }

    /// Crosses time in which the node at `at` was innermost.
    fn through(&mut self, rank: &'a Rank, index: &Index, mut at: usize, since_ns: u64) {
        // A wait inside a transfer or a collective is a wait for that.
        if rank.nodes[at].role == Role::Wait {
            at = index.parent(at).filter(|&parent| rank.nodes[parent].role.is_remote()).unwrap_or(at);
        }
        let (node, now_ns) = (&rank.nodes[at], self.now_ns);
        let (kind, name) = (kind_of(node.role), Some(node.name));
        let send = if node.role == Role::Transfer { self.graph.send_of(rank, node) } else { None };
        let from = send.map(|send| send.process);

        let cause = match node.role {
            Role::Transfer => send,
            // Its own transfers say more exactly what it waited for.
            Role::Collective if self.has_joined_transfer(rank, at) => None,
            Role::Collective => self.graph.last_arrival(rank, node),
            // Input is the cause, whatever made it.
            Role::Input => None,
            _ => rank
                .causes(node)
                .filter(|cause| cause.at_ns <= now_ns || node.role == Role::Wait)
                .max_by_key(|cause| cause.at_ns),
        };
        let cause = cause.filter(|cause| cause.at_ns <= node.end_ns || node.role == Role::Wait);
        let is_waiting = matches!(node.role, Role::Wait | Role::Transfer | Role::Communication);
        let is_linked = node.role == Role::Wait && cause.is_some();
        let cause = cause.filter(|cause| cause.at_ns > since_ns && (cause.at_ns <= now_ns || now_ns == node.end_ns));
        let accepts = |other: &Node| match node.role {
            Role::Wait => other.thread != node.thread || other.is_background,
            _ => other.thread == node.thread && other.is_background && other.end_ns < now_ns,
        };
        let unlinked = || index.last_to_end(rank, since_ns..now_ns, accepts);

        if let Some(cause) = cause {
            self.back(if is_linked { PartKind::Wake } else { kind }, name, from, cause.at_ns);
            self.follow(cause);
        } else if let Some(cause) = (is_waiting && !is_linked && !node.is_background).then(unlinked).flatten() {
            self.back(kind, name, from, rank.nodes[cause].end_ns);
            self.infer(rank, cause);
        } else {
            self.back(if is_linked { PartKind::Wake } else { kind }, name, from, since_ns);
            if since_ns == node.start_ns {
                self.through_queue(rank, index, at);
            }
        }
    }

    fn has_joined_transfer(&self, rank: &Rank, at: usize) -> bool {
        let Node { thread, end_ns, is_background, .. } = rank.nodes[at];
        let mut inside = rank.nodes[at + 1..].iter().take_while(|node| node.thread == thread && node.start_ns < end_ns);
        !is_background && inside.any(|node| node.role == Role::Transfer && self.graph.send_of(rank, node).is_some())
    }

    /// Crosses the time between a node's being ready and its start.
    fn through_queue(&mut self, rank: &Rank, index: &Index, at: usize) {
        let node = &rank.nodes[at];
        let Some((ready_ns, cause)) = rank.ready(node) else { return };
        // If one op of this step held the thread for most of that time, the path leads through that op.
        let (mut holder, _) = index.innermost(rank, node.thread, index.before[at].1);
        while let Some(outer) =
            holder.and_then(|inner| index.parent(inner)).filter(|&outer| Some(outer) != index.parent(at))
        {
            holder = Some(outer);
        }
        let holder = holder.map(|holder| &rank.nodes[holder]).filter(|holder| holder.end_ns <= node.start_ns);
        let held_ns = holder.map_or(0, |holder| holder.end_ns.saturating_sub(holder.start_ns.max(ready_ns)));
        let is_stream = node.thread >= FIRST_STREAM;
        match holder.filter(|_| held_ns > if is_stream { 0 } else { (node.start_ns - ready_ns) / 2 }) {
            Some(holder) => self.back(PartKind::Queue, Some(node.name), None, holder.end_ns),
            None => {
                self.back(PartKind::Queue, Some(node.name), None, ready_ns);
                cause.into_iter().for_each(|cause| self.follow(cause));
            }
        }
    }
}

/// The path in order of time. Its stretches add up to the step's time.
pub(super) fn critical_path(graph: &Graph, step: &Step) -> Vec<Stretch> {
    /// Links between equal times can form a circle.
    const MOST_IDLE_MOVES: usize = 64;
    let thread = graph.ranks.get(&step.process).and_then(|rank| rank.step).map_or(0, |span| span.thread);
    let (start_ns, now_ns) = (step.during_ns.start, step.during_ns.end);
    let mut walk =
        Walk { graph, start_ns, process: step.process, thread, now_ns, came: Came::AlongThread, path: Vec::new() };
    let (mut indexes, mut idle_moves) = (FxHashMap::default(), 0);
    while walk.now_ns > start_ns {
        let before_ns = walk.now_ns;
        let Some(rank) = graph.ranks.get(&walk.process) else {
            walk.back(PartKind::Uncovered, None, None, start_ns);
            break;
        };
        let index = indexes.entry(walk.process).or_insert_with(|| Index::new(rank));
        if idle_moves < MOST_IDLE_MOVES {
            walk.advance(rank, index);
        } else {
            let (found, since_ns) = index.innermost(rank, walk.thread, before_ns);
            let node = found.map(|at| &rank.nodes[at]);
            let kind = node.map_or(PartKind::Uncovered, |node| kind_of(node.role));
            walk.back(kind, node.map(|node| node.name), None, since_ns.min(before_ns - 1));
        }
        idle_moves = if walk.now_ns < before_ns { 0 } else { idle_moves + 1 };
    }
    walk.path.reverse();
    walk.path
}
