//! Decoding the blocks of one ring, in order.

use steptrace_format::EventKind;
use steptrace_format::attribute::Attributes;
use steptrace_format::layout::{Anchor, BlockHeader, SpanRef, StepState, ThreadState};
use steptrace_format::record::{Head, Record, Records, kind};

use super::open_span::{OpenSpan, span_id};
use super::pending::{End, Parts};
use super::stack::Stack;
use super::tally::Tally;
use super::{ProcessDecoder, lock};
use crate::clock::Piece;
use crate::event::{Event, Point, Sink, Span, SpanId, Status};
use crate::process::Process;
use crate::report::{Gap, GapCause};
use crate::source::outline::Outline;
use crate::source::{Block, RingIndex, Segment};

/// Time that runs backwards by less is jitter between processors.
const REVERSAL_NS: u64 = 100_000;
/// Deeper annotations are left out of the tag.
const MOST_ANNOTATIONS: usize = 64;

pub(super) struct RingDecoder<'a> {
    shared: &'a ProcessDecoder<'a>,
    process: &'a Process,
    ring: &'a RingIndex,
    /// The position of the current block's first word.
    base: u64,
    next_sequence: u64,
    anchor: Anchor,
    piece: Piece,
    now_ns: u64,
    thread: ThreadState,
    step: StepState,
    stack: Stack,
    /// Time with an empty stack, which belongs to a span whose begin is gone.
    unclaimed_ns: u64,
    /// When the run of blocks that is being read starts.
    run_start_ns: u64,
    annotations: Vec<(SpanId, String)>,
    /// The ring's count of events so far, and what it was at the last change of thread.
    events: u64,
    events_at_change: u64,
    /// Whether the store has failed to read blocks since the last gap.
    pub(super) has_unread_blocks: bool,
    tally: Tally,
}

impl<'a> RingDecoder<'a> {
    pub(super) fn new(shared: &'a ProcessDecoder<'a>, ring: &'a RingIndex) -> Self {
        Self {
            shared,
            process: shared.process,
            ring,
            base: 0,
            next_sequence: 1,
            anchor: Anchor::default(),
            piece: Piece::default(),
            now_ns: 0,
            thread: ThreadState::default(),
            step: StepState::NONE,
            stack: Stack::default(),
            unclaimed_ns: 0,
            run_start_ns: 0,
            annotations: Vec::new(),
            events: 0,
            events_at_change: 0,
            has_unread_blocks: false,
            tally: Tally::default(),
        }
    }

    pub(super) fn block(&mut self, block: Block<'_>, sink: &mut impl Sink) {
        let Some(header) = BlockHeader::from_words(block.words) else { return };
        if header.sequence != self.next_sequence || header.events_before != self.events {
            self.cross_gap(&header, sink);
        }
        self.next_sequence = header.sequence + 1;
        self.base = header.sequence * self.ring.header.block_words;
        (self.anchor, self.piece, self.step) = (header.anchor, Piece::default(), header.step);
        self.change_thread(header.thread, sink);
        let mut records = Records::new(block.words);
        while let Some(record) = records.next() {
            let is_sound = match record.head.kind() {
                kind::BEGIN => {
                    self.begin(record, &mut records, sink);
                    Some(())
                }
                kind::END => self.end(self.base + u64::from(record.head.subject()), record.head, sink),
                _ => self.other(record, sink),
            };
            if is_sound.is_none() {
                let problem =
                    format_args!("a record of kind {} is cut short or names no open span", record.head.kind());
                self.tally.damage.add(block.path, block.offset + record.offset as u64 * 8, problem);
            }
        }
        if let Some(offset) = records.malformed_at() {
            self.tally.damage.add(block.path, block.offset + offset as u64 * 8, "expected a record, and found none");
        }
    }

    /// Counts a segment that has no part in any selected event, and forgets the spans that it ends.
    pub(super) fn skip(&mut self, segment: &Segment, outline: &Outline, sink: &mut impl Sink) {
        for id in outline.closes.iter().map(|&position| self.id(position)).collect::<Vec<_>>() {
            self.on_stack(id).into_iter().for_each(|index| self.stack.remove(index));
            self.annotations.retain(|(annotation, _)| *annotation != id);
            lock(&self.shared.pending).forget(id);
        }
        for &(thread, events) in &outline.threads {
            self.change_thread(thread, sink);
            self.events = self.events.wrapping_add(events);
        }
        self.next_sequence = segment.sequences.end() + 1;
    }

