//! Which runs add to a graph's costs, and which return them.

use steptrace::{Op, activity};
use steptrace_publish::*;

use crate::{Log, T, unrecorded};

fn cost_of(graph: &CostGraphDef, name: &str) -> i64 {
    graph.node.iter().find(|node| node.name == name).unwrap().compute_cost
}

#[test]
fn costs_are_sampled_ever_more_rarely_and_only_on_request() {
    unrecorded(|| {
        let log = Log::default();
        let sampled = |options| {
            let session = log.session(options);
            let graph = session.register(GraphSpec::new());
            let is_sampled = |&count: &u64| {
                let step = graph.begin_step(count, &RunOptions::new());
                let is_recorded = activity!("op", "Op", start: T, end: T + count * 1000).is_recording();
                assert_eq!(step.finish(), None);
                is_recorded
            };
            let counts: Vec<_> = (0..3500).filter(is_sampled).collect();
            assert!(log.lines(&session, &["stats"]).is_empty());
            (counts, graph.cost_graph())
        };
        assert_eq!(sampled(SessionOptions::new()), (vec![], CostGraphDef::default()));
        let (counts, costs) = sampled(SessionOptions::new().sample_costs(true));
        let expected = (0..10).chain((10..100).step_by(10)).chain((100..1000).step_by(100)).chain([1000, 2000, 3000]);
        assert_eq!(counts, expected.collect::<Vec<_>>());
        assert_eq!(cost_of(&costs, "op"), 3000);
    });
}

#[test]
fn build_cost_model_counts_runs_from_one_after_its_offset() {
    unrecorded(|| {
        let idle = Op::builder("idle", "NoOp").input("op").register();
        let session = Session::new("train", SessionOptions::new().build_cost_model(3).build_cost_model_after(4));
        let graph = session.register(GraphSpec::new().ops([&idle]));
        let run = |number: u64| {
            let step = graph.begin_step(number, &RunOptions::new());
            activity!("op", "Op", start: T, end: T + (100 - number) * 1000).end();
            let metadata = step.finish()?;
            assert_eq!((metadata.step_stats, metadata.partition_graphs), (None, vec![]));
            let costs = metadata.cost_graph.unwrap();
            Some((number, cost_of(&costs, "op"), cost_of(&costs, "idle")))
        };
        assert_eq!((1..=12).filter_map(run).collect::<Vec<_>>(), [(7, 93, 0), (10, 93, 0)]);
    });
}
