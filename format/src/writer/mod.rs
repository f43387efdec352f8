//! The single writer of a ring.
//!
//! The `try_` methods are the hot path: they only append to the current block, and decline when
//! that is not enough. Their counterparts also change blocks and write anchors.
//!
//! The positions that a writer gives and takes are those of the format plus a **bias**, which is 0 until
//! [`Writer::skip_to`]. A [`SpanRef`] has none.
//!
//! A ring can start as a **seed**, which has space only for its header's page and for the first page
//! of each block. It works as any ring does, with few slots and short blocks, until it **sprouts**.

mod open_spans;

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::layout::{Anchor, BlockHeader, RingHeader, SpanRef, StepState, ThreadState};
use crate::memory::{Word, store_all};
use crate::record::{Head, MAX_BODY_WORDS, kind};
use crate::{block, handoff, word_of};

/// What a writer needs from its surroundings.
pub trait Host {
    /// The kind of memory.
    type Word: Word;

    /// The ring: its header, its slots and the blocks that have space reserved.
    fn words(&self) -> &[Self::Word];

    /// Hears that the writer now appends to these words, for a host that overrides [`Host::block`].
    fn select_block(&mut self, _block: Range<usize>) {}

    /// The words last given to [`Host::select_block`]. A host can keep them at hand.
    #[inline(always)]
    fn block(&self, block: Range<usize>) -> &[Self::Word] {
        self.words().get(block).unwrap_or(&[])
    }

    /// Whether the ring is a seed.
    fn is_seed(&self) -> bool {
        false
    }

    /// Tries to give a seed the rest of its slots and blocks.
    fn sprout(&mut self, _need: Need) {}

    /// Tries to add to the ring's `blocks`, and returns how many it has now.
    fn grow(&mut self, blocks: u64, need: Need) -> u64;

    /// Reads the clocks. Also returns for how many ticks the anchor serves, at most `i32::MAX`.
    fn anchor(&mut self) -> (Anchor, u32);
}

/// How much a record matters to a ring that is full and does not overwrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The record can be dropped.
    Ordinary,
    /// The record closes something that the ring has begun.
    Closing,
}

/// What records take from the latest header or record that set it.
#[derive(Clone, Copy, Debug, Default)]
struct Context {
    anchor: Anchor,
    thread: ThreadState,
    step: StepState,
}

const OPEN_BEGIN: u8 = 1;
const CONTEXT_CHANGE: u8 = 2;

/// A ring and the private state of whoever writes it.
#[derive(Debug)]
#[repr(C)]
pub struct Writer<H> {
    /// The current block's words in the ring.
    start: usize,
    end: usize,
    used: usize,
    /// The position of the current block's first word.
    base: u64,
    events: u64,
    /// For how many ticks the anchor serves. 0 closes the hot path.
    window: u64,
    context: Context,
    host: H,
    header: RingHeader,
    bias: u64,
    /// How many words of a block can be used.
    room: usize,
    overwrite: bool,
    context_changed_at: usize,
    /// The position of the span in each slot, or 0.
    slots: [u64; RingHeader::MAX_SLOTS],
    /// Spans before this position belong to threads that have exited.
    adopted_at: u64,
    /// Includes the position of each span that has found no slot.
    unsaved: Range<u64>,
    /// For each word of the current block, whether it starts an open span or a change of context.
    marks: [u8; RingHeader::MAX_BLOCK_WORDS],
}

impl<H: Host> Writer<H> {
    /// Starts a ring in zeroed memory. `header` gives its identity and geometry.
    pub fn new(host: H, header: RingHeader, overwrite: bool, thread: ThreadState) -> Self {
        let mut writer = Self {
            start: 0,
            end: 0,
            used: 0,
            base: 0,
            events: 0,
            window: 0,
            context: Context { thread, ..Context::default() },
            room: if host.is_seed() { RingHeader::SEED_BLOCK_WORDS } else { header.block_words as usize },
            host,
            header,
            bias: 0,
            overwrite,
            context_changed_at: 0,
            slots: [0; RingHeader::MAX_SLOTS],
            adopted_at: 0,
            unsaved: 0..0,
            marks: [0; RingHeader::MAX_BLOCK_WORDS],
        };
        store_all(writer.host.words(), 1, &header.words()[1..]);
        if let Some(magic) = writer.host.words().first() {
            // Partner: the load in `read_header`, which must see the geometry.
            magic.store(RingHeader::MAGIC, Release);
        }
        writer.open_block();
        writer
    }

