//! Finding the recordings under some paths, and grouping them into runs.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

#[cfg(feature = "archive")]
use crate::archive;
use crate::description::{Description, State};
use crate::error::{Cause, DamageLog, Error};
use crate::run::Run;
use crate::source::{Contents, folder};

/// How many folders deep a search goes, so that a folder of several hosts' data folders works.
const SEARCH_DEPTH: usize = 3;

/// A recording that has been found but not read.
struct Found {
    description: Description,
    /// Its frames, if it is in an archive.
    #[cfg(feature = "archive")]
    archived: Option<archive::Archived>,
}

impl Found {
    fn in_folder(description: Description) -> Self {
        Self {
            description,
            #[cfg(feature = "archive")]
            archived: None,
        }
    }

    fn load(&self) -> Contents {
        #[cfg(feature = "archive")]
        if let Some(archived) = &self.archived {
            return archived.load(&self.description);
        }
        folder::load(&self.description)
    }

    /// The latest time at which the process is known to have been running.
    fn last_seen_ns(&self) -> u64 {
        let Description { state, header, path, started_ns, .. } = &self.description;
        let last_activity_ns = || {
            #[cfg(feature = "archive")]
            if let Some(archived) = &self.archived {
                return archived.last_activity_ns();
            }
            folder::last_activity_ns(path)
        };
        match state {
            State::Running => folder::now_ns(),
            State::Exited => header.exited.unix_ns,
            State::Copied => header.copied.unix_ns,
            State::Died | State::Unknown => last_activity_ns().max(*started_ns),
        }
    }

    /// The latest time at which the process may have been running.
    fn end_ns(&self) -> u64 {
        const ANCHOR_INTERVAL_NS: u64 = 1_000_000_000;
        match self.description.state {
            State::Running => u64::MAX,
            State::Died | State::Unknown => self.last_seen_ns().saturating_add(ANCHOR_INTERVAL_NS),
            State::Exited | State::Copied => self.last_seen_ns(),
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

    /// The latest time at which one of its processes is known to have been running.
    #[doc(hidden)]
    pub fn last_seen_ns(&self) -> u64 {
        self.found.iter().map(Found::last_seen_ns).max().unwrap_or(0)
    }

    /// Reads its processes, one at a time.
    pub(crate) fn contents(&self) -> impl Iterator<Item = Contents> {
        self.found.iter().map(Found::load)
    }
}

/// The runs under some paths.
pub struct Catalog {
    runs: Vec<RunEntry>,
    pub(crate) damage: DamageLog,
    unfinished: Vec<PathBuf>,
}

/// What the paths so far hold.
#[derive(Default)]
struct Gathered {
    all: Vec<Found>,
    damage: DamageLog,
    unfinished: Vec<PathBuf>,
}

impl Gathered {
    fn add_folder(&mut self, path: &Path) -> Result<(), Error> {
        let (before, mut errors) = (self.all.len(), Vec::new());
        search(path, SEARCH_DEPTH, &mut self.all, &mut errors);
        if self.all.len() == before {
            let is_empty = steptrace_folder::is_empty(path);
            let nothing = || Error::new(path, if is_empty { Cause::Empty } else { Cause::Foreign });
            return Err(errors.into_iter().next().unwrap_or_else(nothing));
        }
        // Folders that cannot be opened are usually other users'. A newer recording is no stray.
        let unreadable = errors.iter().filter(|error| !matches!(error.cause(), Cause::Io(_)));
        unreadable.for_each(|error| self.damage.add(path, 0, error));
        Ok(())
    }

    #[cfg(feature = "archive")]
    fn add_archive(&mut self, index: archive::Index) {
        let found = |(description, archived)| Found { description, archived: Some(archived) };
        self.all.extend(index.processes.into_iter().map(found));
        self.damage.merge(&index.damage);
        self.unfinished.extend(index.unfinished);
    }

    fn into_catalog(self) -> Catalog {
        let Self { mut all, damage, unfinished } = self;
        // Of several copies of one recording, the original or else the latest is kept.
        let recency = |found: &Found| found.description.header.copied.unix_ns.wrapping_sub(1);
        all.sort_by_key(|found| {
            (
                found.description.started_ns,
                found.description.id,
                found.description.state == State::Unknown,
                !recency(found),
            )
        });
        all.dedup_by_key(|found| found.description.id);
        Catalog { runs: group(all), damage, unfinished }
    }
}

impl Catalog {
    /// Searches each path: a data folder, one process's folder, or, with the `archive` feature, an archive.
    ///
    /// # Errors
    ///
    /// If a path is missing, holds no recording, or holds only recordings that cannot be read.
    pub fn open(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, Error> {
        let mut gathered = Gathered::default();
        for path in paths {
            let path = path.as_ref();
            #[cfg(feature = "archive")]
            if let Some(file) = archive::archive_above(path) {
                gathered.add_archive(archive::open_capture(file, path)?);
                continue;
            }
            match path.metadata().map_err(|error| Error::io(path, error))? {
                metadata if metadata.is_dir() => gathered.add_folder(path)?,
                #[cfg(feature = "archive")]
                metadata if metadata.is_file() => gathered.add_archive(archive::open(path)?),
                #[cfg(not(feature = "archive"))]
                metadata if metadata.is_file() => return Err(Error::new(path, Cause::NoArchives)),
                _ => return Err(Error::new(path, Cause::Foreign)),
            }
        }
        Ok(gathered.into_catalog())
    }

    #[cfg(feature = "archive")]
    pub(crate) fn of_archive(index: archive::Index) -> Self {
        let mut gathered = Gathered::default();
        gathered.add_archive(index);
        gathered.into_catalog()
    }

    /// The archives that are still being written, or whose writer was stopped. They lack the end of their run.
    pub fn unfinished(&self) -> impl Iterator<Item = &Path> {
        self.unfinished.iter().map(PathBuf::as_path)
    }

    /// The runs, ordered by the start of their latest processes.
    pub fn runs(&self) -> &[RunEntry] {
        &self.runs
    }

    /// Reads these runs as one.
    pub fn load<'a>(&self, runs: impl IntoIterator<Item = &'a RunEntry>) -> Run {
        let contents = runs.into_iter().flat_map(|run| run.contents().map(|contents| (run.id.clone(), contents)));
        Run::new(contents, self.damage.clone())
    }

    /// Reads the newest run.
    pub fn load_newest(&self) -> Run {
        self.load(self.runs.last())
    }
}

fn search(path: &Path, depth: usize, found: &mut Vec<Found>, errors: &mut Vec<Error>) {
    match folder::describe(path).map(|description| (description, std::fs::read_dir(path))) {
        Ok((Some(description), _)) => found.push(Found::in_folder(description)),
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
    for (index, Found { description, .. }) in found.iter().enumerate() {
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
