//! What a recording is: its runs, processes, threads and clocks, and what it lacks.

use serde::{Serialize, Serializer};
use steptrace_decode::{
    AttemptEntry, Batch, BatchSink, Capture, CapturedStep, Catalog, ClockBreakKind, Context, EventCounts, Flags,
    Process, ProcessReport, Report, Run, Selection, Split,
};

use crate::Result;
use crate::attempts::Ending;
use crate::json::{self, Completeness};

/// The runs under some paths, and the processes that were read.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info<'a> {
    /// How much of the run is there.
    #[serde(flatten)]
    pub completeness: Completeness,
    /// How many events the selection has.
    pub selected: u64,
    /// The first hundred damaged places.
    pub damage: Vec<DamagedPlace>,
    /// All the runs, the oldest first.
    pub runs: Vec<RunInfo<'a>>,
    /// In the order of [`Run::processes`].
    pub processes: Vec<ProcessInfo<'a>>,
    /// What decoding found, but for the threads, which are in `processes`.
    #[serde(skip)]
    pub report: Report,
}

/// Where a file is damaged.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DamagedPlace {
    /// The file.
    pub path: String,
    /// The byte.
    pub offset: u64,
    /// What is wrong there.
    pub problem: String,
}

/// One run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunInfo<'a> {
    /// Its id.
    pub id: &'a str,
    /// When its first process started.
    #[serde(serialize_with = "json::text")]
    pub start_unix_ns: u64,
    /// How many processes it has.
    pub processes: usize,
    /// Its attempts, in order.
    pub attempts: Vec<AttemptInfo>,
}

/// One attempt of a run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AttemptInfo {
    /// Its number, from 0.
    pub attempt: usize,
    /// When it began.
    #[serde(serialize_with = "json::text")]
    pub start_unix_ns: u64,
    /// How many processes it has.
    pub processes: usize,
    /// `running`, `exited`, `died` or `unknown`.
    pub state: &'static str,
}

/// One process. [`Description`](steptrace_decode::Description) says more of the fields that it has too.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProcessInfo<'a> {
    /// The id of its recording.
    #[serde(serialize_with = "json::hex")]
    pub id: u64,
    /// The id of its run.
    pub run: &'a str,
    /// The last attempt that it lived in.
    pub attempt: usize,
    /// Where it was read from.
    pub path: String,
    /// Such as `1.0`.
    pub format_version: String,
    /// The program's file name.
    pub program: &'a str,
    /// Its process id.
    pub pid: u64,
    /// The rank that it holds.
    pub rank: Option<u64>,
    /// `holder` or `helper`.
    pub role: &'static str,
    /// The rank that it helps.
    pub helps: Option<u64>,
    /// What its launchers had counted.
    pub restarts: Option<Restarts>,
    /// Where its job's ranks meet.
    pub rendezvous: Option<&'a str>,
    /// Its host.
    pub host: &'a str,
    /// The recording that it was forked from.
    #[serde(serialize_with = "json::optional_hex")]
    pub parent: Option<u64>,
    /// Whether it runs, or how it ended.
    pub state: &'static str,
    /// Whether a signal or a debugger holds it.
    pub stopped: bool,
    /// When its recording started.
    #[serde(serialize_with = "json::text")]
    pub start_unix_ns: u64,
    /// For how long it is known to have lived since.
    pub duration_ns: u64,
    /// Its clock.
    pub clock: ClockInfo<'a>,
    /// Its first filter, and each later change.
    pub settings: Vec<Setting<'a>>,
    /// Its loss equation.
    #[serde(serialize_with = "json::events")]
    pub events: EventCounts,
    /// Its rule for `STEPTRACE_SAMPLE`.
    pub sampling: Option<String>,
    /// The step that it was saved for, if it is a capture.
    pub captured: Option<CaptureCause>,
    /// The captures that it has saved.
    pub captures: Vec<CaptureInfo>,
    /// Where its events are missing.
    pub gaps: Vec<GapInfo>,
    /// By serial.
    #[serde(serialize_with = "threads")]
    pub threads: Vec<steptrace_decode::ThreadReport>,
    /// The process itself.
    #[serde(skip)]
    pub process: &'a Process,
}

