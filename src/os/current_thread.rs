//! The standard library's handle of this thread, at any moment of the thread's life.

use std::thread::{self, Thread};

/// This thread, unless it has no name or the standard library has already forgotten it.
///
/// `thread::current` panics in a thread's very last destructors, which can abort the program, and it
/// has no fallible form. A scope gets a nameless stand-in there instead, and shows it in its `Debug`.
pub(super) fn if_named() -> Option<Thread> {
    thread::scope(|scope| format!("{scope:?}").contains("name: Some(")).then(thread::current)
}
