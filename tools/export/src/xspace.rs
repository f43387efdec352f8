//! XSpace, which xprof reads: one plane, with a line of events for each thread.
//!
//! xprof finds an event's parent from the order of its line, so the events are kept and sorted. That is
//! bounded: no protobuf reader takes a file of more than 2 GiB.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::hash::BuildHasher;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use rustc_hash::{FxBuildHasher, FxHashMap};
use steptrace_decode::wire::{LARGEST_MESSAGE, Wire, write_large};
use steptrace_decode::{Context, Event, EventKind, Point, Process, Report, Run, Selection, Sink, Span, Status, Value};

use super::clocks::DeviceClocks;
use super::details::{Detail, Details, FIELD_PREFIX};
use super::{gap_name, path_part, process_name, stream_name, thread_name};
use crate::{Error, Exported, Folder, Result};

/// The numbers of the fields in xplane.proto.
mod field {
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

/// No event takes less, besides its stats.
const LEAST_EVENT_BYTES: usize = 12;
const POINT: u64 = 1 << 63;

/// Texts, numbered from 1.
#[derive(Default)]
struct Metadata(FxHashMap<String, u32>);

impl Metadata {
    fn id(&mut self, text: &str) -> u32 {
        let next = self.0.len() as u32 + 1;
        self.0.get(text).copied().unwrap_or_else(|| *self.0.entry(text.to_owned()).or_insert(next))
    }

    fn stat(&mut self, out: &mut Vec<u8>, field: u32, name: &str, value: Value<'_>) {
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

struct Entry {
    start_ns: u64,
    end_ns: u64,
    /// Among events with the same times: a span's id, or [`POINT`] and a point's number.
    order: u64,
    /// The serial of its step, or 0.
    step: u64,
    name: u32,
    /// Which of its place's lines it is on.
    line: u32,
    stats: Range<u32>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Stack(u32),
    BesideStack(u32),
    Named(String),
}

/// What is encoded at once, of the plane with the events.
#[derive(Clone, Copy)]
enum Part<'a> {
    /// The start of a line with these events and this id.
    Line(&'a (usize, Place), &'a [Entry], u64),
    Event(&'a (usize, Place), &'a Entry),
    Names,
}

/// The events of one file.
#[derive(Default)]
struct Space {
    places: BTreeMap<(usize, Place), Vec<Entry>>,
    /// By process and serial, the thread that has each step's span.
    step_threads: FxHashMap<(usize, u64), u32>,
    names: Metadata,
    stat_names: Metadata,
    stats: Vec<u8>,
    /// By the hash of its bytes, where a recent event's stats are. Many events have the same.
    recent_stats: FxHashMap<u16, Range<u32>>,
    events: usize,
    least_bytes: usize,
}

/// Tells xprof which step's event an event on another line belongs to.
fn context(process: usize, step: u64) -> Value<'static> {
    Value::Uint((process as u64) << 40 ^ step)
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
    fn is_full(&self) -> bool {
        self.least_bytes > LARGEST_MESSAGE
    }

    fn add(&mut self, event: &Event<'_>, details: Details<'_>, place: Place, (start_ns, end_ns): (u64, u64)) {
        if self.is_full() {
            return;
        }
        let Self { stats, stat_names, .. } = self;
        let (first, process) = (stats.len() as u32, event.process().index());
        let mut stat = |name: &str, value: Value<'_>| stat_names.stat(stats, field::EVENT_STAT, name, value);
        details.for_each(|key, detail| {
            let value = match detail {
                Detail::Value(value) => value,
                Detail::Id(id) => Value::Uint(id),
                Detail::Label(label) => Value::Text(label.text),
            };
            // xprof gives these a meaning of its own.
            let is_reserved = key.text.starts_with('_') || ["group_id", "step_num", "step_name"].contains(&key.text);
            if key.is_shadowed || is_reserved {
                stat(&[FIELD_PREFIX, key.text].concat(), value);
            } else {
                stat(key.text, value);
            }
        });
        let (mut name, mut step) = (event.name(), event.step().and_then(|step| step.serial).unwrap_or(0));
        if let Some(own) = event.step().filter(|_| event.kind() == EventKind::Step) {
            name = own.session.unwrap_or(name);
            // An unfinished step would count as a short one.
            if details.span.is_some_and(|span| span.status() == Status::Complete) {
                stat("step_num", Value::Int(own.id as i64));
                stat("_r", Value::Int(1));
                stat("_pt", Value::Int(0));
                stat("_p", context(process, step));
                let thread = if matches!(place, Place::Stack(_)) { event.thread_serial() } else { u32::MAX };
                self.step_threads.insert((process, step), thread);
            }
            step = 0;
        }
        let name = match event.op_type() {
            Some(op_type) => self.names.id(&op_name(name, op_type)),
            None => self.names.id(name),
        };
        let order = details.span.map_or(POINT | self.events as u64, |span| span.id().number());
        let stats = self.share_stats(first as usize);
        (self.events, self.least_bytes) = (self.events + 1, self.least_bytes + LEAST_EVENT_BYTES + stats.len());
        let entry = Entry { start_ns, end_ns, order, step, name, line: 0, stats };
        // Many threads have one event, and a `Vec` would make room for four.
        self.places.entry((process, place)).or_insert_with(|| Vec::with_capacity(1)).push(entry);
    }