    /// The ticks and the time of a record. Time never runs backwards within a ring.
    #[inline(always)]
    fn time(&mut self, head: Head) -> (u64, u64) {
        let ticks = self.anchor.ticks.wrapping_add_signed(head.ticks().into());
        let ns = match self.piece.unix_ns(ticks) {
            Some(ns) if ns >= self.now_ns => ns,
            _ => self.unusual_time(ticks),
        };
        let elapsed = ns - self.now_ns;
        let innermost = self.stack.top().map_or(&mut self.unclaimed_ns, |top| &mut top.self_ns);
        *innermost = innermost.wrapping_add(elapsed);
        self.now_ns = ns;
        (ticks, ns)
    }

    #[inline(never)]
    fn unusual_time(&mut self, ticks: u64) -> u64 {
        let was_behind = self.piece.first_ns() != 0
            && self.piece.first_ns().saturating_add(REVERSAL_NS) < self.now_ns
            && self.piece.unix_ns(ticks).is_some();
        self.piece = self.process.piece(self.anchor.ticks, self.anchor.monotonic_ns, ticks);
        let ns = self.piece.first_ns();
        self.tally.clock_reversals += u64::from(!was_behind && ns.saturating_add(REVERSAL_NS) < self.now_ns);
        if self.now_ns == 0 {
            self.now_ns = ns;
        }
        ns.max(self.now_ns)
    }

    #[inline(always)]
    fn id(&self, position: u64) -> SpanId {
        SpanId { ring: self.ring.header.number as u32, position }
    }

    #[inline(always)]
    fn begin(&mut self, record: Record<'_>, following: &mut Records<'_>, sink: &mut impl Sink) {
        self.events = self.events.wrapping_add(1);
        let (start, id) = (self.time(record.head), self.id(self.base + record.offset as u64));
        let parent = self.stack.top().map(|top| (top.id, top.start.1));
        let site = self.process.names.site(record.head.subject());
        let mut ahead = following.clone();
        // Most spans end with the very next record, and need no place on the stack.
        if let Some(Record { head, .. }) = ahead.next()
            && head.0 as u32 == Head::new(kind::END, 0, record.offset as u32, 0).0 as u32
            && site.kind != EventKind::Annotation
            && let end_ticks = self.anchor.ticks.wrapping_add_signed(head.ticks().into())
            && let Some(end_ns) = self.piece.unix_ns(end_ticks).filter(|&ns| ns >= start.1)
        {
            (*following, self.now_ns) = (ahead, end_ns);
            let mut event =
                Event::new(self.process, site, record.body, &self.thread, &self.step, [start, (end_ticks, end_ns)]);
            event.parent = parent;
            let span =
                Span { event, id, self_ns: None, status: Status::Complete, is_detached: false, is_crossed: false };
            return deliver(self.shared, &mut self.tally, &span, sink);
        }
        let span = self.stack.push();
        (span.id, span.site, span.start, span.parent) = (id, record.head.subject(), start, parent);
        (span.thread, span.step, span.self_ns) = (self.thread, self.step, 0);
        (span.is_detached, span.is_live) = (false, true);
        span.attributes.clear();
        if !record.body.is_empty() {
            span.attributes.extend_from_slice(record.body);
        }
        if site.kind == EventKind::Annotation && self.annotations.len() < MOST_ANNOTATIONS {
            let name = span.to_span(self.process, start, Status::Open).name();
            let tag = self.annotations.last().map_or_else(|| name.to_owned(), |(_, outer)| format!("{outer}::{name}"));
            self.annotations.push((id, tag));
        }
    }

    /// Ends a span that is on the stack.
    #[inline(always)]
    fn end(&mut self, position: u64, head: Head, sink: &mut impl Sink) -> Option<()> {
        let index = self.stack.find(position)?;
        let (end, is_crossed) = (self.time(head), !self.stack.is_top(index));
        let mut span = self.stack.get(index).to_span(self.process, end, Status::Complete);
        span.is_crossed = is_crossed;
        let annotation = self.annotations.iter().rposition(|(id, _)| id.position == position);
        span.event.annotation = annotation.map(|at| (span.id, self.annotations[at].1.as_str()));
        deliver(self.shared, &mut self.tally, &span, sink);
        self.stack.remove(index);
        if let Some(at) = annotation {
            self.annotations.remove(at);
        }
        Some(())
    }

