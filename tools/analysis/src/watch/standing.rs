//! Who is behind, who is stuck, and who only waits for those.

use rustc_hash::FxHashMap;
use steptrace_decode::{Description, State};

use super::progress::{Inside, Progress};

/// A process is quiet once its focus has recorded nothing for so many of its usual steps, and for at least so long.
const QUIET_STEPS: u64 = 5;
const LEAST_QUIET_NS: u64 = 3_000_000_000;
/// The same, before any step has ended.
const FIRST_QUIET_NS: u64 = 10_000_000_000;
/// Ranks that keep in step can be one apart at any moment.
const LEAST_STEPS_BEHIND: u64 = 2;
/// A rank holds up the others if it communicates less than half as long as they, and less by this share of the time.
const LEAST_SHARE_GAINED: f64 = 0.1;

/// How a process is getting on. Those that need attention come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Standing {
    /// It is gone without a normal exit.
    Died,
    /// A signal or a debugger holds it.
    Stopped,
    /// It has been quiet for so many nanoseconds, in a step or while other ranks wait, and does not communicate.
    Stuck(u64),
    /// It is so many steps behind the foremost rank.
    Behind(u64),
    /// The other ranks spend much more time in communication than it does, as they do when they wait for it.
    HoldsUp,
    /// It has been quiet for so many nanoseconds, in communication.
    Waiting(u64),
    /// Nothing is amiss.
    Running,
    /// It has been quiet for so many nanoseconds, outside any step.
    Idle(u64),
    /// It ended normally.
    Exited,
    /// Its files are gone, or out of reach.
    Gone,
}

/// One process in a view.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProcessProgress<'a> {
    /// Who it is.
    pub description: &'a Description,
    /// How it is getting on.
    pub standing: Standing,
    /// Its main session, or the empty text, and the id of the latest step that it has begun in that.
    pub step: Option<(&'a str, u64)>,
    /// How many steps of that session it ends in a second.
    pub steps_per_second: Option<f64>,
    /// The share of the time that it has spent in communication, from 0 to 1.
    pub communication: f64,
    /// The latest open span of its oldest open step, or else of the thread that takes its steps.
    pub inside: Option<&'a Inside>,
}

fn on_its_own(process: &Progress, now_ns: u64) -> Standing {
    let quiet_ns = now_ns.saturating_sub(process.active_ns);
    let usual_ns = || process.main_session()?.1.usual_ns();
    let limit_ns = || usual_ns().map_or(FIRST_QUIET_NS, |ns| ns.saturating_mul(QUIET_STEPS));
    let is_quiet = quiet_ns >= LEAST_QUIET_NS && quiet_ns >= limit_ns();
    match process.description.state {
        State::Died => Standing::Died,
        State::Exited => Standing::Exited,
        _ if !process.runs_on => Standing::Gone,
        _ if quiet_ns >= LEAST_QUIET_NS / 10 && process.description.is_stopped() => Standing::Stopped,
        _ if !is_quiet => Standing::Running,
        _ if process.inside.as_ref().is_some_and(|span| span.is_communication) => Standing::Waiting(quiet_ns),
        _ if process.is_in_step => Standing::Stuck(quiet_ns),
        _ => Standing::Idle(quiet_ns),
    }
}

fn counts_up(process: &Progress) -> bool {
    process.main_session().is_some_and(|(_, steps)| steps.counts_up)
}

/// What the ranks of one run that are in one session are compared by.
#[derive(Default)]
struct Peers {
    foremost: u64,
    communication: Vec<f64>,
}

/// `window_ns` is the time that the processes' sums cover.
pub(super) fn judge<'a>(processes: &[&'a Progress], now_ns: u64, window_ns: u64) -> Vec<ProcessProgress<'a>> {
    let alone = |process: &&'a Progress| ProcessProgress {
        description: &process.description,
        standing: on_its_own(process, now_ns),
        step: process.main_session().and_then(|(session, steps)| Some((session, steps.latest?.id))),
        steps_per_second: process.main_session().and_then(|(_, steps)| steps.per_second(now_ns)),
        communication: (process.communication_ns.iter().sum::<u64>() as f64 / window_ns.max(1) as f64).min(1.0),
        inside: process.inside.as_ref(),
    };
    let mut judged: Vec<_> = processes.iter().map(alone).collect();
    let (mut peers, mut waiting_runs) = (FxHashMap::<_, Peers>::default(), Vec::new());
    for (process, found) in processes.iter().zip(&judged).filter(|(process, _)| process.description.rank.is_some()) {
        if matches!(found.standing, Standing::Waiting(_)) && !waiting_runs.contains(&&process.run) {
            waiting_runs.push(&process.run);
        }
        if let Some((session, id)) = found.step.filter(|_| process.runs_on) {
            let peers = peers.entry((&process.run, session)).or_default();
            peers.foremost = peers.foremost.max(if counts_up(process) { id } else { 0 });
            peers.communication.push(found.communication);
        }
    }
    peers.values_mut().for_each(|peers| peers.communication.sort_by(f64::total_cmp));
    for (process, found) in processes.iter().zip(&mut judged).filter(|(process, _)| process.description.rank.is_some())
    {
        let compared = found.step.and_then(|(session, id)| Some((id, peers.get(&(&process.run, session))?)));
        found.standing = match (found.standing, compared) {
            (Standing::Idle(ns), _) if waiting_runs.contains(&&process.run) => Standing::Stuck(ns),
            (Standing::Running, Some((id, Peers { foremost, communication }))) => {
                let (behind, usual) = (foremost.saturating_sub(id), communication[communication.len() / 2]);
                if counts_up(process) && behind >= LEAST_STEPS_BEHIND {
                    Standing::Behind(behind)
                } else if found.communication < (usual / 2.0).min(usual - LEAST_SHARE_GAINED) {
                    Standing::HoldsUp
                } else {
                    Standing::Running
                }
            }
            (standing, _) => standing,
        };
    }
    judged
}
