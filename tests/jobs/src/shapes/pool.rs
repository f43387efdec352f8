//! Ranks that each hand a step's shards to a pool of threads.

use steptrace_testkit::synthetic::{EventKind, key};

use super::{ALL_REDUCE, Group, Shape, Target, loop_targets, target};
use crate::cost::{Call, Fault};
use crate::op::{self, Class, Op};
use crate::random::Random;
use crate::simulation::{Action, Attribute, Lane, Simulation, Span};

const SHARD: Op = Op::new("shard", Class::Region);
const APPLY: Op = Op::new("apply", Class::Activity);
const JOIN: Op = Op::new("join", Class::Wait);
const MERGE: Op = Op::new("merge", Class::Activity);
const RECORDS: f64 = 5000.0;
const WAKE_NS: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Join {
    /// A `Wait` span that follows the shard which ended last.
    Linked,
    Unlinked,
    /// No span: the main thread just blocks.
    Unspanned,
    /// There is no main thread. Each worker opens the step, and they meet in a `Wait` span.
    Barrier,
}

#[derive(Debug)]
pub(crate) struct Pool {
    ranks: u64,
    threads: u64,
    /// With more than one for each thread, a shard goes to whichever is free.
    shards_each: u64,
    join: Join,
}

impl Pool {
    pub fn new(random: &mut Random) -> Self {
        let join = random.pick(&[Join::Linked, Join::Unlinked, Join::Unspanned, Join::Barrier]);
        let shards_each = if join == Join::Barrier { 1 } else { random.pick(&[1, 1, 3]) };
        Self { ranks: random.pick(&[1, 1, 2]), threads: random.within(2..=6), shards_each, join }
    }

    /// Under skew, one thread has the records that the others lack.
    fn apply(&self, simulation: &mut Simulation<'_>, lane: Lane, call: Call, links: &[Attribute]) {
        let (even, first) = (0.75 / self.shards_each as f64, call.worker - call.worker % self.threads);
        let skew = |worker| {
            if simulation.job.has(Fault::Skew) { simulation.added(APPLY, Call { worker, ..call }, even) } else { 0.0 }
        };
        let (own, moved) = (skew(call.worker), (first..first + self.threads).map(skew).sum::<f64>());
        let usual = if own > 0.0 { even } else { (even - moved / (self.threads - 1) as f64).max(even / 10.0) };
        let records = Attribute::Field("records", (RECORDS * (usual + own) / even) as u64);
        simulation.work(lane, APPLY, call, usual, &[links, &[records]].concat());
    }

    fn hand_over(&self, simulation: &mut Simulation<'_>, main: Lane, workers: &[Lane], step: Span, call: Call) {
        let (mut done_ns, mut last) = (0, 0);
        for shard in 0..self.threads * self.shards_each {
            let (ready, done) = (simulation.flow(), simulation.flow());
            simulation.event(
                main,
                Action::Point(EventKind::Schedule, SHARD),
                &[Attribute::Number(key::FLOW_OUT, ready)],
            );
            let free = (0..self.threads).min_by_key(|&thread| simulation.now(workers[thread as usize])).unwrap_or(0);
            let thread = if shard < self.threads { shard } else { free };
            let (lane, mut links) = (workers[thread as usize], vec![Attribute::Number(key::FLOW_IN, ready)]);
            links.extend((self.join == Join::Linked).then_some(Attribute::Number(key::FLOW_OUT, done)));
            simulation.wait_until(lane, simulation.now(main) + WAKE_NS);
            simulation.enter(lane, Some(step));
            self.apply(
                simulation,
                lane,
                Call::new(call.worker * self.threads + thread, call.step).numbered(shard),
                &links,
            );
            simulation.enter(lane, None);
            (done_ns, last) = (done_ns, last).max((simulation.now(lane) + WAKE_NS, done));
        }
        if self.join == Join::Unspanned {
            return simulation.wait_until(main, done_ns);
        }
        let join = simulation.begin(main, JOIN, &[]);
        simulation.wait_until(main, done_ns);
        if self.join == Join::Linked {
            simulation.event(main, Action::Amend(join), &[Attribute::Number(key::FLOW_IN, last)]);
        }
        simulation.end(main, join);
    }

