//! Steps that turned out to be none. Their own spans are left out, and their events are in no step.
//!
//! A program that finds its steps as it goes has to begin one before it knows. It notes those that came to nothing in
//! its name table, so they are known before any event is read.

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::layout::StepState;
use steptrace_format::{EventKind, key};

use crate::batch::Batch;
use crate::process::Process;

/// Their serials, in order.
fn of(process: &Process) -> &[u64] {
    process.answers.discarded.get_or_init(|| {
        let attributes = process.names.notes.iter().flat_map(|note| Attributes(note));
        let mut serials: Vec<_> = attributes
            .filter_map(|attribute| match (attribute.key, attribute.value) {
                (key::DISCARDED, Raw::Uint(serial)) => Some(serial),
                _ => None,
            })
            .collect();
        serials.sort_unstable();
        serials
    })
}

pub(super) fn apply(batch: &mut Batch<'_>) {
    let serials = of(batch.process());
    let is_discarded = |step: &StepState| serials.binary_search(&step.serial).is_ok();
    if !serials.is_empty() && batch.steps_mut().any(|step| is_discarded(step)) {
        batch.retain(|event| event.kind() != EventKind::Step || !is_discarded(event.step_state()));
        batch.steps_mut().filter(|step| is_discarded(step)).for_each(|step| *step = StepState::NONE);
    }
}
