//! A host that launches kernels on a device, which can run a step or two behind it.

use steptrace_testkit::synthetic::{EventKind, key};

use super::{Shape, Target, loop_targets, target};
use crate::cost::{Call, Fault};
use crate::op::{self, Class, Op};
use crate::random::Random;
use crate::simulation::{Action, Attribute, Lane, Simulation};

const PREPARE: Op = Op::new("prepare", Class::Activity);
const LAUNCH: Op = Op::new("launch", Class::Annotation);
const KERNEL: Op = Op::new("gemm", Class::Kernel);
const SYNCHRONIZE: Op = Op::new("synchronize", Class::Wait);
const LATENCY_NS: u64 = 8000;

#[derive(Debug)]
pub(crate) struct Device {
    kernels: u64,
    /// A step ends when the kernels of the step this many before it have.
    behind: u64,
    /// The host's part of a step. The device has the rest, or with steps in flight all of it.
    host: f64,
    /// Kernels are reported after this many steps, by a thread of their own if that is more than 1.
    reports_every: u64,
}

impl Device {
    pub fn new(random: &mut Random) -> Self {
        let (behind, reports_every) = (random.pick(&[0, 1, 1, 2]), random.pick(&[1, 1, 8, u64::MAX]));
        Self { kernels: random.within(2..=6), behind, host: random.pick(&[0.1, 0.3, 0.6]), reports_every }
    }
}

struct Launched {
    op: Op,
    correlation: u64,
    start_ns: u64,
    end_ns: u64,
}

fn report(simulation: &mut Simulation<'_>, lane: Lane, launched: &mut Vec<Launched>) {
    let now_ns = simulation.now(lane);
    for Launched { op, correlation, start_ns, end_ns } in launched.extract_if(.., |kernel| kernel.end_ns <= now_ns) {
        let attributes = [
            Attribute::Text(key::DEVICE, "/device:GPU:0".to_owned()),
            Attribute::Number(key::STREAM, 7),
            Attribute::Number(key::CORRELATION, correlation),
            Attribute::Time(key::START, start_ns),
            Attribute::Time(key::END, end_ns),
        ];
        simulation.span_until(lane, op, 0, &attributes);
    }
}

impl Shape for Device {
    fn name(&self) -> &'static str {
        "device"
    }

    fn steps(&self) -> std::ops::RangeInclusive<u64> {
        30..=120
    }

    fn targets(&self, random: &mut Random) -> Vec<Target> {
        let kernel = target(Fault::SlowOp, KERNEL.in_layer(random.within(0..=self.kernels - 1)), 1);
        let host = [Fault::SlowOp, random.pick(&[Fault::Hang, Fault::Death])].map(|fault| target(fault, PREPARE, 1));
        [kernel; 4].into_iter().chain(host).chain(loop_targets(1, random)).collect()
    }

    fn run(&self, simulation: &mut Simulation<'_>) {
        let main = simulation.lane(0, "main");
        let reporter = if self.reports_every == 1 { main } else { simulation.lane(0, "reporter") };
        let usual = if self.behind == 0 { 1.0 - self.host } else { 1.0 } / self.kernels as f64;
        let (mut launched, mut done_ns, mut free_ns) = (Vec::new(), Vec::new(), 0);
        for id in 0..simulation.job.steps.count() {
            let call = Call::new(0, id);
            simulation.pause(main, call);
            let step = simulation.begin_step(main, id, None);
            simulation.occasional(main, call, &[op::COMPILE]);
            simulation.work(main, op::LOAD, call, self.host / 4.0, &[]);
            simulation.work(main, PREPARE, call, self.host * 0.75, &[]);
            simulation.occasional(main, call, &[op::EXTRA]);
            for layer in 0..self.kernels {
                let (op, correlation) = (KERNEL.in_layer(layer), id * self.kernels + layer + 1);
                let launch = simulation.begin(main, LAUNCH.in_layer(layer), &[]);
                simulation.event(
                    main,
                    Action::Point(EventKind::Launch, op),
                    &[Attribute::Number(key::CORRELATION, correlation)],
                );
                simulation.end(main, launch);
                let start_ns = (simulation.now(main) + LATENCY_NS).max(free_ns + 1000);
                free_ns = start_ns + simulation.length(op, call, usual);
                launched.push(Launched { op, correlation, start_ns, end_ns: free_ns });
            }
            done_ns.push(free_ns + LATENCY_NS);
            let awaited_ns = id.checked_sub(self.behind).map_or(0, |earlier| done_ns[earlier as usize]);
            simulation.span_until(main, SYNCHRONIZE, awaited_ns, &[]);
            simulation.occasional(main, call, &[op::CHECKPOINT]);
            if (id + 1).is_multiple_of(self.reports_every) {
                simulation.wait_until(reporter, simulation.now(main));
                report(simulation, reporter, &mut launched);
            }
            simulation.end_step(main, step);
            // The first steps wait for nothing.
            simulation.step_is_over(&[main], id.min(self.behind + 1));
        }
        simulation.span_until(main, SYNCHRONIZE, free_ns + LATENCY_NS, &[]);
        simulation.wait_until(reporter, simulation.now(main));
        report(simulation, reporter, &mut launched);
        // A slow kernel of the last steps delays only this wait, which is a kind of its own.
        simulation.step_is_over(&[main], u64::MAX);
    }
}
