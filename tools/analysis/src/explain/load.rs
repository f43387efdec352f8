//! The pass that makes a [`Graph`] of the examined steps, and of all else that ran in their windows.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value as Json;
use steptrace_decode::batch::{Batch, BatchSink, Flags, Split};
use steptrace_decode::index::{Cause, StepNumber};
use steptrace_decode::{Category, Context, Event, EventKind, Run, Selection, Status, Thread, key};

use super::graph::{Details, Graph, Lane, LaneId, LaneKind, Link, Mark, Moment, NONE, Origin, Process, Role, Span};
use super::streams::Stream;
use super::timing::Timed;
use crate::device::Use;
use crate::{Result, json};

/// So many fields of short spans, and counters' values, are kept in all.
const MOST_VALUES: usize = 500_000;
/// So many spans of no examined step are kept in all. Beyond that, only long ones are.
const MOST_OTHERS: usize = 1_500_000;

/// What to load.
pub(super) struct Wanted<'a> {
    /// With none, the whole run is loaded if `is_whole`.
    pub(super) steps: &'a [&'a Timed],
    pub(super) is_whole: bool,
    /// Shorter ops are left out.
    pub(super) shortest_ns: u64,
    /// A span this long is kept with its fields, whatever else there is.
    pub(super) long_ns: u64,
}

struct Plan<'a> {
    run: &'a Run,
    wanted: &'a Wanted<'a>,
    steps: FxHashSet<StepNumber>,
    /// Apart, and in order.
    windows: Vec<Range<u64>>,
    /// The number of each row's name.
    names: Vec<u32>,
}

impl Plan<'_> {
    fn overlaps(&self, start_ns: u64, end_ns: u64) -> bool {
        let next = self.windows.get(self.windows.partition_point(|window| window.end < start_ns));
        next.is_some_and(|window| window.start <= end_ns)
    }
}

/// Whether the run is small enough to be loaded whole.
pub(super) fn fits_whole(run: &Run) -> bool {
    let processes = &run.steps().report().processes;
    processes.iter().all(|process| process.events.decoded < (MOST_OTHERS / processes.len()) as u64)
}

pub(super) fn load(run: &Run, selection: &Selection, context: &Context, wanted: &Wanted<'_>) -> Result<Graph> {
    let name_of = |row: &steptrace_decode::batch::Row| row.name.clone().unwrap_or_else(|| "(other names)".into());
    let mut texts: Vec<Box<str>> = run.rows().map(|(_, row)| name_of(row)).collect();
    texts.sort_unstable();
    texts.dedup();
    let mut names = Vec::new();
    for (id, row) in run.rows() {
        names.resize(names.len().max(id.index() + 1), NONE);
        names[id.index()] = texts.binary_search(&name_of(row)).map_or(NONE, |at| at as u32);
    }
    // A step of another session shows what is usual only if it is whole, and a batch ends just after its requests.
    let margin_ns = |step: &Timed| if run.steps().sessions().len() > 1 { step.window_ns() as u64 / 10 } else { 0 };
    let widened = |step: &&Timed| {
        step.window.start.saturating_sub(margin_ns(step))..step.window.end.saturating_add(margin_ns(step))
    };
    let mut windows: Vec<_> = wanted.steps.iter().map(widened).collect();
    windows.extend(wanted.is_whole.then_some(0..u64::MAX));
    windows.sort_unstable_by_key(|window| window.start);
    windows.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        kept.end = if touches { kept.end.max(next.end) } else { kept.end };
        touches
    });
    let plan = Plan { run, wanted, steps: wanted.steps.iter().map(|step| step.number).collect(), windows, names };
    let new_loader = || Loader { plan: &plan, done: Vec::new(), current: Draft::default() };
    let (loaders, _) = context.scan_parallel(run, selection, Split::Processes, new_loader)?;
    let mut processes: Vec<_> = run.processes().iter().map(|_| Process::default()).collect();
    loaders.into_iter().flat_map(|loader| loader.done).for_each(|(index, process)| processes[index] = process);
    let windows = wanted.steps.iter().map(|step| (step.window.end, step.window.start, step.number)).collect();
    let mut graph = Graph::new(texts, processes, windows);
    graph.loaded = plan.windows;
    let errors = run.processes().iter().filter_map(|process| process.correction().uncertainty_ns);
    graph.clock_error_ns = errors.max().unwrap_or(0).saturating_mul(2);
    Ok(graph)
}

struct Loader<'a> {
    plan: &'a Plan<'a>,
    done: Vec<(usize, Process)>,
    current: Draft,
}

