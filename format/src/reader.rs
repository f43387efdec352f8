//! Copying a recording's files while their writers run.
//!
//! A copy has the layout of the file, and holds only what was whole. [`copy`] takes the files of an
//! [`Original`] in the one order in which their copies agree.

use alloc::vec::Vec;
use core::convert::Infallible;
use core::sync::atomic::Ordering::Acquire;

use crate::block::{self, Unreadable};
use crate::layout::{Anchor, BlockHeader, ProcessHeader, RingHeader};
use crate::memory::Source;
use crate::{slot, word_of};

/// The largest block that a reader accepts.
pub const BLOCK_WORDS_LIMIT: u64 = 1 << 18;
/// The most slots that a reader accepts in one file.
pub const SLOTS_LIMIT: u64 = 1 << 16;

/// The contents of one process's files.
#[derive(Clone, Debug, Default)]
pub struct Image {
    /// The `process` file.
    pub process: Vec<u64>,
    /// The `names` file.
    pub names: Vec<u64>,
    /// The ring files.
    pub rings: Vec<Vec<u64>>,
}

impl Image {
    /// Copies a recording into memory, from `since_ns` on its monotonic clock. It leaves out rings that cannot be read.
    pub fn of(original: &impl Original, since_ns: u64) -> Self {
        let mut image = Self::default();
        let Ok(()) = copy::<Infallible>(original, since_ns, |file| {
            match file {
                File::Ring(words) => image.rings.extend(words),
                File::Names(words) => image.names = words,
                File::Process(words) => image.process = words,
            }
            Ok(())
        });
        image
    }
}

/// A recording whose writers may still run. Each method copies when it is called, or iterated, and no sooner.
pub trait Original {
    /// What [`copy_ring`] gives for each ring.
    fn rings(&self, since_ns: u64) -> impl Iterator<Item = Option<Vec<u64>>>;
    /// What [`copy_process`] gives, for a copy of so many rings.
    fn process(&self, rings: usize) -> Vec<u64>;
    /// The name table.
    fn names(&self) -> Vec<u64>;
}

/// The copy of one file.
#[derive(Debug)]
pub enum File {
    /// `None` if the ring could not be read. The `process` file counts it, so that it shows as missing.
    Ring(Option<Vec<u64>>),
    /// The `names` file.
    Names(Vec<u64>),
    /// The `process` file.
    Process(Vec<u64>),
}

/// Copies a recording from `since_ns` on its monotonic clock, one ring at a time, which bounds the memory.
///
/// It reads the rings, then the `process` file, then the names: a span found in a slot was then still open after
/// the blocks were copied, and each name that they use is in the table. `keep` gets the `process` file last, since
/// that is what makes a folder a recording.
pub fn copy<E>(original: &impl Original, since_ns: u64, mut keep: impl FnMut(File) -> Result<(), E>) -> Result<(), E> {
    let rings = original.rings(since_ns).try_fold(0, |count, ring| keep(File::Ring(ring)).map(|()| count + 1))?;
    let process = original.process(rings);
    keep(File::Names(original.names()))?;
    keep(File::Process(process))
}

/// Reads a ring's header, if it has been written and its geometry is possible.
pub fn read_header<S: Source + ?Sized>(ring: &S) -> Option<RingHeader> {
    // Partner: the store of the magic in `Writer::new`.
    if ring.load_word(0, Acquire) != RingHeader::MAGIC {
        return None;
    }
    // Partner: the store of `newest` in `Writer::open_block`.
    let newest = ring.load_word(word_of!(RingHeader, newest), Acquire);
    let mut words = [0; RingHeader::WORDS];
    ring.copy_words(0, &mut words);
    let header = RingHeader { newest, ..words.into() };
    let possible = (BlockHeader::WORDS as u64..=BLOCK_WORDS_LIMIT).contains(&header.block_words)
        && header.slots <= SLOTS_LIMIT
        && header.blocks <= u32::MAX.into();
    possible.then_some(header)
}

/// Copies the block with this sequence number into `out`, which has the block's size.
/// Returns the number of words copied.
pub fn copy_block<S: Source + ?Sized>(
    ring: &S,
    header: &RingHeader,
    sequence: u64,
    out: &mut [u64],
) -> Result<usize, Unreadable> {
    let used = block::copy(ring, header.block_at(header.index_of(sequence)), out)?;
    if out.first() == Some(&sequence) { Ok(used) } else { Err(Unreadable::Overwritten) }
}

