//! The fields of a `NodeExecStats`.

use steptrace::{DataType, MemoryUse, Op, Output, activity, annotation, region, transfer};
use steptrace_decode::stepstats::{NodeDef, NodeExecStats};

use crate::{CPU, T, device_names, labels, names, nodes, stats_of};

fn relative_nanos(node: &NodeExecStats) -> [i64; 3] {
    [node.op_start_rel_nanos, node.op_end_rel_nanos, node.all_end_rel_nanos]
}

fn relative_micros(node: &NodeExecStats) -> [i64; 3] {
    [node.op_start_rel_micros, node.op_end_rel_micros, node.all_end_rel_micros]
}

#[test]
fn microseconds_are_floors_of_absolute_times() {
    let stats = stats_of(|| {
        activity!("a", "Op", scheduled: T - 1, start: T + 999, kernel_start: T + 1000, kernel_end: T + 2998, end: T + 3000).end();
    });
    let (node, t) = (nodes(&stats)[0], T as i64);
    assert_eq!((node.all_start_nanos, node.all_start_micros), (t + 999, t / 1000));
    assert_eq!((node.scheduled_nanos, node.scheduled_micros), (t - 1, t / 1000 - 1));
    assert_eq!((relative_nanos(node), relative_micros(node)), ([1, 1999, 2001], [1, 2, 3]));
}

#[test]
fn the_kernel_lies_within_the_op() {
    let stats = stats_of(|| {
        activity!("unmarked", "Op", start: T, end: T + 50).end();
        activity!("outside", "Op", start: T + 100, end: T + 150, kernel_start: T, kernel_end: T + 900).end();
        activity!("backwards", "Op", start: T + 200, end: T + 250, kernel_start: T + 230, kernel_end: T + 210).end();
    });
    let times: Vec<_> = nodes(&stats).into_iter().map(relative_nanos).collect();
    assert_eq!(times, [[0, 50, 50], [0, 50, 50], [30, 30, 50]]);
}

#[test]
fn measured_times_are_unix_times_in_order() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
    let pause = || std::thread::sleep(std::time::Duration::from_millis(2));
    let before = now();
    let stats = stats_of(|| {
        let flow = steptrace::schedule!("dense");
        pause();
        let op = Op::builder("dense", "MatMul").register().begin_following(flow);
        pause();
        op.kernel_start();
        pause();
        op.kernel_end();
        pause();
    });
    let node = nodes(&stats)[0];
    let [kernel_start, kernel_end, end] = relative_nanos(node).map(|ns| node.all_start_nanos + ns);
    let times = [before, node.scheduled_nanos, node.all_start_nanos, kernel_start, kernel_end, end, now()];
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?}");
}

#[test]
fn sizes_are_in_megabytes_from_a_tenth_of_one() {
    const SIZES: [(u64, &str); 7] = [
        (0, "[0B]"),
        (104_857, "[104857B]"),
        (104_858, "[0.1MB]"),
        (262_144, "[0.2MB]"),
        (786_432, "[0.8MB]"),
        (1_572_864, "[1.5MB]"),
        (1 << 40, "[1048576.0MB]"),
    ];
    let stats = stats_of(|| {
        for (start, (bytes, _)) in (T..).zip(SIZES) {
            transfer!("t", from: "a", to: "b", bytes: bytes, start: start, end: start).end();
        }
    });
    assert_eq!(labels(&stats), SIZES.map(|(_, size)| format!("{size} t from a to b")));
}

#[test]
fn an_ops_label_has_its_large_allocators_and_its_inputs() {
    let stats = stats_of(|| {
        let op = Op::builder("y", "Concat").inputs(["n", "n:1"]).register().begin();
        op.input("^n");
        op.memory(MemoryUse::new("small", 104_857).peak(104_857));
        op.memory(MemoryUse::new("gpu", 3 << 20).peak(1 << 19));
        op.memory(MemoryUse::new("no_peak", 104_858));
        op.end();
        activity!("own", "Op", label: "as given").end();
    });
    assert_eq!(labels(&stats), ["[gpu 3.0MB 0.5MB] [no_peak 0.1MB] y = Concat(n, n:1, ^n)", "as given"]);
}