/// How often a job had been restarted.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Restarts {
    /// By Slurm.
    pub slurm: u64,
    /// By torchrun.
    pub torchrun: u64,
}

/// A process's clock.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClockInfo<'a> {
    /// `counter` or `os`.
    pub source: &'a str,
    /// Its rate.
    pub ticks_per_second: u64,
    /// Where it jumped.
    pub breaks: Vec<BreakInfo>,
    /// How often it ran backwards on a thread.
    pub reversals: u64,
    /// How it relates to other hosts' clocks.
    pub alignment: AlignmentInfo<'a>,
}

/// A jump of a clock.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct BreakInfo {
    /// When.
    #[serde(serialize_with = "json::text")]
    pub at_unix_ns: u64,
    /// `counter` or `wall_clock`.
    pub kind: &'static str,
    /// By how much.
    pub jump_ns: i64,
}

/// What was added to a host's times.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct AlignmentInfo<'a> {
    /// See [`Alignment`](steptrace_decode::index::Alignment).
    pub state: &'static str,
    /// The host whose clock they were put on.
    pub to_host: Option<&'a str>,
    /// What was added at `at_unix_ns`.
    pub offset_ns: i64,
    /// How far that can be from the truth.
    pub uncertainty_ns: Option<u64>,
    /// How fast the offset changes.
    pub drift_ppm: f64,
    /// The middle of the host's links.
    #[serde(serialize_with = "json::optional_text")]
    pub at_unix_ns: Option<u64>,
}

/// A change of what is recorded.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Setting<'a> {
    /// When.
    #[serde(serialize_with = "json::text")]
    pub at_unix_ns: u64,
    /// The new levels.
    pub filter: Option<&'a str>,
    /// The globs that are muted from then on.
    pub muted: Option<Vec<&'a str>>,
}

/// The step that a capture was saved for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CaptureCause {
    /// Its id.
    #[serde(serialize_with = "json::text")]
    pub step: u64,
    /// Its session.
    pub session: Option<String>,
    /// `slow`, `failed` or `open`.
    pub cause: Option<String>,
    /// How long it had taken.
    pub duration_ns: Option<u64>,
}

/// One capture.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CaptureInfo {
    /// Why it was saved.
    #[serde(flatten)]
    pub cause: Option<CaptureCause>,
    /// Its name.
    pub name: String,
    /// What a command takes to read it.
    pub path: String,
    /// When it was saved.
    #[serde(serialize_with = "json::text")]
    pub saved_unix_ns: u64,
}

/// A time within which events are missing.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct GapInfo {
    /// The serial of the thread.
    pub thread: Option<u32>,
    /// From when.
    #[serde(serialize_with = "json::text")]
    pub start_unix_ns: u64,
    /// For how long.
    pub duration_ns: u64,
    /// How many.
    pub events: u64,
    /// `overwritten`, `dropped` or `damaged`.
    pub cause: &'static str,
}

fn threads<S: Serializer>(threads: &[steptrace_decode::ThreadReport], out: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Thread<'a> {
        serial: u32,
        tid: u32,
        name: &'a str,
        events: u64,
        exited: bool,
    }
    out.collect_seq(threads.iter().map(|of| Thread {
        serial: of.serial,
        tid: of.os_id,
        name: &of.name,
        events: of.events,
        exited: of.exited,
    }))
}

/// Counts the events that count as decoded.
struct Selected(u64);

impl BatchSink for Selected {
    fn batch(&mut self, batch: &Batch<'_>) {
        self.0 += batch.flags().iter().filter(|flags| !flags.contains(Flags::START_CLIPPED)).count() as u64;
    }
}

/// Describes the runs of `catalog`, and the selected processes of `run`.
pub fn info<'a>(catalog: &'a Catalog, run: &'a Run, selection: &Selection, context: &Context) -> Result<Info<'a>> {
    let (counts, mut report) = context.scan_parallel(run, selection, Split::Batches, || Selected(0))?;
    let runs = catalog.runs().iter().map(|entry| RunInfo {
        id: entry.id(),
        start_unix_ns: entry.started_ns(),
        processes: entry.processes().len(),
        attempts: entry.attempts().map(AttemptInfo::from).collect(),
    });
    let damage = report.damage.iter().map(|damage| DamagedPlace {
        path: damage.path.to_string_lossy().into_owned(),
        offset: damage.offset,
        problem: damage.problem.clone(),
    });
    Ok(Info {
        completeness: (&report).into(),
        selected: counts.iter().map(|count| count.0).sum(),
        damage: damage.collect(),
        runs: runs.collect(),
        processes: report.processes.iter_mut().map(|found| ProcessInfo::new(run, found)).collect(),
        report,
    })
}

