//! Perfetto's protobuf format: a `TracePacket` with a `TrackEvent` for each begin, end, instant and sample.

use rustc_hash::FxHashMap;
use steptrace_decode::{Category, Span, Value};

use super::details::{COMMON_KEYS, Detail, FIELD_PREFIX, Key, Label};
use super::grow_to;
use super::snippet::Snippet;
use super::timeline::{Encoder, Shape, Slice, Track, TrackKind};
use steptrace_decode::wire::{Wire, append, put_padded, short_tag};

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

/// What three bytes of a varint hold.
const SHORT_IDS: u64 = 1 << 21;

/// The packet that [`track_event`] writes for an empty event, in a fixed layout, without its time and track.
/// Its lengths are at 1 and 15.
const fn fixed_head(kind: u64) -> [u8; 22] {
    let mut head = [0; 22];
    (head[0], head[1]) = (short_tag(PACKET, true), 20);
    (head[2], head[3], head[4]) = (short_tag(packet::SEQUENCE_ID, false), 1, short_tag(packet::TIMESTAMP, false));
    (head[14], head[15]) = (short_tag(packet::TRACK_EVENT, true), 6);
    (head[16], head[17], head[18]) = (short_tag(event::TYPE, false), kind as u8, short_tag(event::TRACK, false));
    head
}

#[inline(always)]
fn append_head(out: &mut Vec<u8>, head: [u8; 22], at_ns: u64, track: Track) {
    let head = append(out, head);
    put_padded(&mut head[5..14], at_ns);
    put_padded(&mut head[19..], track.id.into());
}

/// Appends an annotation of `N` bytes whose name has a one-byte id. Returns the room for its value's field.
#[inline(always)]
fn append_annotation<const N: usize>(out: &mut Vec<u8>, name: u64) -> &mut [u8] {
    let mut bytes = [0; N];
    bytes[..3].copy_from_slice(&[
        short_tag(event::ANNOTATION, true),
        N as u8 - 2,
        short_tag(annotation::NAME_IID, false),
    ]);
    let bytes = append(out, bytes);
    bytes[3] = name as u8;
    &mut bytes[4..]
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

/// The interned ids of the current process's texts.
#[derive(Default)]
struct Interned {
    by_index: Vec<u32>,
    count: u32,
}

impl Interned {
    #[inline(always)]
    fn known(&self, index: u32) -> Option<u64> {
        self.by_index.get(index as usize).map(|&iid| iid.into()).filter(|&iid| iid != 0)
    }

    #[inline(always)]
    fn iid(&mut self, definitions: &mut Vec<u8>, table: u32, label: Label<'_>) -> u64 {
        self.known(label.index).unwrap_or_else(|| self.add(definitions, table, label).into())
    }

    #[cold]
    fn add(&mut self, definitions: &mut Vec<u8>, table: u32, label: Label<'_>) -> u32 {
        self.count += 1;
        *grow_to(&mut self.by_index, label.index) = self.count;
        define(definitions, table, self.count, label.text)
    }
}

#[derive(Default)]
pub(super) struct Perfetto {
    definitions: Vec<u8>,
    names: Interned,
    strings: Interned,
    /// By the address and length of the text.
    keys: FxHashMap<(usize, usize), u32>,
    /// By the index of a field's name in the current process: its id, or 0 if that is not known.
    field_keys: Vec<u8>,
    /// The time of each track's last instant.
    instants: FxHashMap<u32, u64>,
    /// Whether the last instant was begun as a slice, and so needs an end.
    is_instant_open: bool,
    /// The last step, and its annotation.
    step: (Option<u64>, Snippet<32>),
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
                Detail::Label(label) if label.index != 0 => {
                    let iid = self.strings.iid(&mut self.definitions, interned::ANNOTATION_STRINGS, label);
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

    #[cold]
    fn change_step(&mut self, step: Option<u64>) {
        let mut bytes = Vec::new();
        if let Some(id) = step {
            self.annotation(&mut bytes, Key { text: COMMON_KEYS[0], is_shadowed: false }, Detail::Id(id));
        }
        self.step = (step, bytes.into());
    }

    #[inline(always)]
    fn plain_field(&mut self, out: &mut Vec<u8>, span: &Span<'_>, index: u32, value: Value<'_>) {
        match (self.field_keys.get(index as usize), value) {
            (Some(&key @ 1..), Value::Uint(number @ ..SHORT_IDS)) => {
                let field = append_annotation::<8>(out, key.into());
                field[0] = short_tag(annotation::INT, false);
                put_padded(&mut field[1..], number);
            }
            _ => self.any_field(out, Key::of_field(span, span.text_at(index).text), index, value),
        }
    }

    #[inline(never)]
    fn any_field(&mut self, out: &mut Vec<u8>, key: Key<'_>, index: u32, value: Value<'_>) {
        self.annotation(out, key, Detail::Value(value));
        if matches!(value, Value::Uint(..SHORT_IDS))
            && !COMMON_KEYS.contains(&key.text)
            && let iid @ ..0x80 = self.key_iid(key.text)
        {
            *grow_to(&mut self.field_keys, index) = iid as u8;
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
    const FOOTER: &'static [u8] = b"";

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
            self.names.by_index.clear();
            self.strings.by_index.clear();
            self.field_keys.clear();
        }
    }

    #[inline(always)]
    fn plain(&mut self, out: &mut Vec<u8>, track: Track, span: &Span<'_>, (name, op_type): (u32, u32)) -> bool {
        let op_type = if op_type == 0 { Some(0) } else { self.strings.known(op_type) };
        let (Some(name), Some(op_type)) = (self.names.known(name), op_type) else { return false };
        if name | op_type | u64::from(track.id) >= SHORT_IDS {
            return false;
        }
        if span.step_id() != self.step.0 {
            self.change_step(span.step_id());
        }
        let start = out.len();
        append_head(out, const { fixed_head(event::BEGIN) }, span.start_ns(), track);
        let names = append(out, [short_tag(event::CATEGORY_IID, false), 0, short_tag(event::NAME_IID, false), 0, 0, 0]);
        names[1] = span.category() as u8 + 1;
        put_padded(&mut names[3..], name);
        if op_type != 0 {
            let field = append_annotation::<9>(out, 2);
            put_padded(&mut field[..2], u64::from(annotation::STRING_IID) << 3);
            put_padded(&mut field[2..], op_type);
        }
        self.step.1.append_to(out);
        let has_all_fields = span.is_bare()
            || span.all_distinct_fields(
                #[inline(always)]
                |index, value| self.plain_field(out, span, index, value),
            );
        let length = out.len() - start - 2;
        (out[start + 1], out[start + 15]) = (length as u8, (length - 14) as u8);
        append_head(out, const { fixed_head(event::END) }, span.end_ns(), track);
        has_all_fields && length < 0x80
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
            match slice.name.index {
                0 => out.text(event::NAME, slice.name.text),
                _ => {
                    out.uint(event::NAME_IID, self.names.iid(&mut self.definitions, interned::EVENT_NAMES, slice.name))
                }
            }
            if let Some(category) = slice.category {
                out.uint(event::CATEGORY_IID, category as u64 + 1);
            }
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