impl BatchSink for Loader<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        let (plan, starts, ends) = (self.plan, batch.start_ns(), batch.end_ns());
        plan.run.steps().split(batch, |events, thread, step| {
            let is_examined = step.is_some_and(|step| plan.steps.contains(&step));
            let first_ns = starts[events.clone()].iter().copied().min().unwrap_or(0);
            if is_examined || plan.overlaps(first_ns, ends[events.clone()].iter().copied().max().unwrap_or(0)) {
                let lane = self.current.thread_lane(thread);
                for at in events.filter(|&at| is_examined || plan.overlaps(starts[at], ends[at])) {
                    self.current.add(plan, &batch.event(at), lane, step, is_examined);
                }
            }
        });
    }

    fn leave_process(&mut self, process: &steptrace_decode::Process) {
        let mut done = std::mem::take(&mut self.current).process;
        done.finish();
        self.done.push((process.index(), done));
    }
}

/// A process while it is read.
#[derive(Default)]
struct Draft {
    process: Process,
    /// The place of each in the process's.
    streams: FxHashMap<(Arc<str>, Option<String>), u32>,
    /// The lane of each detached step, or `None` for a step that is not.
    tasks: FxHashMap<StepNumber, Option<u32>>,
    texts: FxHashSet<Arc<str>>,
    values: usize,
    others: usize,
}

fn role_of(event: &Event<'_>) -> Role {
    match (event.kind(), event.category()) {
        (EventKind::Step, _) => Role::Step,
        (EventKind::Transfer, _) => Role::Transfer,
        (EventKind::Sending, _) => Role::Send,
        (EventKind::Collective, _) => Role::Collective,
        (EventKind::DeviceWork, category) => match Use::of(category) {
            Some(Use::Compute) => Role::Work,
            Some(Use::Communication) => Role::Collective,
            Some(Use::Memcpy | Use::Memset) => Role::Copy,
            None => Role::Wait,
        },
        (_, Category::Launch) => Role::Launch,
        (_, Category::Input) => Role::Input,
        (_, Category::Wait) => Role::Wait,
        (_, Category::Communication) => Role::Communication,
        (_, Category::Inner) => Role::Inner,
        _ => Role::Work,
    }
}

