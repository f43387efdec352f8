//! Slowdowns and steps in plain words. The wording can change in any release.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value as Json;
use steptrace_decode::index::MissingCause;

use super::Who;
use super::evidence::Unseen;
use super::limits::{LEAST_SHARE, MOST, SCHEDULER_NS};
use super::losses::Sharing;
use super::model::*;
use crate::units::{count, counted, duration};

const UNNAMED_SESSION: &str = "the session without a name";

impl fmt::Display for StepName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "step {}", self.id)?;
        self.session.iter().try_for_each(|session| write!(out, " of {session}"))
    }
}

impl StepName {
    /// `Step 7 of train`
    pub fn title(&self) -> String {
        format!("S{}", &self.to_string()[1..])
    }
}

/// The name of a kernel can be a C++ signature of a thousand characters.
fn short(name: &str) -> Cow<'_, str> {
    const LONGEST: usize = 80;
    let name = name.strip_prefix("void ").filter(|rest| rest.len() > LONGEST).unwrap_or(name);
    name.char_indices().nth(LONGEST).map_or(name.into(), |(end, _)| format!("{}...", &name[..end]).into())
}

fn what(kind: PartKind, name: Option<&str>) -> String {
    match (kind, name.map(short).as_deref()) {
        (PartKind::Op, name) => name.unwrap_or("").to_owned(),
        (PartKind::Queue, Some(name)) => format!("queue wait before {name}"),
        (PartKind::Queue, None) => "queue waits".to_owned(),
        (PartKind::Transfer, Some(name)) => format!("transfer of {name}"),
        (PartKind::Transfer, None) => "transfers".to_owned(),
        (PartKind::Collective, name) => format!("collective {}", name.unwrap_or("")),
        (PartKind::Input, name) => format!("input wait in {}", name.unwrap_or("")),
        (PartKind::Wait, Some("wait")) => "wait".to_owned(),
        (PartKind::Wait, name) => format!("wait in {}", name.unwrap_or("")),
        (PartKind::Wake, name) => format!("waking from {}", name.unwrap_or("")),
        (PartKind::LateStart, _) => "late start of the step".to_owned(),
        (PartKind::OtherSteps, name) => format!("steps of {}", name.unwrap_or(UNNAMED_SESSION)),
        (PartKind::Uncovered, _) => "time in no span".to_owned(),
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&what(self.kind, self.name.as_deref()))?;
        self.from.iter().try_for_each(|from| write!(out, " from {from}"))
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    const MOST: usize = 4;
    let mut names: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if names.len() > MOST {
        let more = names.split_off(MOST - 1).len();
        names.push(format!("{} more", count(more as u64)));
    }
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

fn blame(difference: &Difference, who: &str, usually: &str) -> String {
    let Difference { place, meanwhile, ended_with, .. } = difference;
    let name = short(place.name.as_deref().unwrap_or(""));
    let time = match difference.typical_count {
        Some(0) if difference.typical_ns == 0 => format!("{} (none {usually})", duration(difference.duration_ns)),
        _ => format!("{} ({} {usually})", duration(difference.duration_ns), duration(difference.typical_ns)),
    };
    let text = match (place.kind, &place.from) {
        (PartKind::Op, _) => format!("{name} on {who} took {time}"),
        (PartKind::Queue, _) => format!("ops that were ready on {who} waited {time} for a thread"),
        (PartKind::Transfer, Some(from)) => {
            format!("the link from {from} to {} took {time}, mostly for {name}", place.who)
        }
        (PartKind::Transfer, None) => format!("{who} spent {time} in the transfer of {name}"),
        (PartKind::Collective, _) => format!("{name} took {time} on {who}"),
        (PartKind::Input, _) => format!("{who} waited {time} for input in {name}"),
        (PartKind::Wait, _) => format!("{who} waited {time} in {name}"),
        (PartKind::Wake, _) => format!("threads on {who} took {time} to wake"),
        (PartKind::LateStart, _) => format!("{who} spent {time} in no span before the step"),
        (PartKind::OtherSteps, _) => {
            let (steps, time) = (counted(difference.count.unwrap_or(0), "step"), duration(difference.duration_ns));
            let between = if difference.count > Some(1) { " with the time between them" } else { "" };
            return format!(
                "{steps} of {} came before it, and took {time}{between}",
                if name.is_empty() { UNNAMED_SESSION } else { &name }
            );
        }
        (PartKind::Uncovered, _) => format!("{who} spent {time} in no span"),
    };
    // The count is worth a mention if it accounts for a good part of the added time.
    let matters = |&(times, typical): &(u64, u64)| {
        let (ratio, typical_ns) = (times as f64 / typical.max(1) as f64, difference.typical_ns as f64);
        times > typical.max(1)
            && (typical == 0 && times > 3 || typical_ns * (ratio - 1.0) > difference.added_ns as f64 / 4.0)
    };
    let counts = difference.count.zip(difference.typical_count).filter(matters);
    let clauses = [
        counts.map(|(times, typical)| format!(", and ran {} times ({} {usually})", count(times), count(typical))),
        meanwhile.as_ref().map(|other| format!(", while it ran {other}")),
        ended_with
            .as_ref()
            .map(|other| format!("; it may have waited for {other}, which ended with it on another thread")),
    ];
    clauses.into_iter().flatten().fold(text, |text, clause| text + &clause)
}

fn value(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        other => other.as_u64().map_or_else(|| other.to_string(), count),
    }
}

