//! Which steps stand for a side, and the time of each op in them.
//!
//! A *sample* is one step, or a batch of steps in a row. Sums are integers, so that they do not depend on the
//! order in which threads add them up.

use std::ops::Range;

use rustc_hash::FxHashMap;
use steptrace_decode::index::{Step, StepNumber, Steps};
use steptrace_decode::packed::{Record, Sorter, Table};
use steptrace_decode::{Batch, BatchSink, Context, Event, EventKind, Flags, Row, Run, Selection, Split, record};

use super::statistics::MOST_BATCHES;
use crate::steps::step_within;
use crate::{Error, Result};

/// Sums of shares of a nanosecond have this many bits below the point.
const FRACTION_BITS: u32 = 10;
/// Threads are told apart in the first steps of each sample, up to about this many events in all.
const EVENTS_BY_THREAD: u64 = 1 << 20;

record! {
    /// One of a side's steps. `whole` counts the whole steps up to and with it, and is 0 if it is none.
    struct Member { number, whole, processes }
}

record! {
    /// An op's self time on one thread in one step.
    struct ThreadTime { sample, place, op, process, thread, ns }
}

impl Record for ThreadTime {
    fn absorb(&mut self, next: &Self) -> bool {
        let is_same = Self { ns: next.ns, ..*self } == *next;
        is_same.then(|| self.ns = self.ns.saturating_add(next.ns)).is_some()
    }
}

/// The steps of one side: those of its session that the selection has.
pub(super) struct Series<'a> {
    steps: &'a Steps,
    selection: &'a Selection,
    pub(super) session: Option<&'a str>,
    members: Table<Member>,
    /// How many are neither open, failed, partly lost nor cut by the selected times.
    pub(super) whole: u64,
    /// The step that the selection names.
    pub(super) chosen: Option<StepNumber>,
    events: u64,
    end_ns: u64,
}

impl<'a> Series<'a> {
    pub(super) fn new(run: &'a Run, selection: &'a Selection, context: &Context) -> Result<Self> {
        let (steps, meeting) = (context.steps(run)?, context.steps_meeting(run, selection)?);
        let (session, chosen) = (meeting.session(steps, selection), steps.chosen(selection).first().copied());
        let name = session.and_then(|session| session.name.as_deref());
        let mut series =
            Self { steps, selection, session: name, members: Table::default(), whole: 0, chosen, events: 0, end_ns: 0 };
        let all = session.into_iter().flat_map(|session| steps.in_session(session.number));
        for step in all.filter(|step| meeting.contains(step.number)).filter_map(|step| step_within(step, selection)) {
            let is_cut = selection.from_ns.is_some_and(|from_ns| step.start_ns() < from_ns)
                || selection.to_ns.is_some_and(|to_ns| step.end_ns() > to_ns);
            let is_whole = !(step.is_open() || step.has_failed() || step.is_incomplete || is_cut);
            series.whole += u64::from(is_whole);
            (series.events, series.end_ns) = (series.events + step.events(), series.end_ns.max(step.end_ns()));
            let (number, processes) = (step.number.index() as u64, step.processes().count() as u64);
            series.members.push(Member { number, whole: if is_whole { series.whole } else { 0 }, processes });
        }
        match &selection.step {
            Some(choice) if chosen.and_then(|number| series.place_of(number)).is_none() => {
                Err(Error::NoSuchStep(choice.id))
            }
            _ => Ok(series),
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.members.len() as u64
    }

    fn place_of(&self, number: StepNumber) -> Option<usize> {
        let place = self.members.partition_point(|member| member.number < number.index() as u64);
        self.members.get(place).filter(|member| member.number == number.index() as u64).map(|_| place)
    }

    /// The place of the latest step to begin by this time, and the times for which that is so.
    fn place_at(&self, at_ns: u64) -> (Option<usize>, Range<u64>) {
        let start_ns = |member: Member| self.steps.start_of(StepNumber::new(member.number as usize));
        if at_ns > self.end_ns {
            return (None, self.end_ns + 1..u64::MAX);
        }
        let next = self.members.partition_point(|&member| start_ns(member) <= at_ns);
        let [from_ns, until_ns] = [next.wrapping_sub(1), next].map(|place| self.members.get(place).map(start_ns));
        (next.checked_sub(1), from_ns.unwrap_or(0)..until_ns.unwrap_or(self.end_ns))
    }

    pub(super) fn whole_steps(&self) -> impl Iterator<Item = Step<'a>> {
        self.members.iter().filter(|member| member.whole > 0).filter_map(|member| self.step(member))
    }

    fn step(&self, member: Member) -> Option<Step<'a>> {
        self.steps.get(StepNumber::new(member.number as usize)).within(&self.selection.processes)
    }
}

/// Gives each step of a series the sample that it is a part of.
pub(super) struct Plan<'a> {
    series: &'a Series<'a>,
    /// For each sample but that of a chosen step, the count of whole steps at its first.
    firsts: Vec<u64>,
    /// How many steps each has, and in how many of those threads are told apart.
    size: u64,
    size_by_thread: u64,
    /// The step that is the first sample. The others then only show the spread.
    chosen: Option<StepNumber>,
}

