//! Who waits in each unfinished collective or transfer, and who is absent from it.
//!
//! The index names the absent ones that it has seen before. One that it has not, such as a member that
//! hangs before its first collective, is a *guess* among those that it could be.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use steptrace_decode::State;
use steptrace_decode::index::{CallId, Group, OtherSide};

use super::endings::{Attendance, FarEnd, Occupation, Unfinished};
use super::finding::Awaited;
use super::job::{Job, Party};
use super::{PATIENCE_STEPS, job_size};

/// A group can claim any size, so only this many of its ranks without a recording are named.
const MOST_UNRECORDED: usize = 16;
/// A guess is among so many parties at the most.
const MOST_GUESSES: usize = 64;

/// Somebody who has not done their part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Absentee {
    Party(Party),
    /// With its rank, if that is known.
    Unrecorded(Option<u64>),
}

#[derive(Clone, Copy)]
pub(super) struct Waiter<'a> {
    pub(super) party: Party,
    pub(super) span: &'a Unfinished,
    /// A rank has given up on it, or has run out of patience.
    pub(super) is_stuck: bool,
}

pub(super) struct Meeting<'a> {
    pub(super) awaited: Awaited,
    /// The earliest first. There is at least one.
    pub(super) waiters: Vec<Waiter<'a>>,
    pub(super) absent: Vec<Absentee>,
    pub(super) guessed: Vec<Absentee>,
    /// How many are absent besides those of `absent`.
    pub(super) unnamed: usize,
    /// For a transfer, the process that has sent the tensor.
    pub(super) sent_by: Option<usize>,
    /// Whether all members came, and all but one have left.
    pub(super) has_one_left: bool,
}

impl<'a> Meeting<'a> {
    fn new(awaited: Awaited, waiters: Vec<Waiter<'a>>) -> Self {
        let (absent, guessed) = (Vec::new(), Vec::new());
        Self { awaited, waiters, absent, guessed, unnamed: 0, sent_by: None, has_one_left: false }
    }

    pub(super) fn first(&self) -> Waiter<'a> {
        self.waiters[0]
    }

    pub(super) fn waited_ns(&self) -> u64 {
        self.waiters.iter().map(|waiter| waiter.span.duration_ns()).max().unwrap_or(0)
    }

    /// Whether all its waiters have given up.
    pub(super) fn has_failed(&self) -> bool {
        self.waiters.iter().all(|waiter| waiter.span.part.as_ref().is_some_and(|part| part.has_failed))
    }
}

/// All unfinished meetings: the collectives first, and then by their starts.
pub(super) struct Meetings<'a> {
    job: &'a Job<'a>,
    pub(super) all: Vec<Meeting<'a>>,
    /// Whether a rank that is stuck has not died. If all have, they were killed from outside, and their
    /// deaths say nothing.
    pub(super) has_survivor: bool,
    waiting: BTreeSet<Party>,
    /// The processes whose threads are the members of a group.
    threaded: BTreeSet<usize>,
    /// By run, attempt and name.
    owners: FxHashMap<((&'a str, usize), &'a str), usize>,
}

