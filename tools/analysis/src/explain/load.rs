//! The second decoding: the events of a few steps, as a graph for each.

use rustc_hash::FxHashMap;
use steptrace_decode::{Event, EventKind, Point, Sink, Span, Status};

use super::graph::{FIRST_STREAM, Graph, Link, Node, Role, Source};
use super::steps::{Step, step_key};
use crate::join_keys::{group_key, hash, transfer_key};

pub(super) struct Wanted<'a> {
    pub(super) step: &'a Step,
    /// Whether to keep what else ran meanwhile.
    pub(super) with_strangers: bool,
    /// Shorter ops are left out.
    pub(super) shortest_ns: u64,
}

/// Names by number.
#[derive(Default)]
pub(super) struct Names {
    numbers: FxHashMap<Box<str>, u32>,
    pub(super) texts: Vec<Box<str>>,
}

impl Names {
    fn intern(&mut self, text: &str) -> u32 {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            self.texts.push(text.into());
            *self.numbers.entry(text.into()).or_insert(self.texts.len() as u32 - 1)
        })
    }
}

pub(super) struct Loader<'a> {
    wanted: &'a [Wanted<'a>],
    graphs: Vec<Graph>,
    names: Names,
    /// For the process that is being decoded, the number of each of its names.
    known_names: (usize, Vec<Option<u32>>),
    /// The process, id and serial of the last event's step, and which of the wanted that is.
    last_step: Option<(usize, u64, u64)>,
    last_match: Option<usize>,
    /// No shorter span is kept as a stranger.
    shortest_stranger_ns: u64,
}

/// A stranger that is shorter than this part of a step explains nothing.
const STRANGER_PART: u64 = 1000;
const MOST_STRANGERS: usize = 512;

