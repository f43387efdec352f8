//! A run's steps, and the messages of each.

use std::io;

use prost::Message;

use super::cost::CostModel;
use super::encode::{Encoder, too_large};
use super::gather::Gatherer;
use super::node::{self, Execution};
use super::packed::Nodes;
use super::proto::*;
use super::reflect::{Field, Reflect};
use super::store::{Part, Store};
use super::timeline::Timeline;
use super::{graph, join};
use crate::report::Report;
use crate::run::Run;
use crate::selection::Selection;
use crate::wire::{LARGEST_MESSAGE, Wire};

/// The steps of a run, each merged over its processes.
#[derive(Debug)]
pub struct Steps<'a> {
    run: &'a Run,
    store: Store,
    steps: Vec<Vec<usize>>,
    outside: Vec<usize>,
    report: Report,
}

impl<'a> Steps<'a> {
    /// Decodes the selected ops, transfers and device work. If `selection` names a step, there is at
    /// most that one.
    pub fn decode(run: &'a Run, selection: &Selection) -> Self {
        Self::decode_with_progress(run, selection, |_| {})
    }

    /// Does as [`Self::decode`], and calls `progress` as [`Sink::progress`](crate::Sink::progress) is.
    pub fn decode_with_progress(run: &'a Run, selection: &Selection, progress: impl FnMut(u64)) -> Self {
        let (filters, choice) = (Selection { step: None, ..selection.clone() }, selection.step.as_ref());
        let mut gatherer = Gatherer::new(&filters, choice.map(|choice| choice.id), progress);
        let report =
            run.decode(&Selection { processes: filters.processes.clone(), ..Default::default() }, &mut gatherer);
        let mut store = join::settle(gatherer.gathered, choice);
        let steps = join::group(run, &mut store, choice);
        let outside = (0..store.parts.len()).filter(|&index| store.parts[index].id.is_none()).collect();
        Self { run, store, steps, outside, report }
    }

    /// The steps, in the order in which they began.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Step<'_>> + ExactSizeIterator {
        self.steps.iter().map(|parts| self.step(parts.clone()))
    }

    /// What was recorded outside any step, as a step without an id.
    pub fn outside(&self) -> Step<'_> {
        self.step(self.outside.clone())
    }

    /// All the steps and what is outside them, as a step without an id.
    pub fn merged(&self) -> Step<'_> {
        Step { is_merged: true, ..self.step(self.steps.iter().flatten().chain(&self.outside).copied().collect()) }
    }

    /// The loss and damage that decoding found.
    pub fn report(&self) -> &Report {
        &self.report
    }

    fn step(&self, parts: Vec<usize>) -> Step<'_> {
        Step { run: self.run, store: &self.store, parts, is_merged: false }
    }
}

/// One step. Each of its messages is built when it is asked for.
#[derive(Clone)]
pub struct Step<'a> {
    run: &'a Run,
    store: &'a Store,
    parts: Vec<usize>,
    is_merged: bool,
}

