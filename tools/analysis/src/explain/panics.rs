//! The panics that a process did not get over.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use steptrace_decode::{Report, Run, Span, State, Status};

use super::graph::Role;
use super::model::Doing;
use super::steps::{StepKey, Steps};
use super::survey::{Ending, Unfinished};
use crate::last_panic::{LastPanic, stayed_on_its_thread};

const MOST_KEPT: usize = 64;

/// The thread, unless that is unknown as for a future, and the step.
type Scope = (Option<u32>, Option<StepKey>);

/// One process's panics.
#[derive(Default)]
pub(super) struct Panics {
    kept: BTreeMap<Scope, LastPanic<Unfinished>>,
    /// By session, when its last successful step ended.
    good_step_ns: FxHashMap<u64, u64>,
    /// The last step that sampling left out and that a panic ended.
    pub(super) left_out: Option<Unfinished>,
}

impl Panics {
    pub(super) fn add(&mut self, span: &Span<'_>, described: Unfinished) {
        let thread = stayed_on_its_thread(span).then_some(described.thread);
        let panic = self.kept.entry((thread, described.session.zip(described.step))).or_default();
        // Detached spans form no stack, so the first to end stands for all.
        if thread.is_none() && panic.at_ns().is_some_and(|at_ns| at_ns > span.end_ns()) {
            *panic = LastPanic::default();
        }
        if thread.is_some() || panic.at_ns().is_none() {
            panic.add(span, described);
        }
        if self.kept.len() > MOST_KEPT {
            self.forget_one();
        }
    }

    /// Forgets one that was overcome, or else one that is neither among the first nor the last.
    fn forget_one(&mut self) {
        let mut all: Vec<_> = self.kept.iter().map(|(&scope, panic)| (panic.at_ns(), scope)).collect();
        all.sort_unstable();
        let is_overcome = |(at_ns, (_, step)): &&(Option<u64>, Scope)| {
            step.is_none_or(|(session, _)| self.good_step_ns.get(&session).copied() > *at_ns)
        };
        let (_, scope) = *all.iter().find(is_overcome).unwrap_or(&all[all.len() / 2]);
        self.kept.remove(&scope);
    }

    /// Takes a span that comes after some panic.
    pub(super) fn see(&mut self, span: &Span<'_>) {
        // These can reach any of the decoding's sinks, so they would count only by chance.
        if span.is_detached() || span.status() != Status::Complete {
            return;
        }
        let thread = Some(span.thread().serial);
        let of_thread = self.kept.range_mut((thread, None)..).take_while(|(scope, _)| scope.0 == thread);
        of_thread.for_each(|(_, panic)| panic.see(span));
    }

    pub(super) fn add_good_step(&mut self, session: u64, end_ns: u64) {
        let latest_ns = self.good_step_ns.entry(session).or_default();
        *latest_ns = end_ns.max(*latest_ns);
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (scope, theirs) in other.kept {
            let ours = self.kept.entry(scope).or_default();
            if ours.at_ns().is_none() || (theirs.at_ns() < ours.at_ns()) == scope.0.is_none() {
                *ours = theirs;
            }
        }
        other.good_step_ns.into_iter().for_each(|(session, ns)| self.add_good_step(session, ns));
    }
}

pub(super) struct Panic<'a> {
    /// It ends at the panic.
    pub(super) innermost: &'a Unfinished,
    pub(super) doing: Doing,
}

/// The first panic that failed its step or stopped its thread for good, and that no success followed.
/// Later ones tend to come from it.
fn first_lasting<'a>(ending: &'a Ending, steps: &Steps) -> Option<Panic<'a>> {
    let lasting = |(&(thread, step), panic): (&Scope, &'a LastPanic<Unfinished>)| {
        let (innermost, session) = (panic.spans().next_back()?, step.map_or(steps.main_session, |step| step.0));
        let is_overcome = ending.panics.good_step_ns.get(&session).is_some_and(|&ns| ns >= innermost.end_ns);
        let is_its_step = |open: &Unfinished| open.role == Role::Step && open.session.zip(open.step) == step;
        let is_later = |open: &Unfinished| Some(open.thread) == thread && open.start_ns >= innermost.end_ns;
        let lasts = match step {
            Some(step) if steps.has_failed(step) => !is_overcome,
            _ if thread.is_none() || panic.went_on() || ending.open.iter().any(is_later) => false,
            // Later steps can overtake the one that lost its thread.
            _ => ending.open.iter().any(is_its_step) || !is_overcome && ending.recovered_ns < innermost.end_ns,
        };
        let stack = panic.spans().filter(|span| span.role != Role::Step).map(|span| span.name.clone()).collect();
        let doing = Doing {
            stack,
            step: innermost.step,
            duration_ns: innermost.end_ns - innermost.start_ns,
            is_left_out: false,
        };
        lasts.then_some(Panic { innermost, doing })
    };
    let left_out = ending.panics.left_out.as_ref().filter(|step| {
        step.session.and_then(|session| ending.panics.good_step_ns.get(&session)).is_none_or(|&ns| ns < step.end_ns)
    });
    let left_out = left_out.map(|step| {
        let doing =
            Doing { stack: Vec::new(), step: step.step, duration_ns: step.end_ns - step.start_ns, is_left_out: true };
        Panic { innermost: step, doing }
    });
    ending.panics.kept.iter().filter_map(lasting).chain(left_out).min_by_key(|panic| panic.innermost.end_ns)
}

/// By process, its first lasting panic. A live process gets `patience_ns` to go on.
pub(super) fn lasting<'a>(
    (run, report): (&Run, &Report),
    endings: &'a FxHashMap<usize, Ending>,
    steps: &Steps,
    patience_ns: u64,
) -> BTreeMap<usize, Panic<'a>> {
    let first = |(&process, ending): (&usize, &'a Ending)| {
        let first = first_lasting(ending, steps)?;
        let is_gone = matches!(run.processes()[process].description().state, State::Died | State::Exited);
        let since_ns = report.processes.get(process)?.last_ns.saturating_sub(first.innermost.end_ns);
        (is_gone || since_ns > patience_ns).then_some((process, first))
    };
    endings.iter().filter_map(first).collect()
}
