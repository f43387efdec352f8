//! The shared metadata of a queue runner.

use steptrace::{Op, activity};
use steptrace_publish::*;

use crate::{T, names, nodes, traced, unrecorded};

const THREADS: u64 = 4;
const ENQUEUES: u64 = 10;

/// Threads enqueue in a loop, and then the queue is closed. Returns whether any op was recorded.
fn run_queue(session_options: SessionOptions, options: &RunOptions, shared: Option<&SharedRunMetadata>) -> bool {
    let session = Session::new("input", session_options);
    let queue = Op::builder("q", "FIFOQueue").register();
    let [enqueue, close] = ["enqueue", "close"].map(|name| {
        let op = Op::builder(name, "QueueOp").input("q").register();
        (session.register(GraphSpec::new().ops([&queue, &op])), op)
    });
    let run = |(graph, op): &(Graph, Op), id| {
        let step = graph.begin_background_step(id, options, shared);
        let is_recorded = [&queue, op].map(|op| op.begin().is_recording()) != [false; 2];
        assert_eq!(step.finish(), None);
        is_recorded
    };
    let feed = |thread: u64| (0..ENQUEUES).filter(|count| run(&enqueue, thread * ENQUEUES + count)).count();
    let fed: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || feed(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    run(&close, THREADS * ENQUEUES) || fed > 0
}

#[test]
fn every_run_of_every_thread_is_merged_with_one_consistent_cost_graph() {
    unrecorded(|| {
        let (shared, options) = (SharedRunMetadata::new(), traced(TraceLevel::Full).output_partition_graphs(true));
        run_queue(SessionOptions::new().build_cost_model(1), &options, Some(&shared));
        assert_eq!((shared.runs(), shared.evicted_runs()), (41, 0));
        let RunMetadata { step_stats: Some(stats), cost_graph: Some(costs), partition_graphs, .. } = shared.snapshot()
        else {
            panic!("{shared:?}")
        };
        let ran = |name| nodes(&stats).filter(|node| node.node_name == name).collect::<Vec<_>>();
        assert_eq!((stats.dev_stats.len(), ["q", "enqueue", "close"].map(|name| ran(name).len())), (1, [41, 40, 1]));
        assert!(nodes(&stats).is_sorted_by_key(|node| node.all_start_nanos));
        let outline: Vec<_> = costs
            .node
            .iter()
            .map(|node| (node.id, node.name.as_str(), node.input_info.first().map(|input| input.preceding_node)))
            .collect();
        assert_eq!(outline, [(0, "q", None), (1, "enqueue", Some(0)), (2, "close", Some(0))]);
        for node in &costs.node {
            assert_eq!(Some(node.compute_cost), ran(&node.name).iter().map(|stats| stats.op_end_rel_micros).max());
        }
        assert_eq!(partition_graphs.iter().map(|graph| graph.node.len()).collect::<Vec<_>>(), [3]);
    });
}

#[test]
fn a_cost_graph_needs_no_run_options() {
    unrecorded(|| {
        let shared = SharedRunMetadata::new();
        run_queue(SessionOptions::new().build_cost_model(1), &RunOptions::new(), Some(&shared));
        let metadata = shared.snapshot();
        assert_eq!((metadata.step_stats, metadata.cost_graph.unwrap().node.len()), (None, 3));
    });
}

#[test]
fn without_shared_metadata_nothing_is_collected() {
    unrecorded(|| assert!(!run_queue(SessionOptions::new().build_cost_model(1), &traced(TraceLevel::Full), None)));
}

#[test]
fn the_latest_runs_are_kept_within_the_limit_and_costs_cover_all() {
    const LIMIT: usize = 2000;
    unrecorded(|| {
        let graph = Session::new("input", SessionOptions::new().build_cost_model(1)).register(GraphSpec::new());
        let shared = SharedRunMetadata::with_limit(LIMIT);
        let run = |id: u64, ops| {
            let _step = graph.begin_background_step(id, &traced(TraceLevel::Full), Some(&shared));
            (0..ops).for_each(|_| activity!("enqueue", "Op", start: T + id * 1000, end: T + 500_000).end());
        };
        (0..200).for_each(|id| run(id, 1));
        run(200, LIMIT);
        let metadata = shared.snapshot();
        let stats = metadata.step_stats.unwrap();
        let kept: Vec<_> = nodes(&stats).map(|node| node.all_start_micros as u64 - T / 1000).collect();
        assert!(stats.encoded_len() <= LIMIT && kept.len() > 5, "{}", names(&stats));
        assert_eq!(kept, (shared.evicted_runs() - 1..200).collect::<Vec<_>>());
        assert_eq!((shared.runs(), metadata.cost_graph.unwrap().node[0].compute_cost), (201, 500));
    });
}

#[test]
fn ops_with_ever_new_names_do_not_grow_the_graphs_for_ever() {
    let shared = SharedRunMetadata::new();
    for run in 0..2 {
        let (mut metadata, mut model, mut partition) =
            (RunMetadata::default(), steptrace_decode::stepstats::CostModel::new(), GraphDef::default());
        partition.node.resize(35_000, Default::default());
        partition.node.iter_mut().enumerate().for_each(|(index, op)| op.name = format!("{run}/{index}"));
        metadata.partition_graphs.push(partition);
        model.add_graphs(&metadata.partition_graphs);
        metadata.cost_graph = Some(model.cost_graph());
        shared.merge(metadata);
    }
    let metadata = shared.snapshot();
    assert_eq!((metadata.cost_graph.unwrap().node.len(), metadata.partition_graphs[0].node.len()), (65_536, 65_536));
}
