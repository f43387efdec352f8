//! Telling a server that has nothing to do from a job that hangs.
//!
//! Both have one process that others wait for. The server's is between two steps, in the place where it
//! always waits for the next.

use steptrace_decode::index::waits_for_all;

use super::endings::{Occupation, Unfinished};
use super::finding::Awaited;
use super::job::{Job, Party};
use super::meetings::Meeting;

/// Whether the process has finished such a span between steps before.
fn is_routine(job: &Job<'_>, process: usize, span: &Unfinished) -> bool {
    span.row.is_some_and(|row| job.endings[process].between_steps.contains(&row))
}

/// `awaited` is the live party that is absent from `meetings`, or `None` for a sender outside the job.
pub(super) fn is_idle(job: &Job<'_>, awaited: Option<Party>, meetings: &[&Meeting<'_>]) -> bool {
    let waiters = || meetings.iter().flat_map(|meeting| &meeting.waiters);
    if meetings.is_empty() || meetings.iter().any(|meeting| meeting.has_failed()) {
        return false;
    }
    if !waiters().all(|waiter| job.is_alive(waiter.party.process)) {
        return false;
    }
    let are_between_steps = waiters().all(|waiter| waiter.span.step.is_none());
    // The others wait to be handed something, rather than to do something together.
    let are_fed = meetings.iter().all(|meeting| match &meeting.awaited {
        Awaited::Collective { name, .. } => !waits_for_all(name),
        other => matches!(other, Awaited::Transfer { .. }),
    });
    let wait_as_always =
        are_between_steps && are_fed && waiters().all(|waiter| is_routine(job, waiter.party.process, waiter.span));
    let Some(party) = awaited else { return wait_as_always };
    if job.open(party).any(|span| job.is_in_main_step(party.process, span)) {
        return false;
    }
    // What is older than the last step is only the background, such as the server's loop.
    let since_ns = job.endings[party.process].last_step_ns.start;
    let current: Vec<_> = job.innermost(party).filter(|span| span.start_ns >= since_ns).collect();
    let is_waiting_for_work = |span: &&Unfinished| match (span.occupation, is_routine(job, party.process, span)) {
        _ if span.waits_for_device => false,
        (Occupation::Wait, true) => are_between_steps || are_fed,
        (Occupation::Wait, false) => job.session.is_none() && are_fed,
        (Occupation::Input, true) => are_between_steps,
        (Occupation::Region | Occupation::Communication, true) => wait_as_always,
        _ => false,
    };
    let is_background = |span: &&Unfinished| job.session.is_none() && span.occupation == Occupation::Region;
    match current.iter().any(is_waiting_for_work) {
        true => current
            .iter()
            .all(|span| is_waiting_for_work(span) || is_background(span) || span.occupation == Occupation::Wait),
        false => current.is_empty() && wait_as_always,
    }
}