#[test]
fn detail_text_has_a_size_only_if_the_outputs_together_are_large() {
    let stats = stats_of(|| {
        for second in [4_857, 4_858] {
            let op = activity!("y", "Split");
            op.output(Output::new(0, DataType::U8, &[100_000]).bytes(100_000));
            op.output(Output::new(1, DataType::U8, &[second]).bytes(second));
        }
    });
    let mut node = NodeDef::default();
    (node.name, node.op, node.input) = ("y".into(), "Split".into(), vec!["x".into(), "^w".into()]);
    let texts: Vec<_> = nodes(&stats).into_iter().map(|stats| stats.detail_text(&node)).collect();
    assert_eq!(texts, ["y = Split(x, ^w)", "[0.1MB] y = Split(x, ^w)"]);
}

#[test]
fn a_release_is_filed_under_the_op_that_allocated() {
    let stats = stats_of(|| {
        let op = activity!("producer", "Op", start: T, end: T + 9000);
        op.allocate_at("cpu", 100, T + 1000).release_at(T + 2000);
        let kept = op.allocate_at("cpu", 60, T + 3000);
        op.end();
        let consumer = activity!("consumer", "Op", start: T + 10_000, end: T + 30_000);
        std::thread::spawn(move || kept.release_at(T + 20_000)).join().unwrap();
        kept.release_at(T + 25_000);
        consumer.end();
    });
    let [producer, consumer] = nodes(&stats)[..] else { panic!("{stats:?}") };
    let [used] = &producer.memory[..] else { panic!("{producer:?}") };
    let since = |micros| micros - T as i64 / 1000;
    let records: Vec<_> =
        used.allocation_records.iter().map(|record| (since(record.alloc_micros), record.alloc_bytes)).collect();
    assert_eq!(records, [(1, 100), (2, -100), (3, 60), (20, -60)]);
    assert_eq!(
        (used.allocator_name.as_str(), used.total_bytes, used.peak_bytes, used.live_bytes),
        ("cpu", 160, 100, 60)
    );
    assert_eq!(consumer.memory, []);
}

#[test]
fn outputs_are_by_slot_and_the_last_word_counts() {
    let stats = stats_of(|| {
        let op = activity!("a", "Op");
        op.output(Output::new(1, DataType::I64, &[9, 9, 9]));
        op.output(Output::new(0, DataType::BOOL, &[0u8; 0].map(u64::from)));
        op.output(Output::new(1, DataType::F16, &[-1, 3]).bytes(6));
        op.memory_stats(11, 22);
    });
    let node = nodes(&stats)[0];
    let outputs = node.output.iter().map(|output| {
        let tensor = output.tensor_description.as_ref().unwrap();
        (output.slot, tensor.dtype, tensor.shape.as_ref().unwrap().dim.iter().map(|dim| dim.size).collect::<Vec<_>>())
    });
    assert_eq!(outputs.collect::<Vec<_>>(), [(0, 10, vec![]), (1, 19, vec![-1, 3])]);
    let memory = node.memory_stats.as_ref().unwrap();
    assert_eq!((memory.temp_memory_size, memory.persistent_memory_size), (11, 22));
    assert!(!node.is_transfer());
}

#[test]
fn a_transfer_is_filed_under_its_destination() {
    let stats = stats_of(|| {
        let late = transfer!("w", from: "/task:1", to: "/task:2", method: "RecvBuf", details: " (retry)", start: T + 900, end: T + 3100);
        std::thread::spawn(move || late.bytes(16)).join().unwrap();
        steptrace::sent!("w", from: "/task:1", to: "/task:2", bytes: 16);
    });
    assert_eq!((device_names(&stats), names(&stats)), (vec!["/task:2"], vec!["RecvBuf"]));
    assert_eq!(labels(&stats), ["[16B] w from /task:1 to /task:2 (retry)"]);
    let node = nodes(&stats)[0];
    assert_eq!((relative_nanos(node), relative_micros(node)), ([0, 2200, 2200], [0, 3, 3]));
    let [output] = &node.output[..] else { panic!("{node:?}") };
    let mut tensor = output.tensor_description.clone().unwrap();
    let buffer = tensor.allocation_description.as_mut().unwrap();
    assert_eq!((output.slot, std::mem::take(&mut buffer.requested_bytes)), (0, 16));
    assert_eq!(tensor.allocation_description.take(), Some(Default::default()));
    assert_eq!(tensor, Default::default());
    assert!(node.is_transfer());
}

