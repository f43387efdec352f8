//! TensorFlow's `StepStats` and `RunMetadata`, rebuilt from a run's ops, transfers and device work.
//!
//! ```no_run
//! use steptrace_decode::stepstats::{Message, Steps};
//! use steptrace_decode::{Catalog, Selection};
//!
//! let run = Catalog::open(["steptrace.data"])?.load_newest();
//! for (number, step) in Steps::decode(&run, &Selection::default()).iter().enumerate() {
//!     std::fs::write(format!("{number}.pb"), step.run_metadata().encode_to_vec())?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cost;
mod encode;
mod gather;
mod graph;
mod label;
mod merge;
mod node;
mod packed;
mod proto;
pub mod reflect;
mod spool;
mod steps;
mod store;
mod timeline;

pub use cost::CostModel;
pub use prost::Message;
pub use proto::*;
pub use steps::{Step, Steps};
