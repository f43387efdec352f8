//! What `steptrace top` takes of a core, in a terminal, beside a program that records a million spans a second.
//!
//! `cargo bench -p steptrace-cli --bench top [-- SECONDS]`. It needs tmux and Linux's `/proc`, and measures each case
//! for 10 seconds.

use std::process::Stdio;
use std::time::{Duration, Instant};

use steptrace::Op;
use steptrace_testkit::{Tmux, command};

const SPANS_A_SECOND: u64 = 1_000_000;
const TARGET_PERCENT: f64 = 5.0;
/// The threads, the names, and the spans of a step.
const CASES: [[u64; 3]; 3] = [[1, 1000, 10_000], [1, 10, 10], [32, 1000, 1000]];

/// Records until its stdin closes.
fn program([threads, names, step_spans]: [u64; 3]) {
    let ops: Vec<_> = (0..names).map(|layer| Op::builder(&format!("layer_{layer}"), "MatMul").register()).collect();
    let (start, step_time) = (Instant::now(), Duration::from_secs(step_spans * threads) / SPANS_A_SECOND as u32);
    for thread in 0..threads {
        let ops = ops.clone();
        std::thread::spawn(move || {
            for number in 0.. {
                let step = steptrace::step!(u64::from(number) * threads + thread);
                ops.iter().cycle().take(step_spans as usize - 1).for_each(|op| op.begin().end());
                drop(step);
                let ahead = (step_time * (number + 1)).checked_sub(start.elapsed());
                ahead.filter(|ahead| ahead.as_millis() > 0).into_iter().for_each(std::thread::sleep);
            }
        });
    }
    let _ = std::io::stdin().read_line(&mut String::new());
}

/// The time that a process has run, and the most memory that it has had.
fn usage(pid: &str) -> (Duration, String) {
    let read = |file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the tool runs");
    let ns = read("schedstat").split(' ').next().and_then(|ns| ns.parse().ok()).expect("a time");
    let peak = read("status")
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim_matches([' ', '\t', 'k', 'B']).parse().ok());
    (Duration::from_nanos(ns), format!("{:.0} MiB", peak.map_or(f64::NAN, |kib: f64| kib / 1024.0)))
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let number = words.iter().find_map(|word| word.parse::<u64>().ok());
    if words.first().is_some_and(|word| word == "program") {
        return program(CASES[number.expect("a case") as usize]);
    }
    // `cargo test` runs a benchmark without `--bench`, only to see that it works.
    let seconds = number.unwrap_or(if words.iter().any(|word| word == "--bench") { 10 } else { 1 });
    println!(
        "| Threads | Names | Spans a step | Of a core | Memory | Target | The screen says |\n|---|---|---|---|---|---|---|"
    );
    for (case, [threads, names, step_spans]) in CASES.into_iter().enumerate() {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a folder");
        let mut program = command(std::env::current_exe().expect("a path"));
        program.args(["program", &case.to_string()]).env("STEPTRACE", "1").env("STEPTRACE_DIR", dir.path());
        let Some(tmux) = Tmux::start(command(env!("CARGO_BIN_EXE_steptrace")).arg("top").arg(dir.path())) else {
            return;
        };
        let mut program = program.stdin(Stdio::piped()).spawn().expect("the program starts");
        tmux.shows(&[&["layer_"]]);
        let pid = tmux.run(&["display-message", "-p", "#{pane_pid}"]);
        let ((before, _), start) = (usage(pid.trim()), Instant::now());
        std::thread::sleep(Duration::from_secs(seconds));
        let (after, memory) = usage(pid.trim());
        let percent = 100.0 * (after - before).div_duration_f64(start.elapsed());
        let screen = tmux.shows(&[&["events/s"]]);
        let says = screen.lines().find(|line| line.contains("events/s")).unwrap_or_default();
        let verdict = if percent <= TARGET_PERCENT && says.contains(" 0 overwritten") { "met" } else { "MISSED" };
        println!(
            "| {threads} | {names} | {step_spans} | {percent:.1}% | {memory} | {TARGET_PERCENT}%: {verdict} | {says} |"
        );
        program.wait().expect("the program ends");
    }
}
