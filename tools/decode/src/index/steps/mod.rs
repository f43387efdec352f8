//! Which spans are one step, which step an event is in, and which session is meant.
//!
//! An *occurrence* is one opening of a step by one thread. A *step* is the occurrences that belong
//! together, over threads and processes. A *session* is a series of steps: those of one attempt with
//! one session name. The steps that a helper opens itself are a session of their own.

mod collect;
mod join;
mod number;

use std::cmp::Reverse;
use std::ops::Range;

pub(super) use self::collect::StepCollector;
use super::Troubles;
use crate::batch::Batch;
use crate::event::{Event, Status, StepRef, Thread};
use crate::packed::{Record, Table};
use crate::process::Process;
use crate::record;
use crate::report::Report;
use crate::selection::{Selection, StepChoice};

/// A step's place among all the steps of a run, in the order of their starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepNumber(u32);

/// A session's place in [`Steps::sessions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionNumber(u32);

impl StepNumber {
    /// The step at this place, which must be below [`Steps::len`].
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// The place, from 0.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl SessionNumber {
    /// The place, from 0.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A series of steps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Session {
    /// Its place.
    pub number: SessionNumber,
    /// The name that the program gave it.
    pub name: Option<String>,
    /// The id of its run.
    pub run: String,
    /// Its attempt.
    pub attempt: usize,
    /// The process, if these are a helper's own steps.
    pub helper: Option<usize>,
    /// How many steps it has.
    pub steps: u64,
    /// How many events those hold, besides their own spans.
    pub events: u64,
    /// How many processes take part in it.
    processes: usize,
    /// Before this time, one of those has lost its steps.
    all_kept_from_ns: u64,
}

impl Session {
    /// Whether a user who names this session means it. The empty name stands for the one without a name.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref().unwrap_or("") == name
    }

    /// Of sessions with these names and so many steps and events, the main one is the greatest by this.
    ///
    /// A program names what it does besides its main loop, and a validation can have more events than the training.
    #[doc(hidden)]
    pub fn weight(name: &str, steps: u64, events: u64) -> impl Ord + use<> {
        const FEWEST_STEPS: u64 = 5;
        (name.is_empty() && steps >= FEWEST_STEPS, events)
    }

    fn importance(&self) -> impl Ord {
        let weight = Self::weight(self.name.as_deref().unwrap_or(""), self.steps, self.events + self.steps);
        (self.helper.is_none(), weight, Reverse(self.number))
    }
}

/// One opening of a step by one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occurrence {
    /// Its place in [`Run::processes`](crate::Run::processes).
    pub process: usize,
    /// The serial of the thread.
    pub thread: u32,
    /// See [`StepRef::serial`]. `None` if the process only named the step by its id.
    pub serial: Option<u64>,
    /// The start of its span, or else of its first event.
    pub start_ns: u64,
    /// The end of its span, or else of its last event.
    pub end_ns: u64,
    /// That of its span, if that was recorded.
    pub status: Option<Status>,
    /// How many spans and points it holds, besides its own span.
    pub events: u64,
    /// Whether its span left its thread.
    pub is_detached: bool,
    /// Whether its span failed.
    pub has_failed: bool,
    /// Whether its process lost events meanwhile.
    pub is_incomplete: bool,
    /// Whether its process is a helper.
    pub is_helpers: bool,
}

impl Occurrence {
    /// How long it lasted.
    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    /// Takes in another of its process. Events that give only an id never stretch a step that was opened.
    fn merge(&mut self, other: &Self) {
        if self.serial.is_none() || other.serial.is_some() {
            (self.start_ns, self.end_ns) = (self.start_ns.min(other.start_ns), self.end_ns.max(other.end_ns));
        }
        if self.status.is_none() || other.status == Some(Status::Open) {
            self.status = other.status;
        }
        self.events += other.events;
        self.has_failed |= other.has_failed;
        self.is_incomplete |= other.is_incomplete;
    }
}

/// A step, over all its threads and processes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step<'a> {
    /// Its place.
    pub number: StepNumber,
    /// The program's id for it.
    pub id: u64,
    /// Its session.
    pub session: &'a Session,
    /// Whether another step has the same session and id.
    pub is_repeated: bool,
    /// Whether some of its events may be lost.
    pub is_incomplete: bool,
    /// By process and thread. There is at least one.
    pub occurrences: Vec<Occurrence>,
}

