//! Where the kernel cannot be made to mark the end of a process.

use std::path::Path;

pub(crate) fn appoint(_process_file: &Path) {}

#[cfg(unix)]
pub(super) fn volunteer() {}

#[cfg(unix)]
pub(super) fn withdraw() {}

pub(crate) fn abandon() {}
