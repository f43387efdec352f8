//! Finding recordings, choosing runs, and refusing what is no recording.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::json;
use steptrace_testkit::synthetic::{EPOCH_NS, Process, Site, key};
use tempfile::tempdir;

use crate::tool::{READERS, column, command, items, json, run, steptrace};

const SECOND: u64 = 1_000_000_000;

/// A process that starts at `started_ns` and records one span, which lasts a second.
fn write(dir: impl AsRef<Path>, process: Process, started_ns: u64, name: &str) -> PathBuf {
    process.started_ns(started_ns).write(dir, |recording| {
        recording.thread("main").span(Site::region(name), started_ns..started_ns + SECOND, &[]);
    })
}

fn names(summary: &serde_json::Value) -> Vec<&str> {
    items(&summary["names"]).iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[test]
fn the_ranks_of_a_run_are_read_together() {
    let dir = tempdir().unwrap();
    for rank in [1, 0] {
        Process::new().run("job").rank(rank).write(&dir, |recording| {
            recording.thread("main").step(7, 1_000..9_000, |main| {
                main.span(Site::activity("dense", "MatMul"), 2_000..5_000, &[]);
                main.span(Site::collective("AllReduce"), 5_000..8_000, &[(key::SEQ, 7.into())]);
            });
        });
    }
    let info = json(&["info"], &dir);
    assert_eq!(info["events"]["decoded"], 6);
    assert_eq!([&info["processes"][0]["rank"], &info["processes"][1]["rank"]], [0, 1]);
    assert_eq!(info["processes"][0]["start_unix_ns"], EPOCH_NS.to_string());
    assert_eq!(info["processes"][0]["duration_ns"], 9_000);
    steptrace(&["info", "--run", "other"], &dir).exits(1).says("the newest are job");
}

#[test]
fn the_newest_run_is_read_unless_another_is_chosen() {
    let dir = tempdir().unwrap();
    for (second, id) in (0..).zip(["job", "job-2", "job-3"]) {
        write(&dir, Process::new().run(id), 10 * second * SECOND, id);
    }
    let newest = steptrace(&["summary", "--json"], &dir).exits(0).says("using the newest of 3 runs, job-3");
    assert_eq!(names(&newest.json()), ["job-3"]);
    assert_eq!(names(&json(&["summary", "--run", "job"], &dir)), ["job"]);
    assert_eq!(names(&json(&["summary", "--run", " 'job-2' "], &dir)), ["job-2"]);
    assert_eq!(names(&json(&["summary", "--all-runs"], &dir)), ["job", "job-2", "job-3"]);
    steptrace(&["summary", "--run", "job-"], &dir).exits(1).says("several runs have");
    steptrace(&["summary", "--run", "job", "--all-runs"], &dir).exits(2);
}

#[test]
fn processes_without_a_run_id_are_grouped_by_descent_and_by_time() {
    const SHELL: u64 = 1;
    let dir = tempdir().unwrap();
    write(&dir, Process::new().lineage(&[10, SHELL]), 0, "earlier command");
    write(&dir, Process::new().lineage(&[11, SHELL]), 10 * SECOND, "launcher");
    write(&dir, Process::new().lineage(&[12, SHELL]), 10 * SECOND + 5, "beside it");
    write(&dir, Process::new().lineage(&[14, 13, 11, SHELL]), 20 * SECOND, "grandchild");
    write(&dir, Process::new().lineage(&[15, 2]), 10 * SECOND + 9, "other shell");
    write(&dir, Process::new().lineage(&[11, SHELL]).host("far"), 10 * SECOND + 11, "other host");
    assert_eq!(column(&json(&["info"], &dir)["runs"], "processes"), json!([1, 1, 1, 3]));
    assert_eq!(names(&json(&["summary"], &dir)), ["beside it", "grandchild", "launcher"]);
}

#[test]
fn paths_are_merged_and_a_recording_given_twice_counts_once() {
    let dir = tempdir().unwrap();
    let (one, other) = (dir.path().join("hosts/a/data"), dir.path().join("hosts/b/data"));
    let folder = write(&one, Process::new().run("job").rank(0), 0, "a");
    write(&other, Process::new().run("job").rank(1), 0, "b");
    let merged = run(command().args(["summary", "--json"]).args([&one, &other, &folder])).exits(0).json();
    assert_eq!((names(&merged), &merged["events"]["decoded"]), (vec!["a", "b"], &json!(2)));
    assert_eq!(json(&["summary"], dir.path().join("hosts")), merged);
    assert_eq!(names(&json(&["summary"], &folder)), ["a"]);
}

#[test]
fn the_default_path_is_the_variable_or_else_steptrace_data() {
    let dir = tempdir().unwrap();
    write(dir.path().join("steptrace.data"), Process::new(), 0, "default");
    write(dir.path().join("else where"), Process::new(), 0, "chosen");
    for (variable, name) in [("", "default"), ("\"else where\"", "chosen")] {
        let ran = run(command().args(["summary", "--json"]).current_dir(&dir).env("STEPTRACE_DIR", variable));
        assert_eq!(names(&ran.exits(0).json()), [name]);
    }
}

#[test]
fn what_is_no_recording_gets_one_sentence_and_exit_code_1() {
    let dir = tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    ["empty", "photos"].iter().for_each(|name| fs::create_dir(path(name)).unwrap());
    ["photos/process", "notes.txt"].iter().for_each(|name| fs::write(path(name), "hello").unwrap());
    for (name, byte) in [("newer", 8), ("features", 16)] {
        let file = write(path(name), Process::new(), 0, "x").join("process");
        let mut bytes = fs::read(&file).unwrap();
        bytes[byte] += 1;
        fs::write(file, bytes).unwrap();
    }
    let causes = [
        ("missing", "does not exist; run the program with STEPTRACE=1"),
        ("empty", "is empty; run the program"),
        ("photos", "is not a steptrace recording"),
        ("notes.txt", "is not a steptrace recording"),
        ("newer", "format version 2 and this steptrace reads up to 1; install a newer"),
        ("features", "needs format features"),
    ];
    for (name, cause) in causes {
        for words in READERS {
            let ran = steptrace(words, path(name)).exits(1).says(cause).says(name);
            assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("", 1), "{ran:?}");
        }
    }
}

