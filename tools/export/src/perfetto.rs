//! Perfetto's protobuf format: a `TracePacket` with a `TrackEvent` for each begin, end, instant and sample.

use std::ops::Range;

use rustc_hash::FxHashMap;
use steptrace_decode::wire::{Wire, put_padded};
use steptrace_decode::{Category, Event, FieldName, Flags, RowId, Value};

use super::details::{COMMON_KEYS, Detail, FIELD_PREFIX, Key, Label};
use super::grow_to;
use super::snippet::Snippet;
use super::timeline::{Encoder, Shape, Slice, Track, TrackKind};

/// The field of `Trace` that holds the packets.
const PACKET: u32 = 1;

mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    pub const STATE_CLEARED: u64 = 1;
}

mod event {
    pub const CATEGORY_IID: u32 = 3;
    pub const ANNOTATION: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_IID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const NAME: u32 = 23;
    pub const COUNTER_VALUE: u32 = 30;
    pub const DOUBLE_COUNTER_VALUE: u32 = 44;
    pub const FLOW: u32 = 47;
    pub const TERMINATING_FLOW: u32 = 48;
    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;
}

mod annotation {
    pub const NAME_IID: u32 = 1;
    pub const BOOL: u32 = 2;
    pub const INT: u32 = 4;
    pub const DOUBLE: u32 = 5;
    pub const STRING: u32 = 6;
    pub const NAME: u32 = 10;
    pub const STRING_IID: u32 = 17;
}

mod interned {
    pub const CATEGORIES: u32 = 1;
    pub const EVENT_NAMES: u32 = 2;
    pub const ANNOTATION_NAMES: u32 = 3;
    pub const ANNOTATION_STRINGS: u32 = 29;
    pub const IID: u32 = 1;
    pub const TEXT: u32 = 2;
}

mod descriptor {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
    pub const COUNTER: u32 = 8;
    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
}

#[inline(always)]
fn packet(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.message(PACKET, |out| {
        out.uint(packet::SEQUENCE_ID, 1);
        write(out);
    });
}

#[inline(always)]
fn track_event(out: &mut Vec<u8>, at_ns: u64, kind: u64, track: Track, write: impl FnOnce(&mut Vec<u8>)) {
    packet(out, |out| {
        out.uint(packet::TIMESTAMP, at_ns);
        out.message(packet::TRACK_EVENT, |out| {
            out.uint(event::TYPE, kind);
            out.uint(event::TRACK, track.id.into());
            write(out);
        });
    });
}

/// The longest packet that [`track_event`] writes for an event with nothing but its type and track.
const HEAD_BYTES: usize = 24;
/// Where that has its timestamp, which is padded to a fixed size, and the length of its event.
const TIME_AT: Range<usize> = 5..14;
const EVENT_LENGTH_AT: usize = 15;

/// That packet, to be given its time later.
fn empty_event(kind: u64, track: Track) -> Snippet<HEAD_BYTES> {
    let mut bytes = Vec::new();
    track_event(&mut bytes, i64::MAX as u64, kind, track, |_| {});
    bytes.into()
}

#[cold]
fn define(definitions: &mut Vec<u8>, table: u32, iid: u32, text: &str) -> u32 {
    packet(definitions, |out| {
        out.message(packet::INTERNED_DATA, |out| {
            out.message(table, |out| {
                out.uint(interned::IID, iid.into());
                out.text(interned::TEXT, text);
            });
        });
    });
    iid
}

/// The interned ids of the rows' names, or of their op types.
#[derive(Default)]
struct Interned {
    by_row: Vec<u32>,
    count: u32,
}

impl Interned {
    fn iid(&mut self, definitions: &mut Vec<u8>, table: u32, row: RowId, text: &str) -> u64 {
        let iid = grow_to(&mut self.by_row, row.index());
        if *iid == 0 {
            self.count += 1;
            *iid = define(definitions, table, self.count, text);
        }
        (*iid).into()
    }
}

#[derive(Default)]
pub(super) struct Perfetto {
    definitions: Vec<u8>,
    names: Interned,
    strings: Interned,
    /// By the address and length of the text.
    keys: FxHashMap<(usize, usize), u32>,
    /// By row: the name, the category and the op type of a plain span.
    rows: Vec<Option<Snippet<16>>>,
    /// By the number of a field's name in the current process: its annotation up to a whole number.
    fields: Vec<Option<Snippet<8>>>,
    /// The time of each track's last instant.
    instants: FxHashMap<u32, u64>,
    /// Whether the last instant was begun as a slice, and so needs an end.
    is_instant_open: bool,
    /// What the plain spans of the current stretch have in common.
    begin: Snippet<HEAD_BYTES>,
    end: Snippet<HEAD_BYTES>,
    step: Snippet<32>,
    /// The id of the track, and the step, that those were made for.
    stretch: (u32, Option<u64>),
}

