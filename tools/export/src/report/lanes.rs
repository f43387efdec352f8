//! What each thread and stream did during the steps that are explained.
//!
//! A **lane** is one thread or one stream of a device. A step's time is cut into **slots**, each a few pixels wide. A
//! span whose own time fills a slot is kept, and the shorter ones only add to their slots, so memory is bounded.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use steptrace_analysis::explain::{Difference, Explanation, Finding, Part, StepExplanation, Verdict};
use steptrace_decode::{Batch, Category, EventKind, Flags, Run, Span, State};

const SLOTS: u64 = 300;
const MOST_PROCESSES: usize = 12;

/// The processes that get lanes and counters: the culprits, those on the paths, and then the first ones.
pub(super) fn processes(run: &Run, explanation: &Explanation) -> Vec<usize> {
    let culprits = explanation.findings.iter().filter_map(|finding| match finding {
        Finding::Slow(slowdown) => Some(slowdown.culprit.as_ref()?.index),
        Finding::Stall(_) => None,
    });
    let mut path_ns = BTreeMap::<usize, u128>::new();
    for part in explanation.steps.iter().flat_map(|step| &step.path) {
        *path_ns.entry(part.place.who.index).or_default() += u128::from(part.duration_ns());
    }
    let mut on_paths: Vec<usize> = path_ns.keys().copied().collect();
    on_paths.sort_by_key(|process| Reverse(path_ns[process]));
    let mut shown = Vec::new();
    for process in culprits.chain(on_paths).chain(0..run.processes().len()) {
        shown.extend((shown.len() < MOST_PROCESSES && !shown.contains(&process)).then_some(process));
    }
    shown
}

/// The time that is drawn for a step. If what delayed it most came before it, that is taken in.
pub(super) fn window_ns(step: &StepExplanation) -> Range<u64> {
    let is_before = |found: &&Difference| {
        let inside_ns: u64 = step.path.iter().filter(|part| part.place == found.place).map(Part::duration_ns).sum();
        step.verdict == Verdict::Slow && inside_ns < found.added_ns / 2
    };
    let before_ns = step.differences.first().filter(is_before).map_or(0, |found| found.duration_ns);
    step.during_ns.start.saturating_sub(before_ns.saturating_add(before_ns / 20))..step.during_ns.end
}

pub(super) fn slot_ns(window_ns: &Range<u64>) -> u64 {
    (window_ns.end - window_ns.start).div_ceil(SLOTS).max(1)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Track {
    Thread(u32),
    Stream(String),
}

/// A process, and a thread or stream of it.
pub(super) type LaneKey = (usize, Track);

/// It sorts longest first, so that a span is drawn over the one around it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeptSpan {
    pub duration_ns: Reverse<u64>,
    pub start_ns: u64,
    pub name: String,
    pub kind: EventKind,
    pub category: Category,
    /// The step that it is in, if that is not the one that is explained.
    pub other_step: Option<String>,
    /// Little else is drawn over it, so its name can be read.
    pub is_mostly_own: bool,
}

#[derive(Default)]
pub(super) struct Lane {
    pub name: String,
    pub spans: Vec<KeptSpan>,
    /// The time of the shorter spans, by slot.
    pub short_ns: BTreeMap<u64, u64>,
    /// All the spans' own time, to choose lanes by.
    pub busy_ns: u64,
}

impl Lane {
    /// Spans that do not nest can overlap without limit.
    fn keep_longest(&mut self) {
        self.spans.sort_unstable();
        self.spans.truncate(SLOTS as usize);
    }
}

pub(super) type StepLanes = BTreeMap<LaneKey, Lane>;

pub(super) struct Lanes<'a> {
    run: &'a Run,
    processes: &'a [usize],
    steps: Vec<(&'a StepExplanation, Range<u64>, StepLanes)>,
}

impl<'a> Lanes<'a> {
    pub fn new(run: &'a Run, steps: &'a [StepExplanation], processes: &'a [usize]) -> Self {
        Self { run, processes, steps: steps.iter().map(|step| (step, window_ns(step), StepLanes::new())).collect() }
    }

