//! The fields of the listed steps, read for as many rows at a time as fit in memory.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Map, Value as Json};
use steptrace_decode::index::{StepNumber, Steps};
use steptrace_decode::{Batch, BatchSink, Cancelled, EventKind, Flags, Selection};

use super::StepRows;
use crate::json;

const MOST_ROWS: usize = 1 << 19;
const MOST_BYTES: usize = 40 << 20;

/// One field of one occurrence of a step.
struct Entry {
    /// That of the step's row.
    place: u32,
    /// The process and the serial.
    occurrence: (u32, u64),
    name: Arc<str>,
    value: Json,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.value.as_str().map_or(0, str::len)
            + self.value.as_array().map_or(0, |items| size_of_val(&items[..]))
    }
}

/// The fields of some rows that follow one another.
#[derive(Default)]
pub(super) struct Window {
    /// The place of the first row that it lacks.
    end: usize,
    /// Once read, the first row's are last.
    entries: Vec<Entry>,
}

struct Reader<'a> {
    steps: &'a Steps,
    places: FxHashMap<StepNumber, u32>,
    first: usize,
    window: &'a mut Window,
    bytes: usize,
    names: FxHashSet<Arc<str>>,
}

impl BatchSink for Reader<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        let Window { end, entries } = &mut *self.window;
        for event in batch.events() {
            let has_fields = event.kind() == EventKind::Step && event.flags().contains(Flags::HAS_FIELDS);
            let place = has_fields.then(|| self.places.get(&self.steps.of(&event)?).copied()).flatten();
            let Some(place) = place.filter(|&place| (place as usize) < *end) else { continue };
            let occurrence = (batch.process().index() as u32, event.step().and_then(|step| step.serial).unwrap_or(0));
            for (name, value) in event.fields() {
                let name = self.names.get(name).cloned().unwrap_or_else(|| {
                    let name = Arc::<str>::from(name);
                    self.names.insert(Arc::clone(&name));
                    name
                });
                let entry = Entry { place, occurrence, name, value: json::value(value) };
                self.bytes += entry.bytes();
                entries.push(entry);
            }
        }
        while self.bytes > MOST_BYTES && *end > self.first + 1 {
            *end -= (*end - self.first).div_ceil(4);
            entries.retain(|entry| (entry.place as usize) < *end);
            self.bytes = entries.iter().map(Entry::bytes).sum();
        }
    }
}

impl Window {
    /// The fields of the row at `place`. Places must rise.
    pub(super) fn take(&mut self, rows: &StepRows<'_>, place: usize) -> Result<Map<String, Json>, Cancelled> {
        if place >= self.end {
            self.read(rows, place)?;
        }
        let first = self.entries.iter().rposition(|entry| entry.place as usize != place).map_or(0, |other| other + 1);
        let mut fields = Map::new();
        for of_occurrence in self.entries[first..].chunk_by(|one, other| one.occurrence == other.occurrence).rev() {
            let new: Vec<_> = of_occurrence.iter().filter(|entry| !fields.contains_key(&*entry.name)).collect();
            fields.extend(new.into_iter().map(|entry| (entry.name.to_string(), entry.value.clone())));
        }
        self.entries.truncate(first);
        Ok(fields)
    }

    fn read(&mut self, rows: &StepRows<'_>, first: usize) -> Result<(), Cancelled> {
        self.end = rows.len().min(first + MOST_ROWS);
        let numbers = rows.counts.range(first..self.end).map(|counts| StepNumber::new(counts.step as usize));
        let (steps, mut selection) = (rows.run.steps(), Selection::default());
        selection.processes.clone_from(&rows.selection.processes);
        // An archive is read only where the steps are.
        let starts_ns = numbers.clone().flat_map(|number| steps.get(number).occurrences).map(|part| part.start_ns);
        let (from_ns, to_ns) = starts_ns.fold((u64::MAX, 0), |(from_ns, to_ns), ns| (ns.min(from_ns), ns.max(to_ns)));
        (selection.from_ns, selection.to_ns) = (Some(from_ns), Some(to_ns));
        let places = numbers.zip(first as u32..).collect();
        let mut reader = Reader { steps, places, first, window: self, bytes: 0, names: FxHashSet::default() };
        rows.context.scan(rows.run, &selection, &mut reader)?;
        // The sort is stable, so that of two fields with one name, the later still counts.
        self.entries.sort_by_key(|entry| Reverse((entry.place, entry.occurrence)));
        Ok(())
    }
}
