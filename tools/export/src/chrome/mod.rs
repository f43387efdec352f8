//! Chrome's JSON trace format, with one event on each line.
//!
//! Readers hold numbers as doubles, so times count from the first event, whose Unix time is in `otherData`.

mod extras;

use std::io::Write;

use steptrace_decode::{Category, Event, EventKind, FieldName, Flags, Process, Value};

use super::details::{COMMON_KEYS, Detail, FIELD_PREFIX, Key, Label};
use super::snippet::Snippet;
use super::timeline::{Encoder, Shape, Slice, Track, TrackKind};
use super::{grow_to, json};

#[derive(Default)]
pub(super) struct Chrome {
    definitions: Vec<u8>,
    origin_ns: u64,
    /// By row: the event of a plain span, from its name to its op type.
    rows: Vec<Option<Box<[u8]>>>,
    /// By the number of a field's name in the current process: the start of its argument.
    fields: Vec<Option<Box<Snippet<32>>>>,
    /// What the plain spans of the current stretch have in common.
    track: Snippet<48>,
    step: Snippet<32>,
    /// The id of the track, and the step, that those were made for.
    stretch: (u32, Option<u64>),
    job: extras::Job,
}

fn start_event(out: &mut Vec<u8>, track: Track) {
    out.extend_from_slice(b",\n{\"pid\":");
    json::integer(out, track.pid);
    out.extend_from_slice(br#","tid":"#);
    json::integer(out, track.tid);
    out.extend_from_slice(br#","ts":"#);
}

/// The name and the category, and the start of the arguments.
fn describe(out: &mut Vec<u8>, name: &str, category: Option<Category>) {
    out.extend_from_slice(br#","name":"#);
    json::string(out, name);
    if let Some(category) = category {
        out.extend_from_slice(br#","cat":"#);
        json::string(out, category.as_str());
    }
    out.extend_from_slice(br#","args":{"#);
}

fn start_argument(out: &mut Vec<u8>, key: Key<'_>) {
    out.push(b'"');
    if key.is_shadowed {
        out.extend_from_slice(FIELD_PREFIX.as_bytes());
    }
    json::escaped(out, key.text);
    out.extend_from_slice(br#"":"#);
}

/// An argument and a comma.
fn argument(out: &mut Vec<u8>, key: Key<'_>, detail: Detail<'_>) {
    start_argument(out, key);
    match detail {
        Detail::Value(value) => json::value(out, value),
        Detail::Id(id) => json::quoted_integer(out, id),
        Detail::Label(label) => json::string(out, label.text),
    }
    out.push(b',');
}

/// Ends the arguments and the event.
#[inline(always)]
fn close(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(b"}}");
}

#[inline(always)]
fn micros(out: &mut Vec<u8>, ns: u64) {
    let (whole, rest) = (ns / 1000, (ns % 1000) as u32);
    json::unsigned(out, whole);
    let digit = |value: u32, place: u32| (value % 10) << (8 * place);
    let fraction = u32::from_le_bytes(*b".000") + digit(rest / 100, 1) + digit(rest / 10, 2) + digit(rest, 3);
    out.extend_from_slice(&fraction.to_le_bytes());
}

impl Chrome {
    /// Opens an event, up to its time.
    fn open(&self, out: &mut Vec<u8>, track: Track, at_ns: u64) {
        start_event(out, track);
        micros(out, at_ns.saturating_sub(self.origin_ns));
    }

    #[cold]
    fn add_row(&mut self, out: &mut Vec<u8>, span: &Event<'_>) {
        let (start, name) = (out.len(), Label::name_of(span));
        extras::kind_of_plain(out, span);
        describe(out, name.text, Some(span.category()));
        if let Some(op_type) = Label::op_type_of(span) {
            argument(out, Key::OP_TYPE, Detail::Label(op_type));
        }
        if let Some(row) = name.row {
            *grow_to(&mut self.rows, row.index()) = Some(out[start..].into());
        }
    }

    #[inline(always)]
    fn plain_field(&mut self, out: &mut Vec<u8>, span: &Event<'_>, name: FieldName<'_>, value: Value<'_>) {
        let Some(Some(key)) = self.fields.get(name.number as usize) else {
            return self.any_field(out, Key::of_field(span, name.text), name.number as usize, value);
        };
        key.append_to(out);
        match value {
            Value::Uint(number @ ..=json::LARGEST_EXACT) => json::unsigned(out, number),
            _ => json::value(out, value),
        }
        out.push(b',');
    }

    #[cold]
    fn any_field(&mut self, out: &mut Vec<u8>, key: Key<'_>, number: usize, value: Value<'_>) {
        argument(out, key, Detail::Value(value));
        if number != 0 && !COMMON_KEYS.contains(&key.text) {
            let mut bytes = Vec::new();
            start_argument(&mut bytes, key);
            *grow_to(&mut self.fields, number) = Some(Box::new(bytes.into()));
        }
    }

    #[inline(never)]
    fn arrows(&self, out: &mut Vec<u8>, track: Track, at_ns: u64, phase: &str, ids: &[u64]) {
        for id in ids {
            self.open(out, track, at_ns);
            let _ = write!(out, r#",{phase},"cat":"flow","name":"flow","id":"{id:#x}"}}"#);
        }
    }
}

const LEAVES: &str = r#""ph":"s""#;
const ARRIVES: &str = r#""ph":"f","bp":"e""#;

impl Encoder for Chrome {
    const IS_EXACT: bool = false;
    /// Microseconds with three decimals survive a double for this long.
    const EXACT_FOR_NS: u64 = (1 << 42) * 1000;

    fn new(first_ns: u64) -> Self {
        // Every event then starts with a comma, whichever comes first.
        let definitions = format!(
            "{{\"displayTimeUnit\":\"ns\",\"otherData\":{{\"origin_unix_ns\":\"{first_ns}\"}},\"traceEvents\":[\n\
             {{\"ph\":\"M\",\"name\":\"steptrace\",\"pid\":0,\"tid\":0,\"args\":{{}}}}"
        );
        Self { definitions: definitions.into_bytes(), origin_ns: first_ns, ..Self::default() }
    }

    fn definitions(&mut self) -> &mut Vec<u8> {
        &mut self.definitions
    }

    fn track(&mut self, Track { id, pid, tid }: Track, kind: TrackKind, name: &str) {
        let (what, order) = match kind {
            TrackKind::Process => ("process", id),
            TrackKind::Thread => ("thread", id),
            TrackKind::Lane(parent) => ("thread", parent.id),
            TrackKind::Counter(_) => return,
        };
        if let TrackKind::Process = kind {
            self.fields.clear();
        }
        let (out, start) =
            (&mut self.definitions, format!(",\n{{\"ph\":\"M\",\"pid\":{pid},\"tid\":{tid},\"name\":\"{what}"));
        let _ = write!(out, r#"{start}_sort_index","args":{{"sort_index":{order}}}}}{start}_name","args":{{"name":"#);
        json::string(out, name);
        out.extend_from_slice(b"}}");
        if let TrackKind::Lane(parent) = kind {
            extras::lane(out, parent);
        }
    }

    fn describe_process(&mut self, process: &Process) {
        self.job.process(&mut self.definitions, process);
    }

    fn end_file(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"\n]");
        self.job.write(out);
        out.extend_from_slice(b"}\n");
    }

    fn enter_stretch(&mut self, track: Track, step: Option<u64>) {
        let earlier = std::mem::replace(&mut self.stretch, (track.id, step));
        if earlier.0 != track.id {
            let mut bytes = Vec::new();
            start_event(&mut bytes, track);
            self.track = bytes.into();
        }
        if earlier.1 != step {
            let mut bytes = Vec::new();
            step.inspect(|&id| argument(&mut bytes, Key::STEP, Detail::Id(id)));
            self.step = bytes.into();
        }
    }

    #[inline(always)]
    fn plain(&mut self, out: &mut Vec<u8>, span: &Event<'_>) -> bool {
        self.track.append_to(out);
        micros(out, span.start_ns().saturating_sub(self.origin_ns));
        out.extend_from_slice(br#","ph":"X","dur":"#);
        micros(out, span.end_ns() - span.start_ns());
        match self.rows.get(span.row().index()) {
            Some(Some(row)) => out.extend_from_slice(row),
            _ => self.add_row(out, span),
        }
        self.step.append_to(out);
        if span.flags().contains(Flags::HAS_FIELDS) {
            for (name, value) in span.numbered_fields() {
                self.plain_field(out, span, name, value);
            }
        }
        close(out);
        true
    }

    #[inline(never)]
    fn begin(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>) {
        self.open(out, slice.track, slice.start_ns);
        match slice.shape {
            Shape::Closed => {
                out.extend_from_slice(br#","ph":"X","dur":"#);
                micros(out, slice.end_ns - slice.start_ns);
            }
            Shape::Open => {
                out.extend_from_slice(br#","ph":"B","open_for":"#);
                micros(out, slice.end_ns.saturating_sub(slice.start_ns));
            }
            Shape::Instant => out.extend_from_slice(br#","ph":"i","s":"t""#),
        }
        describe(out, slice.name.text, slice.category);
        let (event, mut arguments) = (slice.details.event.as_ref(), 0);
        slice.details.for_each(|key, detail| {
            arguments += 1;
            argument(out, extras::key(event, key), detail);
        });
        close(out);
        if let Some(event) = event {
            extras::event(out, event, arguments);
            if event.kind() == EventKind::Step && slice.shape == Shape::Closed {
                self.mark_step(out, slice, event);
            }
        }
        if !(slice.arrows.to_start.is_empty() && slice.arrows.out.is_empty()) {
            self.arrows(out, slice.track, slice.start_ns, ARRIVES, slice.arrows.to_start);
            self.arrows(out, slice.track, slice.start_ns, LEAVES, slice.arrows.out);
        }
    }

    #[inline(always)]
    fn end(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>) {
        if !slice.arrows.to_end.is_empty() {
            self.arrows(out, slice.track, slice.end_ns, ARRIVES, slice.arrows.to_end);
        }
    }

    fn counter(&mut self, out: &mut Vec<u8>, track: Track, name: Label<'_>, at_ns: u64, value: Value<'_>) -> bool {
        let Some(float) = value.as_f64().filter(|float| float.is_finite()) else { return false };
        self.open(out, Track { tid: track.pid, ..track }, at_ns);
        out.extend_from_slice(br#","ph":"C","name":"#);
        json::string(out, name.text);
        out.extend_from_slice(br#","args":{"value":"#);
        let is_exact = value.as_i128().is_some_and(|integer| integer.unsigned_abs() <= json::LARGEST_EXACT.into());
        json::value(out, if is_exact { value } else { Value::Float(float) });
        out.extend_from_slice(b"}}");
        true
    }

    fn describe_sample(&mut self, out: &mut Vec<u8>, sample: &Event<'_>) {
        extras::sample(out, sample);
    }
}
