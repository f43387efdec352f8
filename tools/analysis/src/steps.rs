//! The steps of a run, joined across its processes.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use steptrace_decode::{
    Event, EventKind, Point, Process, Report, Role, Run, Selection, Sink, Span, Status, StepChoice,
};

/// Stands for the serial of events that named their step by its id alone. It sorts after all others.
const BY_ID: u64 = u64::MAX;

/// What happened in a step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Spans and points, but for the step's own span.
    pub events: u64,
    pub ops: u64,
    /// Received in transfers, or put through collectives.
    pub bytes: u64,
    pub failed_spans: u64,
}

impl Counts {
    fn merge(&mut self, other: Self) {
        self.events += other.events;
        self.ops += other.ops;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.failed_spans += other.failed_spans;
    }
}

/// Names one occurrence of a step. The run and the session are numbers, in `Steps::sessions`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    session: u32,
    id: u64,
    process: u32,
    serial: u64,
}

/// One occurrence of a step in one process.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    key: Key,
    /// Those of the step's own span. Without that, the extent of its events.
    pub start_ns: u64,
    pub end_ns: u64,
    pub counts: Counts,
    /// That of the step's own span.
    status: Option<Status>,
    has_failed: bool,
    is_incomplete: bool,
    is_helpers: bool,
}

impl Part {
    fn new(key: Key, is_helpers: bool) -> Self {
        let counts = Counts::default();
        Self {
            key,
            start_ns: u64::MAX,
            end_ns: 0,
            counts,
            status: None,
            has_failed: false,
            is_incomplete: false,
            is_helpers,
        }
    }

    pub fn process(&self) -> usize {
        self.key.process as usize
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    #[inline(always)]
    fn extend(&mut self, start_ns: u64, end_ns: u64) {
        if self.status.is_none() {
            (self.start_ns, self.end_ns) = (self.start_ns.min(start_ns), self.end_ns.max(end_ns));
        }
    }

    fn merge(&mut self, other: &Self) {
        self.counts.merge(other.counts);
        self.has_failed |= other.has_failed;
        if other.status.is_some() {
            (self.start_ns, self.end_ns, self.status) = (other.start_ns, other.end_ns, other.status);
        }
        self.extend(other.start_ns, other.end_ns);
    }
}

/// A step, with one part for each process that it is known to have run in.
pub struct Step<'a> {
    pub id: u64,
    pub session: Option<&'a str>,
    pub parts: &'a [Part],
    /// Some of its events may be lost.
    pub is_incomplete: bool,
    /// Its id occurs more than once in some process, so it is not joined.
    pub is_repeated: bool,
}

impl Step<'_> {
    /// Whether no rank has a part in it.
    pub fn is_helpers(&self) -> bool {
        self.parts.iter().all(|part| part.is_helpers)
    }

    /// The parts that give it its times. Helpers work ahead of their ranks, so theirs do not.
    pub fn main_parts(&self) -> impl Iterator<Item = &Part> {
        let is_helpers = self.is_helpers();
        self.parts.iter().filter(move |part| part.is_helpers == is_helpers)
    }

    pub fn start_ns(&self) -> u64 {
        self.main_parts().map(|part| part.start_ns).min().unwrap_or(0)
    }

    /// Its duration is the step's, since that does not depend on how well the hosts' clocks agree.
    pub fn longest(&self) -> &Part {
        self.main_parts().min_by_key(|part| Reverse(part.duration_ns())).unwrap_or(&self.parts[0])
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.parts.iter().for_each(|part| counts.merge(part.counts));
        counts
    }

    pub fn is_open(&self) -> bool {
        self.parts.iter().any(|part| part.status == Some(Status::Open))
    }

    pub fn has_failed(&self) -> bool {
        self.parts.iter().any(|part| part.has_failed)
    }
}

/// A run's id, an attempt, and the process if the steps are a helper's own. Then a session's name.
type Session = ((String, usize, Option<usize>), Option<String>);

#[derive(Default)]
struct Gatherer {
    parts: Vec<Part>,
    /// The places of the current process's parts, by serial and id.
    places: FxHashMap<(u64, u64), u32>,
    latest: Option<((u64, u64), u32)>,
    sessions: FxHashMap<Session, u32>,
}

fn number(sessions: &mut FxHashMap<Session, u32>, session: Session) -> u32 {
    let next = sessions.len() as u32;
    *sessions.entry(session).or_insert(next)
}

impl Gatherer {
    #[inline(always)]
    fn part(&mut self, event: &Event<'_>) -> Option<&mut Part> {
        let step = event.step().map(|step| (step.serial.unwrap_or(BY_ID), step.id))?;
        let place = match self.latest {
            Some((latest, place)) if latest == step => place,
            _ => self.find(&event.clone(), step),
        };
        self.parts.get_mut(place as usize)
    }

