//! Stalls in plain words. The sentences hold users' names as they are, so each output must escape them.

use std::collections::{BTreeMap, BTreeSet};

use steptrace_decode::State;
use steptrace_decode::index::MissingCause;

use super::describe::{Case, Scene, Tie};
use super::endings::{Occupation, Unfinished};
use super::finding::{Awaited, Cause, Mismatch, Variant};
use super::job::{Doing, Job, Party};
use super::meetings::Absentee;
use super::roots::Root;
use crate::explain::{StepName, Who};
use crate::units::{self, duration};

/// A list names so many things, or one fewer and how many more there are.
const MOST_LISTED: usize = 4;
/// A wait that a kill ended lasts only until its process's last event, so a shorter one was not measured.
const LEAST_MEASURED_NS: u64 = 20_000_000;

fn listed(names: impl ExactSizeIterator<Item = String>) -> String {
    let count = names.len();
    let mut names: Vec<_> = names.take(if count > MOST_LISTED { MOST_LISTED - 1 } else { count }).collect();
    let more = (count > names.len()).then(|| format!("{} more", units::count((count - names.len()) as u64)));
    let last = more.or_else(|| names.pop()).unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

fn several(scene: &Scene<'_>, processes: impl IntoIterator<Item = usize>) -> String {
    listed(Vec::from_iter(processes).into_iter().map(|process| Who::of(scene.job.run, process).to_string()))
}

/// Users' names are case-sensitive, so only our own words are capitalized.
fn capital(text: &str) -> String {
    let own = |(word, capital)| Some(format!("{capital}{}", text.strip_prefix(word)?));
    [("rank ", "Rank "), ("a process", "A process")].into_iter().find_map(own).unwrap_or_else(|| text.to_owned())
}

fn culprit(scene: &Scene<'_>, case: &Case<'_>) -> String {
    match (&case.root, case.party) {
        (Root::Culprit(Absentee::Unrecorded(Some(rank))), _) => format!("rank {rank}"),
        (_, None) => "a process".to_owned(),
        _ => several(scene, case.processes()),
    }
}

fn awaited(awaited: &Awaited) -> String {
    match awaited {
        Awaited::Collective { name, group, seq } => format!("{name} number {seq} of group {group}"),
        Awaited::Transfer { name, device } => format!("{name} from {device}"),
        Awaited::Send { name, device } => format!("{name} on {device}"),
        Awaited::Span { name } => name.clone(),
    }
}

/// Where the culprit is, such as `in forward > dense in step 5`.
fn place(scene: &Scene<'_>, case: &Case<'_>) -> String {
    let thread = case.party.and_then(|party| scene.job.thread_name(party.process, party.thread?));
    place_of(case.doing.as_ref(), thread)
}

fn place_of(doing: Option<&Doing<'_>>, thread: Option<&str>) -> String {
    let places = [
        doing.is_none().then(|| "outside any span".to_owned()),
        doing.filter(|doing| !doing.stack.is_empty()).map(|doing| format!("in {}", doing.stack.join(" > "))),
        doing.and_then(|doing| doing.innermost.step.as_ref()).map(|step| format!("in {step}")),
        thread.map(|name| format!("on thread {name}")),
    ];
    places.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// A clause on what ended an attempt. Its launcher has killed the other ranks, so they are left out.
pub(super) fn in_brief(scene: &Scene<'_>, case: &Case<'_>) -> String {
    let (who, place) = (culprit(scene, case), place(scene, case));
    match case.cause {
        Cause::Died => format!("{who} died {place}"),
        Cause::Panicked => format!("{who} panicked {place}"),
        Cause::Hung => format!("{who} hung {place}"),
        Cause::LastSeen => format!("{who} was last seen {place}"),
        Cause::Exited => format!("{who} exited {place}"),
        Cause::NoRecording => format!("the ranks waited for {who}, which has no recording"),
        Cause::Unknown => format!("the ranks waited for {who}, whose last events are missing"),
        Cause::Undelivered => format!("a tensor from {who} did not arrive"),
        Cause::Deadlock | Cause::Mismatch => "the ranks waited for each other".to_owned(),
    }
}

/// The meetings of a case that read alike, such as the sends of one tensor to several ranks.
struct Mention<'a> {
    tie: Tie,
    awaited: &'a Awaited,
    waiting: BTreeSet<usize>,
    waited_ns: u64,
}

impl<'a> Mention<'a> {
    fn all(scene: &'a Scene<'_>, case: &Case<'_>) -> Vec<Self> {
        let (mut all, mut places) = (Vec::new(), BTreeMap::new());
        for &(tie, at) in &case.meetings {
            let awaited = &scene.meeting(at).awaited;
            let place = *places.entry((tie, awaited)).or_insert_with(|| {
                all.push(Self { tie, awaited, waiting: BTreeSet::new(), waited_ns: 0 });
                all.len() - 1
            });
            all[place].waiting.extend(scene.waiting(case, (tie, at)));
            all[place].waited_ns = all[place].waited_ns.max(scene.meeting(at).waited_ns());
        }
        all
    }

    fn who(&self, scene: &Scene<'_>) -> String {
        several(scene, self.waiting.iter().copied())
    }

    fn have_all_died(&self, scene: &Scene<'_>) -> bool {
        self.waiting.iter().all(|&process| scene.job.state(process) == State::Died)
    }
}

/// What became of the culprit.
fn state(scene: &Scene<'_>, case: &Case<'_>, is_job_dead: bool) -> String {
    let (who, place) = (capital(&culprit(scene, case)), place(scene, case));
    let time = case.doing.as_ref().map(|doing| duration(doing.innermost.duration_ns()));
    let (has, unknown) =
        if case.alike.is_empty() { ("has", "where in it") } else { ("have", "which of them stopped first") };
    let unsampled = format!("Sampling left that step out, so the recording cannot say {unknown}.");
    match (case.cause, case.left_out_step(), time) {
        (Cause::Died, Some(step), _) => format!("{who} hung or died in {step}. {unsampled}"),
        (Cause::Panicked, Some(step), _) => format!("{who} panicked in {step}. {unsampled}"),
        (Cause::Hung, Some(step), Some(time)) => format!("{who} {has} been in {step} for {time}. {unsampled}"),
        (_, None, _) if !case.alike.is_empty() => format!("{who} wait for nobody."),
        (Cause::Died, ..) if is_job_dead => format!("The whole job is dead. {who} hung or died {place}."),
        (Cause::Died, ..) => format!("{who} died {place}."),
        (Cause::Panicked, ..) => format!("{who} panicked {place}."),
        (Cause::Hung, _, Some(time)) => format!("{who} has been {place} for {time}."),
        (Cause::Hung, _, None) => format!("{who} is alive, but {place}."),
        (Cause::LastSeen, ..) => {
            format!(
                "{who} {} last seen {place}. This recording cannot show whether it went on from there.",
                if case.alike.is_empty() { "was" } else { "were" }
            )
        }
        (Cause::Exited, _, Some(time)) => format!("{who} had been {place} for {time} when it exited."),
        (Cause::Exited, ..) => format!("{who} has exited."),
        (Cause::NoRecording, ..) => format!("{who} has no recording."),
        (Cause::Unknown, ..) => {
            format!("The waits lead to {}, but its recording cannot say what it did last.", culprit(scene, case))
        }
        (Cause::Undelivered, ..) => format!("{who} sent a tensor that has not arrived."),
        _ if case.party.is_some() => format!("The ranks are waiting for each other. {who} is {place}."),
        _ => "Every rank has joined a collective that has not ended.".to_owned(),
    }
}

/// One meeting that waits for the culprit.
fn omission(scene: &Scene<'_>, case: &Case<'_>, meeting: &Mention<'_>) -> String {
    let is_measured = !meeting.have_all_died(scene) || meeting.waited_ns >= LEAST_MEASURED_NS;
    let time = if is_measured { format!(" at least {}", duration(meeting.waited_ns)) } else { String::new() };
    let (tie, what, waiting, who) = (meeting.tie, awaited(meeting.awaited), meeting.who(scene), culprit(scene, case));
    let hidden_by = (case.is_unsampled.then_some("sampling hides")).or(case.missing.map(|_| "missing events hide"));
    let verb = match (meeting.awaited, hidden_by) {
        (Awaited::Span { .. }, _) if tie == Tie::Guessed => {
            return format!("{} waited{time} in {what}, likely for it.", capital(&waiting));
        }
        (_, Some(hidden_by)) => {
            return format!("{} waited{time} for {what}; {hidden_by} whether {who} did its part.", capital(&waiting));
        }
        (Awaited::Transfer { .. }, _) => "send",
        (Awaited::Send { .. }, _) => "receive",
        _ => "join",
    };
    let lead = match tie {
        Tie::Guessed if !case.alike.is_empty() => format!("It is likely one of them that did not {verb}"),
        Tie::Guessed if case.party.is_some() => format!("It is likely the one that did not {verb}"),
        Tie::Absent | Tie::Guessed => format!("It did not {verb}"),
        Tie::Inside if case.cause >= Cause::Undelivered => "That is".to_owned(),
        Tie::Inside | Tie::Behind => "That stopped".to_owned(),
    };
    format!("{lead} {what}, for which {waiting} waited{time}.")
}

pub(super) fn stall(scene: &Scene<'_>, case: &Case<'_>, is_shown: bool) -> String {
    const MOST_TOLD: usize = 3;
    let meetings = Mention::all(scene, case);
    let is_job_dead = meetings.first().is_some_and(|first| first.have_all_died(scene));
    let mut sentences = vec![state(scene, case, is_job_dead)];
    if case.party.is_some_and(|party| scene.job.is_stopped(party.process)) && case.alike.is_empty() {
        sentences.push("Its process is stopped, by a signal or a debugger.".to_owned());
    } else if case.cause == Cause::Hung
        && !is_shown
        && case.alike.is_empty()
        && case.doing.as_ref().is_some_and(|doing| !scene.job.is_overdue(doing.innermost))
    {
        sentences.push("It is still moving from span to span, so it may only be slow.".to_owned());
    }
    let direct = meetings.iter().take_while(|meeting| meeting.tie != Tie::Behind).count();
    let (told, rest) = meetings.split_at(direct.clamp(1, MOST_TOLD).min(meetings.len()));
    sentences.extend(told.iter().map(|meeting| omission(scene, case, meeting)));
    let held_up = |meeting: &Mention<'_>| {
        let (who, what) = (meeting.who(scene), meeting.awaited);
        match what {
            Awaited::Transfer { .. } => format!("{who} for {}", awaited(what)),
            Awaited::Send { name, device } => format!("{who} to send {name} to {device}"),
            _ => format!("{who} in {}", awaited(what)),
        }
    };
    if !rest.is_empty() {
        let mut clauses: Vec<_> = rest.iter().take(MOST_LISTED).map(held_up).collect();
        clauses.extend(
            (rest.len() > MOST_LISTED).then(|| format!("and {} more", units::count((rest.len() - MOST_LISTED) as u64))),
        );
        sentences.push(format!("Also waiting: {}.", clauses.join("; ")));
    }
    sentences.extend(case.streams(scene.job).iter().take(MOST_TOLD).map(|stream| stream.text.clone()));
    sentences.extend(case.missing.map(missing));
    if !is_shown && matches!(case.root, Root::Worker(_)) {
        sentences.push("It has a wait of its own pending, so this is likely, and not shown.".to_owned());
    } else if !is_shown && case.cause == Cause::Deadlock && is_job_dead {
        sentences.push("A job that is killed in the middle of communicating can look the same.".to_owned());
    }
    sentences.join(" ")
}

