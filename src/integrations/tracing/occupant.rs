//! The word that says which span a slot of the store holds: its id, or 0.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use steptrace_format::memory::Word;

/// Takes a free slot for `id`. The caller then fills it.
#[inline]
pub(super) fn claim<W: Word>(occupant: &W, id: u64) -> bool {
    // Partner: the store in `free`, so that the last span's words are not written after the new ones.
    if !occupant.compare_and_set(0, id, Acquire) {
        return false;
    }
    // Partner: the fence in `held_throughout`. A reader that copied any later store sees the new id.
    W::fence(Release);
    true
}

/// Whether what the caller has just copied from the slot is all from the span `id`.
#[inline]
pub(super) fn held_throughout<W: Word>(occupant: &W, id: u64) -> bool {
    // Partner: the fence in `claim`. It keeps the copy before the look at the id.
    W::fence(Acquire);
    occupant.load(Relaxed) == id
}

#[inline]
pub(super) fn free<W: Word>(occupant: &W) {
    // Partner: the compare-and-set in `claim`.
    occupant.store(0, Release);
}
