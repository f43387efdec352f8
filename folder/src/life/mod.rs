//! Whether a process still writes to its folder.
//!
//! No one sign can be trusted everywhere, so a folder has ended only when its lock is free and a
//! second sign agrees.
//!
//! | Sign | Where it fails |
//! |---|---|
//! | The **lock** on the `lock` file | On an overlay it goes with its descriptor, which a daemon closes, and does not show in the folder below. A network may keep it to one host |
//! | Whether anybody has that file **open** for writing | Only local file systems tell, and no overlay |
//! | The **process** itself, and what it maps | It cannot be seen from another container or host |
//! | The **marks** that an exit and the kernel leave in the `process` file | A power cut leaves none, and not every process has a [witness](Witness) |

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod os;

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

use steptrace_format::key;
use steptrace_format::layout::{LOCK_FILE, PROCESS_FILE};

use crate::{FileSystem, Head, Witness, open_plain};

/// Whether a process still writes to its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// It does.
    Running,
    /// Nothing will write to the folder again, as with any copy. Only such a folder may be removed.
    Ended,
    /// It cannot be told from here.
    Unknown,
}

/// What came of looking for a recording's process. One that was found has its id, as seen from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
enum Sighting {
    /// It maps these very files.
    Writing(u64),
    /// It exists, but will not show what it maps. It may be another program by now.
    Present(u64),
    /// It would be seen from here if it wrote to the folder.
    Gone,
    /// It ran on another machine, or before this one was last started.
    OtherBoot,
    /// It is out of sight, if it exists.
    Unseen,
}

/// Looks for signs of life of the process whose folder this is. A folder that is gone has ended.
pub fn life(folder: &Path) -> Life {
    // The lock comes first: whatever is read after it was found free is final.
    let lock = open_plain(&folder.join(LOCK_FILE));
    let is_locked = lock.as_ref().is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)));
    let head = Head::read(folder);
    if is_locked {
        // A child can inherit the descriptor that holds the lock.
        let is_stale =
            |head: Head| head.witness() == Witness::SawTheEnd && os::look_for(folder, &head) == Sighting::Gone;
        return if head.is_ok_and(is_stale) { Life::Ended } else { Life::Running };
    }
    let is_missing = |error: &io::Error| error.kind() == ErrorKind::NotFound;
    let held_open = match (lock, &head) {
        (Ok(lock), _) => Some(lock),
        (Err(lock), Err(head)) if is_missing(&lock) && is_missing(head) => return Life::Ended,
        (Err(lock), _) if is_missing(&lock) => open_plain(&folder.join(PROCESS_FILE)).ok(),
        (Err(_), _) => return Life::Unknown,
    };
    let system = FileSystem::of(folder);
    let by_open_files = || by_open_files(held_open.as_ref()?, system);
    match head {
        Err(_) => by_open_files().unwrap_or(Life::Unknown),
        Ok(head) if head.header.copied.unix_ns != 0 => Life::Ended,
        Ok(head) if head.is_pointer() => match head.storage() {
            Some(storage) => life(&storage),
            None => of_pointer_to_nowhere(folder, &head, by_open_files()),
        },
        Ok(head) => by_open_files().unwrap_or_else(|| by_process_and_marks(folder, &head, system)),
    }
}

/// Whether a signal or a debugger holds the process that writes to this folder. Only Linux tells, and only
/// of a process that can be seen from here.
pub fn is_stopped(folder: &Path) -> bool {
    let sighting = Head::read(folder).map(|head| os::look_for(folder, &head));
    matches!(sighting, Ok(Sighting::Writing(pid) | Sighting::Present(pid)) if os::is_stopped(pid))
}

fn by_open_files(file: &File, system: FileSystem) -> Option<Life> {
    let is_open = matches!(system, FileSystem::Disk | FileSystem::Memory).then(|| os::is_open_for_writing(file))??;
    Some(if is_open { Life::Running } else { Life::Ended })
}

fn by_process_and_marks(folder: &Path, head: &Head, system: FileSystem) -> Life {
    let is_local_copy = head.is_copy() && system.is_local();
    match (os::look_for(folder, head), head.witness()) {
        (Sighting::Writing(_), _) => Life::Running,
        (Sighting::Gone, _) | (_, Witness::SawTheEnd) => Life::Ended,
        _ if is_local_copy => Life::Ended,
        (Sighting::OtherBoot, _) if system.is_local() => Life::Ended,
        (Sighting::Present(_) | Sighting::Unseen, Witness::Watching) if system.is_local() => Life::Running,
        _ if head.header.exited.unix_ns != 0 => Life::Ended,
        _ => Life::Unknown,
    }
}

/// The folder points to files in another host's or container's own storage, or to files that are gone.
fn of_pointer_to_nowhere(folder: &Path, head: &Head, by_open_files: Option<Life>) -> Life {
    let is_of_this_host = || host_name().is_some_and(|own| head.text(key::HOST) == Some(&own));
    match (os::look_for(folder, head), by_open_files) {
        (Sighting::Writing(_) | Sighting::Present(_), _) | (_, Some(Life::Running)) => Life::Running,
        // Other hosts open no file here, even where this one serves them the folder.
        (Sighting::Gone, _) | (Sighting::Unseen, Some(Life::Ended)) => Life::Ended,
        (Sighting::OtherBoot, _) if is_of_this_host() => Life::Ended,
        _ => Life::Unknown,
    }
}

#[cfg(unix)]
fn host_name() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most the given length.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    Some(std::ffi::CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
}

#[cfg(not(unix))]
fn host_name() -> Option<String> {
    None
}

/// Whether some process, be it a zombie or another user's, has this id.
#[cfg(unix)]
fn is_in_use(pid: libc::pid_t) -> bool {
    // SAFETY: signal 0 is never sent.
    pid > 0 && (unsafe { libc::kill(pid, 0) } == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH))
}
