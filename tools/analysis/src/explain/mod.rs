//! Why a step was slow, and who a job is waiting for.
//!
//! One decoding surveys the run. A second one loads the steps to explain and a few typical ones, so
//! memory follows the size of a step, and not the length of the run.

pub mod attempts;
mod calls;
mod compare;
mod graph;
pub mod json;
mod left_out;
mod load;
mod model;
mod panics;
mod path;
mod ranks;
mod stall;
mod steps;
mod survey;
pub mod wording;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Process, Report, Run, Selection};

use self::graph::{FIRST_STREAM, Graph};
use self::load::{Loader, Names, Wanted};
pub use self::model::*;
use self::path::Stretch;
use self::steps::{Step, Steps, Typical};
use self::survey::Survey;
use crate::{Error, Result};

/// The graphs of one decoding take about this much, and no single one takes more.
const GRAPH_BYTES: u64 = 384 << 20;
/// A busy scheduler can keep a thread from its processor for about this long, a few time slices.
/// A recording cannot tell that from a slow op.
pub const SCHEDULER_NS: u64 = 20_000_000;
/// A live process counts as stuck after ten typical steps, but not sooner than this.
const LEAST_PATIENCE_NS: u64 = 1_000_000_000;

/// A helper is no rank. It matters only when someone waits for it.
fn is_helper(process: &Process) -> bool {
    process.description().role == steptrace_decode::Role::Helper
}

/// Explains the step that `selection` names, the one that a capture is for, or else the `count` slowest. If the job has stalled, the
/// step in which it did so comes first among those.
pub fn explain(run: &Run, selection: &Selection, count: usize) -> Result<(Explanation, Report)> {
    let mut selection = selection.clone();
    let choice = selection.step.take();
    let (surveys, report) = steptrace_decode::Context::default().decode_parallel(run, &selection, Survey::default);
    let Survey { steps, calls, mut endings, .. } = surveys.into_iter().reduce(Survey::merge).unwrap_or_default();
    let steps = steps.finish();
    let choice = choice.or_else(|| crate::captured::step(run).filter(|step| steps.find(step).is_some()));
    left_out::add_to_endings(run, &report, &mut endings);
    let typical_ns = steps.typical(run, steps.main_session, None).map(|typical| typical.duration_ns);

    let mut explanation = Explanation {
        mismatches: calls.mismatches(),
        missing_ranks: stall::missing_ranks(run),
        failed_steps: steps.failed(),
        is_chosen: choice.is_some(),
        ..Explanation::default()
    };
    // A filter can hide that a rank did join.
    if selection == Selection::default() {
        let patience_ns = typical_ns.unwrap_or(0).saturating_mul(10).max(LEAST_PATIENCE_NS);
        explanation.stalls = stall::Job {
            run,
            report: &report,
            calls: &calls,
            endings: &endings,
            panics: &panics::lasting((run, &report), &endings, &steps, patience_ns),
            patience_ns,
            main_session: steps.main_session,
        }
        .stalls();
    }
    left_out::join_stalls(&mut explanation.stalls);
    if !explanation.mismatches.is_empty() {
        explanation.stalls.retain(|stall| stall.cause != StallCause::Deadlock);
    }
    let ranks = run.processes().iter().filter(|process| !is_helper(process)).count();
    let mut suspect = usual_straggler(&calls.stragglers(steps.main_session), ranks, typical_ns.unwrap_or(u64::MAX));
    drop((calls, endings));

    let stuck = steps.stuck().filter(|_| explanation.stalls.len() + explanation.mismatches.len() > 0);
    let targets = match &choice {
        Some(choice) => vec![steps.find(choice).ok_or(Error::NoSuchStep(choice.id))?],
        None => {
            let slowest = steps.slowest(count).into_iter().filter(|&index| Some(index) != stuck);
            stuck.into_iter().chain(slowest).take(count).collect()
        }
    };
    let mut rest = &targets[..];
    while let Some(&first) = rest.first() {
        let (batch, taken) = Batch::load(run, &selection, &steps, rest);
        for (slot, &index) in rest[..taken].iter().enumerate() {
            let is_stalled =
                stuck.is_some_and(|stuck| (stuck..steps.of_session(steps.main_session).end).contains(&index));
            explanation.steps.push(batch.explain(slot, index, is_stalled, &report));
        }
        let suspect = suspect.take().filter(|_| steps.all[first].key.0 == steps.main_session);
        explanation.laggard = explanation.laggard.or_else(|| batch.laggard(suspect?));
        rest = &rest[taken..];
    }
    Ok((explanation, report))
}