/// `records 20,000 (5,000 typically)`
fn compared<'a>(values: impl IntoIterator<Item = (&'a String, &'a Compared)>) -> Option<String> {
    let describe = |(name, found): (&String, &Compared)| match &found.typical {
        Json::Null => format!("{name} {}", value(&found.value)),
        typical => format!("{name} {} ({} typically)", value(&found.value), value(typical)),
    };
    Some(listed(values.into_iter().map(describe))).filter(|text| !text.is_empty())
}

fn unusual(values: &BTreeMap<String, Compared>) -> Option<String> {
    compared(values.iter().filter(|(_, found)| found.differs()))
}

pub(super) fn unseen(unseen: Unseen, who: impl Fn(u32) -> Who) -> String {
    match unseen {
        Unseen::Events { process, cause } => {
            let (fate, remedy) = match cause {
                MissingCause::Overwritten => {
                    ("were overwritten", "; a larger STEPTRACE_BUFFER, or `steptrace record`, would have kept them")
                }
                MissingCause::Dropped => {
                    ("were dropped", "; a larger STEPTRACE_BUFFER or STEPTRACE_BUDGET would have kept them")
                }
                MissingCause::NotSampled => ("were not sampled", "; STEPTRACE_SAMPLE=all would have kept them"),
                MissingCause::SwitchedOff => ("were not recorded", "; leaving STEPTRACE on would have kept them"),
                MissingCause::NotInTrace => ("are not in the trace", ""),
                _ => ("are damaged", ""),
            };
            format!("the events of {} from that time {fate}{remedy}", who(process))
        }
        Unseen::Member => "not every rank's arrival is recorded; record all ranks, and read them together".to_owned(),
        Unseen::Unjoined => {
            "its kernel names no group and number, so the other ranks' arrivals are not known".to_owned()
        }
        Unseen::Clocks => "the hosts' clocks are not aligned, so the order of the arrivals is not known".to_owned(),
        Unseen::Filtered => "the filters hide some events; leave them out".to_owned(),
    }
}

/// What the words for a slowdown need besides the finding itself.
pub(super) struct Story<'a> {
    pub(super) difference: &'a Difference,
    /// The step waited for it without a link, in the span of this name if any.
    pub(super) waited_in: Option<Option<&'a str>>,
    pub(super) is_between_steps: bool,
    /// How late the step began, if the cause came before it.
    pub(super) late_ns: Option<u64>,
    pub(super) sharing: Option<Sharing>,
    pub(super) is_spread: bool,
    /// It strikes every so many steps.
    pub(super) period: Option<u64>,
    /// The last step that it struck, unless that is the run's last.
    pub(super) last: Option<u64>,
    pub(super) step_ns: u64,
    pub(super) typical_ns: u64,
    pub(super) total_ns: u64,
}

