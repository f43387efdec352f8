//! What a running job is doing now, as `steptrace top` shows it.
//!
//! A [`Watch`] takes the rounds of a [`Tail`](steptrace_decode::Tail) and keeps sums of the last ten seconds, in
//! bounded memory. A [`View`] is what they come to.

mod names;
mod progress;
mod recent;
mod standing;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Batch, GapCause, Report, Role, Run, Selection};

use self::names::Names;
pub use self::names::{CounterValues, OpLoad};
pub use self::progress::Inside;
use self::progress::Progress;
use self::recent::{Recent, WINDOW_NS};
pub use self::standing::{ProcessProgress, Standing};
use crate::distribution::Distribution;

/// A session's trend has so many seconds in which steps ended.
const TREND_BUCKETS: usize = 30;

/// The state of a job, and its figures over a window that ends now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct View<'a> {
    /// The end of the window, in Unix nanoseconds.
    pub now_ns: u64,
    /// Its length. It is 0 until there have been two rounds.
    pub window_ns: u64,
    /// The ids of the runs.
    pub runs: BTreeSet<&'a str>,
    /// How many events were read in a second.
    pub events_per_second: f64,
    /// How many were overwritten before they were read, since the watch began.
    pub missed: u64,
    /// How many never reached a ring, since the processes began.
    pub dropped: u64,
    /// Whether some process records only some of its steps. Only those count.
    pub is_sampled: bool,
    /// By run and name.
    pub sessions: Vec<SessionPace<'a>>,
    /// By run and rank, with helpers after their holder.
    pub processes: Vec<ProcessProgress<'a>>,
    /// The heaviest first.
    pub ops: Vec<OpLoad<'a>>,
    /// By name.
    pub counters: Vec<CounterValues<'a>>,
}

/// The recent steps of one session. Where steps are slow, they reach back further than the window.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionPace<'a> {
    /// Its name, or nothing.
    pub name: &'a str,
    /// How many end in a second: the mean of the ranks, or the sum of the processes that have none.
    pub per_second: f64,
    /// How long they took in each process.
    pub durations: Distribution,
    /// The longest step of each of the latest seconds in which one ended, the oldest first.
    pub trend_ns: Vec<u64>,
}

#[derive(Default)]
struct Traffic {
    ns: u64,
    events: u64,
}

/// The sums behind a [`View`].
#[derive(Default)]
pub struct Watch {
    /// The end of the latest round, or 0.
    now_ns: u64,
    traffic: Recent<Traffic>,
    missed: u64,
    is_sampled: bool,
    names: Names,
    /// By the id of the recording.
    processes: FxHashMap<u64, Progress>,
    /// What those that are no longer listed had dropped.
    dropped_earlier: u64,
    /// By run and session.
    trends: BTreeMap<(String, Box<str>), Recent<u64>>,
}

impl Watch {
    /// Adds a round, which was read after the Unix time `began_ns`. The selection chooses among the ops and counters.
    pub fn add(&mut self, round: &Run, selection: &Selection, began_ns: u64) -> Report {
        let (is_first, is_filtered, mut events) = (self.now_ns == 0, *selection != Selection::default(), 0);
        let from_ns = if is_first { u64::MAX } else { self.now_ns };
        for process in round.processes() {
            self.processes.entry(process.description().id).or_insert_with(|| Progress::new(process));
        }
        let report = round.scan(&Selection::default(), &mut |batch: &Batch<'_>| {
            if let Some(progress) = self.processes.get_mut(&batch.process().description().id) {
                progress.add(batch, from_ns, began_ns);
            }
            if !is_filtered {
                self.names.add(batch);
            }
        });
        if is_filtered {
            round.scan(selection, &mut |batch: &Batch<'_>| self.names.add(batch));
        }
        self.now_ns = began_ns.max(self.now_ns + 1);
        for (process, found) in round.processes().iter().zip(&report.processes) {
            let Some(progress) = self.processes.get_mut(&process.description().id) else { continue };
            progress.end_round(process, self.now_ns, |session, longest_ns| {
                let trend = self.trends.entry((process.run().to_owned(), session.into())).or_default();
                *trend.at(self.now_ns) = longest_ns.max(*trend.at(self.now_ns));
                trend.forget(self.now_ns, TREND_BUCKETS);
            });
            let gaps = found.gaps.iter().filter(|gap| !is_first && gap.cause != GapCause::Dropped);
            self.missed += gaps.map(|gap| gap.events).sum::<u64>();
            events += found.events.decoded.saturating_sub(progress.events.decoded);
            (progress.events, self.is_sampled) = (found.events, self.is_sampled || found.sampling.is_some());
        }
        self.names.end_round(round, self.now_ns, is_first);
        if !is_first {
            let traffic = self.traffic.at(self.now_ns);
            (traffic.ns, traffic.events) = (traffic.ns + (self.now_ns - from_ns), traffic.events + events);
        }
        self.traffic.forget(self.now_ns, 0);
        self.forget_ended_processes();
        report
    }

