//! Blocks as columns of bytes, and back again, word for word.
//!
//! Each column holds one kind of thing, with what repeats taken out, so that zstd's entropy coder
//! gets close to the information in the records.

use steptrace_format::layout::BlockHeader;
use steptrace_format::record::{Head, Records, kind};

use super::numbers::{self, Bytes};

pub(super) const COLUMNS: usize = 14;

const OPS: usize = 0;
const LENGTHS: usize = 1;
const CHANGES: usize = 2;
const NUMBERS: usize = 3;
const WORDS: usize = 4;
const HIGH_BYTES: usize = 5;
/// These four hold 16-bit numbers in two columns each: the low bytes, then the high ones.
const SUBJECTS: usize = 6;
const END_TICKS: usize = 8;
const OTHER_TICKS: usize = 10;
const NAMES: usize = 12;

/// An op is a record's kind and these flags. Op 0 is a word that is not part of any record.
const KIND: u8 = 0xf;
const INNERMOST: u8 = 0x10;
const HAS_BODY: u8 = 0x20;
const WIDE_SUBJECT: u8 = 0x40;
const WIDE_TICKS: u8 = 0x80;

/// How a word differs from the last one in its place.
const SAME: u8 = 0;
const NAME_ID: u8 = 1;
const HIGH_HALF: u8 = 2;
const NEAR: u8 = 3;
const OTHER: u8 = 4;

const HISTORY_WORDS: usize = 4096;
const NAME_ATTRIBUTE: u8 = 4;
/// How far down the stack an end looks for its begin.
const SEARCH_DEPTH: usize = 16;

/// A chunk takes up at least its weight, in eighths of a byte, so that the memory and the time of a
/// decoding stay in proportion to the file. Words weigh more if the decoder may have to keep them.
const WORD_WEIGHT: u64 = 1;
const KEPT_WEIGHT: u64 = 8;
const OPEN_WEIGHT: u64 = 24;

/// The most words that a payload of this size can hold.
pub(super) fn most_words(payload_bytes: u64) -> u64 {
    payload_bytes * 8 / WORD_WEIGHT
}

/// What both directions keep track of.
struct Model {
    history: Box<[u64; HISTORY_WORDS]>,
    /// The offset of each span of this block that is open, and what its end takes off the weight.
    open: Vec<(u32, u32)>,
    ticks: u32,
    weight: u64,
}

impl Model {
    fn new() -> Self {
        Self { history: bytemuck::zeroed_box(), open: Vec::new(), ticks: 0, weight: 0 }
    }

    fn start_block(&mut self, words: usize) {
        self.open.clear();
        self.ticks = 0;
        self.weight += words as u64 * (WORD_WEIGHT + KEPT_WEIGHT);
    }

    #[inline(always)]
    fn innermost(&self) -> Option<u32> {
        self.open.last().map(|&(offset, _)| offset)
    }

    /// Where the history of a record's body starts.
    #[inline(always)]
    fn place(head: Head) -> usize {
        let shape = if head.is_event() { head.0 as u32 } else { head.0 as u32 & 0xfff };
        (shape.wrapping_mul(0x9e37_79b1) >> 20) as usize
    }

    #[inline(always)]
    fn take_open(&mut self, offset: u32) -> Option<u32> {
        if self.innermost() == Some(offset) {
            return self.open.pop().map(|(_, weight)| weight);
        }
        let depth = self.open.iter().rev().take(SEARCH_DEPTH).position(|open| open.0 == offset)?;
        Some(self.open.remove(self.open.len() - 1 - depth).1)
    }

    #[inline(always)]
    fn follow(&mut self, offset: usize, head: Head) {
        let kept = (1 + head.body_words() as u64) * KEPT_WEIGHT;
        match head.kind() {
            kind::BEGIN => {
                self.open.push((offset as u32, (kept + OPEN_WEIGHT) as u32));
                self.weight += OPEN_WEIGHT;
            }
            kind::END => self.weight -= self.take_open(head.subject()).map_or(0, |begin| u64::from(begin) + kept),
            kind::POINT | kind::STEP => self.weight -= kept,
            kind::AMEND => {
                let amended = self.open.last_mut().filter(|open| open.0 == head.subject());
                amended.into_iter().for_each(|open| open.1 += kept as u32);
            }
            kind::DETACH => _ = self.take_open(head.subject()),
            kind::THREAD => self.open.clear(),
            _ => {}
        }
    }
}

