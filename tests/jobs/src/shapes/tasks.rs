//! Async tasks, each a step, that resume on whichever of an executor's threads is free.

use super::{Shape, Target, target};
use crate::cost::{Call, Fault};
use crate::op::{self, Class, Op};
use crate::random::Random;
use crate::simulation::{Lane, Simulation, Span, StepTime};

const PARSE: Op = Op::new("parse", Class::Region);
const FETCH: Op = Op::new("fetch", Class::Input);
const SCORE: Op = Op::new("score", Class::Activity);
const GENERATE: Op = Op::new("generate", Class::Wait);
const REPLY: Op = Op::new("reply", Class::Region);
/// An op, and its usual part of a step.
type Share = (Op, f64);
/// What each poll runs, and what the task then awaits.
const POLLS: [(Share, Option<Share>); 3] =
    [((PARSE, 0.03), Some((FETCH, 0.25))), ((SCORE, 0.15), Some((GENERATE, 0.55))), ((REPLY, 0.02), None)];

#[derive(Debug)]
pub(crate) struct Tasks {
    /// Each sends its next request when it has the answer to the last.
    clients: u64,
    threads: u64,
}

impl Tasks {
    pub fn new(random: &mut Random) -> Self {
        Self { clients: random.pick(&[1, 1, 2, 4]), threads: random.within(2..=4) }
    }
}

struct Task {
    id: u64,
    polls: usize,
    started_ns: u64,
    step: Span,
    awaited: Option<Span>,
}

impl Shape for Tasks {
    fn name(&self) -> &'static str {
        "async"
    }

    fn steps(&self) -> std::ops::RangeInclusive<u64> {
        40..=300
    }

    fn targets(&self, random: &mut Random) -> Vec<Target> {
        let any = random.pick(&[PARSE, SCORE, REPLY]);
        let faults = [(Fault::SlowOp, any), (Fault::SlowOp, any), (Fault::ExtraOp, op::EXTRA), (Fault::Input, FETCH)];
        let waits = [(Fault::Wait, GENERATE), (Fault::Wait, GENERATE), (Fault::Hang, any)];
        faults.into_iter().chain(waits).map(|(fault, op)| target(fault, op, 1)).collect()
    }

    fn run(&self, simulation: &mut Simulation<'_>) {
        let lanes: Vec<Lane> = (0..self.threads).map(|_| simulation.lane(0, "tokio-runtime-worker")).collect();
        let (count, start_ns) = (simulation.job.steps.count(), simulation.now(lanes[0]));
        let apart_ns = simulation.job.step_ns as u64 / self.clients;
        let mut ready: Vec<(u64, Option<Task>)> =
            (0..self.clients).map(|at| (start_ns + at * apart_ns, None)).collect();
        while let Some(next) = (0..ready.len()).min_by_key(|&at| ready[at].0) {
            let (ready_ns, task) = ready.swap_remove(next);
            let id = task.as_ref().map_or(simulation.steps.len() as u64, |task| task.id);
            if id == count {
                continue;
            }
            let lane = lanes.iter().copied().min_by_key(|&lane| simulation.now(lane)).unwrap_or(lanes[0]);
            simulation.wait_until(lane, ready_ns);
            let mut task = task.unwrap_or_else(|| {
                simulation.steps.push(StepTime { kind: 0, ns: 0, served: Vec::new() });
                let step = simulation.begin_step(lane, id, None);
                Task {
                    id,
                    polls: 0,
                    started_ns: simulation.now(lane),
                    step: simulation.detach(lane, step),
                    awaited: None,
                }
            });
            let (call, ((op, usual), awaits)) = (Call::new(0, id), POLLS[task.polls]);
            simulation.enter(lane, Some(task.step));
            task.awaited.take().into_iter().for_each(|span| simulation.end(lane, span));
            simulation.work(lane, op, call, usual, &[]);
            if op == SCORE {
                simulation.occasional(lane, call, &[op::COMPILE, op::EXTRA, op::CHECKPOINT]);
            }
            if let Some((op, usual)) = awaits {
                let span = simulation.begin(lane, op, &[]);
                (task.polls, task.awaited) = (task.polls + 1, Some(simulation.detach(lane, span)));
                simulation.enter(lane, None);
                ready.push((simulation.now(lane) + simulation.length(op, call, usual), Some(task)));
            } else {
                simulation.end_step(lane, task.step);
                simulation.steps[id as usize].ns = simulation.now(lane) - task.started_ns;
                simulation.end_ns = simulation.end_ns.max(simulation.now(lane));
                ready.push((simulation.now(lane) + 2000, None));
            }
        }
    }
}
