//! Finding the recordings under some paths, and listing their runs and attempts.

use std::fs;
use std::path::{Path, PathBuf};

#[cfg(feature = "archive")]
use crate::archive;
use crate::description::{Description, State};
use crate::error::{DamageLog, Error, ErrorCause};
use crate::grouping::{self, End, Life, Membership};
use crate::process::Process;
use crate::run::Run;
use crate::source::{Contents, folder};

/// How many folders deep a search goes, so that a folder of several hosts' data folders works.
const SEARCH_DEPTH: usize = 3;

/// A recording that has been found but not read.
struct FoundRecording {
    description: Description,
    /// Its frames, if it is in an archive.
    #[cfg(feature = "archive")]
    archived: Option<archive::ArchivedProcess>,
}

impl FoundRecording {
    fn in_folder(description: Description) -> Self {
        Self {
            description,
            #[cfg(feature = "archive")]
            archived: None,
        }
    }

    fn load(&self) -> Contents {
        let mut contents = self.read();
        contents.description.cast_as(self.description.role);
        contents
    }

    fn read(&self) -> Contents {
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
            State::Exited | State::Imported => header.exited.unix_ns,
            State::Copied => header.copied.unix_ns,
            State::Died | State::Unknown => last_activity_ns().max(*started_ns),
        }
    }

    fn last_event_ns(&self) -> Option<u64> {
        #[cfg(feature = "archive")]
        if self.archived.is_some() {
            return self.read().last_event_ns();
        }
        folder::last_event_ns(&self.description)
    }

    fn life(&self) -> Life<'_> {
        let who = &self.description;
        let (end, last_seen_ns) = match who.state {
            State::Running => (End::NotYet, self.last_seen_ns()),
            State::Copied => (End::Unmarked, self.last_seen_ns()),
            State::Exited | State::Imported => (End::Exited, self.last_seen_ns()),
            _ => (End::Unmarked, self.last_event_ns().unwrap_or(0)),
        };
        Life { who, last_seen_ns: last_seen_ns.max(who.started_ns), end }
    }

    /// Whether the process took a step or joined a collective.
    fn took_part(&self) -> bool {
        let description = &self.description;
        description.header.took_part != 0 || description.is_first_format() && self.read().has_step_or_collective()
    }
}

/// The processes of one run, before they are read.
pub struct RunEntry {
    id: String,
    found: Vec<FoundRecording>,
    /// For each attempt, the places of its processes in `found`.
    attempts: Vec<Vec<usize>>,
}

impl RunEntry {
    fn new(members: impl Iterator<Item = (FoundRecording, Membership)>) -> Self {
        let (mut all, mut attempts) = (Vec::new(), Vec::<Vec<usize>>::new());
        for (mut found, membership) in members {
            attempts.resize_with(attempts.len().max(membership.attempts.end() + 1), Vec::new);
            attempts[membership.attempts].iter_mut().for_each(|attempt| attempt.push(all.len()));
            found.description.cast_as(membership.role);
            all.push(found);
        }
        let descriptions = || all.iter().map(|found| &found.description);
        let given = descriptions().find_map(Description::given_run);
        let id = given.or_else(|| descriptions().find_map(|process| process.run.as_deref())).map(str::to_owned);
        Self { id: id.unwrap_or_else(|| format!("{:016x}", all[0].description.id)), found: all, attempts }
    }

    /// Its attempts, the earliest first. There is at least one.
    pub fn attempts(&self) -> impl ExactSizeIterator<Item = AttemptEntry<'_>> + DoubleEndedIterator {
        (0..self.attempts.len()).map(|number| AttemptEntry { run: self, number })
    }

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
    pub fn last_seen_ns(&self) -> u64 {
        self.found.iter().map(FoundRecording::last_seen_ns).max().unwrap_or(0)
    }

    /// Reads its processes, one at a time.
    #[cfg(feature = "archive")]
    pub(crate) fn contents(&self) -> impl Iterator<Item = Contents> {
        self.found.iter().map(FoundRecording::load)
    }
}

