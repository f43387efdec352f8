//! Reading one field of very many events.

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::key;

use super::Event;
use crate::batch::{Flags, Keys};
use crate::names::{Names, Site};
use crate::run::Run;
use crate::value::Value;

/// Finds what the events of one run have under a name: the caller's field, or else one of [`Field::OPTIONS`].
#[derive(Clone, Debug)]
pub struct Field {
    processes: Vec<InProcess>,
    option: Option<u32>,
    option_keys: Keys,
}

/// How one process refers to the name.
#[derive(Clone, Debug)]
struct InProcess {
    /// Those that it has among the process's texts.
    indexes: Box<[u32]>,
    /// By site, its key there, or 0. Empty if there is no such text.
    keys: Box<[u8]>,
}

impl InProcess {
    fn new(names: &Names, name: &str) -> Self {
        let indexes: Box<[u32]> = names.indexes_of(name).collect();
        let key_in = |site: &Site| {
            let place = site.field_names.iter().position(|name| indexes.contains(name))?;
            u8::try_from(key::SITE_FIELD as usize + place).ok()
        };
        let sites = if indexes.is_empty() { &[] } else { names.sites() };
        Self { keys: sites.iter().map(|site| key_in(site).unwrap_or(0)).collect(), indexes }
    }

    #[inline(always)]
    fn of<'a>(&self, event: &Event<'a>) -> Option<Value<'a>> {
        if event.flags().contains(Flags::MAY_REPEAT_FIELD) {
            return self.latest(event);
        }
        // It has only the fields that its site names.
        let wanted = *self.keys.get(event.process().names.site_index(event.head().subject()))?;
        let mut rest = Attributes(if wanted == 0 { &[] } else { event.own_attributes() });
        loop {
            let mut here = rest.clone();
            if rest.skim()?.0 == u32::from(wanted) {
                return match here.next()?.value {
                    Raw::Uint(number) => Some(Value::Uint(number)),
                    other => event.resolve(key::SITE_FIELD, other),
                };
            }
        }
    }

    #[inline(never)]
    fn latest<'a>(&self, event: &Event<'a>) -> Option<Value<'a>> {
        event.numbered_fields().filter(|(name, _)| self.indexes.contains(&name.number)).last().map(|(_, value)| value)
    }
}

impl Field {
    /// The format's [keys](crate::key) that can be asked for like fields, by their names.
    pub const OPTIONS: [u32; 9] =
        [key::BYTES, key::VALUE, key::FROM, key::TO, key::GROUP, key::SEQ, key::SIZE, key::STREAM, key::POLL];

    /// The field with this name.
    pub fn new(run: &Run, name: &str) -> Self {
        let processes = run.processes().iter().map(|process| InProcess::new(&process.names, name)).collect();
        let option = Self::OPTIONS.into_iter().find(|&option| key::name(option) == Some(name));
        Self { processes, option, option_keys: Keys::of(option.as_slice()) }
    }

    /// False if no event has it as a field, though some can have it as an option.
    pub(crate) fn is_named(&self) -> bool {
        self.processes.iter().any(|process| !process.indexes.is_empty())
    }

    /// False if an event with these flags and keys does not have it.
    #[inline(always)]
    pub fn may_be_in(&self, flags: Flags, keys: Keys) -> bool {
        flags.contains(Flags::HAS_FIELDS) | keys.intersects(self.option_keys)
    }

    /// The event's own latest value for it.
    #[inline(always)]
    pub fn of<'a>(&self, event: &Event<'a>) -> Option<Value<'a>> {
        if event.flags().contains(Flags::HAS_FIELDS)
            && let Some(value) = self.processes.get(event.process().index())?.of(event)
        {
            return Some(value);
        }
        event.attribute(self.option?)
    }
}
