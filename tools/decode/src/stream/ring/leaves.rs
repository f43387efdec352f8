//! The fast path: spans that end with the very next record, as most do, need no place on the stack.

use steptrace_format::EventKind;
use steptrace_format::record::{Head, Records};

use super::RingDecoder;
use crate::event::{Event, Sink, Span, Status};

impl RingDecoder<'_> {
    /// Passes on such spans for as long as they come, and returns the other records.
    #[inline(always)]
    pub(super) fn leaves<'r>(&mut self, records: Records<'r>, sink: &mut impl Sink) -> Records<'r> {
        let matcher = &self.shared.matcher;
        if records.clone().next_leaf().is_none() {
            records
        } else if matcher.allows_all {
            self.offer_leaves(
                records,
                #[inline(always)]
                |span| sink.try_span(span),
            )
        } else {
            self.offer_leaves(records, |span| !matcher.allows(span) || sink.try_span(span))
        }
    }

    /// It stops at anything unusual, so that no call needs a whole event and most of one is never made.
    #[inline(never)]
    fn offer_leaves<'r>(&mut self, mut records: Records<'r>, mut take: impl FnMut(&Span<'_>) -> bool) -> Records<'r> {
        let parent = self.stack.top().map(|top| (top.id, top.start.1));
        let (mut now_ns, mut between_ns) = (self.now_ns, 0);
        loop {
            let mut rest = records.clone();
            let Some((begin, end)) = rest.next_leaf() else { break };
            let reading = |head: Head| {
                let ticks = self.anchor.ticks.wrapping_add_signed(head.ticks().into());
                Some((ticks, self.piece.unix_ns(ticks)?))
            };
            let (Some(start), Some(end)) = (reading(begin.head), reading(end)) else { break };
            let site = self.process.names.site(begin.head.subject());
            if start.1 < now_ns || end.1 < start.1 || site.kind == EventKind::Annotation {
                break;
            }
            let mut event = Event::skimmed(self.process, site, begin.body, &self.thread, &self.step, [start, end]);
            event.parent = parent;
            let id = self.id(self.base + begin.offset as u64);
            let span =
                Span { event, id, self_ns: None, status: Status::Complete, is_detached: false, is_crossed: false };
            if span.is_unusual() || span.is_nameless() || !take(&span) {
                break;
            }
            self.events = self.events.wrapping_add(1);
            (records, between_ns, now_ns) = (rest, between_ns + (start.1 - now_ns), end.1);
        }
        self.pass_time(between_ns, now_ns);
        records
    }
}
