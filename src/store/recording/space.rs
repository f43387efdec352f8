//! The process's budget, and the files that many threads grow within it.
//!
//! A **share** is how much of the budget a kind of request may use. A **shortage** is why a request was refused, which
//! the recording notes so that a reader can say why events were dropped.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

use steptrace_format::layout::ProcessHeader;
use steptrace_format::shortage::Shortage;
use steptrace_format::{handoff, word_of};

use super::Recording;
use crate::os::{self, Mapping, Tail};
use crate::store::family::{self, Family};

/// How many thirty-seconds of the budget may be in use after a request. The rest is kept for more
/// urgent ones.
#[derive(Clone, Copy)]
pub(super) enum Share {
    /// More blocks for a ring that has its window.
    Growth = 24,
    /// Blocks up to a ring's window, so that a thread has one however late it gets busy.
    Window = 30,
    /// The first pages of a thread's ring.
    NewRing = 31,
    /// Names and slots, without which events are lost whole.
    Tables = 32,
}

pub(super) fn shortage_of(error: &io::Error) -> Shortage {
    match (error.kind(), error.raw_os_error()) {
        (io::ErrorKind::NotFound, _) => Shortage::Files,
        (io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded, _) => Shortage::FileSystem,
        (io::ErrorKind::PermissionDenied, _) => Shortage::Permission,
        #[cfg(unix)]
        (_, Some(libc::EMFILE | libc::ENFILE)) => Shortage::Descriptors,
        _ => Shortage::System,
    }
}

/// Says what an error means here. Its own text would allocate.
struct ErrorText<'a>(&'a io::Error);

impl fmt::Display for ErrorText<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (shortage_of(self.0), self.0.raw_os_error()) {
            (Shortage::Files, _) => formatter.write_str("its files have been moved or removed"),
            (Shortage::FileSystem, _) => formatter.write_str("its file system is nearly full"),
            (Shortage::Descriptors, _) => formatter.write_str("too many open files"),
            (_, Some(code)) => write!(formatter, "{}, os error {code}", self.0.kind()),
            (_, None) => self.0.kind().fmt(formatter),
        }
    }
}

pub(super) struct Space {
    budget_words: u64,
    used_words: AtomicU64,
    /// [`Self::GROWER`] for each thread that is making or growing a file, or else [`handoff::OWNED`] while none may.
    growers: AtomicU64,
    may_warn: AtomicBool,
    family: Option<&'static Family>,
}

impl Space {
    const GROWER: i64 = 2;

    pub(super) fn new(budget_bytes: u64, used_words: usize, family: Option<&'static Family>) -> Self {
        let (budget_words, used_words) = (budget_bytes / 8, (used_words as u64).into());
        Self { budget_words, used_words, growers: 0.into(), may_warn: false.into(), family }
    }

    /// The words of blocks that a ring gets before any ring gets more.
    pub(super) fn window_words(&self) -> u64 {
        self.budget_words / 100
    }

    fn limit(&self, share: Share) -> u64 {
        self.budget_words / Share::Tables as u64 * share as u64
    }

    /// How many words a request of this kind could get.
    pub(super) fn available(&self, share: Share) -> usize {
        self.limit(share).saturating_sub(self.used_words.load(Relaxed)) as usize
    }

