//! Rings: creating them, growing them, and passing them from thread to thread.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::layout::{Anchor, ProcessHeader, RING_FILE_PREFIX, RingHeader, ThreadState};
use steptrace_format::writer::{Host, Need, Writer};
use steptrace_format::{handoff, reader, word_of};

use super::Recording;
use super::space::Share;
use crate::clock;
use crate::published::Published;
use crate::settings::WhenFull;
use crate::sys::{KeepErrno, Mapping};

const SMALLEST_BLOCK_WORDS: usize = 512;
const FIRST_BLOCKS: u64 = 2;
/// The most that a ring grows at once, which bounds the pause of the event that grows it.
const GROWTH_WORDS: u64 = (256 << 10) / 8;

pub(crate) type RingWriter = Writer<RingMemory>;

/// A ring's mapping, and the limits on its growth.
pub(crate) struct RingMemory {
    mapping: Mapping,
    geometry: RingHeader,
    most_blocks: u64,
    recording: &'static Recording,
}

impl RingMemory {
    #[inline(always)]
    pub(crate) fn recording(&self) -> &'static Recording {
        self.recording
    }
}

impl Host for RingMemory {
    type Word = AtomicU64;

    #[inline(always)]
    fn words(&self) -> &[AtomicU64] {
        self.mapping.words()
    }

    fn select_block(&mut self, block: Range<usize>) {
        self.mapping.select(block);
        self.mapping.prefetch_selected();
    }

    #[inline(always)]
    fn block(&self, _: Range<usize>) -> &[AtomicU64] {
        self.mapping.selected()
    }

    fn grow(&mut self, blocks: u64, need: Need) -> u64 {
        let _errno = KeepErrno::new();
        let (space, block_words) = (&self.recording.space, self.geometry.block_words);
        let (wanted, share) = match (self.recording.settings.when_full, need) {
            (WhenFull::Overwrite, _) => ((blocks * 2).min(self.most_blocks), Share::Growth),
            // The last block is kept for the ends of the spans that are open when the ring stops.
            (WhenFull::Stop, Need::Ordinary) => ((blocks * 2).min(self.most_blocks - 1), Share::Growth),
            (WhenFull::Stop, Need::Closing) => (blocks + 1, Share::NewRing),
        };
        let room = GROWTH_WORDS.min(space.available(share) as u64) / block_words;
        let added = wanted.saturating_sub(blocks).min(room);
        let (words, most_words) = (self.geometry.block_at(blocks + added), self.geometry.block_at(self.most_blocks));
        let grow = || self.mapping.grow(words, most_words);
        if added > 0 && space.spend((added * block_words) as usize, share, grow).is_some() {
            blocks + added
        } else {
            blocks
        }
    }

    fn anchor(&mut self) -> (Anchor, u32) {
        let anchor = clock::anchor();
        (anchor, clock::window(&anchor, &self.recording.started))
    }
}

#[repr(C)]
pub(super) struct Ring {
    /// Touched only through an [`OwnedRing`].
    writer: UnsafeCell<RingWriter>,
    owner: AtomicU64,
    previous: Published<Ring>,
    number: u32,
    /// All the words of a ring in anonymous memory.
    anonymous: Option<&'static [AtomicU64]>,
}

// SAFETY: `owner` lets one thread at a time at `writer`, which is `Send`.
unsafe impl Sync for Ring {}

impl Ring {
    pub(super) fn number(&self) -> u32 {
        self.number
    }

    /// Copies the ring while its thread runs.
    pub(super) fn copy(&self, recording: &Recording, since_ns: u64) -> Option<Vec<u64>> {
        if let Some(words) = self.anonymous {
            return reader::copy_ring(words, since_ns);
        }
        // The writer's own mapping can move.
        let path = recording.ring_path(self.number)?;
        copy_growing(|| Mapping::open(&path).ok(), since_ns)
    }
}

/// The newest block can lie past a mapping of the file, but only for as long as the file grows.
fn copy_growing(mut map: impl FnMut() -> Option<Mapping>, since_ns: u64) -> Option<Vec<u64>> {
    let mut mapping = map()?;
    loop {
        let (copy, length) = (reader::copy_ring(mapping.words(), since_ns)?, mapping.words().len());
        if RingHeader::from_words(&copy)?.blocks > 0 {
            return Some(copy);
        }
        mapping = map()?;
        if mapping.words().len() == length {
            return Some(copy);
        }
    }
}

