//! What the `tracing` layer and the future adapter cost, and how long the recorder takes to build.
//!
//! Run `cargo bench -p steptrace-ecosystem`. Each case has a process of its own, since a subscriber
//! is fastest as the global default. `STEPTRACE_BENCH_SPANS` sets the size of a case.

#[allow(dead_code, reason = "only the timing and the counting are shared")]
#[path = "recording/meter.rs"]
mod meter;

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use steptrace::FutureExt;
use tracing::info_span;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, registry};

const CHILD: &str = "STEPTRACE_BENCH_CASE";
const CASES: [&str; 4] = ["empty", "layer", "chrome", "futures"];
const ROUNDS: usize = 7;
/// Enough to fill a ring, so that what follows is the steady state.
const LAPS_OF_WARM_UP: u64 = 12;

fn spans() -> u64 {
    std::env::var("STEPTRACE_BENCH_SPANS").map_or(200_000, |text| text.parse().expect("a number of spans"))
}

/// The mean time of `body`, over the floor just before and after.
fn ratio(mut body: impl FnMut(u64)) -> f64 {
    let before = meter::floor(spans());
    meter::time(spans(), &mut body).div_duration_f64((before + meter::floor(spans())) / 2)
}

/// The cost of entering one span again, of a whole span, and of one with a number.
fn span_ratios() -> Vec<f64> {
    let kept = info_span!("span");
    vec![
        ratio(|index| kept.in_scope(|| _ = black_box(index))),
        ratio(|index| info_span!("span").in_scope(|| _ = black_box(index))),
        ratio(|index| info_span!("span", index).in_scope(|| _ = black_box(index))),
    ]
}

fn poll_ratio(future: impl Future) -> f64 {
    let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
    ratio(|_| assert!(black_box(future.as_mut()).poll(&mut context).is_pending()))
}

fn run_case(case: &str) -> Vec<f64> {
    struct Empty;
    impl Layer<Registry> for Empty {}
    match case {
        "empty" => {
            registry().with(Empty).init();
            span_ratios()
        }
        "layer" => {
            registry().with(steptrace::tracing::layer()).init();
            (0..LAPS_OF_WARM_UP * spans()).for_each(|_| steptrace::region!("warm").end());
            let ratios = span_ratios();
            assert_eq!(meter::recorded("span"), ((LAPS_OF_WARM_UP + 3) * spans(), 3 * spans()));
            ratios
        }
        "chrome" => {
            let path = std::path::Path::new(&std::env::var("STEPTRACE_DIR").expect("a folder")).join("chrome.json");
            let (layer, flush) = tracing_chrome::ChromeLayerBuilder::new().file(&path).include_args(true).build();
            registry().with(layer).init();
            let ratios = span_ratios();
            drop(flush);
            let ends = std::fs::read_to_string(path).expect("a trace").matches(r#""ph":"E""#).count();
            assert_eq!(ends as u64, 3 * spans());
            ratios
        }
        _ => {
            let pending = || poll_fn(|_| black_box(Poll::<()>::Pending));
            let in_span = poll_ratio(pending().in_span(steptrace::region!("polled")));
            let in_step = poll_ratio(pending().in_step(steptrace::step!(1)));
            assert_eq!(meter::recorded("polled"), (2, 1));
            vec![poll_ratio(pending()), in_span, in_step]
        }
    }
}

fn in_child(case: &str) -> Vec<f64> {
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("a temporary folder");
    let mut child = steptrace_testkit::command(std::env::current_exe().expect("this program"));
    child.env(CHILD, case).env("STEPTRACE", "1").env("STEPTRACE_DIR", scratch.path());
    child.env("STEPTRACE_BENCH_SPANS", spans().to_string());
    let output = child.output().expect("a child");
    assert!(output.status.success(), "{case}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).split_whitespace().map(|word| word.parse().expect("a ratio")).collect()
}

/// A clean build of the recorder and its dependencies, with no compiler cache.
fn build_seconds() -> f64 {
    let target = tempfile::tempdir().expect("a temporary folder");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--offline", "--package", "steptrace", "--target-dir"]).arg(target.path());
    let start = Instant::now();
    assert!(cargo.env("RUSTC_WRAPPER", "").status().expect("cargo").success());
    start.elapsed().as_secs_f64()
}

fn main() {
    if let Ok(case) = std::env::var(CHILD) {
        return run_case(&case).iter().for_each(|ratio| println!("{ratio}"));
    }
    let rounds: Vec<_> = (0..ROUNDS).map(|_| CASES.map(in_child)).collect();
    let [empty, layer, chrome, futures] = std::array::from_fn(|case| {
        [0, 1, 2].map(|figure| meter::median(rounds.iter().map(|round| round[case][figure]).collect()))
    });

    println!("| Over the floor | Enter and exit | A whole span | With a number |\n|---|---|---|---|");
    for (name, [entry, whole, number]) in [("An empty layer", empty), ("steptrace", layer), ("tracing-chrome", chrome)]
    {
        println!("| {name} | {entry:.2} | {whole:.2} | {number:.2} |");
    }
    println!("\n| Case | Measured | Target | |\n|---|---|---|---|");
    for (title, figure, target) in [
        ("What the layer adds to an enter and exit, over the floor", layer[0] - empty[0], 2.0),
        ("A whole span, over tracing-chrome's on the recording thread", layer[1] / chrome[1], 0.2),
        ("The same with a number", layer[2] / chrome[2], 0.2),
        ("What a span adds to a poll, over the floor", futures[1] - futures[0], 1.5),
        ("What a span and a step add to a poll, over the floor", futures[2] - futures[0], 1.5),
        ("A clean build of the recorder, in seconds", build_seconds(), 5.0),
    ] {
        println!("| {title} | {figure:.3} | {target} | {} |", if figure <= target { "met" } else { "MISSED" });
    }
}
