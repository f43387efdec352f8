//! The cases that run in the benchmark's own process.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use steptrace::{DataType, Name, Op, Output, Span, activity, instant, region, step, transfer};

use steptrace_testkit::floor::counter;

use crate::meter::{self, Meter, SLICE};

#[inline(always)]
pub fn plain_span(index: u64) {
    let _span = region!("plain");
    black_box(index);
}

pub fn while_off(meter: &mut Meter) {
    assert!(steptrace::recording_folder().is_none(), "unset STEPTRACE: the benchmark starts its own recording");
    meter.case("off at run time", None, None, plain_span);
}

pub fn steady_state(meter: &mut Meter) {
    const FIRST_LAP_SPANS: u64 = 3_000_000;
    (0..FIRST_LAP_SPANS).for_each(plain_span);
    meter.case("static name", Some(1.10), Some("plain"), plain_span);
    meter.case("two numeric fields", Some(1.05), Some("fields"), |index| {
        let _span = region!("fields", index = index, ratio = black_box(0.5));
        black_box(index);
    });
    let (name, op_type) = (Name::new("interned"), Name::new("MatMul"));
    meter.case("activity with interned names", Some(1.15), Some("interned"), |index| {
        let _op = activity!(black_box(&name), black_box(&op_type));
        black_box(index);
    });
    let dynamic = String::from("encoder/layer_11/attention/query");
    meter.case("32-byte dynamic name", Some(1.15), Some(&dynamic), |index| {
        let _span = region!(black_box(dynamic.as_str()));
        black_box(index);
    });
    let names: Vec<_> = (0..1024).map(|layer| format!("encoder/layer_{layer:04}/attention/key")).collect();
    meter.case("1,024 dynamic names of 32 bytes in turn", None, Some("encoder/layer_"), |index| {
        let _span = region!(black_box(names[index as usize % 1024].as_str()));
        black_box(index);
    });
    let (op, mut running) = (Op::builder("registered", "MatMul").register(), Span::default());
    meter.case("back-to-back registered ops", Some(0.65), Some("registered"), move |index| {
        running = op.begin_after(std::mem::take(&mut running));
        black_box(index);
    });
    let mut running = Span::default();
    meter.case("back-to-back activities, interned names", Some(0.65), Some("interned"), move |index| {
        running = activity!(black_box(&name), black_box(&op_type), after: std::mem::take(&mut running));
        black_box(index);
    });
    let op = Op::builder("with_output", "MatMul").register();
    meter.case("op with one output and its shape", Some(1.5), Some("with_output"), |index| {
        let running = op.begin();
        running.output(Output::new(0, DataType::F32, black_box(&[64usize, 256][..])).bytes(index));
    });
    let (tensor, from, to) = (Name::new("tensor"), Name::new("/task:0"), Name::new("/task:1"));
    meter.case("transfer with interned names", Some(1.6), Some("tensor"), |index| {
        let _transfer = transfer!(black_box(&tensor), from: from, to: to, bytes: index);
        black_box(index);
    });
    meter.case("instant", None, Some("instant"), |_| instant!("instant"));
    let (_sampled, _not_sampled) = (step!(1, trace: 2).detach(), step!(2, trace: 0));
    meter.case("span in a step that is not sampled", Some(0.15), None, plain_span);
}

/// What noting CPU time adds to a step of 1 ms, in percent: the edge between two such steps, less the same edge
/// straight afterwards, when no note can be due. Timing whole steps would drown that in noise.
pub fn cpu_time(meter: &mut Meter) {
    const TITLE: &str = "noting CPU time, in percent of a step of 1 ms";
    /// Not every step has a note, so each sample is the mean of so many.
    const STEPS: usize = 6;
    const SAMPLES: usize = 300;
    meter.case("empty step", None, Some("step"), |index| step!(index).end());
    if !meter.selects(TITLE) {
        return;
    }
    let (mut step, mut added_ns) = (step!(0), Vec::new());
    let mut next_step = |id| {
        drop(std::mem::take(&mut step));
        step = step!(id);
    };
    for _ in 0..SAMPLES * STEPS {
        let started = Instant::now();
        while started.elapsed() < Duration::from_micros(1010) {}
        let [edge_ns, bare_ns] = [(); 2].map(|()| meter::time(1, &mut next_step).as_nanos() as f64);
        added_ns.push(edge_ns - bare_ns);
    }
    let means_ns = added_ns.chunks(STEPS).map(|steps| steps.iter().sum::<f64>() / STEPS as f64).collect();
    meter.add(TITLE, meter::median(means_ns) / 1e6 * 100.0, Some(0.1));
}

/// The slower of two threads that record at once, over one thread alone.
pub fn two_threads(meter: &mut Meter) {
    const TITLE: &str = "two threads at once, over one alone";
    const SLICES: u64 = 100;
    const ROUNDS: u64 = 9;
    if !meter.selects(TITLE) {
        return;
    }
    let slowest_of = |threads: usize| {
        let start = Barrier::new(threads);
        let record = || {
            start.wait();
            meter::median(
                (0..SLICES)
                    .map(|_| meter::time(SLICE, &mut plain_span).div_duration_f64(meter::floor(SLICE)))
                    .collect(),
            )
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(record)).collect();
            workers.into_iter().map(|worker| worker.join().expect("a worker")).fold(0.0, f64::max)
        })
    };
    let (before, _) = meter::recorded("");
    let ratios = (0..ROUNDS).map(|_| slowest_of(2) / slowest_of(1)).collect();
    assert_eq!(meter::recorded("").0 - before, ROUNDS * 3 * SLICES * SLICE);
    meter.add(TITLE, meter::median(ratios), Some(1.05));
}

/// Percentiles of single spans. Each is timed by two more reads, whose own cost is taken off.
pub fn latency(meter: &mut Meter) {
    const SAMPLES: usize = 4_000_000;
    if !meter.selects("p99.9 of a span") {
        return;
    }
    fn sorted_ticks(body: impl Fn(u64)) -> Vec<u64> {
        let mut ticks = vec![1; SAMPLES];
        for (index, sample) in ticks.iter_mut().enumerate() {
            let start = counter();
            body(index as u64);
            *sample = counter().wrapping_sub(start);
        }
        ticks.sort_unstable();
        ticks
    }
    // The counter can move in coarse steps, which a trimmed mean sees through and a median does not.
    let typical =
        |ticks: Vec<u64>| ticks[..SAMPLES * 99 / 100].iter().sum::<u64>() as f64 / (SAMPLES * 99 / 100) as f64;
    let overhead = typical(sorted_ticks(|_| ()));
    let floor = typical(sorted_ticks(|_| _ = black_box(counter() ^ counter()))) - overhead;
    let (before, _) = meter::recorded("");
    let spans = sorted_ticks(plain_span);
    assert_eq!(meter::recorded("").0 - before, SAMPLES as u64);
    for (title, per_mille, target) in [("p99 of a span", 990, None), ("p99.9 of a span", 999, Some(2.0))] {
        meter.add(title, (spans[SAMPLES / 1000 * per_mille] as f64 - overhead) / floor, target);
    }
}
