//! The programs of the walk-through and the recipes.
//!
//! To record them again, run those pages' `record` commands in [`RECORDINGS`], on a quiet machine and with
//! `STEPTRACE_HOST=node-1`.

use std::fs;
use std::path::Path;

use serde_json::Value;
use steptrace_testkit::lacks;

use super::console::Exchange;
use super::{Page, files, in_checkout};
use crate::tool::{self, items, json, shell};

pub const RECORDINGS: &str = "examples/manual/recordings";
const PAGES: [&str; 2] = ["docs/walkthrough.md", "docs/recipes.md"];

#[test]
fn the_code_is_that_of_the_examples() {
    let read = |path| fs::read_to_string(in_checkout(path)).unwrap();
    let programs: Vec<_> = files("examples/manual").into_iter().map(read).collect();
    for page in PAGES.map(Page::read) {
        assert!(page.blocks("rust").next().is_some());
        for code in page.blocks("rust") {
            let at_depth = |depth| code.lines().map(|line| "    ".repeat(depth) + line + "\n").collect::<String>();
            assert!((0..4).any(|depth| programs.iter().any(|text| text.contains(&at_depth(depth)))), "{code}");
        }
    }
}

/// What a run holds, whatever its times: how often each name occurs, and each step's events and fields.
fn contents(archive: &Path) -> Vec<String> {
    let (summary, steps) = (json(&["summary"], archive), json(&["steps"], archive));
    let rows = |list: &Value, keys: &[&str]| -> Vec<String> {
        items(list).iter().map(|row| keys.iter().map(|key| format!("{} ", row[key])).collect()).collect()
    };
    let names = rows(&summary["names"], &["name", "op_type", "category", "count"]);
    let mut contents = [names, rows(&steps["steps"], &["session", "id", "event_count", "fields"])].concat();
    contents.sort();
    contents
}

/// A busy machine changes the findings, so only those of the kept runs are checked.
#[test]
fn the_commands_work_on_new_runs_which_hold_what_the_kept_ones_do() {
    let examples = Path::new(env!("CARGO_BIN_EXE_steptrace")).with_file_name("examples");
    if lacks(examples.join("train").exists(), "the examples, which `cargo test --workspace` builds") {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    for page in PAGES.map(Page::read) {
        for exchange in page.blocks("console").flat_map(Exchange::all) {
            let command = match exchange.command.split_once("cargo run --quiet --example ") {
                Some((record, program)) => format!("{record}'{}'/{}", examples.display(), program.replace(" --", "")),
                None => exchange.command.to_owned(),
            };
            shell(&dir, &command).exits(0);
        }
    }
    for kept in files(RECORDINGS) {
        let new = dir.path().join(kept.file_name().unwrap());
        assert_eq!(contents(&new), contents(&in_checkout(&kept)), "{}", kept.display());
    }
    let summary = json(&["summary"], dir.path().join("afterwards.steptrace"));
    let ns = |name, key: &str| tool::item(&summary["names"], "name", name)[key].as_u64().unwrap();
    assert_eq!(ns("join", "self_ns"), ns("join", "total_ns") - ns("scan", "total_ns"));
}