    /// The surroundings.
    #[inline]
    pub fn host(&mut self) -> &mut H {
        &mut self.host
    }

    /// The position of the next record, if it fits in the current block.
    pub fn position(&self) -> u64 {
        self.base + self.used as u64
    }

    /// Raises the bias until the next position is at least `position`. The caller must not name any earlier span again.
    pub fn skip_to(&mut self, position: u64) {
        let skipped = position.saturating_sub(self.position());
        self.bias += skipped;
        self.base += skipped;
    }

    /// The step that records are now written under.
    #[inline]
    pub fn step(&self) -> &StepState {
        &self.context.step
    }

    /// The thread that records are now written under.
    #[inline]
    pub fn thread(&self) -> &ThreadState {
        &self.context.thread
    }

    /// Names the span that began at `position`.
    #[inline]
    pub fn span_ref(&self, position: u64, flags: u32) -> SpanRef {
        SpanRef { ring: self.header.number as u32, flags, position: position.wrapping_sub(self.bias) }
    }

    /// Appends a record whose body `fill` writes. Returns its offset.
    #[inline(always)]
    fn append(
        &mut self,
        kind: u8,
        subject: u32,
        ticks: i32,
        fill: impl FnOnce(&[H::Word]) -> Option<usize>,
    ) -> Option<usize> {
        let (offset, block) = (self.used, self.host.block(self.start..self.end));
        let (head, body) = (block.get(offset)?, block.get(offset + 1..)?);
        let length = fill(body).filter(|&length| length <= MAX_BODY_WORDS)?;
        head.store(Head::new(kind, length, subject, ticks).0, Relaxed);
        block::commit(block, offset + 1 + length);
        self.used = offset + 1 + length;
        Some(offset)
    }

    #[inline]
    fn append_words(&mut self, kind: u8, subject: u32, ticks: i32, parts: [&[u64]; 2]) -> Option<usize> {
        let [first, second] = parts;
        self.append(kind, subject, ticks, |body| {
            let body = body.get(..first.len() + second.len())?;
            store_all(body, 0, first);
            store_all(body, first.len(), second);
            Some(body.len())
        })
    }

    #[inline(always)]
    fn mark(&mut self, offset: usize, mark: u8) {
        self.marks[offset % RingHeader::MAX_BLOCK_WORDS] = mark;
    }

    #[inline(always)]
    fn ticks_in_window(&self, ticks: u64) -> Option<i32> {
        let elapsed = ticks.wrapping_sub(self.context.anchor.ticks);
        (elapsed < self.window).then_some(elapsed as i32)
    }

    /// The offset of `position`, if it is in the current block.
    #[inline(always)]
    fn offset_of(&self, position: u64) -> Option<usize> {
        let offset = position.wrapping_sub(self.base);
        (offset < self.used as u64).then_some(offset as usize)
    }

    #[inline(always)]
    fn count_event(&mut self, kind: u8, offset: usize) -> u64 {
        self.events += 1;
        if kind == kind::BEGIN {
            self.mark(offset, OPEN_BEGIN);
        }
        self.base + offset as u64
    }

    /// Appends a begin or a point, whose attributes `fill` writes and counts. Returns its position.
    #[inline(always)]
    pub fn try_event(
        &mut self,
        kind: u8,
        site: u32,
        ticks: u64,
        fill: impl FnOnce(&[H::Word]) -> Option<usize>,
    ) -> Option<u64> {
        let offset = self.append(kind, site, self.ticks_in_window(ticks)?, fill)?;
        Some(self.count_event(kind, offset))
    }

    /// Appends a begin or a point, or counts it as dropped. Returns its position.
    pub fn event(&mut self, kind: u8, site: u32, ticks: u64, attributes: &[u64]) -> Option<u64> {
        let ticks = self.make_room_at(1 + attributes.len(), ticks, Need::Ordinary);
        let offset = ticks.and_then(|ticks| self.append_words(kind, site, ticks, [attributes, &[]]));
        if offset.is_none() {
            self.count_dropped();
        }
        Some(self.count_event(kind, offset?))
    }

    /// Counts an event that was not written.
    pub fn count_dropped(&mut self) {
        self.header.dropped += 1;
        store_all(self.host.words(), word_of!(RingHeader, dropped), &[self.header.dropped]);
    }

