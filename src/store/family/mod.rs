//! A process and its forks, which share one budget for the recordings of those that have ended, and one
//! [`ledger`] of captures.
//!
//! The **family** is some memory that the first process maps before it can fork, and that all
//! its forks inherit. A fork that starts to record first makes room: it notes which others have ended,
//! and **recycles** the oldest while they are over the budget. If only those remain that must be kept,
//! the fork is **refused**: it has no folder, and its events are counted in another's header.

pub(crate) mod ledger;
mod queue;

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, RandomState};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_folder::Life;
use steptrace_format::forks::NEWEST_KEPT;
use steptrace_format::layout::ForkLoss;

use self::queue::{Entry, Queue};
use crate::os;

/// What a fork with a few events takes.
const SMALLEST_FORK_BYTES: u64 = 48 << 10;
/// How many forks that were running each new one looks at. With more than one, the ended never pile up.
const LOOKS_AT_RUNNING: u64 = 3;
/// How many forks that had to be kept a new one looks at again before it gives up.
const LOOKS_AT_SPARED: u64 = 8;

/// How many forks can hold the rank that they inherited, one after the other, from a process that is only an agent.
const HOLDERS_OF_INHERITED_RANK: u64 = 8;
/// A folder and four files.
const INODES_PER_FORK: u64 = 5;

#[repr(C)]
pub(crate) struct Family {
    id: AtomicU64,
    /// One more than the rank in the first process's environment, or 0.
    rank: AtomicU64,
    /// How many processes have taken part under that rank.
    holders: AtomicU64,
    has_warned: AtomicU64,
    /// A hash of where its forks' folders are, or 0 before the first.
    place: AtomicU64,
    /// How many forks have asked for room.
    forks: AtomicU64,
    /// The recording of the latest fork that got one, or 0.
    latest: AtomicU64,
    running: Queue,
    /// Oldest first.
    ended: Queue,
    /// Those that could not be recycled when it was their turn.
    spared: Queue,
    ledger: ledger::Memory,
}

impl Family {
    /// Maps a family without forks, for ever.
    pub(crate) fn new(rank: Option<u64>) -> Option<&'static Self> {
        let words = os::words_shared_with_forks(size_of::<Self>() / 8).ok()?;
        // SAFETY: a family is made of as many atomic words as these.
        let family: &Self = unsafe { &*words.as_ptr().cast() };
        family.id.store(RandomState::new().hash_one((std::process::id(), os::monotonic_ns())), Relaxed);
        family.rank.store(rank.map_or(0, |rank| rank.saturating_add(1)), Relaxed);
        os::map_marker(&steptrace_folder::family::marker_name(family.id()));
        Some(family)
    }

    pub(crate) fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// Whether a process that begins to take part holds its rank. The request handlers of a server under a
    /// launcher all inherit one, and do not.
    pub(crate) fn claim_rank(&self, rank: u64, is_fork: bool) -> bool {
        if !is_fork {
            self.rank.store(rank.saturating_add(1), Relaxed);
            self.holders.store(HOLDERS_OF_INHERITED_RANK, Relaxed);
        }
        !is_fork
            || self.rank.load(Relaxed) != rank.saturating_add(1)
            || self.holders.fetch_add(1, Relaxed) < HOLDERS_OF_INHERITED_RANK
    }
}

/// Warns that the recorder lacks space or cannot reach it, once for a whole family.
pub(crate) fn warn_about_space(family: Option<&Family>, message: fmt::Arguments<'_>) {
    if family.is_none_or(|family| family.has_warned.load(Relaxed) == 0 && family.has_warned.swap(1, Relaxed) == 0) {
        os::warn(message);
    }
}

fn hash(place: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(place) | 1
}

/// Whether `place` is the first that anyone has claimed `word` for.
fn claim(word: &AtomicU64, place: impl Hash) -> bool {
    let own = hash(place);
    word.compare_exchange(0, own, Relaxed, Relaxed).err().is_none_or(|first| first == own)
}

