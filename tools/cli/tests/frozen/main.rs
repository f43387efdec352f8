//! What each command gives on the recordings in `tests/data/cases`, so that no output changes by accident.
//!
//! The first release made those recordings. `kept/COMMAND/CASE.txt` has the exit code, the notes and a digest of
//! the output. After a change that you meant, write them anew and read the difference:
//!
//! ```text
//! REFRESH=1 cargo test --workspace --test frozen -- summary && git diff tools/cli/tests/frozen
//! ```
#![cfg(target_os = "linux")]

mod digest;

use std::fs;
use std::path::{Path, PathBuf};

fn tests() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

/// What the tool says and writes. `words` end with the option that takes the output's path, if there is one.
fn outcome(words: &[&str], case: &str, digest: fn(&Path) -> String) -> String {
    let dir = tempfile::tempdir().unwrap();
    let output = dir.path().join("output.any");
    let mut command = steptrace_testkit::command(env!("CARGO_BIN_EXE_steptrace"));
    command.current_dir(tests().join("data/cases")).args(words);
    match words.last() {
        Some(&"-o") => command.arg(&output),
        _ => command.stdout(fs::File::create(&output).unwrap()),
    };
    let ran = command.arg(case).output().unwrap();
    let body = if ran.status.success() { digest(&output) } else { String::new() };
    let notes = String::from_utf8(ran.stderr).unwrap().replace(dir.path().to_str().unwrap(), "");
    format!("{}\n{notes}{body}", ran.status)
}

fn compare(name: &str, words: &[&str], digest: fn(&Path) -> String) {
    let (folder, mut changes) = (tests().join("frozen/kept").join(name), Vec::new());
    for case in fs::read_dir(tests().join("data/cases")).unwrap() {
        let case = case.unwrap().file_name().into_string().unwrap();
        let (found, path) = (outcome(words, &case, digest), folder.join(&case).with_extension("txt"));
        if std::env::var_os("REFRESH").is_some() {
            fs::create_dir_all(&folder).unwrap();
            fs::write(&path, &found).unwrap();
        }
        let kept = fs::read_to_string(&path).unwrap_or_default();
        let only_in = |one: &str, other: &str, sign: char| -> String {
            let lines = one.lines().filter(|line| !other.lines().any(|known| known == *line));
            lines.take(3).map(|line| format!("{sign} {line}\n")).collect()
        };
        if found != kept {
            changes.push(format!("{case}:\n{}{}", only_in(&kept, &found, '-'), only_in(&found, &kept, '+')));
        }
    }
    assert!(changes.is_empty(), "{}\n`{name}` has changed; if you meant that, set REFRESH=1", changes.join("\n"));
}

#[test]
fn info() {
    compare("info", &["info", "--json"], digest::json);
}

#[test]
fn summary() {
    compare("summary", &["summary", "--json"], digest::json);
}

#[test]
fn steps() {
    compare("steps", &["steps", "--json"], digest::json);
}

#[test]
fn stacks() {
    compare("stacks", &["stacks", "--json"], digest::json);
}

#[test]
fn explain() {
    compare("explain", &["explain", "--json"], digest::json);
}

#[test]
fn stepstats() {
    compare("stepstats", &["stepstats", "--run-metadata", "--format", "json"], digest::json);
}

#[test]
fn export_perfetto() {
    compare("perfetto", &["export", "--format", "perfetto", "-o"], digest::bytes);
}

#[test]
fn export_chrome() {
    compare("chrome", &["export", "--format", "chrome", "-o"], digest::chrome);
}

#[test]
fn export_xspace() {
    compare("xspace", &["export", "--format", "xspace", "-o"], digest::bytes);
}

#[test]
fn export_folded() {
    compare("folded", &["export", "--format", "folded", "-o"], digest::lines);
}

#[test]
fn export_parquet() {
    compare("parquet", &["export", "--format", "parquet", "-o"], digest::parquet);
}
