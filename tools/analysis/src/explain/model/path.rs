//! The parts of a critical path, and their totals.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::{Who, start_and_length};

/// What a stretch of the critical path was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PartKind {
    /// A span's own time.
    Op,
    /// Ready to run, but not running.
    Queue,
    /// From the send, or from the start of the receive if that was later, to the arrival.
    Transfer,
    /// After the last rank had arrived.
    Collective,
    /// A span of the category `Input`.
    Input,
    /// In a wait whose cause is not recorded.
    Wait,
    /// From the signal that ended a wait to the thread's waking.
    Wake,
    /// In no span, before the process began the step.
    LateStart,
    /// In another session's steps, taken together. Only a difference has this kind.
    OtherSteps,
    /// In no span.
    Uncovered,
}

impl PartKind {
    /// Its name in the JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Op => "op",
            Self::Queue => "queue",
            Self::Transfer => "transfer",
            Self::Collective => "collective",
            Self::Input => "input",
            Self::Wait => "wait",
            Self::Wake => "wake",
            Self::LateStart => "late_start",
            Self::OtherSteps => "other_steps",
            Self::Uncovered => "uncovered",
        }
    }
}

impl Serialize for PartKind {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.as_str())
    }
}

/// Something that takes time in one process. It displays as what it is, without the process.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// What kind of thing it is.
    pub kind: PartKind,
    /// The op, tensor or collective. For a queue, the op that was in it. For other steps, their session.
    pub name: Option<String>,
    /// For a transfer, the receiver.
    #[serde(flatten)]
    pub who: Who,
    /// A transfer's sender.
    pub from: Option<Who>,
}

/// A stretch of the critical path.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// What it was spent on.
    #[serde(flatten)]
    pub place: Place,
    /// The thread's serial, unless it is a device's stream.
    pub thread: Option<u32>,
    /// The name of the thread or the stream.
    pub thread_name: Option<Arc<str>>,
    /// When, in Unix time.
    #[serde(flatten, serialize_with = "start_and_length")]
    pub during_ns: Range<u64>,
    /// No link leads from this part to the next: it was the last thing to end while the next one waited.
    #[serde(rename = "inferred")]
    pub is_inferred: bool,
}

impl Part {
    /// How long it lasted.
    pub fn duration_ns(&self) -> u64 {
        self.during_ns.end - self.during_ns.start
    }
}

/// The parts of a path that were spent on one thing, added up.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Total {
    /// What they were spent on. The waits of a queue count together.
    #[serde(flatten)]
    pub place: Place,
    /// The name of the thread or the stream.
    pub thread_name: Option<Arc<str>>,
    /// Their time.
    pub duration_ns: u64,
    /// How many they are.
    pub count: u64,
}

impl Total {
    /// The largest first.
    pub fn of(parts: impl IntoIterator<Item = Part>) -> Vec<Self> {
        let mut totals = BTreeMap::new();
        for part in parts {
            let (duration_ns, Part { mut place, thread_name, .. }) = (part.duration_ns(), part);
            place.name.take_if(|_| place.kind == PartKind::Queue);
            let from = place.from.as_ref().map(|from| from.index);
            let key = (place.who.index, thread_name.clone(), place.kind, place.name.clone(), from);
            let total = totals.entry(key).or_insert(Self { place, thread_name, duration_ns: 0, count: 0 });
            (total.duration_ns, total.count) = (total.duration_ns + duration_ns, total.count + 1);
        }
        let mut totals: Vec<_> = totals.into_values().collect();
        totals.sort_by_key(|total| Reverse(total.duration_ns));
        totals
    }
}