pub(super) fn slowdown(found: &Slowdown, story: &Story<'_>) -> String {
    let (place, first) = (&story.difference.place, found.step.unwrap_or(0));
    let Some(delayed) = &found.delayed_step else { return String::new() };
    let (ranks, typical) = (found.ranks.len() as u64, duration(story.typical_ns));
    let of_session = delayed.session.as_ref().map(|session| format!(" of {session}")).unwrap_or_default();
    let opening = match (found.pattern, story.last) {
        (Pattern::Once, _) if found.steps > 1 => {
            format!("{}{of_session} were slow together. ", counted(found.steps, "step"))
        }
        (Pattern::Once, _) => String::new(),
        (Pattern::WarmUp, _) => format!("The run warmed up for {}. ", counted(found.steps, "step")),
        (Pattern::Periodic, _) => {
            let often = story.period.map(|period| format!(", one in every {period}")).unwrap_or_default();
            format!("{}{of_session} were delayed alike{often}. ", counted(found.steps, "step"))
        }
        (Pattern::Since, Some(last)) => format!("Steps {first} to {last}{of_session} were slow. "),
        (Pattern::Since, None) => format!("Steps{of_session} have been slow since step {first}. "),
        (Pattern::Drift, _) => format!("Steps{of_session} have grown slower and slower since step {first}. "),
        (Pattern::Always, _) => {
            let verb = if ranks > 1 { "hold" } else { "holds" };
            format!("{} {verb} the job back in every step. ", listed(&found.ranks).replacen("rank ", "Rank ", 1))
        }
    };
    let time = match (found.pattern, story.late_ns) {
        (Pattern::Always, _) => format!("A typical step takes {typical}."),
        (_, Some(late_ns))
            if story.step_ns < story.typical_ns.saturating_add((MOST * found.added_ns as f64) as u64) =>
        {
            format!("{} began {} late.", delayed.title(), duration(late_ns))
        }
        _ => format!("{} took {}, where a typical step takes {typical}.", delayed.title(), duration(story.step_ns)),
    };
    let who = match story.sharing {
        Some(Sharing::AtOnce) => format!("each of {}", counted(ranks, "rank")),
        _ if found.threads > 1 => format!("each of {} threads of {}", found.threads, place.who),
        _ => match found.thread_name.as_deref().filter(|name| *name != "main") {
            Some(thread) => format!("{} ({thread})", place.who),
            None => place.who.to_string(),
        },
    };
    let blame =
        blame(story.difference, &who, if found.pattern == Pattern::Always { "on its peers" } else { "typically" });
    let blame = if found.cause == SlowCause::SlowCollective { blame + " after every rank had arrived" } else { blame };
    let within = match &found.culprit_step {
        Some(step) if step != delayed && found.pattern != Pattern::Always => format!(", in {step}"),
        None if story.is_between_steps && !matches!(place.kind, PartKind::LateStart | PartKind::OtherSteps) => {
            ", between steps".to_owned()
        }
        _ => String::new(),
    };
    let reason = match (&found.missing, story.waited_in) {
        (Some(missing), _) => {
            let spent = format!("{} spent {} in {place}", place.who, duration(found.duration_ns));
            format!("The cause is unknown: {spent}, and {missing}.")
        }
        _ if story.is_spread => format!("Many things were slower, and the largest part is that {blame}{within}."),
        (_, Some(wait)) => {
            let wait = wait.map(|name| format!(" in {name}")).unwrap_or_default();
            format!("It waited{wait}, likely because {blame}{within}.")
        }
        _ if found.confidence == Confidence::Likely => format!("That is likely because {blame}{within}."),
        _ => format!("That is because {blame}{within}."),
    };
    let in_turn = story.sharing == Some(Sharing::InTurn) && place.kind != PartKind::OtherSteps;
    let logged = |logged: &Message| format!("It logged {}: {}.", logged.severity, logged.message.trim_end_matches('.'));
    let fixed = duration(story.total_ns - found.lost_ns);
    let details = [
        in_turn.then(|| format!("It strikes {} in turn.", counted(ranks, "rank"))),
        unusual(&found.fields).map(|fields| format!("It had {fields}.")),
        found
            .off_cpu_ns
            .filter(|&ns| ns > found.added_ns / 2 && matches!(place.kind, PartKind::Op | PartKind::Uncovered))
            .map(|ns| format!("The thread did not run for {} of the step.", duration(ns))),
        found.messages.first().map(logged),
        unusual(&found.counters).map(|counters| format!("Counters read {counters}.")),
        Some(format!("Without it the run would take {fixed} in place of {}.", duration(story.total_ns))),
    ];
    details.into_iter().flatten().fold(format!("{opening}{time} {reason}"), |text, more| text + " " + &more)
}

/// One process's wait for another, in the span of this name.
pub(super) struct MainWait<'a> {
    pub(super) who: Who,
    pub(super) awaited: Who,
    pub(super) name: &'a str,
    pub(super) ns: u64,
}

