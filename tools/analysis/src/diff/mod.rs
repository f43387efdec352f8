//! What changed between two runs or two steps, apart from noise.
//!
//! The two are the *sides*, A and B. An *op* is any span but a step's own, by name.

mod samples;
mod statistics;
mod tail;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};
use steptrace_decode::{Category, Context, EventKind, Report, Row, Run, Selection};

use self::samples::{Busiest, Ops, Plan, Samples, Series};
pub use self::statistics::{Change, Verdict};
use self::statistics::{Judge, MOST_BATCHES};
pub use self::tail::{MeanChange, StepTimes, Tail};
use crate::Result;
use crate::json::{self, Completeness};
use crate::summary::{Summary, Totals, summary};

/// The chance of a false alarm for the total, again for all the ops and categories together, and again for
/// all their busiest threads.
const RISK: f64 = 0.005;
/// The busiest thread decides an op's verdict only if it takes this much longer in B.
const LEAST_SKEW: f64 = 0.25;

/// How B differs from A.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The baseline.
    pub a: Side,
    /// What is compared with it.
    pub b: Side,
    /// What the samples are.
    pub basis: Basis,
    /// What [`Self::fail_above`] found.
    pub failed: bool,
    /// The whole.
    pub total: Total,
    /// The mean and the slow steps, if the total is the step time of runs or windows.
    pub tail: Option<Tail>,
    /// Real changes first, and then by the size of the change.
    pub categories: Vec<CategoryChange>,
    /// In the same order.
    pub ops: Vec<OpChange>,
}

/// What was read for one side.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Side {
    /// The id of its run.
    pub run: String,
    /// Its attempt.
    pub attempt: usize,
    /// The name of the session that gave the steps.
    pub session: Option<String>,
    /// The id of the step, if steps are compared.
    #[serde(serialize_with = "json::optional_text")]
    pub step: Option<u64>,
    /// When its window begins, if it has such a limit.
    #[serde(serialize_with = "json::optional_text")]
    pub from_unix_ns: Option<u64>,
    /// When its window ends.
    #[serde(serialize_with = "json::optional_text")]
    pub to_unix_ns: Option<u64>,
    /// A sentence on the sessions that are left out.
    #[serde(skip)]
    pub other_sessions: Option<String>,
    /// How many of the session's steps are whole.
    pub steps: u64,
    /// How many are open, failed, partly lost or cut by the window.
    pub steps_left_out: u64,
    /// How much of the run it rests on.
    #[serde(flatten)]
    pub completeness: Completeness,
    /// What decoding found besides the events.
    #[serde(skip)]
    pub report: Report,
}

/// What the samples are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Batches of this many steps. Times are for one step of one process.
    Batches(u64),
    /// One step on each side. Times are for one process.
    Steps,
    /// Single calls, since a side has no whole step. Times are the runs' totals.
    Calls,
}

impl Serialize for Basis {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(match self {
            Self::Batches(_) => "runs",
            Self::Steps => "steps",
            Self::Calls => "calls",
        })
    }
}

/// What the total is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// The time of a step.
    StepTime,
    /// The self time of the selected spans.
    SelfTime,
}

/// The change of the whole.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Total {
    /// What was measured.
    pub measure: Measure,
    /// Whether the change is real.
    pub verdict: Verdict,
    /// The change.
    #[serde(flatten)]
    pub change: Change,
}

/// The change of some spans' self time.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Line {
    /// How many they are in A.
    pub a_count: u64,
    /// How many they are in B.
    pub b_count: u64,
    /// Whether the change is real.
    pub verdict: Verdict,
    /// The change.
    #[serde(flatten)]
    pub change: Change,
}

/// The change of a category.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CategoryChange {
    /// The category.
    #[serde(serialize_with = "json::text")]
    pub category: Category,
    /// Its change.
    #[serde(flatten)]
    pub line: Line,
}

