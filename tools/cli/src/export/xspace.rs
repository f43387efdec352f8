//! XSpace, which xprof reads: one plane, with a line of events for each thread.
//!
//! xprof finds an event's parent from the order of its line, so the events are kept and sorted. That is
//! bounded: no protobuf reader takes a file of more than 2 GiB.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use steptrace_decode::{Event, EventKind, Point, Process, Report, Run, Selection, Sink, Span, SpanId, Status, Value};

use super::clocks::DeviceClocks;
use super::details::{Detail, Details, FIELD_PREFIX};
use super::{gap_name, path_part, process_name, stream_name, thread_name};
use crate::input;
use crate::output::file::write_whole;
use steptrace_decode::wire::Wire;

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

const LARGEST_FILE: usize = i32::MAX as usize;
/// No event takes less, besides its stats.
const LEAST_EVENT_BYTES: usize = 12;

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
    /// None for a point.
    id: Option<SpanId>,
    /// The serial of its step, or 0.
    step: u64,
    name: u32,
    stats: Range<u32>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Stack(u32),
    BesideStack(u32),
    Named(String),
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
    events: usize,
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
        self.stats.len() + self.events * LEAST_EVENT_BYTES > LARGEST_FILE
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
        let (id, stats) = (details.span.map(Span::id), first..self.stats.len() as u32);
        self.places.entry((process, place)).or_default().push(Entry { start_ns, end_ns, id, step, name, stats });
        self.events += 1;
    }

    fn encode(mut self, run: &Run, report: &Report, host: &str) -> Result<Vec<u8>> {
        const TOO_LARGE: &str = "xprof cannot read over 2 GiB; choose fewer events with --step, --from or --process";
        ensure!(!self.is_full(), TOO_LARGE);
        let places = std::mem::take(&mut self.places);
        let origin_ns = places.values().flatten().map(|entry| entry.start_ns).min().unwrap_or(0);
        let last_ns = places.values().flatten().map(|entry| entry.end_ns).max().unwrap_or(0);
        ensure!(last_ns - origin_ns <= i64::MAX as u64 / 1000, "xprof cannot show over 106 days; choose with --from");
        let is_shared = places.first_key_value().map(|(key, _)| key.0) != places.last_key_value().map(|(key, _)| key.0);
        let mut out = Vec::new();
        out.message(field::SPACE_PLANE, |out| {
            out.text(field::NAME, "/host:CPU");
            let mut line_id = 0;
            for ((process, place), entries) in places {
                let mut name = place.name(report, process);
                if is_shared {
                    name = format!("{}: {name}", process_name(&run.processes()[process]));
                }
                for line in lines(entries, matches!(place, Place::Stack(_))) {
                    line_id += 1;
                    out.message(field::PLANE_LINE, |out| {
                        out.uint(field::ID, line_id);
                        out.text(field::NAME, &name);
                        line.iter().for_each(|entry| self.event(out, entry, process, &place, origin_ns));
                    });
                }
            }
            self.names.write(out, field::PLANE_EVENT_METADATA);
            self.stat_names.write(out, field::PLANE_STAT_METADATA);
        });
        out.message(field::SPACE_PLANE, |out| {
            let mut names = Metadata::default();
            out.uint(field::ID, 1);
            out.text(field::NAME, "Task Environment");
            names.stat(out, field::PLANE_STAT, "profile_start_time", Value::Uint(origin_ns));
            names.stat(out, field::PLANE_STAT, "profile_stop_time", Value::Uint(last_ns));
            names.write(out, field::PLANE_STAT_METADATA);
        });
        out.text(field::SPACE_HOSTNAME, host);
        ensure!(out.len() <= LARGEST_FILE, TOO_LARGE);
        Ok(out)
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

/// Sorts the entries, parents first. Unless they nest, spreads them over lines on which none overlap.
fn lines(mut entries: Vec<Entry>, nest: bool) -> Vec<Vec<Entry>> {
    entries.sort_by_key(|entry| (entry.start_ns, Reverse(entry.end_ns), entry.id.is_none(), entry.id));
    if nest {
        return vec![entries];
    }
    let (mut lines, mut free): (Vec<Vec<_>>, _) = (Vec::new(), BinaryHeap::new());
    for entry in entries {
        let is_free = free.peek().is_some_and(|&Reverse((from_ns, _))| from_ns <= entry.start_ns);
        let line = is_free.then(|| free.pop()).flatten().map_or(lines.len(), |Reverse((_, line))| line);
        lines.resize_with(lines.len().max(line + 1), Vec::new);
        free.push(Reverse((entry.end_ns, line)));
        lines[line].push(entry);
    }
    lines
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

/// Writes one file, or in a folder one for each process, where xprof looks for them.
pub(super) fn write(run: &Run, selection: &Selection, path: &Path) -> Result<Report> {
    let is_split = path.is_dir() || path.extension().is_none() && path != Path::new("-") && !path.exists();
    let mut spaces = Spaces { spaces: BTreeMap::new(), is_split, clocks: DeviceClocks::of(run, selection) };
    let report = input::decode(run, selection, &mut spaces);
    for process in &report.processes {
        let space = spaces.of(process.index);
        for gap in process.gaps.iter().filter(|_| *selection == Selection::default()) {
            let (start_ns, end_ns, name) = (gap.start_ns, gap.end_ns.max(gap.start_ns), space.names.id(&gap_name(gap)));
            let entries = space.places.entry((process.index, Place::Named("lost events".to_owned()))).or_default();
            entries.push(Entry { start_ns, end_ns, id: None, step: 0, name, stats: 0..0 });
        }
    }
    for (index, space) in spaces.spaces {
        let (process, mut path) = (&run.processes()[index], path.to_owned());
        let bytes = space.encode(run, &report, &file_stem(process))?;
        if is_split {
            path.extend(["plugins", "profile", &path_part(process.run())]);
            std::fs::create_dir_all(&path).with_context(|| format!("cannot make the folder {}", path.display()))?;
            path.push(file_stem(process) + ".xplane.pb");
        }
        write_whole(&path, |out| Ok(Write::write_all(out, &bytes)?))?;
    }
    Ok(report)
}