    #[inline(never)]
    fn find(&mut self, event: &Event<'_>, (serial, id): (u64, u64)) -> u32 {
        let place = *self.places.entry((serial, id)).or_insert_with(|| {
            let name = event.step().and_then(|step| step.session).map(str::to_owned);
            let (process, is_helpers) = (event.process(), event.process().description().role == Role::Helper);
            let helper = Some(process.index()).filter(|_| is_helpers && serial != BY_ID);
            let session = number(&mut self.sessions, ((process.run().to_owned(), process.attempt(), helper), name));
            self.parts.push(Part::new(Key { session, id, process: process.index() as u32, serial }, is_helpers));
            self.parts.len() as u32 - 1
        });
        self.latest = Some(((serial, id), place));
        place
    }
}

impl Sink for Gatherer {
    #[inline(always)]
    fn span(&mut self, span: &Span<'_>) {
        let Some(part) = self.part(span) else { return };
        if span.kind() == EventKind::Step {
            (part.start_ns, part.end_ns, part.status) = (span.start_ns(), span.end_ns(), Some(span.status()));
            part.has_failed = span.failure().is_some();
            return;
        }
        // A device's clock, or a leaked guard, would stretch the step.
        let end_ns = if span.status() == Status::Open { span.start_ns() } else { span.end_ns() };
        if span.clock_domain().is_none() || part.start_ns > part.end_ns {
            part.extend(span.start_ns(), end_ns);
        }
        let is_communication = matches!(span.kind(), EventKind::Transfer | EventKind::Collective);
        part.counts.merge(Counts {
            events: 1,
            ops: matches!(span.kind(), EventKind::Activity | EventKind::Annotation).into(),
            bytes: if is_communication { span.bytes().unwrap_or(0) } else { 0 },
            failed_spans: span.failure().is_some().into(),
        });
    }

    fn point(&mut self, point: &Point<'_>) {
        if let Some(part) = self.part(point) {
            part.extend(point.time_ns(), point.time_ns());
            part.counts.events += 1;
        }
    }

    fn share_done(&mut self, _: &Process, _: usize) {
        (self.places, self.latest) = Default::default();
    }
}

/// Each occurrence once, in the order of their processes, ids and serials.
fn gather(run: &Run, selection: &Selection, sessions: &mut FxHashMap<Session, u32>) -> (Vec<Part>, Report) {
    let (gatherers, report) = steptrace_decode::Context::default().decode_parallel(run, selection, Gatherer::default);
    let mut parts = Vec::new();
    for mut gatherer in gatherers {
        let numbers: FxHashMap<u32, u32> =
            gatherer.sessions.into_iter().map(|(session, own)| (own, number(sessions, session))).collect();
        gatherer.parts.iter_mut().for_each(|part| part.key.session = numbers[&part.key.session]);
        parts.append(&mut gatherer.parts);
    }
    parts.sort_unstable_by_key(in_process);
    parts.dedup_by(|next, kept| (in_process(next) == in_process(kept)).then(|| kept.merge(next)).is_some());
    (parts, report)
}

fn in_process(part: &Part) -> (u32, u64, u64) {
    (part.key.process, part.key.id, part.key.serial)
}

/// Gives events that have only an id to the latest step with that id, as `--step` does.
fn adopt_events_by_id(parts: &mut Vec<Part>) {
    parts.dedup_by(|next, kept| {
        let is_same = (next.key.process, next.key.id, next.key.serial) == (kept.key.process, kept.key.id, BY_ID);
        is_same.then(|| kept.merge(next)).is_some()
    });
}

fn mark_losses(run: &Run, parts: &mut [Part]) {
    for of_process in parts.chunk_by_mut(|one, other| one.key.process == other.key.process) {
        let process = &run.processes()[of_process[0].process()];
        of_process.sort_unstable_by_key(|part| part.start_ns);
        let mut previous_end_ns = 0;
        for part in of_process {
            // Without its own span, a step can have begun at any time since the one before it.
            let start_ns = if part.status.is_some() { part.start_ns } else { part.start_ns.min(previous_end_ns) };
            part.is_incomplete =
                part.status == Some(Status::EndClipped) || process.lost_events_during(start_ns, part.end_ns);
            previous_end_ns = part.end_ns;
        }
    }
}

/// What the processes of a session have in common.
#[derive(Clone, Copy, Default)]
struct Members {
    processes: usize,
    /// Before this time, some process has lost its steps.
    all_kept_from_ns: u64,
}

pub struct Steps {
    /// In the order of their keys.
    parts: Vec<Part>,
    sessions: Vec<(Session, Members)>,
    selection: Selection,
    is_narrowed: bool,
    pub report: Report,
}

