//! From the caller's `steptrace_span` back to a guard, with the checks that Rust's types would have made.
//!
//! A span on its thread is a [`Claim`], which that thread's ring checks. Steps and detached spans are in a table.

use steptrace::__private::foreign::{self, Claim};
use steptrace::{DetachedSpan, DetachedStep, Span, Step};

use crate::abi::steptrace_span;
use crate::guarded;
use crate::table::Table;

/// Set in the `owner` of a span that is in the table. The rest is its thread's number, or 0 if it is detached.
const IN_TABLE: u64 = 1 << 63;

pub(crate) enum Held {
    Step(Step),
    DetachedStep(DetachedStep),
    DetachedSpan(DetachedSpan),
}

// SAFETY: only a `Step` must stay on its thread, and `place_of` lets no other thread reach one.
unsafe impl Send for Held {}
// SAFETY: as above.
unsafe impl Sync for Held {}

pub(crate) static HELD: Table<Held, 1024> = Table::new();

pub(crate) enum Place {
    Nowhere,
    Thread(Claim),
    Table(u64),
}

#[inline(always)]
pub(crate) fn on_thread(claim: Claim) -> steptrace_span {
    steptrace_span { id: claim.id, owner: claim.thread }
}

/// For a hot path, which declines that of a span in the table as it does another thread's.
#[inline(always)]
pub(crate) fn claim(span: steptrace_span) -> Claim {
    Claim { id: span.id, thread: span.owner }
}

pub(crate) fn hold(held: Held) -> steptrace_span {
    let thread = if matches!(held, Held::Step(_)) { foreign::thread_number() } else { 0 };
    HELD.insert(held).map_or_else(steptrace_span::default, |id| steptrace_span { id, owner: IN_TABLE | thread })
}

pub(crate) fn detached(span: Span) -> steptrace_span {
    Some(span.detach()).filter(DetachedSpan::is_recording).map(Held::DetachedSpan).map(hold).unwrap_or_default()
}

#[inline]
pub(crate) fn place_of(span: steptrace_span) -> Place {
    let claim = Claim { id: span.id, thread: span.owner & !IN_TABLE };
    if span.id == 0 || span.owner == 0 {
        Place::Nowhere
    } else if claim.thread != 0 && !claim.is_on_its_thread() {
        foreign::warn(format_args!("ignoring a span or a step on another thread than its own; detach it first"));
        Place::Nowhere
    } else if span.owner & IN_TABLE == 0 {
        Place::Thread(claim)
    } else {
        Place::Table(span.id)
    }
}

/// Evaluates `$work` with `$guard` as a reference to the span's guard, of whichever type, or else gives the default.
macro_rules! with_guard {
    ($span:expr, |$guard:ident| $work:expr) => {{
        use $crate::spans::{HELD, Held, Place};
        let result = match $crate::spans::place_of($span) {
            Place::Nowhere => None,
            Place::Thread(claim) => claim.span().map(std::mem::ManuallyDrop::new).map(|$guard| $work),
            Place::Table(id) => HELD.with(id, |held| match held {
                Held::Step($guard) => $work,
                Held::DetachedStep($guard) => $work,
                Held::DetachedSpan($guard) => $work,
            }),
        };
        result.unwrap_or_default()
    }};
}

pub(crate) use with_guard;

/// The guard of a span on this thread. Any other span is ended.
pub(crate) fn take_or_end(span: steptrace_span) -> Span {
    match place_of(span) {
        Place::Nowhere => {}
        Place::Thread(claim) => return claim.span().unwrap_or_default(),
        Place::Table(id) => HELD.close(id),
    }
    Span::default()
}

#[inline(never)]
pub(crate) extern "C" fn end_any(span: steptrace_span) {
    guarded(|| take_or_end(span).end());
}

/// Ends a span or a step. They may end in any order.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_end(span: steptrace_span) {
    if claim(span).try_end().is_none() {
        end_any(span);
    }
}

/// Takes a span or a step off this thread, and returns what names it from now on, on any thread.
///
/// A span is then no longer the parent of this thread's later spans, and the thread has left a step.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_detach(span: steptrace_span) -> steptrace_span {
    detach(span)
}

pub(crate) fn detach(span: steptrace_span) -> steptrace_span {
    guarded(|| match place_of(span) {
        Place::Nowhere => span,
        Place::Thread(claim) => claim.span().map_or(span, detached),
        Place::Table(_) if span.owner == IN_TABLE => span,
        Place::Table(id) => match HELD.take(id) {
            Some(Held::Step(step)) => hold(Held::DetachedStep(step.detach())),
            other => other.map_or(span, hold),
        },
    })
}

/// Whether the span is open and being recorded. A step that sampling leaves out is not, and still has to end.
#[unsafe(no_mangle)]
pub extern "C" fn steptrace_is_recording(span: steptrace_span) -> bool {
    guarded(|| with_guard!(span, |guard| guard.is_recording()))
}
