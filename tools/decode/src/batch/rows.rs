//! The rows of a run: a number for each name with its op type, kind and category.

use std::hash::BuildHasher;
use std::sync::{PoisonError, RwLock};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use steptrace_format::{Category, EventKind};

/// Names can be made from data, without end. This is room for about 250,000 short ones.
const MOST_BYTES: usize = 24 << 20;
/// What a row takes besides its texts.
const ROW_BYTES: usize = 80;

/// Stands for a [`Row`] in all the processes and scans of one [`Run`](crate::Run).
///
/// Rows are numbered from 0 as they are first seen, which can differ each time that a run is read. So
/// index arrays with ids, and sort by rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowId(u32);

impl RowId {
    pub(super) const NONE: Self = Self(u32::MAX);

    /// Its number.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What events are added up by. All the events that have these in common have one row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row {
    /// The events' name. Once a run has about 250,000 rows, further names share one that has neither a
    /// name nor an op type. The events still know theirs.
    pub name: Option<Box<str>>,
    /// The op type of activities.
    pub op_type: Option<Box<str>>,
    /// Which macro recorded them.
    pub kind: EventKind,
    /// Their category.
    pub category: Category,
    /// Whether they are points.
    pub is_point: bool,
}

/// A row that borrows its texts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RowKey<'a> {
    pub(super) name: Option<&'a str>,
    pub(super) op_type: Option<&'a str>,
    pub(super) class: Class,
}

/// What a row has besides its texts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub(super) kind: EventKind,
    pub(super) category: Category,
    pub(super) is_point: bool,
}

#[derive(Default)]
struct Lookup {
    ids: HashTable<RowId>,
    bytes: usize,
}

/// It only grows, so that a row can be read with no lock.
#[derive(Default)]
pub(crate) struct RowTable {
    rows: boxcar::Vec<Row>,
    lookup: RwLock<Lookup>,
}

impl RowTable {
    #[inline]
    pub(crate) fn get(&self, id: RowId) -> &Row {
        &self.rows[id.index()]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (RowId, &Row)> {
        self.rows.iter().map(|(index, row)| (RowId(index as u32), row))
    }

    fn key(&self, id: RowId) -> RowKey<'_> {
        let Row { ref name, ref op_type, kind, category, is_point } = *self.get(id);
        RowKey { name: name.as_deref(), op_type: op_type.as_deref(), class: Class { kind, category, is_point } }
    }

    /// The id of a row, or else the row that must be added for it.
    fn find<'k>(&self, lookup: &Lookup, key: RowKey<'k>) -> Result<RowId, RowKey<'k>> {
        match lookup.ids.find(FxBuildHasher.hash_one(key), |&id| self.key(id) == key) {
            Some(&id) => Ok(id),
            None if key.name.is_none() || lookup.bytes < MOST_BYTES => Err(key),
            None => self.find(lookup, RowKey { name: None, op_type: None, ..key }),
        }
    }

    pub(super) fn id(&self, key: RowKey<'_>) -> RowId {
        let known = self.find(&self.lookup.read().unwrap_or_else(PoisonError::into_inner), key);
        known.unwrap_or_else(|_| {
            let mut lookup = self.lookup.write().unwrap_or_else(PoisonError::into_inner);
            self.find(&lookup, key).unwrap_or_else(|key| self.add(&mut lookup, key))
        })
    }

    fn add(&self, lookup: &mut Lookup, key: RowKey<'_>) -> RowId {
        let RowKey { name, op_type, class: Class { kind, category, is_point } } = key;
        let row = Row { name: name.map(Box::from), op_type: op_type.map(Box::from), kind, category, is_point };
        let id = RowId(self.rows.push(row) as u32);
        lookup.bytes += ROW_BYTES + name.map_or(0, str::len) + op_type.map_or(0, str::len);
        lookup.ids.insert_unique(FxBuildHasher.hash_one(key), id, |&id| FxBuildHasher.hash_one(self.key(id)));
        id
    }
}

impl std::fmt::Debug for RowTable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} rows", self.rows.count())
    }
}
