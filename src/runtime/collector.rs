//! Custom collectors, the views that they get, and the delivery of events to them.
//!
//! The **registry** says who wants which events. A span's **recipients** are the collectors that saw it begin.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use steptrace_format::{Category, EventKind, key};

use crate::os;
use crate::store::names;
use crate::store::settings::Filter;
use crate::store::site::Site;
use crate::store::value::{Arg, AsValue, Value};

/// Gets events as they happen, on the thread that records them. See [`register`](crate::register).
///
/// A span is amended and ended in exactly the collectors that saw it begin. Events recorded from
/// inside a callback go to the rings but to no collector. A collector that panics is not called again.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering};
/// use steptrace::{Category, Collector, Event, Filter};
///
/// static OPS: AtomicU64 = AtomicU64::new(0);
///
/// struct CountOps;
///
/// impl Collector for CountOps {
///     fn begin(&self, _: &Event<'_>) {
///         OPS.fetch_add(1, Ordering::Relaxed);
///     }
/// }
///
/// let registration = steptrace::register(CountOps, Filter::OFF.with(Category::Compute, 1));
/// steptrace::activity!("dense", "MatMul").end();
/// registration.remove();
/// # #[cfg(not(feature = "off"))]
/// assert_eq!(OPS.load(Ordering::Relaxed), 1);
/// ```
pub trait Collector: Send + Sync + 'static {
    /// A span begins.
    fn begin(&self, _event: &Event<'_>) {}
    /// A span gets more fields or facts.
    fn amend(&self, _update: &Update<'_>) {}
    /// A span ends. A detached span can end on another thread than it began on.
    fn end(&self, _update: &Update<'_>) {}
    /// An event without duration: an instant, a counter's sample, a send.
    fn point(&self, _event: &Event<'_>) {}
}

impl<C: Collector + ?Sized> Collector for Arc<C> {
    fn begin(&self, event: &Event<'_>) {
        (**self).begin(event);
    }
    fn amend(&self, update: &Update<'_>) {
        (**self).amend(update);
    }
    fn end(&self, update: &Update<'_>) {
        (**self).end(update);
    }
    fn point(&self, event: &Event<'_>) {
        (**self).point(event);
    }
}

/// Pairs a span's callbacks. It is unique in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanId(pub(crate) u64);

fn fields<'a>(site: Option<&'a Site>, args: &'a [Arg<'a>]) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    args.iter().filter(|arg| !arg.value.is_absent()).filter_map(move |arg| {
        let name = match arg.key {
            ..key::SITE_FIELD => return None,
            key::UNNAMED_FIELD => "?",
            key::NAMED_FIELD.. => names::text_of(arg.key - key::NAMED_FIELD),
            _ => site?.field_name((arg.key - key::SITE_FIELD) as usize)?,
        };
        Some((name, arg.value))
    })
}

fn option<'a>(args: &[Arg<'a>], name: &str) -> Option<Value<'a>> {
    args.iter().find(|arg| key::name(arg.key) == Some(name) && !arg.value.is_absent()).map(|arg| arg.value)
}

fn options<'a>(args: &'a [Arg<'a>]) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    args.iter().filter(|arg| !arg.value.is_absent()).filter_map(|arg| Some((key::name(arg.key)?, arg.value)))
}

pub(crate) fn name_of<'a>(site: &'a Site, args: &[Arg<'a>]) -> &'a str {
    let dynamic = || args.iter().find(|arg| arg.key == key::NAME)?.value.as_str();
    site.name.or_else(dynamic).unwrap_or("")
}

/// The begin of a span, or a point.
pub struct Event<'a> {
    site: &'a Site,
    args: &'a [Arg<'a>],
    recipients: &'a Recipients,
    step: Option<u64>,
}

// A collector can only read an event, so a panic leaves nothing in it half changed.
impl std::panic::UnwindSafe for Event<'_> {}
impl std::panic::RefUnwindSafe for Event<'_> {}

impl std::fmt::Debug for Event<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Event").field("site", self.site).field("args", &self.args).finish_non_exhaustive()
    }
}

impl<'a> Event<'a> {
    /// The id that the span's later callbacks carry.
    pub fn span_id(&self) -> SpanId {
        self.recipients.id
    }

