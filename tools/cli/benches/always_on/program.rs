//! The recorded program. It prints what it measured, as JSON.

use std::time::{Duration, Instant};

use steptrace_format::layout::mix;
use steptrace_testkit::floor::floor;

pub const STEP_SPANS: u64 = 10_000;
/// Spans that are timed together, and then compared with the floor.
pub const SLICE: u64 = 2 * STEP_SPANS;
/// Just over the target, so that the pauses cannot bring the average below it.
const PACED_SPANS_A_SECOND: f64 = 10.2e6;
const NAMES: usize = 1000;

/// A number above 0 and below 1 that depends only on `seed`.
fn uniform(seed: u64) -> f64 {
    ((mix(mix(mix(1, seed), 2), 3) >> 11) as f64 + 0.5) / (1u64 << 53) as f64
}

/// Names whose frequencies fall as one over their rank. No chunk is long enough to see them repeat.
fn zipf_ranks() -> Vec<u16> {
    let sums = (1..=NAMES).scan(0.0, |sum, rank| {
        *sum += 1.0 / rank as f64;
        Some(*sum)
    });
    let sums: Vec<f64> = sums.collect();
    (0..1 << 20).map(|index| sums.partition_point(|&sum| sum < uniform(index) * sums[NAMES - 1]) as u16).collect()
}

/// A median of 1 us, and a logarithm with a standard deviation of 1.
fn log_normal(index: u64) -> Duration {
    let (radius, turn) = ((-2.0 * uniform(!index).ln()).sqrt(), uniform(index | 1 << 62));
    Duration::from_secs_f64(1e-6 * (radius * (std::f64::consts::TAU * turn).cos()).exp())
}

/// The most memory that `record` has used so far.
fn parents_peak_bytes() -> Option<u64> {
    #[cfg(unix)]
    let parent = std::os::unix::process::parent_id();
    #[cfg(not(unix))]
    let parent = 0;
    let status = std::fs::read_to_string(format!("/proc/{parent}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kib.parse::<u64>().ok()? << 10)
}

#[inline(never)]
fn slice(first: u64, mut span: impl FnMut(u64)) -> Duration {
    let start = Instant::now();
    for step in first / STEP_SPANS..(first + SLICE) / STEP_SPANS {
        let _step = steptrace::step!(step);
        (step * STEP_SPANS..(step + 1) * STEP_SPANS).for_each(&mut span);
    }
    start.elapsed()
}

pub fn run(workload: &str, spans: u64) {
    let names: Vec<String> = (0..NAMES).map(|rank| format!("model/layer_{rank}/MatMul")).collect();
    let ranks = zipf_ranks();
    let name = |index: u64| names[usize::from(ranks[index as usize % ranks.len()])].as_str();
    let (start, mut ratios, mut early_bytes) = (Instant::now(), Vec::new(), None);
    for first in (0..spans).step_by(SLICE as usize) {
        let took = match workload {
            "flat_out_named" => slice(first, |index| drop(steptrace::region!(name(index)))),
            "lasting" => slice(first, |index| {
                let duration = log_normal(index);
                let (_span, start) = (steptrace::region!(name(index)), Instant::now());
                while start.elapsed() < duration {}
            }),
            _ => slice(first, |_| drop(steptrace::region!("span"))),
        };
        if workload == "paced" {
            ratios.push(took.div_duration_f64(floor(SLICE / 10) * 10));
            while start.elapsed().as_secs_f64() < (first + SLICE) as f64 / PACED_SPANS_A_SECOND {}
        }
        if early_bytes.is_none() && first + SLICE > spans / 10 {
            early_bytes = parents_peak_bytes();
        }
    }
    let millions_a_second = spans as f64 / start.elapsed().as_secs_f64() / 1e6;
    ratios.sort_by(f64::total_cmp);
    let figures = serde_json::json!({
        "millions_a_second": millions_a_second,
        "times_floor": ratios.get(ratios.len() / 2),
        "early_bytes": early_bytes,
        "late_bytes": parents_peak_bytes(),
    });
    println!("{figures}");
}
