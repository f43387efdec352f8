//! Stalls in steps that sampling left out, of which a recording knows only that they began.

use rustc_hash::FxHashMap;
use steptrace_decode::{Report, Run};

use super::graph::Role;
use super::model::Stall;
use super::steps::session_key;
use super::survey::{Ending, Unfinished};

/// Adds each such step to what its process has left unfinished.
pub(super) fn add_to_endings(run: &Run, report: &Report, endings: &mut FxHashMap<usize, Ending>) {
    for found in &report.processes {
        let process = &run.processes()[found.index];
        for (step, no_thread) in process.left_out_steps().iter().zip((0..=u32::MAX).rev()) {
            let unfinished = Unfinished {
                name: "step".to_owned(),
                role: Role::Step,
                // Detached steps are not inside one another.
                thread: if step.is_detached { no_thread } else { step.thread },
                step: Some(step.id),
                session: Some(session_key(process, step.session)),
                start_ns: step.start_ns,
                end_ns: step.panicked_ns.unwrap_or(found.last_ns).max(step.start_ns),
                wait: None,
                is_left_out: true,
            };
            let ending = endings.entry(found.index).or_default();
            match step.panicked_ns {
                Some(_) => ending.panics.left_out = Some(unfinished),
                None => {
                    // The steps that ended well are not recorded, but this shows that the session went on.
                    ending.panics.add_good_step(session_key(process, step.session), step.start_ns);
                    ending.open.push(unfinished);
                }
            }
        }
    }
}

/// Whether a process with these open spans may have done, unrecorded, what another one waits for.
pub(super) fn may_hide_part(
    run: &Run,
    (process, open): (usize, &[Unfinished]),
    (waiter, wait): (usize, &Unfinished),
) -> bool {
    let rule = |index: usize| &run.processes()[index].description().sampling;
    let records_the_same_step = rule(process) == rule(waiter) && wait.step.is_some();
    open.iter().any(|span| span.is_left_out) || rule(process).is_some() && !records_the_same_step
}

/// Makes one of the stalls that cannot be told apart, and puts first those that have evidence.
pub(super) fn join_stalls(stalls: &mut Vec<Stall>) {
    let blind_spot = |stall: &Stall| Some((stall.cause, stall.doing.as_ref().filter(|doing| doing.is_left_out)?.step));
    let mut joined: Vec<Stall> = Vec::new();
    for stall in stalls.drain(..) {
        let spot = blind_spot(&stall);
        match spot.and_then(|_| joined.iter_mut().find(|known| blind_spot(known) == spot)) {
            Some(known) => known.alike.extend(stall.process),
            None => joined.push(stall),
        }
    }
    // Of stalls with one cause, the process in the earliest step is the one that the others wait for.
    for same_cause in joined.chunk_by_mut(|one, other| one.cause == other.cause) {
        same_cause.sort_by_key(blind_spot);
    }
    *stalls = joined;
}
