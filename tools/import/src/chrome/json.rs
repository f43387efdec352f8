//! JSON values as they stand in the text, which are decoded only when they are needed.

use std::borrow::Cow;

use jiter::{Jiter, JiterResult, Peek};

use crate::error::{Error, Result};
use crate::timeline::MOST_NS;

/// The text of one value that is well formed, or nothing where there was none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Json<'j>(&'j [u8]);

/// Python writes `NaN` and `Infinity`, and viewers put up with them.
pub(super) fn parser(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text).with_allow_inf_nan()
}

/// Goes through the object that `parser`, which reads `text`, has come to. `take` gets each key without its quotes, and
/// must read the value.
#[inline(always)]
pub(super) fn members<'j>(
    text: &'j [u8],
    parser: &mut Jiter<'j>,
    mut take: impl FnMut(&'j [u8], &mut Jiter<'j>) -> JiterResult<()>,
) -> JiterResult<()> {
    // The parser lends a key only until its next call.
    let in_text = |key: &[u8]| &text[key.as_ptr().addr() - text.as_ptr().addr()..][..key.len()];
    let mut next = parser.next_object_bytes()?.map(in_text);
    while let Some(key) = next {
        take(key, parser)?;
        next = parser.next_key_bytes()?.map(in_text);
    }
    Ok(())
}

/// The text that stood between quotes. What is not UTF-8 is replaced.
#[inline]
pub(super) fn unescape(raw: &[u8]) -> Cow<'_, str> {
    #[cold]
    fn slowly(raw: &[u8]) -> Cow<'_, str> {
        let quoted = format!("\"{}\"", String::from_utf8_lossy(raw));
        parser(quoted.as_bytes())
            .next_str()
            .map_or_else(|_| String::from_utf8_lossy(raw), |text| text.to_owned().into())
    }
    str::from_utf8(raw).ok().filter(|_| !raw.contains(&b'\\')).map_or_else(|| slowly(raw), Cow::Borrowed)
}

/// The value of digits alone.
#[inline]
fn digits(text: &[u8]) -> Option<u64> {
    let add = |sum: u64, &byte: &u8| {
        sum.checked_mul(10)?.checked_add(byte.checked_sub(b'0').filter(|&digit| digit < 10)?.into())
    };
    text.iter().try_fold(0, add).filter(|_| !text.is_empty())
}

impl<'j> Json<'j> {
    #[inline(always)]
    pub(super) fn read(parser: &mut Jiter<'j>) -> JiterResult<Self> {
        let (peek, start) = (parser.peek()?, parser.current_index());
        match peek {
            Peek::String => drop(parser.known_bytes()?),
            _ if peek.is_num() => drop(parser.known_number_bytes(peek)?),
            _ => parser.known_skip(peek)?,
        }
        Ok(Self(parser.slice_to_current(start)))
    }

    pub(super) fn is_absent(self) -> bool {
        matches!(self.0, b"" | b"null")
    }

    pub(super) fn is_text(self) -> bool {
        self.0.starts_with(b"\"")
    }

    pub(super) fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    /// Without quotes, so that `7` and `"7"` are alike. It is empty for `null`.
    #[inline]
    pub(super) fn bare(self) -> &'j [u8] {
        match self.0 {
            [b'"', inside @ .., _] => inside,
            b"null" => b"",
            other => other,
        }
    }

    /// A string's text, or how any other value is spelled, on one line.
    #[inline]
    pub(super) fn text(self) -> Cow<'j, str> {
        match self.0 {
            [b'[' | b'{', ..] if self.0.contains(&b'\n') => {
                let lines: Vec<_> = self.0.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
                let spaced = |line: &&[u8]| [*line, if line.ends_with(b",") { &b" "[..] } else { b"" }].concat();
                String::from_utf8_lossy(&lines.iter().flat_map(spaced).collect::<Vec<_>>()).into_owned().into()
            }
            [b'[' | b'{', ..] => String::from_utf8_lossy(self.0),
            _ => unescape(self.bare()),
        }
    }

    pub(super) fn bool(self) -> Option<bool> {
        matches!(self.0, b"true" | b"false").then(|| self.0 == b"true")
    }

    /// Here and below, a number can be in quotes.
    #[inline]
    pub(super) fn uint(self) -> Option<u64> {
        let bare = self.bare();
        digits(bare).or_else(|| digits(bare.strip_suffix(b".0")?))
    }

    pub(super) fn int(self) -> Option<i64> {
        str::from_utf8(self.bare()).ok()?.parse().ok()
    }

    pub(super) fn float(self) -> Option<f64> {
        str::from_utf8(self.bare()).ok()?.trim().parse().ok()
    }

    /// Microseconds, as nanoseconds. A double could not hold a Unix time so exactly.
    #[inline]
    pub(super) fn time_ns(self, what: &str) -> Result<i64> {
        let bare = self.bare();
        let exactly = || {
            let (whole, fraction) = bare.split_at(bare.iter().position(|&byte| byte == b'.').unwrap_or(bare.len()));
            let fraction = fraction.get(1..).unwrap_or(b"");
            let place = |at: usize| fraction.get(at).map_or(0, |&digit| u64::from(digit - b'0'));
            fraction.iter().all(u8::is_ascii_digit).then_some(())?;
            let rest_ns = place(0) * 100 + place(1) * 10 + place(2) + u64::from(place(3) >= 5);
            i64::try_from(digits(whole)?.checked_mul(1000)?.checked_add(rest_ns)?).ok()
        };
        match exactly().or_else(|| self.float().filter(|us| !us.is_nan()).map(|us| (us * 1000.0).round() as i64)) {
            Some(ns) if (-MOST_NS..=MOST_NS).contains(&ns) => Ok(ns),
            Some(_) => Err(self.refusal(what, "microseconds within 126 years of 0")),
            None => Err(self.refusal(what, "a number of microseconds")),
        }
    }

    #[cold]
    pub(super) fn refusal(self, what: &str, expected: &str) -> Error {
        match String::from_utf8_lossy(&self.0[..self.0.len().min(40)]) {
            found if found.is_empty() => Error::new(format_args!("this event has no `{what}`")),
            found => Error::new(format_args!("this event's `{what}` must be {expected}, and is {found}")),
        }
    }

    /// The keys and values of an object. Anything else has none.
    pub(super) fn members(self) -> Vec<(&'j [u8], Self)> {
        let mut found = Vec::new();
        let _ = members(self.0, &mut parser(self.0), |key, parser| {
            Self::read(parser).map(|value| found.push((key, value)))
        });
        found
    }

    pub(super) fn get(self, key: &str) -> Self {
        self.members().into_iter().rfind(|found| found.0 == key.as_bytes()).unwrap_or_default().1
    }

    /// The items of an array that has only integers, and at least one.
    pub(super) fn ints(self) -> Option<Vec<i64>> {
        let inside = self.0.strip_prefix(b"[")?.strip_suffix(b"]")?;
        inside.split(|&byte| byte == b',').map(|item| str::from_utf8(item.trim_ascii()).ok()?.parse().ok()).collect()
    }
}
