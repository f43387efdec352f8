//! The small structures that describe events.

use crate::value::Value;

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

/// The name of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldName<'a> {
    /// The name.
    pub text: &'a str,
    /// A small number to keep things by. Within a process, equal numbers mean equal texts, though one
    /// text can have several. It is 0 if the recording lacks the name.
    pub number: u32,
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
