//! The steps of a run, joined over its processes, and which of them are slow or typical.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Event, EventKind, Process, Run, Span, Status, StepChoice, StepRef};

use super::is_helper;
use super::model::StepName;
use crate::join_keys::hash;

/// A hash of the attempt and the session, and the step's id.
pub(super) type StepKey = (u64, u64);

pub(super) fn step_key(event: &Event<'_>, step: &StepRef<'_>) -> StepKey {
    (session_key(event.process(), step.session), step.id)
}

pub(super) fn session_key(process: &Process, session: Option<&str>) -> u64 {
    hash((process.execution(), session))
}

#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    pub(super) key: StepKey,
    /// The longest of its spans or, if it has none, the extent of its events.
    pub(super) during_ns: Range<u64>,
    pub(super) process: u32,
    pub(super) serial: u64,
    /// How many processes have a span of it.
    pub(super) processes: u32,
    last_process: u32,
    latest_start_ns: u64,
    latest_end_ns: u64,
    /// About how much memory its events take when loaded.
    pub(super) weight: u64,
    /// A process that is no helper has events in it.
    has_ranks: bool,
    /// Its end is not known in some process.
    pub(super) is_open: bool,
    pub(super) has_failed: bool,
    /// Its id repeats in some process, so it stands for the one in `process` alone.
    pub(super) repeats: bool,
}

impl Step {
    pub(super) fn duration_ns(&self) -> u64 {
        self.during_ns.end - self.during_ns.start
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.is_open || self.has_failed
    }

    fn merge(&mut self, other: &Self) {
        match (self.processes, other.processes) {
            (0, 0) if self.weight > 0 => {
                self.during_ns.start = self.during_ns.start.min(other.during_ns.start);
                if other.during_ns.end > self.during_ns.end {
                    (self.during_ns.end, self.process) = (other.during_ns.end, other.process);
                }
            }
            (1.., 0) => {}
            (1.., _) if other.duration_ns() <= self.duration_ns() => {}
            _ => (self.during_ns, self.process, self.serial) = (other.during_ns.clone(), other.process, other.serial),
        }
        if other.processes > 0 {
            self.last_process = other.last_process;
        }
        self.key = other.key;
        self.processes += other.processes;
        self.weight += other.weight;
        self.latest_start_ns = self.latest_start_ns.max(other.latest_start_ns);
        self.latest_end_ns = self.latest_end_ns.max(other.latest_end_ns);
        self.has_ranks |= other.has_ranks;
        self.is_open |= other.is_open;
        self.has_failed |= other.has_failed;
        self.repeats |= other.repeats;
    }
}

/// Gathers the steps. Its size grows with their number, and not with the number of processes.
#[derive(Default)]
pub(super) struct StepCounter {
    steps: FxHashMap<StepKey, Step>,
    repeats: Vec<Step>,
    sessions: FxHashMap<u64, Option<String>>,
    /// The events since the last change of process, id or serial.
    streak: Step,
    streak_of: Option<(usize, u64, u64)>,
}

impl StepCounter {
    #[inline(always)]
    pub(super) fn count(&mut self, event: &Event<'_>, start_ns: u64, end_ns: u64, weight: u64) {
        let Some(step @ StepRef { serial: Some(serial), .. }) = event.step() else { return };
        if self.streak_of != Some((event.process().index(), step.id, serial)) {
            self.start_streak(event, &step, serial, start_ns);
        }
        let Step { during_ns, weight: total, .. } = &mut self.streak;
        (*during_ns, *total) = (during_ns.start.min(start_ns)..during_ns.end.max(end_ns), *total + weight);
    }

