//! Sessions and publishers. Each test runs in a process of its own, without `STEPTRACE` unless it says so.

mod costs;
mod publishers;
mod remote;
mod runner;
mod traces;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steptrace::{annotation, device_work, launch, transfer};
use steptrace_publish::stepstats::NodeExecStats;
use steptrace_publish::*;
use steptrace_testkit::{Recorded, Scenario};

/// A whole number of microseconds, for the times that tests give.
const T: u64 = 1_800_000_000_000_000_000;
const CPU: &str = "/job:localhost/replica:0/task:0/device:CPU:0";
/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs `body` with recording off, and checks that it leaves no file.
#[track_caller]
fn unrecorded(body: impl FnOnce()) -> Recorded {
    let recorded = Scenario::new().env("STEPTRACE", "").run(body);
    assert!(!recorded.dir.exists());
    recorded
}

fn traced(level: TraceLevel) -> RunOptions {
    RunOptions::new().trace(level)
}

/// An op, its device work and a transfer.
fn work() {
    transfer!("w", from: "/task:1", to: CPU, bytes: 8).end();
    let op = annotation!("conv", "Conv2D");
    launch!("winograd", correlation: 1);
    op.end();
    let report = || device_work!("winograd", device: "/gpu", stream: 0, start: T, end: T + 5, correlation: 1);
    std::thread::spawn(report).join().unwrap();
}

fn nodes(stats: &StepStats) -> impl Iterator<Item = &NodeExecStats> {
    stats.dev_stats.iter().flat_map(|device| &device.node_stats)
}

fn names(stats: &StepStats) -> String {
    nodes(stats).map(|node| node.node_name.as_str()).collect::<Vec<_>>().join(" ")
}

/// A publisher and a handler that write down their calls.
#[derive(Clone, Default)]
struct Log {
    lines: Arc<Mutex<Vec<String>>>,
    outcomes: Arc<Mutex<Vec<(u64, u64, Duration)>>>,
    /// The id of the step that gets a handler.
    profiled: Option<u64>,
}

impl Log {
    fn profiling(id: u64) -> Self {
        Self { profiled: Some(id), ..Self::default() }
    }

    fn session(&self, options: SessionOptions) -> Session {
        let log = self.clone();
        Session::new("train", options).publisher_factory(move |_| Box::new(log.clone()))
    }

    fn add(&self, line: String) {
        self.lines.lock().unwrap().push(line);
    }

    /// The lines that start with one of `prefixes`, once the session is idle.
    fn lines(&self, session: &Session, prefixes: &[&str]) -> Vec<String> {
        assert!(session.flush(PATIENCE));
        let lines = self.lines.lock().unwrap();
        lines.iter().filter(|line| prefixes.iter().any(|prefix| line.starts_with(prefix))).cloned().collect()
    }
}

impl Publisher for Log {
    fn publish_graphs(&self, partitions: &[GraphDef]) {
        for partition in partitions {
            let ops = partition.node.iter().map(|node| format!("{}={}({})", node.name, node.op, node.input.join(",")));
            self.add(format!("graph {} {}", partition.node[0].device, ops.collect::<Vec<_>>().join(" ")));
        }
    }

    fn publish_stats(&self, step: &StepInfo, stats: &StepStats) {
        self.add(format!("stats {}: {}", step.id, names(stats)));
    }

    fn profile_handler(&self, step: &StepInfo) -> Option<Box<dyn ProfileHandler>> {
        self.add(format!("asked {} {} {:?}", step.id, step.execution_count, step.options.trace_level()));
        (self.profiled == Some(step.id)).then(|| Box::new(self.clone()) as _)
    }
}

impl ProfileHandler for Log {
    fn node(&mut self, node: &NodeProfile<'_>) {
        let NodeProfile { device, stats, is_copy, label, op_type, details, .. } = node;
        self.add(format!("node {device}|{}|{is_copy}|{label}|{op_type}|{details}", stats.node_name));
    }

    fn step_done(&mut self, outcome: &StepOutcome<'_>) {
        self.outcomes.lock().unwrap().push((outcome.start_ns, outcome.end_ns, outcome.cleanup));
        self.add(format!("done {} {:?}", outcome.ops, outcome.failure));
    }
}
