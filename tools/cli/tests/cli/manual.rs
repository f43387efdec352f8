//! The code, the commands and the output that the walk-through and the recipes show.
//!
//! A shown output is that of the archives in `examples/manual/recordings`, and can be cut short by a line `...`. To
//! write it anew: `REFRESH=1 cargo test --workspace --test cli manual`. To record those again, run the pages' `record`
//! commands in that folder, on a quiet machine and with `STEPTRACE_HOST=node-1`.
#![cfg(unix)]

use std::fs;
use std::path::{Path, PathBuf};

use steptrace_testkit::lacks;

use crate::tool::{self, items, json, shell};

const PAGES: [&str; 2] = ["docs/walkthrough.md", "docs/recipes.md"];
const CUT: &str = "...";

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(in_checkout(folder)).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Each command of a console block, with its output.
fn exchanges(block: &str) -> impl Iterator<Item = (&str, &str)> {
    block[2..].split("\n$ ").map(|exchange| exchange.split_once('\n').unwrap_or((exchange, "")))
}

/// Breaks sentences at the pages' width. Tables have wider gaps, and stay as they are.
fn wrapped(line: &str) -> String {
    let mut lines = vec![String::new()];
    for word in line.split(' ') {
        match lines.last_mut().unwrap() {
            last if last.len() + word.len() > 120 && !line.contains("  ") => lines.push(format!("{word} ")),
            last => last.extend([word, " "]),
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// As many paragraphs of `output` as `shown` has before its cut, or else all.
fn as_shown(output: &str, shown: &str) -> String {
    let Some(kept) = shown.trim_end().strip_suffix(CUT) else { return output.lines().map(wrapped).collect() };
    let paragraphs: Vec<_> = output.split("\n\n").take(kept.split("\n\n").count()).collect();
    paragraphs.join("\n\n").lines().chain([CUT]).map(wrapped).collect()
}

#[test]
fn the_code_is_that_of_the_examples() {
    let programs: Vec<_> = files("examples/manual").map(|path| fs::read_to_string(path).unwrap()).collect();
    for page in PAGES.map(|page| fs::read_to_string(in_checkout(page)).unwrap()) {
        assert!(!blocks(&page, "rust").is_empty());
        for code in blocks(&page, "rust") {
            let at_depth = |depth| code.lines().map(|line| "    ".repeat(depth) + line + "\n").collect::<String>();
            assert!((0..4).any(|depth| programs.iter().any(|text| text.contains(&at_depth(depth)))), "{code}");
        }
    }
}

#[test]
fn the_output_is_what_the_tool_prints() {
    let dir = tempfile::tempdir().unwrap();
    for archive in files("examples/manual/recordings") {
        fs::copy(&archive, dir.path().join(archive.file_name().unwrap())).unwrap();
    }
    for path in PAGES.map(in_checkout) {
        let mut page = fs::read_to_string(&path).unwrap();
        for block in blocks(&page.clone(), "console") {
            let run = |(command, shown): (&str, &str)| match command.starts_with("steptrace record") {
                true => format!("$ {command}\n"),
                false => format!("$ {command}\n{}", as_shown(&shell(&dir, command).exits(0).stdout, shown)),
            };
            let actual: String = exchanges(block).map(run).collect();
            if std::env::var_os("REFRESH").is_some() {
                page = page.replacen(block, &actual, 1);
                fs::write(&path, &page).unwrap();
            } else {
                assert!(block == actual, "{} shows:\n{block}\nbut the tool prints:\n{actual}", path.display());
            }
        }
    }
}

#[test]
fn the_commands_find_the_planted_causes_in_new_runs() {
    let examples = Path::new(tool::command().get_program()).with_file_name("examples");
    if lacks(examples.join("train").exists(), "the examples, which `cargo test --workspace` builds") {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    for page in PAGES.map(|page| fs::read_to_string(in_checkout(page)).unwrap()) {
        for (command, _) in blocks(&page, "console").into_iter().flat_map(exchanges) {
            let command = match command.split_once("cargo run --quiet --example ") {
                Some((record, program)) => format!("{record}'{}'/{}", examples.display(), program.replace(" --", "")),
                None => command.to_owned(),
            };
            shell(&dir, &command).exits(0);
        }
    }
    // A busy machine adds findings of its own, so the planted one need not be the first.
    for (archive, name) in [("slow", "attention"), ("workers", "scan"), ("server", "prefill"), ("push", "count")] {
        let explained = json(&["explain"], dir.path().join(format!("{archive}.steptrace")));
        assert!(items(&explained["findings"]).iter().any(|finding| finding["name"] == name), "{explained:#}");
    }
    let summary = json(&["summary"], dir.path().join("afterwards.steptrace"));
    let ns = |name, key: &str| tool::item(&summary["names"], "name", name)[key].as_u64().unwrap();
    assert_eq!(ns("join", "self_ns"), ns("join", "total_ns") - ns("scan", "total_ns"));
}
