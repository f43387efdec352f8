//! What is found of a job that does not go on. These types are its JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::explain::{Compared, Confidence, StepName, Who};
use crate::json;
use crate::stacks::Stream;

/// Why a job does not go on. Of several findings, the earlier causes come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Ranks called different collectives under one number.
    Mismatch,
    /// It is gone without a normal exit.
    Died,
    /// A panic failed its step or stopped its thread, and no success followed.
    Panicked,
    /// It is alive, and has not done its part.
    Hung,
    /// Its recording does not show whether it is alive.
    LastSeen,
    /// It ended normally while others needed it.
    Exited,
    /// It left no recording.
    NoRecording,
    /// The waits lead to it, and its latest events were not recorded.
    Unknown,
    /// It sent a tensor that has not arrived.
    Undelivered,
    /// All who are waited for are waiting too.
    Deadlock,
}

/// Who is to blame, as far as that is known.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Culprit {
    /// The rank, which may have no recording.
    pub rank: Option<u64>,
    /// The id of its recording.
    #[serde(serialize_with = "json::optional_hex")]
    pub process: Option<u64>,
    /// The rank that it inherited, if it is a helper.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helps: Option<u64>,
}

impl From<&Who> for Culprit {
    fn from(who: &Who) -> Self {
        Self { rank: who.rank, process: Some(who.process), helps: who.helps }
    }
}

/// One reason why a job does not go on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What happened.
    pub cause: Cause,
    /// To whom.
    #[serde(flatten)]
    pub culprit: Culprit,
    /// The culprit's innermost span.
    pub name: Option<String>,
    /// The id of that span's step.
    #[serde(serialize_with = "json::optional_text")]
    pub step: Option<u64>,
    /// That step with its session, which need not be the one that is judged.
    pub culprit_step: Option<StepName>,
    /// Whether the recording proves it.
    pub confidence: Confidence,
    /// The name of that span's thread.
    pub thread_name: Option<String>,
    /// That span's fields. They have no typical values.
    pub fields: BTreeMap<String, Compared>,
    /// For how long the job is known to have stood still.
    pub lost_ns: u64,
    /// Only a slowdown has a pattern.
    pattern: (),
    /// A thread notes its CPU time when it leaves a step, which a stuck one has not.
    off_cpu_ns: (),
    /// What depends on the cause.
    #[serde(flatten)]
    pub details: Details,
    /// The finding in words. It holds users' names as they are.
    pub text: String,
}

impl Finding {
    /// A finding that blames nobody yet.
    pub(super) fn new(cause: Cause, confidence: Confidence, details: Details) -> Self {
        Self {
            cause,
            culprit: Culprit::default(),
            name: None,
            step: None,
            culprit_step: None,
            confidence,
            thread_name: None,
            fields: BTreeMap::new(),
            lost_ns: 0,
            pattern: (),
            off_cpu_ns: (),
            details,
            text: String::new(),
        }
    }

    pub(super) fn set_step(&mut self, step: Option<StepName>) {
        (self.step, self.culprit_step) = (step.as_ref().map(|step| step.id), step);
    }

    /// The finding in words.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The id of the step in which it happened.
    pub fn step(&self) -> Option<u64> {
        self.step
    }
}

/// The keys that only some findings have.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Details {
    /// Of any cause but a mismatch.
    Stall(Stall),
    /// Of a mismatch.
    Mismatch(Mismatch),
}

/// Where a culprit is, and who waits for it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stall {
    /// The names of its open spans, or of those that its panic ended, the outermost first.
    pub stack: Vec<String>,
    /// Whether a signal or a debugger holds its process.
    pub stopped: bool,
    /// False if sampling hides where it is, or whether it did its part.
    pub sampled: bool,
    /// What else the recording lacks, and which setting would have kept it.
    pub missing: Option<String>,
    /// The culprit, or all that cannot be told apart, or all in a circle.
    pub candidates: Vec<Who>,
    /// What the first of `waits` is for.
    pub awaited: Option<Awaited>,
    /// All that wait for it directly.
    pub waiting: Vec<Who>,
    /// The longest of their waits.
    pub waited_ns: u64,
    /// The waits that lead to it, the direct ones first.
    pub waits: Vec<Wait>,
    /// The streams of its devices that have unreported work.
    pub streams: Vec<Stream>,
    /// The finding as a clause.
    #[serde(skip)]
    pub(super) in_brief: String,
}

/// Some processes that wait for one thing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// What they wait for.
    pub awaited: Awaited,
    /// Who they are.
    pub waiting: Vec<Who>,
    /// How long the first of them has waited, at the least.
    pub waited_ns: u64,
    /// Whether it is the culprit's own part that is lacking. Otherwise they are held up through others.
    pub direct: bool,
    /// `Likely` if the recording does not name who is absent.
    pub confidence: Confidence,
}

/// What is waited for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant tells what its fields are")]
pub enum Awaited {
    /// The collective with the number `seq` in its group.
    Collective {
        name: String,
        group: String,
        #[serde(serialize_with = "json::text")]
        seq: u64,
    },
    /// The arrival of a tensor from `device`.
    Transfer { name: String, device: String },
    /// That `device` takes a tensor.
    Send { name: String, device: String },
    /// The end of a span of the category `Input` or `Wait`.
    Span { name: String },
}

/// The first collective of a group on which its members disagree.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// The group's name.
    pub group: String,
    /// The collective's number.
    #[serde(serialize_with = "json::text")]
    pub seq: u64,
    /// How it was called, the rarest way first.
    pub calls: Vec<Variant>,
    /// How many later collectives of the group disagree too.
    pub later: u64,
}

/// One way in which some members called a collective.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Variant {
    /// The collective's name.
    pub name: String,
    /// The size of its data.
    pub bytes: Option<u64>,
    /// The size of its group.
    pub size: Option<u64>,
    /// How many called it so.
    pub processes: u32,
    /// The first of them.
    #[serde(flatten)]
    pub first: Who,
}
