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
mod occupant;
mod recorder;
mod store;

use std::any::TypeId;

pub(crate) use interest::follow_gate;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use self::interest::Wanted;
use self::recorder::Recorder;

/// The layer. It records what `STEPTRACE` asks for, and has no effect on what other layers see.
///
/// Creating it reads the environment, as a first event does. So call
/// [`Builder::start`](crate::Builder::start) before it, if at all.
pub fn layer<S>() -> impl Layer<S> + Send + Sync + 'static
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    interest::start_following();
    Direct(Recorder::default().with_filter(Wanted))
}

/// Takes entries, exits and closes straight to the recorder, which knows its own spans. `Filtered`
/// would first look each one up in the registry, and that costs more than recording it.
struct Direct<S>(Filtered<Recorder, Wanted, S>);

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for Direct<S> {
    fn on_layer(&mut self, subscriber: &mut S) {
        self.0.on_layer(subscriber);
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.0.register_callsite(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.0.max_level_hint()
    }

    fn enabled(&self, metadata: &Metadata<'_>, context: Context<'_, S>) -> bool {
        self.0.enabled(metadata, context)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.0.on_new_span(attributes, id, context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        self.0.on_record(id, values, context);
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, context: Context<'_, S>) {
        self.0.on_follows_from(id, cause, context);
    }

    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        self.0.event_enabled(event, context)
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.0.on_event(event, context);
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        self.0.inner().on_enter(id, context);
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        self.0.inner().on_exit(id, context);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        self.0.inner().on_close(id, context);
    }

    /// This is how the subscriber learns that the filter is for this layer alone.
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: the result points into `self`, and is of the type that `Filtered` vouches for.
        unsafe { self.0.downcast_raw(id) }
    }
}
