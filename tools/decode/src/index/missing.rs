//! What is not in a recording, so that no analysis takes silence for evidence.

use std::ops::Range;

use steptrace_format::syntax::parse_switch;

use crate::report::GapCause;
use crate::run::Run;

/// Why events are not in a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum MissingCause {
    /// A ring wrapped.
    Overwritten,
    /// They never reached a ring.
    Dropped,
    /// The file is damaged.
    Damaged,
    /// The process records only some steps, and was in none of those.
    NotSampled,
    /// All the process's levels were 0.
    SwitchedOff,
    /// The recording was imported, and no trace covers that time.
    NotInTrace,
}

impl MissingCause {
    /// The cause in the tool's output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Overwritten => "overwritten",
            Self::Dropped => "dropped",
            Self::Damaged => "damaged",
            Self::NotSampled => "not_sampled",
            Self::SwitchedOff => "switched_off",
            Self::NotInTrace => "not_in_trace",
        }
    }
}

/// A time within which events can be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missing {
    /// Why.
    pub cause: MissingCause,
    /// From when.
    pub start_ns: u64,
    /// Until when.
    pub end_ns: u64,
    /// The serial of the thread, unless it can be any.
    pub thread: Option<u32>,
}

impl Run {
    /// What is missing of a process, or of one of its threads, within a time: by start, and cut to that time.
    pub fn missing(&self, process: usize, thread: Option<u32>, during_ns: Range<u64>) -> Vec<Missing> {
        let (steps, mut found) = (self.steps(), Vec::new());
        let Some(report) = steps.report().processes.get(process) else { return found };
        let mut add = |cause, times: Range<u64>, thread| {
            let (start_ns, end_ns) = (times.start.max(during_ns.start), times.end.min(during_ns.end));
            found.extend((start_ns < end_ns).then_some(Missing { cause, start_ns, end_ns, thread }));
        };
        // A ring passes from thread to thread, so its first gap can hold any thread that has left no trace.
        let has_left_trace = report.threads.iter().any(|known| Some(known.serial) == thread && known.events > 0);
        for gap in report.gaps.iter().filter(|gap| !has_left_trace || gap.thread.is_none() || gap.thread == thread) {
            let cause = match gap.cause {
                GapCause::Overwritten => MissingCause::Overwritten,
                GapCause::Dropped => MissingCause::Dropped,
                GapCause::Damaged => MissingCause::Damaged,
            };
            add(cause, gap.start_ns..gap.end_ns.max(gap.start_ns.saturating_add(1)), gap.thread);
        }

        let is_imported = self.processes()[process].description().imported_from.is_some();
        let (off, mut off_since_ns) =
            (if is_imported { MissingCause::NotInTrace } else { MissingCause::SwitchedOff }, None);
        for change in self.processes()[process].settings_changes() {
            let Some((levels, _)) = change.filter.and_then(|filter| parse_switch(filter).ok()) else { continue };
            if levels.iter().all(|&level| level == 0) {
                off_since_ns.get_or_insert(change.at_ns);
            } else if let Some(since_ns) = off_since_ns.take() {
                add(off, since_ns..change.at_ns, None);
            }
        }
        off_since_ns.into_iter().for_each(|since_ns| add(off, since_ns..u64::MAX, None));

        if report.sampling.is_some() {
            let occurrences = steps.during(during_ns.clone()).flat_map(|step| step.occurrences);
            let mut sampled: Vec<_> = occurrences.filter(|found| found.process == process).collect();
            sampled.sort_unstable_by_key(|found| found.start_ns);
            let covered_ns = sampled.iter().fold(0, |covered_ns, found| {
                add(MissingCause::NotSampled, covered_ns..found.start_ns, None);
                found.end_ns.max(covered_ns)
            });
            add(MissingCause::NotSampled, covered_ns..u64::MAX, None);
        }
        found.sort_by_key(|missing| (missing.start_ns, missing.cause));
        found
    }
}
