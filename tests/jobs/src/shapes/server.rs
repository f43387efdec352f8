//! A server with continuous batching. Each request is a step of the session `request`, and waits while steps of the
//! session `batch` read its prompt and then make one token each. Costs go by the batch's id.

use steptrace_testkit::synthetic::{EventKind, key};

use super::{Shape, Target, recurring, target};
use crate::cost::{Call, Cost, Fault};
use crate::op::{self, Class, Op};
use crate::random::Random;
use crate::simulation::{Action, Attribute, Lane, Simulation, Span};

const TOKENIZE: Op = Op::new("tokenize", Class::Region);
const QUEUE: Op = Op::new("admission queue", Class::Wait);
const GENERATE: Op = Op::new("generate", Class::Wait);
const DETOKENIZE: Op = Op::new("detokenize", Class::Region);
const PREFILL: Op = Op::new("prefill", Class::Activity);
const DECODE: Op = Op::new("decode", Class::Activity);
const SAMPLE: Op = Op::new("sample", Class::Activity);
const REPLY: Op = Op::new("reply", Class::Region);
const KV_BLOCKS: Op = Op::new("kv_blocks", Class::Region);
const IDLE: Op = Op::new("next_request", Class::Wait);
const PREFILL_PER_TOKEN: f64 = 0.002;

#[derive(Debug)]
pub(crate) struct Server {
    /// The chance that a request comes during a batch.
    load: f64,
    most_tokens: u64,
    /// A request's wait follows the batch that ended it.
    links: bool,
}

impl Server {
    pub fn new(random: &mut Random) -> Self {
        Self { load: random.pick(&[0.3, 0.6, 0.9]), most_tokens: random.pick(&[6, 12]), links: random.chance(0.6) }
    }

    fn accept(simulation: &mut Simulation<'_>, lane: Lane, id: u64, prompt: u64) -> (Span, Span) {
        let step = simulation.begin_step(lane, id, Some("request"));
        simulation.event(lane, Action::Amend(step), &[Attribute::Field("prompt_len", prompt)]);
        simulation.detach(lane, step);
        simulation.work(lane, TOKENIZE, Call::new(0, id), 0.002, &[]);
        let queue = simulation.begin(lane, QUEUE, &[]);
        simulation.detach(lane, queue);
        simulation.enter(lane, None);
        (step, queue)
    }

    fn finish(&self, simulation: &mut Simulation<'_>, engine: Lane, front: Lane, request: &Request) {
        let flow = simulation.flow();
        if self.links {
            simulation.event(
                engine,
                Action::Point(EventKind::Schedule, REPLY),
                &[Attribute::Number(key::FLOW_OUT, flow)],
            );
        }
        simulation.wait_until(front, simulation.now(engine) + 10_000);
        simulation.enter(front, Some(request.step));
        if self.links && request.is_flow_recorded(simulation) {
            simulation.event(front, Action::Amend(request.wait), &[Attribute::Number(key::FLOW_IN, flow)]);
        }
        simulation.end(front, request.wait);
        simulation.work(front, DETOKENIZE, Call::new(0, request.id), 0.002, &[]);
        simulation.end_step(front, request.step);
    }
}

struct Request {
    id: u64,
    tokens_left: u64,
    step: Span,
    wait: Span,
}

impl Request {
    /// A flow that starts in a batch which is not sampled is no flow.
    fn is_flow_recorded(&self, simulation: &Simulation<'_>) -> bool {
        (simulation.steps.len() as u64).is_multiple_of(simulation.job.steps.stride)
    }
}

