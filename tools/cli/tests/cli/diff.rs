//! `steptrace diff`

use std::path::Path;

use serde_json::{Value, json};
use steptrace_format::layout::mix;
use steptrace_testkit::synthetic::{Category, Process, Site};
use tempfile::{TempDir, tempdir};

use crate::tool::{Ran, assert_has, command, item, items, json, run, steptrace};

const OPS: u64 = 30;
const OP_NS: u64 = 100_000;

/// A job on two ranks. Its ops vary by a tenth, with a Pareto tail on top.
#[derive(Clone, Copy)]
struct Job {
    seed: u64,
    steps: u64,
    marks_steps: bool,
    /// By step and op, the percentage of its usual time that it takes. With 0 it does not run.
    percent: fn(u64, u64) -> u64,
}

const PLAIN: Job = Job { seed: 1, steps: 60, marks_steps: true, percent: |_, _| 100 };

impl Job {
    fn op_ns(self, rank: u64, step: u64, op: u64) -> u64 {
        let random = |salt| [self.seed, rank, step, op, salt, 0].into_iter().fold(1, mix);
        let tail_ns = 500.0 * (u64::MAX as f64 / random(1) as f64).powf(1.0 / 1.5);
        (OP_NS + random(0) % (OP_NS / 10) + tail_ns as u64) * (self.percent)(step, op) / 100
    }

    fn write_into(self, dir: &Path, id: &str) {
        let started_ns = self.seed * 10_000_000_000;
        for rank in 0..2 {
            Process::new().run(id).rank(rank).started_ns(started_ns).write(dir, |recording| {
                let site = |op| match op {
                    0 => recording.site(Site::region("op0").category(Category::Input)),
                    _ => recording.site(Site::activity(&format!("op{op}"), "MatMul")),
                };
                let sites: Vec<_> = (0..OPS).map(site).collect();
                let (mut main, mut now_ns) = (recording.thread("main"), started_ns);
                for step in 0..self.steps {
                    let open = self.marks_steps.then(|| main.begin_step(step, None, now_ns).0);
                    for (op, &site) in (0..).zip(&sites).filter(|&(op, _)| (self.percent)(step, op) > 0) {
                        let start_ns = now_ns;
                        now_ns += self.op_ns(rank, step, op);
                        main.span(site, start_ns..now_ns, &[]);
                    }
                    open.into_iter().for_each(|open| main.end(open, now_ns));
                }
            });
        }
    }

    fn write(self) -> TempDir {
        let dir = tempdir().unwrap();
        self.write_into(dir.path(), "job");
        dir
    }
}

fn diff(a: impl AsRef<Path>, b: impl AsRef<Path>, flags: &[&str]) -> Ran {
    run(command().arg("diff").arg(a.as_ref()).arg(b.as_ref()).args(flags))
}

fn compare(a: Job, b: Job) -> Value {
    diff(a.write(), b.write(), &["--json"]).exits(0).json()
}

/// The ops that are not within noise, as `name verdict`.
fn changes(found: &Value) -> Vec<String> {
    let words = |op: &Value| format!("{} {}", op["name"].as_str().unwrap(), op["verdict"].as_str().unwrap());
    let mut changes: Vec<_> = items(&found["ops"]).iter().filter(|op| op["verdict"] != "noise").map(words).collect();
    changes.sort();
    changes
}

#[test]
fn planted_changes_are_found_and_no_others() {
    let before = Job { percent: |_, op| if op == 9 { 0 } else { 100 }, ..PLAIN };
    let percent = |_, op| *[300, 110, 70, 0].get(op as usize).unwrap_or(&100);
    let found = compare(before, Job { seed: 2, steps: 200, percent, ..PLAIN });
    assert_eq!(changes(&found), ["op0 slower", "op1 slower", "op2 faster", "op3 vanished", "op9 appeared"]);
    let op = item(&found["ops"], "name", "op1");
    assert!((op["change_percent"].as_f64().unwrap() - 10.0).abs() < 2.0, "{op}");
    assert!((op["change_low_ns"].as_i64().unwrap()..op["change_high_ns"].as_i64().unwrap()).contains(&10_600), "{op}");
    assert_has(op, json!({"a_count": 120, "b_count": 400, "op_type": "MatMul"}));
    assert_eq!(item(&found["categories"], "category", Category::Input.as_str())["verdict"], "slower");
    assert_has(&found["total"], json!({"measure": "step_time", "verdict": "slower"}));
}

#[test]
fn runs_from_one_distribution_raise_no_alarm() {
    for (pair, steps) in (0..18).zip([[16, 40], [40, 40], [130, 70]].into_iter().cycle()) {
        let [a, b] = [0, 1].map(|side| Job { seed: 2 * pair + side, steps: steps[side as usize], ..PLAIN }.write());
        let found = diff(a, b, &["--json", "--fail-above", "0"]).exits(0).json();
        assert_eq!((changes(&found), &found["total"]["verdict"]), (vec![], &json!("noise")), "pair {pair}");
    }
}

