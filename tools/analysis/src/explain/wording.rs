//! An explanation in plain words. The wording can change in any release.
//!
//! The sentences hold users' names as they are, so each output must escape them in its own way.

use steptrace_decode::{Run, State};

use super::SCHEDULER_NS;
use super::model::*;
use crate::units::{self, duration};

/// `rank 2`, or the program and pid of a process without a rank.
pub fn who(run: &Run, process: usize) -> String {
    let description = run.processes()[process].description();
    description.rank.map_or_else(|| description.label(), |rank| format!("rank {rank}"))
}

fn listed(names: impl ExactSizeIterator<Item = String>) -> String {
    const MOST: usize = 4;
    let count = names.len();
    let mut names: Vec<_> = names.take(if count > MOST { MOST - 1 } else { MOST }).collect();
    let last =
        if count > MOST { Some(format!("{} more", units::count((count - names.len()) as u64))) } else { names.pop() };
    if names.is_empty() {
        last.unwrap_or_default()
    } else {
        format!("{} and {}", names.join(", "), last.unwrap_or_default())
    }
}

fn several(run: &Run, processes: &[usize]) -> String {
    listed(processes.iter().map(|&process| who(run, process)))
}

/// Users' names are case-sensitive, so only our own word is capitalized.
fn sentence(text: String) -> String {
    text.strip_prefix("rank ").map_or_else(|| text.clone(), |rest| format!("Rank {rest}"))
}

pub fn step_title(name: &StepName) -> String {
    name.session
        .as_ref()
        .map_or_else(|| format!("Step {}", name.id), |session| format!("Step {} of {session}", name.id))
}

/// What a place is, without its process.
pub fn what(run: &Run, place: &Place) -> String {
    let name = place.name.as_deref().unwrap_or("");
    match (place.kind, place.from) {
        (PartKind::Op, _) => name.to_owned(),
        (PartKind::Queue, _) => format!("queue wait before {name}"),
        (PartKind::Transfer, Some(from)) => format!("transfer of {name} from {}", who(run, from)),
        (PartKind::Transfer, None) => format!("transfer of {name}"),
        (PartKind::Collective, _) => format!("collective {name}"),
        (PartKind::Input, _) => format!("input wait in {name}"),
        (PartKind::Wait, _) => format!("wait in {name}"),
        (PartKind::Wake, _) => format!("waking from {name}"),
        (PartKind::LateStart, _) => "late start of the step".to_owned(),
        (PartKind::Uncovered, _) => "time in no span".to_owned(),
    }
}

fn blame(run: &Run, difference: &Difference, usually: &str) -> String {
    let Difference { place, meanwhile, ended_with, counts, .. } = difference;
    let (who, name) = (who(run, place.process), place.name.as_deref().unwrap_or(""));
    let time = format!("{} ({} {usually})", duration(difference.duration_ns), duration(difference.typical_ns));
    let text = match (place.kind, place.from) {
        (PartKind::Op, _) => format!("{name} on {who} took {time}"),
        (PartKind::Queue, _) => format!("ops that were ready on {who} waited {time} for a thread"),
        (PartKind::Transfer, Some(from)) => {
            format!("the link from {} to {who} took {time}, mostly for {name}", self::who(run, from))
        }
        (PartKind::Transfer, None) => format!("{who} waited {time} for {name}, whose sending is not recorded"),
        (PartKind::Collective, _) => format!("{name} took {time} on {who} after every rank had arrived"),
        (PartKind::Input, _) => format!("{who} waited {time} for input in {name}"),
        (PartKind::Wait, _) => format!("{who} waited {time} in {name}"),
        (PartKind::Wake, _) => format!("threads on {who} took {time} to wake"),
        (PartKind::LateStart, _) => format!("{who} began the step late by {time}"),
        (PartKind::Uncovered, _) => format!("{who} spent {time} in no span"),
    };
    // The count is worth a mention if it accounts for a good part of the added time.
    let matters = |&(count, typical): &(u64, u64)| {
        let (ratio, typical_ns) = (count as f64 / typical.max(1) as f64, difference.typical_ns as f64);
        count > typical.max(1) && (typical == 0 || typical_ns * (ratio - 1.0) > difference.added_ns as f64 / 4.0)
    };
    let clauses = [
        counts.filter(matters).map(|(count, typical)| {
            format!(", and ran {} times ({} {usually})", units::count(count), units::count(typical))
        }),
        meanwhile.as_ref().map(|other| format!(", while it ran {other}")),
        ended_with
            .as_ref()
            .map(|other| format!("; it may have waited for {other}, which ended with it on another thread")),
    ];
    clauses.into_iter().flatten().fold(text, |text, clause| text + &clause)
}

