//! Removing a program's older recordings, for a service that restarts often and asks for it.
//!
//! What is counted, and kept or removed whole, is a *start*: a process with its forks and its other
//! descendants, or the ranks of one attempt of a job with theirs.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use steptrace_folder::{FileSystem, Head, Life, family};
use steptrace_format::attribute::Raw;
use steptrace_format::control::DRAINED_FOLDER_PREFIX;
use steptrace_format::key;

use crate::os;

struct Found {
    folder: PathBuf,
    head: Head,
}

impl Found {
    /// `None` for anything but a folder that a process has made for its recording.
    fn read(folder: PathBuf) -> Option<Self> {
        let head = folder.symlink_metadata().ok()?.is_dir().then(|| Head::read(&folder).ok())??;
        let is_named_for_it = folder.to_str()?.ends_with(&format!("-{:016x}", head.header.id));
        (is_named_for_it && head.header.copied.unix_ns == 0).then_some(Self { folder, head })
    }

    fn shares(&self, key: u32, other: &Head) -> bool {
        self.head.text(key) == other.text(key)
    }

    /// Each container has a host name of its own, so those say little about a folder that was made right here.
    fn is_of_the_host_of(&self, own: &Head, system: FileSystem) -> bool {
        let is_given = |head: &Head| head.value(key::HOST_IS_GIVEN).is_some();
        let is_made_here = system.is_local() && self.head.is_original()
            || self.shares(key::BOOT_ID, own) && self.head.header.origin != 0;
        self.shares(key::HOST, own) || is_made_here && !is_given(&self.head) && !is_given(own)
    }
}

/// What recordings of one start have in common.
#[derive(PartialEq, Eq, Hash)]
enum Bond<'a> {
    /// The id of a family.
    Family(u64),
    /// The id of a recording.
    Recording(u64),
    /// A process that runs this program, by its boot and its id in the lineage.
    Process(Option<&'a str>, Option<&'a str>, u64),
}

/// Groups recordings that are in order of their starts.
fn starts(all: &[Found]) -> Vec<Vec<&Found>> {
    let (mut starts, mut by_bond) = (Vec::<Vec<_>>::new(), HashMap::new());
    // For each job, its latest attempt and the ranks that this has.
    let mut attempts = HashMap::<_, (usize, HashSet<u64>)>::new();
    for found @ Found { head, .. } in all {
        let process = |&id: &u64| Bond::Process(head.text(key::PROGRAM), head.text(key::BOOT_ID), id);
        let parent = head.number(key::PARENT);
        let family = || head.number(key::FAMILY).map(Bond::Family);
        let mut elders =
            parent.map(Bond::Recording).into_iter().chain(family()).chain(head.lineage().iter().skip(1).map(process));
        let new = starts.len();
        let start = elders.find_map(|bond| by_bond.get(&bond).copied()).unwrap_or_else(|| {
            let Some(rank) = head.number(key::RANK) else { return new };
            let attempt =
                attempts.entry((head.text(key::RUN), head.number(key::SIZE))).or_insert((new, HashSet::new()));
            if !attempt.1.insert(rank) {
                *attempt = (new, HashSet::from([rank]));
            }
            attempt.0
        });
        let own =
            [Bond::Recording(head.header.id)].into_iter().chain(family()).chain(head.lineage().first().map(process));
        // Forks stay together when their parent has no recording.
        let forked_from = head.lineage().get(1).filter(|_| is_fork(head)).map(process);
        by_bond.extend(own.chain(parent.map(Bond::Recording)).chain(forked_from).map(|bond| (bond, start)));
        starts.resize_with(new.max(start + 1), Vec::new);
        starts[start].push(found);
    }
    starts
}

fn is_fork(head: &Head) -> bool {
    head.number(key::PARENT).is_some() || head.value(key::FORKED) == Some(Raw::Bool(true))
}

/// Keeps the newest `keep` of the ended starts of this program on this host. `own` describes this process.
pub(crate) fn keep_newest(dir: &Path, own: Vec<u64>, keep: u64) {
    let prepared = std::path::absolute(dir).ok().filter(|dir| dir.exists()).map(|dir| os::prepare_data_folder(&dir));
    let (Some(Ok(dir)), Some(own)) = (&prepared, Head::of_words(own)) else { return };
    let is_drained = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(DRAINED_FOLDER_PREFIX.as_bytes());
    // A forked child is no restart.
    if dir.file_name().is_some_and(is_drained) || is_fork(&own) {
        return;
    }
    let system = FileSystem::of(dir);
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    // What another user has put here could block a read, or turn into a link.
    let owned = visible.map(|entry| entry.path()).filter(|folder| os::is_own(folder));
    let mut all: Vec<_> = owned.filter_map(Found::read).filter(|found| found.is_of_the_host_of(&own, system)).collect();
    all.sort_by_key(|found| found.head.header.started.unix_ns);
    // The start that this process belongs to has not ended.
    all.push(Found { folder: PathBuf::new(), head: own.clone() });
    let live_families = LazyCell::new(family::live_families);
    let is_of_this_program = |found: &&Found| found.shares(key::PROGRAM, &own);
    let has_ended = |found: &&Found| {
        !found.folder.as_os_str().is_empty()
            && steptrace_folder::life(&found.folder) == Life::Ended
            && found.head.number(key::FAMILY).is_none_or(|family| !live_families.contains(&family))
    };
    let ended = starts(&all)
        .into_iter()
        .rev()
        .filter(|start| start.iter().any(is_of_this_program) && start.iter().all(has_ended));
    for found in ended.skip(keep.try_into().unwrap_or(usize::MAX)).flatten().filter(is_of_this_program) {
        found.head.number(key::FAMILY).into_iter().for_each(family::remove_annex);
        let _ = steptrace_folder::remove(&found.folder);
    }
    steptrace_folder::remove_half_made(dir);
}
