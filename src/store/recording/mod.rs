//! A recording: its folder or its anonymous memory, its rings, and its budget.
//!
//! A recording is never freed, so that threads can go on writing while the process exits.

mod admission;
mod description;
mod detached_slots;
mod folder;
mod headroom;
mod location;
mod names_file;
mod ring;
mod ring_memory;
mod space;
mod start;

use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use steptrace_format::layout::{Anchor, ProcessHeader};
use steptrace_format::memory::store_all;
use steptrace_format::reader::{self, Original};
use steptrace_format::word_of;

use self::admission::Refusal;
pub(crate) use self::description::described;
use self::headroom::Headroom;
use self::location::Location;
use self::names_file::NamesFile;
pub(crate) use self::ring::{OwnedRing, RingWriter};
use self::space::{Space, TableFile};
use crate::os::{Published, clock};
use crate::store::family::Family;
use crate::store::names;
use crate::store::settings::Settings;

pub(crate) struct Recording {
    id: u64,
    settings: Settings,
    started: Anchor,
    /// In a fork, the recording of its oldest ancestor that has one in files.
    founder: Option<&'static Self>,
    family: Option<&'static Family>,
    /// In a fork that got no files.
    refusal: Option<Refusal>,
    /// `None` in anonymous memory.
    location: Option<Location>,
    process: TableFile,
    names: Option<NamesFile>,
    space: Space,
    headroom: Headroom,
    /// The newest ring. Each links to the one before it.
    rings: Published<ring::Ring>,
    next_ring_number: AtomicU32,
    /// At least the number of rings without a thread.
    free_rings: CachePadded<AtomicU64>,
    slots_full: CachePadded<std::sync::atomic::AtomicBool>,
}

impl Recording {
    /// Does what only the thread whose recording was chosen does, once it is open.
    pub(crate) fn finish_starting(&self) {
        self.start_headroom();
        self.join_family();
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn started_ns(&self) -> u64 {
        self.started.monotonic_ns
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The folder with the mapped files, which is where the tool reads a running process.
    pub(crate) fn folder(&self) -> Option<&Path> {
        self.location.as_ref().map(Location::live)
    }

    /// The folder in the data folder. It is [`Self::folder`], or points to it.
    pub(crate) fn home(&self) -> Option<&Path> {
        self.location.as_ref().map(Location::home)
    }

    fn add_to_header(&self, word: usize, count: u64) {
        if let Some(word) = self.process.words().get(word) {
            word.fetch_add(count, Relaxed);
        }
    }

    /// Counts events that no ring can count.
    pub(crate) fn count_dropped(&self, events: u64) {
        match &self.refusal {
            Some(refusal) => refusal.count_dropped(events),
            None => self.add_to_header(word_of!(ProcessHeader, dropped), events),
        }
    }

    pub(crate) fn mark_exited(&self) {
        store_all(self.process.words(), word_of!(ProcessHeader, exited), &clock::anchor().words());
    }

    /// Lets go of the recording in a forked child.
    pub(crate) fn abandon(&self) {
        names::stop_mirror();
        self.location.iter().for_each(Location::abandon);
    }

    pub(crate) fn ring_count(&self) -> usize {
        self.all_rings().count()
    }
}

impl Original for Recording {
    fn rings(&self, since_ns: u64) -> impl Iterator<Item = Option<Vec<u64>>> {
        self.all_rings().map(move |ring| ring.copy(self, since_ns))
    }

    fn process(&self, rings: usize) -> Vec<u64> {
        reader::copy_process(self.process.words(), self.process.words().len(), rings, clock::anchor())
    }

    /// The file, or the table itself for a recording in memory.
    fn names(&self) -> Vec<u64> {
        let used = self.names_words();
        let words = self.names.as_ref().map_or(names::table().entries, |names| names.file.words());
        words.iter().take(used).map(|word| word.load(Relaxed)).collect()
    }
}