#[test]
fn wrong_usage_exits_with_2_and_help_with_0() {
    for words in [&[][..], &["sumary"], &["summary", "--jason"], &["stacks", "--last", "-1"]] {
        assert_eq!(run(command().args(words)).exits(2).stdout, "");
    }
    assert!(run(command().args(["summary", "--help"])).exits(0).stdout.contains("--min-duration"));
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let dir = tempdir().unwrap();
    write(&dir, Process::new(), 0, "x");
    for words in READERS {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(run(command().args(*words).arg(dir.path()).stdout(Stdio::from(writer))).exits(0).stderr, "");
    }
}

#[cfg(unix)]
#[test]
fn a_folder_that_was_copied_renamed_tarred_or_littered_gives_the_same_result() {
    let dir = tempdir().unwrap();
    let folder = write(dir.path().join("data"), Process::new().run("job"), 0, "x");
    let results = |path: &str| ["summary", "steps", "stacks"].map(|word| json(&[word], dir.path().join(path)));
    let expected = results("data");
    let script = r#"cp -r "$1" copied && mkdir untarred && tar -cf - data | tar -xf - -C untarred
        cp -r data littered && cd littered && touch .DS_Store notes.txt && mkdir lost+found && cd synthetic-*
        cp ring-0 ring-0.bak && cp ring-0 ring-00 && cp ring-0 ._ring-0 && cp process process~ && mkdir ring-x
        cd ../.. && cp -r data read-only && chmod -R a-w read-only"#;
    run(std::process::Command::new("sh").args(["-ec", script, "sh"]).arg(folder).current_dir(&dir)).exits(0);
    for path in ["copied", "untarred", "littered", "read-only"] {
        assert_eq!(results(path), expected, "{path}");
    }
    run(std::process::Command::new("chmod").args(["-R", "u+w"]).arg(dir.path())).exits(0);
}
