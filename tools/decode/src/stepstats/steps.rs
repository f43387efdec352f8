//! A run's steps, and the messages of each.

use std::io;
use std::ops::Range;

use prost::Message;

use super::cost::CostModel;
use super::encode::too_large;
use super::gather::{Collected, NodeCollector, Tally};
use super::graph;
use super::node::{self, Execution};
use super::packed::{Nodes, PackedNodes};
use super::proto::*;
use super::reflect::{Field, Reflect};
use super::store::{OUTSIDE, Store, TextId};
use super::timeline::Timeline;
use crate::context::{Cancelled, Context};
use crate::index::{self, StepNumber};
use crate::packed::Table;
use crate::report::Report;
use crate::run::Run;
use crate::selection::{Selection, StepChoice};
use crate::wire::{LARGEST_MESSAGE, Wire};

/// So much of the packed nodes is kept in memory.
const HELD_BYTES: usize = 48 << 20;

/// The steps of a run, each merged over its processes.
///
/// Past about 6 million ops, it keeps them in a nameless file in the temporary folder.
#[derive(Debug)]
pub struct Steps<'a> {
    run: &'a Run,
    selection: Selection,
    /// That of the only occurrence, if one was asked for.
    serial: Option<u64>,
    /// Of each selected step, in order.
    tallies: Table<Tally>,
    outside: Tally,
    store: Store,
    report: Report,
}

impl<'a> Steps<'a> {
    /// Decodes the selected ops, transfers and device work. If `selection` names a step, there is at
    /// most that one.
    pub fn decode(run: &'a Run, selection: &Selection) -> Self {
        Self::decode_with(run, selection, &Context::default().with_threads(1)).expect("nobody can cancel this context")
    }

    /// Does as [`Self::decode`], with a context.
    pub fn decode_with(run: &'a Run, selection: &Selection, context: &Context) -> Result<Self, Cancelled> {
        Self::decode_within(run, selection, None, context, HELD_BYTES)
    }

    /// Decodes one [occurrence](index::Occurrence) of a step, without those of other threads that opened its id.
    pub fn decode_occurrence(run: &'a Run, id: u64, serial: u64) -> Self {
        let selection =
            Selection { step: Some(StepChoice { id, session: None, serial: Some(serial) }), ..Selection::default() };
        let context = Context::default().with_threads(1);
        Self::decode_within(run, &selection, Some(serial), &context, HELD_BYTES)
            .expect("nobody can cancel this context")
    }

    fn decode_within(
        run: &'a Run,
        selection: &Selection,
        serial: Option<u64>,
        context: &Context,
        held_bytes: usize,
    ) -> Result<Self, Cancelled> {
        let (index, mut selection) = (context.steps(run)?, selection.clone());
        if selection.step.is_some() {
            selection.steps = index.chosen(&selection).into_iter().take(1).collect();
        }
        let (Collected { store, tallies }, report) =
            NodeCollector::new(run, &selection, serial, PackedNodes::new(held_bytes)).collect(context)?;
        let (mut found, mut listed) = (tallies.sorted().peekable(), selection.steps.clone());
        listed.sort_unstable();
        let is_selected = |&number: &StepNumber| {
            (selection.step.is_none() && listed.is_empty() || listed.binary_search(&number).is_ok())
                && selection.session.as_ref().is_none_or(|name| index.session_of(number).is_named(name))
                && (selection.processes.is_empty() || index.get(number).within(&selection.processes).is_some())
        };
        let mut tally = |step| found.next_if(|tally| tally.step == step).unwrap_or(Tally { step, ..Tally::default() });
        let tallies: Table<_> =
            index.numbers().filter(is_selected).map(|number| tally(number.index() as u64)).collect();
        Ok(Self { outside: tally(OUTSIDE), run, selection, serial, tallies, store, report })
    }

    /// The steps, in the order in which they began.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Step<'_>> + ExactSizeIterator + Clone {
        (0..self.tallies.len()).map(|at| {
            let tally = self.tallies.get(at).unwrap_or_default();
            let mut step = self.run.steps().get(StepNumber::new(tally.step as usize));
            if self.serial.is_some() {
                step.occurrences.retain(|found| found.serial == self.serial);
                step.is_incomplete = step.occurrences.iter().any(|found| found.is_incomplete);
            }
            let joined = step.within(&self.selection.processes);
            Step { all: self, numbers: tally.step..tally.step + 1, tally, joined }
        })
    }

    /// What was recorded outside any step, as a step without an id.
    pub fn outside(&self) -> Step<'_> {
        Step { all: self, numbers: OUTSIDE..OUTSIDE + 1, tally: self.outside, joined: None }
    }

    /// All the steps and what is outside them, as a step without an id.
    pub fn merged(&self) -> Step<'_> {
        let add = |all: Tally, one: Tally| {
            let failure = if all.failure == 0 { one.failure } else { all.failure };
            Tally { nodes: all.nodes + one.nodes, invalid: all.invalid + one.invalid, failure, ..all }
        };
        Step { all: self, numbers: 0..OUTSIDE + 1, tally: self.tallies.iter().fold(self.outside, add), joined: None }
    }

    /// The loss and damage that decoding found.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

