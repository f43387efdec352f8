//! From blocks to columns. This is where a drain spends most of its time.

use steptrace_format::layout::BlockHeader;

use super::*;
use crate::numbers;
use crate::source::outline::leaf_end;

/// The next items of a column that nearly every record adds to. Unlike a `Vec`, it needs no checks.
struct ColumnBuffer<T> {
    items: [T; 256],
    count: u8,
}

impl<T: Copy + Default> ColumnBuffer<T> {
    fn new() -> Self {
        Self { items: [T::default(); 256], count: 0 }
    }

    #[inline(always)]
    fn push(&mut self, item: T) {
        self.items[usize::from(self.count)] = item;
        self.count += 1;
    }

    fn take(&mut self) -> &[T] {
        &self.items[..std::mem::take(&mut self.count).into()]
    }
}

pub(crate) struct Encoder {
    model: Model,
    columns: [Vec<u8>; COLUMNS],
    ops: ColumnBuffer<u8>,
    /// For the subjects and the two kinds of ticks.
    pairs: [ColumnBuffer<u16>; (NAMES - SUBJECTS) / 2],
}

impl Encoder {
    pub(crate) fn new() -> Self {
        Self {
            model: Model::new(),
            columns: Default::default(),
            ops: ColumnBuffer::new(),
            pairs: std::array::from_fn(|_| ColumnBuffer::new()),
        }
    }

    pub(crate) fn clear(&mut self) {
        self.model.history.fill(0);
        self.model.weight = 0;
        self.columns.iter_mut().for_each(Vec::clear);
    }

    #[inline(always)]
    fn pair(&mut self, column: usize, number: u32) {
        self.pairs[(column - SUBJECTS) / 2].push(number as u16);
    }

    /// Adds a block's words from `from` on, which is 0 or where one of its records starts.
    pub(crate) fn add(&mut self, block: &[u64], from: usize) {
        numbers::put(&mut self.columns[LENGTHS], (block.len() - from) as u64);
        self.model.start_block(block.len() - from);
        if from == 0 {
            self.body(0, &block[..BlockHeader::WORDS]);
        }
        let mut at = from.max(BlockHeader::WORDS);
        while let Some(head) = block.get(at).map(|&word| Head(word)).filter(|head| head.kind() != 0)
            && let Some(body) = block.get(at + 1..at + 1 + head.body_words())
        {
            // No other batch fills faster than this one.
            if self.ops.count >= u8::MAX - 1 {
                self.empty_batches();
            }
            if leaf_end(block, at, head).is_some_and(|end| self.leaf(head, end)) {
                at += 1;
            } else {
                self.head(head);
                self.model.follow(at, head);
            }
            if !body.is_empty() {
                self.columns[LENGTHS].push(body.len() as u8);
                self.body(Model::place(head), body);
            }
            at += 1 + body.len();
        }
        self.empty_batches();
        for word in &block[at..] {
            self.model.weight += OPEN_WEIGHT;
            self.columns[OPS].push(0);
            self.columns[WORDS].extend(word.to_le_bytes());
        }
    }

    #[inline(never)]
    fn empty_batches(&mut self) {
        self.columns[OPS].extend_from_slice(self.ops.take());
        for (planes, batch) in self.columns[SUBJECTS..].chunks_exact_mut(2).zip(&mut self.pairs) {
            let pairs = batch.take();
            planes[0].extend(pairs.iter().map(|&pair| pair as u8));
            planes[1].extend(pairs.iter().map(|&pair| (pair >> 8) as u8));
        }
    }

    /// Does what `head` and `follow` would for both records, unless something in them is wide.
    #[inline(always)]
    fn leaf(&mut self, begin: Head, end: Head) -> bool {
        let gap = (begin.ticks() as u32).wrapping_sub(self.model.ticks);
        let duration = end.ticks().wrapping_sub(begin.ticks()) as u32;
        if gap | duration | begin.subject() > 0xffff {
            return false;
        }
        self.model.ticks = end.ticks() as u32;
        self.model.follow_leaf(begin);
        self.pair(SUBJECTS, begin.subject());
        self.pair(OTHER_TICKS, gap);
        self.pair(END_TICKS, duration);
        self.ops.push(if begin.body_words() == 0 { kind::BEGIN } else { kind::BEGIN | HAS_BODY });
        self.ops.push(kind::END | INNERMOST);
        true
    }

    #[inline(always)]
    fn head(&mut self, head: Head) {
        let (mut op, subject, mut ticks) = (head.kind(), head.subject(), head.ticks() as u32);
        if !head.is_event() && self.model.innermost() == Some(subject) {
            op |= INNERMOST;
        } else {
            self.pair(SUBJECTS, subject);
            if subject > 0xffff {
                op |= WIDE_SUBJECT;
                self.columns[HIGH_BYTES].push((subject >> 16) as u8);
            }
        }
        if is_timed(head.kind()) {
            ticks = ticks.wrapping_sub(std::mem::replace(&mut self.model.ticks, ticks));
        }
        if head.kind() == kind::END {
            self.pair(END_TICKS, ticks);
        } else if is_timed(head.kind()) || ticks != 0 {
            self.pair(OTHER_TICKS, ticks);
        }
        if ticks > 0xffff || !is_timed(head.kind()) && ticks != 0 {
            op |= WIDE_TICKS;
            numbers::put(&mut self.columns[HIGH_BYTES], (ticks >> 16).into());
        }
        self.ops.push(if head.body_words() == 0 { op } else { op | HAS_BODY });
    }

    #[inline(always)]
    fn body(&mut self, place: usize, words: &[u64]) {
        for (index, &word) in words.iter().enumerate() {
            let old = std::mem::replace(&mut self.model.history[(place + index) % HISTORY_WORDS], word);
            let change = if word as u32 != old as u32 {
                if (word.wrapping_sub(old) as i64).unsigned_abs() < 1 << 48 {
                    numbers::put_change(&mut self.columns[NUMBERS], old, word);
                    NEAR
                } else {
                    self.columns[WORDS].extend(word.to_le_bytes());
                    OTHER
                }
            } else if word as u8 == NAME_ATTRIBUTE && word >> 48 == 0 {
                // Some names are far more common than others, which a difference would hide.
                self.columns[NAMES].push((word >> 32) as u8);
                self.columns[NAMES + 1].push((word >> 40) as u8);
                NAME_ID
            } else if word != old {
                numbers::put_change(&mut self.columns[NUMBERS], old >> 32, word >> 32);
                HIGH_HALF
            } else {
                SAME
            };
            self.columns[CHANGES].push(change);
        }
    }

    /// The columns, and the least size of their payload.
    pub(crate) fn finish(&self) -> (&[Vec<u8>; COLUMNS], usize) {
        (&self.columns, self.model.weight.div_ceil(8) as usize)
    }
}
