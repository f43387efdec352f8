//! What the processes of a job are doing, one by one.

use std::collections::BTreeMap;

use steptrace_decode::index::Session;
use steptrace_decode::{Process, Report, Run, State};

use super::endings::{Ending, Occupation, Unfinished};
use super::{is_helper, panics};
use crate::stacks::Stream;

/// A process, or one of its threads where threads are the members of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Party {
    pub(super) process: usize,
    pub(super) thread: Option<u32>,
}

impl Party {
    pub(super) fn whole(process: usize) -> Self {
        Self { process, thread: None }
    }
}

/// A span that is open or that a panic ended, with those around it on its thread.
#[derive(Clone)]
pub(super) struct Doing<'a> {
    pub(super) innermost: &'a Unfinished,
    /// Their names, the outermost first and without steps.
    pub(super) stack: Vec<&'a str>,
}

impl<'a> Doing<'a> {
    pub(super) fn new(innermost: &'a Unfinished, spans: impl IntoIterator<Item = &'a Unfinished>) -> Self {
        let named = spans.into_iter().filter(|span| span.occupation != Occupation::Step);
        Self { innermost, stack: named.map(|span| span.name.as_str()).collect() }
    }
}

/// The order of one thread's spans, from the outside in.
fn nesting(span: &Unfinished) -> (u64, bool, bool) {
    (span.start_ns, span.occupation != Occupation::Step, span.occupation == Occupation::Meeting)
}