impl Step<'_> {
    /// Whether no rank has a part in it.
    pub fn is_helpers(&self) -> bool {
        self.occurrences.iter().all(|occurrence| occurrence.is_helpers)
    }

    /// The occurrences that give it its times. Helpers work ahead of their ranks, so theirs do not.
    pub fn timed(&self) -> impl Iterator<Item = &Occurrence> + Clone {
        let is_helpers = self.is_helpers();
        self.occurrences.iter().filter(move |occurrence| occurrence.is_helpers == is_helpers)
    }

    /// One occurrence for each process, from the first start to the last end of its threads.
    pub fn processes(&self) -> impl Iterator<Item = Occurrence> {
        self.occurrences.chunk_by(|one, other| one.process == other.process).map(|threads| {
            let mut all = threads[0];
            threads[1..].iter().for_each(|other| all.merge(other));
            all
        })
    }

    /// When it began anywhere.
    pub fn start_ns(&self) -> u64 {
        self.timed().map(|occurrence| occurrence.start_ns).min().unwrap_or(0)
    }

    /// When it had ended everywhere.
    pub fn end_ns(&self) -> u64 {
        self.timed().map(|occurrence| occurrence.end_ns).max().unwrap_or(0)
    }

    /// The first of the occurrences that took longest.
    pub fn longest(&self) -> &Occurrence {
        self.timed().min_by_key(|occurrence| Reverse(occurrence.duration_ns())).unwrap_or(&self.occurrences[0])
    }

    /// That of its longest occurrence, which does not depend on how well the hosts' clocks agree.
    pub fn duration_ns(&self) -> u64 {
        self.longest().duration_ns()
    }

    /// How many spans and points it holds, besides its own spans.
    pub fn events(&self) -> u64 {
        self.occurrences.iter().map(|occurrence| occurrence.events).sum()
    }

    /// Whether it had not ended on some thread.
    pub fn is_open(&self) -> bool {
        self.occurrences.iter().any(|occurrence| occurrence.status == Some(Status::Open))
    }

    /// Whether it failed on some thread.
    pub fn has_failed(&self) -> bool {
        self.occurrences.iter().any(|occurrence| occurrence.has_failed)
    }

    /// It as `--step` takes it: `SESSION:ID`, or the id alone.
    pub fn label(&self) -> String {
        self.session.name.as_ref().map_or_else(|| self.id.to_string(), |name| format!("{name}:{}", self.id))
    }

    /// What these processes have of it. An empty list stands for all.
    pub fn within(mut self, processes: &[usize]) -> Option<Self> {
        if !processes.is_empty() {
            self.occurrences.retain(|occurrence| processes.contains(&occurrence.process));
            self.is_incomplete = self.occurrences.iter().any(|occurrence| occurrence.is_incomplete);
        }
        (!self.occurrences.is_empty()).then_some(self)
    }
}

/// The bits of the `marks` of a packed occurrence.
mod mark {
    pub(super) const HAS_SPAN: u64 = 1;
    pub(super) const REPEATED: u64 = 1 << 1;
    pub(super) const DETACHED: u64 = 1 << 2;
    pub(super) const HELPERS: u64 = 1 << 3;
    pub(super) const INCOMPLETE: u64 = 1 << 4;
    pub(super) const FAILED: u64 = 1 << 5;
    pub(super) const OPEN: u64 = 1 << 6;
    pub(super) const END_CLIPPED: u64 = 1 << 7;
    /// One event that gives only an id, which must stay apart from the others.
    pub(super) const ALONE: u64 = 1 << 8;

    pub(super) fn when(holds: bool, mark: u64) -> u64 {
        if holds { mark } else { 0 }
    }
}

/// The packed serial of events that give only an id.
const BY_ID: u64 = 0;

record! {
    struct PackedStep { start_ns, id, session, first_occurrence }
}

record! {
    struct PackedOccurrence { process, thread, serial, after_start_ns, duration_ns, marks, events }
}

record! {
    /// The step of the events with a serial.
    struct SerialEntry { process, serial, step }
}

record! {
    /// The step of the events that give only an id, from a time on.
    struct IdEntry { process, id, from_ns, step }
}

impl Record for SerialEntry {}
impl Record for IdEntry {}

/// The steps of a run. They are packed, and each [`Step`] is made when it is asked for.
#[derive(Debug, Default)]
pub struct Steps {
    steps: Table<PackedStep>,
    occurrences: Table<PackedOccurrence>,
    by_serial: Table<SerialEntry>,
    /// For each process, the place of its first entry in `by_serial` less that entry's serial.
    serial_offsets: Vec<u64>,
    by_id: Table<IdEntry>,
    sessions: Vec<Session>,
    /// No step ends later than this after its start.
    longest_ns: u64,
    pub(super) report: Report,
    pub(super) troubles: Vec<Troubles>,
}

