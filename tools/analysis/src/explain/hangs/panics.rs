//! The panics that a process did not get over.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use steptrace_decode::index::Steps;
use steptrace_decode::{Span, Status};

use super::endings::{Ending, Occupation, Unfinished};
use super::job::Doing;
use crate::explain::StepName;
use crate::last_panic::{LastPanic, stayed_on_its_thread};

const MOST_KEPT: usize = 64;

/// The thread, unless that is unknown as for a future, and the step.
type Scope = (Option<u32>, Option<StepName>);

/// One process's panics.
#[derive(Default)]
pub(super) struct Panics {
    kept: BTreeMap<Scope, LastPanic<Unfinished>>,
    /// By session, when its last successful step ended.
    good_step_ns: FxHashMap<String, u64>,
    /// The last step that sampling left out and that a panic ended.
    pub(super) left_out: Option<Unfinished>,
}

impl Panics {
    pub(super) fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub(super) fn add(&mut self, span: &Span<'_>, described: Unfinished) {
        let thread = stayed_on_its_thread(span).then_some(described.thread);
        let panic = self.kept.entry((thread, described.step.clone())).or_default();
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
        let mut all: Vec<_> = self.kept.iter().map(|(scope, panic)| (panic.at_ns().unwrap_or(0), scope)).collect();
        all.sort_unstable();
        let is_overcome = |(at_ns, (_, step)): &&(u64, &Scope)| {
            step.as_ref().is_none_or(|step| self.went_well_since(step.session_name(), *at_ns))
        };
        let scope = all.iter().find(is_overcome).unwrap_or(&all[all.len() / 2]).1.clone();
        self.kept.remove(&scope);
    }

    /// Takes any span, which can show that its thread went on after a panic.
    pub(super) fn see(&mut self, span: &Span<'_>) {
        // The others do not come in the order of their thread.
        if !span.is_detached() && span.status() == Status::Complete {
            let thread = Some(span.thread_serial());
            let of_thread = self.kept.range_mut((thread, None)..).take_while(|(scope, _)| scope.0 == thread);
            of_thread.for_each(|(_, panic)| panic.see(span));
        }
    }

    pub(super) fn add_good_step(&mut self, session: &str, end_ns: u64) {
        match self.good_step_ns.get_mut(session) {
            Some(latest_ns) => *latest_ns = end_ns.max(*latest_ns),
            None => _ = self.good_step_ns.insert(session.to_owned(), end_ns),
        }
    }

    fn went_well_since(&self, session: &str, since_ns: u64) -> bool {
        self.good_step_ns.get(session).is_some_and(|&ns| ns >= since_ns)
    }
}

/// The first panic that failed its step or stopped its thread for good, and that no success followed.
/// Later ones tend to come from it.
pub(super) fn first_lasting<'a>(ending: &'a Ending, steps: &Steps, main_session: &str) -> Option<Doing<'a>> {
    let is_overcome = |span: &Unfinished| {
        ending.panics.went_well_since(span.step.as_ref().map_or(main_session, StepName::session_name), span.end_ns)
    };
    let lasting = |((thread, step), panic): (&Scope, &'a LastPanic<Unfinished>)| {
        let innermost = panic.spans().next_back()?;
        let is_its_step = |open: &Unfinished| open.occupation == Occupation::Step && open.step == *step;
        let is_later = |open: &Unfinished| Some(open.thread) == *thread && open.start_ns >= innermost.end_ns;
        let lasts = match innermost.step_number {
            Some(number) if steps.get(number).has_failed() => !is_overcome(innermost),
            _ if thread.is_none() || panic.went_on() || ending.open.iter().any(is_later) => false,
            // Later steps can overtake the one that lost its thread.
            _ => {
                ending.open.iter().any(is_its_step)
                    || !is_overcome(innermost) && ending.last_meeting.0 < innermost.end_ns
            }
        };
        lasts.then(|| Doing::new(innermost, panic.spans()))
    };
    let left_out = ending.panics.left_out.as_ref().filter(|step| !is_overcome(step));
    let left_out = left_out.map(|step| Doing::new(step, []));
    ending.panics.kept.iter().filter_map(lasting).chain(left_out).min_by_key(|panic| panic.innermost.end_ns)
}
