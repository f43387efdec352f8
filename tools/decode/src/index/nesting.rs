//! What is inside what, for spans whose times the caller gave.
//!
//! A span that the recorder timed is *measured*, and its thread's stack says what it is inside. The order in
//! which spans with *given* times were recorded says nothing, so each is inside the innermost span that
//! contains it: another with given times of its thread and step, or a measured one that was open when it
//! was recorded. That span is its *container*, and loses its time.

use rustc_hash::FxHashMap;
use steptrace_format::attribute::Attributes;
use steptrace_format::layout::{Origin, SpanRef};
use steptrace_format::record::{Head, Records, kind};
use steptrace_format::{EventKind, key};

use crate::batch::{Batch, Flags};
use crate::event::{Span, SpanId};
use crate::packed::{Record, Sorter, Table};
use crate::process::Process;
use crate::record;
use crate::run::Run;

record! {
    /// A span that can have or be a container. Containers sort before what they contain.
    struct Interval {
        thread,
        step_serial,
        step_id,
        start_ns,
        /// The complement of the end.
        before_end,
        is_given,
        /// Of equal spans, the one that was ended last is the outer one.
        before_last,
        ring,
        position,
        /// Its duration, less that of the measured spans that were inside it on the stack.
        self_ns,
    }
}

record! {
    /// A span that has a container, or whose self time is not as recorded. No span is at position 0.
    struct Nested { ring, position, self_ns, container_ring, container_position }
}

impl Record for Interval {}
impl Record for Nested {}

/// What containment changes in one process.
#[derive(Debug, Default)]
pub(super) struct Nesting(Table<Nested>);

/// A container whose contents are still coming.
struct Open {
    interval: Interval,
    nested: Nested,
    /// Spans with given times can overlap each other, and the time up to here has been taken already.
    taken_until_ns: u64,
}

fn can_nest(kind: EventKind, flags: Flags) -> bool {
    matches!(kind, EventKind::Region | EventKind::Activity | EventKind::Annotation | EventKind::Step)
        && !flags.intersects(Flags::DETACHED | Flags::POINT | Flags::START_CLIPPED)
}

fn is_given(kind: EventKind, flags: Flags) -> bool {
    flags.contains(Flags::GIVEN_TIMES) && can_nest(kind, flags)
}

/// Whether a block has a record that can give times to a span that nests.
pub(crate) fn gives_times_that_nest(process: &Process, block: &[u64]) -> bool {
    Records::new(block).any(|record| {
        let (site, attributes) = match (record.head.kind(), record.head.subject()) {
            (kind::BEGIN, site) => (Some(site), Some(record.body)),
            (kind::AMEND, 0) => (None, record.body.get(SpanRef::WORDS..)),
            (kind::AMEND, _) => (None, Some(record.body)),
            (kind::LATE_END, _) => (
                Origin::from_words(record.body).map(|origin| Head(origin.head).subject()),
                record.body.get(Origin::WORDS..),
            ),
            _ => return false,
        };
        Attributes(attributes.unwrap_or(&[])).any(|attribute| matches!(attribute.key, key::START | key::END))
            && site.is_none_or(|site| can_nest(process.names.site(site).kind, Flags::empty()))
    })
}

