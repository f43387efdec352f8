//! One step's spans in all processes, and the links between them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use steptrace_decode::{Category, EventKind, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Work,
    Input,
    Wait,
    /// An op of the category `Communication`, which is neither of the next two.
    Communication,
    Transfer,
    Collective,
    Step,
}

impl Role {
    #[inline]
    pub(super) fn of(span: &Span<'_>) -> Self {
        match (span.kind(), span.category()) {
            (EventKind::Step, _) => Self::Step,
            (EventKind::Transfer, _) => Self::Transfer,
            (EventKind::Collective, _) => Self::Collective,
            (_, Category::Input) => Self::Input,
            (_, Category::Wait) => Self::Wait,
            (_, Category::Communication) => Self::Communication,
            _ => Self::Work,
        }
    }

    /// Whether another process is at its other end.
    pub(super) fn is_remote(self) -> bool {
        matches!(self, Self::Transfer | Self::Collective)
    }
}

/// Threads from this number on stand for the streams of devices.
pub(super) const FIRST_STREAM: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) name: u32,
    pub(super) thread: u32,
    /// Where its links start in [`Rank::links`].
    pub(super) first_link: u32,
    pub(super) link_count: u8,
    pub(super) role: Role,
    pub(super) is_detached: bool,
    /// It went on beside its thread's other work, and so was not what that thread was doing.
    pub(super) is_background: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Link {
    ReadyAt(u64),
    Follows(u64),
    /// The key of a transfer or a collective.
    Joins(u64),
}

/// About how many bytes a span takes in a [`Graph`].
#[inline(always)]
pub(super) fn weight(span: &Span<'_>) -> u64 {
    (size_of::<Node>() + if span.is_bare() { 0 } else { size_of::<Link>() }) as u64
}

/// The far end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    pub(super) key: u64,
    /// For a flow that starts somewhere in a span, the span's end.
    pub(super) at_ns: u64,
    pub(super) process: u32,
    pub(super) thread: u32,
}

fn with_key(sorted: &[Source], key: u64) -> &[Source] {
    &sorted[sorted.partition_point(|source| source.key < key)..sorted.partition_point(|source| source.key <= key)]
}

/// One process's part in a step.
#[derive(Default)]
pub(super) struct Rank {
    /// By thread and then by start, with parents first.
    pub(super) nodes: Vec<Node>,
    /// Spans of no step, or of another, that ran at the same time.
    pub(super) strangers: Vec<Node>,
    pub(super) links: Vec<Link>,
    pub(super) flows: Vec<Source>,
    pub(super) step: Option<Node>,
}

impl Rank {
    pub(super) fn links(&self, node: &Node) -> &[Link] {
        &self.links[node.first_link as usize..][..node.link_count.into()]
    }

    pub(super) fn join_key(&self, node: &Node) -> Option<u64> {
        self.links(node).iter().find_map(|link| if let Link::Joins(key) = link { Some(*key) } else { None })
    }

    /// The starts of the flows that the node follows.
    pub(super) fn causes(&self, node: &Node) -> impl Iterator<Item = &Source> {
        self.links(node).iter().filter_map(|link| match link {
            Link::Follows(flow) => with_key(&self.flows, *flow).last(),
            _ => None,
        })
    }

    /// Since when the node could have run, and what made it ready if that is known.
    pub(super) fn ready(&self, node: &Node) -> Option<(u64, Option<&Source>)> {
        let given =
            self.links(node).iter().find_map(|link| if let Link::ReadyAt(ns) = link { Some(*ns) } else { None });
        let causes = self.causes(node).filter(|cause| given.is_some() || cause.at_ns <= node.start_ns);
        let cause = causes.max_by_key(|cause| cause.at_ns);
        Some((given.or(cause.map(|cause| cause.at_ns))?.min(node.start_ns), cause))
    }

