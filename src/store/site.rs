//! Call sites: what all the events of one macro call, one registered op or one `CallSite` have in common.

use std::borrow::Cow;
use std::sync::atomic::AtomicU64;

use steptrace_format::attribute::Encoder;
use steptrace_format::memory::cells;
use steptrace_format::{Category, EventKind, handoff, key};

use crate::store::names;

/// The part of an event that is written once, to the name table.
#[derive(Debug)]
pub struct Site {
    /// Its entry in the name table, or 0 until it has one.
    id: AtomicU64,
    pub(crate) kind: EventKind,
    pub(crate) category: Category,
    pub(crate) level: u8,
    pub(crate) name: Option<&'static str>,
    pub(crate) op_type: Option<&'static str>,
    pub(crate) device: Option<&'static str>,
    pub(crate) field_names: Cow<'static, [&'static str]>,
    pub(crate) location: Option<(&'static str, u32)>,
}

/// A copy has no id, since it may yet be changed.
impl Clone for Site {
    fn clone(&self) -> Self {
        Self { id: AtomicU64::new(0), field_names: self.field_names.clone(), ..*self }
    }
}

impl Site {
    pub(crate) const MOST_FIELDS: usize = (key::UNNAMED_FIELD - key::SITE_FIELD) as usize;
    /// The room in its entry for all but fields and inputs, which take a word each.
    pub(crate) const OTHER_WORDS: usize = 16;

    /// Describes a site. `name` and `op_type` hold at most one text each.
    pub const fn new(
        kind: EventKind,
        category: Category,
        level: u8,
        name: &[&'static str],
        op_type: &[&'static str],
        field_names: &'static [&'static str],
        location: Option<(&'static str, u32)>,
    ) -> Self {
        let (name, op_type) = (name.first().copied(), op_type.first().copied());
        Self {
            id: AtomicU64::new(0),
            kind,
            category,
            level,
            name,
            op_type,
            device: None,
            field_names: Cow::Borrowed(field_names),
            location,
        }
    }

    /// The site's id, if it has one yet.
    #[inline(always)]
    pub(crate) fn known_id(&self) -> Option<u32> {
        Some(handoff::observe(&self.id)).filter(|&id| id != 0).map(|id| id as u32)
    }

    /// The site's id, or `None` if the name table has no room for it.
    pub(crate) fn id(&self) -> Option<u32> {
        self.known_id().or_else(|| self.register(&mut [0; Self::OTHER_WORDS + Self::MOST_FIELDS], |_| Some(())))
    }

    pub(crate) fn field_name(&self, index: usize) -> Option<&'static str> {
        self.field_names.get(index).map(|name| name.trim_start_matches("r#"))
    }

    /// Writes the site to the name table, with what `extend` adds.
    #[cold]
    pub(crate) fn register(
        &self,
        buffer: &mut [u64],
        extend: impl FnOnce(&mut Encoder<'_, std::cell::Cell<u64>>) -> Option<()>,
    ) -> Option<u32> {
        let mut out = Encoder::new(cells(buffer));
        out.uint(key::KIND, self.kind as u64)?;
        out.uint(key::CATEGORY, self.category as u64)?;
        out.uint(key::LEVEL, self.level.into())?;
        let file = self.location.map(|(file, _)| file);
        let texts =
            [(key::NAME, self.name), (key::OP_TYPE, self.op_type), (key::DEVICE, self.device), (key::FILE, file)];
        let fields = (0..self.field_names.len()).map(|index| (key::FIELD_NAME, self.field_name(index)));
        for (key, text) in texts.into_iter().chain(fields) {
            if let Some(text) = text {
                out.name(key, names::intern(text)?)?;
            }
        }
        if let Some((_, line)) = self.location {
            out.uint(key::LINE, line.into())?;
        }
        extend(&mut out)?;
        let length = out.used();
        let id = names::intern_entry(steptrace_format::names::SITE, bytemuck::cast_slice(buffer.get(..length)?))?;
        handoff::publish(&self.id, id.into());
        Some(id)
    }
}
