//! The trait that takes events, and the small structures that describe them.

use super::{Point, Span};
use crate::process::Process;
use crate::value::Value;

/// Takes the events of a run.
///
/// A span comes once, when it has ended, with all that was added to it; so children come before
/// their parents. The events of one thread come in their exact order, but for detached spans and
/// those that are open or clipped, which can come later. Threads are not ordered among each other.
pub trait Sink {
    /// Takes a span.
    fn span(&mut self, _span: &Span<'_>) {}
    /// Takes a span if that is quick. One that it declines comes again through [`Self::span`].
    #[doc(hidden)]
    #[inline(always)]
    fn try_span(&mut self, span: &Span<'_>) -> bool {
        self.span(span);
        true
    }
    /// Takes an event without duration.
    fn point(&mut self, _point: &Point<'_>) {}
    /// Hears that this many more of [`Run::bytes`](crate::Run::bytes) are done.
    fn progress(&mut self, _bytes: u64) {}
    /// Hears that it has had all of its share of a process, before it gets any other's events.
    /// There are `shares` such calls for the process, over all the sinks.
    #[doc(hidden)]
    fn share_done(&mut self, _process: &Process, _shares: usize) {}
    /// Whether [`Run::decode`](crate::Run::decode) can stop. Its report is worthless then.
    #[doc(hidden)]
    fn has_enough(&self) -> bool {
        false
    }
}

/// Names a span within its process. The spans of one thread are ordered as they began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanId {
    pub(crate) ring: u32,
    pub(crate) position: u64,
}

impl SpanId {
    /// The same as a number, which is unique in its process until a ring has seen 128 TiB.
    pub fn number(self) -> u64 {
        u64::from(self.ring) << 44 ^ self.position
    }
}

/// The thread of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thread<'a> {
    /// Its number in the process, which is never reused.
    pub serial: u32,
    /// The operating system's id for it.
    pub os_id: u32,
    /// Its name at the time, or nothing.
    pub name: &'a str,
}

/// The step of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StepRef<'a> {
    /// The program's id for it, which can repeat.
    pub id: u64,
    /// Which of the process's steps it is. `None` if the event named its step by id alone.
    pub serial: Option<u64>,
    /// Its session.
    pub session: Option<&'a str>,
    /// Its own level, if it had one.
    pub level: Option<u8>,
}

/// Either side of a transfer. The two join on run, step, tensor, `from`, `to` and `id` as text.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// The source device.
    pub from: &'a str,
    /// The destination device.
    pub to: &'a str,
    /// The caller's id.
    pub id: Option<Value<'a>>,
    /// `RecvTensor`, unless another was given.
    pub method: &'a str,
    /// Text for the end of the label.
    pub details: &'a str,
}

/// One rank's part in a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collective<'a> {
    /// The group's name.
    pub group: &'a str,
    /// The collective's number in the group.
    pub seq: u64,
    /// How many ranks the group has.
    pub size: Option<u64>,
    /// This rank in the group: the caller's, or else the process's.
    pub rank: Option<u64>,
}
