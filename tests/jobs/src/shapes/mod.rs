//! The shapes of job. Each is instrumented as docs/instrumenting.md and docs/ecosystem.md say.

mod device;
mod pool;
mod server;
mod tasks;
mod training;

use std::fmt::Debug;

use steptrace_testkit::synthetic::key;

use crate::cost::{Call, Cost, Fault, Pattern, Who};
use crate::op::{self, Class, Op};
use crate::random::Random;
use crate::simulation::{Attribute, Lane, Simulation};

/// Where a fault can be planted.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub fault: Fault,
    pub op: Op,
    /// How many workers run the op. With one there is no peer to compare with.
    pub workers: u64,
}

fn target(fault: Fault, op: Op, workers: u64) -> Target {
    Target { fault, op, workers }
}

pub(crate) trait Shape: Debug {
    fn name(&self) -> &'static str;

    fn ranks(&self) -> u64 {
        1
    }

    /// How many steps it may have.
    fn steps(&self) -> std::ops::RangeInclusive<u64>;

    fn targets(&self, random: &mut Random) -> Vec<Target>;

    /// The costs that come with the shape.
    fn own_costs(&self) -> Vec<Cost> {
        Vec::new()
    }

    /// The rank of a worker of this op, and its thread if the op runs on several.
    fn place(&self, _: Op, worker: u64) -> (u64, Option<String>) {
        (worker, None)
    }

    /// An op whose delay other ranks wait for in the same step.
    fn awaited_op(&self) -> Option<Op> {
        None
    }

    /// The wait for work, outside any step, of a job that serves requests.
    fn idle_op(&self) -> Option<Op> {
        None
    }

    fn run(&self, simulation: &mut Simulation<'_>);
}

pub(crate) fn choose(random: &mut Random) -> Box<dyn Shape> {
    match random.within(0..=8) {
        0 | 1 => Box::new(training::Training::data_parallel(random)),
        2 => Box::new(training::Training::tensor_parallel(random)),
        3 => Box::new(training::Training::pipeline(random)),
        4 => Box::new(training::Training::grid(random)),
        5 => Box::new(pool::Pool::new(random)),
        6 => Box::new(tasks::Tasks::new(random)),
        7 => Box::new(server::Server::new(random)),
        _ => Box::new(device::Device::new(random)),
    }
}

/// The faults that any loop of steps can have.
fn loop_targets(ranks: u64, random: &mut Random) -> [Target; 3] {
    let pause = random.pick(&[op::PAUSE, op::PAUSE, op::UNSPANNED_PAUSE]);
    [
        target(Fault::Input, op::LOAD, ranks),
        target(Fault::ExtraOp, op::EXTRA, ranks),
        target(Fault::Pause, pause, ranks),
    ]
}

/// An op that the shape itself runs in only some steps.
fn recurring(fault: Fault, op: Op) -> Cost {
    Cost { fault, op, who: Who::All, pattern: Pattern::Periodic, weights: Vec::new(), extra: 0.0 }
}

const ALL_REDUCE: Op = Op::new("AllReduce", Class::Collective);

/// The members of a collective, with one lane for each.
struct Group {
    name: String,
    lanes: Vec<Lane>,
    calls: u64,
}

impl Group {
    fn new(name: String, lanes: Vec<Lane>) -> Self {
        Self { name, lanes, calls: 0 }
    }

    fn attributes(&self, member: usize) -> [Attribute; 5] {
        [
            Attribute::Text(key::GROUP, self.name.clone()),
            Attribute::Number(key::SEQ, self.calls),
            Attribute::Number(key::SIZE, self.lanes.len() as u64),
            Attribute::Number(key::RANK, member as u64),
            Attribute::Number(key::BYTES, 1 << 20),
        ]
    }

    fn last_arrival(&self, simulation: &Simulation<'_>) -> u64 {
        self.lanes.iter().map(|&lane| simulation.now(lane)).max().unwrap_or(0)
    }

    /// A collective that blocks. It ends a little later on each member.
    fn call(&mut self, simulation: &mut Simulation<'_>, op: Op, step: u64, usual: f64) {
        if self.lanes.len() < 2 {
            return;
        }
        let call = Call::new(self.lanes[0].0 as u64, step).numbered(self.calls);
        let end_ns = self.last_arrival(simulation) + simulation.length(op, call, usual) + 1000;
        for (member, &lane) in self.lanes.iter().enumerate() {
            let later_ns = Random::of(&[self.calls, member as u64]).within(0..=5000);
            simulation.span_until(lane, op, end_ns + later_ns, &self.attributes(member));
        }
        self.calls += 1;
    }
}
