//! Which events a decoding passes on.

use steptrace_format::Category;
use steptrace_format::layout::BlockHeader;
use steptrace_format::layout::StepState;
use steptrace_format::record::{Records, kind};
use steptrace_format::syntax::glob_matches;

use crate::error::DamageLog;
use crate::event::Event;
use crate::process::Process;

/// One step. If its id repeats in a process, the latest occurrence there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepChoice {
    /// The step's id.
    pub id: u64,
    /// Only among the steps of this session.
    pub session: Option<String>,
    /// This occurrence, in place of the latest. See [`StepRef::serial`](crate::StepRef::serial).
    pub serial: Option<u64>,
}

impl StepChoice {
    /// The latest step with this id.
    pub fn new(id: u64) -> Self {
        Self { id, session: None, serial: None }
    }

    /// The serial of the chosen step in `process`, or 0 if it has none.
    fn serial_in(&self, process: &Process) -> u64 {
        let mut latest = 0;
        let mut see = |step: StepState| {
            let in_session = self.session.is_none() || self.session.as_deref() == process.names.text(step.session);
            if step.id == self.id && step.serial != StepState::BY_ID && in_session {
                latest = latest.max(step.serial);
            }
        };
        process.slots.iter().for_each(|slot| see(slot.saved.origin().step));
        let (mut buffer, mut ignored) = (Vec::new(), DamageLog::default());
        let segments = process.rings.iter().flat_map(|ring| &ring.segments);
        for segment in
            segments.filter(|segment| segment.outline.as_ref().is_none_or(|found| found.may_hold_step(self.id)))
        {
            process.store.read(segment, &mut buffer, &mut ignored, &mut |block| steps_in(block.words, &mut see));
        }
        latest
    }
}

/// Gives `see` each step that an event in `block` can belong to.
pub(crate) fn steps_in(block: &[u64], mut see: impl FnMut(StepState)) {
    see(BlockHeader::from_words(block).unwrap_or_default().step);
    for record in Records::new(block) {
        match record.head.kind() {
            kind::STEP => StepState::from_words(record.body).into_iter().for_each(&mut see),
            kind::LATE_END => steptrace_format::layout::Origin::from_words(record.body)
                .into_iter()
                .for_each(|origin| see(origin.step)),
            _ => {}
        }
    }
}

/// Conditions that an event must all meet. The default has none, and an empty list allows anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// Is in this step.
    pub step: Option<StepChoice>,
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
}

/// A selection, made ready for one process.
pub(crate) struct Matcher<'a> {
    selection: &'a Selection,
    pub(crate) allows_all: bool,
    share_ns: Option<std::ops::Range<u64>>,
    serial: u64,
    thread_ids: Vec<u32>,
}

impl<'a> Matcher<'a> {
    pub(crate) fn new(selection: &'a Selection, process: &Process) -> Self {
        let on_its_clock = |ns| if [0, u64::MAX].contains(&ns) { ns } else { process.correction.apply(ns) };
        Self {
            selection,
            share_ns: process.share_ns.as_ref().map(|share| on_its_clock(share.start)..on_its_clock(share.end)),
            allows_all: process.share_ns.is_none()
                && Selection { processes: Vec::new(), ..selection.clone() } == Selection::default(),
            serial: selection.step.as_ref().map_or(0, |step| step.serial.unwrap_or_else(|| step.serial_in(process))),
            thread_ids: selection.threads.iter().filter_map(|thread| thread.parse().ok()).collect(),
        }
    }

    #[inline(always)]
    pub(crate) fn allows(&self, event: &Event<'_>) -> bool {
        self.allows_all || self.matches(event)
    }

    #[inline(never)]
    fn matches(&self, event: &Event<'_>) -> bool {
        let Selection { step, from_ns, to_ns, threads, categories, names, min_duration_ns, .. } = self.selection;
        let any = |globs: &[String], text: &str| globs.iter().any(|glob| glob_matches(glob, text));
        let in_step = |step: &StepChoice| {
            event.step_state().id == step.id
                && event.step_state().serial != 0
                && [self.serial, StepState::BY_ID].contains(&event.step_state().serial)
        };
        step.as_ref().is_none_or(in_step)
            && self.share_ns.as_ref().is_none_or(|share| event.end_ns() >= share.start && event.start_ns() < share.end)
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
