//! What a timeline must know of the whole run before it can write an arrow, or a time in JSON.

use steptrace_decode::{Event, EventKind, Point, Run, Selection, Sink, Span};

use super::flows::{Flows, Space};
use crate::clocks::DeviceClocks;
use crate::details::FLOWS;
use steptrace_analysis::links::{Joiner, Links};

#[derive(Default)]
pub(super) struct Survey {
    pub(super) is_done: bool,
    pub(super) links: Links,
    pub(super) flows: Flows,
    pub(super) clocks: DeviceClocks,
    /// No event starts before this.
    pub(super) first_ns: u64,
    /// No event ends after this.
    pub(super) last_ns: u64,
}

struct Surveyor {
    joiner: Option<Joiner>,
    flows: Flows,
    clocks: DeviceClocks,
    first_ns: u64,
    last_ns: u64,
}

impl Surveyor {
    #[inline(never)]
    fn count_flows(&mut self, event: &Event<'_>) {
        let process = event.process().index() as u32;
        event.flows_out().for_each(|id| self.flows.count_source(Space::Flow { process }, id));
        event.flows_in().for_each(|id| self.flows.count_target(Space::Flow { process }, id));
        match (event.kind(), event.correlation()) {
            (EventKind::Launch, Some(id)) => self.flows.count_source(Space::Correlation { process }, id),
            (EventKind::DeviceWork, Some(id)) => self.flows.count_target(Space::Correlation { process }, id),
            _ => {}
        }
    }

    #[inline(always)]
    fn see(&mut self, event: &Event<'_>, start_ns: u64, end_ns: u64) {
        (self.first_ns, self.last_ns) = (self.first_ns.min(start_ns), self.last_ns.max(end_ns));
        if event.key_bits() & FLOWS != 0 {
            self.count_flows(event);
        }
    }
}

impl Sink for Surveyor {
    #[inline(always)]
    fn try_span(&mut self, span: &Span<'_>) -> bool {
        let is_plain = matches!(span.kind(), EventKind::Region | EventKind::Activity)
            && !span.has_given_times()
            && span.key_bits() & FLOWS == 0;
        if is_plain {
            self.see(span, span.start_ns(), span.end_ns());
        }
        is_plain
    }

    fn span(&mut self, span: &Span<'_>) {
        if let Some(joiner) = &mut self.joiner {
            joiner.span(span);
        }
        if span.has_given_times() && self.clocks.see(span) {
            self.count_flows(span);
        } else {
            self.see(span, span.start_ns(), span.end_ns());
        }
    }

    fn point(&mut self, point: &Point<'_>) {
        if let Some(joiner) = &mut self.joiner {
            joiner.point(point);
        }
        self.see(point, point.time_ns(), point.time_ns());
    }
}

impl Survey {
    pub(super) fn has_sends(run: &Run) -> bool {
        run.processes().iter().any(|process| process.may_have(EventKind::Sent))
    }

    pub(super) fn of(run: &Run, selection: &Selection) -> Self {
        let mut surveyor = Surveyor {
            joiner: (Self::has_sends(run) && *selection == Selection::default()).then(Joiner::default),
            flows: Flows::default(),
            clocks: DeviceClocks::default(),
            first_ns: u64::MAX,
            last_ns: 0,
        };
        let report = steptrace_decode::Context::default().decode(run, selection, &mut surveyor);
        let Surveyor { joiner, flows, mut clocks, first_ns, last_ns } = surveyor;
        let first_ns = first_ns.min(clocks.place(run).unwrap_or(u64::MAX));
        let links = joiner.map_or_else(|| Links::of(run), |joiner| joiner.join(run));
        // Gaps and marks lie within the lives of the processes. With a filter, only those among the events are shown.
        let whole = report.processes.iter().filter(|_| *selection == Selection::default());
        let (first_ns, last_ns) = whole.fold((first_ns, last_ns), |(first_ns, last_ns), process| {
            (first_ns.min(run.processes()[process.index].started_ns()), last_ns.max(process.last_ns))
        });
        Self { is_done: true, links, flows, clocks, first_ns, last_ns }
    }
}