impl Perfetto {
    fn annotation(&mut self, out: &mut Vec<u8>, key: Key<'_>, detail: Detail<'_>) {
        out.message(event::ANNOTATION, |out| {
            if key.is_shadowed {
                out.text(annotation::NAME, &[FIELD_PREFIX, key.text].concat());
            } else if let Some(index) = COMMON_KEYS.iter().position(|common| *common == key.text) {
                out.uint(annotation::NAME_IID, index as u64 + 1);
            } else {
                out.uint(annotation::NAME_IID, self.key_iid(key.text));
            }
            match detail {
                Detail::Label(Label { text, row: Some(row) }) => {
                    let iid = self.strings.iid(&mut self.definitions, interned::ANNOTATION_STRINGS, row, text);
                    out.uint(annotation::STRING_IID, iid);
                }
                Detail::Label(Label { text, .. }) | Detail::Value(Value::Text(text)) => {
                    out.text(annotation::STRING, text)
                }
                Detail::Id(value) | Detail::Value(Value::Uint(value)) if value <= i64::MAX as u64 => {
                    out.uint(annotation::INT, value);
                }
                // Perfetto's tables hold signed integers.
                Detail::Id(value) => out.text(annotation::STRING, itoa::Buffer::new().format(value)),
                Detail::Value(Value::Int(value)) => out.uint(annotation::INT, value as u64),
                Detail::Value(Value::Bool(value)) => out.uint(annotation::BOOL, value.into()),
                Detail::Value(Value::Float(value)) if value.is_finite() => {
                    out.fixed64(annotation::DOUBLE, value.to_bits())
                }
                Detail::Value(value) => out.text(annotation::STRING, &value.to_string()),
            }
        });
    }

    fn name_and_category(&mut self, out: &mut Vec<u8>, name: Label<'_>, category: Option<Category>) {
        match name.row {
            Some(row) => {
                out.uint(event::NAME_IID, self.names.iid(&mut self.definitions, interned::EVENT_NAMES, row, name.text))
            }
            None => out.text(event::NAME, name.text),
        }
        if let Some(category) = category {
            out.uint(event::CATEGORY_IID, category as u64 + 1);
        }
    }

    #[cold]
    fn add_row(&mut self, out: &mut Vec<u8>, span: &Event<'_>) {
        let (start, name) = (out.len(), Label::name_of(span));
        self.name_and_category(out, name, Some(span.category()));
        if let Some(op_type) = Label::op_type_of(span) {
            self.annotation(out, Key::OP_TYPE, Detail::Label(op_type));
        }
        if let Some(row) = name.row {
            *grow_to(&mut self.rows, row.index()) = Some(out[start..].to_vec().into());
        }
    }

    #[inline(always)]
    fn plain_field(&mut self, out: &mut Vec<u8>, span: &Event<'_>, name: FieldName<'_>, value: Value<'_>) {
        match (self.fields.get(name.number as usize), value.as_u64()) {
            (Some(Some(head)), Some(number @ ..0x8000_0000_0000_0000))
                if matches!(value, Value::Uint(_) | Value::Int(_)) =>
            {
                let start = out.len();
                head.append_to(out);
                out.varint(number);
                out[start + 1] = (out.len() - start - 2) as u8;
            }
            _ => self.any_field(out, Key::of_field(span, name.text), name.number as usize, value),
        }
    }

    #[inline(never)]
    fn any_field(&mut self, out: &mut Vec<u8>, key: Key<'_>, number: usize, value: Value<'_>) {
        self.annotation(out, key, Detail::Value(value));
        if number != 0 && grow_to(&mut self.fields, number).is_none() && !COMMON_KEYS.contains(&key.text) {
            let mut head = Vec::new();
            self.annotation(&mut head, key, Detail::Value(Value::Uint(0)));
            head.pop();
            self.fields[number] = Some(head.into());
        }
    }

    fn key_iid(&mut self, text: &str) -> u64 {
        let next = (COMMON_KEYS.len() + self.keys.len()) as u32 + 1;
        let define = || define(&mut self.definitions, interned::ANNOTATION_NAMES, next, text);
        (*self.keys.entry((text.as_ptr().addr(), text.len())).or_insert_with(define)).into()
    }
}

impl Encoder for Perfetto {
    const IS_EXACT: bool = true;
    const SHOWS_CRITICAL_PATH: bool = true;

    fn new(_first_ns: u64) -> Self {
        let mut definitions = Vec::new();
        packet(&mut definitions, |out| out.uint(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED));
        for &category in Category::ALL {
            define(&mut definitions, interned::CATEGORIES, category as u32 + 1, category.as_str());
        }
        // These come first, so that they need no lookup.
        for (iid, key) in (1..).zip(COMMON_KEYS) {
            define(&mut definitions, interned::ANNOTATION_NAMES, iid, key);
        }
        Self { definitions, ..Self::default() }
    }

