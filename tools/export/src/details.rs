//! What a viewer shows when an event is selected: its step, its options and its fields, each name once.

use std::fmt::Write;

use rustc_hash::FxHashMap;
use steptrace_decode::{Event, Flags, Keys, RowId, Status, Value};
use steptrace_format::key;

/// A name or an op type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Label<'a> {
    pub(super) text: &'a str,
    /// A row whose events all have this text, so that it needs to be encoded only once.
    pub(super) row: Option<RowId>,
}

impl<'a> From<&'a str> for Label<'a> {
    fn from(text: &'a str) -> Self {
        Self { text, row: None }
    }
}

impl<'a> Label<'a> {
    fn of(event: &Event<'a>, text: &'a str) -> Self {
        Self { text, row: event.has_own_row().then(|| event.row()) }
    }

    pub(super) fn name_of(event: &Event<'a>) -> Self {
        Self::of(event, event.name())
    }

    pub(super) fn op_type_of(event: &Event<'a>) -> Option<Self> {
        event.op_type().map(|text| Self::of(event, text))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Detail<'a> {
    Value(Value<'a>),
    /// An id or a Unix time, which JSON always has as a string.
    Id(u64),
    Label(Label<'a>),
}

/// The name of a detail. Its text lives as long as the run, so its address can stand for it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Key<'a> {
    pub(super) text: &'a str,
    /// Whether it is a field that needs [`FIELD_PREFIX`], as the event has an option of the same name.
    pub(super) is_shadowed: bool,
}

impl<'a> Key<'a> {
    pub(super) const STEP: Self = Self { text: COMMON_KEYS[0], is_shadowed: false };
    pub(super) const OP_TYPE: Self = Self { text: COMMON_KEYS[1], is_shadowed: false };

    /// The key of a field, unless one of the [`RARE`] details has its name.
    #[inline(always)]
    pub(super) fn of_field(event: &Event<'_>, text: &'a str) -> Self {
        let is_shadowed = text == "step" && event.step_id().is_some() || text == "op_type" && event.op_type().is_some();
        Self { text, is_shadowed }
    }
}

/// The details that most events have. A field with one of these names can be shadowed in any event.
pub(super) const COMMON_KEYS: [&str; 2] = ["step", "op_type"];
pub(super) const FIELD_PREFIX: &str = "field_";

/// Shown under their own names.
const OPTIONS: [u32; 22] = [
    key::DEVICE,
    key::LABEL,
    key::FAILED,
    key::CANCELLED,
    key::FROM,
    key::TO,
    key::BYTES,
    key::METHOD,
    key::DETAILS,
    key::ID,
    key::GROUP,
    key::SIZE,
    key::RANK,
    key::SEQ,
    key::CORRELATION,
    key::STREAM,
    key::CLOCK_DOMAIN,
    key::TEMPORARY_BYTES,
    key::PERSISTENT_BYTES,
    key::PANICKED,
    key::CLEANUP,
    key::POLL,
];
/// Each of these is one text, made of the attributes in its range.
const LISTS: [(&str, u32, u32); 3] = [
    ("inputs", key::INPUT, key::INPUT),
    ("outputs", key::OUTPUT, key::ALIAS_INPUT),
    ("memory", key::MEMORY, key::BYTES_IN_USE),
];
const LISTED: Keys = Keys::of(&[key::INPUT, key::OUTPUT, key::MEMORY]);
const KERNEL_TIMES: Keys = Keys::of(&[key::KERNEL_START, key::KERNEL_END]);
/// An event with none of these, that is complete and valid, has only its step, its op type and its fields.
pub(super) const RARE: Keys =
    Keys::of(&OPTIONS).union(LISTED).union(KERNEL_TIMES).union(Keys::of(&[key::SCHEDULED, key::BUSY]));

pub(super) fn status_name(status: Status) -> &'static str {
    match status {
        Status::Open => "open",
        Status::EndClipped => "end_clipped",
        Status::StartClipped => "start_clipped",
        _ => "complete",
    }
}

fn dtype_name(number: u64) -> Option<&'static str> {
    const NAMES: [&str; 24] = [
        "", "f32", "f64", "i32", "u8", "i16", "i8", "string", "c64", "i64", "bool", "", "", "", "bf16", "", "", "u16",
        "c128", "f16", "", "", "u32", "u64",
    ];
    NAMES.get(usize::try_from(number).ok()?).copied().filter(|name| !name.is_empty())
}

fn push_value(text: &mut String, value: Value<'_>) {
    fn push_list<T: itoa::Integer + Copy>(text: &mut String, items: &[T]) {
        text.push('[');
        for (index, &item) in items.iter().enumerate() {
            text.push_str(if index == 0 { "" } else { ", " });
            text.push_str(itoa::Buffer::new().format(item));
        }
        text.push(']');
    }
    match value {
        Value::Text(value) => text.push_str(value),
        Value::Uint(value) => text.push_str(itoa::Buffer::new().format(value)),
        Value::Ints(items) => push_list(text, items),
        Value::Uints(items) => push_list(text, items),
        _ => drop(write!(text, "{value}")),
    }
}

