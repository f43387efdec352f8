//! Marking the events whose rows say too little: the steps of named sessions, and the events of `tracing`.

use steptrace_format::EventKind;

use crate::batch::{Batch, Flags};

pub(super) fn apply(batch: &mut Batch<'_>) {
    if !batch.process().names.has_logs && batch.surroundings.iter().all(|around| around.step.session == 0) {
        return;
    }
    for at in 0..batch.len() {
        let is_marked = match batch.kinds()[at] {
            EventKind::Step => batch.event(at).step_state().session != 0,
            EventKind::Instant => batch.process().names.is_log(batch.event(at).site()),
            _ => false,
        };
        if is_marked {
            batch.columns.flags[at] |= Flags::TOLD_APART;
        }
    }
}
