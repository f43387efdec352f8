//! Conditions as people write them, in the manner of a shell, of SQL or of Python.

use std::ops::Range;

use steptrace_format::syntax::{self, Expected};

use super::Comparison::{self, AtLeast, AtMost, Equal, Greater, Less, Unequal};
use super::Condition;
use crate::number::Number;

const FORMS: Expected = Expected(
    "a field, one of = != < <= > >=, and a value, such as 'batch_size>=8' or 'tenant=eu-*'; \
     keep the quotes, or the shell takes < and > for itself",
);
/// The longer signs come first.
const SIGNS: [(&str, Comparison); 13] = [
    ("==", Equal),
    ("!=", Unequal),
    ("<>", Unequal),
    ("<=", AtMost),
    ("=<", AtMost),
    (">=", AtLeast),
    ("=>", AtLeast),
    ("≠", Unequal),
    ("≤", AtMost),
    ("≥", AtLeast),
    ("=", Equal),
    ("<", Less),
    (">", Greater),
];
const QUOTES: [(char, char); 5] = [('\'', '\''), ('"', '"'), ('`', '`'), ('‘', '’'), ('“', '”')];
const MOST_BYTES: usize = 4096;

/// The places of the characters that are not in quotes. An apostrophe within a word opens none.
fn unquoted_places(text: &str) -> impl Iterator<Item = usize> {
    let (mut closing, mut previous) = (None, ' ');
    text.char_indices().filter_map(move |(at, c)| {
        let was_quoted = closing.is_some();
        closing = match closing {
            Some(_) => closing.filter(|&quote| quote != c),
            None => QUOTES.iter().find(|pair| pair.0 == c && !previous.is_alphanumeric()).map(|pair| pair.1),
        };
        previous = c;
        (!was_quoted && closing.is_none()).then_some(at)
    })
}

/// The first of `words` outside quotes, in any letter case: where it is, and which.
fn find<'w>(text: &str, words: impl Iterator<Item = &'w str> + Clone) -> Option<(Range<usize>, usize)> {
    unquoted_places(text).find_map(|at| {
        let is_here = |word: &str| text.get(at..at + word.len()).is_some_and(|found| found.eq_ignore_ascii_case(word));
        words.clone().enumerate().find(|(_, word)| is_here(word)).map(|(which, word)| (at..at + word.len(), which))
    })
}

fn split_at_sign(text: &str) -> Option<(&str, Comparison, &str)> {
    let (sign, which) = find(text, SIGNS.iter().map(|sign| sign.0))?;
    Some((text[..sign.start].trim(), SIGNS[which].1, text[sign.end..].trim()))
}

/// Cuts `text` at each of `words` that has a comparison after it. Any other is part of a value.
fn split_at_words<'t>(text: &'t str, words: &[&str]) -> Vec<&'t str> {
    let (mut pieces, mut start, mut searched) = (Vec::new(), 0, 0);
    let next =
        |from: usize| find(&text[from..], words.iter().copied()).map(|(word, _)| from + word.start..from + word.end);
    while let Some(word) = next(searched) {
        searched = word.end;
        if split_at_sign(&text[searched..next(searched).map_or(text.len(), |after| after.start)]).is_some() {
            pieces.push(&text[start..word.start]);
            start = searched;
        }
    }
    pieces.push(&text[start..]);
    pieces
}

fn without_quotes(text: &str) -> Option<&str> {
    QUOTES.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close))
}

/// Takes off spaces, a trailing comma, and quotes or parentheses that are around all of a comparison.
fn unwrapped(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').trim_end_matches([',', ';']);
    let quoted = without_quotes(text).filter(|_| split_at_sign(text).is_none());
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')').filter(|inner| !inner.contains(')'));
    quoted.or_else(bracketed).unwrap_or(text).trim()
}

pub(super) fn plain_number(text: &str) -> Option<Number> {
    let whole = text.parse::<u64>().map(i128::from).or_else(|_| text.parse::<i64>().map(i128::from));
    whole.map(Number::Whole).or_else(|_| text.parse::<f64>().map(Number::from)).ok()
}

/// A duration needs a field whose name ends in its unit. `4k` is no number, since it can mean 4,000 or 4,096.
fn number(field: &str, text: &str) -> Option<Number> {
    let plain = text.replace('_', "").replace('−', "-").to_ascii_lowercase();
    let whole = |number: u64| Number::Whole(number.into());
    let hexadecimal = || u64::from_str_radix(plain.strip_prefix("0x")?, 16).ok().map(whole);
    let size = || syntax::parse_size(text).ok().filter(|_| plain.ends_with('b')).map(whole);
    let duration = || {
        let unit_ns = syntax::parse_duration(&format!("1{}", field.rsplit_once('_')?.1)).ok()?;
        Some(Number::from(syntax::parse_duration(text).ok()? as f64 / unit_ns as f64))
    };
    plain_number(&plain).or_else(hexadecimal).or_else(size).or_else(duration)
}