/// The change of an op.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpChange {
    /// Its name, op type, kind and category.
    #[serde(flatten, serialize_with = "crate::summary::row_keys")]
    pub row: Row,
    /// Its change, over all threads.
    #[serde(flatten)]
    pub line: Line,
    /// Its change on the thread that had most of it in each step, if several threads run it.
    pub busiest_thread: Option<ThreadChange>,
}

/// The change of an op on its busiest thread.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ThreadChange {
    /// The thread that was busiest in B.
    pub b_thread: Option<String>,
    /// Its rank.
    pub b_rank: Option<u64>,
    /// Whether the change is real.
    pub verdict: Verdict,
    /// The change.
    #[serde(flatten)]
    pub change: Change,
}

impl Line {
    fn new(change: Change, [a_count, b_count]: [u64; 2]) -> Self {
        let verdict = match (a_count, b_count) {
            (0, _) => Verdict::Appeared,
            (_, 0) => Verdict::Vanished,
            _ => change.verdict(),
        };
        Self { a_count, b_count, verdict, change }
    }

    fn has_changed(&self) -> bool {
        !matches!(self.verdict, Verdict::Noise | Verdict::Unknown)
    }
}

/// Leaves out what never ran, and puts the rest in order.
fn rank<T>(all: &mut Vec<T>, line: impl Fn(&T) -> &Line) {
    all.retain(|one| line(one).a_count + line(one).b_count > 0);
    all.sort_by(|one, other| {
        let (one, other) = (line(one), line(other));
        let by_size = other.change.added_ns.abs().total_cmp(&one.change.added_ns.abs());
        other.has_changed().cmp(&one.has_changed()).then(by_size)
    });
}

/// The row that a name shares with the others of its kind and category, if it has none of its own.
fn nameless(row: &Row) -> Row {
    let mut row = row.clone();
    (row.name, row.op_type) = (None, None);
    row
}

/// The ops of a summary.
fn totals(summary: Summary) -> (BTreeMap<Row, Totals>, Report) {
    let mut ops = BTreeMap::<Row, Totals>::new();
    for name in summary.names.into_iter().filter(|name| name.row.kind != EventKind::Step) {
        ops.entry(if name.row.name.is_some() { name.row } else { nameless(&name.row) })
            .or_default()
            .merge(&name.totals);
    }
    (ops, summary.report)
}

impl Side {
    fn new(run: &Run, selection: &Selection, series: &Series<'_>, report: Report) -> Self {
        let (id, attempt) = run.processes().first().map_or(("", 0), |process| process.execution());
        Self {
            run: id.to_owned(),
            attempt,
            session: series.session.map(str::to_owned),
            step: selection.step.as_ref().map(|choice| choice.id),
            from_unix_ns: selection.from_ns,
            to_unix_ns: selection.to_ns,
            other_sessions: crate::sessions::left_out(run.steps(), selection, series.session),
            steps: series.whole,
            steps_left_out: series.len() - series.whole,
            completeness: (&report).into(),
            report,
        }
    }

    fn thread_name(&self, process: usize, serial: u32) -> Option<String> {
        let threads = &self.report.processes.iter().find(|found| found.index == process)?.threads;
        let thread = &threads[threads.binary_search_by_key(&serial, |thread| thread.serial).ok()?];
        Some(if thread.name.is_empty() { format!("thread {}", thread.os_id) } else { thread.name.clone() })
    }
}

