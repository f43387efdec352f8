//! Chrome's JSON trace format, with one event on each line.
//!
//! Readers hold numbers as doubles, so times count from the first event, whose Unix time is in `otherData`.

use std::io::Write;

use steptrace_decode::{Category, Span, Value};

use super::details::{Detail, FIELD_PREFIX, Key, Label, for_each_field};
use super::json;
use super::timeline::{Encoder, Shape, Slice, Track, TrackKind};
use crate::output::note;

/// Microseconds with three decimals survive a double for this long.
const EXACT_NS: u64 = (1 << 42) * 1000;

pub(super) struct Chrome {
    definitions: Vec<u8>,
    origin_ns: u64,
    /// For each track, the start of its events.
    tracks: Vec<Box<[u8]>>,
    /// By the index of a name in the current process.
    tails: Vec<Tail>,
    /// The last step, and its argument.
    step: (Option<u64>, Vec<u8>),
}

/// The part of a plain span's event from its name to its op type, and what else that was made from.
#[derive(Clone, Default)]
struct Tail {
    of: Option<(Category, u32)>,
    bytes: Vec<u8>,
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

/// An argument and a comma.
fn argument(out: &mut Vec<u8>, key: Key<'_>, detail: Detail<'_>) {
    out.push(b'"');
    if key.is_shadowed {
        out.extend_from_slice(FIELD_PREFIX.as_bytes());
    }
    json::escaped(out, key.text);
    out.extend_from_slice(br#"":"#);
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
    if whole < 10 {
        out.push(b'0' + whole as u8);
    } else {
        json::integer(out, whole);
    }
    let digit = |value: u32| b'0' + (value % 10) as u8;
    out.extend_from_slice(&[b'.', digit(rest / 100), digit(rest / 10), digit(rest)]);
}

impl Chrome {
    /// Opens an event, up to its time.
    #[inline(always)]
    fn open(&self, out: &mut Vec<u8>, track: Track, at_ns: u64) {
        out.extend_from_slice(&self.tracks[track.id as usize]);
        micros(out, at_ns.saturating_sub(self.origin_ns));
    }

    #[cold]
    fn make_tail(&mut self, name: Label<'_>, category: Category, op_type: Option<Label<'_>>) {
        let mut bytes = Vec::new();
        describe(&mut bytes, name.text, Some(category));
        if let Some(op_type) = op_type {
            argument(&mut bytes, Key { text: "op_type", is_shadowed: false }, Detail::Label(op_type));
        }
        self.tails.resize(self.tails.len().max(name.index as usize + 1), Tail::default());
        self.tails[name.index as usize] = Tail { of: Some((category, op_type.map_or(0, |label| label.index))), bytes };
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
    const FOOTER: &'static [u8] = b"\n]}\n";

    fn new(first_ns: u64, last_ns: u64) -> Self {
        if last_ns - first_ns > EXACT_NS {
            note(format_args!(
                "the events span over 50 days, so JSON readers will round their times; Perfetto's format is exact"
            ));
        }
        // Every event then starts with a comma, whichever comes first.
        let definitions = format!(
            "{{\"displayTimeUnit\":\"ns\",\"otherData\":{{\"origin_unix_ns\":\"{first_ns}\"}},\"traceEvents\":[\n\
             {{\"ph\":\"M\",\"name\":\"steptrace\",\"pid\":0,\"tid\":0,\"args\":{{}}}}"
        );
        let (tracks, tails, step) = Default::default();
        Self { definitions: definitions.into_bytes(), origin_ns: first_ns, tracks, tails, step }
    }

    fn definitions(&mut self) -> &mut Vec<u8> {
        &mut self.definitions
    }

    fn track(&mut self, Track { id, pid, tid }: Track, kind: TrackKind, name: &str) {
        let tid = if let TrackKind::Counter(_) = kind { pid } else { tid };
        self.tracks.resize(self.tracks.len().max(id as usize + 1), Box::default());
        self.tracks[id as usize] = format!(",\n{{\"pid\":{pid},\"tid\":{tid},\"ts\":").as_bytes().into();
        let (what, order) = match kind {
            TrackKind::Process => ("process", id),
            TrackKind::Thread => ("thread", id),
            TrackKind::Lane(parent) => ("thread", parent.id),
            TrackKind::Counter(_) => return,
        };
        if let TrackKind::Process = kind {
            self.tails.clear();
        }
        let (out, start) =
            (&mut self.definitions, format!(",\n{{\"ph\":\"M\",\"pid\":{pid},\"tid\":{tid},\"name\":\"{what}"));
        let _ = write!(out, r#"{start}_sort_index","args":{{"sort_index":{order}}}}}{start}_name","args":{{"name":"#);
        json::string(out, name);
        out.extend_from_slice(b"}}");
    }

    #[inline(always)]
    fn plain(
        &mut self,
        out: &mut Vec<u8>,
        track: Track,
        span: &Span<'_>,
        name: Label<'_>,
        op_type: Option<Label<'_>>,
    ) -> bool {
        let of = Some((span.category(), op_type.map_or(0, |label| label.index)));
        if self.tails.get(name.index as usize).is_none_or(|tail| tail.of != of) {
            self.make_tail(name, span.category(), op_type);
        }
        if span.step_id() != self.step.0 {
            self.step.0 = span.step_id();
            self.step.1.clear();
            if let Some(id) = self.step.0 {
                argument(&mut self.step.1, Key { text: "step", is_shadowed: false }, Detail::Id(id));
            }
        }
        self.open(out, track, span.start_ns());
        out.extend_from_slice(br#","ph":"X","dur":"#);
        micros(out, span.duration_ns());
        out.extend_from_slice(&self.tails[name.index as usize].bytes);
        out.extend_from_slice(&self.step.1);
        if !span.is_bare() {
            for_each_field(span, |text, value| argument(out, Key::of_field(span, text), Detail::Value(value)));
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
            Shape::Open => out.extend_from_slice(br#","ph":"B""#),
            Shape::Instant => out.extend_from_slice(br#","ph":"i","s":"t""#),
        }
        describe(out, slice.name.text, slice.category);
        slice.details.for_each(|key, detail| argument(out, key, detail));
        close(out);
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
        self.open(out, track, at_ns);
        out.extend_from_slice(br#","ph":"C","name":"#);
        json::string(out, name.text);
        out.extend_from_slice(br#","args":{"value":"#);
        let is_exact = value.as_i128().is_some_and(|integer| integer.unsigned_abs() <= json::LARGEST_EXACT.into());
        json::value(out, if is_exact { value } else { Value::Float(float) });
        out.extend_from_slice(b"}}");
        true
    }
}
