//! A layer that records the spans and events of the `tracing` crate.
//!
//! ```
//! use tracing_subscriber::prelude::*;
//!
//! tracing_subscriber::registry().with(steptrace::tracing::layer()).init();
//!
//! let _step = tracing::info_span!("train", steptrace.step = 7).entered();
//! let _op = tracing::info_span!("dense", steptrace.op_type = "MatMul", rows = 64).entered();
//! ```
//!
//! Each entry of a span becomes one span of the recording, and each event an instant. `ERROR`,
//! `WARN` and `INFO` are level 1, `DEBUG` is 2 and `TRACE` is 3. These fields have a meaning:
//!
//! | Field | Meaning |
//! |---|---|
//! | `steptrace.step` | The span is a step with this id, from its creation until it closes |
//! | `steptrace.session` | The step's session |
//! | `steptrace.op_type` | The span is an activity of this op type |
//! | `steptrace.device` | The activity's device |
//! | `steptrace.name` | In place of the span's or the event's name |

mod callsite;
mod entries;
mod fields;
mod interest;
mod neighbour;
mod occupant;
mod polls;
mod recorder;
mod store;

use tracing_core::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

/// The layer. It records what `STEPTRACE` asks for, and has no effect on what other layers see.
///
/// Creating it reads the environment, as a first event does. So call
/// [`Builder::start`](crate::Builder::start) before it, if at all.
pub fn layer<S>() -> impl Layer<S> + Send + Sync + 'static
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    interest::start_following();
    neighbour::Neighbour::new()
}