    /// Charges `words` to the budget and calls `reserve`. Refunds them if it fails.
    pub(super) fn spend<T>(
        &self,
        words: usize,
        share: Share,
        reserve: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, Shortage> {
        let words = words as u64;
        let charge = |used| Some(used + words).filter(|&used| used <= self.limit(share));
        self.used_words.fetch_update(Relaxed, Relaxed, charge).map_err(|_| Shortage::Budget)?;
        let reserved = self.unless_frozen(reserve).ok_or(Shortage::System).and_then(|reserved| {
            reserved.map_err(|error| {
                self.warn_once(format_args!("cannot get more space for the recording ({})", ErrorText(&error)));
                shortage_of(&error)
            })
        });
        if reserved.is_err() {
            self.used_words.fetch_sub(words, Relaxed);
        }
        reserved
    }

    fn unless_frozen<T>(&self, grow: impl FnOnce() -> T) -> Option<T> {
        let change = |by: i64| loop {
            let growers = Some(handoff::observe(&self.growers)).filter(|&growers| growers != handoff::OWNED)?;
            if handoff::publish_if(&self.growers, growers, growers.wrapping_add_signed(by)) {
                return Some(());
            }
        };
        change(Self::GROWER)?;
        let grown = grow();
        change(-Self::GROWER);
        Some(grown)
    }

    /// Runs `shrink` while no file grows, or not at all if one is growing. Nobody waits.
    pub(super) fn frozen(&self, shrink: impl FnOnce()) {
        if handoff::acquire(&self.growers) {
            shrink();
            handoff::release(&self.growers);
        }
    }

    /// Until this is called, the caller reports failures itself.
    pub(super) fn allow_warning(&self) {
        self.may_warn.store(true, Relaxed);
    }

    pub(super) fn warn_once(&self, cause: fmt::Arguments<'_>) {
        if self.may_warn.swap(false, Relaxed) {
            family::warn_about_space(self.family, format_args!("{cause}; the events that are lost will be counted"));
        }
    }
}

/// A mapping that never moves, and that any thread can reserve more of.
pub(super) struct TableFile {
    mapping: Mapping,
    /// Requests to refuse before the next attempt, so that a full disk costs few system calls.
    refusals_left: AtomicU32,
    /// The shortage that last kept it from growing, as a set.
    shortage: AtomicU64,
}

impl TableFile {
    const PAGE_WORDS: usize = 512;
    const REFUSALS: u32 = 4096;

    pub(super) fn new(mapping: Mapping) -> Self {
        Self { mapping, refusals_left: AtomicU32::new(0), shortage: AtomicU64::new(0) }
    }

    pub(super) fn will_move_to(&mut self, path: PathBuf) -> io::Result<()> {
        self.mapping.will_move_to(path)
    }

    pub(super) fn tail(&self) -> Option<&Arc<Tail>> {
        self.mapping.tail()
    }

    #[inline]
    pub(super) fn words(&self) -> &[AtomicU64] {
        self.mapping.words()
    }

    /// The file's words, at least `words` of them.
    pub(super) fn reserve(&self, words: usize, space: &Space) -> Option<&[AtomicU64]> {
        let reserved = self.words().len();
        if words <= reserved {
            return Some(self.words());
        }
        if self.refusals_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return None;
        }
        let _host = os::Undisturbed::new();
        let generous = words.max(reserved + reserved / 8).next_multiple_of(Self::PAGE_WORDS);
        let target = generous.min(self.mapping.capacity()).max(words);
        let mut added = 0;
        let reserve = || self.mapping.reserve(target).map(|words| added = words);
        if let Err(shortage) = space.spend(target - reserved, Share::Tables, reserve) {
            self.shortage.store(shortage.bit(), Relaxed);
            self.refusals_left.store(Self::REFUSALS, Relaxed);
            return None;
        }
        // Another thread may have paid for the same words.
        space.used_words.fetch_sub((target - reserved - added) as u64, Relaxed);
        Some(self.words())
    }
}

/// Adds a shortage to those in the header of a `process` file.
pub(super) fn note_shortage_in(process: &[AtomicU64], shortage: Shortage) {
    let set = process.get(word_of!(ProcessHeader, shortages));
    if let Some(set) = set.filter(|set| set.load(Relaxed) & shortage.bit() == 0) {
        set.fetch_or(shortage.bit(), Relaxed);
    }
}

impl Recording {
    /// Notes why an event is dropped, unless that is because its ring has stopped.
    pub(crate) fn note_shortage(&self, shortage: Shortage) {
        note_shortage_in(self.process.words(), shortage);
    }

    /// Tells of a mapping that has been severed from its file, which the signal's handler cannot.
    pub(super) fn report_severing(&self) {
        if self.names.is_some() && os::take_news_of_severing() {
            let _host = os::Undisturbed::new();
            self.note_shortage(Shortage::Severed);
            // It overrules any earlier warning, which promised exact counts.
            os::warn(format_args!(
                "a file of the recording was truncated, or its disk is full or failing; \
                what goes to it from now on is lost, and not counted"
            ));
        }
    }

    /// Notes why an event's call site has no place in the name table.
    pub(crate) fn note_shortage_of_names(&self) {
        let refused = self.names.iter().flat_map(|names| Shortage::all_in(names.file.shortage.load(Relaxed))).next();
        self.note_shortage(refused.unwrap_or(Shortage::Names));
    }
}
