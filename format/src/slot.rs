//! Slots: copies of open spans, kept outside the blocks so that they survive wrapping.
//!
//! A slot is a state word, an end time, an [`Origin`] and attributes. The state is a version,
//! times four, plus a phase. Whoever claims a slot owns it until they release it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::Origin;
use crate::memory::{Source, Word, store_all};
use crate::record::Head;

/// The size of a slot.
pub const WORDS: usize = 40;
/// The room for attributes in a slot.
pub const ATTRIBUTE_WORDS: usize = WORDS - SAVED - Origin::WORDS;

const ENDED_NS: usize = 1;
const SAVED: usize = 2;
const PHASE: u64 = 3;
const FREE: u64 = 0;
const WRITING: u64 = 1;
const OPEN: u64 = 2;

/// An [`Origin`] followed by its attributes.
#[derive(Clone, Copy, Debug)]
pub struct Saved(pub [u64; WORDS - SAVED]);

impl Default for Saved {
    #[inline]
    fn default() -> Self {
        Self([0; WORDS - SAVED])
    }
}

impl Saved {
    /// The fixed part.
    #[inline]
    pub fn origin(&self) -> Origin {
        Origin::from_words(&self.0).unwrap_or_default()
    }

    /// The fixed part and the attributes.
    #[inline]
    pub fn words(&self) -> &[u64] {
        let attributes = Head(self.origin().head).body_words().min(ATTRIBUTE_WORDS);
        &self.0[..Origin::WORDS + attributes]
    }

    /// Reads a slot that the caller owns.
    #[inline]
    pub fn load<W: Word>(&mut self, slot: &[W]) {
        slot.copy_words(SAVED, &mut self.0[..Origin::WORDS]);
        let length = self.words().len();
        slot.copy_words(SAVED + Origin::WORDS, &mut self.0[Origin::WORDS..length]);
    }
}

/// Takes `slot` and fills it, unless it is taken.
#[inline]
pub fn claim<W: Word>(slot: &[W], saved: &Saved) -> bool {
    claim_with(slot, |words| store_all(words, 0, saved.words()))
}

/// Does as [`claim`], with `fill` to store the [`Origin`] and the attributes.
#[inline(always)]
pub fn claim_with<W: Word>(slot: &[W], fill: impl FnOnce(&[W])) -> bool {
    let Some(state) = slot.first() else { return false };
    let free = state.load(Relaxed);
    // Partner: the store in `release`, so that the last owner is done with the words.
    if free & PHASE != FREE || !state.compare_and_set(free, free + WRITING, Acquire) {
        return false;
    }
    // Partner: the fence in `copy`. A reader that copied any later store sees the new state.
    W::fence(Release);
    store_all(slot, ENDED_NS, &[0]);
    fill(slot.get(SAVED..).unwrap_or(&[]));
    // Partner: the first load in `copy`, which must see all the words.
    state.store(free + OPEN, Release);
    true
}

/// The [`Origin`] and the attributes in a slot that the caller owns.
#[inline(always)]
pub fn contents<W: Word>(slot: &[W]) -> Option<&[W]> {
    let head = Head(slot.get(SAVED + crate::word_of!(Origin, head))?.load(Relaxed));
    slot.get(SAVED..SAVED + Origin::WORDS + head.body_words())
}

/// Frees a slot that the caller owns.
#[inline]
pub fn release<W: Word>(slot: &[W]) {
    if let Some(state) = slot.first() {
        // Partner: the compare-and-set in `claim`.
        state.store((state.load(Relaxed) | PHASE).wrapping_add(1), Release);
    }
}

/// Ends a span in its slot, for when no ring has room for the end. The slot stays taken.
pub fn end_in_place<W: Word>(slot: &[W], monotonic_ns: u64) {
    store_all(slot, ENDED_NS, &[monotonic_ns]);
}

/// A slot as a reader found it.
#[derive(Clone, Copy, Debug)]
pub struct Occupied {
    /// The span's begin.
    pub saved: Saved,
    /// Its end on the monotonic clock, or 0 if it is open.
    pub ended_ns: u64,
}

impl Occupied {
    /// The words of a slot that holds this, for a copy of a recording.
    pub fn to_slot(&self) -> [u64; WORDS] {
        let mut slot = [0; WORDS];
        slot[..SAVED].copy_from_slice(&[OPEN, self.ended_ns]);
        slot[SAVED..][..self.saved.words().len()].copy_from_slice(self.saved.words());
        slot
    }
}

/// Copies the slot at word `at`, if it holds one span throughout the copy.
pub fn copy<S: Source + ?Sized>(source: &S, at: usize) -> Option<Occupied> {
    // Partner: the last store in `claim`.
    let state = source.load_word(at, Acquire);
    if state & PHASE != OPEN {
        return None;
    }
    let mut saved = Saved::default();
    let ended_ns = source.load_word(at + ENDED_NS, Relaxed);
    source.copy_words(at + SAVED, &mut saved.0);
    // Partner: the fence in `claim`. It keeps the copy before the second look at the state.
    source.fence(Acquire);
    (source.load_word(at, Relaxed) == state).then_some(Occupied { saved, ended_ns })
}
