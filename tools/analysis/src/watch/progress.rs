//! How far one process has come, and what it is in.
//!
//! A process's *focus* is its oldest open step, or else the thread of its latest. What other threads do, such as
//! one that sends heartbeats, does not keep it from being stuck.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use steptrace_decode::{Batch, Category, Description, EventCounts, EventKind, Flags, Process, Span};

use super::recent::Recent;
use super::steps::Steps;
use crate::distribution::Distribution;

/// Sessions and threads can be made without end. Past these, the older half is forgotten.
const MOST_SESSIONS: usize = 256;
const MOST_THREADS: usize = 4096;

/// A step that a process has begun.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Begun {
    /// Its id.
    pub id: u64,
    /// Its session, or nothing.
    pub session: Box<str>,
    start_ns: u64,
    thread: u32,
}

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
    step: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct LastEvent {
    at_ns: u64,
    step: Option<u64>,
}

pub(super) struct Progress {
    pub(super) run: String,
    pub(super) description: Description,
    /// By session.
    pub(super) steps: BTreeMap<Box<str>, Steps>,
    /// The latest step that began before the round did, so that all processes are compared at one moment.
    pub(super) latest: Option<Begun>,
    /// Whether that has the id after the one before it.
    pub(super) counts_up: bool,
    pub(super) inside: Option<Inside>,
    pub(super) has_open_step: bool,
    /// When its focus last recorded anything.
    pub(super) active_ns: u64,
    pub(super) last_seen_ns: u64,
    pub(super) runs_on: bool,
    /// Those of all its rounds.
    pub(super) events: EventCounts,
    pub(super) communication_ns: Recent<u64>,
    threads: FxHashMap<u32, LastEvent>,
    /// What the round has found so far.
    open_steps: Vec<Begun>,
    open_spans: Vec<Inside>,
    new_communication_ns: u64,
}

fn median<'a>(times: impl Iterator<Item = &'a u64>) -> u64 {
    let mut times: Vec<_> = times.copied().collect();
    let middle = times.len() / 2;
    *times.select_nth_unstable(middle).1
}

impl Progress {
    pub(super) fn new(process: &Process) -> Self {
        Self {
            run: process.run().to_owned(),
            description: process.description().clone(),
            steps: BTreeMap::new(),
            latest: None,
            counts_up: false,
            inside: None,
            has_open_step: false,
            active_ns: process.started_ns(),
            last_seen_ns: 0,
            runs_on: true,
            events: EventCounts::default(),
            communication_ns: Recent::default(),
            threads: FxHashMap::default(),
            open_steps: Vec::new(),
            open_spans: Vec::new(),
            new_communication_ns: 0,
        }
    }

