//! What a summary can be grouped by.

use std::fmt;
use std::str::FromStr;

use steptrace_format::syntax::{self, Expected};

/// A field's name, one of [`GroupKey::NAMES`], or a length of time as in `time:10s`. It displays as it was written.
///
/// `field:NAME` is a field, whatever its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupKey {
    text: String,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Field(String),
    Thread,
    Tid,
    Process,
    Rank,
    Host,
    Device,
    Session,
    Step,
    /// Intervals of so many nanoseconds, from the start of the run.
    Time(u64),
}

impl GroupKey {
    /// The keys that need no field.
    pub const NAMES: [&str; 8] = ["thread", "tid", "process", "rank", "host", "device", "session", "step"];

    /// Whether its values are nanoseconds since the start of the run.
    pub fn is_time(&self) -> bool {
        matches!(self.kind, Kind::Time(_))
    }
}

impl FromStr for GroupKey {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        use Kind::{Device, Host, Process, Rank, Session, Step, Thread, Tid};
        const INTERVAL: Expected = Expected("time with the length of an interval, such as time:10s or time:250ms");
        let text = syntax::trim(text);
        let (word, rest) = text.split_once([':', '=']).map_or((text, None), |(word, rest)| (word, Some(rest)));
        let word = syntax::normalize(word);
        let mut named = Self::NAMES.into_iter().zip([Thread, Tid, Process, Rank, Host, Device, Session, Step]);
        let kind = match (word.as_str(), rest) {
            ("", None) => return Err(Expected("a field, thread, rank, host, device, or a time such as time:10s")),
            ("time", _) => {
                Kind::Time(syntax::parse_duration(rest.unwrap_or("")).ok().filter(|&ns| ns > 0).ok_or(INTERVAL)?)
            }
            ("field", Some(name)) => Kind::Field(syntax::trim(name).to_owned()),
            _ => match named.find(|(name, _)| *name == word && rest.is_none()) {
                Some((_, kind)) => kind,
                None => Kind::Field(text.to_owned()),
            },
        };
        Ok(Self { text: text.to_owned(), kind })
    }
}

impl fmt::Display for GroupKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
