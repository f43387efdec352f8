//! The spans of the examined steps in all processes, and the links between them.
//!
//! A *lane* is something that does one thing at a time: a thread, a device's stream, a task (a detached step with
//! its detached spans), or one span that went on beside its thread's other work. A lane is cut into *slices*, in
//! each of which one span is innermost, or none is.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use serde_json::Value as Json;
use steptrace_decode::index::{CallId, Cause, StepNumber};

use super::streams::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Work,
    /// Work of the category `Inner`, which is a part of the span around it.
    Inner,
    /// A call into a device's runtime.
    Launch,
    /// A device's copy or memset.
    Copy,
    Input,
    Wait,
    /// An op of the category `Communication`, which is none of the next three.
    Communication,
    Send,
    Transfer,
    Collective,
    Step,
}

impl Role {
    /// Whether another process is at its other end.
    pub(super) fn is_remote(self) -> bool {
        matches!(self, Self::Send | Self::Transfer | Self::Collective)
    }
}

/// Stands for no span, and no details.
pub(super) const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) step: Option<StepNumber>,
    /// A place in [`Graph::names`].
    pub(super) name: u32,
    /// A place in [`Process::details`].
    pub(super) details: u32,
    /// The span of its lane that ended last before it, within the same parent.
    pub(super) previous: u32,
    pub(super) role: Role,
    pub(super) is_detached: bool,
    /// It is a collective whose own transfers say more exactly what it waited for.
    pub(super) has_transfers: bool,
    pub(super) origin: Origin,
}

// Millions of them are most of the memory that `explain` takes.
const _: () = assert!(size_of::<Span>() == 40);

/// What a span is done for, where that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Any,
    /// It is inside a span of the category `Input`.
    Input,
    /// It is device work whose launch is not in the recording, so its step is not known.
    LostLaunch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaneId {
    pub(super) process: u32,
    pub(super) index: u32,
}

/// A moment on a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    pub(super) ns: u64,
    pub(super) lane: LaneId,
    pub(super) step: Option<StepNumber>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Link {
    ReadyAt(u64),
    Follows(Cause),
    Starts(Cause),
    /// When the other side of a transfer began.
    OtherSide {
        process: u32,
        thread: u32,
        ns: u64,
    },
    Calls(CallId),
    /// A place in [`Process::streams`].
    WaitsFor(u32),
    /// It waited for the work that ended then, on this lane of its process.
    After {
        lane: u32,
        ns: u64,
        is_inferred: bool,
    },
}

/// Where a span's links and fields are in its process.
pub(super) struct Details {
    pub(super) links: Range<u32>,
    pub(super) fields: Range<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LaneKind {
    Thread,
    Stream,
    /// These two branch off the thread with this lane.
    Task(u32),
    Beside(u32),
}

pub(super) struct Lane {
    pub(super) kind: LaneKind,
    /// The thread's serial, unless it is a stream.
    pub(super) thread: Option<u32>,
    pub(super) name: Option<Arc<str>>,
    /// By start, with parents first.
    pub(super) spans: Vec<Span>,
    /// The starts of the steps that it opens.
    steps: Vec<(u64, StepNumber)>,
    /// Each slice's start and span. It lasts until the next one starts.
    slice_starts: Vec<u64>,
    slice_spans: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slice<'a> {
    pub(super) lane: LaneId,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) span: Option<&'a Span>,
}

impl Lane {
    pub(super) fn new(kind: LaneKind, thread: Option<u32>, name: Option<Arc<str>>) -> Self {
        let (spans, slice_starts, slice_spans) = Default::default();
        Self { kind, thread, name, spans, steps: Vec::new(), slice_starts, slice_spans }
    }

