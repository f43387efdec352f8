//! One `RunMetadata` that many runs are merged into.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use steptrace_decode::stepstats::{CostModel, GraphDef, Message, NodeDef, RunMetadata, StepStats};

use crate::queue::lock;

const DEFAULT_BYTES: usize = 16 << 20;
/// Bounds a graph whose ops get new names in each run.
pub(crate) const MOST_OPS: usize = 1 << 16;

/// Collects the runs of background threads, such as a queue runner's. Its clones are the same one.
///
/// It keeps the timelines of the latest runs that fit in its limit. Its cost graph and its partition
/// graphs cover all runs, with each op once, up to 65,536 ops.
///
/// ```
/// use steptrace_publish::{GraphSpec, RunOptions, Session, SessionOptions, SharedRunMetadata, TraceLevel};
///
/// let session = Session::new("input", SessionOptions::new().build_cost_model(1));
/// let (enqueue, shared) = (session.register(GraphSpec::new()), SharedRunMetadata::new());
/// std::thread::scope(|scope| {
///     scope.spawn(|| {
///         for id in 0..3 {
///             let _step = enqueue.begin_background_step(id, &RunOptions::new().trace(TraceLevel::Full), Some(&shared));
///             let _op = steptrace::activity!("enqueue", "QueueEnqueue");
///         }
///     });
/// });
/// println!("{:?}", shared.snapshot().cost_graph);
/// ```
#[derive(Clone, Debug)]
pub struct SharedRunMetadata(Arc<Mutex<Merged>>);

#[derive(Debug, Default)]
struct Merged {
    most_bytes: usize,
    /// Encoded, oldest first. That is several times smaller, and makes the limit exact.
    timelines: VecDeque<Arc<[u8]>>,
    bytes: usize,
    costs: Option<CostModel>,
    ops: Vec<NodeDef>,
    /// The device and name of each of `ops`.
    known_ops: HashSet<(String, String)>,
    runs: u64,
    evicted: u64,
}

impl Default for SharedRunMetadata {
    fn default() -> Self {
        Self::new()
    }
}

impl SharedRunMetadata {
    /// One that keeps 16 MiB of timelines.
    pub fn new() -> Self {
        Self::with_limit(DEFAULT_BYTES)
    }

    /// One that keeps this many bytes of timelines, as protobuf.
    pub fn with_limit(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Merged { most_bytes: bytes, ..Merged::default() })))
    }

    /// Adds one run. [`Graph::begin_background_step`](crate::Graph::begin_background_step) calls this.
    pub fn merge(&self, metadata: RunMetadata) {
        let timeline = metadata.step_stats.map(|stats| Arc::<[u8]>::from(stats.encode_to_vec()));
        let merged = &mut *lock(&self.0);
        merged.runs += 1;
        match timeline.filter(|timeline| !timeline.is_empty()) {
            Some(timeline) if timeline.len() > merged.most_bytes => merged.evicted += 1,
            Some(timeline) => {
                merged.bytes += timeline.len();
                merged.timelines.push_back(timeline);
            }
            None => {}
        }
        while merged.bytes > merged.most_bytes
            && let Some(oldest) = merged.timelines.pop_front()
        {
            (merged.bytes, merged.evicted) = (merged.bytes - oldest.len(), merged.evicted + 1);
        }
        if let Some(cost_graph) = &metadata.cost_graph {
            let costs = merged.costs.get_or_insert_default();
            costs.add_cost_graph(cost_graph);
            costs.truncate(MOST_OPS);
        }
        for op in metadata.partition_graphs.into_iter().flat_map(|graph| graph.node) {
            if merged.ops.len() < MOST_OPS && merged.known_ops.insert((op.device.clone(), op.name.clone())) {
                merged.ops.push(op);
            }
        }
    }

    /// All that it holds now, as one message.
    pub fn snapshot(&self) -> RunMetadata {
        let merged = lock(&self.0);
        let (timelines, costs, ops) = (merged.timelines.clone(), merged.costs.clone(), merged.ops.clone());
        drop(merged);
        let mut metadata = RunMetadata::default();
        if !timelines.is_empty() {
            let decoded = timelines.iter().filter_map(|bytes| StepStats::decode(&**bytes).ok());
            metadata.step_stats.get_or_insert_default().merge_all(decoded);
        }
        metadata.cost_graph = costs.map(|costs| costs.cost_graph());
        metadata.partition_graphs = GraphDef::partition(ops);
        metadata
    }

    /// How many runs have been merged.
    pub fn runs(&self) -> u64 {
        lock(&self.0).runs
    }

    /// How many of their timelines have been given up to stay within the limit.
    pub fn evicted_runs(&self) -> u64 {
        lock(&self.0).evicted
    }
}
