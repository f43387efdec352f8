//! Finding the traces that a path stands for.

use std::fs;
use std::path::{Path, PathBuf};

use steptrace_decode::Context;
use steptrace_decode::file_kind::{FileKind, belongs_to_recording};
use steptrace_format::layout::PROCESS_FILE;

use crate::chrome;
use crate::open::{Format, open};

/// How many folders deep a search goes, as that for recordings does.
const SEARCH_DEPTH: usize = 3;
/// In a folder, only files with these endings are looked into, with or without `.gz` after them.
const ENDINGS: [&str; 5] = ["json", "trace", "pb", "pbtxt", "textproto"];

/// The traces that `path` stands for: itself, or those in that folder, by name.
///
/// There are none if it is anything else, cannot be read, or is a folder that has a recording.
pub fn traces_in(path: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    if path.is_file() {
        let is_known = open(path, &Context::default()).is_ok_and(|(format, _)| format.is_some());
        // The importer then says what is wrong with it.
        let is_meant = || has_ending(path) && !matches!(FileKind::of(path), Ok(FileKind::Archive { .. }));
        found.extend((is_known || is_meant()).then(|| path.to_owned()));
    } else if list(path, SEARCH_DEPTH, &mut found).is_some() {
        found.retain(|file| is_trace(file));
        found.sort();
    } else {
        found.clear();
    }
    found
}

fn has_ending(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.').is_some_and(|(_, ending)| ENDINGS.contains(&ending))
}

/// Adds the files that have a trace's ending. Returns `None` on coming to a recording.
fn list(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Option<()> {
    if belongs_to_recording(&folder.join(PROCESS_FILE)) {
        return None;
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if has_ending(&path) && path.is_file() {
            found.push(path);
        } else if depth > 0 && path.is_dir() {
            list(&path, depth - 1, found)?;
        }
    }
    Some(())
}

/// Beside their traces, jobs keep settings and graphs in the same formats. A file that cannot be read may be a rank's,
/// and must not vanish in silence.
fn is_trace(file: &Path) -> bool {
    match open(file, &Context::default()) {
        Ok((Some(Format::Json), input)) => chrome::may_be_trace(input),
        Ok((format, _)) => format.is_some(),
        Err(_) => true,
    }
}