/// One execution within a run. A restart of a rank begins the next one.
#[derive(Clone, Copy)]
pub struct AttemptEntry<'a> {
    run: &'a RunEntry,
    number: usize,
}

impl<'a> AttemptEntry<'a> {
    /// The run that it is an attempt of.
    pub fn run(&self) -> &'a RunEntry {
        self.run
    }

    /// Its place among the attempts that the run's recordings show, from 0.
    pub fn number(&self) -> usize {
        self.number
    }

    fn found(&self) -> impl ExactSizeIterator<Item = &'a FoundRecording> + use<'a> {
        let run = self.run;
        run.attempts[self.number].iter().map(move |&at| &run.found[at])
    }

    /// Its processes, in the order in which they started. One that survived a restart of others is in
    /// the attempts on both sides of it.
    pub fn processes(&self) -> impl ExactSizeIterator<Item = &'a Description> + use<'a> {
        self.found().map(|found| &found.description)
    }

    /// Its processes, each with the latest time at which it is known to have been running.
    pub fn last_seen(&self) -> impl Iterator<Item = (&'a Description, u64)> + use<'a> {
        self.found().map(|found| (&found.description, found.last_seen_ns()))
    }

    /// When the first of its processes that is not a survivor started, in Unix nanoseconds.
    pub fn started_ns(&self) -> u64 {
        let RunEntry { found, attempts, .. } = self.run;
        let is_new = |at: &&usize| self.number == 0 || attempts[self.number - 1].binary_search(at).is_err();
        attempts[self.number].iter().find(is_new).map_or(0, |&at| found[at].description.started_ns)
    }

    /// The latest time at which one of its processes is known to have been running.
    pub fn last_seen_ns(&self) -> u64 {
        self.found().map(FoundRecording::last_seen_ns).max().unwrap_or(0)
    }
}

/// The runs under some paths.
pub struct Catalog {
    runs: Vec<RunEntry>,
    pub(crate) damage: DamageLog,
    unfinished: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
}

/// What the paths so far hold.
#[derive(Default)]
struct FoundSoFar {
    all: Vec<FoundRecording>,
    damage: DamageLog,
    unfinished: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
    follows_links: bool,
}

impl FoundSoFar {
    fn add_folder(&mut self, path: &Path) -> Result<(), Error> {
        let before = self.all.len();
        let mut search = Search {
            found: &mut self.all,
            skipped: &mut self.skipped,
            follows_links: self.follows_links,
            errors: Vec::new(),
            families: Default::default(),
        };
        search.folder(path, SEARCH_DEPTH);
        let errors = search.errors;
        if self.all.len() == before {
            let is_empty = steptrace_folder::is_empty(path);
            let nothing = || Error::new(path, if is_empty { ErrorCause::Empty } else { ErrorCause::Foreign });
            return Err(errors.into_iter().next().unwrap_or_else(nothing));
        }
        // Folders that cannot be opened are usually other users'. A newer recording is no stray.
        let unreadable = errors.iter().filter(|error| !matches!(error.cause(), ErrorCause::Io(_)));
        unreadable.for_each(|error| self.damage.add(path, 0, error));
        Ok(())
    }

    #[cfg(feature = "archive")]
    fn add_archive(&mut self, opened: archive::Archive) {
        let found = |(description, archived)| FoundRecording { description, archived: Some(archived) };
        self.all.extend(opened.processes.into_iter().map(found));
        self.damage.merge(&opened.damage);
        self.unfinished.extend(opened.unfinished);
    }

    fn into_catalog(self) -> Catalog {
        let Self { mut all, damage, unfinished, mut skipped, .. } = self;
        // Of several copies of one recording, the original or else the latest is kept.
        let recency = |found: &FoundRecording| found.description.header.copied.unix_ns.wrapping_sub(1);
        all.sort_by_key(|found| {
            (
                found.description.started_ns,
                found.description.id,
                found.description.state == State::Unknown,
                !recency(found),
            )
        });
        all.dedup_by_key(|found| found.description.id);
        skipped.sort();
        Catalog { runs: group(all), damage, unfinished, skipped }
    }
}

