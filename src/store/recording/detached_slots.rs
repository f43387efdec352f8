//! The slots in the `process` file, which hold the detached spans that are open.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::layout::ProcessHeader;
use steptrace_format::slot::{self, Saved};
use steptrace_format::word_of;

use super::Recording;

impl Recording {
    #[inline]
    pub(crate) fn slot(&self, index: usize) -> &[AtomicU64] {
        self.whole_slot(index).map_or(&[], |slot| slot)
    }

    /// With its size in its type, which saves a hot path the checks of bounds.
    #[inline(always)]
    pub(crate) fn whole_slot(&self, index: usize) -> Option<&[AtomicU64; slot::WORDS]> {
        self.process.words().get(ProcessHeader::SLOTS_AT + index * slot::WORDS..)?.first_chunk()
    }

    /// Puts a span in a free slot, trying those from `hint` on first.
    #[inline]
    pub(crate) fn claim_slot(&self, hint: usize, saved: &Saved) -> Option<usize> {
        if slot::claim(self.slot(hint), saved) { Some(hint) } else { self.search_slots(hint, saved) }
    }

    #[inline(never)]
    fn search_slots(&self, hint: usize, saved: &Saved) -> Option<usize> {
        let found = self.search_and_grow(hint, saved);
        let ran_out = self.process.words().get(word_of!(ProcessHeader, slots_ran_out));
        if let Some(ran_out) = ran_out.filter(|ran_out| found.is_none() && ran_out.load(Relaxed) == 0) {
            ran_out.store(1, Relaxed);
        }
        found
    }

    fn search_and_grow(&self, hint: usize, saved: &Saved) -> Option<usize> {
        while !self.slots_full.load(Relaxed) {
            let words = self.process.words().len();
            let count = words.saturating_sub(ProcessHeader::SLOTS_AT) / slot::WORDS;
            let mut candidates = (hint.min(count)..count).chain(0..hint.min(count));
            if let Some(index) = candidates.find(|&index| slot::claim(self.slot(index), saved)) {
                return Some(index);
            }
            if count >= ProcessHeader::MAX_SLOTS {
                self.slots_full.store(true, Relaxed);
            } else {
                self.process.reserve(ProcessHeader::SLOTS_AT + (count + 1) * slot::WORDS, &self.space)?;
            }
        }
        None
    }

    #[inline]
    pub(crate) fn release_slot(&self, slot: &[AtomicU64]) {
        slot::release(slot);
        if self.slots_full.load(Relaxed) {
            self.slots_full.store(false, Relaxed);
        }
    }
}
