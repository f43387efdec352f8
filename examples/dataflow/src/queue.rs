//! A bounded queue of batches, and the runner that fills it in the background.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use steptrace::{Category, Op};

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
    cancel: Op,
    thread: JoinHandle<()>,
}

impl QueueRunner {
    pub fn start(queue: &Arc<Queue>, device: &str, seed: u64, batches: u64, faults: &Arc<Plan>) -> Result<Self> {
        let op = |name, op_type| Op::builder(name, op_type).session(SESSION).device(device);
        let generate = op("input/generate", "RandomBatch").register();
        // This op spends its time waiting for room, which is not work.
        let enqueue = op("input/enqueue", "QueueEnqueue").input(generate.name()).category(Category::Wait).register();
        let (close, cancel) = (op("input/close", "QueueClose").register(), op("input/cancel", "QueueClose").register());

        let (shared, faults) = (Arc::clone(queue), Arc::clone(faults));
        let thread = std::thread::Builder::new().name("queue-runner".to_owned()).spawn(move || {
            let feed = |index: u64| {
                // A session of its own keeps these ids apart from those of the training steps.
                let _step = steptrace::step!(index, session: SESSION);
                let running = generate.begin();
                faults.before_batch(index);
                let batch = generate_batch(seed.wrapping_add(index));
                let _running = enqueue.begin_after(running);
                shared.enqueue(batch)
            };
            if (0..batches).all(feed) {
                let _running = close.begin();
                shared.close();
            }
        })?;
        Ok(Self { queue: Arc::clone(queue), cancel, thread })
    }

    pub fn stop(self) {
        let running = self.cancel.begin();
        self.queue.close();
        running.end();
        self.thread.join().expect("the runner does not panic");
    }
}
