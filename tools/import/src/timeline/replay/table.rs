//! The timeline's texts, and the sites of its items, as one recording numbers them.

use rustc_hash::FxHashMap;
use steptrace_format::attribute::{Attribute, Raw};
use steptrace_format::{Category, EventKind, key};
use steptrace_write::{Recording, Site, SiteId, Value};

use crate::timeline::texts::Texts;
use crate::timeline::{Item, TextId};

/// These take 3 MiB of the name table. Later items carry their names themselves.
const MOST_SITES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Table {
    /// By the timeline's id. 0 until it is needed.
    texts: Vec<u32>,
    sites: FxHashMap<(TextId, TextId, EventKind, Category), SiteId>,
}

impl Table {
    #[inline]
    pub(super) fn text(&mut self, recording: &Recording, texts: &Texts, id: TextId) -> u32 {
        match self.texts.get(id as usize) {
            Some(&known) if known != 0 || id == 0 => known,
            _ if id == 0 => 0,
            _ => {
                self.texts.resize(self.texts.len().max(id as usize + 1), 0);
                self.texts[id as usize] = recording.intern(texts.get(id));
                self.texts[id as usize]
            }
        }
    }

    /// Adds to `attributes` what the site has no room for.
    pub(super) fn site(
        &mut self,
        recording: &Recording,
        texts: &Texts,
        item: &Item,
        attributes: &mut Vec<(u32, Value<'_>)>,
    ) -> SiteId {
        let Item { mut name, mut op_type, kind, category, .. } = *item;
        if let Some(&site) = self.sites.get(&(name, op_type, kind, category)) {
            return site;
        }
        if self.sites.len() >= MOST_SITES {
            for (key, id) in [(key::NAME, std::mem::take(&mut name)), (key::OP_TYPE, std::mem::take(&mut op_type))] {
                attributes.extend((id != 0).then(|| (key, Value::Name(self.text(recording, texts, id)))));
            }
        }
        *self.sites.entry((name, op_type, kind, category)).or_insert_with(|| {
            let site =
                if name == 0 { Site::unnamed(kind) } else { Site::new(kind, texts.get(name)) }.category(category);
            recording.site(if op_type == 0 { site } else { site.op_type(texts.get(op_type)) })
        })
    }

    /// `shift_ns` is added to times.
    #[inline]
    pub(super) fn attribute<'a>(
        &mut self,
        recording: &Recording,
        texts: &Texts,
        shift_ns: i64,
        Attribute { key, value, .. }: Attribute<'a>,
    ) -> Option<(u32, Value<'a>)> {
        let value = match value {
            // Readers give a time in the file's terms as ticks.
            Raw::Ticks(at_ns) => Value::Unix((at_ns as i64).saturating_add(shift_ns).max(0) as u64),
            Raw::Uint(number) => Value::Uint(number),
            Raw::Int(number) => Value::Int(number),
            Raw::Float(number) => Value::Float(number),
            Raw::Bool(truth) => Value::Bool(truth),
            Raw::Name(id) => Value::Name(self.text(recording, texts, id)),
            Raw::Text(bytes) => Value::Inline(str::from_utf8(bytes).ok()?),
            Raw::Ints(items) => Value::Ints(items),
            Raw::Uints(items) => Value::Uints(items),
            Raw::Unknown => return None,
        };
        let field = key.checked_sub(key::NAMED_FIELD).map(|id| key::NAMED_FIELD + self.text(recording, texts, id));
        Some((field.unwrap_or(key), value))
    }
}
