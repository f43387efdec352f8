//! Rings: creating them, and passing them from thread to thread.
//!
//! A ring has one **owner** at a time, which alone writes to it. A new thread **adopts** that of one that has exited.

use std::cell::UnsafeCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_folder::WordFile;
use steptrace_format::layout::{ProcessHeader, RING_FILE_PREFIX, RingHeader, ThreadState};
use steptrace_format::shortage::Shortage;
use steptrace_format::writer::{Need, Writer};
use steptrace_format::{handoff, reader, word_of};

use super::Recording;
use super::ring_memory::{RingMemory, Seed};
use super::space::Share;
use crate::os::{Mapping, Published, Tail};
use crate::store::settings::WhenFull;

pub(crate) type RingWriter = Writer<RingMemory>;

#[repr(C)]
pub(super) struct Ring {
    /// Touched only through an [`OwnedRing`].
    writer: UnsafeCell<RingWriter>,
    owner: AtomicU64,
    previous: Published<Ring>,
    number: u32,
    /// All the words of a ring in anonymous memory.
    anonymous: Option<&'static [AtomicU64]>,
    tail: Option<Arc<Tail>>,
}

// SAFETY: `owner` lets one thread at a time at `writer`, which is `Send`.
unsafe impl Sync for Ring {}

impl Ring {
    pub(super) fn tail(&self) -> Option<&Arc<Tail>> {
        self.tail.as_ref()
    }

    /// Copies the ring while its thread runs.
    pub(super) fn copy(&self, recording: &Recording, since_ns: u64) -> Option<Vec<u64>> {
        if let Some(words) = self.anonymous {
            return reader::copy_ring(words, since_ns);
        }
        // The writer's mapping can move, and has holes.
        reader::copy_ring(&WordFile::open(&recording.ring_path(self.number)?).ok()?, since_ns)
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
            self.writer().host().recording().free_rings.fetch_add(1, Relaxed);
            handoff::release(&self.0.owner);
        }
    }
}

impl Recording {
    pub(super) fn all_rings(&self) -> impl Iterator<Item = &'static Ring> {
        std::iter::successors(self.rings.get(), |ring| ring.previous.get())
    }

    pub(super) fn ring_path(&self, number: u32) -> Option<PathBuf> {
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

    /// The header of a new ring. A small buffer or budget gets small blocks, so that wrapping loses little.
    pub(super) fn geometry(&self) -> RingHeader {
        const SMALLEST_BLOCK_WORDS: u64 = 512;
        let block_words = (self.settings.buffer / 16).min(self.settings.budget / 4096) / 8;
        RingHeader {
            recording: self.id,
            block_words: 1 << block_words.clamp(SMALLEST_BLOCK_WORDS, RingHeader::MAX_BLOCK_WORDS as u64).ilog2(),
            slots: RingHeader::MAX_SLOTS as u64,
            blocks: Seed::BLOCKS,
            ..RingHeader::default()
        }
    }

    /// How many blocks a ring can come to have.
    pub(super) fn most_blocks(&self) -> u64 {
        self.settings.buffer / 8 / self.geometry().block_words
    }

    /// Makes a seed, and returns it with its number.
    fn create_seed(&self, seed: &Seed) -> std::io::Result<(u32, Mapping)> {
        let number = self.next_ring_number.fetch_add(1, Relaxed);
        let Some(path) = self.ring_path(number) else {
            let mut mapping = Mapping::anonymous(self.geometry().block_at(self.most_blocks()))?;
            return seed.plant(&mut mapping).map(|()| (number, mapping));
        };
        let mut mapping = match Mapping::create(path.clone(), seed.words()) {
            Ok(mapping) => mapping,
            Err(error) => return self.plant_spare(seed).unwrap_or(Err(error)),
        };
        self.prepare_ring(number, &mut mapping);
        seed.plant(&mut mapping).map(|()| (number, mapping)).inspect_err(|_| _ = std::fs::remove_file(path))
    }

    pub(crate) fn create_ring(&'static self, thread: ThreadState) -> Option<OwnedRing> {
        let seed = Seed::of(&self.geometry());
        let created = self.space.spend(seed.reserved_words(), Share::NewRing, || self.create_seed(&seed));
        if matches!(created, Err(Shortage::Budget)) {
            self.space.warn_once(format_args!("STEPTRACE_BUDGET has no room for another thread"));
        }
        let (number, mapping) = created.inspect_err(|&shortage| self.note_shortage(shortage)).ok()?;
        let geometry = RingHeader { number: number.into(), ..self.geometry() };
        // SAFETY: the mapping moves into a ring, which is never freed.
        let anonymous = unsafe { mapping.all_anonymous_words() };
        let tail = mapping.tail().cloned();
        let memory = RingMemory::new(mapping, geometry, self);
        let overwrite = self.settings.when_full == WhenFull::Overwrite;
        let ring: &'static Ring = Box::leak(Box::new(Ring {
            writer: UnsafeCell::new(Writer::new(memory, geometry, overwrite, thread)),
            owner: AtomicU64::new(handoff::OWNED),
            previous: Published::new(),
            number,
            anonymous,
            tail,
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