/// A sentence or two about one step.
pub fn step(run: &Run, step: &StepExplanation) -> String {
    let (title, time) = (step_title(&step.name), duration(step.duration_ns()));
    let typical = duration(step.typical_ns.unwrap_or(0));
    let largest = step.differences.first().map(|largest| blame(run, largest, "typically"));
    match (step.verdict, largest) {
        (Verdict::Unfinished, _) => format!("{title} did not finish; it had run for {time}."),
        (Verdict::Alone, _) => {
            let longest = step.path.iter().max_by_key(|part| part.duration_ns()).map(|part| {
                let (what, who) = (what(run, &part.place), who(run, part.place.process));
                format!(
                    " The longest part of its critical path is {what} on {who}, at {}.",
                    duration(part.duration_ns())
                )
            });
            format!(
                "{title} took {time}, and there is no other step to compare it with.{}",
                longest.unwrap_or_default()
            )
        }
        (Verdict::Slow, Some(largest)) => {
            let is_most = step.differences[0].added_ns >= step.excess_ns() / 2;
            let lead = if is_most { "That is because" } else { "The time is spread out; the largest part is that" };
            format!("{title} took {time}, where a typical step takes {typical}. {lead} {largest}.")
        }
        (Verdict::Unclear, Some(largest)) => format!(
            "{title} took {time}, where a typical step takes {typical}, most of all because {largest}. \
             That need not be a fault: a busy scheduler can hold any thread back for {}.",
            duration(SCHEDULER_NS)
        ),
        (Verdict::Slow | Verdict::Unclear, None) => {
            format!(
                "{title} took {time}, where a typical step takes {typical}, but nothing on its critical path stands out."
            )
        }
        (Verdict::Normal, _) => {
            format!("Nothing stands out. {title} took {time}, within this run's variation around a typical {typical}.")
        }
    }
}

fn awaited(awaited: &Awaited) -> String {
    match awaited {
        Awaited::Collective { name, group, seq } => format!("{name} number {seq} of group {group}"),
        Awaited::Transfer { tensor, from } => format!("{tensor} from {from}"),
    }
}

/// A stall in a step of which nothing is recorded.
fn unsampled_state(run: &Run, stall: &Stall) -> Option<String> {
    let doing = stall.doing.as_ref().filter(|doing| doing.is_left_out)?;
    let (who, step) = (sentence(several(run, &[&[stall.process?], &stall.alike[..]].concat())), doing.step?);
    let (verb, unknown) =
        if stall.alike.is_empty() { ("has", "where in it") } else { ("have", "which of them stopped first") };
    let state = match stall.cause {
        StallCause::Died => format!("{who} hung or died in step {step}."),
        StallCause::Panicked => format!("{who} panicked in step {step}."),
        StallCause::Hung => format!("{who} {verb} been in step {step} for {}.", duration(doing.duration_ns)),
        _ => return None,
    };
    Some(format!("{state} Sampling left that step out, so the recording cannot say {unknown}."))
}

fn inside(stall: &Stall) -> String {
    let inside = stall.doing.as_ref().map(|Doing { stack, step, .. }| {
        let places = [Some(stack.join(" > ")).filter(|names| !names.is_empty()), step.map(|id| format!("step {id}"))];
        places.into_iter().flatten().map(|place| format!("in {place}")).collect::<Vec<_>>().join(" ")
    });
    inside.unwrap_or_else(|| "outside any span".to_owned())
}

/// A clause on what ended an attempt. Its launcher has killed the other ranks, so they are left out.
pub(super) fn stall_in_brief(run: &Run, stall: &Stall) -> String {
    let unknown = || stall.rank.map_or_else(|| "a process".to_owned(), |rank| format!("rank {rank}"));
    let (who, inside) = (stall.process.map_or_else(unknown, |process| who(run, process)), inside(stall));
    match stall.cause {
        StallCause::Died => format!("{who} died {inside}"),
        StallCause::Panicked => format!("{who} panicked {inside}"),
        StallCause::Hung => format!("{who} hung {inside}"),
        StallCause::LastSeen => format!("{who} was last seen {inside}"),
        StallCause::Exited => format!("{who} exited {inside}"),
        StallCause::NoRecording => format!("the ranks waited for {who}, which has no recording"),
        StallCause::Undelivered => format!("a tensor from {who} did not arrive"),
        StallCause::Deadlock => "the ranks waited for each other".to_owned(),
    }
}