    #[inline(never)]
    fn other(&mut self, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        match record.head.kind() {
            kind::POINT => self.point(record, sink),
            kind::LATE_END => self.late_end(record, sink)?,
            kind::AMEND => self.amend(record, sink)?,
            kind::DETACH => self.detach(record, sink)?,
            kind::ANCHOR => (self.anchor, self.piece) = (Anchor::from_words(record.body)?, Piece::default()),
            kind::THREAD => self.change_thread(ThreadState::from_words(record.body)?, sink),
            kind::STEP => self.step = StepState::from_words(record.body)?,
            _ => self.events = self.events.wrapping_add(record.head.is_event().into()),
        }
        Some(())
    }

    fn point(&mut self, record: Record<'_>, sink: &mut impl Sink) {
        self.events = self.events.wrapping_add(1);
        let (at, site) = (self.time(record.head), self.process.names.site(record.head.subject()));
        let mut event = Event::new(self.process, site, record.body, &self.thread, &self.step, [at, at]);
        event.parent = self.stack.top().map(|top| (top.id, top.start.1));
        if site.kind == EventKind::Launch {
            event.annotation = self.annotations.last().map(|(id, tag)| (*id, tag.as_str()));
        }
        self.tally.nameless += u64::from(event.is_nameless());
        if self.shared.matcher.allows(&event) {
            sink.point(&Point(event));
        }
    }

