//! Panics and failed steps, in real processes.

use std::panic::catch_unwind;
use std::time::{Duration, SystemTime};

use serde_json::json;
use steptrace::{activity, region, step};
use steptrace_testkit::Scenario;

use crate::job::*;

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
    assert_eq!(findings(&found), ["panicked null dense"]);
    let step = &found["step"];
    assert_eq!([&step["id"], &step["verdict"], &step["failure"]], ["5", "unfinished", "panicked"]);
    assert_says(&recorded.dir, "panicked in forward > dense in step 5.");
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
