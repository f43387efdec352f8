//! The name table: texts, sites and notes, each written once and known by its place.
//!
//! The process keeps the table in memory, so that ids exist before recording starts and stay valid
//! in a forked child. The `names` file mirrors it word for word, but in such a child, where it is
//! [packed](Packer). An entry's first word holds, from the low bits up: kind (8), length in bytes (24),
//! checksum (32).

mod packed;

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub use self::packed::Packer;
use crate::layout::mix;
use crate::memory::{Source, Word};
use crate::text;

/// An entry's id is the index of its first word, divided by this. Id 0 is not used.
pub const UNIT_WORDS: usize = 2;
/// The size of a full table: as many units as a record's subject can name.
pub const MAX_WORDS: usize = UNIT_WORDS << 20;
/// The longest entry.
pub const MAX_ENTRY_BYTES: usize = 1 << 16;

/// An entry of UTF-8 text.
pub const TEXT: u8 = 0xf5;
/// An entry of attributes that all the events of a call site share.
pub const SITE: u8 = 0xf6;
/// An entry of attributes about the recording, such as a change of filter.
pub const NOTE: u8 = 0xf7;
/// An entry that stands for one with another id. See [`Entry::unpacked`].
pub const PLACED: u8 = 0xf8;

// The first probes fall in a small part of the index, which stays in cache while names are few.
const NEAR_SLOTS: usize = 4096;
const NEAR_PROBES: usize = 4;
const PROBES: usize = 32;

/// The first word of the entry with this content.
#[inline(always)]
pub fn header(kind: u8, bytes: &[u8]) -> u64 {
    header_of(kind, bytes.len(), text::words(bytes))
}

#[inline(always)]
fn header_of(kind: u8, bytes: usize, content: impl Iterator<Item = u64>) -> u64 {
    let shape = u64::from(kind) | (bytes as u64) << 8;
    shape | content.fold(shape, mix) & !0xffff_ffff
}

/// The length of an entry's content in bytes.
const fn length_of(header: u64) -> usize {
    header as u32 as usize >> 8
}

const fn entry_words(bytes: usize) -> usize {
    (1 + bytes.div_ceil(8)).next_multiple_of(UNIT_WORDS)
}

/// The copy of the table in a file.
pub trait Mirror {
    /// Makes room for a new entry at this place of the table.
    fn reserve(&self, place: Range<usize>) -> Option<()>;
    /// Copies the entries at this place of the table.
    fn keep(&self, place: Range<usize>) -> Option<()>;
}

/// A lock-free table. All of its words start as zero.
#[derive(Debug)]
pub struct Table<'a, W> {
    /// The entries.
    pub entries: &'a [W],
    /// An open-addressed hash table of checksums and ids. Its length is a power of two.
    pub index: &'a [W],
    /// How many words of `entries` have been handed out, after the unused first unit.
    pub allotted: &'a W,
    /// Not 0 while new entries must also go to the mirror.
    pub mirrored: &'a W,
}