#[test]
fn each_device_comes_once_with_its_nodes_by_start_and_its_threads_named() {
    let stats = stats_of(|| {
        steptrace::set_thread_name("first");
        activity!("c", "Op", start: T + 3, end: T + 4).end();
        activity!("elsewhere", "Op", device: "/gpu", start: T + 2, end: T + 3).end();
        let context = steptrace::StepContext::current();
        let work = move || {
            let _in_step = context.enter();
            activity!("b", "Op", start: T + 1, end: T + 9).end();
            steptrace::set_thread_device("/gpu");
            activity!("by_thread", "Op", start: T + 1, end: T + 2).end();
            Op::builder("registered", "Op").device("/tpu").register().begin().end();
        };
        std::thread::Builder::new().name("second".into()).spawn(work).unwrap().join().unwrap();
        activity!("a", "Op", start: T, end: T + 1).end();
    });
    assert_eq!(device_names(&stats), ["/gpu", CPU, "/tpu"]);
    assert_eq!(names(&stats), ["by_thread", "elsewhere", "a", "b", "c", "registered"]);
    let cpu = &stats.dev_stats[1];
    let threads: Vec<_> = cpu.node_stats.iter().map(|node| cpu.thread_names[&node.thread_id].as_str()).collect();
    assert_eq!(threads, ["first", "second", "first"]);
}

#[test]
fn an_activity_is_expensive_by_default_and_its_parts_are_apart() {
    let recorded = steptrace_testkit::Scenario::new().run(|| {
        activity!("scope/node:0", "MatMul").end();
        activity!("cheap", "Identity", expensive: false).end();
        activity!("", "OnlyType").end();
        activity!("only_name", "").end();
    });
    let stats = crate::all_steps(&recorded.run()).outside().step_stats();
    assert_eq!(names(&stats), ["scope/node:0", "OnlyType", "only_name"]);
    assert_eq!(labels(&stats)[0], "scope/node:0 = MatMul()");
}

#[test]
fn an_op_counts_once_whichever_way_the_executor_records_it() {
    let stats = stats_of(|| {
        assert!(steptrace::enabled!(category: Compute));
        for way in ["activity", "annotation", "annotation_around", "activity_around"] {
            let _compute = region!(way, category: Compute);
            let outer = if way.starts_with("activity") { activity!(way, "Op") } else { annotation!(way, "Op") };
            let inner = match way {
                "annotation_around" => activity!(way, "Op"),
                "activity_around" => annotation!(way, "Op"),
                _ => region!("part", category: Inner),
            };
            (if way.ends_with("around") { &inner } else { &outer }).input("x");
            outer.output(Output::new(0, DataType::F32, &[2]));
        }
        let _outer = activity!("recursive", "Call");
        activity!("recursive", "Call").end();
    });
    let once = ["activity", "annotation", "annotation_around", "activity_around"].map(|way| format!("{way} = Op(x)"));
    assert_eq!(labels(&stats)[..4], once);
    assert!(nodes(&stats)[..4].iter().all(|node| node.output.len() == 1));
    assert_eq!(names(&stats)[4..], ["recursive", "recursive"]);
}

#[test]
fn the_executors_check_is_false_when_nobody_wants_the_op() {
    let recorded = steptrace_testkit::Scenario::new().run(|| {
        let ops =
            [true, false].map(|expensive| Op::builder(&format!("{expensive}"), "Op").expensive(expensive).register());
        let _step = steptrace::step!(1);
        assert_eq!(ops.each_ref().map(Op::is_enabled), [true, false]);
        assert_eq!(ops.each_ref().map(|op| op.begin().is_recording()), [true, false]);
    });
    assert_eq!(names(&crate::all_steps(&recorded.run()).merged().step_stats()), ["true"]);
}

#[test]
fn plain_ops_of_one_site_keep_their_own_names_when_encoded_directly() {
    let long = "n".repeat(300);
    let stats = stats_of(|| {
        for (name, op_type) in [("a", "Add"), ("b", "Add"), ("a", "Mul"), ("", "NoOp"), (&long, "Add"), ("a", "Add")] {
            activity!(name, op_type, rows = 3).end();
        }
    });
    let long = format!("{long} = Add()");
    assert_eq!(labels(&stats), ["a = Add()", "b = Add()", "a = Mul()", "NoOp = NoOp()", &long, "a = Add()"]);
}
