//! From the roots of the graph to findings: what became of each, who waits for it, and how sure that is.

use std::collections::BTreeSet;

use steptrace_decode::State;
use steptrace_decode::index::{MissingCause, waits_for_all};

use super::finding::{Awaited, Cause, Culprit, Details, Finding, Stall, Wait};
use super::graph::{Graph, Node};
use super::idle::is_idle;
use super::job::{Doing, Job, Party};
use super::meetings::{Absentee, Meeting, Meetings};
use super::roots::{self, Root};
use super::wording;
use crate::explain::{Compared, Confidence, StepName, Who};
use crate::stacks::Stream;

/// Only so many findings list the waits that are held up through others.
const MOST_TRACED: usize = 8;
/// Of a finding's waits, so many are listed.
const MOST_WAITS: usize = 64;

/// How a meeting bears on a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tie {
    /// The root is absent from it.
    Absent,
    /// The root is a guess at who is absent from it.
    Guessed,
    /// The root is inside it, or it has no absentee.
    Inside,
    /// It is held up through others, or only stopped together with the root.
    Behind,
}

/// A root, with all that is known of it.
pub(super) struct Case<'a> {
    pub(super) root: Root,
    pub(super) cause: Cause,
    pub(super) party: Option<Party>,
    /// Other processes of which the same is known, and no more, so that any of them can be the cause.
    pub(super) alike: Vec<usize>,
    pub(super) doing: Option<Doing<'a>>,
    /// By their places among the meetings, the closest first.
    pub(super) meetings: Vec<(Tie, usize)>,
    /// Whether it may have done its part in a step that sampling left out.
    pub(super) is_unsampled: bool,
    /// What else may hide its part.
    pub(super) missing: Option<MissingCause>,
    /// Whether it only passed on the fault of one that it waited for.
    is_effect: bool,
}

pub(super) struct Scene<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) meetings: Meetings<'a>,
    graph: Graph,
}

/// The findings in order, and a sentence if the job is only idle.
pub(super) fn stalls(job: &Job<'_>) -> (Vec<Finding>, Option<String>) {
    let meetings = Meetings::of(job);
    let scene = Scene { job, graph: Graph::new(&meetings.all), meetings };
    let roots = roots::find(job, &scene.meetings, &scene.graph);
    let cases = roots.all.into_iter().map(|root| scene.case(root, roots.is_traced));
    let (idle, mut cases): (Vec<_>, Vec<_>) = cases.partition(|case| scene.is_idle(case));
    // A rank that is known to have no recording may well be the sender that is not known at all.
    if cases.iter().any(|case| matches!(case.root, Root::Culprit(Absentee::Unrecorded(Some(_))))) {
        cases.retain(|case| case.root != Root::Culprit(Absentee::Unrecorded(None)));
    }
    cases.sort_by_key(|case| {
        let stopped_ns = case.party.map(|party| match case.cause {
            Cause::Died | Cause::Exited | Cause::LastSeen => job.last_ns(party.process),
            Cause::Panicked => case.doing.as_ref().map_or(0, |panic| panic.innermost.end_ns),
            _ => 0,
        });
        let is_guess = case.meetings.first().is_some_and(|(tie, _)| *tie == Tie::Guessed);
        let may_only_wait = case.party.is_some_and(|party| job.may_only_wait_on_device(party.process));
        (case.is_effect, case.cause, case.left_out_step(), is_guess, may_only_wait, stopped_ns, case.party)
    });
    let mut cases = scene.join_alike(cases);
    cases.iter_mut().take(MOST_TRACED).for_each(|case| scene.add_those_behind(case));
    (cases.iter().map(|case| scene.finding(case)).collect(), idle.first().map(|case| wording::idle(&scene, case)))
}

impl<'a> Case<'a> {
    /// The step that it is in, if sampling left that out.
    pub(super) fn left_out_step(&self) -> Option<&'a StepName> {
        self.doing.as_ref().filter(|doing| doing.innermost.is_left_out())?.innermost.step.as_ref()
    }

    /// The culprit's streams that have unreported work.
    pub(super) fn streams(&self, job: &Job<'a>) -> Vec<&'a Stream> {
        self.party.filter(|_| self.alike.is_empty()).map_or(Vec::new(), |party| job.unreported(party.process))
    }

    pub(super) fn processes(&self) -> impl Iterator<Item = usize> {
        self.party.map(|party| party.process).into_iter().chain(self.alike.iter().copied())
    }
}

