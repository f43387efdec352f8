//! What each thread is in, and what it did last.
//!
//! The first pass finds the open spans and how late each thread's last events are. The second copies
//! only those, so that the millions before them cost nothing.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Map, Value as Json, json};
use steptrace_decode::{
    Category, Event, EventKind, LeftOutStep, Point, ProcessReport, Report, Run, Selection, Sink, Span, SpanId, Status,
    Value,
};
use steptrace_format::syntax::glob_matches;

use super::last_panic::{LastPanic, stayed_on_its_thread};

/// Of a thread's open spans, so many of the outermost are kept, and as many of the innermost.
const DEPTH_AT_EACH_END: usize = 128;
/// The panics of so many threads are kept for each process, the latest.
const MOST_PANICKED_THREADS: usize = 16;
/// Events are left out, and counted, once their copies take this much.
const MOST_BYTES: usize = 32 << 20;

/// A copy of an event.
pub struct Frame {
    pub name: String,
    pub op_type: Option<String>,
    pub kind: EventKind,
    pub category: Category,
    /// Its session and id.
    pub step: Option<(Option<String>, u64)>,
    pub thread: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    pub is_point: bool,
    /// It is no event, but a step that sampling left out.
    pub is_left_out: bool,
    /// The macro's options that say what it is waiting for or how it ended.
    pub options: Map<String, Json>,
    pub fields: Map<String, Json>,
    pub location: Option<String>,
}

/// Numbers that a JSON parser would round or refuse become strings.
fn to_json(value: Value<'_>) -> Json {
    const LARGEST_EXACT: u64 = 1 << 53;
    match value {
        Value::Uint(number) if number <= LARGEST_EXACT => number.into(),
        Value::Int(number) if number.unsigned_abs() <= LARGEST_EXACT => number.into(),
        Value::Float(number) if number.is_finite() => number.into(),
        Value::Bool(value) => value.into(),
        Value::Ints(items) => items.iter().map(|&item| to_json(Value::Int(item))).collect(),
        Value::Uints(items) => items.iter().map(|&item| to_json(Value::Uint(item))).collect(),
        other => other.to_string().into(),
    }
}

fn options(event: &Event<'_>) -> Map<String, Json> {
    use steptrace_format::key::{self, BYTES, FAILED, FROM, GROUP, ID, PANICKED, RANK, SEQ, SIZE, TO, VALUE};
    let option = |number| {
        let value = event.attribute(number)?;
        Some((
            key::name(number)?.to_owned(),
            if matches!(number, ID | SEQ) { json!(value.to_string()) } else { to_json(value) },
        ))
    };
    [FROM, TO, ID, GROUP, SEQ, SIZE, RANK, BYTES, VALUE, FAILED, PANICKED].into_iter().filter_map(option).collect()
}

impl Frame {
    fn new(event: &Event<'_>, start_ns: u64, end_ns: Option<u64>) -> Self {
        /// A span can be given any number of fields while it is open.
        const MOST_FIELDS: usize = 64;
        let mut fields = Map::new();
        for (name, value) in event.fields() {
            if fields.len() < MOST_FIELDS || fields.contains_key(name) {
                fields.insert(name.to_owned(), to_json(value));
            }
        }
        Self {
            name: event.name().to_owned(),
            op_type: event.op_type().map(str::to_owned),
            kind: event.kind(),
            category: event.category(),
            step: event.step().map(|step| (step.session.map(str::to_owned), step.id)),
            thread: event.thread().serial,
            start_ns,
            end_ns: end_ns.unwrap_or(start_ns),
            is_point: end_ns.is_none(),
            is_left_out: false,
            options: options(event),
            fields,
            location: event.location().map(|(file, line)| format!("{file}:{line}")),
        }
    }

