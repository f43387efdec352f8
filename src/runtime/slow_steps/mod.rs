//! Timing steps against the limit, and telling the watcher about those that pass it or fail.
//!
//! A step's thread only writes atomics and, for a step worth saving, wakes the watcher. The [`policy`] says which of
//! those **outliers** get a capture.

pub(crate) mod policy;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::Thread;
use std::time::Duration;

use steptrace_format::handoff;
use steptrace_format::layout::StepState;

use self::policy::{Cause, Outlier, kind_of_failure};
use crate::os;
use crate::store::settings::SlowStep;

/// More steps than this in flight at once are not watched.
const SLOTS: usize = 256;
/// Each session has its own median. Further sessions share the last.
const SESSIONS: usize = 16;
const RECENT: usize = 64;
/// A median needs this many steps.
const FEWEST_STEPS: u64 = 5;
/// How many earlier steps a capture includes.
const STEPS_BEFORE: u64 = 3;

/// A slot's state is its step's start, times eight, plus one of these. It is 0 while it is free.
const OPEN: u64 = 2;
const ENDED: u64 = 3;
/// The kind of failure that all panics are. That of a reason is odd.
const PANIC: u64 = 2;
/// In place of a failure: the step turned out to be none.
const DISCARDED: u64 = 4;

#[derive(Default)]
struct Slot {
    state: AtomicU64,
    id: AtomicU64,
    serial: AtomicU64,
    session: AtomicU64,
    since_ns: AtomicU64,
    /// These three are set when it ends slow or failed.
    duration_ns: AtomicU64,
    place: AtomicU64,
    failure: AtomicU64,
}

/// The latest steps of one session. Its words are only statistics, so races do no harm.
struct History {
    /// One more than the session's name, or 0.
    session: AtomicU64,
    ended: AtomicU64,
    limit_ns: AtomicU64,
    starts_ns: [AtomicU64; RECENT],
    durations_ns: [AtomicU64; RECENT],
}

pub(crate) struct StepTimer {
    rule: SlowStep,
    watcher: Thread,
    slots: [Slot; SLOTS],
    histories: [History; SESSIONS],
    /// Set at exit, and cleared by the watcher once it has saved all that it has to.
    exiting: AtomicU64,
}

impl StepTimer {
    pub(crate) fn new(rule: SlowStep, watcher: Thread) -> Self {
        let limit_ns = if let SlowStep::LongerThan(limit) = rule { limit.as_nanos() as u64 } else { u64::MAX };
        let zeros = || std::array::from_fn(|_| AtomicU64::new(0));
        let history = |_| History {
            session: 0.into(),
            ended: 0.into(),
            limit_ns: limit_ns.into(),
            starts_ns: zeros(),
            durations_ns: zeros(),
        };
        let (slots, histories) = (std::array::from_fn(|_| Slot::default()), std::array::from_fn(history));
        Self { rule, watcher, slots, histories, exiting: 0.into() }
    }

    #[inline]
    pub(crate) fn begin(&'static self, step: StepState) -> Option<TimedStep> {
        let (history, start_ns) = (self.history(step.session), os::monotonic_ns());
        let slot = self.slots.iter().find(|slot| handoff::acquire(&slot.state))?;
        // Each is published, so that a watcher that reads a later step's word also sees the state change.
        handoff::publish(&slot.id, step.id);
        handoff::publish(&slot.serial, step.serial);
        handoff::publish(&slot.session, step.session.into());
        handoff::publish(&slot.since_ns, history.since_ns());
        handoff::publish(&slot.state, start_ns << 3 | OPEN);
        Some(TimedStep { timer: self, slot, history, start_ns, failure: 0.into(), generation: os::generation() })
    }

    /// Whether a later step of its session has ended.
    pub(crate) fn has_successor(&self, step: &Outlier) -> bool {
        self.history(step.session).starts_ns.iter().any(|start_ns| start_ns.load(Relaxed) > step.start_ns)
    }

    /// Takes the steps that have ended slow or failed, and lists those that are open past the limit.
    pub(crate) fn outliers(&self) -> Vec<Outlier> {
        let now_ns = os::monotonic_ns();
        let read = |slot: &Slot| {
            let state = Some(handoff::observe(&slot.state)).filter(|state| matches!(state & 7, OPEN | ENDED))?;
            let [id, serial, session, since_ns] =
                [&slot.id, &slot.serial, &slot.session, &slot.since_ns].map(handoff::observe);
            let (session, start_ns) = (session as u32, state >> 3);
            let outlier = |cause, duration_ns, place| Outlier {
                id,
                serial,
                session,
                place,
                cause,
                start_ns,
                duration_ns,
                since_ns,
            };
            if state & 7 == ENDED {
                let [failure, duration_ns, place] =
                    [&slot.failure, &slot.duration_ns, &slot.place].map(|word| word.load(Relaxed));
                handoff::release(&slot.state);
                return Some(outlier(
                    if failure == 0 { Cause::Slow } else { Cause::Failed(failure) },
                    duration_ns,
                    place,
                ));
            }
            let (history, duration_ns) = (self.history(session), now_ns.saturating_sub(start_ns));
            let (limit_ns, place) = (handoff::observe(&history.limit_ns), history.ended.load(Relaxed));
            (duration_ns > limit_ns && slot.state.load(Relaxed) == state)
                .then(|| outlier(Cause::StillOpen, duration_ns, place))
        };
        let mut outliers: Vec<_> = self.slots.iter().filter_map(read).collect();
        outliers.sort_by_key(|outlier| outlier.start_ns);
        outliers
    }

