//! Replays TensorFlow's own runs through the recording API, and compares the results field by field.

use std::collections::BTreeMap;

use steptrace::{DataType, MemoryUse, Output, activity, transfer};
use steptrace_decode::stepstats::{CostGraphDef, Message, NodeExecStats, StepStats};

use crate::{metadata_of, nodes, sample, sample_bytes};

fn replay_transfer(node: &NodeExecStats) {
    let (_size_and_rate, route) = node.timeline_label.rsplit_once("] ").unwrap();
    let [tensor, "from", from, "to", to] = route.split(' ').collect::<Vec<_>>()[..] else { panic!("{route}") };
    let tensor_description = node.output[0].tensor_description.as_ref().unwrap();
    let bytes = tensor_description.allocation_description.as_ref().unwrap().requested_bytes;
    let (start, end) = (node.all_start_micros * 1000, (node.all_start_micros + node.all_end_rel_micros) * 1000);
    transfer!(tensor, from: from, to: to, bytes: bytes, start: start, end: end).end();
}

fn replay_op(device: &str, node: &NodeExecStats) {
    let (_, call) = node.timeline_label.split_once(" = ").unwrap();
    let (op_type, inputs) = call.trim_end_matches(')').split_once('(').unwrap();
    let start = node.all_start_nanos;
    let op = activity!(
        node.node_name, op_type, device: device, scheduled: node.scheduled_nanos,
        start: start, end: start + node.all_end_rel_nanos,
        kernel_start: start + node.op_start_rel_nanos, kernel_end: start + node.op_end_rel_nanos,
    );
    inputs.split(", ").filter(|input| !input.is_empty()).for_each(|input| op.input(input));
    for output in &node.output {
        let tensor = output.tensor_description.as_ref().unwrap();
        let buffer = tensor.allocation_description.as_ref().unwrap();
        let shape: Vec<_> = tensor.shape.as_ref().unwrap().dim.iter().map(|dim| dim.size).collect();
        op.output(
            Output::new(output.slot as u32, DataType::from_tensorflow(tensor.dtype as u32), &shape)
                .bytes(buffer.requested_bytes as u64)
                .allocator(&buffer.allocator_name)
                .allocation(buffer.allocated_bytes as u64, buffer.allocation_id as u64),
        );
    }
    let mut releases = Vec::new();
    for used in &node.memory {
        op.memory(
            MemoryUse::new(&used.allocator_name, used.total_bytes as u64)
                .peak(used.peak_bytes as u64)
                .live(used.live_bytes as u64)
                .allocator_in_use(used.allocator_bytes_in_use as u64),
        );
        let mut held = Vec::new();
        for record in &used.allocation_records {
            match (u64::try_from(record.alloc_bytes), record.alloc_micros * 1000) {
                (Ok(bytes), at) => held.push(op.allocate_at(&used.allocator_name, bytes, at)),
                (Err(_), at) => releases.push((held.pop().unwrap(), at)),
            }
        }
    }
    let memory = node.memory_stats.clone().unwrap_or_default();
    op.memory_stats(memory.temp_memory_size as u64, memory.persistent_memory_size as u64);
    op.end();
    releases.into_iter().for_each(|(allocation, at)| allocation.release_at(at));
}

fn replay(stats: &StepStats) {
    for device in &stats.dev_stats {
        for node in &device.node_stats {
            if node.node_name == "RecvTensor" { replay_transfer(node) } else { replay_op(&device.device, node) }
        }
    }
}

/// TensorFlow's nodes, with each of the differences that steptrace makes on purpose, and no other.
fn expected(stats: &StepStats, thread_id: u32) -> BTreeMap<String, Vec<NodeExecStats>> {
    // 1. There is one entry for each device.
    let mut devices: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for device in &stats.dev_stats {
        devices.entry(device.device.clone()).or_default().extend(device.node_stats.clone());
    }
    for node in devices.values_mut().flatten() {
        // 2. Nodes have thread ids.
        node.thread_id = thread_id;
        if node.node_name == "RecvTensor" {
            // 3. Transfers have their nanoseconds.
            node.all_start_nanos = node.all_start_micros * 1000;
            (node.op_end_rel_nanos, node.all_end_rel_nanos) =
                (node.op_end_rel_micros * 1000, node.all_end_rel_micros * 1000);
            // 4. Their labels have no rate.
            let [size, _rate, route] = node.timeline_label.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!() };
            node.timeline_label = format!("{size} {route}");
        }
        // 5. Buffers have no `ptr` and no `has_single_reference`.
        for tensor in node.output.iter_mut().flat_map(|output| &mut output.tensor_description) {
            let buffer = tensor.allocation_description.as_mut().unwrap();
            (buffer.ptr, buffer.has_single_reference) = (0, false);
        }
        // 6. An empty `memory_stats` is left out.
        node.memory_stats.take_if(|memory| *memory == Default::default());
    }
    // 7. Nodes are in order of their starts.
    devices.values_mut().for_each(|nodes| nodes.sort_by_key(|node| node.all_start_nanos));
    devices
}

fn check_replay(name: &str, node_count: usize) {
    let theirs = sample(name).step_stats.unwrap();
    let ours = metadata_of(|| replay(&theirs)).step_stats.unwrap();
    // The timeline is the file's first field, so this shows that parsing it skipped nothing.
    assert!(sample_bytes(name)[1..].starts_with(&theirs.encode_length_delimited_to_vec()));
    assert_eq!((nodes(&ours).len(), nodes(&theirs).len()), (node_count, node_count));
    let thread_id = nodes(&ours)[0].thread_id;
    assert_ne!(thread_id, 0);
    let expected = expected(&theirs, thread_id);
    assert!(ours.dev_stats.iter().map(|device| &device.device).eq(expected.keys()));
    for (device, expected) in ours.dev_stats.iter().zip(expected.values()) {
        assert_eq!(device.node_stats.len(), expected.len());
        device.node_stats.iter().zip(expected).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
        // 8. Threads have names.
        assert!(device.thread_names.keys().eq([&thread_id]));
    }
}

#[test]
fn a_local_step_equals_tensorflows() {
    check_replay("local", 14);
}

#[test]
fn a_step_over_grpc_equals_tensorflows() {
    check_replay("grpc", 23);
}

#[test]
fn the_cost_graph_has_tensorflows_edges() {
    /// TensorFlow also ties every op without inputs to `_SOURCE`, and every last one to `_SINK`.
    fn edges(graph: &CostGraphDef) -> BTreeMap<&str, Vec<(&str, i32)>> {
        let name = |id| graph.node.iter().find(|node| node.id == id).unwrap().name.as_str();
        let edges = graph.node.iter().filter(|node| node.name != "_SINK").map(|node| {
            let data = node.input_info.iter().map(|input| (name(input.preceding_node), input.preceding_port));
            let control = node.control_input.iter().map(|&id| (name(id), -1));
            (node.name.as_str(), data.chain(control).filter(|edge| edge.0 != "_SOURCE").collect())
        });
        edges.collect()
    }
    let theirs = sample("local");
    let ours = metadata_of(|| replay(theirs.step_stats.as_ref().unwrap()));
    let (ours, theirs) = (ours.cost_graph.unwrap(), theirs.cost_graph.unwrap());
    assert_eq!(edges(&ours), edges(&theirs));
    assert_eq!(edges(&ours)["after_relu"], [("tanh", 0), ("relu", -1)]);
}
