//! Why an analysis has no result.

use std::fmt;

use steptrace_decode::Cancelled;

/// Why an analysis has no result. Loss and damage are no errors: the result counts them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// No step has the id that was asked for.
    NoSuchStep(u64),
    /// The [`Context`](steptrace_decode::Context) was cancelled.
    Cancelled,
}

/// What an analysis returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchStep(id) => {
                write!(out, "the recording has no step {id}; `steptrace steps` lists those that it has")
            }
            Self::Cancelled => Cancelled.fmt(out),
        }
    }
}

impl std::error::Error for Error {}

impl From<Cancelled> for Error {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
