//! The steps of a run, each with counts of what happened in it.

mod fields;
mod sessions;

use serde::ser::{Error as _, SerializeSeq};
use serde::{Serialize, Serializer};
use steptrace_decode::index::{Step, StepNumber, Steps};
use steptrace_decode::packed::{Record, Sorter, Table};
use steptrace_decode::{Batch, BatchSink, Context, EventKind, Flags, Keys, Report, Run, Selection, Split, key, record};

use self::fields::Window;
pub use self::sessions::SessionTimes;
use self::sessions::Sessions;
use crate::Result;
use crate::json::{self, Completeness};

/// What steps are listed by. All but the start put the greatest first, and equals in the order of their starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// When they began.
    #[default]
    Start,
    /// How long they took.
    Duration,
    /// How many events they hold.
    Events,
    /// How many bytes they moved.
    Bytes,
}

/// The selected steps. It stays small however many they are, since each row is made when it is asked for.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct StepList<'a> {
    /// How much of the run it rests on.
    #[serde(flatten)]
    pub completeness: Completeness,
    /// How many steps are selected, listed or not.
    pub selected: u64,
    /// The times of all those, for the first thousand sessions.
    pub sessions: Vec<SessionTimes<'a>>,
    /// Those that are listed.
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
    context: Context,
    counts: Table<Counts>,
    may_have_fields: bool,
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
    /// The fields of its own spans. Where those differ, the first process and occurrence to have a field gives it.
    pub fields: serde_json::Map<String, serde_json::Value>,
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
    struct Counts { order, step, events, ops, bytes, failed_spans }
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
    has_fields: bool,
}

impl BatchSink for Counter<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        const FAILURE: Keys = Keys::of(&[key::FAILED, key::PANICKED]);
        self.steps.split(batch, |events, _, number| {
            let Some(number) = number else { return };
            let mut counts = Counts { step: number.index() as u64, ..Counts::default() };
            for event in events.map(|at| batch.event(at)) {
                if event.kind() == EventKind::Step {
                    self.has_fields |= event.flags().contains(Flags::HAS_FIELDS);
                    continue;
                }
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

/// Lists the steps, in the order of their starts.
///
/// The step, the session, the times and the least duration in `selection` choose steps. Its names, categories,
/// threads and conditions choose the events that are counted, and leave out the steps that have none.
pub fn steps<'a>(run: &'a Run, selection: &Selection, context: &Context) -> Result<StepList<'a>> {
    top_steps(run, selection, Order::Start, usize::MAX, context)
}

/// Does as [`steps`], and lists the first `most` in some order.
pub fn top_steps<'a>(
    run: &'a Run,
    selection: &Selection,
    order: Order,
    most: usize,
    context: &Context,
) -> Result<StepList<'a>> {
    let (steps, mut counted) = (context.steps(run)?, selection.clone());
    (counted.from_ns, counted.to_ns, counted.min_duration_ns) = Default::default();
    let new = || Counter { steps, counts: Sorter::default(), has_fields: false };
    let ((counters, report), mut all) = (context.scan_parallel(run, &counted, Split::Batches, new)?, Sorter::default());
    let is_narrowed = selection.names.len() + selection.categories.len() + selection.threads.len() > 0;
    // Filters can hide the steps' own spans from this pass.
    let may_have_fields =
        is_narrowed || !selection.conditions.is_empty() || counters.iter().any(|counter| counter.has_fields);
    counters.into_iter().for_each(|counter| all.append(counter.counts));
    let (mut selected, mut sessions, mut listed) = (0, Sessions::default(), Sorter::default());
    for counts in all.sorted().filter(|counts| counts.events > 0 || !is_narrowed) {
        let step = step_within(steps.get(StepNumber::new(counts.step as usize)), selection);
        let Some(step) = step.filter(|step| step.duration_ns() >= selection.min_duration_ns) else { continue };
        let size = match order {
            Order::Start => 0,
            Order::Duration => step.duration_ns(),
            Order::Events => counts.events,
            Order::Bytes => counts.bytes,
        };
        if order != Order::Start || selected < most as u64 {
            listed.push(Counts { order: !size, ..counts });
        }
        selected += 1;
        sessions.add(&step);
    }
    let (selection, context, counts) = (selection.clone(), context.clone(), listed.sorted().take(most).collect());
    let steps = StepRows { run, selection, context, counts, may_have_fields };
    Ok(StepList { completeness: (&report).into(), selected, sessions: sessions.into_times(), steps, report })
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

    /// Makes them, one at a time. If steps have fields, each few hundred thousand take a pass over the run.
    ///
    /// It ends early if the context is cancelled.
    pub fn iter(&self) -> impl Iterator<Item = StepRow<'a>> {
        let mut window = self.may_have_fields.then(Window::default);
        self.counts.iter().enumerate().map_while(move |(place, counts)| {
            let fields = window.as_mut().map(|window| window.take(self, place)).transpose().ok()?;
            self.row(counts, fields.unwrap_or_default())
        })
    }

    fn row(&self, counts: Counts, fields: serde_json::Map<String, serde_json::Value>) -> Option<StepRow<'a>> {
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
            fields,
            processes: processes.collect(),
            step,
        })
    }
}

impl Serialize for StepRows<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut rows = out.serialize_seq(Some(self.len()))?;
        self.iter().try_for_each(|row| rows.serialize_element(&row))?;
        self.context.check().map_err(S::Error::custom)?;
        rows.end()
    }
}
