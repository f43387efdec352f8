//! What a step returns to its caller.

use std::sync::Barrier;

use steptrace::{DataType, Op, Output, activity, transfer};
use steptrace_decode::Selection;
use steptrace_decode::stepstats::Steps;
use steptrace_publish::*;
use steptrace_testkit::Scenario;

use crate::{CPU, names, nodes, traced, unrecorded, work};

fn empty_graph() -> Graph {
    Session::new("train", SessionOptions::new()).register(GraphSpec::new())
}

#[test]
fn each_trace_level_adds_to_the_one_before() {
    unrecorded(|| {
        let graph = empty_graph();
        let returned = [0, 1, 2, 3].map(|number| {
            let step = graph.begin_step(number.into(), &traced(TraceLevel::from_number(number)));
            assert_eq!(step.trace_level() as u32, number);
            work();
            step.finish().map(|metadata| names(&metadata.step_stats.unwrap()))
        });
        let expected = [None, Some("conv"), Some("conv:Conv2D conv"), Some("conv:Conv2D RecvTensor conv")];
        assert_eq!(returned.each_ref().map(Option::as_deref), expected);
    });
}

#[test]
fn any_id_works_in_any_order_and_again() {
    unrecorded(|| {
        let graph = empty_graph();
        for (index, id) in [u64::MAX, 1 << 56 | 1, 1 << 56, 0, 0, u64::MAX].into_iter().enumerate() {
            let step = graph.begin_step(id, &traced(TraceLevel::Full));
            activity!(format!("op{index}"), "Op").end();
            std::thread::spawn(move || activity!(format!("by_id{index}"), "Op", step: id).end()).join().unwrap();
            assert_eq!(names(&step.finish().unwrap().step_stats.unwrap()), format!("op{index} by_id{index}"));
        }
    });
}

#[test]
fn a_traced_step_does_not_switch_on_the_steps_beside_it() {
    unrecorded(|| {
        let graph = empty_graph();
        let step = graph.begin_step(1, &traced(TraceLevel::Full));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert!(!activity!("outside", "Op").is_recording());
                let beside = graph.begin_step(2, &RunOptions::new());
                assert!(!steptrace::enabled!(category: Compute) && !activity!("beside", "Op").is_recording());
                assert_eq!(beside.finish(), None);
            });
        });
        activity!("cheap", "Op", expensive: false).end();
        assert_eq!(names(&step.finish().unwrap().step_stats.unwrap()), "cheap");
        assert!(!activity!("afterwards", "Op").is_recording());
    });
}

#[test]
fn a_session_can_leave_out_cheap_ops() {
    unrecorded(|| {
        let graph = Session::new("train", SessionOptions::new().level(1)).register(GraphSpec::new());
        let step = graph.begin_step(1, &traced(TraceLevel::Full));
        activity!("cheap", "Op", expensive: false).end();
        activity!("expensive", "Op").end();
        assert_eq!(names(&step.finish().unwrap().step_stats.unwrap()), "expensive");
    });
}

#[test]
fn a_detached_step_ends_on_another_thread() {
    unrecorded(|| {
        let step = empty_graph().begin_step(1, &traced(TraceLevel::Software)).detach();
        assert!(!activity!("left", "Op").is_recording());
        let finish = move || {
            activity!("there", "Op", step: step.context()).end();
            step.fail("cancelled");
            step.finish()
        };
        assert_eq!(names(&std::thread::spawn(finish).join().unwrap().unwrap().step_stats.unwrap()), "there");
    });
}

#[test]
fn partition_graphs_come_back_only_when_asked_for() {
    unrecorded(|| {
        let ops = [Op::builder("x", "Const").register(), Op::builder("y", "Relu").input("x").device("/gpu").register()];
        let _of_another_graph = Op::builder("z", "NoOp").register();
        let graph = Session::new("train", SessionOptions::new()).register(GraphSpec::new().ops(&ops));
        let placed = |options: RunOptions| {
            let nodes = graph
                .begin_step(1, &options)
                .finish()
                .unwrap()
                .partition_graphs
                .into_iter()
                .flat_map(|graph| graph.node);
            nodes.map(|node| format!("{}@{}", node.name, node.device)).collect::<Vec<_>>()
        };
        assert!(placed(traced(TraceLevel::Full)).is_empty());
        for level in [TraceLevel::None, TraceLevel::Full] {
            assert_eq!(placed(traced(level).output_partition_graphs(true)), ["y@/gpu".to_owned(), format!("x@{CPU}")]);
        }
    });
}

#[test]
fn a_step_that_outgrows_its_ring_is_counted() {
    unrecorded(|| {
        let session = Session::new("train", SessionOptions::new());
        let graph = session.register(GraphSpec::new());
        for (regions, kept, incomplete) in [(0, "first last", 0), (20_000, "last", 1), (0, "first last", 1)] {
            let step = graph.begin_step(1, &traced(TraceLevel::Full));
            activity!("first", "Op").end();
            (0..regions).for_each(|_| steptrace::region!("filler", words = [0u64; 120]).end());
            activity!("last", "Op").end();
            assert_eq!(names(&step.finish().unwrap().step_stats.unwrap()), kept);
            assert_eq!(session.counts().incomplete, incomplete);
        }
    });
}

