//! The data folder, which holds the folders of processes. Hidden names in it are no recordings.

use std::fs::{self, DirEntry};
use std::path::Path;
use std::time::Duration;

use crate::{Life, life, remove};

/// Whether this is a folder with nothing but hidden files, such as its `.gitignore`.
pub fn is_empty(dir: &Path) -> bool {
    let is_hidden = |entry: DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    fs::read_dir(dir).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_hidden)))
}

/// Removes the hidden folders of processes that were killed while they started to record.
pub fn remove_half_made(dir: &Path) {
    /// A folder that is being made shows no sign of life at first.
    const LONGEST_START: Duration = Duration::from_secs(600);
    let is_half_made = |entry: &DirEntry| {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| Some(name.strip_prefix('.')?.rsplit_once('-')?.1));
        let age = || entry.metadata().ok().filter(fs::Metadata::is_dir)?.modified().ok()?.elapsed().ok();
        id.is_some_and(|id| id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
            && age().is_some_and(|age| age > LONGEST_START)
            && life(&entry.path()) == Life::Ended
    };
    fs::read_dir(dir).into_iter().flatten().flatten().filter(is_half_made).for_each(|entry| _ = remove(&entry.path()));
}
