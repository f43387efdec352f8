//! The totals of each row for each value.

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Row, RowId, Run};

use super::GroupValue;
use super::ranges::Scale;
use super::tokens::{Texts, Token, tag};
use crate::summary::Totals;

/// A summary is refused if its names and values make more groups than this.
pub const MOST_GROUPS: usize = 100_000;
/// What a group takes besides its histograms, with the spare room of the tables.
const CELL_BYTES: usize = size_of::<Totals>() + 96;

/// Groups, while they are added up.
#[derive(Default)]
pub(super) struct Cells {
    pub(super) scale: Scale,
    pub(super) totals: Vec<Totals>,
    /// About how much memory they take.
    pub(super) bytes: usize,
    places: FxHashMap<(RowId, Token), u32>,
    /// By row, the group that it had last, and the place of that. The next event of a row is often in the same.
    latest: Vec<Option<(Token, u32)>>,
    numbers: FxHashSet<Token>,
}

impl Cells {
    /// The place in `totals` of a group, whose token must be of this scale.
    #[inline(always)]
    pub(super) fn place(&mut self, row: RowId, token: Token) -> usize {
        match self.latest.get(row.index()) {
            Some(&Some((latest, place))) if latest == token => place as usize,
            _ => self.find(row, token),
        }
    }

    #[inline(never)]
    fn find(&mut self, row: RowId, token: Token) -> usize {
        let place = *self.places.entry((row, token)).or_insert_with(|| {
            self.totals.push(Totals::default());
            self.bytes += CELL_BYTES;
            self.numbers.extend((token.tag <= tag::RANGE).then_some(token));
            self.latest.resize(self.latest.len().max(row.index() + 1), None);
            self.totals.len() as u32 - 1
        });
        self.latest[row.index()] = Some((token, place));
        place as usize
    }

    /// Puts the numbers in ranges that are few enough.
    pub(super) fn coarsen(&mut self) {
        let (mut scale, mut groups) = (self.scale, self.numbers.len());
        while let Some(coarser) = scale.coarser(groups) {
            scale = coarser;
            groups = self.numbers.iter().map(|&token| scale.group_of(token)).collect::<FxHashSet<_>>().len();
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

    pub(super) fn merge(&mut self, mut other: Self) {
        self.rescale(self.scale.join(other.scale));
        for ((row, token), place) in other.places {
            let (added, token) = (std::mem::take(&mut other.totals[place as usize]), self.scale.group_of(token));
            let (count, place) = (self.totals.len(), self.place(row, token));
            let totals = &mut self.totals[place];
            self.bytes = self.bytes.saturating_sub(totals.heap_bytes());
            if place == count {
                *totals = added;
            } else {
                totals.merge(&added);
            }
            self.bytes += totals.heap_bytes();
        }
    }

    /// Whether some event had a value.
    pub(super) fn has_values(&self) -> bool {
        self.places.keys().any(|(_, token)| *token != Token::MISSING)
    }

    /// The sum of each row's groups.
    pub(super) fn rows(&self, run: &Run) -> Vec<(Row, Totals)> {
        let mut rows = FxHashMap::<RowId, Totals>::default();
        self.places.iter().for_each(|((row, _), &at)| rows.entry(*row).or_default().merge(&self.totals[at as usize]));
        rows.into_iter().map(|(row, totals)| (run.row(row).clone(), totals)).collect()
    }

    pub(super) fn into_groups(self, texts: &Texts) -> impl Iterator<Item = (RowId, GroupValue, Totals)> {
        let Self { scale, mut totals, places, .. } = self;
        places.into_iter().map(move |((row, token), place)| {
            let value = if token.tag == tag::RANGE { scale.range(token) } else { token.value(texts) };
            (row, value, std::mem::take(&mut totals[place as usize]))
        })
    }
}
