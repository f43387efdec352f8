//! Partition graphs, from the ops that were registered and those that ran.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::node::Execution;
use super::proto::{GraphDef, NodeDef};
use super::store::Store;
use crate::process::Process;
use crate::run::Run;

/// The ops of a session. One for which none is registered has those that name no session.
pub(super) fn registered<'a>(
    process: &'a Process,
    session: Option<&'a str>,
) -> impl Iterator<Item = NodeDef> + use<'a> {
    let session = session.filter(|_| process.graph().any(|node| node.session == session));
    process.graph().filter(move |node| node.session == session).map(|node| NodeDef {
        name: node.name.to_owned(),
        op: node.op_type.to_owned(),
        input: node.inputs.into_iter().map(str::to_owned).collect(),
        device: node.device.unwrap_or("").to_owned(),
    })
}

/// `registered` has each op's process. Those without a device go where they first ran, or else on
/// their process's default device.
pub(super) fn partition(
    run: &Run,
    store: &Store,
    mut registered: Vec<(usize, NodeDef)>,
    executions: &[Execution<'_>],
) -> Vec<GraphDef> {
    let mut seen = FxHashSet::default();
    let is_first = |op: &&Execution<'_>| op.node.is_op() && seen.insert((op.device_id(), op.node.name));
    let ran: Vec<_> = executions.iter().filter(is_first).collect();
    let process_of = |op: &Execution<'_>| store.threads[op.node.thread as usize].process;
    let devices: FxHashMap<_, _> = ran.iter().rev().map(|op| ((process_of(op), op.name()), op.device())).collect();
    for (process, node) in registered.iter_mut().filter(|(_, node)| node.device.is_empty()) {
        let default = || run.processes()[*process].default_device();
        node.device = devices.get(&(*process, node.name.as_str())).copied().unwrap_or_else(default).to_owned();
    }
    // A name that was registered again has its latest definition.
    let mut graphs = GraphDef::partition(registered.into_iter().map(|(_, node)| node).rev());
    graphs.iter_mut().for_each(|graph| graph.node.reverse());
    let known = graphs.into_iter().flat_map(|graph| graph.node);
    GraphDef::partition(known.chain(ran.into_iter().map(|op| op.to_node_def())))
}

impl GraphDef {
    /// One graph for each device, by name. Where a device has a name twice, the first node counts.
    pub fn partition(nodes: impl IntoIterator<Item = NodeDef>) -> Vec<Self> {
        let mut devices: BTreeMap<String, (FxHashSet<String>, Self)> = BTreeMap::new();
        for node in nodes {
            let (names, graph) = devices.entry(node.device.clone()).or_default();
            if names.insert(node.name.clone()) {
                graph.node.push(node);
            }
        }
        devices.into_values().map(|(_, graph)| graph).collect()
    }
}
