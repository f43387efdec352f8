//! The bytes of an XSpace.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Write;

use rustc_hash::FxHashMap;
use steptrace_decode::packed::{Sorter, Table};
use steptrace_decode::wire::{LARGEST_MESSAGE, Wire};
use steptrace_decode::{ProcessReport, Run, Value};

use super::space::{Entry, Space, StepSpan, place, role};
use crate::{Error, FLUSH_BYTES, Result, process_name, thread_name};

/// The numbers of the fields in xplane.proto.
pub(super) mod field {
    pub const SPACE_PLANE: u32 = 1;
    pub const SPACE_HOSTNAME: u32 = 4;
    pub const ID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PLANE_LINE: u32 = 3;
    pub const PLANE_EVENT_METADATA: u32 = 4;
    pub const PLANE_STAT_METADATA: u32 = 5;
    pub const PLANE_STAT: u32 = 6;
    pub const MAP_KEY: u32 = 1;
    pub const MAP_VALUE: u32 = 2;
    pub const LINE_EVENT: u32 = 4;
    pub const EVENT_OFFSET_PS: u32 = 2;
    pub const EVENT_DURATION_PS: u32 = 3;
    pub const EVENT_STAT: u32 = 4;
    pub const STAT_DOUBLE: u32 = 2;
    pub const STAT_UINT: u32 = 3;
    pub const STAT_INT: u32 = 4;
    pub const STAT_TEXT: u32 = 5;
}

/// Texts, numbered from 1.
#[derive(Default)]
pub(super) struct Metadata(FxHashMap<String, u32>);

impl Metadata {
    pub(super) fn id(&mut self, text: &str) -> u32 {
        let next = self.0.len() as u32 + 1;
        self.0.get(text).copied().unwrap_or_else(|| *self.0.entry(text.to_owned()).or_insert(next))
    }

    pub(super) fn stat(&mut self, out: &mut Vec<u8>, field: u32, name: &str, value: Value<'_>) {
        out.message(field, |out| {
            out.uint(field::ID, self.id(name).into());
            match value {
                Value::Uint(value) => out.uint(field::STAT_UINT, value),
                Value::Int(value) => out.uint(field::STAT_INT, value as u64),
                Value::Float(value) if value.is_finite() => out.fixed64(field::STAT_DOUBLE, value.to_bits()),
                Value::Text(text) => out.text(field::STAT_TEXT, text),
                _ => out.text(field::STAT_TEXT, &value.to_string()),
            }
        });
    }

    fn write(&self, out: &mut Vec<u8>, field: u32) {
        for (text, &id) in &self.0 {
            out.message(field, |out| {
                out.uint(field::MAP_KEY, id.into());
                out.message(field::MAP_VALUE, |out| {
                    out.uint(field::ID, id.into());
                    out.text(field::NAME, text);
                });
            });
        }
    }
}

/// Sorts the entries by line, parents first. Those that need not nest are spread over lines on which none overlap.
fn arrange(entries: Sorter<Entry>) -> Table<Entry> {
    let (mut arranged, mut free, mut last) = (Sorter::default(), BinaryHeap::new(), None);
    for mut entry in entries.sorted() {
        if last.replace(entry.line_key()) != Some(entry.line_key()) {
            free.clear();
        }
        if entry.place != place::STACK {
            let (lines, is_free) =
                (free.len(), free.peek().is_some_and(|&Reverse((from_ns, _))| from_ns <= entry.start_ns));
            entry.line = is_free.then(|| free.pop()).flatten().map_or(lines as u64, |Reverse((_, line))| line);
            free.push(Reverse((entry.end_ns(), entry.line)));
        }
        arranged.push(entry);
    }
    arranged.sorted().collect()
}

struct Encoder {
    space: Space,
    step_spans: Table<StepSpan>,
    /// The process and the serial that were last looked up there, and the thread of that step's span.
    last_step: ((u64, u64), Option<u64>),
    origin_ns: u64,
}

impl Encoder {
    fn thread_of_step(&mut self, key: (u64, u64)) -> Option<u64> {
        if self.last_step.0 != key {
            let found = self.step_spans.last_before(|span| (span.process, span.serial) <= key);
            self.last_step = (key, found.filter(|span| (span.process, span.serial) == key).map(|span| span.thread));
        }
        self.last_step.1
    }

    fn event(&mut self, out: &mut Vec<u8>, entry: &Entry) {
        let is_on_another_line = |thread| (entry.place, entry.place_number) != (place::STACK, thread);
        let needs_context = entry.role == role::IN_STEP
            && self.thread_of_step((entry.process, entry.step_serial)).is_some_and(is_on_another_line);
        // It tells xprof which step's event an event on another line belongs to.
        let context = Value::Uint(entry.process << 40 ^ entry.step_serial);
        let Space { stats, stat_names, .. } = &mut self.space;
        out.message(field::LINE_EVENT, |out| {
            out.uint(field::ID, entry.name);
            out.uint(field::EVENT_OFFSET_PS, (entry.start_ns - self.origin_ns) * 1000);
            out.uint(field::EVENT_DURATION_PS, (entry.end_ns() - entry.start_ns) * 1000);
            out.extend_from_slice(&stats[entry.stats_at as usize..][..entry.stats_bytes as usize]);
            let mut stat = |name, value| stat_names.stat(out, field::EVENT_STAT, name, value);
            if entry.role != role::OUTSIDE_STEPS {
                stat("step", Value::Uint(entry.step_id));
            }
            if entry.role == role::FINISHED_STEP {
                stat("step_num", Value::Int(entry.step_id as i64));
                stat("_r", Value::Int(1));
                stat("_pt", Value::Int(0));
                stat("_p", context);
            } else if needs_context {
                stat("_ct", Value::Int(0));
                stat("_c", context);
            }
        });
    }

