//! Faults to plant, for trying `steptrace explain`. A real runtime has none of this.
//!
//! The seed chooses the rank, the step, the op and the size. The faults record no hint of themselves.

use std::borrow::Cow;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;

use crate::Options;
use crate::collectives::Group;
use crate::pool::Pool;
use crate::tensor::Tensor;

/// Ops that run before a step's first collective.
const FORWARD_OPS: [&str; 5] = ["features", "hidden/matmul", "hidden/relu", "output/matmul", "error"];
const LATER_OPS: [&str; 4] = ["output/backward", "hidden/backward", "hidden/gradient", "hidden/update"];

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// One op on one rank does extra work in one step
    SlowOp,
    /// One op on one rank does extra work in every step
    Straggler,
    /// One link holds back a tensor
    SlowLink,
    /// One rank's input is slow to come
    StarvedInput,
    /// Other work fills one rank's thread pool
    OverloadedPool,
    /// One rank blocks for ever in an op
    Hang,
    /// One rank dies in an op
    Kill,
    /// One rank calls another collective than the others, or with another size
    Mismatch,
}

pub struct Plan {
    /// In a worker, `None` unless the fault is on its rank.
    kind: Option<Kind>,
    rank: usize,
    /// The receiving end of a slow link.
    peer: usize,
    step: u64,
    op: &'static str,
    length: Duration,
    mismatches_size: bool,
    has_decoy: bool,
    current_step: AtomicU64,
    has_struck: AtomicBool,
}

/// Keeps a processor busy.
fn work_for(length: Duration) {
    let (start, matrix) = (Instant::now(), Tensor::from_fn([32, 32], |row, column| (row + column) as f32));
    while start.elapsed() < length {
        black_box(black_box(&matrix).matmul(&matrix));
    }
}

impl Plan {
    pub fn new(options: &Options) -> Self {
        let (mut random, workers) = (fastrand::Rng::with_seed(options.seed), usize::from(options.workers));
        let rank = random.usize(..workers);
        let peer = (rank + random.usize(1..workers.max(2))) % workers;
        let decoy_rank = (rank + random.usize(1..workers.max(2))) % workers;
        let later = if options.fault == Some(Kind::SlowOp) { &LATER_OPS[..] } else { &[] };
        let ops = [&FORWARD_OPS[..], later].concat();
        let site = if options.fault == Some(Kind::SlowLink) { peer } else { rank };
        Self {
            kind: options.fault.filter(|_| options.rank.is_none_or(|me| me == site)),
            rank,
            peer,
            step: random.u64(options.steps / 4..options.steps * 3 / 4),
            op: ops[random.usize(..ops.len())],
            length: Duration::from_millis(random.u64(100..250)),
            mismatches_size: random.bool(),
            has_decoy: options.decoy && options.rank == Some(decoy_rank),
            current_step: u64::MAX.into(),
            has_struck: false.into(),
        }
    }

    pub fn describe(&self) -> Option<String> {
        let Self { rank, peer, step, op, .. } = self;
        let place = match self.kind? {
            Kind::SlowOp | Kind::Hang | Kind::Kill => format!("step={step} op={op}"),
            Kind::Straggler => format!("op={op}"),
            Kind::SlowLink => format!("step={step} to={peer}"),
            Kind::StarvedInput | Kind::OverloadedPool | Kind::Mismatch => format!("step={step}"),
        };
        Some(format!("planted fault={} rank={rank} {place}", self.kind?.to_possible_value()?.get_name()))
    }

    fn strikes(&self, kind: Kind, step: u64) -> bool {
        self.kind == Some(kind) && step == self.step && !self.has_struck.swap(true, Relaxed)
    }

    pub fn before_step(&self, step: u64, pool: &Pool) {
        const TASKS: u32 = 50;
        self.current_step.store(step, Relaxed);
        if self.strikes(Kind::OverloadedPool, step) {
            for _ in 0..TASKS {
                let (flow, length) = (steptrace::schedule!("compact"), self.length * 2 / TASKS);
                pool.spawn(move || {
                    let _region = steptrace::region!("compact", category: RunClosure, follows: flow);
                    work_for(length);
                });
            }
        }
        if self.has_decoy && step == self.step {
            let (context, flow) = (steptrace::StepContext::current(), steptrace::schedule!("summary"));
            let length = self.length * 3 / 2;
            std::thread::spawn(move || {
                let _op = steptrace::activity!("summary/upload", "WriteSummary", step: context, follows: flow);
                // A slow disk or server, which takes no processor from the ops that do matter.
                std::thread::sleep(length);
            });
        }
    }

    pub fn before_op(&self, step: u64, op: &str) {
        if op != self.op {
            return;
        }
        if self.strikes(Kind::SlowOp, step) {
            work_for(self.length);
        } else if self.kind == Some(Kind::Straggler) {
            work_for(self.length / 16);
        } else if self.strikes(Kind::Kill, step) {
            std::process::abort();
        } else if self.strikes(Kind::Hang, step) {
            loop {
                std::thread::park();
            }
        }
    }

    pub fn before_batch(&self, index: u64) {
        if self.strikes(Kind::StarvedInput, index) {
            // The batches that are already queued would hide part of the delay.
            while self.current_step.load(Relaxed) != index {
                std::thread::sleep(Duration::from_millis(1));
            }
            work_for(self.length);
        }
    }

    pub fn on_link(&self, from: usize) {
        if from == self.rank && self.strikes(Kind::SlowLink, self.current_step.load(Relaxed)) {
            std::thread::sleep(self.length);
        }
    }

    pub fn before_collective<'a>(&self, step: u64, group: &Group, tensor: &'a Tensor) -> Result<Cow<'a, Tensor>> {
        if self.strikes(Kind::Mismatch, step) {
            if self.mismatches_size {
                return Ok(Cow::Owned(tensor.shard(0, 0, 2)));
            }
            group.barrier()?;
        }
        Ok(Cow::Borrowed(tensor))
    }
}
