//! Finding the recordings under some paths, and grouping them into runs.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use crate::description::{Description, State};
use crate::error::{Cause, DamageLog, Error};
use crate::run::Run;
use crate::source::{Contents, folder};

/// How many folders deep a search goes, so that a folder of several hosts' data folders works.
const SEARCH_DEPTH: usize = 3;

/// A recording that has been found but not read.
struct Found {
    description: Description,
}

impl Found {
    fn load(&self) -> Contents {
        folder::load(&self.description)
    }

    /// The latest time at which the process may have been running.
    fn end_ns(&self) -> u64 {
        const ANCHOR_INTERVAL_NS: u64 = 1_000_000_000;
        let Description { state, header, path, started_ns, .. } = &self.description;
        match state {
            State::Running => u64::MAX,
            State::Exited => header.exited.unix_ns,
            State::Copied => header.copied.unix_ns,
            State::Died => folder::last_activity_ns(path).max(*started_ns).saturating_add(ANCHOR_INTERVAL_NS),
        }
    }
}

/// The processes of one run, before they are read.
pub struct RunEntry {
    id: String,
    found: Vec<Found>,
}

impl RunEntry {
    /// The run's id. For processes that were given none, it is that of the first one's recording.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its processes, in the order in which they started.
    pub fn processes(&self) -> impl ExactSizeIterator<Item = &Description> {
        self.found.iter().map(|found| &found.description)
    }

    /// When its first process started, in Unix nanoseconds.
    pub fn started_ns(&self) -> u64 {
        self.processes().next().map_or(0, |first| first.started_ns)
    }
}

/// The runs under some paths.
pub struct Catalog {
    runs: Vec<RunEntry>,
    damage: DamageLog,
}

impl Catalog {
    /// Searches each path: a data folder, or one process's folder.
    ///
    /// # Errors
    ///
    /// If a path is missing, holds no recording, or holds only recordings that cannot be read.
    pub fn open(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, Error> {
        let (mut all, mut damage) = (Vec::new(), DamageLog::default());
        for path in paths {
            let (path, before, mut errors) = (path.as_ref(), all.len(), Vec::new());
            if !path.metadata().map_err(|error| Error::io(path, error))?.is_dir() {
                return Err(Error::new(path, Cause::Foreign));
            }
            search(path, SEARCH_DEPTH, &mut all, &mut errors);
            if all.len() == before {
                let is_empty = std::fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
                let nothing = || Error::new(path, if is_empty { Cause::Empty } else { Cause::Foreign });
                return Err(errors.into_iter().next().unwrap_or_else(nothing));
            }
            // Folders that cannot be opened are usually other users'. A newer recording is no stray.
            let unreadable = errors.iter().filter(|error| !matches!(error.cause(), Cause::Io(_)));
            unreadable.for_each(|error| damage.add(path, 0, error));
        }
        // Of several copies of one recording, the original or else the latest is kept.
        let recency = |found: &Found| found.description.header.copied.unix_ns.wrapping_sub(1);
        all.sort_by_key(|found| (found.description.started_ns, found.description.id, !recency(found)));
        all.dedup_by_key(|found| found.description.id);
        Ok(Self { runs: group(all), damage })
    }

    /// The runs, ordered by the start of their latest processes.
    pub fn runs(&self) -> &[RunEntry] {
        &self.runs
    }

    /// Reads these runs as one.
    pub fn load<'a>(&self, runs: impl IntoIterator<Item = &'a RunEntry>) -> Run {
        let contents = runs.into_iter().flat_map(|run| run.found.iter().map(|found| (run.id.clone(), found.load())));
        Run::new(contents, self.damage.clone())
    }

    /// Reads the newest run.
    pub fn load_newest(&self) -> Run {
        self.load(self.runs.last())
    }
}

fn search(path: &Path, depth: usize, found: &mut Vec<Found>, errors: &mut Vec<Error>) {
    match folder::describe(path).map(|description| (description, std::fs::read_dir(path))) {
        Ok((Some(description), _)) => found.push(Found { description }),
        Ok((None, Ok(entries))) if depth > 0 => {
            let is_folder = |entry: &std::fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
            let visible = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            visible.filter(is_folder).for_each(|entry| search(&entry.path(), depth - 1, found, errors));
        }
        Ok((None, Ok(_))) => {}
        Ok((None, Err(error))) => errors.push(Error::io(path, error)),
        Err(error) => errors.push(error),
    }
}

/// Groups recordings that are in order of their starts. They belong together when they share a run
/// id or, lacking one, descend from one another or ran at the same time under one parent.
fn group(found: Vec<Found>) -> Vec<RunEntry> {
    let mut leader: Vec<usize> = (0..found.len()).collect();
    let root = |leader: &mut [usize], mut index: usize| {
        while leader[index] != index {
            (leader[index], index) = (leader[leader[index]], leader[index]);
        }
        index
    };
    let mut join = |one: usize, other: usize| {
        let roots = (root(&mut leader, one), root(&mut leader, other));
        leader[roots.0.max(roots.1)] = roots.0.min(roots.1);
    };
    let (mut by_run, mut by_process) = (HashMap::new(), HashMap::new());
    for (index, Found { description }) in found.iter().enumerate() {
        match (&description.run, description.lineage.first()) {
            (Some(run), _) => join(index, *by_run.entry(run).or_insert(index)),
            (None, Some(process)) => join(index, *by_process.entry((&description.boot_id, process)).or_insert(index)),
            (None, None) => {}
        }
    }
    let by_id: HashMap<u64, usize> =
        found.iter().enumerate().map(|(index, found)| (found.description.id, index)).collect();
    let mut siblings = HashMap::new();
    for (index, this) in found.iter().enumerate().filter(|(_, found)| found.description.run.is_none()) {
        let Description { boot_id, lineage, parent, started_ns, .. } = &this.description;
        let ancestors = lineage.iter().skip(1).filter_map(|ancestor| by_process.get(&(boot_id, ancestor)));
        ancestors.chain(parent.and_then(|parent| by_id.get(&parent))).for_each(|&ancestor| join(index, ancestor));
        match lineage.get(1).map(|parent| siblings.entry((boot_id, parent))) {
            Some(Entry::Occupied(mut earlier)) => {
                let (sibling, end_ns): (usize, u64) = *earlier.get();
                if *started_ns <= end_ns {
                    join(index, sibling);
                }
                earlier.insert((index, end_ns.max(this.end_ns())));
            }
            Some(Entry::Vacant(first)) => _ = first.insert((index, this.end_ns())),
            None => {}
        }
    }
    let mut runs: HashMap<usize, RunEntry> = HashMap::new();
    for (index, found) in found.into_iter().enumerate() {
        let id = found.description.run.clone().unwrap_or_else(|| format!("{:016x}", found.description.id));
        runs.entry(root(&mut leader, index)).or_insert(RunEntry { id, found: Vec::new() }).found.push(found);
    }
    let mut runs: Vec<_> = runs.into_values().collect();
    runs.sort_by_key(|run| run.found.last().map(|last| (last.description.started_ns, last.description.id)));
    runs
}
