//! Which events a decoding passes on.

use steptrace_format::Category;
use steptrace_format::syntax::glob_matches;

use crate::condition::Condition;
use crate::event::Event;
use crate::index::StepNumber;
use crate::process::Process;

/// One step. If its id repeats, the latest. See [`Steps::chosen`](crate::index::Steps::chosen).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepChoice {
    /// The step's id.
    pub id: u64,
    /// The name of its session. Without that, it is the main one of those that have the id.
    pub session: Option<String>,
    /// The step with this occurrence, in place of the latest. See [`StepRef::serial`](crate::StepRef::serial).
    pub serial: Option<u64>,
}

impl StepChoice {
    /// The latest step with this id.
    pub fn new(id: u64) -> Self {
        Self { id, session: None, serial: None }
    }
}

/// Conditions that an event must all meet. The default has none, and an empty list allows anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// Is in this step.
    pub step: Option<StepChoice>,
    /// Is in a step of a session with this name. The empty name stands for the session without one.
    pub session: Option<String>,
    /// Is in one of these steps of [`Run::steps`](crate::Run::steps). An archive is read only where they are.
    pub steps: Vec<StepNumber>,
    /// Ends at or after this Unix time.
    pub from_ns: Option<u64>,
    /// Starts at or before this Unix time.
    pub to_ns: Option<u64>,
    /// Is in one of these processes, by index. Others are not read.
    pub processes: Vec<usize>,
    /// Is on a thread whose name matches one of these globs, or whose OS id is one of them.
    pub threads: Vec<String>,
    /// Has one of these categories.
    pub categories: Vec<Category>,
    /// Has a name or an op type that matches one of these globs.
    pub names: Vec<String>,
    /// Lasts at least this long, which no point does.
    pub min_duration_ns: u64,
    /// Meets all of these, each by a field of its own or else of its step. Reading the steps' fields takes a pass.
    pub conditions: Vec<Condition>,
}

/// A selection, made ready for one process. What it says of steps and fields is for the index to apply.
pub(crate) struct Matcher<'a> {
    selection: &'a Selection,
    pub(crate) allows_all: bool,
    share_ns: Option<std::ops::Range<u64>>,
    thread_ids: Vec<u32>,
}

impl<'a> Matcher<'a> {
    pub(crate) fn new(selection: &'a Selection, process: &Process) -> Self {
        let Selection { from_ns, to_ns, threads, categories, names, min_duration_ns, .. } = selection;
        let on_its_clock = |ns| if [0, u64::MAX].contains(&ns) { ns } else { process.correction.apply(ns) };
        Self {
            selection,
            share_ns: process.share_ns.as_ref().map(|share| on_its_clock(share.start)..on_its_clock(share.end)),
            allows_all: process.share_ns.is_none()
                && (from_ns, to_ns, min_duration_ns) == (&None, &None, &0)
                && threads.len() + categories.len() + names.len() == 0,
            thread_ids: selection.threads.iter().filter_map(|thread| thread.parse().ok()).collect(),
        }
    }

    #[inline(always)]
    pub(crate) fn allows(&self, event: &Event<'_>) -> bool {
        self.allows_all || self.matches(event)
    }

    #[inline(never)]
    fn matches(&self, event: &Event<'_>) -> bool {
        let Selection { from_ns, to_ns, threads, categories, names, min_duration_ns, .. } = self.selection;
        let any = |globs: &[String], text: &str| globs.iter().any(|glob| glob_matches(glob, text));
        self.share_ns.as_ref().is_none_or(|share| event.end_ns() >= share.start && event.start_ns() < share.end)
            && from_ns.is_none_or(|from_ns| event.end_ns() >= from_ns)
            && to_ns.is_none_or(|to_ns| event.start_ns() <= to_ns)
            && event.end_ns() - event.start_ns() >= *min_duration_ns
            && (categories.is_empty() || categories.contains(&event.category()))
            && (threads.is_empty()
                || self.thread_ids.contains(&event.thread_state().os_id)
                || any(threads, event.thread().name))
            && (names.is_empty()
                || any(names, event.name())
                || event.op_type().is_some_and(|op_type| any(names, op_type)))
    }
}
