//! Pairing the blocks of one ring, in order.

mod clock;
mod continuity;
mod off_stack;
mod rounds;
mod walk;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use steptrace_format::layout::{Anchor, BlockHeader, StepState, ThreadState};
use steptrace_format::record::{Head, MAX_BODY_WORDS, Record, kind};

use self::clock::RingClock;
pub(super) use self::rounds::PausedRing;
pub(super) use self::walk::Frames;
use super::output::Output;
use super::stack::Stack;
use super::tally::Tally;
use crate::batch::Flags;
use crate::event::SpanId;
use crate::process::Process;
use crate::source::outline::Outline;
use crate::source::{RingIndex, Segment};

pub(super) struct RingPairing<'a> {
    process: &'a Process,
    ring: &'a RingIndex,
    /// The position of the current block's first word.
    base: u64,
    next_sequence: u64,
    /// The position up to which earlier rounds of a tail have paired the records.
    resumed_at: u64,
    clock: RingClock<'a>,
    thread: ThreadState,
    step: StepState,
    stack: Stack,
    /// Whether spans have had to leave the stack for lack of room.
    has_overflowed: bool,
    /// Time with an empty stack, which belongs to a span whose begin is gone.
    unclaimed_ns: u64,
    /// When the run of blocks that is being read starts.
    run_start_ns: u64,
    /// Those on the stack, each with its tag.
    annotations: Vec<(SpanId, Arc<str>)>,
    /// The ring's count of events so far, and what it was at the last change of thread.
    events: u64,
    events_at_change: u64,
    /// Whether the store has failed to read blocks since the last gap.
    pub(super) has_unread_blocks: bool,
    /// Whether the last block lacks its end.
    pub(super) is_after_cut: bool,
    tally: Tally,
}

impl<'a> RingPairing<'a> {
    pub(super) fn new(process: &'a Process, ring: &'a RingIndex) -> Self {
        Self {
            process,
            ring,
            base: 0,
            next_sequence: 1,
            resumed_at: 0,
            clock: RingClock::new(process),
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

    /// Pairs the block at these indexes of the batch's words. It was read from `path`, at `offset`.
    pub(super) fn block(&mut self, block: Range<usize>, (path, offset): (&Path, u64), out: &mut Output<'_, '_>) {
        let Some(header) = BlockHeader::from_words(&out.batch.words[block.clone()]) else { return };
        let paired = self.resumed_at.saturating_sub(header.sequence * self.ring.header.block_words);
        if paired == 0 {
            self.enter_block(&header, out);
        }
        let first = paired.clamp(BlockHeader::WORDS as u64, block.len() as u64) as usize;
        // Handling a record can add to the batch's words, so it gets a copy of its body.
        let (mut at, mut copy) = (block.start + first, [0; MAX_BODY_WORDS]);
        while let Some((&word, rest)) = out.batch.words[at..block.end].split_first() {
            let (head, byte) = (Head(word), offset + (at - block.start) as u64 * 8);
            let Some(body) = rest.get(..head.body_words()).filter(|_| head.kind() != 0) else {
                return self.tally.damage.add(path, byte, "expected a record, and found none");
            };
            if matches!(head.kind(), kind::BEGIN | kind::POINT) {
                at = self.walk(&block, at, out);
                continue;
            }
            let copy = &mut copy[..body.len()];
            copy.copy_from_slice(body);
            if self.change(Record { offset: at - block.start, head, body: copy }, out).is_none() {
                let problem = format_args!("a record of kind {} is cut short or names no open span", head.kind());
                self.tally.damage.add(path, byte, problem);
            }
            at += 1 + copy.len();
        }
    }

    fn enter_block(&mut self, header: &BlockHeader, out: &mut Output<'_, '_>) {
        if header.sequence != self.next_sequence || header.events_before != self.events || self.is_after_cut {
            self.cross_gap(header, out);
        }
        self.clock.drop_impossible_time(&header.anchor);
        self.clock.set_anchor(header.anchor);
        self.next_sequence = header.sequence + 1;
        self.base = header.sequence * self.ring.header.block_words;
        self.change_step(header.step);
        self.change_thread(header.thread, out);
    }

    /// Counts a segment that has no part in any selected event, and forgets the spans that it ends.
    pub(super) fn skip(&mut self, segment: &Segment, outline: &Outline, out: &mut Output<'_, '_>) {
        for position in outline.closes.iter() {
            let id = self.id(position);
            self.on_stack(id).into_iter().for_each(|index| self.stack.remove(index));
            self.annotations.retain(|(annotation, _)| *annotation != id);
            out.shared.pending.forget(id);
        }
        for &(thread, events) in &outline.threads {
            self.change_thread(thread, out);
            self.events = self.events.wrapping_add(events);
        }
        self.next_sequence = segment.sequences.end() + 1;
    }

    /// Takes a record that begins nothing. Returns `None` if it is damaged.
    fn change(&mut self, record: Record<'_>, out: &mut Output<'_, '_>) -> Option<()> {
        match record.head.kind() {
            kind::END => self.end(self.base + u64::from(record.head.subject()), record.head, out)?,
            kind::LATE_END => self.late_end(record, out)?,
            kind::AMEND => self.amend(record, out)?,
            kind::DETACH => self.detach(record, out)?,
            kind::ANCHOR => self.clock.set_anchor(Anchor::from_words(record.body)?),
            kind::THREAD => self.change_thread(ThreadState::from_words(record.body)?, out),
            kind::STEP => self.change_step(StepState::from_words(record.body)?),
            _ => self.events = self.events.wrapping_add(record.head.is_event().into()),
        }
        Some(())
    }

    /// Ends a span that is on the stack.
    fn end(&mut self, position: u64, head: Head, out: &mut Output<'_, '_>) -> Option<()> {
        let Some(index) = self.stack.find(position) else { return self.end_off_stack(position, head, out) };
        let (end, flags) = (self.time(head), if self.stack.is_top(index) { Flags::empty() } else { Flags::CROSSED });
        let annotation = self.annotations.iter().rposition(|(id, _)| id.position == position);
        out.span(self.stack.get(index), end, flags, annotation.map(|at| self.annotations.remove(at).1));
        self.stack.remove(index);
        Some(())
    }

    /// Moves on to a record, and returns its ticks and its time.
    fn time(&mut self, head: Head) -> (u64, u64) {
        let passed_ns = self.clock.advance(head);
        self.add_self_time(passed_ns);
        (self.clock.ticks(head), self.clock.now_ns)
    }

    /// Gives time to the innermost span.
    fn add_self_time(&mut self, ns: u64) {
        let innermost = self.stack.top().map_or(&mut self.unclaimed_ns, |top| &mut top.self_ns);
        *innermost = innermost.wrapping_add(ns);
    }

    fn id(&self, position: u64) -> SpanId {
        SpanId { ring: self.ring.header.number as u32, position }
    }
}