    pub fn add(&mut self, batch: &Batch<'_>) {
        if !self.processes.contains(&batch.process().index()) {
            return;
        }
        let (starts, ends, flags) = (batch.start_ns(), batch.end_ns(), batch.flags());
        // An open span ends with its process's last event, which in a hang was long ago.
        let is_alive = matches!(batch.process().description().state, State::Running | State::Copied);
        let goes_on = |at: usize| is_alive && flags[at].contains(Flags::OPEN);
        let first_ns = starts.iter().copied().fold(u64::MAX, u64::min);
        let last_ns = if (0..batch.len()).any(goes_on) { u64::MAX } else { ends.iter().copied().fold(0, u64::max) };
        for (step, window_ns, lanes) in &mut self.steps {
            let Range { start, end } = *window_ns;
            if first_ns >= end || last_ns <= start || start == end {
                continue;
            }
            for at in (0..batch.len()).filter(|&at| starts[at] < end && (ends[at] > start || goes_on(at))) {
                let Some(span) = batch.span(at).filter(|span| span.kind() != EventKind::Step) else { continue };
                let more_ns = if goes_on(at) { end.saturating_sub(ends[at]) } else { 0 };
                add_span(self.run, (step, window_ns), lanes, &span, more_ns);
            }
        }
    }

    /// For each step, its lanes.
    pub fn merge(sinks: Vec<Self>) -> Vec<StepLanes> {
        let mut merged: Vec<StepLanes> = Vec::new();
        for sink in sinks {
            merged.resize_with(sink.steps.len(), StepLanes::new);
            for (all, (.., lanes)) in merged.iter_mut().zip(sink.steps) {
                for (key, lane) in lanes {
                    let whole = all.entry(key).or_default();
                    (whole.name, whole.busy_ns) =
                        (lane.name.max(whole.name.clone()), whole.busy_ns.saturating_add(lane.busy_ns));
                    lane.short_ns.into_iter().for_each(|(slot, ns)| *whole.short_ns.entry(slot).or_default() += ns);
                    whole.spans.extend(lane.spans);
                    whole.keep_longest();
                }
            }
        }
        merged
    }
}

/// An open span is taken to last `more_ns` beyond its last event.
fn add_span(
    run: &Run,
    (step, window_ns): (&StepExplanation, &Range<u64>),
    lanes: &mut StepLanes,
    span: &Span<'_>,
    more_ns: u64,
) {
    let is_device_work = span.kind() == EventKind::DeviceWork;
    let other_step =
        || run.steps().of(span).filter(|&number| number != step.number).map(|number| run.steps().get(number));
    // Such a span does not occupy its thread, and a server has hundreds at once.
    if span.is_detached() && !is_device_work && other_step().is_some() {
        return;
    }
    let stream =
        || span.device().to_owned() + &span.stream().map_or_else(String::new, |stream| format!(" stream {stream}"));
    let track = if is_device_work { Track::Stream(stream()) } else { Track::Thread(span.thread_serial()) };
    let lane = lanes.entry((span.process().index(), track)).or_default();
    // A thread can change its name. The greatest is taken, whichever comes first.
    if !is_device_work && span.thread().name > &*lane.name {
        lane.name = span.thread().name.to_owned();
    }
    let (start_ns, end_ns) = (span.start_ns().max(window_ns.start), (span.end_ns() + more_ns).min(window_ns.end));
    let (duration_ns, slot_ns) = (span.duration_ns() + more_ns, slot_ns(window_ns));
    let self_ns = if span.flags().contains(Flags::OPEN) { duration_ns } else { span.self_ns() };
    let own_ns = self_ns.min(end_ns - start_ns);
    lane.busy_ns = lane.busy_ns.saturating_add(own_ns);
    if own_ns < slot_ns {
        return *lane.short_ns.entry((end_ns - 1 - window_ns.start) / slot_ns).or_default() += own_ns;
    }
    lane.spans.push(KeptSpan {
        duration_ns: Reverse(duration_ns),
        start_ns: span.start_ns(),
        name: span.name().to_owned(),
        kind: span.kind(),
        category: span.category(),
        other_step: other_step().map(|other| match &other.session.name {
            Some(session) => format!("step {} of {session}", other.id),
            None => format!("step {}", other.id),
        }),
        is_mostly_own: self_ns > duration_ns / 10 * 9,
    });
    if lane.spans.len() > 2 * SLOTS as usize {
        lane.keep_longest();
    }
}
