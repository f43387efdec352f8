//! `steptrace steps`

use serde_json::json;
use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::{EPOCH_NS, Process, Site, StepState, key};
use tempfile::{TempDir, tempdir};

use crate::tool::{assert_has, column, item, items, json, steptrace};

/// Three steps on two ranks. Rank 1 is slow in step 1, and only there is a collective.
fn two_ranks() -> TempDir {
    let dir = tempdir().unwrap();
    for rank in 0..2 {
        Process::new().run("job").rank(rank).write(&dir, |recording| {
            let (mut main, mut worker) = (recording.thread("main"), recording.thread("worker"));
            for id in 0..3 {
                let (start, is_slow) = (id * 10_000 + rank, id == 1 && rank == 1);
                let step = main.step(id, start..start + if is_slow { 9000 } else { 1000 }, |main| {
                    if is_slow {
                        main.span(Site::collective("AllReduce"), start..start + 10, &[(key::BYTES, 64.into())]);
                    }
                });
                worker.enter(step);
                worker.span(Site::activity("dense", "MatMul"), start + 100..start + 200, &[]);
            }
        });
    }
    dir
}

#[test]
fn steps_are_joined_across_ranks() {
    let dir = two_ranks();
    let steps = &json(&["steps"], &dir)["steps"];
    assert_eq!(column(steps, "id"), json!(["0", "1", "2"]));
    assert_has(&steps[1], json!({"duration_ns": 9000, "event_count": 3, "op_count": 2, "bytes": 64, "run": "job"}));
    assert_has(&steps[1], json!({"incomplete": false, "repeated": false, "open": false, "failed": false}));
    assert_eq!(steps[1]["start_unix_ns"], (EPOCH_NS + 10_000).to_string());
    assert_eq!(column(&steps[1]["processes"], "duration_ns"), json!([1000, 9000]));
    let text = steptrace(&["steps"], &dir).exits(0).stdout;
    assert!(text.lines().any(|line| line.starts_with("1 ") && line.ends_with("synthetic rank 1")), "{text}");
    assert!(text.ends_with("3 steps: p50 1.00 us, p99 9.00 us, max 9.00 us in step 1\n"), "{text}");
}

#[test]
fn filters_choose_whole_steps_or_what_is_counted() {
    let dir = two_ranks();
    let cases: [(&[&str], _, _); 7] = [
        (&["--min-duration", "2us"], json!(["1"]), json!([3])),
        (&["--step", "2"], json!(["2"]), json!([2])),
        (&["--from", "18us"], json!(["1", "2"]), json!([3, 2])),
        (&["--to", "10us"], json!(["0", "1"]), json!([2, 3])),
        (&["--process", "0"], json!(["0", "1", "2"]), json!([1, 1, 1])),
        (&["--name", "All*"], json!(["1"]), json!([1])),
        (&["--step", "9"], json!([]), json!([])),
    ];
    for (filter, ids, events) in cases {
        let steps = &json(&[&["steps"], filter].concat(), &dir)["steps"];
        assert_eq!((column(steps, "id"), column(steps, "event_count")), (ids, events), "{filter:?}");
    }
    assert_eq!(json(&["steps", "--name", "All*"], &dir)["steps"][0]["duration_ns"], 9000);
}

#[test]
fn repeats_are_marked_and_joined_by_their_times_but_sessions_and_runs_are_no_repeats() {
    let dir = tempdir().unwrap();
    for (run, rank) in [("job", 0), ("job", 1), ("other", 0)] {
        Process::new().run(run).rank(rank).write(&dir, |recording| {
            let mut main = recording.thread("main");
            let (evaluation, _) = main.begin_step(5, Some("eval"), 0);
            main.end(evaluation, 10);
            main.step(5, 100..110, |_| {});
            if rank == 1 {
                let step = main.step(5, 200..230, |_| {});
                main.enter(StepState { serial: StepState::BY_ID, ..step });
                main.span(Site::transfer("late"), 300..400, &[]);
            }
        });
    }
    let steps = &json(&["steps", "--run", "job"], &dir)["steps"];
    assert_eq!(column(steps, "session"), json!(["eval", null, null]));
    assert_eq!(column(steps, "repeated"), json!([false, true, true]));
    assert_eq!(items(&steps[1]["processes"]).len(), 2);
    assert_has(&steps[2], json!({"event_count": 1, "duration_ns": 30}));
    let latest = &json(&["steps", "--run", "job", "--step", "5", "--process", "1"], &dir)["steps"];
    assert_eq!((column(latest, "duration_ns"), column(latest, "repeated")), (json!([30]), json!([true])));
    assert_eq!(items(&json(&["steps", "--all-runs", "--step", "eval:5"], &dir)["steps"]).len(), 2);
}

