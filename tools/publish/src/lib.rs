//! Gives a runtime the `RunMetadata` of its own steps, inside the process, whether or not
//! `STEPTRACE` is set.
//!
//! A [`Session`] registers each [`Graph`] once. Each run of a graph is a [`RunningStep`], which is
//! traced if its [`RunOptions`] ask for it, or the session's [`SessionOptions`], or its [`Publisher`].
//! Other steps cost what [`steptrace::step!`] does, also while a traced one runs beside them.
//!
//! ```
//! use steptrace::Op;
//! use steptrace_publish::{GraphSpec, RunOptions, Session, SessionOptions, TraceLevel};
//!
//! let ops = [Op::builder("x", "Const").register(), Op::builder("y", "Relu").input("x").register()];
//! let session = Session::new("train", SessionOptions::new());
//! let graph = session.register(GraphSpec::new().ops(&ops).fetches(["y"]));
//!
//! let step = graph.begin_step(7, &RunOptions::new().trace(TraceLevel::Full));
//! for op in &ops {
//!     let _running = op.begin();
//! }
//! if let Some(stats) = step.finish().and_then(|metadata| metadata.step_stats) {
//!     assert_eq!(stats.dev_stats[0].node_stats[1].timeline_label, "y = Relu(x)");
//! }
//! ```
#![forbid(unsafe_code)]

mod collect;
mod graph;
mod options;
mod publisher;
mod queue;
mod session;
mod shared;
mod step;

pub use graph::{Graph, GraphSpec};
pub use options::{RunOptions, SessionOptions, TraceLevel};
pub use publisher::{GraphInfo, NoOpPublisher, NodeProfile, ProfileHandler, Publisher, StepInfo, StepOutcome};
pub use queue::PublishCounts;
pub use session::Session;
pub use shared::SharedRunMetadata;
pub use step::RunningStep;
pub use steptrace_decode::stepstats::{CostGraphDef, GraphDef, Message, RunMetadata, StepStats};

/// TensorFlow's messages, and all that they are made of.
pub mod stepstats {
    pub use steptrace_decode::stepstats::{
        AllocationDescription, AllocationRecord, AllocatorMemoryUsed, CostGraphDef, CostNode, DeviceStepStats, Dim,
        GraphDef, InputInfo, MemoryStats, NodeDef, NodeExecStats, NodeOutput, OutputInfo, RunMetadata, StepStats,
        TensorDescription, TensorShapeProto,
    };
}
