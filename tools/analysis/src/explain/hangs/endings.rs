//! The pass that finds what each process left unfinished.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashSet;
use steptrace_decode::batch::{Batch, Flags, Keys, RowId, Split};
use steptrace_decode::index::{CallId, OtherSide, StepNumber};
use steptrace_decode::{Category, Context, EventKind, LeftOutStep, Report, Run, Selection, Span, State, Status};
use steptrace_format::key;

use super::finding::Awaited;
use super::panics::Panics;
use crate::explain::StepName;
use crate::stacks::{Stream, streams};
use crate::{Result, json};

/// Of one process, so many are kept.
const MOST_OPEN: usize = 8192;
const MOST_FAILED: usize = 64;
const MOST_DEVICES: usize = 1024;
const MOST_FIELDS: usize = 16;

/// What a thread does in a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occupation {
    /// It runs an activity.
    Op,
    /// Any other work.
    Region,
    /// It communicates, in a span that does not say with whom.
    Communication,
    Input,
    Wait,
    /// It sends, receives or is in a collective.
    Meeting,
    Step,
}

impl Occupation {
    fn of(span: &Span<'_>) -> Self {
        match (span.kind(), span.category()) {
            (EventKind::Step, _) => Self::Step,
            (EventKind::Transfer | EventKind::Sending | EventKind::Collective, _) => Self::Meeting,
            (_, Category::Input) => Self::Input,
            (_, Category::Wait) => Self::Wait,
            (_, Category::Communication) => Self::Communication,
            (EventKind::Activity | EventKind::Annotation, _) => Self::Op,
            _ => Self::Region,
        }
    }
}

/// What the index says of the far end of a meeting.
#[derive(Clone, Copy, Debug)]
pub(super) enum FarEnd {
    /// `None` if its group is ambiguous.
    Call(Option<CallId>),
    Transfer(OtherSide),
}

/// One process's part in a meeting.
#[derive(Clone, Debug)]
pub(super) struct Attendance {
    pub(super) awaited: Awaited,
    pub(super) far_end: FarEnd,
    pub(super) has_failed: bool,
}

/// A span that is open, a wait that failed, or a span that a panic ended.
#[derive(Clone, Debug)]
pub(super) struct Unfinished {
    pub(super) name: String,
    /// `None` for a step that sampling left out.
    pub(super) row: Option<RowId>,
    pub(super) occupation: Occupation,
    pub(super) waits_for_device: bool,
    pub(super) thread: u32,
    pub(super) step: Option<StepName>,
    pub(super) step_number: Option<StepNumber>,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) fields: Vec<(String, serde_json::Value)>,
    pub(super) part: Option<Attendance>,
}

impl Unfinished {
    fn new(run: &Run, span: &Span<'_>) -> Self {
        let field = |(name, value): (&str, _)| (name.to_owned(), json::value(value));
        Self {
            name: span.name().to_owned(),
            row: Some(span.row()),
            occupation: Occupation::of(span),
            waits_for_device: streams::waits_for_device(span),
            thread: span.thread_serial(),
            step: span.step().map(|step| StepName { session: step.session.map(str::to_owned), id: step.id }),
            step_number: run.steps().of(span),
            start_ns: span.start_ns(),
            end_ns: span.end_ns(),
            fields: span.fields().take(MOST_FIELDS).map(field).collect(),
            part: part(run, span),
        }
    }

    fn of_left_out(step: &LeftOutStep<'_>, thread: u32, last_ns: u64) -> Self {
        Self {
            name: "step".to_owned(),
            row: None,
            occupation: Occupation::Step,
            waits_for_device: false,
            thread,
            step: Some(StepName { session: step.session.map(str::to_owned), id: step.id }),
            step_number: None,
            start_ns: step.start_ns,
            end_ns: step.panicked_ns.unwrap_or(last_ns).max(step.start_ns),
            fields: Vec::new(),
            part: None,
        }
    }

    pub(super) fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    pub(super) fn is_left_out(&self) -> bool {
        self.row.is_none()
    }

    pub(super) fn is_collective(&self) -> bool {
        self.part.as_ref().is_some_and(|part| matches!(part.far_end, FarEnd::Call(_)))
    }
}

fn part(run: &Run, span: &Span<'_>) -> Option<Attendance> {
    let (name, has_failed) = (span.name().to_owned(), span.status() != Status::Open);
    if let Some(collective) = span.collective() {
        let awaited = Awaited::Collective { name, group: collective.group.to_owned(), seq: collective.seq };
        return Some(Attendance {
            awaited,
            far_end: FarEnd::Call(run.links().call_of(span).map(|call| call.id)),
            has_failed,
        });
    }
    let transfer = span.transfer()?;
    let awaited = match span.kind() {
        EventKind::Transfer => Awaited::Transfer { name, device: transfer.from.to_owned() },
        _ => Awaited::Send { name, device: transfer.to.to_owned() },
    };
    Some(Attendance { awaited, far_end: FarEnd::Transfer(run.links().other_side(span)), has_failed })
}

/// How one process's recording ends.
#[derive(Default)]
pub(super) struct Ending {
    pub(super) open: Vec<Unfinished>,
    /// The latest waits that failed.
    pub(super) failed: VecDeque<Unfinished>,
    /// When its last successful meeting began, and on which thread. It got over any failure before that.
    pub(super) last_meeting: (u64, u32),
    /// The last step that ended well, in any session.
    pub(super) last_step_ns: Range<u64>,
    /// The spans that it has finished outside any step.
    pub(super) between_steps: FxHashSet<RowId>,
    /// Those that it has sent from or received on.
    pub(super) devices: FxHashSet<String>,
    pub(super) panics: Panics,
    /// Those of its devices, unless it has exited.
    pub(super) streams: Vec<Stream>,
}

