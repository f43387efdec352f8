//! Making any paths that a user gives readable by the decoder.

use std::fs::File;
use std::path::{Path, PathBuf};

use steptrace_decode::Context;

use crate::{Error, import, traces_in};

/// Paths for `Catalog::open`. The traces among them are imported into one temporary archive, which lasts as long as this
/// or a catalog that has opened it.
#[derive(Debug)]
pub struct Sources {
    paths: Vec<PathBuf>,
    traces: Vec<PathBuf>,
    notes: Vec<String>,
    _archive: Option<Temporary>,
}

/// It has no name, so not even a kill leaves it behind.
#[cfg(unix)]
type Temporary = File;
#[cfg(not(unix))]
type Temporary = tempfile::NamedTempFile;

/// The file, a handle to write it by, and a path to read it by.
#[cfg(unix)]
fn temporary() -> std::io::Result<(Temporary, File, PathBuf)> {
    let file = tempfile::tempfile()?;
    let (handle, path) = (file.try_clone()?, format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)));
    Ok((file, handle, path.into()))
}

#[cfg(not(unix))]
fn temporary() -> std::io::Result<(Temporary, File, PathBuf)> {
    let file = Temporary::new()?;
    let (handle, path) = (file.reopen()?, file.path().to_owned());
    Ok((file, handle, path))
}

impl Sources {
    /// Imports the traces that `paths` stand for, and leaves all other paths as they are.
    ///
    /// # Errors
    ///
    /// As [`import`].
    pub fn new(paths: impl IntoIterator<Item: AsRef<Path>>, context: &Context) -> Result<Self, Error> {
        let mut sources = Self { paths: Vec::new(), traces: Vec::new(), notes: Vec::new(), _archive: None };
        for path in paths {
            let traces = traces_in(path.as_ref());
            sources.paths.extend(traces.is_empty().then(|| path.as_ref().to_owned()));
            sources.traces.extend(traces);
        }
        if !sources.traces.is_empty() {
            let (archive, handle, path) = temporary().map_err(Error::of_scratch)?;
            sources.notes = import(&sources.traces, context, handle)?.notes;
            sources.paths.push(path);
            sources._archive = Some(archive);
        }
        Ok(sources)
    }

    /// The folders and archives to read.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The files that were imported.
    pub fn traces(&self) -> &[PathBuf] {
        &self.traces
    }

    /// What the import left out or mended, as sentences for the user.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}
