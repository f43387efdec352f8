//! Opening a recording's file again, for a moment, in a host that may be closing descriptors.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::reserve::Room;

/// A file's device and inode, which tell it from another that takes its path or its descriptor.
type Identity = (u64, u64);

fn identity(file: &File) -> io::Result<Identity> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// The way back to a file that has been closed.
#[derive(Clone)]
pub(super) struct KnownFile {
    path: CString,
    identity: Identity,
}

impl KnownFile {
    pub(super) fn new(path: PathBuf, file: &File) -> io::Result<Self> {
        Ok(Self { path: CString::new(path.into_os_string().into_vec())?, identity: identity(file)? })
    }

    pub(super) fn move_to(&mut self, path: PathBuf) -> io::Result<()> {
        self.path = CString::new(path.into_os_string().into_vec())?;
        Ok(())
    }

    /// A signal handler may call this. The standard library would allocate for a long path.
    ///
    /// A host that closes all descriptors meanwhile gets the lowest numbers back first, so the file
    /// moves to a higher one before anything is written to it.
    pub(super) fn reopen(&self) -> io::Result<Reopened> {
        /// From 64 on, Linux would enlarge the table of descriptors, which can take milliseconds.
        const OUT_OF_THE_WAY: std::ops::Range<u64> = 32..60;
        // Nor should another thread's file take the number.
        let number = OUT_OF_THE_WAY.start + self.identity.1 % (OUT_OF_THE_WAY.end - OUT_OF_THE_WAY.start);
        let flags = libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOFOLLOW | libc::O_NONBLOCK;
        // SAFETY: the path is a C string.
        let low = Reopened::new(unsafe { libc::open(self.path.as_ptr(), flags) })?;
        // SAFETY: the call takes only numbers.
        let high = Reopened::new(unsafe { libc::fcntl(low.as_raw_fd(), libc::F_DUPFD_CLOEXEC, number as RawFd) });
        let file = high.unwrap_or(low);
        if file.identity == self.identity { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// The room on the file's file system, if a folder above the file can still be seen there.
    pub(super) fn room_above(&self) -> Option<Room> {
        let mut path = [0; 512];
        let length = self.path.count_bytes().min(path.len() - 1);
        path[..length].copy_from_slice(&self.path.as_bytes()[..length]);
        (0..length).rev().filter(|&at| self.path.as_bytes()[at] == b'/').find_map(|slash| {
            path[slash + 1] = 0;
            super::room_if_on(CStr::from_bytes_until_nul(&path).ok()?, self.identity.0)
        })
    }
}

/// An open file. Dropping it closes its descriptor, unless the host has closed that already.
pub(super) struct Reopened {
    file: ManuallyDrop<File>,
    identity: Identity,
}

impl Reopened {
    /// Takes what a call that makes a descriptor has returned.
    fn new(descriptor: RawFd) -> io::Result<Self> {
        if descriptor == -1 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and has no other owner.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
        Ok(Self { identity: identity(&file)?, file })
    }
}

impl std::ops::Deref for Reopened {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for Reopened {
    fn drop(&mut self) {
        if identity(&self.file).is_ok_and(|now| now == self.identity) {
            // SAFETY: the descriptor is still this file's, and nothing uses it again.
            unsafe { libc::close(self.file.as_raw_fd()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_the_host_has_taken_over_stays_open() {
        let (ours, hosts) = (tempfile::NamedTempFile::new().unwrap(), tempfile::tempfile().unwrap());
        let reopened = KnownFile::new(ours.path().to_owned(), ours.as_file()).unwrap().reopen().unwrap();
        assert!(reopened.as_raw_fd() >= 32);
        // SAFETY: the call takes only numbers, and the test takes the place of the number's owner.
        let taken_over = unsafe { File::from_raw_fd(libc::dup2(hosts.as_raw_fd(), reopened.as_raw_fd())) };
        drop(reopened);
        assert_eq!(identity(&taken_over).unwrap(), identity(&hosts).unwrap());
    }
}