    #[inline(never)]
    fn start_streak(&mut self, event: &Event<'_>, step: &StepRef<'_>, serial: u64, at_ns: u64) {
        self.end_streak();
        let (key, process) = (step_key(event, step), event.process().index());
        self.sessions.entry(key.0).or_insert_with(|| step.session.map(str::to_owned));
        let has_ranks = !is_helper(event.process());
        self.streak =
            Step { key, during_ns: at_ns..at_ns, process: process as u32, serial, has_ranks, ..Step::default() };
        self.streak_of = Some((process, step.id, serial));
    }

    fn end_streak(&mut self) {
        if self.streak_of.take().is_some() {
            self.add(self.streak.clone());
        }
    }

    /// Takes a step's own span. A helper's does not count, since it is no rank.
    pub(super) fn add_span(&mut self, span: &Span<'_>) {
        debug_assert_eq!(span.kind(), EventKind::Step);
        let Some(step) = span.step().filter(|_| !is_helper(span.process())) else { return };
        let process = span.process().index() as u32;
        self.add(Step {
            key: step_key(span, &step),
            during_ns: span.start_ns()..span.end_ns(),
            process,
            serial: step.serial.unwrap_or(0),
            processes: 1,
            last_process: process,
            latest_start_ns: span.start_ns(),
            latest_end_ns: span.end_ns(),
            is_open: span.status() != Status::Complete,
            has_failed: span.failure().is_some(),
            ..Step::default()
        });
    }

    fn add(&mut self, step: Step) {
        let joined = self.steps.entry(step.key).or_default();
        if step.processes > 0 && joined.processes > 0 && joined.last_process == step.last_process {
            (joined.repeats, joined.weight) = (true, joined.weight + step.weight);
            self.repeats.push(Step { repeats: true, ..step });
        } else {
            joined.merge(&step);
        }
    }

    pub(super) fn merge(&mut self, mut other: Self) {
        other.end_streak();
        other.steps.into_values().for_each(|step| self.add(step));
        self.repeats.extend(other.repeats);
        self.sessions.extend(other.sessions);
    }

    pub(super) fn finish(mut self) -> Steps {
        self.end_streak();
        let mut weights = FxHashMap::<u64, (bool, u64)>::default();
        for step in self.steps.values() {
            let (has_ranks, weight) = weights.entry(step.key.0).or_default();
            (*has_ranks, *weight) = (*has_ranks || step.has_ranks, *weight + step.weight);
        }
        let with_ranks: FxHashSet<_> =
            weights.iter().filter(|(_, weight)| weight.0).map(|(&session, _)| session).collect();
        let main_session = weights.into_iter().max_by_key(|&(session, weight)| (weight, session)).unwrap_or_default().0;
        let mut all = self.repeats;
        // What a helper prepared for a step that no rank came to is no step of the job.
        all.extend(self.steps.into_values().filter(|step| step.has_ranks || !with_ranks.contains(&step.key.0)));
        all.sort_unstable_by_key(|step| (step.key.0, step.during_ns.end, step.key.1));
        let failed = all.iter().filter(|step| step.has_failed).map(|step| step.key).collect();
        Steps { all, failed, sessions: self.sessions, main_session }
    }
}

/// What the other steps of a session are like.
pub(super) struct Typical {
    pub(super) duration_ns: u64,
    /// A step that exceeds the median by no more than this is ordinary for the run.
    pub(super) noise_ns: u64,
    /// The steps whose times are nearest to the median, the nearest first.
    pub(super) examples: Vec<usize>,
}

pub(super) struct Steps {
    /// By session, and then in order of time.
    pub(super) all: Vec<Step>,
    failed: FxHashSet<StepKey>,
    sessions: FxHashMap<u64, Option<String>>,
    /// The session that records most. Others, such as that of an input thread, mostly wait for it.
    pub(super) main_session: u64,
}

impl Steps {
    pub(super) fn name(&self, index: usize) -> StepName {
        let (session, id) = self.all[index].key;
        StepName { id, session: self.sessions.get(&session).cloned().flatten() }
    }

