//! The events that decoding yields.

mod build;
mod parts;
mod span;

pub use parts::{Collective, Sink, SpanId, StepRef, Thread, Transfer};
pub use span::{Point, Span, Status};
use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::layout::{StepState, ThreadState};
use steptrace_format::{Category, EventKind, key};

use crate::names::{self, Site, Text, key_bit};
use crate::process::Process;
use crate::value::Value;

/// What spans and points have in common. Times are Unix nanoseconds on the run's clock.
#[derive(Clone, Debug)]
pub struct Event<'a> {
    pub(crate) process: &'a Process,
    pub(crate) site: &'a Site,
    pub(crate) attributes: &'a [u64],
    pub(crate) thread: &'a ThreadState,
    pub(crate) step: &'a StepState,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    /// The recorded start and end, as ticks and as times.
    pub(crate) readings: [(u64, u64); 2],
    pub(crate) parent: Option<(SpanId, u64)>,
    pub(crate) annotation: Option<(SpanId, &'a str)>,
    /// The [`key_bit`] of each of its attributes and its site's.
    keys: u64,
    name: u32,
    op_type: u32,
    category: Category,
    marks: u8,
}

const GIVEN_TIMES: u8 = 1;
const INVALID: u8 = 2;
const INLINE_TEXT: u8 = 4;
/// It has fields that its macro call did not give, so a name can repeat.
const LATER_FIELDS: u8 = 8;
const OPTIONS: u8 = 16;
/// Its attributes can change its times, its category or its validity.
const UNUSUAL: u8 = 32;

impl<'a> Event<'a> {
    /// Whether the name table lacks the event's site or name.
    #[inline(always)]
    pub(crate) fn is_nameless(&self) -> bool {
        self.name == 0 && self.marks & INLINE_TEXT == 0
    }

