//! Cost graphs and partition graphs.

use steptrace::{DataType, Op, Output, activity, step};
use steptrace_decode::stepstats::{CostGraphDef, CostModel, CostNode, GraphDef};
use steptrace_testkit::Scenario;

use crate::{CPU, T, all_steps, metadata_of, sample};

fn node<'a>(graph: &'a CostGraphDef, name: &str) -> &'a CostNode {
    let [only] = graph.node.iter().filter(|node| node.name == name).collect::<Vec<_>>()[..] else { panic!("{name}") };
    only
}

fn inputs<'a>(graph: &'a CostGraphDef, node: &CostNode) -> Vec<(&'a CostNode, i32)> {
    let by_id = |id| graph.node.iter().find(|node| node.id == id).unwrap();
    node.input_info.iter().map(|input| (by_id(input.preceding_node), input.preceding_port)).collect()
}

fn outline(graphs: &[GraphDef]) -> Vec<Vec<String>> {
    let line = |node: &steptrace_decode::stepstats::NodeDef| {
        format!("{} {}={}({})", node.device, node.name, node.op, node.input.join(","))
    };
    graphs.iter().map(|graph| graph.node.iter().map(line).collect()).collect()
}

#[test]
fn a_cost_is_the_maximum_over_the_runs() {
    let recorded = Scenario::new().run(|| {
        for (id, micros, rows) in [(0, 30, 2u64), (1, 70, 1), (2, 50, 4)] {
            let _step = step!(id);
            let split = activity!("split", "Split", start: T, kernel_end: T + micros * 1000, end: T + 99_000);
            split.output(Output::new(0, DataType::F32, &[rows]).bytes(rows * 4));
            split.output(Output::new(2, DataType::F32, &[1]).bytes(4).allocation(64, 1).alias_input(0));
            split.memory_stats(micros, 100 - micros);
            split.input("feed");
            let add = activity!("add", "Add");
            ["split:2", "split", "^split"].into_iter().for_each(|input| add.input(input));
        }
    });
    let run = recorded.run();
    let (steps, mut model) = (all_steps(&run), CostModel::new());
    steps.iter().for_each(|step| step.add_costs_to(&mut model));
    let graph = model.cost_graph();
    assert_eq!(steps.merged().run_metadata().cost_graph.map(|merged| node(&merged, "split").compute_cost), Some(70));
    let (split, add) = (node(&graph, "split"), node(&graph, "add"));
    assert_eq!((split.compute_cost, split.temporary_memory_size, split.persistent_memory_size), (70, 70, 70));
    let outputs: Vec<_> = split.output_info.iter().map(|output| (output.size, output.alias_input_port)).collect();
    assert_eq!(outputs, [(16, -1), (-1, -1), (64, 0)]);
    assert_eq!(split.output_info[0].shape.as_ref().unwrap().dim[0].size, 4);
    assert_eq!((inputs(&graph, add), &add.control_input), (vec![(split, 2), (split, 0)], &vec![split.id]));
    assert_eq!(inputs(&graph, split), [(node(&graph, "feed"), 0)]);
    assert_eq!((split.device.as_str(), node(&graph, "feed").device.as_str()), (CPU, ""));
}

#[test]
fn each_device_has_a_graph_of_the_registered_ops_and_those_that_ran() {
    let metadata = metadata_of(|| {
        let x = Op::builder("x", "Const").register();
        let _never_runs = Op::builder("idle", "NoOp").input("^x").register();
        let moved = Op::builder("moved", "Relu").input("x").register();
        let _placed = Op::builder("placed", "Relu").input("moved").device("/gpu").register();
        let _foreign = Op::builder("foreign", "NoOp").session("other").register();
        x.begin().end();
        activity!("unregistered", "Tanh").input("x");
        steptrace::set_thread_device("/gpu");
        moved.begin().end();
    });
    let on_cpu = ["x=Const()", "idle=NoOp(^x)", "unregistered=Tanh(x)"].map(|op| format!("{CPU} {op}"));
    assert_eq!(
        outline(&metadata.partition_graphs),
        [&["/gpu moved=Relu(x)", "/gpu placed=Relu(moved)"].map(String::from)[..], &on_cpu]
    );
    assert_eq!(metadata.cost_graph.unwrap().node.len(), 5);
}

#[test]
fn a_session_has_its_own_ops_even_if_recording_starts_later() {
    let recorded = Scenario::new().env("STEPTRACE", "0").run(|| {
        let train = Op::builder("train", "Op").session("train").device("d").register();
        let _others = [Op::builder("feed", "Op").session("input").register(), Op::builder("free", "Op").register()];
        steptrace::Builder::new().dir(std::env::var("STEPTRACE_DIR").unwrap()).start().unwrap();
        let _step = step!(1, session: "train");
        train.begin().end();
    });
    assert_eq!(outline(&all_steps(&recorded.run()).merged().partition_graphs()), [["d train=Op()"]]);
}

#[test]
fn an_input_is_that_of_its_own_rank() {
    let dir = tempfile::tempdir().unwrap();
    let ranks = ["0", "1"].map(|rank| {
        Scenario::new().dir(dir.path()).env("STEPTRACE_RUN", "job").env("STEPTRACE_RANK", rank).run(|| {
            let ops = [Op::builder("x", "Const").register(), Op::builder("y", "Relu").input("x").register()];
            let _step = step!(1);
            ops.iter().for_each(|op| op.begin().end());
        })
    });
    let metadata = all_steps(&ranks[0].run()).merged().run_metadata();
    let graph = metadata.cost_graph.unwrap();
    assert_eq!((metadata.partition_graphs.len(), graph.node.len()), (2, 4));
    for y in graph.node.iter().filter(|node| node.name == "y") {
        assert_eq!(inputs(&graph, y)[0].0.device, y.device);
    }
}

#[test]
fn tensorflows_appended_cost_graphs_merge_into_a_consistent_one() {
    let (theirs, mut model) = (sample("queue").cost_graph.unwrap(), CostModel::new());
    model.add_cost_graph(&theirs);
    let graph = model.cost_graph();
    assert!(graph.node.iter().map(|node| node.id).eq(0..7));
    let input_names =
        |name| inputs(&graph, node(&graph, name)).iter().map(|input| input.0.name.as_str()).collect::<Vec<_>>();
    // `n` and `q_Close` both have id 3, in different runs.
    assert_eq!(
        [input_names("enq"), input_names("CountUpTo"), input_names("q_Close")],
        [&["q", "CountUpTo"][..], &["n"], &["q"]]
    );
    assert_eq!((node(&graph, "q").compute_cost, node(&graph, "enq").compute_cost), (99, 50_136));
    model.add_cost_graph(&graph);
    assert_eq!(model.cost_graph(), graph);
    model.truncate(3);
    let kept = model.cost_graph().node.into_iter().filter(|node| !node.device.is_empty());
    assert_eq!(kept.map(|node| node.name).collect::<Vec<_>>(), ["q"]);
}
