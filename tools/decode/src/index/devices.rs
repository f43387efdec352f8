//! Device work: its launch, its step and its clock.
//!
//! Work is *reported* some time after it ran, from any thread. It belongs to the last launch with its
//! correlation id before that. All that ties a device's own clock to the host's is that work cannot start
//! before its launch, so each such clock is shifted as little as makes that true.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_format::EventKind;
use steptrace_format::layout::StepState;

use crate::batch::Batch;
use crate::event::Event;
use crate::packed::{Record, Sorter, Table};
use crate::process::Process;
use crate::record;
use crate::run::Run;

/// Another thread's clock can be read this much earlier than its cause.
const JITTER_NS: u64 = 100_000;
/// A tail's round passes so many of the latest launches on to the next.
const MOST_CARRIED_LAUNCHES: usize = 1 << 15;

/// The launch of some device work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// When.
    pub at_ns: u64,
    /// The serial of its thread.
    pub thread: u32,
    /// The id that the work has too.
    pub correlation: u64,
    /// The innermost annotation that was open.
    pub annotation: Option<Annotation<'a>>,
}

/// The op that a launch was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Annotation<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its op type, or nothing.
    pub op_type: &'a str,
    /// The names of all the open annotations, joined with `::`.
    pub tag: &'a str,
}

/// Names a link within a process. The event at its start and those at its ends all give the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// From a `schedule!`, or the end of a span, to what follows it.
    Flow {
        /// Its place in [`Run::processes`].
        process: usize,
        /// The flow's id.
        id: u64,
    },
    /// From a `launch!` to its device work.
    Launch {
        /// Its place in [`Run::processes`].
        process: usize,
        /// The id of both, which can be used again.
        correlation: u64,
        /// The time of the launch.
        at_ns: u64,
    },
}

record! {
    /// The texts are places in [`Devices::texts`], and `annotation` is the number of a span.
    struct PackedLaunch { correlation, recorded_ns, given_later_ns, thread, id, serial, session, level, annotation, tag }
}

record! {
    struct PackedAnnotation { span, name, op_type }
}

record! {
    /// Work on a clock of its own.
    struct Work { clock, correlation, reported_ns, start_ns }
}

impl Record for PackedLaunch {}
impl Record for PackedAnnotation {}

impl PackedLaunch {
    fn at_ns(&self) -> u64 {
        self.recorded_ns.wrapping_add(self.given_later_ns)
    }
}

/// One process's launches and device clocks.
#[derive(Debug, Default)]
pub(super) struct Devices {
    launches: Table<PackedLaunch>,
    annotations: Table<PackedAnnotation>,
    /// The first is empty, and stands for none.
    texts: Vec<Arc<str>>,
    /// What is added to the times of each clock.
    shifts_ns: FxHashMap<Arc<str>, i128>,
}

/// What a tail's earlier rounds have found of a process's devices. The launches lack their annotations.
#[derive(Debug, Default)]
pub(crate) struct Carried {
    launches: Vec<PackedLaunch>,
    shifts_ns: FxHashMap<Arc<str>, i128>,
}

impl Carried {
    /// What the round after this one starts with.
    pub(crate) fn after(run: &Run, process: &Process) -> Self {
        if !process.may_have(EventKind::Launch) && !process.may_have(EventKind::DeviceWork) {
            return Self::default();
        }
        let devices = process.answers.devices.get_or_init(|| Devices::find(run, process));
        let bare = |launch| PackedLaunch { annotation: 0, tag: 0, ..launch };
        let mut launches: Vec<_> = devices.launches.iter().map(bare).collect();
        if launches.len() > MOST_CARRIED_LAUNCHES {
            launches.select_nth_unstable_by_key(MOST_CARRIED_LAUNCHES, |launch| !launch.recorded_ns);
            launches.truncate(MOST_CARRIED_LAUNCHES);
        }
        Self { launches, shifts_ns: devices.shifts_ns.clone() }
    }
}