/// What a recording lacks, and which setting would have kept it.
pub(super) fn missing(cause: MissingCause) -> String {
    match cause {
        MissingCause::Overwritten => "Its ring overwrote events of that time; a larger STEPTRACE_BUFFER keeps them.",
        MissingCause::Dropped => "It dropped events of that time; a larger STEPTRACE_BUFFER or STEPTRACE_BUDGET, and STEPTRACE_WHEN_FULL=overwrite, keep them.",
        MissingCause::SwitchedOff => "Its recording was switched off at that time; STEPTRACE=1 keeps its events.",
        _ => "Its recording is damaged at that time.",
    }
    .to_owned()
}

/// How much device work has no report. In a live job that is usual, unless it `is_stalled`.
pub(super) fn unreported(job: &Job<'_>, is_stalled: bool) -> Option<String> {
    let counts = |&process: &usize| (is_stalled || !job.is_alive(process)) && !job.unreported(process).is_empty();
    let processes: Vec<_> = (0..job.endings.len()).filter(counts).collect();
    let streams = || processes.iter().flat_map(|&process| &job.endings[process].streams);
    let (all, outstanding) = streams().fold((0, 0), |(all, left), it| (all + it.unreported, left + it.outstanding));
    (all > 0).then(|| {
        let who = listed(processes.iter().map(|&process| Who::of(job.run, process).to_string()));
        let (launches, outstanding) = (if all == 1 { "launch" } else { "launches" }, units::count(outstanding));
        format!(
            "The device work of {} {launches} by {who} went unreported, with {outstanding} not known to have finished. \
             `steptrace stacks` shows each stream.",
            units::count(all)
        )
    })
}

