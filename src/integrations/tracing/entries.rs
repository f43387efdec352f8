//! The `tracing` spans that this thread has entered and not yet exited.

use std::cell::RefCell;

use crate::api::span::Span;
use crate::runtime::thread::InStep;

/// A layer's address and a span's id, since ids repeat across subscribers.
pub(super) type Key = (usize, u64);

struct Entry {
    key: Key,
    span: Span,
    _in_step: InStep,
}

thread_local! {
    static ENTRIES: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

/// `None` while the thread exits, and inside a collector that was called from here.
#[inline(always)]
fn with_entries<R>(work: impl FnOnce(&mut Vec<Entry>) -> Option<R>) -> Option<R> {
    ENTRIES.try_with(|entries| work(&mut *entries.try_borrow_mut().ok()?)).ok()?
}

#[inline(always)]
pub(super) fn push(key: Key, span: Span, in_step: InStep) {
    with_entries(|entries| {
        entries.push(Entry { key, span, _in_step: in_step });
        Some(())
    });
}

/// Ends the latest entry of a span.
#[inline(always)]
pub(super) fn pop(key: Key) {
    #[cold]
    fn remove(key: Key) -> Option<Entry> {
        with_entries(|entries| entries.iter().rposition(|entry| entry.key == key).map(|index| entries.remove(index)))
    }
    match with_entries(|entries| entries.pop_if(|entry| entry.key == key)) {
        Some(latest) => drop(latest),
        None => drop(remove(key)),
    }
}

/// Calls `then` with the latest entry of a span, if that is being recorded.
pub(super) fn with_latest<R>(key: Key, then: impl FnOnce(&Span) -> R) -> Option<R> {
    with_entries(|entries| {
        let latest = entries.iter().rfind(|entry| entry.key == key)?;
        latest.span.is_recording().then(|| then(&latest.span))
    })
}
