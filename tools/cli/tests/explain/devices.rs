//! Steps that launch work on devices: what they are bound by, and the path onto a device and back.

use std::ops::Range;

use serde_json::{Value as Json, json};
use steptrace_testkit::synthetic::{Category, Clock, EventKind, Process, Site, Thread, Value, key};
use tempfile::TempDir;

use crate::job::*;
use crate::tool;

const GPU: &str = "/device:GPU:0";
const COMPUTE: u64 = 7;
const NETWORK: u64 = 20;
const CALL_NS: u64 = 4 * US;
const LATENCY_NS: u64 = 10 * US;

struct Work {
    site: Site<'static>,
    during: Range<u64>,
    attributes: Vec<(u32, Value<'static>)>,
}

/// A thread that drives a device.
struct Host<'a, 'b> {
    thread: &'b mut Thread<'a>,
    now_ns: u64,
    /// When the stream `COMPUTE` is free.
    free_ns: u64,
    works: Vec<Work>,
}

impl Host<'_, '_> {
    fn span(&mut self, site: Site<'_>, ns: u64) {
        self.thread.span(site, self.now_ns..self.now_ns + ns, &[]);
        self.now_ns += ns;
    }

    /// The runtime's call takes `call_ns`.
    fn launch_at(&mut self, name: &'static str, category: Category, stream: u64, during: Range<u64>, call_ns: u64) {
        let (id, now_ns) = (Value::Uint(self.works.len() as u64 + 1), self.now_ns);
        self.thread.nest(Site::region("launch").category(Category::Launch), now_ns..now_ns + call_ns, |thread| {
            thread.point(Site::new(EventKind::Launch, name), now_ns, &[(key::CORRELATION, id)]);
        });
        self.now_ns += call_ns;
        let attributes = vec![(key::DEVICE, GPU.into()), (key::STREAM, stream.into()), (key::CORRELATION, id)];
        self.works.push(Work { site: Site::new(EventKind::DeviceWork, name).category(category), during, attributes });
    }

    fn launch(&mut self, name: &'static str, category: Category, ns: u64) {
        let start_ns = self.free_ns.max(self.now_ns + LATENCY_NS);
        self.free_ns = start_ns + ns;
        self.launch_at(name, category, COMPUTE, start_ns..self.free_ns, CALL_NS);
    }

    fn synchronize(&mut self, stream: Option<u64>, done_ns: u64) {
        let end_ns = self.now_ns.max(done_ns) + LATENCY_NS;
        let named: Vec<_> =
            [(key::DEVICE, GPU.into())].into_iter().chain(stream.map(|id| (key::STREAM, id.into()))).collect();
        self.thread.span(Site::region("synchronize").category(Category::Wait), self.now_ns..end_ns, &named);
        self.now_ns = end_ns;
    }

    fn steps(&mut self, count: u64, mut inside: impl FnMut(&mut Self, u64)) {
        for id in 0..count {
            let (step, _) = self.thread.begin_step(id, None, self.now_ns);
            inside(self, id);
            self.thread.end(step, self.now_ns);
        }
    }
}

fn write(dir: &TempDir, process: Process, program: impl Fn(&mut Host<'_, '_>)) {
    process.write(dir, |recording| {
        let mut host = Host { thread: &mut recording.thread("main"), now_ns: MS, free_ns: 0, works: Vec::new() };
        program(&mut host);
        let mut reporter = recording.thread("reporter");
        let at_ns = host.works.iter().map(|work| work.during.end).fold(host.now_ns, u64::max);
        for Work { site, during, mut attributes } in host.works {
            attributes.extend([(key::START, Value::Unix(during.start)), (key::END, Value::Unix(during.end))]);
            reporter.span(site, at_ns..at_ns, &attributes);
        }
    });
}

fn one_rank(program: impl Fn(&mut Host<'_, '_>)) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    write(&dir, rank(0), program);
    dir
}

