//! The memory that the protocol runs on: mapped files in production, loom's atomics in models.

use core::cell::Cell;
use core::sync::atomic::{self, AtomicU64, Ordering};

/// One shared 64-bit word. The methods mean what they do on [`AtomicU64`].
pub trait Word {
    /// Reads the word.
    fn load(&self, order: Ordering) -> u64;
    /// Writes the word.
    fn store(&self, value: u64, order: Ordering);
    /// Adds to the word, and returns what it held.
    fn fetch_add(&self, value: u64, order: Ordering) -> u64;
    /// Replaces `current` by `new`, and says whether it did. A failure is `Relaxed`.
    fn compare_and_set(&self, current: u64, new: u64, order: Ordering) -> bool;
    /// A fence for this kind of memory.
    fn fence(order: Ordering);
}

impl Word for AtomicU64 {
    #[inline(always)]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }
    #[inline(always)]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }
    #[inline(always)]
    fn fetch_add(&self, value: u64, order: Ordering) -> u64 {
        self.fetch_add(value, order)
    }
    #[inline(always)]
    fn compare_and_set(&self, current: u64, new: u64, order: Ordering) -> bool {
        self.compare_exchange(current, new, order, Ordering::Relaxed).is_ok()
    }
    #[inline(always)]
    fn fence(order: Ordering) {
        atomic::fence(order);
    }
}

/// Private memory, so that one encoder serves both rings and buffers on the stack.
impl Word for Cell<u64> {
    #[inline(always)]
    fn load(&self, _: Ordering) -> u64 {
        self.get()
    }
    #[inline(always)]
    fn store(&self, value: u64, _: Ordering) {
        self.set(value);
    }
    fn fetch_add(&self, value: u64, _: Ordering) -> u64 {
        self.replace(self.get().wrapping_add(value))
    }
    fn compare_and_set(&self, current: u64, new: u64, _: Ordering) -> bool {
        let matches = self.get() == current;
        if matches {
            self.set(new);
        }
        matches
    }
    fn fence(_: Ordering) {}
}

/// Views a buffer as [`Word`]s.
pub fn cells(buffer: &mut [u64]) -> &[Cell<u64>] {
    Cell::from_mut(buffer).as_slice_of_cells()
}

/// What a reader needs of a file or a mapping. Words past the end read as zero.
pub trait Source {
    /// Reads one word.
    fn load_word(&self, at: usize, order: Ordering) -> u64;
    /// Reads consecutive words, in no particular order.
    fn copy_words(&self, at: usize, out: &mut [u64]);
    /// A fence for this kind of memory.
    fn fence(&self, order: Ordering);
}

impl<W: Word> Source for [W] {
    #[track_caller]
    fn load_word(&self, at: usize, order: Ordering) -> u64 {
        match self.get(at) {
            Some(word) => word.load(order),
            None => 0,
        }
    }
    #[inline]
    fn copy_words(&self, at: usize, out: &mut [u64]) {
        let mut words = self.get(at..).unwrap_or(&[]).iter();
        out.fill_with(|| words.next().map_or(0, |word| word.load(Ordering::Relaxed)));
    }
    #[track_caller]
    fn fence(&self, order: Ordering) {
        W::fence(order);
    }
}

/// Stores `values` from `at` on, unordered. The caller publishes them with a later store.
#[inline]
pub fn store_all<W: Word>(words: &[W], at: usize, values: &[u64]) {
    for (word, &value) in words.get(at..).unwrap_or(&[]).iter().zip(values) {
        word.store(value, Ordering::Relaxed);
    }
}
