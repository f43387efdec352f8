//! Keeping up with the processes of a run: finding new ones, and pacing the drain.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use steptrace_decode::archive::Drain;
use steptrace_decode::{Catalog, Description, Error, RunEntry, State};
use steptrace_folder::{Hold, Life, family};

use crate::listing::{Changes, Listing};

/// The pause between rounds. A ring of the default size lasts over 100 ms at any speed.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// A data folder can be large, or on a server.
const SHARED_LISTING_INTERVAL: Duration = Duration::from_millis(100);

pub(super) enum Scope {
    /// Every process that records into `record`'s own folder or its annex. Each is removed once archived.
    Own([PathBuf; 2]),
    /// The processes under these paths that belong to the runs that are being followed.
    Attached(Vec<PathBuf>),
}

pub(super) struct Follower {
    pub(super) drain: Drain,
    scope: Scope,
    listing: Listing,
    /// Why a folder in `record`'s own could not be read at the last look.
    pub(super) refused: Option<Error>,
    last_listing: Option<Instant>,
    /// The recordings that have been followed. A snapshot of one has the same id.
    attached: HashSet<u64>,
    /// Their families.
    families: HashSet<u64>,
    last_busy: Instant,
    holds: Holds,
}

/// Keeps a server from recycling the forks that are not in the archive yet.
#[derive(Default)]
struct Holds {
    by_data_folder: HashMap<PathBuf, Option<Hold>>,
    /// The folders that may be recycled, with their recordings' ids.
    released: HashMap<PathBuf, u64>,
}

impl Holds {
    fn of(&mut self, folder: &Path) -> Option<&Hold> {
        let dir = folder.parent()?;
        self.by_data_folder.entry(dir.to_owned()).or_insert_with(|| Hold::all_in(dir)).as_ref()
    }

    fn release(&mut self, process: &Description) {
        let folder = home(process);
        if self.released.insert(folder.to_owned(), process.id).is_none() {
            self.of(folder).inspect(|hold| hold.release(process.id));
        }
    }

    fn forget(&mut self, folder: &Path) {
        self.released.remove(folder).and_then(|id| self.of(folder).map(|hold| hold.forget(id)));
    }
}

impl Follower {
    pub(super) fn new(drain: Drain, scope: Scope) -> Self {
        let (listing, attached, families, holds) = Default::default();
        Self {
            drain,
            scope,
            listing,
            refused: None,
            last_listing: None,
            attached,
            families,
            last_busy: Instant::now(),
            holds,
        }
    }

    pub(super) fn attach(&mut self, run: &RunEntry) {
        // In `record`'s own folder the original is there too, or has been archived.
        let is_snapshot = |process: &Description| matches!(self.scope, Scope::Own(_)) && process.state == State::Copied;
        for process in run.processes().filter(|process| !is_snapshot(process) && self.attached.insert(process.id)) {
            self.families.extend(process.family);
            self.holds.of(home(process));
            self.drain.follow(process.clone());
        }
    }

    /// Follows the processes that have started since the last look.
    pub(super) fn look_for_processes(&mut self) {
        let folders = match &self.scope {
            Scope::Own(folders) => &folders[..],
            Scope::Attached(paths) => paths,
        };
        let families = self.families.iter().copied().filter(|_| matches!(self.scope, Scope::Attached(_)));
        let Changes { new, gone } = self.listing.changes(folders.iter().cloned(), families);
        gone.iter().for_each(|gone| self.holds.forget(gone));
        self.last_listing = Some(Instant::now());
        match &self.scope {
            Scope::Own(_) => {
                self.refused = None;
                for folder in new {
                    match Catalog::open_without_links([&folder]) {
                        Ok(catalog) => catalog.runs().iter().for_each(|run| self.attach(run)),
                        Err(error) => {
                            self.refused = Some(error);
                            self.listing.forget(&folder);
                        }
                    }
                }
            }
            Scope::Attached(_) if new.is_empty() => {}
            Scope::Attached(paths) => {
                for run in Catalog::open(paths).iter().flat_map(Catalog::runs) {
                    if run.processes().any(|process| self.attached.contains(&process.id)) {
                        self.attach(run);
                    } else {
                        let ended = run.processes().filter(|process| process.state != State::Running);
                        ended.for_each(|process| self.holds.release(process));
                    }
                }
            }
        }
    }

    /// Archives what is due, and then pauses unless more may be waiting.
    pub(super) fn round(&mut self) -> io::Result<()> {
        let (start, is_own) = (Instant::now(), matches!(self.scope, Scope::Own(_)));
        if is_own || self.last_listing.is_none_or(|listing| listing.elapsed() >= SHARED_LISTING_INTERVAL) {
            self.look_for_processes();
        }
        let polled = self.drain.poll()?;
        for ended in &polled.ended {
            if is_own { _ = steptrace_folder::remove(home(ended)) } else { self.holds.release(ended) }
        }
        if polled.was_busy || !polled.ended.is_empty() {
            self.last_busy = Instant::now();
        } else {
            // The longer the quiet, and the more rings there are to look at, the longer the pause.
            let pause = (self.last_busy.elapsed() / 100).max(start.elapsed() * 4);
            std::thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
        Ok(())
    }

    /// Whether every process that has started is in the archive for good, or is past waiting for.
    pub(super) fn is_done(&mut self) -> bool {
        if !self.has_to_wait() {
            self.look_for_processes();
        }
        !self.has_to_wait()
    }

    /// Whether a fork of a process that has recorded is still there, such as a daemon that waits for work.
    pub(super) fn has_live_family(&self) -> bool {
        !self.families.is_disjoint(&family::live_families())
    }

    /// A process whose end cannot be seen is drained to the last, and its rings stay. But it keeps
    /// `record` waiting only if it was seen to run, and is none of `record`'s own, which would be in sight.
    fn has_to_wait(&self) -> bool {
        let is_attached = matches!(self.scope, Scope::Attached(_));
        self.drain.following().any(|process| {
            is_attached && process.state == State::Running || steptrace_folder::life(&process.path) != Life::Unknown
        })
    }
}

fn home(process: &Description) -> &Path {
    process.home.as_ref().unwrap_or(&process.path)
}
