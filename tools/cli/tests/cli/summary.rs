//! `steptrace summary`, on recordings whose times are known.

use serde_json::json;
use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::{Category, EventKind, Process, Site, Value, key};
use tempfile::tempdir;

use crate::tool::{assert_has, column, item, items, json, steptrace};

#[test]
fn statistics_by_name_and_op_type() {
    let dir = tempdir().unwrap();
    // The ranks number their names differently.
    for (rank, names) in [(0, ["a", "b"]), (1, ["b", "a"])] {
        Process::new().run("job").rank(rank).write(&dir, |recording| {
            for name in names {
                let mut thread = recording.thread(name);
                for n in 1..=1000 {
                    let (start, length) = (n * 10_000_000, if name == "a" { n * 1000 } else { 700 });
                    thread.nest(Site::activity(name, "MatMul"), start..start + length, |thread| {
                        thread.span(Site::region("pack").category(Category::Inner), start + 100..start + 300, &[]);
                    });
                }
            }
        });
    }
    let summary = json(&["summary"], &dir);
    assert_eq!(column(&summary["names"], "name"), json!(["a", "b", "pack"]));
    let a = &summary["names"][0];
    assert_has(a, json!({"count": 2000, "total_ns": 1_001_000_000, "self_ns": 1_000_600_000, "kind": "activity"}));
    assert_has(a, json!({"mean_ns": 500_500, "max_ns": 1_000_000, "op_type": "MatMul", "bytes": null, "wait": null}));
    assert!(a["p50_ns"].as_u64().unwrap().abs_diff(500_000) <= 5_000, "{a}");
    assert!(a["p99_ns"].as_u64().unwrap().abs_diff(990_000) <= 9_900, "{a}");
    assert_has(&summary["names"][1], json!({"p50_ns": 700, "p99_ns": 700, "self_ns": 1_000_000}));
    assert_has(item(&summary["op_types"], "op_type", "MatMul"), json!({"count": 4000, "total_ns": 1_002_400_000}));

    let text = steptrace(&["summary", "--top", "1"], &dir).exits(0).stdout;
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.lines().any(|line| words(line).starts_with("a MatMul 2,000 1.00 s 1.00 s 500 us")), "{text}");
    assert!(text.contains("and 1 more"), "{text}");
}

#[test]
fn categories_are_unions_and_communication_can_hide_behind_computation() {
    let dir = tempdir().unwrap();
    for rank in 0..2 {
        Process::new().run("job").rank(rank).write(&dir, |recording| {
            let (op, reduce) = (Site::activity("op", "Add"), Site::collective("AllReduce"));
            recording.thread("one").nest(op, 0..400, |thread| thread.span(op, 100..200, &[]));
            recording.thread("two").span(op, 300..500, &[]);
            let mut network = recording.thread("network");
            let first = network.begin(reduce, 450, &[(key::BYTES, 1000.into())]);
            network.span(Site::transfer("x"), 600..700, &[]);
            network.end(first, 950);
            let kernel = [(key::START, Value::Unix(900)), (key::END, Value::Unix(1000))];
            network.span(Site::new(EventKind::DeviceWork, "gemm"), 5000..5000, &kernel);
        });
    }
    let summary = json(&["summary"], &dir);
    let compute = item(&summary["categories"], "category", "compute");
    assert_has(compute, json!({"active_ns": 1000, "total_ns": 1400, "self_ns": 1200, "estimated": false}));
    let expected = json!({"communication_ns": 1000, "computation_ns": 1200, "overlap_ns": 200, "exposed_ns": 800});
    assert_has(&summary["overlap"], expected);
    assert_eq!(summary["wall_ns"], 2000);
    assert_has(item(&summary["names"], "name", "AllReduce"), json!({"bytes": 2000, "bytes_per_second": 2_000_000_000}));
    assert!(steptrace(&["summary"], &dir).stdout.contains("200 ns (20.0%) overlaps computation"));
}

#[test]
fn a_union_too_large_to_keep_is_estimated_and_marked() {
    const SPANS: u64 = 600_000;
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (site, mut thread) = (recording.site(Site::activity("op", "Add")), recording.thread("main"));
        (0..SPANS).for_each(|n| thread.span(site, n * 1024..n * 1024 + 256, &[]));
    });
    let compute = &json(&["summary"], &dir)["categories"][0];
    assert_has(compute, json!({"estimated": true, "total_ns": SPANS * 256}));
    assert!(compute["active_ns"].as_u64().unwrap().abs_diff(SPANS * 256) < SPANS * 256 / 100, "{compute}");
}

