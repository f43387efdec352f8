//! The formats of `steptrace export`.

mod chrome;
mod clocks;
mod details;
mod folded;
mod json;
mod parquet;
mod perfetto;
mod snippet;
mod timeline;
mod xspace;

use std::path::Path;

use anyhow::Result;
use steptrace_decode::{Gap, Process, Report, Run, Selection, Span};

use crate::output::file::write_whole;
use crate::output::units;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// A timeline for ui.perfetto.dev (.pftrace, .perfetto-trace)
    Perfetto,
    /// A timeline in Chrome's JSON format (.json)
    #[value(alias = "json")]
    Chrome,
    /// Op totals and step times for xprof (.xplane.pb, or a folder)
    #[value(alias = "xplane", alias = "xprof")]
    Xspace,
    /// Stacks with their self times, for flame graphs (.folded)
    Folded,
    /// A folder of tables for DuckDB and Spark (.parquet)
    Parquet,
}

impl Format {
    /// The format that a file's name stands for.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        const ENDINGS: [(&str, Format); 8] = [
            (".pftrace", Format::Perfetto),
            (".perfetto", Format::Perfetto),
            (".perfetto-trace", Format::Perfetto),
            (".json", Format::Chrome),
            (".xplane.pb", Format::Xspace),
            (".xspace", Format::Xspace),
            (".folded", Format::Folded),
            (".parquet", Format::Parquet),
        ];
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        ENDINGS.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| format)
    }

    pub(crate) fn write(self, run: &Run, selection: &Selection, path: &Path) -> Result<Report> {
        match self {
            Self::Perfetto => write_whole(path, |out| Ok(timeline::write::<perfetto::Perfetto>(run, selection, out)?)),
            Self::Chrome => write_whole(path, |out| Ok(timeline::write::<chrome::Chrome>(run, selection, out)?)),
            Self::Xspace => xspace::write(run, selection, path),
            Self::Parquet => parquet::write(run, selection, path),
            Self::Folded => write_whole(path, |out| Ok(folded::write(run, selection, out)?)),
        }
    }
}

/// The item at `index`, after adding default ones up to there.
fn grow_to<T: Default>(items: &mut Vec<T>, index: u32) -> &mut T {
    items.resize_with(items.len().max(index as usize + 1), T::default);
    &mut items[index as usize]
}

/// Perfetto shows only what follows the last `/` in it.
fn process_name(process: &Process) -> String {
    let description = process.description();
    let sampled = description.sampling.as_ref().map(|rule| format!(" (sampled: {rule})")).unwrap_or_default();
    format!("{} on {}{sampled}", description.label(), description.host).replace('/', "_")
}

fn thread_name(name: &str, os_id: u32) -> String {
    if name.is_empty() { format!("thread {os_id}") } else { name.to_owned() }
}

/// The name of the track of device work.
fn stream_name(span: &Span<'_>) -> String {
    let stream = span.stream().map_or(String::new(), |stream| format!(" stream {stream}"));
    let clock = span.clock_domain().map_or(String::new(), |domain| format!(" ({domain} clock)"));
    format!("{}{stream}{clock}", span.device())
}

fn gap_name(gap: &Gap) -> String {
    format!("{} events {}", units::count(gap.events), gap.cause.as_str())
}

/// A text as one name in a path, with the `%` escapes that query engines undo.
fn path_part(text: &str) -> String {
    let escape = |(at, character): (usize, char)| match character {
        '.' if at > 0 => character.to_string(),
        '-' | '_' => character.to_string(),
        // Spark takes each escape for a character, not a byte.
        _ if character.is_ascii_alphanumeric() || !character.is_ascii() => character.to_string(),
        _ => format!("%{:02X}", character as u8),
    };
    if text.is_empty() { "unknown".to_owned() } else { text.char_indices().map(escape).collect() }
}
