//! Guards the off and on paths by counting instructions with callgrind, which no load can change.
//!
//! It fails if a case is over its limit. With the feature `off`, every limit is 0.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;

use steptrace::{Name, Op, Span, activity, region};

const SPANS: u64 = 200_000;
const COMPILED_IN: bool = cfg!(not(feature = "off"));

/// Each case has its `STEPTRACE` and the most instructions that it may add to one iteration.
const CASES: [(&str, &str, f64); 7] = [
    ("static name", "0", 6.0),
    ("two fields", "0", 6.0),
    ("static name", "1", 135.0),
    ("two fields", "1", 200.0),
    ("interned names", "1", 200.0),
    ("dynamic name", "1", 290.0),
    ("back to back", "1", 130.0),
];

#[inline(never)]
fn repeat(count: u64, body: &mut impl FnMut(u64)) {
    // An opaque bound keeps the compiler from unrolling one loop and not another.
    let mut index = 0;
    while index < black_box(count) {
        body(index);
        index += 1;
    }
}

fn run(case: &str, count: u64) {
    let (name, dynamic) = (Name::new("interned"), "a name of thirty-two bytes, here".to_owned());
    let (op, mut running) = (Op::builder("op", "Relu").register(), Span::default());
    macro_rules! spans {
        (|$index:ident| $guard:expr) => {
            repeat(count, &mut |$index| {
                let _guard = $guard;
                black_box($index);
            })
        };
    }
    match case {
        "static name" => spans!(|index| region!("plain")),
        "two fields" => spans!(|index| region!("fields", index = index, ratio = black_box(0.5))),
        "interned names" => spans!(|index| activity!(name, name)),
        "dynamic name" => spans!(|index| region!(dynamic)),
        "back to back" if COMPILED_IN => spans!(|index| running = op.begin_after(std::mem::take(&mut running))),
        _ => spans!(|index| Span::is_recording),
    }
}

fn instructions(case: &str, filter: &str, count: u64, scratch: &Path) -> u64 {
    let profile = scratch.join("profile");
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", &format!("--callgrind-out-file={}", profile.display())])
        .arg(std::env::current_exe().expect("this benchmark"))
        .args(["--child", case, &count.to_string()])
        .env("STEPTRACE", filter)
        .env("STEPTRACE_DIR", scratch.join("data"))
        .output()
        .expect("valgrind is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let written = steptrace_decode::Catalog::open([scratch.join("data")]).map_or(0, |catalog| {
        struct Nothing;
        impl steptrace_decode::Sink for Nothing {}
        catalog.load_newest().decode(&Default::default(), &mut Nothing).events.decoded
    });
    assert_eq!(written, if COMPILED_IN && filter == "1" { count } else { 0 }, "{case}: events decoded");
    let profile = std::fs::read_to_string(profile).expect("callgrind's output");
    profile.lines().find_map(|line| line.strip_prefix("summary: ")?.parse().ok()).expect("callgrind's total")
}

/// The difference between two lengths of run, which leaves out the start and the exit.
fn per_iteration(case: &str, filter: &str) -> f64 {
    let total = |count| instructions(case, filter, count, tempfile::tempdir().expect("a temporary folder").path());
    (total(2 * SPANS) - total(SPANS)) as f64 / SPANS as f64
}

fn main() {
    if let [_, flag, case, count] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--child"
    {
        return run(case, count.parse().expect("a count"));
    }
    let (empty, mut over) = (per_iteration("empty", "0"), false);
    println!("| Case | STEPTRACE | Instructions | Limit |\n|---|---|---|---|");
    for (case, filter, limit) in CASES {
        let (added, limit) = ((per_iteration(case, filter) - empty).round(), if COMPILED_IN { limit } else { 0.0 });
        println!("| {case} | {filter} | {} | {limit} |", added + 0.0);
        over |= added > limit;
    }
    assert!(!over, "a case is over its limit");
}
