//! The events of one file, until all have come.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};
use steptrace_decode::packed::{Record, Sorter};
use steptrace_decode::wire::LARGEST_MESSAGE;
use steptrace_decode::{Batch, Event, EventKind, ProcessReport, Run, Selection, Status, Value, record};

use super::encode::{Metadata, field};
use crate::details::{Detail, Details, FIELD_PREFIX};
use crate::{gap_name, step_serial, stream_name};

/// No event takes less, besides its stats.
const LEAST_EVENT_BYTES: usize = 12;
const POINT: u64 = 1 << 63;

/// The kinds of place that an event can be in. A place has one line, or several if its events overlap.
pub(super) mod place {
    pub const STACK: u64 = 0;
    pub const BESIDE_STACK: u64 = 1;
    pub const STREAM: u64 = 2;
    pub const GAPS: u64 = 3;
}

/// What an event is to its step.
pub(super) mod role {
    pub const OUTSIDE_STEPS: u64 = 0;
    pub const IN_STEP: u64 = 1;
    pub const FINISHED_STEP: u64 = 2;
    /// xprof would count it as a short step, so it is not told that it is one.
    pub const UNFINISHED_STEP: u64 = 3;
}

record! {
    /// An event. They sort by line, with parents before their children.
    pub(super) struct Entry {
        process,
        place,
        /// A thread's serial, or an index in [`Space::streams`].
        place_number,
        line,
        start_ns,
        /// The complement of the end.
        before_end,
        /// Among events with the same times: a span's id, or [`POINT`] and a point's number.
        order,
        name,
        role,
        step_id,
        step_serial,
        stats_at,
        stats_bytes,
    }
}

record! {
    /// The thread that has a finished step's span on its stack.
    pub(super) struct StepSpan { process, serial, thread }
}

impl Record for Entry {}
impl Record for StepSpan {}

impl Entry {
    pub(super) fn end_ns(&self) -> u64 {
        !self.before_end
    }

    pub(super) fn line_key(&self) -> [u64; 4] {
        [self.process, self.place, self.place_number, self.line]
    }
}

#[derive(Default)]
pub(super) struct Space {
    pub(super) entries: Sorter<Entry>,
    pub(super) step_spans: Sorter<StepSpan>,
    pub(super) extent_ns: Option<(u64, u64)>,
    pub(super) streams: Vec<String>,
    stream_numbers: FxHashMap<String, u64>,
    pub(super) names: Metadata,
    pub(super) stat_names: Metadata,
    /// The encoded stats of all entries, but for those that tell of steps.
    pub(super) stats: Vec<u8>,
    /// By the hash of its bytes, where a recent event's stats are. Many events have the same.
    recent_stats: FxHashMap<u16, Range<usize>>,
    events: u64,
    least_bytes: usize,
}

/// xprof takes an event for an op only if it is named `name:Type`, with these characters.
fn op_name(name: &str, op_type: &str) -> String {
    let keep =
        |text: &str, others: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && !others.contains(c), "_");
    let (name, mut op_type) = (keep(name, "./>-"), keep(op_type, ""));
    let is_lowercase = op_type.starts_with(|c: char| c.is_ascii_lowercase()) && !op_type.contains(char::is_uppercase);
    if !is_lowercase && !op_type.starts_with(|c: char| c.is_ascii_uppercase() || c == '_') {
        op_type.insert(0, '_');
    }
    let start = if name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '.') { "" } else { "." };
    format!("{start}{name}:{op_type}")
}

impl Space {
    pub(super) fn is_full(&self) -> bool {
        self.least_bytes > LARGEST_MESSAGE
    }

    pub(super) fn add(&mut self, run: &Run, batch: &Batch<'_>) {
        if !self.is_full() {
            batch.events().for_each(|event| self.add_event(run, event));
        }
    }

    /// With a filter, a gap says nothing of what is missing.
    pub(super) fn add_gaps(&mut self, selection: &Selection, process: &ProcessReport) {
        for gap in process.gaps.iter().filter(|_| *selection == Selection::default()) {
            let (start_ns, before_end) = (gap.start_ns, !gap.end_ns.max(gap.start_ns));
            let (process, name) = (process.index as u64, self.names.id(&gap_name(gap)).into());
            self.push(Entry { process, place: place::GAPS, start_ns, before_end, name, ..Entry::default() });
        }
    }

