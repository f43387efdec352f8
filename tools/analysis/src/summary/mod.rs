//! Statistics by name, by op type and by category, in memory that does not grow with the input.

mod rows;
mod sampled;
mod unions;

use std::collections::BTreeMap;

use rows::Rows;
pub use rows::{Key, MOST_NAMES, Row};
use steptrace_decode::{Category, Point, Process, Report, Run, Selection, Sink, Span, Status};
use steptrace_format::key;
use unions::{Coverages, Unions};
pub use unions::{Covered, Times};

/// For the rows of all the sinks together.
const ROWS_BYTES: usize = 48 << 20;
/// For one category in all the sinks together.
const INTERVALS: usize = 1 << 19;

pub struct Summary {
    /// The most total time first.
    pub rows: Vec<(Key, Row)>,
    pub times: Times,
    pub report: Report,
}

struct Gatherer<'a> {
    rows: Rows,
    coverages: Coverages,
    unions: &'a Unions,
}

/// Whether a span has only its times to add.
#[inline(always)]
fn is_plain(span: &Span<'_>) -> bool {
    const UNUSUAL: &[u32] =
        &[key::FAILED, key::PANICKED, key::CANCELLED, key::SCHEDULED, key::BYTES, key::START, key::END];
    span.status() == Status::Complete && !span.has_any_of(UNUSUAL)
}

impl Sink for Gatherer<'_> {
    #[inline(always)]
    fn try_span(&mut self, span: &Span<'_>) -> bool {
        let is_added = is_plain(span) && self.rows.try_add_plain(span);
        if is_added {
            self.coverages[span.category() as usize].add(span.start_ns(), span.end_ns());
        }
        is_added
    }

    #[inline(always)]
    fn span(&mut self, span: &Span<'_>) {
        if !self.try_span(span) {
            self.any_span(&span.clone());
        }
    }

    fn point(&mut self, point: &Point<'_>) {
        self.rows.update(point, true, |row| row.durations.add(0));
    }

    fn share_done(&mut self, process: &Process, shares: usize) {
        self.rows.forget_indexes();
        self.unions.add_share(process, shares, std::mem::replace(&mut self.coverages, self.unions.new_share()));
    }
}

impl Gatherer<'_> {
    #[inline(never)]
    fn any_span(&mut self, span: &Span<'_>) {
        let add = |row: &mut Row| match is_plain(span) {
            true => row.add_duration(span.duration_ns(), span.self_ns()),
            false => row.add_any(span),
        };
        self.rows.update(span, false, add);
        if span.status() != Status::StartClipped {
            self.coverages[span.category() as usize].add(span.start_ns(), span.end_ns());
        }
    }
}

impl Summary {
    pub fn of(run: &Run, selection: &Selection) -> Self {
        let unions = Unions::new(
            INTERVALS / steptrace_decode::Context::default().threads(),
            sampled::steps(run, selection, INTERVALS),
        );
        let gatherer = |rows| Gatherer { rows, coverages: unions.new_share(), unions: &unions };
        let (gatherers, mut report) = steptrace_decode::Context::default().decode_parallel(run, selection, || {
            gatherer(Rows::new(ROWS_BYTES / steptrace_decode::Context::default().threads()))
        });
        let (mut rows, times) = (Rows::merge(gatherers.into_iter().map(|gatherer| gatherer.rows)), unions.take());
        if rows.has_forgotten() {
            // The first pass has shown which names take the time. The second counts those exactly.
            let mut again = gatherer(rows.restart_with_largest());
            report = steptrace_decode::Context::default().decode(run, selection, &mut again);
            rows = again.rows;
        }
        Self { rows: rows.finish(), times, report }
    }

    fn group<G: Ord>(&self, group: impl Fn(&Key) -> Option<G>) -> Vec<(G, Row)> {
        let mut groups = BTreeMap::<G, Row>::new();
        for (key, row) in self.rows.iter().filter(|(key, _)| !key.is_point) {
            group(key).into_iter().for_each(|group| groups.entry(group).or_default().merge(row));
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, row)| std::cmp::Reverse(row.durations.total_ns()));
        groups
    }

    /// The most total time first.
    pub fn op_types(&self) -> Vec<(String, Row)> {
        self.group(|key| key.op_type.clone())
    }

    /// The most time covered first.
    pub fn categories(&self) -> Vec<(Category, Row, Covered)> {
        let with_time = |(category, row)| (category, row, self.times.categories[category as usize]);
        let mut categories: Vec<_> = self.group(|key| Some(key.category)).into_iter().map(with_time).collect();
        categories.sort_by_key(|(.., covered)| std::cmp::Reverse(covered.ns));
        categories
    }
}
