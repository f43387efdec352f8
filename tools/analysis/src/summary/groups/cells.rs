//! The totals of each row for each value. One row with one value is a *cell*.

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Batch, Row, RowId, Run};

use super::GroupValue;
use super::ranges::{MOST_EXACT_NUMBERS, Scale};
use super::tokens::{Texts, Token, tag};
use crate::summary::totals::{Times, Totals, has_more_than_times};

/// A summary is refused if its names and values make more groups than this.
pub const MOST_GROUPS: usize = 100_000;
/// The first so many values find their cells in arrays, and the others in a hash table.
const MOST_DENSE: usize = MOST_EXACT_NUMBERS + 8;
/// Only the first so many rows are in those arrays.
const MOST_DENSE_ROWS: usize = 1 << 14;
const NO_CELL: u32 = u32::MAX;

/// The place of a value among those of some [`Cells`]. It holds until they are next coarsened or merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ValueId(u32);

impl ValueId {
    /// Of an event that is not to be added now.
    pub(super) const UNKNOWN: Self = Self(u32::MAX);
}

/// Groups, while they are added up.
#[derive(Default)]
pub(super) struct Cells {
    pub(super) scale: Scale,
    /// About how much memory they take.
    pub(super) bytes: usize,
    ids: FxHashMap<Token, ValueId>,
    /// By id.
    tokens: Vec<Token>,
    /// How many of those are numbers.
    numbers: usize,
    /// The place of each cell in `times`.
    places: FxHashMap<(ValueId, RowId), u32>,
    /// Some of the same, by value and by row.
    dense: Vec<Vec<u32>>,
    /// Of the events that have nothing else to add.
    times: Vec<Times>,
    others: FxHashMap<u32, Box<Totals>>,
}

impl Cells {
    pub(super) fn len(&self) -> usize {
        self.times.len()
    }

    #[inline(always)]
    pub(super) fn id(&mut self, value: Token) -> ValueId {
        let token = self.scale.group_of(value);
        self.ids.get(&token).copied().unwrap_or_else(|| self.add_value(token))
    }

    #[cold]
    fn add_value(&mut self, token: Token) -> ValueId {
        self.tokens.push(token);
        self.dense.resize_with(self.tokens.len().min(MOST_DENSE), Vec::new);
        self.numbers += usize::from(token.tag <= tag::RANGE);
        self.bytes += 4 * size_of::<Token>();
        *self.ids.entry(token).or_insert(ValueId(self.tokens.len() as u32 - 1))
    }

    #[inline(always)]
    fn place(&mut self, value: ValueId, row: RowId) -> u32 {
        match self.dense.get(value.0 as usize).and_then(|rows| rows.get(row.index())) {
            Some(&place) if place != NO_CELL => place,
            _ => self.find(value, row),
        }
    }

    #[inline(never)]
    fn find(&mut self, value: ValueId, row: RowId) -> u32 {
        let place = *self.places.entry((value, row)).or_insert_with(|| {
            self.times.push(Times::default());
            self.bytes += 2 * size_of::<Times>();
            self.times.len() as u32 - 1
        });
        if let Some(rows) = self.dense.get_mut(value.0 as usize).filter(|_| row.index() < MOST_DENSE_ROWS) {
            rows.resize(rows.len().max(row.index() + 1), NO_CELL);
            rows[row.index()] = place;
        }
        place
    }

    fn other_totals(&mut self, place: u32) -> &mut Totals {
        self.others.entry(place).or_insert_with(|| {
            self.bytes += size_of::<Totals>() + 32;
            Box::default()
        })
    }

    /// Adds the events of a batch, which have these values.
    #[inline(never)]
    pub(super) fn add(&mut self, batch: &Batch<'_>, values: &[ValueId]) {
        let (rows, flags, keys, values) = (batch.rows(), batch.flags(), batch.keys(), &values[..batch.len()]);
        let (start_ns, end_ns, self_ns) = (batch.start_ns(), batch.end_ns(), batch.self_ns());
        for at in (0..batch.len()).filter(|&at| values[at] != ValueId::UNKNOWN) {
            if has_more_than_times(flags[at], keys[at]) {
                let place = self.place(values[at], rows[at]);
                self.bytes += self.other_totals(place).add(batch.event(at));
            } else {
                self.add_times(values[at], rows[at], end_ns[at] - start_ns[at], self_ns[at]);
            }
        }
    }

    #[inline(always)]
    pub(super) fn add_times(&mut self, value: ValueId, row: RowId, ns: u64, self_ns: u64) {
        let place = self.place(value, row);
        if let grown @ 1.. = self.times[place as usize].add(ns, self_ns) {
            self.bytes += grown;
        }
    }

    pub(super) fn add_totals(&mut self, value: ValueId, row: RowId, added: &Totals) {
        let place = self.place(value, row);
        let totals = self.other_totals(place);
        let before = totals.heap_bytes();
        totals.merge(added);
        self.bytes += totals.heap_bytes().saturating_sub(before);
    }

    /// Puts the numbers in ranges that are few enough.
    pub(super) fn coarsen(&mut self) {
        let (mut scale, mut groups) = (self.scale, self.numbers);
        while let Some(coarser) = scale.coarser(groups) {
            scale = coarser;
            let numbers = self.tokens.iter().filter(|token| token.tag <= tag::RANGE);
            groups = numbers.map(|&token| scale.group_of(token)).collect::<FxHashSet<_>>().len();
        }
        self.rescale(scale);
    }

    fn rescale(&mut self, scale: Scale) {
        if self.scale.is_as_fine_as(scale) {
            self.scale = scale;
        } else {
            let finer = std::mem::replace(self, Self { scale, ..Self::default() });
            self.merge(finer);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.rescale(self.scale.join(other.scale));
        for (row, token, totals) in other.drain() {
            let value = self.id(token);
            self.add_totals(value, row, &totals);
        }
    }

    fn drain(self) -> impl Iterator<Item = (RowId, Token, Totals)> {
        let Self { tokens, places, mut times, mut others, .. } = self;
        places.into_iter().map(move |((value, row), place)| {
            let of_times = Totals::from(std::mem::take(&mut times[place as usize]));
            let mut totals = others.remove(&place).map_or_else(Totals::default, |totals| *totals);
            totals.merge(&of_times);
            (row, tokens[value.0 as usize], totals)
        })
    }

    pub(super) fn into_groups(self, texts: &Texts) -> Vec<(RowId, GroupValue, Totals)> {
        let scale = self.scale;
        let value = |token: Token| if token.tag == tag::RANGE { scale.range(token) } else { token.value(texts) };
        self.drain().map(|(row, token, totals)| (row, value(token), totals)).collect()
    }
}

/// The sum of each row's groups.
pub(super) fn rows(run: &Run, groups: &[(RowId, GroupValue, Totals)]) -> Vec<(Row, Totals)> {
    let mut rows = FxHashMap::<RowId, Totals>::default();
    groups.iter().for_each(|(row, _, totals)| rows.entry(*row).or_default().merge(totals));
    rows.into_iter().map(|(row, totals)| (run.row(row).clone(), totals)).collect()
}
