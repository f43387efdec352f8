//! Captures of slow steps, as the commands show and keep them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use steptrace::{activity, step};
use steptrace_testkit::{Decoded, Recorded, Scenario, wait_until};

use crate::archive::{load, load_bytes};
use crate::tool::{assert_has, column, items, json, steptrace};

/// No step reaches this by accident, so only failures are saved.
pub const NEVER: (&str, &str) = ("STEPTRACE_SLOW_STEP", "1h");

/// In a program: fails step `id`, and waits until its capture has the step after it too.
pub fn fail_step(id: u64, reason: &str) {
    let step = step!(id, session: "serve");
    activity!("culprit", "Op").end();
    step.fail(reason);
    drop(step);
    step!(id + 1, session: "serve").end();
    let has_successor = |entry: std::fs::DirEntry| {
        let is_its = entry.file_name().to_str()?.ends_with(&format!("-step-{id}"));
        let run = steptrace_decode::Catalog::open([entry.path()]).ok().filter(|_| is_its)?.load_newest();
        Decoded::select(&run, &Default::default()).all("step").find(|step| step.step == Some(id + 1)).map(drop)
    };
    let folder = steptrace::recording_folder().unwrap().join("captures");
    wait_until(|| std::fs::read_dir(&folder).into_iter().flatten().flatten().find_map(has_successor).is_some());
}

/// In a program: has a ring of 64 KiB overwrite all that it holds.
pub fn wrap() {
    (0..20_000).for_each(|_| steptrace::region!("later").end());
}

/// Step 7 of `serve` fails. A busier session has that id too, and so has an earlier step of `serve`.
fn recorded(dir: &Path, label: &str) -> Recorded {
    Scenario::new().dir(dir).label(label).env(NEVER.0, NEVER.1).env("STEPTRACE_BUFFER", "64K").run(|| {
        step!(7, session: "serve").end();
        for id in 5..9 {
            let _step = step!(id, session: "train");
            (0..50).for_each(|_| activity!("dense", "MatMul").end());
        }
        fail_step(7, "overflow");
        wrap();
    })
}

pub fn listed(path: &Path) -> Vec<Value> {
    let info = json(&["info", "--all-runs"], path);
    items(&info["processes"]).iter().flat_map(|process| items(&process["captures"])).cloned().collect()
}

pub fn path_of(capture: &Value) -> PathBuf {
    capture["path"].as_str().unwrap().into()
}

fn scratch() -> (Option<tempfile::TempDir>, [PathBuf; 3]) {
    let scratch = (!Scenario::is_child()).then(|| tempfile::tempdir().unwrap());
    let paths = ["data", "a.steptrace", "b.steptrace"]
        .map(|name| scratch.as_ref().map_or("".into(), |at| at.path().join(name)));
    (scratch, paths)
}

fn snapshot(input: &Path, output: &Path) -> crate::tool::Ran {
    steptrace(&["snapshot", "--all-runs", "-o", output.to_str().unwrap()], input).exits(0)
}

#[test]
fn a_snapshot_has_the_captures_and_counts_no_event_twice() {
    let (_scratch, [dir, archive, copy]) = scratch();
    recorded(&dir, "");
    snapshot(&dir, &archive).says("1 process with 1 capture");
    assert_eq!(json(&["summary"], &archive), json(&["summary"], &dir));
    let ([in_folder], [in_archive]) = (&listed(&dir)[..], &listed(&archive)[..]) else { panic!() };
    for (capture, source) in [(in_folder, &dir), (in_archive, &archive)] {
        assert_has(capture, json!({"name": "1-step-7", "step": "7", "session": "serve", "cause": "failed"}));
        let line = format!("Capture {} (step serve:7 failed after", path_of(capture).display());
        assert!(steptrace(&["info"], source).stdout.contains(&line));
    }
    assert_eq!(path_of(in_archive), archive.join("1-step-7"));
    for command in ["summary", "steps", "stacks", "explain"] {
        assert_eq!(json(&[command], path_of(in_archive)), json(&[command], path_of(in_folder)), "{command}");
    }
    steptrace(&["diff", path_of(in_archive).to_str().unwrap()], path_of(in_folder)).exits(0);
    steptrace(&["info"], archive.join("2-step-7")).exits(1).says("is no capture in its archive");
    snapshot(&archive, &copy);
    assert_eq!(std::fs::read(&archive).unwrap(), std::fs::read(&copy).unwrap());
}