/// The occupied ones of `count` slots that start at word `at`.
pub fn occupied_slots<S: Source + ?Sized>(source: &S, at: usize, count: usize) -> impl Iterator<Item = slot::Occupied> {
    (0..count).filter_map(move |index| slot::copy(source, at + index * slot::WORDS))
}

/// Copies a `process` file of `words` words, for an image that has `rings` rings and is made `now`.
pub fn copy_process<S: Source + ?Sized>(process: &S, words: usize, rings: usize, now: Anchor) -> Vec<u64> {
    let mut copy = alloc::vec![0; ProcessHeader::SLOTS_AT];
    process.copy_words(0, &mut copy);
    let header =
        ProcessHeader { rings: rings as u64, copied: now, ..ProcessHeader::from_words(&copy).unwrap_or_default() };
    copy[..ProcessHeader::WORDS].copy_from_slice(&header.words());
    let slots = (words.saturating_sub(ProcessHeader::SLOTS_AT) / slot::WORDS).min(SLOTS_LIMIT as usize);
    copy.extend(occupied_slots(process, ProcessHeader::SLOTS_AT, slots).flat_map(|slot| slot.to_slot()));
    copy
}

/// The header of a block that was opened after `earlier` was read, in a ring that has wrapped. It takes
/// one read, which the checksum vouches for, so it can catch a writer that no whole copy does.
fn glimpse<S: Source + ?Sized>(ring: &S, earlier: &RingHeader) -> Option<BlockHeader> {
    let mut words = [0; BlockHeader::WORDS];
    ring.copy_words(earlier.block_at(0), &mut words);
    let block = BlockHeader { committed: block::committed_word(BlockHeader::WORDS), ..words.into() };
    let is_whole = block.check == block.checksum(earlier.recording, earlier.number);
    (is_whole && block.sequence > earlier.newest.max(1)).then_some(block)
}

/// Copies a ring's slots and its newest run of blocks, back to the first that was opened at or
/// before `since_ns` on the monotonic clock. The copy has its blocks newest first. If the writer
/// keeps lapping the reader, it has one empty block, which keeps the count of events.
pub fn copy_ring<S: Source + ?Sized>(ring: &S, since_ns: u64) -> Option<Vec<u64>> {
    // A tiny ring can be lapped between the look at its header and the copy of its newest block.
    const ATTEMPTS: usize = 1000;
    let geometry = read_header(ring)?;
    let mut copy = alloc::vec![0; RingHeader::WORDS];
    let mut copied = RingHeader { blocks: 0, newest: 0, ..geometry };
    copy.resize(copied.block_at(0), 0);
    let (mut header, mut attempts) = (geometry, 0);
    // The header can be one block behind.
    let mut sequence = header.newest.saturating_add(1);
    while sequence > 0 && attempts < ATTEMPTS {
        let at = copy.len();
        copy.resize(at + geometry.block_words as usize, 0);
        if copy_block(ring, &header, sequence, &mut copy[at..]).is_ok() {
            copied = RingHeader { blocks: copied.blocks + 1, newest: copied.newest.max(sequence), ..copied };
            if BlockHeader::from_words(&copy[at..])?.anchor.monotonic_ns <= since_ns {
                break;
            }
        } else {
            copy.truncate(at);
            if copied.blocks > 0 {
                break;
            }
            if sequence <= header.newest {
                (header, attempts) = (read_header(ring)?, attempts + 1);
                sequence = header.newest.saturating_add(1);
                continue;
            }
        }
        sequence -= 1;
    }
    if attempts == ATTEMPTS
        && let Some(block) = (0..ATTEMPTS).find_map(|_| glimpse(ring, &geometry))
    {
        copied = RingHeader { blocks: 1, newest: block.sequence, ..copied };
        copy.extend(block.words());
        copy.resize(copied.block_at(1), 0);
    }
    let slots = occupied_slots(ring, RingHeader::WORDS, geometry.slots as usize).flat_map(|slot| slot.to_slot());
    copy.iter_mut().zip(copied.words().into_iter().chain(slots)).for_each(|(out, word)| *out = word);
    Some(copy)
}
