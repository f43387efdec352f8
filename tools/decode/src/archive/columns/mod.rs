//! Blocks as columns of bytes, and back again, word for word.
//!
//! Each column holds one kind of thing, with what repeats taken out, so that zstd's entropy coder
//! gets close to the information in the records.

mod decoder;
mod encoder;

use steptrace_format::record::{Head, kind};

pub(super) use self::decoder::Decoder;
pub(super) use self::encoder::Encoder;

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

    /// Follows a begin and the end that comes straight after it.
    #[inline(always)]
    fn follow_leaf(&mut self, begin: Head) {
        self.weight -= (2 + begin.body_words() as u64) * KEPT_WEIGHT;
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

#[cfg(test)]
mod tests {
    use steptrace_format::layout::{BlockHeader, mix};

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
            if random() % 2 == 0 {
                let (begin, ticks) = (block.len(), (random() % 70_000) as i32);
                block.extend([Head::new(kind::BEGIN, 1, random() as u32 % 70_000, ticks).0, random()]);
                block.push(Head::new(kind::END, 0, begin as u32, ticks + (random() % 70_000) as i32).0);
                starts.extend([begin + 2, block.len()]);
            }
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