pub(super) struct Job<'a> {
    pub(super) run: &'a Run,
    report: &'a Report,
    /// By process.
    pub(super) endings: &'a [Ending],
    pub(super) session: Option<&'a Session>,
    pub(super) patience_ns: u64,
    pub(super) missing_ranks: &'a [u64],
    /// By process, the first panic that it did not get over.
    pub(super) panics: BTreeMap<usize, Doing<'a>>,
    /// By process, whether a signal or a debugger holds it. This is asked once, as it can change.
    stopped: Vec<bool>,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        run: &'a Run,
        report: &'a Report,
        endings: &'a [Ending],
        session: Option<&'a Session>,
        patience_ns: u64,
        missing_ranks: &'a [u64],
    ) -> Self {
        let stopped = run.processes().iter().map(|process| process.description().is_stopped()).collect();
        let mut job =
            Self { run, report, endings, session, patience_ns, missing_ranks, panics: BTreeMap::new(), stopped };
        let lasting = |(process, ending)| {
            let panic = panics::first_lasting(ending, run.steps(), job.session_name())?;
            let has_ended = matches!(job.state(process), State::Died | State::Exited);
            (has_ended || job.last_ns(process).saturating_sub(panic.innermost.end_ns) > patience_ns)
                .then_some((process, panic))
        };
        job.panics = endings.iter().enumerate().filter_map(lasting).collect();
        job
    }

    fn session_name(&self) -> &'a str {
        self.session.and_then(|session| session.name.as_deref()).unwrap_or("")
    }

    pub(super) fn process(&self, process: usize) -> &'a Process {
        &self.run.processes()[process]
    }

    pub(super) fn state(&self, process: usize) -> State {
        self.process(process).description().state
    }

    pub(super) fn is_alive(&self, process: usize) -> bool {
        matches!(self.state(process), State::Running | State::Copied)
    }

    pub(super) fn is_stopped(&self, process: usize) -> bool {
        self.stopped[process]
    }

    pub(super) fn is_helper(&self, process: usize) -> bool {
        is_helper(self.process(process))
    }

    /// When it was last known to live.
    pub(super) fn last_ns(&self, process: usize) -> u64 {
        self.report.processes.get(process).map_or(0, |found| found.last_ns)
    }

    pub(super) fn thread_name(&self, process: usize, serial: u32) -> Option<&'a str> {
        let thread = self.report.processes.get(process)?.threads.iter().find(|thread| thread.serial == serial)?;
        Some(thread.name.as_str()).filter(|name| !name.is_empty())
    }

    /// The processes that hold ranks.
    pub(super) fn holders(&self) -> impl Iterator<Item = usize> {
        (0..self.endings.len()).filter(|&process| !self.is_helper(process))
    }

    /// Whether two processes are of one attempt of one run.
    pub(super) fn are_peers(&self, one: usize, other: usize) -> bool {
        self.process(one).execution() == self.process(other).execution()
    }

    pub(super) fn open(&self, party: Party) -> impl Iterator<Item = &'a Unfinished> + use<'a> {
        self.endings[party.process].open.iter().filter(move |span| party.thread.is_none_or(|own| own == span.thread))
    }

    pub(super) fn has_open_step(&self, party: Party) -> bool {
        self.open(party).any(|span| span.occupation == Occupation::Step)
    }

    /// Whether the span is in a step of the main session. A helper's own steps are a session apart.
    pub(super) fn is_in_main_step(&self, process: usize, span: &Unfinished) -> bool {
        let is_of_helpers = self.session.is_some_and(|session| session.helper.is_some());
        self.is_helper(process) == is_of_helpers
            && span.step.as_ref().is_some_and(|step| step.session_name() == self.session_name())
    }

    pub(super) fn is_overdue(&self, span: &Unfinished) -> bool {
        span.duration_ns() > self.patience_ns
    }

    /// The innermost open span of each of its threads.
    pub(super) fn innermost(&self, party: Party) -> impl Iterator<Item = &'a Unfinished> + use<'a> {
        let mut by_thread = BTreeMap::<u32, &Unfinished>::new();
        for span in self.open(party) {
            let known = by_thread.entry(span.thread).or_insert(span);
            *known = std::cmp::max_by_key(*known, span, |span| nesting(span));
        }
        by_thread.into_values()
    }

    /// Ranks the spans of a process by how well they tell what it is doing: work comes before waits, and
    /// what is in a step before the rest. Another session, such as an input thread's, is always in the
    /// middle of something.
    pub(super) fn interest(&self, process: usize, span: &Unfinished) -> impl Ord + use<> {
        use Occupation::*;
        let (is_main, is_in_step) = (self.is_in_main_step(process, span), span.step.is_some());
        let class = match span.occupation {
            _ if span.is_left_out() => 3 + u8::from(is_main),
            Op | Region if is_main => 4,
            Op | Region | Input | Communication => 3,
            Meeting => 2,
            Wait | Step => 1,
        };
        let does_the_meetings = self.endings[process].last_meeting.1 == span.thread;
        let earliness = !if class == 1 { span.step.as_ref().map_or(0, |step| step.id) } else { span.start_ns };
        let in_step = if is_in_step { (class, false) } else { (0, does_the_meetings) };
        // A region can be where a thread waits for the op of another.
        (in_step, class, self.is_overdue(span) && span.occupation == Op, earliness)
    }

    /// The open span that best tells what it is doing.
    pub(super) fn doing(&self, party: Party) -> Option<Doing<'a>> {
        let innermost = self.innermost(party).max_by_key(|span| self.interest(party.process, span))?;
        let is_background = innermost.step.is_none() && innermost.part.is_none() && party.thread.is_none();
        let innermost = is_background.then(|| self.wait_for_device(party.process)).flatten().unwrap_or(innermost);
        let mut stack: Vec<_> = self.open(party).filter(|span| span.thread == innermost.thread).collect();
        stack.sort_by_key(|span| nesting(span));
        Some(Doing::new(innermost, stack))
    }

    /// Its streams that have unreported work, with those first that could be holding it up.
    pub(super) fn unreported(&self, process: usize) -> Vec<&'a Stream> {
        let mut streams: Vec<_> = self.endings[process].streams.iter().filter(|stream| stream.unreported > 0).collect();
        streams.sort_by_key(|stream| (stream.outstanding == 0, stream.awaited_ns.is_none(), stream.may_only_wait()));
        streams
    }

    /// Whether each of its streams that has outstanding work could be waiting for another rank or stream.
    pub(super) fn may_only_wait_on_device(&self, process: usize) -> bool {
        let mut outstanding = self.endings[process].streams.iter().filter(|stream| stream.outstanding > 0).peekable();
        outstanding.peek().is_some() && outstanding.all(Stream::may_only_wait)
    }

    /// An overdue wait for a device that has reported nothing for as long. A host that has run far ahead also waits
    /// long, but gets reports meanwhile. A wait that names no device counts if work of its step is outstanding.
    pub(super) fn wait_for_device(&self, process: usize) -> Option<&'a Unfinished> {
        let streams = &self.endings[process].streams;
        let since_ns = self.last_ns(process).saturating_sub(self.patience_ns);
        let is_silent = streams.iter().all(|stream| stream.outstanding == 0 || stream.reported_ns < since_ns);
        let is_for_device = |wait: &Unfinished| {
            let has_launched = |stream: &Stream| {
                stream
                    .launches
                    .iter()
                    .any(|launch| launch.step.is_some() && launch.step == wait.step.as_ref().map(|it| it.id))
            };
            wait.waits_for_device || wait.occupation == Occupation::Wait && streams.iter().any(has_launched)
        };
        self.innermost(Party::whole(process)).find(|span| is_silent && self.is_overdue(span) && is_for_device(span))
    }

    /// The open span in which it works, rather than waits.
    pub(super) fn work(&self, party: Party) -> Option<&'a Unfinished> {
        let span = self.doing(party)?.innermost;
        matches!(span.occupation, Occupation::Op | Occupation::Region | Occupation::Input).then_some(span)
    }
}
