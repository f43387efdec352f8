//! A **family** is a process with all its forks. Any of them can be without a recording, as is a server
//! that only forks, or a daemon before its first event.
//!
//! Its recordings hold its random id, and each of its processes maps a **marker** with that id in its
//! name. Members that have dropped their privileges and cannot write to the data folder record into its
//! **annex**, whose name nobody else can know beforehand.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Life, life, remove};

const MARKER_PREFIX: &str = "steptrace-family-";
const ANNEX_PREFIX: &str = "/tmp/steptrace-annex-";

/// The name of the memory that marks the members of a family.
pub fn marker_name(family: u64) -> String {
    format!("{MARKER_PREFIX}{family:016x}")
}

/// The families that have a process in sight. It reads the mappings of every process, so ask once.
pub fn live_families() -> HashSet<u64> {
    let is_process = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_process);
    let families = |maps: Vec<u8>| -> Vec<u64> {
        let id = |after: &str| u64::from_str_radix(after.get(..16)?, 16).ok();
        String::from_utf8_lossy(&maps).split(&format!("/memfd:{MARKER_PREFIX}")).skip(1).filter_map(id).collect()
    };
    processes.filter_map(|process| fs::read(process.path().join("maps")).ok()).flat_map(families).collect()
}

/// The data folder for those who lack permission for their own. `key` is a family's id, or one that `record` gave.
pub fn annex(key: u64) -> PathBuf {
    format!("{ANNEX_PREFIX}{key:016x}").into()
}

/// Whether this data folder is an annex.
pub fn is_annex(dir: &Path) -> bool {
    dir.as_os_str().as_encoded_bytes().starts_with(ANNEX_PREFIX.as_bytes())
}

/// An annex, if it has been made. A link is none.
pub fn existing_annex(key: u64) -> Option<PathBuf> {
    Some(annex(key)).filter(|annex| annex.symlink_metadata().is_ok_and(|found| found.is_dir()))
}

/// Removes an annex with the recordings in it that have ended.
pub fn remove_annex(key: u64) {
    let Some(annex) = existing_annex(key) else { return };
    let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    let folders = fs::read_dir(&annex).into_iter().flatten().flatten().filter(is_folder).map(|entry| entry.path());
    folders.filter(|folder| life(folder) == Life::Ended).for_each(|folder| _ = remove(&folder));
    let _ = fs::remove_dir(annex);
}