    /// The place of the stats from `first` on, which are taken back if an earlier event has the same.
    fn share_stats(&mut self, first: usize) -> Range<u32> {
        let (earlier, own) = self.stats.split_at(first);
        let recent = self.recent_stats.entry(FxBuildHasher.hash_one(own) as u16).or_default();
        if earlier[recent.start as usize..recent.end as usize] == *own {
            self.stats.truncate(first);
        } else {
            *recent = first as u32..self.stats.len() as u32;
        }
        recent.clone()
    }

    fn write(mut self, file: &mut dyn Write, run: &Run, report: &Report, host: &str) -> Result<()> {
        if self.is_full() {
            return Err(Error::XspaceTooLarge);
        }
        let mut places = std::mem::take(&mut self.places);
        let origin_ns = places.values().flatten().map(|entry| entry.start_ns).min().unwrap_or(0);
        let last_ns = places.values().flatten().map(|entry| entry.end_ns).max().unwrap_or(0);
        if last_ns - origin_ns > i64::MAX as u64 / 1000 {
            return Err(Error::XspaceTooLong);
        }
        let is_shared = places.first_key_value().map(|(key, _)| key.0) != places.last_key_value().map(|(key, _)| key.0);
        places.iter_mut().for_each(|((_, place), entries)| arrange(entries, matches!(place, Place::Stack(_))));
        let mut tail = Vec::new();
        tail.message(field::SPACE_PLANE, |out| {
            let mut names = Metadata::default();
            out.uint(field::ID, 1);
            out.text(field::NAME, "Task Environment");
            names.stat(out, field::PLANE_STAT, "profile_start_time", Value::Uint(origin_ns));
            names.stat(out, field::PLANE_STAT, "profile_stop_time", Value::Uint(last_ns));
            names.write(out, field::PLANE_STAT_METADATA);
        });
        tail.text(field::SPACE_HOSTNAME, host);

        let lines = places.iter().flat_map(|(key, entries)| {
            entries.chunk_by(|one, other| one.line == other.line).map(move |line| (key, line))
        });
        let parts = lines.zip(1..).flat_map(|((key, line), id)| {
            std::iter::once(Part::Line(key, line, id)).chain(line.iter().map(move |entry| Part::Event(key, entry)))
        });
        let encode = |out: &mut Vec<u8>, part| match part {
            Part::Line((process, place), line, id) => {
                let (mut name, mut head) = (place.name(report, *process), Vec::new());
                if is_shared {
                    name = format!("{}: {name}", process_name(&run.processes()[*process]));
                }
                head.uint(field::ID, id);
                head.text(field::NAME, &name);
                let start = out.len();
                let measure = |entry| {
                    self.event(out, entry, *process, place, origin_ns);
                    out.drain(start..).len()
                };
                let length = head.len() + line.iter().map(measure).sum::<usize>();
                out.head(field::PLANE_LINE, length);
                out.extend(head);
            }
            Part::Event((process, place), entry) => self.event(out, entry, *process, place, origin_ns),
            Part::Names => {
                out.text(field::NAME, "/host:CPU");
                self.names.write(out, field::PLANE_EVENT_METADATA);
                self.stat_names.write(out, field::PLANE_STAT_METADATA);
            }
        };
        let plane = (field::SPACE_PLANE, LARGEST_MESSAGE - tail.len());
        write_large(file, &mut Vec::new(), plane, parts.chain([Part::Names]), encode)?.ok_or(Error::XspaceTooLarge)?;
        Ok(file.write_all(&tail)?)
    }