impl Steps {
    /// The step, the times and the least duration in `selection` choose steps. Its names, categories
    /// and threads choose the events that are counted.
    pub fn of(run: &Run, selection: &Selection) -> Self {
        let mut everything = Selection::default();
        everything.processes.clone_from(&selection.processes);
        let mut narrowed = selection.clone();
        (narrowed.step, narrowed.from_ns, narrowed.to_ns, narrowed.min_duration_ns) = Default::default();
        let (mut numbers, is_narrowed) = (FxHashMap::default(), narrowed != everything);
        let (mut parts, report) = gather(run, &everything, &mut numbers);
        if is_narrowed {
            let (counted, _) = gather(run, &narrowed, &mut numbers);
            for part in &mut parts {
                let found = counted.binary_search_by_key(&in_process(part), in_process);
                part.counts = found.map_or(Counts::default(), |at| counted[at].counts);
            }
        }
        adopt_events_by_id(&mut parts);
        mark_losses(run, &mut parts);
        let mut sessions = vec![Default::default(); numbers.len()];
        numbers.into_iter().for_each(|(session, number)| sessions[number as usize] = (session, Members::default()));
        let mut seen = FxHashMap::default();
        for part in &parts {
            // The parts are in the order of their starts within each process.
            if seen.insert(part.key.session, part.key.process) != Some(part.key.process) {
                let members: &mut Members = &mut sessions[part.key.session as usize].1;
                members.processes += 1;
                if run.processes()[part.process()].lost_events_during(0, part.start_ns) {
                    members.all_kept_from_ns = members.all_kept_from_ns.max(part.start_ns);
                }
            }
        }
        parts.sort_unstable_by_key(|part| part.key);
        Self { parts, sessions, selection: selection.clone(), is_narrowed, report }
    }

    fn step<'a>(&'a self, parts: &'a [Part], is_repeated: bool) -> Step<'a> {
        let ((_, session), members) = &self.sessions[parts[0].key.session as usize];
        let is_lost_elsewhere =
            !is_repeated && parts.len() < members.processes && parts[0].start_ns < members.all_kept_from_ns;
        let is_incomplete = is_lost_elsewhere || parts.iter().any(|part| part.is_incomplete);
        Step { id: parts[0].key.id, session: session.as_deref(), parts, is_incomplete, is_repeated }
    }

    fn is_selected(&self, step: &Step<'_>) -> bool {
        let Selection { step: choice, from_ns, to_ns, min_duration_ns, .. } = &self.selection;
        let is_chosen = |choice: &StepChoice| {
            choice.id == step.id && (choice.session.is_none() || choice.session.as_deref() == step.session)
        };
        choice.as_ref().is_none_or(is_chosen)
            && from_ns.is_none_or(|from_ns| step.parts.iter().any(|part| part.end_ns >= from_ns))
            && to_ns.is_none_or(|to_ns| step.start_ns() <= to_ns)
            && step.longest().duration_ns() >= *min_duration_ns
            && (!self.is_narrowed || step.counts().events > 0)
    }

    /// The selected steps, in the order of their starts.
    pub fn list(&self) -> Vec<Step<'_>> {
        let mut steps = Vec::new();
        for parts in
            self.parts.chunk_by(|one, other| (one.key.session, one.key.id) == (other.key.session, other.key.id))
        {
            let is_repeated = parts.windows(2).any(|pair| pair[0].key.process == pair[1].key.process);
            let joined = parts.chunks(if is_repeated { 1 } else { parts.len() });
            steps.extend(joined.map(|parts| self.step(parts, is_repeated)).filter(|step| self.is_selected(step)));
        }
        if self.selection.step.is_some() {
            let mut latest = FxHashMap::<u32, u64>::default();
            for key in steps.iter().flat_map(|step| step.parts).map(|part| part.key) {
                latest.entry(key.process).and_modify(|serial| *serial = key.serial.max(*serial)).or_insert(key.serial);
            }
            steps.retain(|step| step.parts.iter().any(|part| latest[&part.key.process] == part.key.serial));
        }
        steps.sort_by_cached_key(|step| (step.start_ns(), step.id, step.parts[0].key.process));
        steps
    }
}

/// The session that records most. Others, such as that of an input thread, mostly wait for it.
pub fn main_session<'a>(steps: &[Step<'a>]) -> Option<&'a str> {
    let mut events = FxHashMap::<_, u64>::default();
    for step in steps {
        *events.entry((!step.is_helpers(), step.session)).or_default() += step.counts().events + 1;
    }
    events.into_iter().max_by_key(|&((has_ranks, session), events)| (has_ranks, events, session))?.0.1
}
