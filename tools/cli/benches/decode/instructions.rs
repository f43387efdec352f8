//! Guards the decoder by counting the tool's instructions with callgrind, which no load can change.

use std::path::{Path, PathBuf};

use crate::count;
use crate::input::{self, Counts};
use crate::measure::{archived, command_on};

/// Enough for every name's histogram to have reached its size.
const SPANS: u64 = 1_000_000;

/// Writes a recording of about so many spans. Returns what to read, and how many spans that has.
type Input = fn(&Path, u64) -> (PathBuf, u64);

/// Each input, and the most instructions that `summary` may take for one more of its spans.
const CASES: [(&str, Input, f64); 3] = [
    ("thousands of names, nesting and fields", training, 420.0),
    ("the same in an archive", archived_training, 710.0),
    ("steps of two ops", short_steps, 480.0),
];

fn training(dir: &Path, spans: u64) -> (PathBuf, u64) {
    let (steps, counts) = Counts::of_about(spans);
    input::write(dir, steps, input::THREADS);
    (dir.to_owned(), counts.spans)
}

fn archived_training(dir: &Path, spans: u64) -> (PathBuf, u64) {
    let (dir, spans) = training(dir, spans);
    (archived(&dir), spans)
}

fn short_steps(dir: &Path, spans: u64) -> (PathBuf, u64) {
    input::write_short_steps(dir, spans / 3);
    (dir.to_owned(), spans / 3 * 3)
}

/// The instructions of a whole summary, and its spans.
fn count(input: Input, spans: u64) -> (u64, u64) {
    let scratch = tempfile::tempdir().expect("a temporary folder");
    let ((path, spans), profile) = (input(&scratch.path().join("recording"), spans), scratch.path().join("profile"));
    // On one processor there is one worker, which never waits.
    let output = command_on("valgrind", 1)
        .args(["--tool=callgrind", &format!("--callgrind-out-file={}", profile.display())])
        .args([env!("CARGO_BIN_EXE_steptrace"), "summary", "--json"])
        .arg(path)
        .output()
        .expect("valgrind is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(count::summary_spans(&mut output.stdout.as_slice()), spans);
    let profile = std::fs::read_to_string(profile).expect("callgrind's output");
    (profile.lines().find_map(|line| line.strip_prefix("summary: ")?.parse().ok()).expect("callgrind's total"), spans)
}

/// It takes the difference between two sizes, which leaves out the start and the output.
pub fn guard() {
    let mut is_over = false;
    println!("| Input of summary | Instructions a span | Limit |\n|---|---|---|");
    for (case, input, limit) in CASES {
        let [small, large] = [SPANS, 3 * SPANS].map(|spans| count(input, spans));
        let each = ((large.0 - small.0) as f64 / (large.1 - small.1) as f64).round();
        println!("| {case} | {each} | {limit} |");
        is_over |= each > limit;
    }
    assert!(!is_over, "a case is over its limit");
}
