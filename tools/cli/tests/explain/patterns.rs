//! The model of a whole run: patterns, their order, what a fix would buy, and the tail.

use serde_json::json;
use steptrace_testkit::synthetic::{Process, Site};
use tempfile::TempDir;

use crate::job::*;
use crate::tool;

/// One thread whose steps each run the ops that `ops` gives, with their lengths.
fn one_thread(steps: u64, ops: impl Fn(u64) -> Vec<(&'static str, u64)>) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let (mut main, mut now_ns) = (recording.thread("main"), MS);
        for id in 0..steps {
            let (step, _) = main.begin_step(id, None, now_ns);
            for (name, ns) in ops(id) {
                main.span(Site::region(name), now_ns..now_ns + ns, &[]);
                now_ns += ns;
            }
            main.end(step, now_ns);
        }
    });
    dir
}

/// The example of "How a run is judged" in the manual.
#[test]
fn a_delay_is_judged_against_the_noise() {
    let judged = |added_ms: u64| {
        let ms = |id| 100 + if id == 55 { added_ms } else { 3 * u64::from(id % 10 == 9) };
        let found = explain(&["--step", "55"], one_thread(100, |id| vec![("dense", ms(id) * MS)]));
        assert_eq!(found["session"]["noise_ns"], 12 * MS);
        json!([found["step"]["verdict"], found["findings"][0]["pattern"], found["findings"][0]["confidence"]])
    };
    assert_eq!(
        json!([10, 14, 20, 30].map(judged)),
        json!([["normal", null, null], ["unclear", null, null], ["slow", "once", "likely"], ["slow", "once", "shown"]])
    );
}

#[test]
fn findings_come_by_what_they_cost_and_warm_up_last() {
    let added = |rank, step, name: &str| match (rank, step, name) {
        (0, 0, "load") => 900 * MS,
        (1, 3, "forward") => 60 * MS,
        (2, 12.., "update") => 10 * MS,
        _ => 0,
    };
    let found = explain(&[], data_parallel(added));
    assert_eq!(
        patterns(&found),
        ["slow_op 2 update since 12", "slow_op 1 forward once 3", "input_wait 0 load warm_up 0"]
    );
    assert_eq!([0, 1, 2].map(|at| found["findings"][at]["lost_ns"].as_u64().unwrap() / MS), [80, 60, 900]);
    assert_eq!(patterns(&explain(&["--step", "3"], data_parallel(added)))[0], "slow_op 1 forward once 3");
}

#[test]
fn a_fix_buys_only_as_much_as_the_next_path_allows() {
    let dir = data_parallel(|rank, _, name| match (rank, name) {
        (1, "forward") => 8 * MS,
        (2, "load") => 3 * MS,
        _ => 0,
    });
    let found = explain(&[], &dir);
    assert_eq!(patterns(&found), ["slow_op 1 forward always null"]);
    assert_eq!(found["findings"][0]["lost_ns"], STEPS * 5 * MS);
}

#[test]
fn time_in_no_span_that_one_rank_has_in_every_step_is_found() {
    let found = explain(&[], data_parallel(|rank, _, name| if (rank, name) == (2, "gap") { 30 * MS } else { 0 }));
    assert_eq!(patterns(&found), ["uncovered 2 null always null"]);
    assert_eq!(found["findings"][0]["lost_ns"], STEPS * 30 * MS);
    let everywhere = data_parallel(|_, _, name| if name == "gap" { 30 * MS } else { 0 });
    assert_eq!(explain(&[], everywhere)["findings"], json!([]));
}

#[test]
fn a_pause_that_one_rank_has_before_every_step_is_found() {
    let found = explain(&[], data_parallel(|rank, _, name| if (rank, name) == (2, "pause") { 30 * MS } else { 0 }));
    assert_eq!(patterns(&found), ["late_start 2 null always null"]);
    let lost_ns = found["findings"][0]["lost_ns"].as_u64().unwrap();
    assert!(((STEPS - 1) * 30 * MS..=STEPS * 30 * MS).contains(&lost_ns), "{found:#}");
}

