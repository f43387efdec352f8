//! One step in full: its verdict, what differed in it, and how each rank spent it.

use std::ops::Range;

use serde::Serialize;
use steptrace_decode::index::StepNumber;

use super::{Bound, Part, Place, Total, Who, start_and_length};
use crate::json;

/// Something on the critical path that took longer than it typically does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// What did.
    #[serde(flatten)]
    pub place: Place,
    /// By how much, as far as that was on the path.
    pub added_ns: u64,
    /// Its time in this step, on the path or off it.
    pub duration_ns: u64,
    /// The same in a typical step.
    pub typical_ns: u64,
    /// For what is compared by name, how many spans it has in this step. For other steps, how many they are.
    pub count: Option<u64>,
    /// The same in a typical step.
    pub typical_count: Option<u64>,
    /// For a queue, what the thread mostly ran instead.
    pub meanwhile: Option<String>,
    /// For an op or a wait, a span of another thread that filled most of it and ended just before it.
    pub ended_with: Option<String>,
}

/// How one process spent a step. Each time is the length of a union of intervals over its threads.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RankTime {
    /// The process.
    #[serde(flatten)]
    pub who: Who,
    /// The step's time in it.
    pub duration_ns: u64,
    /// The innermost span is no communication, input or wait.
    pub compute_ns: u64,
    /// In transfers and collectives.
    pub communication_ns: u64,
    /// Both at once.
    pub overlap_ns: u64,
    /// Waiting for input.
    pub input_ns: u64,
    /// None of these.
    pub idle_ns: u64,
}

/// The process that kept the others waiting longest at a step's collectives.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Straggler {
    /// The process.
    #[serde(flatten)]
    pub who: Who,
    /// At how many it was last.
    pub times_last: u64,
    /// How many the step has.
    pub collectives: u64,
    /// How long after the others' mean it arrived, over all the times that it was last.
    pub late_ns: u64,
    /// The time that it was latest.
    pub latest: Arrival,
}

/// The last arrival at a collective.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Arrival {
    /// The collective.
    pub name: String,
    /// Who came first.
    pub first: Who,
    /// How long after that it was.
    pub after_ns: u64,
}

/// Whether a step was slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A finding accounts for it.
    Slow,
    /// It is outside the run's noise, but by too little to tell from a busy scheduler, or through no one cause.
    Unclear,
    /// It is within the run's noise.
    Normal,
    /// There is no other step to compare with.
    Alone,
    /// It has not ended, or it failed without being slow.
    Unfinished,
}

/// What a program calls a step. It displays as `step 7 of train`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StepName {
    /// Its id.
    #[serde(serialize_with = "json::text")]
    pub id: u64,
    /// Its session.
    pub session: Option<String>,
}

impl StepName {
    /// The empty text stands for the session without a name.
    pub(crate) fn session_name(&self) -> &str {
        self.session.as_deref().unwrap_or("")
    }
}

/// One step in full.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepExplanation {
    /// Its id and session.
    #[serde(flatten)]
    pub name: StepName,
    /// Its number in the index.
    #[serde(skip)]
    pub number: StepNumber,
    /// The process in which it took longest.
    pub longest_in: Who,
    /// Its span there, which gives the step's time.
    #[serde(flatten, serialize_with = "start_and_length")]
    pub during_ns: Range<u64>,
    /// The median of the session's ordinary steps.
    pub typical_ns: Option<u64>,
    /// What a cause must add to count.
    pub noise_ns: u64,
    /// How much of the path is in no span.
    pub uncovered_ns: u64,
    /// Whether it was slow.
    pub verdict: Verdict,
    /// The reason of the process in which it failed first.
    pub failure: Option<String>,
    /// It has not ended well, or some of its events or ranks are missing.
    #[serde(rename = "incomplete")]
    pub is_incomplete: bool,
    /// Why this may not be the whole story.
    pub notes: Vec<String>,
    /// Who was late at its collectives.
    pub straggler: Option<Straggler>,
    /// The largest first. They include the time since the step before.
    pub differences: Vec<Difference>,
    /// What it is bound by, if it has device work.
    pub bound: Option<Bound>,
    /// How each rank spent it.
    pub ranks: Vec<RankTime>,
    /// In order, and without gaps from the step's start to its end.
    #[serde(rename = "critical_path")]
    pub path: Vec<Part>,
    /// A sentence or two about it.
    pub text: String,
}

impl StepExplanation {
    /// Its critical path, added up by what it was spent on.
    pub fn totals(&self) -> Vec<Total> {
        Total::of(self.path.iter().cloned())
    }

    /// The step's time.
    pub fn duration_ns(&self) -> u64 {
        self.during_ns.end - self.during_ns.start
    }
}
