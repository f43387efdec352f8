//! The panics that a job did not get over.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use steptrace_decode::{Report, Run, State};

use super::graph::Role;
use super::model::Doing;
use super::survey::{Ending, Unfinished};
use crate::analysis::last_panic::LastPanic;

pub(super) struct Panic<'a> {
    /// It ends at the panic.
    pub(super) innermost: &'a Unfinished,
    pub(super) doing: Doing,
}

/// What is left of a thread's last panic, if its process has finished no step that began after it.
fn unrecovered<'a>(panic: &'a LastPanic<Unfinished>, ending: &Ending, main_session: u64) -> Option<Panic<'a>> {
    let good_ns = ending.good_step_ns.get(&main_session).copied().unwrap_or(0);
    // Later steps can overtake the one that lost its thread.
    let holds_up_its_step = |span: &Unfinished| {
        (ending.open.iter())
            .any(|open| open.role == Role::Step && (open.session, open.step) == (span.session, span.step))
    };
    let spans: Vec<_> = panic.spans().filter(|span| span.end_ns > good_ns || holds_up_its_step(span)).collect();
    let innermost = *spans.last()?;
    let stack = spans.iter().filter(|span| span.role != Role::Step).map(|span| span.name.clone()).collect();
    let doing = Doing { stack, step: innermost.step, duration_ns: innermost.end_ns - innermost.start_ns };
    Some(Panic { innermost, doing })
}

/// By process, the first of its lasting panics, since others often follow from that. A live process
/// gets `patience_ns` to go on.
pub(super) fn lasting<'a>(
    run: &Run,
    report: &Report,
    endings: &'a FxHashMap<usize, Ending>,
    main_session: u64,
    patience_ns: u64,
) -> BTreeMap<usize, Panic<'a>> {
    let first = |(&process, ending): (&usize, &'a Ending)| {
        let panics = ending.panics.values().filter_map(|panic| unrecovered(panic, ending, main_session));
        let first = panics.min_by_key(|panic| panic.innermost.end_ns)?;
        let is_gone = matches!(run.processes()[process].description().state, State::Died | State::Exited);
        let since_ns = report.processes.get(process)?.last_ns.saturating_sub(first.innermost.end_ns);
        (is_gone || since_ns > patience_ns).then_some((process, first))
    };
    endings.iter().filter_map(first).collect()
}
