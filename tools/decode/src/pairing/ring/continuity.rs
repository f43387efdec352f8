//! Where a ring's records stop following each other: at a change of thread, a gap, or the ring's end.

use steptrace_format::layout::{BlockHeader, StepState, ThreadState};

use super::RingPairing;
use crate::pairing::output::Output;
use crate::pairing::tally::Tally;
use crate::report::{Gap, GapCause};

impl RingPairing<'_> {
    pub(super) fn change_step(&mut self, step: StepState) {
        self.tally.has_left_out |= crate::left_out::has_level_zero(&step);
        self.step = step;
    }

    fn count_thread_events(&mut self) {
        let events = self.events.wrapping_sub(self.events_at_change);
        let thread = self.tally.threads.entry(self.thread.serial).or_default();
        (thread.state, thread.events) = (self.thread, thread.events.saturating_add(events));
        (self.tally.in_blocks, self.events_at_change) = (self.tally.in_blocks.saturating_add(events), self.events);
    }

    pub(super) fn change_thread(&mut self, thread: ThreadState, out: &mut Output<'_, '_>) {
        if thread.serial != self.thread.serial {
            self.count_thread_events();
            self.tally.threads.entry(self.thread.serial).or_default().exited = true;
            self.park_stack(false, out);
        }
        self.thread = thread;
    }

    #[cold]
    pub(super) fn cross_gap(&mut self, header: &BlockHeader, out: &mut Output<'_, '_>) {
        let (is_first, end_ns) = (self.base == 0, self.process.unix_ns(header.anchor.monotonic_ns));
        let is_after_cut = std::mem::take(&mut self.is_after_cut);
        let is_damaged = std::mem::take(&mut self.has_unread_blocks)
            || self.ring.is_damaged && !is_first
            || header.sequence == self.next_sequence && !is_after_cut;
        if header.events_before > self.events {
            self.tally.overwritten_for |= if is_damaged { 0 } else { self.ring.header.shortage };
            self.tally.gaps.push(Gap {
                thread: Some(header.thread.serial),
                start_ns: if is_first { self.process.started_ns() } else { self.clock.now_ns },
                end_ns,
                events: header.events_before - self.events,
                cause: if is_damaged { GapCause::Damaged } else { GapCause::Overwritten },
            });
        }
        self.count_thread_events();
        self.park_stack(true, out);
        (self.events, self.events_at_change) = (header.events_before, header.events_before);
        self.tally.last_ns = self.tally.last_ns.max(self.clock.now_ns);
        (self.run_start_ns, self.clock.now_ns) = (end_ns, 0);
    }

    pub(in crate::pairing) fn finish(mut self, out: &mut Output<'_, '_>) -> Tally {
        let (header, thread) = (self.ring.header, Some(self.thread.serial).filter(|&serial| serial != 0));
        if header.dropped > 0 {
            let start_ns = if header.stopped_ns == 0 {
                self.process.started_ns()
            } else {
                self.process.unix_ns(header.stopped_ns)
            };
            self.tally.gaps.push(Gap { thread, start_ns, end_ns: 0, events: header.dropped, cause: GapCause::Dropped });
        }
        self.count_thread_events();
        self.park_stack(self.next_sequence <= header.newest, out);
        (self.tally.taken, self.tally.last_ns) = (self.events, self.tally.last_ns.max(self.clock.now_ns));
        self.tally.clock_reversals = self.clock.reversals;
        self.tally
    }
}
