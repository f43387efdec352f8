//! Saving slow and failed steps before the rings overwrite them.
//!
//! A step is saved as soon as it is noticed. That copy is replaced by a longer one when the step
//! ends, and again when the next step has, as long as the rings still hold all that it held.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use steptrace_format::control::CAPTURES_FOLDER;

use super::steps::{self, Cause, Incident};
use crate::recording::Recording;
use crate::snapshot::{Snapshot, Written};
use crate::sys;

/// A capture that may still be replaced by a longer one.
struct Unfinished {
    incident: Incident,
    path: PathBuf,
    written: Written,
}

pub(super) struct Captures {
    recording: &'static Recording,
    folder: PathBuf,
    unfinished: Vec<Unfinished>,
    count: u64,
    bytes: u64,
    has_stopped: bool,
}

impl Captures {
    pub(super) fn new(recording: &'static Recording) -> Option<Self> {
        let folder = recording.home()?.join(CAPTURES_FOLDER);
        Some(Self { recording, folder, unfinished: Vec::new(), count: 0, bytes: 0, has_stopped: false })
    }

    pub(super) fn poll(&mut self) {
        steps::then_let_exit(|| {
            for incident in steps::incidents() {
                let is_same = |known: &Unfinished| {
                    (known.incident.start_ns, known.incident.id) == (incident.start_ns, incident.id)
                };
                match self.unfinished.iter().position(is_same) {
                    Some(_) if incident.cause == Cause::StillOpen => {}
                    Some(index) => {
                        let mut known = self.unfinished.swap_remove(index);
                        known.incident = incident;
                        // If the rings have moved on, the step's end goes into a capture of its own.
                        if self.lengthen(&mut known) { self.unfinished.push(known) } else { self.save(incident) }
                    }
                    None => self.save(incident),
                }
            }
            let is_due =
                |known: &mut Unfinished| known.incident.cause != Cause::StillOpen && known.incident.has_successor();
            for mut known in self.unfinished.extract_if(.., is_due).collect::<Vec<_>>() {
                self.lengthen(&mut known);
            }
        });
    }

    fn room(&self) -> u64 {
        self.recording.settings().capture_budget.saturating_sub(self.bytes)
    }

    fn save(&mut self, incident: Incident) {
        if self.has_stopped {
            return;
        }
        let path = self.folder.join(format!("{}-step-{}", self.count + 1, incident.id));
        let saved = (|| {
            if self.count >= self.recording.settings().captures {
                return Err(io::Error::other("STEPTRACE_CAPTURES is reached"));
            }
            if !self.folder.is_dir() {
                sys::create_private_folder(&self.folder)?;
            }
            Snapshot::write(self.recording, &path, incident.since_ns, self.room())?.finish()
        })();
        let (id, took) = (incident.id, Duration::from_nanos(incident.duration_ns));
        let what = match incident.cause {
            Cause::StillOpen => "is still open after",
            Cause::Slow => "took",
            Cause::Failed => "failed after",
        };
        match saved {
            Ok(written) => {
                sys::warn(format_args!("step {id} {what} {took:.1?}; saved to {}", path.display()));
                (self.count, self.bytes) = (self.count + 1, self.bytes + written.bytes);
                self.unfinished.push(Unfinished { incident, path, written });
            }
            Err(error) => {
                sys::warn(format_args!("step {id} {what} {took:.1?}, but no more steps are saved: {error}"));
                self.has_stopped = true;
            }
        }
    }

    /// Replaces a capture by one that reaches to the present, if that loses nothing.
    fn lengthen(&mut self, known: &mut Unfinished) -> bool {
        let longer = Snapshot::write(self.recording, &known.path, known.incident.since_ns, self.room());
        let Some(Ok(written)) = longer.ok().filter(|longer| longer.covers(&known.written)).map(Snapshot::replace)
        else {
            return false;
        };
        self.bytes = self.bytes - known.written.bytes + written.bytes;
        known.written = written;
        true
    }
}