    /// Whether the ring is full and takes only the ends of its spans.
    pub fn is_stopped(&self) -> bool {
        self.header.stopped_ns != 0
    }

    /// Ends the span that began at `position`.
    #[inline(always)]
    pub fn try_end(&mut self, position: u64, ticks: u64) -> Option<()> {
        self.end_in_block(self.offset_of(position)?, self.ticks_in_window(ticks)?)
    }

    /// Whether a span began at `position`, in the current block, and has neither ended nor been detached.
    #[inline(always)]
    pub fn is_open_in_block(&self, position: u64) -> bool {
        self.offset_of(position).is_some_and(|offset| self.marks[offset % RingHeader::MAX_BLOCK_WORDS] == OPEN_BEGIN)
    }

    #[inline(always)]
    fn end_in_block(&mut self, offset: usize, ticks: i32) -> Option<()> {
        self.append(kind::END, offset as u32, ticks, |_| Some(0))?;
        self.mark(offset, 0);
        Some(())
    }

    /// Ends the span that began at `position`, and begins the next at the same time. Either both
    /// happen, with one commit, or neither does. Returns the new position.
    #[inline(always)]
    pub fn try_switch(
        &mut self,
        position: u64,
        site: u32,
        ticks: u64,
        fill: impl FnOnce(&[H::Word]) -> Option<usize>,
    ) -> Option<u64> {
        let (ended, ticks, offset) = (self.offset_of(position)?, self.ticks_in_window(ticks)?, self.used);
        let block = self.host.block(self.start..self.end);
        let ([end, begin], body) = block.get(offset..)?.split_first_chunk()?;
        let length = fill(body).filter(|&length| length <= MAX_BODY_WORDS)?;
        end.store(Head::new(kind::END, 0, ended as u32, ticks).0, Relaxed);
        begin.store(Head::new(kind::BEGIN, length, site, ticks).0, Relaxed);
        block::commit(block, offset + 2 + length);
        self.used = offset + 2 + length;
        self.mark(ended, 0);
        Some(self.count_event(kind::BEGIN, offset + 1))
    }

    /// Adds attributes to the open span that began at `position`.
    #[inline(always)]
    pub fn try_amend(&mut self, position: u64, fill: impl FnOnce(&[H::Word]) -> Option<usize>) -> Option<()> {
        let offset = self.offset_of(position).filter(|_| self.window != 0)?;
        self.append(kind::AMEND, offset as u32, 0, fill).map(drop)
    }

    /// Adds attributes to any open span. They must leave room for a [`SpanRef`] in a record.
    /// `number` orders a detached span's amendments across rings, from 1. For other spans it is 0.
    pub fn amend(&mut self, span: SpanRef, number: u32, attributes: &[u64], need: Need) -> Option<()> {
        self.make_room(1 + SpanRef::WORDS + attributes.len(), need)?;
        self.append_words(kind::AMEND, 0, number as i32, [&span.words(), attributes]).map(drop)
    }

    /// Notes that the thread had run for `cpu_ns` by the time `ticks`.
    pub fn note_cpu_time(&mut self, ticks: u64, cpu_ns: u64) -> Option<()> {
        let ticks = self.make_room_at(2, ticks, Need::Ordinary)?;
        self.append_words(kind::CPU_TIME, 0, ticks, [&[cpu_ns], &[]]).map(drop)
    }

    /// Puts later records in this step.
    #[inline]
    pub fn set_step(&mut self, step: StepState) -> Option<()> {
        self.change_context(kind::STEP, &step.words(), Need::Ordinary)?;
        self.context.step = step;
        Some(())
    }

    /// Gives later records to this thread.
    pub fn set_thread(&mut self, thread: ThreadState, need: Need) -> Option<()> {
        self.change_context(kind::THREAD, &thread.words(), need)?;
        if thread.serial != self.context.thread.serial {
            self.adopted_at = self.position();
        }
        self.context.thread = thread;
        Some(())
    }

    /// Inline, since the length of `body` is then known and its copy needs no loop.
    #[inline(always)]
    fn change_context(&mut self, kind: u8, body: &[u64], need: Need) -> Option<()> {
        self.make_room(1 + body.len(), need)?;
        self.context_changed_at = self.append_words(kind, 0, 0, [body, &[]])?;
        self.mark(self.context_changed_at, CONTEXT_CHANGE);
        Some(())
    }

