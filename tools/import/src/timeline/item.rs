//! One event on its way from a reader to a recording.

use std::ops::Range;

use steptrace_format::attribute::{Encoder, Raw};
use steptrace_format::memory::cells;
use steptrace_format::text::MAX_TEXT_BYTES;
use steptrace_format::{Category, EventKind};

use super::TextId;

/// The end of a span that has none in its trace.
pub(crate) const OPEN: i64 = i64::MAX;

/// How a span stands to the others of its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Inside those that contain it. Of two that overlap in part, one is detached.
    Nested,
    /// Inside none, and around none.
    Detached,
    /// It is known to have ended while a later span was open.
    Crossed,
    /// Its times were given to the recorder.
    Given,
}

/// What an item needs that only the whole file, or its neighbours in time, can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// A function's frame, which takes the category of a wait around it.
    Frame,
    /// The span of the step at this place in the table.
    Step(u64),
    /// The collective at this place in the table.
    Call(u64),
    /// A call to a device's runtime, with its correlation id.
    RuntimeCall(u64),
    /// The same, for a call that waits for one stream.
    StreamWait(u64),
    /// No event, but the end of this flow at the span that is open.
    FlowToOpen(u64),
    /// No event, but the end of this flow at the span that begins next.
    FlowToNext(u64),
}

/// Which step an item is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StepTie {
    None,
    /// The one of its process during which it begins.
    ByTime,
    Id(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub(crate) track: u32,
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    pub(crate) kind: EventKind,
    pub(crate) category: Category,
    /// 0 if the name is among its attributes.
    pub(crate) name: TextId,
    pub(crate) op_type: TextId,
    pub(crate) placement: Placement,
    pub(crate) role: Role,
    pub(crate) step: StepTie,
}

impl Item {
    pub(super) const WORDS: usize = 6;

    pub(super) fn new(track: u32, kind: EventKind, category: Category, name: TextId, ns: Range<i64>) -> Self {
        let (placement, role, step) = (Placement::Nested, Role::Plain, StepTie::ByTime);
        Self { track, start_ns: ns.start, end_ns: ns.end, kind, category, name, op_type: 0, placement, role, step }
    }

    pub(super) fn to_words(self) -> [u64; Self::WORDS] {
        let (role, subject) = match self.role {
            Role::Plain => (0, 0),
            Role::Frame => (1, 0),
            Role::Step(at) => (2, at),
            Role::Call(at) => (3, at),
            Role::RuntimeCall(id) => (4, id),
            Role::StreamWait(id) => (5, id),
            Role::FlowToOpen(id) => (6, id),
            Role::FlowToNext(id) => (7, id),
        };
        let (tie, step) = match self.step {
            StepTie::None => (0, 0),
            StepTie::ByTime => (1, 0),
            StepTie::Id(id) => (2, id),
        };
        let small = u32::from_le_bytes([self.kind as u8, self.category as u8, (self.placement as u8) << 4 | tie, role]);
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [
            pair(self.track, small),
            self.start_ns as u64,
            self.end_ns as u64,
            pair(self.name, self.op_type),
            subject,
            step,
        ]
    }

    pub(super) fn from_words(&[first, start_ns, end_ns, names, subject, step]: &[u64; Self::WORDS]) -> Self {
        use Placement::*;
        use Role::*;
        let [.., kind, category, both, role] = first.to_le_bytes().map(usize::from);
        let id = subject;
        Self {
            track: first as u32,
            start_ns: start_ns as i64,
            end_ns: end_ns as i64,
            kind: EventKind::ALL[kind],
            category: Category::ALL[category],
            name: names as u32,
            op_type: (names >> 32) as u32,
            placement: [Nested, Detached, Crossed, Given][both >> 4],
            role: [Plain, Frame, Step(id), Call(id), RuntimeCall(id), StreamWait(id), FlowToOpen(id), FlowToNext(id)]
                [role],
            step: [StepTie::None, StepTie::ByTime, StepTie::Id(step)][both & 0xf],
        }
    }
}

/// Attributes as a recording has them, but with the timeline's ids for texts.
pub(super) struct AttributeBuffer {
    words: Vec<u64>,
    used: usize,
}

impl AttributeBuffer {
    /// Attributes beyond these 64 KiB are left out.
    const MOST_WORDS: usize = 1 << 13;

    pub(super) fn clear(&mut self) {
        self.used = 0;
    }

    #[inline]
    pub(super) fn add(&mut self, key: u32, value: Raw<'_>) {
        let mut encoder = Encoder::new(cells(&mut self.words[self.used..]));
        if encoder.raw(key, value, MAX_TEXT_BYTES).is_some() {
            self.used += encoder.used();
        }
    }

    pub(super) fn replace(&mut self, words: &[u64]) {
        self.words[..words.len()].copy_from_slice(words);
        self.used = words.len();
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words[..self.used]
    }
}

impl Default for AttributeBuffer {
    fn default() -> Self {
        Self { words: vec![0; Self::MOST_WORDS], used: 0 }
    }
}
