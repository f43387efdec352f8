//! Slow runs of real programs, as the first release recorded them.

use std::path::PathBuf;

use serde_json::{Value as Json, json};

use crate::job::*;
use crate::tool;

fn path_of(name: &str) -> PathBuf {
    format!("{}/tests/data/cases/{name}.steptrace", env!("CARGO_MANIFEST_DIR")).into()
}

fn case(name: &str) -> Json {
    explain(&[], path_of(name))
}

#[track_caller]
fn assert_ms(value: &Json, ms: f64) {
    let found = value.as_f64().unwrap() / 1e6;
    assert!((found - ms).abs() <= 0.05 * ms, "{found} ms is not about {ms}");
}

#[test]
fn a_rank_that_is_throttled_late_is_slow_since_then() {
    let found = case("throttle-late");
    assert_eq!(patterns(&found), ["slow_op 2 forward since 28"]);
    assert_eq!(found["findings"][0]["confidence"], "shown");
    assert_ms(&found["findings"][0]["lost_ns"], 12.0 * 200.0);
}

#[test]
fn an_op_that_grows_is_a_drift() {
    let found = case("drift");
    // It gains 1 ms in every tenth step, so the line through it leaves the first level in the middle of that.
    assert_eq!(patterns(&found), ["slow_op null dense drift 5"]);
    assert!(
        found["findings"][0]["lost_ns"].as_u64().unwrap().abs_diff(200 * 19 / 2 * MS) < 10 * MS,
        "{}",
        found["text"]
    );
}

#[test]
fn pauses_on_all_ranks_in_turn_are_one_finding_in_steps_or_between_them() {
    for name in ["gc-often", "gc-between-steps"] {
        let found = case(name);
        let first = &found["findings"][0];
        assert_eq!((findings(&found), &first["pattern"]), (vec!["slow_op null gc".to_owned()], &json!("periodic")));
        assert!(first["ranks"].as_array().unwrap().len() >= 3, "{first:#}");
        assert_ms(&first["lost_ns"], 300.0 * first["steps"].as_f64().unwrap());
    }
}

#[test]
fn warm_up_comes_last() {
    let found = patterns(&case("warm-up"));
    assert!(found[0].starts_with("slow_op 2") && found[0].ends_with("once 25"), "{found:?}");
    assert!(found.len() == 2 && found[1].ends_with("warm_up 0"), "{found:?}");
}

#[test]
fn a_kind_of_step_is_periodic() {
    let found = case("accumulate-healthy");
    assert_eq!(findings(&found)[0], "slow_collective null AllReduce");
    assert!(patterns(&found).iter().all(|finding| finding.contains(" periodic ")), "{found:#}");
}

#[test]
fn the_stage_that_holds_a_pipeline_back_is_found_and_its_fix_gives_the_even_pipeline() {
    let (uneven, even) = (case("pipeline-last-stage"), case("pipeline-even"));
    assert_eq!((patterns(&uneven), patterns(&even)), (vec!["slow_op 3 loss always null".to_owned()], vec![]));
    let mean_ns = |found: &Json, lost_ns: f64| {
        (found["session"]["total_ns"].as_f64().unwrap() - lost_ns) / found["session"]["steps"].as_f64().unwrap()
    };
    assert_ms(&mean_ns(&uneven, uneven["findings"][0]["lost_ns"].as_f64().unwrap()).into(), mean_ns(&even, 0.0) / 1e6);
    // Four stages and four microbatches leave each stage idle for 3 slots of 7.
    assert!((0.40..0.45).contains(&even["session"]["waiting_share"].as_f64().unwrap()), "{}", even["session"]);
    assert_says(path_of("pipeline-even"), "(in a pipeline, the bubble)");
}

#[test]
fn no_figure_exceeds_the_step() {
    let found = case("grid-slow");
    let (first, step) = (&found["findings"][0], &found["step"]);
    assert_eq!([&first["rank"], &first["pattern"]], [&json!(5), &json!("once")]);
    assert_ms(&first["lost_ns"], 250.0);
    for figure in [&first["added_ns"], &first["duration_ns"], &step["straggler"]["late_ns"]] {
        assert!(figure.as_u64().unwrap() <= step["duration_ns"].as_u64().unwrap(), "{found:#}");
    }
}