/// Takes every time out of `stats`, in nanoseconds and in microseconds.
fn take_times(stats: &mut StepStats) -> (Vec<i64>, Vec<i64>) {
    let (mut nanos, mut micros) = (Vec::new(), Vec::new());
    for node in stats.dev_stats.iter_mut().flat_map(|device| &mut device.node_stats) {
        let (start_ns, start_us) =
            (std::mem::take(&mut node.all_start_nanos), std::mem::take(&mut node.all_start_micros));
        nanos.extend([start_ns, std::mem::take(&mut node.scheduled_nanos)]);
        micros.extend([start_us, std::mem::take(&mut node.scheduled_micros)]);
        let relative = [&mut node.op_start_rel_nanos, &mut node.op_end_rel_nanos, &mut node.all_end_rel_nanos];
        nanos.extend(relative.map(|ns| start_ns + std::mem::take(ns)));
        let relative = [&mut node.op_start_rel_micros, &mut node.op_end_rel_micros, &mut node.all_end_rel_micros];
        micros.extend(relative.map(|us| start_us + std::mem::take(us)));
        let records = node.memory.iter_mut().flat_map(|used| &mut used.allocation_records);
        micros.extend(records.map(|record| std::mem::take(&mut record.alloc_micros)));
    }
    (nanos, micros)
}

/// A step that is in flight together with those of the other callers, and that uses a second thread.
fn run_step(graph: &Graph, ops: &[Op], id: u64, in_flight: &Barrier) -> StepStats {
    let step = graph.begin_step(id, &traced(TraceLevel::Full));
    in_flight.wait();
    let (context, flow) = (step.context(), steptrace::schedule!("pool"));
    let received = transfer!(format!("tensor{id}"), from: "/task:1", to: "/task:0");
    let on_pool = move || {
        let _in_step = context.enter();
        received.bytes(id << 12);
        received.end();
        let allocate = |op: &Op| {
            let running = op.begin_following(flow);
            running.kernel_start();
            let allocation = running.allocate("cpu", id << 14);
            running.kernel_end();
            running.output(Output::new(0, DataType::F32, &[id, 8]).bytes(id * 32).allocator("cpu"));
            allocation
        };
        ops.iter().map(allocate).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| scope.spawn(on_pool).join())
        .unwrap()
        .into_iter()
        .for_each(steptrace::Allocation::release);
    let annotated = steptrace::annotation!("conv", "Conv2D");
    steptrace::launch!("kernel", correlation: id);
    annotated.end();
    steptrace::device_work!("kernel", device: "/gpu", start: crate::T, end: crate::T + id, correlation: id);
    in_flight.wait();
    step.finish().unwrap().step_stats.unwrap()
}

#[test]
fn what_is_returned_equals_what_is_decoded_offline() {
    const CALLERS: u64 = 4;
    const ROUNDS: u64 = 12;
    let recorded = Scenario::new().run(|| {
        let op = |index: usize| Op::builder(&format!("op{index}"), "Op").input("x").expensive(index < 5).register();
        let ops: Vec<_> = (0..10).map(op).collect();
        let (graph, in_flight) = (empty_graph(), Barrier::new(CALLERS as usize));
        let call = |caller| {
            for id in (0..ROUNDS).map(|round| round * CALLERS + caller) {
                let path = std::path::Path::new(&std::env::var_os("STEPTRACE_DIR").unwrap())
                    .with_file_name(format!("{id}.pb"));
                std::fs::write(path, run_step(&graph, &ops, id, &in_flight).encode_to_vec()).unwrap();
            }
        };
        std::thread::scope(|scope| (0..CALLERS).for_each(|caller| _ = scope.spawn(move || call(caller))));
    });
    let run = recorded.run();
    let steps = Steps::decode(&run, &Selection::default());
    assert_eq!(steps.iter().len() as u64, CALLERS * ROUNDS);
    for step in steps.iter() {
        let bytes = std::fs::read(recorded.dir.with_file_name(format!("{}.pb", step.id().unwrap()))).unwrap();
        let (mut returned, mut offline) = (StepStats::decode(&bytes[..]).unwrap(), step.step_stats());
        assert_eq!(nodes(&returned).count(), 13);
        let ((returned_ns, returned_us), (offline_ns, offline_us)) =
            (take_times(&mut returned), take_times(&mut offline));
        assert_eq!(returned, offline);
        let widest =
            |one: &[i64], other: &[i64]| one.iter().zip(other).map(|(one, other)| one.abs_diff(*other)).max().unwrap();
        let apart = (widest(&returned_ns, &offline_ns), widest(&returned_us, &offline_us));
        assert!(apart.0 <= 1000 && apart.1 <= 1, "{step:?} is {apart:?} apart");
    }
}
