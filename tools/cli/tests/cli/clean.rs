//! `steptrace clean`

use std::fs;
use std::path::{Path, PathBuf};

use steptrace_testkit::Scenario;
use steptrace_testkit::synthetic::{Process, Site};

use crate::tool::{self, json, run, steptrace};

/// Runs `a` to `d`, oldest first, of two processes each. Returns the folders of `a`.
fn four_runs(dir: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for (run, started_ns) in ["a", "b", "c", "d"].into_iter().zip((0..).step_by(1_000_000_000)) {
        for rank in 0..2 {
            folders.push(Process::new().run(run).rank(rank).started_ns(started_ns).write(dir, |recording| {
                recording.thread("main").span(Site::region("work"), started_ns..started_ns + 10, &[]);
            }));
        }
    }
    folders[..2].to_vec()
}

fn runs(list: &serde_json::Value) -> String {
    list.as_array().unwrap().iter().map(|run| run["run"].as_str().unwrap()).collect()
}

#[test]
fn each_limit_removes_whole_runs_from_the_oldest() {
    let dir = tempfile::tempdir().unwrap();
    four_runs(dir.path());
    let removed = |limits: &[&str]| runs(&json(&[&["clean", "--dry-run"], limits].concat(), dir.path())["removed"]);
    let run_bytes = json(&["clean", "-n", "--keep", "9"], dir.path())["kept"][0]["bytes"].as_u64().unwrap();
    assert_eq!(removed(&["--keep", "3"]), "a");
    assert_eq!(removed(&["--keep", "0"]), "dcba");
    assert_eq!(removed(&["--max-size", &(2 * run_bytes).to_string()]), "ba");
    assert_eq!(removed(&["--max-size", &(2 * run_bytes - 1).to_string()]), "cba");
    assert_eq!(removed(&["--max-size", "1.5 GB", "--keep", "2"]), "ba");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 8);
    assert!(steptrace(&["clean", "--keep", "1"], dir.path()).exits(0).stdout.contains("Removed 3 runs"));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    assert_eq!(json(&["info"], dir.path())["runs"][0]["id"], "d");
}

#[test]
fn age_counts_from_the_end_and_a_run_with_a_live_process_stays() {
    let scratch = (!Scenario::is_child()).then(|| tempfile::tempdir().unwrap());
    let dir = scratch.as_ref().map_or(Path::new(""), |scratch| scratch.path());
    let start = |run: &str| {
        let mut running = Scenario::new().dir(dir).env("STEPTRACE_RUN", run).spawn(|| {
            steptrace::instant!("started");
            println!("\nready");
            std::io::stdin().lines().count();
        });
        running.wait_for("ready");
        running
    };
    let (live, _ended) = (start("live"), [start("live").wait(), start("killed").kill()]);
    assert_eq!(runs(&json(&["clean", "--older-than", "1 hour"], dir)["removed"]), "");
    let cleaned = json(&["clean", "--older-than", "1ns", "--keep", "0", "--max-size", "0"], dir);
    assert_eq!([runs(&cleaned["removed"]), runs(&cleaned["live"])], ["killed", "live"]);
    assert_eq!(live.wait().decode().counts(), (2, 2, 0, 0));
    assert_eq!(runs(&json(&["clean", "--older-than", "1ns"], dir)["removed"]), "live");
    assert!(steptrace(&["clean", "--keep", "0"], dir).exits(0).stdout.contains("Removed 0 runs"));
}

#[cfg(unix)]
#[test]
fn nothing_but_recordings_is_removed() {
    let (dir, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (ours, theirs) = (four_runs(dir.path()), four_runs(elsewhere.path()));
    let strays = ["notes.txt", "run.steptrace", "other/process", "other/ring-0"].map(|name| dir.path().join(name));
    let strays = [&strays[..], &[ours[0].join("notes.txt")]].concat();
    fs::create_dir(dir.path().join("other")).unwrap();
    strays.iter().for_each(|stray| fs::write(stray, "mine").unwrap());
    std::os::unix::fs::symlink(&theirs[0], dir.path().join("link")).unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), ours[0].join("captures")).unwrap();
    Process::new().write(ours[1].join("captures"), |recording| drop(recording.thread("main")));
    steptrace(&["clean", "--keep", "0"], dir.path()).exits(0);
    assert!(strays.iter().all(|stray| stray.exists()));
    assert!(!ours[0].join("process").exists() && !ours[1].exists());
    assert_eq!(json(&["info", "--all-runs"], elsewhere.path())["events"]["decoded"], 8);
    steptrace(&["clean", "--keep", "0"], &strays[1]).exits(1).says("removes only recordings in folders");
}

#[test]
fn nothing_goes_without_a_limit_and_bad_ones_show_the_accepted_forms() {
    let dir = tempfile::tempdir().unwrap();
    four_runs(dir.path());
    steptrace(&["clean"], dir.path()).exits(2).says("--older-than");
    steptrace(&["clean", "--older-than", "7"], dir.path()).exits(2).says("such as 250ms, 0.25s or 1m30s");
    steptrace(&["clean", "--max-size", "-1G"], dir.path()).exits(2).says("such as 65536, 64KiB, 32M or 1.5 GB");
    for ambiguous in [["--older-than", "1M"], ["--older-than", "6 M"], ["--max-size", "500"], ["--max-size", "1.5"]] {
        steptrace(&[&["clean"], &ambiguous[..]].concat(), dir.path()).exits(2).says("ambiguous");
    }
    steptrace(&["clean", "--keep", "few"], dir.path()).exits(2).says("a whole number");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 8);
    steptrace(&["clean", "--keep", "0"], dir.path().join("typo")).exits(1).says("does not exist");
    run(tool::command().current_dir(dir.path()).args(["clean", "--keep", "0"])).exits(0);
}
