//! Where the waits end, and who has stopped without being waited for.

use steptrace_decode::State;

use super::endings::Occupation;
use super::graph::{Graph, Node};
use super::job::{Job, Party};
use super::meetings::{Absentee, Meetings};

/// One reason why the job does not go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Root {
    /// It does not wait, or cannot go on anyway.
    Culprit(Absentee),
    /// It is in a circle of waits, but works beside its own, and so is not held by them.
    Worker(Party),
    /// Nobody is absent from this meeting.
    Meeting(usize),
    /// All of these wait for each other.
    Circle(Vec<Node>),
}

pub(super) fn parties(nodes: impl IntoIterator<Item = Node>) -> impl Iterator<Item = Party> {
    nodes.into_iter().filter_map(|node| match node {
        Node::Somebody(Absentee::Party(party)) => Some(party),
        _ => None,
    })
}

impl Root {
    fn of(party: Party) -> Self {
        Self::Culprit(Absentee::Party(party))
    }

    pub(super) fn party(&self) -> Option<Party> {
        match self {
            Self::Culprit(Absentee::Party(party)) | Self::Worker(party) => Some(*party),
            Self::Circle(nodes) => parties(nodes.iter().copied()).next(),
            _ => None,
        }
    }
}

pub(super) struct Roots {
    pub(super) all: Vec<Root>,
    /// Whether the waits by themselves led to a culprit.
    pub(super) is_traced: bool,
}

pub(super) fn find(job: &Job<'_>, meetings: &Meetings<'_>, graph: &Graph) -> Roots {
    let is_out_of_action = |party: &Party| meetings.is_out_of_action(party.process);
    let mut roots: Vec<_> = parties(graph.nodes()).filter(is_out_of_action).map(Root::of).collect();
    let (mut workers, mut deadlocks) = (Vec::new(), Vec::new());
    for nodes in graph.dead_ends() {
        let within = || parties(nodes.iter().copied());
        match nodes[..] {
            _ if within().any(|party| is_out_of_action(&party)) => {}
            [Node::Somebody(absentee)] => roots.push(Root::Culprit(absentee)),
            [Node::Meeting(at)] => match &meetings.all[at] {
                meeting if meeting.sent_by.is_some() => roots.push(Root::Meeting(at)),
                meeting if meeting.has_failed() => {}
                meeting if meeting.has_one_left => roots.push(Root::of(meeting.first().party)),
                meeting => deadlocks.push((Root::Meeting(at), meeting.waited_ns())),
            },
            _ => {
                let before = workers.len();
                workers.extend(within().filter(|&party| works_beside_its_waits(job, party)).map(Root::Worker));
                let held = nodes.iter().filter_map(|node| match node {
                    Node::Meeting(at) => Some(&meetings.all[*at]).filter(|meeting| !meeting.has_failed()),
                    _ => None,
                });
                let waited_ns = held.map(|meeting| meeting.waited_ns()).max().filter(|_| workers.len() == before);
                deadlocks.extend(waited_ns.map(|ns| (Root::Circle(nodes.clone()), ns)));
            }
        }
    }
    let is_traced = !roots.is_empty();
    roots.append(&mut workers);
    let is_anyone_stuck = graph.nodes().next().is_some();
    if roots.is_empty() && (meetings.has_survivor || !is_anyone_stuck) {
        let has_stopped = |&process: &usize| match job.state(process) {
            State::Died | State::Unknown => {
                !job.endings[process].open.is_empty() && !job.is_helper(process) && !has_daemonized(job, process)
            }
            State::Exited => false,
            _ => !is_anyone_stuck && (is_stuck_alone(job, process) || job.wait_for_device(process).is_some()),
        };
        roots.extend((0..job.endings.len()).filter(has_stopped).map(Party::whole).map(Root::of));
    }
    add_first_panic(job, &mut roots, is_traced);
    // Beside another fault, a deadlock must have lasted. A kill catches some collectives in flight.
    let is_only_fault = roots.is_empty();
    let lasting = deadlocks.into_iter().filter(|&(_, waited_ns)| is_only_fault || waited_ns > job.patience_ns);
    roots.extend(lasting.map(|(root, _)| root));
    Roots { all: roots, is_traced }
}

/// A span outside any step that is older than the waits is only the background, such as a thread's loop.
fn works_beside_its_waits(job: &Job<'_>, party: Party) -> bool {
    let first_wait_ns = job.open(party).filter(|span| span.part.is_some()).map(|span| span.start_ns).min();
    job.work(party).is_some_and(|work| work.step.is_some() || Some(work.start_ns) >= first_wait_ns)
}

/// A daemon's parent calls `_exit`, outside any step, as soon as it has made its only fork.
fn has_daemonized(job: &Job<'_>, mut process: usize) -> bool {
    const MOST_FORKS_IN_A_ROW: usize = 2;
    for _ in 0..MOST_FORKS_IN_A_ROW {
        let id = job.process(process).description().id;
        let mut forks = job.run.processes().iter().filter(|fork| fork.description().parent == Some(id));
        let (Some(fork), None) = (forks.next(), forks.next()) else { return false };
        let is_in_step = job.open(Party::whole(process)).any(|span| span.step.is_some());
        if is_in_step || job.last_ns(process) > fork.started_ns().saturating_add(job.patience_ns) {
            return false;
        }
        if job.state(fork.index()) != State::Died {
            return true;
        }
        process = fork.index();
    }
    false
}

/// Whether a live process has been in one span of an overdue step for too long.
fn is_stuck_alone(job: &Job<'_>, process: usize) -> bool {
    // A loader blocks whenever it is ahead, but a server's fork can hang in a request.
    let counts = |span| !job.is_helper(process) || job.is_in_main_step(process, span);
    let party = Party::whole(process);
    job.open(party).any(|span| span.occupation == Occupation::Step && job.is_overdue(span) && counts(span))
        && job.doing(party).is_some_and(|doing| {
            job.is_overdue(doing.innermost)
                && (doing.innermost.occupation != Occupation::Wait || job.is_stopped(process))
        })
}

/// One panic gets the other ranks killed, and one death makes the others panic. Unless the waits tell, the
/// fewer came first.
fn add_first_panic(job: &Job<'_>, roots: &mut Vec<Root>, is_traced: bool) {
    let panics = || job.panics.iter().filter(|(process, _)| !job.is_helper(**process));
    let Some((&first, _)) = panics().min_by_key(|(_, panic)| panic.innermost.end_ns) else { return };
    if !is_traced {
        roots.retain(|root| root.party().is_none_or(|party| job.state(party.process) != State::Died));
        let has_died = |process: &usize| job.state(*process) == State::Died && !job.panics.contains_key(process);
        if job.holders().filter(has_died).count() < panics().count() {
            roots.extend(job.holders().filter(has_died).map(Party::whole).map(Root::of));
        }
    }
    if roots.iter().all(|root| root.party().is_none_or(|party| party.process != first)) {
        roots.push(Root::of(Party::whole(first)));
    }
}