    /// Orders the spans, and takes out those that did not block the lane: detached ones that do not nest, and
    /// transfers and collectives during which it did other work.
    fn order(&mut self) -> Vec<Span> {
        let depth = |span: &Span| match span.role {
            Role::Step => 0,
            Role::Collective => 2,
            Role::Transfer | Role::Send => 3,
            Role::Wait => 4,
            _ => 1,
        };
        // Children are decoded before their parents, which decides between equal times.
        self.spans.reverse();
        self.spans.sort_by_key(|span| (span.start_ns, Reverse(span.end_ns), depth(span)));
        if self.kind == LaneKind::Stream {
            self.line_up();
            return Vec::new();
        }
        let (mut open, mut is_beside) = (Vec::<usize>::new(), vec![false; self.spans.len()]);
        let is_thread = self.kind == LaneKind::Thread;
        for (at, span) in self.spans.iter().enumerate() {
            is_beside[at] = is_thread && span.is_detached && span.step.is_none() && !span.role.is_remote();
            while let Some(&top) = open.last().filter(|_| !is_beside[at]) {
                let outer = &self.spans[top];
                let (is_over, is_crossed) = (outer.end_ns <= span.start_ns, outer.end_ns < span.end_ns);
                let is_overlapped = outer.role.is_remote() && matches!(span.role, Role::Work | Role::Launch);
                if !is_over && (is_crossed || is_overlapped) && outer.is_detached && outer.role != Role::Step {
                    is_beside[top] = true;
                } else if !is_over {
                    is_beside[at] = is_crossed && span.is_detached && span.role != Role::Step;
                    break;
                }
                open.pop();
            }
            open.extend((!is_beside[at]).then_some(at));
        }
        let mut is_beside = is_beside.into_iter();
        self.spans.extract_if(.., |_| is_beside.next() == Some(true)).collect()
    }

    /// A stream runs its work in order, but the next piece can begin before one has ended. Only what it adds is its own.
    fn line_up(&mut self) {
        let mut reached_ns = 0;
        self.spans.retain_mut(|span| {
            (span.start_ns, reached_ns) = (span.start_ns.max(reached_ns), span.end_ns.max(reached_ns));
            span.start_ns < span.end_ns
        });
    }

    fn cut(&mut self, is_joined: impl Fn(&Span) -> bool) {
        let (mut starts, mut inner) = (vec![0], vec![NONE]);
        let mut mark = |ns: u64, span: u32| {
            if starts.last().is_some_and(|&last| last >= ns) {
                inner.pop();
            } else {
                starts.push(ns);
            }
            inner.push(span);
        };
        // Each open span, and the one that its slices count for.
        let mut open: Vec<(u32, u32)> = Vec::new();
        for at in 0..=self.spans.len() {
            let (next, mut previous) = (self.spans.get(at).copied(), NONE);
            let until_ns = next.map_or(u64::MAX, |span| span.start_ns);
            while let Some((top, _)) = open.pop_if(|top| self.spans[top.0 as usize].end_ns <= until_ns) {
                mark(self.spans[top as usize].end_ns, open.last().map_or(NONE, |outer| outer.1));
                previous = top;
            }
            let Some(span) = next else { break };
            let outer = open.last().map(|outer| &self.spans[outer.0 as usize]);
            if outer.is_some_and(|outer| outer.role == Role::Input || outer.origin == Origin::Input) {
                self.spans[at].origin = Origin::Input;
            }
            self.spans[at].previous = previous;
            self.steps.extend(span.step.filter(|_| span.role == Role::Step).map(|step| (span.start_ns, step)));
            let remote = open.last().map(|outer| outer.1).filter(|&outer| self.spans[outer as usize].role.is_remote());
            if let Some(outer) = remote.filter(|_| span.role == Role::Transfer && is_joined(&span)) {
                self.spans[outer as usize].has_transfers = true;
            }
            // A wait inside a transfer or a collective is a wait for that.
            let counts_for = remote.filter(|_| span.role == Role::Wait).unwrap_or(at as u32);
            open.push((at as u32, counts_for));
            mark(span.start_ns, counts_for);
        }
        starts.shrink_to_fit();
        inner.shrink_to_fit();
        self.spans.shrink_to_fit();
        (self.slice_starts, self.slice_spans) = (starts, inner);
    }

