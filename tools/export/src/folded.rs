//! Folded stacks for flame graphs: each line is a stack and its self time in nanoseconds.
//!
//! A span comes before its parent, so its stack is not known when it comes. Each thread keeps a tree of
//! what has ended inside each open span, and a span that ends puts its tree under its parent's.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use steptrace_decode::{EventKind, Report, Run, Selection, Sink, Span, SpanId, Status};

use super::{process_name, stream_name, thread_name};
use steptrace_analysis::text::plain;

/// Trees pile up only when a filter has removed the spans that they wait for.
const MOST_WAITING: usize = 1 << 14;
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
}

impl Forest {
    fn new_node(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        })
    }

    fn child(&mut self, parent: usize, text: &str) -> usize {
        let next = self.frames.len() as u32;
        let frame =
            self.frames.get(text).copied().unwrap_or_else(|| *self.frames.entry(text.to_owned()).or_insert(next));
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

struct Thread {
    root: usize,
    /// The trees of the spans that have not come yet, outermost first.
    waiting: Vec<(SpanId, usize)>,
}

struct Folder {
    forest: Forest,
    root: usize,
    threads: FxHashMap<(usize, u32), Thread>,
}

impl Sink for Folder {
    fn span(&mut self, span: &Span<'_>) {
        let Self { forest, root, threads } = self;
        if span.kind() == EventKind::DeviceWork {
            let path = [&process_name(span.process()), &stream_name(span), span.name()];
            let node = path.into_iter().fold(*root, |node, text| forest.child(node, text));
            return forest.add_time(node, span.duration_ns());
        }
        let thread = threads.entry((span.process().index(), span.thread_serial())).or_insert_with(|| {
            let process = forest.child(*root, &process_name(span.process()));
            let root = forest.child(process, &thread_name(span.thread().name, span.thread().os_id));
            Thread { root, waiting: Vec::new() }
        });
        if span.is_detached() || span.has_given_times() {
            let node =
                ["(off the stack)", span.name()].into_iter().fold(thread.root, |node, text| forest.child(node, text));
            return forest.add_time(node, span.duration_ns());
        }

        let waiting = &mut thread.waiting;
        let inside = waiting.partition_point(|(id, _)| *id < span.id());
        // A span that ended before a later one holds only what ended directly inside it.
        let holds_all = span.nests() || span.status() == Status::EndClipped;
        let end = if holds_all { waiting.len() } else { waiting.partition_point(|(id, _)| *id <= span.id()) };
        let trees: Vec<_> = waiting.drain(inside..end).collect();
        let parent = span.parent().map_or(thread.root, |parent| {
            let at = waiting.binary_search_by_key(&parent, |(id, _)| *id).unwrap_or_else(|at| {
                waiting.insert(at, (parent, forest.new_node()));
                at
            });
            waiting[at].1
        });
        let node = forest.child(parent, span.name());
        forest.add_time(node, span.self_ns());
        trees.into_iter().for_each(|(_, tree)| forest.merge(tree, node));
        if waiting.len() > MOST_WAITING {
            let (from, kept) = (MOST_WAITING / 2, waiting[MOST_WAITING / 2 - 1].1);
            waiting.drain(from..from + MOST_WAITING / 4).for_each(|(_, tree)| forest.merge(tree, kept));
        }
    }
}

pub(super) fn write(run: &Run, selection: &Selection, out: &mut dyn Write) -> io::Result<Report> {
    let mut forest = Forest::default();
    let mut folder = Folder { root: forest.new_node(), forest, threads: FxHashMap::default() };
    let report = steptrace_decode::Context::default().decode(run, selection, &mut folder);
    let Folder { mut forest, root, threads } = folder;
    for thread in threads.into_values() {
        thread.waiting.into_iter().for_each(|(_, tree)| forest.merge(tree, thread.root));
    }
    // A flame graph must not look complete when it is not.
    for process in &report.processes {
        for gap in process.gaps.iter().filter(|_| *selection == Selection::default()) {
            let path = [&process_name(&run.processes()[process.index]), "(lost events)", &super::gap_name(gap)];
            let node = path.into_iter().fold(root, |node, text| forest.child(node, text));
            forest.add_time(node, gap.end_ns.saturating_sub(gap.start_ns).max(1));
        }
    }
    forest.write(root, out)?;
    Ok(report)
}
