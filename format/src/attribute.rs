//! Attributes: the typed key-value pairs in events, sites, notes and descriptions.
//!
//! The first word holds, from the low bits up: type (7), cut flag (1), key (24), payload (32).

use core::sync::atomic::Ordering::Relaxed;

use crate::memory::{Word, cells};
use crate::text::{self, MAX_TEXT_BYTES};

// A type's range gives its length, so that a reader can skip types it does not know.
const SMALL_UINT: u8 = 1;
const SMALL_INT: u8 = 2;
const BOOL: u8 = 3;
const NAME: u8 = 4;
const FIRST_WITH_ONE_WORD: u8 = 16;
const UINT: u8 = 16;
const INT: u8 = 17;
const FLOAT: u8 = 18;
const TICKS: u8 = 19;
const FIRST_WITH_BYTES: u8 = 32;
const TEXT: u8 = 32;
const INTS: u8 = 33;
const UINTS: u8 = 34;
const CUT: u8 = 0x80;

/// An attribute with no key and no value, which says only that something was cut.
pub const CUT_MARKER: u64 = head(CUT, 0, 0);

#[inline(always)]
const fn head(kind: u8, key: u32, payload: u32) -> u64 {
    kind as u64 | (key as u64) << 8 | (payload as u64) << 32
}

#[inline(always)]
const fn body_words(head: u64) -> usize {
    match head as u8 & !CUT {
        ..FIRST_WITH_ONE_WORD => 0,
        FIRST_WITH_ONE_WORD..FIRST_WITH_BYTES => 1,
        _ => ((head >> 32) as usize).div_ceil(8),
    }
}

/// A value as it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Raw<'a> {
    /// An unsigned integer.
    Uint(u64),
    /// A signed integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A boolean.
    Bool(bool),
    /// The id of a text in the name table.
    Name(u32),
    /// A reading of the recording's clock.
    Ticks(u64),
    /// Text, in UTF-8 unless it is damaged.
    Text(&'a [u8]),
    /// Signed integers.
    Ints(&'a [i64]),
    /// Unsigned integers.
    Uints(&'a [u64]),
    /// A type from a later version.
    Unknown,
}

/// One attribute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attribute<'a> {
    /// See [`crate::key`].
    pub key: u32,
    /// The value.
    pub value: Raw<'a>,
    /// Whether the end of a text or a list is missing.
    pub cut: bool,
}

/// The attributes in some words. It stops at one that runs past their end.
#[derive(Clone, Debug)]
pub struct Attributes<'a>(pub &'a [u64]);

impl<'a> Attributes<'a> {
    /// The key of the next one, and the id of its text if it is a [`Raw::Name`]. It decodes no other value.
    #[inline(always)]
    pub fn skim(&mut self) -> Option<(u32, Option<u32>)> {
        let (&head, rest) = self.0.split_first()?;
        self.0 = if head as u8 & !CUT < FIRST_WITH_ONE_WORD { rest } else { rest.get(body_words(head)..)? };
        Some((head as u32 >> 8, (head as u8 & !CUT == NAME).then_some((head >> 32) as u32)))
    }
}

impl<'a> Iterator for Attributes<'a> {
    type Item = Attribute<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Attribute<'a>> {
        let (&head, rest) = self.0.split_first()?;
        let (body, rest) = rest.split_at_checked(body_words(head))?;
        self.0 = rest;
        let payload = (head >> 32) as u32;
        let wide = || body.first().copied().unwrap_or(0);
        let value = match head as u8 & !CUT {
            SMALL_UINT => Raw::Uint(payload.into()),
            SMALL_INT => Raw::Int((payload as i32).into()),
            BOOL => Raw::Bool(payload != 0),
            NAME => Raw::Name(payload),
            UINT => Raw::Uint(wide()),
            INT => Raw::Int(wide() as i64),
            FLOAT => Raw::Float(f64::from_bits(wide())),
            TICKS => Raw::Ticks(wide()),
            TEXT => Raw::Text(bytemuck::cast_slice(body).get(..payload as usize)?),
            INTS => Raw::Ints(bytemuck::cast_slice(body)),
            UINTS => Raw::Uints(body),
            _ => Raw::Unknown,
        };
        Some(Attribute { key: head as u32 >> 8, value, cut: head as u8 & CUT != 0 })
    }
}

