//! How `steptrace record` keeps forks from being recycled before it has archived them.
//!
//! It locks the bytes of the data folder itself, of which each recording's id names one, and unlocks
//! those that it is done with. That writes nothing, works for several at once, and ends with the process.

use std::fs::File;
use std::path::Path;

/// Holds every recording in a data folder, present or future, until this is dropped.
#[derive(Debug)]
pub struct Hold(File);

impl Hold {
    /// `None` where the file system has no such locks.
    pub fn all_in(dir: &Path) -> Option<Self> {
        File::open(dir).ok().filter(|dir| locks::set(dir, None, true)).map(Self)
    }

    /// Lets one recording be recycled.
    pub fn release(&self, id: u64) {
        locks::set(&self.0, Some(id), false);
    }

    /// Forgets a release, once the recording is gone. The kernel's list of locks then stays short.
    pub fn forget(&self, id: u64) {
        locks::set(&self.0, Some(id), true);
    }
}

pub(crate) fn is_held(dir: &Path, id: u64) -> bool {
    File::open(dir).is_ok_and(|dir| locks::is_set(&dir, id))
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod locks {
    use std::fs::File;
    use std::os::fd::AsRawFd;

    /// Applies a command to the byte of an id, or to all. Returns the kind of lock that it answers with.
    fn control(dir: &File, command: libc::c_int, kind: libc::c_int, id: Option<u64>) -> Option<libc::c_int> {
        // SAFETY: a zeroed `flock` is valid, and the call only reads and fills it.
        unsafe {
            let (l_start, l_len) = id.map_or((0, 0), |id| ((id >> 2) as libc::off_t, 1));
            let mut lock = libc::flock { l_type: kind as libc::c_short, l_start, l_len, ..std::mem::zeroed() };
            (libc::fcntl(dir.as_raw_fd(), command, &raw mut lock) == 0).then_some(lock.l_type.into())
        }
    }

    pub(super) fn set(dir: &File, id: Option<u64>, is_locked: bool) -> bool {
        control(dir, libc::F_OFD_SETLK, if is_locked { libc::F_RDLCK } else { libc::F_UNLCK }, id).is_some()
    }

    pub(super) fn is_set(dir: &File, id: u64) -> bool {
        control(dir, libc::F_OFD_GETLK, libc::F_WRLCK, Some(id)).is_some_and(|found| found != libc::F_UNLCK)
    }
}

/// Without locks on bytes, the whole folder is held until the end.
#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
mod locks {
    use std::fs::{File, TryLockError};

    pub(super) fn set(dir: &File, id: Option<u64>, _: bool) -> bool {
        id.is_none() && dir.lock_shared().is_ok()
    }

    pub(super) fn is_set(dir: &File, _: u64) -> bool {
        matches!(dir.try_lock(), Err(TryLockError::WouldBlock))
    }
}
