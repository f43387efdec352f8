//! What `explain` finds, as plain data. A `process` is a place in `Run::processes`.

use std::ops::Range;
use std::sync::Arc;

/// What a stretch of the critical path was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PartKind {
    Op,
    /// Ready to run, but not running.
    Queue,
    /// From the send, or from the start of the receive if that was later, to the arrival.
    Transfer,
    /// After the last rank had arrived.
    Collective,
    Input,
    /// In a wait whose cause is not recorded.
    Wait,
    /// From the signal that ended a wait to the thread's waking.
    Wake,
    /// The process had not begun the step yet.
    LateStart,
    Uncovered,
}

impl PartKind {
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

/// Something that takes time in one process.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub kind: PartKind,
    /// For a transfer, the receiver.
    pub process: usize,
    /// The op, tensor or collective. For a queue, the op that was in it.
    pub name: Option<String>,
    /// A transfer's sender.
    pub from: Option<usize>,
}

/// A stretch of the critical path.
#[derive(Clone, Debug)]
pub struct Part {
    pub place: Place,
    /// The thread's serial, unless it is a device's stream.
    pub thread: Option<u32>,
    pub thread_name: Option<Arc<str>>,
    pub during_ns: Range<u64>,
    /// No link leads from this part to the next: it was the last thing to end while the next one waited.
    pub is_inferred: bool,
}

impl Part {
    pub fn duration_ns(&self) -> u64 {
        self.during_ns.end - self.during_ns.start
    }
}

/// Something on the critical path that took longer than it typically does.
#[derive(Clone, Debug)]
pub struct Difference {
    pub place: Place,
    pub added_ns: u64,
    /// Its time in this step and in a typical one, on the path or off it.
    pub duration_ns: u64,
    pub typical_ns: u64,
    /// What the thread mostly ran instead, for a queue, a late start or uncovered time.
    pub meanwhile: Option<String>,
    /// For an op or a wait, a span of another thread that filled most of it and ended just before it.
    pub ended_with: Option<String>,
    /// For what is compared by name, how many spans it has in this step and in a typical one.
    pub counts: Option<(u64, u64)>,
}

/// How one process spent a step. Each is the length of a union of intervals over its threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct RankTime {
    pub process: usize,
    pub duration_ns: u64,
    pub compute_ns: u64,
    pub communication_ns: u64,
    pub overlap_ns: u64,
    pub input_ns: u64,
    /// None of the above.
    pub idle_ns: u64,
}

/// The process that kept the others waiting longest at a step's collectives.
#[derive(Clone, Copy, Debug)]
pub struct Straggler {
    pub process: usize,
    pub times_last: u64,
    pub collectives: u64,
    /// How long after the others' mean it arrived, summed over the times that it was last.
    pub late_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Slower than the run's variation allows, and one place or rank accounts for that.
    Slow,
    /// Slower too, but by what an operating system's scheduler can cost, or by a little everywhere.
    Unclear,
    /// Within the run's variation.
    Normal,
    /// There is no other step to compare with.
    Alone,
    /// It has not ended, or it failed without being slow.
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepName {
    pub id: u64,
    pub session: Option<String>,
}

/// Why a step's explanation may not be the whole story.
#[derive(Clone, Debug, Default)]
pub struct Caveats {
    /// Processes that lost events during it.
    pub lost_events: Vec<usize>,
    /// It has this many fewer processes than a typical step.
    pub absent_processes: usize,
    /// Its id repeats, so that only one process is shown.
    pub repeats: bool,
    pub is_first: bool,
    /// Shorter spans were left out to bound the memory.
    pub shortest_span_ns: u64,
    /// Its processes are on hosts whose clocks are not aligned.
    pub has_unaligned_hosts: bool,
}

#[derive(Clone, Debug)]
pub struct StepExplanation {
    pub name: StepName,
    /// The process in which the step took longest. That is the step's time.
    pub process: usize,
    pub during_ns: Range<u64>,
    /// The median of the session's other steps.
    pub typical_ns: Option<u64>,
    /// How far above that the run's variation reaches.
    pub noise_ns: u64,
    pub verdict: Verdict,
    /// The reason of the process in which it failed first.
    pub failure: Option<String>,
    /// In order, and without gaps from the step's start to its end.
    pub path: Vec<Part>,
    /// The largest first.
    pub differences: Vec<Difference>,
    pub ranks: Vec<RankTime>,
    pub straggler: Option<Straggler>,
    pub caveats: Caveats,
}

impl StepExplanation {
    pub fn duration_ns(&self) -> u64 {
        self.during_ns.end - self.during_ns.start
    }

    pub fn excess_ns(&self) -> u64 {
        self.typical_ns.map_or(0, |typical_ns| self.duration_ns().saturating_sub(typical_ns))
    }

    pub fn path_ns(&self, kind: PartKind) -> u64 {
        self.path.iter().filter(|part| part.place.kind == kind).map(Part::duration_ns).sum()
    }

