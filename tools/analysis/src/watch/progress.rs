//! How far one process has come, and what it is in.
//!
//! Its *main session* is the one with the greatest `Session::weight`. Its *focus* is the oldest open step of that, or
//! else the thread of the latest. What other threads do, such as sending heartbeats, does not keep it from being stuck.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use steptrace_decode::index::Session;
use steptrace_decode::{Batch, Category, Description, EventCounts, EventKind, Flags, Process, Span, State, StepRef};

use super::recent::Recent;
use super::steps::{Begun, Steps};

/// Sessions and threads can be made without end. Past these, the older half is forgotten.
const MOST_SESSIONS: usize = 256;
const MOST_THREADS: usize = 4096;

/// A span that is open.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inside {
    /// Its name.
    pub name: String,
    /// When it began.
    pub start_ns: u64,
    /// Whether it waits for another process.
    pub(super) is_communication: bool,
    thread: u32,
    step: Option<StepKey>,
}

/// Stands for a session and an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct StepKey(u64, u64);

impl StepKey {
    fn new(session: &str, id: u64) -> Self {
        Self(std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, session), id)
    }

    fn of(step: StepRef<'_>) -> Self {
        Self::new(step.session.unwrap_or(""), step.id)
    }
}

#[derive(Clone, Copy, Default)]
struct LastEvent {
    at_ns: u64,
    step: Option<StepKey>,
}

pub(super) struct Progress {
    pub(super) run: String,
    pub(super) description: Description,
    /// By session.
    pub(super) steps: BTreeMap<Box<str>, Steps>,
    pub(super) inside: Option<Inside>,
    /// Whether its focus is in a step.
    pub(super) is_in_step: bool,
    /// When its focus last recorded anything.
    pub(super) active_ns: u64,
    pub(super) last_seen_ns: u64,
    pub(super) runs_on: bool,
    /// Those of all its rounds.
    pub(super) events: EventCounts,
    /// For how long it was in any communication.
    pub(super) communication_ns: Recent<u64>,
    threads: FxHashMap<u32, LastEvent>,
    /// What the round has found so far.
    open_spans: Vec<Inside>,
    communication: Vec<Range<u64>>,
}

fn median(times: impl Iterator<Item = u64>) -> u64 {
    let mut times: Vec<_> = times.collect();
    let middle = times.len() / 2;
    *times.select_nth_unstable(middle).1
}

fn union_ns(mut intervals: Vec<Range<u64>>) -> u64 {
    intervals.sort_by_key(|interval| interval.start);
    let add = |(sum, until_ns): (u64, u64), next: &Range<u64>| {
        (sum + next.end.saturating_sub(next.start.max(until_ns)), next.end.max(until_ns))
    };
    intervals.iter().fold((0, 0), add).0
}

impl Progress {
    pub(super) fn new(process: &Process) -> Self {
        Self {
            run: process.run().to_owned(),
            description: process.description().clone(),
            steps: BTreeMap::new(),
            inside: None,
            is_in_step: false,
            active_ns: process.started_ns(),
            last_seen_ns: 0,
            runs_on: true,
            events: EventCounts::default(),
            communication_ns: Recent::default(),
            threads: FxHashMap::default(),
            open_spans: Vec::new(),
            communication: Vec::new(),
        }
    }

    fn in_session(&mut self, session: Option<&str>, change: impl FnOnce(&mut Steps)) {
        match self.steps.get_mut(session.unwrap_or("")) {
            Some(steps) => change(steps),
            None => change(self.steps.entry(session.unwrap_or("").into()).or_default()),
        }
    }

    /// The round covers the time from `from_ns`, and all its processes were read after `until_ns`.
    pub(super) fn add(&mut self, batch: &Batch<'_>, from_ns: u64, until_ns: u64) {
        let (kinds, categories, flags) = (batch.kinds(), batch.categories(), batch.flags());
        for stretch in batch.stretches() {
            let last = batch.event(stretch.events.end - 1);
            let ((begun_ns, ended_ns), is_open) = (last.recorded_ns(), last.flags().contains(Flags::OPEN));
            let at_ns = if is_open || last.flags().contains(Flags::END_CLIPPED) { begun_ns } else { ended_ns };
            self.see(stretch.thread.serial, LastEvent { at_ns, step: stretch.step.map(StepKey::of) });
            if let Some(step) = stretch.step.filter(|_| !is_open) {
                self.in_session(step.session, |steps| steps.events += stretch.events.len() as u64);
            }
        }
        let is_of_note = |at: &usize| {
            (kinds[*at] == EventKind::Step)
                | (categories[*at] == Category::Communication)
                | flags[*at].contains(Flags::OPEN)
        };
        for span in (0..batch.len()).filter(is_of_note).filter_map(|at| batch.span(at)) {
            let is_communication = span.category() == Category::Communication;
            if is_communication && from_ns != u64::MAX {
                // What has given times comes once, and can be from before the round.
                let start_ns = span.start_ns().max(if span.has_given_times() { 0 } else { from_ns });
                self.communication.push(start_ns..span.end_ns());
            }
            if span.kind() == EventKind::Step {
                self.add_step(&span, until_ns);
            } else if span.flags().contains(Flags::OPEN) {
                let (start_ns, thread, step) =
                    (span.recorded_ns().0, span.thread_serial(), span.step().map(StepKey::of));
                self.see(thread, LastEvent { at_ns: start_ns, step });
                self.open_spans.push(Inside { name: span.name().to_owned(), start_ns, is_communication, thread, step });
            }
        }
    }

