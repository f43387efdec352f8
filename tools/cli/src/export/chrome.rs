//! Chrome's JSON trace format, with one event on each line.
//!
//! Readers hold numbers as doubles, so times count from the first event, whose Unix time is in `otherData`.

use std::io::Write;

use steptrace_decode::{Category, Value};

use super::details::{Detail, FIELD_PREFIX, Label};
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
    /// The current process's texts as JSON strings, by index. Those not yet met are empty.
    texts: Vec<Box<[u8]>>,
    categories: Vec<Box<[u8]>>,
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

    #[inline(always)]
    fn label(&mut self, out: &mut Vec<u8>, label: Label<'_>) {
        match self.texts.get(label.index as usize) {
            Some(text) if !text.is_empty() => out.extend_from_slice(text),
            _ => self.new_label(out, label),
        }
    }

    #[inline(never)]
    fn new_label(&mut self, out: &mut Vec<u8>, label: Label<'_>) {
        let (start, index) = (out.len(), label.index as usize);
        json::string(out, label.text);
        if index != 0 {
            self.texts.resize(self.texts.len().max(index + 1), Box::default());
            self.texts[index] = out[start..].into();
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
        let categories = Category::ALL.iter().map(|category| format!(r#","cat":"{category}""#).as_bytes().into());
        Self {
            definitions: definitions.into_bytes(),
            origin_ns: first_ns,
            tracks: Vec::new(),
            texts: Vec::new(),
            categories: categories.collect(),
        }
    }

    fn definitions(&mut self) -> &mut Vec<u8> {
        &mut self.definitions
    }

    fn track(&mut self, Track { id, pid, tid }: Track, kind: TrackKind, name: &str) {
        let tid = if let TrackKind::Counter(_) = kind { pid } else { tid };
        self.tracks.resize(id as usize, Box::default());
        self.tracks.push(format!(",\n{{\"pid\":{pid},\"tid\":{tid},\"ts\":").as_bytes().into());
        let (what, order) = match kind {
            TrackKind::Process => ("process", id),
            TrackKind::Thread => ("thread", id),
            TrackKind::Lane(parent) => ("thread", parent.id),
            TrackKind::Counter(_) => return,
        };
        if let TrackKind::Process = kind {
            self.texts.clear();
        }
        let (out, start) =
            (&mut self.definitions, format!(",\n{{\"ph\":\"M\",\"pid\":{pid},\"tid\":{tid},\"name\":\"{what}"));
        let _ = write!(out, r#"{start}_sort_index","args":{{"sort_index":{order}}}}}{start}_name","args":{{"name":"#);
        json::string(out, name);
        out.extend_from_slice(b"}}");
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
        out.extend_from_slice(br#","name":"#);
        self.label(out, slice.name);
        if let Some(category) = slice.category {
            out.extend_from_slice(&self.categories[category as usize]);
        }
        let mut has_details = false;
        slice.details.for_each(
            #[inline(always)]
            |key, detail| {
                if std::mem::replace(&mut has_details, true) {
                    out.extend_from_slice(br#",""#);
                } else {
                    out.extend_from_slice(br#","args":{""#);
                }
                if key.is_shadowed {
                    out.extend_from_slice(FIELD_PREFIX.as_bytes());
                }
                json::escaped(out, key.text);
                out.extend_from_slice(br#"":"#);
                match detail {
                    Detail::Value(value) => json::value(out, value),
                    Detail::Id(id) => json::quoted_integer(out, id),
                    Detail::Label(label) => self.label(out, label),
                }
            },
        );
        out.extend(has_details.then_some(b'}'));
        out.push(b'}');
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
        self.label(out, name);
        out.extend_from_slice(br#","args":{"value":"#);
        let is_exact = value.as_i128().is_some_and(|integer| integer.unsigned_abs() <= json::LARGEST_EXACT.into());
        json::value(out, if is_exact { value } else { Value::Float(float) });
        out.extend_from_slice(b"}}");
        true
    }
}
