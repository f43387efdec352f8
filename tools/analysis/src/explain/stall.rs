//! Who a hung or dead job is waiting for.
//!
//! Each unfinished transfer or collective points at the processes that have not done their part. The
//! cause is a process that is pointed at, and is not waiting itself.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Event, EventKind, Point, Process, Report, Run, Selection, Sink, Span, State};

use super::calls::Calls;
use super::graph::Role;
use super::is_helper;
use super::model::{Awaited, Doing, Stall, StallCause};
use super::panics::Panic;
use super::survey::{Ending, Unfinished, Wait};
use crate::join_keys::{hash, transfer_key};

/// Nobody has a million ranks, but a damaged recording can say so.
const MOST_RANKS: u64 = 1 << 20;
/// A collective can claim any size, so only this many of its ranks without a recording are named.
const MOST_UNRECORDED: usize = 16;

/// The ranks that the launcher started and that left no recording.
pub(super) fn missing_ranks(run: &Run) -> Vec<u64> {
    let descriptions = || run.processes().iter().map(|process| process.description());
    let present: BTreeSet<_> = descriptions().filter_map(|process| process.rank).collect();
    let count = descriptions().filter_map(|process| process.ranks.max(Some(process.rank?.saturating_add(1)))).max();
    (0..count.unwrap_or(0).min(MOST_RANKS)).filter(|rank| !present.contains(rank)).collect()
}

/// Which process has each device, and which of the awaited tensors were sent.
struct Senders<'a> {
    awaited: &'a FxHashSet<u64>,
    sent: FxHashMap<u64, usize>,
    /// By attempt and name.
    devices: FxHashMap<u64, usize>,
}

fn device_key(process: &Process, device: &str) -> u64 {
    hash((process.execution(), device))
}

impl Senders<'_> {
    fn owns(&mut self, event: &Event<'_>, device: &str) {
        self.devices.entry(device_key(event.process(), device)).or_insert(event.process().index());
    }

    fn find<'a>(run: &Run, awaited: &'a FxHashSet<u64>) -> Senders<'a> {
        let new = || Senders { awaited, sent: FxHashMap::default(), devices: FxHashMap::default() };
        let mut all = new();
        if !awaited.is_empty() {
            for process in run.processes().iter().filter(|process| !is_helper(process)) {
                let devices = process.graph().filter_map(|node| node.device).chain([process.default_device()]);
                all.devices.extend(devices.map(|device| (device_key(process, device), process.index())));
            }
            for found in steptrace_decode::Context::default().decode_parallel(run, &Selection::default(), new).0 {
                all.sent.extend(found.sent);
                for (device, process) in found.devices {
                    // A helper has its rank's default device too.
                    let is_held = all.devices.get(&device).is_some_and(|&owner| !is_helper(&run.processes()[owner]));
                    if !is_held || !is_helper(&run.processes()[process]) {
                        all.devices.insert(device, process);
                    }
                }
            }
        }
        all
    }
}

impl Sink for Senders<'_> {
    #[inline]
    fn span(&mut self, span: &Span<'_>) {
        if span.kind() == EventKind::Transfer {
            span.transfer().into_iter().for_each(|transfer| self.owns(span, transfer.to));
        }
    }

    fn point(&mut self, point: &Point<'_>) {
        let Some(transfer) = point.transfer() else { return };
        self.owns(point, transfer.from);
        let key = transfer_key(point, &transfer);
        if self.awaited.contains(&key) {
            self.sent.insert(key, point.process().index());
        }
    }
}

/// Whom a wait points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Suspect {
    Process(usize),
    /// With its rank, if that is known.
    Unrecorded(Option<u64>),
    /// It has sent the tensor.
    Link(usize),
}

struct Waiter<'a> {
    process: usize,
    span: &'a Unfinished,
    wait: &'a Wait,
}

pub(super) struct Job<'a> {
    pub(super) run: &'a Run,
    pub(super) report: &'a Report,
    pub(super) calls: &'a Calls,
    pub(super) endings: &'a FxHashMap<usize, Ending>,
    pub(super) panics: &'a BTreeMap<usize, Panic<'a>>,
    /// A live process that has waited for longer is stuck.
    pub(super) patience_ns: u64,
    pub(super) main_session: u64,
}

