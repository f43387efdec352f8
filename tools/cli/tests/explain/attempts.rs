//! Jobs that were restarted, and ranks that have helpers.

use std::path::{Path, PathBuf};

use serde_json::json;
use steptrace_testkit::synthetic::{Clock, EventKind, Process, Site, key};
use tempfile::TempDir;

use crate::job::{MS, assert_says, call, explain, findings, rank, route};
use crate::tool::{self, column};

/// Five steps of 10 ms. In `stops_in`, rank 0 stays in the all-reduce and rank 1 in `forward`.
fn train(dir: &Path, process: Process, number: u64, start_ns: u64, stops_in: Option<u64>) {
    process.rank(number).ranks(2).started_ns(start_ns).write(dir, |recording| {
        let mut main = recording.thread("main");
        for id in 0..5 {
            let at_ns = start_ns + (id + 1) * 10 * MS;
            let (step, _) = main.begin_step(id, None, at_ns);
            let forward = main.begin(Site::activity("forward", "MatMul"), at_ns, &[]);
            if stops_in == Some(id) && number == 1 {
                return;
            }
            main.end(forward, at_ns + 5 * MS);
            let reduce = main.begin(Site::collective("AllReduce"), at_ns + 5 * MS, &call(id, 2, 64));
            if stops_in == Some(id) {
                return;
            }
            main.end(reduce, at_ns + 10 * MS);
            main.end(step, at_ns + 10 * MS);
        }
    });
}

fn restarted() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for number in 0..2 {
        train(dir.path(), rank(number).dies(), number, 0, Some(3));
        train(dir.path(), rank(number), number, 200 * MS, None);
    }
    dir
}

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/cases").join(name)
}

#[test]
fn a_job_that_crashed_restarted_and_finished() {
    let dir = restarted();
    let found = explain(&[], &dir);
    let text = "The job was restarted once, and attempt 1 finished. In attempt 0, rank 1 died in forward in step 3.";
    tool::assert_has(&found, json!({"text": text, "findings": [], "attempt": 1}));
    tool::assert_has(&found["other_attempts"][0], json!({"attempt": 0, "state": "died"}));
    assert_says(&dir, "Nothing stands out");

    let first = explain(&["--attempt", "0"], &dir);
    assert_eq!(findings(&first), ["died 1 forward"]);
    assert!(first["text"].as_str().unwrap().ends_with("for which rank 0 waited."), "{}", first["text"]);
    tool::steptrace(&["explain", "--attempt", "2"], &dir).exits(1).says("only attempts 0 to 1");
}

#[test]
fn commands_read_the_latest_attempt_and_join_none() {
    let dir = restarted();
    let ran = tool::steptrace(&["steps", "--json"], &dir).exits(0).says("in attempt 0, 2 ranks died");
    assert_eq!(column(&ran.json()["steps"], "attempt"), json!([1, 1, 1, 1, 1]));
    let all = tool::json(&["steps", "--all-runs"], &dir);
    assert_eq!(column(&all["steps"], "attempt"), json!([0, 0, 0, 0, 1, 1, 1, 1, 1]));
    assert!(tool::items(&all["steps"]).iter().all(|step| tool::items(&step["processes"]).len() == 2));
    assert_eq!(findings(&explain(&["--all-runs"], &dir)), ["died 1 forward"]);
    assert_eq!(column(&tool::json(&["stacks"], &dir)["processes"], "state"), json!(["exited", "exited"]));

    let archive = dir.path().join(".all.steptrace");
    tool::steptrace(&["snapshot", "-o", archive.to_str().unwrap()], &dir).exits(0);
    let info = tool::json(&["info"], &archive);
    assert_eq!(column(&info["processes"], "attempt"), json!([0, 0, 1, 1]));
    assert_eq!(column(&info["runs"][0]["attempts"], "state"), json!(["died", "exited"]));
    assert_eq!(tool::json(&["diff"], &dir), tool::json(&["diff", "--attempt", "0,1"], &dir));
    assert_ne!(tool::json(&["diff"], &dir), tool::json(&["diff", "--attempt", "1,0"], &dir));
}

#[test]
fn each_attempt_has_its_own_alignment() {
    let dir = tempfile::tempdir().unwrap();
    for (start_ns, offset_ms) in [(0, 30), (500 * MS, 60)] {
        train(dir.path(), rank(0).host("a"), 0, start_ns, None);
        train(dir.path(), rank(1).host("b").clock(Clock::new().offset_ns(offset_ms * MS as i64)), 1, start_ns, None);
    }
    let info = tool::json(&["info"], &dir);
    let offsets = tool::items(&info["processes"]).iter().map(|process| &process["clock"]["alignment"]["offset_ns"]);
    for (offset, expected_ms) in offsets.zip([0, -30, 0, -60]) {
        assert!(offset.as_i64().unwrap().abs_diff(expected_ms * MS as i64) <= 5 * MS, "{info:#}");
    }
}

