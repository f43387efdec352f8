//! A thread and its ring.

use std::cell::Cell;
use std::io::ErrorKind;
use std::ops::Range;
use std::panic::Location;

use steptrace_format::EventKind;
use steptrace_format::attribute::Encoder;
use steptrace_format::block::committed_length;
use steptrace_format::layout::{Anchor, BlockHeader, RING_FILE_PREFIX, RingHeader, SpanRef, StepState, ThreadState};
use steptrace_format::record::{MAX_BODY_WORDS, kind};
use steptrace_format::slot::{self, Saved};
use steptrace_format::text::MAX_TEXT_BYTES;
use steptrace_format::writer::{Host, Need, Writer};

use crate::clock::anchor_window;
use crate::destination::Storage;
use crate::{AsSite, Recording, Site, Value};

struct Memory<'a> {
    recording: &'a Recording,
    geometry: RingHeader,
    most_blocks: u64,
    words: Vec<Cell<u64>>,
    now_ns: u64,
    /// The words of the block that is being filled.
    block: Range<usize>,
}

impl Memory<'_> {
    /// Hands the block that is being filled to the destination, if the recording is streamed.
    fn stream_block(&self) {
        let (Storage::Stream(destination), Some(block)) = (&self.recording.storage, self.words.get(self.block.clone()))
        else {
            return;
        };
        let words: Vec<u64> = block.iter().map(Cell::get).collect();
        let used = BlockHeader::from_words(&words).and_then(|header| committed_length(header.committed, words.len()));
        if let Some(used) = used {
            self.recording.fail_on(destination.borrow_mut().block(&self.geometry, &words[..used]));
        }
    }
}

impl Host for Memory<'_> {
    type Word = Cell<u64>;

    #[inline]
    fn words(&self) -> &[Cell<u64>] {
        &self.words
    }

    fn select_block(&mut self, block: Range<usize>) {
        self.stream_block();
        self.block = block;
    }

    fn grow(&mut self, blocks: u64, need: Need) -> u64 {
        let kept_for_ends = self.recording.process.stops_when_full && need == Need::Ordinary;
        let blocks = (blocks + 1).min(self.most_blocks - u64::from(kept_for_ends)).max(blocks);
        self.words.resize(self.geometry.block_at(blocks), Cell::new(0));
        blocks
    }

    fn anchor(&mut self) -> (Anchor, u32) {
        (self.recording.clock().anchor(self.now_ns), anchor_window(self.now_ns - self.recording.started_ns))
    }
}

/// A span that has begun. If it is dropped, it stays open.
#[derive(Debug)]
pub struct Open {
    /// `None` if the ring had no room for it.
    span: Option<SpanRef>,
    slot: Option<usize>,
    amendments: Cell<u32>,
}

/// Records events, whose times must not go backwards. Its file is written when it is dropped.
pub struct Thread<'a> {
    recording: &'a Recording,
    writer: Box<Writer<Memory<'a>>>,
}

fn new_state(recording: &Recording, name: &str) -> ThreadState {
    let serial = recording.threads.get() + 1;
    recording.threads.set(serial);
    let name = if name.is_empty() { 0 } else { recording.intern(name) };
    ThreadState { serial, os_id: (recording.process.os_id() as u32).wrapping_add(serial - 1), name, device: 0 }
}

impl<'a> Thread<'a> {
    pub(super) fn new(recording: &'a Recording, name: &str) -> Self {
        let cap_words = recording.process.buffer_bytes.unwrap_or(u64::MAX) / 8;
        let geometry = RingHeader {
            recording: recording.id,
            number: recording.rings.replace(recording.rings.get() + 1),
            block_words: 1 << (cap_words / 16).clamp(512, RingHeader::MAX_BLOCK_WORDS as u64).ilog2(),
            slots: RingHeader::MAX_SLOTS as u64,
            blocks: 1,
            ..RingHeader::default()
        };
        let memory = Memory {
            recording,
            geometry,
            most_blocks: if matches!(recording.storage, Storage::Stream(_)) {
                2
            } else {
                (cap_words / geometry.block_words).max(2)
            },
            block: 0..0,
            words: vec![Cell::new(0); geometry.block_at(1)],
            now_ns: recording.started_ns,
        };
        let writer = Writer::new(memory, geometry, !recording.process.stops_when_full, new_state(recording, name));
        Self { recording, writer: Box::new(writer) }
    }