#[test]
fn an_overwritten_arrival_makes_the_cause_unknown() {
    assert_eq!(patterns(&case("wrapped-rank")), ["unknown null AllReduce once 10"]);
    assert_says(path_of("wrapped-rank"), "rank 1 from that time were overwritten; a larger STEPTRACE_BUFFER");
}

#[test]
fn threads_that_are_slow_at_once_cost_the_time_of_one() {
    let found = case("pool-all");
    assert_eq!(patterns(&found), ["slow_op null apply once 20"]);
    assert_ms(&found["findings"][0]["duration_ns"], 200.0);
    assert_says(path_of("pool-all"), "on each of 4 threads");
}

#[test]
fn the_worker_with_the_skewed_keys_is_named_with_its_fields() {
    let found = case("pool-skew");
    assert_eq!(patterns(&found), ["slow_op null apply once 20"]);
    assert_eq!(found["findings"][0]["thread_name"], "w3");
    assert_eq!(found["findings"][0]["fields"], json!({"records": {"value": 20000, "typical": 5000}}));
}

#[test]
fn workers_that_each_open_the_step_share_it() {
    let found = case("worker-steps");
    assert_eq!(patterns(&found), ["slow_op null apply once 20"]);
    assert_eq!([&found["findings"][0]["thread_name"], &found["session"]["steps"]], [&json!("w1"), &json!(30)]);
}

#[test]
fn a_task_that_changes_threads_stays_in_its_span() {
    let found = case("migrate");
    assert_eq!(patterns(&found), ["wait null generate once 20"]);
    assert!(found["step"]["uncovered_ns"].as_u64().unwrap() < MS);
}

#[test]
fn skew_in_a_dataflow_is_found_behind_unlinked_waits() {
    for name in ["timely-skew", "timely-worker-steps"] {
        let found = case(name);
        let all = patterns(&found);
        assert_eq!(all[0], "slow_op 1 PageRank[0, 2, 3] once 20", "{all:?}");
        assert!(all.len() > 1 && all[1..].iter().all(|finding| finding.ends_with("warm_up 0")), "{all:?}");
        assert!(found["findings"][0]["lost_ns"].as_u64() > Some(85 * MS), "{}", found["text"]);
        assert!(found["findings"][0]["added_ns"].as_u64() < found["step"]["duration_ns"].as_u64());
    }
}

#[test]
fn a_request_waited_for_its_neighbour_s_prefill() {
    let found = explain(&["--step", "request:1957"], path_of("server"));
    let first = &found["findings"][0];
    assert_eq!([&first["name"], &first["thread_name"], &first["step"]], ["prefill", "engine", "1957"]);
    assert_eq!(first["culprit_step"], json!({"id": "2971", "session": "batch"}));
    assert_eq!([&first["fields"]["prompt_len"]["value"], &first["fields"]["request"]["value"]], [20000, 1955]);
    assert_eq!(found["tail"]["ops"][0]["name"], "kv_compact");
}

#[test]
fn the_slowest_batch_shows_its_warning() {
    let text = tool::steptrace(&["explain", "--step", "batch:1500"], path_of("server")).exits(0).stdout;
    assert!(text.lines().next().unwrap().contains("It logged WARN: KV cache full, compacting."), "{text}");
    assert_says(path_of("server"), "KV cache full, compacting");
}

#[test]
fn a_kernel_is_blamed_in_the_step_that_launched_it() {
    let found = case("device-behind");
    let first = &found["findings"][0];
    assert_eq!(findings(&found), ["slow_op 0 attention"]);
    assert_eq!([&first["step"], &first["delayed_step"]["id"], &first["pattern"]], ["12", "13", "once"]);
    [("duration_ns", 310.0), ("typical_ns", 10.0), ("lost_ns", 300.0)]
        .iter()
        .for_each(|(key, ms)| assert_ms(&first[key], *ms));
}

#[test]
fn given_times_and_device_clocks_stay_within_their_steps() {
    for name in ["late-kernels", "device-clock", "given-times"] {
        let found = case(name);
        assert!(found["step"]["duration_ns"].as_u64().is_none_or(|ns| ns < 1000 * MS), "{found:#}");
        assert_eq!(found["findings"], json!([]));
    }
}
