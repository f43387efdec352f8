//! From columns to blocks.

use steptrace_format::layout::BlockHeader;
use steptrace_format::record::MAX_SUBJECT;

use super::*;
use crate::numbers::Bytes;

pub(crate) struct Decoder<'a> {
    model: Model,
    columns: [Bytes<'a>; COLUMNS],
}

impl<'a> Decoder<'a> {
    /// `bytes` are the columns, one after the other, and `lengths` add up to their size.
    pub(crate) fn new(mut bytes: &'a [u8], lengths: &[u32; COLUMNS]) -> Self {
        let columns = lengths.map(|length| Bytes(bytes.split_off(..length as usize).unwrap_or(&[])));
        Self { model: Model::new(), columns }
    }

    /// The least size of a payload with the blocks so far.
    pub(crate) fn least_bytes(&self) -> u64 {
        self.model.weight.div_ceil(8)
    }

    #[inline(always)]
    fn pair(&mut self, column: usize) -> Option<u32> {
        Some(u32::from(self.columns[column].byte()?) | u32::from(self.columns[column + 1].byte()?) << 8)
    }

    /// Restores the next block's words from `from` on, into the start of `out`. Returns how many.
    pub(crate) fn block(&mut self, from: usize, out: &mut [u64]) -> Option<usize> {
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
            if op & !HAS_BODY == kind::BEGIN && self.columns[OPS].0.first() == Some(&(kind::END | INNERMOST)) {
                at += self.leaf(op, from + at, first, rest)?;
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

    /// A begin at `offset` and the end straight after it, with nothing wide. Returns their words.
    #[inline(always)]
    fn leaf(&mut self, op: u8, offset: usize, first: &mut u64, rest: &mut [u64]) -> Option<usize> {
        let (subject, start) = (self.pair(SUBJECTS)?, self.model.ticks.wrapping_add(self.pair(OTHER_TICKS)?));
        let body_words = if op & HAS_BODY != 0 { self.columns[LENGTHS].byte()?.into() } else { 0 };
        let begin = Head::new(kind::BEGIN, body_words, subject, start as i32);
        *first = begin.0;
        if body_words > 0 {
            self.body(Model::place(begin), rest.get_mut(..body_words)?)?;
        }
        let end = rest.get_mut(body_words)?;
        self.columns[OPS].byte()?;
        self.model.ticks = start.wrapping_add(self.pair(END_TICKS)?);
        *end = Head::new(kind::END, 0, offset as u32 & MAX_SUBJECT, self.model.ticks as i32).0;
        self.model.follow_leaf(begin);
        Some(2 + body_words)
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
        Some(Head::new(kind, body_words.into(), subject & MAX_SUBJECT, ticks as i32))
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