#[test]
fn a_step_that_any_ring_has_lost_part_of_is_incomplete() {
    const OPS: u64 = 500;
    let dir = tempdir().unwrap();
    for (rank, buffer_bytes) in [(0, 64 << 10), (1, 64 << 20)] {
        Process::new().run("job").rank(rank).buffer_bytes(buffer_bytes).write(&dir, |recording| {
            let (site, mut main) = (recording.site(Site::activity("op", "Add")), recording.thread("main"));
            for (id, start) in (0..30).map(|id| (id, id * 1_000_000)) {
                main.step(id, start..start + 900_000, |main| {
                    (0..OPS).for_each(|n| main.span(site, start + n * 1000..start + n * 1000 + 500, &[]));
                });
            }
        });
    }
    let steps = &json(&["steps"], &dir)["steps"];
    assert_eq!(items(steps).len(), 30);
    items(steps).iter().for_each(|step| assert_eq!(step["incomplete"], step["op_count"] != 2 * OPS, "{step}"));
    assert_eq!([&steps[0]["incomplete"], &steps[29]["incomplete"]], [true, false]);
}

#[test]
fn failed_and_open_steps_of_a_killed_program_are_marked() {
    let mut running = Scenario::new().spawn(|| {
        steptrace::step!(u64::MAX).fail("loss is NaN");
        let step = steptrace::step!(1);
        steptrace::region!("read").fail("retrying");
        step.end();
        let _step = steptrace::step!(2);
        println!("\nready");
        let _ = std::io::stdin().read_line(&mut String::new());
    });
    running.wait_for("ready");
    let recorded = running.kill();
    let steps = &json(&["steps"], &recorded.dir)["steps"];
    assert_has(item(steps, "id", &u64::MAX.to_string()), json!({"failed": true, "open": false}));
    assert_has(item(steps, "id", "1"), json!({"failed": false, "failed_spans": 1}));
    assert_has(item(steps, "id", "2"), json!({"failed": false, "open": true}));
}

#[test]
fn steps_are_listed_when_their_own_spans_are_off() {
    let recorded = Scenario::new().env("STEPTRACE", "1,step=0").run(|| {
        for id in 0..2 {
            let _step = steptrace::step!(id);
            steptrace::activity!("dense", "MatMul").end();
        }
    });
    let steps = &json(&["steps"], &recorded.dir)["steps"];
    assert_eq!((column(steps, "op_count"), column(steps, "incomplete")), (json!([1, 1]), json!([false, false])));
}

#[test]
fn the_slowest_come_first_with_their_fields() {
    let dir = crate::conditions::job();
    let found = json(&["steps", "--sort", "duration", "--top", "2", "--name", "own"], &dir);
    assert_eq!(column(&found["steps"], "id"), json!(["3", "2"]));
    assert_eq!(found["steps"][1]["fields"], json!({"batch": 4, "loss": 0.5}));
    assert_eq!(found["selected"], 4);
    assert_has(&found["sessions"][0], json!({"session": null, "count": 4, "total_ns": 10_000, "slowest": "3"}));
    let of_rank = json(&["steps", "--process", "1"], &dir);
    assert_eq!(column(&of_rank["steps"], "fields"), json!([102, 104, 106, 108].map(|batch| json!({"batch": batch}))));
    let text = steptrace(&["steps", "--sort", "duration", "--top", "1"], &dir).exits(0).stdout;
    assert!(text.contains("batch=6 loss=0.333333\nand 3 more; --top 0 prints all\n\n4 steps: p50"), "{text}");
}

#[test]
fn a_long_list_is_cut_in_text_and_whole_in_json_though_its_fields_take_several_passes() {
    const STEPS: u64 = 45_000;
    let (dir, padding) = (tempdir().unwrap(), "x".repeat(1000));
    Process::new().write(&dir, |recording| {
        let (mut main, [number, text]) =
            (recording.thread("main"), ["number", "text"].map(|name| recording.field(name)));
        for id in 0..STEPS {
            let (open, _) = main.begin_step(id, None, id * 1000);
            main.amend(&open, &[(number, id.into()), (text, padding.as_str().into())]);
            main.end(open, id * 1000 + id * 7 % 900);
        }
    });
    assert!(steptrace(&["steps"], &dir).exits(0).stdout.contains("\nand 44,950 more; --top 0 prints all\n"));
    let (run, context) = (steptrace_decode::Catalog::open([&dir]).unwrap().load_newest(), Default::default());
    let order = steptrace_analysis::steps::Order::Duration;
    let list = steptrace_analysis::steps::top_steps(&run, &Default::default(), order, usize::MAX, &context).unwrap();
    let durations =
        list.steps.iter().inspect(|row| assert_eq!(row.fields["number"], row.id)).map(|row| row.duration_ns);
    let durations: Vec<_> = durations.collect();
    assert!(durations.len() as u64 == STEPS && durations.iter().rev().is_sorted());
}
