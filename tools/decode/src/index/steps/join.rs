//! Joining the occurrences that have one id into steps.
//!
//! An *opener* is what can open a step only once: a thread, or a process for its detached steps. If
//! no opener has the id twice in a session, its occurrences are one step. Otherwise those that overlap
//! form *clusters*, and each cluster joins the earliest step that none of its openers has come to yet.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::collect::Sighting;
use super::{BY_ID, mark};
use crate::packed::{Record, Sorter, Table};
use crate::record;
use crate::run::Run;

/// An occurrence is compared with this many of those that began last before it.
const MOST_AT_ONCE: usize = 64;

record! {
    /// An occurrence, in the order of the steps.
    pub(super) struct Joined {
        step_start_ns,
        id,
        session,
        /// Tells apart the steps with one id.
        step,
        process,
        /// Events that give only an id come after their process's occurrences.
        is_by_id,
        thread,
        serial,
        after_start_ns,
        duration_ns,
        marks,
        events,
    }
}

record! {
    /// An occurrence among those of its id.
    struct Opening { session, start_ns, process, thread, serial, duration_ns, marks, events, step }
}

record! {
    /// A step among those of its id.
    struct NewStep { session, start_ns }
}

record! {
    /// An occurrence that events which give only its id can be in.
    struct Candidate {
        /// Its process, or [`ANY_PROCESS`] where it is offered to those that have none.
        process,
        start_ns,
        end_ns,
        step,
    }
}

impl Record for Joined {}
impl Record for Opening {}
impl Record for Candidate {}

const ANY_PROCESS: u64 = u64::MAX;
/// Stands for the thread in the opener of detached steps. No thread has this serial.
const DETACHED: u64 = u64::MAX;

type Opener = (u64, u64);

impl Opening {
    fn end_ns(&self) -> u64 {
        self.start_ns + self.duration_ns
    }

    fn openers(&self) -> impl Iterator<Item = Opener> + use<> {
        let detached = (self.marks & mark::DETACHED != 0).then_some((self.process, DETACHED));
        std::iter::once((self.process, self.thread)).chain(detached)
    }

    /// For how long they overlap, if that is at least half of the shorter one.
    fn shared_ns(&self, other: &Self) -> Option<u64> {
        let shared_ns = self.end_ns().min(other.end_ns()).checked_sub(self.start_ns.max(other.start_ns))?;
        (shared_ns >= self.duration_ns.min(other.duration_ns).div_ceil(2)).then_some(shared_ns)
    }
}

/// What tells sessions apart: the execution, the helper whose own steps they are, and the name.
pub(super) type SessionKey<'a> = (u64, Option<usize>, Option<&'a str>);

#[derive(Default)]
pub(super) struct AllJoined<'a> {
    pub(super) occurrences: Sorter<Joined>,
    /// What each [`Joined::session`] stands for.
    pub(super) sessions: FxHashMap<SessionKey<'a>, u64>,
}

/// The work on one id at a time.
struct Joiner<'a> {
    run: &'a Run,
    all: AllJoined<'a>,
    /// By process and text id.
    known_sessions: FxHashMap<(u64, u64), u64>,
    /// The sessions and openers seen in the current process.
    opened: FxHashSet<(u64, u64)>,
    /// The sessions in which the id may stand for several steps.
    doubtful: FxHashSet<u64>,
    by_id: Table<Sighting>,
    placed: Table<Opening>,
    steps: Table<NewStep>,
}

/// Returns `None` if events that give only an id were taken together, and can be in different steps.
pub(super) fn join(run: &Run, sightings: impl Iterator<Item = Sighting>) -> Option<AllJoined<'_>> {
    let (all, known_sessions, opened, doubtful, by_id, placed, steps) = Default::default();
    let mut joiner = Joiner { run, all, known_sessions, opened, doubtful, by_id, placed, steps };
    let mut sightings = sightings.peekable();
    while let Some(first) = sightings.next() {
        let has_the_id = |next: &Sighting| (next.execution, next.id) == (first.execution, first.id);
        if first.serial != BY_ID && !sightings.peek().is_some_and(has_the_id) {
            let only = joiner.opening(&first);
            joiner.all.occurrences.push(joined(first.id, &only, only.start_ns));
            continue;
        }
        let others = std::iter::from_fn(|| sightings.next_if(has_the_id));
        joiner.make_steps(std::iter::once(first).chain(others));
        joiner.place_events_by_id(first.execution)?;
        joiner.pass_on(first.id);
    }
    Some(joiner.all)
}

