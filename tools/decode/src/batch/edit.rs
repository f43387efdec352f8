//! Filling a batch, and changing it before a sink sees it.

use steptrace_format::layout::StepState;
use steptrace_format::{Category, EventKind};

use super::{Batch, Columns, Flags, Keys, Place, RowId, RowTable, Surroundings};
use crate::event::Event;
use crate::process::Process;

impl<'a> Batch<'a> {
    pub(super) fn new(process: &'a Process, table: &'a RowTable) -> Self {
        let (words, surroundings, recorded_ns, columns) = Default::default();
        Self {
            process,
            table,
            number: 0,
            follows_given_times: false,
            words,
            surroundings,
            recorded_ns,
            len: 0,
            columns,
        }
    }

    /// Forgets the events, and keeps the words.
    pub(crate) fn clear(&mut self) {
        self.len = 0;
        self.surroundings.clear();
        self.recorded_ns.clear();
    }

    /// Makes the columns long enough for this many more events.
    #[inline]
    pub(crate) fn reserve(&mut self, events: usize) {
        if self.columns.places.len() < self.len + events {
            self.columns.resize((self.len + events).next_multiple_of(256));
        }
    }

    /// False if no event has given times, in this batch or in an earlier one of its process.
    pub(crate) fn follows_given_times(&self) -> bool {
        self.follows_given_times
    }

    /// Replaces an event's times. All of its duration is then its own.
    pub(crate) fn set_times(&mut self, at: usize, start_ns: u64, end_ns: u64) {
        let (columns, end_ns) = (&mut self.columns, end_ns.max(start_ns));
        if columns.places[at].recorded == 0 {
            self.recorded_ns.push((columns.start_ns[at], columns.end_ns[at]));
            columns.places[at].recorded = self.recorded_ns.len() as u32;
        }
        (columns.start_ns[at], columns.end_ns[at], columns.self_ns[at]) = (start_ns, end_ns, end_ns - start_ns);
    }

    pub(crate) fn set_self_ns(&mut self, at: usize, ns: u64) {
        self.columns.self_ns[at] = ns.min(self.columns.end_ns[at] - self.columns.start_ns[at]);
    }

    pub(crate) fn set_step(&mut self, at: usize, step: StepState) {
        let place = &mut self.columns.places[at];
        let changed = Surroundings { step, ..self.surroundings[place.surroundings as usize].clone() };
        place.surroundings = self.surroundings.len() as u32;
        self.surroundings.push(changed);
    }

    /// The steps of all events. Many events share each.
    pub(crate) fn steps_mut(&mut self) -> impl Iterator<Item = &mut StepState> {
        self.surroundings.iter_mut().map(|surroundings| &mut surroundings.step)
    }

    /// Keeps the events that `keep` wants, which sees each once, in order and at its old index.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&Event<'_>) -> bool) {
        let mut kept = 0;
        for at in 0..self.len {
            if keep(&Event::new(self, at)) {
                if kept < at {
                    self.columns.copy(at, kept);
                }
                kept += 1;
            }
        }
        self.len = kept;
    }
}

impl Columns {
    #[cold]
    fn resize(&mut self, len: usize) {
        let Self { start_ns, end_ns, self_ns, flags, places, rows, kinds, categories, keys } = self;
        [start_ns, end_ns, self_ns].into_iter().for_each(|times| times.resize(len, 0));
        flags.resize(len, Flags::empty());
        places.resize(len, Place::default());
        rows.resize(len, RowId::NONE);
        kinds.resize(len, EventKind::Region);
        categories.resize(len, Category::User);
        keys.resize(len, Keys::default());
    }

    fn copy(&mut self, from: usize, to: usize) {
        let Self { start_ns, end_ns, self_ns, flags, places, rows, kinds, categories, keys } = self;
        [start_ns, end_ns, self_ns].into_iter().for_each(|times| times[to] = times[from]);
        (flags[to], places[to], rows[to]) = (flags[from], places[from], rows[from]);
        (kinds[to], categories[to], keys[to]) = (kinds[from], categories[from], keys[from]);
    }
}
