//! The forms in which people write sizes, durations, levels and globs.
//!
//! Letter case, spaces, quotes and a trailing comma make no difference. Each parser returns the
//! accepted forms as its error.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use crate::{Category, MAX_LEVEL};

/// What a value should have looked like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expected(pub &'static str);

impl fmt::Display for Expected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "expected {}", self.0)
    }
}

impl core::error::Error for Expected {}

/// Removes surrounding spaces and quotes, and a trailing comma.
pub fn trim(text: &str) -> &str {
    let padding = |c: char| c.is_whitespace() || "\"'“”‘’\u{feff}".contains(c);
    text.trim_start_matches(padding).trim_end_matches(|c| padding(c) || c == ',')
}

/// Trims `text`, lowers its case and removes its spaces.
pub fn normalize(text: &str) -> String {
    trim(text).chars().filter(|c| !c.is_whitespace()).map(|c| c.to_ascii_lowercase()).collect()
}

/// Splits a leading decimal number from the rest.
fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != '_').unwrap_or(text.len()))
}

/// A decimal number times `unit`, exactly, rounded down.
fn scale(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (mut value, mut divisor, mut digits) = (0u128, 1u128, 0);
    for (part, base) in [(whole, 1), (fraction, 10)] {
        for digit in part.chars().filter(|&c| c != '_') {
            value = value.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())?;
            divisor = divisor.checked_mul(base)?;
            digits += 1;
        }
    }
    u64::try_from(value.checked_mul(unit.into())? / divisor).ok().filter(|_| digits > 0)
}

/// Parses a size in bytes. K, M, G and T are powers of 1,024.
pub fn parse_size(text: &str) -> Result<u64, Expected> {
    const FORMS: Expected = Expected("a size such as 65536, 64KiB, 32M or 1.5 GB");
    let text = normalize(text);
    let (number, unit) = split_number(&text);
    let shift = match unit {
        "" | "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(FORMS),
    };
    scale(number, 1 << shift).ok_or(FORMS)
}

