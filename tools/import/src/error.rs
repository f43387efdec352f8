//! Why a trace cannot be imported.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why an import failed. Its text has the file, the offset in it and the cause.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    path: Option<PathBuf>,
    offset: Option<u64>,
    cause: String,
    io: Option<io::ErrorKind>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(Details { path: None, offset: None, cause: cause.to_string(), io: None }))
    }

    /// Sets the offset, unless a more exact one is known.
    pub(crate) fn at(mut self, offset: u64) -> Self {
        self.0.offset.get_or_insert(offset);
        self
    }

    pub(crate) fn without_offset(mut self) -> Self {
        self.0.offset = None;
        self
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.0.path = Some(path.to_owned());
        self
    }

    /// For a failure of the files that hold what does not fit in memory.
    pub(crate) fn of_scratch(error: io::Error) -> Self {
        Self::new(format_args!("cannot use {}: {error}; set TMPDIR", std::env::temp_dir().display()))
    }

    /// Where the trouble is, in bytes from the start of the file's content once that is unpacked.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }

    /// What the system said, if reading or writing failed.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.0.io
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let mut converted = Self::new(&error);
        converted.0.io = Some(error.kind());
        converted
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, offset, cause, .. } = &*self.0;
        match (path, offset) {
            (Some(path), Some(offset)) => write!(out, "cannot import {} at byte {offset}: {cause}", path.display()),
            (Some(path), None) => write!(out, "cannot import {}: {cause}", path.display()),
            (None, _) => out.write_str(cause),
        }
    }
}

impl std::error::Error for Error {}