    pub fn is_complete(&self) -> bool {
        let is_whole = self.caveats.lost_events.is_empty() && self.caveats.absent_processes == 0;
        is_whole && self.verdict != Verdict::Unfinished && self.failure.is_none()
    }
}

/// A process that is last in most steps, and so never makes one of them stand out.
#[derive(Clone, Debug)]
pub struct Laggard {
    pub steps_last: u64,
    pub steps: u64,
    /// The median over the steps.
    pub late_ns: u64,
    /// Its largest difference from the other processes, whose time is the typical one here.
    pub difference: Difference,
}

/// What stopped processes are waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    Collective { name: String, group: String, seq: u64 },
    Transfer { tensor: String, from: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StallCause {
    Died,
    /// A panic failed its step or stopped its thread, and no success followed.
    Panicked,
    /// It is alive, but has not arrived.
    Hung,
    /// Its recording stops, and does not show whether it went on.
    LastSeen,
    Exited,
    NoRecording,
    /// It sent the tensor, which has not arrived.
    Undelivered,
    /// Every process that is waited for is waiting too.
    Deadlock,
}

/// A span that is open or that a panic ended, with those around it on its thread.
#[derive(Clone, Debug)]
pub struct Doing {
    /// The outermost first.
    pub stack: Vec<String>,
    pub step: Option<u64>,
    /// Until the panic, or until the process was last known to live.
    pub duration_ns: u64,
    /// Sampling left the step out, so nothing that ran in it is known.
    pub is_left_out: bool,
}

/// One reason why a job does not go on.
#[derive(Clone, Debug)]
pub struct Stall {
    pub cause: StallCause,
    pub process: Option<usize>,
    pub rank: Option<u64>,
    pub doing: Option<Doing>,
    pub awaited: Option<Awaited>,
    /// Whether it is known to have left out its part in that.
    pub is_absent: bool,
    /// Whether it may have done its part in that unseen, in a step that sampling left out.
    pub is_unseen: bool,
    /// Other processes of which the same is known, and no more, so that any of them can be the cause.
    pub alike: Vec<usize>,
    pub waiting: Vec<usize>,
    pub waited_ns: u64,
}

/// One way in which some processes called a collective.
#[derive(Clone, Debug)]
pub struct CallForm {
    pub name: String,
    pub bytes: Option<u64>,
    pub size: Option<u64>,
    /// The first of the processes, and how many they are.
    pub process: usize,
    pub processes: u32,
}

/// The first collective of a group on which its processes disagree.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub group: String,
    pub seq: u64,
    pub step: Option<u64>,
    /// The rarest first.
    pub forms: Vec<CallForm>,
    /// How many later collectives of the group disagree too.
    pub later: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Explanation {
    pub mismatches: Vec<Mismatch>,
    pub stalls: Vec<Stall>,
    /// Ranks of the job that left no recording.
    pub missing_ranks: Vec<u64>,
    pub laggard: Option<Laggard>,
    /// How many steps of any session failed, and the latest of them.
    pub failed_steps: Option<(u64, StepName)>,
    /// The steps that were asked for.
    pub steps: Vec<StepExplanation>,
    /// Whether the user chose the step, which then comes before the rest of the run.
    pub is_chosen: bool,
    /// How the run's other attempts ended, if it has any.
    pub restarts: Option<String>,
}

/// Something that is wrong.
#[derive(Clone, Copy, Debug)]
pub enum Finding<'a> {
    Mismatch(&'a Mismatch),
    Stall(&'a Stall),
    SlowStep(&'a StepExplanation, &'a Difference),
    Laggard(&'a Laggard),
}

impl Explanation {
    pub fn opens_with_restarts(&self) -> bool {
        self.restarts.is_some() && !self.is_chosen && self.stalls.is_empty() && self.mismatches.is_empty()
    }

    /// What is wrong, the most important first.
    pub fn findings(&self) -> Vec<Finding<'_>> {
        let slow = self.steps.iter().filter(|step| step.verdict == Verdict::Slow);
        let slow = slow.filter_map(|step| Some(Finding::SlowStep(step, step.differences.first()?)));
        let mut findings: Vec<_> = self.mismatches.iter().map(Finding::Mismatch).collect();
        findings.extend(
            self.stalls.iter().map(Finding::Stall).chain(slow).chain(self.laggard.iter().map(Finding::Laggard)),
        );
        findings.sort_by_key(|finding| {
            std::cmp::Reverse(match finding {
                Finding::SlowStep(..) if self.is_chosen => u64::MAX,
                Finding::Mismatch(_) | Finding::Stall(_) => u64::MAX - 1,
                Finding::SlowStep(step, _) => step.excess_ns(),
                Finding::Laggard(laggard) => laggard.late_ns.saturating_mul(laggard.steps_last),
            })
        });
        findings
    }
}