/// Who called `exit` in a step of the main session. That can be an error, or the way in which the program ends.
pub(super) fn exit_in_step(job: &Job<'_>) -> Option<String> {
    let is_in_step = |&process: &usize| {
        let is_main_step =
            |span: &Unfinished| span.occupation == Occupation::Step && job.is_in_main_step(process, span);
        job.state(process) == State::Exited && job.open(Party::whole(process)).any(is_main_step)
    };
    let first = job.holders().filter(is_in_step).min_by_key(|&process| job.last_ns(process))?;
    let others = job.holders().filter(is_in_step).filter(|&process| process != first);
    let others = listed(Vec::from_iter(others).into_iter().map(|process| Who::of(job.run, process).to_string()));
    let also = if others.is_empty() { String::new() } else { format!(" Then {others} exited in a step too.") };
    let who = capital(&Who::of(job.run, first).to_string());
    Some(format!("{who} exited {}.{also}", place_of(job.doing(Party::whole(first)).as_ref(), None)))
}

pub(super) fn idle(scene: &Scene<'_>, case: &Case<'_>) -> String {
    let wait = |first: &Mention<'_>| {
        format!(" {} waited {} for {}.", capital(&first.who(scene)), duration(first.waited_ns), awaited(first.awaited))
    };
    let place = case.doing.as_ref().map_or_else(String::new, |_| format!(", {}", place(scene, case)));
    let lead = case.party.map(|_| format!(" {} is between steps{place}.", capital(&culprit(scene, case))));
    format!(
        "The job is likely idle.{}{}",
        lead.unwrap_or_default(),
        Mention::all(scene, case).first().map(wait).unwrap_or_default()
    )
}