    pub(super) fn opens_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    pub(super) fn starting_at(&self, ns: u64) -> impl Iterator<Item = &Span> {
        let rest = &self.spans[self.spans.partition_point(|span| span.start_ns < ns)..];
        rest.iter().take_while(move |span| span.start_ns == ns)
    }
}

/// A warning, or a counter's value.
pub(super) struct Mark {
    pub(super) ns: u64,
    pub(super) name: u32,
    pub(super) severity: Option<String>,
    pub(super) value: Json,
}

/// The end of a span that can end a wait. They are ordered by the step, or `None` for any device work.
pub(super) type End = (Option<StepNumber>, u64, u32);

#[derive(Default)]
pub(super) struct Process {
    pub(super) lanes: Vec<Lane>,
    /// The lane of each thread, by its serial.
    pub(super) threads: FxHashMap<u32, u32>,
    pub(super) streams: Vec<Stream>,
    /// The end, the start and the lane of each span of the category `Backward`, until the process is finished.
    pub(super) backward: Vec<(u64, u64, u32)>,
    /// It records its calls into a device's runtime, so none that waits for the device is in no span.
    pub(super) has_runtime_calls: bool,
    pub(super) details: Vec<Details>,
    pub(super) links: Vec<Link>,
    pub(super) fields: Vec<(Arc<str>, Json)>,
    pub(super) marks: Vec<Mark>,
    /// Where each flow or launch starts.
    pub(super) causes: FxHashMap<Cause, Moment>,
    /// When each step first failed, and why.
    pub(super) failures: Vec<(StepNumber, u64, String)>,
    ends: OnceLock<Vec<End>>,
}

impl Process {
    /// Cuts the lanes, once all spans are in them.
    pub(super) fn finish(&mut self) {
        for index in 0..self.lanes.len() {
            for span in self.lanes[index].order() {
                let Lane { thread, name, .. } = &self.lanes[index];
                let lane = Lane::new(LaneKind::Beside(index as u32), *thread, name.clone());
                self.lanes.push(Lane { spans: vec![span], ..lane });
            }
        }
        let mut lanes = std::mem::take(&mut self.lanes);
        let is_joined = |span: &Span| self.links(span).iter().any(|link| matches!(link, Link::OtherSide { .. }));
        lanes.iter_mut().for_each(|lane| lane.cut(is_joined));
        self.lanes = lanes;
        self.link_to_streams();
        self.link_to_backward();
    }

    /// A framework can run the backward pass on threads of its own, while the op that asked for it blocks.
    fn link_to_backward(&mut self) {
        let mut ends = std::mem::take(&mut self.backward);
        ends.retain(|&(.., lane)| {
            self.lanes[lane as usize].kind == LaneKind::Thread && !self.lanes[lane as usize].opens_steps()
        });
        ends.sort_unstable();
        for index in (0..self.lanes.len()).filter(|_| !ends.is_empty()) {
            let lane = &self.lanes[index];
            let waited = |(times, &at): (&[u64], &u32)| {
                lane.spans.get(at as usize).filter(|span| span.role == Role::Work && lane.opens_steps())?;
                let &(ns, start_ns, other) = ends[..ends.partition_point(|end| end.0 <= times[1])].last()?;
                (start_ns >= times[0]).then_some((at, Link::After { lane: other, ns, is_inferred: true }))
            };
            let found: Vec<_> = lane.slice_starts.windows(2).zip(&lane.slice_spans).filter_map(waited).collect();
            found.chunk_by(|one, next| one.0 == next.0).for_each(|links| {
                self.add_links(index as u32, links[0].0 as usize, links.iter().map(|link| link.1).collect())
            });
        }
    }

