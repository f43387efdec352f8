//! Giving paired events their rows, flags and keys, and the times that their callers gave.

use std::ops::Range;

use rustc_hash::FxHashMap;
use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::record::{Head, MAX_BODY_WORDS, kind};
use steptrace_format::{Category, EventKind, key};

use super::rows::{Class, RowKey};
use super::{Batch, Columns, Flags, Keys, RowId};
use crate::event::Event;
use crate::names::{self, Site};
use crate::process::Process;

/// Stands for the index of a text that is in the event, and not in the name table. Indexes have 21 bits.
const INLINE: u32 = (1 << 24) - 1;
const MOST_REMEMBERED_NAMES: usize = 1 << 17;
/// So many events are described by their sites, and then again by their attributes. A word has a bit for each.
const GROUP: usize = 64;
const KIND_AND_LENGTH: u64 = Head::new(0xf, MAX_BODY_WORDS, 0, 0).0;

/// What the spans of a call site are, unless their own attributes say otherwise.
#[derive(Clone, Copy)]
struct Usual {
    /// [`RowId::NONE`] until a span has had it, and for ever if the site has no name or repeats a field's.
    row: RowId,
    kind: EventKind,
    category: Category,
    keys: Keys,
}

/// Describes the batches of one process.
pub(super) struct Describer {
    /// By the index of a site.
    sites: Vec<Usual>,
    /// By the indexes of a name and of an op type, and a class, for the rows that `sites` does not give.
    rows: FxHashMap<u64, RowId>,
    /// How many events have used a name or a site that the table lacks.
    pub(super) nameless: u64,
}

impl Describer {
    pub(super) fn new(process: &Process) -> Self {
        let usual = |&Site { kind, category, keys, .. }| Usual { row: RowId::NONE, kind, category, keys };
        Self { sites: process.names.sites().iter().map(usual).collect(), rows: FxHashMap::default(), nameless: 0 }
    }

    pub(super) fn describe(&mut self, batch: &mut Batch<'_>) {
        for first in (0..batch.len).step_by(GROUP) {
            let mut special = self.describe_by_sites(batch, first..batch.len.min(first + GROUP));
            while special != 0 {
                self.describe_by_attributes(batch, first + special.trailing_zeros() as usize);
                special &= special - 1;
            }
        }
    }

    /// Returns a bit for each event that has more than its site and the fields of its macro call.
    #[inline(never)]
    fn describe_by_sites(&self, batch: &mut Batch<'_>, group: Range<usize>) -> u64 {
        let (names, words, sites) = (&batch.process.names, &batch.words[..], &self.sites[..]);
        let Columns { places, rows, kinds, categories, keys, flags, .. } = &mut batch.columns;
        let (places, rows, keys) = (&places[group.clone()], &mut rows[group.clone()], &mut keys[group.clone()]);
        let (kinds, categories, mut special) = (&mut kinds[group.clone()], &mut categories[group.clone()], 0u64);
        // A branch on each event would be a guess.
        for at in (0..places.len()).rev() {
            let head = Head(words[places[at].head as usize]);
            let usual = &sites[names.site_index(head.subject())];
            (rows[at], kinds[at], categories[at], keys[at]) = (usual.row, usual.kind, usual.category, usual.keys);
            special = special << 1
                | u64::from((head.0 & KIND_AND_LENGTH != u64::from(kind::BEGIN)) | (usual.row == RowId::NONE));
        }
        let (flags, mut rest) = (&mut flags[group], special);
        while rest != 0 {
            let at = rest.trailing_zeros() as usize;
            let record = &words[places[at].head as usize..][..=places[at].attribute_words as usize];
            if Head(record[0]).kind() == kind::BEGIN && rows[at] != RowId::NONE && are_fields_of_the_call(&record[1..])
            {
                flags[at] |= Flags::HAS_FIELDS;
                special ^= 1 << at;
            }
            rest &= rest - 1;
        }
        special
    }