impl<'a> Meetings<'a> {
    pub(super) fn of(job: &'a Job<'a>) -> Self {
        let (threaded, owners) = (threaded(job), owners(job));
        let mut this = Self { job, all: Vec::new(), has_survivor: false, waiting: BTreeSet::new(), threaded, owners };
        let mut waits: Vec<_> = (0..job.endings.len()).flat_map(|process| this.waits(process)).collect();
        waits.sort_by_key(|(waiter, _)| (!waiter.span.is_collective(), waiter.span.start_ns, waiter.party));
        this.waiting = waits.iter().map(|(waiter, _)| waiter.party).collect();
        this.has_survivor =
            waits.iter().any(|(waiter, _)| waiter.is_stuck && job.state(waiter.party.process) != State::Died);

        let (mut all, mut calls) = (Vec::<Meeting<'a>>::new(), FxHashMap::<CallId, usize>::default());
        for (waiter, part) in waits {
            let at = match part.far_end {
                FarEnd::Call(Some(call)) => *calls.entry(call).or_insert(all.len()),
                _ => all.len(),
            };
            match all.get_mut(at) {
                Some(meeting) => meeting.waiters.push(waiter),
                None => all.push(Meeting::new(part.awaited.clone(), vec![waiter])),
            }
        }
        all.iter_mut().for_each(|meeting| this.name_absentees(meeting));
        all.extend(job.holders().filter_map(|process| this.wait_for_helper(process)));
        let named: BTreeSet<_> = all.iter().flat_map(|meeting| meeting.absent.iter().copied()).collect();
        let candidates = this.candidates(&named);
        all.iter_mut().filter(|meeting| meeting.unnamed > 0).for_each(|meeting| this.guess(meeting, &candidates));
        Self { all, ..this }
    }

    pub(super) fn is_waiting(&self, party: Party) -> bool {
        self.waiting.contains(&party)
    }

    /// Whether the process cannot do its part, whatever it was waiting for itself.
    pub(super) fn is_out_of_action(&self, process: usize) -> bool {
        self.job.is_stopped(process) || self.has_survivor && self.job.state(process) == State::Died
    }

    /// The waits that hold a process up.
    fn waits(&self, process: usize) -> Vec<(Waiter<'a>, &'a Attendance)> {
        let (job, ending) = (self.job, &self.job.endings[process]);
        let failed_for_good = ending.failed.iter().filter(|span| span.end_ns >= ending.last_meeting.0);
        // A receive is often posted ahead, so a panic need not have come from it unless it took long.
        let panic = job.panics.get(&process).map(|panic| panic.innermost);
        let panicked = panic.filter(|span| span.is_collective() || job.is_overdue(span));
        let is_dead = job.state(process) == State::Died || panic.is_some();
        let as_wait = |span: &'a Unfinished| {
            let part = span.part.as_ref()?;
            let is_stuck = match job.state(process) {
                State::Died => true,
                // A receive that is still posted at a clean exit is no fault.
                State::Exited => part.has_failed || span.is_collective(),
                _ => part.has_failed || job.is_overdue(span),
            };
            // Whoever is waited for passes the blame on as soon as it has waited for a step's time.
            let counts = is_stuck || job.is_alive(process) && span.duration_ns() > job.patience_ns / PATIENCE_STEPS;
            let is_in_background = span.step.is_none() && span.start_ns < ending.last_step_ns.start;
            let has_no_peer_to_blame = match (part.far_end, &part.awaited) {
                (FarEnd::Transfer(OtherSide::Joined(receive)), Awaited::Send { .. }) => receive.has_succeeded,
                // A dead receiver explains by itself why a tensor did not arrive.
                (FarEnd::Transfer(OtherSide::Joined(send)), _) => is_dead && send.has_succeeded,
                _ => false,
            };
            let party = Party { process, thread: self.threaded.contains(&process).then_some(span.thread) };
            let waiter = Waiter { party, span, is_stuck: is_stuck && !job.is_helper(process) };
            (counts && !is_in_background && !has_no_peer_to_blame).then_some((waiter, part))
        };
        ending.open.iter().chain(failed_for_good).chain(panicked).filter_map(as_wait).collect()
    }

    /// Who in a process has a part to do. `usual` is the thread that did it last.
    fn parties(&self, process: usize, usual: Option<u32>, meeting: &Meeting<'_>) -> Vec<Party> {
        if !self.threaded.contains(&process) {
            return vec![Party::whole(process)];
        }
        let is_elsewhere = |party: &Party| meeting.waiters.iter().all(|waiter| waiter.party != *party);
        let usual = usual.map(|thread| Party { process, thread: Some(thread) }).filter(is_elsewhere);
        let is_occupied = |&party: &Party| self.is_waiting(party) || self.job.open(party).next().is_some();
        if let Some(party) = usual.filter(is_occupied).or_else(|| self.working_thread(process)) {
            return vec![party];
        }
        let of_process = self.waiting.range(Party::whole(process)..Party::whole(process + 1));
        let waiting: Vec<_> = of_process.copied().filter(is_elsewhere).take(MOST_GUESSES).collect();
        // The waits of its other threads do not tell where the absent one is. No thread has the serial 0.
        if waiting.is_empty() { vec![usual.unwrap_or(Party { process, thread: Some(0) })] } else { waiting }
    }

