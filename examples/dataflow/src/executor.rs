//! Runs a graph of ops on a thread pool, each op as soon as its inputs are ready.

use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};
use std::sync::{Arc, OnceLock, mpsc};

use anyhow::{Context, Result};
use steptrace::{Allocation, Category, DataType, Flow, MemoryUse, Op, Output, StepContext};

use crate::fault::Plan;
use crate::pool::Pool;
use crate::tensor::Tensor;

const ALLOCATOR: &str = "cpu";

/// Computes an op's output from the step's id and the op's inputs.
type Kernel = Box<dyn Fn(u64, &[&Tensor]) -> Result<Tensor> + Send + Sync>;

struct Node {
    op: Op,
    kernel: Kernel,
    inputs: Vec<usize>,
    /// How many nodes must run first: the inputs and the control inputs.
    needs: usize,
    consumers: Vec<usize>,
}

pub struct Graph {
    session: &'static str,
    device: String,
    nodes: Vec<Node>,
}

impl Graph {
    pub fn new(session: &'static str, device: &str) -> Self {
        Self { session, device: device.to_owned(), nodes: Vec::new() }
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.nodes.iter().map(|node| &node.op)
    }

    fn find(&self, name: &str) -> usize {
        self.nodes.iter().position(|node| node.op.name() == name).expect("an op is added before its consumers")
    }

    /// Adds an op. An input that starts with `^` only has to run first.
    pub fn add(
        &mut self,
        (name, op_type, category): (&str, &str, Category),
        inputs: &[&str],
        kernel: impl Fn(u64, &[&Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    ) {
        // What never changes is registered once, so that an execution records only its times.
        let op = Op::builder(name, op_type).session(self.session).device(&self.device).category(category);
        let (op, index) = (op.inputs(inputs).register(), self.nodes.len());
        for input in inputs {
            let producer = self.find(input.trim_start_matches('^'));
            self.nodes[producer].consumers.push(index);
        }
        let data = inputs.iter().filter(|input| !input.starts_with('^')).map(|input| self.find(input)).collect();
        self.nodes.push(Node {
            op,
            kernel: Box::new(kernel),
            inputs: data,
            needs: inputs.len(),
            consumers: Vec::new(),
        });
    }
}

/// An op's output. Its release is filed under that op, whenever and wherever it happens.
struct Buffer(Tensor, Allocation);

impl Drop for Buffer {
    fn drop(&mut self) {
        self.1.release();
    }
}

/// One run of a graph.
struct Execution {
    executor: Executor,
    id: u64,
    step: StepContext,
    waiting_for: Vec<AtomicUsize>,
    outputs: Vec<OnceLock<Buffer>>,
    unfinished: AtomicUsize,
    done: mpsc::Sender<Result<Flow>>,
}

#[derive(Clone)]
pub struct Executor {
    pub graph: Arc<Graph>,
    pub pool: Pool,
    pub faults: Arc<Plan>,
}

impl Executor {
    /// Runs every op in the calling thread's step, and returns the output of `fetch`.
    pub fn run(&self, id: u64, fetch: &str) -> Result<Tensor> {
        let (nodes, (done, finished)) = (&self.graph.nodes, mpsc::channel());
        let execution = Arc::new(Execution {
            executor: self.clone(),
            id,
            step: StepContext::current(),
            waiting_for: nodes.iter().map(|node| node.needs.into()).collect(),
            outputs: nodes.iter().map(|_| OnceLock::new()).collect(),
            unfinished: nodes.len().into(),
            done,
        });
        (0..nodes.len()).filter(|&index| nodes[index].needs == 0).for_each(|index| execution.schedule(index));

        // A wait that names its cause lets `explain` follow the critical path to the other thread.
        let wait = steptrace::region!("wait for graph", category: Wait);
        wait.follows(finished.recv()??);
        wait.end();
        Ok(execution.outputs[self.graph.find(fetch)].get().context("the op did not run")?.0.clone())
    }
}

impl Execution {
    fn schedule(self: &Arc<Self>, index: usize) {
        // The flow links the op to what made it ready, and measures its time in the queue.
        let flow = steptrace::schedule!("ready");
        let execution = Arc::clone(self);
        self.executor.pool.spawn(move || {
            let _in_step = execution.step.enter();
            if let Err(error) = execution.execute(index, flow) {
                let _ = execution.done.send(Err(error));
            }
        });
    }

    fn execute(self: &Arc<Self>, index: usize, flow: Flow) -> Result<()> {
        let node = &self.executor.graph.nodes[index];
        let span = node.op.begin_following(flow);
        let inputs: Vec<_> = node.inputs.iter().filter_map(|&input| Some(&self.outputs[input].get()?.0)).collect();

        span.kernel_start();
        self.executor.faults.before_op(self.id, node.op.name());
        let output = (node.kernel)(self.id, &inputs).inspect_err(|error| span.fail(&error.to_string()))?;
        span.kernel_end();

        let bytes = output.bytes();
        span.output(Output::new(0, DataType::F32, &output.shape).bytes(bytes).allocator(ALLOCATOR));
        span.memory(MemoryUse::new(ALLOCATOR, bytes).peak(bytes).live(bytes));
        self.outputs[index].get_or_init(|| Buffer(output, span.allocate(ALLOCATOR, bytes)));
        span.end();

        for &consumer in &node.consumers {
            if self.waiting_for[consumer].fetch_sub(1, AcqRel) == 1 {
                self.schedule(consumer);
            }
        }
        if self.unfinished.fetch_sub(1, AcqRel) == 1 {
            let _ = self.done.send(Ok(steptrace::schedule!("graph done")));
        }
        Ok(())
    }
}
