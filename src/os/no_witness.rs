//! Where the kernel cannot be made to mark the end of a process.

use std::path::Path;

pub(crate) fn prepare(_process_file: &Path) {}

pub(crate) fn volunteer() {}

pub(crate) fn withdraw() {}

pub(crate) fn abandon() {}