/// One step. Each of its messages is built when it is asked for.
#[derive(Clone)]
pub struct Step<'a> {
    all: &'a Steps<'a>,
    /// Of the steps whose nodes it has.
    numbers: Range<u64>,
    tally: Tally,
    joined: Option<index::Step<'a>>,
}

impl<'a> Step<'a> {
    fn with_executions<T>(&self, then: impl FnOnce(&Store, &[Execution<'_>]) -> T) -> T {
        let store = &self.all.store;
        let mut nodes = Nodes { nodes: Vec::with_capacity(self.node_count()), facts: Vec::new() };
        let places =
            [self.numbers.start, self.numbers.end].map(|step| store.pieces.partition_point(|piece| piece.step < step));
        store.nodes.unpack_into(store.pieces.range(places[0]..places[1]), &mut nodes, &store.sites);
        then(store, &node::executions(store, &nodes))
    }

    /// The step as the index has it: its threads, its marks and its session. `None` if it has no id.
    pub fn joined(&self) -> Option<&index::Step<'a>> {
        self.joined.as_ref()
    }

    /// Itself, or all the steps that it merges.
    fn members(&self) -> impl Iterator<Item = index::Step<'a>> + use<'a> {
        let merged = (self.numbers.end - self.numbers.start > 1).then_some(self.all);
        self.joined
            .clone()
            .into_iter()
            .chain(merged.into_iter().flat_map(|all| all.iter().filter_map(|step| step.joined)))
    }

    /// The program's id for it.
    pub fn id(&self) -> Option<u64> {
        self.joined.as_ref().map(|step| step.id)
    }

    /// Its session.
    pub fn session(&self) -> Option<&'a str> {
        self.joined.as_ref()?.session.name.as_deref()
    }

    fn extent_ns(&self) -> (u64, u64) {
        let of_node = |found: &Execution<'_>| (found.node.start_ns as u64, found.node.end_ns as u64);
        let widen = |all: (u64, u64), one: (u64, u64)| (all.0.min(one.0), all.1.max(one.1));
        let of_nodes = || self.with_executions(|_, all| all.iter().map(of_node).reduce(widen));
        let of_steps = self.members().map(|step| (step.start_ns(), step.end_ns()));
        of_steps.chain(self.joined.is_none().then(of_nodes).flatten()).reduce(widen).unwrap_or_default()
    }

    /// When it began in any process, in Unix nanoseconds.
    pub fn start_ns(&self) -> u64 {
        self.extent_ns().0
    }

    /// When it had ended in all.
    pub fn end_ns(&self) -> u64 {
        self.extent_ns().1
    }

