//! What each thread is in, and what it did last.
//!
//! A thread's *stack* is its open spans. A span that is open and has left its thread, as a transfer does, is
//! *pending*. The first pass finds both, and how late each thread's last events are. The second copies only
//! those, so that the millions before them cost nothing. A process that launches device work also has `streams`.

mod collect;
mod frame;
pub(crate) mod streams;

use std::sync::{Mutex, PoisonError};

use serde::Serialize;
use steptrace_decode::batch::{Batch, Split};
use steptrace_decode::{Category, Context, LeftOutStep, Process, ProcessReport, Report, Role, Run, Selection, State};
use steptrace_format::syntax::glob_matches;

use self::collect::KeptProcess;
pub use self::frame::{Frame, Length};
pub use self::streams::Stream;
use crate::{Result, json};

/// The copies of events take about this much. Each process has its share, so that none crowds out another.
const MOST_BYTES: usize = 32 << 20;

/// Where the selected processes are.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Stacks {
    /// How much of the run is known.
    #[serde(flatten)]
    pub completeness: json::Completeness,
    /// The processes, in order.
    pub processes: Vec<ProcessStacks>,
    /// Whether a filter chose among the events of a process.
    #[serde(skip)]
    pub is_filtered: bool,
    /// Loss and damage.
    #[serde(skip)]
    pub report: Report,
}

/// Where one process is.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ProcessStacks {
    /// Its short name, such as `train rank 2`.
    #[serde(skip)]
    pub label: String,
    /// The id of its recording.
    #[serde(serialize_with = "json::hex")]
    pub id: u64,
    /// The program's file name.
    pub program: String,
    /// The process id.
    pub pid: u64,
    /// The rank that it holds.
    pub rank: Option<u64>,
    /// Its part in its run.
    #[serde(serialize_with = "json::text")]
    pub role: Role,
    /// The rank that it inherited, if it is a helper.
    pub helps: Option<u64>,
    /// Its attempt.
    pub attempt: usize,
    /// The host's name.
    pub host: String,
    /// What became of it.
    #[serde(serialize_with = "json::text")]
    pub state: State,
    /// Whether a signal or a debugger holds it.
    pub stopped: bool,
    /// When it was last known to live.
    #[serde(serialize_with = "json::text")]
    pub last_unix_ns: u64,
    /// How many of its threads have exited.
    pub exited_threads: u64,
    /// How many have panicked. Only the latest have their panics listed.
    pub panicked_threads: u64,
    /// Its threads, without those that exited in good order, unless the selection names threads.
    pub threads: Vec<ThreadStack>,
    /// The oldest first.
    pub pending: Vec<Frame>,
    /// How many more are pending.
    pub pending_left_out: u64,
    /// Its devices' streams, unless a filter chooses among its events, or it has exited and all were reported.
    pub streams: Vec<Stream>,
}

/// Where one thread is.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ThreadStack {
    /// Its number in the process.
    pub serial: u32,
    /// The operating system's id for it.
    pub tid: u32,
    /// Its last name, or nothing.
    pub name: String,
    /// Whether it exited before its process did.
    pub exited: bool,
    /// Its open spans, from the outside in.
    pub open: Vec<Frame>,
    /// How many more are open.
    pub open_left_out: u64,
    /// The spans that its last panic ended, from the outside in.
    pub last_panic: Vec<Frame>,
    /// Its last events, in the order in which they ended.
    pub last: Vec<Frame>,
}

