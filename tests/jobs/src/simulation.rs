//! Runs a job in simulated time.
//!
//! A **lane** is a thread with a clock of its own. Work moves its clock on, and a wait moves it to the time of whatever
//! it waits for, so every wait follows from the work. An op that hangs ends at [`NEVER`], and so does all that waits for
//! it. Lengths are given as parts of the job's nominal step.

use crate::cost::{Call, Cost};
use crate::job::Job;
use crate::op::{self, Class, Op};
use crate::random::Random;

pub(crate) const NEVER: u64 = 1 << 52;
/// When the first step may begin.
const START_NS: u64 = 1_000_000;
/// What a thread spends between two spans.
const GAP_NS: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lane(pub usize);

/// A span or a step, by the place of its beginning among the events.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span(pub usize);

#[derive(Clone)]
pub(crate) enum Attribute {
    Number(u32, u64),
    Text(u32, String),
    Time(u32, u64),
    Field(&'static str, u64),
}

pub(crate) enum Action {
    Begin(Op),
    BeginStep { id: u64, session: Option<&'static str> },
    Detach(Span),
    Amend(Span),
    End(Span),
    Enter(Option<Span>),
    Point(steptrace_testkit::synthetic::EventKind, Op),
}

pub(crate) struct Event {
    pub lane: Lane,
    pub at_ns: u64,
    pub action: Action,
    pub attributes: Vec<Attribute>,
}

pub(crate) struct Thread {
    pub rank: u64,
    pub name: String,
    now_ns: u64,
}

/// A step as a whole, with the time since the one before if steps follow one another.
pub(crate) struct StepTime {
    /// Steps of one kind do the same work.
    pub kind: u64,
    pub ns: u64,
    /// The ids of the steps of another session that waited for it.
    pub served: Vec<u64>,
}

pub(crate) struct Simulation<'a> {
    pub job: &'a Job,
    costs: Vec<&'a Cost>,
    /// An op that takes no time in this run.
    removed: Option<Op>,
    pub threads: Vec<Thread>,
    pub events: Vec<Event>,
    pub steps: Vec<StepTime>,
    /// When the latest step ended.
    pub end_ns: u64,
    flows: u64,
}

impl<'a> Simulation<'a> {
    /// Runs the job with its usual costs and with `fault`.
    pub fn of(job: &'a Job, fault: Option<&'a Cost>, removed: Option<Op>) -> Self {
        let costs = job.usual_costs.iter().chain(fault).collect();
        let (threads, events, steps) = (Vec::new(), Vec::new(), Vec::new());
        let mut simulation = Self { job, costs, removed, threads, events, steps, end_ns: START_NS, flows: 0 };
        job.shape.run(&mut simulation);
        simulation
    }

    pub fn run_ns(&self) -> u64 {
        self.end_ns - START_NS
    }

    pub fn lane(&mut self, rank: u64, name: &str) -> Lane {
        self.threads.push(Thread { rank, name: name.to_owned(), now_ns: START_NS });
        Lane(self.threads.len() - 1)
    }

    pub fn now(&self, lane: Lane) -> u64 {
        self.threads[lane.0].now_ns
    }

    pub fn wait_until(&mut self, lane: Lane, at_ns: u64) {
        let now_ns = &mut self.threads[lane.0].now_ns;
        *now_ns = at_ns.max(*now_ns);
    }

    /// What the costs add to a call.
    pub fn added(&self, op: Op, call: Call, usual: f64) -> f64 {
        self.costs.iter().map(|cost| cost.added(op, call, usual)).sum()
    }

    /// How long a call takes, in nanoseconds. Its noise has a part of its own, one that the whole machine shares for a
    /// few steps, one that its worker has for good, and a rare hiccup.
    pub fn length(&self, op: Op, call: Call, usual: f64) -> u64 {
        let length = usual + self.added(op, call, usual);
        if length == 0.0 || self.removed == Some(op) {
            return 0;
        }
        let Job { seed, noise, step_ns, .. } = *self.job;
        let mut own = Random::of(&[seed, op.key(), call.worker, call.step, call.number]);
        let shared = Random::of(&[seed, 1, call.step / 3]).normal() / 3.0;
        let workers = Random::of(&[seed, 2, call.worker]).normal() / 8.0;
        let hiccup = if own.chance(0.003) { 2.0 * noise * own.part() } else { 0.0 };
        let length = length * (noise * (own.normal() + shared + workers)).exp() + hiccup;
        ((length * step_ns) as u64).clamp(1, NEVER)
    }

    pub fn event_at(&mut self, lane: Lane, at_ns: u64, action: Action, attributes: &[Attribute]) -> Span {
        self.events.push(Event { lane, at_ns, action, attributes: attributes.to_vec() });
        Span(self.events.len() - 1)
    }

    pub fn event(&mut self, lane: Lane, action: Action, attributes: &[Attribute]) -> Span {
        self.threads[lane.0].now_ns += GAP_NS;
        self.event_at(lane, self.now(lane), action, attributes)
    }

    pub fn begin(&mut self, lane: Lane, op: Op, attributes: &[Attribute]) -> Span {
        self.event(lane, Action::Begin(op), attributes)
    }

    pub fn end(&mut self, lane: Lane, span: Span) {
        self.event(lane, Action::End(span), &[]);
    }

    pub fn enter(&mut self, lane: Lane, step: Option<Span>) {
        self.event(lane, Action::Enter(step), &[]);
    }

    pub fn detach(&mut self, lane: Lane, span: Span) -> Span {
        self.event(lane, Action::Detach(span), &[]);
        span
    }

    pub fn begin_step(&mut self, lane: Lane, id: u64, session: Option<&'static str>) -> Span {
        self.event(lane, Action::BeginStep { id, session }, &[])
    }

    pub fn end_step(&mut self, lane: Lane, step: Span) {
        self.end(lane, step);
        self.enter(lane, None);
    }

    /// Records a span that lasts until `end_ns`.
    pub fn span_until(&mut self, lane: Lane, op: Op, end_ns: u64, attributes: &[Attribute]) {
        let span = self.begin(lane, op, attributes);
        self.wait_until(lane, end_ns);
        self.end(lane, span);
    }

    /// Runs an op, unless it takes no time.
    pub fn work(&mut self, lane: Lane, op: Op, call: Call, usual: f64, attributes: &[Attribute]) {
        match self.length(op, call, usual) {
            0 => {}
            ns if op.class == Class::Unspanned => self.threads[lane.0].now_ns += ns,
            ns => self.span_until(lane, op, self.now(lane) + ns, attributes),
        }
    }

    /// Runs those of these ops that a cost gives time to.
    pub fn occasional(&mut self, lane: Lane, call: Call, ops: &[Op]) {
        ops.iter().for_each(|&op| self.work(lane, op, call, 0.0, &[]));
    }

    pub fn pause(&mut self, lane: Lane, call: Call) {
        self.occasional(lane, call, &[op::PAUSE, op::UNSPANNED_PAUSE]);
    }

    pub fn flow(&mut self) -> u64 {
        self.flows += 1;
        self.flows
    }

    /// Notes that a step, which follows the one before it, is over once all these lanes are done.
    pub fn step_is_over(&mut self, lanes: &[Lane], kind: u64) {
        let end_ns = lanes.iter().map(|&lane| self.now(lane)).fold(self.end_ns, u64::max);
        self.steps.push(StepTime { kind, ns: end_ns - self.end_ns, served: Vec::new() });
        self.end_ns = end_ns;
    }
}
