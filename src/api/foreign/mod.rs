//! What libsteptrace needs besides the public API, to serve languages that have no guards.
//!
//! There a span is plain data, which can be copied, kept for too long, or given to another thread. So it is a
//! [`Claim`], and is checked at each use. A site is made without allocating, since a signal handler can be the first
//! to reach it.

mod claim;
mod hot;
mod site;

use std::fmt;

pub use steptrace_format::attribute::Raw;
pub use steptrace_format::text::MAX_TEXT_BYTES;

pub use self::claim::Claim;
pub use self::hot::{Attributes, Fill, raw_name};
pub use self::site::{Description, Keep, LastingSite};
pub use crate::api::declared::{Declared, MOST_VALUES, Problem, usual_category};
use crate::os::{self, clock};
use crate::runtime::collector::SpanId;
pub use crate::runtime::gate::GateCopy;
pub use crate::runtime::lifecycle::{configured_filter, finish, mark_exited};
pub use crate::runtime::thread::{set_thread_pointer, thread_pointer};
use crate::runtime::{process, thread};
use crate::store::value::{Datum, Value};

/// A number that is not 0 and that no other thread of the process has had.
#[inline]
pub fn thread_number() -> u64 {
    thread::number()
}

/// The system's id for this thread.
pub fn os_thread_id() -> u32 {
    os::thread_id()
}

/// A value by its type.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Plain<'a> {
    None,
    Uint(u64),
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(&'a str),
    Ints(&'a [i64]),
    Uints(&'a [u64]),
}

impl<'a> From<Value<'a>> for Plain<'a> {
    /// Lists of other integers, which no other language gives, are left out.
    fn from(value: Value<'a>) -> Self {
        match value.0 {
            Datum::Int(value) => Self::Int(value),
            Datum::Float(value) => Self::Float(value),
            Datum::Bool(value) => Self::Bool(value),
            Datum::I64s(items) => Self::Ints(items),
            Datum::U64s(items) => Self::Uints(items),
            _ => value.as_str().map(Self::Text).or(value.as_u64().map(Self::Uint)).unwrap_or(Self::None),
        }
    }
}

/// Whether the process has a recording in files. This starts none.
pub fn has_recording() -> bool {
    process::recording().is_some()
}

/// A reading of the recording's clock.
#[inline]
pub fn now() -> Value<'static> {
    Value(Datum::Ticks(clock::now()))
}

/// The number behind a span's id.
pub fn span_number(id: SpanId) -> u64 {
    id.0
}

/// Writes a line to stderr, once. Any context may call it.
pub fn warn(message: fmt::Arguments<'_>) {
    let _host = os::Undisturbed::new();
    os::warn(message);
}

/// Runs `work`, which may make system calls, and leaves the thread's `errno` and any pending cancellation as they were.
pub fn undisturbed<R>(work: impl FnOnce() -> R) -> R {
    let _host = os::Undisturbed::new();
    work()
}