    /// Which macro recorded the event.
    pub fn kind(&self) -> EventKind {
        self.site.kind
    }

    /// The event's name.
    pub fn name(&self) -> &'a str {
        name_of(self.site, self.args)
    }

    /// An activity's op type.
    pub fn op_type(&self) -> Option<&'a str> {
        self.site.op_type.or_else(|| option(self.args, "op_type")?.as_str())
    }

    /// The event's category.
    pub fn category(&self) -> Category {
        self.recipients.category
    }

    /// The event's level.
    pub fn level(&self) -> u8 {
        self.recipients.level
    }

    /// The id of the step that the event is in.
    pub fn step_id(&self) -> Option<u64> {
        self.step
    }

    /// An option by its name in the macro, such as `bytes` or `device`. A counter's is `value`.
    pub fn option(&self, name: &str) -> Option<Value<'a>> {
        option(self.args, name)
            .or_else(|| self.site.device.as_ref().filter(|_| name == "device").map(AsValue::as_value))
    }

    /// All that [`Self::option`] finds.
    #[doc(hidden)]
    pub fn options(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        options(self.args).chain(self.site.device.as_ref().map(|device| ("device", device.as_value())))
    }

    /// The caller's fields.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        fields(Some(self.site), self.args)
    }
}

/// What happens to a span after its begin.
#[derive(Debug)]
pub struct Update<'a> {
    args: &'a [Arg<'a>],
    id: SpanId,
}

impl<'a> Update<'a> {
    /// The id that the span began with.
    pub fn span_id(&self) -> SpanId {
        self.id
    }

    /// A fact that a method of the guard gave, such as `bytes`, `failed` or `shape`. A span that
    /// ends during a panic first gets `panicked`, or `cleanup` if it also began during it.
    pub fn option(&self, name: &str) -> Option<Value<'a>> {
        option(self.args, name)
    }

    /// All that [`Self::option`] finds.
    #[doc(hidden)]
    pub fn options(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        options(self.args)
    }

    /// The fields that were added.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        fields(None, self.args)
    }
}

/// A custom collector and what it wants.
pub(crate) struct Registered {
    pub(crate) collector: Box<dyn Collector>,
    pub(crate) filter: Filter,
    pub(crate) panicked: AtomicBool,
}

/// One version of the registry.
#[derive(Clone, Default)]
pub(crate) struct Registry {
    /// What the ring recorder wants, if it has started. It is called directly.
    pub(crate) recorder: Filter,
    /// The id of the recording that this filter belongs to.
    pub(crate) recording: u64,
    pub(crate) custom: Vec<Arc<Registered>>,
}

thread_local!(static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is inside a collector, whose own events go to none.
pub(crate) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

/// The collectors that want an event: those of `registry` whose filters let it through.
#[derive(Clone)]
pub(crate) struct Recipients {
    pub(crate) registry: Arc<Registry>,
    pub(crate) category: Category,
    pub(crate) level: u8,
    pub(crate) id: SpanId,
}

impl Recipients {
    /// Delivers a begin or a point.
    pub(crate) fn announce(&self, site: &Site, args: &[Arg<'_>], step: Option<u64>, is_span: bool) {
        let event = Event { site, args, recipients: self, step };
        self.each(|collector| if is_span { collector.begin(&event) } else { collector.point(&event) });
    }

    pub(crate) fn amend(&self, args: &[Arg<'_>]) {
        self.each(|collector| collector.amend(&Update { args, id: self.id }));
    }

    pub(crate) fn end(&self) {
        self.each(|collector| collector.end(&Update { args: &[], id: self.id }));
    }

    fn each(&self, call: impl Fn(&dyn Collector)) {
        let _host = os::Undisturbed::new();
        let was_in_callback = IS_IN_CALLBACK.replace(true);
        for entry in &self.registry.custom {
            if self.level <= entry.filter.level_of(self.category)
                && !entry.panicked.load(Relaxed)
                && let Err(payload) = catch_unwind(AssertUnwindSafe(|| call(&*entry.collector)))
            {
                // Dropping the payload could panic too.
                std::mem::forget(payload);
                if !entry.panicked.swap(true, Relaxed) {
                    os::warn(format_args!("a collector panicked, and gets no more events"));
                }
            }
        }
        IS_IN_CALLBACK.set(was_in_callback);
    }
}
