//! The cost graph, over any number of runs.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::proto::*;

/// An output in a later slot is left out, since the graph lists every slot before it.
const MOST_OUTPUTS: usize = 1 << 16;

/// The costs of ops, as maxima over the runs that were added. An op is known by its device and name.
#[derive(Clone, Debug, Default)]
pub struct CostModel {
    /// Each op without its id and edges, and its inputs by name.
    ops: Vec<(CostNode, Vec<String>)>,
    /// Their places, by name and then by device.
    by_name: FxHashMap<String, BTreeMap<String, usize>>,
}

fn unseen_output() -> OutputInfo {
    let shape = TensorShapeProto { unknown_rank: true, ..Default::default() };
    OutputInfo { size: -1, alias_input_port: -1, shape: Some(shape), dtype: 0 }
}

fn keep_largest(outputs: &mut Vec<OutputInfo>, slot: usize, output: OutputInfo) {
    if slot < MOST_OUTPUTS {
        outputs.resize_with(outputs.len().max(slot + 1), unseen_output);
        if output.size > outputs[slot].size {
            outputs[slot] = output;
        }
    }
}

/// The part of a device's name that the devices of one process share.
fn task(device: &str) -> &str {
    device.split_once("/device:").map_or(device, |(task, _)| task)
}

impl CostModel {
    /// A model of no ops.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn find(&self, device: &str, name: &str) -> Option<usize> {
        self.by_name.get(name)?.get(device).copied()
    }

    pub(super) fn add_op(&mut self, op: &NodeDef) -> usize {
        let index = self.find(&op.device, &op.name).unwrap_or_else(|| {
            self.by_name.entry(op.name.clone()).or_default().insert(op.device.clone(), self.ops.len());
            self.ops.push((
                CostNode { name: op.name.clone(), device: op.device.clone(), ..Default::default() },
                Vec::new(),
            ));
            self.ops.len() - 1
        });
        if self.ops[index].1.is_empty() {
            self.ops[index].1.clone_from(&op.input);
        }
        index
    }

    pub(super) fn observe(&mut self, index: usize, stats: &NodeExecStats, aliases: &[(i32, i64)]) {
        let node = &mut self.ops[index].0;
        node.compute_cost = node.compute_cost.max(stats.op_end_rel_micros);
        if let Some(memory) = &stats.memory_stats {
            node.temporary_memory_size = node.temporary_memory_size.max(memory.temp_memory_size);
            node.persistent_memory_size = node.persistent_memory_size.max(memory.persistent_memory_size);
        }
        for output in &stats.output {
            let (Ok(slot), Some(tensor)) = (usize::try_from(output.slot), &output.tensor_description) else { continue };
            let buffer = tensor.allocation_description.as_ref();
            let info = OutputInfo {
                size: buffer.map_or(0, |buffer| buffer.allocated_bytes.max(buffer.requested_bytes)),
                alias_input_port: aliases.iter().rfind(|alias| alias.0 == output.slot).map_or(-1, |alias| alias.1),
                shape: tensor.shape.clone(),
                dtype: tensor.dtype,
            };
            keep_largest(&mut node.output_info, slot, info);
        }
    }

    /// Adds the ops of these graphs, without costs.
    pub fn add_graphs(&mut self, graphs: &[GraphDef]) {
        graphs.iter().flat_map(|graph| &graph.node).for_each(|op| _ = self.add_op(op));
    }

    /// Adds the costs in a timeline, for the ops that the model has.
    pub fn add_step_stats(&mut self, stats: &StepStats) {
        for device in &stats.dev_stats {
            for node in &device.node_stats {
                if let Some(index) = self.find(&device.device, &node.node_name) {
                    self.observe(index, node, &[]);
                }
            }
        }
    }

    /// Adds the ops and costs of a cost graph.
    pub fn add_cost_graph(&mut self, graph: &CostGraphDef) {
        // TensorFlow appends graphs to each other, and each numbers its nodes afresh.
        let (mut names, mut first) = (FxHashMap::default(), 0);
        for (index, node) in graph.node.iter().enumerate() {
            if names.contains_key(&node.id) {
                self.add_cost_nodes(&graph.node[first..index], &std::mem::take(&mut names));
                first = index;
            }
            names.insert(node.id, node.name.as_str());
        }
        self.add_cost_nodes(&graph.node[first..], &names);
    }

    fn add_cost_nodes(&mut self, nodes: &[CostNode], names: &FxHashMap<i32, &str>) {
        for added in nodes {
            let data =
                |input: &InputInfo| Some(format!("{}:{}", names.get(&input.preceding_node)?, input.preceding_port));
            let control = added.control_input.iter().filter_map(|id| Some(format!("^{}", names.get(id)?)));
            let input = added.input_info.iter().filter_map(data).chain(control).collect();
            let (name, device) = (added.name.clone(), added.device.clone());
            let index = self.add_op(&NodeDef { name, device, input, op: String::new() });
            let node = &mut self.ops[index].0;
            node.compute_cost = node.compute_cost.max(added.compute_cost);
            node.temporary_memory_size = node.temporary_memory_size.max(added.temporary_memory_size);
            node.persistent_memory_size = node.persistent_memory_size.max(added.persistent_memory_size);
            node.is_final |= added.is_final;
            for (slot, output) in added.output_info.iter().enumerate() {
                keep_largest(&mut node.output_info, slot, output.clone());
            }
        }
    }

    /// Forgets all but the first `ops` that were added. Inputs from the others then name no op.
    pub fn truncate(&mut self, ops: usize) {
        if ops < self.ops.len() {
            self.ops.truncate(ops);
            self.by_name.values_mut().for_each(|indexes| indexes.retain(|_, index| *index < ops));
            self.by_name.retain(|_, indexes| !indexes.is_empty());
        }
    }

    /// The op that `name` means to one on `device`. Each rank of a job can have the same names.
    fn nearest(&self, device: &str, name: &str) -> Option<usize> {
        let devices = self.by_name.get(name)?;
        let distance = |(other, _): &(&String, &usize)| (task(other) != task(device), other.is_empty());
        devices.get(device).or_else(|| Some(devices.iter().min_by_key(distance)?.1)).copied()
    }

    /// The graph, in which a node's id is its place. An input that names no op, such as a feed, gets a
    /// node without a device.
    pub fn cost_graph(&self) -> CostGraphDef {
        let mut unknown: FxHashMap<&str, usize> = FxHashMap::default();
        let mut nodes: Vec<_> = self.ops.iter().map(|(node, _)| node.clone()).collect();
        for (index, (op, inputs)) in self.ops.iter().enumerate() {
            for input in inputs {
                let with_port =
                    || input.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse::<u16>().ok()?)));
                let (name, port) = match input.strip_prefix('^') {
                    Some(name) => (name, None),
                    None if self.by_name.contains_key(input) => (input.as_str(), Some(0)),
                    None => with_port().map_or((input.as_str(), Some(0)), |(name, port)| (name, Some(port))),
                };
                let source = self.nearest(&op.device, name).unwrap_or_else(|| {
                    *unknown.entry(name).or_insert_with(|| {
                        nodes.push(CostNode { name: name.to_owned(), ..Default::default() });
                        nodes.len() - 1
                    })
                });
                let Some(port) = port else {
                    nodes[index].control_input.push(source as i32);
                    continue;
                };
                keep_largest(&mut nodes[source].output_info, port.into(), unseen_output());
                nodes[index].input_info.push(InputInfo { preceding_node: source as i32, preceding_port: port.into() });
            }
        }
        nodes.iter_mut().enumerate().for_each(|(index, node)| node.id = index as i32);
        CostGraphDef { node: nodes }
    }
}