    /// Why it failed, if it did in any process.
    pub fn failure(&self) -> Option<&'a str> {
        self.tally.failure.checked_sub(1).map(|reason| &self.all.store.texts[TextId(reason as u32)])
    }

    /// Whether it had not ended in some process.
    pub fn is_open(&self) -> bool {
        self.members().any(|step| step.is_open())
    }

    /// Whether some of its events may have been overwritten, or dropped by a full ring.
    pub fn is_incomplete(&self) -> bool {
        let has_lost =
            |found: &crate::ProcessReport| self.all.run.processes()[found.index].lost_events_during(0, u64::MAX);
        self.joined.as_ref().map_or_else(|| self.all.report.processes.iter().any(has_lost), |step| step.is_incomplete)
    }

    /// Whether another step has the same session and id.
    pub fn is_repeated(&self) -> bool {
        self.members().any(|step| step.is_repeated)
    }

    /// How many ops, transfers and pieces of device work were recorded in it.
    pub fn node_count(&self) -> usize {
        self.tally.nodes as usize
    }

    /// How many of those were given a negative size or time, or an end before their start.
    pub fn invalid_count(&self) -> usize {
        self.tally.invalid as usize
    }

    /// Its timeline: one entry for each device, with the nodes by start.
    pub fn step_stats(&self) -> StepStats {
        self.with_executions(|store, executions| Timeline::new(store, executions).into_message())
    }

    /// Writes its timeline as protobuf, faster and in less memory than through [`Self::step_stats`].
    pub fn write_step_stats(&self, out: &mut dyn io::Write) -> io::Result<()> {
        self.with_executions(|store, all| Timeline::new(store, all).write(out, LARGEST_MESSAGE).map(drop))
    }

    /// Does as [`Self::write_step_stats`] for [`Self::run_metadata`].
    pub fn write_run_metadata(&self, out: &mut dyn io::Write) -> io::Result<()> {
        const LONGEST_HEAD: usize = 6;
        self.with_executions(|store, executions| {
            let (timeline, graphs) = (Timeline::new(store, executions), self.graphs(store, executions));
            let room = (LARGEST_MESSAGE - LONGEST_HEAD).checked_sub(graphs.encoded_len()).ok_or_else(too_large)?;
            let mut head = Vec::new();
            head.head(1, timeline.write(&mut io::sink(), room)?);
            out.write_all(&head)?;
            timeline.write(out, room)?;
            out.write_all(&graphs.encode_to_vec())
        })
    }

    /// Shows `print` the fields of [`Self::step_stats`], or of [`Self::run_metadata`], in less memory.
    pub fn reflect<T>(&self, as_run_metadata: bool, print: impl FnOnce(Vec<(&'static str, Field<'_>)>) -> T) -> T {
        self.with_executions(|store, executions| {
            let timeline = Timeline::new(store, executions);
            if !as_run_metadata {
                return print(timeline.fields());
            }
            let graphs = self.graphs(store, executions);
            print([("step_stats", Field::Message(&timeline))].into_iter().chain(graphs.fields()).collect())
        })
    }

    /// The graph of each device: the ops that are registered for the step's session, and any others
    /// that ran in it.
    pub fn partition_graphs(&self) -> Vec<GraphDef> {
        self.with_executions(|store, executions| self.partition(store, executions))
    }

    fn partition(&self, store: &Store, executions: &[Execution<'_>]) -> Vec<GraphDef> {
        let (run, mut owners) = (self.all.run, std::collections::BTreeSet::new());
        for step in self.members() {
            owners.extend(step.occurrences.iter().map(|found| (found.process, step.session.name.as_deref())));
        }
        if self.numbers.contains(&OUTSIDE) {
            owners.extend(store.processes_outside().map(|process| (process, None)));
        }
        let registered = owners.into_iter().flat_map(|(process, session)| {
            graph::registered(&run.processes()[process], session).map(move |node| (process, node))
        });
        graph::partition(run, store, registered.collect(), executions)
    }

    /// Does as [`Self::partition_graphs`] for one process whose graph is known. An op without a device
    /// goes where it ran.
    pub fn partition_graphs_of(&self, ops: &[NodeDef]) -> Vec<GraphDef> {
        let registered = ops.iter().map(|op| (0, op.clone())).collect();
        self.with_executions(|store, executions| graph::partition(self.all.run, store, registered, executions))
    }

    /// Adds the costs of its ops to `model`.
    pub fn add_costs_to(&self, model: &mut CostModel) {
        self.with_executions(|_, executions| add_costs(model, executions));
    }

    /// Its `RunMetadata` without the timeline.
    fn graphs(&self, store: &Store, executions: &[Execution<'_>]) -> RunMetadata {
        let (partition_graphs, mut costs) = (self.partition(store, executions), CostModel::new());
        costs.add_graphs(&partition_graphs);
        add_costs(&mut costs, executions);
        RunMetadata { step_stats: None, cost_graph: Some(costs.cost_graph()), partition_graphs }
    }

    /// Its timeline, its cost graph and its partition graphs.
    pub fn run_metadata(&self) -> RunMetadata {
        self.with_executions(|store, executions| RunMetadata {
            step_stats: Some(Timeline::new(store, executions).into_message()),
            ..self.graphs(store, executions)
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

#[cfg(test)]
mod tests {
    use steptrace_testkit::synthetic::{Process, Site, StepState};

    use super::*;

    #[test]
    fn nodes_in_a_file_give_the_same_messages() {
        let dir = tempfile::tempdir().unwrap();
        Process::new().write(&dir, |recording| {
            let mut main = recording.thread("main");
            for (id, at) in (0..40).map(|id| (id, id * 1000)) {
                let op = |n: u64| (format!("op{}", id * n % 7), at + n * 10..at + n * 10 + id % 10);
                main.step(id % 30, at..at + 900, |main| {
                    (0..id % 9).map(op).for_each(|(name, during)| main.span(Site::activity(&name, "Op"), during, &[]));
                });
                main.enter(StepState::NONE);
                main.span(Site::activity("between", "Op"), at + 900..at + 950, &[]);
            }
        });
        let run = crate::Catalog::open([&dir]).unwrap().load_newest();
        let [held, filed] = [usize::MAX, 100].map(|bytes| {
            let steps = Steps::decode_within(&run, &Selection::default(), None, &Context::default(), bytes).unwrap();
            assert_eq!(format!("{:?}", steps.store.nodes).contains("file: None"), bytes == usize::MAX);
            let all = steps.iter().chain([steps.outside(), steps.merged()]).chain(steps.iter().rev());
            all.map(|step| step.run_metadata()).collect::<Vec<_>>()
        });
        assert_eq!(held, filed);
    }
}