    /// Returns the steps that all but the first of the workers opened.
    fn side_by_side(&self, simulation: &mut Simulation<'_>, workers: &[Lane], call: Call) -> Vec<Span> {
        let steps = workers[1..].iter().map(|&lane| simulation.begin_step(lane, call.step, None)).collect();
        for (thread, &lane) in (0..).zip(workers) {
            self.apply(simulation, lane, Call::new(call.worker * self.threads + thread, call.step), &[]);
        }
        let met_ns = workers.iter().map(|&lane| simulation.now(lane)).max().unwrap_or(0) + WAKE_NS;
        workers.iter().for_each(|&lane| simulation.span_until(lane, JOIN, met_ns, &[]));
        steps
    }
}

impl Shape for Pool {
    fn name(&self) -> &'static str {
        "pool"
    }

    fn ranks(&self) -> u64 {
        self.ranks
    }

    fn steps(&self) -> std::ops::RangeInclusive<u64> {
        30..=80
    }

    fn targets(&self, random: &mut Random) -> Vec<Target> {
        let apply = |fault| target(fault, APPLY, self.ranks * self.threads);
        let mut targets = vec![apply(Fault::SlowOp), apply(Fault::SlowOp), apply(Fault::Hang), apply(Fault::Death)];
        targets.push(target(Fault::SlowOp, MERGE, self.ranks));
        targets.extend((self.shards_each == 1).then_some([apply(Fault::Skew); 4]).iter().flatten());
        targets.extend(loop_targets(self.ranks, random));
        targets
    }

    fn place(&self, op: Op, worker: u64) -> (u64, Option<String>) {
        if op == APPLY { (worker / self.threads, Some(format!("w{}", worker % self.threads))) } else { (worker, None) }
    }

    fn run(&self, simulation: &mut Simulation<'_>) {
        let mut pool = |rank| (0..self.threads).map(|thread| simulation.lane(rank, &format!("w{thread}"))).collect();
        let pools: Vec<Vec<Lane>> = (0..self.ranks).map(&mut pool).collect();
        let main = |(rank, pool): (u64, &Vec<Lane>)| match self.join {
            Join::Barrier => pool[0],
            _ => simulation.lane(rank, "main"),
        };
        let mut world = Group::new("world".to_owned(), (0..).zip(&pools).map(main).collect());
        for id in 0..simulation.job.steps.count() {
            let mut open = Vec::new();
            for (rank, (&main, workers)) in (0..).zip(world.lanes.iter().zip(&pools)) {
                let call = Call::new(rank, id);
                simulation.pause(main, call);
                let step = simulation.begin_step(main, id, None);
                simulation.occasional(main, call, &[op::COMPILE]);
                simulation.work(main, op::LOAD, call, 0.05, &[]);
                if self.join == Join::Barrier {
                    workers.iter().for_each(|&lane| simulation.wait_until(lane, simulation.now(main)));
                    let others = self.side_by_side(simulation, workers, call);
                    workers[1..].iter().zip(others).for_each(|(&lane, step)| simulation.end_step(lane, step));
                } else {
                    self.hand_over(simulation, main, workers, step, call);
                }
                simulation.work(main, MERGE, call, 0.1, &[]);
                simulation.occasional(main, call, &[op::EXTRA, op::CHECKPOINT]);
                open.push((main, step));
            }
            world.call(simulation, ALL_REDUCE, id, 0.05);
            open.into_iter().for_each(|(main, step)| simulation.end_step(main, step));
            simulation.step_is_over(&world.lanes, 0);
        }
    }
}