impl<'a> Loader<'a> {
    pub(super) fn new(wanted: &'a [Wanted<'a>]) -> Self {
        let lengths = wanted.iter().filter(|one| one.with_strangers).map(|one| one.step.duration_ns() / STRANGER_PART);
        Self {
            wanted,
            graphs: wanted.iter().map(|_| Graph::default()).collect(),
            names: Names::default(),
            known_names: (usize::MAX, Vec::new()),
            last_step: None,
            last_match: None,
            shortest_stranger_ns: lengths.min().unwrap_or(u64::MAX),
        }
    }

    #[inline(always)]
    fn slot(&mut self, event: &Event<'_>, start_ns: u64) -> Option<usize> {
        let (step, process) = (event.step()?, event.process().index());
        let Some(serial) = step.serial else { return self.slot_by_id(step.id, start_ns) };
        if self.last_step != Some((process, step.id, serial)) {
            let is_it = |Wanted { step: wanted, .. }: &Wanted<'_>| {
                wanted.key.1 == step.id
                    && wanted.key == step_key(event, &step)
                    && (!wanted.repeats || (wanted.process as usize, wanted.serial) == (process, serial))
            };
            (self.last_step, self.last_match) = (Some((process, step.id, serial)), self.wanted.iter().position(is_it));
        }
        self.last_match
    }

    fn slot_by_id(&self, id: u64, start_ns: u64) -> Option<usize> {
        let is_it = |step: &Step| step.key.1 == id && (!step.repeats || step.during_ns.contains(&start_ns));
        self.wanted.iter().position(|wanted| is_it(wanted.step))
    }

    fn name(&mut self, span: &Span<'_>) -> u32 {
        let (name, (process, known)) = (span.indexed_name(), &mut self.known_names);
        if name.index == 0 {
            return self.names.intern(name.text);
        }
        if std::mem::replace(process, span.process().index()) != *process {
            known.clear();
        }
        known.resize(known.len().max(name.index as usize + 1), None);
        *known[name.index as usize].get_or_insert_with(|| self.names.intern(name.text))
    }

    fn node(&mut self, span: &Span<'_>) -> Node {
        let thread = match span.kind() {
            EventKind::DeviceWork => {
                FIRST_STREAM | hash((span.device(), span.stream().map(|id| id.to_string()))) as u32
            }
            _ => span.thread().serial,
        };
        let role = Role::of(span);
        Node {
            start_ns: span.start_ns(),
            end_ns: span.end_ns(),
            name: self.name(span),
            thread,
            first_link: 0,
            link_count: 0,
            role,
            is_detached: span.is_detached() || role.is_remote(),
            is_background: false,
        }
    }

    #[inline(never)]
    fn add(&mut self, slot: usize, span: &Span<'_>) {
        let mut node = self.node(span);
        let (graph, process) = (&mut self.graphs[slot], span.process().index() as u32);
        if node.role == Role::Work && span.duration_ns() < self.wanted[slot].shortest_ns {
            return;
        }
        let rank = graph.ranks.entry(process).or_default();
        if node.role == Role::Step {
            rank.step = Some(node);
            return graph.add_failure(span.failure().map(|reason| (span.end_ns(), reason.to_owned())));
        }
        if !span.is_bare() || node.role.is_remote() {
            let (first, thread) = (rank.links.len(), node.thread);
            let source = |key, at_ns| Source { key, at_ns, process, thread };
            if let Some(transfer) = span.transfer() {
                let key = transfer_key(span, &transfer);
                graph.receives.push(source(key, node.end_ns));
                rank.links.push(Link::Joins(key));
            } else if let Some(collective) = span.collective() {
                let key = hash((group_key(span, &collective), collective.seq));
                graph.arrivals.push(source(key, node.start_ns));
                rank.links.push(Link::Joins(key));
            }
            let launch = span.correlation().filter(|_| thread >= FIRST_STREAM).map(launch_flow);
            rank.links.extend(span.scheduled_ns().map(Link::ReadyAt));
            rank.links.extend(span.flows_in().chain(launch).map(Link::Follows));
            rank.links.truncate(first + usize::from(u8::MAX));
            (node.first_link, node.link_count) = (first as u32, (rank.links.len() - first) as u8);
            rank.flows.extend(span.flows_out().map(|flow| source(flow, node.end_ns)));
        }
        rank.nodes.push(node);
    }

    #[inline(never)]
    fn add_by_time(&mut self, own: Option<usize>, span: &Span<'_>) {
        for (slot, Wanted { step, with_strangers, .. }) in self.wanted.iter().enumerate() {
            let overlap_ns =
                span.end_ns().min(step.during_ns.end).saturating_sub(span.start_ns().max(step.during_ns.start));
            if overlap_ns == 0 || own == Some(slot) || span.status() == Status::StartClipped {
                continue;
            }
            if span.kind() == EventKind::DeviceWork {
                self.add(slot, span);
            } else if *with_strangers
                && overlap_ns >= step.duration_ns() / STRANGER_PART
                && span.kind() != EventKind::Step
            {
                let node = self.node(span);
                let strangers =
                    &mut self.graphs[slot].ranks.entry(span.process().index() as u32).or_default().strangers;
                if strangers.len() == 2 * MOST_STRANGERS {
                    strangers.sort_unstable_by_key(|node| std::cmp::Reverse(node.end_ns - node.start_ns));
                    strangers.truncate(MOST_STRANGERS);
                }
                strangers.push(node);
            }
        }
    }

    /// The graphs, in the order in which they were wanted.
    pub(super) fn finish(loaders: Vec<Self>) -> (Vec<Graph>, Names) {
        let (mut graphs, mut names) = (Vec::<Graph>::new(), Names::default());
        for loader in loaders {
            let numbers: Vec<_> = loader.names.texts.iter().map(|text| names.intern(text)).collect();
            graphs.resize_with(loader.graphs.len(), Graph::default);
            for (graph, part) in graphs.iter_mut().zip(loader.graphs) {
                graph.sends.extend(part.sends);
                graph.receives.extend(part.receives);
                graph.arrivals.extend(part.arrivals);
                graph.add_failure(part.failure);
                for (process, mut theirs) in part.ranks {
                    let rank = graph.ranks.entry(process).or_default();
                    for node in theirs.nodes.iter_mut().chain(&mut theirs.strangers) {
                        node.name = numbers[node.name as usize];
                        node.first_link += rank.links.len() as u32;
                    }
                    append(&mut rank.nodes, theirs.nodes);
                    append(&mut rank.strangers, theirs.strangers);
                    append(&mut rank.links, theirs.links);
                    append(&mut rank.flows, theirs.flows);
                    rank.step = rank.step.or(theirs.step);
                }
            }
        }
        for graph in &mut graphs {
            graph.ranks.retain(|_, rank| rank.step.is_some() || !rank.nodes.is_empty());
            graph.sort();
        }
        (graphs, names)
    }
}

fn append<T>(all: &mut Vec<T>, more: Vec<T>) {
    if all.is_empty() { *all = more } else { all.extend(more) }
}

/// A launch starts a flow to its device work.
fn launch_flow(correlation: u64) -> u64 {
    hash(("launch", correlation))
}

impl Sink for Loader<'_> {
    #[inline(always)]
    fn span(&mut self, span: &Span<'_>) {
        if span.kind() == EventKind::DeviceWork {
            // It is reported later, from any thread, so only its times tell its step.
            return if span.clock_domain().is_none() {
                self.add_by_time(None, span)
            };
        }
        let slot = self.slot(span, span.start_ns());
        if let Some(slot) = slot.filter(|_| span.status() != Status::StartClipped) {
            self.add(slot, span);
        }
        if span.duration_ns() >= self.shortest_stranger_ns {
            self.add_by_time(slot, span);
        }
    }

    #[inline]
    fn point(&mut self, point: &Point<'_>) {
        let Some(slot) = self.slot(point, point.time_ns()) else { return };
        let (graph, process) = (&mut self.graphs[slot], point.process().index() as u32);
        let source = |key| Source { key, at_ns: point.time_ns(), process, thread: point.thread().serial };
        if let Some(transfer) = point.transfer() {
            graph.sends.push(source(transfer_key(point, &transfer)));
        } else if matches!(point.kind(), EventKind::Schedule | EventKind::Launch) && self.wanted[slot].shortest_ns == 0
        {
            let flows = point.flows_out().chain(point.correlation().map(launch_flow));
            graph.ranks.entry(process).or_default().flows.extend(flows.map(source));
        }
    }
}
