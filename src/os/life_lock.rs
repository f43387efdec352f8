//! The lock by which others see that this process lives.

use std::fs::File;
use std::io;
use std::os::fd::{IntoRawFd, RawFd};
use std::path::Path;

use memmap2::MmapRaw;
use steptrace_folder::FileSystem;

use super::system::status;

/// It lasts until it is dropped, or the process exits or execs.
pub(crate) struct LifeLock {
    /// Keeps the file open without a descriptor, which a daemon would close and a child would inherit.
    _mapping: Option<MmapRaw>,
    /// The descriptor and its file's device and inode, where nothing else can hold the lock.
    open: Option<(RawFd, (libc::dev_t, libc::ino_t))>,
}

fn identity(descriptor: RawFd) -> Option<(libc::dev_t, libc::ino_t)> {
    status(descriptor).filter(|status| status.st_size == 0).map(|status| (status.st_dev, status.st_ino))
}

#[cfg(target_os = "linux")]
fn map_for_this_process(file: &File) -> Option<MmapRaw> {
    let mapping = memmap2::MmapOptions::new().len(1).map_raw_read_only(file).ok()?;
    mapping.advise(memmap2::Advice::DontFork).ok().map(|()| mapping)
}

#[cfg(not(target_os = "linux"))]
fn map_for_this_process(_: &File) -> Option<MmapRaw> {
    None
}

impl LifeLock {
    /// Creates the file and locks it. Where there are no locks, having it open is still a sign of life.
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let file = super::create_file_with(path, &[])?;
        let _ = file.try_lock();
        let mapping = map_for_this_process(&file);
        if mapping.is_some() && FileSystem::of(path) != FileSystem::Overlay {
            return Ok(Self { _mapping: mapping, open: None });
        }
        // A clone is never one of the standard streams, which the host may have closed and still write to.
        let descriptor = file.try_clone().ok().map(File::into_raw_fd);
        Ok(Self {
            _mapping: mapping,
            open: descriptor.and_then(|descriptor| Some((descriptor, identity(descriptor)?))),
        })
    }

    /// Keeps a forked child from making its dead parent look alive.
    pub(crate) fn abandon(&self) {
        // The host may have closed the descriptor and reused its number.
        if let Some((descriptor, file)) = self.open
            && identity(descriptor) == Some(file)
        {
            // SAFETY: the descriptor is the lock's, and nothing uses it again.
            unsafe { libc::close(descriptor) };
        }
    }
}

impl Drop for LifeLock {
    fn drop(&mut self) {
        self.abandon();
    }
}
