//! A recording's copy of the name table.
//!
//! A forked child has inherited its parent's table, and most children use little of it. So a child's
//! events take the general path, which puts each inherited name in the file at its first use. The hot
//! path cannot ask what is there. A child that goes on recording therefore copies the rest, a little
//! with each event, once its events have taken as much space as that will.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::layout::{StepState, ThreadState};
use steptrace_format::memory::cells;
use steptrace_format::names::{Mirror, Packer, UNIT_WORDS};
use steptrace_format::{attribute, handoff};

use super::Recording;
use super::space::TableFile;
use crate::os;
use crate::store::names;

/// The least that a span takes in a ring.
const SPAN_WORDS: usize = 2;
/// How much of the inherited table one event copies, which bounds its pause.
const COPIED_AT_ONCE: usize = 512;

pub(super) struct NamesFile {
    pub(super) file: TableFile,
    inherited: Option<Inherited>,
}

/// The part of the table that a forked child began with, and how much of it is in the packed file.
struct Inherited {
    words: usize,
    kept: Box<[AtomicU64]>,
    allotted: AtomicU64,
    events: AtomicU64,
    /// Every entry before this word is in the file.
    copied_to: AtomicU64,
}

impl NamesFile {
    pub(super) fn new(file: TableFile, is_fork: bool) -> Self {
        let inherited = is_fork.then(|| {
            let words = names::table().used();
            let kept = (0..(words / UNIT_WORDS).div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
            Inherited { words, kept, allotted: 0.into(), events: 0.into(), copied_to: (UNIT_WORDS as u64).into() }
        });
        Self { file, inherited }
    }
}

impl Mirror for Recording {
    fn reserve(&self, place: Range<usize>) -> Option<()> {
        let end = self.packer().map_or(place.end, |packer| packer.used() + place.len() + UNIT_WORDS);
        self.reserve_names(end).map(drop)
    }

    fn keep(&self, place: Range<usize>) -> Option<()> {
        match self.packer() {
            Some(packer) => packer.keep_all(place).map(drop),
            None => names::table().copy_to(place.clone(), self.reserve_names(place.end)?),
        }
    }
}

impl Recording {
    fn reserve_names(&self, words: usize) -> Option<&[AtomicU64]> {
        self.names.as_ref()?.file.reserve(words, &self.space)
    }

    fn inherited(&self) -> Option<&Inherited> {
        self.names.as_ref()?.inherited.as_ref()
    }

    pub(super) fn is_fork(&self) -> bool {
        self.inherited().is_some()
    }

    #[allow(clippy::type_complexity, reason = "a closure's type has no name")]
    fn packer<'a>(&'a self) -> Option<Packer<'a, AtomicU64, impl Fn(usize) -> Option<&'a [AtomicU64]>>> {
        let Inherited { kept, allotted, .. } = self.inherited()?;
        Some(Packer { table: names::table(), kept, allotted, reserve: |words| self.reserve_names(words) })
    }

    /// Makes room for what [`Self::start_names`] will copy.
    pub(super) fn prepare_names(&self) -> io::Result<()> {
        let no_room = || io::Error::new(io::ErrorKind::StorageFull, "there is no room for the name table");
        self.reserve_names(self.names_words()).map(drop).ok_or_else(no_room)
    }

    /// Keeps new names in the file from now on. Several threads may call this at once.
    pub(super) fn start_names(&'static self) {
        names::start_mirror(self, self.inherited().map_or(0, |inherited| inherited.words), self.settings.budget);
    }

    /// Whether an event may use any id without a call to [`Self::keep_names`].
    #[inline]
    pub(crate) fn has_all_names(&self) -> bool {
        self.inherited().is_none_or(|inherited| handoff::observe(&inherited.copied_to) >= inherited.words as u64)
    }

    /// Puts what a record is about to use in the file: its site, or 0, and the texts of its attributes.
    pub(crate) fn keep_names(&self, site: u32, attributes: &mut [u64]) -> Option<()> {
        let Some((inherited, packer)) = self.inherited().zip(self.packer()).filter(|_| !self.has_all_names()) else {
            return Some(());
        };
        let _host = os::Undisturbed::new();
        attribute::text_ids(cells(attributes)).chain([site]).try_for_each(|id| packer.keep(id))?;
        if inherited.events.fetch_add(1, Relaxed) >= (inherited.words.max(COPIED_AT_ONCE) / SPAN_WORDS) as u64 {
            let from = handoff::observe(&inherited.copied_to);
            if let Some(to) = packer.keep_all(from as usize..inherited.words.min(from as usize + COPIED_AT_ONCE)) {
                handoff::publish_if(&inherited.copied_to, from, to as u64);
            }
        }
        Some(())
    }

    /// Does the same for a thread and its step. A name that finds no room decodes as unknown.
    #[inline]
    pub(crate) fn keep_context_names(&self, thread: &ThreadState, step: &StepState) {
        if let Some(packer) = self.packer() {
            let _host = os::Undisturbed::new();
            [thread.name, thread.device, step.session].into_iter().for_each(|id| _ = packer.keep(id));
        }
    }

    /// How many words of the file are in use.
    pub(crate) fn names_words(&self) -> usize {
        self.packer().map_or_else(|| names::table().used(), |packer| packer.used())
    }
}
