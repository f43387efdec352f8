//! Public traces of PyTorch's profiler, against figures that TraceLens publishes and HolisticTraceAnalysis computes.
//!
//! The traces are not in the repository. These tests run when `STEPTRACE_KINETO_TRACES` names their folder.

use std::path::PathBuf;

use serde_json::{Value as Json, json};

use crate::job::*;
use crate::tool;

fn traces() -> Option<PathBuf> {
    let folder = std::env::var_os("STEPTRACE_KINETO_TRACES").map(PathBuf::from);
    folder.or_else(|| {
        eprintln!("skipped: STEPTRACE_KINETO_TRACES is not set");
        None
    })
}

fn number(of: &Json, key: &str) -> f64 {
    of[key].as_f64().unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 0.002 * expected, "{found} is not {expected}");
}

#[test]
fn a_steps_compute_time_is_what_other_tools_give() {
    let Some(traces) = traces() else { return };
    let cases = [
        ("single/qwen-h100.json.gz", "6", 31.760e6, Some(31.903e6)),
        ("single/qwen-mi300.json.gz", "6", 29.743e6, None),
        ("two-of-128-ranks", "551", 106.252e6, None),
    ];
    for (trace, step, compute_ns, with_memsets_ns) in cases {
        let device = &tool::json(&["summary", "--step", step], traces.join(trace))["devices"][0];
        assert_near(number(device, "compute_ns"), compute_ns);
        with_memsets_ns
            .into_iter()
            .for_each(|ns| assert_near(number(device, "compute_ns") + number(device, "memset_ns"), ns));
        let turn = &explain(&["--step", step], traces.join(trace))["step"]["bound"]["devices"][0];
        assert_near(number(turn, "compute_ns"), compute_ns);
    }
}

#[test]
fn eight_ranks_have_their_overlap_and_their_straggler() {
    let Some(job) = traces().map(|traces| traces.join("dlrm-8-ranks")) else { return };
    let computes_us = [1034.0, 1246.0, 1068.0, 1240.0, 1126.0, 1041.0, 1051.0, 1059.0];
    let overlaps = ["4.50", "2.47", "7.88", "3.31", "0.56", "0.64", "7.56", "9.51"];
    let devices = &tool::json(&["summary"], &job)["devices"];
    for rank in 0..8 {
        assert_near(number(&devices[rank], "compute_ns"), computes_us[rank] * 1e3);
        let share = number(&devices[rank], "overlap_ns") / number(&devices[rank], "communication_ns");
        assert_eq!(format!("{:.2}", 100.0 * share), overlaps[rank]);
    }
    let found = explain(&[], &job);
    let straggler = &found["step"]["straggler"];
    assert_eq!([&straggler["rank"], &straggler["latest"]["first"]["rank"]], [7, 1]);
    assert_eq!(format!("{:.1}", number(&straggler["latest"], "after_ns") / 1e6), "7.6");
    tool::assert_has(&found["bound"], json!({"by": "launches", "rank": 7}));
}

#[test]
fn each_trace_says_what_binds_it_and_claims_no_fault() {
    let Some(traces) = traces() else { return };
    let cases = [
        ("qwen-h100", Some("device")),
        ("vllm-graph", Some("device")),
        ("nccl-groups", Some("launches")),
        ("alexnet", Some("launches")),
        ("event-sync", Some("launches")),
        ("rocm-mi250", Some("launches")),
        ("triton", Some("launches")),
        ("cpu-only", None),
    ];
    for (name, by) in cases {
        let found = explain(&[], traces.join(format!("single/{name}.json.gz")));
        assert_eq!((found["bound"]["by"].as_str(), &found["findings"]), (by, &json!([])), "{name}");
        if name == "rocm-mi250" {
            assert_eq!(found["bound"]["largest"][0]["name"], "hipLaunchKernel");
        }
    }
}
