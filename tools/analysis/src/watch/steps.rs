//! One process's steps in one session: the latest, how many end in a second, and how long they took.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use steptrace_decode::Span;

use super::recent::{Recent, WINDOW_NS};
use crate::distribution::Distribution;

/// However slow the steps are, the figures rest on those of at least so many different seconds.
const LEAST_BUCKETS: usize = 8;

/// One step, which several threads can each open.
#[derive(Clone, Copy)]
struct Joined {
    start_ns: u64,
    end_ns: u64,
    thread: u32,
}

#[derive(Default)]
struct Bucket {
    durations: Distribution,
    /// The end of the step before its first, or else the start of that.
    from_ns: u64,
}

/// A step that has begun.
#[derive(Clone, Copy, Debug)]
pub(super) struct Begun {
    pub(super) id: u64,
    pub(super) start_ns: u64,
    pub(super) thread: u32,
}

#[derive(Default)]
pub(super) struct Steps {
    /// How many events they have held.
    pub(super) events: u64,
    /// The latest that began before the round did, so that all processes are compared at one moment.
    pub(super) latest: Option<Begun>,
    /// Whether that has the id after the one before it.
    pub(super) counts_up: bool,
    /// Those that this round has found open.
    pub(super) open: Vec<Begun>,
    /// By id, those that another thread may yet end too.
    joining: FxHashMap<u64, Joined>,
    pub(super) ended: Distribution,
    buckets: Recent<Bucket>,
    first_start_ns: Option<u64>,
    counted_until_ns: Option<u64>,
    last_end_ns: u64,
}

impl Steps {
    pub(super) fn begin(&mut self, step: Begun, until_ns: u64) {
        match self.latest {
            Some(latest) if step.start_ns <= latest.start_ns || step.start_ns > until_ns => return,
            Some(latest) if latest.id != step.id => self.counts_up = step.id == latest.id.wrapping_add(1),
            _ => {}
        }
        self.latest = Some(step);
    }

    pub(super) fn end(&mut self, id: u64, span: &Span<'_>) {
        let new = Joined { start_ns: span.start_ns(), end_ns: span.end_ns(), thread: span.thread_serial() };
        self.first_start_ns = Some(self.first_start_ns.map_or(new.start_ns, |ns| ns.min(new.start_ns)));
        self.last_end_ns = self.last_end_ns.max(new.end_ns);
        match self.joining.entry(id) {
            Entry::Vacant(place) if !span.is_detached() => _ = place.insert(new),
            Entry::Occupied(mut known) if !span.is_detached() => {
                let known = known.get_mut();
                if known.thread == new.thread {
                    self.ended.add(known.end_ns - known.start_ns);
                    *known = new;
                } else {
                    (known.start_ns, known.end_ns) = (known.start_ns.min(new.start_ns), known.end_ns.max(new.end_ns));
                }
            }
            _ => _ = self.ended.add(span.duration_ns()),
        }
    }

    /// Returns the longest step that the round has ended.
    pub(super) fn end_round(&mut self, now_ns: u64) -> Option<u64> {
        let openers: FxHashMap<_, _> = self.open.drain(..).map(|step| (step.id, step.thread)).collect();
        let is_open_elsewhere = |id, thread| openers.get(&id).is_some_and(|&opener| opener != thread);
        for (_, step) in self.joining.extract_if(|&id, step| !is_open_elsewhere(id, step.thread)) {
            self.ended.add(step.end_ns - step.start_ns);
        }
        let longest_ns = self.ended.max_ns();
        if longest_ns.is_some() {
            let from_ns = self.counted_until_ns.replace(self.last_end_ns).or(self.first_start_ns).unwrap_or(0);
            let bucket = self.buckets.at(now_ns);
            if bucket.durations.max_ns().is_none() {
                bucket.from_ns = from_ns;
            }
            bucket.durations.merge(&std::mem::take(&mut self.ended));
        }
        self.buckets.forget(now_ns, LEAST_BUCKETS);
        longest_ns
    }

    /// Those of the recent steps, in parts.
    pub(super) fn durations(&self) -> impl Iterator<Item = &Distribution> {
        self.buckets.iter().map(|bucket| &bucket.durations)
    }

    /// The median of those.
    pub(super) fn usual_ns(&self) -> Option<u64> {
        let mut all = Distribution::default();
        self.durations().for_each(|part| all.merge(part));
        all.percentile_ns(50)
    }

    /// It falls once the next step is overdue, and is 0 after a window without one.
    pub(super) fn per_second(&self, now_ns: u64) -> Option<f64> {
        let (from_ns, until_ns) = (self.buckets.iter().next()?.from_ns, self.counted_until_ns?);
        let (count, busy_ns) = (self.durations().map(Distribution::count).sum::<u64>(), until_ns.checked_sub(from_ns)?);
        let (period_ns, silent_ns) = (busy_ns / count.max(1), now_ns.saturating_sub(until_ns));
        if silent_ns > WINDOW_NS.max(period_ns.saturating_mul(2)) {
            return Some(0.0);
        }
        let ns = busy_ns + silent_ns.saturating_sub(period_ns);
        (ns > 0).then(|| count as f64 * 1e9 / ns as f64)
    }
}