impl Ending {
    /// Takes the batches of its process in their order.
    fn add(&mut self, run: &Run, batch: &Batch<'_>) {
        const PANICKED: Keys = Keys::of(&[key::PANICKED]);
        for stretch in batch.stretches() {
            for at in stretch.events {
                let (kind, flags) = (batch.kinds()[at], batch.flags()[at]);
                let is_transfer = kind == EventKind::Transfer || kind.is_send();
                if is_transfer && let Some(transfer) = batch.event(at).transfer() {
                    let own = if kind.is_send() { transfer.from } else { transfer.to };
                    if !self.devices.contains(own) && self.devices.len() < MOST_DEVICES {
                        self.devices.insert(own.to_owned());
                    }
                }
                if stretch.step.is_none() && !flags.intersects(Flags::INCOMPLETE) {
                    self.between_steps.insert(batch.rows()[at]);
                }
                let is_notable = is_transfer
                    || matches!(kind, EventKind::Step | EventKind::Collective)
                    || flags.contains(Flags::OPEN)
                    || batch.keys()[at].intersects(PANICKED);
                if (is_notable || !self.panics.is_empty())
                    && let Some(span) = batch.span(at)
                {
                    self.panics.see(&span);
                    if is_notable {
                        self.add_span(run, &span);
                    }
                }
            }
        }
    }

    fn add_span(&mut self, run: &Run, span: &Span<'_>) {
        if span.has_panicked() {
            // A cancelled future was only dropped by the panic of another.
            if !span.is_cancelled() {
                self.panics.add(span, Unfinished::new(run, span));
            }
            // A wait that a panic elsewhere cut short says nothing about the other side.
            if span.attribute(key::FAILED).is_none() {
                return;
            }
        }
        match (Occupation::of(span), span.failure(), span.step()) {
            _ if span.status() == Status::Open => {
                self.open.extend((self.open.len() < MOST_OPEN).then(|| Unfinished::new(run, span)));
            }
            (Occupation::Meeting, Some(_), _) => {
                self.failed.drain(..self.failed.len().saturating_sub(MOST_FAILED - 1));
                self.failed.push_back(Unfinished::new(run, span));
            }
            (Occupation::Meeting, None, _) => {
                self.last_meeting = self.last_meeting.max((span.start_ns(), span.thread_serial()));
            }
            (Occupation::Step, None, Some(step)) if !span.is_cancelled() => {
                self.panics.add_good_step(step.session.unwrap_or(""), span.end_ns());
                if span.end_ns() > self.last_step_ns.end {
                    self.last_step_ns = span.start_ns()..span.end_ns();
                }
            }
            _ => {}
        }
    }

    /// Of a step that sampling left out, a recording knows only that it is open or that a panic ended it.
    fn add_left_out(&mut self, steps: &[LeftOutStep<'_>], last_ns: u64) {
        for (step, no_thread) in steps.iter().zip((0..=u32::MAX).rev()) {
            // Detached steps are not inside one another.
            let span = Unfinished::of_left_out(step, if step.is_detached { no_thread } else { step.thread }, last_ns);
            if step.panicked_ns.is_some() {
                self.panics.left_out = Some(span);
            } else {
                // The steps that ended well are not recorded, but this shows that the session went on.
                self.panics.add_good_step(step.session.unwrap_or(""), step.start_ns);
                self.open.push(span);
            }
        }
    }
}

/// Whether the index shows anything that could lead to a finding.
pub(super) fn may_be_troubled(run: &Run, patience_ns: u64) -> bool {
    let steps = run.steps();
    steps.report().processes.iter().any(|found| {
        let (process, troubles) = (&run.processes()[found.index], steps.troubles(found.index));
        let (state, is_helper) = (process.description().state, super::is_helper(process));
        let left_out = process.left_out_steps();
        let open_since = troubles.open_since_ns.into_iter().chain(left_out.iter().map(|step| step.start_ns)).min();
        let is_overdue = open_since.is_some_and(|ns| found.last_ns.saturating_sub(ns) > patience_ns);
        match state {
            State::Running | State::Copied if is_helper => is_overdue,
            _ if is_helper => false,
            // A wait for a device can be outside any step, where the index does not look.
            State::Running | State::Copied => is_overdue || troubles.has_failure || process.may_have(EventKind::Launch),
            State::Exited => open_since.is_some() || troubles.has_failure,
            _ => true,
        }
    })
}

/// The ending of each process, by its index.
pub(super) fn read(run: &Run, context: &Context) -> Result<(Vec<Ending>, Report)> {
    let endings: Vec<Mutex<Ending>> = run.processes().iter().map(|_| Mutex::default()).collect();
    let add = |batch: &Batch<'_>| {
        endings[batch.process().index()].lock().unwrap_or_else(PoisonError::into_inner).add(run, batch);
    };
    let (_, report) = context.scan_parallel(run, &Selection::default(), Split::Processes, || &add)?;
    let mut endings: Vec<_> =
        endings.into_iter().map(|ending| ending.into_inner().unwrap_or_else(PoisonError::into_inner)).collect();
    for found in &report.processes {
        let (ending, process) = (&mut endings[found.index], &run.processes()[found.index]);
        ending.add_left_out(&process.left_out_steps(), found.last_ns);
        if process.description().state != State::Exited {
            ending.streams = streams::find(run, process, found.last_ns, context)?;
        }
    }
    Ok((endings, report))
}
