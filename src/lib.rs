//! A lock-free flight recorder for runtimes that work in steps.
//!
//! Instrument a runtime with the macros, run it with `STEPTRACE=1`, and decode what it recorded
//! with the `steptrace` tool: after a clean exit, after a crash, or while it hangs. There is nothing
//! to initialize and nothing to flush. With `STEPTRACE` unset, a macro costs one atomic load and
//! does not evaluate its arguments.
//!
//! ```
//! for id in 0..3 {
//!     let _step = steptrace::step!(id);
//!     {
//!         let _load = steptrace::region!("load", category: Input, rows = 64);
//!     }
//!     let _op = steptrace::activity!("layer1/dense", "MatMul");
//! }
//! ```
//!
//! # The macros' grammar
//!
//! Positional arguments come first, then `option: value` in any order, then up to 16 of
//! `field = value`. A name is a literal, any string, or a [`Name`]. A value is anything that is
//! [`AsValue`]. Every macro that records takes these options:
//!
//! | Option | Meaning |
//! |---|---|
//! | `category: Inner` | A [`Category`]. Write `category: (expression)` to choose it at run time |
//! | `level: 2` | From 1, the default, to 4. The event is recorded if its category's level is at least this |
//! | `step: context` | A [`StepContext`] or a step id, in place of the thread's step |
//! | `start: time`, `end: time` | The caller's own times, in Unix nanoseconds or as a `SystemTime` or an `Instant`. A point has only `start` |
//! | `follows: flow` | The [`Flow`] that this event waited for |
//!
//! Two things to remember:
//!
//! - `let _ = region!("x")` ends the span at once. Give the guard a name, such as `_region`.
//! - Side effects in arguments, such as `seq: next()`, do not run when recording is off.

mod capture;
mod clock;
mod collector;
mod detached;
mod emit;
mod family;
mod filter;
mod flow;
mod future;
mod gate;
mod grammar;
mod left_out;
mod lifecycle;
mod macros;
mod name;
mod op;
mod published;
mod recording;
mod registry;
mod retention;
mod settings;
mod site;
mod snapshot;
mod span;
mod step;
mod sys;
mod tensor;
mod thread;
#[cfg(feature = "tracing")]
pub mod tracing;
mod value;
mod watch;

pub use collector::{Collector, Event, SpanId, Update};
pub use detached::DetachedSpan;
pub use filter::Filter;
pub use flow::Flow;
pub use future::{FutureExt, Instrumented};
pub use lifecycle::recording_folder;
pub use name::{AsName, Name};
pub use op::{Op, OpBuilder};
pub use registry::{Registration, register, set_filter};
pub use settings::{Builder, Clock, Error, Sampling, Schedule, SlowStep, WhenFull};
pub use snapshot::snapshot;
pub use span::Span;
pub use step::{DetachedStep, Entered, Step, StepContext};
/// Records each call of a function as a [`region!`] with the function's name.
///
/// It takes what `region!` takes, but the name is optional. Fields can use the function's arguments.
/// An `async fn` is one span from its first poll on, as with [`FutureExt::in_span`].
///
/// ```
/// #[steptrace::instrument(category: Input, rows = batch.len())]
/// fn load(batch: &[u32]) {}
///
/// #[steptrace::instrument("fetch_shard", level: 2, shard = shard)]
/// async fn fetch(shard: u64) {}
/// ```
#[cfg(feature = "attributes")]
pub use steptrace_attributes::instrument;
pub use steptrace_format::{Category, EventKind};
pub use tensor::{Allocation, DataType, MemoryUse, Output};
pub use thread::{set_thread_device, set_thread_name};
pub use value::{AsValue, Integer, Timestamp, Value};

/// The macros that record, and the methods for futures.
///
/// Unlike `use steptrace::*`, this brings no name that the `tracing` crate has too.
///
/// ```
/// use steptrace::prelude::*;
///
/// let _step = step!(7);
/// let _fetch = async {}.in_span(region!("fetch"));
/// ```
pub mod prelude {
    pub use crate::{
        FutureExt as _, activity, annotation, collective, counter, device_work, instant, launch, region, schedule,
        sent, step, transfer,
    };
}

/// What the macros and steptrace's own crates use. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::capture::Capture;
    pub use crate::detached::begin_detached;
    pub use crate::emit::{begin, begin_after, complete, point};
    pub use crate::flow::schedule;
    pub use crate::gate::{COMPILED_IN, Gate, Route, cold};
    pub use crate::grammar::*;
    pub use crate::site::Site;
    pub use crate::step::{AnyStep, AsStep, begin_step, enter_step, record_step};
    pub use steptrace_format::key;
}