impl<'a> Step<'a> {
    fn parts(&self) -> impl Iterator<Item = &'a Part> {
        self.parts.iter().map(|&index| &self.store.parts[index])
    }

    fn with_executions<T>(&self, then: impl FnOnce(&[Execution<'_>]) -> T) -> T {
        let mut nodes = Nodes { nodes: Vec::with_capacity(self.node_count()), facts: Vec::new() };
        self.parts().for_each(|part| part.nodes.unpack_into(&mut nodes, &self.store.sites));
        then(&node::executions(self.store, &nodes))
    }

    /// The program's id for it.
    pub fn id(&self) -> Option<u64> {
        self.parts().next().filter(|_| !self.is_merged)?.id
    }

    /// Its session.
    pub fn session(&self) -> Option<&'a str> {
        self.parts().find_map(|part| part.session).filter(|_| !self.is_merged).map(|session| &self.store.texts[session])
    }

    fn intervals(&self) -> impl Iterator<Item = (u64, u64)> {
        self.parts().filter_map(|part| part.span_ns.or(part.nodes.extent))
    }

    /// When it began in any process, in Unix nanoseconds.
    pub fn start_ns(&self) -> u64 {
        self.intervals().map(|(start_ns, _)| start_ns).min().unwrap_or(0)
    }

    /// When it had ended in all.
    pub fn end_ns(&self) -> u64 {
        self.intervals().map(|(_, end_ns)| end_ns).max().unwrap_or(0)
    }

    /// Why it failed, if it did in any process.
    pub fn failure(&self) -> Option<&'a str> {
        self.parts().find_map(|part| part.failure).map(|reason| &self.store.texts[reason])
    }

    /// Whether it had not ended in some process.
    pub fn is_open(&self) -> bool {
        self.parts().any(|part| part.is_open)
    }

    /// Whether some of its events may have been overwritten, or dropped by a full ring.
    pub fn is_incomplete(&self) -> bool {
        let processes = self.run.processes();
        self.parts()
            .any(|part| processes[part.process].lost_events_during(part.first_recorded_ns, part.last_recorded_ns))
    }

    /// Whether only helpers have a part in it, and no rank.
    pub fn is_helpers(&self) -> bool {
        self.parts().all(|part| self.run.processes()[part.process].description().role == crate::Role::Helper)
    }

    /// Whether one of its processes has another step with the same session and id.
    pub fn is_repeated(&self) -> bool {
        self.parts().any(|part| part.is_repeated)
    }

    /// How many ops, transfers and pieces of device work were recorded in it.
    pub fn node_count(&self) -> usize {
        self.parts().map(|part| part.nodes.count).sum()
    }

    /// How many of those were given a negative size or time, or an end before their start.
    pub fn invalid_count(&self) -> usize {
        self.parts().map(|part| part.nodes.invalid).sum()
    }

    /// Its timeline: one entry for each device, with the nodes by start.
    pub fn step_stats(&self) -> StepStats {
        self.with_executions(|executions| Timeline::new(self.store, executions).into_message())
    }

    /// Writes its timeline as protobuf, faster and in less memory than through [`Self::step_stats`]. An
    /// encoder serves the steps of one [`Steps`].
    #[doc(hidden)]
    pub fn write_step_stats(&self, encoder: &mut Encoder, out: &mut dyn io::Write) -> io::Result<()> {
        self.with_executions(|all| Timeline::new(self.store, all).write(encoder, out, LARGEST_MESSAGE).map(drop))
    }

    /// Does as [`Self::write_step_stats`] for [`Self::run_metadata`].
    #[doc(hidden)]
    pub fn write_run_metadata(&self, encoder: &mut Encoder, out: &mut dyn io::Write) -> io::Result<()> {
        const LONGEST_HEAD: usize = 6;
        self.with_executions(|executions| {
            let (timeline, graphs) = (Timeline::new(self.store, executions), self.graphs(executions));
            let room = (LARGEST_MESSAGE - LONGEST_HEAD).checked_sub(graphs.encoded_len()).ok_or_else(too_large)?;
            let mut head = Vec::new();
            head.head(1, timeline.write(encoder, &mut io::sink(), room)?);
            out.write_all(&head)?;
            timeline.write(encoder, out, room)?;
            out.write_all(&graphs.encode_to_vec())
        })
    }

    /// Shows `print` the fields of [`Self::step_stats`], or of [`Self::run_metadata`], in less memory.
    #[doc(hidden)]
    pub fn reflect<T>(&self, as_run_metadata: bool, print: impl FnOnce(Vec<(&'static str, Field<'_>)>) -> T) -> T {
        self.with_executions(|executions| {
            let timeline = Timeline::new(self.store, executions);
            if !as_run_metadata {
                return print(timeline.fields());
            }
            let graphs = self.graphs(executions);
            print([("step_stats", Field::Message(&timeline))].into_iter().chain(graphs.fields()).collect())
        })
    }

    /// The graph of each device: the ops that are registered for the step's session, and any others
    /// that ran in it.
    pub fn partition_graphs(&self) -> Vec<GraphDef> {
        self.with_executions(|executions| self.partition(executions))
    }

    fn partition(&self, executions: &[Execution<'_>]) -> Vec<GraphDef> {
        let mut owners: Vec<_> = self.parts().map(|part| (part.process, part.session)).collect();
        owners.sort_unstable();
        owners.dedup();
        let registered = owners.into_iter().flat_map(|(process, session)| {
            let session = session.map(|id| &self.store.texts[id]);
            graph::registered(&self.run.processes()[process], session).map(move |node| (process, node))
        });
        graph::partition(self.run, self.store, registered.collect(), executions)
    }

    /// Does as [`Self::partition_graphs`] for one process whose graph is known. An op without a device
    /// goes where it ran.
    #[doc(hidden)]
    pub fn partition_graphs_of(&self, ops: &[NodeDef]) -> Vec<GraphDef> {
        let registered = ops.iter().map(|op| (0, op.clone())).collect();
        self.with_executions(|executions| graph::partition(self.run, self.store, registered, executions))
    }

    /// Adds the costs of its ops to `model`.
    pub fn add_costs_to(&self, model: &mut CostModel) {
        self.with_executions(|executions| add_costs(model, executions));
    }

    /// Its `RunMetadata` without the timeline.
    fn graphs(&self, executions: &[Execution<'_>]) -> RunMetadata {
        let (partition_graphs, mut costs) = (self.partition(executions), CostModel::new());
        costs.add_graphs(&partition_graphs);
        add_costs(&mut costs, executions);
        RunMetadata { step_stats: None, cost_graph: Some(costs.cost_graph()), partition_graphs }
    }

    /// Its timeline, its cost graph and its partition graphs.
    pub fn run_metadata(&self) -> RunMetadata {
        self.with_executions(|executions| RunMetadata {
            step_stats: Some(Timeline::new(self.store, executions).into_message()),
            ..self.graphs(executions)
        })
    }
}

fn add_costs(model: &mut CostModel, executions: &[Execution<'_>]) {
    for execution in executions.iter().filter(|execution| execution.node.is_op()) {
        let index = model.find(execution.device(), execution.name());
        let index = index.unwrap_or_else(|| model.add_op(&execution.to_node_def()));
        if !execution.node.is_unfinished {
            model.observe(index, &execution.to_stats(), &execution.aliases());
        }
    }
}

impl std::fmt::Debug for Step<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Step").field("session", &self.session()).field("id", &self.id()).finish_non_exhaustive()
    }
}
