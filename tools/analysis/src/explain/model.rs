//! What `explain` finds, as plain data. It serializes to the tool's JSON.
//!
//! The texts hold users' names as they are, so each output must escape them in its own way.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;
use steptrace_decode::Report;
use steptrace_decode::index::StepNumber;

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
    /// The op, tensor or collective. For a queue, the op that was in it.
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

/// What a device's time can go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// It computes.
    Device,
    /// It only communicates, or is idle while its host does.
    Communication,
    /// It only copies or fills memory.
    Copies,
    /// It is idle while its host waits for input.
    Input,
    /// It is idle while its host does anything else.
    Launches,
    /// It is idle, although its next work has been launched.
    Queued,
}

/// How a device spent its turn for a step. The six times after `duration_ns` add up to that.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceTurn {
    /// Its name.
    pub device: Arc<str>,
    /// The process that used it.
    #[serde(flatten)]
    pub who: Who,
    /// What took most of the turn.
    pub by: Limit,
    /// From the end of earlier steps' work to the end of the step and of its own work.
    pub duration_ns: u64,
    /// Computing.
    pub compute_ns: u64,
    /// In [`Limit::Communication`].
    pub communication_ns: u64,
    /// In [`Limit::Copies`].
    pub copies_ns: u64,
    /// In [`Limit::Input`].
    pub input_ns: u64,
    /// In [`Limit::Launches`].
    pub launches_ns: u64,
    /// In [`Limit::Queued`].
    pub queued_ns: u64,
    /// The part of `compute_ns` in which it communicated too.
    pub overlap_ns: u64,
    /// The part of `communication_ns` before the last rank's kernel began.
    pub early_ns: u64,
    /// How many kernels computed.
    pub kernels: u64,
    /// The median of their times.
    pub median_kernel_ns: u64,
}

impl DeviceTurn {
    /// `duration_ns`, and the six times that add up to it.
    pub fn times(&self) -> [u64; 7] {
        [
            self.duration_ns,
            self.compute_ns,
            self.communication_ns,
            self.copies_ns,
            self.input_ns,
            self.launches_ns,
            self.queued_ns,
        ]
    }

    /// The time of each limit, the largest first.
    pub fn limits(&self) -> [(Limit, u64); 6] {
        let mut all = [
            (Limit::Device, self.compute_ns),
            (Limit::Communication, self.communication_ns),
            (Limit::Copies, self.copies_ns),
            (Limit::Input, self.input_ns),
            (Limit::Launches, self.launches_ns),
            (Limit::Queued, self.queued_ns),
        ];
        all.sort_by_key(|&(_, ns)| Reverse(ns));
        all
    }
}

/// What a step with device work is bound by.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bound {
    /// What took most of the time of the device that sets the pace.
    pub by: Limit,
    /// That device.
    pub device: Arc<str>,
    /// Its process, which is the one that spent least time in communication.
    #[serde(flatten)]
    pub who: Who,
    /// The kernels or the host's ops that took most of that time.
    pub largest: Vec<Total>,
    /// If the device binds, the host's ops whose kernels took most of its time.
    pub launched_by: Vec<Total>,
    /// Every device.
    pub devices: Vec<DeviceTurn>,
    /// The same in a few sentences.
    pub text: String,
}

impl Bound {
    /// At most so many of the devices, in order. Those that waited least for others are the ones to look at.
    pub fn busiest(&self, most: usize) -> Vec<&DeviceTurn> {
        let mut devices: Vec<_> = self.devices.iter().collect();
        devices.sort_by_key(|turn| turn.communication_ns);
        devices.truncate(most);
        devices.sort_by_key(|turn| (turn.who.index, &turn.device));
        devices
    }
}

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
    /// For what is compared by name, how many spans it has in this step.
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StepName {
    /// Its id.
    #[serde(serialize_with = "json::text")]
    pub id: u64,
    /// Its session.
    pub session: Option<String>,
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