#[test]
fn a_change_of_level_must_cost_the_run_more_than_a_busy_scheduler_can() {
    let found =
        |steps| patterns(&explain(&[], one_thread(steps, |id| vec![("dense", (1 + u64::from(id >= 30)) * MS)])));
    assert_eq!([found(45), found(55)], [vec![], vec!["slow_op 0 dense since 30"]]);
}

#[test]
fn a_warm_up_does_not_hide_where_a_drift_began() {
    let ops = |id| [("dense", 10 * MS + id * MS)].into_iter().chain((id < 3).then_some(("compile", 12 * MS))).collect();
    let found = explain(&[], one_thread(40, ops));
    assert_eq!(patterns(&found)[0], "slow_op 0 dense drift 0");
    assert_eq!(
        (found["findings"][0]["lost_ns"].as_f64().unwrap() / MS as f64).round(),
        f64::from((0..40).sum::<u32>())
    );
}

#[test]
fn a_slow_start_is_found_even_if_it_takes_most_of_the_run() {
    let job = |slow_steps| {
        one_thread(100, |id| {
            vec![("load", if id < slow_steps { 40 * MS } else { MS } + id % 3 * US), ("dense", 10 * MS)]
        })
    };
    for slow_steps in [30, 55, 75, 90] {
        let found = explain(&[], job(slow_steps));
        assert_eq!(patterns(&found), ["slow_op 0 load warm_up 0"]);
        let in_ms = |ns: &serde_json::Value| (ns.as_f64().unwrap() / MS as f64).round() as u64;
        assert_eq!(in_ms(&found["findings"][0]["lost_ns"]), slow_steps * 39);
        assert_eq!(in_ms(&found["session"]["typical_ns"]), 11);
    }
    assert_eq!(explain(&[], job(94))["findings"], json!([]), "a few short last steps are no level");
}

#[test]
fn what_recurs_hides_nothing_and_can_itself_strike_harder() {
    let ops = |id| {
        let sync = (id % 2 == 1).then_some(("sync", if id == 31 { 500 * MS } else { 200 * MS }));
        [("dense", if id == 20 { 30 * MS } else { 20 * MS })].into_iter().chain(sync).collect()
    };
    let dir = one_thread(60, ops);
    let chosen = explain(&["--step", "31"], &dir);
    let examples = chosen["findings"].as_array().unwrap().iter().filter(|found| found["delayed_step"]["id"] == "31");
    assert_eq!(examples.count(), 1, "{chosen:#}");
    let found = patterns(&explain(&[], &dir));
    assert!(found[0].starts_with("slow_op 0 sync periodic"), "{found:?}");
    assert_eq!(found[1..], ["slow_op 0 sync once 31", "slow_op 0 dense once 20"]);
}

#[test]
fn many_ops_that_are_each_a_little_slower_are_one_finding() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let dir = one_thread(40, |id| names.map(|name| (name, if id < 25 { 10 * MS } else { 15 * MS })).to_vec());
    let found = explain(&[], &dir);
    assert_eq!(patterns(&found), ["slow_op 0 a since 25"]);
    assert_eq!(found["findings"][0]["lost_ns"], 15 * 12 * 5 * MS);
    assert_says(&dir, "Many things were slower");
}

#[test]
fn an_op_that_slowed_far_more_than_the_others_is_not_counted_with_them() {
    let dir = one_thread(100, |id| {
        let scale = if [23, 41, 67, 92].contains(&id) { 8 } else { 1 };
        vec![("attention", scale * scale * 3 * MS), ("dense", scale * 2 * MS), ("backward", scale * 4 * MS)]
    });
    let found = explain(&[], &dir);
    assert_eq!(findings(&found), ["slow_op 0 attention", "slow_op 0 backward"]);
    assert_eq!([0, 1].map(|at| found["findings"][at]["lost_ns"].as_u64().unwrap() / MS), [4 * 63 * 3, 4 * 7 * 6]);
}

