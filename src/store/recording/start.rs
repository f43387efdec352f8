//! Making a recording, in two parts so that no thread has to wait for another.
//!
//! Each thread whose first event finds no recording **prepares** one, in a hidden folder. One of those
//! is chosen, and the others are discarded. Then every one of the threads **opens** the chosen one.

use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;
use steptrace_format::layout::{Anchor, NAMES_FILE, PROCESS_FILE, ProcessHeader};
use steptrace_format::memory::store_all;
use steptrace_format::slot;

use super::headroom::Headroom;
use super::location::Location;
use super::names_file::NamesFile;
use super::space::{Space, TableFile};
use super::{Recording, description, folder};
use crate::os::{Mapping, Published, clock};
use crate::store::family::Family;
use crate::store::settings::Settings;

const PROCESS_WORDS: usize = ProcessHeader::SLOTS_AT + ProcessHeader::MAX_SLOTS * slot::WORDS;

impl Recording {
    fn new(id: u64, settings: Settings, family: Option<&'static Family>, started: Anchor, process: Mapping) -> Self {
        Self {
            id,
            space: Space::new(settings.budget, process.words().len(), family),
            family,
            settings,
            started,
            founder: None,
            refusal: None,
            location: None,
            process: TableFile::new(process),
            names: None,
            headroom: Headroom::default(),
            rings: Published::new(),
            next_ring_number: AtomicU32::new(0),
            free_rings: CachePadded::<AtomicU64>::default(),
            slots_full: CachePadded::default(),
        }
    }

    /// A recording that only this process can read.
    pub(crate) fn in_memory(settings: Settings) -> io::Result<Self> {
        let (id, started) = (description::random_id(), clock::anchor());
        let process = Mapping::anonymous(PROCESS_WORDS)?;
        process.reserve(ProcessHeader::SLOTS_AT)?;
        store_all(process.words(), 0, &description::process_start(id, started, &settings, [None; 2], None));
        Ok(Self::new(id, settings, None, started, process))
    }

    /// Makes a recording's files, in a hidden folder within the absolute `settings.dir`.
    pub(super) fn prepare_files(
        settings: &Settings,
        parent: Option<&Self>,
        family: Option<&'static Family>,
    ) -> io::Result<Self> {
        let (id, started) = (description::random_id(), clock::anchor());
        let parent_id = parent.and_then(|parent| parent.location.as_ref().map(|_| parent.id));
        let relatives = [parent_id, family.map(Family::id)];
        let describe = |storage: Option<&str>| description::process_start(id, started, settings, relatives, storage);
        let location = Location::create_hidden(&settings.dir, &folder::name(&description::program(), id), describe)?;
        let headroom = Headroom::plan(settings, parent);
        let map = |name, words| Ok(headroom.add_to_table(Mapping::adopt(location.hidden().join(name), words)?));
        let mapped = map(PROCESS_FILE, PROCESS_WORDS)
            .and_then(|process| Ok((process, map(NAMES_FILE, steptrace_format::names::MAX_WORDS)?)));
        let (process, names) = mapped.inspect_err(|_: &io::Error| location.remove())?;
        let names = Some(NamesFile::new(TableFile::new(names), description::is_fork(settings)));
        let mut recording = Self { names, headroom, ..Self::new(id, settings.clone(), family, started, process) };
        let moved = recording.prepare_names().and_then(|()| {
            recording.process.will_move_to(location.live().join(PROCESS_FILE))?;
            recording.names.iter_mut().try_for_each(|names| names.file.will_move_to(location.live().join(NAMES_FILE)))
        });
        moved.inspect_err(|_| location.remove())?;
        Ok(Self { location: Some(location), ..recording })
    }

    /// Removes a recording that was prepared and not chosen.
    pub(crate) fn discard(self) {
        self.location.iter().for_each(Location::remove);
    }

    /// Makes the chosen recording ready for events. Any number of threads may do so at once.
    pub(crate) fn open(&'static self) {
        let Some(location) = &self.location else { return };
        self.space.allow_warning();
        if let Err(error) = location.reveal() {
            self.space.warn_once(format_args!("cannot name {}: {error}", location.home().display()));
        }
        self.start_names();
    }
}
