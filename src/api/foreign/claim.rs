//! Guards as plain data, which is checked when it becomes a guard again.

use crate::api::span::Span;
use crate::runtime::thread::Entered;
use crate::runtime::{emit, thread};

/// A guard that has been turned into data, with the thread that it belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// A span's token or a step's ticket. It is 0 if the guard held nothing.
    pub id: u64,
    /// The [`thread_number`](super::thread_number).
    pub thread: u64,
}

impl Claim {
    #[inline]
    fn new(id: u64) -> Self {
        Self { id, thread: if id == 0 { 0 } else { thread::number() } }
    }

    /// That of a token which this thread has been given.
    #[inline(always)]
    pub fn of_token(id: u64) -> Self {
        Self { id, thread: thread::known_number() }
    }

    /// Whether this is its thread.
    #[inline(always)]
    pub fn is_on_its_thread(self) -> bool {
        self.thread == thread::known_number()
    }

    /// Leaves the span open.
    #[inline]
    pub fn of_span(span: Span) -> Self {
        Self::new(span.into_token())
    }

    /// The guard again, if this is its thread and the span is still open.
    #[inline]
    pub fn span(self) -> Option<Span> {
        (self.is_on_its_thread() && emit::is_open(self.id)).then(|| Span::from_token(self.id))
    }

    /// Does as dropping [`Self::span`] does, if the hot path is enough.
    #[inline(always)]
    pub fn try_end(self) -> Option<()> {
        if self.is_on_its_thread() { emit::try_end_if_open(self.id) } else { None }
    }

    /// Leaves the thread in the step.
    #[inline]
    pub fn of_entered(entered: Entered) -> Self {
        Self::new(entered.into_ticket())
    }

    /// The guard again, if this is its thread.
    #[inline]
    pub fn entered(self) -> Option<Entered> {
        self.is_on_its_thread().then(|| Entered::from_ticket(self.id))
    }
}
