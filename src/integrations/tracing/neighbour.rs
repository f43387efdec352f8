//! Keeps the layer from changing what the other layers of its subscriber see.
//!
//! When `tracing` *asks* whether something is enabled, each per-layer filter leaves its *verdict* in a
//! thread-local bit, for the span or event that follows. If none follows, as after `enabled!`, the
//! verdicts fall on the next one that comes unasked (tokio-rs/tracing#2519). This layer turns on
//! calls that would otherwise never be asked about, so it has to see to three things:
//!
//! - Nothing comes unasked: it never tells `tracing` that it always wants a call site.
//! - If a field's expression or its formatting uses `tracing` in between, it asks again.
//! - It goes by no verdict itself, and decides when the span or event is there.

use std::any::TypeId;
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing_core::callsite::Identifier;
use tracing_core::dispatcher::WeakDispatch;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Filter, Identity};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use super::callsite::is_log_record;
use super::interest::{finest_filter, is_wanted};
use super::recorder::Recorder;

thread_local! {
    /// The call site that this thread's verdicts are for, until its span or event has come.
    static ASKED: Cell<Option<Identifier>> = const { Cell::new(None) };
}

#[inline]
fn has_verdicts_for(metadata: &Metadata<'_>) -> bool {
    let asked = ASKED.take();
    let is_same = asked == Some(metadata.callsite());
    ASKED.set(asked);
    is_same
}

/// The layer's filter, which has a say in the cache of call sites.
///
/// Its verdict on an event is always no, as a tripwire: a global filter that refuses a call in between
/// wipes all verdicts, and can do so before this layer hears of that call.
struct Wanted;

impl<S> Filter<S> for Wanted {
    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_wanted(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        false
    }

    /// This is called only if the verdict is gone.
    fn event_enabled(&self, _: &Event<'_>, _: &Context<'_, S>) -> bool {
        ASKED.set(None);
        true
    }
}

/// A `log` record has its arguments before it is asked about. It cannot be asked about again, since
/// its event's metadata lacks its target.
#[inline]
fn is_macro_event(metadata: &Metadata<'_>) -> bool {
    metadata.is_event() && !is_log_record(metadata)
}

/// The recorder, as one layer among others.
pub(super) struct Neighbour<S> {
    recorder: Recorder,
    /// Having a filter is how a layer declines a call site for itself alone. The recorder is not inside,
    /// where each span would be looked up in the registry, which costs more than recording it.
    filtered: Filtered<Identity, Wanted, S>,
    subscriber: OnceLock<WeakDispatch>,
    is_layered: bool,
    /// Whether `and_then` has joined it to another layer.
    is_joined: AtomicBool,
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Neighbour<S> {
    pub(super) fn new() -> Self {
        Self {
            recorder: Recorder::default(),
            filtered: Filtered::new(Identity::new(), Wanted),
            subscriber: OnceLock::new(),
            is_layered: false,
            is_joined: AtomicBool::new(false),
        }
    }

    #[cold]
    fn ask_again(&self, metadata: &Metadata<'_>) {
        if let Some(subscriber) = self.subscriber.get().and_then(WeakDispatch::upgrade) {
            subscriber.enabled(metadata);
        }
    }

    #[inline]
    fn restore_verdicts(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.filtered.event_enabled(event, context);
        if !has_verdicts_for(event.metadata()) {
            self.ask_again(event.metadata());
        }
    }
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for Neighbour<S> {
    fn on_layer(&mut self, subscriber: &mut S) {
        self.is_layered = true;
        self.filtered.on_layer(subscriber);
    }

    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        let _ = self.subscriber.set(subscriber.downgrade());
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.filtered.register_callsite(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        // Of two layers that are joined right on the registry, only the second one's hint counts.
        let speaks_for_others = self.is_joined.load(Relaxed) && TypeId::of::<S>() == TypeId::of::<Registry>();
        (!speaks_for_others).then(finest_filter)
    }

    #[inline]
    fn enabled(&self, metadata: &Metadata<'_>, context: Context<'_, S>) -> bool {
        ASKED.set(Some(metadata.callsite()));
        if is_macro_event(metadata) {
            self.filtered.enabled(metadata, context);
        }
        true
    }

    #[inline]
    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        if is_macro_event(event.metadata()) {
            self.restore_verdicts(event, context);
        }
        true
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if is_wanted(event.metadata()) {
            self.recorder.on_event(event, context.clone());
        }
        if is_macro_event(event.metadata()) {
            self.restore_verdicts(event, context.clone());
            // This takes the tripwire away.
            self.filtered.on_event(event, context);
        }
        ASKED.set(None);
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let metadata = attributes.metadata();
        if is_wanted(metadata) {
            // The registry has already stored the verdicts, so later layers must get those, right or wrong.
            let had_verdicts = has_verdicts_for(metadata);
            self.recorder.on_new_span(attributes, id, context);
            if had_verdicts && !has_verdicts_for(metadata) {
                self.ask_again(metadata);
            }
        }
        ASKED.set(None);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        self.recorder.on_record(id, values, context);
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, context: Context<'_, S>) {
        self.recorder.on_follows_from(id, cause, context);
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        self.recorder.on_enter(id, context);
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        self.recorder.on_exit(id, context);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        self.recorder.on_close(id, context);
    }

    /// This is how the subscriber learns that the filter is for this layer alone.
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // Only `and_then` looks for that before the layer is in a subscriber.
        if !self.is_layered {
            self.is_joined.store(true, Relaxed);
        }
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        if id == TypeId::of::<Recorder>() {
            return Some(std::ptr::from_ref(&self.recorder).cast());
        }
        // SAFETY: the result points into `self`, and is of the type that `Filtered` vouches for.
        unsafe { self.filtered.downcast_raw(id) }
    }
}