pub(super) fn mismatch(mismatch: &Mismatch, step: Option<&StepName>) -> String {
    let first = &mismatch.calls[0];
    let differ_in_name = mismatch.calls.iter().any(|call| call.name != first.name);
    let differ_in_size = mismatch.calls.iter().any(|call| call.size != first.size);
    let describe = |call: &Variant| {
        let others = (call.processes > 1).then(|| format!(" and {} more", units::count((call.processes - 1).into())));
        let bytes = call.bytes.filter(|_| !differ_in_name).map(|bytes| format!(" with {} bytes", units::count(bytes)));
        let size = call.size.filter(|_| differ_in_size).map(|size| format!(" for {size} ranks"));
        let [others, bytes, size] = [others, bytes, size].map(Option::unwrap_or_default);
        format!("{}{others} called {}{bytes}{size}", call.first, call.name)
    };
    let how = if differ_in_name { "in different orders" } else { "with different sizes" };
    let step = step.map(|step| format!(", in {step}")).unwrap_or_default();
    let (Mismatch { group, seq, .. }, calls) = (mismatch, Vec::from_iter(mismatch.calls.iter().map(describe)));
    format!("The ranks of group {group} called collectives {how}. At number {seq}{step}, {}.", calls.join(", but "))
}

pub(super) fn missing_ranks(ranks: &[u64]) -> Option<String> {
    let names = listed(ranks.iter().map(|rank| format!("rank {rank}")));
    (!ranks.is_empty()).then(|| format!("There is no recording of {names}."))
}
