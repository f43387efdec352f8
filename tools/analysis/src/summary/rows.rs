//! The statistics of each name.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use steptrace_decode::{Category, Event, EventKind, Span, Status};

use crate::distribution::Distribution;

/// Further names share one row for each kind, category and op type.
pub const MOST_NAMES: usize = 10_000;
/// Past this many such shared rows, their op types are not told apart either.
const MOST_SHARED_ROWS: usize = 1_000;
const OTHER_OP_TYPES: &str = "(other op types)";
const CACHE_SETS: usize = 1 << 16;
/// Durations are added this many at a time, so that the cache misses in their histograms overlap.
const BATCH: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// `None` for all the names past [`MOST_NAMES`].
    pub name: Option<String>,
    pub op_type: Option<String>,
    pub kind: EventKind,
    pub category: Category,
    pub is_point: bool,
}

impl Key {
    fn bytes(&self) -> usize {
        // A hash table is up to half empty, and so is a vector.
        2 * size_of::<(Self, u32, Row)>()
            + [&self.name, &self.op_type].into_iter().flatten().map(String::len).sum::<usize>()
    }
}

/// What most rows have none of.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub open: u64,
    pub clipped: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub invalid: u64,
    /// Of the spans that have a size and ended well.
    pub bytes: Option<u64>,
    /// How long those took.
    sized_ns: u64,
    /// From being scheduled to starting.
    pub waits: Distribution,
}

impl Details {
    pub fn bytes_per_second(&self) -> Option<u64> {
        Some((self.bytes.filter(|_| self.sized_ns > 0)? as f64 * 1e9 / self.sized_ns as f64).round() as u64)
    }

    fn add_size(&mut self, bytes: Option<u64>, ns: u64) {
        if let Some(bytes) = bytes {
            self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(bytes));
            self.sized_ns = self.sized_ns.saturating_add(ns);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// Of the spans whose durations are known. A point counts as 0.
    pub durations: Distribution,
    pub self_ns: u64,
    pub details: Option<Box<Details>>,
}

/// The methods that add a span return by how many bytes the row grew.
impl Row {
    #[inline(always)]
    pub(super) fn add_duration(&mut self, ns: u64, self_ns: u64) -> usize {
        self.self_ns = self.self_ns.saturating_add(self_ns);
        self.durations.add(ns)
    }

    pub(super) fn add_any(&mut self, span: &Span<'_>) -> usize {
        let is_measured = span.status() == Status::Complete && !(span.is_invalid() && span.duration_ns() == 0);
        let mut grown = if is_measured { self.add_duration(span.duration_ns(), span.self_ns()) } else { 0 };
        grown += if self.details.is_none() { size_of::<Details>() } else { 0 };
        let details = self.details.get_or_insert_default();
        let (has_failed, is_cancelled) = (span.failure().is_some(), span.is_cancelled());
        details.open += u64::from(span.status() == Status::Open);
        details.clipped += u64::from(matches!(span.status(), Status::StartClipped | Status::EndClipped));
        details.failed += u64::from(has_failed);
        details.cancelled += u64::from(is_cancelled);
        details.invalid += u64::from(span.is_invalid());
        if is_measured && !has_failed && !is_cancelled {
            details.add_size(span.bytes(), span.duration_ns());
        }
        grown + span.scheduled_ns().map_or(0, |ready_ns| details.waits.add(span.start_ns().saturating_sub(ready_ns)))
    }

    pub fn merge(&mut self, other: &Self) {
        self.durations.merge(&other.durations);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        if let Some(other) = &other.details {
            let details = self.details.get_or_insert_default();
            details.open += other.open;
            details.clipped += other.clipped;
            details.failed += other.failed;
            details.cancelled += other.cancelled;
            details.invalid += other.invalid;
            details.add_size(other.bytes, other.sized_ns);
            details.waits.merge(&other.waits);
        }
    }

