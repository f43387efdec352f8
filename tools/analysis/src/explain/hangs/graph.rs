//! The graph of who waits for whom. A party points at the meetings that it waits in, and a meeting at
//! those who are absent from it, so its size follows the number of ranks and not its square.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::meetings::{Absentee, Meeting};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    /// Somebody who waits, or is waited for.
    Somebody(Absentee),
    /// By its place among the meetings.
    Meeting(usize),
}

type Edges = BTreeMap<Node, Vec<Node>>;

/// Only what a stuck rank's waits lead to is in it.
pub(super) struct Graph {
    forward: Edges,
    backward: Edges,
}

/// What the edges lead to from `starts`, the nearest first. What is `seen` is left out, and the rest is added.
fn reach(edges: &Edges, starts: impl IntoIterator<Item = Node>, seen: &mut BTreeSet<Node>) -> Vec<Node> {
    let (mut queue, mut found) = (VecDeque::from_iter(starts), Vec::new());
    while let Some(node) = queue.pop_front() {
        if seen.insert(node) {
            found.push(node);
            queue.extend(edges.get(&node).into_iter().flatten());
        }
    }
    found
}

impl Graph {
    pub(super) fn new(meetings: &[Meeting<'_>]) -> Self {
        let (mut all, mut stuck) = (Edges::new(), Vec::new());
        for (node, meeting) in (0..).map(Node::Meeting).zip(meetings) {
            all.insert(node, meeting.absent.iter().chain(&meeting.guessed).copied().map(Node::Somebody).collect());
            for waiter in &meeting.waiters {
                all.entry(Node::Somebody(Absentee::Party(waiter.party))).or_default().push(node);
            }
            stuck.extend(meeting.waiters.iter().any(|waiter| waiter.is_stuck).then_some(node));
        }
        let reached = reach(&all, stuck, &mut BTreeSet::new());
        let forward: Edges = reached.into_iter().map(|node| (node, all.remove(&node).unwrap_or_default())).collect();
        let mut backward = Edges::new();
        for (&from, targets) in &forward {
            targets.iter().for_each(|&to| backward.entry(to).or_default().push(from));
        }
        Self { forward, backward }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node> {
        self.forward.keys().copied()
    }

    /// The nodes that point at this one.
    pub(super) fn pointing_at(&self, node: Node) -> impl Iterator<Item = Node> {
        self.backward.get(&node).into_iter().flatten().copied()
    }

    /// All that lead to this node, the nearest first.
    pub(super) fn leading_to(&self, node: Node) -> Vec<Node> {
        reach(&self.backward, [node], &mut BTreeSet::new())
    }

    /// The sets of nodes from which nothing leads out: single nodes and circles. Each is in order.
    pub(super) fn dead_ends(&self) -> Vec<Vec<Node>> {
        // Walking backwards from each node in turn, the last to find anything new leads to none of the
        // earlier ones, and so is in a dead end. The same holds of those that do not lead to it.
        let new_starts = |nodes: &mut dyn Iterator<Item = Node>| -> Vec<Node> {
            let mut seen = BTreeSet::new();
            nodes.filter(|&node| !reach(&self.backward, [node], &mut seen).is_empty()).collect()
        };
        let inside = new_starts(&mut new_starts(&mut self.nodes()).into_iter().rev());
        let whole = |node| {
            let mut nodes = BTreeSet::new();
            reach(&self.forward, [node], &mut nodes);
            Vec::from_iter(nodes)
        };
        inside.into_iter().rev().map(whole).collect()
    }
}
