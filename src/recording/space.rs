//! The process's budget, and the files that many threads grow within it.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

use crate::sys::{self, Mapping};

/// How much of the budget may be in use after a request. The rest is kept for more urgent ones.
#[derive(Clone, Copy)]
pub(super) enum Share {
    /// More blocks for a ring that could wrap instead.
    Growth = 12,
    /// The first ring of a thread.
    NewRing = 15,
    /// Names and slots, without which events are lost whole.
    Tables = 16,
}

/// Says what an error means here. Its own text would allocate.
struct Cause<'a>(&'a io::Error);

impl fmt::Display for Cause<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.kind(), self.0.raw_os_error()) {
            (io::ErrorKind::NotFound, _) => formatter.write_str("its files have been moved or removed"),
            (io::ErrorKind::StorageFull, _) => formatter.write_str("its file system is nearly full"),
            #[cfg(unix)]
            (_, Some(libc::EMFILE | libc::ENFILE)) => formatter.write_str("too many open files"),
            (kind, Some(code)) => write!(formatter, "{kind}, os error {code}"),
            (kind, None) => kind.fmt(formatter),
        }
    }
}

pub(super) struct Space {
    budget_words: u64,
    used_words: AtomicU64,
    may_warn: AtomicBool,
}

impl Space {
    pub(super) fn new(budget_bytes: u64, used_words: usize) -> Self {
        Self { budget_words: budget_bytes / 8, used_words: (used_words as u64).into(), may_warn: false.into() }
    }

    /// How many words a request of this kind could get.
    pub(super) fn available(&self, share: Share) -> usize {
        (self.budget_words / 16 * share as u64).saturating_sub(self.used_words.load(Relaxed)) as usize
    }

    /// Charges `words` to the budget and calls `reserve`. Refunds them if it fails.
    pub(super) fn spend<T>(&self, words: usize, share: Share, reserve: impl FnOnce() -> io::Result<T>) -> Option<T> {
        let (words, limit) = (words as u64, self.budget_words / 16 * share as u64);
        self.used_words.fetch_update(Relaxed, Relaxed, |used| Some(used + words).filter(|&used| used <= limit)).ok()?;
        let failed = |error: &io::Error| {
            self.used_words.fetch_sub(words, Relaxed);
            self.warn_once(format_args!("cannot get more space for the recording ({})", Cause(error)));
        };
        reserve().inspect_err(failed).ok()
    }

    /// Until this is called, the caller reports failures itself.
    pub(super) fn allow_warning(&self) {
        self.may_warn.store(true, Relaxed);
    }

    pub(super) fn warn_once(&self, cause: fmt::Arguments<'_>) {
        if self.may_warn.load(Relaxed) && self.may_warn.swap(false, Relaxed) {
            sys::warn(format_args!("{cause}; the events that are lost will be counted"));
        }
    }
}

/// A mapping that never moves, and that any thread can reserve more of.
pub(super) struct Region {
    mapping: Mapping,
    /// Requests to refuse before the next attempt, so that a full disk costs few system calls.
    refusals_left: AtomicU32,
}

impl Region {
    const PAGE_WORDS: usize = 512;
    const REFUSALS: u32 = 4096;

    pub(super) fn new(mapping: Mapping) -> Self {
        Self { mapping, refusals_left: AtomicU32::new(0) }
    }

    #[inline]
    pub(super) fn words(&self) -> &[AtomicU64] {
        self.mapping.words()
    }

    /// The region's words, at least `words` of them.
    pub(super) fn reserve(&self, words: usize, space: &Space) -> Option<&[AtomicU64]> {
        let reserved = self.words().len();
        if words <= reserved {
            return Some(self.words());
        }
        if self.refusals_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return None;
        }
        let _errno = sys::KeepErrno::new();
        let generous = words.max(reserved + reserved / 8).next_multiple_of(Self::PAGE_WORDS);
        let target = generous.min(self.mapping.capacity()).max(words);
        let mut added = 0;
        let reserve = || self.mapping.reserve(target).map(|words| added = words);
        if space.spend(target - reserved, Share::Tables, reserve).is_none() {
            self.refusals_left.store(Self::REFUSALS, Relaxed);
            return None;
        }
        // Another thread may have paid for the same words.
        space.used_words.fetch_sub((target - reserved - added) as u64, Relaxed);
        Some(self.words())
    }
}