    fn bytes(&self) -> usize {
        self.durations.bytes() + self.details.as_ref().map_or(0, |details| size_of::<Details>() + details.waits.bytes())
    }
}

/// The last two rows that a name's index led to. Two, since a tensor is both sent and received.
#[derive(Clone, Copy, Default)]
struct CacheSet {
    tags: [u64; 2],
    rows: [u32; 2],
}

/// The set and the tag of an event's row, if its texts are in the name table.
#[inline(always)]
fn cache_key(event: &Event<'_>, is_point: bool) -> Option<(usize, u64)> {
    let (name, op_type) = event.indexes()?;
    let class = u64::from_le_bytes([event.kind() as u8, event.category() as u8, is_point.into(), 0, 0, 0, 0, 0]);
    // Indexes have 20 bits, and no name's is 0.
    Some((name as usize % CACHE_SETS, u64::from(name) << 44 | u64::from(op_type) << 24 | class))
}

pub(super) struct Rows {
    rows: Vec<Row>,
    places: FxHashMap<Key, u32>,
    /// The place, duration and self time of each span that is not in its row yet.
    batch: Vec<(u32, u64, u64)>,
    /// By the index of a name in the current process.
    cache: Vec<CacheSet>,
    /// The key that was looked up last, whose memory the next one reuses.
    wanted: Key,
    bytes: usize,
    most_bytes: usize,
    has_forgotten: bool,
    /// Whether only the names that are here already get their own rows.
    is_closed: bool,
}

fn overwrite(target: &mut Option<String>, text: Option<&str>) {
    match text {
        Some(text) => text.clone_into(target.get_or_insert_default()),
        None => *target = None,
    }
}

impl Rows {
    /// Past `most_bytes`, it forgets the rows with the least time.
    pub(super) fn new(most_bytes: usize) -> Self {
        Self {
            rows: Vec::new(),
            places: FxHashMap::default(),
            batch: Vec::with_capacity(BATCH),
            cache: Vec::new(),
            wanted: Key {
                name: None,
                op_type: None,
                kind: EventKind::Region,
                category: Category::User,
                is_point: false,
            },
            bytes: 0,
            most_bytes,
            has_forgotten: false,
            is_closed: false,
        }
    }

    /// Adds only the times of a span, if its row is in the cache.
    #[inline(always)]
    pub(super) fn try_add_plain(&mut self, span: &Span<'_>) -> bool {
        let Some(place) = cache_key(span, false).and_then(|key| self.cached(key)) else { return false };
        self.batch.push((place, span.duration_ns(), span.self_ns()));
        if self.batch.len() == BATCH {
            self.add_batch();
            self.grow(0);
        }
        true
    }

    #[inline(never)]
    fn add_batch(&mut self) {
        let add = |&(place, ns, self_ns): &(u32, u64, u64)| self.rows[place as usize].add_duration(ns, self_ns);
        self.bytes += self.batch.iter().map(add).sum::<usize>();
        self.batch.clear();
    }

    /// Runs `add` on the event's row.
    #[inline(always)]
    pub(super) fn update(&mut self, event: &Event<'_>, is_point: bool, add: impl FnOnce(&mut Row) -> usize) {
        let place = match cache_key(event, is_point) {
            Some(key) => self.cached(key).unwrap_or_else(|| self.find_and_cache(event, is_point, key)),
            None => self.find(event, is_point),
        };
        let grown = add(&mut self.rows[place as usize]);
        if grown > 0 {
            self.grow(grown);
        }
    }

    #[inline(always)]
    fn cached(&self, (index, tag): (usize, u64)) -> Option<u32> {
        let set = self.cache.get(index)?;
        if set.tags[0] == tag { Some(set.rows[0]) } else { (set.tags[1] == tag).then_some(set.rows[1]) }
    }

    #[cold]
    fn find_and_cache(&mut self, event: &Event<'_>, is_point: bool, (index, tag): (usize, u64)) -> u32 {
        let place = self.find(event, is_point);
        self.cache.resize(self.cache.len().max(index + 1), CacheSet::default());
        let set = &mut self.cache[index];
        *set = CacheSet { tags: [tag, set.tags[0]], rows: [place, set.rows[0]] };
        place
    }

