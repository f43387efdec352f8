//! Puts several hosts on one timeline.
//!
//! Nothing is received before it is sent, and no rank leaves an all-reduce before the last has come.
//! Each such fact bounds the difference between two clocks at one moment. A host's correction is a
//! straight line within all of its bounds. Where those leave room, as for a rank that always comes last, the line
//! makes all-reduces end at once.

mod bounds;
mod solve;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_format::EventKind;

pub(super) use self::bounds::CallSample;
use crate::clock::Correction;
use crate::context::{Cancelled, Context};
use crate::process::Process;
use crate::run::Run;

impl Context {
    /// Does as [`Run::align_hosts`].
    pub fn align_hosts(&self, run: &mut Run) -> Result<u64, Cancelled> {
        let (mut numbers, mut first_process) = (FxHashMap::default(), Vec::new());
        let mut number = |process| {
            *numbers.entry(host_key(process)).or_insert_with(|| {
                first_process.push(Process::index(process));
                first_process.len() as u32 - 1
            })
        };
        let hosts: Vec<u32> = run.processes().iter().map(&mut number).collect();
        let executions: FxHashSet<_> = run.processes().iter().map(Process::execution).collect();
        let kinds = [EventKind::Sent, EventKind::Sending, EventKind::Collective, EventKind::DeviceWork];
        if first_process.len() == executions.len() || !run.may_have_any(&kinds) {
            return Ok(0);
        }

        let sample = self.survey(run, super::survey::Wanted::CallSample)?;
        let solution = solve::solve(first_process.len(), &bounds::find(run.links(), sample, &hosts));
        for (process, &host) in hosts.iter().enumerate() {
            if let Some(clock) = &solution.clocks[host as usize] {
                let mut correction = Correction::new(clock.offset_ns, clock.drift, clock.at_ns);
                (correction.basis, correction.uncertainty_ns) =
                    (Some(first_process[clock.basis]), clock.uncertainty_ns);
                run.set_correction(process, correction);
            }
        }
        Ok(solution.slack_ns)
    }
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
    /// Its times are on the reference's clock, within a known uncertainty.
    Aligned,
    /// Its links all go one way, which bounds its offset on one side only.
    OneWay,
    /// Nothing links its host to another.
    Unaligned,
}

impl Run {
    /// Puts the hosts of a run that was just loaded on one clock, for all later scans. A run on one host is not even read.
    ///
    /// Returns for how long a tensor can still seem to arrive before it was sent, which is 0 if steady drifts fit the clocks.
    pub fn align_hosts(&mut self) -> u64 {
        Context::default().align_hosts(self).unwrap_or(0)
    }

    /// How a process's times relate to those of the others.
    pub fn alignment(&self, process: &Process) -> Alignment {
        let Correction { basis, uncertainty_ns, .. } = process.correction();
        let is_elsewhere =
            |other: &Process| other.execution() == process.execution() && host_key(other) != host_key(process);
        match basis.map(|basis| &self.processes()[basis]) {
            None if self.processes().iter().any(is_elsewhere) => Alignment::Unaligned,
            Some(basis) if is_elsewhere(basis) && uncertainty_ns.is_some() => Alignment::Aligned,
            Some(basis) if is_elsewhere(basis) => Alignment::OneWay,
            _ => Alignment::Reference,
        }
    }
}

impl Alignment {
    /// Its name in the tool's output.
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
pub fn share_a_clock<'a>(mut processes: impl Iterator<Item = &'a Process>) -> bool {
    let clock = |process: &'a Process| {
        let correction = process.correction();
        correction.uncertainty_ns.and(correction.basis).ok_or(&process.description().host)
    };
    processes.next().map(clock).is_none_or(|first| processes.all(|process| clock(process) == first))
}