/// At most [`MOST_BATCHES`] of the numbers below `count`, evenly spaced.
fn spread(count: u64) -> impl Iterator<Item = u64> {
    let kept = count.min(MOST_BATCHES as u64);
    (0..kept).map(move |index| index * count / kept)
}

impl<'a> Plan<'a> {
    /// Batches of `size` whole steps in a row. What is left over is the first steps, which warm up.
    pub(super) fn batches(series: &'a Series<'a>, size: u64) -> Self {
        let mut firsts: Vec<_> =
            spread(series.whole / size).map(|from_end| series.whole + 1 - (from_end + 1) * size).collect();
        firsts.reverse();
        let events_in_one_of_each = (series.events / series.len() + 1) * firsts.len() as u64;
        Self {
            series,
            firsts,
            size,
            size_by_thread: (EVENTS_BY_THREAD / events_in_one_of_each).clamp(1, size),
            chosen: None,
        }
    }

    /// The chosen step, and then others but for `rival`.
    pub(super) fn single(series: &'a Series<'a>, rival: Option<StepNumber>) -> Self {
        let count_at = |number| series.members.get(series.place_of(number)?).map(|member| member.whole);
        let mut skipped: Vec<_> =
            series.chosen.into_iter().chain(rival).filter_map(count_at).filter(|&count| count > 0).collect();
        skipped.sort_unstable();
        skipped.dedup();
        let past_skipped = |index: u64| skipped.iter().fold(index + 1, |count, &gap| count + u64::from(gap <= count));
        let firsts = spread(series.whole - skipped.len() as u64).map(past_skipped).collect();
        Self { series, firsts, size: 1, size_by_thread: 1, chosen: series.chosen }
    }

    pub(super) fn samples(&self) -> usize {
        self.firsts.len() + usize::from(self.chosen.is_some())
    }

    fn is_chosen(&self, member: Member) -> bool {
        self.chosen.is_some_and(|number| number.index() as u64 == member.number)
    }

    /// A step's sample, and how many of that sample's steps come before it.
    fn sample_of(&self, member: Member) -> Option<(usize, u64)> {
        if self.is_chosen(member) {
            return Some((0, 0));
        }
        let at = self.firsts.partition_point(|&first| first <= member.whole).checked_sub(1)?;
        Some((at + usize::from(self.chosen.is_some()), member.whole - self.firsts[at]))
            .filter(|found| found.1 < self.size)
    }

    /// The mean time of the steps of each sample.
    pub(super) fn step_times(&self) -> Vec<f64> {
        let mut sums_ns = vec![0.0; self.samples()];
        for (member, (sample, _)) in
            self.series.members.iter().filter_map(|member| Some((member, self.sample_of(member)?)))
        {
            sums_ns[sample] += self.series.step(member).map_or(0, |step| step.duration_ns()) as f64;
        }
        sums_ns.into_iter().map(|ns| ns / self.size as f64).collect()
    }
}

/// The ops to tell apart, with their numbers. All other names share the rows that have none.
pub(super) type Ops = FxHashMap<Row, usize>;

/// The times of an op or a category on one side.
#[derive(Clone, Default)]
pub(super) struct Samples {
    /// By sample, the self time in one step of one process.
    pub(super) times_ns: Vec<f64>,
    /// The same over all whole steps, or in the chosen one.
    pub(super) mean_ns: f64,
    /// The part of that which is not from steps that ran beside them, as requests do beside a batch.
    pub(super) own_mean_ns: f64,
    /// In those steps.
    pub(super) calls: u64,
}

impl Samples {
    pub(super) fn add(&mut self, other: &Self) {
        self.times_ns.resize(other.times_ns.len(), 0.0);
        self.times_ns.iter_mut().zip(&other.times_ns).for_each(|(sum, ns)| *sum += ns);
        (self.mean_ns, self.calls) = (self.mean_ns + other.mean_ns, self.calls + other.calls);
        self.own_mean_ns += other.own_mean_ns;
    }
}

/// An op on the thread that had most of it in each step.
#[derive(Clone, Default)]
pub(super) struct Busiest {
    /// By sample, that thread's self time in one step.
    pub(super) times_ns: Vec<f64>,
    /// The process and the serial of the busiest thread in the chosen step, or else in the one where it had most.
    pub(super) thread: Option<(usize, u32)>,
    /// Whether several threads ran it in one step.
    pub(super) is_shared: bool,
}

/// One thread's share of the sums.
struct Adder<'a> {
    plan: &'a Plan<'a>,
    ops: &'a Ops,
    /// By row, once it is known.
    op_of_row: Vec<Option<Option<usize>>>,
    /// For each op: its calls, its total, the part of that from other steps, and its sum in each sample.
    sums: Vec<u64>,
    by_thread: Sorter<ThreadTime>,
}

const CALLS: usize = 0;
const TOTAL: usize = 1;
const OF_OTHER_STEPS: usize = 2;
const FIRST_SAMPLE: usize = 3;