#[test]
fn spans_of_unknown_duration_are_counted_apart() {
    let dir = tempdir().unwrap();
    Process::new().dies().write(&dir, |recording| {
        let (site, mut thread) = (Site::transfer("x"), recording.thread("main"));
        thread.span(site, 0..100, &[(key::BYTES, 50.into())]);
        thread.span(site, 100..400, &[(key::BYTES, 70.into()), (key::FAILED, "reset".into())]);
        thread.span(site, 400..600, &[(key::BYTES, Value::Int(-1))]);
        thread.span(site, 600..700, &[(key::START, Value::Unix(9)), (key::END, Value::Unix(3))]);
        thread.begin(site, 700, &[(key::BYTES, 90.into())]);
        thread.point(Site::instant("tick"), 1_000_000, &[]);
    });
    let summary = json(&["summary"], &dir);
    let row = item(&summary["names"], "name", "x");
    assert_has(row, json!({"count": 3, "total_ns": 600, "max_ns": 300, "open": 1, "failed": 1, "invalid": 2}));
    assert_has(row, json!({"bytes": 50, "bytes_per_second": 500_000_000}));
    assert_has(&summary["points"][0], json!({"name": "tick", "kind": "instant", "count": 1}));
    assert!(steptrace(&["summary"], &dir).stdout.contains("1 open, 1 failed, 2 invalid"));
}

#[test]
fn spans_whose_begins_are_gone_are_clipped_and_loss_is_mentioned() {
    let dir = tempdir().unwrap();
    Process::new().buffer_bytes(64 << 10).write(&dir, |recording| {
        let mut thread = recording.thread("main");
        let deep: Vec<_> = (0..130).map(|n| thread.begin(Site::region("deep"), n, &[])).collect();
        let site = recording.site(Site::region("short"));
        (1..20_000).for_each(|n| thread.span(site, n * 1000..n * 1000 + 10, &[]));
        deep.into_iter().rev().for_each(|open| thread.end(open, 30_000_000));
    });
    let summary = steptrace(&["summary", "--json"], &dir).exits(0).says("were overwritten").json();
    assert_has(item(&summary["names"], "name", "deep"), json!({"count": 128, "max_ns": 30_000_000}));
    assert_has(item(&summary["names"], "name", "(unknown)"), json!({"count": 0, "clipped": 2, "max_ns": null}));
}

#[test]
fn the_wait_of_scheduled_work_is_measured() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (site, mut worker) = (Site::region("closure").category(Category::RunClosure), recording.thread("worker"));
        worker.span(site, 1000..1500, &[(key::SCHEDULED, Value::Ticks(900))]);
        worker.span(site, 2000..2500, &[(key::SCHEDULED, Value::Unix(1700))]);
        worker.span(site, 3000..3500, &[]);
    });
    assert_has(&json(&["summary"], &dir)["names"][0]["wait"], json!({"count": 2, "total_ns": 400, "max_ns": 300}));
}

#[test]
fn among_very_many_names_the_largest_are_exact_and_the_rest_add_up() {
    for names in [12_000, 130_000] {
        let dir = tempdir().unwrap();
        Process::new().write(&dir, |recording| {
            let (site, mut thread) = (Site::unnamed(EventKind::Activity).op_type("Lookup"), recording.thread("main"));
            let site = recording.site(site);
            for n in 0..names {
                // This one starts late, when the table is full.
                let name =
                    if n > names * 3 / 4 && n % 10 == 0 { "hot".to_owned() } else { format!("request {n:0200}") };
                thread.span(site, n * 100..n * 100 + 10, &[(key::NAME, Value::Inline(&name))]);
            }
        });
        let summary = json(&["summary"], &dir);
        assert_eq!(items(&summary["names"]).len(), 10_001);
        assert_eq!(item(&summary["names"], "name", "hot")["count"], names / 40 - 1);
        assert_has(&summary["names"][0], json!({"name": null, "count": names - 9_999 - (names / 40 - 1)}));
        assert_has(&summary["op_types"][0], json!({"count": names, "total_ns": names * 10}));
    }
}

#[test]
fn a_real_program_is_summarized() {
    let recorded = Scenario::new().run(|| {
        for id in 0..3 {
            let _step = steptrace::step!(id);
            let flow = steptrace::schedule!("work");
            let work = move || {
                let _run = steptrace::region!("work", category: RunClosure, follows: flow);
                steptrace::activity!(format!("dense{}", id % 2), "MatMul").end();
            };
            std::thread::spawn(work).join().unwrap();
            steptrace::sent!("gradient", from: "a", to: "b", bytes: 64);
            steptrace::transfer!("gradient", from: "a", to: "b").bytes(64);
        }
    });
    let summary = json(&["summary"], &recorded.dir);
    assert_eq!(summary["events"], json!({"written": 18, "decoded": 18, "overwritten": 0, "dropped": 0}));
    assert_eq!(item(&summary["names"], "name", "dense0")["count"], 2);
    assert_eq!(item(&summary["names"], "name", "work")["wait"]["count"], 3);
    assert_has(item(&summary["names"], "name", "gradient"), json!({"count": 3, "bytes": 192}));
    assert_eq!(item(&summary["op_types"], "op_type", "MatMul")["count"], 3);
}

