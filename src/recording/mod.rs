//! A recording: its folder or its anonymous memory, its rings, and its budget.
//!
//! A recording is never freed, so that threads can go on writing while the process exits.

mod description;
mod detached_slots;
mod folder;
mod headroom;
mod location;
mod ring;
mod ring_memory;
mod space;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use steptrace_format::layout::{Anchor, NAMES_FILE, PROCESS_FILE, ProcessHeader};
use steptrace_format::memory::store_all;
use steptrace_format::reader::{self, Image};
use steptrace_format::{names, slot, word_of};

use self::headroom::Headroom;
use self::location::Location;
pub(crate) use self::ring::{OwnedRing, RingWriter};
use self::space::{Region, Space};
use crate::published::Published;
use crate::settings::{Builder, Error};
use crate::sys::Mapping;
use crate::{clock, name};

const PROCESS_WORDS: usize = ProcessHeader::SLOTS_AT + ProcessHeader::MAX_SLOTS * slot::WORDS;

pub(crate) struct Recording {
    id: u64,
    settings: Builder,
    started: Anchor,
    /// `None` in anonymous memory.
    location: Option<Location>,
    process: Region,
    names: Option<Region>,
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
    /// Creates a recording's folder, and mirrors the name table into it.
    pub(crate) fn in_files(mut settings: Builder, parent: Option<&Self>) -> Result<&'static Self, Error> {
        // The host may change its directory later.
        settings.dir = std::path::absolute(&settings.dir).map_err(|error| Error::io(&settings.dir, error))?;
        let (id, started, dir) = (description::random_id(), clock::anchor(), settings.dir.clone());
        let fail = |error| Error::io(&dir, error);
        let headroom = Headroom::plan(&settings, parent);
        let parent = parent.map(|parent| parent.id);
        let describe = |storage: Option<&str>| description::process_start(id, started, &settings, parent, storage);
        let location = Location::create(&dir, &folder::name(&description::program(), id), describe).map_err(fail)?;
        let regions = (|| {
            let process = Mapping::adopt(location.live().join(PROCESS_FILE), PROCESS_WORDS)?;
            let names = Mapping::adopt(location.live().join(NAMES_FILE), names::MAX_WORDS)?;
            Ok([process, names].map(|table| Region::new(headroom.add_to_table(table))))
        })();
        let [process, names] = regions.inspect_err(|_| location.remove()).map_err(fail)?;
        let recording = Self::leak(id, settings, started, Some(location), process, Some(names), headroom);
        if name::start_mirror(recording, recording.settings.budget).is_none() {
            recording.location.iter().for_each(Location::remove);
            return Err(fail(io::Error::other("there is no room for the name table")));
        }
        recording.start_headroom();
        recording.space.allow_warning();
        Ok(recording)
    }

    /// A recording that only this process can read.
    pub(crate) fn in_memory(settings: Builder) -> io::Result<&'static Self> {
        let (id, started) = (description::random_id(), clock::anchor());
        let process = Mapping::anonymous(PROCESS_WORDS)?;
        process.reserve(ProcessHeader::SLOTS_AT)?;
        store_all(process.words(), 0, &description::process_start(id, started, &settings, None, None));
        Ok(Self::leak(id, settings, started, None, Region::new(process), None, Headroom::default()))
    }

    fn leak(
        id: u64,
        settings: Builder,
        started: Anchor,
        location: Option<Location>,
        process: Region,
        names: Option<Region>,
        headroom: Headroom,
    ) -> &'static Self {
        Box::leak(Box::new(Self {
            id,
            space: Space::new(settings.budget, process.words().len()),
            settings,
            started,
            location,
            process,
            names,
            headroom,
            rings: Published::new(),
            next_ring_number: AtomicU32::new(0),
            free_rings: CachePadded::default(),
            slots_full: CachePadded::default(),
        }))
    }

    pub(crate) fn settings(&self) -> &Builder {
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

    pub(crate) fn reserve_names(&self, words: usize) -> Option<&[AtomicU64]> {
        self.names.as_ref()?.reserve(words, &self.space)
    }

    fn add_to_header(&self, word: usize, count: u64) {
        if let Some(word) = self.process.words().get(word) {
            word.fetch_add(count, Relaxed);
        }
    }

    /// Counts events that no ring can count.
    pub(crate) fn count_dropped(&self, events: u64) {
        self.add_to_header(word_of!(ProcessHeader, dropped), events);
    }

    pub(crate) fn mark_exited(&self) {
        store_all(self.process.words(), word_of!(ProcessHeader, exited), &clock::anchor().words());
    }

    /// Lets go of the recording in a forked child.
    pub(crate) fn abandon(&self) {
        self.location.iter().for_each(Location::abandon);
    }

    pub(crate) fn ring_count(&self) -> usize {
        self.all_rings().count()
    }

    /// Copies what each ring has recorded since `since_ns` on the monotonic clock, in whole blocks.
    pub(crate) fn copy_rings(&self, since_ns: u64) -> impl Iterator<Item = Vec<u64>> {
        self.all_rings().filter_map(move |ring| ring.copy(self, since_ns))
    }

    /// Copies the `process` file, after this many rings have been copied.
    pub(crate) fn copy_process(&self, rings: usize) -> Vec<u64> {
        reader::copy_process(self.process.words(), self.process.words().len(), rings, clock::anchor())
    }

    pub(crate) fn image(&self, since_ns: u64) -> Image {
        let rings: Vec<_> = self.copy_rings(since_ns).collect();
        Image { process: self.copy_process(rings.len()), rings, names: name::copy_table() }
    }
}
