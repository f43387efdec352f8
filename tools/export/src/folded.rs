//! Folded stacks for flame graphs: each line is a stack and its self time in nanoseconds.
//!
//! A span comes before its parent, so its stack is not known when it comes. Each thread keeps a tree of
//! what has ended inside each open span, and a span that ends puts its tree under its parent's. Spans with given
//! times can come before or after their containers, so those are kept as they are until a measured one has come.

use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_analysis::text::plain;
use steptrace_decode::{Batch, BatchSink, Context, Event, EventKind, Process, Run, Selection, Span, SpanId, Status};

use crate::{Exported, Result, gap_name, grow_to, process_name, stream_name, thread_name};

/// Trees pile up only when a filter has removed the spans that they wait for.
const MOST_WAITING: usize = 1 << 14;
/// So many spans with given times wait for their containers, in all threads.
const MOST_GIVEN: usize = 1 << 18;
/// Each line repeats its whole stack, so no line that is longer than this starts several others.
const LONGEST_LINE_BYTES: usize = 16 << 10;

#[derive(Default)]
struct Node {
    self_ns: u64,
    /// By the number of their frame's text.
    children: FxHashMap<u32, usize>,
}

/// Nodes refer to each other by index, so that no depth can overflow the stack.
#[derive(Default)]
struct Forest {
    nodes: Vec<Node>,
    free: Vec<usize>,
    frames: FxHashMap<String, u32>,
    frames_by_row: Vec<Option<u32>>,
}

impl Forest {
    fn new_node(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        })
    }

    fn frame(&mut self, text: &str) -> u32 {
        let next = self.frames.len() as u32;
        self.frames.get(text).copied().unwrap_or_else(|| *self.frames.entry(text.to_owned()).or_insert(next))
    }

    fn frame_of(&mut self, event: &Event<'_>) -> u32 {
        grow_to(&mut self.frames_by_row, event.row().index()).unwrap_or_else(|| {
            let frame = self.frame(event.name());
            self.frames_by_row[event.row().index()] = event.has_own_row().then_some(frame);
            frame
        })
    }

    /// The node that these frames lead to.
    fn descend<const N: usize>(&mut self, from: usize, texts: [&str; N]) -> usize {
        texts.map(|text| self.frame(text)).into_iter().fold(from, |node, frame| self.child(node, frame))
    }

    fn child(&mut self, parent: usize, frame: u32) -> usize {
        self.nodes[parent].children.get(&frame).copied().unwrap_or_else(|| {
            let child = self.new_node();
            *self.nodes[parent].children.entry(frame).or_insert(child)
        })
    }

    fn add_time(&mut self, node: usize, ns: u64) {
        self.nodes[node].self_ns = self.nodes[node].self_ns.saturating_add(ns);
    }

    /// Adds the tree at `from` to that at `into`, and frees what is left of it.
    fn merge(&mut self, from: usize, into: usize) {
        let mut pairs = vec![(from, into)];
        while let Some((from, into)) = pairs.pop() {
            let Node { self_ns, children } = std::mem::take(&mut self.nodes[from]);
            self.add_time(into, self_ns);
            for (frame, child) in children {
                let existing = *self.nodes[into].children.entry(frame).or_insert(child);
                pairs.extend((existing != child).then_some((child, existing)));
            }
            self.free.push(from);
        }
    }

    fn total_ns(&self, node: usize) -> u64 {
        let (mut pending, mut total_ns) = (vec![node], 0u64);
        while let Some(Node { self_ns, children }) = pending.pop().map(|node| &self.nodes[node]) {
            total_ns = total_ns.saturating_add(*self_ns);
            pending.extend(children.values());
        }
        total_ns
    }

    fn write(&self, root: usize, out: &mut dyn Write) -> io::Result<()> {
        let mut texts = vec![String::new(); self.frames.len()];
        for (text, &frame) in &self.frames {
            texts[frame as usize] = plain(if text.is_empty() { "(empty)" } else { text }).replace(';', r"\u{3b}");
        }
        let (mut line, mut pending) = (String::new(), vec![(root, 0, "")]);
        while let Some((node, prefix, text)) = pending.pop() {
            line.truncate(prefix);
            line.extend([if prefix == 0 { "" } else { ";" }, text]);
            let Node { self_ns, children } = &self.nodes[node];
            if *self_ns > 0 {
                writeln!(out, "{line} {self_ns}")?;
            }
            if line.len() > LONGEST_LINE_BYTES && (*self_ns > 0 || children.len() > 1) {
                match self.total_ns(node) - self_ns {
                    0 => {}
                    deeper_ns => writeln!(out, "{line};(deeper) {deeper_ns}")?,
                }
                continue;
            }
            let first = pending.len();
            pending.extend(children.iter().map(|(&frame, &child)| (child, line.len(), texts[frame as usize].as_str())));
            pending[first..].sort_unstable_by(|one, other| other.2.cmp(one.2));
        }
        Ok(())
    }
}

const OFF_THE_STACK: &str = "(off the stack)";

/// A span with given times.
struct Given {
    id: SpanId,
    frame: u32,
    self_ns: u64,
}

struct Thread {
    root: usize,
    /// The trees of the spans that have not come yet, outermost first.
    waiting: Vec<(SpanId, usize)>,
    /// By their containers.
    given: FxHashMap<Option<SpanId>, Vec<Given>>,
}

