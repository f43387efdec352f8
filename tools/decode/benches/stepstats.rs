//! The CPU time from a recording to its StepStats, per op, as a ratio to two readings of the cycle counter.
//!
//! `cargo bench -p steptrace-decode --bench stepstats -- [OPS]`

use std::hint::black_box;

use steptrace::{DataType, Op, Output};
use steptrace_decode::stepstats::{Step, Steps};
use steptrace_decode::{Catalog, Selection};
use steptrace_testkit::floor::floor_ns;

const OPS_PER_STEP: usize = 1000;
const ROUNDS: usize = 5;
/// In a child, says what to record.
const CASE: &str = "STEPTRACE_BENCH_CASE";

type CountNodes = fn(Step<'_>) -> usize;

fn record(has_outputs: bool, steps: usize) {
    let name = |index: usize| format!("layer{}/op{index}", index / 10);
    let op = |index: usize| Op::builder(&name(index), "MatMul").inputs([name(index / 2), name(index / 3)]).register();
    let ops: Vec<_> = (0..OPS_PER_STEP).map(op).collect();
    for id in 0..steps as u64 {
        let _step = steptrace::step!(id);
        for op in &ops {
            let running = op.begin();
            if has_outputs {
                running.output(Output::new(0, DataType::F32, &[64, 128]).bytes(32_768));
            }
        }
    }
}

#[cfg(unix)]
fn cpu_ns() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// The work has one thread, so on an idle machine the wall clock says the same.
#[cfg(not(unix))]
fn cpu_ns() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as f64
}

fn fastest_ns(mut work: impl FnMut()) -> f64 {
    let timed = |_| {
        let began_ns = cpu_ns();
        work();
        cpu_ns() - began_ns
    };
    (0..ROUNDS).map(timed).fold(f64::INFINITY, f64::min)
}

fn main() {
    let ops: usize = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(2_000_000);
    let steps = ops.div_ceil(OPS_PER_STEP);
    if let Ok(case) = std::env::var(CASE) {
        return record(case.contains("output"), steps);
    }
    let floor_ns = floor_ns();
    println!("floor: {floor_ns:.1} ns; target: 6 x floor");
    for case in ["op with two inputs", "the same with an output"] {
        let dir = tempfile::tempdir().unwrap();
        let mut child = steptrace_testkit::command(std::env::current_exe().unwrap());
        child.arg(ops.to_string()).env(CASE, case).env("STEPTRACE", "1").env("STEPTRACE_DIR", dir.path());
        assert!(child.env("STEPTRACE_BUFFER", "4G").env("STEPTRACE_BUDGET", "8G").status().unwrap().success());
        let forms: [(&str, CountNodes); 2] = [
            ("as protobuf", |step| step.write_step_stats(&mut std::io::sink()).map(|()| step.node_count()).unwrap()),
            ("as messages", |step| black_box(step.step_stats()).dev_stats[0].node_stats.len()),
        ];
        for (form, nodes) in forms {
            let ns = fastest_ns(|| {
                let run = Catalog::open([dir.path()]).unwrap().load_newest();
                assert_eq!(
                    Steps::decode(&run, &Selection::default()).iter().map(nodes).sum::<usize>(),
                    steps * OPS_PER_STEP
                );
            }) / (steps * OPS_PER_STEP) as f64;
            println!("{case}, {form}: {:.2} x floor ({ns:.0} ns per op)", ns / floor_ns);
        }
    }
}
