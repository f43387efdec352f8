//! What the fields of an event's step say.
//!
//! A step's span ends after the events in it, so a pass of its own reads the fields first. It keeps a *code* for each:
//! two words that hold what its caller needs of the value.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;
use steptrace_format::EventKind;

use super::Steps;
use crate::batch::{Batch, BatchSink, Flags, Split};
use crate::context::{Cancelled, Context};
use crate::event::{Event, Field, StepRef};
use crate::packed::{Record, Sorter, Table};
use crate::record;
use crate::run::Run;
use crate::selection::Selection;
use crate::value::Value;

record! {
    /// The code of one occurrence of a step.
    struct Entry { process, serial, first, second }
}

impl Record for Entry {}

/// For the steps that have a field, what its value stands for.
///
/// Threads and ranks can give one step different values. An event gets that of the occurrence that it is in. If that
/// has none, it gets the first in its process, and else the first anywhere.
#[derive(Debug, Default)]
pub struct StepCodes {
    entries: Table<Entry>,
    /// Stand for the sessions that have the field. The steps of others need not be joined to find that they lack it.
    sessions: FxHashSet<u64>,
    steps: OnceLock<Arc<Steps>>,
}

#[derive(Default)]
struct Found {
    entries: Sorter<Entry>,
    sessions: FxHashSet<u64>,
    /// The process and the id of the name of the latest of those.
    latest: Option<(usize, u32)>,
}

struct Collector<'a, F> {
    fields: &'a [Field],
    encode: &'a F,
    found: Vec<Found>,
}

impl<F: Fn(usize, Value<'_>) -> [u64; 2]> BatchSink for Collector<'_, F> {
    fn batch(&mut self, batch: &Batch<'_>) {
        let process = batch.process().index();
        for (at, _) in batch.kinds().iter().enumerate().filter(|(_, kind)| **kind == EventKind::Step) {
            let event = batch.event(at);
            if !event.flags().contains(Flags::HAS_FIELDS) {
                continue;
            }
            for (place, (field, found)) in self.fields.iter().zip(&mut self.found).enumerate() {
                let Some(value) = field.of(&event) else { continue };
                let ([first, second], step) = ((self.encode)(place, value), event.step_state());
                found.entries.push(Entry { process: process as u64, serial: step.serial, first, second });
                if found.latest.replace((process, step.session)) != Some((process, step.session)) {
                    found.sessions.insert(super::hash(event.step().and_then(|step| step.session)));
                }
            }
        }
    }
}

impl Context {
    /// Reads some fields of all steps, in one pass. `encode` gets a field's place among `fields`, and a value.
    pub fn step_codes(
        &self,
        run: &Run,
        fields: &[Field],
        encode: impl Fn(usize, Value<'_>) -> [u64; 2] + Sync,
    ) -> Result<Vec<StepCodes>, Cancelled> {
        let nothing = || Vec::from_iter(fields.iter().map(|_| Found::default()));
        let mut all = nothing();
        if fields.iter().any(Field::is_named) && run.may_have_any(&[EventKind::Step]) {
            let new = || Collector { fields, encode: &encode, found: nothing() };
            for collector in self.scan_refined(run, &Selection::default(), &(), Split::Batches, new)?.0 {
                for (all, part) in all.iter_mut().zip(collector.found) {
                    all.entries.append(part.entries);
                    all.sessions.extend(part.sessions);
                }
            }
        }
        let finish = |Found { entries, sessions, .. }| StepCodes {
            entries: entries.sorted().collect(),
            sessions,
            steps: OnceLock::new(),
        };
        Ok(all.into_iter().map(finish).collect())
    }
}

impl StepCodes {
    /// Whether no step has the field.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Cuts a batch into ranges of events that are in one step, and gives them to `each` with its code, in order.
    #[inline]
    pub fn split(
        &self,
        run: &Run,
        context: &Context,
        batch: &Batch<'_>,
        mut each: impl FnMut(Range<usize>, Option<[u64; 2]>),
    ) {
        if self.is_empty() {
            return each(0..batch.len(), None);
        }
        let (process, mut next) = (batch.process().index(), 0);
        for stretch in batch.stretches() {
            let joined = |at| self.of_joined_step(run, context, &batch.event(at));
            match stretch.step {
                None => each(stretch.events, None),
                Some(StepRef { serial: None, .. }) => stretch.events.for_each(|at| each(at..at + 1, joined(at))),
                Some(StepRef { serial: Some(serial), session, .. }) => {
                    let first = stretch.events.start;
                    let code = self
                        .sessions
                        .contains(&super::hash(session))
                        .then(|| self.of_occurrence(process, serial, &mut next).or_else(|| joined(first)));
                    each(stretch.events, code.flatten());
                }
            }
        }
    }

    /// `next` is where to look first, since a thread's steps mostly follow one another.
    #[inline]
    fn of_occurrence(&self, process: usize, serial: u64, next: &mut usize) -> Option<[u64; 2]> {
        let wanted = (process as u64, serial);
        let at = |place| self.entries.get(place).filter(|entry| (entry.process, entry.serial) == wanted);
        let entry = at(*next).or_else(|| {
            *next = self.entries.partition_point(|entry| (entry.process, entry.serial) < wanted);
            at(*next)
        })?;
        *next += 1;
        Some([entry.first, entry.second])
    }

    fn of_joined_step(&self, run: &Run, context: &Context, event: &Event<'_>) -> Option<[u64; 2]> {
        let find = || context.steps(run).ok().and(run.index.steps.get().cloned()).unwrap_or_default();
        let steps = self.steps.get_or_init(find);
        let (step, process) = (steps.get(steps.of(event)?), event.process().index());
        let near = step.occurrences.iter().filter(|occurrence| occurrence.process == process);
        near.chain(&step.occurrences).find_map(|found| self.of_occurrence(found.process, found.serial?, &mut 0))
    }
}
