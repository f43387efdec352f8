//! Futures that carry a step and a span across polls and threads.

use std::pin::Pin;
use std::task::{Context, Poll};

use steptrace_format::key;

use crate::api::span::{DetachedSpan, Span};
use crate::api::step::{DetachedStep, Step};
use crate::os::clock;
use crate::runtime::gate::COMPILED_IN;
use crate::runtime::thread::{self, StepContext};
use crate::store::value::Arg;

/// Records a future as one span, and keeps it in its step on whichever thread polls it.
///
/// ```
/// use steptrace::{FutureExt, region, step};
///
/// async fn serve(request: u64) {
///     let work = async {
///         fetch().in_span(region!("fetch", category: Input)).await;
///     };
///     work.in_step(step!(request)).await;
/// }
/// # async fn fetch() {}
/// ```
pub trait FutureExt: Future + Sized {
    /// Ends `span` when the future completes, and polls the future in the step that this thread is
    /// in now.
    ///
    /// The span also gets its busy time, which is the sum of the polls. It is marked as cancelled
    /// if the future is dropped early, and as failed if a poll panics.
    #[inline]
    fn in_span(self, span: impl Into<DetachedSpan>) -> Instrumented<Self> {
        Instrumented::new(self, StepContext::current(), Owned::Span(span.into()))
    }

    /// Polls the future in a step.
    ///
    /// Given a [`Step`] or a [`DetachedStep`], the future is that step, and ends it as
    /// [`in_span`](Self::in_span) ends a span. Given a [`StepContext`], it records nothing itself.
    #[inline]
    fn in_step(self, step: impl IntoStep) -> Instrumented<Self> {
        let (context, step) = step.into_step();
        Instrumented::new(self, context, Owned::Step(step))
    }
}

impl<F: Future> FutureExt for F {}

/// What [`FutureExt::in_step`] takes. No other crate can name it.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a step", label = "write `step!(id)` or a `StepContext`")]
pub trait IntoStep {
    /// The context, and the guard if there is one.
    fn into_step(self) -> (StepContext, DetachedStep);
}

impl IntoStep for StepContext {
    #[inline]
    fn into_step(self) -> (StepContext, DetachedStep) {
        (self, DetachedStep::default())
    }
}

impl IntoStep for DetachedStep {
    #[inline]
    fn into_step(self) -> (StepContext, DetachedStep) {
        (self.context(), self)
    }
}

impl IntoStep for Step {
    #[inline]
    fn into_step(self) -> (StepContext, DetachedStep) {
        self.detach().into_step()
    }
}

impl From<Span> for DetachedSpan {
    #[inline]
    fn from(span: Span) -> Self {
        span.detach()
    }
}

pin_project_lite::pin_project! {
    /// A future with a step and a span. See [`FutureExt`].
    #[must_use = "futures do nothing unless they are awaited or polled"]
    #[derive(Debug)]
    pub struct Instrumented<F> {
        // Declared first, so that it is dropped inside its step and its span.
        #[pin]
        future: F,
        task: Task,
    }

    impl<F> PinnedDrop for Instrumented<F> {
        fn drop(this: Pin<&mut Self>) {
            if COMPILED_IN && this.task.is_active {
                this.project().task.enter_step();
            }
        }
    }
}

#[derive(Debug)]
enum Owned {
    Span(DetachedSpan),
    Step(DetachedStep),
}

impl Owned {
    #[inline(always)]
    fn span(&self) -> &DetachedSpan {
        match self {
            Self::Span(span) => span,
            Self::Step(step) => step,
        }
    }
}

#[derive(Debug)]
struct Task {
    /// False if there is neither a step nor a span, or once the future has finished.
    is_active: bool,
    was_polled: bool,
    step: StepContext,
    /// For leaving the step. 0 while the thread has not been put in it.
    ticket: u64,
    busy_ticks: u64,
    owned: Owned,
}

impl Task {
    #[inline(always)]
    fn enter_step(&mut self) {
        if self.step != StepContext::NONE {
            self.ticket =
                thread::with_state(|state| if state.step() == self.step { 0 } else { state.enter(self.step) })
                    .unwrap_or(0);
        }
    }

    #[inline(always)]
    fn leave_step(&mut self) {
        if self.ticket != 0 {
            thread::with_state(|state| state.leave(std::mem::take(&mut self.ticket)));
        }
    }

    #[inline(always)]
    fn read_clock(&self) -> u64 {
        if self.owned.span().is_recording() { clock::now() } else { 0 }
    }

    #[inline]
    fn begin_poll(&mut self) -> u64 {
        if !std::mem::replace(&mut self.was_polled, true) {
            // The future's events must not be timed before it was handed over.
            clock::fence();
        }
        let started = self.read_clock();
        self.enter_step();
        started
    }

    #[inline]
    fn end_poll(&mut self, started: u64) {
        self.leave_step();
        self.busy_ticks = self.busy_ticks.saturating_add(self.read_clock().saturating_sub(started));
    }

    #[inline(never)]
    fn finish(&mut self, outcome: Option<Arg<'_>>) {
        self.is_active = false;
        let owned = std::mem::replace(&mut self.owned, Owned::Span(DetachedSpan::default()));
        if owned.span().is_recording() {
            let busy = Arg::uint(key::BUSY, clock::ticks_to_ns(self.busy_ticks));
            match outcome {
                Some(outcome) => owned.span().amend(&[busy, outcome]),
                None => owned.span().amend(&[busy]),
            }
        }
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        if COMPILED_IN && self.is_active {
            self.leave_step();
            self.finish(Some(Arg::new(key::CANCELLED, &true)));
        }
    }
}

/// Ends a poll that panics. One that returns forgets it.
struct OnPanic<'a> {
    task: &'a mut Task,
    started: u64,
}

impl Drop for OnPanic<'_> {
    #[cold]
    fn drop(&mut self) {
        self.task.end_poll(self.started);
        self.task.finish(None);
    }
}

impl<F> Instrumented<F> {
    #[inline]
    fn new(future: F, step: StepContext, owned: Owned) -> Self {
        let is_active = step != StepContext::NONE || owned.span().is_recording();
        Self { future, task: Task { is_active, was_polled: false, step, ticket: 0, busy_ticks: 0, owned } }
    }
}

impl<F: Future> Future for Instrumented<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let (future, task) = (this.future, this.task);
        if !COMPILED_IN || !task.is_active {
            return future.poll(context);
        }
        let started = task.begin_poll();
        let on_panic = OnPanic { task, started };
        let poll = future.poll(context);
        std::mem::forget(on_panic);
        task.end_poll(started);
        if poll.is_ready() {
            task.finish(None);
        }
        poll
    }
}