impl Draft {
    fn text(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(Arc::clone(&text));
            text
        })
    }

    fn new_lane(&mut self, lane: Lane) -> u32 {
        self.process.lanes.push(lane);
        self.process.lanes.len() as u32 - 1
    }

    fn thread_lane(&mut self, thread: Thread<'_>) -> u32 {
        let lane = self.process.threads.get(&thread.serial).copied().unwrap_or_else(|| {
            let lane = self.new_lane(Lane::new(LaneKind::Thread, Some(thread.serial), None));
            *self.process.threads.entry(thread.serial).or_insert(lane)
        });
        if self.process.lanes[lane as usize].name.as_deref().unwrap_or("") != thread.name {
            self.process.lanes[lane as usize].name = Some(self.text(thread.name));
        }
        lane
    }

    /// The place of the stream that a span ran on or waited for.
    fn stream(&mut self, span: &steptrace_decode::Span<'_>) -> usize {
        let key = (self.text(span.device()), span.stream().map(|stream| stream.to_string()));
        let all = &mut self.process.streams;
        *self.streams.entry(key).or_insert_with_key(|(device, name)| {
            all.push(Stream { device: Arc::clone(device), name: name.clone(), lane: None, waits_ns: Vec::new() });
            all.len() as u32 - 1
        }) as usize
    }

    fn stream_lane(&mut self, span: &steptrace_decode::Span<'_>) -> u32 {
        let at = self.stream(span);
        self.process.streams[at].lane.unwrap_or_else(|| {
            let Stream { device, name, .. } = &self.process.streams[at];
            let name =
                name.as_ref().map_or_else(|| Arc::clone(device), |name| format!("{device} stream {name}").into());
            let lane = self.new_lane(Lane::new(LaneKind::Stream, None, Some(name)));
            *self.process.streams[at].lane.insert(lane)
        })
    }

    fn task_lane(&mut self, run: &Run, process: usize, step: StepNumber, thread_lane: u32) -> Option<u32> {
        self.tasks.get(&step).copied().unwrap_or_else(|| {
            let is_task = run.steps().get(step).timed().any(|part| part.process == process && part.is_detached);
            let Lane { thread, name, .. } = &self.process.lanes[thread_lane as usize];
            let lane = is_task.then(|| Lane::new(LaneKind::Task(thread_lane), *thread, name.clone()));
            let lane = lane.map(|lane| self.new_lane(lane));
            *self.tasks.entry(step).or_insert(lane)
        })
    }

    fn add(&mut self, plan: &Plan<'_>, event: &Event<'_>, lane: u32, step: Option<StepNumber>, is_examined: bool) {
        let name = plan.names.get(event.row().index()).copied().unwrap_or(NONE);
        let has_room = |used: usize, most: usize| used < most / plan.run.processes().len();
        let Some(span) = event.as_span() else {
            let lane = LaneId { process: event.process().index() as u32, index: lane };
            if plan.wanted.shortest_ns == 0 {
                let moment = Moment { ns: event.start_ns(), lane, step };
                self.process.causes.extend(plan.run.causes(event).map(|cause| (cause, moment)));
            }
            return if has_room(self.values, MOST_VALUES) || event.kind() == EventKind::Instant {
                self.add_mark(event, name)
            };
        };
        let (role, is_long) = (role_of(event), span.duration_ns() >= plan.wanted.long_ns);
        let is_too_short = matches!(role, Role::Work | Role::Inner | Role::Launch | Role::Copy)
            && span.duration_ns() < plan.wanted.shortest_ns;
        self.process.has_runtime_calls |= role == Role::Launch;
        self.others += usize::from(!is_examined);
        let is_wanted = is_examined || is_long || has_room(self.others, MOST_OTHERS);
        if is_too_short || !is_wanted || span.status() == Status::StartClipped {
            return;
        }
        if (role, event.kind()) == (Role::Wait, EventKind::DeviceWork) {
            let at = self.stream(&span);
            return self.process.streams[at].waits_ns.push(span.start_ns());
        }
        let is_detached = span.is_detached() || role.is_remote();
        let lane = match step {
            _ if event.kind() == EventKind::DeviceWork => self.stream_lane(&span),
            Some(step) if is_detached => self.task_lane(plan.run, event.process().index(), step, lane).unwrap_or(lane),
            _ => lane,
        };
        if event.category() == Category::Backward {
            self.process.backward.push((span.end_ns(), span.start_ns(), lane));
        }
        let (first_link, first_field) = (self.process.links.len() as u32, self.process.fields.len() as u32);
        if !event.is_bare() || role.is_remote() || role == Role::Wait {
            self.add_links(plan.run, &span, role);
        }
        if event.flags().contains(Flags::HAS_FIELDS) && (is_long || has_room(self.values, MOST_VALUES)) {
            for (name, value) in event.fields() {
                let name = self.text(name);
                self.process.fields.push((name, json::value(value)));
                self.values += 1;
            }
        }
        if let Some((step, reason)) = step.filter(|_| role == Role::Step).and_then(|step| Some((step, span.failure()?)))
        {
            self.process.failures.push((step, span.end_ns(), reason.to_owned()));
        }
        let Process { links, fields, details: all, lanes, .. } = &mut self.process;
        let found = Details { links: first_link..links.len() as u32, fields: first_field..fields.len() as u32 };
        let details = if found.links.is_empty() && found.fields.is_empty() { NONE } else { all.len() as u32 };
        all.extend((details != NONE).then_some(found));
        let (start_ns, end_ns) = (span.start_ns(), span.end_ns());
        let lacks_launch = event.kind() == EventKind::DeviceWork
            && event.process().may_have(EventKind::Launch)
            && event.correlation().is_some()
            && !links[first_link as usize..].iter().any(|link| matches!(link, Link::Follows(Cause::Launch { .. })));
        let span = Span {
            start_ns,
            end_ns,
            step,
            name,
            details,
            previous: NONE,
            role,
            is_detached,
            has_transfers: false,
            origin: if lacks_launch { Origin::LostLaunch } else { Origin::Any },
        };
        lanes[lane as usize].spans.push(span);
    }

    fn add_links(&mut self, run: &Run, span: &steptrace_decode::Span<'_>, role: Role) {
        let awaited = (role == Role::Wait && span.attribute(key::DEVICE).is_some()).then(|| self.stream(span));
        let links = &mut self.process.links;
        links.extend(awaited.map(|at| Link::WaitsFor(at as u32)));
        if role == Role::Collective {
            links.extend(run.links().call_of(span).map(|call| Link::Calls(call.id)));
        } else if let Some(link) = role.is_remote().then(|| run.links().transfer_of(span)).flatten() {
            let other = if role == Role::Send { link.receive } else { link.send };
            links.push(Link::OtherSide { process: other.process as u32, thread: other.thread, ns: other.start_ns });
        }
        links.extend(span.scheduled_ns().map(Link::ReadyAt));
        links.extend(run.caused_by(span).map(Link::Follows).chain(run.causes(span).map(Link::Starts)));
    }

    fn add_mark(&mut self, event: &Event<'_>, name: u32) {
        let warning = || {
            let severity = event.field("severity")?.as_str().filter(|text| matches!(*text, "WARN" | "ERROR"))?;
            Some((Some(severity.to_owned()), event.field("message").map_or(Json::Null, json::value)))
        };
        let found = match event.kind() {
            EventKind::Counter => event.as_point().and_then(|point| Some((None, json::value(point.value()?)))),
            EventKind::Instant if self.process.marks.len() < 2 * MOST_VALUES => warning(),
            _ => None,
        };
        if let Some((severity, value)) = found {
            self.process.marks.push(Mark { ns: event.start_ns(), name, severity, value });
            self.values += 1;
        }
    }
}