    /// The thread that most looks like a member on its way. One that has opened the step may only be
    /// waiting for the members.
    fn working_thread(&self, process: usize) -> Option<Party> {
        let party = |span: &Unfinished| Party { process, thread: Some(span.thread) };
        let steps = self.job.open(Party::whole(process)).filter(|span| span.occupation == Occupation::Step);
        let openers: BTreeSet<_> = steps.map(|step| step.thread).collect();
        let free = self.job.innermost(Party::whole(process)).filter(|span| !self.is_waiting(party(span)));
        let free = free.filter(|span| !matches!(span.occupation, Occupation::Step | Occupation::Wait));
        free.max_by_key(|span| {
            (span.step.is_some() && !openers.contains(&span.thread), self.job.interest(process, span))
        })
        .map(party)
    }

    fn name_absentees(&self, meeting: &mut Meeting<'a>) {
        let Waiter { party, span, .. } = meeting.first();
        let owner = |device: &str| self.owners.get(&(self.job.process(party.process).execution(), device)).copied();
        let peer = match (span.part.as_ref().map(|part| part.far_end), &meeting.awaited) {
            (Some(FarEnd::Call(Some(call))), _) => return self.name_members(meeting, call),
            (Some(FarEnd::Transfer(OtherSide::Joined(send))), Awaited::Transfer { .. })
                if send.has_succeeded || !send.is_complete && !self.is_out_of_action(send.process) =>
            {
                return meeting.sent_by = Some(send.process);
            }
            (Some(FarEnd::Transfer(OtherSide::Joined(end))), _) => Some((end.process, Some(end.thread))),
            (_, Awaited::Transfer { device, .. } | Awaited::Send { device, .. }) => owner(device).zip(Some(None)),
            _ => None,
        };
        let Some((process, thread)) = peer else { return meeting.unnamed = 1 };
        let parties = self.parties(process, thread, meeting).into_iter().map(Absentee::Party).collect();
        // Where keys repeat, the other side may be among those that could not be joined.
        match span.part.as_ref().map(|part| part.far_end) {
            Some(FarEnd::Transfer(OtherSide::Ambiguous)) => meeting.guessed = parties,
            _ => meeting.absent = parties,
        }
    }

    fn name_members(&self, meeting: &mut Meeting<'a>, call: CallId) {
        let (job, group) = (self.job, self.job.run.links().group(call.group));
        let behind = group.members.iter().filter(|member| member.last_seq < call.seq);
        let behind = behind.flat_map(|member| self.parties(member.process, Some(member.thread), meeting));
        meeting.absent = behind.map(Absentee::Party).collect();
        let never_called = group.size.unwrap_or(0).saturating_sub(group.members.len() as u64);
        if never_called > 0 && self.is_job_wide(&group) {
            meeting.absent.extend(self.non_members(&group, meeting.first().party.process));
        } else {
            meeting.unnamed = never_called.try_into().unwrap_or(usize::MAX);
        }
        if meeting.absent.is_empty() && meeting.unnamed == 0 {
            let inside = meeting.waiters.iter().map(|waiter| waiter.party);
            meeting.absent.extend(inside.filter(|party| self.is_out_of_action(party.process)).map(Absentee::Party));
            let others_have_left = group.members.iter().all(|member| {
                let is_in_it = |span: &Unfinished| {
                    matches!(span.part, Some(Attendance { far_end: FarEnd::Call(Some(own)), .. }) if own == call)
                };
                let ending = &job.endings[member.process];
                member.process == meeting.first().party.process || !ending.open.iter().chain(&ending.failed).any(is_in_it)
            });
            meeting.has_one_left = meeting.waiters.len() == 1 && group.members.len() > 1 && others_have_left;
        }
    }

    /// Whether each rank of the job is one member of the group.
    fn is_job_wide(&self, group: &Group<'_>) -> bool {
        let (size, known_size) = (group.size.unwrap_or(0), job_size(self.job.run));
        group.members.iter().all(|member| {
            let process = self.job.process(member.process).description();
            let fits = process.ranks.map_or(size >= known_size && member.rank == process.rank, |ranks| ranks == size);
            fits && process.rank.is_some() && !self.threaded.contains(&member.process)
        })
    }