    /// One that has ended stays until another takes its rank. Without a rank, it stays for one window.
    fn forget_ended_processes(&mut self) {
        let now_ns = self.now_ns;
        let running = self.processes.values().filter(|process| process.runs_on);
        let held: FxHashSet<_> = running.filter_map(|it| Some((it.run.clone(), it.description.rank?))).collect();
        let has_gone = |_: &u64, process: &mut Progress| match process.description.rank {
            Some(rank) => !process.runs_on && held.contains(&(process.run.clone(), rank)),
            None => process.last_seen_ns + WINDOW_NS < now_ns,
        };
        self.dropped_earlier += self.processes.extract_if(has_gone).map(|(_, it)| it.events.dropped).sum::<u64>();
        let sessions = self.processes.values().flat_map(|it| it.steps.keys().map(|session| (&it.run, session)));
        let sessions: FxHashSet<_> = sessions.collect();
        self.trends.retain(|(run, session), _| sessions.contains(&(run, session)));
    }

    /// What the rounds so far come to.
    pub fn view(&self) -> View<'_> {
        let mut processes: Vec<_> = self.processes.values().collect();
        processes.sort_unstable_by_key(|Progress { run, description: it, .. }| {
            (run, it.given_rank().unwrap_or(u64::MAX), it.role == Role::Helper, it.started_ns, it.id)
        });
        let (window_ns, events) = self.traffic.iter().fold((0, 0), |(ns, events), it| (ns + it.ns, events + it.events));
        View {
            now_ns: self.now_ns,
            window_ns,
            runs: processes.iter().map(|process| process.run.as_str()).collect(),
            events_per_second: events as f64 * 1e9 / window_ns.max(1) as f64,
            missed: self.missed,
            dropped: self.processes.values().fold(self.dropped_earlier, |sum, it| sum + it.events.dropped),
            is_sampled: self.is_sampled,
            sessions: self.trends.iter().map(|((run, name), trend)| self.pace(&processes, run, name, trend)).collect(),
            processes: standing::judge(&processes, self.now_ns, window_ns),
            ops: self.names.ops(window_ns),
            counters: self.names.counters(self.now_ns),
        }
    }

    fn pace<'a>(&self, processes: &[&Progress], run: &str, name: &'a str, trend: &Recent<u64>) -> SessionPace<'a> {
        let (mut durations, mut ranks, mut per_second) = (Distribution::default(), FxHashSet::default(), 0.0);
        let takers = || processes.iter().filter(|it| it.run == run).filter_map(|it| Some((it, it.steps.get(name)?)));
        // A helper's steps are not the job's, unless only helpers take this session's.
        let has_holder = takers().any(|(process, _)| process.description.role == Role::Holder);
        for (process, steps) in takers().filter(|(it, _)| !has_holder || it.description.role == Role::Holder) {
            steps.durations().for_each(|part| durations.merge(part));
            ranks.insert(process.description.given_rank());
            per_second += steps.per_second(self.now_ns).unwrap_or(0.0);
        }
        let per_second = per_second / ranks.len().max(1) as f64;
        SessionPace { name, per_second, durations, trend_ns: trend.iter().copied().collect() }
    }
}
