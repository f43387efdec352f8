//! How a block is opened, appended to and copied: a sequence lock around an append-only log.
//!
//! The same order of stores serves a concurrent reader and a writer killed at any moment.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::BlockHeader;
use crate::memory::{Source, Word, store_all};
use crate::word_of;

const SEQUENCE: usize = word_of!(BlockHeader, sequence);
const COMMITTED: usize = word_of!(BlockHeader, committed);

/// The `committed` word for a length. Its halves are equal, which exposes damage and torn reads.
#[inline(always)]
pub const fn committed_word(used: usize) -> u64 {
    used as u64 | (used as u64) << 32
}

/// The length in a `committed` word, if it is a possible one.
pub fn committed_length(word: u64, block_words: usize) -> Option<usize> {
    let used = word as u32 as usize;
    (committed_word(used) == word && (BlockHeader::WORDS..=block_words).contains(&used)).then_some(used)
}

/// Replaces whatever `block` held by an empty block with this header.
pub fn open<W: Word>(block: &[W], header: &BlockHeader) {
    let Some(sequence) = block.get(SEQUENCE) else { return };
    sequence.store(0, Relaxed);
    // Partner: the fence in `copy`. A reader that copied any later store sees the 0 above.
    W::fence(Release);
    store_all(block, COMMITTED, &header.words()[COMMITTED..]);
    // Partner: the first load in `copy`, which must not pair this number with an old header.
    sequence.store(header.sequence, Release);
}

/// Publishes the first `used` words of `block`.
#[inline(always)]
pub fn commit<W: Word>(block: &[W], used: usize) {
    if let Some(committed) = block.get(COMMITTED) {
        // Partner: the load of `committed` in `copy`, which must see the records and their names.
        committed.store(committed_word(used), Release);
    }
}

/// Why a block could not be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// It has never been written, or is being rewritten.
    Empty,
    /// It was rewritten during the copy.
    Overwritten,
    /// Its `committed` word is impossible.
    Malformed,
}

/// Copies the committed part of the block at word `at` into `out`, which has the block's size.
/// Returns the number of words copied.
pub fn copy<S: Source + ?Sized>(source: &S, at: usize, out: &mut [u64]) -> Result<usize, Unreadable> {
    // Partner: the last store in `open`.
    let sequence = source.load_word(at + SEQUENCE, Acquire);
    if sequence == 0 {
        return Err(Unreadable::Empty);
    }
    // Partner: the store in `commit`.
    let committed = source.load_word(at + COMMITTED, Acquire);
    let used = committed_length(committed, out.len());
    if let Some([first, second, rest @ ..]) = used.and_then(|used| out.get_mut(..used)) {
        (*first, *second) = (sequence, committed);
        source.copy_words(at + COMMITTED + 1, rest);
    }
    // Partner: the fence in `open`. It keeps the copy before the second look at the number.
    source.fence(Acquire);
    if source.load_word(at + SEQUENCE, Relaxed) != sequence {
        return Err(Unreadable::Overwritten);
    }
    used.ok_or(Unreadable::Malformed)
}
