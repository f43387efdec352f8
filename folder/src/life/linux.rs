//! The signs of life that Linux gives: leases, and `/proc`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use steptrace_format::key;
use steptrace_format::layout::{LOCK_FILE, PROCESS_FILE, mix, unmix};

use super::Sighting;
use crate::Head;

/// The inode of the pid namespace that holds all others: `PROC_PID_INIT_INO` in the kernel.
const OUTERMOST_NAMESPACE: u64 = 0xefff_fffc;

/// The kernel grants a read lease only on a file that nobody has open or mapped for writing.
pub(super) fn is_open_for_writing(file: &File) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: these commands take only numbers.
    let control = |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) == 0 };
    // The recorder never opens a lock file twice. Should something else open it for writing between
    // the next two calls, we would be told by a signal, and this one is ignored unless it has a handler.
    if !control(F_SETSIG, libc::SIGURG) {
        return None;
    }
    if control(libc::F_SETLEASE, libc::F_RDLCK) {
        control(libc::F_SETLEASE, libc::F_UNLCK);
        return Some(false);
    }
    (io::Error::last_os_error().kind() == ErrorKind::WouldBlock).then_some(true)
}

pub(super) fn look_for(folder: &Path, head: &Head) -> Sighting {
    match (head.text(key::BOOT_ID), fs::read_to_string("/proc/sys/kernel/random/boot_id")) {
        (Some(then), Ok(now)) if then == now.trim() => {}
        (Some(_), Ok(_)) => return Sighting::OtherBoot,
        _ => return Sighting::Unseen,
    }
    let (Some(pid), Ok(namespace)) = (head.number(key::PID), fs::metadata("/proc/self/ns/pid")) else {
        return Sighting::Unseen;
    };
    let inode = |name| folder.join(name).symlink_metadata().ok().map(|file| file.ino());
    let wanted = Wanted { pid, files: [LOCK_FILE, PROCESS_FILE].map(|name| (name, inode(name))) };
    // `/proc` can be that of an outer namespace, and then has other numbers.
    let has_own_numbers =
        fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&std::process::id().to_string()));
    match start_if_in(namespace.ino(), pid, head).filter(|_| has_own_numbers) {
        Some(started) => wanted.in_own_namespace(started),
        None => wanted.in_inner_namespaces(namespace.ino() == OUTERMOST_NAMESPACE),
    }
}

/// When the process started, in ticks since the boot, if it was in this pid namespace.
///
/// Its id in the lineage is a hash of its namespace, its pid and that time. With the first two right,
/// undoing the hash gives a small number, and otherwise a random one.
fn start_if_in(namespace: u64, pid: u64, head: &Head) -> Option<u64> {
    const TEN_YEARS_IN_TICKS: u64 = 100 * 86_400 * 3_653;
    Some(unmix(mix(mix(0, namespace), pid), *head.lineage().first()?)).filter(|&ticks| ticks < TEN_YEARS_IN_TICKS)
}

fn in_proc(pid: u64) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}

/// A tracer such as `strace` holds one thread for moments, so all that have not exited must be held.
pub(super) fn is_stopped(pid: u64) -> bool {
    let threads = fs::read_dir(in_proc(pid).join("task")).into_iter().flatten().flatten();
    let state = |thread: fs::DirEntry| read(thread.path().join("stat")).ok()?.rsplit_once(") ")?.1.chars().next();
    let states: Vec<_> = threads.filter_map(state).collect();
    // A thread in an uninterruptible sleep stops only when it wakes.
    let is_held = |state: &char| matches!(state, 'T' | 't');
    states.iter().any(is_held) && states.iter().all(|state| is_held(state) || matches!(state, 'D' | 'Z' | 'X'))
}

fn read(path: PathBuf) -> io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn is_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

/// The process that would be writing to a folder.
struct Wanted {
    /// In its own namespace.
    pid: u64,
    /// The names and inodes of files that it maps. Paths and devices depend on who looks.
    files: [(&'static str, Option<u64>); 2],
}

impl Wanted {
    fn in_own_namespace(&self, started: u64) -> Sighting {
        if !self.pid.try_into().is_ok_and(super::is_in_use) {
            return Sighting::Gone;
        }
        let process = in_proc(self.pid);
        match self.is_mapped_by(&process) {
            Ok(true) => Sighting::Writing(self.pid),
            Ok(false) => Sighting::Gone,
            Err(_) if read(process.join("stat")).is_ok_and(|status| is_zombie_or_other(&status, started)) => {
                Sighting::Gone
            }
            Err(_) => Sighting::Present(self.pid),
        }
    }

    fn in_inner_namespaces(&self, sees_all: bool) -> Sighting {
        let Ok(entries) = fs::read_dir("/proc") else { return Sighting::Unseen };
        let mut sighting = if sees_all { Sighting::Gone } else { Sighting::Unseen };
        for number in entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            let process = in_proc(number);
            let has_pid = read(process.join("status")).map(|status| innermost_pid(&status) == Some(self.pid));
            match has_pid.and_then(|has_pid| Ok(has_pid && self.is_mapped_by(&process)?)) {
                Ok(true) => return Sighting::Writing(number),
                Err(error) if !is_gone(&error) => sighting = Sighting::Unseen,
                _ => {}
            }
        }
        sighting
    }

    /// A thread that has exited shows no mappings, and the first one may have while others go on.
    fn is_mapped_by(&self, process: &Path) -> io::Result<bool> {
        for thread in fs::read_dir(process.join("task"))? {
            match read(thread?.path().join("maps")) {
                Ok(maps) if !maps.is_empty() => return Ok(maps.lines().any(|line| self.is_own_file(line))),
                Err(error) if !is_gone(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }

    fn is_own_file(&self, mapping: &str) -> bool {
        let (inode, name) =
            (mapping.split(' ').nth(4).and_then(|inode| inode.parse().ok()), mapping.rsplit('/').next());
        inode.is_some() && name.is_some_and(|name| self.files.contains(&(name, inode)))
    }
}

fn innermost_pid(status: &str) -> Option<u64> {
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    field("NSpid:").or_else(|| field("Pid:"))?.split_whitespace().last()?.parse().ok()
}

/// Reads the `stat` file of proc(5).
fn is_zombie_or_other(status: &str, started: u64) -> bool {
    let fields: Vec<_> = status.rsplit_once(") ").map_or("", |(_, fields)| fields).split(' ').collect();
    let (state, threads, start) = (fields.first(), fields.get(17), fields.get(19));
    (state, threads) == (Some(&"Z"), Some(&"1")) || start.is_some_and(|start| start.parse() != Ok(started))
}