impl Devices {
    fn find(run: &Run, process: &Process) -> Self {
        let (mut devices, mut places) = (Self::default(), FxHashMap::<Arc<str>, u64>::default());
        let mut place = |text: &str| {
            places.get(text).copied().unwrap_or_else(|| {
                let (text, place) = (Arc::<str>::from(text), devices.texts.len() as u64);
                devices.texts.push(Arc::clone(&text));
                *places.entry(text).or_insert(place)
            })
        };
        place("");
        let (mut launches, mut annotations, mut works) = (Sorter::default(), Sorter::default(), Table::default());
        let (mut awaited, mut firsts_ns) = (FxHashSet::default(), FxHashMap::default());
        process.answers.carried.launches.iter().for_each(|&launch| launches.push(launch));
        run.scan_as_recorded(process, |batch| {
            for event in batch.events() {
                let recorded_ns = || event.recorded_ns().0;
                match (event.kind(), event.as_span()) {
                    (EventKind::Launch, _) => {
                        let Some(correlation) = event.correlation() else { continue };
                        let (step, annotation) = (event.step_state(), event.annotation());
                        awaited.extend(annotation.map(|(span, _)| span));
                        launches.push(PackedLaunch {
                            correlation,
                            recorded_ns: recorded_ns(),
                            given_later_ns: event.start_ns().wrapping_sub(recorded_ns()),
                            thread: event.thread_serial().into(),
                            id: step.id,
                            serial: step.serial,
                            session: step.session.into(),
                            level: step.level.into(),
                            annotation: annotation.map_or(0, |(span, _)| span.number()),
                            tag: annotation.map_or(0, |(_, tag)| place(tag)),
                        });
                    }
                    (EventKind::Annotation, Some(span)) if awaited.remove(&span.id()) => {
                        let (name, op_type) = (place(span.name()), place(span.op_type().unwrap_or("")));
                        annotations.push(PackedAnnotation { span: span.id().number(), name, op_type });
                    }
                    (EventKind::DeviceWork, Some(span)) => {
                        let Some(clock) = span.clock_domain().map(&mut place) else { continue };
                        let (start_ns, reported_ns) = (span.start_ns(), recorded_ns());
                        let first_ns = firsts_ns.entry(clock).or_insert(start_ns);
                        *first_ns = start_ns.min(*first_ns);
                        if let Some(correlation) = span.correlation() {
                            works.push(Work { clock, correlation, reported_ns, start_ns });
                        }
                    }
                    _ => {}
                }
            }
        });
        (devices.launches, devices.annotations) = (launches.sorted().collect(), annotations.sorted().collect());
        let mut least_ns = FxHashMap::<u64, Option<i128>>::default();
        for work in works.drain() {
            let needed = |launch: PackedLaunch| i128::from(launch.at_ns()) - i128::from(work.start_ns);
            let least_ns = least_ns.entry(work.clock).or_default();
            *least_ns = devices.launch(work.correlation, work.reported_ns).map(needed).max(*least_ns);
        }
        devices.shifts_ns.clone_from(&process.answers.carried.shifts_ns);
        for (clock, first_ns) in firsts_ns {
            let to_start_ns = i128::from(process.started_ns()) - i128::from(first_ns);
            let name = Arc::clone(&devices.texts[clock as usize]);
            let shift_ns = least_ns.get(&clock).copied().flatten().max(devices.shifts_ns.get(&name).copied());
            devices.shifts_ns.insert(name, shift_ns.unwrap_or(to_start_ns));
        }
        devices
    }

    /// The launch, and its place in the table.
    fn numbered_launch(&self, correlation: u64, reported_ns: u64) -> Option<(PackedLaunch, usize)> {
        let next = self
            .launches
            .partition_point(|launch| (launch.correlation, launch.recorded_ns) <= (correlation, reported_ns));
        let first = next.saturating_sub(1);
        self.launches.range(first..next + 1).zip(first..).find(|(launch, _)| {
            launch.correlation == correlation && launch.recorded_ns <= reported_ns.saturating_add(JITTER_NS)
        })
    }

    fn launch(&self, correlation: u64, reported_ns: u64) -> Option<PackedLaunch> {
        self.numbered_launch(correlation, reported_ns).map(|(launch, _)| launch)
    }
}

