//! Why an analysis has no result.

use std::fmt;

use steptrace_decode::{Cancelled, Condition};

/// Why an analysis has no result. Loss and damage are no errors: the result counts them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// No step has the id that was asked for.
    NoSuchStep(u64),
    /// No event has a field that was asked for.
    NoSuchField {
        /// Its name.
        name: String,
        /// The fields that there are, in order.
        known: Vec<String>,
        /// Whether there are more than those.
        has_more: bool,
    },
    /// No value of a field can be compared with that of a condition, as a number cannot with a word.
    Incomparable {
        /// The condition.
        condition: Box<Condition>,
        /// One of the field's values.
        example: String,
    },
    /// A key, which this is the text of, makes more groups than a summary holds.
    TooManyGroups(String),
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
            Self::NoSuchField { name, known, .. } if known.is_empty() => {
                write!(out, "no event has a field {name:?}, or any other field")
            }
            Self::NoSuchField { name, known, has_more } => {
                let more = if *has_more { " and more" } else { "" };
                write!(out, "no event has a field {name:?}; the fields are {}{more}", known.join(", "))
            }
            Self::Incomparable { condition, example } => write!(
                out,
                "{} has values such as {example}, which cannot be compared with {:?} in that way; \
                 a number is written 4096, 0.5, 1e6 or 4KiB, and a range 'rows>=4 and rows<=8'",
                condition.field(),
                condition.operand()
            ),
            Self::TooManyGroups(key) => write!(
                out,
                "the names and the values of {key} make more groups than the limit of {}, or than fit in memory; \
                 choose fewer events with --name or --where, or query a Parquet export",
                crate::units::count(crate::summary::MOST_GROUPS as u64)
            ),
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
