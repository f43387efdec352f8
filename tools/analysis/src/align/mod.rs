//! Puts several hosts on one timeline.
//!
//! Nothing is received before it is sent, and no rank leaves an all-reduce before the last has come.
//! Each such fact bounds the difference between two clocks at one moment. A host's correction is a
//! straight line within all of its bounds.

mod evidence;
mod solve;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Correction, EventKind, Process, Run};

use crate::Note;

/// Corrects the times of all later decodings. A run on one host is not even read.
pub fn align(run: &mut Run) -> Option<Note> {
    let (mut numbers, mut first_process) = (FxHashMap::default(), Vec::new());
    let mut number = |process| {
        *numbers.entry(host_key(process)).or_insert_with(|| {
            first_process.push(Process::index(process));
            first_process.len() as u32 - 1
        })
    };
    let hosts: Vec<u32> = run.processes().iter().map(&mut number).collect();
    let runs: FxHashSet<_> = run.processes().iter().map(Process::execution).collect();
    let can_link = |process: &Process| process.may_have(EventKind::Sent) || process.may_have(EventKind::Collective);
    if first_process.len() == runs.len() || !run.processes().iter().any(can_link) {
        return None;
    }

    let solution = solve::solve(first_process.len(), &evidence::gather(run, &hosts));
    for (process, &host) in hosts.iter().enumerate() {
        if let Some(clock) = &solution.clocks[host as usize] {
            let mut correction = Correction::new(clock.offset_ns, clock.drift, clock.at_ns);
            (correction.basis, correction.uncertainty_ns) = (Some(first_process[clock.basis]), clock.uncertainty_ns);
            run.set_correction(process, correction);
        }
    }
    (solution.slack_ns > 0).then_some(Note::UnsteadyClocks { slack_ns: solution.slack_ns })
}

/// A host's clock is corrected anew for each attempt.
fn host_key(process: &Process) -> ((&str, usize), &str) {
    (process.execution(), &process.description().host)
}

/// How a process's times relate to those of the rest of its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alignment {
    /// Its host is the only one, or the one whose clock others are put on.
    Reference,
    Aligned,
    /// Its links all go one way, which bounds its offset on one side only.
    OneWay,
    Unaligned,
}

impl Alignment {
    pub fn of(run: &Run, process: &Process) -> Self {
        let Correction { basis, uncertainty_ns, .. } = process.correction();
        let is_elsewhere =
            |other: &Process| other.execution() == process.execution() && host_key(other) != host_key(process);
        match basis.map(|basis| &run.processes()[basis]) {
            None if run.processes().iter().any(is_elsewhere) => Self::Unaligned,
            Some(basis) if is_elsewhere(basis) && uncertainty_ns.is_some() => Self::Aligned,
            Some(basis) if is_elsewhere(basis) => Self::OneWay,
            _ => Self::Reference,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reference => "reference",
            Self::Aligned => "aligned",
            Self::OneWay => "one_way",
            Self::Unaligned => "unaligned",
        }
    }
}

/// Whether the times of these processes are on one clock.
pub fn are_comparable<'a>(mut processes: impl Iterator<Item = &'a Process>) -> bool {
    let clock = |process: &'a Process| {
        let correction = process.correction();
        correction.uncertainty_ns.and(correction.basis).ok_or(&process.description().host)
    };
    processes.next().map(clock).is_none_or(|first| processes.all(|process| clock(process) == first))
}
