//! Shared words in a mapped file or in anonymous memory.
//!
//! Words are **reserved** once the file has space for them. Any other part of a file is a hole, and
//! touching one through a mapping can raise SIGBUS. **Headroom** is a hole at the end of a file. It
//! lets a process that can no longer open the file go on reserving words, through the mapping.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};
use steptrace_format::handoff;

use super::{BusErrorGuard, KnownFile, Reopened, check_file_size, file_options};

/// Hands out only words that are reserved, so that no store to them can fault.
///
/// It keeps no descriptor: a host may close those, and thousands of threads would use them up.
pub(crate) struct Mapping {
    start: *const AtomicU64,
    /// Some of the reserved words, kept at hand for the hot path.
    selected: *const [AtomicU64],
    /// Never more than the mapping's length. It only grows.
    reserved_words: AtomicU64,
    /// It is dropped before the mapping that it guards.
    guard: Option<BusErrorGuard>,
    map: MmapRaw,
    file: Option<KnownFile>,
    /// Where the file's holes end, or 0 if it never had any.
    holes_end: usize,
    tail: Option<Arc<Tail>>,
}

/// How much of a mapping gives way to private memory if a store to it faults after all.
#[derive(Clone, Copy)]
pub(super) enum Sever {
    /// For a ring, whose file then stays as a kill would have left it.
    Whole,
    /// For a table, whose entries stand alone.
    Page,
}

/// What any thread needs to cut a file's headroom off.
pub(crate) struct Tail {
    file: KnownFile,
    reserved_words: AtomicU64,
}

impl Tail {
    pub(crate) fn is_in_reach(&self) -> bool {
        self.file.reopen().is_ok()
    }

    /// No thread may be reserving any of it.
    pub(crate) fn cut(&self) {
        let _ = self.file.reopen().and_then(|file| file.set_len(self.reserved_words.load(Relaxed) * 8));
    }
}

// SAFETY: the pointers lead into `map`, which is `Send`, and only atomics are reached through them.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

/// What may still be taken from a file system that the process cannot see any more: half of what it
/// had to spare at the last look.
static UNSEEN_SPARE_BYTES: AtomicU64 = AtomicU64::new(0);

fn prefetch(_word: &AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch changes nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_word.as_ptr().cast(), std::arch::x86_64::_MM_HINT_T0)
    };
}

fn bytes(words: &Range<usize>) -> Range<usize> {
    words.start * 8..words.end * 8
}

impl Mapping {
    fn new(map: MmapRaw, file: Option<KnownFile>) -> Self {
        let start = map.as_ptr().cast();
        Self {
            start,
            selected: &[],
            reserved_words: AtomicU64::new(0),
            guard: None,
            map,
            file,
            holes_end: 0,
            tail: None,
        }
    }

    pub(crate) fn anonymous(capacity_words: usize) -> io::Result<Self> {
        Ok(Self::new(MmapOptions::new().len(capacity_words * 8).map_anon()?.into(), None))
    }

    /// Creates a file with nothing reserved. If that fails, no file is left.
    pub(crate) fn create(path: PathBuf, capacity_words: usize) -> io::Result<Self> {
        let file = super::create_file_with(&path, &[])?;
        Self::map(&file, path.clone(), 0, capacity_words, Sever::Whole).inspect_err(|_| _ = std::fs::remove_file(&path))
    }

    /// Maps a file that was just written, with all of it reserved.
    pub(crate) fn adopt(path: PathBuf, capacity_words: usize) -> io::Result<Self> {
        let file = file_options().open(&path)?;
        Self::map(&file, path, file.metadata()?.len() as usize / 8, capacity_words, Sever::Page)
    }

    fn map(file: &File, path: PathBuf, words: usize, capacity_words: usize, sever: Sever) -> io::Result<Self> {
        super::prepare_to_map(file, capacity_words as u64 * 8)?;
        let map = MmapOptions::new().len(capacity_words * 8).map_raw(file)?;
        let mut mapping = Self::new(map, Some(KnownFile::new(path, file)?));
        mapping.guard.insert(BusErrorGuard::new(sever)).cover(Some(&mapping.map));
        mapping.reserved_words.store(words.min(capacity_words) as u64, Relaxed);
        super::close_off(&mapping.map, words * 8);
        Ok(mapping)
    }

    /// Makes the file `words` long, if it can.
    pub(crate) fn add_headroom(&mut self, words: usize) {
        let reserved = self.words().len();
        let Some(known) = self.file.as_ref().filter(|_| words > reserved) else { return };
        let Ok(file) = check_file_size(words as u64 * 8).and_then(|()| known.reopen()) else { return };
        if file.set_len(words as u64 * 8).is_ok() {
            UNSEEN_SPARE_BYTES.store(super::room_around(&file).spare_bytes() / 2, Relaxed);
            self.tail = Some(Arc::new(Tail { file: known.clone(), reserved_words: (reserved as u64).into() }));
            self.holes_end = words;
        }
    }

    /// Has the file be found at `path` from now on.
    pub(crate) fn will_move_to(&mut self, path: PathBuf) -> io::Result<()> {
        let in_tail = self.tail.as_mut().and_then(Arc::get_mut).map(|tail| &mut tail.file);
        self.file.iter_mut().chain(in_tail).try_for_each(|file| file.move_to(path.clone()))
    }

    /// `None` if the file has no headroom.
    pub(crate) fn tail(&self) -> Option<&Arc<Tail>> {
        self.tail.as_ref()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.map.len() / 8
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, covers the reserved words,
        // and is only ever accessed through atomics.
        unsafe { slice::from_raw_parts(self.start, handoff::observe(&self.reserved_words) as usize) }
    }

