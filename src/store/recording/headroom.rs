//! Keeping a way to grow for a process that may lock itself out of its own files.
//!
//! Root can drop its privileges or call `chroot`, and then cannot open or make a file in its folder.
//! So its files get headroom (see [`Mapping`]) while it still can, and it maps a few **spares**: ring
//! files that are all headroom, for threads that start later. Neither takes any space until it is
//! used, but both make files look long. So each ring gets less than the one before it, a fork gets
//! little or nothing, and a normal exit removes what is left.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use steptrace_format::layout::ProcessHeader;
use steptrace_format::word_of;

use super::Recording;
use super::ring_memory::Seed;
use crate::os::{self, Mapping};
use crate::store::settings::Settings;

const SPARES: usize = 8;
/// Keeps the numbers of other rings the same for root as for anyone.
const FIRST_SPARE_NUMBER: u32 = 1_000_000_000;
const WORDS_PER_MIB: usize = 1 << 17;

/// The default has none.
#[derive(Default)]
pub(super) struct Headroom {
    /// The words of headroom for the first ring. All others are a fraction of it.
    scale: usize,
    /// The spares are made along with the ring that has this number, if not at the start.
    spares_with_ring: Option<u32>,
    /// Nobody waits for these locks.
    spares: [Mutex<Option<Mapping>>; SPARES],
    /// How many rings have got some.
    rings: AtomicUsize,
    session: u32,
}

impl Headroom {
    pub(super) fn plan(settings: &Settings, parent: Option<&Recording>) -> Self {
        /// A server forks its lasting workers first, and can go on to fork without end.
        const FORKS_WITH_ANY: u64 = 32;
        const FORKS_THAT_MAY_BE_DAEMONS: u64 = 2;
        if !os::can_lock_itself_out() {
            return Self::default();
        }
        let scale = (settings.budget / 8 / 16).min(32 * WORDS_PER_MIB as u64) as usize;
        let whole = Self { scale, session: os::session(), ..Self::default() };
        let Some(parent) = parent else { return whole };
        let forks = parent.process.words().get(word_of!(ProcessHeader, root_forks));
        match forks.map_or(u64::MAX, |forks| forks.fetch_add(1, Relaxed)) {
            // A daemon takes its parent's place, in a session of its own.
            ..FORKS_THAT_MAY_BE_DAEMONS if whole.session != parent.headroom.session => whole,
            ..FORKS_WITH_ANY => Self { scale: scale / 8, spares_with_ring: Some(1), ..whole },
            _ => Self { scale: 0, ..whole },
        }
    }

    /// Gives `process` or `names` its headroom.
    pub(super) fn add_to_table(&self, mut table: Mapping) -> Mapping {
        table.add_headroom((self.scale / 4).min(table.capacity()));
        table
    }

    /// Three quarters of what the ring before it got, or the same once that is little.
    fn words_for_ring(&self, index: usize) -> usize {
        const RINGS_WITH_ANY: usize = 128;
        let words = (0..index.min(12)).fold(self.scale, |words, _| words / 4 * 3);
        if index < RINGS_WITH_ANY { words } else { 0 }
    }
}

impl Recording {
    fn add_ring_headroom(&self, ring: &mut Mapping, index: usize) {
        let (geometry, words) = (self.geometry(), self.headroom.words_for_ring(index));
        let blocks = (words as u64 / geometry.block_words).min(self.most_blocks());
        if blocks >= Seed::BLOCKS {
            ring.add_headroom(geometry.block_at(blocks));
        }
    }

    /// Gives headroom to the file of a new ring.
    pub(super) fn prepare_ring(&self, number: u32, ring: &mut Mapping) {
        self.add_ring_headroom(ring, self.headroom.rings.fetch_add(1, Relaxed));
        if self.headroom.spares_with_ring == Some(number) {
            self.make_spares();
        }
    }

    /// Makes the spares of a process that is to have them from its start.
    pub(super) fn start_headroom(&self) {
        if self.headroom.scale > 0 && self.headroom.spares_with_ring.is_none() {
            self.make_spares();
        }
    }

    fn numbered_spares(&self) -> impl Iterator<Item = (u32, std::sync::MutexGuard<'_, Option<Mapping>>)> {
        (FIRST_SPARE_NUMBER..).zip(&self.headroom.spares).filter_map(|(number, it)| Some((number, it.try_lock().ok()?)))
    }

    fn make_spares(&self) {
        let words = Seed::of(&self.geometry()).words();
        for (number, mut spare) in self.numbered_spares() {
            let Some(path) = self.ring_path(number).filter(|path| os::has_inodes_to_spare(path)) else { return };
            let Ok(mut ring) = Mapping::create(path, words) else { return };
            self.add_ring_headroom(&mut ring, 1 + (number - FIRST_SPARE_NUMBER) as usize);
            *spare = Some(ring);
        }
    }

    /// Plants a seed in the largest spare that is left, and returns it with its number.
    pub(super) fn plant_spare(&self, seed: &Seed) -> Option<io::Result<(u32, Mapping)>> {
        let (number, mut spare) = self.numbered_spares().find(|(_, spare)| spare.is_some())?;
        match seed.plant(spare.as_mut()?) {
            Ok(()) => Some(Ok((number, spare.take()?))),
            Err(error) => Some(Err(error)),
        }
    }

    /// Removes the unused spares and the headroom of a process that exits, if it still may.
    pub(crate) fn trim(&self) {
        self.report_severing();
        if self.headroom.scale == 0 {
            return;
        }
        for (number, mut spare) in self.numbered_spares() {
            // After `chroot`, the path can be another file's.
            if spare.as_ref().and_then(Mapping::tail).is_some_and(|tail| !tail.is_in_reach()) {
                continue;
            }
            spare.take().and_then(|_| self.ring_path(number)).inspect(|path| _ = std::fs::remove_file(path));
        }
        let tables = self.names.iter().map(|names| &names.file).chain([&self.process]).filter_map(|table| table.tail());
        let tails = tables.chain(self.all_rings().filter_map(|ring| ring.tail()));
        self.space.frozen(|| tails.for_each(|tail| tail.cut()));
    }
}
