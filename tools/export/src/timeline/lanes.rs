//! The spans that are not on their thread's stack: transfers, device work, and those that overlap others.

use steptrace_decode::{EventKind, Span, Value};

use super::flows::Space;
use super::{Arrows, Encoder, Shape, Slice, Timeline};
use crate::details::{Detail, Details};
use crate::stream_name;
use steptrace_analysis::links::Link;

/// The id of the arrow from a send to its receive, unless that would point back in time.
pub(super) fn transfer_arrow(link: Link<'_>) -> Option<u64> {
    (link.send.start_ns <= link.receive.end_ns).then(|| Space::Transfer.arrow(link.index as u64, 0))
}

impl<E: Encoder> Timeline<'_, E> {
    pub(super) fn draw_on_lane(&mut self, span: &Span<'_>, mut slice: Slice<'_>) {
        let Self { scene, pen, survey, .. } = self;
        (slice.start_ns, slice.end_ns) = survey.clocks.times(span);
        let link = if span.kind() == EventKind::Transfer { survey.links.find(span) } else { None };
        let arrow = link.and_then(transfer_arrow);
        let arrives_at_end = arrow.is_some() || !slice.arrows.to_end.is_empty();
        // What binds to the end of a slice must not find the next one there.
        let free_ns = if slice.shape == Shape::Open { u64::MAX } else { slice.end_ns + u64::from(arrives_at_end) };
        slice.track = if span.kind() == EventKind::DeviceWork {
            let name = stream_name(span);
            pen.lane(scene.streams.entry(name.clone()).or_default(), scene.track, &name, slice.start_ns, free_ns)
        } else {
            let (lanes, what) = match span.kind() {
                EventKind::Transfer => (0, "transfers"),
                EventKind::Collective => (1, "collectives"),
                _ => (2, "spans"),
            };
            let thread = scene.thread(pen, span);
            let name = [&*thread.name, ": ", what].concat();
            pen.lane(&mut thread.lanes.get_or_insert_default()[lanes], thread.track, &name, slice.start_ns, free_ns)
        };
        if span.kind() != EventKind::DeviceWork {
            pen.draw_follows(slice.track, &mut slice);
        }
        if slice.shape == Shape::Open && (arrow.is_some() || !slice.arrows.to_end.is_empty()) {
            slice.shape = Shape::Closed;
        }
        let (Some(link), Some(arrow)) = (link, arrow) else {
            let own_start = (slice.start_ns != span.start_ns()).then(|| ("own_start_ns", Detail::Id(span.start_ns())));
            return pen.draw(&Slice { details: Details { extra: own_start.as_slice(), ..slice.details }, ..slice });
        };
        let parts = [("wait_ns", link.wait_ns()), ("wire_ns", link.wire_ns())];
        let extra = parts.map(|(name, ns)| (name, Detail::Value(Value::Uint(ns))));
        let whole = Slice { details: Details { extra: &extra, ..slice.details }, ..slice };
        let part = Slice { category: None, details: Details::default(), arrows: Arrows::default(), ..slice };
        let sent_ns = slice.start_ns.saturating_add(link.wait_ns()).min(slice.end_ns);
        pen.encoder.begin(&mut pen.out, &whole);
        if sent_ns > slice.start_ns {
            pen.draw(&Slice { name: "wait for sender".into(), end_ns: sent_ns, ..part });
        }
        let arrows = Arrows { to_end: &[arrow], ..Arrows::default() };
        pen.draw(&Slice { name: "on the wire".into(), start_ns: sent_ns, arrows, ..part });
        pen.encoder.end(&mut pen.out, &whole);
    }
}