impl Comparison {
    /// The same with its sides swapped.
    fn mirrored(self) -> Self {
        match self {
            Less => Greater,
            AtMost => AtLeast,
            Greater => Less,
            AtLeast => AtMost,
            Equal | Unequal => self,
        }
    }
}

impl Condition {
    /// Parses one condition, or several that are joined by `and`, `&&` or commas, or a range such as `4<=rows<64`.
    ///
    /// # Errors
    ///
    /// The forms that it takes, if the text has none of them.
    pub fn parse(text: &str) -> Result<Vec<Self>, Expected> {
        if text.len() > MOST_BYTES {
            return Err(Expected("a condition of at most 4,096 bytes"));
        }
        let text = unwrapped(text);
        if split_at_words(text, &[" or ", "||"]).len() > 1 {
            return Err(Expected("conditions that must all hold; in place of `or`, use a range or a glob"));
        }
        let mut all = Vec::new();
        for piece in split_at_words(text, &[" and ", "&&", ",", ";"]) {
            let (left, comparison, right) = split_at_sign(unwrapped(piece)).ok_or(FORMS)?;
            if !left.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) || plain_number(right).is_some() {
                all.push(Self::new(left, comparison, right)?);
            } else if let Some((field, second, limit)) = split_at_sign(right) {
                all.extend([Self::new(field, comparison.mirrored(), left)?, Self::new(field, second, limit)?]);
            } else {
                all.push(Self::new(right, comparison.mirrored(), left)?);
            }
        }
        Ok(all)
    }

    fn new(field: &str, comparison: Comparison, operand: &str) -> Result<Self, Expected> {
        if field.is_empty() || operand.is_empty() || operand.starts_with(['=', '~']) {
            return Err(FORMS);
        }
        let [field, operand] = [field, operand].map(|text| without_quotes(text).unwrap_or(text));
        let number = number(field, operand);
        let widened = number.and_then(|number| {
            let narrow = number.as_f64() as f32;
            let prints_the_same = narrow.fract() != 0.0 && narrow.to_string().parse() == Ok(number.as_f64());
            prints_the_same.then(|| f64::from(narrow).into())
        });
        Ok(Self { field: field.to_owned(), comparison, operand: operand.to_owned(), number, widened })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> String {
        let show = |found: &Condition| format!("{}|{:?}|{}", found.field, found.comparison, found.operand);
        Condition::parse(text).unwrap().iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn one_condition_has_many_spellings() {
        let spellings = [
            "rows>=8",
            " rows >= 8 ",
            "rows\u{a0}≥\u{a0}8",
            "rows=>8",
            "8<=rows",
            "'rows>=8'",
            "“rows >= 8”",
            "\"rows\" >= '8'",
            "(rows>=8)",
            "\u{feff}rows>=8,\r\n",
        ];
        spellings.iter().for_each(|text| assert_eq!(parsed(text), "rows|AtLeast|8", "{text}"));
    }

    #[test]
    fn several_can_be_joined() {
        for text in ["a>1 and a<=5", "a>1 AND a<=5", "a>1&&a<=5", "a>1, a<=5", "1<a<=5", "(a>1) and (a<=5)"] {
            assert_eq!(parsed(text), "a|Greater|1 a|AtMost|5", "{text}");
        }
    }

    #[test]
    fn a_value_can_hold_anything() {
        assert_eq!(parsed("message=rock and roll, or not"), "message|Equal|rock and roll, or not");
        assert_eq!(parsed("query='a=1 and b=2' and n<>3"), "query|Equal|a=1 and b=2 n|Unequal|3");
        assert_eq!(parsed("message==can't *, n=1"), "message|Equal|can't * n|Equal|1");
        assert_eq!(parsed("url=/a?b=c"), "url|Equal|/a?b=c");
        assert_eq!(parsed("Input Dims=[2,3]"), "Input Dims|Equal|[2,3]");
    }

    #[test]
    fn what_is_no_condition_is_refused() {
        for text in ["", "rows", "rows>", "=8", "rows===8", "rows=~8", "a=1 or a=2", "a=1||b=2", "rows and a=1"] {
            assert!(Condition::parse(text).is_err(), "{text}");
        }
    }
}
