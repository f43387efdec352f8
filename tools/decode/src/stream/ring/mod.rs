//! Decoding the blocks of one ring, in order.

mod continuity;
mod leaves;
mod off_stack;

use steptrace_format::EventKind;
use steptrace_format::layout::{Anchor, BlockHeader, StepState, ThreadState};
use steptrace_format::record::{Head, Record, Records, kind};

use super::stack::Stack;
use super::tally::Tally;
use super::{ProcessDecoder, lock};
use crate::clock::Piece;
use crate::event::{Event, Point, Sink, SpanId, Status};
use crate::process::Process;
use crate::source::outline::Outline;
use crate::source::{Block, RingIndex, Segment};

/// Time that runs backwards by less is jitter between processors.
const REVERSAL_NS: u64 = 100_000;
/// Deeper annotations are left out of the tag, and so are those inside a tag that is longer than this.
const MOST_ANNOTATIONS: usize = 64;
const LONGEST_TAG_BYTES: usize = 1024;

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
    /// How far a jump of the counter has put `now_ns` ahead of the anchors.
    jumped_to_ns: u64,
    thread: ThreadState,
    step: StepState,
    stack: Stack,
    /// Whether spans have had to leave the stack for lack of room.
    has_overflowed: bool,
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
    /// Whether the last block lacks its end.
    pub(super) is_after_cut: bool,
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
            jumped_to_ns: 0,
            thread: ThreadState::default(),
            step: StepState::NONE,
            stack: Stack::default(),
            has_overflowed: false,
            unclaimed_ns: 0,
            run_start_ns: 0,
            annotations: Vec::new(),
            events: 0,
            events_at_change: 0,
            has_unread_blocks: false,
            is_after_cut: false,
            tally: Tally::default(),
        }
    }

    pub(super) fn block(&mut self, block: Block<'_>, sink: &mut impl Sink) {
        let Some(header) = BlockHeader::from_words(block.words) else { return };
        if header.sequence != self.next_sequence || header.events_before != self.events || self.is_after_cut {
            self.cross_gap(&header, sink);
        }
        self.drop_impossible_time(&header.anchor);
        self.next_sequence = header.sequence + 1;
        self.base = header.sequence * self.ring.header.block_words;
        (self.anchor, self.piece) = (header.anchor, Piece::default());
        self.change_step(header.step);
        self.change_thread(header.thread, sink);
        let mut records = Records::new(block.words);
        loop {
            records = self.leaves(records, sink);
            let Some(record) = records.next() else { break };
            let is_sound = match record.head.kind() {
                kind::BEGIN => {
                    self.begin(record, sink);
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
        self.pass_time(ns - self.now_ns, ns);
        (ticks, ns)
    }

    /// Moves on to `now_ns`, and gives `own_ns` of the time to the innermost span.
    #[inline(always)]
    fn pass_time(&mut self, own_ns: u64, now_ns: u64) {
        let innermost = self.stack.top().map_or(&mut self.unclaimed_ns, |top| &mut top.self_ns);
        *innermost = innermost.wrapping_add(own_ns);
        self.now_ns = now_ns;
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

    /// Records have no checksum, and one changed time would hold back all that follow it. So the ring's time
    /// goes back to a block's anchor if it is past that, and no jump of the counter explains why.
    fn drop_impossible_time(&mut self, next: &Anchor) {
        let next_ns = self.process.unix_ns(next.monotonic_ns);
        let has_jumped = || {
            let by_counter = self.process.piece(self.anchor.ticks, self.anchor.monotonic_ns, next.ticks).first_ns();
            self.anchor.monotonic_ns <= next.monotonic_ns && by_counter.abs_diff(next_ns) > REVERSAL_NS
        };
        if self.now_ns <= next_ns.saturating_add(2 * REVERSAL_NS).max(self.jumped_to_ns) {
            return;
        }
        if has_jumped() {
            self.jumped_to_ns = self.now_ns;
        } else {
            self.now_ns = 0;
            self.tally.clock_reversals += 1;
        }
    }

    #[inline(always)]
    fn id(&self, position: u64) -> SpanId {
        SpanId { ring: self.ring.header.number as u32, position }
    }

    #[inline(always)]
    fn begin(&mut self, record: Record<'_>, sink: &mut impl Sink) {
        self.events = self.events.wrapping_add(1);
        let (start, id) = (self.time(record.head), self.id(self.base + record.offset as u64));
        let parent = self.stack.top().map(|top| (top.id, top.start.1));
        let site = self.process.names.site(record.head.subject());
        if self.stack.is_full() {
            self.make_stack_room(sink);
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
            let tag = match self.annotations.last() {
                Some((_, outer)) if outer.len() > LONGEST_TAG_BYTES => outer.clone(),
                Some((_, outer)) => format!("{outer}::{name}"),
                None => name.to_owned(),
            };
            self.annotations.push((id, tag));
        }
    }

    /// Ends a span that is on the stack.
    #[inline(always)]
    fn end(&mut self, position: u64, head: Head, sink: &mut impl Sink) -> Option<()> {
        let Some(index) = self.stack.find(position) else { return self.end_off_stack(position, head, sink) };
        let (end, is_crossed) = (self.time(head), !self.stack.is_top(index));
        let mut span = self.stack.get(index).to_span(self.process, end, Status::Complete);
        span.is_crossed = is_crossed;
        let annotation = self.annotations.iter().rposition(|(id, _)| id.position == position);
        span.event.annotation = annotation.map(|at| (span.id, self.annotations[at].1.as_str()));
        self.tally.nameless += u64::from(span.is_nameless());
        if self.shared.matcher.allows(&span) {
            sink.span(&span);
        }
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
            kind::STEP => self.change_step(StepState::from_words(record.body)?),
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
}