/// The details of one event.
#[derive(Clone, Copy, Default)]
pub(super) struct Details<'a> {
    pub(super) event: Option<Event<'a>>,
    pub(super) extra: &'a [(&'static str, Detail<'a>)],
}

impl<'a> Details<'a> {
    pub(super) fn of(event: Event<'a>) -> Self {
        Self { event: Some(event), extra: &[] }
    }

    pub(super) fn only(extra: &'a [(&'static str, Detail<'a>)]) -> Self {
        Self { extra, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn for_each(&self, mut take: impl FnMut(Key<'_>, Detail<'_>)) {
        let own = |text| Key { text, is_shadowed: false };
        let Some(event) = &self.event else {
            return self.extra.iter().for_each(|&(name, value)| take(own(name), value));
        };
        let (step, op_type) = (event.step_id(), Label::op_type_of(event));
        if let Some(id) = step {
            take(Key::STEP, Detail::Id(id));
        }
        if let Some(op_type) = op_type {
            take(Key::OP_TYPE, Detail::Label(op_type));
        }
        let mut taken = Vec::new();
        if event.keys().intersects(RARE)
            || event.flags().intersects(Flags::INCOMPLETE | Flags::INVALID)
            || event.annotation().is_some()
            || !self.extra.is_empty()
        {
            self.rare(event, &mut |name, value| {
                if event.flags().contains(Flags::HAS_FIELDS) {
                    taken.push(name);
                }
                take(own(name), value);
            });
        }
        if event.flags().contains(Flags::HAS_FIELDS) {
            for_each_field(event, |text, value| {
                let key = Key::of_field(event, text);
                take(Key { is_shadowed: key.is_shadowed || taken.contains(&text), ..key }, Detail::Value(value));
            });
        }
    }

    #[inline(never)]
    fn rare(&self, event: &Event<'_>, take: &mut dyn FnMut(&'static str, Detail<'_>)) {
        let number = |value| Detail::Value(Value::Uint(value));
        for key in OPTIONS.into_iter().filter(|&key| event.keys().contains(key)) {
            if let Some((name, value)) = key::name(key).zip(event.attribute(key)) {
                take(name, Detail::Value(value));
            }
        }
        for (name, first, last) in LISTS.into_iter().filter(|&(_, first, _)| event.keys().contains(first)) {
            take(name, Detail::Value(Value::Text(&list(event, first, last))));
        }
        if let Some(span) = event.as_span() {
            if span.status() != Status::Complete {
                take("status", Detail::Value(Value::Text(status_name(span.status()))));
            }
            if let Some(scheduled_ns) = span.scheduled_ns() {
                take("queued_ns", number(span.start_ns().saturating_sub(scheduled_ns)));
            }
            if let Some(busy_ns) = span.busy_ns() {
                take("busy_ns", number(busy_ns));
            }
            if span.keys().intersects(KERNEL_TIMES) {
                let (start_ns, end_ns) = span.kernel_ns();
                take("kernel_ns", number(end_ns - start_ns));
            }
            if let Some(own_ns) = span.clock_domain().and_then(|_| span.attribute(key::START)?.as_u64()) {
                take("own_start_ns", Detail::Id(own_ns));
            }
        }
        if let Some((_, tag)) = event.annotation() {
            take("annotation", Detail::Value(Value::Text(tag)));
        }
        if event.is_invalid() {
            take("invalid", Detail::Value(Value::Bool(true)));
        }
        self.extra.iter().for_each(|&(name, value)| take(name, value));
    }
}

/// Such as `0 f32 [64, 10] requested_bytes=2560; 1 i64 []`.
fn list(event: &Event<'_>, first: u32, last: u32) -> String {
    let mut text = String::with_capacity(128);
    for (key, value) in event.attributes().filter(|(key, _)| (first..=last).contains(key)) {
        match key {
            _ if key == first => text.push_str(if text.is_empty() { "" } else { "; " }),
            key::DTYPE | key::SHAPE => text.push(' '),
            _ => text.extend([" ", key::name(key).unwrap_or(""), "="]),
        }
        let dtype = value.as_u64().filter(|_| key == key::DTYPE).and_then(dtype_name);
        push_value(&mut text, dtype.map_or(value, Value::Text));
    }
    text
}

/// Gives `take` the last value of each of the caller's fields.
#[inline(always)]
pub(super) fn for_each_field<'a>(event: &Event<'a>, mut take: impl FnMut(&'a str, Value<'a>)) {
    const FEW: usize = 16;
    if !event.flags().contains(Flags::MAY_REPEAT_FIELD) {
        return event.fields().for_each(|(name, value)| take(name, value));
    }
    let (mut fields, mut places) = (smallvec::SmallVec::<[(&str, Value<'_>); FEW]>::new(), FxHashMap::default());
    for (name, value) in event.fields() {
        let among_first = fields.iter().take(FEW).position(|(known, _)| *known == name);
        let place = among_first.or_else(|| (fields.len() >= FEW).then(|| *places.entry(name).or_insert(fields.len())));
        match place.and_then(|place| fields.get_mut(place)) {
            Some(field) => field.1 = value,
            None => fields.push((name, value)),
        }
    }
    fields.iter().for_each(|&(name, value)| take(name, value));
}