#[test]
fn a_survivor_shows_each_attempt_its_own_steps() {
    let dir = tempfile::tempdir().unwrap();
    // Rank 1 is replaced after three steps, and both ranks go back to step 1.
    let (before, after) = ([(0, 10), (1, 20), (2, 30)], [(1, 110), (2, 120), (3, 130)]);
    let lives = [
        (rank(0), [before, after].concat()),
        (rank(1).dies(), before.into()),
        (rank(1).started_ns(100 * MS), after.into()),
    ];
    for (process, steps) in lives {
        process.write(&dir, |recording| {
            let mut main = recording.thread("main");
            steps.into_iter().for_each(|(id, at_ms)| _ = main.step(id, at_ms * MS..(at_ms + 9) * MS, |_| {}));
        });
    }
    for (attempt, ids) in [("0", ["0", "1", "2"]), ("1", ["1", "2", "3"])] {
        let steps = &tool::json(&["steps", "--attempt", attempt], &dir)["steps"];
        assert_eq!(column(steps, "id"), json!(ids));
        assert!(tool::items(steps).iter().all(|step| column(&step["processes"], "rank") == json!([0, 1])), "{steps:#}");
    }
}

#[test]
fn a_helper_matters_when_a_rank_waits_for_it() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).lineage(&[10, 1]).write(&dir, |recording| {
        let mut main = recording.thread("main");
        main.step(0, MS..90 * MS, |main| {
            main.span(Site::transfer("batch"), MS..3 * MS, &route("loader", "trainer"));
            let receive = main.begin(Site::transfer("labels"), 4 * MS, &route("loader", "trainer"));
            main.amend(&receive, &[(key::FAILED, "closed".into())]);
            main.end(receive, 80 * MS);
        });
    });
    rank(0).lineage(&[20, 10, 1]).dies().write(&dir, |recording| {
        let mut main = recording.thread("main");
        main.point(Site::new(EventKind::Sent, "batch"), 2 * MS, &route("loader", "trainer"));
        main.begin(Site::region("decode"), 3 * MS, &[]);
    });
    let found = explain(&[], &dir);
    assert_eq!((findings(&found), &found["findings"][0]["helps"]), (vec!["died null decode".to_owned()], &json!(0)));
}

#[test]
fn a_loader_that_exits_is_not_its_rank() {
    let dir = tempfile::tempdir().unwrap();
    train(dir.path(), rank(0).lineage(&[10, 1]).dies(), 0, 0, Some(0));
    // Rank 1 has no collective yet, so only its number says whom rank 0 waits for.
    train(dir.path(), rank(1).lineage(&[11, 1]).dies(), 1, 0, Some(0));
    for (id, start_ns) in [(20, MS), (21, 5 * MS)] {
        rank(1).ranks(2).pid(id).lineage(&[id, 11, 1]).started_ns(start_ns).write(&dir, |recording| {
            recording.thread("main").step(0, start_ns..start_ns + 2 * MS, |_| {});
        });
    }
    let found = explain(&[], &dir);
    assert_eq!((findings(&found), &found["attempt"]), (vec!["died 1 forward".to_owned()], &json!(0)));
    assert_eq!(column(&found["step"]["ranks"], "rank"), json!([0, 1]));
    let processes = &tool::json(&["info"], &dir)["processes"];
    assert_eq!(
        (column(processes, "rank"), column(processes, "helps")),
        (json!([0, 1, null, null]), json!([null, null, 1, 1]))
    );
    let steps = &tool::json(&["steps"], &dir)["steps"];
    assert_eq!(column(steps, "helper"), json!([true, true, false]));
    assert_eq!(column(&steps[2]["processes"], "rank"), json!([0, 1]));
}

#[test]
fn recordings_of_the_first_format_are_grouped_alike() {
    let found = explain(&[], kept("restart-hang.steptrace"));
    assert_eq!(column(&found["findings"], "cause"), json!(["hung"]));
    assert_eq!((&found["findings"][0]["rank"], tool::items(&found["findings"][0]["waiting"]).len()), (&json!(3), 3));
    assert_eq!(column(&found["other_attempts"], "state"), json!(["died"]));

    let found = explain(&[], kept("loader-killed.steptrace"));
    tool::assert_has(&found, json!({"findings": [], "other_attempts": []}));
    let helps = column(&tool::json(&["info"], kept("loader-killed.steptrace"))["processes"], "helps");
    assert_eq!(helps, json!([null, 0, 0, 0, null, 1, 1, 1]));
}
