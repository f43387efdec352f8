//! Spans that are on no stack, and whose records come from several places.

mod rounds;

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::open_span::OpenSpan;
use super::output::Output;
use super::tally::{Tally, ThreadTally};
use crate::batch::Flags;
use crate::event::SpanId;
use crate::process::Process;
use crate::source::RingIndex;

#[derive(Clone, Copy)]
pub(super) struct End {
    /// Ticks and time.
    pub(super) at: (u64, u64),
    /// How many amendments the span had.
    pub(super) amendments: u32,
    /// The span's time as the innermost one, if it was not on the stack to collect it.
    pub(super) self_ns: u64,
    /// Whether a later span of its thread was still open.
    pub(super) is_crossed: bool,
}

/// What has been seen of a span.
#[derive(Clone, Default)]
pub(super) struct Parts {
    /// From its begin record.
    pub(super) begun: Option<Box<OpenSpan>>,
    /// From a copy of that record.
    pub(super) copy: Option<Box<OpenSpan>>,
    amended: Vec<u64>,
    /// The number of each amendment, and its place in `amended`. Rings are not read in that order.
    amendment_order: Vec<(u32, Range<usize>)>,
    /// How many of them came after it was detached.
    amendments: u32,
    pub(super) end: Option<End>,
    /// The time up to which it was seen open, if records that could have ended it are gone.
    pub(super) seen_until_ns: Option<u64>,
    in_slot: bool,
    /// Whether it had ended by the last round of a tail, and lacked a record.
    is_overdue: bool,
}

#[derive(Clone, Default)]
pub(super) struct Pending {
    spans: FxHashMap<SpanId, Parts>,
    /// How many spans it started with, and how many more it can take.
    from_slots: usize,
    room: usize,
    /// Whether an end had to be thrown away for lack of room.
    has_overflowed: bool,
}

impl Pending {
    pub(super) fn new(process: &Process, room: usize) -> Self {
        let mut spans = FxHashMap::default();
        for slot in &process.slots {
            let Some(copy) = OpenSpan::from_origin(process, slot.saved.words()) else { continue };
            let parts: &mut Parts = spans.entry(copy.id).or_default();
            if slot.ended_ns != 0 {
                parts.end = Some(End {
                    at: (0, process.unix_ns(slot.ended_ns)),
                    amendments: u32::MAX,
                    self_ns: 0,
                    is_crossed: true,
                });
            }
            (parts.copy, parts.in_slot) = (Some(Box::new(copy)), true);
        }
        Self { from_slots: spans.len(), room, spans, has_overflowed: false }
    }

    /// Adds to what is known of a span. Returns it if nothing more of it can come, or if there is no
    /// room to wait for that.
    pub(super) fn update(&mut self, process: &Process, id: SpanId, add: impl FnOnce(&mut Parts)) -> Option<Parts> {
        let waiting = self.waiting();
        let has_begin = |parts: &Parts| parts.begun.is_some() || !process.has_begin_of(id);
        let is_whole =
            |parts: &Parts| parts.end.is_some_and(|end| parts.amendments >= end.amendments) && has_begin(parts);
        match self.spans.entry(id) {
            Entry::Occupied(mut known) => {
                add(known.get_mut());
                is_whole(known.get()).then(|| known.remove())
            }
            Entry::Vacant(place) => {
                let mut parts = Parts::default();
                add(&mut parts);
                // The ends of spans that found no room would wait for ever, so they get only half of it.
                let room = if parts.begun.is_some() { self.room } else { self.room / 2 };
                if waiting < room && !is_whole(&parts) {
                    place.insert(parts);
                    return None;
                }
                self.has_overflowed |= parts.end.is_some() && !has_begin(&parts);
                parts.seen_until_ns = parts.seen_until_ns.or(parts.begun.as_ref().map(|begun| begun.start.1));
                // A span is passed on with its begin record if that is to come, so that it counts once.
                has_begin(&parts).then_some(parts)
            }
        }
    }

    fn waiting(&self) -> usize {
        self.spans.len().saturating_sub(self.from_slots)
    }

    /// Forgets the slot of a span that has ended on its stack.
    pub(super) fn forget(&mut self, id: SpanId) {
        self.spans.remove(&id);
    }

    /// Passes on all that is left, in the order of the rings, children first.
    pub(super) fn flush(self, tally: &mut Tally, out: &mut Output<'_, '_>) {
        let mut spans: Vec<_> = self.spans.into_iter().collect();
        spans.sort_unstable_by_key(|(id, _)| (id.ring, !id.position));
        let starts = spans.iter().filter_map(|(_, parts)| Some(parts.copy.as_ref()?.start.1));
        tally.last_ns = starts.fold(tally.last_ns, u64::max);
        let process = out.batch.process();
        let has_all_ends = !self.has_overflowed
            && process.damage.count + tally.damage.count == 0
            && process.rings.iter().all(RingIndex::reaches_its_end);
        let may_be_open_without_slot = |span: &OpenSpan| {
            process.description().header.slots_ran_out != 0
                && has_all_ends
                && !process.lost_events_during(span.start.1, u64::MAX)
        };
        for (id, mut parts) in spans {
            if parts.in_slot {
                parts.seen_until_ns = None;
            } else if let Some(begun) =
                parts.begun.as_ref().filter(|begun| begun.is_detached && !may_be_open_without_slot(begun))
            {
                parts.seen_until_ns = Some(begun.start.1);
            }
            parts.emit(id, tally, out);
        }
    }
}

impl Parts {
    pub(super) fn amend(&mut self, number: u32, is_detached: bool, attributes: &[u64]) {
        let start = self.amended.len();
        self.amended.extend_from_slice(attributes);
        self.amendment_order.push((number, start..self.amended.len()));
        self.amendments = self.amendments.saturating_add(is_detached.into());
    }

    pub(super) fn emit(mut self, id: SpanId, tally: &mut Tally, out: &mut Output<'_, '_>) {
        let process = out.batch.process();
        let is_detached = self.copy.as_ref().is_some_and(|copy| copy.is_detached);
        let (was_begun, self_ns) = (self.begun.is_some(), self.end.map_or(0, |end| end.self_ns));
        let Some(mut span) = self.begun.or(self.copy) else { return };
        if !was_begun {
            tally.recovered += 1;
            tally.beyond_blocks += u64::from(process.ring(id.ring).is_none_or(|ring| id.position >= ring.end_position));
            tally.threads.entry(span.thread.serial).or_insert(ThreadTally {
                state: span.thread,
                events: 0,
                exited: false,
            });
        }
        self.amendment_order.sort_by_key(|(number, _)| *number);
        span.attributes.extend(self.amendment_order.into_iter().flat_map(|(_, place)| &self.amended[place]));
        span.is_detached |= is_detached;
        span.self_ns = span.self_ns.saturating_add(self_ns);
        let (end, mut flags) = match (self.end, self.seen_until_ns) {
            (Some(end), _) => (end.at, Flags::empty()),
            (None, Some(ns)) => ((0, ns), Flags::END_CLIPPED),
            (None, None) => ((0, tally.last_ns), Flags::OPEN),
        };
        flags.set(Flags::CROSSED, self.end.is_some_and(|end| end.is_crossed));
        out.span(&span, end, flags, None);
    }
}
