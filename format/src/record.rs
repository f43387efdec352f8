//! The first word of every record, and the walk over a block's records.

/// The most words that can follow a record's head, so that a record is at most 2 KiB.
pub const MAX_BODY_WORDS: usize = 255;
/// The largest subject.
pub const MAX_SUBJECT: u32 = (1 << 20) - 1;

/// Record kinds. Readers skip those they do not know.
pub mod kind {
    /// A span begins. Subject: its site. Body: attributes.
    pub const BEGIN: u8 = 1;
    /// An event without duration. Subject: its site. Body: attributes.
    pub const POINT: u8 = 2;
    /// Kinds from 1 to this one count as one event each.
    pub const LAST_EVENT: u8 = 4;
    /// A span that began in this block ends. Subject: the offset of its begin.
    pub const END: u8 = 5;
    /// Any other span ends. Subject: its count of amendments, if it is detached.
    /// Body: a `SpanRef`, or a whole `Origin` and attributes.
    pub const LATE_END: u8 = 6;
    /// Adds attributes to an open span. Subject: the offset of its begin, or 0 if the body starts
    /// with a `SpanRef`. In place of ticks: its number among the amendments since the span was detached.
    pub const AMEND: u8 = 7;
    /// A span leaves its thread's stack, and can end in any ring. Names it as `AMEND` does.
    pub const DETACH: u8 = 8;
    /// Body: the `Anchor` that later records count their ticks from.
    pub const ANCHOR: u8 = 9;
    /// Body: the `ThreadState` of later records.
    pub const THREAD: u8 = 10;
    /// Body: the `StepState` of later records.
    pub const STEP: u8 = 11;
    /// Body: for how many nanoseconds the thread had run by the record's time. It is no event.
    pub const CPU_TIME: u8 = 12;
}

/// From the low bits up: kind (4), body length in words (8), subject (20), signed ticks (32).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head(pub u64);

impl Head {
    /// Packs a head. `body_words` and `subject` must be within their limits.
    #[inline(always)]
    pub const fn new(kind: u8, body_words: usize, subject: u32, ticks: i32) -> Self {
        Self((kind as u32 | (body_words as u32) << 4 | subject << 12) as u64 | (ticks as u64) << 32)
    }

    /// One of [`kind`].
    #[inline(always)]
    pub const fn kind(self) -> u8 {
        self.0 as u8 & 0xf
    }

    /// How many words follow.
    #[inline(always)]
    pub const fn body_words(self) -> usize {
        (self.0 >> 4) as u8 as usize
    }

    /// A site or an offset, by kind.
    #[inline(always)]
    pub const fn subject(self) -> u32 {
        self.0 as u32 >> 12
    }

    /// Ticks since the current anchor.
    #[inline(always)]
    pub const fn ticks(self) -> i32 {
        (self.0 >> 32) as i32
    }

    /// Whether the record counts in the loss equation.
    #[inline(always)]
    pub const fn is_event(self) -> bool {
        self.kind().wrapping_sub(1) < kind::LAST_EVENT
    }
}

/// One record of a block.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Words from the start of the block.
    pub offset: usize,
    /// The first word.
    pub head: Head,
    /// The other words.
    pub body: &'a [u64],
}

/// The records of a block. It stops at one that is malformed.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    /// The words from `offset` on.
    rest: &'a [u64],
    offset: usize,
}

impl<'a> Records<'a> {
    /// Walks `block`, which is the committed part of a block with its header.
    pub fn new(block: &'a [u64]) -> Self {
        let offset = crate::layout::BlockHeader::WORDS;
        Self { rest: block.get(offset..).unwrap_or(&[]), offset }
    }

    /// After the walk, the offset of the malformed record that stopped it.
    pub fn malformed_at(&self) -> Option<usize> {
        (!self.rest.is_empty()).then_some(self.offset)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let (&first, rest) = self.rest.split_first()?;
        let (offset, head) = (self.offset, Head(first));
        if head.kind() == 0 {
            return None;
        }
        let (body, rest) = rest.split_at_checked(head.body_words())?;
        (self.rest, self.offset) = (rest, offset + 1 + body.len());
        Some(Record { offset, head, body })
    }
}
