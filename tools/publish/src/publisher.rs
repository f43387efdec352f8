//! The traits that take a graph's steps, and what they are told.

use std::time::Duration;

use steptrace_decode::stepstats::{GraphDef, NodeExecStats, StepStats};

use crate::options::{RunOptions, SessionOptions};

/// What a publisher is made from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GraphInfo<'a> {
    /// The session's name.
    pub session: &'a str,
    /// The tensors that each run is given.
    pub feeds: &'a [String],
    /// The tensors that each run returns.
    pub fetches: &'a [String],
    /// The ops that each run executes for their effects.
    pub targets: &'a [String],
    /// The session's options.
    pub options: &'a SessionOptions,
}

/// One run of a graph.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepInfo {
    /// The runtime's id for the step.
    pub id: u64,
    /// How many runs of the graph began before it.
    pub execution_count: u64,
    /// What its caller asked for.
    pub options: RunOptions,
}

/// Takes the graph and the collected steps of one [`Graph`](crate::Graph).
///
/// It has a thread of its own, so it can be slow: steps that find its queue full are dropped. A call
/// that panics loses only its own step. Both are counted in [`PublishCounts`](crate::PublishCounts).
pub trait Publisher: Send + Sync + 'static {
    /// Takes the graph of each device, once, before any step.
    fn publish_graphs(&self, _partitions: &[GraphDef]) {}

    /// Takes a collected step, with what remote workers recorded merged in.
    fn publish_stats(&self, _step: &StepInfo, _stats: &StepStats) {}

    /// Can ask for a step, which is then collected in full whatever its trace level.
    ///
    /// The step cannot begin without the answer, so this alone is called on the step's thread. It must
    /// not wait, as it would for a lock that the other methods hold. The same goes for the handler's
    /// `Drop`, which runs there if the step finds the queue full.
    fn profile_handler(&self, _step: &StepInfo) -> Option<Box<dyn ProfileHandler>> {
        None
    }
}

/// The publisher that does nothing. A session without a factory behaves as with this, at no cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoOpPublisher;

impl Publisher for NoOpPublisher {}

/// Takes one step on the publisher's thread: each device's ops, then the transfers, then the outcome.
/// The publisher gets the step after that.
pub trait ProfileHandler: Send + 'static {
    /// Takes an op or a transfer.
    fn node(&mut self, _node: &NodeProfile<'_>) {}

    /// Hears that there are no more.
    fn step_done(&mut self, _outcome: &StepOutcome<'_>) {}
}

/// An op or a transfer, for a [`ProfileHandler`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NodeProfile<'a> {
    /// The op's device, or the transfer's destination.
    pub device: &'a str,
    /// Its times, outputs and memory.
    pub stats: &'a NodeExecStats,
    /// Whether it is a transfer.
    pub is_copy: bool,
    /// The op's name, or nothing for a transfer.
    pub label: &'a str,
    /// The op's type in the graph, or else its name. For a transfer, the method.
    pub op_type: &'a str,
    /// Its timeline label.
    pub details: &'a str,
}

/// How a step ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StepOutcome<'a> {
    /// When it began, in Unix nanoseconds.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// The time from [`RunningStep::begin_cleanup`](crate::RunningStep::begin_cleanup) to its end.
    pub cleanup: Duration,
    /// How many ops ran in it, here and on the remote workers.
    pub ops: usize,
    /// Why it failed, if it did.
    pub failure: Option<&'a str>,
}