impl<'a> Scene<'a> {
    pub(super) fn meeting(&self, at: usize) -> &Meeting<'a> {
        &self.meetings.all[at]
    }

    fn case(&self, root: Root, is_traced: bool) -> Case<'a> {
        let job = self.job;
        let sender = if let Root::Meeting(at) = root { self.meeting(at).sent_by } else { None };
        let party = root.party().or(sender.map(Party::whole));
        let panic = party.and_then(|party| job.panics.get(&party.process));
        let cause = match (&root, party) {
            (Root::Meeting(_), Some(_)) => Cause::Undelivered,
            (Root::Meeting(_) | Root::Circle(_), _) => Cause::Deadlock,
            (_, None) => Cause::NoRecording,
            _ if panic.is_some() => Cause::Panicked,
            (_, Some(party)) => match job.state(party.process) {
                State::Died => Cause::Died,
                State::Exited => Cause::Exited,
                State::Unknown => Cause::LastSeen,
                _ => Cause::Hung,
            },
        };
        let doing = panic.filter(|_| cause == Cause::Panicked).cloned().or_else(|| job.doing(party?));
        let gave_up = |process: usize| !job.endings[process].failed.is_empty() || cause == Cause::Panicked;
        let is_effect =
            is_traced && party.is_some_and(|party| self.meetings.is_waiting(party) && gave_up(party.process));
        let meetings = self.ties(&root, party);
        let mut case = Case {
            root,
            cause,
            party,
            alike: Vec::new(),
            doing,
            meetings,
            is_unsampled: false,
            missing: None,
            is_effect,
        };
        if let (Some(party), Some(&(Tie::Absent | Tie::Guessed, at))) = (party, case.meetings.first()) {
            self.weigh_evidence(&mut case, party, self.meeting(at));
        }
        case
    }

    fn ties(&self, root: &Root, party: Option<Party>) -> Vec<(Tie, usize)> {
        let absentee = match (root, party) {
            (Root::Meeting(at), _) => return vec![(Tie::Inside, *at)],
            (Root::Culprit(absentee), _) => *absentee,
            (_, party) => party.map_or(Absentee::Unrecorded(None), Absentee::Party),
        };
        let tie = |at: usize| match self.meeting(at) {
            meeting if meeting.absent.contains(&absentee) => {
                let is_inside =
                    meeting.waiters.iter().any(|waiter| Some(waiter.party) == party && waiter.span.is_collective());
                (if is_inside { Tie::Inside } else { Tie::Absent }, at)
            }
            _ => (Tie::Guessed, at),
        };
        let mut ties: Vec<_> = meetings_among(self.graph.pointing_at(Node::Somebody(absentee))).map(tie).collect();
        // It can have held up the first of those that lack somebody. The others may lack those that it held up.
        let guesses = ties.iter().filter(|(tie, _)| *tie == Tie::Guessed);
        let first_guess = guesses.min_by_key(|(_, at)| self.meeting(*at).first().span.start_ns).copied();
        ties.retain(|&found| found.0 != Tie::Guessed || Some(found) == first_guess);
        if ties.is_empty() {
            let has_others = |&at: &usize| self.meeting(at).waiters.iter().any(|waiter| Some(waiter.party) != party);
            ties.extend(
                meetings_among(self.graph.nodes()).filter(has_others).take(MOST_WAITS).map(|at| (Tie::Behind, at)),
            );
        }
        ties.sort_unstable();
        ties
    }

    /// Finds what could hide that the party did its part in a meeting.
    fn weigh_evidence(&self, case: &mut Case<'a>, party: Party, meeting: &Meeting<'_>) {
        let (job, waiter) = (self.job, meeting.first());
        let rule = |process| &job.process(process).description().sampling;
        let records_the_same_steps = rule(party.process) == rule(waiter.party.process) && waiter.span.step.is_some();
        case.is_unsampled =
            job.open(party).any(|span| span.is_left_out()) || rule(party.process).is_some() && !records_the_same_steps;

        let step_start_ns = waiter.span.step_number.map(|number| job.run.steps().get(number).start_ns());
        let last_ns = job.last_ns(party.process);
        let since_ns = step_start_ns.unwrap_or(u64::MAX).min(waiter.span.start_ns).min(last_ns);
        // An open span is never overwritten, and nobody leaves such a collective before the others.
        let would_be_open = matches!(&meeting.awaited, Awaited::Collective { name, .. } if waits_for_all(name));
        let hides_its_part = |cause| match cause {
            MissingCause::NotSampled => false,
            MissingCause::Overwritten => !would_be_open,
            _ => true,
        };
        let gaps = job.run.missing(party.process, party.thread, since_ns..last_ns.saturating_add(1));
        let worst = gaps.iter().filter(|gap| hides_its_part(gap.cause)).max_by_key(|gap| gap.end_ns);
        case.missing = worst.map(|gap| gap.cause);
        // Without its latest events, it may be waiting for another.
        let is_full = job.process(party.process).lost_events_during(last_ns, last_ns);
        let is_blind =
            worst.is_some_and(|gap| gap.end_ns >= last_ns && (is_full || gap.cause == MissingCause::SwitchedOff));
        if is_blind && matches!(case.cause, Cause::Hung | Cause::Died) && !self.meetings.is_out_of_action(party.process)
        {
            (case.cause, case.doing) = (Cause::Unknown, None);
        }
    }

    fn is_idle(&self, case: &Case<'_>) -> bool {
        let could_be = match (&case.root, case.cause) {
            (Root::Culprit(Absentee::Party(party)), Cause::Hung) => !self.job.is_stopped(party.process),
            (Root::Culprit(Absentee::Unrecorded(None)), _) => true,
            _ => false,
        };
        let direct = case.meetings.iter().filter(|(tie, _)| *tie < Tie::Inside);
        could_be && is_idle(self.job, case.party, &direct.map(|&(_, at)| self.meeting(at)).collect::<Vec<_>>())
    }

    /// Makes one of the cases that the recording cannot tell apart: those in one step that sampling left out,
    /// and guesses that outnumber the absent.
    fn join_alike(&self, cases: Vec<Case<'a>>) -> Vec<Case<'a>> {
        let likeness = |case: &Case<'a>| {
            let party = case.party?;
            let guess = case.meetings.first().copied().filter(|&(tie, at)| {
                let is_one_of_many = self.meeting(at).guessed.len() > self.meeting(at).unnamed.max(1);
                tie == Tie::Guessed && is_one_of_many && !self.meetings.is_out_of_action(party.process)
            });
            let guess = guess.filter(|_| case.left_out_step().is_none() && case.cause != Cause::Deadlock);
            (guess.is_some() || case.left_out_step().is_some()).then_some((case.cause, case.left_out_step(), guess))
        };
        let mut joined: Vec<Case<'a>> = Vec::new();
        for case in cases {
            let own = likeness(&case);
            match own.and_then(|_| joined.iter_mut().find(|known| likeness(known) == own)) {
                Some(known) => known.alike.extend(case.processes()),
                None => joined.push(case),
            }
        }
        joined
    }

    fn add_those_behind(&self, case: &mut Case<'_>) {
        let node = match (&case.root, case.party) {
            (Root::Meeting(at), _) => Node::Meeting(*at),
            (Root::Culprit(absentee), _) => Node::Somebody(*absentee),
            (_, party) => Node::Somebody(party.map_or(Absentee::Unrecorded(None), Absentee::Party)),
        };
        let listed: BTreeSet<_> = case.meetings.iter().map(|&(_, at)| at).collect();
        let mut behind: Vec<_> =
            meetings_among(self.graph.leading_to(node)).filter(|at| !listed.contains(at)).collect();
        // A stall spreads, so those that began to wait first are the nearest to it.
        behind.sort_by_key(|&at| self.meeting(at).first().span.start_ns);
        case.meetings.extend(behind.into_iter().map(|at| (Tie::Behind, at)));
    }

    /// The processes that wait in a meeting, but for a culprit that is inside it.
    pub(super) fn waiting(&self, case: &Case<'_>, (tie, at): (Tie, usize)) -> BTreeSet<usize> {
        let is_culprit = |party| Some(party) == case.party && case.cause < Cause::Undelivered && tie != Tie::Absent;
        let all = || self.meeting(at).waiters.iter().map(|waiter| waiter.party);
        let others: BTreeSet<_> = all().filter(|&party| !is_culprit(party)).map(|party| party.process).collect();
        if others.is_empty() { all().map(|party| party.process).collect() } else { others }
    }

    /// Whether the recording leaves no other reading.
    fn is_shown(&self, case: &Case<'_>) -> bool {
        let job = self.job;
        let first = case.meetings.first().map(|&(tie, at)| (tie, self.meeting(at)));
        let is_named = first.is_some_and(|(tie, _)| matches!(tie, Tie::Absent | Tie::Inside));
        let has_lasted =
            first.is_some_and(|(_, meeting)| meeting.waited_ns() > job.patience_ns || meeting.has_failed());
        let is_certain = !case.is_unsampled && case.missing.is_none() && case.alike.is_empty() && !case.is_effect;
        let is_guess = first.is_some_and(|(tie, _)| tie == Tie::Guessed);
        let is_out_of_action = case.party.is_some_and(|party| self.meetings.is_out_of_action(party.process));
        is_certain
            && match (case.cause, &case.root) {
                (_, Root::Worker(_)) | (Cause::LastSeen | Cause::Unknown, _) => false,
                (Cause::Died, _) => is_named && is_out_of_action || job.holders().count() == 1 && !is_guess,
                (Cause::Panicked, _) => {
                    is_named
                        || job.holders().all(|other| job.state(other) != State::Died)
                            && job.panics.len() == 1
                            && !is_guess
                }
                // One that has moved on of late may only be slow.
                (Cause::Hung, _) => {
                    is_out_of_action && !is_guess
                        || is_named && case.doing.as_ref().is_some_and(|doing| job.is_overdue(doing.innermost))
                }
                (_, Root::Circle(nodes)) => meetings_among(nodes.iter().copied())
                    .map(|at| self.meeting(at))
                    .all(|meeting| meeting.guessed.is_empty() && meeting.waited_ns() > job.patience_ns),
                (Cause::Deadlock | Cause::Undelivered, _) => has_lasted,
                _ => is_named,
            }
    }

    fn finding(&self, case: &Case<'_>) -> Finding {
        let job = self.job;
        let who = |process| Who::of(job.run, process);
        let confidence = |is_shown| if is_shown { Confidence::Shown } else { Confidence::Likely };
        let wait = |&(tie, at): &(Tie, usize)| Wait {
            awaited: self.meeting(at).awaited.clone(),
            waiting: self.waiting(case, (tie, at)).into_iter().map(who).collect(),
            waited_ns: self.meeting(at).waited_ns(),
            direct: tie != Tie::Behind,
            confidence: confidence(tie != Tie::Guessed && (tie != Tie::Behind || self.meeting(at).guessed.is_empty())),
        };
        // If nobody waits for it directly, it stopped them all.
        let has_direct = case.meetings.first().is_some_and(|(tie, _)| *tie != Tie::Behind);
        let closest = || case.meetings.iter().copied().filter(|(tie, _)| *tie != Tie::Behind || !has_direct);
        let waiting: BTreeSet<_> = closest().flat_map(|found| self.waiting(case, found)).collect();
        let waited_ns = closest().map(|(_, at)| self.meeting(at).waited_ns()).max().unwrap_or(0);
        let candidates: BTreeSet<_> = match &case.root {
            Root::Circle(nodes) => roots::parties(nodes.iter().copied()).map(|party| party.process).collect(),
            _ => case.processes().collect(),
        };
        let doing = case.doing.as_ref().filter(|_| case.alike.is_empty() || case.left_out_step().is_some());
        let stack: Vec<_> = doing.iter().flat_map(|doing| &doing.stack).map(|&name| name.to_owned()).collect();
        let span = doing.map(|doing| doing.innermost);
        let name = stack.last().cloned();
        let stall = Stall {
            stack,
            stopped: case.party.is_some_and(|party| job.is_stopped(party.process)),
            sampled: !case.is_unsampled && case.left_out_step().is_none(),
            missing: case.missing.map(wording::missing),
            candidates: candidates.into_iter().map(who).collect(),
            awaited: case.meetings.first().map(|&(_, at)| self.meeting(at).awaited.clone()),
            waiting: waiting.into_iter().map(who).collect(),
            waited_ns,
            waits: case.meetings.iter().take(MOST_WAITS).map(wait).collect(),
            streams: case.streams(job).into_iter().cloned().collect(),
            in_brief: wording::in_brief(self, case),
        };
        let is_shown = self.is_shown(case);
        let mut finding = Finding::new(case.cause, confidence(is_shown), Details::Stall(stall));
        finding.culprit = match (&case.root, case.party) {
            (Root::Culprit(Absentee::Unrecorded(rank)), _) => Culprit { rank: *rank, ..Culprit::default() },
            (_, Some(party)) if case.alike.is_empty() => (&who(party.process)).into(),
            _ => Culprit::default(),
        };
        finding.name = name;
        finding.set_step(span.and_then(|span| span.step.clone()));
        if let Some(party) = case.party.filter(|_| case.alike.is_empty()) {
            let thread = span.map(|span| span.thread).or(party.thread);
            finding.thread_name = thread.and_then(|thread| job.thread_name(party.process, thread)).map(str::to_owned);
            let field = |(name, value): &(String, serde_json::Value)| {
                (name.clone(), Compared { value: value.clone(), typical: serde_json::Value::Null })
            };
            finding.fields = span.iter().flat_map(|span| &span.fields).map(field).collect();
        }
        let alone_ns = span.filter(|_| case.cause == Cause::Hung).map_or(0, |span| span.duration_ns());
        finding.lost_ns = if case.meetings.is_empty() { alone_ns } else { waited_ns };
        finding.text = wording::stall(self, case, is_shown);
        finding
    }
}

fn meetings_among(nodes: impl IntoIterator<Item = Node>) -> impl Iterator<Item = usize> {
    nodes.into_iter().filter_map(|node| if let Node::Meeting(at) = node { Some(at) } else { None })
}
