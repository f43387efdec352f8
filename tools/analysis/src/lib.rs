//! Answers questions about a run: where its time went, what its steps took, and why one was slow or never ended.
//!
//! An *analysis* takes a [`Run`](steptrace_decode::Run), a [`Selection`](steptrace_decode::Selection) of its events
//! and a [`Context`](steptrace_decode::Context), which has the threads, the progress and the way to cancel. It
//! returns a *result*, which serializes to what the tool prints with `--json`, and [`Note`]s on what the result cannot
//! show. Nothing here prints, or touches a file.
#![forbid(unsafe_code)]

#[allow(missing_docs)]
pub mod attempts;
#[allow(missing_docs)]
pub mod captured;
mod coverage;
mod device;
pub mod diff;
pub mod distribution;
mod error;
pub mod events;
#[allow(missing_docs)]
pub mod explain;
pub mod fields;
pub mod info;
pub mod json;
mod last_panic;
#[allow(missing_docs)]
pub mod loss;
mod note;
#[allow(missing_docs)]
pub mod sampling;
mod sessions;
pub mod stacks;
pub mod steps;
pub mod summary;
pub mod text;
pub mod units;
pub mod watch;

pub use error::{Error, Result};
pub use note::Note;