/// Each step loads, copies, launches 100 kernels and waits for them.
fn training(steps: u64, [load_ns, copy_ns, op_ns, kernel_ns]: [u64; 4]) -> TempDir {
    one_rank(|host| {
        host.steps(steps, |host, _| {
            let start_ns = host.now_ns;
            host.now_ns += load_ns;
            host.thread.nest(Site::region("next").category(Category::Input), start_ns..host.now_ns, |thread| {
                thread.span(Site::activity("stack", "Stack"), start_ns + load_ns / 4..start_ns + load_ns, &[]);
            });
            host.launch("to_device", Category::Memcpy, copy_ns);
            for _ in 0..100 {
                host.span(Site::activity("linear", "MatMul"), op_ns);
                host.launch("gemm", Category::Kernel, kernel_ns);
            }
            host.synchronize(None, host.free_ns);
        });
    })
}

/// What binds, and the largest thing in it. The times of each device must add up.
#[track_caller]
fn bound(bound: &Json) -> [&str; 2] {
    for turn in bound["devices"].as_array().unwrap() {
        let parts = ["compute_ns", "communication_ns", "copies_ns", "input_ns", "launches_ns", "queued_ns"];
        assert_eq!(turn["duration_ns"], parts.iter().map(|key| turn[key].as_u64().unwrap()).sum::<u64>(), "{turn}");
    }
    [&bound["by"], &bound["largest"][0]["name"]].map(|text| text.as_str().unwrap())
}

#[test]
fn a_step_is_bound_by_what_takes_most_of_the_devices_turn() {
    let cases = [
        ([100, 20, 20, 500], ["device", "gemm"]),
        ([100, 20, 200, 5], ["launches", "linear"]),
        ([90_000, 20, 20, 500], ["input", "stack"]),
        ([100, 90_000, 20, 500], ["copies", "to_device"]),
    ];
    for (steps, (times_us, expected)) in [1, 2, 12].into_iter().flat_map(|steps| cases.map(|case| (steps, case))) {
        let found = explain(&[], training(steps, times_us.map(|us| us * US)));
        assert_eq!([bound(&found["bound"]), bound(&found["step"]["bound"])], [expected; 2], "{found:#}");
        tool::assert_has(&found["bound"]["devices"][0], json!({"compute_ns": 100 * times_us[3] * US, "kernels": 100}));
        assert_eq!(found["findings"], json!([]));
    }
    let dir = training(12, [100 * US, 20 * US, 200 * US, 5 * US]);
    assert_says(&dir, "A typical step is bound by launches: /device:GPU:0 on rank 0 is idle for 19.9 ms of 20.5 ms");
    assert!(tool::steptrace(&["report", "-o", "-"], &dir).exits(0).stdout.contains("is bound by launches"));
}

#[test]
fn a_host_that_never_waits_is_bound_by_the_device_that_it_runs_ahead_of() {
    let dir = one_rank(|host| {
        host.steps(3, |host, _| {
            host.span(Site::region("next").category(Category::Input), 2 * MS);
            (0..10).for_each(|_| host.launch("gemm", Category::Kernel, 3 * MS));
        });
    });
    let found = explain(&["--step", "2"], &dir);
    assert_eq!(bound(&found["step"]["bound"]), ["device", "gemm"]);
    tool::assert_has(&found["step"]["bound"]["devices"][0], json!({"duration_ns": 30 * MS, "input_ns": 0}));
}

#[test]
fn kernels_are_added_up_by_the_op_that_launched_them_and_long_gaps_are_not_computing() {
    let job = |gap_ns: u64| {
        one_rank(|host| {
            host.steps(1, |host, _| {
                let op = host.thread.begin(Site::activity("linear", "MatMul"), host.now_ns, &[]);
                for name in ["gemm", "bias", "gemm"] {
                    host.launch(name, Category::Kernel, MS);
                    host.free_ns += gap_ns;
                }
                host.thread.end(op, host.now_ns);
            });
        })
    };
    assert_says(job(0), "goes to the kernels of linear (3.00 ms). The costliest kernel is gemm (2.00 ms).");
    assert_eq!(explain(&[], job(5 * MS))["bound"]["by"], "queued");
}