impl Adder<'_> {
    fn op_of(&mut self, batch: &Batch<'_>, event: &Event<'_>) -> Option<usize> {
        let index = event.row().index();
        self.op_of_row.resize(self.op_of_row.len().max(index + 1), None);
        *self.op_of_row[index].get_or_insert_with(|| {
            let row = batch.row(event.row());
            self.ops.get(row).or_else(|| self.ops.get(&super::nameless(row))).copied()
        })
    }

    /// Adds events of one thread that count with the step at `place`.
    fn add(&mut self, batch: &Batch<'_>, events: Range<usize>, place: usize, is_of_other_step: bool) {
        let (plan, width) = (self.plan, FIRST_SAMPLE + self.plan.samples());
        let Some(member) = plan.series.members.get(place) else { return };
        let counts = if plan.chosen.is_some() { plan.is_chosen(member) } else { member.whole > 0 };
        let (sample, process) = (plan.sample_of(member), batch.process().index() as u64);
        for event in
            events.map(|at| batch.event(at)).filter(|event| !event.flags().intersects(Flags::POINT | Flags::INCOMPLETE))
        {
            let Some(op) = self.op_of(batch, &event).filter(|_| event.kind() != EventKind::Step) else { continue };
            let (sums, ns) = (&mut self.sums[op * width..][..width], batch.self_ns()[event.index()]);
            let share = ns.saturating_mul(1 << FRACTION_BITS) / member.processes;
            if counts {
                (sums[CALLS], sums[TOTAL]) = (sums[CALLS] + 1, sums[TOTAL].saturating_add(share));
                sums[OF_OTHER_STEPS] = sums[OF_OTHER_STEPS].saturating_add(if is_of_other_step { share } else { 0 });
            }
            let Some((sample, earlier)) = sample else { continue };
            sums[FIRST_SAMPLE + sample] = sums[FIRST_SAMPLE + sample].saturating_add(share);
            if earlier < plan.size_by_thread {
                let (sample, place, op, thread) =
                    (sample as u64, place as u64, op as u64, event.thread_serial().into());
                self.by_thread.push(ThreadTime { sample, place, op, process, thread, ns });
            }
        }
    }
}

impl BatchSink for Adder<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        let (series, mut latest) = (self.plan.series, (None, 0..0));
        series.steps.split(batch, |events, _, number| match number.and_then(|number| series.place_of(number)) {
            Some(place) => self.add(batch, events, place, false),
            None => {
                for at in events {
                    if !latest.1.contains(&batch.start_ns()[at]) {
                        latest = series.place_at(batch.start_ns()[at]);
                    }
                    latest.0.into_iter().for_each(|place| self.add(batch, at..at + 1, place, number.is_some()));
                }
            }
        });
    }
}

fn busiest(plan: &Plan<'_>, ops: usize, times: impl Iterator<Item = ThreadTime>) -> Vec<Busiest> {
    let mut all = vec![(Busiest { times_ns: vec![0.0; plan.samples()], ..Busiest::default() }, 0); ops];
    let mut times = times.peekable();
    while let Some(mut most) = times.next() {
        let (found, most_ns) = &mut all[most.op as usize];
        while let Some(next) = times.next_if(|next| (next.place, next.op) == (most.place, most.op)) {
            (most, found.is_shared) = (if next.ns > most.ns { next } else { most }, true);
        }
        found.times_ns[most.sample as usize] += most.ns as f64 / plan.size_by_thread as f64;
        if most.ns > *most_ns && (plan.chosen.is_none() || most.sample == 0) {
            (found.thread, *most_ns) = (Some((most.process as usize, most.thread as u32)), most.ns);
        }
    }
    all.into_iter().map(|(found, _)| found).collect()
}

/// The samples of each of `ops`, by its number.
pub(super) fn take(
    run: &Run,
    selection: &Selection,
    plan: &Plan<'_>,
    ops: &Ops,
    context: &Context,
) -> Result<Vec<(Samples, Busiest)>> {
    let width = FIRST_SAMPLE + plan.samples();
    let new =
        || Adder { plan, ops, op_of_row: Vec::new(), sums: vec![0; ops.len() * width], by_thread: Sorter::default() };
    let mut all = new();
    for adder in context.scan_parallel(run, selection, Split::Batches, new)?.0 {
        all.sums.iter_mut().zip(adder.sums).for_each(|(sum, more)| *sum = sum.saturating_add(more));
        all.by_thread.append(adder.by_thread);
    }
    let mean = |sum: u64, steps: u64| sum as f64 / (steps << FRACTION_BITS) as f64;
    let counted_steps = if plan.chosen.is_some() { 1 } else { plan.series.whole };
    let samples = all.sums.chunks(width).map(|sums| Samples {
        times_ns: sums[FIRST_SAMPLE..].iter().map(|&sum| mean(sum, plan.size)).collect(),
        mean_ns: mean(sums[TOTAL], counted_steps),
        own_mean_ns: mean(sums[TOTAL] - sums[OF_OTHER_STEPS], counted_steps),
        calls: sums[CALLS],
    });
    Ok(samples.zip(busiest(plan, ops.len(), all.by_thread.sorted())).collect())
}
