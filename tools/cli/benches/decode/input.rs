//! A training job's recording: thousands of names, nesting, fields and transfers on one thread or several.

use std::path::Path;

use steptrace_format::layout::mix;
use steptrace_testkit::synthetic::{
    Category, EventKind, Process, Recording, Site, SiteId, StepState, Thread, Value, key,
};

pub const THREADS: u64 = 8;
const OPS: u64 = 4000;
const OP_TYPES: u64 = 40;
const STEP_NS: u64 = 40_000_000;

/// What a recording holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub spans: u64,
    /// The spans that become a `NodeExecStats`.
    pub nodes: u64,
}

/// Whether this op is among that percentage of the ops, in the draw with this number.
fn is_among(op: u64, percent: u64, draw: u64) -> bool {
    mix(mix(op, draw), 0) % 100 < percent
}

impl Counts {
    /// The number of steps that makes about this many spans, and exactly what they hold.
    pub fn of_about(spans: u64) -> (u64, Self) {
        let ops = |percent, draw| (0..OPS).filter(|&op| is_among(op, percent, draw)).count() as u64;
        let nodes = OPS + ops(1, 2);
        let each = 1 + nodes + 2 * ops(15, 1);
        let steps = spans.div_ceil(each);
        (steps, Self { spans: steps * each, nodes: steps * nodes })
    }
}

struct Op {
    site: SiteId,
    attributes: Vec<(u32, Value<'static>)>,
    usual_ns: u64,
    has_parts: bool,
    transfer: Option<SiteId>,
}

impl Op {
    fn new(recording: &Recording, op: u64) -> Self {
        let (name, op_type) =
            (format!("model/layer_{}/block_{}/op", op / 40, op % 40), format!("Type{}", op % OP_TYPES));
        let interned = |text: &str| Value::Name(recording.intern(text));
        // Most ops were registered with the graph. The others are named as they run.
        let (site, mut attributes) = match is_among(op, 20, 3) {
            true => (
                Site::unnamed(EventKind::Activity),
                vec![(key::NAME, interned(&name)), (key::OP_TYPE, interned(&op_type))],
            ),
            false => (Site::activity(&name, &op_type), Vec::new()),
        };
        if is_among(op, 25, 4) {
            attributes.extend([(key::SITE_FIELD, Value::Uint(op % 512)), (key::SITE_FIELD + 1, Value::Uint(768))]);
        }
        Self {
            site: recording.site(site.fields(&["rows", "columns"])),
            attributes,
            usual_ns: 400 << (mix(op, 5) % 7),
            has_parts: is_among(op, 15, 1),
            transfer: is_among(op, 1, 2).then(|| recording.site(Site::transfer(&name))),
        }
    }
}

struct Worker<'a> {
    thread: Thread<'a>,
    ops: Vec<Op>,
    parts: [SiteId; 2],
    transfer: [(u32, Value<'static>); 3],
    random: u64,
}

impl Worker<'_> {
    fn run_ops(&mut self, mut now_ns: u64) {
        for op in &self.ops {
            self.random = mix(self.random, now_ns);
            let stall = if self.random >> 56 == 0 { 5 } else { 1 };
            let ns = stall * op.usual_ns + self.random % (op.usual_ns / 4);
            let transfer = op.transfer.map(|site| self.thread.begin(site, now_ns, &self.transfer));
            let open = self.thread.begin(op.site, now_ns + 20, &op.attributes);
            if op.has_parts {
                self.thread.span(self.parts[0], now_ns + 50..now_ns + ns / 3, &[(key::SITE_FIELD, Value::Uint(ns))]);
                self.thread.span(self.parts[1], now_ns + ns / 2..now_ns + ns - 30, &[]);
            }
            self.thread.end(open, now_ns + ns);
            transfer.into_iter().for_each(|transfer| self.thread.end(transfer, now_ns + ns + 20));
            now_ns += ns + 40 + (self.random >> 32) % 200;
        }
    }
}

/// Puts the thread in a new step, for a span that has fields from its start.
fn enter_step(thread: &mut Thread<'_>, id: u64) -> StepState {
    let step = StepState { id, serial: id + 1, ..StepState::NONE };
    thread.enter(step);
    step
}

/// The same ops are shared out among so many `threads`.
pub fn write(dir: &Path, steps: u64, threads: u64) {
    Process::new().write(dir, |recording| {
        let mut main = recording.thread("main");
        let site = recording.site(Site::new(EventKind::Step, "step").fields(&["batch_size"]));
        let step = |id| {
            let (step, batch_size) = (enter_step(&mut main, id), Value::Uint(1 << (mix(id, 2) % 4)));
            main.span(site, id * STEP_NS..(id + 1) * STEP_NS - 1000, &[(key::SITE_FIELD, batch_size)]);
            step
        };
        let steps: Vec<StepState> = (0..steps).map(step).collect();
        let part = |name| recording.site(Site::region(name).category(Category::Inner).fields(&["bytes"]));
        let device = |name| Value::Name(recording.intern(name));
        for number in 0..threads {
            let mut worker = Worker {
                thread: recording.thread(&format!("worker {number}")),
                ops: (0..OPS).filter(|op| op % threads == number).map(|op| Op::new(recording, op)).collect(),
                parts: ["pack", "kernel"].map(part),
                transfer: [
                    (key::FROM, device("/task:1")),
                    (key::TO, device("/task:0")),
                    (key::BYTES, Value::Uint(4096)),
                ],
                random: number,
            };
            for step in &steps {
                worker.thread.enter(*step);
                worker.run_ops(step.id * STEP_NS + 500);
            }
        }
    });
}

/// A server's recording: very many steps with rising ids, each with two ops.
pub fn write_short_steps(dir: &Path, steps: u64) {
    Process::new().write(dir, |recording| {
        let mut main = recording.thread("main");
        let [parse, reply] = ["parse", "reply"].map(|name| recording.site(Site::activity(name, "Handle")));
        for id in 0..steps {
            let (start_ns, ns) = (id * 10_000, 2000 + mix(id, 1) % 2000);
            main.step(id, start_ns..start_ns + 2 * ns + 300, |thread| {
                thread.span(parse, start_ns + 100..start_ns + ns, &[]);
                thread.span(reply, start_ns + ns + 100..start_ns + 2 * ns, &[]);
            });
        }
    });
}

/// The same with fields: a text and a float on each step, and a number on one of its ops.
pub fn write_requests(dir: &Path, steps: u64) {
    Process::new().write(dir, |recording| {
        let mut main = recording.thread("main");
        let step = recording.site(Site::new(EventKind::Step, "step").fields(&["tenant", "score"]));
        let [parse, reply] =
            ["parse", "reply"].map(|name| recording.site(Site::activity(name, "Handle").fields(&["tokens"])));
        for id in 0..steps {
            let (start_ns, ns) = (id * 10_000, 2000 + mix(id, 1) % 2000);
            let tenant = Value::Inline(["eu-west", "eu-north", "us-east", "ap-south"][mix(id, 2) as usize % 4]);
            let score = Value::Float(mix(id, 3) as f64 / u64::MAX as f64);
            enter_step(&mut main, id);
            let open = main.begin(step, start_ns, &[(key::SITE_FIELD, tenant), (key::SITE_FIELD + 1, score)]);
            main.span(parse, start_ns + 100..start_ns + ns, &[(key::SITE_FIELD, Value::Uint(ns - 1999))]);
            main.span(reply, start_ns + ns + 100..start_ns + 2 * ns, &[]);
            main.end(open, start_ns + 2 * ns + 300);
        }
    });
}
