//! Following a run for `events --follow` and `top`: choosing it, finding its new processes, and reading its rounds.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use steptrace_decode::{Catalog, Description, Process, Run, RunEntry, Selection, State, Tail};

use crate::listing::Listing;
use crate::output::note;
use crate::runs::Runs;
use crate::selection::{Filters, check_names, processes_named};

pub(crate) struct Following<'a> {
    runs: &'a Runs,
    filters: &'a Filters,
    sources: Vec<PathBuf>,
    tail: Tail,
    /// What the filters came to in the first round. The processes are chosen before they are read.
    selection: Option<Selection>,
    /// The recordings of the chosen runs, followed or not.
    members: HashSet<u64>,
    /// All the recordings at the last look.
    known: HashSet<u64>,
    /// Where new members can appear.
    folders: HashSet<PathBuf>,
    families: HashSet<u64>,
    listing: Listing,
    next_look: Instant,
}

/// What is new since the round before.
pub(crate) struct Round<'a> {
    pub(crate) run: &'a Run,
    pub(crate) selection: &'a Selection,
    /// The Unix time just before it was read.
    pub(crate) began_ns: u64,
}

pub(crate) fn now_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}

/// The program is often started in the same breath, so an empty folder is no error, and nor is the lack of the default one.
fn wait_for_a_recording(runs: &Runs, sources: &[PathBuf]) {
    let is_awaited = |path: &PathBuf| steptrace_folder::is_empty(path) || runs.paths.is_empty() && !path.exists();
    if let Some(path) = sources.iter().find(|path| is_awaited(path)) {
        note(format_args!("waiting for a program to record into {}; run it with STEPTRACE=1", path.display()));
    }
    while sources.iter().any(is_awaited) {
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn is_running(run: &RunEntry) -> bool {
    run.processes().any(|process| process.state == State::Running)
}

impl<'a> Following<'a> {
    /// Chooses the newest run that is running, or else as other commands do.
    pub(crate) fn start(runs: &'a Runs, filters: &'a Filters, tail: Tail) -> Result<Self> {
        // A trace would be imported first, and its archive has no name that the user knows.
        if let Some(trace) = runs.paths.iter().find(|path| !steptrace_import::traces_in(path).is_empty()) {
            bail!(
                "{} holds a finished trace; only the folder that a program records into can be followed",
                trace.display()
            );
        }
        let sources = runs.sources()?;
        if let Some(file) = sources.iter().find(|path| path.is_file()) {
            bail!("{} is a file; only the folder that a program records into can be followed", file.display());
        }
        wait_for_a_recording(runs, &sources);
        let catalog = runs.catalog()?;
        let is_plain = runs.run.is_none() && !runs.all_runs && sources.len() == 1;
        let running: Vec<_> = catalog.runs().iter().filter(|run| is_plain && is_running(run)).collect();
        let chosen = match running[..] {
            [] => runs.choose(&catalog)?,
            [only] => vec![only],
            [.., newest] => {
                let (count, id) = (running.len(), newest.id());
                note(format_args!("following the newest of {count} running runs, {id}; see --run and --all-runs"));
                vec![newest]
            }
        };
        let processes: Vec<_> = chosen.iter().flat_map(|run| run.processes()).collect();
        filters.processes().try_for_each(|wanted| processes_named(processes.iter().copied(), wanted).map(drop))?;
        let (members, known, families, listing) = Default::default();
        let (folders, next_look) = (sources.iter().cloned().collect(), Instant::now());
        let mut following = Self {
            runs,
            filters,
            sources,
            tail,
            selection: None,
            members,
            known,
            folders,
            families,
            listing,
            next_look,
        };
        for run in chosen {
            let earlier = run.attempts().rev().skip(1).flat_map(|attempt| attempt.processes());
            following.members.extend(earlier.filter(|_| !runs.all_runs).map(|process| process.id));
            for survivor in run.attempts().next_back().iter().flat_map(|latest| latest.processes()) {
                following.members.remove(&survivor.id);
            }
            following.add(run);
        }
        following.known = catalog.runs().iter().flat_map(RunEntry::processes).map(|process| process.id).collect();
        Ok(following)
    }

    fn add(&mut self, run: &RunEntry) {
        let processes: Vec<&Description> = run.processes().collect();
        let named = |wanted| processes_named(processes.iter().copied(), wanted).unwrap_or_default();
        let wanted: HashSet<_> = self.filters.processes().flat_map(named).collect();
        for (index, process) in processes.iter().enumerate() {
            let is_wanted = wanted.contains(&index) || self.filters.processes().next().is_none();
            if self.members.insert(process.id) && is_wanted || self.tail.is_following(process) {
                self.tail.follow(run.id(), process);
            }
            let folder = process.home.as_ref().unwrap_or(&process.path).parent();
            let is_searched = |folder: &&Path| self.sources.iter().any(|source| folder.starts_with(source));
            self.folders.extend(folder.filter(is_searched).map(Path::to_owned));
            self.families.extend(process.family);
        }
    }

    /// Adds the processes that have joined the runs. With `takes_new_run`, also those of a run that has just begun.
    fn look_for_processes(&mut self, takes_new_run: bool) {
        let start = Instant::now();
        let changes = self.listing.changes(self.folders.iter().cloned(), self.families.iter().copied());
        if !changes.new.is_empty() {
            let Ok(catalog) = Catalog::open(&self.sources) else {
                return changes.new.iter().for_each(|entry| self.listing.forget(entry));
            };
            let is_new = |run: &&RunEntry| run.processes().any(|process| !self.known.contains(&process.id));
            let next = catalog.runs().iter().rfind(is_new).filter(|_| takes_new_run).map(RunEntry::id);
            for run in catalog.runs() {
                let is_followed = run.processes().any(|process| self.members.contains(&process.id));
                if is_followed || self.runs.all_runs || next == Some(run.id()) {
                    self.add(run);
                }
            }
            self.known = catalog.runs().iter().flat_map(RunEntry::processes).map(|process| process.id).collect();
            self.members.retain(|id| self.known.contains(id));
        }
        // A data folder can be large, or on a server.
        self.next_look = Instant::now() + start.elapsed() * 50;
    }

    pub(crate) fn read(&mut self) -> Result<Round<'_>> {
        if self.selection.is_some() && Instant::now() >= self.next_look {
            self.look_for_processes(false);
        }
        let (began_ns, run) = (now_ns(), self.tail.read());
        let selection = match &mut self.selection {
            Some(selection) => selection,
            unresolved => {
                let mut selection = self.filters.resolve_silently(run)?;
                selection.processes.clear();
                match check_names(run, &selection) {
                    // A program that runs on can still come to the field.
                    Err(error) if run.processes().iter().any(Process::has_later_rounds) => {
                        note(format_args!("so far, {error}"));
                    }
                    checked => checked?,
                }
                unresolved.insert(selection)
            }
        };
        Ok(Round { run, selection, began_ns })
    }

    /// Whether every process has ended, and has been read to its end.
    pub(crate) fn has_ended(&mut self) -> bool {
        if self.tail.is_done() {
            self.look_for_processes(false);
        }
        self.tail.is_done()
    }

    /// After the end: goes on with a restart, or with a run that has begun since. Returns whether there is one.
    pub(crate) fn go_on(&mut self) -> bool {
        self.look_for_processes(self.runs.run.is_none());
        !self.tail.is_done()
    }
}
