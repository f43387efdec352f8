//! The guards of spans: [`Span`] on one thread, and [`DetachedSpan`] for one that can end on any.

mod methods;

use std::fmt;
use std::marker::PhantomData;

use steptrace_format::writer::Need;

use crate::runtime::detached::Detached;
use crate::runtime::gate::{COMPILED_IN, cold};
use crate::runtime::route::Route;
use crate::runtime::{emit, process};
use crate::store::site::Site;
use crate::store::value::Args;

/// A span that ends when this guard drops. Guards may drop in any order. One that a panic drops
/// marks its span as failed.
///
/// It belongs to the thread that began it. For work that ends elsewhere, see [`Span::detach`].
/// The default is a guard of no span, as the macros return when recording is off.
#[must_use = "the span ends when this guard drops; bind it to a name such as `_span`"]
#[derive(Debug, Default)]
pub struct Span {
    /// 0 if nothing is recorded.
    token: u64,
    not_send: PhantomData<*const ()>,
}

impl Span {
    #[inline(always)]
    pub(crate) fn from_token(token: u64) -> Self {
        Self { token, not_send: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn into_token(self) -> u64 {
        std::mem::ManuallyDrop::new(self).token
    }

    /// Whether the span is being recorded, for skipping the preparation of its fields.
    #[inline(always)]
    pub fn is_recording(&self) -> bool {
        COMPILED_IN && self.token != 0
    }

    /// Takes the span off this thread, so that it can end on any. It is no longer the parent of
    /// this thread's later spans.
    ///
    /// ```
    /// let request = steptrace::region!("request").detach();
    /// std::thread::spawn(move || request.end()).join().unwrap();
    /// ```
    #[inline]
    pub fn detach(self) -> DetachedSpan {
        if self.is_recording() {
            DetachedSpan(Detached::from_token(self.into_token()))
        } else {
            DetachedSpan::default()
        }
    }

    #[inline(always)]
    pub(crate) fn amend(&self, args: impl Args) {
        emit::amend(self.token, args);
    }

    #[inline(always)]
    fn amend_in_line(&self, args: impl Args) {
        emit::amend_in_line(self.token, args);
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_recording() {
            // Without it, every guard would get a copy of the whole end.
            cold();
            emit::end(self.token);
        }
    }
}

/// A span that ends when this guard drops, on whichever thread that is.
///
/// The default is a guard of no span, as the macros return when recording is off.
#[must_use = "the span ends when this guard drops; bind it to a name such as `_span`"]
#[derive(Default)]
pub struct DetachedSpan(Option<Detached>);

impl DetachedSpan {
    /// Whether the span is being recorded, for skipping the preparation of its fields.
    #[inline(always)]
    pub fn is_recording(&self) -> bool {
        COMPILED_IN && self.0.is_some()
    }

    #[inline]
    pub(crate) fn amend(&self, args: impl Args) {
        args.with_slice(|args| self.0.iter().for_each(|open| open.amend(args, Need::Ordinary)));
    }

    fn amend_in_line(&self, args: impl Args) {
        self.amend(args);
    }
}

impl Drop for DetachedSpan {
    #[inline(always)]
    fn drop(&mut self) {
        if COMPILED_IN && let Some(open) = &self.0 {
            open.end();
        }
    }
}

impl fmt::Debug for DetachedSpan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("DetachedSpan").field("is_recording", &self.is_recording()).finish()
    }
}

/// Begins a span.
#[inline(always)]
pub fn begin(site: &Site, route: Route, args: impl Args) -> Span {
    Span::from_token(emit::begin(site, route, args))
}

/// Ends `previous` and begins a span, on one reading of the clock.
#[inline(always)]
pub fn begin_after(site: &Site, route: Route, args: impl Args, previous: Span) -> Span {
    Span::from_token(emit::begin_after(site, route, args, previous.into_token()))
}

/// Begins a detached span.
#[inline(always)]
pub fn begin_detached(site: &Site, route: Route, args: impl Args) -> DetachedSpan {
    begin(site, route, args).detach()
}

/// Records a span that has ended, whose times are among its `args`.
#[inline]
pub fn complete(site: &Site, route: Route, args: impl Args) {
    begin(site, route, args).end();
}

/// Begins this rank's part in a collective.
#[inline(always)]
pub fn begin_collective(site: &Site, route: Route, args: impl Args) -> DetachedSpan {
    let span = begin_detached(site, route, args);
    process::mark_took_part();
    span
}