    pub(super) fn add_links(&mut self, lane: u32, at: usize, links: Vec<Link>) {
        let span = &mut self.lanes[lane as usize].spans[at];
        if span.details == NONE {
            span.details = self.details.len() as u32;
            self.details.push(Details { links: 0..0, fields: 0..0 });
        }
        let (own, first) = (&mut self.details[span.details as usize].links, self.links.len() as u32);
        self.links.extend_from_within(own.start as usize..own.end as usize);
        self.links.extend(links);
        *own = first..self.links.len() as u32;
    }

    pub(super) fn links(&self, span: &Span) -> &[Link] {
        let details = self.details.get(span.details as usize);
        details.map_or(&[], |details| &self.links[details.links.start as usize..details.links.end as usize])
    }

    pub(super) fn fields(&self, span: &Span) -> &[(Arc<str>, Json)] {
        let details = self.details.get(span.details as usize);
        details.map_or(&[], |details| &self.fields[details.fields.start as usize..details.fields.end as usize])
    }

    /// The spans of `step` that end after the start of `during`, and no later than its end.
    pub(super) fn ends(&self, step: Option<StepNumber>, during: Range<u64>) -> &[End] {
        let ends = self.ends.get_or_init(|| {
            let mut ends = Vec::new();
            let is_unlinked = |lane: &Lane| lane.kind != LaneKind::Stream || !self.has_runtime_calls;
            for (index, lane) in (0..).zip(&self.lanes).filter(|(_, lane)| is_unlinked(lane)) {
                let is_beside = matches!(lane.kind, LaneKind::Beside(_));
                let can_end = |span: &&Span| is_beside || !matches!(span.role, Role::Wait | Role::Step);
                for span in lane.spans.iter().filter(can_end).filter(|span| span.start_ns < span.end_ns) {
                    ends.extend(span.step.map(|step| (Some(step), span.end_ns, index)));
                    let is_any_steps = lane.kind == LaneKind::Stream || is_beside && span.role.is_remote();
                    ends.extend(is_any_steps.then_some((None, span.end_ns, index)));
                }
            }
            ends.sort_unstable();
            ends
        });
        let after = |ns: u64| ends.partition_point(|end| (end.0, end.1) <= (step, ns));
        &ends[after(during.start)..after(during.end.max(during.start))]
    }
}

pub(super) struct Graph {
    /// In the order of the alphabet, so that their numbers can break ties.
    pub(super) names: Vec<Box<str>>,
    pub(super) processes: Vec<Process>,
    /// When each member arrived at each collective, in order.
    pub(super) arrivals: FxHashMap<CallId, Vec<Moment>>,
    /// Each step's own spans, by lane.
    openings: FxHashMap<StepNumber, Vec<(LaneId, Span)>>,
    /// The end of each examined step's window, in order.
    windows: Vec<(u64, u64, StepNumber)>,
    /// The times of which all spans are loaded, apart and in order.
    pub(super) loaded: Vec<Range<u64>>,
    /// By how much the aligned clocks of two hosts can differ.
    pub(super) clock_error_ns: u64,
}

impl Graph {
    pub(super) fn new(
        names: Vec<Box<str>>,
        mut processes: Vec<Process>,
        mut windows: Vec<(u64, u64, StepNumber)>,
    ) -> Self {
        let mut arrivals = FxHashMap::<_, Vec<_>>::default();
        let mut openings = FxHashMap::<_, Vec<_>>::default();
        for (number, process) in (0..).zip(&mut processes) {
            let mut causes = std::mem::take(&mut process.causes);
            for (index, lane) in (0..).zip(&process.lanes) {
                let id = LaneId { process: number, index };
                for span in &lane.spans {
                    if let Some(step) = span.step.filter(|_| span.role == Role::Step) {
                        openings.entry(step).or_default().push((id, *span));
                    }
                    let at = |ns| Moment { ns, lane: id, step: span.step };
                    for link in process.links(span) {
                        match *link {
                            Link::Calls(call) => arrivals.entry(call).or_default().push(at(span.start_ns)),
                            Link::Starts(cause) => drop(causes.insert(cause, at(span.end_ns))),
                            _ => {}
                        }
                    }
                }
            }
            process.causes = causes;
        }
        arrivals.values_mut().for_each(|all| all.sort_unstable());
        windows.sort_unstable();
        Self { names, processes, arrivals, openings, windows, loaded: Vec::new(), clock_error_ns: 0 }
    }

