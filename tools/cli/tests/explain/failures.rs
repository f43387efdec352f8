//! Panics and failed steps, in real processes.

use std::panic::catch_unwind;
use std::time::{Duration, SystemTime};

use serde_json::json;
use steptrace::{FutureExt, activity, region, step};
use steptrace_testkit::Scenario;

use crate::job::*;

/// A loaded machine can make any of these real steps slow, which is a finding too.
fn stalls(found: &serde_json::Value) -> Vec<String> {
    let all = findings(found).into_iter().zip(found["findings"].as_array().unwrap());
    all.filter(|(_, finding)| finding["pattern"].is_null()).map(|(words, _)| words).collect()
}

fn train(id: u64, panics: bool) {
    let step = step!(id);
    let context = step.context();
    let _wait = region!("wait for workers");
    let worker = std::thread::spawn(move || {
        let _in_step = context.enter();
        let _forward = region!("forward");
        let _op = activity!("dense", "MatMul");
        assert!(!panics, "on purpose");
    });
    worker.join().unwrap();
}

#[test]
fn the_first_panic_is_named_and_not_the_one_that_followed_from_it() {
    let recorded = Scenario::new().run(|| assert!(catch_unwind(|| (0..9).for_each(|id| train(id, id == 5))).is_err()));
    let found = explain(&[], &recorded.dir);
    assert_eq!(stalls(&found), ["panicked null dense"]);
    let step = &found["step"];
    assert_eq!([&step["id"], &step["verdict"], &step["failure"]], ["5", "unfinished", "panicked"]);
    assert_says(&recorded.dir, "panicked in forward > dense in step 5.");
}

#[test]
fn an_exit_in_a_step_is_said_and_is_no_finding() {
    let recorded = Scenario::new().run(|| {
        (0..9).for_each(|id| train(id, false));
        let (_step, _op) = (step!(9), region!("check loss"));
        std::process::exit(0);
    });
    let found = explain(&[], &recorded.dir);
    assert!(stalls(&found).is_empty() && !found.to_string().contains("Nothing stands out"), "{found:#}");
    assert_says(&recorded.dir, " exited in check loss in step 9.");
}

#[test]
fn panics_that_were_overcome_are_only_counted() {
    let recorded = Scenario::new().run(|| (0..9).for_each(|id| _ = catch_unwind(|| train(id, id % 4 == 1))));
    let found = explain(&[], &recorded.dir);
    assert!(findings(&found).iter().all(|finding| !finding.starts_with("panicked")), "{found:#}");
    assert_eq!(found["failed_steps"], 2);
    assert_says(&recorded.dir, "Step 5 failed last, of 2 steps that failed.");
}

#[test]
fn a_step_that_timed_out_is_explained_with_its_reason() {
    let recorded = Scenario::new().run(|| {
        for id in 0..9 {
            let start = SystemTime::now() - Duration::from_secs(if id == 4 { 600 } else { 0 });
            let step = step!(id, start: start);
            region!("fetch", start: start).end();
            if id == 4 {
                step.fail("deadline exceeded");
            }
        }
    });
    let found = explain(&[], &recorded.dir);
    assert_eq!(findings(&found), ["slow_op null fetch"]);
    let step = &found["step"];
    assert_eq!([&step["failure"], &step["incomplete"]], [&json!("deadline exceeded"), &json!(true)]);
    assert_says(&recorded.dir, "It failed: deadline exceeded");
}

fn panic_in(name: &str) {
    let _span = region!(name);
    panic!("on purpose");
}

fn caught_panic() {
    assert!(catch_unwind(|| panic_in("try")).is_err());
}

#[test]
fn a_caught_panic_is_no_finding_and_hides_no_death() {
    let mut running = Scenario::new().spawn(|| {
        let _step = step!(1);
        caught_panic();
        let _op = region!("fallback");
        // Whoever decodes this ring finishes last, and so gets the open spans of both.
        std::thread::spawn(|| (0..100_000).for_each(|_| region!("busy").end())).join().unwrap();
        println!("\nready");
        std::io::stdin().lines().for_each(drop);
    });
    running.wait_for("ready");
    assert_eq!(findings(&explain(&[], &running.kill().dir)), ["died null fallback"]);

    let recorded = Scenario::new().run(|| {
        let _step = step!(1);
        caught_panic();
    });
    assert_eq!(explain(&[], &recorded.dir)["findings"], json!([]));
}

#[test]
fn a_stack_goes_across_destructors_and_not_across_a_catch() {
    struct Buffer;
    impl Drop for Buffer {
        fn drop(&mut self) {
            region!("free").end();
        }
    }
    let recorded = Scenario::new().run(|| {
        let _ = catch_unwind(|| {
            let (_outer, _buffer, _inner) = (region!("outer"), Buffer, region!("inner"));
            caught_panic();
            region!("fallback").end();
            let _innermost = Buffer;
            panic!("on purpose");
        });
    });
    assert_eq!(explain(&[], &recorded.dir)["findings"][0]["stack"], json!(["outer", "inner"]));
}

#[test]
fn of_many_failed_steps_the_first_is_blamed() {
    let recorded = Scenario::new().run(|| {
        std::panic::set_hook(Box::new(|_| {}));
        for id in 0..400 {
            let _ = catch_unwind(|| {
                let _step = step!(id);
                match id {
                    ..200 if id % 2 == 1 => {}
                    200 => panic_in("update"),
                    _ => panic_in("lock"),
                }
            });
        }
    });
    assert_says(&recorded.dir, "panicked in update in step 200.");
}

#[test]
fn of_several_futures_the_one_that_panicked_is_named() {
    let recorded = Scenario::new().run(|| {
        let gather = async {
            let bad = async { panic!("on purpose") }.in_span(region!("bad"));
            let _innocent = async {}.in_span(region!("innocent"));
            bad.await
        };
        let _ = catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            let _: std::task::Poll<()> = std::pin::pin!(gather.in_step(step!(1))).poll(&mut context);
        }));
    });
    assert_eq!(explain(&[], &recorded.dir)["findings"][0]["stack"], json!(["bad"]));
}

#[test]
fn the_parent_of_a_daemon_did_not_die_unless_it_was_in_a_step() {
    let run = |case: &str| {
        let mut running = Scenario::new().env("CASE", case).spawn(|| {
            let _open = (region!("start"), (std::env::var("CASE").unwrap() == "in a step").then(|| step!(0)));
            // SAFETY: the calls take only numbers, and no other thread holds a lock.
            unsafe { (libc::fork() != 0).then(|| libc::_exit(0)) };
            step!(1).end();
            println!("\nready");
            std::io::stdin().lines().count();
        });
        running.wait_for("ready");
        // Waiting for the parent closes its input, which the daemon still needs.
        let _input = running.child().stdin.take();
        running.child().wait().unwrap();
        findings(&explain(&[], running.dir()))
    };
    assert_eq!([run("outside"), run("in a step")], [vec![], vec!["died null start"]]);
}
