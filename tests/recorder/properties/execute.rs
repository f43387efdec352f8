//! Runs a plan's commands through the macros, on real threads.

use std::collections::{BTreeMap, HashMap};
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};

use steptrace::{DetachedSpan, DetachedStep, Entered, EventKind, Span, Step, StepContext};
use steptrace::{instant, region, step, transfer};

use super::plan::{Command, Plan};
use super::{name, text};

enum Own {
    Span(Span),
    Step(Step),
}

enum Detached {
    Span(DetachedSpan),
    Step(DetachedStep),
}

static DETACHED: Mutex<BTreeMap<usize, Detached>> = Mutex::new(BTreeMap::new());
static CONTEXTS: Mutex<BTreeMap<usize, StepContext>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Worker {
    guards: HashMap<usize, Own>,
    entered: HashMap<usize, Entered>,
}

impl Worker {
    fn run(&mut self, command: Command) {
        let (mut detached, mut contexts) = (DETACHED.lock().unwrap(), CONTEXTS.lock().unwrap());
        match command {
            Command::Event { index, kind, text: length, step } => {
                let (name, text) = (name(index), text(length));
                match kind {
                    EventKind::Instant => instant!(name, text = text),
                    EventKind::Region => _ = self.guards.insert(index, Own::Span(region!(name, text = text))),
                    EventKind::Step => {
                        let step = step!(step, index = index, text = text);
                        contexts.insert(index, step.context());
                        self.guards.insert(index, Own::Step(step));
                    }
                    _ => _ = detached.insert(index, Detached::Span(transfer!(name, from: "a", to: "b", text = text))),
                }
            }
            Command::Field { index, value } => match (self.guards.get(&index), detached.get(&index)) {
                (Some(Own::Span(span)), _) => span.field("value", value),
                (Some(Own::Step(step)), _) => step.field("value", value),
                (_, Some(Detached::Span(span))) => span.field("value", value),
                (_, Some(Detached::Step(step))) => step.field("value", value),
                (None, None) => panic!("span {index} has no guard"),
            },
            Command::End(index) => drop((self.guards.remove(&index), detached.remove(&index))),
            Command::Leak(index) => std::mem::forget(self.guards.remove(&index)),
            Command::Detach(index) => {
                let guard = match self.guards.remove(&index).unwrap() {
                    Own::Span(span) => Detached::Span(span.detach()),
                    Own::Step(step) => Detached::Step(step.detach()),
                };
                detached.insert(index, guard);
            }
            Command::Enter(step) => _ = self.entered.insert(step, contexts[&step].enter()),
            Command::Leave(step) => _ = self.entered.remove(&step),
        }
    }
}

fn work(turns: Receiver<Vec<Command>>, done: Sender<()>) {
    let mut worker = ManuallyDrop::new(Worker::default());
    for commands in turns {
        commands.into_iter().for_each(|command| worker.run(command));
        done.send(()).unwrap();
    }
}

pub fn execute(plan: Plan) {
    let mut threads = HashMap::new();
    for turn in plan.turns {
        let (turns, done, _) = threads.entry(turn.thread).or_insert_with(|| {
            let ((turns, received), (finished, done)) = (channel(), channel());
            let thread = std::thread::Builder::new().name(format!("t{}", turn.thread));
            (turns, done, thread.spawn(move || work(received, finished)).unwrap())
        });
        turns.send(turn.commands).unwrap();
        done.recv().unwrap();
        if turn.exits {
            let (turns, _, thread) = threads.remove(&turn.thread).unwrap();
            drop(turns);
            thread.join().unwrap();
        }
    }
    // The other threads are still alive when the process exits.
    std::mem::forget(threads);
}
