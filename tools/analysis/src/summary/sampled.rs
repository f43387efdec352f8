//! When each process that samples was in a step that it recorded. Its shares are of that time.

use rustc_hash::FxHashMap;
use steptrace_decode::{Cancelled, Context, Event, Run, Selection, Sink, Span, Status};

use crate::coverage::{Coverage, Union};

/// The latest spans that are all in one step: its serial and id, and their extent.
type Streak = ((Option<u64>, u64), u64, u64);

/// It looks at all spans, since the steps' own can be switched off.
struct StepTimes {
    coverage: Coverage,
    streak: Option<Streak>,
}

impl StepTimes {
    fn end_streak(&mut self) {
        if let Some((_, start_ns, end_ns)) = self.streak.take() {
            self.coverage.add(start_ns, end_ns);
        }
    }
}

impl Sink for StepTimes {
    fn span(&mut self, span: &Span<'_>) {
        let Some(step) = Event::step(span).filter(|_| span.status() != Status::StartClipped) else { return };
        match &mut self.streak {
            Some((known, start_ns, end_ns)) if *known == (step.serial, step.id) => {
                (*start_ns, *end_ns) = (span.start_ns().min(*start_ns), span.end_ns().max(*end_ns));
            }
            _ => {
                self.end_streak();
                self.streak = Some(((step.serial, step.id), span.start_ns(), span.end_ns()));
            }
        }
    }
}

/// By the index of each selected process that samples and has such a step.
pub(super) fn steps(run: &Run, selection: &Selection, context: &Context) -> Result<FxHashMap<usize, Union>, Cancelled> {
    let is_selected = |index: &usize| selection.processes.is_empty() || selection.processes.contains(index);
    let sampling = run.processes().iter().filter(|process| process.description().sampling.is_some());
    let indexes: Vec<_> = sampling.map(|process| process.index()).filter(is_selected).collect();
    let of_process = |&index: &usize| {
        let mut around = Selection::default();
        (around.processes, around.step) = (vec![index], selection.step.clone());
        (around.from_ns, around.to_ns) = (selection.from_ns, selection.to_ns);
        let coverage = Coverage::default();
        let mut times = StepTimes { coverage, streak: None };
        context.decode(run, &around, &mut times);
        times.end_streak();
        Some((index, times.coverage.finish())).filter(|(_, union)| union.length_ns() > 0)
    };
    let unions = indexes.iter().filter_map(of_process).collect();
    context.check().map(|()| unions)
}