/// A family's forks, as the one that is starting to record finds them.
pub(crate) struct Siblings<'a> {
    pub(crate) family: &'static Family,
    dir: &'a Path,
    folder_name: &'a dyn Fn(u64) -> String,
}

impl<'a> Siblings<'a> {
    /// `None` if the other forks record somewhere else.
    pub(crate) fn in_folder(
        family: &'static Family,
        dir: &'a Path,
        folder_name: &'a dyn Fn(u64) -> String,
    ) -> Option<Self> {
        let place = (dir, folder_name(0));
        // The few forks that root made on its way there give way to the many that come after it.
        if steptrace_folder::family::is_annex(dir) {
            family.place.store(hash(&place), Relaxed);
        }
        claim(&family.place, place).then_some(Self { family, dir, folder_name })
    }

    fn folder(&self, id: u64) -> PathBuf {
        self.dir.join((self.folder_name)(id))
    }

    /// The folder of the latest fork that has one. It is never recycled.
    pub(crate) fn latest(&self) -> Option<PathBuf> {
        Some(self.family.latest.load(Relaxed)).filter(|&id| id != 0).map(|id| self.folder(id))
    }

    /// Adds this process's recording.
    pub(crate) fn join(&self, id: u64) {
        self.family.running.push(Entry { id, ..Entry::default() });
        self.family.latest.store(id, Relaxed);
    }

    /// Recycles forks until one more fits in `budget`, and says whether it does. `count` gets what is lost.
    pub(crate) fn make_room(&self, budget: u64, count: &dyn Fn(ForkLoss)) -> bool {
        let Family { forks, running, ended, spared, .. } = self.family;
        let forks_then = forks.fetch_add(1, Relaxed);
        for entry in (0..running.len().min(LOOKS_AT_RUNNING)).map_while(|_| running.pop()) {
            let folder = self.folder(entry.id);
            if steptrace_folder::life(&folder) != Life::Ended {
                running.push(entry);
            } else if let bytes @ 1.. = steptrace_folder::bytes_on_disk(&folder) {
                ended.push(Entry { bytes, forks_then, ..entry });
            }
        }
        while ended.bytes() + spared.bytes() + SMALLEST_FORK_BYTES > budget || ended.is_full() || spared.is_full() {
            if !self.recycle_one(count) {
                return false;
            }
        }
        // Ended forks take at most a third of what a small file system has for them and for those that run.
        let is_crowding = || {
            let (bytes, inodes) = os::spare_in(self.dir);
            ended.bytes() > bytes / 2 || ended.len() * INODES_PER_FORK > inodes / 2
        };
        while ended.len() > NEWEST_KEPT && is_crowding() && self.recycle_one(count) {}
        true
    }

    /// Frees the room of one fork, if any may go.
    pub(crate) fn recycle_one(&self, count: &dyn Fn(ForkLoss)) -> bool {
        let Family { forks, ended, spared, .. } = self.family;
        // Forks that were refused count as newer ones too, or a few large forks would stay for ever.
        let is_due = |entry: &Entry| {
            let is_old = forks.load(Relaxed).saturating_sub(entry.forks_then) > NEWEST_KEPT;
            is_old && entry.id != self.family.latest.load(Relaxed) || !self.folder(entry.id).exists()
        };
        let again = |looks| (0..spared.len().min(looks)).map_while(|_| spared.pop());
        let oldest = std::iter::from_fn(|| (!spared.is_full()).then(|| ended.pop_if(is_due))?);
        again(1).chain(oldest).chain(again(LOOKS_AT_SPARED)).any(|entry| {
            let folder = self.folder(entry.id);
            let is_gone = match steptrace_folder::loss_if_recycled(&folder) {
                Some(loss) => steptrace_folder::recycle(&folder, || count(loss)).is_ok(),
                None => !folder.exists(),
            };
            if !is_gone {
                spared.push(entry);
            }
            is_gone
        })
    }
}