/// A sentence or two about a step that is not the example of a finding.
pub(super) fn step(step: &StepExplanation, wait: Option<MainWait<'_>>) -> String {
    let (title, time) = (step.name.title(), duration(step.duration_ns()));
    let typical = duration(step.typical_ns.unwrap_or(0));
    let largest = step.differences.first().map(|largest| blame(largest, &largest.place.who.to_string(), "typically"));
    match (step.verdict, largest) {
        (Verdict::Unfinished, _) => format!("{title} did not finish; it had run for {time}."),
        (Verdict::Alone, _) => {
            // Of thousands of launches and kernels, what the step is bound by says more than the largest few.
            let says_much = |total: &&Total| step.bound.is_none() || total.duration_ns > step.duration_ns() / 4;
            let longest = step.totals().first().filter(says_much).map(|Total { place, duration_ns, .. }| {
                format!(
                    " The longest part of its critical path is {place} on {}, at {}.",
                    place.who,
                    duration(*duration_ns)
                )
            });
            let matters = |late: &&Straggler| late.late_ns as f64 > LEAST_SHARE * step.duration_ns() as f64;
            let late = step.straggler.as_ref().filter(matters).map(|Straggler { who, latest, .. }| {
                let (name, after) = (short(&latest.name), duration(latest.after_ns));
                format!(" The others waited for {who}, which came to {name} {after} after {}.", latest.first)
            });
            let wait = wait.map(|MainWait { who, awaited, name, ns }| {
                format!(" Most of it is a wait: {who} waited {} for {awaited}, in {}.", duration(ns), short(name))
            });
            let more: String = wait.into_iter().chain(longest).chain(late).collect();
            format!("{title} took {time}, and there is no other step to compare it with.{more}")
        }
        (Verdict::Normal, _) => format!("{title} took {time}, within this run's variation around a typical {typical}."),
        (Verdict::Slow, Some(largest)) => {
            format!("{title} took {time}, where a typical step takes {typical}. The largest part is that {largest}.")
        }
        (_, Some(largest)) if step.differences[0].added_ns as f64 <= SCHEDULER_NS => format!(
            "{title} took {time}, where a typical step takes {typical}, most of all because {largest}. \
             That need not be a fault: a busy scheduler can hold any thread back for {}.",
            duration(SCHEDULER_NS as u64)
        ),
        (_, Some(largest)) => format!(
            "{title} took {time}, where a typical step takes {typical}, through no one cause. The largest part is that {largest}."
        ),
        (_, None) => {
            format!(
                "{title} took {time}, where a typical step takes {typical}, but nothing on its critical path is slow."
            )
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Device => "the device",
            Self::Communication => "communication",
            Self::Copies => "copies",
            Self::Input => "input",
            Self::Launches => "launches",
            Self::Queued => "gaps between queued work",
        })
    }
}

pub(super) fn bound(subject: &str, bound: &Bound, turn: &DeviceTurn, lacks_ranks: bool) -> String {
    let [(by, ns), (next, next_ns), ..] = turn.limits();
    let of_turn = |ns: u64| format!("{} of {}", duration(ns), duration(turn.duration_ns));
    let kernels = format!("{} of {} at the median", counted(turn.kernels, "kernel"), duration(turn.median_kernel_ns));
    let state = match by {
        Limit::Device => format!("computes for {}, in {kernels}", of_turn(turn.compute_ns)),
        Limit::Communication => format!("waits {} for communication", of_turn(ns)),
        Limit::Queued => format!("is idle for {} although its next work has been launched", of_turn(ns)),
        Limit::Copies => format!("only copies for {}", of_turn(ns)),
        Limit::Input => format!("is idle for {} while the host waits for input", of_turn(ns)),
        Limit::Launches => format!("is idle for {} because the host has not launched its next work", of_turn(ns)),
    };
    let list = |totals: &[Total]| {
        let matters = |total: &&Total| total.duration_ns as f64 > LEAST_SHARE * totals[0].duration_ns as f64;
        let part = |total: &Total| format!("{} ({})", total.place, duration(total.duration_ns));
        Some(listed(totals.iter().filter(matters).map(part))).filter(|list| !list.is_empty())
    };
    let ranks = bound.devices.chunk_by(|one, next| one.who == next.who).count();
    let details = [
        match (by, list(&bound.launched_by)) {
            (Limit::Launches | Limit::Input, _) => {
                list(&bound.largest).map(|ops| format!("On the host, the most time then goes to {ops}."))
            }
            (Limit::Queued, _) => {
                Some("Its kernels are too short, or wait for something that is not recorded.".to_owned())
            }
            (_, Some(ops)) => list(&bound.largest[..1])
                .map(|first| format!("The most time goes to the kernels of {ops}. The costliest kernel is {first}.")),
            (_, None) => list(&bound.largest).map(|work| format!("The most time goes to {work}.")),
        },
        (by != Limit::Device && turn.kernels > 0)
            .then(|| format!("The device computes for {}, in {kernels}.", duration(turn.compute_ns))),
        (next_ns as f64 > LEAST_SHARE * turn.duration_ns as f64 && next != Limit::Device)
            .then(|| format!("Another {} goes to {next}.", duration(next_ns))),
        (lacks_ranks && by == Limit::Communication)
            .then(|| "Not all ranks' kernels are known, so it may be waiting for a late one.".to_owned()),
        (ranks > 1).then(|| format!("Of {}, this one waits least for the others.", counted(ranks as u64, "rank"))),
    ];
    let opening = format!("{subject} is bound by {by}: {} on {} {state}.", turn.device, turn.who);
    details.into_iter().flatten().fold(opening, |text, more| text + " " + &more)
}