    fn definitions(&mut self) -> &mut Vec<u8> {
        &mut self.definitions
    }

    fn track(&mut self, track: Track, kind: TrackKind, name: &str) {
        let describe = |out: &mut Vec<u8>| {
            out.uint(descriptor::UUID, track.id.into());
            match kind {
                TrackKind::Process => out.message(descriptor::PROCESS, |out| {
                    out.uint(descriptor::PID, track.pid.into());
                    out.text(descriptor::PROCESS_NAME, name);
                }),
                TrackKind::Thread => out.message(descriptor::THREAD, |out| {
                    out.uint(descriptor::PID, track.pid.into());
                    out.uint(descriptor::TID, track.tid.into());
                    out.text(descriptor::THREAD_NAME, name);
                }),
                TrackKind::Lane(parent) | TrackKind::Counter(parent) => {
                    out.uint(descriptor::PARENT, parent.id.into());
                    out.text(descriptor::NAME, name);
                }
            }
            if let TrackKind::Counter(_) = kind {
                out.bytes(descriptor::COUNTER, &[]);
            }
        };
        packet(&mut self.definitions, |out| out.message(packet::TRACK_DESCRIPTOR, describe));
        if let TrackKind::Process = kind {
            self.fields.clear();
        }
    }

    fn enter_stretch(&mut self, track: Track, step: Option<u64>) {
        let earlier = std::mem::replace(&mut self.stretch, (track.id, step));
        if earlier.0 != track.id {
            (self.begin, self.end) = (empty_event(event::BEGIN, track), empty_event(event::END, track));
        }
        if earlier.1 != step {
            let mut bytes = Vec::new();
            step.inspect(|&id| self.annotation(&mut bytes, Key::STEP, Detail::Id(id)));
            self.step = bytes.into();
        }
    }

    #[inline(always)]
    fn plain(&mut self, out: &mut Vec<u8>, span: &Event<'_>) -> bool {
        let start = out.len();
        self.begin.append_to(out);
        match self.rows.get(span.row().index()) {
            Some(Some(row)) => row.append_to(out),
            _ => self.add_row(out, span),
        }
        self.step.append_to(out);
        if span.flags().contains(Flags::HAS_FIELDS) {
            for (name, value) in span.numbered_fields() {
                self.plain_field(out, span, name, value);
            }
        }
        let length = out.len() - start;
        self.end.append_to(out);
        let (begin, end) = out[start..].split_at_mut(length);
        (begin[1], begin[EVENT_LENGTH_AT]) = ((length - 2) as u8, (length - EVENT_LENGTH_AT - 1) as u8);
        put_padded(&mut begin[TIME_AT], span.start_ns());
        put_padded(&mut end[TIME_AT], span.end_ns());
        // The lengths have one byte each.
        length - 2 < 0x80
    }

    #[inline(never)]
    fn begin(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>) {
        let mut kind = event::BEGIN;
        if slice.shape == Shape::Instant {
            // Perfetto would put an instant inside another of the same time, but not an empty slice.
            self.is_instant_open = self.instants.insert(slice.track.id, slice.start_ns) == Some(slice.start_ns);
            kind = if self.is_instant_open { event::BEGIN } else { event::INSTANT };
        }
        track_event(out, slice.start_ns, kind, slice.track, |out| {
            self.name_and_category(out, slice.name, slice.category);
            slice.details.for_each(|key, detail| self.annotation(out, key, detail));
            slice.arrows.out.iter().for_each(|&id| out.fixed64(event::FLOW, id));
            if slice.shape != Shape::Closed {
                slice.arrows.to_start.iter().for_each(|&id| out.fixed64(event::TERMINATING_FLOW, id));
            }
        });
    }

    #[inline(always)]
    fn end(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>) {
        // An arrow is lost if it arrives before it leaves, and the end comes after its source even on a coarse clock.
        if slice.shape == Shape::Closed {
            track_event(out, slice.end_ns, event::END, slice.track, |out| {
                for arrows in [slice.arrows.to_start, slice.arrows.to_end] {
                    arrows.iter().for_each(|&id| out.fixed64(event::TERMINATING_FLOW, id));
                }
            });
        } else if std::mem::take(&mut self.is_instant_open) {
            track_event(out, slice.end_ns, event::END, slice.track, |_| {});
        }
    }

    fn counter(&mut self, out: &mut Vec<u8>, track: Track, _name: Label<'_>, at_ns: u64, value: Value<'_>) -> bool {
        let Some(float) = value.as_f64().filter(|float| float.is_finite()) else { return false };
        track_event(out, at_ns, event::COUNTER, track, |out| match value.as_i128().map(i64::try_from) {
            Some(Ok(integer)) => out.uint(event::COUNTER_VALUE, integer as u64),
            _ => out.fixed64(event::DOUBLE_COUNTER_VALUE, float.to_bits()),
        });
        true
    }
}