    /// Makes sure that `words` more fit in the current block.
    #[inline]
    fn make_room(&mut self, words: usize, need: Need) -> Option<()> {
        if self.is_stopped() && need == Need::Ordinary {
            return None;
        }
        if self.used + words > self.room {
            self.find_room(words, need)?;
        }
        Some(())
    }

    #[cold]
    fn find_room(&mut self, words: usize, need: Need) -> Option<()> {
        if self.host.is_seed() {
            self.host.sprout(need);
            if !self.host.is_seed() {
                self.room = self.header.block_words as usize;
                self.select_block();
            }
        }
        if self.used + words > self.room { self.next_block(need) } else { Some(()) }
    }

    /// Also makes sure of an anchor near `ticks`, and returns their distance from it.
    #[inline]
    fn make_room_at(&mut self, words: usize, ticks: u64, need: Need) -> Option<i32> {
        let sequence = self.header.newest;
        self.make_room(words, need)?;
        if self.header.newest == sequence && self.ticks_in_window(ticks).is_none() {
            self.make_room(words + 1 + Anchor::WORDS, need)?;
            if self.header.newest == sequence {
                self.take_anchor();
                let anchor = self.context.anchor;
                self.change_context(kind::ANCHOR, &anchor.words(), need)?;
            }
        }
        let distance = ticks.wrapping_sub(self.context.anchor.ticks) as i64;
        Some(distance.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
    }

    fn take_anchor(&mut self) {
        let (anchor, window) = self.host.anchor();
        self.context.anchor = anchor;
        self.window = if self.is_stopped() { 0 } else { window.into() };
    }

    fn next_block(&mut self, need: Need) -> Option<()> {
        if !self.is_stopped() && !self.has_unused_block(Need::Ordinary) && !self.overwrite {
            self.header.stopped_ns = self.host.anchor().0.monotonic_ns.max(1);
            self.window = 0;
            store_all(self.host.words(), word_of!(RingHeader, stopped_ns), &[self.header.stopped_ns]);
        }
        // Only a ring that has stopped may pass its cap, or new events would fill the room for ends.
        if self.is_stopped() && (need == Need::Ordinary || !self.has_unused_block(need)) {
            return None;
        }
        self.save_open_spans();
        self.open_block();
        Some(())
    }

    /// Whether the next block overwrites none, after growing the ring if that helps.
    fn has_unused_block(&mut self, need: Need) -> bool {
        let RingHeader { newest, blocks, .. } = self.header;
        if self.header.index_of(newest) + 1 == blocks && !self.host.is_seed() {
            self.header.blocks = self.host.grow(blocks, need);
        }
        if self.header.blocks > blocks {
            // A ring that has wrapped goes on as if it had begun with the blocks that it holds.
            self.header.skipped = newest - blocks;
            let words = self.host.words();
            store_all(words, word_of!(RingHeader, skipped), &[self.header.skipped]);
            // A kill must not leave the new count of blocks without the store above.
            words.get(word_of!(RingHeader, blocks)).inspect(|word| handoff::publish(*word, self.header.blocks));
        }
        newest - self.header.skipped < self.header.blocks
    }

    fn select_block(&mut self) {
        self.start = self.header.block_at(self.header.index_of(self.header.newest));
        self.end = self.start + self.room;
        self.host.select_block(self.start..self.end);
    }

    fn open_block(&mut self) {
        let sequence = self.header.newest + 1;
        self.header.newest = sequence;
        self.select_block();
        self.used = BlockHeader::WORDS;
        self.base = sequence * self.header.block_words + self.bias;
        self.context_changed_at = 0;
        self.take_anchor();
        let Context { anchor, thread, step } = self.context;
        let committed = block::committed_word(self.used);
        let mut header =
            BlockHeader { sequence, committed, events_before: self.events, anchor, thread, step, check: 0 };
        header.check = header.checksum(self.header.recording, self.header.number);
        let words = self.host.words();
        block::open(words.get(self.start..self.end).unwrap_or(&[]), &header);
        if let Some(newest) = words.get(word_of!(RingHeader, newest)) {
            // Partner: the load of `newest` in `read_header`. Earlier blocks are then complete,
            // and `blocks` is recent enough to find this one.
            newest.store(sequence, Release);
        }
    }
}
