//! Words to read, from a file or from memory.

use std::sync::atomic::Ordering;

pub(crate) use steptrace_folder::WordFile;
#[cfg(feature = "archive")]
pub(crate) use steptrace_folder::read_at;
use steptrace_format::memory::Source;

/// Words that nothing writes any more.
pub(crate) struct Settled<'a>(pub(crate) &'a [u64]);

impl Source for Settled<'_> {
    fn load_word(&self, at: usize, _: Ordering) -> u64 {
        self.0.get(at).copied().unwrap_or(0)
    }

    fn copy_words(&self, at: usize, out: &mut [u64]) {
        let words = self.0.get(at..).unwrap_or(&[]);
        let (present, missing) = out.split_at_mut(words.len().min(out.len()));
        present.copy_from_slice(&words[..present.len()]);
        missing.fill(0);
    }

    fn fence(&self, _: Ordering) {}
}
