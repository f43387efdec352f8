//! The steps of a run, each with counts of what happened in it.

use serde::{Serialize, Serializer};
use steptrace_decode::index::{Step, StepNumber, Steps};
use steptrace_decode::packed::{Record, Sorter, Table};
use steptrace_decode::{Batch, BatchSink, Context, EventKind, Keys, Report, Run, Selection, Split, key, record};

use crate::Result;
use crate::json::{self, Completeness};

/// The selected steps. It stays small however many they are, since each row is made when it is asked for.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct StepList<'a> {
    /// How much of the run it rests on.
    #[serde(flatten)]
    pub completeness: Completeness,
    /// In the order of their starts.
    pub steps: StepRows<'a>,
    /// What decoding found besides the events.
    #[serde(skip)]
    pub report: Report,
}

/// The rows of a [`StepList`].
#[derive(Debug)]
pub struct StepRows<'a> {
    run: &'a Run,
    selection: Selection,
    counts: Table<Counts>,
}

/// One step.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepRow<'a> {
    /// The program's id for it.
    #[serde(serialize_with = "json::text")]
    pub id: u64,
    /// The name of its session.
    pub session: Option<&'a str>,
    /// The id of its run.
    pub run: &'a str,
    /// Its attempt.
    pub attempt: usize,
    /// When it began anywhere.
    #[serde(serialize_with = "json::text")]
    pub start_unix_ns: u64,
    /// Its longest time on any thread.
    pub duration_ns: u64,
    /// The spans and points in it, besides its own spans.
    pub event_count: u64,
    /// The activities and annotations among those.
    pub op_count: u64,
    /// Received in transfers, or put through collectives.
    pub bytes: u64,
    /// The spans in it that failed.
    pub failed_spans: u64,
    /// It has not ended on some thread.
    pub open: bool,
    /// Its own span failed.
    pub failed: bool,
    /// Some of its events may be lost.
    pub incomplete: bool,
    /// Another step has its session and its id.
    pub repeated: bool,
    /// No rank has a part in it.
    pub helper: bool,
    /// Where it is known to have run.
    pub processes: Vec<StepInProcess>,
    /// The step as the index has it.
    #[serde(skip)]
    pub step: Step<'a>,
}

/// A step in one process.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepInProcess {
    /// The id of the recording.
    #[serde(serialize_with = "json::hex")]
    pub id: u64,
    /// The rank that it holds.
    pub rank: Option<u64>,
    /// `holder` or `helper`.
    pub role: &'static str,
    /// When the first of its threads began the step.
    #[serde(serialize_with = "json::text")]
    pub start_unix_ns: u64,
    /// The longest time of any of those.
    pub duration_ns: u64,
}

record! {
    struct Counts { step, events, ops, bytes, failed_spans }
}

impl Record for Counts {
    fn absorb(&mut self, next: &Self) -> bool {
        if self.step == next.step {
            (self.events, self.ops) = (self.events + next.events, self.ops + next.ops);
            (self.bytes, self.failed_spans) =
                (self.bytes.saturating_add(next.bytes), self.failed_spans + next.failed_spans);
        }
        self.step == next.step
    }
}

struct Counter<'a> {
    steps: &'a Steps,
    counts: Sorter<Counts>,
}

impl BatchSink for Counter<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        const FAILURE: Keys = Keys::of(&[key::FAILED, key::PANICKED]);
        self.steps.split(batch, |events, _, number| {
            let Some(number) = number else { return };
            let mut counts = Counts { step: number.index() as u64, ..Counts::default() };
            for event in events.map(|at| batch.event(at)).filter(|event| event.kind() != EventKind::Step) {
                counts.events += 1;
                counts.ops += u64::from(matches!(event.kind(), EventKind::Activity | EventKind::Annotation));
                if matches!(event.kind(), EventKind::Transfer | EventKind::Collective) {
                    counts.bytes = counts.bytes.saturating_add(event.bytes().unwrap_or(0));
                }
                let has_failed = || event.as_span().is_some_and(|span| span.failure().is_some());
                counts.failed_spans += u64::from(event.keys().intersects(FAILURE) && has_failed());
            }
            self.counts.push(counts);
        });
    }
}

/// What the selected processes have of a step, if it overlaps the selected times.
pub fn step_within<'a>(step: Step<'a>, selection: &Selection) -> Option<Step<'a>> {
    step.within(&selection.processes).filter(|step| {
        selection.from_ns.is_none_or(|from_ns| step.occurrences.iter().any(|found| found.end_ns >= from_ns))
            && selection.to_ns.is_none_or(|to_ns| step.start_ns() <= to_ns)
    })
}

/// Lists the steps.
///
/// The step, the session, the times and the least duration in `selection` choose steps. Its names, categories
/// and threads choose the events that are counted, and leave out the steps that have none.
pub fn steps<'a>(run: &'a Run, selection: &Selection, context: &Context) -> Result<StepList<'a>> {
    let (steps, mut counted) = (context.steps(run)?, selection.clone());
    (counted.from_ns, counted.to_ns, counted.min_duration_ns) = Default::default();
    let new = || Counter { steps, counts: Sorter::default() };
    let ((counters, report), mut all) = (context.scan_parallel(run, &counted, Split::Batches, new)?, Sorter::default());
    counters.into_iter().for_each(|counter| all.append(counter.counts));
    let is_narrowed = selection.names.len() + selection.categories.len() + selection.threads.len() > 0;
    let is_selected = |counts: &Counts| {
        let step = step_within(steps.get(StepNumber::new(counts.step as usize)), selection);
        step.is_some_and(|step| step.duration_ns() >= selection.min_duration_ns) && (counts.events > 0 || !is_narrowed)
    };
    let steps = StepRows { run, selection: selection.clone(), counts: all.sorted().filter(is_selected).collect() };
    Ok(StepList { completeness: (&report).into(), steps, report })
}

impl<'a> StepRows<'a> {
    /// How many they are.
    pub fn len(&self) -> usize {
        self.counts.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// Makes them, one at a time.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = StepRow<'a>> {
        self.counts.iter().filter_map(|counts| self.row(counts))
    }

    fn row(&self, counts: Counts) -> Option<StepRow<'a>> {
        let step = self.run.steps().get(StepNumber::new(counts.step as usize)).within(&self.selection.processes)?;
        let processes = step.occurrences.chunk_by(|one, other| one.process == other.process).map(|threads| {
            let description = self.run.processes()[threads[0].process].description();
            StepInProcess {
                id: description.id,
                rank: description.rank,
                role: description.role.as_str(),
                start_unix_ns: threads.iter().map(|thread| thread.start_ns).min().unwrap_or(0),
                duration_ns: threads.iter().map(|thread| thread.duration_ns()).max().unwrap_or(0),
            }
        });
        Some(StepRow {
            id: step.id,
            session: step.session.name.as_deref(),
            run: &step.session.run,
            attempt: step.session.attempt,
            start_unix_ns: step.start_ns(),
            duration_ns: step.duration_ns(),
            event_count: counts.events,
            op_count: counts.ops,
            bytes: counts.bytes,
            failed_spans: counts.failed_spans,
            open: step.is_open(),
            failed: step.has_failed(),
            incomplete: step.is_incomplete,
            repeated: step.is_repeated,
            helper: step.is_helpers(),
            processes: processes.collect(),
            step,
        })
    }
}

impl Serialize for StepRows<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.iter())
    }
}
