//! What a segment's records mean to the rest of the recording, so that a decoding can skip them.

use steptrace_format::key;
use steptrace_format::layout::{BlockHeader, Origin, RingHeader, SpanRef, StepState, ThreadState};
use steptrace_format::record::{Head, Record, Records, kind};

use crate::numbers::Ascending;

/// The begins in one ring that a segment's records refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reach {
    pub(crate) ring: u32,
    /// Whether the records amend the spans. Otherwise they end detached ones.
    pub(crate) amends: bool,
    pub(crate) first_position: u64,
    pub(crate) last_position: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outline {
    /// Each thread that wrote, in order, with its count of events.
    pub(crate) threads: Vec<(ThreadState, u64)>,
    /// The ids of the steps that its events can belong to.
    pub(crate) steps: Ascending,
    /// Whether it ends a span without saying in which step that began.
    pub(crate) has_unknown_step: bool,
    /// Whether an event may have a start or an end that its caller gave.
    pub(crate) has_given_times: bool,
    /// The positions of the spans that begin in it and are on the stack at its end.
    pub(crate) opens: Ascending,
    /// The positions of the earlier spans that leave the stack in it.
    pub(crate) closes: Ascending,
    pub(crate) reaches: Vec<Reach>,
}

impl Outline {
    pub(crate) fn may_hold_any_step(&self, sorted_ids: &[u64]) -> bool {
        self.has_unknown_step || self.steps.has_any(sorted_ids)
    }
}

/// If `head`, at `offset` in `block`, begins a span that the very next record ends: that record.
/// Most spans are such, and both outlines and archives take a short cut for them.
#[inline(always)]
pub(crate) fn leaf_end(block: &[u64], offset: usize, head: Head) -> Option<Head> {
    let end = *block.get(offset + 1 + head.body_words())?;
    (head.kind() == kind::BEGIN && end as u32 == Head::new(kind::END, 0, offset as u32, 0).0 as u32)
        .then_some(Head(end))
}

/// Whether any of the words looks like a start or an end that a caller gave, which errs on the safe side.
#[inline]
pub(crate) fn may_give_times(words: &[u64]) -> bool {
    // With no early end, this becomes vector instructions.
    words.iter().fold(false, |found, &word| found | matches!(word as u32 >> 8, key::START | key::END))
}

/// Makes the outline of consecutive blocks.
#[derive(Default)]
pub(crate) struct Outliner {
    outline: Outline,
    ring: u32,
    block_words: u64,
    first_position: Option<u64>,
    /// These three become those of the outline.
    steps: Vec<u64>,
    opens: Vec<u64>,
    closes: Vec<u64>,
    /// Those of `opens` that have left the stack from under others.
    left: Vec<u64>,
}

impl Outliner {
    pub(crate) fn new(ring: &RingHeader) -> Self {
        Self { ring: ring.number as u32, block_words: ring.block_words, ..Self::default() }
    }

    pub(crate) fn add(&mut self, block: &[u64]) {
        let Some(header) = BlockHeader::from_words(block) else { return };
        let base = header.sequence.wrapping_mul(self.block_words);
        self.first_position.get_or_insert(base);
        self.change_thread(header.thread, 0);
        self.see_step(header.step);
        let (mut events, mut has_given_times) = (0, false);
        let mut opens = std::mem::take(&mut self.opens);
        let mut records = Records::new(block);
        while let Some(record) = records.next() {
            has_given_times |= may_give_times(record.body);
            if leaf_end(block, record.offset, record.head).is_some() {
                events += 1;
                records.next();
                continue;
            }
            events += u64::from(record.head.is_event());
            match record.head.kind() {
                kind::BEGIN => opens.push(base.wrapping_add(record.offset as u64)),
                kind::END => self.close(&mut opens, base.wrapping_add(record.head.subject().into())),
                kind::POINT => {}
                kind::THREAD => {
                    let thread = ThreadState::from_words(record.body);
                    thread.into_iter().for_each(|thread| self.change_thread(thread, std::mem::take(&mut events)));
                }
                _ => _ = self.other(&mut opens, base, record),
            }
        }
        self.count(events);
        self.opens = opens;
        self.outline.has_given_times |= has_given_times;
    }

    fn count(&mut self, events: u64) {
        self.outline.threads.last_mut().into_iter().for_each(|(_, count)| *count += events);
    }

    fn change_thread(&mut self, thread: ThreadState, events_before: u64) {
        self.count(events_before);
        match self.outline.threads.last_mut() {
            Some((last, _)) if last.serial == thread.serial => *last = thread,
            _ => self.outline.threads.push((thread, 0)),
        }
    }

    fn see_step(&mut self, step: StepState) {
        if step.serial != 0 && self.steps.last() != Some(&step.id) {
            self.steps.push(step.id);
        }
    }

    #[inline(always)]
    fn close(&mut self, opens: &mut Vec<u64>, position: u64) {
        if opens.last() == Some(&position) {
            opens.pop();
        } else if Some(position) < self.first_position {
            self.closes.push(position);
        } else {
            self.left.push(position);
        }
    }

    #[inline(never)]
    fn other(&mut self, opens: &mut Vec<u64>, base: u64, record: Record<'_>) -> Option<()> {
        let span = SpanRef::from_words(record.body);
        match (record.head.kind(), record.head.subject()) {
            (kind::STEP, _) => self.see_step(StepState::from_words(record.body)?),
            (kind::DETACH, 0) => self.close(opens, span?.position),
            (kind::DETACH, offset) => self.close(opens, base.wrapping_add(offset.into())),
            (kind::AMEND, 0) => self.reach(span?, true),
            (kind::LATE_END, _) => {
                match Origin::from_words(record.body) {
                    Some(origin) => self.see_step(origin.step),
                    None => self.outline.has_unknown_step = true,
                }
                match span? {
                    span if span.flags & SpanRef::DETACHED == 0 && span.ring == self.ring => {
                        self.close(opens, span.position);
                    }
                    span => self.reach(span, false),
                }
            }
            _ => {}
        }
        Some(())
    }

    fn reach(&mut self, SpanRef { ring, position, .. }: SpanRef, amends: bool) {
        if ring != self.ring || Some(position) < self.first_position {
            self.outline.reaches.push(Reach { ring, amends, first_position: position, last_position: position });
        }
    }

    pub(crate) fn finish(mut self) -> Outline {
        self.left.sort_unstable();
        self.opens.retain(|position| self.left.binary_search(position).is_err());
        let Outline { steps, opens, closes, reaches, .. } = &mut self.outline;
        [*steps, *opens, *closes] = [self.steps, self.opens, self.closes].map(Ascending::of);
        reaches.sort_unstable_by_key(|reach| (reach.ring, reach.amends, reach.first_position));
        reaches.dedup_by(|later, first| {
            let is_same = (later.ring, later.amends) == (first.ring, first.amends);
            if is_same {
                first.last_position = later.last_position;
            }
            is_same
        });
        self.outline
    }
}