    /// The latest value under a key, or else the site's.
    #[inline(always)]
    fn raw(&self, key: u32) -> Option<Raw<'a>> {
        #[inline(never)]
        fn find<'a>(own: &'a [u64], site: &'a Site, key: u32) -> Option<Raw<'a>> {
            let last = Attributes(own).filter(|attribute| attribute.key == key).last();
            last.map(|found| found.value).or_else(|| site.first(key))
        }
        if self.has_any_of(&[key]) { find(self.attributes, self.site, key) } else { None }
    }

    /// False if it has no attribute under any of these keys of the format. It takes one test.
    #[doc(hidden)]
    #[inline(always)]
    pub fn has_any_of(&self, keys: &[u32]) -> bool {
        self.keys & keys.iter().fold(0, |bits, &key| bits | key_bit(key)) != 0
    }

    fn resolve(&self, key: u32, value: Raw<'a>) -> Option<Value<'a>> {
        let is_time = matches!(
            key,
            key::START | key::END | key::SCHEDULED | key::KERNEL_START | key::KERNEL_END | key::ALLOCATED_AT
        );
        let given = |ns: u64| Value::Uint(self.process.correction.apply(ns));
        Some(match value {
            Raw::Uint(ns) if is_time => given(ns),
            Raw::Int(ns) if is_time => given(ns.try_into().ok()?),
            Raw::Uint(value) => Value::Uint(value),
            Raw::Int(value) => Value::Int(value),
            Raw::Float(value) => Value::Float(value),
            Raw::Bool(value) => Value::Bool(value),
            Raw::Name(_) | Raw::Text(_) => Value::Text(self.process.names.resolve(value)?),
            Raw::Ticks(ticks) => {
                let (near_ticks, near_ns) =
                    self.readings.into_iter().min_by_key(|reading| reading.0.abs_diff(ticks))?;
                let ns =
                    ticks.wrapping_sub(near_ticks) as i64 as f64 * self.process.timeline.rate_between(self.readings);
                Value::Uint(near_ns.saturating_add_signed(ns.round() as i64))
            }
            Raw::Ints(items) => Value::Ints(items),
            Raw::Uints(items) => Value::Uints(items),
            Raw::Unknown => return None,
        })
    }

    /// The latest value under one of the format's keys. Times are on the run's clock.
    #[doc(hidden)]
    #[inline]
    pub fn attribute(&self, key: u32) -> Option<Value<'a>> {
        self.resolve(key, self.raw(key)?)
    }

    /// The site's attributes and then the event's, in order, under the format's keys.
    #[doc(hidden)]
    pub fn attributes(&self) -> impl Iterator<Item = (u32, Value<'a>)> {
        self.resolved(&self.site.attributes).chain(self.resolved(self.attributes))
    }

    /// The attributes in `words`, which are the site's or the event's.
    #[inline]
    pub(crate) fn resolved(&self, words: &'a [u64]) -> impl Iterator<Item = (u32, Value<'a>)> {
        Attributes(words).filter_map(|attribute| Some((attribute.key, self.resolve(attribute.key, attribute.value)?)))
    }

    /// A bit for each key below 63 that it or its site has, so that one test rules out many lookups.
    #[doc(hidden)]
    #[inline]
    pub fn keys(&self) -> u64 {
        self.keys
    }

    #[inline(always)]
    fn text(&self, key: u32) -> Option<&'a str> {
        self.process.names.resolve(self.raw(key)?)
    }

    #[inline]
    fn number(&self, key: u32) -> Option<u64> {
        self.attribute(key)?.as_u64()
    }

    #[inline(always)]
    fn indexed(&self, index: u32, key: u32) -> Option<Text<'a>> {
        match index {
            0 if self.marks & INLINE_TEXT == 0 => None,
            0 => self.text(key).map(|text| Text { text, index }),
            _ => Some(self.text_at(index)),
        }
    }

    /// The process that recorded it.
    #[inline]
    pub fn process(&self) -> &'a Process {
        self.process
    }

    /// Which macro recorded it.
    #[inline]
    pub fn kind(&self) -> EventKind {
        self.site.kind
    }

    /// Its name. One that was cut ends in `…`.
    #[inline]
    pub fn name(&self) -> &'a str {
        self.indexed_name().text
    }

    /// Its name, with a key to aggregate by.
    #[doc(hidden)]
    #[inline(always)]
    pub fn indexed_name(&self) -> Text<'a> {
        self.indexed(self.name, key::NAME).unwrap_or(Text { text: names::UNKNOWN, index: 0 })
    }

    /// The indexes of its name and of its op type, or 0 for none, if both texts are in the table.
    #[doc(hidden)]
    #[inline(always)]
    pub fn indexes(&self) -> Option<(u32, u32)> {
        (self.name != 0 && self.marks & INLINE_TEXT == 0).then_some((self.name, self.op_type))
    }

    /// An activity's op type.
    #[inline]
    pub fn op_type(&self) -> Option<&'a str> {
        self.indexed_op_type().map(|op_type| op_type.text)
    }

    /// An activity's op type, with a key to aggregate by.
    #[doc(hidden)]
    #[inline(always)]
    pub fn indexed_op_type(&self) -> Option<Text<'a>> {
        self.indexed(self.op_type, key::OP_TYPE)
    }

    /// Its category. One from a later version is `User`.
    #[inline]
    pub fn category(&self) -> Category {
        self.category
    }

    /// Its level.
    pub fn level(&self) -> u8 {
        self.number(key::LEVEL).map_or(self.site.level, |level| level as u8)
    }

    /// The thread that recorded it. For a span, the one that began it.
    #[inline]
    pub fn thread(&self) -> Thread<'a> {
        let ThreadState { serial, os_id, name, .. } = *self.thread;
        Thread { serial, os_id, name: self.process.names.text(name).unwrap_or("") }
    }

    /// The serial of that thread, which is cheaper to get.
    #[doc(hidden)]
    #[inline]
    pub fn thread_serial(&self) -> u32 {
        self.thread.serial
    }

    /// The step that it is in. A step's own span is in it.
    #[inline]
    pub fn step(&self) -> Option<StepRef<'a>> {
        let StepState { id, serial, session, level } = *self.step;
        (serial != 0).then(|| StepRef {
            id,
            serial: (serial != StepState::BY_ID).then_some(serial),
            session: self.process.names.text(session),
            level: level.checked_sub(1).map(|level| level as u8),
        })
    }

    /// The id of that step, which is cheaper to get.
    #[inline]
    pub fn step_id(&self) -> Option<u64> {
        (self.step.serial != 0).then_some(self.step.id)
    }

    /// Its own device, or else its thread's, or else its process's.
    pub fn device(&self) -> &'a str {
        let of_thread = || self.process.names.text(self.thread.device);
        self.text(key::DEVICE).or_else(of_thread).unwrap_or(self.process.default_device())
    }

    /// The source file and line of its macro.
    pub fn location(&self) -> Option<(&'a str, u64)> {
        Some((self.text(key::FILE)?, self.number(key::LINE)?))
    }

    /// The innermost span that was open on the thread when this event began.
    #[inline]
    pub fn parent(&self) -> Option<SpanId> {
        self.parent.map(|(id, _)| id)
    }

    /// When that span began.
    #[doc(hidden)]
    #[inline]
    pub fn parent_start_ns(&self) -> Option<u64> {
        self.parent.map(|(_, start_ns)| start_ns)
    }

    /// For a launch or an annotation: the innermost annotation, which can be the event itself, and
    /// the names of all the open ones joined with `::`.
    pub fn annotation(&self) -> Option<(SpanId, &'a str)> {
        self.annotation
    }

    /// The caller's fields in the order in which they were given. Where a name repeats, the last counts.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let (names, mut rest) = (&self.process.names, Attributes(self.attributes));
        std::iter::from_fn(move || self.next_field(&mut rest)).map(|(index, value)| (names.text_at(index), value))
    }

    /// The index of the next field's name, and its value.
    #[inline(always)]
    fn next_field(&self, rest: &mut Attributes<'a>) -> Option<(u32, Value<'a>)> {
        loop {
            let attribute = rest.next()?;
            let index = match attribute.key {
                ..key::SITE_FIELD => continue,
                key::NAMED_FIELD.. => self.process.names.text_index(attribute.key - key::NAMED_FIELD),
                key => self.site.field_names.get((key - key::SITE_FIELD) as usize).copied().unwrap_or(0),
            };
            let value = match attribute.value {
                Raw::Uint(value) => Some(Value::Uint(value)),
                Raw::Int(value) => Some(Value::Int(value)),
                value => self.resolve(attribute.key, value),
            };
            if let Some(value) = value {
                return Some((index, value));
            }
        }
    }

    /// Gives `take` each field with the index of its name. Stops and returns false if a name might repeat.
    #[doc(hidden)]
    #[inline(always)]
    pub fn all_distinct_fields(&self, mut take: impl FnMut(u32, Value<'a>)) -> bool {
        let mut rest = Attributes(self.attributes);
        if self.marks & LATER_FIELDS != 0 || self.site.repeats_a_field {
            return false;
        }
        while let Some((index, value)) = self.next_field(&mut rest) {
            if index == 0 {
                return false;
            }
            take(index, value);
        }
        true
    }

    /// The text of one of its indexes.
    #[doc(hidden)]
    #[inline(always)]
    pub fn text_at(&self, index: u32) -> Text<'a> {
        Text { text: self.process.names.text_at(index), index }
    }

    /// The latest value of a field.
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        self.fields().filter(|(found, _)| *found == name).last().map(|(_, value)| value)
    }

    /// Whether the event has nothing but what its site gives.
    #[doc(hidden)]
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.attributes.is_empty()
    }

    /// Whether it has attributes of its own, other than its name, its op type and its fields.
    #[inline(always)]
    pub(crate) fn has_options(&self) -> bool {
        self.marks & OPTIONS != 0
    }

    /// Whether one of its texts or lists was cut to fit, or its last fields were lost with its block.
    pub fn is_cut(&self) -> bool {
        let is_marked = |value| self.process.names.resolve(value).is_some_and(is_cut_name);
        fn is_cut_name(text: &str) -> bool {
            text.len() + 4 > steptrace_format::text::MAX_TEXT_BYTES && text.ends_with(steptrace_format::text::CUT_MARK)
        }
        is_cut_name(self.name())
            || Attributes(self.attributes).any(|attribute| attribute.cut || is_marked(attribute.value))
    }

    /// Whether its times are the caller's own, so that it need not nest with its thread's other spans.
    #[inline]
    pub fn has_given_times(&self) -> bool {
        self.marks & GIVEN_TIMES != 0
    }

    /// Whether the caller gave a negative size or time, or an end before the start. The size is then
    /// unknown, or the duration is 0.
    #[inline]
    pub fn is_invalid(&self) -> bool {
        self.marks & INVALID != 0
    }

    /// The size of a transfer or a collective.
    pub fn bytes(&self) -> Option<u64> {
        self.number(key::BYTES)
    }

    /// Its facts, if it is either side of a transfer. Its name is the tensor's.
    pub fn transfer(&self) -> Option<Transfer<'a>> {
        matches!(self.kind(), EventKind::Transfer | EventKind::Sent).then(|| Transfer {
            from: self.text(key::FROM).unwrap_or(""),
            to: self.text(key::TO).unwrap_or(""),
            id: self.attribute(key::ID),
            method: self.text(key::METHOD).unwrap_or("RecvTensor"),
            details: self.text(key::DETAILS).unwrap_or(""),
        })
    }

    /// Its facts, if it is a collective.
    pub fn collective(&self) -> Option<Collective<'a>> {
        (self.kind() == EventKind::Collective).then(|| Collective {
            group: self.text(key::GROUP).unwrap_or(""),
            seq: self.number(key::SEQ).unwrap_or(0),
            size: self.number(key::SIZE),
            rank: self.number(key::RANK).or(self.process.description().given_rank()),
        })
    }

    fn numbers(&self, key: u32) -> impl Iterator<Item = u64> {
        Attributes(self.attributes).filter_map(move |found| match found.value {
            Raw::Uint(number) if found.key == key => Some(number),
            _ => None,
        })
    }

    /// The flows that start at it. Their ids are unique within the process.
    pub fn flows_out(&self) -> impl Iterator<Item = u64> {
        self.numbers(key::FLOW_OUT)
    }

    /// The flows that it follows.
    pub fn flows_in(&self) -> impl Iterator<Item = u64> {
        self.numbers(key::FLOW_IN)
    }

    /// When it was ready to run: the caller's time, or that of the flow that it began with.
    pub fn scheduled_ns(&self) -> Option<u64> {
        self.number(key::SCHEDULED)
    }

    /// The id that joins device work to its launch, within the process.
    pub fn correlation(&self) -> Option<u64> {
        self.number(key::CORRELATION)
    }
}
