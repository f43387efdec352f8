//! From a step's nodes to items.
//!
//! Each task becomes a process. TensorFlow does not say which thread ran an op, so the ops of a device are laid on as few
//! *lanes* as keep them apart, and each follows the ops that its label names as inputs. A transfer's time is only that on
//! the wire. The receiver's wait before it is in no node, and is added here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::path::Path;

use rustc_hash::FxHashMap;
use steptrace_decode::stepstats::{DeviceStepStats, NodeExecStats};
use steptrace_format::attribute::Raw;
use steptrace_format::{Category, EventKind, key};

use super::label::{self, Route};
use crate::error::{Error, Result};
use crate::timeline::{Identity, Item, MOST_NS, StepTie, Timeline, Whole};

type Task<'a> = (&'a str, u64);

struct Node<'a> {
    stats: &'a NodeExecStats,
    device: &'a DeviceStepStats,
    task: Task<'a>,
    ns: Range<i64>,
    route: Option<Route<'a>>,
}

/// Older versions, and transfers, have only microseconds.
fn nanos(nanos: i64, micros: i64) -> i64 {
    if nanos == 0 { micros.saturating_mul(1000) } else { nanos }.clamp(0, MOST_NS)
}

fn sorted_nodes(devices: &[DeviceStepStats]) -> Result<Vec<Node<'_>>> {
    let first_task = devices.iter().find_map(|device| label::task(&device.device)).unwrap_or(("localhost", 0));
    let mut nodes = Vec::new();
    for (device, stats) in devices.iter().flat_map(|device| device.node_stats.iter().map(move |stats| (device, stats)))
    {
        let start_ns = nanos(stats.all_start_nanos, stats.all_start_micros);
        if start_ns == MOST_NS {
            return Err(Error::new(format_args!("the node {:.100} starts after 2095", stats.node_name)));
        }
        let ns = start_ns..start_ns + nanos(stats.all_end_rel_nanos, stats.all_end_rel_micros);
        let route = stats.is_transfer().then(|| Route::parse(&stats.timeline_label, &device.device)).flatten();
        nodes.push(Node { stats, device, task: label::task(&device.device).unwrap_or(first_task), ns, route });
    }
    nodes.sort_by_key(|node| node.ns.start);
    Ok(nodes)
}

