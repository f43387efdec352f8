//! Keeps, of one process's batches, the few events that `stacks` shows.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::batch::{Batch, Flags, Keys};
use steptrace_decode::{Event, EventKind, LeftOutStep, Span, SpanId};
use steptrace_format::key;

use super::Frame;
use crate::last_panic::{LastPanic, stayed_on_its_thread};

/// Of a thread's open spans, so many of the outermost are kept, and as many of the innermost.
const DEPTH_AT_EACH_END: usize = 128;
/// The panics of so many threads are kept, the latest.
const MOST_PANICKED_THREADS: usize = 16;

/// The memory that the copies of one process may take. Past it, events are left out and counted.
#[derive(Default)]
struct Room {
    bytes: usize,
    used: usize,
}

impl Room {
    fn copy(&mut self, event: &Event<'_>) -> Option<Frame> {
        (self.used < self.bytes).then(|| Frame::new(event)).inspect(|frame| self.used += frame.bytes())
    }

    fn release<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>) {
        self.used -= frames.into_iter().map(Frame::bytes).sum::<usize>();
    }
}

#[derive(Default)]
pub(super) struct KeptThread {
    open: BTreeMap<SpanId, Frame>,
    pub(super) open_left_out: u64,
    last_panic: LastPanic<Frame>,
    /// The ends of its latest events, in order.
    last_ends_ns: Vec<u64>,
    pub(super) last: Vec<Frame>,
    /// The steps that sampling left out: those that are open, and one that a panic ended.
    unsampled: Vec<Frame>,
    unsampled_panic: Option<Frame>,
}

impl KeptThread {
    pub(super) fn is_at_rest(&self) -> bool {
        let has_panicked = self.last_panic.at_ns().is_some() || self.unsampled_panic.is_some();
        self.open.is_empty() && self.unsampled.is_empty() && !has_panicked
    }

    /// All that is open, from the outside in.
    pub(super) fn take_open(&mut self) -> Vec<Frame> {
        let mut frames: Vec<_> = std::mem::take(&mut self.open).into_values().collect();
        for step in self.unsampled.drain(..) {
            let outer = frames.iter().rposition(|frame| frame.start_unix_ns <= step.start_unix_ns);
            frames.insert(outer.map_or(0, |at| at + 1), step);
        }
        frames
    }

    /// What the last panic ended, from the outside in.
    pub(super) fn panic_frames(&self) -> Vec<Frame> {
        let outermost = self.last_panic.spans().next();
        let is_latest = |step: &&Frame| outermost.is_none_or(|outer| outer.start_unix_ns <= step.end_unix_ns());
        let step = self.unsampled_panic.as_ref().filter(is_latest);
        let is_same_panic = |frame: &&Frame| step.is_none_or(|step| frame.end_unix_ns() >= step.start_unix_ns);
        self.last_panic.spans().filter(is_same_panic).chain(step).cloned().collect()
    }
}

#[derive(Default)]
pub(super) struct KeptProcess {
    /// By serial.
    pub(super) threads: FxHashMap<u32, KeptThread>,
    /// Open spans that are on no thread's stack.
    pub(super) pending: Vec<Frame>,
    pub(super) pending_left_out: u64,
    /// Their serials, whether or not their panics are kept.
    pub(super) panicked_threads: FxHashSet<u32>,
    /// When each thread whose panic is kept last panicked.
    kept_panics: FxHashMap<u32, u64>,
    last_events: usize,
    room: Room,
}

/// Inserts in order, and returns the earliest item if that makes more than `most`.
fn keep_latest<T>(items: &mut Vec<T>, item: T, most: usize, time: impl Fn(&T) -> u64) -> Option<T> {
    items.insert(items.partition_point(|kept| time(kept) <= time(&item)), item);
    (items.len() > most).then(|| items.remove(0))
}

/// Whether the event is something that its thread did, and finished.
fn is_past(batch: &Batch<'_>, at: usize) -> bool {
    !batch.flags()[at].intersects(Flags::INCOMPLETE) && batch.kinds()[at] != EventKind::DeviceWork
}

