//! Which categories are wanted, and how finely.

use std::fmt;
use std::str::FromStr;

use steptrace_format::syntax::{self, Levels};
use steptrace_format::{Category, MAX_LEVEL};

use super::Error;

/// A level for each category: 0 for none of its events, up to 4 for all.
///
/// It is parsed from, and displayed in, the form that `STEPTRACE` takes.
///
/// ```
/// use steptrace::{Category, Filter};
///
/// let filter = Filter::level(1).with(Category::Compute, 2);
/// assert_eq!(filter, "1,compute=2".parse().unwrap());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filter(pub(crate) Levels);

impl Filter {
    /// Wants nothing.
    pub const OFF: Self = Self::level(0);

    /// The same level for every category. Levels above 4 count as 4.
    pub const fn level(level: u8) -> Self {
        Self([if level > MAX_LEVEL { MAX_LEVEL } else { level }; Category::ALL.len()])
    }

    /// Changes one category's level.
    #[must_use]
    pub const fn with(mut self, category: Category, level: u8) -> Self {
        self.0[category as usize] = Self::level(level).0[0];
        self
    }

    /// A category's level.
    pub const fn level_of(&self, category: Category) -> u8 {
        self.0[category as usize]
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        syntax::parse_levels(text).map(Self).map_err(|expected| Error::invalid(text, expected))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        syntax::write_levels(&self.0, formatter)
    }
}
