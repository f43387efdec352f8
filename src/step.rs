//! Steps, and the contexts that carry them across threads.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::layout::StepState;
use steptrace_format::{Category, MAX_LEVEL};

use crate::gate::{COMPILED_IN, Gate, Lease, Policy, Route};
use crate::left_out::LeftOut;
use crate::site::Site;
use crate::value::{Arg, Args, Value, name_id};
use crate::watch::Watched;
use crate::{DetachedSpan, Span, capture, clock, emit, lifecycle, thread};

/// Puts other threads, or later work, in a step. The default is no step.
///
/// ```
/// let step = steptrace::step!(7);
/// let context = step.context();
/// std::thread::spawn(move || {
///     let _in_step = context.enter();
///     let _op = steptrace::activity!("dense", "MatMul");
/// });
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StepContext {
    id: u64,
    serial: u64,
    session: u32,
    /// One more than the step's own level, or 0 if it has none.
    level: u8,
    /// The level at which it also goes to anonymous memory.
    captured: u8,
}

impl StepContext {
    pub(crate) const NONE: Self = Self { id: 0, serial: 0, session: 0, level: 0, captured: 0 };

    /// A new step. `level` is the caller's choice for it; without one, sampling decides.
    pub(crate) fn begin(id: u64, session: Option<Value<'_>>, level: Option<u8>, captured: u8) -> Self {
        static STEPS: AtomicU64 = AtomicU64::new(1);
        lifecycle::recording().inspect(|recording| recording.mark_took_part());
        Self {
            serial: STEPS.fetch_add(1, Relaxed),
            session: session.and_then(name_id).unwrap_or(0),
            captured,
            ..Self::by_id(id, level)
        }
    }

    fn by_id(id: u64, level: Option<u8>) -> Self {
        let sampled = || lifecycle::recording().is_none_or(|recording| recording.settings().sampling.records(id));
        let level = level.map_or_else(|| u8::from(!sampled()), |level| level.min(MAX_LEVEL) + 1);
        Self { id, serial: StepState::BY_ID, level, ..Self::NONE }
    }

    /// The step that this thread is in.
    #[inline]
    pub fn current() -> Self {
        if Gate::load(Category::Step).is_open(1) {
            thread::with_state(|state| state.step()).unwrap_or_default()
        } else {
            Self::NONE
        }
    }

    /// The step's id, or `None` for no step, which is also what a step gives when recording is off.
    #[inline]
    pub fn id(&self) -> Option<u64> {
        (self.serial != 0).then_some(self.id)
    }

    /// Puts this thread in the step until the guard drops. Entering no step changes nothing.
    #[inline]
    pub fn enter(&self) -> Entered {
        #[inline(never)]
        fn enter(context: &StepContext) -> u64 {
            // The step's events must not be timed before the context was handed over.
            clock::fence();
            thread::with_state(|state| state.enter(*context)).unwrap_or(0)
        }
        let ticket =
            if COMPILED_IN && (self.serial != 0 || self.level != 0 || self.captured != 0) { enter(self) } else { 0 };
        Entered { ticket, not_send: PhantomData }
    }

    #[inline]
    pub(crate) fn state(&self) -> StepState {
        StepState { id: self.id, serial: self.serial, session: self.session, level: self.level.into() }
    }

    #[cfg(feature = "tracing")]
    #[inline]
    pub(crate) fn to_words(self) -> [u64; 3] {
        [self.id, self.serial, u64::from(self.session) << 32 | u64::from(self.level) << 8 | u64::from(self.captured)]
    }

    #[cfg(feature = "tracing")]
    #[inline]
    pub(crate) fn from_words([id, serial, rest]: [u64; 3]) -> Self {
        Self { id, serial, session: (rest >> 32) as u32, level: (rest >> 8) as u8, captured: rest as u8 }
    }

    #[inline]
    pub(crate) fn policy(&self) -> Policy {
        Policy::new(self.level.checked_sub(1), self.captured)
    }
}

/// Keeps a thread in a step. Guards may drop in any order: the thread is in the latest step that it
/// has not left.
#[must_use = "the thread leaves the step when this guard drops; bind it to a name such as `_in_step`"]
#[derive(Debug, Default)]
pub struct Entered {
    /// 0 if nothing was entered.
    ticket: u64,
    not_send: PhantomData<*const ()>,
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn leave(ticket: u64) {
            thread::with_state(|state| state.leave(ticket));
        }
        if COMPILED_IN && self.ticket != 0 {
            leave(self.ticket);
        }
    }
}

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
    Timed(Watched),
    LeftOut(LeftOut),
}

impl Watch {
    #[inline]
    fn fail(&self, reason: &str) {
        if let Self::Timed(watched) = self {
            watched.fail(reason);
        }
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
        step.span = args.with_slice(|args| emit::begin(site, route, args));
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
        let route = Gate::load(Category::Step).route(Category::Step, 1);
        if !route.is_on() {
            step.watch();
        }
        (step, route)
    }

    /// This comes after the step's span has begun, so that no capture of the step lacks it.
    fn watch(&mut self) {
        // A step that is left out has nothing to save.
        let watch = match self.context.level {
            1 => LeftOut::begin(self.context.state()).map(Watch::LeftOut),
            _ => Watched::begin(&self.context).map(Watch::Timed),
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
        match StepContext::current() {
            current if current.id() == Some(*self) => current,
            // Any traced step might be the one that is meant.
            _ => StepContext { captured: capture::running_level(), ..StepContext::by_id(*self, None) },
        }
    }
}

impl<T: AsStep> AsStep for &T {
    fn as_step(&self) -> StepContext {
        T::as_step(self)
    }
}

/// The step of device work, which is only known once it has been joined to its launch.
#[derive(Debug)]
pub struct AnyStep;

impl AsStep for AnyStep {
    fn as_step(&self) -> StepContext {
        let current = StepContext::current();
        let captured = capture::running_level().max(current.captured);
        match current.level {
            // The thread's own step is not sampled, but the one that launched the work may be.
            1 => StepContext { captured, level: 2, ..StepContext::NONE },
            _ => StepContext { captured, ..current },
        }
    }
}