#[test]
fn a_run_without_steps_is_taken_as_a_whole() {
    let dir = one_rank(|host| {
        for _ in 0..10 {
            host.launch("gemm", Category::Kernel, 50 * US);
            host.span(Site::region("sample"), MS);
        }
    });
    assert_eq!(bound(&explain(&[], &dir)["bound"]), ["launches", "sample"]);
    assert_says(&dir, "The run is bound by launches");
}

#[test]
fn a_wait_leads_to_the_stream_that_it_names_and_time_in_no_span_to_none() {
    let dir = one_rank(|host| {
        host.steps(1, |host, _| {
            host.launch_at("named", Category::Kernel, COMPUTE, 2 * MS..5 * MS, CALL_NS);
            host.launch_at("other", Category::Kernel, NETWORK, 2 * MS..5 * MS + 5 * US, CALL_NS);
            host.synchronize(Some(COMPUTE), 5 * MS);
            host.launch("unawaited", Category::Kernel, 900 * US);
            host.now_ns += MS;
        });
    });
    let expected =
        ["queue 0 named 1000", "op 0 named 3000", "wake 0 synchronize 10", "op 0 launch 4", "uncovered 0 null 1000"];
    assert_eq!(path(&explain(&[], &dir)), expected);
}

#[test]
fn a_launch_that_blocks_on_a_full_queue_leads_to_the_slow_kernel() {
    let dir = one_rank(|host| {
        host.steps(20, |host, id| {
            // The queue holds one kernel, so the second launch returns when the first kernel ends.
            host.launch("attention", Category::Kernel, if id == 9 { 300 * MS } else { 10 * MS });
            let start_ns = host.free_ns;
            host.free_ns += 2 * US;
            host.launch_at("relu", Category::Kernel, COMPUTE, start_ns..host.free_ns, start_ns + 5 * US - host.now_ns);
        });
    });
    let found = explain(&[], &dir);
    assert_eq!(patterns(&found), ["slow_op 0 attention once 9"]);
    assert_eq!(found["findings"][0]["confidence"], "likely");
}

/// Hosts launch `backward`, an all-reduce on another stream and `update` at once, and then wait. Rank 1's host is the
/// last to do so, but `backward` takes as long as `backward_ns` says of a rank and a step.
fn data_parallel_on_devices(
    ranks: Range<u64>,
    steps: u64,
    names_group: bool,
    backward_ns: impl Fn(u64, u64) -> u64,
) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for number in ranks {
        let clock = Clock::new().offset_ns(number as i64 * 3_000_000_000);
        write(&dir, rank(number).ranks(3).host(&format!("host{number}")).clock(clock), |host| {
            host.steps(steps, |host, id| {
                let start_ns = host.now_ns + LATENCY_NS;
                let arrived_ns = |rank: u64| start_ns + backward_ns(rank, id) + US;
                let reduced_ns = (0..3).map(arrived_ns).max().unwrap() + 2 * MS;
                host.launch("backward", Category::Kernel, backward_ns(number, id));
                host.span(Site::region("bucket"), if number == 1 { MS } else { US });
                host.launch_at("wait", Category::Wait, NETWORK, host.now_ns..host.now_ns + US, CALL_NS);
                host.launch_at("AllReduce", Category::Communication, NETWORK, arrived_ns(number)..reduced_ns, CALL_NS);
                host.works.last_mut().unwrap().attributes.extend(call(id, 3, 4096).into_iter().filter(|_| names_group));
                host.launch_at("wait", Category::Wait, COMPUTE, host.now_ns..host.now_ns + US, CALL_NS);
                host.free_ns = reduced_ns + US;
                host.launch("update", Category::Kernel, MS);
                host.synchronize(None, host.free_ns);
            });
        });
    }
    dir
}

fn slow_in(step: u64) -> impl Fn(u64, u64) -> u64 {
    move |rank, id| if (rank, id) == (2, step) { 110 * MS } else { 10 * MS }
}

