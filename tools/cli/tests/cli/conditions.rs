//! `--where`

use serde_json::json;
use steptrace_testkit::synthetic::{Process, Site, StepState, Value, key};
use tempfile::{TempDir, tempdir};

use crate::tool::{column, items, json, steptrace};

/// Steps 1 to 4 on two ranks. Each rank gives its steps a `batch` of its own, and only rank 0 a `loss`, as they end.
pub fn job() -> TempDir {
    let dir = tempdir().unwrap();
    for rank in 0..2 {
        Process::new().run("job").rank(rank).write(&dir, |recording| {
            let (mut main, mut worker) = (recording.thread("main"), recording.thread("worker"));
            let [batch, loss, tenant] = ["batch", "loss", "tenant"].map(|name| recording.field(name));
            for id in 1..=4 {
                let start = id * 10_000;
                let (open, step) = main.begin_step(id, None, start);
                main.amend(&open, &[(batch, (id * 2 + rank * 100).into())]);
                let of_tenant = [(tenant, ["eu-west", "us-east"][id as usize % 2].into())];
                main.span(Site::region("plain"), start + 10..start + 10 + id, &of_tenant);
                main.span(
                    Site::region("own").fields(&["batch"]),
                    start + 20..start + 30,
                    &[(key::SITE_FIELD, 1.into())],
                );
                main.span(Site::collective("sum"), start + 40..start + 50, &[(key::BYTES, (id << 10).into())]);
                if rank == 0 {
                    main.amend(&open, &[(loss, Value::Float(1.0 / id as f64))]);
                }
                main.end(open, start + 1000 * (id % 4 + 1));
                worker.enter(step);
                worker.span(Site::region("entered"), start + 100..start + 200, &[]);
                worker.enter(StepState { serial: StepState::BY_ID, ..step });
                worker.span(Site::region("by id"), start + 300..start + 400, &[]);
                worker.enter(StepState::NONE);
                worker.span(Site::region("outside"), start + 500..start + 600, &[]);
            }
        });
    }
    dir
}

fn counts(dir: &TempDir, conditions: &[&str]) -> String {
    let words: Vec<_> = conditions.iter().flat_map(|&condition| ["--where", condition]).collect();
    let summary = json(&[&["summary"], &words[..]].concat(), dir);
    let show = |row: &serde_json::Value| format!("{} {}", row["name"].as_str().unwrap(), row["count"]);
    let mut counts: Vec<_> = items(&summary["names"]).iter().map(show).collect();
    counts.sort();
    counts.join(", ")
}

#[test]
fn an_event_is_judged_by_its_own_field_or_else_by_its_steps() {
    let dir = job();
    let cases: [(&[&str], &str); 8] = [
        (&["batch=1"], "own 8"),
        (&["batch=4"], "by id 1, entered 1, plain 1, step 1, sum 1"),
        (&["batch>100"], "by id 4, entered 4, plain 4, step 4, sum 4"),
        (&["batch!=1", "batch<=4"], "by id 2, entered 2, plain 2, step 2, sum 2"),
        (&["loss>=0.5"], "by id 4, entered 4, own 4, plain 4, step 4, sum 4"),
        (&["tenant=eu-*"], "plain 4"),
        (&["tenant!=eu-* and loss=1"], "plain 2"),
        (&["bytes>2KiB"], "sum 4"),
    ];
    for (conditions, expected) in cases {
        assert_eq!(counts(&dir, conditions), expected, "{conditions:?}");
    }
}

#[test]
fn a_steps_field_counts_where_other_filters_leave_the_step_out() {
    let dir = job();
    let words = ["info", "--where", "loss=0.5", "--process", "1", "--thread", "worker", "--from", "20150ns"];
    assert_eq!(json(&words, &dir)["selected"], 2);
}

#[test]
fn steps_are_listed_if_anything_in_them_meets_the_conditions() {
    let dir = job();
    for (condition, ids) in [("loss<0.4", json!(["3", "4"])), ("tenant=us*", json!(["1", "3"]))] {
        assert_eq!(column(&json(&["steps", "--where", condition], &dir)["steps"], "id"), ids);
    }
}

#[test]
fn a_condition_that_cannot_hold_says_why() {
    let dir = job();
    let cases = [
        ("Batch>1", r#"no event has a field "Batch"; the fields are batch, bytes, loss, tenant"#),
        ("duration>5ms", "see also --min-duration"),
        ("batch>4k", r#"batch has values such as 102, which cannot be compared with "4k""#),
        ("batch!=2,4", "cannot be compared"),
        ("batch", "keep the quotes"),
        ("batch=2 or batch=4", "in place of `or`"),
    ];
    for (condition, advice) in cases {
        for command in ["summary", "steps", "explain"] {
            steptrace(&[command, "--where", condition], &dir).exits(2).says(advice);
        }
    }
    steptrace(&["summary", "--where", "batch>1000"], &dir).exits(0).says("no event matches the filters");
}

#[test]
fn explain_judges_the_steps_that_meet_the_conditions_and_finds_causes_in_any() {
    let server = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/cases/server.steptrace");
    let text = steptrace(&["explain", "--where", "tenant=a"], server).exits(0).stdout;
    assert!(text.contains("Step 1004 of request took 277 ms") && text.contains("because kv_compact"), "{text}");
    // That compaction was in a batch of 3.
    let text = steptrace(&["explain", "--where", "batch_size>=8"], server).exits(0).stdout;
    assert!(text.contains("because prefill") && !text.contains("kv_compact"), "{text}");
}
