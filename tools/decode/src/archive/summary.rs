//! The summary of a chunk: what a reader learns of it without decompressing anything.

use std::sync::Arc;

use steptrace_format::layout::{Anchor, BlockHeader, ThreadState};
use steptrace_format::reader::BLOCK_WORDS_LIMIT;

use super::columns::{self, COLUMNS};
use super::frame::{BYTES_A_LISTED_ITEM, MOST_CHUNK_WORDS};
use crate::numbers::{Bytes, put, put_change};
use crate::source::outline::{Outline, Reach};

const HAS_OUTLINE: u64 = 1;
const HAS_UNKNOWN_STEP: u64 = 2;
const HAS_GIVEN_TIMES: u64 = 4;

/// Which words a chunk holds, and how they are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) ring: u32,
    pub(super) block_words: u32,
    pub(super) first_sequence: u64,
    pub(super) blocks: u32,
    /// Where the words start in the block. Unless it is 0, there is one block, which earlier chunks began.
    pub(super) from: u32,
    /// Where they end in the last block.
    pub(super) until: u32,
    pub(super) words: u32,
    /// The rest of the payload is padding.
    pub(super) compressed_bytes: u32,
    pub(super) column_bytes: [u32; COLUMNS],
}

impl Extent {
    pub(super) fn last_sequence(&self) -> u64 {
        self.first_sequence + u64::from(self.blocks) - 1
    }

    pub(super) fn all_column_bytes(&self) -> u64 {
        self.column_bytes.iter().copied().map(u64::from).sum()
    }

    fn is_possible(&self, payload_bytes: u32) -> bool {
        const MOST_BYTES_A_WORD: u64 = 12;
        let (words, header_words) = (u64::from(self.words), BlockHeader::WORDS as u32);
        (header_words.into()..=BLOCK_WORDS_LIMIT).contains(&self.block_words.into())
            && (1..u64::MAX / BLOCK_WORDS_LIMIT / 2).contains(&self.first_sequence)
            && (self.from.max(header_words)..=self.block_words).contains(&self.until)
            && match self.blocks {
                0 => false,
                1 => self.words == self.until - self.from && !(1..header_words).contains(&self.from),
                blocks => self.from == 0 && blocks <= self.words / header_words,
            }
            && words <= columns::most_words(payload_bytes.into()).min(MOST_CHUNK_WORDS as u64)
            && self.compressed_bytes <= payload_bytes
            && self.all_column_bytes() <= (words + 1) * MOST_BYTES_A_WORD
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Summary {
    pub(super) extent: Extent,
    /// That of each block that starts in it, and some from inside them.
    pub(super) anchors: Vec<Anchor>,
    /// Of its blocks from their starts. A piece of a block that is still being written has none.
    pub(super) outline: Option<Arc<Outline>>,
}

impl Summary {
    /// The least payload that may have this summary.
    pub(super) fn least_bytes(&self) -> usize {
        let outlined =
            self.outline.as_deref().map_or(0, |Outline { threads, steps, opens, closes, reaches, .. }| {
                threads.len() + steps.len() + opens.len() + closes.len() + reaches.len()
            });
        (self.anchors.len() + outlined) * BYTES_A_LISTED_ITEM
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let Extent { ring, block_words, first_sequence, blocks, from, until, words, compressed_bytes, column_bytes } =
            self.extent;
        put(out, first_sequence);
        let small = [ring, block_words, blocks, from, until, words, compressed_bytes];
        small.into_iter().chain(column_bytes).for_each(|number| put(out, number.into()));
        put(out, self.anchors.len() as u64);
        self.anchors.iter().fold(Anchor::default(), |previous, anchor| {
            previous.words().iter().zip(anchor.words()).for_each(|(&old, new)| put_change(out, old, new));
            *anchor
        });
        let Some(outline) = &self.outline else { return put(out, 0) };
        let flag = |is_set: bool, flag: u64| if is_set { flag } else { 0 };
        let flags = flag(outline.has_unknown_step, HAS_UNKNOWN_STEP) | flag(outline.has_given_times, HAS_GIVEN_TIMES);
        put(out, HAS_OUTLINE | flags);
        put(out, outline.threads.len() as u64);
        for &(ThreadState { serial, os_id, name, device }, events) in &outline.threads {
            [serial.into(), os_id.into(), name.into(), device.into(), events].into_iter().for_each(|n| put(out, n));
        }
        [&outline.steps, &outline.opens, &outline.closes].into_iter().for_each(|list| list.put(out));
        put(out, outline.reaches.len() as u64);
        for &Reach { ring, amends, first_position: first, last_position: last } in &outline.reaches {
            [ring.into(), amends.into(), first, last - first].into_iter().for_each(|number| put(out, number));
        }
    }

    /// Returns `None` if it is malformed, or claims more than a payload of this size can hold.
    pub(super) fn parse(mut bytes: Bytes<'_>, payload_bytes: u32) -> Option<Self> {
        let first_sequence = bytes.number()?;
        let mut small = [0; 7 + COLUMNS];
        small.iter_mut().try_for_each(|number| bytes.small().map(|found| *number = found))?;
        let [ring, block_words, blocks, from, until, words, compressed_bytes, column_bytes @ ..] = small;
        let extent =
            Extent { ring, block_words, first_sequence, blocks, from, until, words, compressed_bytes, column_bytes };
        let (mut anchor, room) = (Anchor::default(), &mut (payload_bytes as usize / BYTES_A_LISTED_ITEM));
        let anchors = bytes.list(room, |bytes| {
            let (ticks, monotonic_ns) = (bytes.changed(anchor.ticks)?, bytes.changed(anchor.monotonic_ns)?);
            anchor = Anchor { ticks, monotonic_ns, unix_ns: bytes.changed(anchor.unix_ns)? };
            Some(anchor)
        })?;
        let flags = bytes.number()?;
        let most_events = u64::from(words) + u64::from(from);
        let outline =
            if flags & HAS_OUTLINE == 0 { None } else { Some(parse_outline(bytes, flags, most_events, room)?.into()) };
        (extent.is_possible(payload_bytes) && (from > 0 || !anchors.is_empty())).then_some(Self {
            extent,
            anchors,
            outline,
        })
    }
}

fn parse_outline(mut bytes: Bytes<'_>, flags: u64, mut most_events: u64, room: &mut usize) -> Option<Outline> {
    let threads = bytes.list(room, |bytes| {
        let thread =
            ThreadState { serial: bytes.small()?, os_id: bytes.small()?, name: bytes.small()?, device: bytes.small()? };
        let events = bytes.number()?;
        most_events = most_events.checked_sub(events)?;
        Some((thread, events))
    })?;
    let (steps, opens, closes) = (bytes.ascending(room)?, bytes.ascending(room)?, bytes.ascending(room)?);
    let reaches = bytes.list(room, |bytes| {
        let (ring, amends, first_position) = (bytes.small()?, bytes.number()? != 0, bytes.number()?);
        Some(Reach { ring, amends, first_position, last_position: first_position.checked_add(bytes.number()?)? })
    })?;
    let (has_unknown_step, has_given_times) = (flags & HAS_UNKNOWN_STEP != 0, flags & HAS_GIVEN_TIMES != 0);
    Some(Outline { threads, steps, has_unknown_step, has_given_times, opens, closes, reaches })
}