    /// The ranks of the job that have never called a group of all.
    fn non_members(&self, group: &Group<'_>, peer: usize) -> Vec<Absentee> {
        let (job, rank) = (self.job, |process| self.job.process(process).description().given_rank());
        let members: BTreeSet<_> = group.members.iter().filter_map(|member| rank(member.process)).collect();
        let mut peers: Vec<_> = job.holders().filter(|&process| job.are_peers(process, peer)).collect();
        // Of several recordings of one process, one with open spans can tell where it is.
        peers.sort_by_key(|&process| job.endings[process].open.len());
        let recorded: BTreeMap<_, _> = peers.into_iter().filter_map(|at| Some((rank(at)?, at))).collect();
        let is_absent = |rank: &u64| !members.contains(rank);
        let unrecorded = (0..group.size.unwrap_or(0)).filter(is_absent).filter(|rank| !recorded.contains_key(rank));
        let unrecorded = unrecorded.take(MOST_UNRECORDED).map(|rank| Absentee::Unrecorded(Some(rank)));
        let known = recorded.iter().filter(|(rank, _)| is_absent(rank));
        known.map(|(_, &process)| Absentee::Party(Party::whole(process))).chain(unrecorded).collect()
    }

    /// A live rank that is stuck in a span that waits, after one of its helpers stopped in the middle of its
    /// work and none took its place. No link shows that it waits for that helper.
    fn wait_for_helper(&self, process: usize) -> Option<Meeting<'a>> {
        let (job, party) = (self.job, Party::whole(process));
        let span = job.doing(party).filter(|_| job.is_alive(process))?.innermost;
        if !matches!(span.occupation, Occupation::Input | Occupation::Wait) || !job.is_overdue(span) {
            return None;
        }
        let rank = |process| job.process(process).description().given_rank();
        let is_own =
            |&helper: &usize| job.is_helper(helper) && job.are_peers(helper, process) && rank(helper) == rank(process);
        let helpers: Vec<_> = (0..job.endings.len()).filter(is_own).collect();
        let latest_start_ns = helpers.iter().map(|&helper| job.process(helper).started_ns()).max()?;
        let has_stopped = |&helper: &usize| {
            let died_at_work = job.state(helper) == State::Died && job.work(Party::whole(helper)).is_some();
            let is_recent = job.last_ns(helper) >= latest_start_ns.max(span.start_ns.saturating_sub(job.patience_ns));
            is_recent && (died_at_work || job.panics.contains_key(&helper) || job.is_stopped(helper))
        };
        let guessed: Vec<_> = helpers.into_iter().filter(has_stopped).map(Party::whole).map(Absentee::Party).collect();
        let meeting =
            Meeting::new(Awaited::Span { name: span.name.clone() }, vec![Waiter { party, span, is_stuck: true }]);
        (!guessed.is_empty()).then_some(Meeting { guessed, ..meeting })
    }

    /// All that could be absent without being named, with the likeliest first.
    fn candidates(&self, named: &BTreeSet<Absentee>) -> Vec<(Suspicion, Absentee)> {
        let job = self.job;
        let of_process = |process| {
            let thread = self.threaded.contains(&process).then(|| self.working_thread(process)).flatten();
            let party = thread.unwrap_or(Party::whole(process));
            let waits = thread.is_none() && self.waiting.range(party..Party::whole(process + 1)).next().is_some();
            let is_stuck = |span| !job.is_alive(process) || job.is_overdue(span);
            let suspicion = match () {
                _ if self.is_out_of_action(process) => Suspicion::AtFault,
                _ if waits => Suspicion::Waiting,
                _ if job.panics.contains_key(&process) || named.contains(&Absentee::Party(party)) => Suspicion::AtFault,
                _ if thread.is_some() && job.has_open_step(party) => Suspicion::Free,
                _ if job.doing(party).is_some_and(|doing| is_stuck(doing.innermost)) => Suspicion::Stuck,
                _ => Suspicion::Free,
            };
            (suspicion, Absentee::Party(party))
        };
        let unrecorded = job.missing_ranks.iter().take(MOST_UNRECORDED).map(|&rank| Absentee::Unrecorded(Some(rank)));
        let mut all: Vec<_> = job.holders().map(of_process).collect();
        all.extend(unrecorded.map(|rank| (Suspicion::AtFault, rank)));
        all.sort_unstable();
        all
    }

    fn guess(&self, meeting: &mut Meeting<'a>, candidates: &[(Suspicion, Absentee)]) {
        let (job, Waiter { party: waiter, span, .. }) = (self.job, meeting.first());
        let group = match span.part.as_ref().map(|part| part.far_end) {
            Some(FarEnd::Call(Some(call))) => Some(job.run.links().group(call.group)),
            _ => None,
        };
        let members: BTreeSet<_> = group.iter().flat_map(|group| &group.members).map(|member| member.process).collect();
        let is_outside =
            |process| self.threaded.contains(&process) || !members.contains(&process) && process != waiter.process;

        // A group that is made again tends to have the same members.
        let earlier = group.as_ref().and_then(|group| {
            Some(job.run.links().group(group.previous?)).filter(|earlier| earlier.size == group.size)
        });
        let has_come = |rank| group.iter().flat_map(|group| &group.members).any(|member| member.rank == rank);
        let former = earlier.iter().flat_map(|earlier| &earlier.members);
        let former = former.filter(|member| is_outside(member.process) && !has_come(member.rank));
        let former = former.flat_map(|member| self.parties(member.process, Some(member.thread), meeting));
        meeting.guessed = former.take(MOST_GUESSES).map(Absentee::Party).collect();
        if !meeting.guessed.is_empty() {
            return;
        }

        // Without a size from the launcher, a process that left no recording is as likely as a circle.
        let is_all_recorded = job.process(waiter.process).description().ranks.is_some();
        let could_be = |&&(suspicion, absentee): &&(Suspicion, Absentee)| match absentee {
            Absentee::Unrecorded(_) => true,
            Absentee::Party(Party { process, .. })
                if !job.are_peers(process, waiter.process) || !is_outside(process) =>
            {
                false
            }
            Absentee::Party(_) if span.is_collective() => suspicion != Suspicion::Waiting || is_all_recorded,
            // A device that nobody has used is of a process that has used none, or of something outside the job.
            Absentee::Party(party) => suspicion <= Suspicion::Stuck && job.endings[party.process].devices.is_empty(),
        };
        let possible = candidates.iter().filter(could_be);
        let best = possible.clone().next().map(|&(suspicion, _)| suspicion);
        for &(suspicion, absentee) in possible.take_while(|(suspicion, _)| Some(*suspicion) == best).take(MOST_GUESSES)
        {
            match absentee {
                Absentee::Party(party) if suspicion == Suspicion::Waiting => {
                    let parties = self.parties(party.process, None, meeting);
                    meeting.guessed.extend(parties.into_iter().map(Absentee::Party));
                }
                _ => meeting.guessed.push(absentee),
            }
        }
        meeting.guessed.extend(best.is_none().then_some(Absentee::Unrecorded(None)));
    }
}