    fn of_left_out(step: &LeftOutStep<'_>, last_ns: u64) -> Self {
        Self {
            name: "step".to_owned(),
            op_type: None,
            kind: EventKind::Step,
            category: Category::Step,
            step: Some((step.session.map(str::to_owned), step.id)),
            thread: step.thread,
            start_ns: step.start_ns,
            end_ns: step.panicked_ns.unwrap_or(last_ns),
            is_point: false,
            is_left_out: true,
            options: step.panicked_ns.map(|_| ("panicked".to_owned(), true.into())).into_iter().collect(),
            fields: Map::new(),
            location: None,
        }
    }

    fn bytes(&self) -> usize {
        let session = self.step.as_ref().and_then(|step| step.0.as_ref());
        let texts = [Some(&self.name), self.op_type.as_ref(), self.location.as_ref(), session];
        let value_bytes = |value: &Json| match value {
            Json::String(text) => text.len(),
            Json::Array(items) => size_of_val(items.as_slice()),
            _ => 0,
        };
        let entry_bytes =
            |(name, value): (&String, _)| 2 * size_of::<(String, Json)>() + name.len() + value_bytes(value);
        2 * size_of::<Self>()
            + texts.into_iter().flatten().map(String::len).sum::<usize>()
            + self.options.iter().chain(&self.fields).map(entry_bytes).sum::<usize>()
    }
}

#[derive(Default)]
pub struct ThreadStack {
    /// From the outside in.
    pub open: BTreeMap<SpanId, Frame>,
    /// How many more are open.
    pub left_out: u64,
    pub last_panic: LastPanic<Frame>,
    /// In the order in which they ended.
    pub last: Vec<Frame>,
    /// The ends of the latest events, in order.
    last_ns: Vec<u64>,
    /// The steps that sampling left out: those that are open, and one that a panic ended.
    unsampled: Vec<Frame>,
    unsampled_panic: Option<Frame>,
}

impl ThreadStack {
    /// All that is open, from the outside in.
    pub fn open_frames(&self) -> impl Iterator<Item = &Frame> {
        let mut frames: Vec<_> = self.open.values().collect();
        for step in &self.unsampled {
            frames
                .insert(frames.iter().rposition(|frame| frame.start_ns <= step.start_ns).map_or(0, |at| at + 1), step);
        }
        frames.into_iter()
    }

    /// What the last panic ended, from the outside in.
    pub fn panic_frames(&self) -> impl Iterator<Item = &Frame> {
        let is_latest =
            |step: &&Frame| self.last_panic.spans().next().is_none_or(|outer| outer.start_ns <= step.end_ns);
        let step = self.unsampled_panic.as_ref().filter(is_latest);
        let is_same_panic = move |frame: &&Frame| step.is_none_or(|step| frame.end_ns >= step.start_ns);
        self.last_panic.spans().filter(is_same_panic).chain(step)
    }
}

#[derive(Default)]
pub struct ProcessStacks {
    /// By serial.
    pub threads: FxHashMap<u32, ThreadStack>,
    /// Open spans that are on no thread's stack, the oldest first.
    pub pending: Vec<Frame>,
    /// How many more of those there are.
    pub left_out: u64,
    /// The serials of the threads that panicked, kept or not.
    pub panicked_threads: FxHashSet<u32>,
    /// When each thread whose panic is kept last panicked.
    kept_panics: FxHashMap<u32, u64>,
}

impl ProcessStacks {
    fn add_left_out(&mut self, step: &LeftOutStep<'_>, last_ns: u64) {
        let frame = Frame::of_left_out(step, last_ns);
        match (step.is_detached, step.panicked_ns) {
            (true, None) => self.pending.push(frame),
            (true, Some(_)) => {}
            (false, None) => self.threads.entry(step.thread).or_default().unsampled.push(frame),
            (false, Some(_)) => {
                self.panicked_threads.insert(step.thread);
                self.threads.entry(step.thread).or_default().unsampled_panic = Some(frame);
            }
        }
    }
}