    /// The span that an amendment or a detachment names, and the rest of its body.
    fn named_span<'r>(&self, record: Record<'r>) -> Option<(SpanId, &'r [u64])> {
        match record.head.subject() {
            0 => Some((span_id(SpanRef::from_words(record.body)?), &record.body[SpanRef::WORDS..])),
            offset => Some((self.id(self.base + u64::from(offset)), record.body)),
        }
    }

    fn on_stack(&self, id: SpanId) -> Option<usize> {
        self.stack.find(id.position).filter(|_| id == self.id(id.position))
    }

    fn update(&mut self, id: SpanId, sink: &mut impl Sink, add: impl FnOnce(&mut Parts)) {
        let whole = lock(&self.shared.pending).update(self.process, id, add);
        if let Some(parts) = whole {
            parts.emit(id, self.shared, &mut self.tally, sink);
        }
    }

    fn amend(&mut self, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        let (id, attributes) = self.named_span(record)?;
        // Broken attributes would swallow those that are appended after them.
        let mut walk = Attributes(attributes);
        walk.by_ref().for_each(drop);
        let attributes = walk.0.is_empty().then_some(attributes)?;
        match self.on_stack(id) {
            Some(index) => self.stack.get(index).attributes.extend_from_slice(attributes),
            None => {
                let is_detached =
                    record.head.subject() == 0 && SpanRef::from_words(record.body)?.flags & SpanRef::DETACHED != 0;
                self.update(id, sink, |parts| parts.amend(record.head.ticks() as u32, is_detached, attributes));
            }
        }
        Some(())
    }

    fn detach(&mut self, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        let (id, _) = self.named_span(record)?;
        if let Some(index) = self.on_stack(id) {
            let span = OpenSpan { is_detached: true, ..self.stack.get(index).clone() };
            self.stack.remove(index);
            self.annotations.retain(|(annotation, _)| *annotation != id);
            self.update(id, sink, |parts| parts.begun = Some(span));
        }
        Some(())
    }

    fn late_end(&mut self, record: Record<'_>, sink: &mut impl Sink) -> Option<()> {
        let span = SpanRef::from_words(record.body)?;
        let (id, is_detached) = (span_id(span), span.flags & SpanRef::DETACHED != 0);
        if self.on_stack(id).is_some() {
            if !self.process.slots.is_empty() {
                lock(&self.shared.pending).forget(id);
            }
            return self.end(id.position, record.head, sink);
        }
        if self.shared.plan.as_ref().is_some_and(|plan| plan.leaves_out(id)) {
            return Some(());
        }
        let (at, mut copy) = (self.time(record.head), OpenSpan::from_origin(self.process, record.body));
        let is_crossed = self.stack.top().is_some();
        let self_ns = if is_detached { 0 } else { std::mem::take(&mut self.unclaimed_ns) };
        if copy.is_none() && !self.process.ring(id.ring).is_some_and(|ring| ring.holds(id.position)) {
            lock(&self.shared.pending).forget(id);
            let start = (0, self.run_start_ns.min(at.1));
            let clipped = OpenSpan { id, start, thread: self.thread, self_ns, is_detached, ..OpenSpan::default() };
            let clipped = clipped.to_span(self.process, at, Status::StartClipped);
            if self.shared.matcher.allows(&clipped) {
                sink.span(&clipped);
            }
            return Some(());
        }
        self.update(id, sink, |parts| {
            parts.copy = copy.take().or(parts.copy.take());
            parts.end = Some(End { at, amendments: record.head.subject(), self_ns, is_crossed });
        });
        Some(())
    }

    /// Moves the stack to the pending table. `ends_lost` says that records were lost after this point.
    fn park_stack(&mut self, ends_lost: bool, sink: &mut impl Sink) {
        let (spans, seen_until_ns): (Vec<_>, _) = (self.stack.drain().collect(), ends_lost.then_some(self.now_ns));
        for span in spans {
            self.update(span.id, sink, |parts| (parts.begun, parts.seen_until_ns) = (Some(span), seen_until_ns));
        }
        self.annotations.clear();
        self.unclaimed_ns = 0;
    }

    fn count_thread_events(&mut self) {
        let events = self.events.wrapping_sub(self.events_at_change);
        let thread = self.tally.threads.entry(self.thread.serial).or_default();
        (thread.state, thread.events) = (self.thread, thread.events + events);
        (self.tally.in_blocks, self.events_at_change) = (self.tally.in_blocks + events, self.events);
    }

    fn change_thread(&mut self, thread: ThreadState, sink: &mut impl Sink) {
        if thread.serial != self.thread.serial {
            self.count_thread_events();
            self.tally.threads.entry(self.thread.serial).or_default().exited = true;
            self.park_stack(false, sink);
        }
        self.thread = thread;
    }

    #[cold]
    fn cross_gap(&mut self, header: &BlockHeader, sink: &mut impl Sink) {
        let (is_first, end_ns) = (self.base == 0, self.process.unix_ns(header.anchor.monotonic_ns));
        let is_damaged = std::mem::take(&mut self.has_unread_blocks)
            || self.ring.is_damaged && !is_first
            || header.sequence == self.next_sequence;
        if header.events_before > self.events {
            self.tally.gaps.push(Gap {
                thread: Some(header.thread.serial),
                start_ns: if is_first { self.process.started_ns() } else { self.now_ns },
                end_ns,
                events: header.events_before - self.events,
                cause: if is_damaged { GapCause::Damaged } else { GapCause::Overwritten },
            });
        }
        self.count_thread_events();
        self.park_stack(true, sink);
        (self.events, self.events_at_change) = (header.events_before, header.events_before);
        self.tally.last_ns = self.tally.last_ns.max(self.now_ns);
        (self.run_start_ns, self.now_ns) = (end_ns, 0);
    }

    pub(super) fn finish(mut self, sink: &mut impl Sink) -> Tally {
        let (header, thread) = (self.ring.header, Some(self.thread.serial).filter(|&serial| serial != 0));
        if header.dropped > 0 {
            let start_ns = if header.stopped_ns == 0 {
                self.process.started_ns()
            } else {
                self.process.unix_ns(header.stopped_ns)
            };
            self.tally.gaps.push(Gap { thread, start_ns, end_ns: 0, events: header.dropped, cause: GapCause::Dropped });
        }
        self.count_thread_events();
        self.park_stack(self.next_sequence <= header.newest, sink);
        (self.tally.taken, self.tally.last_ns) = (self.events, self.tally.last_ns.max(self.now_ns));
        self.tally
    }
}

#[inline(always)]
fn deliver(shared: &ProcessDecoder<'_>, tally: &mut Tally, span: &Span<'_>, sink: &mut impl Sink) {
    tally.nameless += u64::from(span.is_nameless());
    if shared.matcher.allows(span) {
        sink.span(span);
    }
}