/// Parses a duration into nanoseconds. Every number but a lone 0 needs a unit, and `M` is none.
pub fn parse_duration(text: &str) -> Result<u64, Expected> {
    const FORMS: Expected = Expected("a duration such as 250ms, 0.25s or 1m30s (units: ns, us, ms, s, m, h, d)");
    const SECOND: u64 = 1_000_000_000;
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| matches!(unit, "M" | "Ms")) {
        return Err(Expected("min for minutes, or d for days: M is ambiguous, since it often means months"));
    }
    let text = normalize(text);
    if text == "0" {
        return Ok(0);
    }
    let (mut rest, mut total) = (text.as_str(), 0u64);
    loop {
        let (number, after) = split_number(rest);
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let unit = match unit {
            "ns" | "nsec" => 1,
            "us" | "µs" | "μs" | "usec" => 1_000,
            "ms" | "msec" | "millis" => 1_000_000,
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600 * SECOND,
            "d" | "day" | "days" => 86_400 * SECOND,
            "w" | "week" | "weeks" => 7 * 86_400 * SECOND,
            _ => return Err(FORMS),
        };
        total = scale(number, unit).and_then(|part| total.checked_add(part)).ok_or(FORMS)?;
        rest = after;
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// Parses a category's name. Underscores and hyphens make no difference.
pub fn parse_category(text: &str) -> Result<Category, Expected> {
    const FORMS: Expected = Expected(
        "one of the categories compute, inner, schedule_closure, run_closure, communication, memcpy, \
         memory, input, wait, launch, kernel, forward, backward, optimization, step, user",
    );
    let text = normalize(text);
    let letters = |name: &str| name.replace(['_', '-'], "");
    Category::ALL.iter().copied().find(|category| letters(category.as_str()) == letters(&text)).ok_or(FORMS)
}

/// A level for each category, in the order of [`Category::ALL`].
pub type Levels = [u8; Category::ALL.len()];

const LEVEL_FORMS: Expected = Expected("0, 1, 2, 3, 4, on, off or all, or a list such as 1,compute=2,memory=0");

/// Parses levels such as `1,compute=2,memory=0`. A level for a category wins over the general one.
pub fn parse_levels(text: &str) -> Result<Levels, Expected> {
    let level = |text: &str| match text {
        "0" | "off" | "false" | "no" | "none" => Ok(0),
        "1" | "on" | "true" | "yes" => Ok(1),
        "2" => Ok(2),
        "3" => Ok(3),
        "4" | "all" => Ok(MAX_LEVEL),
        _ => Err(LEVEL_FORMS),
    };
    // Optimized code reads the unused half of a `None`, which valgrind would report in the host.
    const UNSET: u8 = u8::MAX;
    let (mut general, mut specific) = (0, [UNSET; Category::ALL.len()]);
    for item in normalize(text).split([',', ';']).map(trim).filter(|item| !item.is_empty()) {
        match (item.split_once(['=', ':']), parse_category(item)) {
            (Some((name, value)), _) => specific[parse_category(name)? as usize] = level(trim(value))?,
            (None, Ok(category)) => specific[category as usize] = 1,
            (None, Err(_)) => general = level(item)?,
        }
    }
    Ok(specific.map(|level| if level == UNSET { general } else { level }))
}

/// Parses the value of `STEPTRACE`: levels, and whether `standby` is among them.
pub fn parse_switch(text: &str) -> Result<(Levels, bool), Expected> {
    const FORMS: Expected = Expected("0, 1, 2, 3, 4, on, off, all or standby, or a list such as 1,compute=2,memory=0");
    let text = normalize(text);
    let (standby, levels): (Vec<_>, Vec<_>) =
        text.split([',', ';']).partition(|item| matches!(trim(item), "standby" | "stand-by"));
    let levels =
        parse_levels(&levels.join(",")).map_err(|expected| if expected == LEVEL_FORMS { FORMS } else { expected })?;
    Ok((levels, !standby.is_empty()))
}

/// Writes levels in the shortest form that [`parse_levels`] reads.
pub fn write_levels(levels: &Levels, out: &mut impl fmt::Write) -> fmt::Result {
    let uses = |level: &u8| levels.iter().filter(|&other| other == level).count();
    let general = (0..=MAX_LEVEL).max_by_key(uses).unwrap_or(0);
    write!(out, "{general}")?;
    let mut exceptions = Category::ALL.iter().zip(levels).filter(|&(_, &level)| level != general);
    exceptions.try_for_each(|(category, level)| write!(out, ",{category}={level}"))
}

/// Checks a glob for [`glob_matches`].
pub fn check_glob(glob: &str) -> Result<(), Expected> {
    let trailing_backslashes = glob.chars().rev().take_while(|&c| c == '\\').count();
    if glob.is_empty() || trailing_backslashes % 2 == 1 {
        return Err(Expected(r"a name or a glob such as conv*, layer?/bias or a\*b (* is any text, ? one character)"));
    }
    Ok(())
}

/// Whether `glob` matches all of `text`. `*` is any text, `?` one character, and `\` escapes.
pub fn glob_matches(glob: &str, text: &str) -> bool {
    let (mut glob, mut text) = (glob.chars(), text.chars());
    let mut last_star = None;
    loop {
        let matched = match glob.next() {
            Some('*') if glob.as_str().is_empty() => return true,
            Some('*') => {
                last_star = Some((glob.clone(), text.clone()));
                true
            }
            Some('?') => text.next().is_some(),
            Some('\\') => glob.next().is_some_and(|literal| text.next() == Some(literal)),
            Some(literal) => text.next() == Some(literal),
            None if text.as_str().is_empty() => return true,
            None => false,
        };
        if !matched {
            let Some((after_star, swallowed)) = &mut last_star else { return false };
            if swallowed.next().is_none() {
                return false;
            }
            (glob, text) = (after_star.clone(), swallowed.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [("64KiB", 64 << 10), ("32m", 32 << 20), (" '1.5 GB', ", 3 << 29), ("1_000", 1000)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "M", "-1M", "1.2.3", "1,5G", "12 parsecs", "99999999999T", "."] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for text in ["250ms", "250 ms", "0.25s", "250000µs", "\"250MS\""] {
            assert_eq!(parse_duration(text), Ok(250_000_000), "{text}");
        }
        assert_eq!(parse_duration("1m30s"), Ok(90_000_000_000));
        for text in ["", "250", "ms", "1m30", "-1s", "1M", "6 M", "1d2M", "3Ms", "1mo", "999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn levels() {
        let levels = parse_levels(" Compute = 2, ON, memory=off, RunClosure=all,").unwrap();
        let mut text = String::new();
        write_levels(&levels, &mut text).unwrap();
        assert_eq!(text, "1,compute=2,run_closure=4,memory=0");
        assert_eq!(parse_levels(""), Ok([0; 16]));
        for text in ["5", "compute=9", "cpu=1", "maybe"] {
            assert!(parse_levels(text).is_err(), "{text}");
        }
    }

    #[test]
    fn globs() {
        for (glob, text) in [("a*c", "abbc"), ("*", ""), ("?", "🦀"), (r"a\*", "a*"), ("*ab", "aab"), ("x[0]", "x[0]")]
        {
            assert!(glob_matches(glob, text), "{glob} {text}");
        }
        for (glob, text) in [("a*c", "abcd"), ("?", ""), (r"a\*", "ab"), ("a", "ab")] {
            assert!(!glob_matches(glob, text), "{glob} {text}");
        }
        assert!(check_glob(r"a\").is_err());
    }
}
