//! Whether a process still writes to its folder.

use std::fs::TryLockError;
use std::path::Path;

use steptrace_format::layout::LOCK_FILE;

/// Whether a process still writes to its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// It does.
    Running,
    /// Nothing will write to the folder again. Only such a folder may be removed.
    Ended,
    /// It cannot be told from here.
    Unknown,
}

/// Looks for signs of life of the process whose folder this is.
pub fn life(folder: &Path) -> Life {
    match crate::open_plain(&folder.join(LOCK_FILE)).map(|lock| lock.try_lock_shared()) {
        Ok(Ok(())) => Life::Ended,
        Ok(Err(TryLockError::WouldBlock)) => Life::Running,
        _ => Life::Unknown,
    }
}