#[test]
fn a_collective_is_judged_by_when_each_ranks_kernel_began() {
    let found = explain(&[], data_parallel_on_devices(0..3, 20, true, slow_in(9)));
    assert_eq!(patterns(&found), ["slow_op 2 backward once 9"]);
    tool::assert_has(&found["findings"][0], json!({"confidence": "shown", "lost_ns": 100 * MS}));
    tool::assert_has(&found["step"]["straggler"], json!({"rank": 2, "times_last": 1, "collectives": 1}));
    let long: Vec<_> = path(&found).into_iter().filter(|part| part.ends_with("000")).collect();
    assert!(long[0] == "op 2 backward 110000" && long[1].ends_with("AllReduce 2000"), "{long:?}");
}

#[test]
fn one_step_shows_who_was_late_and_what_that_rank_is_bound_by() {
    let dir = data_parallel_on_devices(0..3, 1, true, slow_in(0));
    let found = explain(&[], &dir);
    assert_eq!((bound(&found["bound"]), &found["bound"]["rank"]), (["device", "backward"], &json!(2)));
    tool::assert_has(&found["bound"]["devices"][0], json!({"by": "communication", "early_ns": 100 * MS}));
    assert_says(&dir, "The others waited for rank 2, which came to AllReduce 100 ms after rank ");
}

#[test]
fn the_run_lasts_until_the_device_has_done_the_last_steps_work() {
    let explained = |slow_ns: u64| {
        let dir = one_rank(|host| {
            host.steps(30, |host, id| {
                let earlier_ns = host.free_ns;
                host.launch("gemm", Category::Kernel, if id < 20 { 10 * MS } else { slow_ns });
                let end_ns = host.now_ns.max(earlier_ns) + LATENCY_NS;
                host.span(Site::region("synchronize").category(Category::Wait), end_ns - host.now_ns);
            });
        });
        explain(&[], dir)
    };
    let (slow, healthy) = (explained(110 * MS), explained(10 * MS));
    let total_ns = |found: &Json| found["session"]["total_ns"].as_u64().unwrap();
    assert_eq!(patterns(&slow), ["slow_op 0 gemm since 20"]);
    assert_eq!(total_ns(&slow) - total_ns(&healthy), 10 * 100 * MS);
    assert!(slow["findings"][0]["lost_ns"].as_u64().unwrap().abs_diff(10 * 100 * MS) < MS, "{}", slow["text"]);
}

#[test]
fn a_rank_that_is_always_last_moves_no_clock() {
    let found =
        explain(&[], data_parallel_on_devices(0..3, 20, true, |rank, _| if rank == 2 { 50 * MS } else { 10 * MS }));
    assert_eq!(patterns(&found), ["slow_op 2 backward always null"]);
    assert_eq!(found["step"]["straggler"]["latest"]["after_ns"], 40 * MS);
}

#[test]
fn a_slow_collective_is_not_blamed_without_every_ranks_kernel() {
    for (ranks, names_group) in [(0..2, true), (0..1, false)] {
        let found = explain(&[], data_parallel_on_devices(ranks, 20, names_group, slow_in(9)));
        assert_eq!(patterns(&found), ["unknown null AllReduce once 9"]);
    }
}

#[test]
fn summary_has_the_unions_of_each_device() {
    let dir = one_rank(|host| {
        let works = [
            (Category::Kernel, 1, 10..14),
            (Category::Kernel, 2, 12..16),
            (Category::Communication, 3, 15..20),
            (Category::Wait, 1, 14..40),
            (Category::Memcpy, 4, 19..22),
            (Category::Memory, 4, 29..30),
        ];
        for (category, stream, during) in works {
            host.launch_at("work", category, stream, during.start * MS..during.end * MS, CALL_NS);
        }
    });
    let expected = json!({
        "device": GPU, "rank": 0, "wall_ns": 20 * MS, "compute_ns": 6 * MS, "communication_ns": 5 * MS, "overlap_ns": MS,
        "memcpy_ns": 3 * MS, "memset_ns": MS, "idle_ns": 7 * MS, "estimated": false,
    });
    tool::assert_has(&tool::json(&["summary"], &dir)["devices"][0], expected);
    assert!(tool::steptrace(&["summary"], &dir).exits(0).stdout.contains("35.0%"));
    assert_eq!(tool::json(&["summary"], data_parallel(|_, _, _| 0))["devices"], json!([]));
}
