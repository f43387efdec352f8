//! Why an export failed.

use std::{fmt, io};

use steptrace_decode::Cancelled;

/// Why an export failed. What it has written by then is not whole. Loss and damage are no errors.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The output could not be written.
    Io(io::Error),
    /// The work was cancelled, or an analysis that the output shows has no result.
    Analysis(steptrace_analysis::Error),
    /// An XSpace would be larger than protobuf allows.
    XspaceTooLarge,
    /// The events span more time than an XSpace can count in picoseconds.
    XspaceTooLong,
}

/// What an export returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(out),
            Self::Analysis(error) => error.fmt(out),
            Self::XspaceTooLarge => {
                out.write_str("xprof cannot read over 2 GiB; choose fewer events with --step, --from or --process")
            }
            Self::XspaceTooLong => out.write_str("xprof cannot show over 106 days; choose with --from"),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<steptrace_analysis::Error> for Error {
    fn from(error: steptrace_analysis::Error) -> Self {
        Self::Analysis(error)
    }
}

impl From<Cancelled> for Error {
    fn from(cancelled: Cancelled) -> Self {
        Self::Analysis(cancelled.into())
    }
}