    fn push(&mut self, entry: Entry) {
        let (first_ns, last_ns) = self.extent_ns.unwrap_or((u64::MAX, 0));
        self.extent_ns = Some((first_ns.min(entry.start_ns), last_ns.max(entry.end_ns())));
        self.events += 1;
        self.least_bytes += LEAST_EVENT_BYTES + entry.stats_bytes as usize;
        self.entries.push(entry);
    }

    fn stream_number(&mut self, name: String) -> u64 {
        *self.stream_numbers.entry(name).or_insert_with_key(|name| {
            self.streams.push(name.clone());
            self.streams.len() as u64 - 1
        })
    }

    fn add_event(&mut self, run: &Run, event: Event<'_>) {
        let (process, span, step) = (event.process().index() as u64, event.as_span(), event.step());
        let (place, place_number) = match &span {
            Some(span) if span.kind() == EventKind::DeviceWork => {
                (place::STREAM, self.stream_number(stream_name(span)))
            }
            Some(span) if !span.nests() => (place::BESIDE_STACK, span.thread_serial().into()),
            _ => (place::STACK, event.thread_serial().into()),
        };
        let role = match (step, event.kind(), span.as_ref().map(|span| span.status())) {
            (None, ..) => role::OUTSIDE_STEPS,
            (_, EventKind::Step, Some(Status::Complete)) => role::FINISHED_STEP,
            (_, EventKind::Step, _) => role::UNFINISHED_STEP,
            _ => role::IN_STEP,
        };
        let step_serial = step_serial(run, &event).unwrap_or(0);
        if role == role::FINISHED_STEP {
            let thread = if place == place::STACK { place_number } else { u64::MAX };
            self.step_spans.push(StepSpan { process, serial: step_serial, thread });
        }
        let name =
            step.and_then(|step| step.session).filter(|_| event.kind() == EventKind::Step).unwrap_or(event.name());
        let name = match event.op_type() {
            Some(op_type) => self.names.id(&op_name(name, op_type)),
            None => self.names.id(name),
        };
        let stats = self.add_stats(event);
        self.push(Entry {
            process,
            place,
            place_number,
            line: 0,
            start_ns: event.start_ns(),
            before_end: !event.end_ns(),
            order: span.map_or(POINT | self.events, |span| span.id().number()),
            name: name.into(),
            role,
            step_id: step.map_or(0, |step| step.id),
            step_serial,
            stats_at: stats.start as u64,
            stats_bytes: stats.len() as u64,
        });
    }

    /// Returns where the event's stats are, which can be where an earlier event's are.
    fn add_stats(&mut self, event: Event<'_>) -> Range<usize> {
        let Self { stats, stat_names, recent_stats, .. } = self;
        let (first, value) = (stats.len(), event.as_point().and_then(|point| point.value()));
        let value = value.map(|value| ("value", Detail::Value(value)));
        Details { extra: value.as_slice(), ..Details::of(event) }.for_each(|key, detail| {
            let value = match detail {
                Detail::Id(_) if key.text == "step" => return,
                Detail::Value(value) => value,
                Detail::Id(id) => Value::Uint(id),
                Detail::Label(label) => Value::Text(label.text),
            };
            // xprof gives these a meaning of its own.
            let is_reserved = key.text.starts_with('_') || ["group_id", "step_num", "step_name"].contains(&key.text);
            if key.is_shadowed || is_reserved {
                stat_names.stat(stats, field::EVENT_STAT, &[FIELD_PREFIX, key.text].concat(), value);
            } else {
                stat_names.stat(stats, field::EVENT_STAT, key.text, value);
            }
        });
        let recent = recent_stats.entry(FxBuildHasher.hash_one(&stats[first..]) as u16).or_default();
        if stats[recent.clone()] == stats[first..] {
            stats.truncate(first);
        } else {
            *recent = first..stats.len();
        }
        recent.clone()
    }
}
