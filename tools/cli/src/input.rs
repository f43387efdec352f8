//! Loading a run, decoding it with a progress bar, and reporting its loss.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use steptrace_decode::{AttemptEntry, Catalog, Context, Progress, Report, Run, State};

use crate::Outcome;
use crate::output::{self, note, units};
use crate::runs::Runs;
use steptrace_analysis::attempts::describe_ending;

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct Input {
    #[command(flatten)]
    pub(crate) runs: Runs,
    /// Read this attempt of a run that was restarted, counting from 0, in place of the latest
    #[arg(long, value_name = "N", help_heading = "Input")]
    pub(crate) attempt: Option<usize>,
    /// Keep each host's own clock, in place of aligning them by their transfers and collectives
    #[arg(long, help_heading = "Input")]
    pub(crate) no_align: bool,
}

impl Input {
    pub(crate) fn load(&self) -> Result<Run> {
        self.load_from(&self.runs.catalog()?)
    }

    /// Reads the chosen attempts, and says how those that are left out ended.
    pub(crate) fn load_from(&self, catalog: &Catalog) -> Result<Run> {
        let chosen = self.choose(catalog, false)?;
        if !self.runs.all_runs {
            chosen.iter().copied().for_each(mention_other_attempts);
        }
        Ok(self.read(catalog, &chosen))
    }

    /// The attempts that the flags choose. Without flags, the latest of each chosen run, or all of them.
    pub(crate) fn choose<'a>(&self, catalog: &'a Catalog, takes_all: bool) -> Result<Vec<AttemptEntry<'a>>> {
        let runs = self.runs.choose(catalog)?;
        let is_chosen = |attempt: &AttemptEntry<'_>| match self.attempt {
            Some(number) => attempt.number() == number,
            None => takes_all || self.runs.all_runs || attempt.number() + 1 == attempt.run().attempts().len(),
        };
        let chosen: Vec<_> = runs.iter().flat_map(|run| run.attempts()).filter(is_chosen).collect();
        match (self.attempt, runs.iter().map(|run| run.attempts().len()).max()) {
            (Some(number), Some(1)) if chosen.is_empty() => bail!("there is no attempt {number}, only attempt 0"),
            (Some(number), Some(count)) if chosen.is_empty() => {
                bail!("there is no attempt {number}, only attempts 0 to {}", count - 1)
            }
            _ => Ok(chosen),
        }
    }

    pub(crate) fn read(&self, catalog: &Catalog, attempts: &[AttemptEntry<'_>]) -> Run {
        let mut run = catalog.load_attempts(attempts.iter().copied());
        mention_unknown_fates(&run);
        if !self.no_align {
            let slack_ns = context().align_hosts(&mut run).unwrap_or(0);
            output::notes((slack_ns > 0).then_some(steptrace_analysis::Note::UnsteadyClocks { slack_ns }).as_slice());
        }
        run
    }
}

fn mention_other_attempts(chosen: AttemptEntry<'_>) {
    const SHOWN: usize = 3;
    let (run, number) = (chosen.run(), chosen.number());
    let others = run.attempts().rev().filter(|other| other.number() != number).take(SHOWN);
    let endings: Vec<_> =
        others.map(|other| format!("in attempt {}, {}", other.number(), describe_ending(other))).collect();
    if !endings.is_empty() {
        let (id, count, endings) = (run.id(), run.attempts().len(), endings.join("; "));
        note(format_args!("using attempt {number} of run {id}, which has {count} attempts; {endings}; see --attempt"));
    }
}

fn mention_unknown_fates(run: &Run) {
    let mut unknown =
        run.processes().iter().map(|process| process.description()).filter(|found| found.state == State::Unknown);
    if let Some(first) = unknown.next() {
        let others = Some(unknown.count()).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
        note(format_args!(
            "cannot tell whether {}{} ended or ran on: this is a copy, or another host's or container's folder; \
             `steptrace snapshot` where the program ran would say",
            first.label(),
            others.unwrap_or_default()
        ));
    }
}

/// Shows each pass over the recordings as a bar. The last is that of the innermost pass.
#[derive(Default)]
struct Bars(Mutex<Vec<ProgressBar>>);

impl Bars {
    fn lock(&self) -> MutexGuard<'_, Vec<ProgressBar>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Bars {
    fn begin(&self, bytes: u64) {
        self.lock().push(output::progress_bar("decoding", bytes));
    }

    fn advance(&self, bytes: u64) {
        self.lock().last().inspect(|bar| bar.inc(bytes));
    }

    fn end(&self) {
        self.lock().pop();
    }
}

/// What the tool gives to analyses and exports.
pub(crate) fn context() -> Context {
    Context::default().with_progress(Bars::default())
}

/// Mentions loss and damage on stderr. Every command that reads events ends with this.
pub(crate) fn conclude(report: &Report) -> Outcome {
    const SHOWN: usize = 10;
    steptrace_analysis::loss::notes(report).iter().for_each(|line| note(format_args!("{line}")));
    output::sampling::text(report).iter().for_each(|text| note(format_args!("{text}")));
    report.damage.iter().take(SHOWN).for_each(|damage| note(format_args!("damaged: {damage}")));
    if report.damaged > SHOWN as u64 {
        note(format_args!("damaged in {} more places", units::count(report.damaged - SHOWN as u64)));
    }
    if report.damaged > 0 { Outcome::Damaged } else { Outcome::Done }
}
