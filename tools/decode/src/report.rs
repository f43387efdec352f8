//! What decoding found besides the events: threads, loss and damage.

use steptrace_format::shortage::Shortage;

use crate::error::Damage;

/// The loss equation: `written = decoded + overwritten + dropped`. A span counts as one event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventCounts {
    /// Events that passed the process's filter.
    pub written: u64,
    /// Events that are in the recording, whether or not they were selected.
    pub decoded: u64,
    /// Events that were in a ring once, and have been overwritten or damaged.
    pub overwritten: u64,
    /// Events that never reached a ring.
    pub dropped: u64,
}

impl std::ops::AddAssign for EventCounts {
    fn add_assign(&mut self, other: Self) {
        self.written = self.written.saturating_add(other.written);
        self.decoded = self.decoded.saturating_add(other.decoded);
        self.overwritten = self.overwritten.saturating_add(other.overwritten);
        self.dropped = self.dropped.saturating_add(other.dropped);
    }
}

/// Forked children that have no recording. Their events are in the loss equation of one that has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostForks {
    /// Those whose recordings were removed to make room. Their events count as overwritten.
    pub recycled: u64,
    /// Those that got none at their first event. Their events count as dropped.
    pub refused: u64,
}

impl std::ops::AddAssign for LostForks {
    fn add_assign(&mut self, other: Self) {
        self.recycled = self.recycled.saturating_add(other.recycled);
        self.refused = self.refused.saturating_add(other.refused);
    }
}

/// Why events are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GapCause {
    /// The ring wrapped.
    Overwritten,
    /// The ring was full in `stop` mode, or there was no ring, or the event came from inside another.
    Dropped,
    /// The file is damaged.
    Damaged,
}

impl GapCause {
    /// The cause in the tool's output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Overwritten => "overwritten",
            Self::Dropped => "dropped",
            Self::Damaged => "damaged",
        }
    }
}

/// A stretch of time within which events are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The serial of the thread that had the ring next to the gap, if the loss has a ring.
    pub thread: Option<u32>,
    /// The missing events came after this.
    pub start_ns: u64,
    /// They came before this.
    pub end_ns: u64,
    /// How many they were. Spans among them that stayed open have been decoded all the same.
    pub events: u64,
    /// Why they are missing.
    pub cause: GapCause,
}

/// A thread that left a trace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadReport {
    /// Its number in the process, which is never reused.
    pub serial: u32,
    /// The operating system's id for it.
    pub os_id: u32,
    /// Its last name, or nothing.
    pub name: String,
    /// How many of its events are in the rings.
    pub events: u64,
    /// Whether it is known to have exited before its process did.
    pub exited: bool,
}

/// What decoding found in one process.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProcessReport {
    /// Its place in [`Run::processes`](crate::Run::processes).
    pub index: usize,
    /// Its loss equation.
    pub events: EventCounts,
    /// The forks whose events it counts.
    pub forks: LostForks,
    /// What its rings lacked when they overwrote events. Empty if the recording does not say.
    pub overwritten_for: Vec<Shortage>,
    /// What it lacked when it dropped events. Empty if the recording does not say.
    pub dropped_for: Vec<Shortage>,
    /// Its threads, by serial.
    pub threads: Vec<ThreadReport>,
    /// Its gaps, by start.
    pub gaps: Vec<Gap>,
    /// The last moment that it is known to have lived, which is where its open spans end.
    pub last_ns: u64,
    /// How often a thread's clock ran backwards. The times were held still until it caught up.
    pub clock_reversals: u64,
    /// Which steps it recorded, unless that is all: the rule as `STEPTRACE_SAMPLE` spells it, or
    /// `unknown` if the recording has none and shows that steps were left out.
    pub sampling: Option<String>,
}

/// What decoding found in the selected processes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The sum of the loss equations.
    pub events: EventCounts,
    /// The forks that have no recording.
    pub forks: LostForks,
    /// The processes, in order.
    pub processes: Vec<ProcessReport>,
    /// In how many places the input is damaged.
    pub damaged: u64,
    /// The first hundred of them.
    pub damage: Vec<Damage>,
}
