//! The traces of PyTorch's profiler, which its library Kineto writes. A file is one process, and the devices that it used.

mod collectives;

use std::borrow::Cow;
use std::ops::Range;

use steptrace_format::attribute::Raw;
use steptrace_format::{Category, EventKind, key};

use self::collectives::Collectives;
use super::Reader;
use super::event::Event;
use super::fields::{add_field, add_value};
use super::general::profiler_step;
use super::threads::{Threads, number};
use crate::error::Result;
use crate::timeline::{HostCall, Identity, Item, Launches, OPEN, Role, StepTie, Target, Timeline, Work, device_name};

/// What an event stands for, by its `cat`. The names with capitals are those before PyTorch 1.13.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Operator,
    Annotation,
    Frame,
    RuntimeCall,
    Device(Category),
    Sync,
    Allocation,
    /// It repeats what others say, or is about the profiler.
    Redundant,
    Other,
}

impl Class {
    fn of(event: &Event<'_>) -> Self {
        match (event.category.bare(), event.phase.bare()) {
            (b"ac2g" | b"async_gpu" | b"async_cpu_to_gpu" | b"async" | b"fwdbwd" | b"forward_backward", _) => {
                Self::Redundant
            }
            (b"gpu_user_annotation" | b"Trace" | b"overhead", _) => Self::Redundant,
            (b"cpu_op" | b"Operator", b"X") => Self::Operator,
            (b"user_annotation", b"X") => Self::Annotation,
            (b"python_function", b"X") => Self::Frame,
            (b"Runtime", b"X") => Self::RuntimeCall,
            (name, b"X") if name.ends_with(b"_runtime") || name.ends_with(b"_driver") => Self::RuntimeCall,
            (b"kernel" | b"Kernel", b"X") => Self::Device(Category::Kernel),
            (b"gpu_memcpy" | b"Memcpy", b"X") => Self::Device(Category::Memcpy),
            (b"gpu_memset" | b"Memset", b"X") => Self::Device(Category::Memory),
            (b"cuda_sync", b"X") => Self::Sync,
            (_, b"i") if event.name.bare() == b"[memory]" => Self::Allocation,
            (b"", b"i") if event.member("s").bare() == b"g" => Self::Redundant,
            _ => Self::Other,
        }
    }
}

/// Whether only Kineto writes such an event. Tools that rewrite a trace can move its header to the end.
pub(super) fn is_signature(event: &Event<'_>) -> bool {
    match event.category.bare() {
        b"cpu_op" | b"user_annotation" | b"python_function" | b"cuda_runtime" | b"cuda_driver" => true,
        b"gpu_memcpy" | b"gpu_memset" | b"cpu_instant_event" | b"ac2g" => true,
        b"kernel" | b"Kernel" | b"Operator" | b"Runtime" => {
            ["External id", "external id"].iter().any(|key| !event.argument(key).is_absent())
                || event.category.bare() == b"kernel" && !event.argument("correlation").is_absent()
        }
        _ => false,
    }
}

/// Whether an argument only numbers events for the profiler, or has become one of our own attributes.
fn is_bookkeeping(name: &[u8]) -> bool {
    matches!(
        name,
        b"External id"
            | b"external id"
            | b"Ev Idx"
            | b"Record function id"
            | b"Sequence number"
            | b"Fwd thread id"
            | b"Python id"
            | b"Python parent id"
            | b"Python module id"
            | b"Trace name"
            | b"Trace iteration"
            | b"cbid"
            | b"cid"
            | b"queued"
            | b"context"
            | b"correlation"
            | b"device"
            | b"stream"
            | b"bytes"
    )
}

fn add_fields(timeline: &mut Timeline, event: &Event<'_>) {
    let kept = event.arguments.iter().filter(|(name, _)| !is_bookkeeping(name));
    kept.for_each(|&(name, value)| add_field(timeline, name, value));
}