impl Catalog {
    /// Searches each path: a data folder, one process's folder, or, with the `archive` feature, an archive.
    ///
    /// # Errors
    ///
    /// If a path is missing, holds no recording, or holds only recordings that cannot be read.
    pub fn open(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, Error> {
        Self::search(paths, true)
    }

    /// Does as [`open`](Self::open), but follows no symbolic link inside a folder. It is for those who
    /// remove what they find.
    pub fn open_without_links(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, Error> {
        Self::search(paths, false)
    }

    fn search(paths: impl IntoIterator<Item: AsRef<Path>>, follows_links: bool) -> Result<Self, Error> {
        let mut so_far = FoundSoFar { follows_links, ..FoundSoFar::default() };
        for path in paths {
            let path = path.as_ref();
            #[cfg(feature = "archive")]
            if let Some(file) = archive::archive_above(path) {
                so_far.add_archive(archive::open_capture(file, path)?);
                continue;
            }
            match path.metadata().map_err(|error| Error::io(path, error))? {
                metadata if metadata.is_dir() => so_far.add_folder(path)?,
                #[cfg(feature = "archive")]
                metadata if metadata.is_file() => so_far.add_archive(archive::open(path)?),
                #[cfg(not(feature = "archive"))]
                metadata if metadata.is_file() => return Err(Error::new(path, ErrorCause::NoArchives)),
                _ => return Err(Error::new(path, ErrorCause::Foreign)),
            }
        }
        Ok(so_far.into_catalog())
    }

    #[cfg(feature = "archive")]
    pub(crate) fn of_archive(opened: archive::Archive) -> Self {
        let mut so_far = FoundSoFar::default();
        so_far.add_archive(opened);
        so_far.into_catalog()
    }

    /// The archives that are still being written, or whose writer was stopped. They lack the end of their run.
    pub fn unfinished(&self) -> impl Iterator<Item = &Path> {
        self.unfinished.iter().map(PathBuf::as_path)
    }

    /// The symbolic links in the folders that were not followed: they lead nowhere, or are a stranger's.
    pub fn skipped_links(&self) -> impl Iterator<Item = &Path> {
        self.skipped.iter().map(PathBuf::as_path)
    }

    /// The runs, ordered by the start of their latest processes.
    pub fn runs(&self) -> &[RunEntry] {
        &self.runs
    }

    /// Reads these runs as one, with all their attempts.
    pub fn load<'a>(&self, runs: impl IntoIterator<Item = &'a RunEntry>) -> Run {
        self.load_attempts(runs.into_iter().flat_map(RunEntry::attempts))
    }

    /// Reads these attempts as one. Those of a run must be given together, and each process is read once.
    /// Of one that also lived in other attempts, only the events from the time of these are decoded.
    pub fn load_attempts<'a>(&self, attempts: impl IntoIterator<Item = AttemptEntry<'a>>) -> Run {
        let (attempts, mut processes): (Vec<_>, _) = (attempts.into_iter().collect(), Vec::new());
        for of_run in attempts.chunk_by(|one, other| std::ptr::eq(one.run, other.run)) {
            let run = of_run[0].run;
            let mut latest = vec![None; run.found.len()];
            for &AttemptEntry { number, .. } in of_run {
                run.attempts[number].iter().for_each(|&at| latest[at] = latest[at].max(Some(number)));
            }
            let numbers = || of_run.iter().map(|attempt| attempt.number);
            let (first, last) = (numbers().min().unwrap_or(0), numbers().max().unwrap_or(0));
            let start_of = |number| run.attempts().nth(number).map_or(u64::MAX, |attempt| attempt.started_ns());
            let (from_ns, until_ns) = (start_of(first), start_of(last + 1));
            let read = |(at, attempt): (usize, Option<usize>)| {
                let mut process = Process::new(run.id.clone(), attempt?, run.found[at].load());
                let is_in = |number: usize| run.attempts.get(number).is_some_and(|all| all.binary_search(&at).is_ok());
                let (came_earlier, went_on) = (first.checked_sub(1).is_some_and(is_in), is_in(last + 1));
                let share_ns = if came_earlier { from_ns } else { 0 }..if went_on { until_ns } else { u64::MAX };
                process.share_ns = (came_earlier || went_on).then_some(share_ns);
                Some(process)
            };
            processes.extend(latest.into_iter().enumerate().filter_map(read));
        }
        Run::new(processes, self.damage.clone())
    }