    fn see(&mut self, thread: u32, event: LastEvent) {
        let known = self.threads.entry(thread).or_default();
        *known = std::cmp::max_by_key(*known, event, |event| event.at_ns);
    }

    fn add_step(&mut self, span: &Span<'_>, until_ns: u64) {
        let Some(step) = span.step() else { return };
        let begun = Begun { id: step.id, start_ns: span.start_ns(), thread: span.thread_serial() };
        self.in_session(step.session, |steps| {
            steps.begin(begun, until_ns);
            if span.flags().contains(Flags::OPEN) {
                steps.open.push(begun);
            } else if !span.flags().intersects(Flags::INCOMPLETE) {
                steps.end(step.id, span);
            }
        });
    }

    /// `ended` gets each session in which steps have ended, and the longest of those.
    pub(super) fn end_round(&mut self, process: &Process, now_ns: u64, mut ended: impl FnMut(&str, u64)) {
        for step in process.left_out_steps().iter().filter(|step| step.panicked_ns.is_none()) {
            let begun = Begun { id: step.id, start_ns: step.start_ns, thread: step.thread };
            self.in_session(step.session, |steps| {
                steps.begin(begun, now_ns);
                steps.open.push(begun);
            });
        }
        self.look_at_focus(process);
        for (session, steps) in &mut self.steps {
            steps.end_round(now_ns).into_iter().for_each(|ns| ended(session, ns));
        }
        (self.description, self.last_seen_ns) = (process.description().clone(), now_ns);
        let is_fresh_copy = self.description.state == State::Copied && process.ended_ns() >= Some(now_ns);
        self.runs_on = process.has_later_rounds() || is_fresh_copy;
        *self.communication_ns.at(now_ns) += union_ns(std::mem::take(&mut self.communication));
        self.communication_ns.forget(now_ns, 0);
        self.forget_the_oldest();
    }

    fn look_at_focus(&mut self, process: &Process) {
        let main = self.main_session();
        let oldest = main.and_then(|(_, steps)| steps.open.iter().copied().min_by_key(|step| step.start_ns));
        let key = main.zip(oldest).map(|((session, _), step)| StepKey::new(session, step.id));
        let focus = oldest.or_else(|| main?.1.latest);
        let is_in_focus = |thread, step| focus.is_none_or(|it| thread == it.thread || key.is_some() && step == key);
        let active = self.threads.iter().filter(|(thread, last)| is_in_focus(**thread, last.step));
        let since_ns = focus.map_or(process.started_ns(), |focus| focus.start_ns);
        self.active_ns = active.fold(since_ns, |ns, (_, last)| ns.max(last.at_ns));
        self.is_in_step = self.steps.values().flat_map(|steps| &steps.open).any(|step| is_in_focus(step.thread, None));
        let inside = self.open_spans.drain(..).filter(|span| is_in_focus(span.thread, span.step));
        self.inside = inside.max_by_key(|span| span.start_ns);
    }

    fn forget_the_oldest(&mut self) {
        if self.threads.len() > MOST_THREADS {
            let from_ns = median(self.threads.values().map(|last| last.at_ns));
            self.threads.retain(|_, last| last.at_ns >= from_ns);
        }
        if self.steps.len() > MOST_SESSIONS {
            let start_ns = |steps: &Steps| steps.latest.map_or(0, |step| step.start_ns);
            let from_ns = median(self.steps.values().map(start_ns));
            self.steps.retain(|_, steps| start_ns(steps) >= from_ns);
        }
    }

    /// Its name, and its steps.
    pub(super) fn main_session(&self) -> Option<(&str, &Steps)> {
        let begun = self.steps.iter().filter(|(_, steps)| steps.latest.is_some());
        begun
            .max_by_key(|(name, steps)| Session::weight(name, steps.ended.count(), steps.events))
            .map(|(name, steps)| (&**name, steps))
    }
}