/// Whether records of this kind have a time.
#[inline(always)]
fn is_timed(kind: u8) -> bool {
    kind <= kind::LATE_END
}

pub(super) struct Encoder {
    model: Model,
    columns: [Vec<u8>; COLUMNS],
    /// The columns of 16-bit numbers, before they are split.
    pairs: [Vec<u16>; (COLUMNS - SUBJECTS) / 2],
}

impl Encoder {
    pub(super) fn new() -> Self {
        Self { model: Model::new(), columns: Default::default(), pairs: Default::default() }
    }

    pub(super) fn clear(&mut self) {
        self.model.history.fill(0);
        self.model.weight = 0;
        self.columns.iter_mut().for_each(Vec::clear);
        self.pairs.iter_mut().for_each(Vec::clear);
    }

    #[inline(always)]
    fn pair(&mut self, column: usize, number: u32) {
        self.pairs[(column - SUBJECTS) / 2].push(number as u16);
    }

    /// Adds a block's words from `from` on, which is 0 or where one of its records starts.
    pub(super) fn add(&mut self, block: &[u64], from: usize) {
        numbers::put(&mut self.columns[LENGTHS], (block.len() - from) as u64);
        self.model.start_block(block.len() - from);
        if from == 0 {
            self.body(0, &block[..BlockHeader::WORDS]);
        }
        let mut records = Records::new(block);
        for record in records.by_ref().skip_while(|record| record.offset < from) {
            self.head(record.head);
            if !record.body.is_empty() {
                self.body(Model::place(record.head), record.body);
            }
            self.model.follow(record.offset, record.head);
        }
        for word in &block[records.malformed_at().unwrap_or(block.len()).max(from)..] {
            self.model.weight += OPEN_WEIGHT;
            self.columns[OPS].push(0);
            self.columns[WORDS].extend(word.to_le_bytes());
        }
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
        if head.body_words() != 0 {
            op |= HAS_BODY;
            self.columns[LENGTHS].push(head.body_words() as u8);
        }
        self.columns[OPS].push(op);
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
                self.pair(NAMES, (word >> 32) as u32);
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
    pub(super) fn finish(&mut self) -> (&[Vec<u8>; COLUMNS], usize) {
        for (planes, pairs) in self.columns[SUBJECTS..].chunks_exact_mut(2).zip(&self.pairs) {
            planes[0].extend(pairs.iter().map(|&pair| pair as u8));
            planes[1].extend(pairs.iter().map(|&pair| (pair >> 8) as u8));
        }
        (&self.columns, self.model.weight.div_ceil(8) as usize)
    }
}

pub(super) struct Decoder<'a> {
    model: Model,
    columns: [Bytes<'a>; COLUMNS],
}

impl<'a> Decoder<'a> {
    /// `bytes` are the columns, one after the other, and `lengths` add up to their size.
    pub(super) fn new(mut bytes: &'a [u8], lengths: &[u32; COLUMNS]) -> Self {
        let columns = lengths.map(|length| Bytes(bytes.split_off(..length as usize).unwrap_or(&[])));
        Self { model: Model::new(), columns }
    }

    /// The least size of a payload with the blocks so far.
    pub(super) fn least_bytes(&self) -> u64 {
        self.model.weight.div_ceil(8)
    }

    #[inline(always)]
    fn pair(&mut self, column: usize) -> Option<u32> {
        Some(u32::from(self.columns[column].byte()?) | u32::from(self.columns[column + 1].byte()?) << 8)
    }

    /// Restores the next block's words from `from` on, into the start of `out`. Returns how many.
    pub(super) fn block(&mut self, from: usize, out: &mut [u64]) -> Option<usize> {
        let out = out.get_mut(..self.columns[LENGTHS].small()?)?;
        self.model.start_block(out.len());
        let (mut at, mut is_malformed) = (0, false);
        if from == 0 {
            at = BlockHeader::WORDS;
            self.body(0, out.get_mut(..at)?)?;
        }
        while let Some([first, rest @ ..]) = out.get_mut(at..) {
            let op = self.columns[OPS].byte()?;
            if op & KIND == 0 || is_malformed {
                // Records must not follow, or a word here could take them for its body.
                is_malformed = true;
                *first = u64::from_le_bytes(self.columns[WORDS].array().filter(|_| op == 0)?);
                self.model.weight += OPEN_WEIGHT;
                at += 1;
                continue;
            }
            let head = self.head(op)?;
            *first = head.0;
            if op & HAS_BODY != 0 {
                self.body(Model::place(head), rest.get_mut(..head.body_words())?)?;
            }
            self.model.follow(from + at, head);
            at += 1 + head.body_words();
        }
        Some(at)
    }