    /// Reads the newest run, with all its attempts.
    pub fn load_newest(&self) -> Run {
        self.load(self.runs.last())
    }
}

/// Looks through folders for recordings.
struct Search<'a> {
    found: &'a mut Vec<FoundRecording>,
    skipped: &'a mut Vec<PathBuf>,
    follows_links: bool,
    errors: Vec<Error>,
    /// Those whose annexes have been looked for.
    families: std::collections::HashSet<u64>,
}

impl Search<'_> {
    fn folder(&mut self, path: &Path, depth: usize) {
        match folder::describe(path).map(|description| (description, fs::read_dir(path))) {
            Ok((Some(description), _)) => self.found.push(FoundRecording::in_folder(description)),
            Ok((None, Ok(entries))) if depth > 0 => {
                let before = self.found.len();
                for entry in entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
                    match entry.file_type() {
                        Ok(kind) if kind.is_dir() => self.folder(&entry.path(), depth - 1),
                        Ok(kind) if kind.is_symlink() => self.link(path, entry.path(), depth - 1),
                        _ => {}
                    }
                }
                self.annexes(before);
            }
            Ok((None, Ok(_))) => {}
            Ok((None, Err(error))) => self.errors.push(Error::io(path, error)),
            Err(error) => self.errors.push(error),
        }
    }

    /// Adds what the families of the recordings from `first` on have had to record elsewhere.
    fn annexes(&mut self, first: usize) {
        let families = self.found[first..].iter().filter_map(|found| found.description.family);
        let new: Vec<_> = families.filter(|&family| self.families.insert(family)).collect();
        new.into_iter().filter_map(steptrace_folder::family::existing_annex).for_each(|annex| self.folder(&annex, 1));
    }

    fn link(&mut self, folder: &Path, link: PathBuf, depth: usize) {
        match link.metadata() {
            Ok(target) if !target.is_dir() => {}
            Ok(target) if self.follows_links && is_trusted(folder, &link, &target) => self.folder(&link, depth),
            _ => self.skipped.push(link),
        }
    }
}

/// In a shared folder, one user must not be able to lead a reader to the recordings of a third.
#[cfg(unix)]
fn is_trusted(folder: &Path, link: &Path, target: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    let owners = [Some(0), Some(target.uid()), folder.metadata().ok().map(|folder| folder.uid())];
    link.symlink_metadata().is_ok_and(|link| owners.contains(&Some(link.uid())))
}

#[cfg(not(unix))]
fn is_trusted(_: &Path, _: &Path, _: &fs::Metadata) -> bool {
    true
}

/// Groups recordings that are in order of their starts.
fn group(found: Vec<FoundRecording>) -> Vec<RunEntry> {
    let lives: Vec<_> = found.iter().map(FoundRecording::life).collect();
    let place = |members: Vec<usize>| {
        let of_run: Vec<_> = members.iter().map(|&at| lives[at]).collect();
        // Finding this out can take reading, and means nothing for a process that is alone.
        let took_part: Vec<_> = members.iter().map(|&at| members.len() == 1 || found[at].took_part()).collect();
        members.into_iter().zip(grouping::attempts(&of_run, &took_part)).collect::<Vec<_>>()
    };
    let placed: Vec<_> = grouping::runs(&lives).into_iter().map(place).collect();
    let mut found: Vec<_> = found.into_iter().map(Some).collect();
    let entry = |members: Vec<(usize, Membership)>| {
        RunEntry::new(members.into_iter().filter_map(|(at, membership)| Some((found[at].take()?, membership))))
    };
    let mut runs: Vec<_> = placed.into_iter().map(entry).collect();
    runs.sort_by_key(|run| run.found.last().map(|last| (last.description.started_ns, last.description.id)));
    runs
}
