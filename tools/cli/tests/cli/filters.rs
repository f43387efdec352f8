//! The filters that the commands share.

use steptrace_testkit::synthetic::{Category, EPOCH_NS, Process, Site};
use tempfile::{TempDir, tempdir};

use crate::tool::{items, json, steptrace};

const MS: u64 = 1_000_000;

/// Rank 0 ends normally after 4 s. Rank 1 dies after 5 s.
fn job() -> TempDir {
    let dir = tempdir().unwrap();
    Process::new().run("job").program("train").rank(0).pid(4711).write(&dir, |recording| {
        let mut main = recording.thread("main");
        main.step(7, 0..1000 * MS, |main| main.span(Site::activity("a/first", "MatMul"), 0..10 * MS, &[]));
        main.step(7, 1000 * MS..2000 * MS, |main| {
            main.span(Site::activity("a/again", "Add"), 1000 * MS..1001 * MS, &[])
        });
        let (step, _) = main.begin_step(u64::MAX, Some("eval"), 2000 * MS);
        main.span(Site::region("b*"), 2000 * MS..2000 * MS + 250_000, &[]);
        main.end(step, 2500 * MS);
        recording.thread("loader 1").span(Site::region("read").category(Category::Input), 3000 * MS..4000 * MS, &[]);
    });
    Process::new().run("job").program("serve").rank(1).host("far").dies().write(&dir, |recording| {
        recording.thread("main").span(Site::transfer("remote"), 4500 * MS..5000 * MS, &[]);
    });
    dir
}

#[test]
fn each_filter_selects_what_it_says_as_people_type_it() {
    let (dir, unix_ns) = (job(), (EPOCH_NS + 4200 * MS).to_string());
    let cases: &[(&[&str], &str)] = &[
        (&["--step", "7"], "a/again"),
        (&["--step", "#7"], "a/again"),
        (&["--step", "0xffffffffffffffff"], "b*"),
        (&["--step", "eval:18_446_744_073_709_551_615"], "b*"),
        (&["--step", "eval:7"], ""),
        (&["--from", "2.5s"], "read remote"),
        (&["--from", "-750 ms"], "remote"),
        (&["--from", &unix_ns], "remote"),
        (&["--from", "2026-01-01T01:00:04.2+01:00"], "remote"),
        (&["--from", "2026-01-01 00:00:04.200 UTC"], "remote"),
        (&["--from", "2026-01-01\u{a0}00:00:04 utc", "--to", "2026-01-01 01:00:04.2 +0100"], "read"),
        (&["--from", "1767225604.2"], "remote"),
        (&["--from", "1767225604200"], "remote"),
        (&["--from", "1767225604200000"], "remote"),
        (&["--to", "5ms"], "a/first"),
        (&["--from", "1s", "--to", "2s"], "a/again b*"),
        (&["--process", "1"], "remote"),
        (&["--process", "rank 1"], "remote"),
        (&["--process", "far"], "remote"),
        (&["--process", "ser*,"], "remote"),
        (&["--process", "4711", "--category", "input"], "read"),
        (&["--process", "0,1", "--min-duration", "0.5s"], "read remote"),
        (&["--thread", "loader*"], "read"),
        (&["--thread", "4712", "--thread", "1001"], "read remote"),
        (&["--category", "Input, communication"], "read remote"),
        (&["--name", "a/*"], "a/again a/first"),
        (&["--name", "MatMul", "--name", r"b\*"], "a/first b*"),
        (&["--min-duration", "250µs", "--category", "user"], "b*"),
        (&["--min-duration", "250001ns", "--category", "user"], ""),
    ];
    for (filter, expected) in cases {
        let summary = json(&[&["summary"], *filter].concat(), &dir);
        let mut names: Vec<_> = items(&summary["names"]).iter().map(|row| row["name"].as_str().unwrap()).collect();
        let spans: u64 = items(&summary["names"]).iter().map(|row| row["count"].as_u64().unwrap()).sum();
        assert_eq!(json(&[&["info"], *filter].concat(), &dir)["selected"], spans, "{filter:?}");
        names.retain(|&name| name != "step");
        names.sort_unstable();
        assert_eq!(names.join(" "), *expected, "{filter:?}");
    }
    assert!(steptrace(&["summary", "--name", "nothing"], &dir).exits(0).stdout.contains("None matches the filters"));
}

#[test]
fn a_filter_that_cannot_be_understood_says_what_would_be() {
    let dir = job();
    let cases = [
        (["--step", "1,2"], "one step id"),
        (["--step", "100,200"], "one step id, without commas"),
        (["--step", "1 2"], "one step id"),
        (["--step", "seven"], "a step id such as 7"),
        (["--step", "18446744073709551616"], "a step id such as 7"),
        (["--from", "5"], "such as 1.5s"),
        (["--to", "yesterday"], "such as 1.5s"),
        (["--category", "gpu"], "compute, inner"),
        (["--name", ""], "a glob such as"),
        (["--min-duration", "10"], "a duration such as 250ms"),
        (["--from=2s", "--to=1s"], "--from is later than --to"),
    ];
    for ([flag, value], advice) in cases {
        steptrace(&["summary", flag, value], &dir).exits(2).says(advice);
    }
    for process in ["9", "0 1"] {
        steptrace(&["summary", "--process", process], &dir).exits(1).says("the run has train rank 0, serve rank 1");
    }
}

#[test]
fn a_time_that_was_printed_selects_the_event_that_it_was_printed_for() {
    let dir = tempdir().unwrap();
    Process::new().dies().write(&dir, |recording| {
        recording.thread("main").span(Site::region("last"), 250 * MS + 400_000..250 * MS + 500_000, &[]);
    });
    let printed = "2026-01-01 00:00:00.250 UTC";
    assert!(steptrace(&["stacks"], &dir).exits(0).stdout.contains(printed));
    assert_eq!(json(&["info", "--from", printed, "--to", printed], &dir)["selected"], 1);
}

#[test]
fn every_command_says_when_the_filters_match_nothing() {
    let (dir, out) = (job(), tempdir().unwrap());
    let (tables, path) = (out.path().to_str().unwrap(), dir.path().to_str().unwrap());
    let commands: [&[&str]; 13] = [
        &["info"],
        &["summary", "--json"],
        &["steps", "--json"],
        &["stacks"],
        &["explain"],
        &["diff", path],
        &["report", "-o", "/dev/null"],
        &["stepstats"],
        &["export", "-f", "perfetto", "-o", "/dev/null"],
        &["export", "-f", "chrome", "-o", "/dev/null"],
        &["export", "-f", "folded", "-o", "/dev/null"],
        &["export", "-f", "xspace", "-o", "/dev/null"],
        &["export", "-f", "parquet", "-o", tables],
    ];
    for words in commands {
        for filter in [["--name", "typo"], ["--thread", "typo"], ["--step", "99"], ["--from", "1h"]] {
            steptrace(&[words, &filter].concat(), &dir).says("matches the filters");
        }
        let stderr = steptrace(&[words, &["--name", "a/again"]].concat(), &dir).stderr;
        assert!(!stderr.contains("matches the filters"), "{words:?}: {stderr}");
    }
}
