//! Writes what the recorder would have kept of a simulated job.

use std::collections::HashMap;
use std::path::Path;

use steptrace_testkit::synthetic::{
    Category, Clock, EventKind, Image, Open, Process, Recording, Site, SiteId, StepState, Thread, Value,
};

use crate::cost::Fault;
use crate::job::{Job, Loss};
use crate::op::{Class, Op};
use crate::random::Random;
use crate::simulation::{Action, Attribute, Event, NEVER, Simulation};

impl Job {
    /// The job's recordings, in memory.
    pub fn images(&self) -> Vec<Image> {
        self.record(|process, events| process.image(events))
    }

    /// Writes the job's recordings to a data folder, for the tool to read.
    pub fn save(&self, dir: &Path) {
        self.record(|process, events| process.write(dir, events));
    }

    fn record<T>(&self, write: impl Fn(&Process, &dyn Fn(&Recording)) -> T) -> Vec<T> {
        let simulation = Simulation::of(self, self.fault.as_ref(), None);
        let last_ns = simulation.events.iter().map(|event| event.at_ns).filter(|&ns| ns < NEVER).max().unwrap_or(0);
        let is_stuck = simulation.events.iter().any(|event| event.at_ns >= NEVER);
        let mut random = Random::of(&[self.seed, 4]);
        let cut_ns = match () {
            () if is_stuck => last_ns + (40.0 * self.step_ns).max(5e9) as u64,
            () if self.is_running => last_ns - (3.0 * self.step_ns * random.part()) as u64,
            () => last_ns,
        };
        let mut events_of = vec![Vec::new(); self.shape.ranks() as usize];
        for (number, event) in simulation.events.iter().enumerate().filter(|(_, event)| event.at_ns <= cut_ns) {
            events_of[simulation.threads[event.lane.0].rank as usize].push((number, event));
        }
        // After a death, a launcher may have killed the other ranks.
        let are_all_killed = self.has(Fault::Death) && random.chance(0.5);
        let culprit = self.fault.as_ref().and_then(|fault| Some(self.shape.place(fault.op, fault.worker_in(0)?).0));
        let write_rank = |(rank, mut events): (u64, Vec<(usize, &Event)>)| {
            events.sort_by_key(|(_, event)| event.at_ns);
            let record = |recording: &Recording| Recorder::new(&simulation, recording).play(&events);
            let process = match self.process(rank) {
                process if are_all_killed || self.has(Fault::Death) && culprit == Some(rank) => process.dies(),
                process if is_stuck || self.is_running => process.copied_at(cut_ns),
                process => process,
            };
            let ring_bytes = || {
                let bytes = |ring: &Vec<u64>| 8 * ring.iter().filter(|&&word| word != 0).count() as u64;
                process.image(record).rings.iter().map(bytes).max().unwrap_or(0)
            };
            let buffer_bytes = match self.loss {
                // The ring gives up a whole block at a time.
                Loss::Wrapped => ring_bytes() * 6 / 10 + 8192,
                Loss::FaultOverwritten if culprit == Some(rank) => ring_bytes() * 4 / 10,
                _ => u64::MAX,
            };
            write(&process.buffer_bytes(buffer_bytes), &record)
        };
        (0..).zip(events_of).map(write_rank).collect()
    }

    fn process(&self, rank: u64) -> Process {
        let mut process = Process::new().program("job").run(&format!("seed-{}", self.seed));
        if self.shape.ranks() > 1 {
            process = process.rank(rank).ranks(self.shape.ranks());
        }
        if self.has_hosts {
            let mut random = Random::of(&[self.seed, 5, rank / 2]);
            let clock = Clock::new().offset_ns((50e6 * random.normal()) as i64).drift_ppm(10.0 * random.normal());
            process = process.host(&format!("host{}", rank / 2)).clock(clock);
        }
        if self.steps.stride > 1 { process.sampling(&self.steps.stride.to_string()) } else { process }
    }
}

