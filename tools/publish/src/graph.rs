//! Registered graphs, which count their runs and decide what to collect of each.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use steptrace::__private::{COMPILED_IN, TracedStep};
use steptrace::Op;
use steptrace_decode::stepstats::{CostGraphDef, CostModel, GraphDef, NodeDef};

use crate::options::{RunOptions, TraceLevel};
use crate::publisher::{GraphInfo, StepInfo};
use crate::queue::{Queue, lock};
use crate::session::Session;
use crate::shared::SharedRunMetadata;
use crate::step::{Plan, RunningStep};

/// The description of a [`Graph`].
#[derive(Clone, Debug, Default)]
#[must_use = "pass it to `Session::register`"]
pub struct GraphSpec {
    feeds: Vec<String>,
    fetches: Vec<String>,
    targets: Vec<String>,
    ops: Vec<NodeDef>,
}

fn extend(names: &mut Vec<String>, added: impl IntoIterator<Item: AsRef<str>>) {
    names.extend(added.into_iter().map(|name| name.as_ref().to_owned()));
}

impl GraphSpec {
    /// A graph of no ops.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds ops.
    pub fn ops<'a>(mut self, ops: impl IntoIterator<Item = &'a Op>) -> Self {
        self.ops.extend(ops.into_iter().map(|op| {
            let mut node = NodeDef::default();
            (node.name, node.op) = (op.name().to_owned(), op.op_type().to_owned());
            node.device = op.device().unwrap_or("").to_owned();
            extend(&mut node.input, op.inputs());
            node
        }));
        self
    }

    /// Adds the ops of a partition, such as one that a remote worker runs.
    pub fn partition(mut self, partition: GraphDef) -> Self {
        self.ops.extend(partition.node);
        self
    }

    /// Adds tensors that each run is given.
    pub fn feeds(mut self, feeds: impl IntoIterator<Item: AsRef<str>>) -> Self {
        extend(&mut self.feeds, feeds);
        self
    }

    /// Adds tensors that each run returns.
    pub fn fetches(mut self, fetches: impl IntoIterator<Item: AsRef<str>>) -> Self {
        extend(&mut self.fetches, fetches);
        self
    }

    /// Adds ops that each run executes for their effects.
    pub fn targets(mut self, targets: impl IntoIterator<Item: AsRef<str>>) -> Self {
        extend(&mut self.targets, targets);
        self
    }
}

/// A graph's ops, as both the steps' threads and the publisher's need them.
pub(crate) struct Ops {
    /// As they were given, some without a device.
    pub(crate) nodes: Vec<NodeDef>,
    pub(crate) partitions: Vec<GraphDef>,
    by_name: HashMap<String, Vec<usize>>,
}

impl Ops {
    fn new(nodes: Vec<NodeDef>) -> Self {
        let mut placed = nodes.clone();
        let default_device = format!("/job:localhost/replica:0/task:{}/device:CPU:0", TracedStep::rank().unwrap_or(0));
        placed
            .iter_mut()
            .filter(|node| node.device.is_empty())
            .for_each(|node| node.device.clone_from(&default_device));
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        nodes.iter().enumerate().for_each(|(index, node)| by_name.entry(node.name.clone()).or_default().push(index));
        Self { partitions: GraphDef::partition(placed), nodes, by_name }
    }

    /// The op with this name, on this device if there are several.
    pub(crate) fn find(&self, device: &str, name: &str) -> Option<&NodeDef> {
        self.by_name.get(name)?.iter().map(|&index| &self.nodes[index]).min_by_key(|node| node.device != device)
    }
}

pub(crate) struct Registered {
    pub(crate) session: Session,
    pub(crate) ops: Arc<Ops>,
    pub(crate) queue: Option<Queue>,
    pub(crate) costs: Mutex<CostModel>,
    executions: AtomicU64,
}

/// A graph that is ready to run, on any number of threads at once. Its clones are the same graph.
#[derive(Clone)]
pub struct Graph(Arc<Registered>);

impl Graph {
    pub(crate) fn new(session: Session, spec: GraphSpec) -> Self {
        let GraphSpec { feeds, fetches, targets, ops } = spec;
        let (ops, options) = (Arc::new(Ops::new(ops)), &session.options);
        let info = GraphInfo { session: session.name(), feeds: &feeds, fetches: &fetches, targets: &targets, options };
        let publisher = session.factory.as_ref().and_then(|factory| session.ledger.guard(|| factory(&info)));
        let queue = publisher.map(|publisher| Queue::start(publisher, &ops, options.queue_capacity, &session.ledger));
        Self(Arc::new(Registered { session, ops, queue, costs: Mutex::default(), executions: AtomicU64::new(0) }))
    }

    /// Begins a run, and puts this thread in its step. [`RunningStep::finish`] returns what `options`
    /// ask for.
    pub fn begin_step(&self, id: u64, options: &RunOptions) -> RunningStep {
        self.begin(id, options, true, None)
    }

    /// Begins a run that no caller waits for, as a queue runner's are. When it ends, what it would have
    /// returned is merged into `shared`. Without `shared`, nothing is collected but for the session.
    pub fn begin_background_step(
        &self,
        id: u64,
        options: &RunOptions,
        shared: Option<&SharedRunMetadata>,
    ) -> RunningStep {
        self.begin(id, options, shared.is_some(), shared)
    }

    fn begin(&self, id: u64, options: &RunOptions, is_wanted: bool, shared: Option<&SharedRunMetadata>) -> RunningStep {
        let Registered { session, queue, executions, .. } = &*self.0;
        let count = executions.fetch_add(1, Relaxed);
        let options = if is_wanted { options.clone() } else { RunOptions::new() };
        let info = StepInfo { id, execution_count: count, options };
        let queue = queue.as_ref().filter(|_| COMPILED_IN);
        let handler = queue.and_then(|queue| queue.ask_for_handler(&info));
        let published = match queue {
            None => TraceLevel::None,
            Some(_) if handler.is_some() || session.options.publishes(count) => TraceLevel::Full,
            Some(_) => info.options.trace_level(),
        };
        let returns_costs = is_wanted && session.options.returns_costs(count);
        let adds_costs = returns_costs || session.options.samples_costs(count);
        let plan = Plan { info, published, handler, adds_costs, returns_costs, shared: shared.cloned() };
        RunningStep::begin(&self.0, plan)
    }

    /// How many runs have begun.
    pub fn execution_count(&self) -> u64 {
        self.0.executions.load(Relaxed)
    }

    /// The costs over the runs that were sampled so far: of its own ops, and of up to 65,536 others.
    pub fn cost_graph(&self) -> CostGraphDef {
        lock(&self.0.costs).cost_graph()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Graph").field("session", &self.0.session.name).finish_non_exhaustive()
    }
}
