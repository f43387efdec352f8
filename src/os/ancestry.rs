//! This process's ancestors and siblings, as `/proc` shows them.
//!
//! A process's *id* here is made of what is not reused: its pid, its start time and its namespace.

use std::fs::{self, File};
use std::io::Read;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use steptrace_format::layout::mix;

/// What `/proc/PID/stat` says. The numbers of its fields are those of proc_pid_stat(5).
struct Status {
    id: u64,
    pid: u64,
    parent: u64,
    is_zombie: bool,
    has_not_executed: bool,
    name: String,
    /// Where its stack starts, or 0 if we may not know.
    stack: u64,
}

/// Reads processes of this pid namespace.
struct Reader(u64);

impl Reader {
    fn new() -> Self {
        #[cfg(unix)]
        return Self(fs::metadata("/proc/self/ns/pid").map_or(0, |found| std::os::unix::fs::MetadataExt::ino(&found)));
        #[cfg(not(unix))]
        return Self(0);
    }

    fn status(&self, pid: impl std::fmt::Display) -> Option<Status> {
        const PF_FORKNOEXEC: u64 = 0x40;
        let text = read_start(&format!("/proc/{pid}/stat"))?;
        let (pid, rest) = text.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        let (pid, number) = (pid.parse().ok()?, |field: usize| fields.get(field - 3)?.parse::<u64>().ok());
        Some(Status {
            id: [self.0, pid, number(22)?].into_iter().fold(0, mix),
            pid,
            parent: number(4)?,
            is_zombie: rest.starts_with(['Z', 'X']),
            has_not_executed: number(9)? & PF_FORKNOEXEC != 0,
            name: name.to_owned(),
            stack: number(28).unwrap_or(0),
        })
    }

    /// Some of the other children of `parent` that are alive.
    fn siblings(&self, own: &Status) -> Vec<u64> {
        const THREADS: usize = 256;
        const SIBLINGS: usize = 16;
        let threads = fs::read_dir(format!("/proc/{}/task", own.parent)).into_iter().flatten().flatten().take(THREADS);
        let lists: Vec<_> = threads.filter_map(|thread| read_start(thread.path().join("children").to_str()?)).collect();
        // Each pid is followed by a space, unless the list was cut there.
        let pids = lists.iter().flat_map(|list| list.split_inclusive(' ').filter_map(|pid| pid.strip_suffix(' ')));
        // Those with the nearest pids were most likely started with this one.
        let mut pids: Vec<u64> = pids.filter_map(|pid| pid.parse().ok()).collect();
        pids.sort_by_key(|pid| pid.abs_diff(own.pid));
        let others = pids.into_iter().take(SIBLINGS).filter_map(|pid| self.status(pid));
        others.filter(|other| other.pid != own.pid && !other.is_zombie).map(|other| other.id).collect()
    }
}

fn read_start(path: &str) -> Option<String> {
    let mut bytes = [0; 2048];
    let length = File::open(path).ok()?.read(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
}

/// The pid that the recorder was loaded in, or 0. It is written before there is a thread to read it.
static LOADED_IN: AtomicU32 = AtomicU32::new(0);

/// Lets this process's forks know themselves where `/proc` does not tell them, as under an emulator.
pub(crate) fn note_loading() {
    LOADED_IN.store(std::process::id(), Relaxed);
}

/// Where a process stands among others.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ancestry {
    /// The ids of the process, its parent, and so on up.
    pub(crate) lineage: Vec<u64>,
    /// Whether it still runs its parent's program.
    pub(crate) is_fork: bool,
    pub(crate) live_siblings: Vec<u64>,
}

impl Ancestry {
    const GENERATIONS: usize = 16;

    /// Siblings cost the most to find, so they are left out unless they are wanted.
    pub(crate) fn of_this_process(with_siblings: bool) -> Self {
        let reader = Reader::new();
        let line = std::iter::successors(reader.status("self"), |child| reader.status(child.parent));
        let line: Vec<_> = line.take(Self::GENERATIONS).collect();
        let Some(own) = line.first() else { return Self { lineage: bare_pids(), ..Self::default() } };
        // A daemon has not executed either since it forked, but it has another parent by now.
        let is_alike = |parent: &Status| parent.name == own.name || own.stack != 0 && parent.stack == own.stack;
        let is_fork = own.has_not_executed && line.get(1).is_some_and(is_alike)
            || own.parent != 0 && own.parent == u64::from(LOADED_IN.load(Relaxed));
        Self {
            lineage: line.iter().map(|status| status.id).collect(),
            is_fork,
            live_siblings: if with_siblings && !is_fork { reader.siblings(own) } else { Vec::new() },
        }
    }

    /// That of this process, which is a fork of the one that `self` is of. It reads only one file.
    pub(crate) fn of_fork(&self) -> Self {
        let own = Reader::new().status("self").map(|own| own.id).or_else(|| bare_pids().first().copied());
        let lineage = own.into_iter().flat_map(|own| [own].into_iter().chain(self.lineage.iter().copied()));
        Self { lineage: lineage.take(Self::GENERATIONS).collect(), is_fork: true, live_siblings: Vec::new() }
    }
}

/// The lineage on systems without `/proc`. On Linux, containers repeat pids too often for that.
fn bare_pids() -> Vec<u64> {
    #[cfg(unix)]
    let pids = [std::process::id(), std::os::unix::process::parent_id()];
    #[cfg(not(unix))]
    let pids = [std::process::id()];
    if cfg!(target_os = "linux") { Vec::new() } else { pids.map(u64::from).into() }
}
