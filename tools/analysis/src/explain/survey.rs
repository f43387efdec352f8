//! The first decoding: small tables about the whole run, which say what deserves a closer look.

use rustc_hash::FxHashMap;
use steptrace_decode::{EventKind, Point, Sink, Span, Status};
use steptrace_format::key;

use super::calls::Calls;
use super::graph::{self, Role};
use super::model::Awaited;
use super::panics::Panics;
use super::steps::{StepCounter, step_key};
use crate::join_keys::{group_key, transfer_key};

/// A transfer or a collective that did not finish.
#[derive(Clone, Debug)]
pub(super) struct Wait {
    pub(super) awaited: Awaited,
    /// The transfer's key, or the group's.
    pub(super) key: u64,
    pub(super) size: Option<u64>,
    pub(super) has_failed: bool,
}

/// A span that is open, a wait that failed, or a span that a panic ended.
#[derive(Clone, Debug)]
pub(super) struct Unfinished {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) thread: u32,
    pub(super) step: Option<u64>,
    /// The first part of its step's key.
    pub(super) session: Option<u64>,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) wait: Option<Wait>,
    /// It is a step that sampling left out.
    pub(super) is_left_out: bool,
}

/// How one process's recording ends.
#[derive(Default)]
pub(super) struct Ending {
    pub(super) open: Vec<Unfinished>,
    /// The latest few.
    pub(super) failed: Vec<Unfinished>,
    /// When its last successful transfer or collective began. It got over any failure before that.
    pub(super) recovered_ns: u64,
    pub(super) panics: Panics,
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) steps: StepCounter,
    pub(super) calls: Calls,
    pub(super) endings: FxHashMap<usize, Ending>,
    /// After a panic, any span can show that its thread went on.
    has_seen_panic: bool,
}

fn wait_of(span: &Span<'_>) -> Option<Wait> {
    let (name, has_failed) = (span.name().to_owned(), span.status() != Status::Open);
    if let Some(collective) = span.collective() {
        let awaited = Awaited::Collective { name, group: collective.group.to_owned(), seq: collective.seq };
        return Some(Wait { awaited, key: group_key(span, &collective), size: collective.size, has_failed });
    }
    let transfer = span.transfer()?;
    let awaited = Awaited::Transfer { tensor: name, from: transfer.from.to_owned() };
    Some(Wait { awaited, key: transfer_key(span, &transfer), size: None, has_failed })
}

impl Survey {
    #[inline(never)]
    fn look_closer(&mut self, span: &Span<'_>) {
        const MOST_FAILED: usize = 64;
        const MOST_OPEN: usize = 8192;
        let is_communication = matches!(span.kind(), EventKind::Transfer | EventKind::Collective);
        let (is_open, has_failed) = (span.status() == Status::Open, is_communication && span.failure().is_some());
        if span.kind() == EventKind::Step {
            self.steps.add_span(span);
        } else if let Some(collective) = span.collective() {
            self.calls.add(span, &collective, is_open || has_failed);
        }
        let describe = || Unfinished {
            name: span.name().to_owned(),
            role: Role::of(span),
            thread: span.thread().serial,
            step: span.step().map(|step| step.id),
            session: span.step().map(|step| step_key(span, &step).0),
            start_ns: span.start_ns(),
            end_ns: span.end_ns(),
            wait: wait_of(span),
            is_left_out: false,
        };
        let ending = self.endings.entry(span.process().index()).or_default();
        if span.has_panicked() {
            self.has_seen_panic = true;
            // A cancelled future was only dropped by the panic of another.
            if !span.is_cancelled() {
                ending.panics.add(span, describe());
            }
            // A wait that a panic elsewhere cut short says nothing about the other side.
            if span.attribute(key::FAILED).is_none() {
                return;
            }
        }
        if is_open && ending.open.len() < MOST_OPEN {
            ending.open.push(describe());
        } else if has_failed {
            if ending.failed.len() == MOST_FAILED {
                ending.failed.remove(0);
            }
            ending.failed.push(describe());
        } else if is_communication && !is_open {
            ending.recovered_ns = ending.recovered_ns.max(span.start_ns());
        } else if let Some(step) = span.step().filter(|_| !is_open && span.failure().is_none() && !span.is_cancelled())
        {
            ending.panics.add_good_step(step_key(span, &step).0, span.end_ns());
        }
    }

    #[inline(never)]
    fn see_after_panic(&mut self, span: &Span<'_>) {
        if let Some(ending) = self.endings.get_mut(&span.process().index()) {
            ending.panics.see(span);
        }
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        self.steps.merge(other.steps);
        self.calls.merge(other.calls);
        for (process, theirs) in other.endings {
            let ending = self.endings.entry(process).or_default();
            ending.open.extend(theirs.open);
            ending.failed.extend(theirs.failed);
            ending.recovered_ns = ending.recovered_ns.max(theirs.recovered_ns);
            ending.panics.merge(theirs.panics);
        }
        self
    }
}

impl Sink for Survey {
    #[inline(always)]
    fn span(&mut self, span: &Span<'_>) {
        self.steps.count(span, span.start_ns(), span.end_ns(), graph::weight(span));
        let is_special = matches!(span.kind(), EventKind::Step | EventKind::Transfer | EventKind::Collective);
        if self.has_seen_panic {
            self.see_after_panic(span);
        }
        if is_special || span.status() == Status::Open || span.has_panicked() {
            self.look_closer(span);
        }
    }

    #[inline]
    fn point(&mut self, point: &Point<'_>) {
        if matches!(point.kind(), EventKind::Sent | EventKind::Schedule | EventKind::Launch) {
            self.steps.count(point, point.time_ns(), point.time_ns(), size_of::<graph::Source>() as u64);
        }
    }
}