impl Thread {
    fn tree_of(&mut self, forest: &mut Forest, span: SpanId) -> usize {
        let at = self.waiting.binary_search_by_key(&span, |(id, _)| *id).unwrap_or_else(|at| {
            self.waiting.insert(at, (span, forest.new_node()));
            at
        });
        self.waiting[at].1
    }

    /// Puts under `node` the spans with given times that are inside `container`, at any depth.
    fn place_given(&mut self, forest: &mut Forest, container: Option<SpanId>, node: usize) {
        let mut pending = vec![(container, node)];
        while let Some((container, outer)) = pending.pop() {
            for Given { id, frame, self_ns } in self.given.remove(&container).unwrap_or_default() {
                let node = forest.child(outer, frame);
                forest.add_time(node, self_ns);
                pending.push((Some(id), node));
            }
        }
    }

    fn place_all_given(&mut self, forest: &mut Forest) {
        let ids: FxHashSet<_> = self.given.values().flatten().map(|given| Some(given.id)).collect();
        let mut outermost: Vec<_> = self.given.keys().copied().filter(|container| !ids.contains(container)).collect();
        outermost.sort_unstable();
        for container in outermost {
            let node = match container {
                Some(span) => self.tree_of(forest, span),
                None => forest.descend(self.root, [OFF_THE_STACK]),
            };
            self.place_given(forest, container, node);
        }
        self.given = FxHashMap::default();
    }

    fn add_measured(&mut self, forest: &mut Forest, span: &Span<'_>) {
        let inside = self.waiting.partition_point(|(id, _)| *id < span.id());
        // A span that ended before a later one holds only what ended directly inside it.
        let holds_all = span.nests() || span.status() == Status::EndClipped;
        let end = if holds_all { self.waiting.len() } else { self.waiting.partition_point(|(id, _)| *id <= span.id()) };
        let trees: Vec<_> = self.waiting.drain(inside..end).collect();
        let (parent, frame) =
            (span.parent().map_or(self.root, |parent| self.tree_of(forest, parent)), forest.frame_of(span));
        let node = forest.child(parent, frame);
        forest.add_time(node, span.self_ns());
        trees.into_iter().for_each(|(_, tree)| forest.merge(tree, node));
        if !self.given.is_empty() {
            self.place_given(forest, Some(span.id()), node);
        }
        if self.waiting.len() > MOST_WAITING {
            let (from, kept) = (MOST_WAITING / 2, self.waiting[MOST_WAITING / 2 - 1].1);
            self.waiting
                .drain(from..self.waiting.len() - MOST_WAITING / 4)
                .for_each(|(_, tree)| forest.merge(tree, kept));
        }
    }
}

struct Stacks<'a> {
    run: &'a Run,
    forest: Forest,
    root: usize,
    /// Those of the current process, by serial.
    threads: FxHashMap<u32, Thread>,
    /// How many spans with given times have come since all were last placed.
    given: usize,
}

impl Stacks<'_> {
    fn add(&mut self, span: &Span<'_>) {
        let Self { run, forest, root, threads, given } = self;
        if span.kind() == EventKind::DeviceWork {
            let node = forest.descend(*root, [&process_name(span.process()), &stream_name(span), span.name()]);
            return forest.add_time(node, span.duration_ns());
        }
        let thread = threads.entry(span.thread_serial()).or_insert_with(|| {
            let name = thread_name(span.thread().name, span.thread().os_id);
            Thread {
                root: forest.descend(*root, [&process_name(span.process()), &name]),
                waiting: Vec::new(),
                given: FxHashMap::default(),
            }
        });
        if span.is_detached() {
            let node = forest.descend(thread.root, [OFF_THE_STACK, span.name()]);
            forest.add_time(node, span.duration_ns());
        } else if span.has_given_times() {
            let own = Given { id: span.id(), frame: forest.frame_of(span), self_ns: span.self_ns() };
            thread.given.entry(run.container_of(span)).or_default().push(own);
            *given += 1;
        } else {
            thread.add_measured(forest, span);
        }
    }
}

impl BatchSink for Stacks<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        batch.events().filter_map(|event| event.as_span()).for_each(|span| self.add(&span));
        if self.given > MOST_GIVEN {
            self.given = self.threads.values().flat_map(|thread| thread.given.values()).map(Vec::len).sum();
        }
        if self.given > MOST_GIVEN {
            self.threads.values_mut().for_each(|thread| thread.place_all_given(&mut self.forest));
            self.given = 0;
        }
    }

    fn leave_process(&mut self, _: &Process) {
        for (_, mut thread) in self.threads.drain() {
            thread.place_all_given(&mut self.forest);
            thread.waiting.into_iter().for_each(|(_, tree)| self.forest.merge(tree, thread.root));
        }
    }
}

/// Writes stacks with their self times, for flame graphs.
pub fn folded(run: &Run, selection: &Selection, context: &Context, out: &mut dyn Write) -> Result<Exported> {
    let mut forest = Forest::default();
    let mut stacks = Stacks { run, root: forest.new_node(), forest, threads: FxHashMap::default(), given: 0 };
    let report = context.scan(run, selection, &mut stacks)?;
    let Stacks { mut forest, root, .. } = stacks;
    // A flame graph must not look complete when it is not.
    for process in &report.processes {
        for gap in process.gaps.iter().filter(|_| *selection == Selection::default()) {
            let node =
                forest.descend(root, [&process_name(&run.processes()[process.index]), "(lost events)", &gap_name(gap)]);
            forest.add_time(node, gap.end_ns.saturating_sub(gap.start_ns).max(1));
        }
    }
    forest.write(root, out)?;
    Ok(report.into())
}
