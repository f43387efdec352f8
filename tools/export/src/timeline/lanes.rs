//! The spans that are not on their thread's stack: transfers, device work, and those that overlap others.

use steptrace_decode::{EventKind, Span, Value};

use super::arrows::transfer_arrow;
use super::{Arrows, Encoder, Shape, Slice, Timeline};
use crate::details::{Detail, Details};
use crate::stream_name;

impl<E: Encoder> Timeline<'_, E> {
    pub(super) fn draw_on_lane(&mut self, span: &Span<'_>, mut slice: Slice<'_>) {
        let link = self.transfer_link(span).filter(|_| span.kind() == EventKind::Transfer);
        let (Self { tracks, trace, .. }, arrow) = (self, link.as_ref().and_then(transfer_arrow));
        let arrives_at_end = arrow.is_some() || !slice.arrows.to_end.is_empty();
        // What binds to the end of a slice must not find the next one there.
        let free_ns = if slice.shape == Shape::Open { u64::MAX } else { slice.end_ns + u64::from(arrives_at_end) };
        slice.track = if span.kind() == EventKind::DeviceWork {
            let name = stream_name(span);
            trace.lane(tracks.streams.entry(name.clone()).or_default(), tracks.track, &name, slice.start_ns, free_ns)
        } else {
            let (lanes, what) = match span.kind() {
                EventKind::Transfer | EventKind::Sending => (0, "transfers"),
                EventKind::Collective => (1, "collectives"),
                _ => (2, "spans"),
            };
            let thread = tracks.thread(trace, span);
            let name = [&*thread.name, ": ", what].concat();
            trace.lane(&mut thread.lanes.get_or_insert_default()[lanes], thread.track, &name, slice.start_ns, free_ns)
        };
        if span.kind() != EventKind::DeviceWork {
            trace.draw_follows(slice.track, &mut slice);
        }
        if slice.shape == Shape::Open && (arrow.is_some() || !slice.arrows.to_end.is_empty()) {
            slice.shape = Shape::Closed;
        }
        let (Some(link), Some(arrow)) = (link, arrow) else { return trace.draw(&slice) };
        let parts = [("wait_ns", link.wait_ns()), ("wire_ns", link.wire_ns())];
        let extra = parts.map(|(name, ns)| (name, Detail::Value(Value::Uint(ns))));
        let whole = Slice { details: Details { extra: &extra, ..slice.details }, ..slice };
        let part = Slice { category: None, details: Details::default(), arrows: Arrows::default(), ..slice };
        let sent_ns = slice.start_ns.saturating_add(link.wait_ns()).min(slice.end_ns);
        trace.encoder.begin(&mut trace.out, &whole);
        if sent_ns > slice.start_ns {
            trace.draw(&Slice { name: "wait for sender".into(), end_ns: sent_ns, ..part });
        }
        let arrows = Arrows { to_end: &[arrow], ..Arrows::default() };
        trace.draw(&Slice { name: "on the wire".into(), start_ns: sent_ns, arrows, ..part });
        trace.encoder.end(&mut trace.out, &whole);
    }
}