/// The ids of the texts that some attributes use, as values or as the names of fields.
pub fn text_ids<W: Word>(mut words: &[W]) -> impl Iterator<Item = u32> {
    let of_next = move || {
        let head = words.first()?.load(Relaxed);
        words = words.get(1 + body_words(head)..)?;
        let value = (head as u8 & !CUT == NAME).then_some((head >> 32) as u32);
        Some([(head as u32 >> 8).checked_sub(crate::key::NAMED_FIELD), value])
    };
    core::iter::from_fn(of_next).flatten().flatten()
}

/// Appends attributes to some words. Each method returns `None` if there is no room.
#[derive(Debug)]
pub struct Encoder<'a, W> {
    out: &'a [W],
    used: usize,
}

impl<'a, W: Word> Encoder<'a, W> {
    /// Starts at the first word of `out`.
    #[inline(always)]
    pub fn new(out: &'a [W]) -> Self {
        Self { out, used: 0 }
    }

    /// How many words have been written.
    #[inline(always)]
    pub fn used(&self) -> usize {
        self.used
    }

    #[inline(always)]
    fn push(&mut self, word: u64) -> Option<()> {
        self.out.get(self.used)?.store(word, Relaxed);
        self.used += 1;
        Some(())
    }

    #[inline(always)]
    fn push_wide(&mut self, kind: u8, key: u32, word: u64) -> Option<()> {
        self.push(head(kind, key, 0))?;
        self.push(word)
    }

    /// Appends an unsigned integer.
    #[inline(always)]
    pub fn uint(&mut self, key: u32, value: u64) -> Option<()> {
        match u32::try_from(value) {
            Ok(small) => self.push(head(SMALL_UINT, key, small)),
            Err(_) => self.push_wide(UINT, key, value),
        }
    }

    /// Appends a signed integer.
    #[inline(always)]
    pub fn int(&mut self, key: u32, value: i64) -> Option<()> {
        match i32::try_from(value) {
            Ok(small) => self.push(head(SMALL_INT, key, small as u32)),
            Err(_) => self.push_wide(INT, key, value as u64),
        }
    }

    /// Appends a float.
    #[inline(always)]
    pub fn float(&mut self, key: u32, value: f64) -> Option<()> {
        self.push_wide(FLOAT, key, value.to_bits())
    }

    /// Appends a boolean.
    #[inline(always)]
    pub fn bool(&mut self, key: u32, value: bool) -> Option<()> {
        self.push(head(BOOL, key, value.into()))
    }

    /// Appends the id of a text in the name table.
    #[inline(always)]
    pub fn name(&mut self, key: u32, id: u32) -> Option<()> {
        self.push(head(NAME, key, id))
    }

    /// Appends a reading of the recording's clock.
    #[inline(always)]
    pub fn ticks(&mut self, key: u32, ticks: u64) -> Option<()> {
        self.push_wide(TICKS, key, ticks)
    }

    /// Appends text, cut to `limit` bytes.
    #[inline(always)]
    pub fn text(&mut self, key: u32, bytes: &[u8], limit: usize) -> Option<()> {
        if bytes.len() > limit {
            return self.cut_text(key, bytes, limit);
        }
        self.push(head(TEXT, key, bytes.len() as u32))?;
        text::words(bytes).try_for_each(|word| self.push(word))
    }

    #[cold]
    #[inline(never)]
    fn cut_text(&mut self, key: u32, bytes: &[u8], limit: usize) -> Option<()> {
        let mut buffer = [0; MAX_TEXT_BYTES];
        let kept = text::cut(bytes, buffer.get_mut(..limit.min(MAX_TEXT_BYTES))?);
        self.push(head(TEXT | CUT, key, kept.len() as u32))?;
        text::words(kept.as_bytes()).try_for_each(|word| self.push(word))
    }