/// Why a party could be the one that is absent, the strongest reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Suspicion {
    /// It is dead, stopped or unrecorded, or is known to be absent from something else.
    AtFault,
    /// It stays in one span.
    Stuck,
    /// It waits for nothing.
    Free,
    /// It waits for something else.
    Waiting,
}

/// The processes of the groups that have more members than processes.
fn threaded(job: &Job<'_>) -> BTreeSet<usize> {
    let mut threaded = BTreeSet::new();
    for group in job.run.links().groups().filter(|group| !group.is_ambiguous) {
        let processes: BTreeSet<_> = group.members.iter().map(|member| member.process).collect();
        let ranks = processes.first().and_then(|&process| job.process(process).description().ranks);
        if processes.len() < group.members.len() || ranks.is_some() && group.size > ranks {
            threaded.extend(processes);
        }
    }
    threaded
}

/// Which process has each device. Using a device counts for more than naming it in a graph or having it by
/// default, but a helper takes none from a rank.
fn owners<'a>(job: &Job<'a>) -> FxHashMap<((&'a str, usize), &'a str), usize> {
    let mut owners = FxHashMap::default();
    let mut claim = |process: usize, devices: &mut dyn Iterator<Item = &'a str>| {
        owners.extend(devices.map(|device| ((job.process(process).execution(), device), process)));
    };
    let used = |process: usize| job.endings[process].devices.iter().map(String::as_str);
    (0..job.endings.len())
        .filter(|&process| job.is_helper(process))
        .for_each(|helper| claim(helper, &mut used(helper)));
    for process in job.holders().map(|process| job.process(process)) {
        claim(process.index(), &mut process.graph().filter_map(|node| node.device).chain([process.default_device()]));
    }
    job.holders().for_each(|process| claim(process, &mut used(process)));
    owners
}