impl KeptProcess {
    pub(super) fn new(last_events: usize, bytes: usize) -> Self {
        Self { last_events, room: Room { bytes, used: 0 }, ..Self::default() }
    }

    /// The first pass, over batches in their order: open spans, panics, and how late the last events are.
    pub(super) fn survey(&mut self, batch: &Batch<'_>) {
        const PANICKED: Keys = Keys::of(&[key::PANICKED]);
        for stretch in batch.stretches() {
            for at in stretch.events.clone() {
                let is_open = batch.flags()[at].contains(Flags::OPEN);
                let bears_on_panics = !self.kept_panics.is_empty() || batch.keys()[at].intersects(PANICKED);
                match (is_open || bears_on_panics && is_past(batch, at)).then(|| batch.span(at)).flatten() {
                    Some(span) if is_open => self.add_open(&span),
                    Some(span) if !span.has_panicked() => self.thread(&span).last_panic.see(&span),
                    Some(span) if stayed_on_its_thread(&span) => self.add_panicked(&span),
                    _ => {}
                }
            }
            let mut past = stretch.events.rev().filter(|&at| is_past(batch, at)).peekable();
            if past.peek().is_some() {
                let kept = &mut self.threads.entry(stretch.thread.serial).or_default().last_ends_ns;
                for end_ns in past.map(|at| batch.end_ns()[at]) {
                    if kept.len() < self.last_events || kept.first().is_some_and(|&ns| ns < end_ns) {
                        keep_latest(kept, end_ns, self.last_events, |&ns| ns);
                    }
                }
            }
        }
    }

    /// The second pass, which copies the last events.
    pub(super) fn copy_last(&mut self, batch: &Batch<'_>) {
        for stretch in batch.stretches() {
            let Some(thread) = self.threads.get_mut(&stretch.thread.serial) else { continue };
            let Some(&from_ns) = thread.last_ends_ns.first() else { continue };
            for at in stretch.events.filter(|&at| batch.end_ns()[at] >= from_ns && is_past(batch, at)) {
                let Some(frame) = self.room.copy(&batch.event(at)) else { return };
                self.room.release(&keep_latest(&mut thread.last, frame, self.last_events, Frame::end_unix_ns));
            }
        }
    }

    pub(super) fn add_left_out(&mut self, step: &LeftOutStep<'_>) {
        let frame = Frame::of_left_out(step);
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

    fn thread(&mut self, event: &Event<'_>) -> &mut KeptThread {
        self.threads.entry(event.thread_serial()).or_default()
    }

    fn add_panicked(&mut self, span: &Span<'_>) {
        let serial = span.thread_serial();
        self.panicked_threads.insert(serial);
        self.kept_panics.insert(serial, span.end_ns());
        let earliest = self.kept_panics.iter().map(|(&serial, &ns)| (ns, serial)).min();
        if let Some((_, earliest)) = earliest.filter(|_| self.kept_panics.len() > MOST_PANICKED_THREADS) {
            self.kept_panics.remove(&earliest);
            let forgotten = self.threads.get_mut(&earliest).map(|thread| std::mem::take(&mut thread.last_panic));
            self.room.release(forgotten.unwrap_or_default().spans());
        }
        // Open spans come later and matter more, so half of the room is left to them.
        if self.room.used < self.room.bytes / 2
            && self.kept_panics.contains_key(&serial)
            && let Some(frame) = self.room.copy(span)
        {
            let earlier = self.thread(span).last_panic.add(span, frame);
            self.room.release(&earlier);
        }
    }

    fn add_open(&mut self, span: &Span<'_>) {
        let frame = self.room.copy(span);
        if span.is_detached() {
            self.pending_left_out += u64::from(frame.is_none());
            return self.pending.extend(frame);
        }
        let thread = self.thread(span);
        let Some(frame) = frame else { return thread.open_left_out += 1 };
        thread.open.insert(span.id(), frame);
        if thread.open.len() > 2 * DEPTH_AT_EACH_END {
            let middle = thread.open.keys().nth(DEPTH_AT_EACH_END).copied().and_then(|id| thread.open.remove(&id));
            thread.open_left_out += 1;
            self.room.release(&middle);
        }
    }
}
