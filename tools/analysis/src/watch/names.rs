//! The ops that take the time, and the counters, by name.

use rustc_hash::FxHashMap;
use steptrace_decode::{Batch, EventKind, Flags, Row, Run, SpanId};

use super::recent::Recent;

/// Names can be made from data, without end.
const MOST_NAMES: usize = 50_000;

/// What the spans of one name have taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpLoad<'a> {
    /// Which they are.
    pub row: &'a Row,
    /// Their self time, with that of the open ones, over the time that has passed. Each thread can add 1.
    pub load: f64,
    /// How many end in a second.
    pub per_second: f64,
    /// The mean duration of those that have ended, if any has.
    pub mean_ns: Option<u64>,
    /// The longest of those.
    pub max_ns: Option<u64>,
}

/// The values of one counter, in all processes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CounterValues<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its latest value, however old.
    pub last: f64,
    /// Its least and its greatest, unless it has had no new one.
    pub range: Option<(f64, f64)>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    self_ns: u64,
    ended: u64,
    total_ns: u64,
    max_ns: u64,
}

impl Sum {
    #[inline(always)]
    fn add(&mut self, other: &Self) {
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.ended += other.ended;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
    }
}

#[derive(Clone, Copy)]
struct Samples {
    last_ns: u64,
    last: f64,
    min: f64,
    max: f64,
}

impl Samples {
    fn merge(self, other: Self) -> Self {
        let latest = if other.last_ns >= self.last_ns { other } else { self };
        Self { min: self.min.min(other.min), max: self.max.max(other.max), ..latest }
    }

    fn add_to(self, earlier: &mut Option<Self>) {
        *earlier = Some(earlier.map_or(self, |earlier| earlier.merge(self)));
    }
}

/// The self times of a process's open spans.
#[derive(Default)]
struct OpenSpans {
    self_ns: FxHashMap<SpanId, u64>,
    latest_start_ns: u64,
}

#[derive(Default)]
pub(super) struct Names {
    ops: FxHashMap<Row, Recent<Sum>>,
    counters: FxHashMap<Box<str>, Recent<Option<Samples>>>,
    /// What this round adds, by row.
    sums: Vec<Sum>,
    samples: FxHashMap<usize, Option<Samples>>,
    /// By process: what the last round has counted already, and the same for the next.
    counted: FxHashMap<u64, OpenSpans>,
    open: FxHashMap<u64, OpenSpans>,
}

impl Names {
    pub(super) fn add(&mut self, batch: &Batch<'_>) {
        let (process, none) = (batch.process().description().id, OpenSpans::default());
        let counted = self.counted.get(&process).unwrap_or(&none);
        let (rows, flags, starts, ends) = (batch.rows(), batch.flags(), batch.start_ns(), batch.end_ns());
        let highest = rows.iter().fold(0, |highest, row| row.index().max(highest));
        self.sums.resize(self.sums.len().max(highest + 1), Sum::default());
        for (at, (row, &self_ns)) in rows.iter().zip(batch.self_ns()).enumerate() {
            let duration_ns = ends[at] - starts[at];
            let mut sum = Sum { self_ns, ended: 1, total_ns: duration_ns, max_ns: duration_ns };
            if flags[at].intersects(Flags::INCOMPLETE | Flags::POINT) || starts[at] <= counted.latest_start_ns {
                let Some(span) = batch.span(at) else {
                    let point = batch.point(at).filter(|point| point.kind() == EventKind::Counter);
                    if let Some(last) = point.and_then(|point| point.value()?.as_f64()) {
                        let sample = Samples { last_ns: starts[at], last, min: last, max: last };
                        sample.add_to(self.samples.entry(row.index()).or_default());
                    }
                    continue;
                };
                if flags[at].intersects(Flags::INCOMPLETE) {
                    sum = Sum { self_ns, ..Sum::default() };
                }
                sum.self_ns = self_ns.saturating_sub(counted.self_ns.get(&span.id()).copied().unwrap_or(0));
                if flags[at].contains(Flags::OPEN) {
                    let open = self.open.entry(process).or_default();
                    open.self_ns.insert(span.id(), self_ns);
                    // The next round can put the start of a span that is known only from its slot a little later.
                    open.latest_start_ns = open.latest_start_ns.max(starts[at].saturating_add(1_000_000));
                } else if flags[at].intersects(Flags::INCOMPLETE) {
                    continue;
                }
            }
            self.sums[row.index()].add(&sum);
        }
    }

    /// The first round's spans took their time before the watch began, so they only say where it starts from.
    pub(super) fn end_round(&mut self, run: &Run, now_ns: u64, is_first: bool) {
        self.counted = std::mem::take(&mut self.open);
        self.ops.retain(|_, sums| sums.forget(now_ns, 0));
        let is_full = self.counters.len() >= MOST_NAMES;
        self.counters.retain(|_, samples| samples.forget(now_ns, usize::from(!is_full)));
        for (id, row) in run.rows() {
            let sum = self.sums.get(id.index()).filter(|sum| !is_first && (sum.self_ns, sum.ended) != (0, 0));
            match (sum, self.ops.len(), self.ops.get_mut(row)) {
                (Some(sum), _, Some(sums)) => sums.at(now_ns).add(sum),
                (Some(sum), ..MOST_NAMES, None) => self.ops.entry(row.clone()).or_default().at(now_ns).add(sum),
                _ => {}
            }
            if let (Some(Some(samples)), Some(name)) = (self.samples.remove(&id.index()), &row.name) {
                samples.add_to(self.counters.entry(name.clone()).or_default().at(now_ns));
            }
        }
        self.sums.clear();
    }

    /// The heaviest first.
    pub(super) fn ops(&self, window_ns: u64) -> Vec<OpLoad<'_>> {
        let window_ns = window_ns.max(1) as f64;
        let mut ops = Vec::from_iter(self.ops.iter().map(|(row, sums)| {
            let mut all = Sum::default();
            sums.iter().for_each(|sum| all.add(sum));
            OpLoad {
                row,
                load: all.self_ns as f64 / window_ns,
                per_second: all.ended as f64 * 1e9 / window_ns,
                mean_ns: all.total_ns.checked_div(all.ended),
                max_ns: (all.ended > 0).then_some(all.max_ns),
            }
        }));
        ops.sort_unstable_by(|one, other| other.load.total_cmp(&one.load).then_with(|| one.row.cmp(other.row)));
        ops
    }

    /// By name.
    pub(super) fn counters(&self, now_ns: u64) -> Vec<CounterValues<'_>> {
        let mut counters = Vec::from_iter(self.counters.iter().filter_map(|(name, samples)| {
            let recent = samples.within(now_ns, 0).flatten().copied().reduce(Samples::merge);
            let last = recent.or_else(|| samples.iter().flatten().next_back().copied())?.last;
            Some(CounterValues { name, last, range: recent.map(|all| (all.min, all.max)) })
        }));
        counters.sort_unstable_by_key(|counter| counter.name);
        counters
    }
}