    /// The latest time that it has been given.
    pub fn now_ns(&mut self) -> u64 {
        self.writer.host().now_ns
    }

    #[inline]
    #[track_caller]
    fn ticks_at(&mut self, at_ns: u64) -> u64 {
        let now_ns = &mut self.writer.host().now_ns;
        if at_ns < *now_ns {
            let problem = format!("a thread at {now_ns} ns cannot go back to {at_ns} ns, in {}", Location::caller());
            self.recording.fail(ErrorKind::InvalidInput, problem);
        }
        *now_ns = at_ns.max(*now_ns);
        self.recording.clock().ticks(*now_ns)
    }

    #[inline]
    #[track_caller]
    fn event(&mut self, kind: u8, site: u32, at_ns: u64, attributes: &[(u32, Value<'_>)]) -> Option<u64> {
        let (ticks, recording) = (self.ticks_at(at_ns), self.recording);
        let fill = |out: &[Cell<u64>]| {
            let mut out = Encoder::new(out);
            attributes.iter().try_for_each(|&(key, value)| out.raw(key, recording.raw(value), MAX_TEXT_BYTES))?;
            Some(out.used())
        };
        self.writer
            .try_event(kind, site, ticks, fill)
            .or_else(|| self.writer.event(kind, site, ticks, recording.encode(attributes, &mut [0; MAX_BODY_WORDS])))
    }

    /// Records an event without duration.
    #[track_caller]
    pub fn point(&mut self, site: impl AsSite, at_ns: u64, attributes: &[(u32, Value<'_>)]) {
        self.event(kind::POINT, site.in_table(self.recording).id, at_ns, attributes);
    }

    /// Begins a span. A transfer or a collective is detached at once, as its macro does.
    #[inline]
    #[track_caller]
    pub fn begin(&mut self, site: impl AsSite, at_ns: u64, attributes: &[(u32, Value<'_>)]) -> Open {
        let site = site.in_table(self.recording);
        if matches!(site.kind, EventKind::Step | EventKind::Collective) {
            self.recording.took_part.set(true);
        }
        let span = self.event(kind::BEGIN, site.id, at_ns, attributes).map(|at| self.writer.span_ref(at, 0));
        let open = Open { span, slot: None, amendments: Cell::new(0) };
        if matches!(site.kind, EventKind::Transfer | EventKind::Sending | EventKind::Collective) {
            self.detach(open)
        } else {
            open
        }
    }

    /// Takes a span off this thread's stack, so that any thread can amend and end it.
    pub fn detach(&mut self, mut open: Open) -> Open {
        if let Some(span) = &mut open.span {
            self.writer.detach(span.position, |saved| open.slot = self.recording.claim_slot(saved));
            span.flags = SpanRef::DETACHED;
        }
        open
    }

    /// Adds attributes to an open span.
    pub fn amend(&mut self, open: &Open, attributes: &[(u32, Value<'_>)]) {
        let mut words = [0; MAX_BODY_WORDS - SpanRef::WORDS];
        let words = self.recording.encode(attributes, &mut words);
        if open
            .span
            .and_then(|span| self.writer.amend(span, open.amendments.get() + 1, words, Need::Ordinary))
            .is_some()
        {
            open.amendments.set(open.amendments.get() + 1);
        }
    }

    /// Ends a span.
    #[inline]
    #[track_caller]
    pub fn end(&mut self, open: Open, at_ns: u64) {
        let ticks = self.ticks_at(at_ns);
        match open.span {
            Some(span) if span.flags == SpanRef::DETACHED => self.end_detached(span, &open, at_ns),
            Some(span) if self.writer.try_end(span.position, ticks).is_none() => self.writer.end(span.position, ticks),
            _ => {}
        }
    }

    fn end_detached(&mut self, span: SpanRef, open: &Open, at_ns: u64) {
        let (now, amendments) = (self.recording.clock().anchor(at_ns), open.amendments.get());
        let Some(index) = open.slot else {
            return self.writer.late_end(&span.words(), amendments, now.ticks).unwrap_or(());
        };
        self.recording.with_slot(index, |words| {
            let mut saved = Saved::default();
            saved.load(words);
            match self.writer.late_end(saved.words(), amendments, now.ticks) {
                Some(()) => slot::release(words),
                None => slot::end_in_place(words, now.monotonic_ns),
            }
        });
    }

    /// Records a span with nothing inside it.
    #[inline]
    #[track_caller]
    pub fn span(&mut self, site: impl AsSite, during_ns: Range<u64>, attributes: &[(u32, Value<'_>)]) {
        let open = self.begin(site, during_ns.start, attributes);
        self.end(open, during_ns.end);
    }

    /// Records a span around what `inside` records.
    #[track_caller]
    pub fn nest(&mut self, site: impl AsSite, during_ns: Range<u64>, inside: impl FnOnce(&mut Self)) {
        let open = self.begin(site, during_ns.start, &[]);
        inside(self);
        self.end(open, during_ns.end);
    }

    /// Puts later events in this step. [`StepState::NONE`] leaves it.
    pub fn enter(&mut self, step: StepState) {
        self.writer.set_step(step);
    }

    /// Enters a new step and begins its span. Other threads can [`enter`](Self::enter) the result.
    #[track_caller]
    pub fn begin_step(&mut self, id: u64, session: Option<&str>, at_ns: u64) -> (Open, StepState) {
        let serial = self.recording.steps.get() + 1;
        self.recording.steps.set(serial);
        let step = StepState { id, serial, session: session.map_or(0, |name| self.recording.intern(name)), level: 0 };
        self.ticks_at(at_ns);
        self.enter(step);
        (self.begin(Site::new(EventKind::Step, "step"), at_ns, &[]), step)
    }

    /// Records a step around what `inside` records, and leaves it.
    #[track_caller]
    pub fn step(&mut self, id: u64, during_ns: Range<u64>, inside: impl FnOnce(&mut Self)) -> StepState {
        let outer = *self.writer.step();
        let (open, step) = self.begin_step(id, None, during_ns.start);
        inside(self);
        self.end(open, during_ns.end);
        self.enter(outer);
        step
    }

    /// Sets the thread's device.
    pub fn set_device(&mut self, device: &str) {
        let state = ThreadState { device: self.recording.intern(device), ..*self.writer.thread() };
        self.writer.set_thread(state, Need::Ordinary);
    }

    /// Sets the id that the operating system has for the thread, which is otherwise counted up from the pid.
    pub fn set_os_id(&mut self, os_id: u32) {
        self.writer.set_thread(ThreadState { os_id, ..*self.writer.thread() }, Need::Ordinary);
    }

    /// Notes that the thread has run for `cpu_ns` by this time.
    #[track_caller]
    pub fn note_cpu_time(&mut self, at_ns: u64, cpu_ns: u64) {
        let ticks = self.ticks_at(at_ns);
        self.writer.note_cpu_time(ticks, cpu_ns);
    }

    /// Counts an event as dropped.
    pub fn drop_event(&mut self) {
        self.writer.count_dropped();
    }

    /// Lets the thread exit, and a new one take over its ring.
    pub fn replace(&mut self, name: &str) {
        self.writer.set_thread(ThreadState::default(), Need::Closing);
        self.writer.set_thread(new_state(self.recording, name), Need::Ordinary);
        self.enter(StepState::NONE);
    }
}

impl Drop for Thread<'_> {
    fn drop(&mut self) {
        let memory = self.writer.host();
        self.recording.live_until(memory.now_ns);
        if let Storage::Stream(destination) = &self.recording.storage {
            memory.stream_block();
            let start: Vec<u64> = memory.words[..memory.geometry.block_at(0)].iter().map(Cell::get).collect();
            return self.recording.fail_on(destination.borrow_mut().ring(&start));
        }
        let name = format!("{RING_FILE_PREFIX}{}", memory.geometry.number);
        self.recording.write_file(&name, memory.words.iter().map(Cell::get));
    }
}
