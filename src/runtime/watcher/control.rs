//! Obeying `steptrace control`, through a file in the recording's folder.

use std::io::{self, Read};
use std::path::Path;

use steptrace_format::control::{APPLIED_FILE, MAX_REQUEST_BYTES, REQUEST_FILE, Request};

use crate::os;
use crate::runtime::registry;
use crate::store::recording::Recording;
use crate::store::settings::Filter;

pub(super) struct Listener {
    folder: &'static Path,
    applied: Request,
}

impl Listener {
    /// Creates the request file, which tells the tool that this process listens.
    pub(super) fn new(recording: &'static Recording) -> Option<Self> {
        let muted = registry::muted().lines().map(str::to_owned).collect();
        let listener = Self { folder: recording.folder()?, applied: Request { muted, ..Request::default() } };
        let created = listener.replace(REQUEST_FILE, &listener.applied.to_string());
        created.inspect_err(|error| os::warn(format_args!("no live control: {error}"))).ok().map(|()| listener)
    }

    fn replace(&self, name: &str, content: &str) -> io::Result<()> {
        let temporary = self.folder.join(format!(".{name}"));
        let _ = std::fs::remove_file(&temporary);
        os::write_new_file(&temporary, content.as_bytes())?;
        std::fs::rename(temporary, self.folder.join(name))
    }

    fn read(&self) -> Option<Request> {
        let file = std::fs::File::open(self.folder.join(REQUEST_FILE)).ok()?;
        Request::parse(&io::read_to_string(file.take(MAX_REQUEST_BYTES)).ok()?)
    }

    pub(super) fn poll(&mut self) {
        let Some(request) = self.read().filter(|request| request.id != self.applied.id) else { return };
        // Muting comes first, so that no muted event slips in when recording is switched on.
        if request.muted != self.applied.muted {
            registry::set_muted(&request.muted.join("\n"));
        }
        if let Some(levels) = request.levels {
            registry::set_recorder_filter(Filter(levels));
        }
        // If the disk is full, the tool says that it got no answer.
        let _ = self.replace(APPLIED_FILE, &request.id.to_string());
        self.applied = request;
    }
}