pub(super) fn tail(tail: &Tail) -> String {
    let op = |op: &TailOp| {
        let fields = compared(&op.fields).map(|fields| format!(" with {fields}")).unwrap_or_default();
        format!("{} more in {}{fields}", duration(op.added_ns), what(op.kind, op.name.as_deref()))
    };
    let times = format!("take {}, against {} at the median", duration(tail.duration_ns), duration(tail.typical_ns));
    let ops = (!tail.ops.is_empty()).then(|| format!(" They spend {}.", listed(tail.ops.iter().map(op))));
    let fields = compared(&tail.fields).map(|fields| format!(" They have {fields}."));
    format!("The slowest 1% of steps {times}.{}{}", ops.unwrap_or_default(), fields.unwrap_or_default())
}

/// With devices, a host that computes nothing is no loss.
pub(super) fn session(session: &SessionTimes, has_devices: bool) -> impl Iterator<Item = String> {
    let is_telling = !has_devices && session.steps > 1;
    let waiting = session.waiting_share.filter(|&share| is_telling && share > LEAST_SHARE).map(|share| {
        let share = format!("{:.0}%", share * 100.0);
        format!(
            "A rank is in no span of computation or input for {share} of a typical step (in a pipeline, the bubble)."
        )
    });
    let examined = (session.examined_steps + 1 < session.steps).then(|| {
        let (examined, all) = (count(session.examined_steps), counted(session.steps, "step"));
        format!("{examined} of {all} were examined; the others are taken to be like those of their length.")
    });
    waiting.into_iter().chain(examined)
}

pub(super) fn failed_steps(times: u64, latest: &StepName) -> String {
    match times {
        1 => format!("{} failed.", latest.title()),
        _ => format!("{} failed last, of {} steps that failed.", latest.title(), count(times)),
    }
}

/// Why a step's explanation may not be the whole story.
pub(super) struct Caveats {
    pub(super) is_open: bool,
    pub(super) lost_events: Vec<Who>,
    /// It has this many fewer processes than a typical step.
    pub(super) absent_processes: usize,
    pub(super) is_first: bool,
    /// Shorter ops were left out.
    pub(super) shortest_ns: u64,
    pub(super) has_unaligned_hosts: bool,
}

pub(super) fn caveats(step: &StepExplanation, caveats: &Caveats) -> Vec<String> {
    let (inferred, absent) = (step.path.iter().filter(|part| part.is_inferred).count(), caveats.absent_processes);
    let (uncovered, shortest) = (duration(step.uncovered_ns), duration(caveats.shortest_ns));
    let on_devices_ns = step.path.iter().filter(|part| part.thread.is_none()).map(Part::duration_ns).sum::<u64>();
    let ran_ahead =
        step.bound.as_ref().is_some_and(|bound| bound.by == Limit::Device) && on_devices_ns < step.duration_ns() / 2;
    let all = [
        ran_ahead.then(|| {
            "The step's end did not wait for the device, so most of its critical path is on the host.".to_owned()
        }),
        (caveats.is_open && step.failure.is_none())
            .then(|| "The step is incomplete: it has not ended on some rank.".to_owned()),
        step.failure.as_ref().map(|reason| format!("The step is incomplete. It failed: {reason}")),
        (!caveats.lost_events.is_empty())
            .then(|| format!("The step is incomplete: {} lost events during it.", listed(&caveats.lost_events))),
        (absent > 0).then(|| format!("The step is incomplete: it is missing from {absent} of the usual processes.")),
        (step.uncovered_ns > step.duration_ns() / 10)
            .then(|| format!("{uncovered} of the critical path is not covered by any span.")),
        (inferred > 0)
            .then(|| format!("No link leads on from {inferred} of the path's parts; each was the last thing to end.")),
        caveats.is_first.then(|| "This is the first recorded step, which may include warming up.".to_owned()),
        caveats
            .has_unaligned_hosts
            .then(|| "Some hosts' clocks are not aligned, so times across them are unsure.".to_owned()),
        (caveats.shortest_ns > 0).then(|| format!("The steps are so large that ops under {shortest} were left out.")),
    ];
    all.into_iter().flatten().collect()
}