/// A process that is the straggler in most steps.
struct Suspect {
    process: u32,
    steps_last: u64,
    steps: u64,
    late_ns: u64,
}

fn usual_straggler(stragglers: &[(u32, u64)], processes: usize, typical_ns: u64) -> Option<Suspect> {
    const FEWEST_STEPS: usize = 8;
    let mut by_process = FxHashMap::<u32, Vec<u64>>::default();
    stragglers.iter().for_each(|&(process, ns)| by_process.entry(process).or_default().push(ns));
    let (process, times) = by_process.into_iter().find(|(_, times)| times.len() * 2 > stragglers.len())?;
    let (steps_last, late_ns) = (times.len() as u64, compare::median(times.into_iter()));
    // Someone is always last, so it must be three standard deviations more often than by chance.
    let (steps, chance) = (stragglers.len() as f64, 1.0 / processes.max(2) as f64);
    let is_often = steps_last as f64 > steps * chance + 3.0 * (steps * chance * (1.0 - chance)).sqrt();
    (is_often && stragglers.len() >= FEWEST_STEPS && late_ns >= typical_ns / 10).then_some(Suspect {
        process,
        steps_last,
        steps: stragglers.len() as u64,
        late_ns,
    })
}

/// Some steps of one session, loaded together with typical ones.
struct Batch<'a> {
    run: &'a Run,
    steps: &'a Steps,
    typical: Option<Typical>,
    /// The graph and the path of each step to explain, and then of each typical one.
    loaded: Vec<(Graph, Vec<Stretch>)>,
    examples: Vec<usize>,
    names: Names,
}

/// The shortest op to keep, so that a step's graph fits. A thread has time for only so many longer ones.
fn shortest_ns(step: &Step) -> u64 {
    const BYTES_PER_SPAN_AND_THREADS: u128 = 64 * 4;
    let busy_ns = u128::from(step.duration_ns()) * u128::from(step.processes.max(1));
    let ns = (busy_ns * BYTES_PER_SPAN_AND_THREADS).div_ceil(GRAPH_BYTES.into());
    if step.weight > GRAPH_BYTES && !step.repeats { ns.try_into().unwrap_or(u64::MAX) } else { 0 }
}

impl<'a> Batch<'a> {
    /// Loads as many of `targets` as fit, and returns their number too.
    fn load(run: &'a Run, selection: &Selection, steps: &'a Steps, targets: &[usize]) -> (Self, usize) {
        let fitting = |candidates: &[usize], mut room: u64| {
            let fits = |&&index: &&usize| room.checked_sub(steps.all[index].weight).map(|left| room = left).is_some();
            candidates.iter().take_while(fits).count().max(1).min(candidates.len())
        };
        let mut slots = targets[..fitting(targets, GRAPH_BYTES / 2)].to_vec();
        let (taken, first) = (slots.len(), targets[0]);
        let typical = steps.typical(run, steps.all[first].key.0, Some(first));
        let candidates = typical.as_ref().map_or(&[][..], |typical| &typical.examples);
        let mut slot_of = |index: usize| {
            slots.iter().position(|&known| known == index).unwrap_or_else(|| {
                slots.push(index);
                slots.len() - 1
            })
        };
        let examples = candidates[..fitting(candidates, GRAPH_BYTES / 2)].iter().map(|&index| slot_of(index)).collect();

        let want = |(slot, &index): (usize, &usize)| {
            let step = &steps.all[index];
            Wanted { step, with_strangers: slot < taken, shortest_ns: shortest_ns(step) }
        };
        let wanted: Vec<_> = slots.iter().enumerate().map(want).collect();
        let (graphs, names) = Loader::finish(
            steptrace_decode::Context::default().decode_parallel(run, selection, || Loader::new(&wanted)).0,
        );
        let with_path = |(graph, wanted): (Graph, &Wanted<'_>)| {
            let path = path::critical_path(&graph, wanted.step);
            (graph, path)
        };
        let loaded = graphs.into_iter().zip(&wanted).map(with_path).collect();
        (Self { run, steps, typical, loaded, examples, names }, taken)
    }

    fn examples(&self) -> Vec<(&Graph, &[Stretch])> {
        self.examples.iter().map(|&slot| (&self.loaded[slot].0, &self.loaded[slot].1[..])).collect()
    }

    /// Being last can be the scheduler's habit, so something in the process must be slower too.
    fn laggard(&self, Suspect { process, steps_last, steps, late_ns }: Suspect) -> Option<Laggard> {
        let (slower_by_ns, difference) = compare::from_peers(process, &self.examples(), &self.names)?;
        let least_ns = (late_ns / 4).max(self.typical.as_ref()?.duration_ns / 20);
        (slower_by_ns > least_ns).then_some(Laggard { steps_last, steps, late_ns, difference })
    }

