//! What a reader should know beside a result.

use std::fmt;

use serde::Serialize;

use crate::units;

/// Something that a result cannot show. It displays as a sentence without its capital and its full stop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant tells what its fields are")]
pub enum Note {
    /// No steady drift fits the hosts' clocks, so their times can disagree by `slack_ns`.
    UnsteadyClocks { slack_ns: u64 },
    /// So many sends and receives are not joined, as their keys repeat.
    AmbiguousTransfers { count: u64 },
    /// So many sends lack their receive, and so many receives their send.
    UnjoinedTransfers { sends: u64, receives: u64 },
    /// So many transfers seem to arrive before they were sent.
    BackwardTransfers { count: u64 },
    /// The events span more time than a number in JSON holds to the nanosecond.
    RoundedTimes,
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UnsteadyClocks { slack_ns } => write!(
                out,
                "no steady drift fits the hosts' clocks; a tensor can seem to arrive up to {} before it was sent",
                units::duration(slack_ns)
            ),
            Self::AmbiguousTransfers { count } => write!(
                out,
                "{} sends and receives are not joined, as their keys or step ids repeat; give each transfer an `id:`",
                units::count(count)
            ),
            Self::UnjoinedTransfers { sends, receives } => {
                let (sends, receives) = (units::count(sends), units::count(receives));
                write!(out, "{sends} sends have no receive in the recording, and {receives} receives have no send")
            }
            Self::BackwardTransfers { count } => write!(
                out,
                "{} transfers have no arrow, as the clocks say that they arrived before they were sent",
                units::count(count)
            ),
            Self::RoundedTimes => out.write_str(
                "the events span over 50 days, so JSON readers will round their times; Perfetto's format is exact",
            ),
        }
    }
}
