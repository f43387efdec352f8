//! What `explain` finds, as plain data. It serializes to the tool's JSON.
//!
//! The texts hold users' names as they are, so each output must escape them in its own way.

mod devices;
mod path;
mod step;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;
use steptrace_decode::Report;

pub use self::devices::*;
pub use self::path::*;
pub use self::step::*;
use super::{Who, hangs};
use crate::json;

/// All that `explain` has to say of a run.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The opening sentences.
    pub text: String,
    /// What is wrong: stalls, then slowdowns by what they cost, and warm-up last. A chosen step's comes first.
    pub findings: Vec<Finding>,
    /// Further sentences about the run.
    pub remarks: Vec<String>,
    /// The session that was judged.
    pub session: Option<SessionTimes>,
    /// What its typical step is bound by, or the whole run if that has no steps. It needs device work.
    pub bound: Option<Bound>,
    /// What sets its slowest steps apart, if it has many.
    pub tail: Option<Tail>,
    /// The chosen or stalled step, then those of the findings, then the slowest. The JSON has the first.
    #[serde(rename = "step", serialize_with = "first")]
    pub steps: Vec<StepExplanation>,
    /// The attempt that is explained, if the caller says so.
    pub attempt: Option<usize>,
    /// How the others ended, after [`Self::add_history`].
    #[serde(serialize_with = "list_or_empty")]
    pub other_attempts: Option<hangs::History>,
    /// Ranks of the job that left no recording.
    pub missing_ranks: Vec<u64>,
    /// How many steps of any session failed.
    pub failed_steps: u64,
    /// How much of the run this rests on.
    #[serde(flatten)]
    pub completeness: json::Completeness,
    /// The same in full.
    #[serde(skip)]
    pub report: Report,
    /// Whether the user or a capture chose the first of `steps`.
    #[serde(skip)]
    pub is_chosen: bool,
}

fn first<S: Serializer>(steps: &[StepExplanation], out: S) -> Result<S::Ok, S::Error> {
    steps.first().serialize(out)
}

fn list_or_empty<S: Serializer>(list: &Option<impl Serialize>, out: S) -> Result<S::Ok, S::Error> {
    match list {
        Some(list) => list.serialize(out),
        None => [(); 0].serialize(out),
    }
}

fn start_and_length<S: Serializer>(during_ns: &Range<u64>, out: S) -> Result<S::Ok, S::Error> {
    let mut map = out.serialize_map(None)?;
    map.serialize_entry("start_unix_ns", &during_ns.start.to_string())?;
    map.serialize_entry("duration_ns", &(during_ns.end - during_ns.start))?;
    map.end()
}

fn who_or_nulls<S: Serializer>(who: &Option<Who>, out: S) -> Result<S::Ok, S::Error> {
    match who {
        Some(who) => who.serialize(out),
        None => out.collect_map([("rank", ()), ("process", ())]),
    }
}

/// Something that is wrong.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Finding {
    /// The job does not go on.
    Stall(hangs::Finding),
    /// The job lost time.
    Slow(Slowdown),
}

impl Finding {
    /// The finding in a few sentences.
    pub fn text(&self) -> &str {
        match self {
            Self::Stall(stall) => stall.text(),
            Self::Slow(slowdown) => &slowdown.text,
        }
    }

    /// The id of its step.
    pub fn step(&self) -> Option<u64> {
        match self {
            Self::Stall(stall) => stall.step(),
            Self::Slow(slowdown) => slowdown.step,
        }
    }
}

/// What kind of thing made a run slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SlowCause {
    /// An op, a region or device work.
    SlowOp,
    /// A link, which is blamed on its sender.
    SlowTransfer,
    /// A collective, after every rank had arrived.
    SlowCollective,
    /// A span of the category `Input`.
    InputWait,
    /// Work that was ready had no thread.
    QueueWait,
    /// A wait that nothing in the recording accounts for.
    Wait,
    /// Time in no span, before a step.
    LateStart,
    /// Another session's steps before a step, such as a validation.
    OtherSteps,
    /// Time in no span, within a step.
    Uncovered,
    /// The events that would show the cause are missing.
    Unknown,
}

/// When a cause strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pattern {
    /// In one step, or in a few in a row.
    Once,
    /// In the first steps.
    WarmUp,
    /// Again and again, regularly or not.
    Periodic,
    /// From some step on, for good or for a while.
    Since,
    /// More and more.
    Drift,
    /// In every step, against the other ranks, threads or links.
    Always,
}

