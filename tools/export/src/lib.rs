//! Writes a run for other programs: timelines, tables, flame graphs, and a page for a browser.
//!
//! An *export* takes a [`Run`], a [`Selection`] of its events, a [`Context`] and somewhere to write: a stream, or a
//! [`Folder`] if it makes several files. It prints nothing, and returns what it has to tell as [`Exported`].
//! `docs/exports.md` says what each format shows. Parquet needs the feature `parquet`.
//!
//! ```no_run
//! use steptrace_decode::{Catalog, Context, Selection};
//!
//! let mut run = Catalog::open(["steptrace.data"])?.load_newest();
//! run.align_hosts();
//! let mut file = std::fs::File::create("trace.pftrace")?;
//! let exported = steptrace_export::perfetto(&run, &Selection::default(), &Context::default(), &mut file)?;
//! exported.notes.iter().for_each(|note| eprintln!("{note}"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod chrome;
mod details;
mod error;
mod folded;
mod folder;
mod json;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
pub mod report;
mod snippet;
mod timeline;
mod xspace;

use std::io::Write;

use steptrace_analysis::{Note, units};
use steptrace_decode::{Context, Event, Gap, Process, Report, Run, Selection, Span};

pub use self::error::{Error, Result};
pub use self::folded::folded;
pub use self::folder::{Folder, NewFile};
#[cfg(feature = "parquet")]
pub use self::parquet::parquet;
pub use self::xspace::{xspace, xspace_by_process};

/// Encoded bytes are written once they are so many, which bypasses a buffer of the file's own.
const FLUSH_BYTES: usize = 1 << 18;

/// What an export has to tell besides its output.
#[derive(Debug)]
#[non_exhaustive]
pub struct Exported {
    /// What was lost or damaged.
    pub report: Report,
    /// What the output cannot show.
    pub notes: Vec<Note>,
}

impl From<Report> for Exported {
    fn from(report: Report) -> Self {
        Self { report, notes: Vec::new() }
    }
}

/// Writes a timeline for ui.perfetto.dev.
pub fn perfetto(run: &Run, selection: &Selection, context: &Context, out: &mut dyn Write) -> Result<Exported> {
    timeline::write::<perfetto::Perfetto>(run, selection, context, out)
}

/// Writes a timeline in Chrome's JSON format.
pub fn chrome(run: &Run, selection: &Selection, context: &Context, out: &mut dyn Write) -> Result<Exported> {
    timeline::write::<chrome::Chrome>(run, selection, context, out)
}

/// Which of its process's steps an event is in, also if it gives only an id.
fn step_serial(run: &Run, event: &Event<'_>) -> Option<u64> {
    event.step()?.serial.or_else(|| {
        let step = run.steps().get(run.steps().of(event)?);
        step.occurrences.iter().filter(|own| own.process == event.process().index()).find_map(|own| own.serial)
    })
}

/// The item at `index`, after adding default ones up to there.
fn grow_to<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    items.resize_with(items.len().max(index + 1), T::default);
    &mut items[index]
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
