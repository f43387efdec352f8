//! What changed between two runs or two steps.

mod samples;
mod statistics;

use std::collections::{BTreeMap, BTreeSet};

use steptrace_decode::{Category, EventKind, Report, Run, Selection};

use self::samples::{Ops, Plan, Samples, is_whole};
pub use self::statistics::{Change, Verdict};
use self::statistics::{Judge, MOST_BATCHES};
use super::steps::{Step, Steps, main_session};
use super::summary::{NameTotals, Summary, Totals as Row, summary};
use crate::{Error, Result};
use steptrace_decode::Row as Key;

/// The chance of a false alarm for the total, and again for all the ops and categories together.
const RISK: f64 = 0.005;

/// What the samples are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Batches of this many steps. Times are for one step of one process.
    Batches(usize),
    /// One step on each side. Times are for one process.
    Steps,
    /// Single calls, since a side has no whole step. Times are the runs' totals.
    Calls,
}

/// One op or category.
pub struct Line<K> {
    pub key: K,
    pub change: Change,
    pub calls: [u64; 2],
}

impl<K> Line<K> {
    pub fn verdict(&self) -> Verdict {
        match self.calls {
            [0, _] => Verdict::Appeared,
            [_, 0] => Verdict::Vanished,
            _ => self.change.verdict(),
        }
    }

    pub fn has_changed(&self) -> bool {
        !matches!(self.verdict(), Verdict::Noise | Verdict::Unknown)
    }
}

pub struct Diff {
    pub basis: Basis,
    pub total: Change,
    /// Whether the total is the step's time, or else the self time of the selected spans.
    pub is_step_time: bool,
    /// Real changes first, and then by the size of the change.
    pub ops: Vec<Line<Key>>,
    pub categories: Vec<Line<Category>>,
    /// How many steps of each side are whole, and how many are not.
    pub steps: [[usize; 2]; 2],
    pub reports: [Report; 2],
}

fn ranked<K>(lines: impl Iterator<Item = Line<K>>) -> Vec<Line<K>> {
    let mut lines: Vec<_> = lines.filter(|line| line.calls != [0, 0]).collect();
    lines.sort_by(|one, other| {
        let by_size = other.change.added_ns.abs().total_cmp(&one.change.added_ns.abs());
        other.has_changed().cmp(&one.has_changed()).then(by_size)
    });
    lines
}

/// The ops of a summary. Those without a name of their own share one key for each kind and category.
fn op_rows(summary: Summary) -> (BTreeMap<Key, Row>, Report) {
    let mut rows = BTreeMap::<Key, Row>::new();
    for NameTotals { row: mut key, totals: row } in
        summary.names.into_iter().filter(|of| of.row.kind != EventKind::Step)
    {
        key.op_type = key.op_type.filter(|_| key.name.is_some());
        rows.entry(key).or_default().merge(&row);
    }
    (rows, summary.report)
}

/// The steps of the chosen step's session, and its place among them. Without a choice, the main session's.
fn session<'a>(steps: &'a Steps, selection: &Selection) -> Result<(Vec<Step<'a>>, Option<usize>)> {
    let mut list = steps.list();
    let main = main_session(&list);
    let Some(choice) = &selection.step else {
        list.retain(|step| step.session == main);
        return Ok((list, None));
    };
    let matches = |step: &&Step<'_>| {
        step.id == choice.id && (choice.session.is_none() || choice.session.as_deref() == step.session)
    };
    let found =
        list.iter().filter(matches).max_by_key(|step| step.session == main).ok_or(Error::NoSuchStep(choice.id))?;
    let session = found.session;
    list.retain(|step| step.session == session);
    let place = list.iter().rposition(|step| step.id == choice.id);
    Ok((list, place))
}

