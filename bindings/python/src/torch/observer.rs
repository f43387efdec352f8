//! The object in which torch keeps a span from a callback's start to its end.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::libtorch::{Destructors, Observer, RecordFunction};
use crate::library::{self, steptrace_span as Span};

#[repr(C)]
struct Open {
    observer: Observer,
    span: Span,
    thread: usize,
}

/// Spans that torch ended on another thread than their own, which alone can end them. Only a range that was tied to a
/// future, or an op that a generator holds open, comes here.
static STRAYS: Mutex<Vec<(usize, Span)>> = Mutex::new(Vec::new());
static HAS_STRAYS: AtomicBool = AtomicBool::new(false);

#[inline]
fn this_thread() -> usize {
    thread_local!(static PLACE: Cell<u8> = const { Cell::new(0) });
    PLACE.with(|place| place.as_ptr().addr())
}

/// Ends those of this thread. It never waits, so a fork that copied the lock while it was held cannot hang here.
#[inline]
pub(super) fn end_strays() {
    if HAS_STRAYS.load(Relaxed)
        && let Ok(mut strays) = STRAYS.try_lock()
    {
        strays.extract_if(.., |(thread, _)| *thread == this_thread()).for_each(|(_, span)| library::end(span));
        HAS_STRAYS.store(!strays.is_empty(), Relaxed);
    }
}

/// Returns a span from a callback's start.
///
/// # Safety
///
/// `result` is that callback's first argument.
#[inline]
pub(super) unsafe fn hand_over(result: *mut *mut Observer, span: Span) -> *mut *mut Observer {
    unsafe extern "C" fn in_place(_: *mut Observer) {}
    unsafe extern "C" fn freeing(observer: *mut Observer) {
        // SAFETY: torch deletes the box below once.
        drop(unsafe { Box::from_raw(observer.cast::<Open>()) });
    }
    static DESTRUCTORS: Destructors = Destructors { in_place, freeing };
    let open = || Box::new(Open { observer: Observer { destructors: &DESTRUCTORS }, span, thread: this_thread() });
    // SAFETY: the caller's promise.
    unsafe { result.write(if span.id == 0 { std::ptr::null_mut() } else { Box::into_raw(open()).cast() }) };
    result
}

/// The end of a callback whose start calls [`hand_over`].
pub(super) unsafe extern "C" fn end(_: *const RecordFunction, observer: *mut Observer) {
    // SAFETY: torch passes what `hand_over` gave it, and deletes that later.
    let Some(open) = (unsafe { observer.cast::<Open>().as_ref() }) else { return };
    if open.thread == this_thread() {
        library::end(open.span);
    } else if let Ok(mut strays) = STRAYS.lock() {
        strays.push((open.thread, open.span));
        HAS_STRAYS.store(true, Relaxed);
    }
}
