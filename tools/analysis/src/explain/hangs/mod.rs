//! Why a job does not go on.
//!
//! | Term | Means |
//! |---|---|
//! | **Ending** | What a process left unfinished: open spans, failed waits and panics |
//! | **Party** | A process, or one of its threads where threads are the members of a group |
//! | **Meeting** | A collective or a transfer that has not finished. Some parties wait in it, and others are absent |
//! | **Root** | Where following the waits ends: a party that waits for nobody, or a circle |
//! | **Patience** | How long a live process may stay in one place before it counts as stuck |
//!
//! One pass finds the `endings`. The `meetings` say who waits for whom, and make one `graph`. Its
//! `roots` are described as findings. A run whose index shows no trouble needs no pass.

mod describe;
mod endings;
mod finding;
mod graph;
mod history;
mod idle;
mod job;
mod meetings;
mod mismatch;
mod panics;
mod roots;
mod wording;

use std::collections::BTreeSet;

use steptrace_decode::index::Session;
use steptrace_decode::{Context, Process, Run, Selection};

pub use self::finding::{Awaited, Cause, Culprit, Details, Finding, Mismatch, Stall, Variant, Wait};
pub use self::history::History;
use self::job::Job;
use super::is_helper;
use crate::Result;

/// The patience is so many typical steps, and at least [`LEAST_PATIENCE_NS`].
const PATIENCE_STEPS: u64 = 10;
const LEAST_PATIENCE_NS: u64 = 1_000_000_000;
/// Nobody has a million ranks, but a damaged recording can say so.
const MOST_RANKS: u64 = 1 << 20;

/// What keeps a job from going on.
#[derive(Debug, Default)]
pub(super) struct Hangs {
    /// The most important first.
    pub(super) findings: Vec<Finding>,
    /// The ranks that the launcher started and that left no recording.
    pub(super) missing_ranks: Vec<u64>,
    /// Further sentences.
    pub(super) remarks: Vec<String>,
    /// What to say first if nothing is wrong.
    pub(super) headline: Option<String>,
}

/// How many ranks the job has, as far as its launcher or its highest rank tells.
fn job_size(run: &Run) -> u64 {
    let descriptions = run.processes().iter().map(Process::description);
    let sizes = descriptions.filter_map(|process| process.ranks.max(Some(process.rank?.saturating_add(1))));
    sizes.max().unwrap_or(0).min(MOST_RANKS)
}

fn missing_ranks(run: &Run) -> Vec<u64> {
    let present: BTreeSet<_> = run.processes().iter().filter_map(|process| process.description().rank).collect();
    (0..job_size(run)).filter(|rank| !present.contains(rank)).collect()
}

/// `session` is the main one, and `typical_ns` the time of its steps.
pub(super) fn find(
    run: &Run,
    selection: &Selection,
    context: &Context,
    session: Option<&Session>,
    typical_ns: Option<u64>,
) -> Result<Hangs> {
    let patience_ns = typical_ns.unwrap_or(0).saturating_mul(PATIENCE_STEPS).max(LEAST_PATIENCE_NS);
    let mut hangs = Hangs { missing_ranks: missing_ranks(run), ..Hangs::default() };
    hangs.findings = mismatch::find(run, selection, context)?;
    // A filter can hide that a rank did join, and a trace ends wherever its profiler was stopped.
    let is_imported = run.processes().iter().any(|process| process.description().imported_from.is_some());
    if *selection == Selection::default() && !is_imported && endings::may_be_troubled(run, patience_ns) {
        let (endings, report) = endings::read(run, context)?;
        let job = Job::new(run, &report, &endings, session, patience_ns, &hangs.missing_ranks);
        let (stalls, idle) = describe::stalls(&job);
        // Ranks that disagree wait for each other, which is no second fault.
        let has_mismatch = !hangs.findings.is_empty();
        hangs.findings.extend(stalls.into_iter().filter(|stall| !has_mismatch || stall.cause != Cause::Deadlock));
        hangs.headline = idle.or_else(|| wording::exit_in_step(&job).filter(|_| hangs.findings.is_empty()));
        hangs.remarks.extend(hangs.headline.clone());
        hangs.remarks.extend(wording::unreported(&job, !hangs.findings.is_empty()));
    }
    hangs.remarks.extend(wording::missing_ranks(&hangs.missing_ranks));
    Ok(hangs)
}
