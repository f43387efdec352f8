//! A bounded queue of batches, and the runner that fills it in the background.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use steptrace::{Category, Op};
use steptrace_publish::{GraphSpec, RunOptions, Session, SessionOptions, SharedRunMetadata, TraceLevel};

use crate::fault::Plan;
use crate::model::generate_batch;
use crate::tensor::Tensor;

const CAPACITY: usize = 2;
const SESSION: &str = "input";

#[derive(Default)]
struct State {
    batches: VecDeque<Tensor>,
    is_closed: bool,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

impl Queue {
    /// Waits until `is_ready`, or until the queue is closed.
    fn when(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().expect("no op panics");
        let state = self.changed.wait_while(state, |state| !state.is_closed && !is_ready(state));
        self.changed.notify_all();
        state.expect("no op panics")
    }

    /// Returns whether the queue took the batch.
    fn enqueue(&self, batch: Tensor) -> bool {
        let mut state = self.when(|state| state.batches.len() < CAPACITY);
        if !state.is_closed {
            state.batches.push_back(batch);
            steptrace::counter!("queue_depth", state.batches.len());
        }
        !state.is_closed
    }

    pub fn dequeue(&self) -> Result<Tensor> {
        let mut state = self.when(|state| !state.batches.is_empty());
        let batch = state.batches.pop_front().context("the input has run out")?;
        steptrace::counter!("queue_depth", state.batches.len());
        Ok(batch)
    }

    fn close(&self) {
        self.when(|_| true).is_closed = true;
    }
}

/// Runs the enqueue op in a loop, and then the close op. Stopping it runs the cancel op.
pub struct QueueRunner {
    queue: Arc<Queue>,
    graph: steptrace_publish::Graph,
    generate: Op,
    enqueue: Op,
    close: Op,
    cancel: Op,
    /// Where the metadata of every run is merged. Without it, none is collected.
    shared: Option<SharedRunMetadata>,
}

impl QueueRunner {
    pub fn new(queue: &Arc<Queue>, device: &str, shared: Option<SharedRunMetadata>) -> Arc<Self> {
        let op = |name, op_type| Op::builder(name, op_type).session(SESSION).device(device);
        let generate = op("input/generate", "RandomBatch").register();
        // This op spends its time waiting for room, which is not work.
        let enqueue = op("input/enqueue", "QueueEnqueue").input(generate.name()).category(Category::Wait).register();
        let [close, cancel] = ["input/close", "input/cancel"].map(|name| op(name, "QueueClose").register());
        // A session of its own keeps these steps' ids apart from those of the training steps.
        let session = Session::new(SESSION, SessionOptions::new().build_cost_model(1));
        let graph =
            session.register(GraphSpec::new().ops([&generate, &enqueue, &close, &cancel]).targets([enqueue.name()]));
        Arc::new(Self { queue: Arc::clone(queue), graph, generate, enqueue, close, cancel, shared })
    }

    fn run<T>(&self, id: u64, ops: impl FnOnce() -> T) -> T {
        let options = RunOptions::new().trace(TraceLevel::Software);
        let _step = self.graph.begin_background_step(id, &options, self.shared.as_ref());
        ops()
    }

    fn run_closing(&self, id: u64, op: &Op) {
        self.run(id, || {
            let _running = op.begin();
            self.queue.close();
        });
    }

    pub fn start(self: &Arc<Self>, seed: u64, batches: u64, faults: &Arc<Plan>) -> std::io::Result<JoinHandle<()>> {
        let (runner, faults) = (Arc::clone(self), Arc::clone(faults));
        std::thread::Builder::new().name("queue-runner".to_owned()).spawn(move || {
            let feed = |index: u64| {
                let running = runner.generate.begin();
                faults.before_batch(index);
                let batch = generate_batch(seed.wrapping_add(index));
                let _running = runner.enqueue.begin_after(running);
                runner.queue.enqueue(batch)
            };
            if (0..batches).all(|index| runner.run(index, || feed(index))) {
                runner.run_closing(batches, &runner.close);
            }
        })
    }

    /// Wakes the thread if it is waiting for room, and waits for it to end. `id` is one that it never uses.
    pub fn stop(&self, id: u64, thread: JoinHandle<()>) {
        self.run_closing(id, &self.cancel);
        thread.join().expect("the runner does not panic");
    }
}