/// Whether the filters would keep the step's span, if it had one.
fn is_selected(step: &LeftOutStep<'_>, process: &ProcessReport, selection: &Selection) -> bool {
    let Selection { step: choice, from_ns, to_ns, threads, categories, names, min_duration_ns, .. } = selection;
    let (end_ns, thread) = (
        step.panicked_ns.unwrap_or(process.last_ns),
        process.threads.iter().find(|thread| thread.serial == step.thread),
    );
    let names_thread = |glob: &String| {
        thread.is_some_and(|thread| glob_matches(glob, &thread.name) || glob.parse() == Ok(thread.os_id))
    };
    choice.as_ref().is_none_or(|choice| {
        choice.id == step.id && (choice.session.is_none() || choice.session.as_deref() == step.session)
    }) && from_ns.is_none_or(|from_ns| end_ns >= from_ns)
        && to_ns.is_none_or(|to_ns| step.start_ns <= to_ns)
        && end_ns.saturating_sub(step.start_ns) >= *min_duration_ns
        && (threads.is_empty() || threads.iter().any(names_thread))
        && (categories.is_empty() || categories.contains(&Category::Step))
        && (names.is_empty() || names.iter().any(|glob| glob_matches(glob, "step")))
}

pub struct Stacks {
    /// By index.
    pub processes: Vec<ProcessStacks>,
    pub report: Report,
    last_events: usize,
    /// What each process may take, so that no rank goes unlisted because of the others.
    bytes_each: usize,
    bytes: Vec<usize>,
}

/// Inserts in order, and returns the earliest item if that makes more than `most`.
fn keep_latest<T>(items: &mut Vec<T>, item: T, most: usize, time: impl Fn(&T) -> u64) -> Option<T> {
    items.insert(items.partition_point(|kept| time(kept) <= time(&item)), item);
    (items.len() > most).then(|| items.remove(0))
}

impl Stacks {
    pub fn of(run: &Run, selection: &Selection, last_events: usize) -> Self {
        let count = run.processes().len();
        let selected = if selection.processes.is_empty() { count } else { selection.processes.len() };
        let mut stacks = Self {
            processes: (0..count).map(|_| ProcessStacks::default()).collect(),
            report: Report::default(),
            last_events,
            bytes_each: (MOST_BYTES / selected.max(1)).max(128 << 10),
            bytes: vec![0; count],
        };
        stacks.report = steptrace_decode::Context::default().decode(run, selection, &mut OpenSpans(&mut stacks));
        for (process, found) in stacks.report.processes.iter().map(|found| (found.index, found)) {
            let steps = run.processes()[process].left_out_steps();
            let process = &mut stacks.processes[process];
            for step in steps.iter().filter(|step| is_selected(step, found, selection)) {
                process.add_left_out(step, found.last_ns);
            }
            process.pending.sort_by_key(|frame| frame.start_ns);
            // A thread that has exited in good order says nothing about a hang, unless it was asked for.
            let is_tidy = |stack: &ThreadStack| stack.open_frames().chain(stack.panic_frames()).next().is_none();
            for thread in found.threads.iter().filter(|thread| thread.exited && selection.threads.is_empty()) {
                if process.threads.get(&thread.serial).is_some_and(is_tidy) {
                    process.threads.remove(&thread.serial);
                }
            }
        }
        if last_events > 0 {
            steptrace_decode::Context::default().decode(run, selection, &mut LastEvents(&mut stacks));
        }
        stacks
    }

    fn thread(&mut self, event: &Event<'_>) -> &mut ThreadStack {
        self.processes[event.process().index()].threads.entry(event.thread().serial).or_default()
    }

    /// Copies an event, if its process has room.
    fn copy(&mut self, event: &Event<'_>, start_ns: u64, end_ns: Option<u64>) -> Option<Frame> {
        let bytes = self.bytes.get_mut(event.process().index()).filter(|bytes| **bytes < self.bytes_each)?;
        Some(Frame::new(event, start_ns, end_ns)).inspect(|frame| *bytes += frame.bytes())
    }

    fn release(&mut self, event: &Event<'_>, frame: Option<Frame>) {
        self.bytes[event.process().index()] -= frame.map_or(0, |frame| frame.bytes());
    }
}