    pub(crate) fn select(&mut self, words: Range<usize>) {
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
        self.file.is_none().then(|| unsafe { slice::from_raw_parts(self.start, self.capacity()) })
    }

    /// Reserves the first `words`, within the capacity. Several threads may do so at once.
    /// Returns how many words this call added.
    pub(crate) fn reserve(&self, words: usize) -> io::Result<usize> {
        if words > self.capacity() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let reserved = self.words().len();
        if words > reserved {
            let added = bytes(&(reserved..words));
            let file = self.ask_for(added.len(), words, 0)?;
            if let Some(file) = &file {
                super::reserve_space(file, added.start as u64, added.end as u64)?;
            }
            self.fault_in(slice::from_ref(&(reserved..words)), words, file.is_some())?;
        }
        Ok(self.hand_out(words))
    }

    /// Returns how many of the first `words` had not been handed out.
    fn hand_out(&self, words: usize) -> usize {
        self.tail.iter().for_each(|tail| _ = tail.reserved_words.fetch_max(words as u64, Relaxed));
        let mut reserved = self.words().len();
        while reserved < words && !handoff::publish_if(&self.reserved_words, reserved as u64, words as u64) {
            reserved = self.reserved_words.load(Relaxed) as usize;
        }
        words.saturating_sub(reserved)
    }

    /// Reserves the first `words`. A file's mapping doubles to hold them, up to `most_words`, and
    /// can move. Anonymous memory never moves.
    pub(crate) fn grow(&mut self, words: usize, most_words: usize) -> io::Result<()> {
        let added = self.words().len().min(words)..words;
        self.reserve_pieces(&[added], words, most_words)
    }

    /// Does as [`Self::grow`], but reserves only these `pieces`, which nothing has been stored in.
    /// The caller must keep off the holes between them, until it has reserved those too.
    pub(crate) fn reserve_pieces(
        &mut self,
        pieces: &[Range<usize>],
        words: usize,
        most_words: usize,
    ) -> io::Result<()> {
        let before = self.words().len();
        let held = if words > before { before as u64 * 8 } else { 0 };
        let file = self.ask_for(pieces.iter().map(|piece| piece.len() * 8).sum(), words, held)?;
        if self.file.is_some() && words > self.capacity() {
            self.lengthen(file.as_deref(), (self.capacity() * 2).min(most_words).max(words))?;
        }
        // The first pieces are single pages, for which it makes no difference.
        let is_in_memory = before > 0 && file.as_deref().is_some_and(super::is_in_memory);
        if let Some(file) = &file {
            if before == 0 && words > self.holes_end {
                file.set_len(words as u64 * 8)?;
                self.holes_end = words;
            }
            let mut filled = pieces.iter().map(|piece| super::fill(file, bytes(piece), is_in_memory));
            if let Err(error) = filled.try_for_each(|it| it).and_then(|()| super::room_around(file).allow_growth(0, 0))
            {
                pieces.iter().for_each(|piece| super::give_back(file, bytes(piece)));
                return Err(error);
            }
        }
        if is_in_memory {
            super::open_up(&self.map, words * 8)?;
            pieces.iter().for_each(|piece| super::populate_in_memory(&self.map, bytes(piece)));
        } else {
            self.fault_in(pieces, words, file.is_some())?;
        }
        self.hand_out(words);
        Ok(())
    }

    /// Checks that the file may take `more` bytes and be `words` long. Returns it, unless there is
    /// none, or the bytes have to come from its headroom.
    fn ask_for(&self, more: usize, words: usize, held: u64) -> io::Result<Option<Reopened>> {
        let Some(known) = &self.file else { return Ok(None) };
        let (file, room) = match known.reopen() {
            Ok(file) => {
                check_file_size(words as u64 * 8)?;
                let room = super::room_around(&file);
                (Some(file), Some(room))
            }
            Err(error) if words <= self.holes_end && super::can_use_headroom(&error) => (None, known.room_above()),
            Err(error) => return Err(error),
        };
        if let Some(room) = room {
            UNSEEN_SPARE_BYTES.store(room.spare_bytes() / 2, Relaxed);
            return room.allow_growth(held, more as u64).map(|()| file);
        }
        let taken = UNSEEN_SPARE_BYTES.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(more as u64));
        taken.map(|_| None).map_err(|_| io::ErrorKind::StorageFull.into())
    }

    /// Opens up the first `words`, and faults each piece in with one call, which is cheaper than a fault
    /// for each page. That also reserves it, and fails where a store would raise SIGBUS.
    fn fault_in(&self, pieces: &[Range<usize>], words: usize, has_space: bool) -> io::Result<()> {
        let populate = |piece| super::populate(&self.map, bytes(piece), self.tail.is_some());
        if self.file.is_none() {
            pieces.iter().for_each(|piece| _ = populate(piece));
            return Ok(());
        }
        super::open_up(&self.map, words * 8)?;
        match pieces.iter().try_for_each(populate) {
            Err(error) if has_space && error.kind() != io::ErrorKind::StorageFull => Ok(()),
            populated => populated,
        }
    }

    fn lengthen(&mut self, file: Option<&File>, capacity: usize) -> io::Result<()> {
        self.guard.iter().for_each(|guard| guard.cover(None));
        let lengthened = super::lengthen(&mut self.map, file, capacity * 8);
        self.guard.iter().for_each(|guard| guard.cover(Some(&self.map)));
        let first = self.selected.addr().wrapping_sub(self.start.addr()) / 8;
        self.start = self.map.as_ptr().cast();
        self.select(first..first + self.selected.len());
        super::close_off(&self.map, self.words().len() * 8);
        lengthened
    }
}
