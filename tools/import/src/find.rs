//! Finding the traces that a path stands for.

use std::fs;
use std::path::{Path, PathBuf};

use steptrace_decode::Context;
use steptrace_decode::file_kind::belongs_to_recording;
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
        found
            .extend(open(path, &Context::default()).is_ok_and(|(format, _)| format.is_some()).then(|| path.to_owned()));
    } else if list(path, SEARCH_DEPTH, &mut found).is_some() {
        found.retain(|file| is_trace(file));
        found.sort();
    } else {
        found.clear();
    }
    found
}

/// Adds the files that have a trace's ending. Returns `None` on coming to a recording.
fn list(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Option<()> {
    if belongs_to_recording(&folder.join(PROCESS_FILE)) {
        return None;
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_ascii_lowercase());
        let ending = name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.').map(|(_, ending)| ending);
        if name.starts_with('.') {
            continue;
        } else if ending.is_some_and(|ending| ENDINGS.contains(&ending)) && path.is_file() {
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
