//! Steps that are left out of a recording, by sampling or by a level of 0.
//!
//! They are no events, and no [`Sink`](crate::Sink) gets them. A recording knows only those that are
//! open, and the last one that a panic ended.

use steptrace_format::layout::{SpanRef, StepState};
use steptrace_format::slot::Occupied;

use crate::process::Process;

/// A step of which the recording has nothing but that it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOutStep<'a> {
    /// The caller's id.
    pub id: u64,
    /// Its session.
    pub session: Option<&'a str>,
    /// The serial of the thread that began it.
    pub thread: u32,
    /// Whether it has left that thread.
    pub is_detached: bool,
    /// When it began, on the run's clock.
    pub start_ns: u64,
    /// When a panic ended it, or `None` if it is open.
    pub panicked_ns: Option<u64>,
}

pub(crate) fn is_in(slot: &Occupied) -> bool {
    slot.saved.origin().span.flags & SpanRef::LEFT_OUT != 0
}

/// Whether a thread in this step records nothing.
pub(crate) fn has_level_zero(step: &StepState) -> bool {
    step.level == 1
}

impl Process {
    /// The steps that are left out and are open, or that a panic ended, the oldest first.
    pub fn left_out_steps(&self) -> Vec<LeftOutStep<'_>> {
        let read = |slot: &Occupied| {
            let origin = slot.saved.origin();
            LeftOutStep {
                id: origin.step.id,
                session: self.names.session(origin.step.session),
                thread: origin.thread.serial,
                is_detached: origin.span.flags & SpanRef::DETACHED != 0,
                start_ns: self.unix_ns(origin.anchor_ns),
                panicked_ns: (slot.ended_ns != 0).then(|| self.unix_ns(slot.ended_ns.max(origin.anchor_ns))),
            }
        };
        let mut steps: Vec<_> = self.left_out.iter().map(read).collect();
        steps.sort_by_key(|step| step.start_ns);
        steps
    }
}