    #[inline(always)]
    fn head(&mut self, op: u8) -> Option<Head> {
        let kind = op & KIND;
        let mut subject = if op & INNERMOST != 0 { self.model.innermost()? } else { self.pair(SUBJECTS)? };
        if op & WIDE_SUBJECT != 0 {
            subject |= u32::from(self.columns[HIGH_BYTES].byte()?) << 16;
        }
        let mut ticks = match kind {
            kind::END => self.pair(END_TICKS)?,
            _ if is_timed(kind) || op & WIDE_TICKS != 0 => self.pair(OTHER_TICKS)?,
            _ => 0,
        };
        if op & WIDE_TICKS != 0 {
            ticks |= (self.columns[HIGH_BYTES].number()? as u32) << 16;
        }
        if is_timed(kind) {
            ticks = ticks.wrapping_add(self.model.ticks);
            self.model.ticks = ticks;
        }
        let body_words = if op & HAS_BODY != 0 { self.columns[LENGTHS].byte()? } else { 0 };
        Some(Head::new(kind, body_words.into(), subject & steptrace_format::record::MAX_SUBJECT, ticks as i32))
    }

    #[inline(always)]
    fn body(&mut self, place: usize, out: &mut [u64]) -> Option<()> {
        for (index, word) in out.iter_mut().enumerate() {
            let place = (place + index) % HISTORY_WORDS;
            let old = self.model.history[place];
            *word = match self.columns[CHANGES].byte()? {
                SAME => old,
                NAME_ID => old & 0xffff_ffff | u64::from(self.pair(NAMES)?) << 32,
                HIGH_HALF => old & 0xffff_ffff | self.columns[NUMBERS].changed(old >> 32)? << 32,
                NEAR => self.columns[NUMBERS].changed(old)?,
                OTHER => u64::from_le_bytes(self.columns[WORDS].array()?),
                _ => return None,
            };
            self.model.history[place] = *word;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use steptrace_format::layout::mix;

    use super::*;

    /// Mostly records, of any kind and with values of any size, and sometimes a malformed end.
    fn random_block(seed: u64) -> (Vec<u64>, Vec<usize>) {
        let mut state = seed;
        let mut random = move || {
            state = mix(state, 0x1234_5678_9abc_def1);
            state >> (mix(state, 1) % 64)
        };
        let mut block: Vec<u64> = (0..BlockHeader::WORDS).map(|_| random()).collect();
        let mut starts = vec![0, block.len()];
        for _ in 0..200 {
            let subject = if random() % 2 == 0 { starts[starts.len() - 2] as u32 } else { random() as u32 >> 12 };
            let length = (random() % 4) as usize;
            block.push(Head::new(1 + (random() % 15) as u8, length, subject, random() as i32).0);
            block.extend((0..length).map(|_| if random() % 2 == 0 { random() } else { random() << 32 | 0x104 }));
            starts.push(block.len());
        }
        block.extend((0..seed % 3).map(|_| random() << 4));
        (block, starts)
    }

    #[test]
    fn any_words_come_back_exactly_and_weigh_the_same() {
        let mut encoder = Encoder::new();
        for seed in 0..300 {
            let (first, starts) = random_block(seed);
            let blocks = [(first, starts[seed as usize % starts.len()]), (random_block(!seed).0, 0)];
            encoder.clear();
            blocks.iter().for_each(|(block, from)| encoder.add(block, *from));
            let (columns, least_bytes) = encoder.finish();
            let bytes = columns.concat();
            let mut decoder = Decoder::new(&bytes, &columns.each_ref().map(|column| column.len() as u32));
            for (block, from) in &blocks {
                let mut out = vec![0; 2000];
                let words = decoder.block(*from, &mut out).unwrap();
                assert_eq!(out[..words], block[*from..], "seed {seed}");
            }
            assert_eq!(decoder.least_bytes(), least_bytes as u64, "seed {seed}");
        }
    }
}