/// The right to write a ring. A forked child forgets it; a thread that exits releases it.
pub(crate) struct OwnedRing(&'static Ring);

impl OwnedRing {
    #[inline(always)]
    pub(crate) fn writer(&mut self) -> &mut RingWriter {
        // SAFETY: this value is the only one for the ring, and `&mut self` excludes other borrows.
        unsafe { &mut *self.0.writer.get() }
    }

    /// Notes that the thread has exited, and offers the ring to the next one.
    pub(crate) fn release(mut self) {
        self.writer().set_thread(ThreadState::default(), Need::Closing);
        if !self.writer().is_stopped() {
            self.writer().host().recording.free_rings.fetch_add(1, Relaxed);
            handoff::release(&self.0.owner);
        }
    }
}

impl Recording {
    pub(super) fn all_rings(&self) -> impl Iterator<Item = &'static Ring> {
        std::iter::successors(self.rings.get(), |ring| ring.previous.get())
    }

    fn ring_path(&self, number: u32) -> Option<PathBuf> {
        Some(self.folder()?.join(format!("{RING_FILE_PREFIX}{number}")))
    }

    /// Takes the ring of a thread that has exited.
    pub(crate) fn adopt_ring(&self) -> Option<OwnedRing> {
        if self.free_rings.load(Relaxed) == 0 {
            return None;
        }
        let ring = self.all_rings().find(|ring| handoff::acquire(&ring.owner))?;
        self.free_rings.fetch_sub(1, Relaxed);
        Some(OwnedRing(ring))
    }

    /// Smaller blocks for a small ring, so that wrapping loses little, and when the budget runs low.
    fn next_geometry(&self) -> RingHeader {
        let available = self.space.available(Share::NewRing);
        let block_words = (self.settings.buffer as usize / 8 / 16).min(available / 4096).max(SMALLEST_BLOCK_WORDS);
        let full = RingHeader {
            recording: self.id,
            block_words: (1 << block_words.ilog2()).min(RingHeader::MAX_BLOCK_WORDS as u64),
            slots: RingHeader::MAX_SLOTS as u64,
            blocks: FIRST_BLOCKS,
            ..RingHeader::default()
        };
        let scarce = self.space.available(Share::Growth) < full.block_at(FIRST_BLOCKS);
        if scarce { RingHeader { slots: RingHeader::FEW_SLOTS as u64, ..full } } else { full }
    }

    pub(crate) fn create_ring(&'static self, thread: ThreadState) -> Option<OwnedRing> {
        let mut geometry = self.next_geometry();
        let words = geometry.block_at(FIRST_BLOCKS);
        let most_blocks = self.settings.buffer / 8 / geometry.block_words;
        let created = self.space.spend(words, Share::NewRing, || {
            geometry.number = self.next_ring_number.fetch_add(1, Relaxed).into();
            match self.ring_path(geometry.number as u32) {
                Some(path) => Mapping::create(path, words, words),
                None => Mapping::anonymous(geometry.block_at(most_blocks))
                    .and_then(|mapping| mapping.reserve(words).map(|_| mapping)),
            }
        });
        let Some(mapping) = created else {
            self.space.warn_once(format_args!("STEPTRACE_BUDGET has no room for another thread"));
            return None;
        };
        // SAFETY: the mapping moves into a ring, which is never freed.
        let anonymous = unsafe { mapping.all_anonymous_words() };
        let memory = RingMemory { mapping, geometry, most_blocks, recording: self };
        let overwrite = self.settings.when_full == WhenFull::Overwrite;
        let ring: &'static Ring = Box::leak(Box::new(Ring {
            writer: UnsafeCell::new(Writer::new(memory, geometry, overwrite, thread)),
            owner: AtomicU64::new(handoff::OWNED),
            previous: Published::new(),
            number: geometry.number as u32,
            anonymous,
        }));
        self.add_to_header(word_of!(ProcessHeader, rings), 1);
        loop {
            let newest = self.rings.get();
            ring.previous.set(newest);
            if self.rings.replace(newest, ring) {
                return Some(OwnedRing(ring));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_that_outgrows_the_readers_mapping_is_mapped_again() {
        let kept = std::fs::read("tests/data/format-1.0/recording/ring-0").unwrap();
        let words: Vec<u64> = kept.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        let header = RingHeader::from_words(&words).unwrap();
        let mut lengths = [header.block_at(0), words.len()].into_iter();
        let map = || {
            let mapping = Mapping::anonymous(lengths.next()?).ok()?;
            mapping.reserve(mapping.capacity()).ok()?;
            steptrace_format::memory::store_all(mapping.words(), 0, &words[..mapping.capacity()]);
            Some(mapping)
        };
        let copied = RingHeader::from_words(&copy_growing(map, 0).unwrap()).unwrap();
        assert_eq!((copied.newest, copied.blocks), (header.newest, header.blocks.min(header.newest)));
    }
}
