//! Slow steps in a data-parallel job, and steps that only look slow.

use serde_json::json;
use steptrace_testkit::synthetic::Site;

use crate::job::*;
use crate::tool;

#[test]
fn a_slow_op_is_found_behind_an_all_reduce() {
    let dir = data_parallel(once((2, 7, "forward"), 100 * MS));
    let found = explain(&[], &dir);
    assert_eq!(findings(&found), ["slow_op 2 forward"]);
    assert_eq!(path(&found)[..2], ["input 2 load 1000", "op 2 forward 106000"]);
    let step = &found["step"];
    assert_eq!([&step["id"], &step["typical_ns"], &step["incomplete"]], [&json!("7"), &json!(STEP_NS), &json!(false)]);
    assert_eq!(step["differences"].as_array().unwrap().len(), 1);
    assert_eq!([&step["differences"][0]["added_ns"], &step["straggler"]["late_ns"]], [100 * MS; 2]);
    assert_eq!(step["straggler"]["rank"], 2);
    assert_says(&dir, "Step 7 took 110 ms, where a typical step takes 10.0 ms. That is because forward on rank 2");
}

#[test]
fn each_cause_has_its_name() {
    for (place, finding) in [("load", "input_wait 0 load"), ("gap", "uncovered 0 null"), ("update", "slow_op 0 update")]
    {
        let found = explain(&[], data_parallel(once((0, 7, place), 50 * MS)));
        assert_eq!((findings(&found), &found["step"]["id"]), (vec![finding.to_owned()], &json!("7")));
    }
    let found = explain(&[], data_parallel(once((0, 7, "reduce"), 50 * MS)));
    assert_eq!(found["findings"][0]["cause"], "slow_collective");
    assert_says(data_parallel(once((1, 7, "gap"), 50 * MS)), "50.0 ms of the critical path is not covered by any span");
}

#[test]
fn work_between_steps_is_named() {
    let dir = data_parallel(once((3, 7, "checkpoint"), 50 * MS));
    assert_eq!(findings(&explain(&[], &dir)), ["slow_op 3 checkpoint"]);
    assert_says(&dir, "checkpoint on rank 3 took 50.0 ms (none typically), between steps");
}

#[test]
fn a_longer_op_off_the_path_is_not_blamed() {
    let (fault, decoy) = (once((2, 7, "forward"), 50 * MS), once((1, 7, "summary"), 52 * MS));
    let found = explain(&[], data_parallel(|rank, step, name| fault(rank, step, name) + decoy(rank, step, name)));
    assert_eq!(findings(&found), ["slow_op 2 forward"]);
    assert!(!found["step"].to_string().contains("summary"), "{found:#}");
    assert_eq!(explain(&[], data_parallel(decoy))["findings"], json!([]));
}

#[test]
fn a_rank_that_is_slow_in_every_step_is_found() {
    let dir = data_parallel(|rank, _, name| if (rank, name) == (1, "forward") { 3 * MS } else { 0 });
    let found = explain(&[], &dir);
    assert_eq!(findings(&found), ["slow_op 1 forward"]);
    assert_eq!([&found["findings"][0]["steps_last"], &found["findings"][0]["added_ns"]], [STEPS, 3 * MS]);
    assert_says(&dir, "Rank 1 holds the job back");
}

#[test]
fn variation_and_short_delays_are_not_called_faults() {
    let noisy = data_parallel(
        |rank, step, name| if name == "forward" { steptrace_format::layout::mix(rank, step) % 60 * MS } else { 0 },
    );
    assert_eq!(explain(&[], &noisy)["findings"], json!([]));
    assert_says(&noisy, "Nothing stands out.");

    let found = explain(&[], data_parallel(once((2, 7, "forward"), 5 * MS)));
    assert_eq!((&found["findings"], &found["step"]["verdict"]), (&json!([]), &json!("unclear")));
    assert_eq!(found["step"]["differences"][0]["name"], "forward");

    let warming_up = data_parallel(once((2, 0, "forward"), 50 * MS));
    let found = explain(&[], &warming_up);
    assert_eq!(
        (findings(&found), &found["findings"][0]["pattern"]),
        (vec!["slow_op 2 forward".into()], &json!("warm_up"))
    );
    assert_says(&warming_up, "first recorded step");
}

