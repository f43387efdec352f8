//! Following one ring while its thread writes. The ring itself is the queue: blocks stay there until
//! enough of them have gathered, so the drain needs no memory for each ring.

use std::io;
use std::sync::atomic::Ordering::Acquire;

use steptrace_format::layout::{BlockHeader, RingHeader};
use steptrace_format::memory::Source;
use steptrace_format::{block, reader, word_of};

use super::copy::Cursor;
use super::writer::{Blocks, CHUNK_WORDS, Framer, state_words};
use crate::source::file::WordFile;
use crate::source::live_slots::read_slots;

/// The most chunks that one ring gets before the others have their turns.
const CHUNKS_A_TURN: usize = 4;

/// How little is worth writing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// A chunk's worth, or as much as the ring can safely hold back.
    Routine,
    /// Any whole block, and any part of one that was already open at the last tick.
    Tick,
    /// Everything.
    Last,
}

pub(super) struct LiveRing {
    pub(super) cursor: Cursor,
    newest_at_tick: u64,
    /// The words of the last `RING` frame.
    state: Vec<u64>,
}

/// What a turn needs to make chunks.
pub(super) struct Staging<'a> {
    pub(super) framer: &'a mut Framer,
    pub(super) blocks: &'a mut Blocks,
    pub(super) chunks: &'a mut Vec<u8>,
}

impl LiveRing {
    pub(super) fn new() -> Self {
        Self { cursor: Cursor { sequence: 1, from: 0 }, newest_at_tick: 0, state: Vec::new() }
    }

    /// Stages the blocks that are due. Returns the ring's state, read after them, if that has changed.
    pub(super) fn turn(
        &mut self,
        file: &WordFile,
        urgency: Urgency,
        out: &mut Staging<'_>,
    ) -> io::Result<Option<&[u64]>> {
        let Some(header) = reader::read_header(file) else { return Ok(None) };
        let enough = (header.blocks / 4).min(CHUNK_WORDS as u64 / header.block_words).max(1);
        if urgency == Urgency::Routine && header.newest.saturating_sub(self.cursor.sequence) < enough {
            return Ok(None);
        }
        // A read is no atomic load, and a torn `newest` could pass the open block off as a whole one.
        let Some(header) =
            reader::read_header(file).map(|again| std::cmp::min_by_key(header, again, |read| read.newest))
        else {
            return Ok(None);
        };
        let staged_before = out.chunks.len();
        for _ in 0..if urgency == Urgency::Last { header.blocks as usize + 1 } else { CHUNKS_A_TURN } {
            let waiting = header.newest.saturating_sub(self.cursor.sequence);
            if waiting < if urgency == Urgency::Routine { enough } else { 1 } {
                break;
            }
            self.take_whole_blocks(file, &header, out)?;
        }
        if urgency != Urgency::Routine {
            let is_slow = std::mem::replace(&mut self.newest_at_tick, header.newest) == header.newest;
            if self.cursor.sequence == header.newest && (is_slow || urgency == Urgency::Last) {
                self.take_piece(file, &header, out)?;
            }
        }
        let header = reader::read_header(file).unwrap_or(header);
        // Only in a ring that has stopped do the slots change while the blocks do not.
        if out.chunks.len() == staged_before && self.state.starts_with(&header.words()) && header.stopped_ns == 0 {
            return Ok(None);
        }
        let state = state_words(&header.words(), &read_slots(file, RingHeader::WORDS, header.slots as usize));
        let is_new = std::mem::replace(&mut self.state, state) != self.state;
        Ok(is_new.then_some(&self.state))
    }

    fn copy_next(&self, file: &WordFile, header: &RingHeader, blocks: &mut Blocks) -> bool {
        let copy = |out: &mut [u64]| {
            let used = reader::copy_block(file, header, self.cursor.sequence, out).ok();
            used.filter(|&used| used >= self.cursor.from).ok_or(())
        };
        blocks.add(header.block_words as usize, copy).is_ok()
    }

    /// Stages one chunk of blocks that are older than the newest, and so will not grow.
    fn take_whole_blocks(&mut self, file: &WordFile, header: &RingHeader, out: &mut Staging<'_>) -> io::Result<()> {
        let from = self.cursor.from;
        out.blocks.clear();
        while self.cursor.sequence < header.newest && out.blocks.words() < CHUNK_WORDS {
            let is_copied = self.copy_next(file, header, out.blocks);
            self.cursor = Cursor { sequence: self.cursor.sequence + 1, from: 0 };
            if !is_copied {
                self.catch_up(file);
            }
            if !is_copied || from > 0 {
                break;
            }
        }
        out.framer.chunk(out.chunks, header, out.blocks, from, false)
    }

    /// Moves on to the oldest block that is left. The next block's header tells how much was lost.
    fn catch_up(&mut self, file: &WordFile) {
        let Some(header) = reader::read_header(file) else { return };
        let oldest = header.oldest(header.newest);
        // Next to a writer that keeps overtaking, each chunk would be one block between two gaps.
        let is_overtaking = reader::read_header(file).is_some_and(|later| later.newest != header.newest);
        let margin = if is_overtaking { header.blocks / 8 } else { 0 };
        self.cursor.sequence = self.cursor.sequence.max(oldest.saturating_add(margin));
    }

    /// Stages what the newest block has gained.
    fn take_piece(&mut self, file: &WordFile, header: &RingHeader, out: &mut Staging<'_>) -> io::Result<()> {
        let (from, at) = (self.cursor.from, header.block_at(header.index_of(header.newest)));
        let is_idle = file.load_word(at + word_of!(BlockHeader, committed), Acquire) == block::committed_word(from);
        out.blocks.clear();
        if is_idle || !self.copy_next(file, header, out.blocks) {
            return Ok(());
        }
        self.cursor.from = out.blocks.words();
        out.framer.chunk(out.chunks, header, out.blocks, from, true)
    }
}