#[test]
fn one_huge_step_is_no_change_but_a_frequent_or_a_rare_op_is() {
    let spike = Job { seed: 2, percent: |step, op| if (step, op) == (7, 4) { 900_000 } else { 100 }, ..PLAIN };
    assert_eq!(changes(&diff(PLAIN.write(), spike.write(), &["--json", "--fail-above", "1"]).exits(0).json()), [""; 0]);
    let before = |step, op| match (step % 40, op) {
        (1.., 1) | (_, 3..) => 0,
        _ => 100,
    };
    let after = |step, op| match (step % 40, op) {
        (1.., 1) | (_, 3..) => 0,
        (_, 1) | (5 | 15 | 25 | 35, 2) => 300,
        _ => 100,
    };
    let long = Job { steps: 640, percent: before, ..PLAIN };
    assert_eq!(changes(&compare(long, Job { seed: 2, percent: after, ..long })), ["op1 slower", "op2 slower"]);
}

#[test]
fn a_rare_op_shows_its_mean_time_in_a_step() {
    let once = Job { percent: |step, op| if op == 1 && step != 30 { 0 } else { 100 }, ..PLAIN };
    let never = Job { percent: |_, op| if op == 1 { 0 } else { 100 }, ..PLAIN };
    for (a, b, key) in [(once, PLAIN, "a_ns"), (never, once, "b_ns"), (once, once, "b_ns")] {
        let found = compare(a, b);
        let expected_ns = (0..2).map(|rank| once.op_ns(rank, 30, 1)).sum::<u64>() / 2 / once.steps;
        assert!(item(&found["ops"], "name", "op1")[key].as_u64().unwrap().abs_diff(expected_ns) <= 1, "{found:#}");
    }
}

#[test]
fn fail_above_judges_the_step_or_the_chosen_ops() {
    let (a, b) = (PLAIN.write(), Job { seed: 2, percent: |_, op| if op == 1 { 400 } else { 100 }, ..PLAIN }.write());
    for limit in ["5", "5%", "5 %", " 7.5% "] {
        diff(&a, &b, &["--fail-above", limit]).exits(1).says("above the limit");
    }
    assert_eq!(diff(&a, &b, &["--fail-above=5", "--json"]).exits(1).json()["failed"], true);
    let text = diff(&a, &b, &["--fail-above", "15%"]).exits(0).stdout;
    assert!(text.contains("B is slower") && text.ends_with("Within noise: 29 of 30 ops\n"), "{text}");
    diff(&b, &a, &["--fail-above", "5%"]).exits(0);
    diff(&a, &b, &["--fail-above", "200%", "--name", "op1"]).exits(1);
    diff(&a, &b, &["--fail-above", "1%", "--name", "op2"]).exits(0);
    diff(&a, &b, &["--fail-above", "1%", "--name", "misspelt"]).exits(1).says("nothing to judge");
    for limit in ["--fail-above=-5", "--fail-above=NaN", "--fail-above=5ms", "--fail-above="] {
        diff(&a, &b, &[limit]).exits(2).says("a percentage");
    }
}

#[test]
fn too_few_steps_are_called_that_and_still_fail_the_gate() {
    let (a, b) = (Job { steps: 2, ..PLAIN }.write(), Job { steps: 2, percent: |_, _| 200, ..PLAIN }.write());
    assert!(diff(&a, &b, &["--fail-above", "5%"]).exits(1).stdout.contains("too few samples"));
}

#[test]
fn single_steps_are_judged_against_the_spread_of_their_run() {
    let dir = Job { percent: |step, op| if (step, op) == (7, 4) { 5000 } else { 100 }, ..PLAIN }.write();
    let found = json(&["diff", "6", "7"], &dir);
    assert_eq!(changes(&found), ["op4 slower"]);
    assert_eq!([&found["basis"], &found["b"]["step"], &found["total"]["verdict"]], ["steps", "7", "slower"]);
    assert_eq!(json(&["diff", "5", "6"], &dir)["total"]["verdict"], "noise");
    let (other, at) = (Job { seed: 2, ..PLAIN }.write(), format!("{}@7", dir.path().display()));
    let across = diff(&at, format!("{}@7", other.path().display()), &["--json"]).exits(0).json();
    assert_eq!(across["ops"][0]["verdict"], "faster");
    assert_eq!(diff(&dir, &other, &["--json", "--step", "7"]).exits(0).json(), across);
    steptrace(&["diff", "6", "99"], &dir).exits(1).says("no step 99");
    diff(&at, &other, &[]).exits(2).says("a step with a step");
}

#[test]
fn runs_of_one_folder_go_by_id_or_by_age() {
    let dir = tempdir().unwrap();
    PLAIN.write_into(dir.path(), "41");
    Job { seed: 2, percent: |_, _| 150, ..PLAIN }.write_into(dir.path(), "newer");
    assert_eq!(json(&["diff"], &dir)["total"]["verdict"], "slower");
    assert_eq!(json(&["diff", "new", "41"], &dir)["total"]["verdict"], "faster");
    assert_eq!(json(&["diff", "41@3", "new@3"], &dir)["total"]["verdict"], "slower");
    steptrace(&["diff", "41", "missing"], &dir).exits(1).says("no path, run or step");
    steptrace(&["diff", ".", "."], &dir).exits(2).says("not three");
    steptrace(&["diff"], PLAIN.write()).exits(1).says("only one run");
}

