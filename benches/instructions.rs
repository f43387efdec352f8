//! Guards the off and on paths by counting instructions with callgrind, which no load can change.
//!
//! It also counts the bytes of code that a call site runs when it is off, for which it needs `objdump`.
//! It fails if a case is over its limit. With the feature `off`, every limit is 0.

use std::hint::black_box;
use std::process::Command;

use steptrace::{CallSite, EventKind, Name, Op, Span, activity, region, step, transfer};

/// The most bytes of code that a call site may run when recording is off.
const OFF_BYTES: i64 = 32;
const SPANS: u64 = 200_000;
const COMPILED_IN: bool = cfg!(not(feature = "off"));

/// Each case has its `STEPTRACE` and the most instructions that it may add to one iteration.
const CASES: [(&str, &str, f64); 11] = [
    ("static name", "0", 6.0),
    ("two fields", "0", 6.0),
    ("static name", "1", 115.0),
    ("two fields", "1", 153.0),
    ("interned names", "1", 145.0),
    ("dynamic name", "1", 205.0),
    ("back to back", "1", 95.0),
    ("amended field", "1", 228.0),
    // This one moves a little with load, since a step notes CPU time at most once a millisecond.
    ("step", "1", 930.0),
    ("run-time site", "1", 325.0),
    ("transfer", "1", 485.0),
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
    let site = CallSite::builder(EventKind::Region).name("site").fields(["index", "ratio"]).register().expect("a site");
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
        "amended field" => spans!(|index| region!("amended").field(name, index)),
        "transfer" => spans!(|index| transfer!(name, from: name, to: name, bytes: index)),
        "step" => spans!(|index| step!(index)),
        "run-time site" if COMPILED_IN => spans!(|index| site.begin(&[index.into(), black_box(0.5).into()])),
        _ => spans!(|index| Span::is_recording),
    }
}

/// Callgrind's output, with a line for each instruction.
fn profile(case: &str, filter: &str, count: u64) -> String {
    let scratch = tempfile::tempdir().expect("a temporary folder");
    let scratch = scratch.path();
    let profile = scratch.join("profile");
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", &format!("--callgrind-out-file={}", profile.display())])
        .args(["--dump-instr=yes", "--compress-pos=no"])
        .arg(std::env::current_exe().expect("this benchmark"))
        .args(["--child", case, &count.to_string()])
        .env("STEPTRACE", filter)
        .env("STEPTRACE_DIR", scratch.join("data"))
        // No case may wrap the ring.
        .env("STEPTRACE_BUFFER", "128M")
        .output()
        .expect("valgrind is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let written = steptrace_decode::Catalog::open([scratch.join("data")]).map_or(0, |catalog| {
        struct Nothing;
        impl steptrace_decode::Sink for Nothing {}
        catalog.load_newest().decode(&Default::default(), &mut Nothing).events.decoded
    });
    assert_eq!(written, if COMPILED_IN && filter == "1" { count } else { 0 }, "{case}: events decoded");
    std::fs::read_to_string(profile).expect("callgrind's output")
}

/// The size of the instructions that run in each iteration with recording off.
fn loop_bytes(case: &str) -> i64 {
    let (profile, mut follows_call) = (profile(case, "0", SPANS), false);
    let in_loop = |line: &str| {
        // The line after a call has the cost of the whole callee.
        let is_own = !std::mem::replace(&mut follows_call, line.starts_with("calls="));
        let [address, _line, count] = line.strip_prefix("0x")?.split(' ').collect::<Vec<_>>()[..] else { return None };
        (is_own && count.parse::<u64>().ok()? > SPANS / 2).then(|| u64::from_str_radix(address, 16).ok())?
    };
    let size = |address: u64| {
        let range = [format!("--start-address={address}"), format!("--stop-address={}", address + 16)];
        let mut objdump = Command::new("objdump");
        objdump.args(["--disassemble", "--wide"]).args(range).arg(std::env::current_exe().expect("this benchmark"));
        let listing = String::from_utf8(objdump.output().expect("objdump is installed").stdout).expect("text");
        let digits = listing.lines().find_map(|line| line.split('\t').nth(1)).expect("an instruction");
        digits.chars().filter(char::is_ascii_hexdigit).count() as i64 / 2
    };
    let bytes = profile.lines().filter_map(in_loop).map(size).sum();
    assert!(bytes > 0, "{case}: the loop was not found");
    bytes
}

/// The difference between two lengths of run, which leaves out the start and the exit.
fn per_iteration(case: &str, filter: &str) -> f64 {
    let total = |count| -> u64 {
        let profile = profile(case, filter, count);
        profile.lines().find_map(|line| line.strip_prefix("summary: ")?.parse().ok()).expect("callgrind's total")
    };
    (total(2 * SPANS) - total(SPANS)) as f64 / SPANS as f64
}

fn main() {
    if let [_, flag, case, count] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--child"
    {
        return run(case, count.parse().expect("a count"));
    }
    let (empty, mut over) = (per_iteration("empty", "0"), Vec::new());
    println!("| Case | STEPTRACE | Instructions | Limit |\n|---|---|---|---|");
    for (case, filter, limit) in CASES {
        let (added, limit) = ((per_iteration(case, filter) - empty).round(), if COMPILED_IN { limit } else { 0.0 });
        println!("| {case} | {filter} | {} | {limit} |", added + 0.0);
        if added > limit {
            over.push(format!("{case} takes {added} instructions, and may take {limit}"));
        }
    }
    let empty = loop_bytes("empty");
    println!("\n| Case | Bytes run when off | Limit |\n|---|---|---|");
    for case in ["static name", "two fields", "interned names", "dynamic name"] {
        let (added, limit) = (loop_bytes(case) - empty, if COMPILED_IN { OFF_BYTES } else { 0 });
        println!("| {case} | {added} | {limit} |");
        if added > limit {
            over.push(format!("{case} runs {added} bytes when off, and may run {limit}"));
        }
    }
    assert!(over.is_empty(), "{}", over.join("; "));
}
