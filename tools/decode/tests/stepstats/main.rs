//! StepStats, cost graphs and partition graphs, from real recordings.

mod bad_input;
mod devices;
mod graphs;
mod nodes;
mod replay;
mod steps;

use steptrace_decode::stepstats::{Message, NodeExecStats, RunMetadata, StepStats, Steps};
use steptrace_decode::{Run, Selection, StepChoice};
use steptrace_testkit::Scenario;

/// A whole number of microseconds, for the times that tests give.
const T: u64 = 1_800_000_000_000_000_000;
const CPU: &str = "/job:localhost/replica:0/task:0/device:CPU:0";

/// A RunMetadata that tensorflow-cpu 2.22.0 wrote.
fn sample_bytes(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/stepstats/tensorflow/{name}.pb", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn sample(name: &str) -> RunMetadata {
    RunMetadata::decode(&sample_bytes(name)[..]).unwrap()
}

fn all_steps(run: &Run) -> Steps<'_> {
    Steps::decode(run, &Selection::default())
}

fn step_with_id(run: &Run, id: u64) -> Steps<'_> {
    let mut selection = Selection::default();
    selection.step = Some(StepChoice::new(id));
    Steps::decode(run, &selection)
}

/// Records `body` inside one step, at every level.
#[track_caller]
fn metadata_of(body: impl FnOnce()) -> RunMetadata {
    let recorded = Scenario::new().env("STEPTRACE", "all").run(|| {
        let _step = steptrace::step!(1);
        body();
    });
    let run = recorded.run();
    let steps = all_steps(&run);
    assert_eq!(steps.iter().len(), 1);
    let (step, mut direct) = (steps.iter().next().unwrap(), Vec::new());
    step.write_step_stats(&mut direct).unwrap();
    assert_eq!(direct, step.step_stats().encode_to_vec());
    direct.clear();
    step.write_run_metadata(&mut direct).unwrap();
    assert_eq!(direct, step.run_metadata().encode_to_vec());
    step.run_metadata()
}

#[track_caller]
fn stats_of(body: impl FnOnce()) -> StepStats {
    metadata_of(body).step_stats.unwrap()
}

fn nodes(stats: &StepStats) -> Vec<&NodeExecStats> {
    stats.dev_stats.iter().flat_map(|device| &device.node_stats).collect()
}

fn names(stats: &StepStats) -> Vec<&str> {
    nodes(stats).into_iter().map(|node| node.node_name.as_str()).collect()
}

fn labels(stats: &StepStats) -> Vec<&str> {
    nodes(stats).into_iter().map(|node| node.timeline_label.as_str()).collect()
}

fn device_names(stats: &StepStats) -> Vec<&str> {
    stats.dev_stats.iter().map(|device| device.device.as_str()).collect()
}