/// How sure a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// Links lead from the step's end to the cause.
    Shown,
    /// It fits, but no link says so.
    Likely,
}

/// A value beside the usual one, which is `null` if there is none.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Compared {
    /// As it was.
    pub value: Json,
    /// The median, or the commonest if it is no number.
    pub typical: Json,
}

/// A warning or an error that the program logged.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// `WARN` or `ERROR`.
    pub severity: String,
    /// The event's name.
    pub name: String,
    /// Its text.
    pub message: String,
}

/// How often a rank that is always slow was the straggler.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Lateness {
    /// In how many steps.
    pub steps_last: u64,
    /// By how much, in the median one.
    pub late_ns: u64,
}

/// One cause of lost time, with all its repeats. Its details are those of the step that it delayed most.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Slowdown {
    /// What kind of thing it is.
    pub cause: SlowCause,
    /// Who is to blame, unless several share it.
    #[serde(flatten, serialize_with = "who_or_nulls")]
    pub culprit: Option<Who>,
    /// All who have a part in it.
    pub ranks: Vec<Who>,
    /// A transfer's receiver.
    pub to: Option<Who>,
    /// The op, tensor or collective.
    pub name: Option<String>,
    /// When it strikes.
    pub pattern: Pattern,
    /// The first step, or for what recurs the worst. Device work is in the step that launched it.
    #[serde(serialize_with = "json::optional_text")]
    pub step: Option<u64>,
    /// How many steps it delayed.
    pub steps: u64,
    /// The step that it delayed most.
    pub delayed_step: Option<StepName>,
    /// The step that the culprit was in then, which can be of another session.
    pub culprit_step: Option<StepName>,
    /// How much sooner the run would have ended without it.
    pub lost_ns: u64,
    /// How sure it is.
    pub confidence: Confidence,
    /// What it added to the critical path.
    pub added_ns: u64,
    /// Its whole time in the step.
    pub duration_ns: u64,
    /// Its usual time.
    pub typical_ns: u64,
    /// The culprit's thread or stream.
    pub thread_name: Option<Arc<str>>,
    /// On how many threads of the process it was slow at once.
    pub threads: u64,
    /// The fields of the culprit's span.
    pub fields: BTreeMap<String, Compared>,
    /// For how much of the step its thread did not run.
    pub off_cpu_ns: Option<u64>,
    /// What its process logged meanwhile.
    pub messages: Vec<Message>,
    /// Its process's counters at the time.
    pub counters: BTreeMap<String, Compared>,
    /// For an unknown cause, what is missing and what would have kept it.
    pub missing: Option<String>,
    /// For what is always slow.
    #[serde(flatten)]
    pub lateness: Option<Lateness>,
    /// The finding in a few sentences.
    pub text: String,
}

/// The session whose steps were judged.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SessionTimes {
    /// Its name.
    pub name: Option<String>,
    /// How many steps it has.
    pub steps: u64,
    /// How many of them were looked into. The others are taken to be like those of their length.
    pub examined_steps: u64,
    /// From its first step's start until its last one and their device work have ended.
    pub total_ns: u64,
    /// The median of its ordinary steps.
    pub typical_ns: u64,
    /// What a cause must add to a step to count.
    pub noise_ns: u64,
    /// The usual time between two steps.
    pub between_steps_ns: u64,
    /// The share of a typical step in which a rank does not compute, such as a pipeline's bubble. `None` for one rank.
    pub waiting_share: Option<f64>,
}

/// What sets the slowest 1% of a session's steps apart from its median ones.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tail {
    /// How many steps those are.
    pub steps: u64,
    /// Their mean time.
    pub duration_ns: u64,
    /// The mean time of the steps around the median.
    pub typical_ns: u64,
    /// What has more time on their critical paths, the largest first.
    pub ops: Vec<TailOp>,
    /// The fields of the steps that differ.
    pub fields: BTreeMap<String, Compared>,
    /// The same in a sentence or two.
    pub text: String,
}

/// Something that takes longer in the tail.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TailOp {
    /// What kind of thing it is.
    pub kind: PartKind,
    /// The op, tensor or collective.
    pub name: Option<String>,
    /// Its mean time on the path in the tail, less that around the median.
    pub added_ns: u64,
    /// The fields of its spans that differ.
    pub fields: BTreeMap<String, Compared>,
}
