//! Runs that record only some of their steps.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use steptrace::{collective, region, step};
use steptrace_testkit::{Running, Scenario, wait_until};

use crate::tool::{READERS, assert_has, column, item, items, json, steptrace};

fn sampled() -> Scenario {
    Scenario::new().env("STEPTRACE_SAMPLE", "100")
}

/// In a program: runs the steps up to `last`, and stays in that one.
fn hang_in(last: u64) {
    let _outer = region!("train");
    for id in 0..=last {
        let _step = step!(id);
        collective!("AllReduce", group: "dp", size: 2, seq: id).end();
        if id == last {
            println!("\nready");
            std::io::stdin().lines().count();
        }
    }
}

fn started(scenario: Scenario, body: impl FnOnce()) -> Running {
    let mut running = scenario.spawn(body);
    running.wait_for("ready");
    running
}

/// A live process counts as stuck only after a while.
fn findings(path: &Path) -> Value {
    wait_until(|| !items(&json(&["explain"], path)["findings"]).is_empty());
    json(&["explain"], path)["findings"].take()
}

#[test]
fn every_command_says_so_and_shares_are_of_the_sampled_steps() {
    let recorded = sampled().run(|| {
        let _outer = region!("train");
        for id in 0..=300 {
            let (_step, _op) = (step!(id), steptrace::activity!("dense", "MatMul"));
            std::thread::sleep(Duration::from_micros(100));
        }
    });
    let dir = &recorded.dir;
    let more: &[&[&str]] = &[&["explain"], &["explain", "--json"], &["stepstats"], &["diff", "0", "100"]];
    for words in READERS.iter().chain(more) {
        let ran = steptrace(words, dir).exits(0).says("the run was sampled with STEPTRACE_SAMPLE=100");
        assert!(!words.contains(&"--json") || ran.json()["sampling"] == json!(["100"]), "{words:?}");
    }
    assert!(steptrace(&["report", "-o", "-"], dir).stdout.contains("sampled with STEPTRACE_SAMPLE=100"));
    assert!(steptrace(&["export", "-f", "chrome", "-o", "-"], dir).stdout.contains("(sampled: 100)"));
    let summary = json(&["summary"], dir);
    let category = |name| item(&summary["categories"], "category", name);
    assert_eq!(summary["events"], json!({"written": 9, "decoded": 9, "overwritten": 0, "dropped": 0}));
    assert_eq!(summary["sampled_ns"], category("step")["active_ns"]);
    assert_eq!([&category("step")["share"], &category("user")["share"]], [1.0, 1.0]);
    let share = category("compute")["active_ns"].as_f64().unwrap() / summary["sampled_ns"].as_f64().unwrap();
    let filtered = json(&["summary", "--category", "compute"], dir);
    assert!((filtered["categories"][0]["share"].as_f64().unwrap() - share).abs() < 1e-9);
    assert!(steptrace(&["summary"], dir).stdout.contains("Of sampled steps"));
}

#[test]
fn a_hang_and_a_death_in_a_step_that_is_left_out_are_found_in_folders_and_archives() {
    let running = started(sampled(), || hang_in(157));
    let scratch = tempfile::tempdir().unwrap();
    let check = |dir: &Path, cause: &str| {
        findings(dir);
        let archive = scratch.path().join(format!("{cause}.steptrace"));
        steptrace(&["snapshot", "-o", archive.to_str().unwrap()], dir).exits(0).says("sampled");
        for path in [dir, &archive] {
            let stacks = json(&["stacks"], path);
            let open = &stacks["processes"][0]["threads"][0]["open"];
            assert_eq!(column(open, "name"), json!(["train", "step"]));
            assert_has(&open[1], json!({"step": "157", "sampled": false}));
            assert_eq!(stacks["events"], json!({"written": 5, "decoded": 5, "overwritten": 0, "dropped": 0}));
            assert_has(&findings(path)[0], json!({"cause": cause, "step": "157", "sampled": false}));
        }
    };
    check(running.dir(), "hung");
    let killed = running.kill();
    check(&killed.dir, "died");
    assert!(steptrace(&["stacks"], &killed.dir).stdout.contains("step 157  (not sampled"));
}