impl Diff {
    /// Compares two steps if both selections name one, and otherwise two runs.
    pub fn of(runs: [&Run; 2], selections: [&Selection; 2]) -> Result<Self> {
        let of_spans = selections.map(|selection| {
            let mut selection = selection.clone();
            selection.step = None;
            selection
        });
        let of_steps = of_spans.clone().map(|mut selection| {
            (selection.names, selection.categories, selection.threads, selection.min_duration_ns) = Default::default();
            selection
        });
        let found = [0, 1].map(|side| Steps::of(runs[side], &of_steps[side]));
        let sessions = [session(&found[0], selections[0])?, session(&found[1], selections[1])?];
        let whole = sessions.each_ref().map(|(steps, _)| steps.iter().filter(|step| is_whole(step)).count());
        let steps = [0, 1].map(|side| [whole[side], sessions[side].0.len() - whole[side]]);
        let [old, new] = [0, 1].map(|side| summary(runs[side], &of_spans[side], &Default::default()).map(op_rows));
        let ((old, old_report), (new, new_report)) = (old?, new?);
        let keys: Vec<Key> = old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().cloned().collect();
        let comparisons = keys.len() + keys.iter().map(|key| key.category).collect::<BTreeSet<_>>().len();
        let mut judge = Judge::new(RISK / comparisons.max(1) as f64);

        let (basis, plans) = match (sessions[0].1, sessions[1].1, whole[0].min(whole[1])) {
            (Some(first), Some(second), _) => {
                let (chosen, is_one_run) = ([first, second], std::ptr::eq(runs[0], runs[1]));
                let plan =
                    |side: usize| Plan::single(&sessions[side].0, chosen[side], is_one_run.then_some(chosen[1 - side]));
                (Basis::Steps, [0, 1].map(plan))
            }
            (.., 0) => return Ok(Self::by_calls(&judge, keys, [&old, &new], steps, [old_report, new_report])),
            (.., fewest) => {
                let size = (fewest / (MOST_BATCHES / 2)).max(1);
                (Basis::Batches(size), sessions.each_ref().map(|(steps, _)| Plan::batches(steps, size)))
            }
        };
        let compare = |judge: &mut Judge, sides: [&[f64]; 2]| {
            if basis == Basis::Steps { judge.steps(sides) } else { judge.batches(sides) }
        };
        let numbers: Ops = keys.iter().cloned().zip(0..).collect();
        let gathered = [0, 1].map(|side| samples::gather(runs[side], &of_spans[side], &plans[side], &numbers));
        let zeros = || plans.each_ref().map(|plan| Samples::zeros(plan.samples));
        let (mut by_category, mut all, mut ops) = (BTreeMap::new(), zeros(), Vec::new());
        for (key, (old, new)) in keys.into_iter().zip(gathered[0].iter().zip(&gathered[1])) {
            for sums in [&mut all, by_category.entry(key.category).or_insert_with(zeros)] {
                sums[0].add(old);
                sums[1].add(new);
            }
            let change = compare(&mut judge, [&old.times_ns, &new.times_ns]);
            ops.push(Line { key, change, calls: [old.calls, new.calls] });
        }
        let categories = ranked(by_category.into_iter().map(|(key, [old, new])| Line {
            key,
            change: compare(&mut judge, [&old.times_ns, &new.times_ns]),
            calls: [old.calls, new.calls],
        }));
        let is_step_time = of_steps == of_spans;
        let [old, new] =
            if is_step_time { plans.each_ref().map(Plan::step_times) } else { all.map(|all| all.times_ns) };
        let (total, ops) = (compare(&mut Judge::new(RISK), [&old, &new]), ranked(ops.into_iter()));
        Ok(Self { basis, total, is_step_time, ops, categories, steps, reports: [old_report, new_report] })
    }

    fn by_calls(
        judge: &Judge,
        keys: Vec<Key>,
        rows: [&BTreeMap<Key, Row>; 2],
        steps: [[usize; 2]; 2],
        reports: [Report; 2],
    ) -> Self {
        let nothing = Row::default();
        let ops = ranked(keys.into_iter().map(|key| {
            let rows = rows.map(|rows| rows.get(&key).unwrap_or(&nothing));
            let change = judge.calls(rows.map(|row| (row.self_ns as f64, &row.durations)));
            Line { key, change, calls: rows.map(|row| row.durations.count()) }
        }));
        let categories = ranked(Category::ALL.iter().map(|&key| {
            let members = || ops.iter().filter(move |line| line.key.category == key);
            let calls = [0, 1].map(|side| members().map(|line| line.calls[side]).sum());
            Line { key, change: Change::sum(members().map(|line| &line.change)), calls }
        }));
        let total = Change::sum(ops.iter().map(|line| &line.change));
        Self { basis: Basis::Calls, total, is_step_time: false, ops, categories, steps, reports }
    }

    /// Whether the total grew by more than `percent`. With too few samples to know the noise, growth counts.
    pub fn exceeds(&self, percent: f64) -> bool {
        matches!(self.total.verdict(), Verdict::Slower | Verdict::Unknown)
            && self.total.added_ns > self.total.before_ns * percent / 100.0
    }
}