    #[inline(never)]
    fn find(&mut self, event: &Event<'_>, is_point: bool) -> u32 {
        let wanted = &mut self.wanted;
        (wanted.kind, wanted.category, wanted.is_point) = (event.kind(), event.category(), is_point);
        overwrite(&mut wanted.name, Some(event.name()));
        overwrite(&mut wanted.op_type, event.op_type());
        if let Some(&place) = self.places.get(wanted) {
            return place;
        }
        let key =
            if self.is_closed { Key { name: None, op_type: wanted.op_type.take(), ..*wanted } } else { wanted.clone() };
        self.place(key)
    }

    fn place(&mut self, mut key: Key) -> u32 {
        if key.name.is_none() && self.rows.len() >= MOST_NAMES + MOST_SHARED_ROWS && !self.places.contains_key(&key) {
            key.op_type = key.op_type.map(|_| OTHER_OP_TYPES.to_owned());
        }
        *self.places.entry(key).or_insert_with_key(|key| {
            self.bytes += key.bytes();
            self.rows.push(Row::default());
            self.rows.len() as u32 - 1
        })
    }

    #[cold]
    fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > self.most_bytes {
            let mut rows = self.take_sorted();
            rows.truncate(rows.len() / 2);
            rows.into_iter().for_each(|(key, row)| self.add_row(key, &row));
            self.has_forgotten = true;
        }
    }

    fn add_row(&mut self, key: Key, row: &Row) {
        let place = self.place(key);
        self.rows[place as usize].merge(row);
        self.bytes += row.bytes();
    }

    /// Takes all the rows out, the most time first. Points, which take none, go by their counts.
    fn take_sorted(&mut self) -> Vec<(Key, Row)> {
        self.add_batch();
        let mut rows = std::mem::take(&mut self.rows);
        let mut sorted: Vec<_> =
            self.places.drain().map(|(key, place)| (key, std::mem::take(&mut rows[place as usize]))).collect();
        sorted.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        sorted.sort_by_cached_key(|(_, row)| {
            let open = row.details.as_ref().map_or(0, |details| details.open);
            Reverse((row.durations.total_ns(), open, row.durations.count()))
        });
        self.bytes = 0;
        self.forget_indexes();
        sorted
    }

    /// Prepares for the events of another process.
    pub(super) fn forget_indexes(&mut self) {
        self.cache.clear();
    }

    /// Whether some events are in no row.
    pub(super) fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    pub(super) fn merge(parts: impl Iterator<Item = Self>) -> Self {
        let mut all = Self::new(usize::MAX);
        for mut part in parts {
            part.add_batch();
            all.has_forgotten |= part.has_forgotten;
            part.places
                .drain()
                .for_each(|(key, place)| all.add_row(key, &std::mem::take(&mut part.rows[place as usize])));
        }
        all
    }

    /// Empty rows for the names that took the most time, and for no others.
    pub(super) fn restart_with_largest(mut self) -> Self {
        let mut closed = Self { is_closed: true, ..Self::new(usize::MAX) };
        self.take_sorted().into_iter().take(MOST_NAMES).for_each(|(key, _)| _ = closed.place(key));
        closed
    }

    /// At most [`MOST_NAMES`] named rows and those that the rest share, the most time first.
    pub(super) fn finish(mut self) -> Vec<(Key, Row)> {
        let mut rows = self.take_sorted();
        if self.is_closed || rows.len() <= MOST_NAMES {
            return rows;
        }
        let rest = rows.split_off(MOST_NAMES);
        rows.into_iter().for_each(|(key, row)| self.add_row(key, &row));
        rest.into_iter().for_each(|(key, row)| self.add_row(Key { name: None, ..key }, &row));
        self.take_sorted()
    }
}
