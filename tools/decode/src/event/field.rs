//! Reading one field of very many events.

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::key;

use super::Event;
use crate::batch::{Flags, Keys};
use crate::run::Run;
use crate::value::Value;

/// Finds what the events of one run have under a name: the caller's field, or else one of [`Field::OPTIONS`].
#[derive(Clone, Debug)]
pub struct Field {
    /// By process, the indexes that the name has among its texts.
    indexes: Vec<Box<[u32]>>,
    option: Option<u32>,
    option_keys: Keys,
}

impl Field {
    /// The format's [keys](crate::key) that can be asked for like fields, by their names.
    pub const OPTIONS: [u32; 9] =
        [key::BYTES, key::VALUE, key::FROM, key::TO, key::GROUP, key::SEQ, key::SIZE, key::STREAM, key::POLL];

    /// The field with this name.
    pub fn new(run: &Run, name: &str) -> Self {
        let indexes = run.processes().iter().map(|process| process.names.indexes_of(name).collect()).collect();
        let option = Self::OPTIONS.into_iter().find(|&option| key::name(option) == Some(name));
        Self { indexes, option, option_keys: Keys::of(option.as_slice()) }
    }

    /// False if no event has it as a field, though some can have it as an option.
    pub(crate) fn is_named(&self) -> bool {
        self.indexes.iter().any(|indexes| !indexes.is_empty())
    }

    /// False if an event with these flags and keys does not have it.
    #[inline(always)]
    pub fn may_be_in(&self, flags: Flags, keys: Keys) -> bool {
        flags.contains(Flags::HAS_FIELDS) | keys.intersects(self.option_keys)
    }

    /// The event's own latest value for it.
    #[inline(always)]
    pub fn of<'a>(&self, event: &Event<'a>) -> Option<Value<'a>> {
        let as_field = if event.flags().contains(Flags::HAS_FIELDS) { self.as_field(event) } else { None };
        as_field.or_else(|| event.attribute(self.option?))
    }

    #[inline(always)]
    fn as_field<'a>(&self, event: &Event<'a>) -> Option<Value<'a>> {
        let (names, site) = (&event.process().names, event.site());
        let (wanted, mut rest, mut latest) =
            (self.indexes.get(event.process().index())?, Attributes(event.own_attributes()), None);
        while let (words, Some((key, _))) = (rest.0, rest.skim()) {
            let name = match key {
                ..key::SITE_FIELD => continue,
                key::NAMED_FIELD.. => names.text_index(key - key::NAMED_FIELD),
                _ => site.field_names.get((key - key::SITE_FIELD) as usize).copied().unwrap_or(0),
            };
            // The list nearly always has one index.
            if wanted.first() == Some(&name) || wanted.len() > 1 && wanted.contains(&name) {
                latest = Some(words);
                if !event.flags().contains(Flags::MAY_REPEAT_FIELD) {
                    break;
                }
            }
        }
        match Attributes(latest?).next()?.value {
            Raw::Uint(number) => Some(Value::Uint(number)),
            other => event.resolve(key::SITE_FIELD, other),
        }
    }
}