fn stall(run: &Run, stall: &Stall) -> String {
    let unknown = || stall.rank.map_or_else(|| "A process".to_owned(), |rank| format!("rank {rank}"));
    let who = sentence(stall.process.map_or_else(unknown, |process| who(run, process)));
    let inside = inside(stall);
    let has_died = |&process: &usize| run.processes()[process].description().state == State::Died;
    let state = match (stall.cause, &stall.doing) {
        (StallCause::Died, _) if !stall.waiting.is_empty() && stall.waiting.iter().all(has_died) => {
            format!("The whole job is dead. {who} hung or died {inside}.")
        }
        (StallCause::Died, _) => format!("{who} died {inside}."),
        (StallCause::Panicked, _) => format!("{who} panicked {inside}."),
        (StallCause::Hung, Some(doing)) => format!("{who} has been {inside} for {}.", duration(doing.duration_ns)),
        (StallCause::Hung, None) => format!("{who} is alive, but {inside}."),
        (StallCause::LastSeen, _) => {
            format!("{who} was last seen {inside}. This recording cannot show whether it went on from there.")
        }
        (StallCause::Exited, _) => format!("{who} has exited."),
        (StallCause::NoRecording, _) => format!("{who} has no recording."),
        (StallCause::Undelivered, _) => format!("{who} sent a tensor that has not arrived."),
        (StallCause::Deadlock, _) if stall.process.is_some() => {
            format!("The ranks are waiting for each other. {who} is {inside}.")
        }
        (StallCause::Deadlock, _) => "Every rank has joined a collective that has not ended.".to_owned(),
    };
    let state = unsampled_state(run, stall).unwrap_or(state);
    let Some(what) = &stall.awaited else { return state };
    // A wait that a kill ended lasts only until its process's last event, which can be its own begin.
    let is_measured = !stall.waiting.iter().all(has_died) || stall.waited_ns >= SCHEDULER_NS;
    let waited = if is_measured { format!(" at least {}", duration(stall.waited_ns)) } else { String::new() };
    let waiting = several(run, &stall.waiting);
    if stall.is_unseen {
        let wait = format!("{} waited{waited} for {}", sentence(waiting), awaited(what));
        return format!(
            "{state} {wait}; sampling hides whether {} did its part.",
            self::who(run, stall.process.unwrap_or(0))
        );
    }
    let omission = match (stall.cause, what) {
        (StallCause::Undelivered, _) => "That is",
        (StallCause::Deadlock, _) if stall.process.is_none() => "That is",
        (_, Awaited::Collective { .. }) => "It did not join",
        (_, Awaited::Transfer { .. }) => "It did not send",
    };
    let omission = if stall.is_absent { omission } else { "That stopped" };
    format!("{state} {omission} {}, for which {waiting} waited{waited}.", awaited(what))
}

fn mismatch(run: &Run, mismatch: &Mismatch) -> String {
    let first = &mismatch.forms[0];
    let differ_in_name = mismatch.forms.iter().any(|form| form.name != first.name);
    let differ_in_size = mismatch.forms.iter().any(|form| form.size != first.size);
    let describe = |form: &CallForm| {
        let others = match form.processes - 1 {
            0 => String::new(),
            count => format!(" and {} more", units::count(count.into())),
        };
        let bytes = form.bytes.filter(|_| !differ_in_name).map(|bytes| format!(" with {} bytes", units::count(bytes)));
        let size = form.size.filter(|_| differ_in_size).map(|size| format!(" for {size} ranks"));
        format!(
            "{}{others} called {}{}{}",
            who(run, form.process),
            form.name,
            bytes.unwrap_or_default(),
            size.unwrap_or_default()
        )
    };
    let how = if differ_in_name { "in different orders" } else { "with different sizes" };
    let step = mismatch.step.map(|id| format!(", in step {id}")).unwrap_or_default();
    let calls: Vec<_> = mismatch.forms.iter().map(describe).collect();
    format!(
        "The ranks of group {} called collectives {how}. At number {}{step}, {}.",
        mismatch.group,
        mismatch.seq,
        calls.join(", but ")
    )
}