#[test]
fn runs_without_steps_are_compared_by_their_calls() {
    let flat = Job { marks_steps: false, ..PLAIN };
    assert_eq!(changes(&compare(flat, Job { seed: 2, ..flat })), [""; 0]);
    let found = compare(flat, Job { seed: 2, percent: |_, op| if op == 4 { 900 } else { 100 }, ..flat });
    assert_eq!(changes(&found), ["op4 slower"]);
    assert_eq!([&found["basis"], &found["total"]["verdict"]], ["calls", "slower"]);
}

#[test]
fn a_recording_does_not_differ_from_itself() {
    let (kept, dir) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/format-1.0/recording"), PLAIN.write());
    for path in [&*kept, dir.path()] {
        let found = diff(path, path, &["--json", "--fail-above", "0%"]).exits(0).json();
        assert!(!items(&found["ops"]).is_empty());
        assert!(items(&found["ops"]).iter().chain([&found["total"]]).all(|line| line["change_ns"] == 0), "{found:#}");
    }
}

#[test]
fn two_windows_of_one_run_compare_by_steps_or_by_times() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (mut main, kind) = (recording.thread("main"), recording.field("kind"));
        for id in 0..200 {
            // From step 100, the odd ones take twice as long.
            let (start, ns) =
                (id * 1_000_000, if id >= 100 && id % 2 == 1 { 800_000 } else { 400_000 } + mix(id, 0) % 999);
            let (open, _) = main.begin_step(id, None, start);
            main.amend(&open, &[(kind, (id % 2).into())]);
            main.span(Site::region("work"), start..start + ns, &[]);
            main.end(open, start + ns);
        }
    });
    let path = dir.path().to_str().unwrap();
    let compare = |a: &str, b: &str, filter: &str| json(&["diff", "--where", filter, a, b], path);
    let from_path = format!("{path}@100..");
    for (a, b) in
        [("0..99", "100..199"), ("@..99", &from_path), ("0..99.9ms", "@-99.9ms.."), (" 0s .. 0.0999s", "100ms..1h")]
    {
        let (odd, even) = (compare(a, b, "kind=1"), compare(a, b, "kind=0"));
        assert_has(&odd["total"], json!({"measure": "step_time", "verdict": "slower"}));
        assert_eq!(
            (&odd["a"]["steps"], &odd["b"]["steps"], &even["total"]["verdict"]),
            (&json!(50), &json!(50), &json!("noise")),
            "{a}"
        );
    }
    // A step that a window cuts would lack some of its ops.
    assert_has(&compare("0.2ms..50.2ms", "60..", "kind<2")["a"], json!({"steps": 49, "steps_left_out": 2}));
    steptrace(&["diff", "9..3", "100.."], path).exits(2).says("ends before it begins");
    steptrace(&["diff", "0..99", "100..200"], path).exits(1).says("no step 200");
    steptrace(&["diff", "5..1s", "100.."], path).exits(1).says("a window has two times");
    for outside in ["1s..", "1h..2h", "@..-1s"] {
        steptrace(&["diff", outside, "0s.."], path).exits(2).says("a window is outside its run");
        steptrace(&["diff", "0s..", outside], path).exits(2).says("a window is outside its run");
    }
}

#[test]
fn slow_batches_are_not_blamed_on_the_requests_that_wait_for_them() {
    let server = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/cases/server.steptrace");
    let tail = &json(&["diff", "0s..4s", "@-4s.."], server)["tail"];
    assert_eq!(tail["ops"][0]["name"], "kv_compact", "{tail:#}");
    assert!(items(&tail["ops"]).iter().all(|op| op["name"] != "generate"), "{tail:#}");
}

#[test]
fn a_few_slow_steps_that_are_gone_are_mentioned_with_their_op() {
    let dir = tempdir().unwrap();
    let spiky = Job { percent: |step, op| if step % 25 == 9 && op == 7 { 9000 + step } else { 100 }, ..PLAIN };
    [("spiky", spiky), ("fixed", Job { seed: 2, ..PLAIN }), ("again", Job { seed: 3, ..PLAIN })]
        .into_iter()
        .for_each(|(id, job)| job.write_into(dir.path(), id));
    let found = json(&["diff", "spiky", "fixed"], &dir);
    assert_eq!((&found["total"]["verdict"], &found["tail"]["ops"][0]["name"]), (&json!("noise"), &json!("op7")));
    assert_eq!(["a", "b"].map(|side| &found["tail"][side]["slow_steps"]), [&json!(3), &json!(0)]);
    let text = steptrace(&["diff", "spiky", "fixed"], &dir).exits(0).stdout;
    assert!(text.contains("twice the median: 3 of 60") && text.contains("changes most in op7 (-"), "{text}");
    assert_eq!(json(&["diff", "fixed", "again"], &dir)["tail"]["notable"], false);
}
