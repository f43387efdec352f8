//! The files through which the tool changes what a running process records.
//!
//! A process that listens creates [`REQUEST_FILE`] in its folder. The tool replaces it, and the
//! process answers by writing the request's id to [`APPLIED_FILE`].

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;

use crate::syntax::{self, Levels};
use crate::text::MAX_TEXT_BYTES;

/// Holds the latest [`Request`].
pub const REQUEST_FILE: &str = "control";
/// Starts the name of a request that the tool is still writing.
pub const DRAFT_PREFIX: &str = ".control-draft-";
/// Holds the id of the latest request that is in effect.
pub const APPLIED_FILE: &str = "control-applied";
/// The folder, in a process's folder, that holds its captures.
pub const CAPTURES_FOLDER: &str = "captures";
/// Starts the name of a data folder that `steptrace record -o` drains. Only that removes its recordings.
pub const DRAINED_FOLDER_PREFIX: &str = "steptrace-record-";
/// The variable in which `steptrace record -o` gives the key of the annex that it drains too.
pub const ANNEX_VARIABLE: &str = "STEPTRACE_ANNEX";
/// The most bytes that the muted globs can take, one per line.
pub const MAX_MUTED_BYTES: usize = MAX_TEXT_BYTES;
/// No request is longer.
pub const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// Lines of `key=value`. Readers ignore the keys that they do not know.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// Is higher than that of the request before it. Once it is in effect, so are the changes of all earlier ones.
    pub id: u64,
    /// What to record, or `None` to leave that as it is.
    pub levels: Option<Levels>,
    /// All the globs of names to leave out.
    pub muted: Vec<String>,
}

impl Request {
    /// Reads a request, unless it is malformed.
    pub fn parse(text: &str) -> Option<Self> {
        let mut request = Self::default();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            match key {
                "id" => request.id = value.parse().ok()?,
                "filter" => request.levels = Some(syntax::parse_levels(value).ok()?),
                "mute" => request.muted.push(value.to_string()),
                _ => {}
            }
        }
        (request.muted.join("\n").len() <= MAX_MUTED_BYTES).then_some(request)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "id={}", self.id)?;
        if let Some(levels) = &self.levels {
            formatter.write_str("filter=")?;
            syntax::write_levels(levels, formatter)?;
            writeln!(formatter)?;
        }
        self.muted.iter().try_for_each(|glob| writeln!(formatter, "mute={glob}"))
    }
}
