//! The signs of life on systems other than Linux.

use std::fs::File;
use std::path::Path;

use super::Sighting;
use crate::Head;

pub(super) fn is_open_for_writing(_: &File) -> Option<bool> {
    None
}

pub(super) fn is_stopped(_: u64) -> bool {
    false
}

#[cfg(unix)]
pub(super) fn look_for(_: &Path, head: &Head) -> Sighting {
    use steptrace_format::key;
    // Only Linux has ids for its boots.
    if head.text(key::BOOT_ID).is_some() {
        return Sighting::OtherBoot;
    }
    match head.number(key::PID).and_then(|pid| pid.try_into().ok()) {
        Some(pid) if super::is_in_use(pid) => Sighting::Present(pid as u64),
        _ => Sighting::Gone,
    }
}

/// No program closes handles that are not its own here, and a mapped file cannot be removed.
#[cfg(not(unix))]
pub(super) fn look_for(_: &Path, _: &Head) -> Sighting {
    Sighting::Gone
}
