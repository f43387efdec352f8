//! Runs each `console` block, and compares what it shows with what the tool prints.
//!
//! A page's commands run in order in one folder. It has each file of [`KEPT`], both by its name and by its path in the
//! checkout. A line `...` stands for lines that are left out. A command that fails ends with `# exits with N`.
//!
//! To write the output anew: `REFRESH=docs/asking.md cargo test -p steptrace-cli --test cli manual`, or `REFRESH=.md`
//! for all pages.

use std::fs;
use std::path::Path;

use super::{Page, assert_none, files, in_checkout};
use crate::tool::shell;

const KEPT: [&str; 5] = [
    super::programs::RECORDINGS,
    "examples/manual/traces",
    "tools/cli/tests/data/cases",
    "tools/decode/tests/stepstats/tensorflow",
    "tools/import/tests/data",
];
const CUT: &str = "...";
const WIDTH: usize = 120;

/// A command, and the output that is shown for it.
pub struct Exchange<'a> {
    pub command: &'a str,
    shown: &'a str,
}

impl<'a> Exchange<'a> {
    pub fn all(block: &'a str) -> impl Iterator<Item = Self> {
        let block = block.strip_prefix("$ ").unwrap_or_else(|| panic!("this does not begin with `$ `:\n{block}"));
        block.split("\n$ ").map(|exchange| {
            let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
            Self { command, shown }
        })
    }

    /// Returns what a terminal shows.
    pub fn run(&self, folder: &Path) -> String {
        let code = self.command.split_once("# exits with ").map_or(0, |(_, code)| code.parse().unwrap());
        let ran = shell(folder, &format!("exec 2>&1; export LC_ALL=C TZ=UTC COLUMNS=120 NO_COLOR=1; {}", self.command));
        assert_eq!(ran.code, Some(code), "$ {}\n{}", self.command, ran.stdout);
        ran.stdout
    }

    /// The exchange as the page should have it.
    fn corrected(&self, folder: &Path) -> String {
        // A kept archive stands for what such a command records.
        let output = if self.command.contains("cargo run") { String::new() } else { self.run(folder) };
        let output: String = output.lines().map(wrapped).collect();
        let lines = fitted(&self.shown.lines().collect::<Vec<_>>(), &output.lines().collect::<Vec<_>>());
        format!("$ {}\n{lines}", self.command)
    }
}

/// Breaks sentences at the pages' width. Tables have wider gaps, and stay as they are.
fn wrapped(line: &str) -> String {
    let text = line.trim_start();
    let indent = &line[..line.len() - text.len()];
    let mut lines = vec![indent.to_owned()];
    for word in text.split(' ') {
        match lines.last_mut().unwrap() {
            last if last.len() + word.len() > WIDTH && !text.contains("  ") => lines.push(format!("{indent}{word} ")),
            last => last.extend([word, " "]),
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn is_excerpt(shown: &[&str], output: &[&str]) -> bool {
    match shown {
        [] => output.is_empty(),
        [CUT, rest @ ..] => (1..=output.len()).any(|skipped| is_excerpt(rest, &output[skipped..])),
        [first, rest @ ..] => output.first() == Some(first) && is_excerpt(rest, &output[1..]),
    }
}

/// `shown` if it is true. Else the output, of which a page that cuts only the end gets as many paragraphs as it had.
fn fitted(shown: &[&str], output: &[&str]) -> String {
    let paragraph_ends = |lines: &[&str]| (0..lines.len()).filter(|&at| lines[at].is_empty()).collect::<Vec<_>>();
    let lines = match shown {
        _ if is_excerpt(shown, output) => shown.to_vec(),
        [kept @ .., CUT] if !kept.contains(&CUT) => match paragraph_ends(output).get(paragraph_ends(kept).len()) {
            Some(&end) => [&output[..end], &[CUT]].concat(),
            None => output.to_vec(),
        },
        _ => output.to_vec(),
    };
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn folder_of_kept_files() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for folder in KEPT {
        fs::create_dir_all(dir.path().join(folder)).unwrap();
        for file in files(folder) {
            let by_name = dir.path().join(file.file_name().unwrap());
            assert!(!by_name.exists(), "two kept files have the name of {}", file.display());
            fs::copy(in_checkout(&file), &by_name).unwrap();
            fs::hard_link(by_name, dir.path().join(file)).unwrap();
        }
    }
    dir
}

#[test]
fn the_output_is_what_the_tool_prints() {
    let mut faults = Vec::new();
    for page in Page::all().filter(|page| page.blocks("console").next().is_some()) {
        let (dir, name) = (folder_of_kept_files(), page.path.to_str().unwrap());
        let is_refreshed = std::env::var("REFRESH").is_ok_and(|pages| pages.split(',').any(|end| name.ends_with(end)));
        let mut text = page.text.clone();
        for block in page.blocks("console") {
            let corrected: String = Exchange::all(block).map(|exchange| exchange.corrected(dir.path())).collect();
            if corrected != block && is_refreshed {
                text = text.replacen(&format!("```console\n{block}```"), &format!("```console\n{corrected}```"), 1);
                fs::write(in_checkout(name), &text).unwrap();
            } else if corrected != block {
                faults.push(format!("{name} shows:\n{block}\nbut the tool prints:\n{corrected}"));
            }
        }
    }
    assert_none(&faults);
}

#[test]
fn a_cut_stands_for_one_line_or_more() {
    let output = ["a", "", "b", "c", "", "d"];
    for shown in [&output[..], &["a", CUT], &[CUT, "b", "c", CUT], &["a", CUT, "d"]] {
        assert!(is_excerpt(shown, &output), "{shown:?}");
    }
    for shown in [&[][..], &["a"], &["b", CUT], &[CUT, "a", CUT], &[CUT, "c", CUT, "b", CUT], &[CUT, "d", CUT]] {
        assert!(!is_excerpt(shown, &output), "{shown:?}");
    }
    assert_eq!(fitted(&["old", "", "old", CUT], &output), "a\n\nb\nc\n...\n");
}
