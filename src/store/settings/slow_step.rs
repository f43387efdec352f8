//! What makes a step slow enough to be saved.

use std::str::FromStr;
use std::time::Duration;

use steptrace_format::syntax::{self, Expected};

use super::Error;

/// The limit past which a step is saved. It is parsed from the forms that `STEPTRACE_SLOW_STEP` takes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum SlowStep {
    /// A fixed time.
    LongerThan(Duration),
    /// A multiple of the median of the session's last 64 steps, once it has had 5.
    TimesMedian(f64),
}

impl SlowStep {
    pub(super) fn parse(text: &str) -> Result<Self, Expected> {
        const FORMS: Expected =
            Expected("a duration such as 250ms, 0.25s or 1m30s, or a multiple of the median such as 3x");
        let text = syntax::normalize(text);
        let factor = text.trim_end_matches("median").strip_suffix(['x', '×']).or_else(|| text.strip_prefix(['x', '×']));
        match factor {
            Some(factor) => {
                factor.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor >= 1.0).map(Self::TimesMedian)
            }
            None => syntax::parse_duration(&text)
                .ok()
                .filter(|&ns| ns > 0)
                .map(|ns| Self::LongerThan(Duration::from_nanos(ns))),
        }
        .ok_or(FORMS)
    }
}

impl FromStr for SlowStep {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(|expected| Error::invalid(text, expected))
    }
}