    pub(super) fn of_session(&self, session: u64) -> Range<usize> {
        self.all.partition_point(|step| step.key.0 < session)..self.all.partition_point(|step| step.key.0 <= session)
    }

    pub(super) fn find(&self, choice: &StepChoice) -> Option<usize> {
        let matches = |&index: &usize| {
            self.all[index].key.1 == choice.id
                && (choice.session.is_none() || self.name(index).session == choice.session)
        };
        let preference = |&index: &usize| {
            let step = &self.all[index];
            (Some(step.serial) == choice.serial, step.key.0 == self.main_session, step.during_ns.end)
        };
        (0..self.all.len()).filter(matches).max_by_key(preference)
    }

    /// A step's time, less what it spent waiting for a process that was still in the step before.
    /// A delay after a step's last collective shows in two steps, and this gives it to the first.
    fn own_ns(&self, index: usize) -> u64 {
        let step = &self.all[index];
        let previous = index.checked_sub(1).map(|before| &self.all[before]).filter(|before| before.key.0 == step.key.0);
        let inherited_until = previous.map_or(0, |before| before.latest_end_ns.min(step.latest_start_ns));
        if step.during_ns.contains(&inherited_until) {
            step.during_ns.end - inherited_until
        } else {
            step.duration_ns()
        }
    }

    /// The slowest steps of the main session. Open ones have no time yet, and come last.
    pub(super) fn slowest(&self, count: usize) -> Vec<usize> {
        let mut steps: Vec<_> = self.of_session(self.main_session).collect();
        steps.sort_by_cached_key(|&index| std::cmp::Reverse((!self.all[index].is_open, self.own_ns(index))));
        steps.truncate(count);
        steps
    }

    /// The first step of the main session's unfinished tail, which is where a stalled job stopped.
    pub(super) fn stuck(&self) -> Option<usize> {
        self.of_session(self.main_session).rev().take_while(|&index| self.all[index].is_unfinished()).last()
    }

    pub(super) fn has_failed(&self, key: StepKey) -> bool {
        self.failed.contains(&key)
    }

    /// How many steps failed, and the latest of them.
    pub(super) fn failed(&self) -> Option<(u64, StepName)> {
        let failed = || (0..self.all.len()).filter(|&index| self.all[index].has_failed);
        let latest = failed().max_by_key(|&index| self.all[index].during_ns.end)?;
        Some((failed().count() as u64, self.name(latest)))
    }

    pub(super) fn typical(&self, run: &Run, session: u64, but: Option<usize>) -> Option<Typical> {
        const EXAMPLES: usize = 5;
        let is_other = |&index: &usize| Some(index) != but && !self.all[index].is_unfinished();
        let mut others: Vec<_> = self.of_session(session).filter(is_other).collect();
        let time = |index: usize| self.all[index].duration_ns();
        others.sort_unstable_by_key(|&index| (time(index), index));
        let last = others.len().checked_sub(1)?;
        let [median, upper_quartile, upper_decile] = [50, 75, 90].map(|percent| time(others[last * percent / 100]));
        // If delays had an exponential tail, one step in 30,000 would pass either bound. The quartile's
        // holds when more than a tenth of the steps are slow.
        let spread = (upper_decile - median).saturating_mul(6).min((upper_quartile - median).saturating_mul(14));

        others.sort_by_key(|&index| time(index).abs_diff(median));
        let is_whole = |&index: &usize| {
            let Range { start, end } = self.all[index].during_ns;
            !run.processes().iter().any(|process| process.lost_events_during(start, end))
        };
        // Of few steps, only the ordinary half can stand for them.
        let ordinary = &others[..others.len().div_ceil(2)];
        let mut examples: Vec<_> = ordinary.iter().copied().filter(is_whole).take(EXAMPLES).collect();
        if examples.is_empty() {
            examples.push(ordinary[0]);
        }
        Some(Typical { duration_ns: median, noise_ns: spread.max(median / 20), examples })
    }
}
