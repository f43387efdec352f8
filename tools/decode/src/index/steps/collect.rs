//! Finding the occurrences of steps in batches.

use std::ops::Range;

use steptrace_format::EventKind;

use super::{BY_ID, StepMention, Steps, join, mark, number};
use crate::batch::{Batch, Flags};
use crate::description::Role;
use crate::event::Status;
use crate::packed::{Record, Sorter};
use crate::record;
use crate::run::Run;

record! {
    /// What some events show of one occurrence.
    pub(super) struct Sighting {
        /// Stands for the run and the attempt.
        execution,
        id,
        process,
        serial,
        start_ns,
        duration_ns,
        /// The id of the name in the process's table.
        session_text,
        thread,
        marks,
        events,
    }
}

impl Sighting {
    pub(super) fn end_ns(&self) -> u64 {
        self.start_ns + self.duration_ns
    }

    pub(super) fn has(&self, mark: u64) -> bool {
        self.marks & mark != 0
    }
}

impl Record for Sighting {
    #[inline]
    fn absorb(&mut self, next: &Self) -> bool {
        if (self.id, self.process, self.serial) != (next.id, next.process, next.serial) || self.has(mark::ALONE) {
            return false;
        }
        let events = self.events + next.events;
        *self = match (self.has(mark::HAS_SPAN), next.has(mark::HAS_SPAN)) {
            (true, true) => (*self).min(*next),
            (true, false) => *self,
            (false, true) => *next,
            (false, false) => {
                let first = (*self).min(*next);
                let duration_ns = self.end_ns().max(next.end_ns()) - first.start_ns;
                Self { duration_ns, thread: self.thread.min(next.thread), ..first }
            }
        };
        self.events = events;
        true
    }
}

/// One thread's share of the search for steps.
pub(in crate::index) struct StepCollector<'a> {
    executions: &'a [u64],
    /// Whether events that give only an id are kept one by one, as they must be if several steps have that id.
    keeps_each: bool,
    sightings: Sorter<Sighting>,
}

impl<'a> StepCollector<'a> {
    pub(in crate::index) fn new(executions: &'a [u64], keeps_each: bool) -> Self {
        Self { executions, keeps_each, sightings: Sorter::default() }
    }

    pub(in crate::index) fn see(&mut self, batch: &Batch<'_>) {
        let process = batch.process();
        let marks = mark::when(process.description().role == Role::Helper, mark::HELPERS);
        for stretch in batch.stretches().filter(|stretch| !stretch.events.is_empty()) {
            let Some(step) = stretch.step else { continue };
            let blank = Sighting {
                execution: self.executions[process.index()],
                id: step.id,
                process: process.index() as u64,
                serial: step.serial.unwrap_or(BY_ID),
                session_text: batch.event(stretch.events.start).step_state().session.into(),
                thread: stretch.thread.serial.into(),
                marks,
                ..Sighting::default()
            };
            if step.serial.is_none() {
                stretch.events.for_each(|at| self.see_by_id(batch, at, blank));
                continue;
            }
            // A step's own span ends after what it holds.
            let own = stretch.events.clone().rfind(|&at| batch.kinds()[at] == EventKind::Step);
            self.sightings.push(match own {
                Some(at) => Sighting { events: stretch.events.len() as u64 - 1, ..of_span(batch, at, blank) },
                None => of_events(batch, stretch.events, blank),
            });
        }
    }

    fn see_by_id(&mut self, batch: &Batch<'_>, at: usize, blank: Sighting) {
        let mut sighting = of_events(batch, at..at + 1, blank);
        if let Some(StepMention { at_ns, .. }) = StepMention::of(&batch.event(at)) {
            (sighting.start_ns, sighting.duration_ns) = (at_ns, sighting.end_ns().saturating_sub(at_ns));
        }
        sighting.marks |= mark::when(self.keeps_each, mark::ALONE);
        self.sightings.push(sighting);
    }

    /// Returns `None` if the search has to be made again with `keeps_each`.
    pub(in crate::index) fn finish(collectors: impl Iterator<Item = Self>, run: &Run) -> Option<Steps> {
        let mut sightings = Sorter::default();
        collectors.for_each(|collector| sightings.append(collector.sightings));
        Some(number::number(run, join::join(run, sightings.sorted())?))
    }
}

fn of_span(batch: &Batch<'_>, at: usize, blank: Sighting) -> Sighting {
    let (event, flags) = (batch.event(at), batch.flags()[at]);
    let (first_ns, last_ns) = event.recorded_ns();
    let is_clipped = flags.status() == Status::EndClipped;
    let marks = blank.marks
        | mark::HAS_SPAN
        | mark::when(flags.contains(Flags::DETACHED), mark::DETACHED)
        | mark::when(flags.status() == Status::Open, mark::OPEN)
        | mark::when(is_clipped, mark::END_CLIPPED)
        | mark::when(event.as_span().is_some_and(|span| span.failure().is_some()), mark::FAILED)
        | mark::when(is_clipped || batch.process().lost_events_during(first_ns, last_ns), mark::INCOMPLETE);
    Sighting { start_ns: event.start_ns(), duration_ns: event.end_ns() - event.start_ns(), marks, ..blank }
}

fn of_events(batch: &Batch<'_>, events: Range<usize>, blank: Sighting) -> Sighting {
    let (starts, ends) = (&batch.start_ns()[events.clone()], &batch.end_ns()[events.clone()]);
    // A leaked guard would stretch the step.
    let end = |((&start_ns, &end_ns), flags): ((&u64, &u64), &Flags)| {
        if flags.contains(Flags::OPEN) { start_ns } else { end_ns }
    };
    let end_ns = starts.iter().zip(ends).zip(&batch.flags()[events]).map(end).max().unwrap_or(0);
    let start_ns = starts.iter().copied().min().unwrap_or(0);
    Sighting { start_ns, duration_ns: end_ns - start_ns, events: starts.len() as u64, ..blank }
}