#[test]
fn the_noise_of_an_op_that_has_grown_is_no_second_finding() {
    let grown_ms = |id: u64| if id == 33 || id == 37 { 260 } else { 200 + id % 3 };
    let found = explain(&[], one_thread(45, |id| vec![("dense", if id < 25 { 10 } else { grown_ms(id) } * MS)]));
    assert_eq!(patterns(&found), ["slow_op 0 dense since 25"]);
    assert_eq!(found["findings"][0]["lost_ns"], (25..45).map(|id| (grown_ms(id) - 10) * MS).sum::<u64>());
}

#[test]
fn steps_that_were_not_examined_count_as_those_of_their_length() {
    let dir = one_thread(30_000, |id| vec![("dense", if id < 9000 { MS } else { 2 * MS })]);
    let found = explain(&[], &dir);
    assert_eq!(patterns(&found), ["slow_op 0 dense since 9000"]);
    assert_eq!([&found["findings"][0]["lost_ns"], &found["session"]["examined_steps"]], [21_000 * MS, 20_000]);
}

#[test]
fn the_tail_is_told_from_the_median_by_ops_and_fields() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let (mut main, mut now_ns) = (recording.thread("main"), MS);
        for id in 0..400u64 {
            let (tenant, rows) = if id % 80 == 41 { ("big", 900) } else { ("small", 10 + id % 7) };
            let (step, _) = main.begin_step(id, None, now_ns);
            main.amend(
                &step,
                &[(recording.field("tenant"), tenant.into()), (recording.field("shard"), (id % 3).into())],
            );
            main.span(Site::region("parse"), now_ns..now_ns + MS, &[]);
            main.span(
                Site::region("scan"),
                now_ns + MS..now_ns + MS + rows * 100 * US,
                &[(recording.field("rows"), rows.into())],
            );
            now_ns += MS + rows * 100 * US;
            main.end(step, now_ns);
        }
    });
    let tail = &explain(&[], &dir)["tail"];
    assert_eq!(tail["fields"], json!({"tenant": {"value": "big", "typical": "small"}}));
    assert_eq!([&tail["ops"][0]["name"], &tail["ops"][0]["fields"]["rows"]["value"]], [&json!("scan"), &json!(900)]);
    assert_eq!(tail["ops"].as_array().unwrap().len(), 1);
}

#[test]
fn forks_that_each_take_one_step_are_compared_with_each_other() {
    let dir = tempfile::tempdir().unwrap();
    for id in 0..30 {
        let (start, render_ns) = (id * 200 * MS, if id == 25 { 45 * MS } else { 5 * MS });
        Process::new().run("server").write(&dir, |recording| {
            recording.thread("main").step(id, start..start + 50 * MS + render_ns, |main| {
                main.span(Site::region("query"), start..start + 50 * MS, &[]);
                main.span(Site::region("render"), start + 50 * MS..start + 50 * MS + render_ns, &[]);
            });
        });
    }
    let found = explain(&[], &dir);
    assert_eq!(patterns(&found), ["slow_op null render once 25"]);
    assert_eq!(found["findings"][0]["typical_ns"], 5 * MS);
}

#[test]
fn what_filters_hide_is_unknown() {
    let dir = data_parallel(once((2, 7, "forward"), 100 * MS));
    assert_eq!(patterns(&explain(&["--process", "0"], &dir)), ["unknown null AllReduce once 7"]);
    assert!(!tool::steptrace(&["explain", "--name", "nothing"], &dir).exits(0).stdout.contains("no steps"));
}

#[test]
fn deeply_nested_spans_make_a_path_of_their_own_times() {
    const DEPTH: u64 = 40_000;
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        recording.thread("main").step(1, 0..2 * DEPTH * US, |main| {
            let open: Vec<_> = (0..DEPTH).map(|at| main.begin(Site::region("visit"), at * US, &[])).collect();
            (DEPTH + 1..).zip(open.into_iter().rev()).for_each(|(at, span)| main.end(span, at * US));
        });
    });
    assert_eq!(path(&explain(&[], &dir)), [format!("op 0 visit {}", 2 * DEPTH)]);
}
