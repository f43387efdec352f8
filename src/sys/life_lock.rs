//! The lock by which others see that this process lives.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};

use super::os::status;

/// The lock that shows that this process lives. It lasts until the process exits or execs.
pub(crate) struct LifeLock {
    /// The descriptor and its file's inode, where nothing else can hold the lock.
    open: Option<(RawFd, libc::ino_t)>,
}

impl LifeLock {
    pub(crate) fn hold(file: File) -> io::Result<Self> {
        file.try_lock()?;
        let inode = status(file.as_raw_fd()).ok_or_else(io::Error::last_os_error)?.st_ino;
        Ok(Self { open: (!super::hold_open_through_mapping(&file)).then(|| (file.into_raw_fd(), inode)) })
    }

    /// Keeps a forked child from making its dead parent look alive.
    pub(crate) fn abandon(&self) {
        // The host may have closed the descriptor and reused its number.
        if let Some((descriptor, inode)) = self.open
            && status(descriptor).is_some_and(|status| status.st_ino == inode && status.st_size == 0)
        {
            // SAFETY: the descriptor is the lock's, and nothing uses it again.
            unsafe { libc::close(descriptor) };
        }
    }
}