/// A scan has built the table before it passes on any device work.
fn packed_launch<'a>(work: &Event<'a>) -> Option<(&'a Devices, PackedLaunch)> {
    let devices = work.process().answers.devices.get().filter(|_| work.kind() == EventKind::DeviceWork)?;
    Some((devices, devices.launch(work.correlation()?, work.recorded_ns().0)?))
}

pub(super) fn launched_ns(work: &Event<'_>) -> Option<u64> {
    packed_launch(work).map(|(_, launch)| launch.at_ns())
}

/// Gives device work the step of its launch, and the host's times.
pub(super) fn apply(run: &Run, batch: &mut Batch<'_>) {
    let process = batch.process();
    // With no early end, this becomes vector instructions.
    if !batch.kinds().iter().fold(false, |found, &kind| found | (kind == EventKind::DeviceWork)) {
        return;
    }
    let devices = process.answers.devices.get_or_init(|| Devices::find(run, process));
    for at in 0..batch.len() {
        let Some(work) = batch.span(at).filter(|span| span.kind() == EventKind::DeviceWork) else { continue };
        let step = packed_launch(&work).map(|(_, PackedLaunch { id, serial, session, level, .. })| StepState {
            id,
            serial,
            session: session as u32,
            level: level as u32,
        });
        let step = step.filter(|step| step != work.step_state());
        if let Some(shift_ns) = work.clock_domain().and_then(|clock| devices.shifts_ns.get(clock)) {
            let shifted = |ns: u64| (i128::from(ns) + shift_ns).clamp(0, i64::MAX.into()) as u64;
            batch.set_times(at, shifted(work.start_ns()), shifted(work.end_ns()));
        }
        step.into_iter().for_each(|step| batch.set_step(at, step));
    }
}

impl Run {
    /// The launch of device work, if that is in the recording.
    pub fn launch_of<'a>(&self, work: &Event<'a>) -> Option<Launch<'a>> {
        let (devices, launch) = packed_launch(work)?;
        let annotation = (launch.annotation != 0).then(|| {
            let found = devices.annotations.last_before(|found| found.span <= launch.annotation);
            let found = found.filter(|found| found.span == launch.annotation).unwrap_or_default();
            let [name, op_type, tag] = [found.name, found.op_type, launch.tag].map(|at| &*devices.texts[at as usize]);
            Annotation { name, op_type, tag }
        });
        Some(Launch {
            at_ns: launch.at_ns(),
            thread: launch.thread as u32,
            correlation: launch.correlation,
            annotation,
        })
    }

    /// The number of a launch, given that or its device work. A process's launches count up from 0.
    pub fn launch_number(&self, event: &Event<'_>) -> Option<usize> {
        let correlation =
            event.correlation().filter(|_| matches!(event.kind(), EventKind::Launch | EventKind::DeviceWork))?;
        let devices = event.process().answers.devices.get_or_init(|| Devices::find(self, event.process()));
        devices.numbered_launch(correlation, event.recorded_ns().0).map(|(_, number)| number)
    }

    /// The links that end at an event: the flows that it follows, and the launch of device work.
    pub fn caused_by(&self, event: &Event<'_>) -> impl Iterator<Item = Cause> {
        let process = event.process().index();
        let launch = packed_launch(event).map(|(_, launch)| (launch.correlation, launch.at_ns()));
        causes(process, event.flows_in(), launch)
    }

    /// The links that start at an event: its flows, and itself if it is a launch.
    pub fn causes(&self, event: &Event<'_>) -> impl Iterator<Item = Cause> {
        let correlation = (event.kind() == EventKind::Launch).then(|| event.correlation()).flatten();
        causes(event.process().index(), event.flows_out(), correlation.map(|id| (id, event.start_ns())))
    }
}

fn causes(process: usize, flows: impl Iterator<Item = u64>, launch: Option<(u64, u64)>) -> impl Iterator<Item = Cause> {
    let launch = launch.map(|(correlation, at_ns)| Cause::Launch { process, correlation, at_ns });
    flows.map(move |id| Cause::Flow { process, id }).chain(launch)
}
