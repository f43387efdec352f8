//! The guards of steps.
//!
//! A step is a span, and a [`StepContext`] that gives the step's id to the events of each thread that is in it.

use std::ops::Deref;

use steptrace_format::{Category, MAX_LEVEL, key};

use crate::api::span::{self, DetachedSpan, Span};
use crate::os;
use crate::runtime::gate::{Gate, Lease};
use crate::runtime::left_out::LeftOut;
use crate::runtime::process::PROCESS;
use crate::runtime::registry;
use crate::runtime::route::Route;
use crate::runtime::slow_steps::TimedStep;
use crate::runtime::thread::{Entered, StepContext};
use crate::store::site::Site;
use crate::store::value::{Arg, Args, Value};

/// A step, which this thread is in until the guard drops. It has the methods of its [`Span`].
#[must_use = "the step ends when this guard drops; bind it to a name such as `_step`"]
#[derive(Debug, Default)]
pub struct Step {
    span: Span,
    entered: Entered,
    lease: Option<Lease>,
    watch: Watch,
    context: StepContext,
}

/// What follows a step besides its span.
#[derive(Debug, Default)]
enum Watch {
    #[default]
    Nothing,
    Timed(TimedStep),
    LeftOut(LeftOut),
}

impl Watch {
    #[inline]
    fn fail(&self, reason: &str) {
        if let Self::Timed(timed) = self {
            timed.fail(reason);
        }
    }

    fn hear_of(&self, key: u32) {
        match (self, key) {
            (Self::Timed(timed), key::PANICKED) => timed.mark_panicked(),
            (Self::Timed(timed), key::DISCARDED) => timed.discard(),
            (Self::LeftOut(left_out), key::PANICKED) => left_out.mark_panicked(),
            _ => {}
        }
    }
}

/// A reader has to know this before it meets the step's events, so it is no attribute of the step's span.
fn note_discarded(step: StepContext) {
    if step.id().is_some() && !step.is_left_out() {
        registry::note(os::monotonic_ns(), Arg::uint(key::DISCARDED, step.state().serial));
    }
}

/// Enters a new step, and says who wants its span. The macro evaluates the fields only then.
#[inline(never)]
pub fn enter_step(id: u64, session: Option<Value<'_>>, level: Option<u8>) -> (Step, Route) {
    let lease = level.and_then(|level| Lease::new(level.min(MAX_LEVEL)));
    Step::enter(StepContext::begin(id, session, level, 0), lease)
}

/// Begins the span of a step that has just been entered.
#[inline(never)]
pub fn record_step(step: &mut Step, site: &Site, route: Route, args: impl Args) {
    if route.is_on() {
        step.span = args.with_slice(|args| span::begin(site, route, args));
        step.watch();
    }
}

/// Begins a step whose fields are at hand.
pub fn begin_step(site: &Site, id: u64, session: Option<Value<'_>>, level: Option<u8>, args: impl Args) -> Step {
    let (mut step, route) = enter_step(id, session, level);
    record_step(&mut step, site, route, args);
    step
}

impl Step {
    fn enter(context: StepContext, lease: Option<Lease>) -> (Self, Route) {
        let mut step = Self { span: Span::default(), entered: context.enter(), lease, watch: Watch::Nothing, context };
        let route = Route::new(Gate::load(Category::Step), Category::Step, 1);
        if !route.is_on() {
            step.watch();
        }
        (step, route)
    }

    /// This comes after the step's span has begun, so that no capture of the step lacks it.
    fn watch(&mut self) {
        // A step that is left out has nothing to save.
        let watch = if self.context.is_left_out() {
            LeftOut::begin(self.context.state()).map(Watch::LeftOut)
        } else {
            PROCESS.reset.step_timer.get().and_then(|timer| timer.begin(self.context.state())).map(Watch::Timed)
        };
        if let Some(watch) = watch {
            self.watch = watch;
        }
    }

    pub(crate) fn begin(site: &Site, context: StepContext, lease: Option<Lease>, args: &[Arg<'_>]) -> Self {
        let (mut step, route) = Self::enter(context, lease);
        record_step(&mut step, site, route, args);
        step
    }

    /// The context that puts other threads in this step.
    #[inline]
    pub fn context(&self) -> StepContext {
        self.context
    }

    /// Takes this thread out of the step, which goes on until the new guard drops on any thread.
    #[inline]
    pub fn detach(self) -> DetachedStep {
        let span = self.span.detach();
        drop(self.entered);
        if let Watch::LeftOut(left_out) = &self.watch {
            left_out.detach();
        }
        DetachedStep { span, _lease: self.lease, watch: self.watch, context: self.context }
    }

    /// Marks the step as failed, which also has `STEPTRACE_SLOW_STEP` save it.
    #[inline]
    pub fn fail(&self, reason: &str) {
        self.span.fail(reason);
        self.watch.fail(reason);
    }

    /// Adds any attribute, for another language.
    #[doc(hidden)]
    pub fn attribute(&self, key: u32, value: Value<'_>) {
        if key == key::DISCARDED {
            note_discarded(self.context);
        } else {
            self.span.attribute(key, value);
        }
        self.watch.hear_of(key);
    }

    /// Ends the step now, as dropping the guard does.
    #[inline]
    pub fn end(self) {}
}

impl Deref for Step {
    type Target = Span;

    fn deref(&self) -> &Span {
        &self.span
    }
}

/// A step that no thread is in, but through its context. It has the methods of its [`DetachedSpan`].
#[must_use = "the step ends when this guard drops; bind it to a name such as `_step`"]
#[derive(Debug, Default)]
pub struct DetachedStep {
    span: DetachedSpan,
    _lease: Option<Lease>,
    watch: Watch,
    context: StepContext,
}

impl DetachedStep {
    /// The context that puts threads in this step.
    #[inline]
    pub fn context(&self) -> StepContext {
        self.context
    }

    /// Marks the step as failed, which also has `STEPTRACE_SLOW_STEP` save it.
    #[inline]
    pub fn fail(&self, reason: &str) {
        self.span.fail(reason);
        self.watch.fail(reason);
    }

    /// Adds any attribute, for another language.
    #[doc(hidden)]
    pub fn attribute(&self, key: u32, value: Value<'_>) {
        if key == key::DISCARDED {
            note_discarded(self.context);
        } else {
            self.span.attribute(key, value);
        }
        self.watch.hear_of(key);
    }

    /// Ends the step now, as dropping the guard does.
    #[inline]
    pub fn end(self) {}
}

impl Deref for DetachedStep {
    type Target = DetachedSpan;

    fn deref(&self) -> &DetachedSpan {
        &self.span
    }
}

/// What the `step:` option takes.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a step", label = "write a `StepContext` or a `u64` step id")]
pub trait AsStep {
    /// The context to record the event in.
    fn as_step(&self) -> StepContext;
}

impl AsStep for StepContext {
    fn as_step(&self) -> StepContext {
        *self
    }
}

impl AsStep for u64 {
    fn as_step(&self) -> StepContext {
        StepContext::of_id(*self)
    }
}

impl<T: AsStep> AsStep for &T {
    fn as_step(&self) -> StepContext {
        T::as_step(self)
    }
}

/// The step of device work.
#[derive(Debug)]
pub struct AnyStep;

impl AsStep for AnyStep {
    fn as_step(&self) -> StepContext {
        StepContext::of_device_work()
    }
}
