//! Why a setting was refused or a recording did not start.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use steptrace_format::EventKind;
use steptrace_format::syntax::Expected;

/// A setting that cannot be understood, or a recording or a call site that cannot be made. Its text names the cause.
#[derive(Debug)]
pub struct Error(Cause);

#[derive(Debug)]
enum Cause {
    Invalid { text: String, expected: Expected },
    Io { path: PathBuf, error: io::Error },
    CallSite { kind: EventKind, problem: String },
    AlreadyStarted,
    NotRecording,
}

impl Error {
    pub(crate) fn invalid(text: &str, expected: Expected) -> Self {
        Self(Cause::Invalid { text: text.to_owned(), expected })
    }

    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        Self(Cause::Io { path: path.to_owned(), error })
    }

    pub(crate) fn call_site(kind: EventKind, problem: String) -> Self {
        Self(Cause::CallSite { kind, problem })
    }

    pub(crate) fn not_recording() -> Self {
        Self(Cause::NotRecording)
    }

    pub(crate) fn already_started() -> Self {
        Self(Cause::AlreadyStarted)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Invalid { text, expected } => write!(formatter, "cannot understand {text:?}: {expected}"),
            Cause::Io { path, error } => write!(formatter, "cannot write to {}: {error}", path.display()),
            Cause::CallSite { kind, problem } => write!(formatter, "a call site of the kind `{kind:?}` {problem}"),
            Cause::NotRecording => formatter.write_str("this process is not recording; run it with STEPTRACE=1"),
            Cause::AlreadyStarted => formatter.write_str("this process is already recording"),
        }
    }
}

impl std::error::Error for Error {}