pub fn finding(run: &Run, finding: Finding<'_>) -> String {
    match finding {
        Finding::Mismatch(found) => mismatch(run, found),
        Finding::Stall(found) => stall(run, found),
        Finding::SlowStep(found, _) => step(run, found),
        Finding::Laggard(Laggard { steps_last, steps, late_ns, difference }) => format!(
            "{} holds the job back: it was last to arrive in {steps_last} of {steps} steps, typically by {}. In a typical step, {}.",
            sentence(who(run, difference.place.process)),
            duration(*late_ns),
            blame(run, difference, "on other ranks")
        ),
    }
}

/// The sentences with which an explanation opens.
pub fn headline(run: &Run, explanation: &Explanation) -> String {
    // Where nothing else went wrong, a restart is the news.
    if let Some(restarts) = explanation.restarts.as_ref().filter(|_| explanation.opens_with_restarts()) {
        return restarts.clone();
    }
    first_finding(run, explanation)
}

/// The most important thing about the attempt that is explained.
pub fn first_finding(run: &Run, explanation: &Explanation) -> String {
    let chosen = explanation.steps.first().filter(|_| explanation.is_chosen);
    match (explanation.findings().first(), chosen.or(explanation.steps.first())) {
        (Some(&first), _) if chosen.is_none() => finding(run, first),
        (_, Some(first)) => step(run, first),
        _ if run.processes().iter().any(|process| process.description().sampling.is_some()) => {
            "The recording has no sampled step to explain.".to_owned()
        }
        _ => "The recording has no steps to explain. Mark them with `step!`, or see `steptrace summary`.".to_owned(),
    }
}

pub fn missing_ranks(ranks: &[u64]) -> Option<String> {
    let names = listed(ranks.iter().map(|rank| format!("rank {rank}")));
    (!ranks.is_empty()).then(|| format!("There is no recording of {names}."))
}

pub fn failed_steps(explanation: &Explanation) -> Option<String> {
    let (count, latest) = explanation.failed_steps.as_ref()?;
    let is_shown = explanation.steps.iter().any(|step| step.name == *latest);
    match count {
        1 => (!is_shown).then(|| format!("{} failed.", step_title(latest))),
        _ => Some(format!("{} failed last, of {} steps that failed.", step_title(latest), units::count(*count))),
    }
}

/// Why a step's explanation may not be the whole story.
pub fn caveats(run: &Run, step: &StepExplanation) -> Vec<String> {
    let (caveats, uncovered_ns) = (&step.caveats, step.path_ns(PartKind::Uncovered));
    let inferred = step.path.iter().filter(|part| part.is_inferred).count();
    let all = [
        (
            step.verdict == Verdict::Unfinished && step.failure.is_none(),
            "The step is incomplete: it has not ended on some rank.".to_owned(),
        ),
        (
            step.failure.is_some(),
            format!("The step is incomplete. It failed: {}", step.failure.as_deref().unwrap_or("")),
        ),
        (
            !caveats.lost_events.is_empty(),
            format!("The step is incomplete: {} lost events during it.", several(run, &caveats.lost_events)),
        ),
        (
            caveats.absent_processes > 0,
            format!("The step is incomplete: it is missing from {} of the usual processes.", caveats.absent_processes),
        ),
        (
            uncovered_ns > step.duration_ns() / 10,
            format!("{} of the critical path is not covered by any span.", duration(uncovered_ns)),
        ),
        (
            inferred > 0,
            format!("No link leads on from {inferred} of the path's parts; each was the last thing to end."),
        ),
        (caveats.is_first, "This is the first recorded step, which may include warming up.".to_owned()),
        (caveats.repeats, "The step's id repeats, so it is not joined with other processes.".to_owned()),
        (
            caveats.has_unaligned_hosts,
            "Some hosts' clocks are not aligned, so times across them are unsure.".to_owned(),
        ),
        (
            caveats.shortest_span_ns > 0,
            format!("The step is so large that ops under {} were left out.", duration(caveats.shortest_span_ns)),
        ),
    ];
    all.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}