    /// A step in which the job stalled is not called slow, since the stall explains its time.
    fn explain(&self, slot: usize, index: usize, is_stalled: bool, report: &Report) -> StepExplanation {
        let (step, (graph, path), examples) = (&self.steps.all[index], &self.loaded[slot], self.examples());
        let differences =
            if examples.is_empty() { Vec::new() } else { compare::from_typical((graph, path), &examples, &self.names) };
        let thread_names = thread_names(report, path);
        let part = |stretch: &Stretch| Part {
            place: compare::place_of(&self.names, stretch),
            thread: Some(stretch.thread).filter(|&thread| (1..FIRST_STREAM).contains(&thread)),
            thread_name: thread_names.get(&(stretch.process, stretch.thread)).cloned(),
            during_ns: stretch.during_ns.clone(),
            is_inferred: stretch.is_inferred,
        };
        let processes = || graph.ranks.keys().map(|&process| &self.run.processes()[process as usize]);
        let lost = processes().filter(|process| process.lost_events_during(step.during_ns.start, step.during_ns.end));
        let is_rank = |process: usize| !is_helper(&self.run.processes()[process]);
        let count = |graph: &Graph| graph.ranks.keys().filter(|&&process| is_rank(process as usize)).count();
        let usual_count = compare::median(examples.iter().map(|(graph, _)| count(graph) as u64)) as usize;
        let is_first = self.steps.of_session(step.key.0).start == index && !examples.is_empty();
        let verdict = match verdict(step, is_first, self.typical.as_ref(), &differences) {
            Verdict::Slow if !step.is_open && !is_stalled => Verdict::Slow,
            _ if step.is_unfinished() => Verdict::Unfinished,
            other => other,
        };
        StepExplanation {
            name: self.steps.name(index),
            process: step.process as usize,
            during_ns: step.during_ns.clone(),
            typical_ns: self.typical.as_ref().map(|typical| typical.duration_ns),
            noise_ns: self.typical.as_ref().map_or(0, |typical| typical.noise_ns),
            verdict,
            failure: graph.failure.as_ref().map(|(_, reason)| reason.clone()),
            path: path.iter().map(part).collect(),
            differences,
            ranks: ranks::times(graph).into_iter().filter(|time| is_rank(time.process) || count(graph) == 0).collect(),
            straggler: ranks::straggler(graph),
            caveats: Caveats {
                lost_events: lost.map(|process| process.index()).collect(),
                absent_processes: if step.repeats { 0 } else { usual_count.saturating_sub(count(graph)) },
                repeats: step.repeats,
                is_first,
                shortest_span_ns: shortest_ns(step),
                has_unaligned_hosts: !steptrace_decode::index::share_a_clock(processes()),
            },
        }
    }
}

/// The names of the path's threads, by process and serial.
fn thread_names(report: &Report, path: &[Stretch]) -> FxHashMap<(u32, u32), Arc<str>> {
    let on_path: FxHashSet<_> = path.iter().map(|stretch| (stretch.process, stretch.thread)).collect();
    let all = report.processes.iter().flat_map(|process| {
        process.threads.iter().map(|thread| ((process.index as u32, thread.serial), thread.name.as_str()))
    });
    all.filter(|(key, name)| !name.is_empty() && on_path.contains(key)).map(|(key, name)| (key, name.into())).collect()
}

/// What the step's time alone says.
fn verdict(step: &Step, is_first: bool, typical: Option<&Typical>, differences: &[Difference]) -> Verdict {
    let Some(typical) = typical else { return Verdict::Alone };
    let excess_ns = step.duration_ns().saturating_sub(typical.duration_ns);
    if excess_ns <= typical.noise_ns {
        return Verdict::Normal;
    }
    // Many threads that each lost a time slice add up too, but not in one process.
    let process = differences.first().map(|largest| largest.place.process);
    let in_process = differences.iter().filter(|difference| Some(difference.place.process) == process);
    let added_ns = in_process.map(|difference| difference.added_ns).sum::<u64>().min(excess_ns);
    let least_ns = typical.noise_ns.max(SCHEDULER_NS);
    let is_far_out = excess_ns > least_ns.saturating_mul(4) && !differences.is_empty();
    // A first step also pays for cold threads, caches and connections.
    if is_far_out || added_ns > least_ns && !is_first { Verdict::Slow } else { Verdict::Unclear }
}