/// Compares two steps if both selections name one, and otherwise two runs.
pub fn diff(runs: [&Run; 2], selections: [&Selection; 2], context: &Context) -> Result<Diff> {
    let of_spans = selections.map(|selection| {
        let mut selection = selection.clone();
        selection.step = None;
        selection
    });
    let series = |side: usize| Series::new(runs[side], selections[side], context);
    let (series, is_one_run) = ([series(0)?, series(1)?], std::ptr::eq(runs[0], runs[1]));
    let first = summary(runs[0], &of_spans[0], context)?;
    // Conditions that a step's own span meets choose steps. Others choose spans.
    let has_steps = first.names.iter().any(|name| name.row.kind == EventKind::Step);
    let (old, old_report) = totals(first);
    let is_same = is_one_run && of_spans[0] == of_spans[1];
    let (new, new_report) =
        if is_same { (old.clone(), old_report.clone()) } else { totals(summary(runs[1], &of_spans[1], context)?) };
    let rows: Vec<Row> = old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().cloned().collect();
    let comparisons = rows.len() + rows.iter().map(|row| row.category).collect::<BTreeSet<_>>().len();
    let mut judge = Judge::new(RISK / comparisons.max(1) as f64);
    let mut diff = Diff {
        a: Side::new(runs[0], selections[0], &series[0], old_report),
        b: Side::new(runs[1], selections[1], &series[1], new_report),
        basis: Basis::Calls,
        failed: false,
        total: Total { measure: Measure::SelfTime, verdict: Verdict::Unknown, change: Change::default() },
        tail: None,
        categories: Vec::new(),
        ops: Vec::new(),
    };

    let fewest = series[0].whole.min(series[1].whole);
    if series.iter().all(|series| series.chosen.is_some()) {
        diff.basis = Basis::Steps;
    } else if fewest > 0 {
        diff.basis = Basis::Batches((fewest / (MOST_BATCHES as u64 / 2)).max(1));
    }
    if diff.basis == Basis::Calls {
        diff.compare_calls(&judge, rows, [&old, &new]);
    } else {
        drop((old, new));
        let plans = [0, 1].map(|side| match diff.basis {
            Basis::Batches(size) => Plan::batches(&series[side], size),
            _ => Plan::single(&series[side], series[1 - side].chosen.filter(|_| is_one_run)),
        });
        let ops: Ops = rows.iter().cloned().zip(0..).collect();
        let take = |side: usize| samples::take(runs[side], &of_spans[side], &plans[side], &ops, context);
        let chooses_spans =
            |of: &Selection| of.names.len() + of.categories.len() + of.threads.len() > 0 || of.min_duration_ns > 0;
        let is_step_time = !of_spans.iter().any(chooses_spans) && (has_steps || of_spans[0].conditions.is_empty());
        let taken = [take(0)?, take(1)?];
        let means = rows.iter().enumerate().map(|(op, row)| {
            let [a_ns, b_ns] = taken.each_ref().map(|side| side[op].0.own_mean_ns.round() as u64);
            MeanChange { row: row.clone(), a_ns, b_ns }
        });
        diff.tail = (is_step_time && diff.basis != Basis::Steps).then(|| Tail::new(&series, means));
        let all = diff.compare_samples(&mut judge, runs[1], rows, taken);
        let [old, new] = [0, 1].map(|side| match is_step_time {
            true => Samples { times_ns: plans[side].step_times(), ..Samples::default() },
            false if all[side].times_ns.is_empty() => {
                Samples { times_ns: vec![0.0; plans[side].samples()], ..Samples::default() }
            }
            false => all[side].clone(),
        });
        diff.total.change = diff.basis.compare(&mut Judge::new(RISK), [&old, &new]);
        diff.total.measure = if is_step_time { Measure::StepTime } else { Measure::SelfTime };
    }
    diff.total.verdict = diff.total.change.verdict();
    rank(&mut diff.ops, |op| &op.line);
    rank(&mut diff.categories, |category| &category.line);
    Ok(diff)
}

impl Basis {
    fn judge(self, judge: &mut Judge, times_ns: [&[f64]; 2]) -> Change {
        if self == Self::Steps { judge.steps(times_ns) } else { judge.batches(times_ns) }
    }

    fn compare(self, judge: &mut Judge, sides: [&Samples; 2]) -> Change {
        let change = self.judge(judge, sides.map(|side| &*side.times_ns));
        let with_it = |side: &Samples| side.times_ns.iter().filter(|&&ns| ns > 0.0).count();
        let is_rare = |side: &&Samples| side.mean_ns > 0.0 && with_it(side) <= side.times_ns.len() / 2;
        if self == Self::Steps || !sides.iter().any(is_rare) {
            return change;
        }
        // The median of something rare is 0.
        let (before_ns, added_ns) = (sides[0].mean_ns, sides[1].mean_ns - sides[0].mean_ns);
        let is_seen = sides.iter().all(|side| with_it(side) > 0);
        let interval_ns =
            change.interval_ns.filter(|_| is_seen).map(|[low, high]| [low.min(added_ns), high.max(added_ns)]);
        Change { before_ns, added_ns, interval_ns }
    }
}