    pub(super) fn on_thread(&self, thread: u32) -> Range<usize> {
        self.nodes.partition_point(|node| node.thread < thread)
            ..self.nodes.partition_point(|node| node.thread <= thread)
    }

    /// Gives `see` each stretch in which a node was the latest begun on its thread, and the whole of
    /// those in the background.
    pub(super) fn innermost(&self, mut see: impl FnMut(&Node, Range<u64>)) {
        let mut open: Vec<&Node> = Vec::new();
        for thread in self.nodes.chunk_by(|one, other| one.thread == other.thread) {
            let mut now_ns = 0;
            for next in thread.iter().map(Some).chain([None]) {
                let until_ns = next.map_or(u64::MAX, |node| node.start_ns);
                while let Some(top) = open.last() {
                    let end_ns = top.end_ns.min(until_ns);
                    if end_ns > now_ns {
                        see(top, now_ns..end_ns);
                        now_ns = end_ns;
                    }
                    if top.end_ns > until_ns {
                        break;
                    }
                    open.pop();
                }
                now_ns = until_ns;
                match next {
                    Some(node) if node.is_background => see(node, node.start_ns..node.end_ns),
                    _ => open.extend(next),
                }
            }
        }
    }

    fn sort(&mut self) {
        // Children are decoded before their parents, which decides between equal times.
        let depth = |node: &Node| if node.role.is_remote() { 1 + u8::from(node.role == Role::Transfer) } else { 0 };
        self.nodes.reverse();
        self.nodes.sort_by_key(|node| (node.thread, node.start_ns, Reverse(node.end_ns), depth(node)));
        self.flows.sort_unstable();
        for thread in self.nodes.chunk_by_mut(|one, other| one.thread == other.thread) {
            mark_background(thread);
        }
    }
}

/// A detached span that does not nest with the rest of its thread was not blocking it.
fn mark_background(thread: &mut [Node]) {
    let mut open: Vec<usize> = Vec::new();
    for index in 0..thread.len() {
        let Node { start_ns, end_ns, is_detached, .. } = thread[index];
        while let Some(&top) = open.last() {
            let outer = &mut thread[top];
            let is_crossed = outer.end_ns > start_ns && outer.end_ns < end_ns;
            if is_crossed && outer.is_detached {
                outer.is_background = true;
            } else if outer.end_ns > start_ns {
                thread[index].is_background = is_crossed && is_detached;
                break;
            }
            open.pop();
        }
        if !thread[index].is_background {
            open.push(index);
        }
    }
}

#[derive(Default)]
pub(super) struct Graph {
    pub(super) ranks: BTreeMap<u32, Rank>,
    pub(super) sends: Vec<Source>,
    pub(super) receives: Vec<Source>,
    /// The start of each process's part in each collective.
    pub(super) arrivals: Vec<Source>,
    /// When the step first failed in any process, and why.
    pub(super) failure: Option<(u64, String)>,
}

impl Graph {
    pub(super) fn sort(&mut self) {
        self.ranks.values_mut().for_each(Rank::sort);
        [&mut self.sends, &mut self.receives, &mut self.arrivals].into_iter().for_each(|all| all.sort_unstable());
    }

    pub(super) fn add_failure(&mut self, failure: Option<(u64, String)>) {
        self.failure = self.failure.take().into_iter().chain(failure).min();
    }

    /// The send that a transfer received, if its key is unique on both sides.
    pub(super) fn send_of(&self, rank: &Rank, transfer: &Node) -> Option<&Source> {
        let key = rank.join_key(transfer)?;
        if let ([send], [_]) = (with_key(&self.sends, key), with_key(&self.receives, key)) { Some(send) } else { None }
    }

    /// The last arrival at a collective before this part of it ended.
    pub(super) fn last_arrival(&self, rank: &Rank, collective: &Node) -> Option<&Source> {
        let all = with_key(&self.arrivals, rank.join_key(collective)?);
        all[..all.partition_point(|arrival| arrival.at_ns <= collective.end_ns)].last()
    }
}
