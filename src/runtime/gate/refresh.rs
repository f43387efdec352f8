//! How the gate follows the state that it is derived from, without a lock.
//!
//! Each word carries a tag that changes with every write, so a thread that derived its words from
//! older state cannot overwrite newer ones, even for a moment.

use std::sync::atomic::Ordering::{Acquire, Release};

use steptrace_format::memory::Word;

/// The bits of a gate word that hold its tag.
pub const TAG: u64 = 0x1fff_ff00;
const TAG_STEP: u64 = 0x100;

/// Sets `gate` to what `derive` returns. Call it after each change to what `derive` reads.
pub fn refresh<W: Word, const N: usize>(gate: &[W; N], derive: impl Fn() -> [u64; N]) {
    loop {
        let mut seen = [0; N];
        for (word, seen) in gate.iter().zip(&mut seen) {
            // Partner: the compare-and-set below. `derive` sees each change that the word reflects.
            *seen = word.load(Acquire);
        }
        let mut words = gate.iter().zip(seen).zip(derive());
        // Partner: the load above.
        if words.all(|((word, seen), new)| word.compare_and_set(seen, new | (seen + TAG_STEP) & TAG, Release)) {
            return;
        }
    }
}