#[test]
fn captures_of_one_name_are_told_apart_by_their_processes() {
    let (_scratch, [dir, archive, _]) = scratch();
    let _both = [recorded(&dir, ""), recorded(&dir, "")];
    snapshot(&dir, &archive).says("2 captures");
    let ids =
        listed(&archive).into_iter().map(|capture| json(&["info"], path_of(&capture))["processes"][0]["id"].clone());
    assert_eq!(ids.collect::<Value>(), column(&json(&["info", "--all-runs"], &archive)["processes"], "id"));
}

#[test]
fn an_archive_that_is_cut_has_a_capture_whole_or_not_at_all() {
    let (_scratch, [dir, archive, cut]) = scratch();
    recorded(&dir, "");
    snapshot(&dir, &archive);
    let bytes = std::fs::read(&archive).unwrap();
    let count =
        |length| load_bytes(&bytes[..length]).map_or(0, |run| run.processes()[0].description().captures().len());
    let shortest = (0..bytes.len()).rev().take_while(|&length| count(length) == 1).last().unwrap();
    assert!((0..shortest).step_by(97).all(|length| count(length) == 0));
    std::fs::write(&cut, &bytes[..shortest]).unwrap();
    let events = |archive: &Path| Decoded::select(&load(&archive.join("1-step-7")), &Default::default()).counts();
    assert_eq!(events(&cut), events(&archive));
}

#[test]
fn commands_mean_the_step_that_a_capture_is_for() {
    let (_scratch, [dir, ..]) = scratch();
    recorded(&dir, "");
    let capture = path_of(&listed(&dir)[0]);
    assert_has(&json(&["explain"], &capture)["step"], json!({"id": "7", "session": "serve", "failure": "overflow"}));
    assert_has(&json(&["explain", "--step", "7"], &capture)["step"], json!({"session": "train"}));
    let stats = steptrace(&["stepstats"], &capture).exits(0).stdout;
    assert!(stats.contains("culprit") && !stats.contains("dense"), "{stats}");
    assert!(steptrace(&["report", "-o", "-"], &capture).exits(0).stdout.contains("<p>Step 7 of serve"));
}

/// The command is the `ExecStopPost` of `docs/production.md`.
#[cfg(unix)]
#[test]
fn the_recipe_for_a_service_loses_nothing_at_any_stop() {
    const AT_STOP: &str =
        "steptrace snapshot --all-runs -o ${STATE_DIRECTORY}/${INVOCATION_ID}.steptrace && steptrace clean --keep 0";
    let (_scratch, [dir, ..]) = scratch();
    let state = dir.with_file_name("state");
    let stop = |invocation: &str| {
        let tools = Path::new(env!("CARGO_BIN_EXE_steptrace")).parent().unwrap();
        let mut shell = steptrace_testkit::command("/bin/sh");
        shell.args(["-c", AT_STOP]).env("PATH", tools).env("STEPTRACE_DIR", &dir);
        shell.env("STATE_DIRECTORY", &state).env("INVOCATION_ID", invocation).output().unwrap().status.success()
    };
    recorded(&dir, "");
    // The state's folder is a file, so this snapshot fails, and the next stop makes up for it.
    std::fs::write(&state, "").unwrap();
    assert!(!stop("first"));
    std::fs::remove_file(&state).and_then(|()| std::fs::create_dir(&state)).unwrap();
    for invocation in ["second", "third"] {
        recorded(&dir, "");
        assert!(stop(invocation));
        steptrace(&["info"], &dir).exits(1);
    }
    assert_eq!(["second", "third"].map(|name| listed(&state.join(format!("{name}.steptrace"))).len()), [2, 1]);
}