#[test]
fn detached_steps_and_threads_without_a_ring_are_known_and_ended_steps_are_not() {
    let running = started(sampled(), || {
        let mut requests: Vec<_> = (1..=3).map(|id| step!(id, session: "serve").detach()).collect();
        let ended = requests.remove(1);
        std::thread::spawn(move || ended.end()).join().unwrap();
        let (_outer, _inner) = (step!(11), step!(12, session: "inner"));
        println!("\nready");
        std::io::stdin().lines().count();
    });
    let killed = running.kill();
    let stacks = json(&["stacks"], &killed.dir);
    assert_eq!(stacks["events"]["written"], 0);
    assert_eq!(column(&stacks["processes"][0]["pending"], "step"), json!(["1", "3"]));
    assert_eq!(column(&stacks["processes"][0]["threads"][0]["open"], "session"), json!([null, "inner"]));
    let chosen = json(&["stacks", "--step", "serve:3"], &killed.dir);
    assert_eq!(column(&chosen["processes"][0]["pending"], "step"), json!(["3"]));
    let of_session = &json(&["stacks", "--session", "inner"], &killed.dir)["processes"][0];
    assert_eq!(
        (&of_session["pending"], column(&of_session["threads"][0]["open"], "step")),
        (&json!([]), json!(["12"]))
    );
    assert_has(&findings(&killed.dir)[0], json!({"cause": "died", "step": "1"}));
}

#[test]
fn a_panic_in_such_a_step_is_found_unless_a_later_step_ends_well() {
    let run = |label: &str, last: u64| {
        sampled().label(label).run(|| {
            for id in 0..=last {
                let _ = std::panic::catch_unwind(|| {
                    let _step = step!(id);
                    assert!(![56, 57].contains(&id));
                });
            }
        })
    };
    let (fatal, overcome) = (run("fatal", 57), run("overcome", 58));
    assert_has(&json(&["explain"], &fatal.dir)["findings"][0], json!({"cause": "panicked", "step": "57"}));
    let stacks = json(&["stacks"], &fatal.dir);
    assert_eq!(column(&stacks["processes"][0]["threads"][0]["last_panic"], "step"), json!(["57"]));
    assert_eq!(json(&["explain"], &overcome.dir)["findings"], json!([]));
    assert!(overcome.run().processes()[0].left_out_steps().is_empty());
}

#[test]
fn a_panic_in_a_sampled_step_is_not_blamed_once_a_later_step_has_begun() {
    let running = started(sampled(), || {
        let _ = std::panic::catch_unwind(|| {
            let _step = step!(100);
            panic!("caught");
        });
        let _step = step!(101);
        println!("\nready");
        std::io::stdin().lines().count();
    });
    assert_eq!(column(&findings(&running.kill().dir), "cause"), json!(["died"]));
}

#[test]
fn no_rank_is_blamed_for_what_sampling_hides() {
    let scratch = (!Scenario::is_child()).then(|| tempfile::tempdir().unwrap());
    let [both, one] = ["both", "one"].map(|name| scratch.as_ref().map_or("".into(), |at| at.path().join(name)));
    let rank = |dir: &Path, rank: &str| {
        sampled().dir(dir).env("STEPTRACE_RUN", "job").env("RANK", rank).env("WORLD_SIZE", "2")
    };
    let ranks =
        [(&both, "0"), (&both, "1"), (&one, "1")].map(|(dir, number)| started(rank(dir, number), || hang_in(57)));
    let waiter = started(rank(&one, "0").label("waits").env("STEPTRACE_SAMPLE", "all"), || {
        let _step = step!(57);
        let _waits = collective!("AllReduce", group: "dp", size: 2, seq: 57);
        println!("\nready");
        std::io::stdin().lines().count();
    });
    let _ended = (ranks.map(Running::kill), waiter.kill());
    let [alike] = items(&findings(&both)).to_vec().try_into().unwrap();
    assert_has(&alike, json!({"cause": "died", "rank": null, "step": "57"}));
    assert_eq!(column(&alike["candidates"], "rank"), json!([0, 1]));
    let text = steptrace(&["explain"], &one).exits(0).says("a part of the run was sampled").stdout;
    assert!(text.contains("sampling hides whether rank 1 did its part") && !text.contains("did not join"), "{text}");
}

#[test]
fn a_recording_without_a_rule_shows_that_steps_were_left_out() {
    let recorded = Scenario::new().run(|| {
        steptrace::instant!("before");
        let _step = step!(1, trace: 0);
        steptrace::set_thread_name("renamed");
    });
    let ran = steptrace(&["summary", "--json"], &recorded.dir).exits(0).says("by a rule that is not recorded");
    assert_eq!(ran.json()["sampling"], json!(["unknown"]));
}
