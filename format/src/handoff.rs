//! How one thread hands something to others through a single word: a value that is ready, or the
//! right to write a ring.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::memory::Word;

/// Stores `value`. Whoever [`observe`]s it also sees all that the caller did before.
#[inline]
pub fn publish<W: Word>(word: &W, value: u64) {
    // Partners: the load in `observe`, and the compare-and-set in `acquire`.
    word.store(value, Release);
}

/// Publishes `new` if the word holds `current`.
pub fn publish_if<W: Word>(word: &W, current: u64, new: u64) -> bool {
    // Partner: the load in `observe`.
    word.compare_and_set(current, new, Release)
}

/// Loads a published value.
#[inline(always)]
pub fn observe<W: Word>(word: &W) -> u64 {
    // Partners: the stores in `publish` and `publish_if`.
    word.load(Acquire)
}

/// The owner word of a ring that has a writer. It is 0 while the ring is free.
pub const OWNED: u64 = 1;

/// Makes the caller the ring's only writer, unless it has one.
pub fn acquire<W: Word>(owner: &W) -> bool {
    // Partner: the store in `publish`. The new owner continues from the old one's private state.
    owner.load(Relaxed) == 0 && owner.compare_and_set(0, OWNED, Acquire)
}

/// Gives up a ring that the caller owns.
pub fn release<W: Word>(owner: &W) {
    publish(owner, 0);
}

/// Of two threads that each store, call this and then load, at least one sees the other's store.
#[inline]
pub fn meet<W: Word>() {
    // Partner: this fence in the other thread.
    W::fence(SeqCst);
}