impl<W: Word> Table<'_, W> {
    #[inline(always)]
    fn slot(&self, header: u64, probe: usize) -> Option<&W> {
        let range = if probe < NEAR_PROBES { NEAR_SLOTS.min(self.index.len()) } else { self.index.len() };
        self.index.get(((header >> 40) as usize + probe) & range.wrapping_sub(1))
    }

    #[inline(always)]
    fn holds(&self, id: u32, header: u64, bytes: &[u8]) -> bool {
        let at = id as usize * UNIT_WORDS;
        let Some([first, body @ ..]) = self.entries.get(at..at + 1 + bytes.len().div_ceil(8)) else {
            return false;
        };
        let (whole, _) = bytes.as_chunks::<8>();
        let mut difference = first.load(Relaxed) ^ header;
        for (word, chunk) in body.iter().zip(whole) {
            difference |= word.load(Relaxed) ^ u64::from_le_bytes(*chunk);
        }
        if let (Some(tail), Some(last)) = (text::tail_word(bytes), body.last()) {
            difference |= last.load(Relaxed) ^ tail;
        }
        difference == 0
    }

    /// The id of the entry with this header and content, if it is in the index.
    #[inline(always)]
    pub fn find(&self, header: u64, bytes: &[u8]) -> Option<u32> {
        for probe in 0..PROBES {
            // Partner: the compare-and-set in `insert`. The entry and its mirror are complete.
            let found = self.slot(header, probe)?.load(Acquire);
            if found == 0 {
                break;
            }
            if found >> 32 == header >> 32 && self.holds(found as u32, header, bytes) {
                return Some(found as u32);
            }
        }
        None
    }

    /// How many words are in use.
    pub fn used(&self) -> usize {
        UNIT_WORDS + self.allotted.load(Relaxed) as usize
    }

    /// Adds an entry, unless the table would pass `limit` words or the mirror has no room.
    /// Threads that add the same content at once can get different ids, which are all valid.
    pub fn insert(&self, header: u64, bytes: &[u8], limit: usize, mirror: &impl Mirror) -> Option<u32> {
        let place = self.allot(bytes.len(), limit, mirror)?;
        let values = core::iter::once(header).chain(text::words(bytes));
        self.entries.get(place.clone())?.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        // Partner: the addition in `start_mirror`. Either that copy sees this entry, or this
        // thread sees the mirror.
        if self.mirrored.fetch_add(0, AcqRel) != 0 {
            mirror.keep(place.clone())?;
        }
        let id = (place.start / UNIT_WORDS) as u32;
        let indexed = header & !0xffff_ffff | u64::from(id);
        for slot in (0..PROBES).filter_map(|probe| self.slot(header, probe)) {
            // Partner: the load in `find`.
            if slot.load(Relaxed) == 0 && slot.compare_and_set(0, indexed, Release) {
                break;
            }
        }
        Some(id)
    }

    fn allot(&self, bytes: usize, limit: usize, mirror: &impl Mirror) -> Option<Range<usize>> {
        loop {
            let allotted = self.allotted.load(Relaxed);
            let start = UNIT_WORDS + allotted as usize;
            let end = start + entry_words(bytes);
            if bytes > MAX_ENTRY_BYTES || end > limit.min(self.entries.len()) {
                return None;
            }
            // Asking first keeps a full disk from using up the table with entries that fail.
            // Partner: the addition in `start_mirror`, before which the mirror cannot answer.
            if self.mirrored.load(Acquire) != 0 {
                mirror.reserve(start..end)?;
            }
            if self.allotted.compare_and_set(allotted, (end - UNIT_WORDS) as u64, Relaxed) {
                return Some(start..end);
            }
        }
    }

    /// Has `mirror` keep the entries from word `from` on, and every later one. Calling it again does no harm.
    pub fn start_mirror(&self, from: usize, mirror: &impl Mirror) -> Option<()> {
        // Partners: the addition in `insert`, and the load in `allot`.
        self.mirrored.fetch_add(1, AcqRel);
        mirror.keep(from..self.used())
    }

    /// Copies a place of the table to the same place of `file`.
    pub fn copy_to(&self, place: Range<usize>, file: &[W]) -> Option<()> {
        for (entry, copy) in self.entries.get(place.clone())?.iter().zip(file.get(place)?) {
            // A zero may belong to an entry whose writer has just mirrored it.
            let word = entry.load(Relaxed);
            if word != 0 {
                copy.store(word, Relaxed);
            }
        }
        Some(())
    }

    /// The first word and the content of the entry with this id, unless it is still being written.
    fn whole_entry(&self, id: u32) -> Option<(u64, &[W])> {
        let (first, rest) = self.entries.get(id as usize * UNIT_WORDS..)?.split_first()?;
        let header = Some(first.load(Relaxed)).filter(|&header| header as u8 >= TEXT)?;
        let content = rest.get(..length_of(header).div_ceil(8))?;
        let found = header_of(header as u8, length_of(header), content.iter().map(|word| word.load(Relaxed)));
        (found == header).then_some((header, content))
    }

    /// The place of an entry's content, in words, and its length in bytes.
    pub fn locate(&self, id: u32) -> (usize, usize) {
        let at = id as usize * UNIT_WORDS;
        (at + 1, length_of(self.entries.load_word(at, Relaxed)))
    }
}

/// One entry of a copied table.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// What records call it.
    pub id: u32,
    /// [`TEXT`], [`SITE`], [`NOTE`], [`PLACED`], or a kind from a later version.
    pub kind: u8,
    /// The content.
    pub bytes: &'a [u8],
    /// The content with its padding.
    pub words: &'a [u64],
}

impl<'a> Entry<'a> {
    /// The entry with this id, if it is whole.
    pub fn read(table: &'a [u64], id: u32) -> Option<Self> {
        let (&first, rest) = table.get(id as usize * UNIT_WORDS..)?.split_first()?;
        let (kind, length) = (first as u8, length_of(first));
        if kind < TEXT || length > if kind == TEXT { text::MAX_TEXT_BYTES } else { MAX_ENTRY_BYTES } {
            return None;
        }
        let words = rest.get(..length.div_ceil(8))?;
        let bytes = bytemuck::cast_slice(words).get(..length)?;
        (header(kind, bytes) == first).then_some(Self { id, kind, bytes, words })
    }
}

/// The whole entries of a copied table. Those that were being written or are damaged are skipped.
pub fn entries(table: &[u64]) -> impl Iterator<Item = Entry<'_>> {
    let (mut id, units) = (1, table.len().min(MAX_WORDS).div_ceil(UNIT_WORDS));
    // Each false start costs a checksum. Past this allowance their claimed lengths are skipped,
    // which keeps the time linear in any input.
    let mut allowance = 4 * table.len() + MAX_ENTRY_BYTES;
    core::iter::from_fn(move || {
        while id < units {
            let first = table[id * UNIT_WORDS];
            let length = length_of(first);
            let claimed = if first as u8 >= TEXT && length <= MAX_ENTRY_BYTES { entry_words(length) } else { 0 };
            if let Some(entry) = Entry::read(table, id as u32) {
                id += claimed / UNIT_WORDS;
                return Some(entry);
            }
            allowance = allowance.saturating_sub(claimed);
            id += if allowance == 0 { (claimed / UNIT_WORDS).max(1) } else { 1 };
        }
        None
    })
}