/// Finds the stacks of the selected threads, each with so many of its `last_events`.
pub fn stacks(run: &Run, selection: &Selection, context: &Context, last_events: usize) -> Result<Stacks> {
    let count = if selection.processes.is_empty() { run.processes().len() } else { selection.processes.len() };
    let bytes_each = (MOST_BYTES / count.max(1)).max(128 << 10);
    let kept: Vec<_> = run.processes().iter().map(|_| Mutex::new(KeptProcess::new(last_events, bytes_each))).collect();
    let of = |process: usize| kept[process].lock().unwrap_or_else(PoisonError::into_inner);
    let pass = |take: fn(&mut KeptProcess, &Batch<'_>)| {
        let new_sink = || move |batch: &Batch<'_>| take(&mut of(batch.process().index()), batch);
        context.scan_parallel(run, selection, Split::Processes, new_sink).map(|(_, report)| report)
    };
    let report = pass(KeptProcess::survey)?;
    for found in &report.processes {
        let (steps, mut kept) = (run.processes()[found.index].left_out_steps(), of(found.index));
        steps.iter().filter(|step| is_selected(step, found, selection)).for_each(|step| kept.add_left_out(step));
        // A thread that has exited in good order says nothing about a hang, unless it was asked for.
        for thread in found.threads.iter().filter(|thread| thread.exited && selection.threads.is_empty()) {
            if kept.threads.get(&thread.serial).is_some_and(|thread| thread.is_at_rest()) {
                kept.threads.remove(&thread.serial);
            }
        }
    }
    if last_events > 0 {
        pass(KeptProcess::copy_last)?;
    }
    let mut of_events = selection.clone();
    of_events.processes.clear();
    let is_filtered = of_events != Selection::default();
    let list = |found: &ProcessReport| {
        let process = &run.processes()[found.index];
        let mut streams = if is_filtered { Vec::new() } else { streams::find(run, process, found.last_ns, context)? };
        let is_cut_short =
            matches!(process.description().state, State::Running | State::Copied | State::Died | State::Unknown);
        streams.retain(|stream| stream.unreported > 0 || is_cut_short);
        Ok(ProcessStacks {
            streams,
            ..ProcessStacks::new(process, found, std::mem::take(&mut of(found.index)), is_filtered)
        })
    };
    let processes = report.processes.iter().map(list).collect::<Result<_>>()?;
    Ok(Stacks { completeness: (&report).into(), processes, is_filtered, report })
}

impl ProcessStacks {
    fn new(process: &Process, found: &ProcessReport, mut kept: KeptProcess, is_filtered: bool) -> Self {
        let aged = |mut frames: Vec<Frame>| {
            frames.iter_mut().for_each(|frame| frame.age_ns = found.last_ns.saturating_sub(frame.start_unix_ns));
            frames
        };
        let threads = found.threads.iter().filter_map(|thread| {
            // Without filters, a live thread is listed even if it has no event.
            let idle = || (!thread.exited && !is_filtered).then(Default::default);
            let mut kept = kept.threads.remove(&thread.serial).or_else(idle)?;
            Some(ThreadStack {
                serial: thread.serial,
                tid: thread.os_id,
                name: thread.name.clone(),
                exited: thread.exited,
                open: aged(kept.take_open()),
                open_left_out: kept.open_left_out,
                last_panic: aged(kept.panic_frames()),
                last: aged(kept.last),
            })
        });
        let (threads, description) = (threads.collect(), process.description());
        kept.pending.sort_by_key(|frame| frame.start_unix_ns);
        Self {
            label: description.label(),
            id: description.id,
            program: description.program.clone(),
            pid: description.pid,
            rank: description.rank,
            role: description.role,
            helps: description.helps,
            attempt: process.attempt(),
            host: description.host.clone(),
            state: description.state,
            stopped: description.is_stopped(),
            last_unix_ns: found.last_ns,
            exited_threads: found.threads.iter().filter(|thread| thread.exited).count() as u64,
            panicked_threads: kept.panicked_threads.len() as u64,
            threads,
            pending: aged(kept.pending),
            pending_left_out: kept.pending_left_out,
            streams: Vec::new(),
        }
    }
}

/// Whether the filters would keep the step's span, if it had one.
fn is_selected(step: &LeftOutStep<'_>, process: &ProcessReport, selection: &Selection) -> bool {
    let Selection { step: choice, from_ns, to_ns, threads, categories, names, min_duration_ns, .. } = selection;
    let end_ns = step.panicked_ns.unwrap_or(process.last_ns);
    let thread = process.threads.iter().find(|thread| thread.serial == step.thread);
    let names_thread = |glob: &String| {
        thread.is_some_and(|thread| glob_matches(glob, &thread.name) || glob.parse() == Ok(thread.os_id))
    };
    let session = choice.as_ref().and_then(|choice| choice.session.as_deref()).or(selection.session.as_deref());
    choice.as_ref().is_none_or(|choice| choice.id == step.id)
        && selection.conditions.is_empty()
        && session.is_none_or(|session| session == step.session.unwrap_or(""))
        && from_ns.is_none_or(|from_ns| end_ns >= from_ns)
        && to_ns.is_none_or(|to_ns| step.start_ns <= to_ns)
        && end_ns.saturating_sub(step.start_ns) >= *min_duration_ns
        && (threads.is_empty() || threads.iter().any(names_thread))
        && (categories.is_empty() || categories.contains(&Category::Step))
        && (names.is_empty() || names.iter().any(|glob| glob_matches(glob, "step")))
}