#[test]
fn each_rank_s_time_is_a_union_of_intervals() {
    let found = explain(&["--step", "3"], data_parallel(once((0, 3, "gap"), MS)));
    let times = |rank: usize| {
        ["duration_ns", "compute_ns", "communication_ns", "overlap_ns", "input_ns", "idle_ns"]
            .map(|key| found["step"]["ranks"][rank][key].as_u64().unwrap() / MS)
    };
    // `summary` fills rank 0's gap, and overlaps the others' wait for it.
    assert_eq!([times(0), times(1)], [[11, 8, 2, 0, 1, 0], [11, 8, 3, 1, 1, 0]]);
}

#[test]
fn an_op_that_ran_more_often_is_told_from_one_that_ran_longer() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let (mut main, mut now_ns) = (recording.thread("main"), 0);
        for id in 0..STEPS {
            let (count, ns) = match id {
                7 => (2000, MS),
                8 => (21, 50 * MS),
                _ => (20, MS),
            };
            let start = now_ns;
            now_ns += count * ns;
            main.step(id, start..now_ns, |main| {
                (0..count)
                    .for_each(|at| main.span(Site::region("decode"), start + at * ns..start + (at + 1) * ns, &[]));
            });
        }
    });
    let step = &explain(&[], &dir)["step"];
    assert_eq!([&step["differences"][0]["count"], &step["differences"][0]["typical_count"]], [2000, 20]);
    assert_eq!(step["critical_path"][0]["thread_name"], "main");
    assert_says(&dir, "and ran 2,000 times (20 typically).");
    assert!(!explain(&["--step", "8"], &dir)["text"].as_str().unwrap().contains("times"));
}

#[test]
fn an_op_that_joins_other_threads_points_at_the_one_that_ended_with_it() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let [mut main, mut slow, mut fast] = ["main", "slow", "fast"].map(|name| recording.thread(name));
        for (id, start) in (0..STEPS).map(|id| (id, id * 200 * MS)) {
            let end = start + if matches!(id, 7 | 8) { 100 * MS } else { STEP_NS };
            main.step(id, start..end, |main| main.span(Site::region("map"), start..end, &[]));
            slow.span(Site::region("shard 1"), start + US..if id == 8 { start + 60 * MS } else { end - US }, &[]);
            fast.span(Site::region("shard 2"), start + US..start + 5 * MS, &[]);
        }
    });
    let ended_with = |id| explain(&["--step", id], &dir)["step"]["differences"][0]["ended_with"].clone();
    assert_eq!(["7", "8"].map(ended_with), [json!("shard 1"), json!(null)]);
    assert_says(&dir, "it may have waited for shard 1");
}

#[test]
fn a_step_can_be_chosen() {
    let dir = data_parallel(once((2, 7, "forward"), 100 * MS));
    let found = explain(&["--step", "3"], &dir);
    assert_eq!([&found["step"]["id"], &found["step"]["verdict"]], ["3", "normal"]);
    tool::steptrace(&["explain", "--step", "99"], &dir).exits(1).says("has no step 99");
}

#[test]
fn a_partly_overwritten_step_is_called_incomplete() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).buffer_bytes(64 << 10).write(&dir, |recording| {
        recording.thread("main").step(1, 0..100 * MS, |main| {
            (0..100_000).for_each(|op| main.span(Site::activity("op", "Add"), op * US..(op + 1) * US, &[]));
        });
    });
    assert_eq!(explain(&[], &dir)["step"]["incomplete"], true);
    assert_says(&dir, "The step is incomplete: rank 0 lost events");
}

#[test]
fn repeated_ids_are_not_joined_and_the_latest_is_chosen() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let mut main = recording.thread("main");
        for (start_ms, length_ms) in [(0, 10), (100, 90), (200, 10), (300, 11)] {
            let during_ns = start_ms * MS..(start_ms + length_ms) * MS;
            main.step(0, during_ns.clone(), |main| main.span(Site::region("serve"), during_ns, &[]));
        }
    });
    assert_eq!(path(&explain(&[], &dir)), ["op 0 serve 90000"]);
    assert_eq!(path(&explain(&["--step", "0"], &dir)), ["op 0 serve 11000"]);
}

#[test]
fn a_recording_without_steps_says_so_and_names_stay_text() {
    let (empty, odd) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    rank(0).write(&empty, |recording| recording.thread("main").span(Site::region("load"), 0..MS, &[]));
    assert_says(&empty, "no steps");
    rank(0).write(&odd, |recording| {
        recording.thread("main").step(1, 0..MS, |main| main.span(Site::region("\x1b[2J\n"), 0..MS, &[]));
    });
    assert!(!tool::steptrace(&["explain"], &odd).exits(0).stdout.contains('\x1b'));
    assert_eq!(explain(&[], &odd)["step"]["critical_path"][0]["name"], "\x1b[2J\n");
}
