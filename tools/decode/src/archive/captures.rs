//! A process's captures in an archive: adding them, and naming one by a path below the archive's.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::copy::{ArchiveWriter, Cursor};
use super::reading::Archive;
use crate::captures::{Capture, CapturedStep};
use crate::description::Description;
use crate::error::{Error, ErrorCause};
use crate::source::folder;

/// The captures of one process that are in the archive: their names, and when they were made.
#[derive(Default)]
pub(super) struct AddedCaptures(HashSet<(String, u64)>);

impl<W: Write> ArchiveWriter<W> {
    /// Adds those of a process's captures that are new. A process that runs can replace one meanwhile.
    pub(super) fn add_captures(&mut self, process: &Description, added: &mut AddedCaptures) -> io::Result<()> {
        const MOST_LOOKS: usize = 8;
        for look in 0..MOST_LOOKS {
            let mut new = process.captures();
            new.retain(|capture| added.0.insert((capture.name.clone(), capture.saved_ns())));
            // A capture has no name for a moment while it is replaced, so one look proves nothing.
            if new.is_empty() && look > 0 {
                break;
            }
            new.iter().try_for_each(|capture| self.add_capture(process.id, capture))?;
        }
        Ok(())
    }

    fn add_capture(&mut self, process: u64, capture: &Capture) -> io::Result<()> {
        let Capture { name, description, archived } = capture;
        let contents = archived.as_ref().map_or_else(|| folder::load(description), |frames| frames.load(description));
        let damage = self.damage.clone();
        self.framer.start_capture();
        self.add(&contents, std::iter::once(0..usize::MAX), |_| Cursor::default())?;
        let is_unchanged = archived.is_some()
            || folder::describe(capture.path()).ok().flatten().is_some_and(|now| now.header == description.header);
        self.framer.end_capture(&mut self.frames, is_unchanged.then_some((process, name)));
        if is_unchanged {
            self.captures.insert((process, name.clone()));
        } else {
            self.damage = damage;
        }
        self.flush()
    }
}

impl Archive {
    /// Gives each capture to its process, whose id comes with it. Of those with one name, the last counts.
    pub(super) fn adopt(&mut self, archive: &Path, mut captures: Vec<Capture>) {
        let order = |capture: &Capture| (crate::captures::number_and_step(&capture.name), capture.description.id);
        captures.reverse();
        captures.sort_by_key(order);
        captures.dedup_by_key(|capture| order(capture));
        for namesakes in captures.chunk_by(|one, other| one.name == other.name) {
            for mut capture in namesakes.iter().cloned() {
                let Description { id, path, captured, .. } = &mut capture.description;
                let process = (namesakes.len() > 1).then(|| archive.join(format!("{id:016x}")));
                *path = process.as_deref().unwrap_or(archive).join(&capture.name);
                *captured = captured.take().or_else(|| CapturedStep::from_name(path));
                if let Ok(at) = self.processes.binary_search_by_key(id, |(process, _)| process.id) {
                    self.processes[at].0.archived_captures.push(capture);
                }
            }
        }
    }
}

/// The file that `path` leads through, as the path of a capture in an archive does.
pub(crate) fn archive_above(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).take(2).find(|above| above.is_file())
}

/// Opens the capture at `path` as an archive that holds nothing else.
pub(crate) fn open_capture(archive: &Path, path: &Path) -> Result<Archive, Error> {
    let mut opened = super::open(archive)?;
    let mut captures = opened.processes.drain(..).flat_map(|(process, _)| process.archived_captures);
    let long_path = |capture: &Capture| archive.join(format!("{:016x}", capture.description.id)).join(&capture.name);
    let found = captures.find(|capture| capture.path() == path || long_path(capture) == path);
    drop(captures);
    let found = found.and_then(|capture| Some((capture.description, Arc::into_inner(capture.archived?)?)));
    opened.processes.push(found.ok_or_else(|| Error::new(path, ErrorCause::NoSuchCapture))?);
    // A capture is whole, whatever became of the rest.
    Ok(Archive { unfinished: None, ..opened })
}
