//! Giving paired events their rows, flags and keys, and the times that their callers gave.

use rustc_hash::FxHashMap;
use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::record::Head;
use steptrace_format::{Category, EventKind, key};

use super::rows::{Class, RowKey};
use super::{Batch, Columns, Flags, Keys, RowId};
use crate::event::Event;
use crate::names::{self, Names, Site};
use crate::process::Process;

/// Stands for the index of a text that is in the event, and not in the name table.
const INLINE: u32 = u32::MAX;
const MOST_REMEMBERED_NAMES: usize = 1 << 17;

/// What the events of a call site are, unless their own attributes say otherwise.
#[derive(Clone, Copy)]
struct Usual {
    /// [`RowId::NONE`] until a span has had it, and for ever if the site has no name.
    row: RowId,
    kind: EventKind,
    category: Category,
    repeats_a_field: bool,
    keys: Keys,
}

/// Describes the batches of one process.
pub(super) struct Describer {
    /// By the index of a site.
    sites: Vec<Usual>,
    /// By the indexes of a name and of an op type, for the rows that `sites` does not give.
    rows: FxHashMap<(u32, u32, Class), RowId>,
    /// The events of this batch that need more than their site.
    special: Vec<u32>,
    /// How many events have used a name or a site that the table lacks.
    pub(super) nameless: u64,
}

/// What an event's own attributes hold, as far as their first words tell.
#[derive(Default)]
struct Skimmed {
    keys: Keys,
    flags: Flags,
    /// The indexes of the texts.
    name: Option<u32>,
    op_type: Option<u32>,
}

#[inline(always)]
fn skim(names: &Names, mut attributes: Attributes<'_>) -> Skimmed {
    let (mut found, mut last_field) = (Skimmed::default(), 0);
    while let Some((key, text)) = attributes.skim() {
        if key >= key::SITE_FIELD {
            // A macro call gives its fields in order, and with different names.
            let is_added_later = key <= last_field || key >= key::NAMED_FIELD;
            found.flags |= if is_added_later { Flags::HAS_FIELDS | Flags::MAY_REPEAT_FIELD } else { Flags::HAS_FIELDS };
            last_field = key;
            continue;
        }
        found.keys = found.keys.union(Keys::of(&[key]));
        let index = || Some(text.map_or(INLINE, |id| names.text_index(id)));
        match key {
            key::NAME => found.name = index(),
            key::OP_TYPE => found.op_type = index(),
            _ => found.flags |= Flags::HAS_OPTIONS,
        }
    }
    found
}

impl Describer {
    pub(super) fn new(process: &Process) -> Self {
        let usual = |&Site { kind, category, repeats_a_field, keys, .. }| Usual {
            row: RowId::NONE,
            kind,
            category,
            repeats_a_field,
            keys,
        };
        let sites = process.names.sites().iter().map(usual).collect();
        Self { sites, rows: FxHashMap::default(), special: Vec::new(), nameless: 0 }
    }

    pub(super) fn describe(&mut self, batch: &mut Batch<'_>) {
        let special = self.describe_by_sites(batch);
        for index in 0..special {
            self.describe_by_attributes(batch, self.special[index] as usize);
        }
    }

    /// Returns how many events it has listed as special. It lists them without a branch, which would be a guess.
    #[inline(never)]
    fn describe_by_sites(&mut self, batch: &mut Batch<'_>) -> usize {
        let (len, names, words, sites) = (batch.len, &batch.process.names, &batch.words[..], &self.sites[..]);
        self.special.resize(self.special.len().max(len), 0);
        let Columns { places, flags, rows, kinds, categories, keys, .. } = &mut batch.columns;
        let (places, flags, rows, keys) = (&places[..len], &flags[..len], &mut rows[..len], &mut keys[..len]);
        let (kinds, categories, special) = (&mut kinds[..len], &mut categories[..len], &mut self.special[..len]);
        let mut count = 0;
        for at in 0..len {
            let usual = sites[names.site_index(Head(words[places[at].head as usize]).subject())];
            (rows[at], kinds[at], categories[at], keys[at]) = (usual.row, usual.kind, usual.category, usual.keys);
            special[count] = at as u32;
            let is_point = flags[at].contains(Flags::POINT);
            count += usize::from((places[at].attribute_words != 0) | (usual.row == RowId::NONE) | is_point);
        }
        count
    }