    fn line_name(&self, entry: &Entry, run: &Run, reports: &[ProcessReport], is_shared: bool) -> String {
        let thread = || {
            let threads = &reports[reports.binary_search_by_key(&entry.process, |it| it.index as u64).ok()?].threads;
            let thread = &threads[threads.binary_search_by_key(&entry.place_number, |it| it.serial.into()).ok()?];
            Some(thread_name(&thread.name, thread.os_id))
        };
        let name = match entry.place {
            place::STACK => thread().unwrap_or_default(),
            place::BESIDE_STACK => thread().unwrap_or_default() + ": spans",
            place::STREAM => self.space.streams[entry.place_number as usize].clone(),
            _ => "lost events".to_owned(),
        };
        if is_shared { format!("{}: {name}", process_name(&run.processes()[entry.process as usize])) } else { name }
    }
}

/// Encodes each event twice, since the length of a line comes before its events.
pub(super) fn write(
    file: &mut dyn Write,
    mut space: Space,
    run: &Run,
    reports: &[ProcessReport],
    host: &str,
) -> Result<()> {
    let (origin_ns, last_ns) = space.extent_ns.unwrap_or_default();
    if space.is_full() {
        return Err(Error::XspaceTooLarge);
    } else if last_ns - origin_ns > i64::MAX as u64 / 1000 {
        return Err(Error::XspaceTooLong);
    }
    let entries = arrange(std::mem::take(&mut space.entries));
    let step_spans = std::mem::take(&mut space.step_spans).sorted().collect();
    let mut encoder = Encoder { space, step_spans, last_step: ((0, 0), None), origin_ns };
    let is_shared = entries.get(0).map(|first| first.process) != entries.iter().next_back().map(|last| last.process);

    // For each line: its first entry, and the bytes of its events.
    let (mut lines, mut out, mut last) = (Vec::<(usize, usize)>::new(), Vec::new(), None);
    for (at, entry) in entries.iter().enumerate() {
        lines.extend((last.replace(entry.line_key()) != Some(entry.line_key())).then_some((at, 0)));
        encoder.event(&mut out, &entry);
        lines.last_mut().expect("the entry has a line").1 += out.drain(..).len();
    }
    let start_line = |encoder: &Encoder, out: &mut Vec<u8>, index: usize| {
        let (mut head, (first, bytes)) = (Vec::new(), lines[index]);
        head.uint(field::ID, index as u64 + 1);
        head.text(field::NAME, &encoder.line_name(&entries.get(first).unwrap_or_default(), run, reports, is_shared));
        out.head(field::PLANE_LINE, head.len() + bytes);
        out.extend(head);
    };
    let mut tail = Vec::new();
    tail.text(field::NAME, "/host:CPU");
    encoder.space.names.write(&mut tail, field::PLANE_EVENT_METADATA);
    encoder.space.stat_names.write(&mut tail, field::PLANE_STAT_METADATA);
    let measure = |index: usize| {
        start_line(&encoder, &mut out, index);
        out.drain(..).len() + lines[index].1
    };
    let (lines_bytes, names_bytes) = ((0..lines.len()).map(measure).sum::<usize>(), tail.len());
    tail.message(field::SPACE_PLANE, |out| {
        let mut names = Metadata::default();
        out.uint(field::ID, 1);
        out.text(field::NAME, "Task Environment");
        names.stat(out, field::PLANE_STAT, "profile_start_time", Value::Uint(origin_ns));
        names.stat(out, field::PLANE_STAT, "profile_stop_time", Value::Uint(last_ns));
        names.write(out, field::PLANE_STAT_METADATA);
    });
    tail.text(field::SPACE_HOSTNAME, host);
    out.head(field::SPACE_PLANE, lines_bytes + names_bytes);
    if out.len() + lines_bytes + tail.len() > LARGEST_MESSAGE {
        return Err(Error::XspaceTooLarge);
    }

    let mut firsts = lines.iter().enumerate().peekable();
    for (at, entry) in entries.iter().enumerate() {
        if let Some((index, _)) = firsts.next_if(|(_, line)| line.0 == at) {
            start_line(&encoder, &mut out, index);
        }
        encoder.event(&mut out, &entry);
        if out.len() >= FLUSH_BYTES {
            file.write_all(out.drain(..).as_slice())?;
        }
    }
    Ok([out, tail].iter().try_for_each(|bytes| file.write_all(bytes))?)
}