/// The frame `<built-in method get of dict object at 0x7f03>` is the same for every object, and in every rank.
fn without_address(name: Cow<'_, str>) -> Cow<'_, str> {
    match name.strip_suffix('>').and_then(|name| name.rsplit_once(" at 0x")) {
        Some((start, _)) => format!("{start}>").into(),
        None => name,
    }
}

fn category_of_span(name: &str, class: Class) -> Category {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match class {
        _ if starts(&["enumerate(DataLoader)", "enumerate(DataPipe)"]) => Category::Input,
        _ if starts(&["Optimizer."]) => Category::Optimization,
        _ if starts(&["autograd::engine::evaluate_function"]) => Category::Backward,
        _ if starts(&["c10d::", "record_param_comms"]) => Category::Communication,
        Class::Operator => Category::Compute,
        _ => Category::User,
    }
}

fn category_of_runtime_call(name: &str) -> Category {
    if name.contains("Synchronize") || name.contains("Memcpy") && !name.contains("Async") {
        Category::Wait
    } else if ["Malloc", "Free", "Alloc"].iter().any(|word| name.contains(word)) {
        Category::Memory
    } else {
        Category::Launch
    }
}

/// A stream's number. Kineto writes -1 for none, with or without its sign.
fn stream(event: &Event<'_>, key: &str) -> Option<u32> {
    event.argument(key).uint().and_then(|number| u32::try_from(number).ok()).filter(|&number| number != u32::MAX)
}

fn device(event: &Event<'_>) -> u32 {
    event.argument("device").uint().or(event.pid.uint()).unwrap_or(0) as u32
}

#[derive(Default)]
pub(super) struct Kineto {
    /// That of the first operator or runtime call.
    pid: Option<Box<[u8]>>,
    launches: Launches,
    collectives: Collectives,
    /// When the latest operator or launch began.
    last_work_ns: Option<i64>,
    /// Places in the timeline's table.
    steps: Vec<usize>,
    /// The latest device, and its name.
    device: Option<(u32, String)>,
}

impl Kineto {
    pub(super) fn event(&mut self, reader: &mut Reader<'_>, event: &Event<'_>) -> Result<()> {
        let class = match Class::of(event) {
            Class::Redundant => return Ok(()),
            Class::Other => return reader.event(event),
            Class::Allocation => return Self::allocation(reader, event),
            class => class,
        };
        let ns = reader.times_ns(event)?;
        if let Class::Device(_) | Class::Sync | Class::RuntimeCall = class
            && (ns.start == 0 && ns.end == 0 || ns.end == OPEN)
        {
            reader.count("kernels and launches that the profiler could not time are left out");
            return Ok(());
        }
        let item = match class {
            Class::Device(category) => self.device_work(reader, event, category, ns)?,
            Class::Sync if event.name.bare() == b"Stream Wait Event" => {
                self.device_work(reader, event, Category::Wait, ns)?
            }
            Class::Sync => {
                self.host_wait(event);
                return Ok(());
            }
            Class::RuntimeCall => self.runtime_call(reader, event, ns)?,
            _ => self.host_span(reader, event, class, ns)?,
        };
        add_fields(reader.timeline, event);
        reader.timeline.push(&item)
    }

    fn note_work(&mut self, event: &Event<'_>, at_ns: i64) {
        self.pid.get_or_insert_with(|| event.pid.bare().into());
        self.last_work_ns = self.last_work_ns.max(Some(at_ns));
    }

    fn host_span(&mut self, reader: &mut Reader<'_>, event: &Event<'_>, class: Class, ns: Range<i64>) -> Result<Item> {
        let (track, name) = (reader.track_of(event)?, event.name.text());
        let name = if class == Class::Frame { without_address(name) } else { name };
        let (timeline, category) = (&mut *reader.timeline, category_of_span(&name, class));
        let kind = if class == Class::Operator && category == Category::Compute {
            EventKind::Activity
        } else {
            EventKind::Region
        };
        let mut item = timeline.item(track, kind, category, &name, ns);
        if class == Class::Frame {
            item.role = Role::Frame;
        } else if let Some(id) = profiler_step(&name) {
            self.steps.push(timeline.steps.len());
            timeline.make_step(&mut item, id, 0);
        } else {
            self.collectives.host_span(timeline, event, &name, &mut item);
            self.note_work(event, item.start_ns);
        }
        Ok(item)
    }

    fn runtime_call(&mut self, reader: &mut Reader<'_>, event: &Event<'_>, ns: Range<i64>) -> Result<Item> {
        let (track, name, at_ns) = (reader.track_of(event)?, event.name.text(), ns.start);
        let mut item = reader.timeline.item(track, EventKind::Region, category_of_runtime_call(&name), &name, ns);
        if let Some(correlation) = event.argument("correlation").uint() {
            item.role = if name.contains("StreamSynchronize") {
                Role::StreamWait(correlation)
            } else {
                Role::RuntimeCall(correlation)
            };
            if ["Launch", "Memcpy", "Memset", "WaitEvent"].iter().any(|word| name.contains(word)) {
                self.launches.calls.push(HostCall { correlation, at_ns, track });
                self.note_work(event, at_ns);
            }
        }
        Ok(item)
    }

    fn device_work(
        &mut self,
        reader: &mut Reader<'_>,
        event: &Event<'_>,
        category: Category,
        ns: Range<i64>,
    ) -> Result<Item> {
        let (timeline, name) = (&mut *reader.timeline, event.name.text());
        let track = reader.threads.track(timeline, b"", Threads::DEVICES)?;
        let mut item = Item { step: StepTie::None, ..timeline.item(track, EventKind::DeviceWork, category, &name, ns) };
        let target = Target { device: device(event), stream: stream(event, "stream").or(number(event.tid.bare())) };
        let correlation = event.argument("correlation").uint();
        if let Some(correlation) = correlation {
            timeline.add(key::CORRELATION, Raw::Uint(correlation));
            let is_copy = category == Category::Memcpy;
            let blocks_host = is_copy && name.ends_with("-> Pageable)");
            self.launches.works.push(Work { correlation, target, is_on_device: true, is_copy, blocks_host });
        }
        self.device.take_if(|(known, _)| *known != target.device);
        timeline
            .add_text(key::DEVICE, &self.device.get_or_insert_with(|| (target.device, device_name(target.device))).1);
        target.stream.into_iter().for_each(|stream| timeline.add(key::STREAM, Raw::Uint(stream.into())));
        event.argument("bytes").uint().into_iter().for_each(|bytes| timeline.add(key::BYTES, Raw::Uint(bytes)));
        if category == Category::Kernel {
            self.collectives.kernel(timeline, event, &name, correlation, target, &mut item);
        }
        Ok(item)
    }

    /// Notes what a call on the host has waited for. That call is the event.
    fn host_wait(&mut self, event: &Event<'_>) {
        let target =
            Target { device: device(event), stream: stream(event, "stream").or(stream(event, "wait_on_stream")) };
        let work = |correlation| Work { correlation, target, is_on_device: false, is_copy: false, blocks_host: false };
        self.launches.works.extend(event.argument("correlation").uint().map(work));
    }

    /// An allocation or a release, as a sample of what is allocated.
    fn allocation(reader: &mut Reader<'_>, event: &Event<'_>) -> Result<()> {
        let (total, at_ns) = (event.argument("Total Allocated"), event.ts.time_ns("ts")?);
        if total.is_absent() {
            return reader.event(event);
        }
        let name = match (event.argument("Device Type").uint(), event.argument("Device Id").uint()) {
            (Some(1..), Some(device)) => format!("bytes allocated on GPU {device}"),
            _ => "bytes allocated on the host".to_owned(),
        };
        let track = reader.track_of(event)?;
        let item = reader.timeline.item(track, EventKind::Counter, Category::Memory, &name, at_ns..at_ns);
        add_value(reader.timeline, key::VALUE, total);
        for name in ["Bytes", "Total Reserved"] {
            add_field(reader.timeline, name.as_bytes(), event.argument(name));
        }
        reader.timeline.push(&item)
    }

    pub(super) fn finish(mut self, reader: &mut Reader<'_>) -> Launches {
        let Reader { timeline, threads, header, .. } = reader;
        self.launches.sort();
        self.collectives.finish(timeline, &self.launches, header);
        // A loop that ends with `profiler.step()` begins one more step, in which only the profiler stops.
        let last = self.steps.iter().copied().max_by_key(|&at| timeline.steps[at].start_ns);
        if let Some(last) = last.filter(|_| self.steps.len() > 1).map(|at| &mut timeline.steps[at]) {
            last.is_void = self.last_work_ns.is_some_and(|ns| ns < last.start_ns);
        }
        let pid = self.pid.or_else(|| threads.all.first().map(|(key, _)| key.0.clone())).unwrap_or_default();
        let part = timeline.add_part(Identity {
            program: threads.process_name(&pid).unwrap_or("python").to_owned(),
            host: header.host.clone(),
            pid: number(&pid).unwrap_or(0),
            rank: header.rank,
            ranks: header.ranks,
            ..Identity::default()
        });
        threads.finish(timeline, |_, _| part);
        self.launches
    }
}
