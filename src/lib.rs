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
//! Where no macro can be written, as in an interpreter or a binding for another language, make a [`CallSite`].
//!
//! Two things to remember:
//!
//! - `let _ = region!("x")` ends the span at once. Give the guard a name, such as `_region`.
//! - Side effects in arguments, such as `seq: next()`, do not run when recording is off.

// The layers, from the top. Each imports only from those below it, which `scripts/layers.py` checks.
mod integrations;

mod api;

mod runtime;

mod store;

mod os;

pub use api::builder::Builder;
pub use api::call_site::{CallSite, CallSiteBuilder};
pub use api::control::{
    Registration, recording_folder, register, set_filter, set_thread_device, set_thread_name, snapshot,
};
pub use api::name::Name;
pub use api::op::{Op, OpBuilder};
pub use api::span::{DetachedSpan, Span};
pub use api::step::{DetachedStep, Step};
pub use api::tensor::{Allocation, DataType, MemoryUse, Output};
pub use integrations::future::{FutureExt, Instrumented};
#[cfg(feature = "tracing")]
pub use integrations::tracing;
pub use runtime::collector::{Collector, Event, SpanId, Update};
pub use runtime::thread::{Entered, StepContext};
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
pub use store::settings::{Clock, Error, Filter, Sampling, Schedule, SlowStep, WhenFull};
pub use store::value::{AsName, AsValue, Flow, Integer, Timestamp, Value};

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
        sending, sent, step, transfer,
    };
}

/// What the macros and steptrace's own crates use. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::api::flow::schedule;
    pub use crate::api::foreign;
    pub use crate::api::grammar::*;
    pub use crate::api::span::{begin, begin_after, begin_collective, begin_detached, complete};
    pub use crate::api::step::{AnyStep, AsStep, enter_step, record_step};
    pub use crate::api::traced_step::TracedStep;
    pub use crate::runtime::emit::point;
    pub use crate::runtime::gate::{COMPILED_IN, Gate, cold};
    pub use crate::runtime::route::{Route, is_wanted, settled};
    pub use crate::runtime::thread::InStep;
    pub use crate::store::site::Site;
    pub use steptrace_format::key;
}