/// The spans with given times, and the measured ones that were open around them.
fn intervals(run: &Run, process: &Process) -> Sorter<Interval> {
    /// What was recorded inside a span that has not ended yet.
    #[derive(Default)]
    struct Inside {
        measured_ns: u64,
        has_given: bool,
    }
    let (mut intervals, mut open, mut before_last) =
        (Sorter::default(), FxHashMap::<SpanId, Inside>::default(), u64::MAX);
    run.scan_as_recorded(process, |batch| {
        for span in batch.events().filter_map(|event| event.as_span()) {
            let inside = open.remove(&span.id()).unwrap_or_default();
            if !can_nest(span.kind(), span.flags()) {
                continue;
            }
            let has_given = inside.has_given || span.has_given_times();
            if let Some(parent) = span.parent().map(|parent| open.entry(parent).or_default()) {
                let measured_ns = if span.has_given_times() { inside.measured_ns } else { span.duration_ns() };
                parent.measured_ns = parent.measured_ns.saturating_add(measured_ns);
                parent.has_given |= has_given;
            }
            if has_given {
                let ((first_ns, last_ns), step) = (span.recorded_ns(), span.step_state());
                let was_then = first_ns <= span.end_ns() && span.start_ns() <= last_ns;
                before_last -= 1;
                intervals.push(Interval {
                    thread: span.thread_serial().into(),
                    step_serial: step.serial,
                    step_id: step.id,
                    start_ns: span.start_ns(),
                    before_end: !span.end_ns(),
                    is_given: span.has_given_times().into(),
                    before_last,
                    ring: span.id().ring.into(),
                    position: span.id().position,
                    self_ns: span.duration_ns().saturating_sub(if was_then { inside.measured_ns } else { 0 }),
                });
            }
        }
    });
    intervals
}

impl Nesting {
    fn find(run: &Run, process: &Process) -> Self {
        let (mut changed, mut stack) = (Sorter::default(), Vec::<Open>::new());
        let mut close = |Open { interval, nested, taken_until_ns }: Open| {
            let is_given = interval.is_given != 0;
            if taken_until_ns != 0
                || is_given
                    && (nested.container_position != 0 || nested.self_ns != !interval.before_end - interval.start_ns)
            {
                changed.push(nested);
            }
        };
        for interval in intervals(run, process).sorted() {
            let Interval { thread, step_serial, step_id, start_ns, before_end, ring, position, self_ns, .. } = interval;
            let contains = |outer: &Interval| {
                (outer.thread, outer.step_serial, outer.step_id) == (thread, step_serial, step_id)
                    && outer.before_end <= before_end
            };
            while let Some(open) = stack.pop_if(|open| !contains(&open.interval)) {
                close(open);
            }
            let mut nested = Nested { ring, position, self_ns, ..Nested::default() };
            if let Some(container) = stack.last_mut().filter(|_| interval.is_given != 0) {
                (nested.container_ring, nested.container_position) = (container.nested.ring, container.nested.position);
                // Its measured contents are already out of a measured container's time.
                let counted_ns = if container.interval.is_given == 0 { !before_end - start_ns - self_ns } else { 0 };
                let taken_ns =
                    (!before_end).saturating_sub(start_ns.max(container.taken_until_ns)).saturating_sub(counted_ns);
                container.nested.self_ns = container.nested.self_ns.saturating_sub(taken_ns);
                container.taken_until_ns = container.taken_until_ns.max(!before_end);
            }
            stack.push(Open { interval, nested, taken_until_ns: 0 });
        }
        stack.into_iter().for_each(close);
        Self(changed.sorted().collect())
    }

    fn get(&self, id: SpanId) -> Option<Nested> {
        let key = (id.ring.into(), id.position);
        self.0
            .last_before(|nested| (nested.ring, nested.position) <= key)
            .filter(|nested| (nested.ring, nested.position) == key)
    }
}

/// Corrects the self times. A process without given times is not read for it.
pub(super) fn apply(run: &Run, batch: &mut Batch<'_>) {
    let process = batch.process();
    if !batch.follows_given_times() {
        return;
    }
    let nesting = process.answers.nesting.get_or_init(|| Nesting::find(run, process));
    for at in 0..batch.len() {
        let span = batch.span(at).filter(|span| can_nest(span.kind(), span.flags()));
        if let Some(nested) = span.and_then(|span| nesting.get(span.id())) {
            batch.set_self_ns(at, nested.self_ns);
        }
    }
}

impl Run {
    /// The span that this one is directly inside: by containment if it has given times, and otherwise its parent.
    pub fn container_of(&self, span: &Span<'_>) -> Option<SpanId> {
        if !is_given(span.kind(), span.flags()) {
            return span.parent();
        }
        let nested = span.process().answers.nesting.get()?.get(span.id())?;
        (nested.container_position != 0)
            .then_some(SpanId { ring: nested.container_ring as u32, position: nested.container_position })
    }
}
