//! Traces of the form that PyTorch's profiler writes.

use steptrace_decode::{Category, EventKind};

use crate::{Imported, array, import, import_files, import_paths};

pub fn event(category: &str, name: &str, tid: u64, ts: u64, dur: u64, arguments: &str) -> String {
    let pid = if ["kernel", "gpu_memcpy", "cuda_sync", "gpu_user_annotation"].contains(&category) { 1 } else { 40 };
    format!(
        r#"{{"ph":"X","cat":"{category}","name":"{name}","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"args":{{{arguments}}}}}"#
    )
}

pub fn step(id: u64, ts: u64, dur: u64) -> String {
    event("user_annotation", &format!("ProfilerStep#{id}"), 40, ts, dur, "")
}

/// The header is last, as tools that rewrite traces leave it.
pub fn trace(rank: u64, ranks: u64, events: &[String]) -> String {
    let job = format!(r#""distributedInfo":{{"rank":{rank},"world_size":{ranks}}}"#);
    format!(r#"{{"traceEvents":{},"schemaVersion":1,{job},"baseTimeNanoseconds":1700000000000000000}}"#, array(events))
}

fn call(name: &str, ts: u64, dur: u64, correlation: u64) -> String {
    event("cuda_runtime", name, 40, ts, dur, &format!(r#""correlation":{correlation},"cbid":211"#))
}

fn on_device(category: &str, name: &str, ts: u64, dur: u64, correlation: u64, more: &str) -> String {
    event(category, name, 7, ts, dur, &format!(r#""device":1,"stream":7,"correlation":{correlation}{more}"#))
}

#[test]
fn steps_launches_kernels_and_waits_carry_over() {
    let trace = import(trace(
        3,
        8,
        &[
            on_device("kernel", "orphan", 10, 5, 1, ""),
            step(5, 10, 100),
            step(6, 110, 100),
            step(7, 210, 3),
            event("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 40, 11, 8, ""),
            event("python_function", "<built-in method get of Queue object at 0x7f03>", 40, 12, 5, r#""Python id":3"#),
            event("cpu_op", "aten::mm", 40, 20, 10, r#""Input Dims":[[2, 3], [3, 4]],"Ev Idx":9"#),
            call("cudaLaunchKernel", 22, 5, 2),
            on_device("kernel", "gemm", 120, 30, 2, r#","grid":[8,1,1]"#),
            on_device("gpu_user_annotation", "ProfilerStep#5", 120, 30, 2, ""),
            event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 41, 115, 10, ""),
            call("cudaMemcpyAsync", 130, 2, 3),
            on_device("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", 150, 2, 3, r#","bytes":4"#),
            call("cudaStreamSynchronize", 133, 20, 4),
            call("cudaStreamWaitEvent", 160, 1, 5),
            on_device("cuda_sync", "Stream Wait Event", 160, 1, 5, r#","wait_on_stream":9"#),
            call("cudaMemcpyAsync", 170, 9, 6),
            on_device("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 175, 2, 6, ""),
            call("cudaDeviceSynchronize", 211, 1, 7),
        ],
    ));
    let who = trace.run.processes()[0].description();
    assert_eq!((who.rank, who.ranks, who.pid, trace.origin_ns), (Some(3), Some(8), 40, 1_700_000_000_000_010_000));
    assert_eq!(trace.all("step").iter().map(|step| step.step).collect::<Vec<_>>(), [Some(5), Some(6)]);
    assert_eq!((trace.get("ProfilerStep#7").kind, trace.all("ProfilerStep#5").len()), (EventKind::Region, 0));

    let (op, kernel) = (trace.get("aten::mm"), trace.get("gemm"));
    assert_eq!(
        (op.kind, op.self_ns, op.fact("Input Dims"), op.fact("Ev Idx")),
        (EventKind::Activity, 5000, Some("[[2, 3], [3, 4]]"), None)
    );
    // It ran during the next step.
    assert_eq!(
        (kernel.kind, kernel.step, kernel.start_ns, kernel.duration_ns),
        (EventKind::DeviceWork, Some(5), 110_000, 30_000)
    );
    assert_eq!(
        ["device", "stream", "grid"].map(|name| kernel.fact(name).unwrap()),
        ["/device:GPU:1", "7", "[8, 1, 1]"]
    );
    assert_eq!((trace.get("orphan").step, trace.all("launch").len()), (None, 4));
    let backward = trace.get("autograd::engine::evaluate_function: MmBackward0");
    assert_eq!((backward.step, backward.category), (Some(6), Category::Backward));
    assert_eq!(trace.get("<built-in method get of Queue object>").category, Category::Input);
    assert_eq!(
        (trace.get("Stream Wait Event").kind, trace.get("Stream Wait Event").category),
        (EventKind::DeviceWork, Category::Wait)
    );

    let on_host =
        trace.events.iter().filter(|event| event.category == Category::Wait && event.kind == EventKind::Region);
    let waits: Vec<_> = on_host.map(|wait| (&*wait.name, wait.fact("device").unwrap(), wait.fact("stream"))).collect();
    let gpu = "/device:GPU:1";
    assert_eq!(
        waits,
        [
            ("cudaStreamSynchronize", gpu, Some("7")),
            ("cudaMemcpyAsync", gpu, Some("7")),
            ("cudaDeviceSynchronize", gpu, None)
        ]
    );
}

#[test]
fn a_kernel_keeps_its_launch_on_a_clock_that_is_behind() {
    let trace = import(trace(
        0,
        1,
        &[step(1, 9000, 100), call("cudaLaunchKernel", 9010, 5, 2), on_device("kernel", "early", 10, 5, 2, "")],
    ));
    assert_eq!(trace.get("early").step, Some(1));
}

/// One step, with a kernel for each collective and its start and duration.
fn rank(rank: u64, collectives: &[(&str, u64, u64)], described: &str) -> (&'static str, String) {
    let mut events = vec![step(1, 0, 900_000)];
    for (&(op, ts, dur), id) in collectives.iter().zip(1..) {
        events.push(event(
            "user_annotation",
            &format!("nccl:{op}"),
            40,
            id * 10,
            5,
            r#""Input Dims":[[2, 8]],"Input type":["c10::Half"]"#,
        ));
        events.push(call("cudaLaunchKernel", id * 10 + 1, 2, id));
        events.push(on_device(
            "kernel",
            "ncclKernel_SendRecv",
            ts,
            dur,
            id,
            &described.replace("SEQ", &(40 + id).to_string()),
        ));
    }
    (["a.json", "b.json"][rank as usize], trace(rank, 2, &events))
}

fn numbers(trace: &Imported) -> Vec<Option<&str>> {
    trace.all("ncclKernel_SendRecv").iter().map(|kernel| kernel.fact("seq")).collect()
}

#[test]
fn collectives_without_numbers_are_joined_only_if_order_and_times_agree() {
    let first = rank(0, &[("all_to_all", 1000, 500), ("all_reduce", 5000, 500)], "");
    let with = |second: &[(&str, u64, u64)]| import_files(&[first.clone(), rank(1, second, "")]);

    let joined = with(&[("all_to_all", 1400, 100), ("all_reduce", 5100, 400)]);
    assert_eq!(numbers(&joined), ["0", "0", "1", "1"].map(Some));
    let last = joined.all("ncclKernel_SendRecv")[3];
    assert_eq!((last.category, last.rank), (Category::Communication, Some(1)));
    assert_eq!(
        ["group", "size", "bytes", "op_type"].map(|name| last.fact(name).unwrap()),
        ["stream 7", "2", "32", "all_reduce"]
    );
    // Its clock is 2 ms ahead.
    assert_eq!(numbers(&with(&[("all_to_all", 3400, 100), ("all_reduce", 7100, 400)])), ["0", "0", "1", "1"].map(Some));

    let apart = [
        &[("all_reduce", 1400, 100), ("all_to_all", 5100, 400)][..],
        &[("all_to_all", 1400, 100)],
        &[("all_to_all", 1400, 100), ("all_reduce", 8000, 400)],
        &[("all_to_all", 501_400, 100), ("all_reduce", 505_100, 400)],
    ];
    for second in apart {
        assert!(numbers(&with(second)).iter().all(Option::is_none), "{second:?}");
    }
    let sends = [0, 1].map(|number| rank(number, &[("send 0->1", 1000, 500)], ""));
    assert_eq!(numbers(&import_files(&sends)), [None, None]);
}

#[test]
fn a_kernel_that_names_its_group_and_number_keeps_them() {
    let described = r#","Collective name":"allreduce","In msg nelems":10,"dtype":"Float","Group size":2,
        "Process Group Name":"3","Process Group Ranks":"[1, 0]","Seq":SEQ"#;
    let trace = import_files(&[rank(1, &[("all_reduce", 1000, 500)], described)]);
    let kernel = trace.get("ncclKernel_SendRecv");
    assert_eq!(
        ["group", "seq", "size", "rank", "bytes"].map(|name| kernel.fact(name).unwrap()),
        ["3 [1, 0]", "41", "2", "0", "40"]
    );
}

#[test]
fn gloos_spans_are_collectives_once_ranks_meet() {
    let of =
        |rank| trace(rank, 2, &[step(1, 0, 100), event("user_annotation", "gloo:all_reduce", 41, 10 + rank, 50, "")]);
    let both = import_files(&[("a.json", of(0)), ("b.json", of(1))]);
    assert!(
        both.all("gloo:all_reduce")
            .iter()
            .all(|call| call.kind == EventKind::Collective && call.fact("seq") == Some("0"))
    );
    let alone = import(of(0));
    assert_eq!(
        (alone.get("gloo:all_reduce").kind, alone.get("gloo:all_reduce").category),
        (EventKind::Region, Category::Communication)
    );
}

/// The counts are those of each `cat` in the files.
#[test]
fn public_traces_keep_every_kernel_and_its_step() {
    let Some(folder) = std::env::var_os("STEPTRACE_KINETO_TRACES").map(std::path::PathBuf::from) else { return };
    let cases =
        [("alexnet", 79, 16, 0), ("rocm-mi250", 14, 2, 1), ("vllm-graph", 425, 9, 0), ("qwen-h100", 1465, 1, 1)];
    for (name, kernels, copies, steps) in cases {
        let trace = import_paths(&[folder.join(format!("single/{name}.json.gz"))]);
        let count = |category| {
            trace.events.iter().filter(|it| it.kind == EventKind::DeviceWork && it.category == category).count()
        };
        assert_eq!(
            (count(Category::Kernel), count(Category::Memcpy), trace.all("step").len()),
            (kernels, copies, steps),
            "{name}"
        );
        assert!(trace.notes.is_empty(), "{:?}", trace.notes);
    }
    let joined =
        |name: &str| import_paths(&[folder.join(name)]).events.iter().filter(|it| it.fact("seq").is_some()).count();
    assert_eq!(joined("dlrm-8-ranks"), 8 * 8);
    // These files are samples of their ranks' kernels, and only the all-gathers are in both.
    assert_eq!(joined("two-of-128-ranks"), 2 * 2);
}
