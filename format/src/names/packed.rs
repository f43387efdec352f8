//! The `names` file of a forked child, which holds only some of the table's entries.
//!
//! The child's ids are its parent's, so a word-for-word mirror would be as large as all that the
//! parent has interned. A packed file is instead a table of [`PLACED`] entries, each of which gives
//! the id, the kind and the content of one entry of the real table.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use super::{Entry, MAX_WORDS, PLACED, SITE, Table, UNIT_WORDS, entry_words, header_of, length_of};
use crate::memory::Word;
use crate::{attribute, handoff};

/// Appends entries of a table to a packed file. Any thread or signal handler may do so at any time.
#[derive(Debug)]
pub struct Packer<'a, W, R> {
    /// The real table.
    pub table: Table<'a, W>,
    /// A bit for each of the first ids, set once its entry is in the file.
    pub kept: &'a [W],
    /// How many words of the file have been handed out, after the unused first unit.
    pub allotted: &'a W,
    /// Gives the file's words, with space for at least so many.
    pub reserve: R,
}

impl<'a, W: Word, R: Fn(usize) -> Option<&'a [W]>> Packer<'a, W, R> {
    /// How many words of the file are in use.
    pub fn used(&self) -> usize {
        UNIT_WORDS + self.allotted.load(Relaxed) as usize
    }

    /// Puts an id that has a bit in the file, unless it is there. `None` if there is no room.
    pub fn keep(&self, id: u32) -> Option<()> {
        if id == 0 || id as usize / 64 >= self.kept.len() || self.is_kept(id) { Some(()) } else { self.append(id) }
    }

    /// Puts the whole entries that start in `place` in the file, and returns where the next can start.
    pub fn keep_all(&self, place: Range<usize>) -> Option<usize> {
        let mut at = place.start.max(UNIT_WORDS);
        while at < place.end {
            let id = (at / UNIT_WORDS) as u32;
            if !self.is_kept(id) {
                self.append(id)?;
            }
            at += self.table.whole_entry(id).map_or(UNIT_WORDS, |(header, _)| entry_words(length_of(header)));
        }
        Some(at)
    }

    fn is_kept(&self, id: u32) -> bool {
        self.kept.get(id as usize / 64).is_some_and(|bits| handoff::observe(bits) >> (id % 64) & 1 != 0)
    }

    /// Threads that race here each append the entry, which does no harm.
    fn append(&self, id: u32) -> Option<()> {
        // Whoever is still writing an entry appends it. A writer that the fork left behind gave out no id.
        let Some((header, content)) = self.table.whole_entry(id) else { return Some(()) };
        if header as u8 == SITE {
            attribute::text_ids(content).try_for_each(|text| self.keep(text))?;
        }
        let bytes = 8 + length_of(header);
        let words = || {
            core::iter::once(u64::from(id) | (header & 0xff) << 32).chain(content.iter().map(|word| word.load(Relaxed)))
        };
        let place = self.allot(entry_words(bytes))?;
        let values = core::iter::once(header_of(PLACED, bytes, words())).chain(words());
        place.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        if let Some(bits) = self.kept.get(id as usize / 64) {
            let mut seen = bits.load(Relaxed);
            while !handoff::publish_if(bits, seen, seen | 1 << (id % 64)) {
                seen = bits.load(Relaxed);
            }
        }
        Some(())
    }

    fn allot(&self, words: usize) -> Option<&'a [W]> {
        loop {
            let start = self.used();
            let end = Some(start + words).filter(|&end| end <= MAX_WORDS)?;
            let place = (self.reserve)(end)?.get(start..end)?;
            if self.allotted.compare_and_set((start - UNIT_WORDS) as u64, (end - UNIT_WORDS) as u64, Relaxed) {
                return Some(place);
            }
        }
    }
}

impl<'a> Entry<'a> {
    /// The entry of the real table that this one stands for, which is itself unless it is [`PLACED`].
    pub fn unpacked(self) -> Option<Self> {
        if self.kind != PLACED {
            return Some(self);
        }
        let ((&first, words), bytes) = (self.words.split_first()?, self.bytes.get(8..)?);
        let id = Some(first as u32).filter(|id| (1..MAX_WORDS / UNIT_WORDS).contains(&(*id as usize)))?;
        Some(Self { id, kind: (first >> 32) as u8, bytes, words })
    }
}