impl Shape for Server {
    fn name(&self) -> &'static str {
        "batching server"
    }

    fn steps(&self) -> std::ops::RangeInclusive<u64> {
        100..=300
    }

    fn targets(&self, random: &mut Random) -> Vec<Target> {
        let any = random.pick(&[DECODE, SAMPLE]);
        let slow = [(Fault::SlowOp, any), (Fault::SlowOp, any), (Fault::Skew, PREFILL), (Fault::Skew, PREFILL)];
        let others =
            [(Fault::ExtraOp, op::EXTRA), (Fault::Pause, op::PAUSE), (random.pick(&[Fault::Hang, Fault::Death]), any)];
        slow.into_iter().chain(others).map(|(fault, op)| target(fault, op, 1)).collect()
    }

    fn own_costs(&self) -> Vec<Cost> {
        vec![recurring(Fault::SlowOp, PREFILL)]
    }

    fn run(&self, simulation: &mut Simulation<'_>) {
        let (engine, job) = (simulation.lane(0, "engine"), simulation.job);
        let fronts = [0, 1].map(|_| simulation.lane(0, "tokio-runtime-worker"));
        let (mut running, mut requests) = (Vec::<Request>::new(), 0);
        for id in 0..job.steps.count() {
            let (call, mut random) = (Call::new(0, id), Random::of(&[job.seed, 3, id]));
            let [front, other_front] = if random.chance(0.5) { fronts } else { [fronts[1], fronts[0]] };
            // A long prompt needs a request to come in, and the same one comes in the job without the fault.
            let is_struck = job.fault.iter().any(|fault| fault.op == PREFILL && fault.weights[id as usize] > 0.0);
            let is_admitting = random.chance(self.load) || is_struck || running.is_empty();
            let usual = random.pick(&[32.0, 64.0, 128.0, 256.0]) * PREFILL_PER_TOKEN;
            let prompt = ((usual + simulation.added(PREFILL, call, usual)) / PREFILL_PER_TOKEN).round() as u64;
            let queued = is_admitting.then(|| {
                simulation.wait_until(
                    front,
                    simulation.now(engine).saturating_sub((0.1 * random.part() * job.step_ns) as u64),
                );
                let accepted = Self::accept(simulation, front, requests, prompt);
                if running.is_empty() {
                    simulation.span_until(engine, IDLE, simulation.now(front), &[]);
                }
                simulation.wait_until(engine, simulation.now(front));
                accepted
            });
            simulation.pause(engine, call);
            let batch = simulation.begin_step(engine, id, Some("batch"));
            let size = Attribute::Field("batch_size", running.len() as u64 + u64::from(is_admitting));
            simulation.event(engine, Action::Amend(batch), std::slice::from_ref(&size));
            let blocks = running.iter().map(|request| request.tokens_left).sum();
            simulation.event(
                engine,
                Action::Point(EventKind::Counter, KV_BLOCKS),
                &[Attribute::Number(key::VALUE, blocks)],
            );
            if let Some((step, queue)) = queued {
                simulation.wait_until(front, simulation.now(engine));
                simulation.enter(front, Some(step));
                simulation.end(front, queue);
                let tokens_left = random.within(3..=self.most_tokens);
                let wait = simulation.begin(front, GENERATE, &[Attribute::Field("tokens", tokens_left)]);
                running.push(Request { id: requests, tokens_left, step, wait: simulation.detach(front, wait) });
                simulation.enter(front, None);
                let fields = [Attribute::Field("prompt_len", prompt), Attribute::Field("request", requests)];
                simulation.work(engine, PREFILL, call, usual, &fields);
                requests += 1;
            }
            simulation.occasional(engine, call, &[op::COMPILE]);
            simulation.work(engine, DECODE, call, 0.55 + 0.01 * running.len() as f64, &[size]);
            simulation.occasional(engine, call, &[op::EXTRA, op::CHECKPOINT]);
            simulation.work(engine, SAMPLE, call, 0.15, &[]);
            let served = running.iter().map(|request| request.id).collect();
            running.iter_mut().for_each(|request| request.tokens_left -= 1);
            let is_done = |request: &mut Request| request.tokens_left == 0 || id + 1 == job.steps.count();
            running.extract_if(.., is_done).for_each(|request| self.finish(simulation, engine, other_front, &request));
            simulation.end_step(engine, batch);
            simulation.step_is_over(&[engine], is_admitting.into());
            simulation.steps[id as usize].served = served;
        }
    }
}