    /// It reads only the first word of each attribute, but for the few that change what an event is.
    #[inline(always)]
    fn describe_by_attributes(&mut self, batch: &mut Batch<'_>, at: usize) {
        const UNUSUAL: Keys = Keys::of(&[key::CATEGORY, key::START, key::END, key::BYTES]);
        const OF_THE_ROW: Keys = Keys::of(&[key::NAME, key::OP_TYPE, key::CATEGORY]);
        let (event, names) = (Event::new(batch, at), &batch.process.names);
        let (head, mut attributes, mut flags) = (event.head(), Attributes(event.own_attributes()), event.flags());
        let site = names.site_index(head.subject());
        let (of_site, mut keys, mut last_field) = (&names.sites()[site], Keys::default(), 0);
        let (mut name, mut op_type) = (of_site.name, of_site.op_type);
        while let Some((key, text)) = attributes.skim() {
            if key >= key::SITE_FIELD {
                if key <= last_field || key >= key::NAMED_FIELD || of_site.repeats_a_field {
                    flags |= Flags::MAY_REPEAT_FIELD;
                }
                (flags, last_field) = (flags | Flags::HAS_FIELDS, key);
                continue;
            }
            keys = keys.union(Keys::of(&[key]));
            match key {
                key::NAME => name = text.map_or(INLINE, |id| names.text_index(id)),
                key::OP_TYPE => op_type = text.map_or(INLINE, |id| names.text_index(id)),
                _ => flags |= Flags::HAS_OPTIONS,
            }
        }
        let is_point = head.kind() == kind::POINT;
        batch.columns.flags[at] = if is_point { flags | Flags::POINT } else { flags };
        batch.columns.keys[at] = of_site.keys.union(keys);
        if keys.intersects(UNUSUAL) {
            apply_attributes(batch, at);
        }
        let has_own_row = is_point || keys.intersects(OF_THE_ROW);
        if has_own_row || batch.columns.rows[at] == RowId::NONE {
            let class = Class { kind: of_site.kind, category: batch.columns.categories[at], is_point };
            batch.columns.rows[at] = self.row(Event::new(batch, at), name, op_type, class);
            self.nameless += u64::from(name == 0 && !flags.contains(Flags::START_CLIPPED));
            if !has_own_row && name != 0 && !of_site.repeats_a_field {
                self.sites[site].row = batch.columns.rows[at];
            }
        }
    }

    /// The row of an event whose texts have these indexes.
    #[inline(always)]
    fn row(&mut self, event: Event<'_>, name: u32, op_type: u32, class: Class) -> RowId {
        let class_bits = (class.kind as u64) << 9 | (class.category as u64) << 1 | u64::from(class.is_point);
        let indexes = class_bits << 48 | u64::from(op_type) << 24 | u64::from(name);
        let is_in_table = name != INLINE && op_type != INLINE;
        self.rows.get(&indexes).copied().unwrap_or_else(|| self.look_up(event, class, is_in_table.then_some(indexes)))
    }

    #[inline(never)]
    fn look_up(&mut self, event: Event<'_>, class: Class, indexes: Option<u64>) -> RowId {
        let key = RowKey { name: Some(event.stored_name()), op_type: event.stored_op_type(), class };
        let row = event.batch.table.id(key);
        if self.rows.len() == MOST_REMEMBERED_NAMES {
            self.rows.clear();
        }
        self.rows.extend(indexes.map(|indexes| (indexes, row)));
        row
    }
}

/// Whether there are fields and nothing else, in the order in which a macro call gives them.
#[inline(always)]
fn are_fields_of_the_call(attributes: &[u64]) -> bool {
    let (mut attributes, mut least) = (Attributes(attributes), key::SITE_FIELD);
    while let Some((key, _)) = attributes.skim() {
        if !(least..key::NAMED_FIELD).contains(&key) {
            return false;
        }
        least = key + 1;
    }
    least > key::SITE_FIELD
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
