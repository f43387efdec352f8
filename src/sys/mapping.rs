//! Shared words in a mapped file or in anonymous memory.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};
use steptrace_format::handoff;

use super::{KnownFile, check_file_size, file_options};

/// Hands out only words that have space reserved, so that no store to them can fault.
///
/// It keeps no descriptor: a host may close those, and thousands of threads would use them up.
pub(crate) struct Mapping {
    start: *const AtomicU64,
    /// Some of the reserved words, kept at hand for the hot path.
    selected: *const [AtomicU64],
    /// Never more than the mapping's length. It only grows.
    reserved_words: AtomicU64,
    map: MmapRaw,
    file: Option<KnownFile>,
}

// SAFETY: the pointers lead into `map`, which is `Send`, and only atomics are reached through them.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

fn prefetch(_word: &AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch changes nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_word.as_ptr().cast(), std::arch::x86_64::_MM_HINT_T0)
    };
}

impl Mapping {
    fn new(map: MmapRaw, file: Option<KnownFile>) -> Self {
        Self { start: map.as_ptr().cast(), selected: &[], reserved_words: AtomicU64::new(0), map, file }
    }

    pub(crate) fn anonymous(capacity_words: usize) -> io::Result<Self> {
        Ok(Self::new(MmapOptions::new().len(capacity_words * 8).map_anon()?.into(), None))
    }

    /// Creates a file with `words` reserved. If that fails, no file is left.
    pub(crate) fn create(path: PathBuf, words: usize, capacity_words: usize) -> io::Result<Self> {
        let file = file_options().create_new(true).open(&path)?;
        Self::map(&file, path.clone(), words, capacity_words).inspect_err(|_| _ = std::fs::remove_file(&path))
    }

    /// Maps a file that was just written, with all of it reserved.
    pub(crate) fn adopt(path: PathBuf, capacity_words: usize) -> io::Result<Self> {
        let file = file_options().open(&path)?;
        Self::map(&file, path, file.metadata()?.len() as usize / 8, capacity_words)
    }

    fn map(file: &File, path: PathBuf, words: usize, capacity_words: usize) -> io::Result<Self> {
        super::prepare_to_map(file, capacity_words as u64 * 8)?;
        let map = MmapOptions::new().len(capacity_words * 8).map_raw(file)?;
        let mapping = Self::new(map, Some(KnownFile::new(path, file)?));
        mapping.reserve_in(Some(file), words)?;
        Ok(mapping)
    }

    /// Maps all of a file that another mapping writes.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mapping = Self::new(MmapOptions::new().map_raw(&file_options().open(path)?)?, None);
        mapping.reserve(mapping.capacity())?;
        Ok(mapping)
    }

    pub(crate) fn capacity(&self) -> usize {
        self.map.len() / 8
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, covers the reserved words,
        // and is only ever accessed through atomics.
        unsafe { std::slice::from_raw_parts(self.start, handoff::observe(&self.reserved_words) as usize) }
    }

    pub(crate) fn select(&mut self, words: std::ops::Range<usize>) {
        self.selected = self.words().get(words).unwrap_or(&[]);
    }

    /// Has the processor look up the selected pages together, and not each at its first store.
    pub(crate) fn prefetch_selected(&self) {
        const PAGE_WORDS: usize = 4096 / 8;
        let words = self.selected();
        words.iter().step_by(PAGE_WORDS).chain(words.last()).for_each(prefetch);
    }

    #[inline(always)]
    pub(crate) fn selected(&self) -> &[AtomicU64] {
        // SAFETY: they are a part of `words`, and `grow` moves them along with the mapping.
        unsafe { &*self.selected }
    }

    /// The whole of an anonymous mapping, which never moves.
    ///
    /// # Safety
    ///
    /// The mapping must never be dropped.
    pub(crate) unsafe fn all_anonymous_words(&self) -> Option<&'static [AtomicU64]> {
        // SAFETY: as in `words`. Anonymous memory needs no reserved space, and the caller keeps it.
        self.file.is_none().then(|| unsafe { std::slice::from_raw_parts(self.start, self.capacity()) })
    }

    fn reopen(&self) -> io::Result<Option<File>> {
        self.file.as_ref().map(KnownFile::reopen).transpose()
    }

    /// Reserves the first `words`, within the capacity. Several threads may do so at once.
    /// Returns how many words this call added.
    pub(crate) fn reserve(&self, words: usize) -> io::Result<usize> {
        self.reserve_in(self.reopen()?.as_ref(), words)
    }

    fn reserve_in(&self, file: Option<&File>, words: usize) -> io::Result<usize> {
        if words > self.capacity() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let mut reserved = self.words().len();
        if let Some(file) = file.filter(|_| words > reserved) {
            check_file_size(words as u64 * 8)?;
            super::reserve_space(file, reserved as u64 * 8, words as u64 * 8)?;
        }
        while reserved < words && !handoff::publish_if(&self.reserved_words, reserved as u64, words as u64) {
            reserved = self.reserved_words.load(Relaxed) as usize;
        }
        Ok(words.saturating_sub(reserved))
    }

    /// Reserves the first `words` and faults them in. A file's mapping doubles to hold them, up to
    /// `most_words`, and can move. Anonymous memory never moves.
    pub(crate) fn grow(&mut self, words: usize, most_words: usize) -> io::Result<()> {
        let (file, before) = (self.reopen()?, self.words().len());
        if file.as_ref().is_some_and(|file| !super::can_spare(file, words.saturating_sub(before) as u64 * 8)) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        if let Some(file) = file.as_ref().filter(|_| words > self.capacity()) {
            let capacity = (self.capacity() * 2).min(most_words).max(words);
            super::lengthen(&mut self.map, file, capacity * 8)?;
            let first = self.selected.addr().wrapping_sub(self.start.addr()) / 8;
            self.start = self.map.as_ptr().cast();
            self.select(first..first + self.selected.len());
        }
        if let Some(file) = &file {
            check_file_size(words as u64 * 8)?;
            super::prefill(file, before as u64 * 8, words as u64 * 8);
        }
        self.reserve_in(file.as_ref(), words)?;
        super::populate(&self.map, before * 8, words.max(before) * 8);
        Ok(())
    }
}