    /// Appends a list of integers, cut to `limit` bytes.
    #[inline(always)]
    pub fn list(
        &mut self,
        key: u32,
        signed: bool,
        items: impl ExactSizeIterator<Item = u64>,
        limit: usize,
    ) -> Option<()> {
        let count = items.len().min(limit / 8);
        let cut = if count < items.len() { CUT } else { 0 };
        self.push(head(if signed { INTS } else { UINTS } | cut, key, count as u32 * 8))?;
        items.take(count).try_for_each(|word| self.push(word))
    }

    /// Appends any stored value, cut to `limit` bytes.
    pub fn raw(&mut self, key: u32, value: Raw<'_>, limit: usize) -> Option<()> {
        match value {
            Raw::Uint(value) => self.uint(key, value),
            Raw::Int(value) => self.int(key, value),
            Raw::Float(value) => self.float(key, value),
            Raw::Bool(value) => self.bool(key, value),
            Raw::Name(id) => self.name(key, id),
            Raw::Ticks(ticks) => self.ticks(key, ticks),
            Raw::Text(bytes) => self.text(key, bytes, limit),
            Raw::Ints(items) => self.list(key, true, items.iter().map(|&item| item as u64), limit),
            Raw::Uints(items) => self.list(key, false, items.iter().copied(), limit),
            Raw::Unknown => Some(()),
        }
    }
}

/// Fits attributes into `out` by cutting the longest texts and lists first, and then by leaving
/// out the last attributes. `encode` writes them with a limit on each value's bytes, and reports
/// the words used after each whole attribute. Returns the number of words.
pub fn fit(
    out: &mut [u64],
    mut encode: impl FnMut(&mut Encoder<'_, core::cell::Cell<u64>>, usize, &mut usize) -> Option<()>,
) -> usize {
    let mut attempt = |limit_words: usize| {
        let mut whole = 0;
        let fits = encode(&mut Encoder::new(cells(out)), limit_words * 8, &mut whole).is_some();
        (fits, whole)
    };
    let (mut fitting, mut too_long) = (1, MAX_TEXT_BYTES / 8);
    if let (true, words) = attempt(too_long) {
        return words;
    }
    while too_long - fitting > 1 {
        let middle = fitting.midpoint(too_long);
        if attempt(middle).0 { fitting = middle } else { too_long = middle }
    }
    attempt(fitting).1
}

/// Copies the attributes in `words` to a shorter `out`, as [`fit`] does.
pub fn shorten(words: &[u64], out: &mut [u64]) -> usize {
    fit(out, |encoder, limit, whole| {
        Attributes(words).try_for_each(|attribute| {
            encoder.raw(attribute.key, attribute.value, limit)?;
            *whole = encoder.used();
            Some(())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_survives_a_round_trip() {
        let values = [
            Raw::Uint(7),
            Raw::Uint(u64::MAX),
            Raw::Int(-7),
            Raw::Int(i64::MIN),
            Raw::Float(-0.5),
            Raw::Bool(true),
            Raw::Name(9),
            Raw::Ticks(1 << 40),
            Raw::Text(b"nine byte"),
            Raw::Ints(&[-1, 2]),
            Raw::Uints(&[]),
        ];
        let mut words = [0; 32];
        let mut encoder = Encoder::new(cells(&mut words));
        values.iter().for_each(|&value| encoder.raw(5, value, 1024).unwrap());
        let used = encoder.used();
        assert!(Attributes(&words[..used]).map(|attribute| attribute.value).eq(values));
    }

    #[test]
    fn the_longest_text_is_cut_first() {
        let mut words = [0; 64];
        let mut encoder = Encoder::new(cells(&mut words));
        encoder.text(1, &[b'x'; 200], 1024).unwrap();
        encoder.text(2, b"a short text", 1024).unwrap();
        let (used, mut out) = (encoder.used(), [0; 6]);
        let length = shorten(&words[..used], &mut out);
        let expected = [(Raw::Text("xxxxxxxxxxxxx…".as_bytes()), true), (Raw::Text(b"a short text"), false)];
        assert!(Attributes(&out[..length]).map(|kept| (kept.value, kept.cut)).eq(expected));
    }
}
