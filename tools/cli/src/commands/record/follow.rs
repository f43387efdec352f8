//! Keeping up with the processes of a run: finding new ones, and pacing the drain.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use steptrace_decode::archive::Drain;
use steptrace_decode::{Catalog, Description, Error, RunEntry, State};
use steptrace_folder::Life;

/// The pause between rounds. A ring of the default size lasts over 100 ms at any speed.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// A data folder can be large, or on a server.
const SHARED_LISTING_INTERVAL: Duration = Duration::from_millis(100);

pub(super) enum Scope {
    /// Every process that records into this folder, which is `record`'s own. Each is removed once archived.
    Own(PathBuf),
    /// The processes under these paths that belong to the runs that are being followed.
    Attached(Vec<PathBuf>),
}

pub(super) struct Follower {
    pub(super) drain: Drain,
    scope: Scope,
    /// The folders that have been looked at, and are still there.
    listed: HashSet<PathBuf>,
    /// Why a folder in `record`'s own could not be read at the last look.
    pub(super) refused: Option<Error>,
    last_listing: Option<Instant>,
    /// The recordings that have been followed. A snapshot of one has the same id.
    attached: HashSet<u64>,
    last_busy: Instant,
}

/// A process's folder is hidden until it is whole.
fn visible_entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path())
}

impl Follower {
    pub(super) fn new(drain: Drain, scope: Scope) -> Self {
        let (listed, attached) = Default::default();
        Self { drain, scope, listed, refused: None, last_listing: None, attached, last_busy: Instant::now() }
    }

    pub(super) fn attach(&mut self, run: &RunEntry) {
        // In `record`'s own folder the original is there too, or has been archived.
        let is_snapshot = |process: &Description| matches!(self.scope, Scope::Own(_)) && process.state == State::Copied;
        for process in run.processes().filter(|process| !is_snapshot(process) && self.attached.insert(process.id)) {
            self.drain.follow(process.clone());
        }
    }

    /// Follows the processes that have started since the last look.
    pub(super) fn look_for_processes(&mut self) {
        let folders = match &self.scope {
            Scope::Own(folder) => std::slice::from_ref(folder),
            Scope::Attached(paths) => paths,
        };
        let listed: HashSet<_> = folders.iter().flat_map(|folder| visible_entries(folder)).collect();
        let new: Vec<_> = listed.difference(&self.listed).cloned().collect();
        (self.listed, self.last_listing) = (listed, Some(Instant::now()));
        match &self.scope {
            Scope::Own(_) => {
                self.refused = None;
                for folder in new {
                    match Catalog::open_without_links([&folder]) {
                        Ok(catalog) => catalog.runs().iter().for_each(|run| self.attach(run)),
                        Err(error) => {
                            self.refused = Some(error);
                            self.listed.remove(&folder);
                        }
                    }
                }
            }
            Scope::Attached(_) if new.is_empty() => {}
            Scope::Attached(paths) => {
                for run in Catalog::open(paths).iter().flat_map(Catalog::runs) {
                    if run.processes().any(|process| self.attached.contains(&process.id)) {
                        self.attach(run);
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
        if is_own {
            polled.ended.iter().for_each(remove);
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

    /// A process whose end cannot be seen is drained to the last, and its rings stay. But it keeps
    /// `record` waiting only if it was seen to run, and is none of `record`'s own, which would be in sight.
    fn has_to_wait(&self) -> bool {
        let is_attached = matches!(self.scope, Scope::Attached(_));
        self.drain.following().any(|process| {
            is_attached && process.state == State::Running || steptrace_folder::life(&process.path) != Life::Unknown
        })
    }
}

fn remove(ended: &Description) {
    let _ = steptrace_folder::remove(ended.home.as_ref().unwrap_or(&ended.path));
}