    fn event(&mut self, out: &mut Vec<u8>, entry: &Entry, process: usize, place: &Place, origin_ns: u64) {
        out.message(field::LINE_EVENT, |out| {
            out.uint(field::ID, entry.name.into());
            out.uint(field::EVENT_OFFSET_PS, (entry.start_ns - origin_ns) * 1000);
            out.uint(field::EVENT_DURATION_PS, (entry.end_ns - entry.start_ns) * 1000);
            out.extend_from_slice(&self.stats[entry.stats.start as usize..entry.stats.end as usize]);
            if self.step_threads.get(&(process, entry.step)).is_some_and(|&thread| *place != Place::Stack(thread)) {
                self.stat_names.stat(out, field::EVENT_STAT, "_ct", Value::Int(0));
                self.stat_names.stat(out, field::EVENT_STAT, "_c", context(process, entry.step));
            }
        });
    }
}

impl Place {
    fn name(&self, report: &Report, process: usize) -> String {
        let thread = |serial: u32| {
            let at = report.processes.binary_search_by_key(&process, |found| found.index).ok()?;
            let threads = &report.processes[at].threads;
            let thread = &threads[threads.binary_search_by_key(&serial, |thread| thread.serial).ok()?];
            Some(thread_name(&thread.name, thread.os_id))
        };
        match *self {
            Self::Stack(serial) => thread(serial).unwrap_or_default(),
            Self::BesideStack(serial) => thread(serial).unwrap_or_default() + ": spans",
            Self::Named(ref name) => name.clone(),
        }
    }
}

/// Sorts the entries by line, parents first. Unless they nest, spreads them over lines on which none overlap.
fn arrange(entries: &mut [Entry], nest: bool) {
    let order = |entry: &Entry| (entry.line, entry.start_ns, Reverse(entry.end_ns), entry.order);
    entries.sort_unstable_by_key(order);
    if nest {
        return;
    }
    let mut free = BinaryHeap::new();
    for entry in &mut *entries {
        let (lines, is_free) =
            (free.len(), free.peek().is_some_and(|&Reverse((from_ns, _))| from_ns <= entry.start_ns));
        entry.line = is_free.then(|| free.pop()).flatten().map_or(lines as u32, |Reverse((_, line))| line);
        free.push(Reverse((entry.end_ns, entry.line)));
    }
    entries.sort_unstable_by_key(order);
}

/// One space for all processes, or one for each.
struct Spaces {
    spaces: BTreeMap<usize, Space>,
    is_split: bool,
    clocks: DeviceClocks,
}

impl Spaces {
    fn of(&mut self, process: usize) -> &mut Space {
        self.spaces.entry(if self.is_split { process } else { 0 }).or_default()
    }
}

impl Sink for Spaces {
    fn span(&mut self, span: &Span<'_>) {
        let place = match span.kind() {
            EventKind::DeviceWork => Place::Named(stream_name(span)),
            _ if span.nests() => Place::Stack(span.thread_serial()),
            _ => Place::BesideStack(span.thread_serial()),
        };
        let times = if span.has_given_times() { self.clocks.times(span) } else { (span.start_ns(), span.end_ns()) };
        self.of(span.process().index()).add(span, Details::of_span(span), place, times);
    }

    fn point(&mut self, point: &Point<'_>) {
        let value = point.value().map(|value| ("value", Detail::Value(value)));
        let details = Details { extra: value.as_slice(), ..Details::of_event(point) };
        let (place, at_ns) = (Place::Stack(point.thread_serial()), point.time_ns());
        self.of(point.process().index()).add(point, details, place, (at_ns, at_ns));
    }
}

/// xprof takes each file for a host.
fn file_stem(process: &Process) -> String {
    let description = process.description();
    let rank = description.rank.map_or(String::new(), |rank| format!("-rank{rank}"));
    path_part(&format!("{}{rank}-{:08x}", description.host, description.id >> 32))
}

fn collect(run: &Run, selection: &Selection, context: &Context, is_split: bool) -> (BTreeMap<usize, Space>, Report) {
    let mut spaces = Spaces { spaces: BTreeMap::new(), is_split, clocks: DeviceClocks::of(run, selection) };
    let report = context.decode(run, selection, &mut spaces);
    for process in &report.processes {
        let space = spaces.of(process.index);
        for gap in process.gaps.iter().filter(|_| *selection == Selection::default()) {
            let (start_ns, end_ns, name) = (gap.start_ns, gap.end_ns.max(gap.start_ns), space.names.id(&gap_name(gap)));
            let entries = space.places.entry((process.index, Place::Named("lost events".to_owned()))).or_default();
            entries.push(Entry { start_ns, end_ns, order: POINT, step: 0, name, line: 0, stats: 0..0 });
        }
    }
    (spaces.spaces, report)
}

/// Writes one XSpace with all processes, for xprof.
pub fn xspace(run: &Run, selection: &Selection, context: &Context, out: &mut dyn Write) -> Result<Exported> {
    let (spaces, report) = collect(run, selection, context, false);
    for (index, space) in spaces {
        space.write(out, run, &report, &file_stem(&run.processes()[index]))?;
    }
    Ok(report.into())
}

/// Writes an XSpace for each process, where xprof looks for them in its log folder.
pub fn xspace_by_process(run: &Run, selection: &Selection, context: &Context, folder: &dyn Folder) -> Result<Exported> {
    let (spaces, report) = collect(run, selection, context, true);
    for (index, space) in spaces {
        let process = &run.processes()[index];
        let (id, stem) = (path_part(process.run()), file_stem(process));
        let mut out = BufWriter::new(folder.create(Path::new(&format!("plugins/profile/{id}/{stem}.xplane.pb")))?);
        space.write(&mut out, run, &report, &stem)?;
        out.into_inner().map_err(|error| error.into_error())?.finish()?;
    }
    Ok(report.into())
}
