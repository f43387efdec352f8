//! Telling a recording from a copy of it.
//!
//! A `process` file holds its own origin: the low half of its inode number, and above that the low
//! half of its time of birth in nanoseconds, or 0 where that is unknown. A copy has the same word
//! and another origin.

use std::fs::Metadata;
use std::time::UNIX_EPOCH;

/// The word for a `process` file to hold, or 0 where there are no inodes.
pub fn origin_of(file: &Metadata) -> u64 {
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(file) as u32;
    #[cfg(not(unix))]
    let inode = 0u32;
    let birth = file.created().ok().and_then(|birth| birth.duration_since(UNIX_EPOCH).ok());
    u64::from(birth.map_or(0, |birth| birth.as_nanos() as u32)) << 32 | u64::from(inode)
}

/// A sandbox can hide the time of birth from the writer or from the reader.
pub(crate) fn differ(one: u64, other: u64) -> bool {
    [0, 32]
        .into_iter()
        .map(|shift| [one, other].map(|origin| (origin >> shift) as u32))
        .any(|[one, other]| one != other && one != 0 && other != 0)
}