impl Steps {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The loss and damage that were found on the way.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// What was seen on the way of a process's bad ending.
    pub fn troubles(&self, process: usize) -> Troubles {
        self.troubles.get(process).copied().unwrap_or_default()
    }

    fn packed(&self, number: StepNumber) -> PackedStep {
        self.steps.get(number.index()).expect("the number of a step of this run")
    }

    /// One step. Panics if the number is not one of theirs.
    pub fn get(&self, number: StepNumber) -> Step<'_> {
        let step = self.packed(number);
        let end = self.steps.get(number.index() + 1).map_or(usize::MAX, |next| next.first_occurrence as usize);
        let (mut occurrences, mut is_repeated) = (Vec::<Occurrence>::new(), false);
        for packed in self.occurrences.range(step.first_occurrence as usize..end) {
            let (has, start_ns) = (|mark| packed.marks & mark != 0, step.start_ns.wrapping_add(packed.after_start_ns));
            let status = match (has(mark::OPEN), has(mark::END_CLIPPED)) {
                (true, _) => Status::Open,
                (_, true) => Status::EndClipped,
                _ => Status::Complete,
            };
            let occurrence = Occurrence {
                process: packed.process as usize,
                thread: packed.thread as u32,
                serial: Some(packed.serial).filter(|&serial| serial != BY_ID),
                start_ns,
                end_ns: start_ns + packed.duration_ns,
                status: has(mark::HAS_SPAN).then_some(status),
                events: packed.events,
                is_detached: has(mark::DETACHED),
                has_failed: has(mark::FAILED),
                is_incomplete: has(mark::INCOMPLETE),
                is_helpers: has(mark::HELPERS),
            };
            is_repeated |= has(mark::REPEATED);
            match occurrences.last_mut().filter(|last| last.process == occurrence.process && packed.serial == BY_ID) {
                Some(last) => last.merge(&occurrence),
                None => occurrences.push(occurrence),
            }
        }
        let session = &self.sessions[step.session as usize];
        let processes = || occurrences.chunk_by(|one, other| one.process == other.process).count();
        let is_incomplete = step.start_ns < session.all_kept_from_ns && processes() < session.processes
            || occurrences.iter().any(|occurrence| occurrence.is_incomplete);
        Step { number, id: step.id, session, is_repeated, is_incomplete, occurrences }
    }

    /// A step's id, which is cheaper to get than the step.
    pub fn id_of(&self, number: StepNumber) -> u64 {
        self.packed(number).id
    }

    /// When a step's first occurrence began, which is cheaper to get than the step.
    pub fn start_of(&self, number: StepNumber) -> u64 {
        self.packed(number).start_ns
    }

    pub(super) fn is_repeated(&self, number: StepNumber) -> bool {
        let first = self.occurrences.get(self.packed(number).first_occurrence as usize);
        first.is_some_and(|first| first.marks & mark::REPEATED != 0)
    }

    /// A step's session, which is cheaper to get than the step.
    pub fn session_of(&self, number: StepNumber) -> &Session {
        &self.sessions[self.packed(number).session as usize]
    }

    /// Their numbers, in order.
    pub fn numbers(&self) -> impl DoubleEndedIterator<Item = StepNumber> + ExactSizeIterator + Clone + use<> {
        (0..self.len()).map(StepNumber::new)
    }

    /// All of them, in the order of their starts.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Step<'_>> + Clone {
        self.numbers().map(|number| self.get(number))
    }

    /// Those of one session, in the order of their starts.
    pub fn in_session(&self, session: SessionNumber) -> impl DoubleEndedIterator<Item = Step<'_>> + Clone {
        self.numbers().filter(move |&number| self.session_of(number).number == session).map(|number| self.get(number))
    }

    /// Those that overlap a time, in the order of their starts.
    pub fn during(&self, during_ns: Range<u64>) -> impl DoubleEndedIterator<Item = Step<'_>> {
        let first = self.steps.partition_point(|step| step.start_ns.saturating_add(self.longest_ns) < during_ns.start);
        let end = self.steps.partition_point(|step| step.start_ns < during_ns.end);
        (first..end).map(|at| self.get(StepNumber::new(at))).filter(move |step| step.end_ns() >= during_ns.start)
    }

    /// The sessions: by run, by attempt, those of helpers last, and by name.
    pub fn sessions(&self) -> &[Session] {
        &self.sessions
    }

    /// The session that is meant where one is needed.
    ///
    /// It is the one that the selection names. Otherwise it is the *main* one: of the ranks' sessions,
    /// the one without a name if it has 5 steps, or else the one whose steps hold most events. For a step's id alone,
    /// only those with that id count.
    pub fn session(&self, selection: &Selection) -> Option<&Session> {
        if selection.step.is_some() {
            return self.chosen(selection).first().map(|&number| self.session_of(number));
        }
        let is_named = |session: &&Session| selection.session.as_ref().is_none_or(|name| session.is_named(name));
        let is_selected = |session: &&Session| {
            let has_part = |step: Step<'_>| step.within(&selection.processes).is_some();
            selection.processes.is_empty() || self.in_session(session.number).any(has_part)
        };
        self.sessions.iter().filter(is_named).filter(is_selected).max_by_key(|session| session.importance())
    }

    /// The latest step of each session that `selection.step` can mean, the main session first.
    pub(super) fn candidates(&self, selection: &Selection) -> Vec<StepNumber> {
        let Some(StepChoice { id, session, serial }) = &selection.step else { return Vec::new() };
        let mut latest = std::collections::BTreeMap::new();
        for number in self.numbers().filter(|&number| self.id_of(number) == *id) {
            let Some(step) = self.get(number).within(&selection.processes) else { continue };
            if [session, &selection.session].into_iter().flatten().all(|name| step.session.is_named(name))
                && (serial.is_none() || step.occurrences.iter().any(|occurrence| occurrence.serial == *serial))
            {
                latest.insert(Reverse(step.session.importance()), number);
            }
        }
        latest.into_values().collect()
    }

    /// What `selection.step` means: the latest step with that id in the session that is meant. After it come
    /// those that helpers, or other runs and attempts, have under the same name.
    pub fn chosen(&self, selection: &Selection) -> Vec<StepNumber> {
        let mut chosen = self.candidates(selection);
        let name = chosen.first().map(|&number| &self.session_of(number).name);
        chosen.retain(|&number| Some(&self.session_of(number).name) == name);
        chosen
    }

    /// The step that an event is in.
    #[inline]
    pub fn of(&self, event: &Event<'_>) -> Option<StepNumber> {
        self.locate(event.process().index(), StepMention::of(event)?)
    }

    /// The step of all the events of a stretch, unless they give only an id.
    #[inline]
    pub fn of_stretch(&self, process: &Process, step: &StepRef<'_>) -> Option<StepNumber> {
        self.locate(process.index(), StepMention { id: step.id, serial: step.serial?, at_ns: 0 })
    }

    #[inline]
    pub(super) fn locate(&self, process: usize, StepMention { id, serial, at_ns }: StepMention) -> Option<StepNumber> {
        let (offset, process) = (*self.serial_offsets.get(process)?, process as u64);
        if serial == BY_ID {
            let entry =
                self.by_id.last_before(|entry| (entry.process, entry.id, entry.from_ns) <= (process, id, at_ns));
            return entry
                .filter(|entry| (entry.process, entry.id) == (process, id))
                .map(|entry| StepNumber(entry.step as u32));
        }
        let is_it = |entry: &SerialEntry| (entry.process, entry.serial) == (process, serial);
        // Serials count up, so the place is known unless steps are missing.
        let guess = self.by_serial.get(serial.wrapping_add(offset) as usize).filter(is_it);
        let search = || self.by_serial.last_before(|entry| (entry.process, entry.serial) <= (process, serial));
        guess.or_else(search).filter(is_it).map(|entry| StepNumber(entry.step as u32))
    }

    /// Cuts a batch into ranges of events that have one thread and one step, and gives them to `each` in order.
    #[inline]
    pub fn split(&self, batch: &Batch<'_>, mut each: impl FnMut(Range<usize>, Thread<'_>, Option<StepNumber>)) {
        for stretch in batch.stretches() {
            match stretch.step {
                Some(StepRef { serial: None, .. }) => {
                    stretch.events.for_each(|at| each(at..at + 1, stretch.thread, self.of(&batch.event(at))));
                }
                step => {
                    each(stretch.events, stretch.thread, step.and_then(|step| self.of_stretch(batch.process(), &step)))
                }
            }
        }
    }
}

/// What an event says of its step.
#[derive(Clone, Copy, Debug)]
pub(super) struct StepMention {
    pub(super) id: u64,
    pub(super) serial: u64,
    /// The time that decides among the steps with the id, if it gives no more than that.
    pub(super) at_ns: u64,
}

impl StepMention {
    #[inline]
    pub(super) fn of(event: &Event<'_>) -> Option<Self> {
        let (id, serial) = event.step().map(|step| (step.id, step.serial))?;
        let launched_ns = || super::devices::launched_ns(event);
        let at_ns = serial.is_none().then(launched_ns).flatten().unwrap_or(event.start_ns());
        Some(Self { id, serial: serial.unwrap_or(BY_ID), at_ns })
    }

    pub(super) fn is_by_id(&self) -> bool {
        self.serial == BY_ID
    }
}