    /// The round covers the time from `from_ns`, and all its processes were read after `until_ns`.
    pub(super) fn add(&mut self, batch: &Batch<'_>, from_ns: u64, until_ns: u64) {
        let (kinds, categories, flags) = (batch.kinds(), batch.categories(), batch.flags());
        for stretch in batch.stretches() {
            let last = batch.event(stretch.events.end - 1);
            let (begun_ns, ended_ns) = last.recorded_ns();
            let at_ns = if last.flags().intersects(Flags::OPEN | Flags::END_CLIPPED) { begun_ns } else { ended_ns };
            self.see(stretch.thread.serial, LastEvent { at_ns, step: stretch.step.map(|step| step.id) });
        }
        let is_of_note = |at: &usize| {
            (kinds[*at] == EventKind::Step)
                | (categories[*at] == Category::Communication)
                | flags[*at].contains(Flags::OPEN)
        };
        for span in (0..batch.len()).filter(is_of_note).filter_map(|at| batch.span(at)) {
            if span.category() == Category::Communication {
                let in_round_ns = span.end_ns().saturating_sub(if span.has_given_times() { 0 } else { from_ns });
                self.new_communication_ns = self.new_communication_ns.saturating_add(span.self_ns().min(in_round_ns));
            }
            if span.kind() == EventKind::Step {
                self.add_step(&span, until_ns);
            } else if span.flags().contains(Flags::OPEN) {
                let (start_ns, thread, step) = (span.recorded_ns().0, span.thread_serial(), span.step_id());
                let is_communication = span.category() == Category::Communication;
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
        let (session, start_ns, thread) = (step.session.unwrap_or(""), span.start_ns(), span.thread_serial());
        self.begin(step.id, session, start_ns, thread, until_ns);
        if span.flags().contains(Flags::OPEN) {
            self.open_steps.push(Begun { id: step.id, session: session.into(), start_ns, thread });
        } else if !span.flags().intersects(Flags::INCOMPLETE) {
            match self.steps.get_mut(session) {
                Some(steps) => steps.add(step.id, span),
                None => self.steps.entry(session.into()).or_default().add(step.id, span),
            }
        }
    }

    fn begin(&mut self, id: u64, session: &str, start_ns: u64, thread: u32, until_ns: u64) {
        match &mut self.latest {
            Some(latest) if start_ns <= latest.start_ns || start_ns > until_ns => {}
            Some(latest) if *latest.session == *session => {
                self.counts_up = if id == latest.id { self.counts_up } else { id == latest.id.wrapping_add(1) };
                (latest.id, latest.start_ns, latest.thread) = (id, start_ns, thread);
            }
            latest => {
                (*latest, self.counts_up) = (Some(Begun { id, session: session.into(), start_ns, thread }), false)
            }
        }
    }

    /// `ended` gets each session in which steps have ended, and the longest of those.
    pub(super) fn end_round(&mut self, process: &Process, now_ns: u64, mut ended: impl FnMut(&str, u64)) {
        for step in process.left_out_steps().iter().filter(|step| step.panicked_ns.is_none()) {
            let (session, start_ns, thread) = (step.session.unwrap_or(""), step.start_ns, step.thread);
            self.begin(step.id, session, start_ns, thread, now_ns);
            self.open_steps.push(Begun { id: step.id, session: session.into(), start_ns, thread });
        }
        let (open_steps, open_spans) = (std::mem::take(&mut self.open_steps), std::mem::take(&mut self.open_spans));
        let openers: FxHashMap<_, _> = open_steps.iter().map(|step| ((&*step.session, step.id), step.thread)).collect();
        for (session, steps) in &mut self.steps {
            let is_open_elsewhere = |id, thread| openers.get(&(&**session, id)).is_some_and(|&other| other != thread);
            steps.end_round(now_ns, is_open_elsewhere).into_iter().for_each(|ns| ended(session, ns));
        }
        let oldest = open_steps.iter().min_by_key(|step| step.start_ns);
        let focus = oldest.or(self.latest.as_ref());
        let is_in_focus = |thread, step| {
            focus.is_none_or(|focus| thread == focus.thread || oldest.is_some() && step == Some(focus.id))
        };
        let active = self.threads.iter().filter(|(thread, last)| is_in_focus(**thread, last.step));
        let since_ns = focus.map_or(process.started_ns(), |focus| focus.start_ns);
        self.active_ns = active.fold(since_ns, |ns, (_, last)| ns.max(last.at_ns));
        let inside = open_spans.into_iter().filter(|span| is_in_focus(span.thread, span.step));
        (self.inside, self.has_open_step) = (inside.max_by_key(|span| span.start_ns), oldest.is_some());
        (self.description, self.last_seen_ns) = (process.description().clone(), now_ns);
        self.runs_on = process.has_later_rounds();
        *self.communication_ns.at(now_ns) += std::mem::take(&mut self.new_communication_ns);
        self.communication_ns.forget(now_ns, 0);
        self.forget_the_oldest();
    }

    fn forget_the_oldest(&mut self) {
        if self.threads.len() > MOST_THREADS {
            let from_ns = median(self.threads.values().map(|last| &last.at_ns));
            self.threads.retain(|_, last| last.at_ns >= from_ns);
        }
        if self.steps.len() > MOST_SESSIONS {
            let from_ns = median(self.steps.values().map(|steps| &steps.last_end_ns));
            self.steps.retain(|_, steps| steps.last_end_ns >= from_ns);
        }
    }

    /// Its steps in the session of the latest.
    pub(super) fn current_steps(&self) -> Option<&Steps> {
        self.steps.get(&self.latest.as_ref()?.session)
    }

    /// The median duration of those.
    pub(super) fn usual_step_ns(&self) -> Option<u64> {
        let mut all = Distribution::default();
        self.current_steps()?.durations().for_each(|part| all.merge(part));
        all.percentile_ns(50)
    }
}
