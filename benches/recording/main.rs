//! What recording costs, as ratios to the floor: two reads of the cycle counter in the same run.
//!
//! Criterion times each case. Between its slices the floor is timed too, and the table at the end
//! gives the median of those ratios. Each case also decodes what it wrote and checks the count.

mod cases;
mod meter;
mod processes;

use criterion::Criterion;

fn main() {
    if processes::run_if_child() {
        return;
    }
    let criterion =
        Criterion::default().sample_size(20).warm_up_time(meter::WARM_UP).measurement_time(meter::MEASUREMENT);
    let mut meter = meter::Meter::new(criterion.configure_from_args());
    cases::while_off(&mut meter);
    let scratch = processes::on_tmpfs();
    steptrace::Builder::new().dir(scratch.path()).start().expect("a recording");
    cases::steady_state(&mut meter);
    cases::cpu_time(&mut meter);
    cases::two_threads(&mut meter);
    cases::latency(&mut meter);
    processes::first_laps_and_threads(&mut meter);
    meter.print();
}