impl Job<'_> {
    fn state(&self, process: usize) -> State {
        self.run.processes()[process].description().state
    }

    /// The processes that hold ranks.
    fn holders(&self) -> impl Iterator<Item = usize> {
        self.run.processes().iter().filter(|process| !is_helper(process)).map(Process::index)
    }

    fn is_helper(&self, process: usize) -> bool {
        is_helper(&self.run.processes()[process])
    }

    fn open(&self, process: usize) -> &[Unfinished] {
        self.endings.get(&process).map_or(&[], |ending| &ending.open)
    }

    fn waiters(&self) -> Vec<Waiter<'_>> {
        let mut waiters = Vec::new();
        for (&process, ending) in self.endings.iter().filter(|(process, _)| !self.is_helper(**process)) {
            let for_good = ending.failed.iter().filter(|span| span.end_ns >= ending.recovered_ns);
            // A receive is often posted ahead, so a panic need not have come from it unless it took long.
            let was_waiting =
                |span: &&Unfinished| span.role == Role::Collective || span.end_ns - span.start_ns > self.patience_ns;
            let for_good = for_good.chain(self.panics.get(&process).map(|panic| panic.innermost).filter(was_waiting));
            for (span, wait) in ending.open.iter().chain(for_good).filter_map(|span| Some((span, span.wait.as_ref()?)))
            {
                let is_stuck = match self.state(process) {
                    State::Died => true,
                    // A receive that is still posted at a clean exit is no fault.
                    State::Exited => wait.has_failed || span.role == Role::Collective,
                    _ => wait.has_failed || span.end_ns - span.start_ns > self.patience_ns,
                };
                waiters.extend(is_stuck.then_some(Waiter { process, span, wait }));
            }
        }
        waiters.sort_by_key(|waiter| (waiter.span.role != Role::Collective, waiter.span.start_ns, waiter.process));
        waiters
    }

    /// The members of a group who have not reached a collective.
    fn absentees(&self, waiter: &Waiter<'_>, seq: u64) -> Vec<Suspect> {
        let Some(group) = self.calls.groups.get(&waiter.wait.key) else { return Vec::new() };
        let behind = group.members.iter().filter(|(_, member)| member.latest.1 < seq);
        let mut absent: Vec<_> = behind.map(|(&process, _)| Suspect::Process(process as usize)).collect();
        let size = waiter.wait.size.unwrap_or(0).min(MOST_RANKS);
        if size <= group.members.len() as u64 {
            return absent;
        }
        // Some members never called. They can be named only if the group's ranks are the job's.
        let own = &self.run.processes()[waiter.process];
        let job_rank = |process: usize| self.run.processes()[process].description().given_rank();
        let is_peer = |&process: &usize| self.run.processes()[process].execution() == own.execution();
        let is_job_wide = own.description().ranks.is_none_or(|ranks| ranks == size)
            && (group.members.iter()).all(|(&process, member)| {
                member.rank == job_rank(process as usize) && member.rank.is_some_and(|rank| rank < size)
            });
        if !is_job_wide {
            let is_stranger = |&process: &usize| !group.members.contains_key(&(process as u32));
            let dead = self.holders().filter(is_peer).filter(is_stranger).filter(|&at| self.state(at) == State::Died);
            let dead: Vec<_> = dead.map(Suspect::Process).collect();
            absent.extend(if dead.is_empty() { vec![Suspect::Unrecorded(None)] } else { dead });
            return absent;
        }
        let seen: BTreeSet<_> = group.members.values().filter_map(|member| member.rank).collect();
        let mut peers: Vec<_> = self.holders().filter(is_peer).collect();
        // Of several recordings of one process, one with open spans can tell where it is.
        peers.sort_by_key(|&process| self.open(process).len());
        let by_rank: BTreeMap<_, _> = peers.into_iter().filter_map(|at| Some((job_rank(at)?, at))).collect();
        let recorded = by_rank.range(..size).filter(|(rank, _)| !seen.contains(rank));
        absent.extend(recorded.map(|(_, &at)| Suspect::Process(at)));
        let unrecorded = (0..size).filter(|rank| !seen.contains(rank) && !by_rank.contains_key(rank));
        absent.extend(unrecorded.take(MOST_UNRECORDED).map(|rank| Suspect::Unrecorded(Some(rank))));
        absent
    }

    /// The open span that best tells what a process is doing: work before waits, and the innermost.
    fn doing(&self, process: usize) -> Option<(Role, Doing)> {
        let open = self.open(process);
        let nesting = |span: &Unfinished| (span.start_ns, span.role != Role::Step, span.role.is_remote());
        let is_innermost = |span: &&Unfinished| {
            !open.iter().any(|other| other.thread == span.thread && nesting(other) > nesting(span))
        };
        let interest = |span: &&Unfinished| match span.role {
            // Another session, such as an input thread's, is always in the middle of something.
            _ if span.is_left_out => (3 + u8::from(span.session == Some(self.main_session)), true, !span.start_ns),
            Role::Work if span.session == Some(self.main_session) => (4, true, !span.start_ns),
            Role::Work | Role::Input | Role::Communication => (3, span.step.is_some(), !span.start_ns),
            Role::Transfer | Role::Collective => (2, span.step.is_some(), !span.start_ns),
            Role::Wait | Role::Step => (1, span.step.is_some(), !span.step.unwrap_or(0)),
        };
        let leaf = open.iter().filter(is_innermost).max_by_key(interest)?;
        let mut stack: Vec<_> =
            open.iter().filter(|span| span.thread == leaf.thread && span.role != Role::Step).collect();
        stack.sort_by_key(|span| nesting(span));
        let stack = stack.into_iter().map(|span| span.name.clone()).collect();
        Some((
            leaf.role,
            Doing { stack, step: leaf.step, duration_ns: leaf.end_ns - leaf.start_ns, is_left_out: leaf.is_left_out },
        ))
    }

    fn stall(&self, suspect: Suspect, waiters: &[&Waiter<'_>]) -> Stall {
        let (cause, process) = match suspect {
            Suspect::Unrecorded(_) => (StallCause::NoRecording, None),
            Suspect::Link(sender) => (StallCause::Undelivered, Some(sender)),
            Suspect::Process(process) if self.panics.contains_key(&process) => (StallCause::Panicked, Some(process)),
            Suspect::Process(process) => match self.state(process) {
                State::Died => (StallCause::Died, Some(process)),
                State::Exited => (StallCause::Exited, Some(process)),
                State::Unknown => (StallCause::LastSeen, Some(process)),
                _ => (StallCause::Hung, Some(process)),
            },
        };
        let recorded_rank = || self.run.processes()[process?].description().rank;
        Stall {
            cause,
            process,
            rank: if let Suspect::Unrecorded(rank) = suspect { rank } else { recorded_rank() },
            doing: process.and_then(|process| match self.panics.get(&process) {
                Some(panic) if cause == StallCause::Panicked => Some(panic.doing.clone()),
                _ => self.doing(process).map(|(_, doing)| doing),
            }),
            awaited: waiters.first().map(|waiter| waiter.wait.awaited.clone()),
            is_absent: true,
            is_unseen: process.zip(waiters.first()).is_some_and(|(process, waiter)| {
                super::left_out::may_hide_part(self.run, (process, self.open(process)), (waiter.process, waiter.span))
            }),
            alike: Vec::new(),
            waiting: waiters.iter().map(|waiter| waiter.process).collect::<BTreeSet<_>>().into_iter().collect(),
            waited_ns: waiters.iter().map(|waiter| waiter.span.end_ns - waiter.span.start_ns).max().unwrap_or(0),
        }
    }

    /// Each suspect, with the waits that point at it.
    fn suspects<'w>(&self, waiters: &'w [Waiter<'w>]) -> BTreeMap<Suspect, Vec<&'w Waiter<'w>>> {
        let transfers = waiters.iter().filter(|waiter| waiter.span.role == Role::Transfer);
        let awaited = transfers.map(|waiter| waiter.wait.key).collect();
        let (senders, mut absentees) = (Senders::find(self.run, &awaited), FxHashMap::default());
        let mut suspects = BTreeMap::<_, Vec<_>>::new();
        for waiter in waiters {
            let found = match &waiter.wait.awaited {
                Awaited::Collective { seq, .. } => {
                    absentees.entry((waiter.wait.key, *seq)).or_insert_with(|| self.absentees(waiter, *seq)).clone()
                }
                Awaited::Transfer { from, .. } => {
                    let device = device_key(&self.run.processes()[waiter.process], from);
                    vec![match (senders.sent.get(&waiter.wait.key), senders.devices.get(&device)) {
                        (Some(&sender), _) => Suspect::Link(sender),
                        (None, Some(&sender)) => Suspect::Process(sender),
                        (None, None) => Suspect::Unrecorded(None),
                    }]
                }
            };
            // A dead receiver explains by itself why a tensor did not arrive.
            let is_dead = self.state(waiter.process) == State::Died || self.panics.contains_key(&waiter.process);
            let is_explained = |suspect: &Suspect| matches!(suspect, Suspect::Link(_)) && is_dead;
            found
                .into_iter()
                .filter(|suspect| !is_explained(suspect))
                .for_each(|suspect| suspects.entry(suspect).or_default().push(waiter));
        }
        if suspects.keys().any(|suspect| matches!(suspect, Suspect::Unrecorded(Some(_)))) {
            suspects.remove(&Suspect::Unrecorded(None));
        }
        suspects
    }

    pub(super) fn stalls(&self) -> Vec<Stall> {
        let (waiters, all) = (self.waiters(), 0..self.run.processes().len());
        let suspects = self.suspects(&waiters);
        let waiting: BTreeSet<_> = waiters.iter().map(|waiter| waiter.process).collect();
        // If all are dead, they were stopped from outside, and their deaths say nothing.
        let has_survivor = waiting.iter().any(|&process| self.state(process) != State::Died);
        let is_root = |suspect: &Suspect| match *suspect {
            Suspect::Process(process) => {
                !waiting.contains(&process) || has_survivor && self.state(process) == State::Died
            }
            _ => true,
        };
        let mut roots: Vec<_> = suspects.keys().copied().filter(is_root).collect();
        let is_unexplained = roots.is_empty();
        if roots.is_empty() {
            // One that works while its own transfer is pending is not blocked by it.
            let is_working =
                |process| self.doing(process).is_some_and(|(role, _)| matches!(role, Role::Work | Role::Input));
            roots.extend(suspects.keys().filter(|suspect| matches!(suspect, Suspect::Process(at) if is_working(*at))));
        }
        let is_blocked = !suspects.is_empty() || waiters.iter().any(|waiter| waiter.span.role == Role::Collective);
        if roots.is_empty() && (has_survivor || !is_blocked) {
            let is_overdue =
                |span: &Unfinished| span.role == Role::Step && span.end_ns - span.start_ns > self.patience_ns;
            // A loader blocks whenever it is ahead, but a server's fork can hang in a request.
            let counts =
                |process, span: &Unfinished| !self.is_helper(process) || span.session == Some(self.main_session);
            let has_stopped = |&process: &usize| match self.state(process) {
                State::Died | State::Unknown => !self.open(process).is_empty() && !self.is_helper(process),
                State::Exited => false,
                _ => {
                    waiters.is_empty() && self.is_stuck_alone(process, |span| is_overdue(span) && counts(process, span))
                }
            };
            roots.extend(all.filter(has_stopped).map(Suspect::Process));
        }
        if let Some((&first, _)) = self.panics_of_ranks().min_by_key(|(_, panic)| panic.innermost.end_ns) {
            if is_unexplained {
                let has_gone = |root: &Suspect| matches!(*root, Suspect::Process(at) if self.state(at) == State::Died);
                roots.retain(|root| !has_gone(root));
                roots.extend(self.deaths_before_panics().into_iter().map(Suspect::Process));
            }
            roots.extend(Some(Suspect::Process(first)).filter(|root| !roots.contains(root)));
        }
        let everyone: Vec<_> = waiters.iter().collect();
        let waits_for = |suspect: &Suspect| {
            let others =
                || everyone.iter().copied().filter(|waiter| Suspect::Process(waiter.process) != *suspect).collect();
            suspects.get(suspect).cloned().unwrap_or_else(others)
        };
        let mut stalls: Vec<_> = roots
            .iter()
            .map(|root| Stall { is_absent: suspects.contains_key(root), ..self.stall(*root, &waits_for(root)) })
            .collect();
        if stalls.is_empty() && waiters.iter().any(|waiter| !waiter.wait.has_failed) {
            let first = suspects.keys().next().map(|&suspect| self.stall(suspect, &waits_for(&suspect)));
            let stall = first.unwrap_or_else(|| self.stall(Suspect::Unrecorded(None), &everyone));
            stalls.push(Stall { cause: StallCause::Deadlock, ..stall });
        }
        let stopped_ns = |process| match self.panics.get(&process) {
            Some(panic) => Some(panic.innermost.end_ns),
            None => Some(self.report.processes.get(process)?.last_ns),
        };
        // A process that panicked while it waited for a root has only passed a fault on.
        let is_effect = |stall: &Stall| {
            !is_unexplained
                && stall.cause == StallCause::Panicked
                && stall.process.is_some_and(|at| waiting.contains(&at))
        };
        stalls.sort_by_key(|stall| (is_effect(stall), stall.cause, stall.process.and_then(stopped_ns), stall.rank));
        stalls
    }

    fn panics_of_ranks(&self) -> impl Iterator<Item = (&usize, &Panic<'_>)> {
        self.panics.iter().filter(|(process, _)| !self.is_helper(**process))
    }

    /// One panic gets the other ranks killed, and one death makes the others panic, so the fewer came first.
    fn deaths_before_panics(&self) -> Vec<usize> {
        let has_died = |process: &usize| self.state(*process) == State::Died && !self.panics.contains_key(process);
        let dead: Vec<_> = self.holders().filter(has_died).collect();
        if dead.len() < self.panics_of_ranks().count() { dead } else { Vec::new() }
    }

    /// Whether a live process has been in one span of an overdue step for too long.
    fn is_stuck_alone(&self, process: usize, is_overdue: impl Fn(&Unfinished) -> bool) -> bool {
        self.open(process).iter().any(is_overdue)
            && self
                .doing(process)
                .is_some_and(|(role, doing)| role != Role::Wait && doing.duration_ns > self.patience_ns)
    }
}
