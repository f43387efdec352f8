//! Spans and points.

use std::ops::Deref;

use steptrace_format::key;

use super::{Event, SpanId};
use crate::batch::Flags;
use crate::value::Value;

/// How much of a span is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Its start and its end.
    Complete,
    /// It had not ended. Its end is the last moment that its process is known to have lived.
    Open,
    /// The record of its end is gone, or too many spans were open at once to follow it there. Its end
    /// is a moment at which it was seen open.
    EndClipped,
    /// Only its end is left, without even a name. It does not count as decoded.
    StartClipped,
}

/// A stretch of time. It has the methods of its [`Event`].
#[derive(Clone, Debug)]
pub struct Span<'a>(pub(super) Event<'a>);

impl<'a> Span<'a> {
    /// Its name within the process.
    #[inline]
    pub fn id(&self) -> SpanId {
        self.id_at(self.place().head)
    }

    /// When it began.
    #[inline]
    pub fn start_ns(&self) -> u64 {
        self.0.start_ns()
    }

    /// When it ended. This is never before its start.
    #[inline]
    pub fn end_ns(&self) -> u64 {
        self.0.end_ns()
    }

    /// How long it lasted.
    #[inline]
    pub fn duration_ns(&self) -> u64 {
        self.end_ns() - self.start_ns()
    }

    /// For how long it was the innermost span of its thread, as far as the rings still show. For a
    /// detached span, that is all of it.
    #[inline]
    pub fn self_ns(&self) -> u64 {
        self.batch.columns.self_ns[self.at]
    }

    /// How much of it is known.
    #[inline]
    pub fn status(&self) -> Status {
        self.flags().status()
    }

    /// Whether it left its thread's stack, as transfers and collectives do.
    #[inline]
    pub fn is_detached(&self) -> bool {
        self.flags().contains(Flags::DETACHED)
    }

    /// Whether it nests with the other spans of its thread for which this holds. It does not if it is
    /// detached, has given times, is clipped, or ended while a later span was still open.
    #[inline]
    pub fn nests(&self) -> bool {
        self.flags().nests()
    }

    /// Why it failed, if it did: the reason that was given, or else `panicked`.
    pub fn failure(&self) -> Option<&'a str> {
        self.text(key::FAILED).or_else(|| self.has_panicked().then_some("panicked"))
    }

    /// Whether a panic ended it.
    #[inline]
    pub fn has_panicked(&self) -> bool {
        self.attribute(key::PANICKED) == Some(Value::Bool(true))
    }

    /// Whether its work was abandoned before it finished.
    pub fn is_cancelled(&self) -> bool {
        self.attribute(key::CANCELLED) == Some(Value::Bool(true))
    }

    /// For work that is polled, how much of the span it spent running.
    pub fn busy_ns(&self) -> Option<u64> {
        self.number(key::BUSY).map(|ns| ns.min(self.duration_ns()))
    }

    /// When an op's kernel started and ended, within the span.
    pub fn kernel_ns(&self) -> (u64, u64) {
        let start =
            self.number(key::KERNEL_START).map_or(self.start_ns(), |ns| ns.clamp(self.start_ns(), self.end_ns()));
        (start, self.number(key::KERNEL_END).map_or(self.end_ns(), |ns| ns.clamp(start, self.end_ns())))
    }

    /// The track of device work, within its device.
    pub fn stream(&self) -> Option<Value<'a>> {
        self.attribute(key::STREAM)
    }

    /// The clock of its given times, if that is not the host's.
    pub fn clock_domain(&self) -> Option<&'a str> {
        self.text(key::CLOCK_DOMAIN)
    }
}

impl<'a> Deref for Span<'a> {
    type Target = Event<'a>;

    #[inline]
    fn deref(&self) -> &Event<'a> {
        &self.0
    }
}

/// A moment. It has the methods of its [`Event`].
#[derive(Clone, Debug)]
pub struct Point<'a>(pub(crate) Event<'a>);

impl<'a> Point<'a> {
    /// When it happened.
    #[inline]
    pub fn time_ns(&self) -> u64 {
        self.start_ns()
    }

    /// A counter's value.
    pub fn value(&self) -> Option<Value<'a>> {
        self.attribute(key::VALUE)
    }
}

impl<'a> Deref for Point<'a> {
    type Target = Event<'a>;

    #[inline]
    fn deref(&self) -> &Event<'a> {
        &self.0
    }
}