    /// Runs `save`, and then lets go an exit that was waiting before it began.
    pub(crate) fn then_let_exit(&self, save: impl FnOnce()) {
        let exiting = Some(&self.exiting).filter(|exiting| handoff::observe(*exiting) != 0);
        save();
        exiting.into_iter().for_each(handoff::release);
    }

    pub(crate) fn wait_until_saved(&self) {
        const PATIENCE_MS: usize = 2000;
        handoff::publish(&self.exiting, 1);
        self.watcher.unpark();
        for _ in (0..PATIENCE_MS).take_while(|_| self.exiting.load(Relaxed) != 0) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn history(&self, session: u32) -> &History {
        let name = u64::from(session) + 1;
        let is_ours = |history: &&History| {
            history.session.compare_exchange(0, name, Relaxed, Relaxed).err().is_none_or(|held| held == name)
        };
        self.histories.iter().find(is_ours).unwrap_or(&self.histories[SESSIONS - 1])
    }
}

impl History {
    /// Returns how many steps have ended.
    fn add(&self, start_ns: u64, duration_ns: u64) -> u64 {
        let count = self.ended.fetch_add(1, Relaxed) + 1;
        self.starts_ns[(count - 1) as usize % RECENT].store(start_ns, Relaxed);
        self.durations_ns[(count - 1) as usize % RECENT].store(duration_ns, Relaxed);
        count
    }

    fn renew_limit(&self, rule: SlowStep, count: u64) {
        const STEPS_PER_MEDIAN: u64 = 16;
        if let SlowStep::TimesMedian(factor) = rule
            && count >= FEWEST_STEPS
            && (count < RECENT as u64 || count.is_multiple_of(STEPS_PER_MEDIAN))
        {
            let mut durations = self.durations_ns.each_ref().map(|duration| duration.load(Relaxed));
            let known = &mut durations[..RECENT.min(count as usize)];
            let median = *known.select_nth_unstable(known.len() / 2).1;
            handoff::publish(&self.limit_ns, (median as f64 * factor) as u64);
        }
    }

    /// The start of the earliest step that a capture of the next one includes, or 0.
    fn since_ns(&self) -> u64 {
        let earliest = self.ended.load(Relaxed).checked_sub(STEPS_BEFORE);
        earliest.map_or(0, |index| self.starts_ns[index as usize % RECENT].load(Relaxed))
    }
}

/// A step that is being timed. Dropping this ends it.
pub(crate) struct TimedStep {
    timer: &'static StepTimer,
    slot: &'static Slot,
    history: &'static History,
    start_ns: u64,
    /// The kind of its failure, or 0.
    failure: AtomicU64,
    generation: u32,
}

impl TimedStep {
    pub(crate) fn fail(&self, reason: &str) {
        self.failure.store(kind_of_failure(reason), Relaxed);
    }

    /// For an exception of another language.
    pub(crate) fn mark_panicked(&self) {
        self.failure.store(PANIC, Relaxed);
    }

    pub(crate) fn discard(&self) {
        self.failure.store(DISCARDED, Relaxed);
    }
}

impl Drop for TimedStep {
    fn drop(&mut self) {
        if self.generation != os::generation() {
            return;
        }
        let duration_ns = os::monotonic_ns().saturating_sub(self.start_ns);
        let failure = if std::thread::panicking() { PANIC } else { *self.failure.get_mut() };
        if failure == DISCARDED {
            return handoff::release(&self.slot.state);
        }
        let is_slow = duration_ns > self.history.limit_ns.load(Relaxed);
        let count = self.history.add(self.start_ns, duration_ns);
        if failure != 0 || is_slow {
            let _host = os::Undisturbed::new();
            self.slot.duration_ns.store(duration_ns, Relaxed);
            self.slot.place.store(count, Relaxed);
            self.slot.failure.store(failure, Relaxed);
            handoff::publish(&self.slot.state, self.start_ns << 3 | ENDED);
            self.timer.watcher.unpark();
        } else {
            handoff::release(&self.slot.state);
        }
        // Only now, or the watcher could find this step open past a limit that it has itself just set.
        self.history.renew_limit(self.timer.rule, count);
    }
}

impl std::fmt::Debug for TimedStep {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("TimedStep").finish_non_exhaustive()
    }
}
