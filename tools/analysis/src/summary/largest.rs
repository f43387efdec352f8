//! Keeping the names with the most time, and folding the others into rows that they share.
//!
//! If the totals of all the names fitted, the largest are among them. Otherwise one more pass finds the
//! largest, and another adds them up. Both ways give the same rows wherever both can be taken.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Batch, Cancelled, Context, Event, Flags, Row, Run, Selection};

use super::totals::{Totals, known_duration_ns};

/// So many names have their own rows. The others share one for each op type, kind and category.
pub const MOST_NAMES: usize = 10_000;
/// Past this many such shared rows, their op types are not told apart either.
const MOST_OP_TYPES: usize = 1_000;
const OTHER_OP_TYPES: &str = "(other op types)";

/// What rows are ordered by: the total time, and then how many spans are open and how many events are counted.
pub(super) type Weight = [u64; 3];

pub(super) fn add_weight(sum: &mut Weight, added: Weight) {
    sum.iter_mut().zip(added).for_each(|(sum, added)| *sum = sum.saturating_add(added));
}

pub(super) fn weight(totals: &Totals) -> Weight {
    let mut sum = [totals.durations.total_ns(), totals.open, totals.durations.count()];
    totals.parts.iter().flat_map(|parts| parts.iter()).for_each(|part| add_weight(&mut sum, weight(part)));
    sum
}

/// The heaviest of some rows. It is exact until it is full, and then forgets the lighter half.
#[derive(Default)]
struct Ranking {
    weights: FxHashMap<Row, Weight>,
    bytes: usize,
}

impl Ranking {
    /// More than the rows that a run can number.
    const MOST_BYTES: usize = 32 << 20;

    fn bytes_of(row: &Row) -> usize {
        size_of::<(Row, Weight)>()
            + [&row.name, &row.op_type].into_iter().flatten().map(|text| text.len()).sum::<usize>()
    }

    fn add(&mut self, row: Row, weight: Weight) {
        let known = self.weights.entry(row).or_insert_with_key(|row| {
            self.bytes += Self::bytes_of(row);
            Weight::default()
        });
        add_weight(known, weight);
        if self.bytes > Self::MOST_BYTES {
            let half = self.weights.len() / 2;
            std::mem::take(self).heaviest(half).for_each(|(row, weight)| self.add(row, weight));
        }
    }

    fn heaviest(self, count: usize) -> impl Iterator<Item = (Row, Weight)> {
        let mut all: Vec<_> = self.weights.into_iter().collect();
        all.sort_unstable_by(|one, other| (Reverse(one.1), &one.0).cmp(&(Reverse(other.1), &other.0)));
        all.into_iter().take(count)
    }
}

#[derive(Default)]
struct Rankings {
    names: Ranking,
    op_types: Ranking,
}

impl Rankings {
    fn add(&mut self, row: Row, weight: Weight) {
        self.op_types.add(Row { name: None, op_type: row.op_type.clone(), ..row }, weight);
        self.names.add(row, weight);
    }

    fn into_folded(self) -> Folded {
        let kept = self.names.heaviest(MOST_NAMES).chain(self.op_types.heaviest(MOST_OP_TYPES));
        Folded { kept: kept.map(|(row, _)| row).collect(), totals: FxHashMap::default() }
    }
}

struct Folded {
    kept: FxHashSet<Row>,
    totals: FxHashMap<Row, Totals>,
}

impl Folded {
    fn totals_of(&mut self, mut row: Row) -> &mut Totals {
        if !self.kept.contains(&row) {
            row.name = None;
        }
        if !self.kept.contains(&row) {
            row.op_type = row.op_type.map(|_| OTHER_OP_TYPES.into());
        }
        self.totals.entry(row).or_default()
    }
}

fn sorted(mut rows: Vec<(Row, Totals)>) -> Vec<(Row, Totals)> {
    rows.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    rows.sort_by_cached_key(|(_, totals)| Reverse(weight(totals)));
    rows
}

/// The rows of a summary, the most time first, from those of all the names.
pub(super) fn among(all: Vec<(Row, Totals)>) -> Vec<(Row, Totals)> {
    if all.len() <= MOST_NAMES {
        return sorted(all);
    }
    let mut rankings = Rankings::default();
    all.iter().for_each(|(row, totals)| rankings.add(row.clone(), weight(totals)));
    let mut folded = rankings.into_folded();
    all.into_iter().for_each(|(row, totals)| folded.totals_of(row).merge(&totals));
    sorted(folded.totals.into_iter().collect())
}

/// The same from the events. It takes one thread, since what a ranking forgets depends on their order.
pub(super) fn by_scanning(
    run: &Run,
    selection: &Selection,
    context: &Context,
) -> Result<Vec<(Row, Totals)>, Cancelled> {
    let row_of = |event: &Event<'_>| Row {
        name: Some(event.name().into()),
        op_type: event.op_type().map(Box::from),
        ..*run.row(event.row())
    };
    let mut rankings = Rankings::default();
    context.scan(run, selection, &mut |batch: &Batch<'_>| {
        for event in batch.events() {
            let (ns, is_open) = (known_duration_ns(&event), event.flags().contains(Flags::OPEN));
            rankings.add(row_of(&event), [ns.unwrap_or(0), is_open.into(), ns.is_some().into()]);
        }
    })?;
    let mut folded = rankings.into_folded();
    context.scan(run, selection, &mut |batch: &Batch<'_>| {
        batch.events().for_each(|event| _ = folded.totals_of(row_of(&event)).add(event));
    })?;
    Ok(sorted(folded.totals.into_iter().collect()))
}