/// Whether the span is something that its thread did, and finished.
fn is_past(span: &Span<'_>) -> bool {
    span.status() == Status::Complete && span.kind() != EventKind::DeviceWork
}

struct OpenSpans<'a>(&'a mut Stacks);

impl OpenSpans<'_> {
    fn note_end(&mut self, event: &Event<'_>, end_ns: u64) {
        let most = self.0.last_events;
        keep_latest(&mut self.0.thread(event).last_ns, end_ns, most, |&ns| ns);
    }

    fn panicked(&mut self, span: &Span<'_>) {
        let (index, serial) = (span.process().index(), span.thread().serial);
        let process = &mut self.0.processes[index];
        process.panicked_threads.insert(serial);
        process.kept_panics.insert(serial, span.end_ns());
        let earliest = process.kept_panics.iter().map(|(&serial, &ns)| (ns, serial)).min();
        if let Some((_, earliest)) = earliest.filter(|_| process.kept_panics.len() > MOST_PANICKED_THREADS) {
            process.kept_panics.remove(&earliest);
            let forgotten = process.threads.get_mut(&earliest).map(|stack| std::mem::take(&mut stack.last_panic));
            self.0.bytes[index] -= forgotten.unwrap_or_default().spans().map(Frame::bytes).sum::<usize>();
        }
        // Open spans come later and matter more, so half of the room is left to them.
        let has_room = self.0.bytes[index] < self.0.bytes_each / 2;
        if has_room
            && self.0.processes[index].kept_panics.contains_key(&serial)
            && let Some(frame) = self.0.copy(span, span.start_ns(), Some(span.end_ns()))
        {
            for earlier in self.0.thread(span).last_panic.add(span, frame) {
                self.0.release(span, Some(earlier));
            }
        }
    }

    fn open(&mut self, span: &Span<'_>) {
        let frame = self.0.copy(span, span.start_ns(), Some(span.end_ns()));
        if span.is_detached() {
            let process = &mut self.0.processes[span.process().index()];
            process.left_out += u64::from(frame.is_none());
            return process.pending.extend(frame);
        }
        let stack = self.0.thread(span);
        let Some(frame) = frame else { return stack.left_out += 1 };
        stack.open.insert(span.id(), frame);
        if stack.open.len() > 2 * DEPTH_AT_EACH_END {
            let middle = stack.open.keys().nth(DEPTH_AT_EACH_END).copied().and_then(|id| stack.open.remove(&id));
            stack.left_out += 1;
            self.0.release(span, middle);
        }
    }
}

impl Sink for OpenSpans<'_> {
    fn span(&mut self, span: &Span<'_>) {
        if span.status() == Status::Open {
            self.open(span);
        } else if is_past(span) {
            self.note_end(span, span.end_ns());
            if !span.has_panicked() {
                self.0.thread(span).last_panic.see(span);
            } else if stayed_on_its_thread(span) {
                self.panicked(span);
            }
        }
    }

    fn point(&mut self, point: &Point<'_>) {
        self.note_end(point, point.time_ns());
    }
}

struct LastEvents<'a>(&'a mut Stacks);

impl LastEvents<'_> {
    fn keep(&mut self, event: &Event<'_>, start_ns: u64, end_ns: Option<u64>) {
        let stack = self.0.processes[event.process().index()].threads.get(&event.thread().serial);
        let is_late = stack.and_then(|stack| stack.last_ns.first()).is_some_and(|&ns| end_ns.unwrap_or(start_ns) >= ns);
        if is_late && let Some(frame) = self.0.copy(event, start_ns, end_ns) {
            let most = self.0.last_events;
            let earliest = keep_latest(&mut self.0.thread(event).last, frame, most, |frame| frame.end_ns);
            self.0.release(event, earliest);
        }
    }
}

impl Sink for LastEvents<'_> {
    fn span(&mut self, span: &Span<'_>) {
        if is_past(span) {
            self.keep(span, span.start_ns(), Some(span.end_ns()));
        }
    }

    fn point(&mut self, point: &Point<'_>) {
        self.keep(point, point.time_ns(), None);
    }
}
