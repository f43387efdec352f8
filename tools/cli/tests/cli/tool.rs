//! Runs the tool.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// The commands that print tables, in both forms.
pub const READERS: &[&[&str]] = &[
    &["info"],
    &["info", "--json"],
    &["summary"],
    &["summary", "--json"],
    &["steps"],
    &["steps", "--json"],
    &["stacks"],
    &["stacks", "--json"],
];

/// The tool, without inherited settings.
pub fn command() -> Command {
    steptrace_testkit::command(env!("CARGO_BIN_EXE_steptrace"))
}

/// Runs the tool with `words` and then `path`.
pub fn steptrace(words: &[&str], path: impl AsRef<Path>) -> Ran {
    run(command().args(words.iter().map(OsStr::new)).arg(path.as_ref()))
}

/// A shell script that runs in `folder`, and finds the tool as `steptrace`.
#[cfg(unix)]
pub fn shell(folder: impl AsRef<Path>, script: &str) -> Ran {
    let script = format!("steptrace() {{ \"$0\" \"$@\"; }}; {script}");
    run(steptrace_testkit::command("bash").current_dir(folder).args(["-ec", &script]).arg(command().get_program()))
}

/// The `--json` output of a command that must succeed.
#[track_caller]
pub fn json(words: &[&str], path: impl AsRef<Path>) -> Value {
    steptrace(&[words, &["--json"]].concat(), path).exits(0).json()
}

/// Runs a command to its end.
pub fn run(command: &mut Command) -> Ran {
    let output = command.output().expect("the tool starts");
    let text = |bytes| String::from_utf8(bytes).expect("the output is UTF-8");
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// What the tool did.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{}", self.stdout))
    }

    /// Asserts that stderr has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }
}

/// The only item of a JSON list that has this text under `key`.
#[track_caller]
pub fn item<'a>(list: &'a Value, key: &str, text: &str) -> &'a Value {
    let found: Vec<_> = items(list).iter().filter(|item| item[key] == text).collect();
    assert_eq!(found.len(), 1, "expected one item whose {key} is {text:?} in {list:#}");
    found[0]
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

/// What each item of a JSON list has under `key`.
#[track_caller]
pub fn column(list: &Value, key: &str) -> Value {
    items(list).iter().map(|item| item[key].clone()).collect()
}

/// Asserts that `found` has all the keys of `expected`, with the same values.
#[track_caller]
pub fn assert_has(found: &Value, expected: Value) {
    for (key, value) in expected.as_object().expect("an object") {
        assert_eq!(found.get(key), Some(value), "{key} in {found:#}");
    }
}