impl From<AttemptEntry<'_>> for AttemptInfo {
    fn from(attempt: AttemptEntry<'_>) -> Self {
        let (processes, state) = (attempt.processes().len(), Ending::of(attempt).as_str());
        Self { attempt: attempt.number(), start_unix_ns: attempt.started_ns(), processes, state }
    }
}

impl From<&CapturedStep> for CaptureCause {
    fn from(CapturedStep { step, cause, duration_ns, .. }: &CapturedStep) -> Self {
        Self { step: step.id, session: step.session.clone(), cause: cause.clone(), duration_ns: *duration_ns }
    }
}

impl From<Capture> for CaptureInfo {
    fn from(capture: Capture) -> Self {
        let (name, path) = (capture.name().to_owned(), capture.path().to_string_lossy().into_owned());
        Self { cause: capture.captured().map(CaptureCause::from), name, path, saved_unix_ns: capture.saved_ns() }
    }
}

impl<'a> ClockInfo<'a> {
    fn new(run: &'a Run, process: &'a Process, reversals: u64) -> Self {
        let breaks = process.clock_breaks().map(|found| BreakInfo {
            at_unix_ns: found.at_ns,
            kind: if found.kind == ClockBreakKind::Counter { "counter" } else { "wall_clock" },
            jump_ns: found.jump_ns,
        });
        let correction = process.correction();
        let alignment = AlignmentInfo {
            state: run.alignment(process).as_str(),
            to_host: correction.basis.map(|basis| &*run.processes()[basis].description().host),
            offset_ns: correction.offset_ns,
            uncertainty_ns: correction.uncertainty_ns,
            drift_ppm: correction.drift * 1e6,
            at_unix_ns: correction.basis.map(|_| correction.apply(correction.reference_ns)),
        };
        let ticks_per_second = process.ticks_per_second().round() as u64;
        Self { source: &process.description().clock, ticks_per_second, breaks: breaks.collect(), reversals, alignment }
    }
}

impl<'a> ProcessInfo<'a> {
    /// It takes the threads out of `found`, since there can be millions.
    fn new(run: &'a Run, found: &mut ProcessReport) -> Self {
        let process = &run.processes()[found.index];
        let description = process.description();
        let gaps = found.gaps.iter().map(|gap| GapInfo {
            thread: gap.thread,
            start_unix_ns: gap.start_ns,
            duration_ns: gap.end_ns - gap.start_ns,
            events: gap.events,
            cause: gap.cause.as_str(),
        });
        let settings = process.settings_changes().into_iter().map(|change| Setting {
            at_unix_ns: change.at_ns,
            filter: change.filter,
            muted: change.muted.map(|globs| globs.lines().collect()),
        });
        Self {
            id: description.id,
            run: process.run(),
            attempt: process.attempt(),
            path: description.path.to_string_lossy().into_owned(),
            format_version: format!("{}.{}", description.version.0, description.version.1),
            program: &description.program,
            pid: description.pid,
            rank: description.rank,
            role: description.role.as_str(),
            helps: description.helps,
            restarts: description.restarts.map(|[slurm, torchrun]| Restarts { slurm, torchrun }),
            rendezvous: description.rendezvous.as_deref(),
            host: &description.host,
            parent: description.parent,
            state: description.state.as_str(),
            stopped: description.is_stopped(),
            start_unix_ns: process.started_ns(),
            duration_ns: found.last_ns.saturating_sub(process.started_ns()),
            clock: ClockInfo::new(run, process, found.clock_reversals),
            settings: settings.collect(),
            events: found.events,
            sampling: found.sampling.clone(),
            captured: description.captured.as_ref().map(CaptureCause::from),
            captures: description.captures().into_iter().map(CaptureInfo::from).collect(),
            gaps: gaps.collect(),
            threads: std::mem::take(&mut found.threads),
            process,
        }
    }
}
