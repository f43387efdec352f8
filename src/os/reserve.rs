//! The **reserve**: the bytes and inodes of a file system that the recorder leaves to others.
//!
//! It is a quarter of each, up to 256 MiB and 16,384 inodes. Blocks that are kept for root do not
//! count as free. Many processes can look at once and all find room, so whoever takes some looks
//! again afterwards, and gives it back if the reserve has been touched.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const MOST_BYTES: u64 = 256 << 20;
const MOST_INODES: u64 = 1 << 14;

/// Bytes or inodes of a file system. One without a limit has 0 in all.
#[derive(Clone, Copy, Default)]
pub(super) struct Stock {
    pub(super) all: u64,
    pub(super) free: u64,
}

impl Stock {
    /// What is free beyond the reserve, and beyond a `margin` of up to as much again.
    fn spare(self, most_reserve: u64, margin: u64) -> Option<u64> {
        let reserve = (self.all / 4).min(most_reserve);
        // A folder keeps the block that it grew by for an entry that is given back, so a little more stays free.
        let reserve = reserve + reserve / 128;
        if self.all == 0 { Some(u64::MAX) } else { self.free.checked_sub(reserve + margin.min(reserve)) }
    }
}

/// What a file system has. The default is one that does not say.
#[derive(Clone, Copy, Default)]
pub(super) struct Room {
    pub(super) bytes: Stock,
    pub(super) inodes: Stock,
}

impl Room {
    pub(super) fn spare_bytes(&self) -> u64 {
        self.bytes.spare(MOST_BYTES, 0).unwrap_or(0)
    }

    /// Fails unless a file that holds `held` bytes may take `more`. The larger it is, the more it
    /// must leave, so that the rings that come first cannot starve those that come later.
    pub(super) fn allow_growth(&self, held: u64, more: u64) -> io::Result<()> {
        const MARGIN_PER_BYTE: u64 = 8;
        let fits = self.bytes.spare(MOST_BYTES, held * MARGIN_PER_BYTE).is_some_and(|spare| spare >= more);
        if fits { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn allow_files(&self, inodes: u64, bytes: u64) -> io::Result<()> {
        if self.allow_growth(0, bytes).is_ok() && self.inodes.spare(MOST_INODES, 0) >= Some(inodes) {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::StorageFull, "its file system is nearly full"))
    }
}

fn room_beside(path: &Path) -> Room {
    super::room_in(path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

/// Whether files that may never be used can be made beside `path` without crowding out any others.
pub(crate) fn has_inodes_to_spare(path: &Path) -> bool {
    room_beside(path).inodes.spare(MOST_INODES, u64::MAX).is_some()
}

/// The bytes and the inodes that the recorder could still take in `dir`.
pub(crate) fn spare_in(dir: &Path) -> (u64, u64) {
    let room = super::room_in(dir);
    (room.spare_bytes(), room.inodes.spare(MOST_INODES, 0).unwrap_or(0))
}

/// Creates a folder that only its owner can open, if there is room for a small recording in it.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    const SMALL_RECORDING: (u64, u64) = (5, 28 << 10);
    room_beside(path).allow_files(SMALL_RECORDING.0, SMALL_RECORDING.1)?;
    super::create_folder(path)?;
    room_beside(path).allow_files(0, 0).inspect_err(|_| _ = fs::remove_dir(path))
}

/// Creates a private file with this content, without raising SIGXFSZ. If that fails, no file is left.
pub(crate) fn write_new_file(path: &Path, content: &[u8]) -> io::Result<()> {
    create_file_with(path, content).map(drop)
}

/// Does as [`write_new_file`], and returns the file.
pub(crate) fn create_file_with(path: &Path, content: &[u8]) -> io::Result<File> {
    super::check_file_size(content.len() as u64)?;
    room_beside(path).allow_files(1, content.len() as u64)?;
    let mut file = super::file_options().create_new(true).open(path)?;
    let written = file.write_all(content).and_then(|()| super::room_around(&file).allow_files(0, 0));
    written.map(|()| file).inspect_err(|_| _ = fs::remove_file(path))
}
