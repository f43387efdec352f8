//! Input that cannot be read at all, and input that is damaged in part.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use steptrace_format::layout::MAJOR_VERSION;

#[cfg(feature = "archive")]
use crate::file_kind::FileKind;

/// Why a path holds nothing to decode. Its text is one sentence that says what to do.
#[derive(Debug)]
pub struct Error {
    path: PathBuf,
    cause: ErrorCause,
}

#[derive(Debug)]
pub(crate) enum ErrorCause {
    Io(io::Error),
    Empty,
    #[cfg(feature = "archive")]
    EmptyArchive {
        is_damaged: bool,
    },
    #[cfg(feature = "archive")]
    NoSuchCapture,
    #[cfg(not(feature = "archive"))]
    NoArchives,
    Foreign,
    #[cfg(feature = "archive")]
    Recognized(FileKind),
    NewerVersion(u32),
    UnknownFeatures(u64),
}

impl Error {
    pub(crate) fn new(path: &Path, cause: ErrorCause) -> Self {
        Self { path: path.to_owned(), cause }
    }

    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        Self::new(path, ErrorCause::Io(error))
    }

    /// Adds what a file is, if the error says only that it is no archive.
    #[cfg(feature = "archive")]
    pub(crate) fn with_file_kind(self) -> Self {
        match (&self.cause, FileKind::of(&self.path)) {
            (ErrorCause::Foreign, Ok(kind @ (FileKind::Packed(_) | FileKind::PartOfRecording))) => {
                Self { cause: ErrorCause::Recognized(kind), ..self }
            }
            _ => self,
        }
    }

    pub(crate) fn cause(&self) -> &ErrorCause {
        &self.cause
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RECORD: &str = "run the program with STEPTRACE=1 first, or give the path of its recording";
        let path = self.path.display();
        match &self.cause {
            ErrorCause::Io(error) if error.kind() == io::ErrorKind::NotFound => {
                write!(formatter, "{path} does not exist; {RECORD}")
            }
            ErrorCause::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                write!(
                    formatter,
                    "cannot read {path}: permission denied; a recording is private to the user who made it"
                )
            }
            ErrorCause::Io(error) => write!(formatter, "cannot read {path}: {error}"),
            ErrorCause::Empty => write!(formatter, "{path} is empty; {RECORD}"),
            #[cfg(feature = "archive")]
            ErrorCause::EmptyArchive { is_damaged } => {
                let why = if *is_damaged { "is damaged or cut short before" } else { "ends before" };
                write!(formatter, "{path} is an archive that {why} its first process")
            }
            #[cfg(feature = "archive")]
            ErrorCause::NoSuchCapture => {
                write!(formatter, "{path} is no capture in its archive; `steptrace info --all-runs` lists their paths")
            }
            #[cfg(not(feature = "archive"))]
            ErrorCause::NoArchives => {
                write!(
                    formatter,
                    "{path} is not a folder; to read archives, turn on steptrace-decode's `archive` feature"
                )
            }
            #[cfg(feature = "archive")]
            ErrorCause::Recognized(FileKind::Packed(packing)) => {
                write!(formatter, "{path} {}", packing.advice(&self.path))
            }
            #[cfg(feature = "archive")]
            ErrorCause::Recognized(_) => write!(
                formatter,
                "{path} is only one file of a recording; give the folder that has it with `process`, `names` and the rings"
            ),
            ErrorCause::Foreign => write!(
                formatter,
                "{path} is not a steptrace recording and holds none; give a data folder, a process's folder or an archive"
            ),
            ErrorCause::NewerVersion(version) => write!(
                formatter,
                "{path} has format version {version} and this steptrace reads up to {MAJOR_VERSION}; install a newer steptrace"
            ),
            ErrorCause::UnknownFeatures(bits) => {
                write!(
                    formatter,
                    "{path} needs format features ({bits:#x}) that this steptrace lacks; install a newer steptrace"
                )
            }
        }
    }
}

impl std::error::Error for Error {}

/// A place where a recording's structure is broken. What surrounds it still decodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// Bytes from the start of the file.
    pub offset: u64,
    /// What was expected there, and what was found.
    pub problem: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at byte {}: {}", self.path.display(), self.offset, self.problem)
    }
}

/// Counts all damage, and describes the first of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct DamageLog {
    pub(crate) count: u64,
    pub(crate) listed: Vec<Damage>,
}

impl DamageLog {
    const LISTED: usize = 100;

    #[cold]
    pub(crate) fn add(&mut self, path: &Path, offset: u64, problem: impl fmt::Display) {
        self.count += 1;
        if self.listed.len() < Self::LISTED {
            self.listed.push(Damage { path: path.to_owned(), offset, problem: problem.to_string() });
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.listed.extend(other.listed.iter().take(Self::LISTED - self.listed.len()).cloned());
    }
}