impl Diff {
    /// Returns the sums over all ops.
    fn compare_samples(
        &mut self,
        judge: &mut Judge,
        b: &Run,
        rows: Vec<Row>,
        [old, new]: [Vec<(Samples, Busiest)>; 2],
    ) -> [Samples; 2] {
        let (mut by_category, mut all) = (BTreeMap::<_, [Samples; 2]>::new(), <[Samples; 2]>::default());
        let basis = self.basis;
        let line = |judge: &mut Judge, sides: [&Samples; 2]| {
            Line::new(basis.compare(judge, sides), sides.map(|side| side.calls))
        };
        for (row, ((old, old_busiest), (new, new_busiest))) in rows.into_iter().zip(old.into_iter().zip(new)) {
            for sums in [&mut all, by_category.entry(row.category).or_default()] {
                sums[0].add(&old);
                sums[1].add(&new);
            }
            let mut line = line(judge, [&old, &new]);
            let busiest = [&old_busiest, &new_busiest];
            let has_run = |side: &&Busiest| side.thread.is_some();
            let busiest_thread =
                (busiest.iter().any(|side| side.is_shared) && busiest.iter().all(has_run)).then(|| {
                    let (change, thread) =
                        (basis.judge(judge, busiest.map(|side| &*side.times_ns)), new_busiest.thread);
                    ThreadChange {
                        b_thread: thread.and_then(|(process, serial)| self.b.thread_name(process, serial)),
                        b_rank: thread.and_then(|(process, _)| b.processes()[process].description().rank),
                        verdict: change.verdict(),
                        change,
                    }
                });
            let has_grown = |ThreadChange { verdict, change, .. }: &ThreadChange| {
                *verdict == Verdict::Slower && change.added_ns >= LEAST_SKEW * change.before_ns
            };
            if matches!(line.verdict, Verdict::Noise | Verdict::Faster)
                && busiest_thread.as_ref().is_some_and(has_grown)
            {
                line.verdict = Verdict::Skewed;
            }
            self.ops.push(OpChange { row, line, busiest_thread });
        }
        let categories = by_category.into_iter();
        self.categories = categories
            .map(|(category, sums)| CategoryChange { category, line: line(judge, sums.each_ref()) })
            .collect();
        all
    }

    fn compare_calls(&mut self, judge: &Judge, rows: Vec<Row>, sides: [&BTreeMap<Row, Totals>; 2]) {
        let nothing = Totals::default();
        for row in rows {
            let sides = sides.map(|ops| ops.get(&row).unwrap_or(&nothing));
            let change = judge.calls(sides.map(|op| (op.self_ns as f64, &op.durations)));
            self.ops.push(OpChange {
                row,
                line: Line::new(change, sides.map(|op| op.durations.count())),
                busiest_thread: None,
            });
        }
        for &category in Category::ALL {
            let lines = || self.ops.iter().filter(move |op| op.row.category == category).map(|op| &op.line);
            let counts = [lines().map(|line| line.a_count).sum(), lines().map(|line| line.b_count).sum()];
            let line = Line::new(Change::sum(lines().map(|line| &line.change)), counts);
            self.categories.push(CategoryChange { category, line });
        }
        self.total.change = Change::sum(self.ops.iter().map(|op| &op.line.change));
    }

    /// Sets `failed` if the total grew by more than `percent`. With too few samples to know the noise, growth counts.
    pub fn fail_above(&mut self, percent: f64) {
        let Total { verdict, change, .. } = &self.total;
        self.failed = matches!(verdict, Verdict::Slower | Verdict::Unknown)
            && change.added_ns > change.before_ns * percent / 100.0;
    }
}
