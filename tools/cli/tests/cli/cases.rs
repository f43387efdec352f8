//! Steps and times of real programs, in recordings that the first release made.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::tool::{assert_has, column, item, items, json, steptrace};

const MS: u64 = 1_000_000;

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/cases/{name}.steptrace"))
}

fn sum(list: &Value, key: &str) -> u64 {
    items(list).iter().map(|item| item[key].as_u64().unwrap()).sum()
}

#[test]
fn kernels_that_are_reported_late_are_in_the_steps_that_launched_them() {
    let late = case("late-kernels");
    assert_eq!(
        column(&json(&["steps", "--category", "kernel"], &late)["steps"], "event_count"),
        json!([1, 1, 1, 1, 1, 1])
    );
    assert_eq!(
        column(&json(&["summary", "--step", "2", "--category", "kernel"], &late)["names"], "name"),
        json!(["kernel2"])
    );
    for words in [&["stepstats"][..], &["export", "-f", "chrome", "-o", "-"]] {
        let text = steptrace(&[words, &["--step", "2"]].concat(), &late).exits(0).stdout;
        assert!(text.contains("kernel2") && !text.contains("kernel3"), "{text}");
    }
}

#[test]
fn a_device_s_own_clock_is_put_on_the_host_s() {
    assert_eq!(json(&["summary"], case("device-clock"))["wall_ns"].as_u64().unwrap() / MS, 25);
    for step in items(&json(&["steps"], case("device-clock"))["steps"]) {
        let words = ["stepstats", "-f", "json", "--step", step["id"].as_str().unwrap(), "--category", "kernel"];
        let kernel = &steptrace(&words, case("device-clock")).exits(0).json()["dev_stats"][0]["node_stats"][0];
        let [step_ns, kernel_ns] =
            [&step["start_unix_ns"], &kernel["all_start_nanos"]].map(|ns| ns.as_str().unwrap().parse::<u64>().unwrap());
        assert!((step_ns..step_ns + MS).contains(&kernel_ns), "{step} {kernel}");
    }
}

#[test]
fn self_times_add_up_where_times_are_given() {
    let found = json(&["summary"], case("given-times"));
    assert_eq!(sum(&found["op_types"], "self_ns"), 10_004_000);
    assert_eq!(item(&found["names"], "name", "PageRank")["self_ns"], 10 * MS);
    assert_eq!(found["wall_ns"], sum(&found["names"], "self_ns"));
}

#[test]
fn workers_that_each_open_the_step_make_one_step() {
    for (name, count, processes) in [("worker-steps", 30, 1), ("timely-worker-steps", 40, 2)] {
        let steps = &json(&["steps"], case(name))["steps"];
        assert_eq!(column(steps, "id"), (0..count).map(|id| id.to_string()).collect::<Value>(), "{name}");
        assert!(
            items(steps).iter().all(|step| step["repeated"] == false && items(&step["processes"]).len() == processes)
        );
        let spans = item(&json(&["summary", "--step", "20"], case(name))["names"], "kind", "step").clone();
        assert_has(&spans, json!({"count": 2 * processes, "max_ns": steps[20]["duration_ns"]}));
    }
}

#[test]
fn diff_shows_work_that_has_moved_to_one_thread() {
    let found = json(&["diff", "19", "20"], case("pool-skew"));
    let apply = item(&found["ops"], "name", "apply");
    assert_eq!(apply["verdict"], "skewed", "{apply:#}");
    assert_has(&apply["busiest_thread"], json!({"b_thread": "w3", "verdict": "slower"}));
    assert!(apply["busiest_thread"]["change_percent"].as_f64().unwrap() > 200.0, "{apply:#}");
    assert!(steptrace(&["diff", "19", "20"], case("pool-skew")).exits(0).stdout.contains(" w3 "));
    let back = json(&["diff", "20", "19"], case("pool-skew"));
    assert_eq!(item(&back["ops"], "name", "apply")["busiest_thread"]["verdict"], "faster");
}

#[test]
fn sessions_are_chosen_by_name_and_never_pooled() {
    let (server, text) = (case("server"), steptrace(&["steps"], case("server")).exits(0).stdout);
    assert!(
        text.contains("ended in session batch: p50") && text.contains("ended in session request: p50"),
        "{}",
        &text[text.len() - 400..]
    );
    let batches = &json(&["steps", "--session", "batch"], &server)["steps"];
    assert!(!items(batches).is_empty() && items(batches).iter().all(|step| step["session"] == "batch"));
    let summary = json(&["summary", "--session", "batch"], &server);
    assert_eq!(item(&summary["categories"], "category", "step")["count"], items(batches).len());
    assert_eq!(json(&["diff", "--session", "request", "5", "6"], &server)["b"]["session"], "request");
    steptrace(&["steps", "--session", "batch", "--step", "request:5"], &server).exits(2).says("different sessions");
}
