//! Metadata from remote workers.

use steptrace::{DataType, Op, Output, activity, transfer};
use steptrace_publish::*;

use crate::{CPU, Log, T, names, nodes, traced, unrecorded};

const WORKER: &str = "/job:worker/task:1/device:CPU:0";

/// What a worker sends back, as bytes. It leaves out its ops' labels, as TensorFlow's can.
fn from_worker(level: TraceLevel, strangers: u64) -> RunMetadata {
    let work = move || {
        steptrace::set_thread_device(WORKER);
        let step =
            Session::new("train", SessionOptions::new()).register(GraphSpec::new()).begin_step(1, &traced(level));
        activity!("big", "Fill", label: "", start: T, end: T + 9000)
            .output(Output::new(0, DataType::U8, &[1 << 20]).bytes(1 << 20));
        transfer!("x", from: CPU, to: WORKER, bytes: 4, start: T + 1, end: T + 2).end();
        activity!("early", "Op", device: CPU, start: T - 1000, end: T).end();
        (0..strangers).for_each(|_| activity!("stranger", "Op", label: "", start: T + 5, end: T + 6).end());
        step.finish().unwrap().encode_to_vec()
    };
    RunMetadata::decode(&std::thread::spawn(work).join().unwrap()[..]).unwrap()
}

fn spec() -> GraphSpec {
    GraphSpec::new().ops([&Op::builder("big", "Fill").input("shape").device(WORKER).register()])
}

#[test]
fn a_workers_nodes_and_costs_are_merged_into_the_callers() {
    unrecorded(|| {
        let graph = Session::new("train", SessionOptions::new().build_cost_model(1)).register(spec());
        let mut step = graph.begin_step(1, &traced(TraceLevel::Software));
        activity!("local", "Op", start: T, end: T + 1).end();
        step.merge_remote(from_worker(TraceLevel::Full, 0));
        let metadata = step.finish().unwrap();
        let stats = metadata.step_stats.unwrap();
        assert_eq!((stats.dev_stats.len(), names(&stats).as_str()), (2, "early local big"));
        assert_eq!(nodes(&stats).last().unwrap().timeline_label, "[1.0MB] big = Fill(shape)");
        let big = metadata.cost_graph.unwrap().node.into_iter().find(|node| node.name == "big").unwrap();
        assert_eq!((big.compute_cost, big.output_info[0].size), (9, 1 << 20));
    });
}

#[test]
fn a_handler_skips_unknown_nodes_with_ten_warnings_at_most() {
    let recorded = unrecorded(|| {
        let log = Log::profiling(1);
        let session = log.session(SessionOptions::new());
        let mut step = session.register(spec()).begin_step(1, &RunOptions::new());
        step.merge_remote(from_worker(step.trace_level(), 25));
        step.finish();
        let expected = [
            &format!("node {CPU}|early|false|early|early|early = Op()"),
            &format!("node {WORKER}|big|false|big|Fill|[1.0MB] big = Fill(shape)"),
            &format!("node {WORKER}|RecvTensor|true||RecvTensor|[4B] x from {CPU} to {WORKER}"),
            "done 27 None",
        ];
        assert_eq!(log.lines(&session, &["node", "done"]), expected);
        assert_eq!(session.counts().skipped_nodes, 25);
    });
    assert_eq!(recorded.stderr.lines().filter(|line| line.contains("\"stranger\"")).count(), 10);
}
