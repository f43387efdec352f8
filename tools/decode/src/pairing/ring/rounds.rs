//! Stopping at the end of a ring that still grows, and going on from there in the next round.

use std::sync::Arc;

use steptrace_format::layout::{Anchor, StepState, ThreadState};

use super::RingPairing;
use crate::event::SpanId;
use crate::pairing::stack::Stack;
use crate::pairing::tally::Tally;

/// The fields of a [`RingPairing`] that outlast its process's round.
pub(in crate::pairing) struct PausedRing {
    end_position: u64,
    base: u64,
    next_sequence: u64,
    anchor: Anchor,
    now_ns: u64,
    thread: ThreadState,
    step: StepState,
    stack: Stack,
    has_overflowed: bool,
    unclaimed_ns: u64,
    run_start_ns: u64,
    annotations: Vec<(SpanId, Arc<str>)>,
    events: u64,
    events_at_change: u64,
    tally: Tally,
}

impl RingPairing<'_> {
    pub(in crate::pairing) fn number(&self) -> u32 {
        self.id(0).ring
    }

    pub(in crate::pairing) fn pause(&self) -> PausedRing {
        PausedRing {
            end_position: self.ring.end_position,
            base: self.base,
            next_sequence: self.next_sequence,
            anchor: self.clock.anchor,
            now_ns: self.clock.now_ns,
            thread: self.thread,
            step: self.step,
            stack: self.stack.clone(),
            has_overflowed: self.has_overflowed,
            unclaimed_ns: self.unclaimed_ns,
            run_start_ns: self.run_start_ns,
            annotations: self.annotations.clone(),
            events: self.events,
            events_at_change: self.events_at_change,
            tally: self.tally.counts(),
        }
    }

    pub(in crate::pairing) fn resume(&mut self, paused: &PausedRing) {
        (self.resumed_at, self.base, self.next_sequence) = (paused.end_position, paused.base, paused.next_sequence);
        self.clock.set_anchor(paused.anchor);
        (self.clock.now_ns, self.thread, self.step) = (paused.now_ns, paused.thread, paused.step);
        (self.stack, self.annotations) = (paused.stack.clone(), paused.annotations.clone());
        (self.unclaimed_ns, self.run_start_ns) = (paused.unclaimed_ns, paused.run_start_ns);
        (self.events, self.events_at_change) = (paused.events, paused.events_at_change);
        (self.has_overflowed, self.tally) = (paused.has_overflowed, paused.tally.counts());
        let first = self.ring.segments.first().map(|first| *first.sequences.start());
        self.is_after_cut = paused.base != 0 && first.is_some_and(|first| first >= paused.next_sequence);
    }

    /// Gives the innermost span the time since the last record. Returns the time that no span on the stack has had.
    pub(in crate::pairing) fn run_until_copied(&mut self) -> u64 {
        if let Some(copied_ns) = self.process.ended_ns().filter(|_| self.clock.now_ns != 0) {
            self.add_self_time(copied_ns.saturating_sub(self.clock.now_ns));
        }
        self.unclaimed_ns
    }
}