/// Plays one process's events into its recording. Spans and steps go by the number of the event that began them.
struct Recorder<'a> {
    simulation: &'a Simulation<'a>,
    recording: &'a Recording,
    sites: HashMap<(EventKind, Op), SiteId>,
    open: HashMap<usize, Open>,
    /// Those that are sampled.
    steps: HashMap<usize, StepState>,
}

impl<'a> Recorder<'a> {
    fn new(simulation: &'a Simulation<'a>, recording: &'a Recording) -> Self {
        Self { simulation, recording, sites: HashMap::new(), open: HashMap::new(), steps: HashMap::new() }
    }

    fn site(&mut self, point: Option<EventKind>, op: Op) -> SiteId {
        let kind = point.unwrap_or(match op.class {
            Class::Activity => EventKind::Activity,
            Class::Annotation => EventKind::Annotation,
            Class::Kernel => EventKind::DeviceWork,
            Class::Transfer => EventKind::Transfer,
            Class::Sending => EventKind::Sending,
            Class::Collective => EventKind::Collective,
            Class::Region | Class::Input | Class::Wait | Class::Unspanned => EventKind::Region,
        });
        *self.sites.entry((kind, op)).or_insert_with(|| {
            let job = self.simulation.job;
            let name = job.naming.name(job.seed, op).unwrap_or_default();
            let site = Site::new(kind, &name);
            self.recording.site(match op.class {
                Class::Activity | Class::Annotation => site.op_type("Op"),
                Class::Input => site.category(Category::Input),
                Class::Wait => site.category(Category::Wait),
                Class::Sending => site.category(Category::Communication),
                _ => site,
            })
        })
    }

    fn play(mut self, events: &[(usize, &Event)]) {
        let (simulation, recording) = (self.simulation, self.recording);
        // For each lane, its thread, and whether that is in a step that is not sampled.
        let mut threads: Vec<Option<(Thread<'_>, bool)>> = simulation.threads.iter().map(|_| None).collect();
        for &(number, Event { lane, at_ns, action, attributes }) in events {
            let start = || (recording.thread(&simulation.threads[lane.0].name), false);
            let (thread, is_muted) = threads[lane.0].get_or_insert_with(start);
            let attributes: Vec<_> = attributes.iter().map(|attribute| attribute.encode(recording)).collect();
            match *action {
                Action::BeginStep { id, session } => {
                    *is_muted = !id.is_multiple_of(simulation.job.steps.stride);
                    if !*is_muted {
                        let (span, step) = thread.begin_step(id, session, *at_ns);
                        self.open.insert(number, span);
                        self.steps.insert(number, step);
                    }
                }
                Action::Enter(step) => {
                    let state = step.and_then(|step| self.steps.get(&step.0));
                    *is_muted = step.is_some() && state.is_none();
                    thread.enter(state.copied().unwrap_or(StepState::NONE));
                }
                Action::Begin(op) if !*is_muted || op.class == Class::Kernel => {
                    let span = thread.begin(self.site(None, op), *at_ns, &attributes);
                    self.open.insert(number, span);
                }
                Action::Point(kind, op) if !*is_muted => thread.point(self.site(Some(kind), op), *at_ns, &attributes),
                Action::Begin(_) | Action::Point(..) => {}
                Action::Detach(span) => {
                    let detached = self.open.remove(&span.0).map(|open| (span.0, thread.detach(open)));
                    self.open.extend(detached);
                }
                Action::Amend(span) => {
                    self.open.get(&span.0).into_iter().for_each(|open| thread.amend(open, &attributes))
                }
                Action::End(span) => self.open.remove(&span.0).into_iter().for_each(|open| thread.end(open, *at_ns)),
            }
        }
    }
}

impl Attribute {
    fn encode(&self, recording: &Recording) -> (u32, Value<'_>) {
        match *self {
            Self::Number(key, number) => (key, number.into()),
            Self::Text(key, ref text) => (key, Value::Text(text)),
            Self::Time(key, at_ns) => (key, Value::Unix(at_ns)),
            Self::Field(name, number) => (recording.field(name), number.into()),
        }
    }
}
