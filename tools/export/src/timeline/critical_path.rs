//! The critical path that `explain` finds, as a track.

use steptrace_analysis::explain::{self, StepExplanation};
use steptrace_decode::{Context, EventKind, Process, Run, Selection, Value};

use super::marks::instant;
use super::{Encoder, Shape, Slice, TraceWriter, Track, TrackKind};
use crate::details::Detail;

/// The path of the selected step, or else of the slowest.
///
/// There is none under other filters, which would cut it, or in a run without links, where it would
/// only repeat a thread's own track.
pub(super) fn find(run: &Run, selection: &Selection, context: &Context) -> Option<StepExplanation> {
    let mut rest = selection.clone();
    rest.step = None;
    let links = [EventKind::Sent, EventKind::Sending, EventKind::Collective, EventKind::Schedule, EventKind::Launch];
    let has_links = |process: &Process| links.into_iter().any(|kind| process.may_have(kind));
    if rest != Selection::default() || !run.processes().iter().any(has_links) {
        return None;
    }
    explain::explain(run, selection, context, &explain::Options::default()).ok()?.steps.pop()
}

/// Draws it under the track of the process in which the step took longest.
pub(super) fn draw<E: Encoder>(trace: &mut TraceWriter<E>, process: Track, step: &StepExplanation) {
    let track = trace.numbering.other(process);
    trace.encoder.track(track, TrackKind::Lane(process), &format!("critical path of step {}", step.name.id));
    for part in &step.path {
        let name = format!("{}: {}", part.place.who, part.place);
        let details = [("critical_path", Detail::Value(Value::Text(part.place.kind.as_str())))];
        let start = instant(track, &name, part.during_ns.start, &details);
        trace.draw(&Slice { end_ns: part.during_ns.end, shape: Shape::Closed, ..start });
    }
}
