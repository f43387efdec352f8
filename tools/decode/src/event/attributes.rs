//! Parsing an event's attributes and fields, when they are asked for.

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::key;

use super::{Event, FieldName};
use crate::names::Names;
use crate::value::Value;

fn latest(attributes: &[u64], key: u32) -> Option<Raw<'_>> {
    Attributes(attributes).filter(|attribute| attribute.key == key).last().map(|found| found.value)
}

/// The last value under a key, if that is text.
pub(crate) fn latest_text<'a>(names: &'a Names, attributes: &'a [u64], key: u32) -> Option<&'a str> {
    names.resolve(latest(attributes, key)?)
}

impl<'a> Event<'a> {
    /// Those of its record and of its amendments, without its site's.
    #[inline]
    pub(crate) fn own_attributes(&self) -> &'a [u64] {
        let place = self.place();
        &self.batch.words[place.head as usize + 1..][..place.attribute_words as usize]
    }

    /// Its name as the recording has it, without the help of its row.
    pub(crate) fn stored_name(&self) -> &'a str {
        let names = &self.process().names;
        latest_text(names, self.own_attributes(), key::NAME).unwrap_or_else(|| names.text_at(self.site().name))
    }

    /// The same for its op type.
    pub(crate) fn stored_op_type(&self) -> Option<&'a str> {
        self.text(key::OP_TYPE)
    }

    /// The latest value under a key, or else the site's.
    #[inline]
    pub(crate) fn raw(&self, key: u32) -> Option<Raw<'a>> {
        #[inline(never)]
        fn find(event: Event<'_>, key: u32) -> Option<Raw<'_>> {
            latest(event.own_attributes(), key).or_else(|| event.site().first(key))
        }
        if self.keys().contains(key) { find(*self, key) } else { None }
    }

    #[inline]
    pub(super) fn text(&self, key: u32) -> Option<&'a str> {
        self.process().names.resolve(self.raw(key)?)
    }

    #[inline]
    pub(crate) fn number(&self, key: u32) -> Option<u64> {
        self.attribute(key)?.as_u64()
    }

    /// The time of a reading of the counter, by the nearer of the event's own two.
    fn time_of(&self, ticks: u64) -> u64 {
        let ([start_anchor, end_anchor], (start_ns, end_ns)) = (self.surroundings().anchor_ticks, self.recorded_ns());
        let start = (start_anchor.wrapping_add_signed(self.head().ticks().into()), start_ns);
        let end = (end_anchor.wrapping_add_signed(self.place().end_ticks.into()), end_ns);
        let (near_ticks, near_ns) = std::cmp::min_by_key(start, end, |reading| reading.0.abs_diff(ticks));
        let ns = ticks.wrapping_sub(near_ticks) as i64 as f64 * self.process().clock_map.rate_between([start, end]);
        near_ns.saturating_add_signed(ns.round() as i64)
    }

    #[inline(always)]
    pub(super) fn resolve(&self, key: u32, value: Raw<'a>) -> Option<Value<'a>> {
        let is_time = matches!(
            key,
            key::START | key::END | key::SCHEDULED | key::KERNEL_START | key::KERNEL_END | key::ALLOCATED_AT
        );
        let given = |ns: u64| Value::Uint(self.process().correction.apply(ns));
        Some(match value {
            Raw::Uint(ns) if is_time => given(ns),
            Raw::Int(ns) if is_time => given(ns.try_into().ok()?),
            Raw::Uint(value) => Value::Uint(value),
            Raw::Int(value) => Value::Int(value),
            Raw::Float(value) => Value::Float(value),
            Raw::Bool(value) => Value::Bool(value),
            Raw::Name(_) | Raw::Text(_) => Value::Text(self.process().names.resolve(value)?),
            Raw::Ticks(ticks) => Value::Uint(self.time_of(ticks)),
            Raw::Ints(items) => Value::Ints(items),
            Raw::Uints(items) => Value::Uints(items),
            Raw::Unknown => return None,
        })
    }

    /// The latest value under one of the format's [keys](crate::key). Times are on the run's clock.
    #[inline]
    pub fn attribute(&self, key: u32) -> Option<Value<'a>> {
        self.resolve(key, self.raw(key)?)
    }

    /// Its call site's attributes and then its own, in order, under the format's [keys](crate::key).
    pub fn attributes(&self) -> impl Iterator<Item = (u32, Value<'a>)> + use<'a> {
        self.resolved(&self.site().attributes).chain(self.resolved(self.own_attributes()))
    }

    /// The attributes in `words`, which are the site's or the event's.
    #[inline]
    pub(crate) fn resolved(&self, words: &'a [u64]) -> impl Iterator<Item = (u32, Value<'a>)> + use<'a> {
        let event = *self;
        Attributes(words).filter_map(move |found| Some((found.key, event.resolve(found.key, found.value)?)))
    }

    /// The caller's fields in the order in which they were given. Where a name repeats, the last counts.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        self.numbered_fields().map(|(name, value)| (name.text, value))
    }

    /// The [fields](Self::fields), with a number for each name.
    #[inline]
    pub fn numbered_fields(&self) -> impl Iterator<Item = (FieldName<'a>, Value<'a>)> + use<'a> {
        let (event, names, mut attributes) = (*self, &self.process().names, Attributes(self.own_attributes()));
        let of_site = &self.site().field_names[..];
        // With `filter_map`, each field would cost a call.
        std::iter::from_fn(
            #[inline(always)]
            move || loop {
                let found = attributes.next()?;
                let number = match found.key {
                    ..key::SITE_FIELD => continue,
                    key::NAMED_FIELD.. => names.text_index(found.key - key::NAMED_FIELD),
                    key => of_site.get((key - key::SITE_FIELD) as usize).copied().unwrap_or(0),
                };
                if let Some(value) = event.resolve(key::SITE_FIELD, found.value) {
                    return Some((FieldName { text: names.text_at(number), number }, value));
                }
            },
        )
    }

    /// The latest value of a field.
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        self.fields().filter(|(found, _)| *found == name).last().map(|(_, value)| value)
    }
}