fn joined(id: u64, opening: &Opening, step_start_ns: u64) -> Joined {
    let Opening { session, start_ns, process, thread, serial, duration_ns, marks, events, step } = *opening;
    let (is_by_id, after_start_ns) = ((serial == BY_ID).into(), start_ns.wrapping_sub(step_start_ns));
    Joined {
        step_start_ns,
        id,
        session,
        step,
        process,
        is_by_id,
        thread,
        serial,
        after_start_ns,
        duration_ns,
        marks,
        events,
    }
}

impl<'a> AllJoined<'a> {
    fn session(&mut self, key: SessionKey<'a>) -> u64 {
        let next = self.sessions.len() as u64;
        *self.sessions.entry(key).or_insert(next)
    }
}

impl Joiner<'_> {
    fn opening(&mut self, sighting: &Sighting) -> Opening {
        let Sighting { execution, process, serial, start_ns, duration_ns, session_text, thread, marks, events, .. } =
            *sighting;
        let session = *self.known_sessions.entry((process, session_text)).or_insert_with(|| {
            let name = self.run.processes()[process as usize].names.session(session_text as u32);
            self.all.session((execution, sighting.has(mark::HELPERS).then_some(process as usize), name))
        });
        Opening { session, start_ns, process, thread, serial, duration_ns, marks, events, step: 0 }
    }

    /// The sightings come by process.
    fn make_steps(&mut self, sightings: impl Iterator<Item = Sighting>) {
        const ANY: u64 = DETACHED - 1;
        const WITHOUT_SPAN: u64 = DETACHED - 2;
        self.doubtful.clear();
        self.by_id.clear();
        self.placed.clear();
        self.steps.clear();
        let (mut openings, mut process) = (Sorter::default(), None);
        for sighting in sightings {
            if sighting.serial == BY_ID {
                self.by_id.push(sighting);
                continue;
            }
            if process.replace(sighting.process) != Some(sighting.process) {
                self.opened.clear();
            }
            let opening = self.opening(&sighting);
            let mut is_again = |thread| !self.opened.insert((opening.session, thread));
            let repeats = opening.openers().filter(|&(_, thread)| is_again(thread)).count() > 0;
            // Without its span, nothing says which thread opened it.
            let follows_another = is_again(ANY);
            if !sighting.has(mark::HAS_SPAN) {
                is_again(WITHOUT_SPAN);
            }
            if repeats || follows_another && self.opened.contains(&(opening.session, WITHOUT_SPAN)) {
                self.doubtful.insert(opening.session);
            }
            openings.push(opening);
        }
        let mut openings = openings.sorted().peekable();
        while let Some(&Opening { session, start_ns, .. }) = openings.peek() {
            let of_session = std::iter::from_fn(|| openings.next_if(|next| next.session == session));
            if self.doubtful.contains(&session) {
                self.make_repeated_steps(session, of_session);
            } else {
                let step = self.steps.len() as u64;
                self.steps.push(NewStep { session, start_ns });
                of_session.for_each(|opening| self.placed.push(Opening { step, ..opening }));
            }
        }
    }

    /// The openings come by start.
    fn make_repeated_steps(&mut self, session: u64, openings: impl Iterator<Item = Opening>) {
        #[derive(Default)]
        struct Cluster {
            /// The first is the one that others are compared with.
            openings: Vec<Opening>,
            openers: FxHashSet<Opener>,
        }
        let (first_step, run) = (self.steps.len() as u64, self.run);
        // For each opener, the first step that it has not come to.
        let (mut next_steps, mut least_step) = (FxHashMap::<Opener, u64>::default(), first_step);
        let mut place = |cluster: Cluster| {
            let has_lost =
                |opening: &Opening| run.processes()[opening.process as usize].lost_events_during(0, opening.start_ns);
            let known = cluster.openers.iter().filter_map(|opener| next_steps.get(opener).copied());
            let mut step = known.fold(least_step, u64::max);
            // Order says nothing once earlier occurrences may have been overwritten.
            if cluster.openings.iter().any(has_lost) {
                (step, least_step) = (self.steps.len() as u64, self.steps.len() as u64 + 1);
            }
            if step == self.steps.len() as u64 {
                self.steps.push(NewStep { session, start_ns: cluster.openings[0].start_ns });
            }
            next_steps.extend(cluster.openers.into_iter().map(|opener| (opener, step + 1)));
            cluster.openings.into_iter().for_each(|opening| self.placed.push(Opening { step, ..opening }));
        };
        let mut clusters = VecDeque::<Cluster>::new();
        for opening in openings {
            let is_past = |cluster: &Cluster| cluster.openings[0].end_ns() < opening.start_ns;
            while clusters.len() >= MOST_AT_ONCE || clusters.front().is_some_and(is_past) {
                clusters.pop_front().into_iter().for_each(&mut place);
            }
            let is_free = |cluster: &Cluster| !opening.openers().any(|opener| cluster.openers.contains(&opener));
            let free = clusters.iter().enumerate().rev().take_while(|(_, cluster)| is_free(cluster));
            let best = free.filter_map(|(at, cluster)| Some((opening.shared_ns(&cluster.openings[0])?, at))).max();
            let at = best.map_or(clusters.len(), |(_, at)| at);
            clusters.resize_with(clusters.len().max(at + 1), Cluster::default);
            clusters[at].openers.extend(opening.openers());
            clusters[at].openings.push(opening);
        }
        clusters.into_iter().for_each(place);
        if self.steps.len() as u64 == first_step + 1 {
            self.doubtful.remove(&session);
        }
    }

    /// Gives each event to the occurrence that is open, or else the nearest in time: in its own process if that has one.
    fn place_events_by_id(&mut self, execution: u64) -> Option<()> {
        if self.by_id.is_empty() {
            return Some(());
        }
        let mut candidates = Sorter::default();
        for opening in self.placed.iter() {
            let Opening { process, start_ns, step, marks, .. } = opening;
            let processes = std::iter::once(process).chain((marks & mark::HELPERS == 0).then_some(ANY_PROCESS));
            processes
                .for_each(|process| candidates.push(Candidate { process, start_ns, end_ns: opening.end_ns(), step }));
        }
        let (candidates, has_choice): (Table<_>, _) = (candidates.sorted().collect(), self.steps.len() > 1);
        let nearest = |process: u64, at_ns: u64| {
            let next = candidates.partition_point(|found| (found.process, found.start_ns) <= (process, at_ns));
            let near = candidates.range(next.saturating_sub(MOST_AT_ONCE)..next + 1).rev();
            let distance = |found: &Candidate| at_ns.abs_diff(at_ns.clamp(found.start_ns, found.end_ns));
            near.filter(|found| found.process == process).min_by_key(distance).map(|found| found.step)
        };
        let mut never_opened = None;
        for sighting in self.by_id.iter() {
            let Sighting { process, serial, start_ns, duration_ns, thread, marks, events, .. } = sighting;
            if has_choice && events > 1 {
                return None;
            }
            let step = nearest(process, start_ns).or_else(|| nearest(ANY_PROCESS, start_ns)).unwrap_or_else(|| {
                *never_opened.get_or_insert_with(|| {
                    self.steps.push(NewStep { session: self.all.session((execution, None, None)), start_ns });
                    self.steps.len() as u64 - 1
                })
            });
            let (session, marks) = (self.steps.get(step as usize)?.session, marks & !mark::ALONE);
            self.placed.push(Opening { session, start_ns, process, thread, serial, duration_ns, marks, events, step });
        }
        Some(())
    }

    fn pass_on(&mut self, id: u64) {
        for mut opening in self.placed.iter() {
            opening.marks |= mark::when(self.doubtful.contains(&opening.session), mark::REPEATED);
            let step_start_ns = self.steps.get(opening.step as usize).map_or(0, |step| step.start_ns);
            self.all.occurrences.push(joined(id, &opening, step_start_ns));
        }
    }
}