    #[inline(always)]
    fn describe_by_attributes(&mut self, batch: &mut Batch<'_>, at: usize) {
        const UNUSUAL: Keys = Keys::of(&[key::CATEGORY, key::START, key::END, key::BYTES]);
        let (event, names) = (Event::new(batch, at), &batch.process.names);
        let (site, own) = (names.site_index(event.head().subject()), skim(names, Attributes(event.own_attributes())));
        let (usual, mut flags) = (self.sites[site], event.flags() | own.flags);
        if usual.repeats_a_field {
            flags |= Flags::MAY_REPEAT_FIELD;
        }
        (batch.columns.flags[at], batch.columns.keys[at]) = (flags, usual.keys.union(own.keys));
        if own.keys.intersects(UNUSUAL) {
            apply_attributes(batch, at);
        }
        let has_own_row =
            flags.contains(Flags::POINT) || own.keys.intersects(Keys::of(&[key::NAME, key::OP_TYPE, key::CATEGORY]));
        if !has_own_row && usual.row != RowId::NONE {
            batch.columns.rows[at] = usual.row;
        } else {
            let Site { name, op_type, .. } = names.sites()[site];
            let row = self.row(Event::new(batch, at), own.name.unwrap_or(name), own.op_type.unwrap_or(op_type));
            batch.columns.rows[at] = row;
            if !has_own_row && name != 0 {
                self.sites[site].row = row;
            }
        }
    }

    /// The row of an event whose texts have these indexes.
    #[inline]
    fn row(&mut self, event: Event<'_>, name: u32, op_type: u32) -> RowId {
        let flags = event.flags();
        let class = Class { kind: event.kind(), category: event.category(), is_point: flags.contains(Flags::POINT) };
        self.nameless += u64::from(name == 0 && !flags.contains(Flags::START_CLIPPED));
        self.rows.get(&(name, op_type, class)).copied().unwrap_or_else(|| self.look_up(event, (name, op_type, class)))
    }

    #[inline(never)]
    fn look_up(&mut self, event: Event<'_>, indexes @ (name, op_type, class): (u32, u32, Class)) -> RowId {
        let key = RowKey { name: Some(event.stored_name()), op_type: event.stored_op_type(), class };
        let row = event.batch.table.id(key);
        if self.rows.len() == MOST_REMEMBERED_NAMES {
            self.rows.clear();
        }
        if name != INLINE && op_type != INLINE {
            self.rows.insert(indexes, row);
        }
        row
    }
}

/// Applies the attributes that change an event's category, its times or its validity.
#[inline(never)]
fn apply_attributes(batch: &mut Batch<'_>, at: usize) {
    let event = Event::new(batch, at);
    let (mut category, mut flags) = (event.category(), event.flags());
    for attribute in Attributes(event.own_attributes()) {
        match (attribute.key, attribute.value) {
            (key::CATEGORY, Raw::Uint(number)) => category = names::category(number),
            (key::START | key::END, _) => flags |= Flags::GIVEN_TIMES,
            (key::BYTES, Raw::Int(..0)) => flags |= Flags::INVALID,
            _ => {}
        }
    }
    if flags.contains(Flags::GIVEN_TIMES) {
        let start_ns = event.number(key::START).unwrap_or(event.start_ns());
        let given_end_ns = || event.number(key::END).unwrap_or(event.end_ns());
        let end_ns = if flags.contains(Flags::POINT) { start_ns } else { given_end_ns() };
        let is_negative = |key| matches!(event.raw(key), Some(Raw::Int(..0)));
        let is_refused = is_negative(key::START) || is_negative(key::END) || end_ns < start_ns;
        flags |= if is_refused { Flags::INVALID } else { Flags::empty() };
        batch.set_times(at, start_ns, if is_refused { start_ns } else { end_ns });
    }
    (batch.columns.categories[at], batch.columns.flags[at]) = (category, flags);
}
