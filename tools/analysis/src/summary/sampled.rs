//! When each process that samples was in a step that it recorded. Its shares are of that time.

use rustc_hash::FxHashMap;
use steptrace_decode::index::{Occurrence, Step};
use steptrace_decode::{Cancelled, Context, Process, Run, Selection};

use crate::coverage::{Coverage, Union};

/// By the index of each selected process that samples and has a selected step.
pub(super) fn steps(run: &Run, selection: &Selection, context: &Context) -> Result<FxHashMap<usize, Union>, Cancelled> {
    let is_selected = |index: &usize| selection.processes.is_empty() || selection.processes.contains(index);
    let sampling = run.processes().iter().filter(|process| process.description().sampling.is_some());
    let indexes = sampling.map(Process::index).filter(is_selected);
    let mut coverages: FxHashMap<_, _> = indexes.map(|index| (index, Coverage::default())).collect();
    if !coverages.is_empty() {
        let steps = context.steps(run)?;
        let chosen = selection.step.as_ref().map(|_| steps.chosen(selection));
        let meeting = context.steps_meeting(run, selection)?;
        let is_kept = |step: &Step<'_>| {
            meeting.contains(step.number)
                && chosen.as_ref().is_none_or(|chosen| chosen.contains(&step.number))
                && (selection.steps.is_empty() || selection.steps.contains(&step.number))
                && selection.session.as_ref().is_none_or(|name| step.session.is_named(name))
        };
        for Occurrence { process, start_ns, end_ns, .. } in
            steps.iter().filter(is_kept).flat_map(|step| step.occurrences)
        {
            if end_ns >= selection.from_ns.unwrap_or(0) && start_ns <= selection.to_ns.unwrap_or(u64::MAX) {
                coverages.entry(process).and_modify(|coverage| coverage.add(start_ns, end_ns));
            }
        }
    }
    let unions = coverages.into_iter().map(|(index, coverage)| (index, coverage.finish()));
    Ok(unions.filter(|(_, union)| union.length_ns() > 0).collect())
}