    pub(super) fn has_all_of(&self, during: &Range<u64>) -> bool {
        let next = self.loaded.get(self.loaded.partition_point(|loaded| loaded.end < during.end));
        next.is_some_and(|loaded| loaded.start <= during.start)
    }

    pub(super) fn name(&self, name: u32) -> &str {
        self.names.get(name as usize).map_or("", |name| name)
    }

    pub(super) fn process(&self, lane: LaneId) -> &Process {
        &self.processes[lane.process as usize]
    }

    pub(super) fn lane(&self, id: LaneId) -> &Lane {
        &self.process(id).lanes[id.index as usize]
    }

    pub(super) fn lanes(&self, process: u32) -> impl Iterator<Item = LaneId> + use<> {
        (0..self.processes[process as usize].lanes.len() as u32).map(move |index| LaneId { process, index })
    }

    pub(super) fn process_numbers(&self) -> Range<u32> {
        0..self.processes.len() as u32
    }

    pub(super) fn openings(&self, step: StepNumber) -> &[(LaneId, Span)] {
        self.openings.get(&step).map_or(&[], Vec::as_slice)
    }

    pub(super) fn openings_in(&self, step: StepNumber, process: u32) -> &[(LaneId, Span)] {
        let all = self.openings(step);
        let rest = &all[all.partition_point(|(lane, _)| lane.process < process)..];
        &rest[..rest.partition_point(|(lane, _)| lane.process == process)]
    }

    /// The slices of a lane that overlap `during`, whole.
    pub(super) fn slices(&self, id: LaneId, during: Range<u64>) -> impl Iterator<Item = Slice<'_>> {
        let lane = self.lane(id);
        let first = lane.slice_starts.partition_point(|&ns| ns <= during.start) - 1;
        let slice = move |at: usize| Slice {
            lane: id,
            start_ns: lane.slice_starts[at],
            end_ns: lane.slice_starts.get(at + 1).copied().unwrap_or(u64::MAX),
            span: lane.spans.get(lane.slice_spans[at] as usize),
        };
        (first..lane.slice_starts.len()).map(slice).take_while(move |slice| slice.start_ns < during.end)
    }

    /// What a lane was in just before `ns`, cut off there.
    pub(super) fn before(&self, lane: LaneId, ns: u64) -> Slice<'_> {
        let found = self.slices(lane, ns.saturating_sub(1)..ns).next();
        Slice { end_ns: ns, ..found.unwrap_or(Slice { lane, start_ns: 0, end_ns: ns, span: None }) }
    }

    /// The step that a slice counts for: its span's, the next on its lane, or else the one in whose window it ends.
    pub(super) fn step_of(&self, slice: &Slice<'_>) -> Option<StepNumber> {
        let steps = &self.lane(slice.lane).steps;
        let next = || steps.get(steps.partition_point(|step| step.0 < slice.end_ns)).map(|step| step.1);
        let is_after_first = steps.first().is_some_and(|first| first.0 < slice.end_ns);
        slice
            .span
            .and_then(|span| span.step)
            .or_else(|| next().filter(|_| is_after_first && self.has_all_of(&(slice.end_ns..slice.end_ns))))
            .or_else(|| {
                let &(_, start_ns, step) =
                    self.windows.get(self.windows.partition_point(|window| window.0 < slice.end_ns))?;
                (start_ns < slice.end_ns).then_some(step)
            })
    }
}