/// The last number in the file's name, as in `step7.pb`.
fn step_id(path: &Path) -> Option<u64> {
    let name = path.file_name()?.to_str()?;
    name.rsplit(|character: char| !character.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

struct Process {
    part: usize,
    /// It has the step's span, the transfers and the waits.
    main_track: u32,
    device_track: Option<u32>,
    /// Until when the nodes so far have kept it busy.
    busy_ns: i64,
    is_main_taken: bool,
}

/// What has given a value, and may be an input.
#[derive(Clone, Copy)]
struct Producer {
    end_ns: i64,
    flow: u64,
    track: u32,
}

/// Each lane's track, by when it is free.
type Lanes = BinaryHeap<Reverse<(i64, u32)>>;

struct StepWriter<'a, 't> {
    timeline: &'t mut Timeline,
    id: u64,
    processes: BTreeMap<Task<'a>, Process>,
    /// By device and thread id.
    lanes: FxHashMap<(&'a str, u32), Lanes>,
    /// By task and node, and whether that is a transfer from another task's node. Only the latest two are kept.
    producers: FxHashMap<(Task<'a>, &'a str, bool), [Option<Producer>; 2]>,
    /// Flows and allocations must be unique in a process, which can go on in the next file.
    last_link: u64,
}

impl<'a> StepWriter<'a, '_> {
    fn process(&mut self, task: Task<'a>) -> &mut Process {
        self.processes.get_mut(&task).expect("a process for each node's task")
    }

    fn new_link(&mut self) -> u64 {
        self.last_link += 1;
        self.last_link
    }

    fn item(&mut self, track: u32, kind: EventKind, category: Category, name: &str, ns: Range<i64>) -> Item {
        Item { step: StepTie::Id(self.id), ..self.timeline.item(track, kind, category, name, ns) }
    }

    fn add_track(&mut self, task: Task<'a>, name: &str, os_id: u32) -> Result<u32> {
        let track = self.timeline.add_track(name, Some(os_id))?;
        self.timeline.tracks[track as usize].part = self.process(task).part;
        Ok(track)
    }

    fn lane(&mut self, node: &Node<'a>) -> Result<u32> {
        let (thread, device) = (node.stats.thread_id, node.device);
        let lanes = self.lanes.entry((&device.device, thread)).or_default();
        let is_free = lanes.peek().is_some_and(|Reverse((free_ns, _))| *free_ns <= node.ns.start);
        let track = match is_free.then(|| lanes.pop()).flatten() {
            Some(Reverse((_, track))) => track,
            None => {
                let (name, process) =
                    (device.thread_names.get(&thread).map_or("", String::as_str), self.process(node.task));
                if std::mem::replace(&mut process.is_main_taken, true) {
                    self.add_track(node.task, name, thread)?
                } else {
                    let track = process.main_track;
                    let main = &mut self.timeline.tracks[track as usize];
                    (main.name, main.os_id) = (name.to_owned(), Some(thread));
                    track
                }
            }
        };
        self.lanes.entry((&device.device, thread)).or_default().push(Reverse((node.ns.end, track)));
        Ok(track)
    }

    /// The latest execution of a node that had ended by `at_ns`. Transfers are timed to a microsecond.
    fn producer(&self, key: (Task<'a>, &'a str, bool), at_ns: i64) -> Option<Producer> {
        self.producers.get(&key)?.iter().flatten().copied().find(|found| found.end_ns <= at_ns + 1000)
    }

    /// Makes the item that is being built a source of a flow.
    fn produce(&mut self, key: (Task<'a>, &'a str, bool), item: &Item) {
        let flow = self.new_link();
        self.timeline.add(key::FLOW_OUT, Raw::Uint(flow));
        let latest = self.producers.entry(key).or_default();
        *latest = [Some(Producer { end_ns: item.end_ns, flow, track: item.track }), latest[0]];
    }

    fn add_number(&mut self, key: u32, value: i64) {
        self.timeline.add(key, u64::try_from(value).map_or(Raw::Int(value), Raw::Uint));
    }

    fn add_time(&mut self, key: u32, at_ns: i64) {
        self.timeline.add(key, Raw::Ticks(at_ns as u64));
    }

    fn transfer(&mut self, node: &Node<'a>, route: Route<'a>) -> Result<()> {
        let (Process { main_track, busy_ns, .. }, Range { start: sent_ns, end: end_ns }) =
            (&*self.process(node.task), node.ns.clone());
        let (track, idle_ns, id) = (*main_track, *busy_ns, self.new_link());
        let add_route = |timeline: &mut Timeline| {
            timeline.add_text(key::FROM, route.from);
            timeline.add_text(key::TO, &node.device.device);
            timeline.add(key::ID, Raw::Uint(id));
        };
        if let Some(sender) = label::task(route.from).filter(|sender| self.processes.contains_key(sender)) {
            let producer = self.producer((sender, route.producer(), false), sent_ns);
            let track = producer.map_or(self.process(sender).main_track, |producer| producer.track);
            let item = self.item(track, EventKind::Sent, Category::Communication, route.tensor, sent_ns..sent_ns);
            add_route(self.timeline);
            producer.into_iter().for_each(|producer| self.timeline.add(key::FLOW_IN, Raw::Uint(producer.flow)));
            self.timeline.push(&item)?;
        }
        if idle_ns < sent_ns {
            let item = self.item(track, EventKind::Region, Category::Wait, route.tensor, idle_ns..sent_ns);
            self.timeline.push(&item)?;
        }
        let item = self.item(track, EventKind::Transfer, Category::Communication, route.tensor, sent_ns..end_ns);
        add_route(self.timeline);
        let buffer = node
            .stats
            .output
            .iter()
            .find_map(|output| output.tensor_description.as_ref()?.allocation_description.as_ref());
        buffer.into_iter().for_each(|buffer| self.add_number(key::BYTES, buffer.requested_bytes));
        for (key, text, usual) in
            [(key::METHOD, &*node.stats.node_name, "RecvTensor"), (key::DETAILS, route.details, "")]
        {
            (text != usual).then(|| self.timeline.add_text(key, text));
        }
        self.produce((node.task, route.producer(), true), &item);
        self.timeline.push(&item)
    }

    fn device_work(&mut self, node: &Node<'a>, device: &str, stream: Option<&str>) -> Result<()> {
        let track = match self.process(node.task).device_track {
            Some(track) => track,
            None => self.add_track(node.task, "device work", node.stats.thread_id)?,
        };
        self.process(node.task).device_track = Some(track);
        let category = if stream.is_none() || node.stats.node_name.contains("MEMCPY") {
            Category::Memcpy
        } else {
            Category::Kernel
        };
        let item = self.item(track, EventKind::DeviceWork, category, &node.stats.node_name, node.ns.clone());
        self.timeline.add_text(key::DEVICE, device);
        stream.into_iter().for_each(|stream| self.timeline.add_text(key::STREAM, stream));
        self.timeline.add_text(key::LABEL, &node.stats.timeline_label);
        self.timeline.push(&item)
    }

    fn op(&mut self, node: &Node<'a>) -> Result<()> {
        let (stats, track, start_ns) = (node.stats, self.lane(node)?, node.ns.start);
        let mut item = self.item(track, EventKind::Activity, Category::Compute, &stats.node_name, node.ns.clone());
        self.timeline.add_text(key::DEVICE, &node.device.device);
        self.add_time(key::KERNEL_START, start_ns + nanos(stats.op_start_rel_nanos, stats.op_start_rel_micros));
        self.add_time(key::KERNEL_END, start_ns + nanos(stats.op_end_rel_nanos, stats.op_end_rel_micros));
        if let scheduled_ns @ 1.. = nanos(stats.scheduled_nanos, stats.scheduled_micros) {
            self.add_time(key::SCHEDULED, scheduled_ns);
        }
        if let Some((op_type, inputs)) = label::op(&stats.timeline_label, &stats.node_name) {
            item.op_type = self.timeline.name(op_type);
            let mut producers = Vec::new();
            for input in inputs {
                self.timeline.add_text(key::INPUT, input);
                let name = label::node_of_input(input);
                let remote = || self.producer((node.task, label::remote_node(name)?, true), start_ns);
                producers.extend(self.producer((node.task, name, false), start_ns).or_else(remote));
            }
            // The input that came last is the one that made it ready.
            producers.sort_by_key(|producer| (Reverse(producer.end_ns), producer.flow));
            producers.dedup_by_key(|producer| producer.flow);
            producers.iter().for_each(|producer| self.timeline.add(key::FLOW_IN, Raw::Uint(producer.flow)));
        } else {
            self.timeline.add_text(key::LABEL, &stats.timeline_label);
        }
        self.produce((node.task, &stats.node_name, false), &item);
        self.add_outputs(stats);
        let releases = self.add_memory(stats);
        self.timeline.push(&item)?;
        releases.into_iter().try_for_each(|(link, bytes, at_ns)| {
            let item = self.item(track, EventKind::Release, Category::Memory, "release", at_ns..at_ns);
            self.timeline.add(key::ALLOCATION_LINK, Raw::Uint(link));
            self.add_number(key::BYTES, bytes);
            self.timeline.push(&item)
        })
    }

    fn add_outputs(&mut self, stats: &NodeExecStats) {
        for (slot, tensor) in
            stats.output.iter().filter_map(|output| Some((output.slot, output.tensor_description.as_ref()?)))
        {
            self.add_number(key::OUTPUT, slot.into());
            self.add_number(key::DTYPE, tensor.dtype.into());
            let shape: Vec<_> = tensor.shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size).collect();
            self.timeline.add(key::SHAPE, Raw::Ints(&shape));
            if let Some(buffer) = &tensor.allocation_description {
                self.add_number(key::REQUESTED_BYTES, buffer.requested_bytes);
                self.add_number(key::ALLOCATED_BYTES, buffer.allocated_bytes);
                self.timeline.add_text(key::ALLOCATOR, &buffer.allocator_name);
                self.timeline.add(key::ALLOCATION_ID, Raw::Uint(buffer.allocation_id as u64));
            }
        }
    }

    /// Returns the link, the size and the time of each release.
    fn add_memory(&mut self, stats: &NodeExecStats) -> Vec<(u64, i64, i64)> {
        let mut releases = Vec::new();
        for used in &stats.memory {
            self.timeline.add_text(key::MEMORY, &used.allocator_name);
            let totals = [used.total_bytes, used.peak_bytes, used.live_bytes, used.allocator_bytes_in_use];
            (key::TOTAL_BYTES..).zip(totals).for_each(|(key, bytes)| self.add_number(key, bytes));
            // By size, the links of the allocations that are not yet released.
            let mut held = FxHashMap::<i64, Vec<u64>>::default();
            for record in &used.allocation_records {
                let (bytes, at_ns) = (record.alloc_bytes.saturating_abs(), nanos(0, record.alloc_micros));
                if record.alloc_bytes < 0 {
                    releases.extend(held.get_mut(&bytes).and_then(Vec::pop).map(|link| (link, bytes, at_ns)));
                    continue;
                }
                let link = self.new_link();
                held.entry(bytes).or_default().push(link);
                self.timeline.add_text(key::ALLOCATION, &used.allocator_name);
                self.add_number(key::REQUESTED_BYTES, bytes);
                self.add_time(key::ALLOCATED_AT, at_ns);
                self.timeline.add(key::ALLOCATION_LINK, Raw::Uint(link));
            }
        }
        if let Some(memory) = &stats.memory_stats {
            self.add_number(key::TEMPORARY_BYTES, memory.temp_memory_size);
            self.add_number(key::PERSISTENT_BYTES, memory.persistent_memory_size);
        }
        releases
    }
}

pub(super) fn add_step(path: &Path, devices: &[DeviceStepStats], timeline: &mut Timeline) -> Result<()> {
    let (nodes, file) = (sorted_nodes(devices)?, timeline.files() as u64);
    let (id, start_ns) = (step_id(path).unwrap_or(file), nodes.first().map_or(0, |first| first.ns.start));
    let mut ends_ns = BTreeMap::new();
    nodes.iter().for_each(|node| {
        _ = ends_ns.entry(node.task).and_modify(|ns| *ns = node.ns.end.max(*ns)).or_insert(node.ns.end)
    });
    let is_one_job = ends_ns.keys().all(|task| Some(task.0) == ends_ns.keys().next().map(|first| first.0));
    let (processes, lanes, producers) = Default::default();
    let mut writer = StepWriter { timeline, id, processes, lanes, producers, last_link: file << 32 };
    for ((&task @ (job, number), &end_ns), place) in ends_ns.iter().zip(0..) {
        let rank = (job != "localhost" || ends_ns.len() > 1).then_some(if is_one_job { number } else { place });
        let program = if job == "localhost" { "tensorflow" } else { job }.to_owned();
        let part = writer.timeline.add_part(Identity { program, pid: number, rank, ..Identity::default() });
        let main_track = writer.timeline.add_track("", Some(0))?;
        writer.timeline.tracks[main_track as usize].part = part;
        writer
            .processes
            .insert(task, Process { part, main_track, device_track: None, busy_ns: start_ns, is_main_taken: false });
        let mut item = writer.item(main_track, EventKind::Step, Category::Step, "step", start_ns..end_ns);
        writer.timeline.make_step(&mut item, id, 0);
        writer.timeline.push(&item)?;
    }
    for node in &nodes {
        match (node.route, label::stream(&node.device.device)) {
            (Some(route), _) => writer.transfer(node, route)?,
            (None, Some((device, stream))) => writer.device_work(node, device, stream)?,
            (None, None) => writer.op(node)?,
        }
        let busy_ns = &mut writer.process(node.task).busy_ns;
        *busy_ns = node.ns.end.max(*busy_ns);
    }
    timeline.end_file(path, Whole { is_on_one_clock: true, ..Whole::default() })
}