fn case(name: &str) -> String {
    format!("{}/tests/data/cases/{name}.steptrace", env!("CARGO_MANIFEST_DIR"))
}

fn milliseconds(ns: &serde_json::Value) -> u64 {
    (ns.as_u64().unwrap() + 500_000) / 1_000_000
}

#[test]
fn a_kernel_that_is_reported_late_counts_in_the_step_that_launched_it() {
    let summary = json(&["summary", "--step", "2", "--category", "kernel"], case("late-kernels"));
    assert_eq!(column(&summary["names"], "name"), json!(["kernel2"]));
}

#[test]
fn a_devices_own_clock_does_not_stretch_the_wall_time() {
    assert_eq!(milliseconds(&json(&["summary"], case("device-clock"))["wall_ns"]), 25);
}

#[test]
fn nested_spans_with_given_times_share_their_self_time() {
    let summary = json(&["summary"], case("given-times"));
    let given = items(&summary["names"]).iter().filter(|name| name["kind"] != "step");
    assert_eq!(
        given.map(|name| name["self_ns"].as_u64().unwrap()).sum::<u64>(),
        10_004_000,
        "the outermost lasts so long"
    );
}

#[test]
fn estimates_and_the_choice_of_names_are_the_same_for_any_number_of_threads() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (site, mut thread) = (recording.site(Site::unnamed(EventKind::Region)), recording.thread("main"));
        for n in 0..100_000 {
            let name = [(key::NAME, Value::Name(recording.intern(&(n % 10_500).to_string())))];
            thread.span(site, n * 5000..n * 5000 + 1 + n * n % 4001, &name);
        }
    });
    let run = steptrace_decode::Catalog::open([&dir]).unwrap().load_newest();
    // With so many threads, the totals of each have no room for all the names.
    let [one, many] = [1, 128].map(|threads| {
        let context = steptrace_decode::Context::default().with_threads(threads);
        serde_json::to_value(steptrace_analysis::summary::summary(&run, &Default::default(), &context).unwrap())
            .unwrap()
    });
    assert_eq!((items(&one["names"]).len(), &one["categories"][0]["estimated"]), (10_001, &json!(true)));
    assert!(one == many);
}

#[test]
fn counters_have_values_and_futures_busy_times() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let mut main = recording.thread("main");
        let values = [Value::Int(-2), Value::Float(f64::NAN), Value::Uint(u64::MAX), 9.into(), Value::Float(0.5)];
        for (name, values) in [("wide", &values[..3]), ("tied", &values[3..])] {
            values.iter().for_each(|&value| main.point(Site::new(EventKind::Counter, name), 5, &[(key::VALUE, value)]));
        }
        [30, 12].into_iter().zip([100, 200]).for_each(|(busy, at): (u64, u64)| {
            main.span(Site::region("fetch"), at..at + 100, &[(key::BUSY, busy.into())])
        });
    });
    let summary = json(&["summary"], &dir);
    let expected = json!({"count": 3, "min": -2, "max": u64::MAX.to_string(), "mean": 2f64.powi(63), "not_finite": 1});
    assert_has(item(&summary["points"], "name", "wide"), expected);
    assert_has(item(&summary["points"], "name", "tied"), json!({"min": 0.5, "max": 9, "mean": 4.75, "last": 0.5}));
    assert_has(&summary["names"][0], json!({"total_ns": 200, "busy_ns": 42}));
}

#[test]
fn a_server_has_a_row_for_each_session_and_each_call_site_of_tracing() {
    let server = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/cases/server.steptrace");
    let summary = json(&["summary"], server);
    assert_has(item(&summary["names"], "session", "request"), json!({"name": "step", "count": 3000}));
    assert_has(item(&summary["names"], "session", "batch"), json!({"name": "step", "count": 4648}));
    assert_has(
        item(&summary["points"], "severity", "INFO"),
        json!({"name": "srv", "count": 3000, "message": "accepted"}),
    );
    assert_has(item(&summary["points"], "severity", "WARN"), json!({"name": "srv", "count": 1}));
    steptrace(&["summary", "--session", "requests"], server).exits(0).says("the sessions are batch, request");
}
