//! Turns other profilers' traces into steptrace recordings, so that every analysis works on them.
//!
//! A *trace* is a file that PyTorch's profiler wrote, any other in Chrome's JSON format, or TensorFlow's `StepStats` or
//! `RunMetadata`. [`traces_in`] finds them, and [`import`] writes one archive of them. [`Sources`] does both for
//! whatever paths a user gives:
//!
//! ```no_run
//! use steptrace_decode::{Catalog, Context};
//! use steptrace_import::Sources;
//!
//! let sources = Sources::new(["traces/"], &Context::default())?;
//! let run = Catalog::open(sources.paths())?.load_newest();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each format's reader adds *items* to one *timeline*, in whatever order the file has them. The timeline sorts them, on
//! disk if they are many, and *replays* each thread's into a recording. So a trace need not fit in memory.
#![forbid(unsafe_code)]

mod chrome;
mod error;
mod find;
mod open;
mod sources;
mod tensorflow;
mod timeline;

use std::collections::HashSet;
use std::io::{Read, Write};
use std::path::Path;

use steptrace_decode::Context;
use steptrace_decode::archive::Copied;

pub use self::error::Error;
pub use self::find::traces_in;
use self::open::Format;
pub use self::sources::Sources;
use self::timeline::Timeline;

/// What an import wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The archive's processes and size.
    pub archive: Copied,
    /// What was left out or mended, as sentences for the user.
    pub notes: Vec<String>,
}

fn not_a_trace(input: impl Read) -> Error {
    let mut start = Vec::new();
    let _ = input.take(16).read_to_end(&mut start);
    let found =
        if start.is_empty() { "is empty".to_owned() } else { format!("begins with `{}`", start.escape_ascii()) };
    Error::new(format_args!("expected Chrome's JSON format or TensorFlow's StepStats, and it {found}")).at(0)
}

/// Writes one archive of these traces. Those of one job become one run. A file that is named twice counts once.
///
/// # Errors
///
/// If a trace cannot be read or is not well formed, if none has any event, if `out` fails, or if `context` is cancelled.
pub fn import(traces: &[impl AsRef<Path>], context: &Context, out: impl Write + 'static) -> Result<Imported, Error> {
    import_paths(&traces.iter().map(AsRef::as_ref).collect::<Vec<_>>(), context, Box::new(out))
}

/// It is not generic, so that the readers are compiled once.
fn import_paths(traces: &[&Path], context: &Context, out: Box<dyn Write>) -> Result<Imported, Error> {
    let mut seen = HashSet::new();
    let is_new = |path: &&Path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_path_buf()));
    let traces: Vec<&Path> = traces.iter().copied().filter(is_new).collect();
    let paths = || traces.iter().copied();
    let mut timeline = Timeline::default();
    let bytes = paths().filter_map(|path| path.metadata().ok()).map(|found| found.len()).sum();
    context.pass(bytes, || {
        paths().try_for_each(|path| {
            let read = open::open(path, context).and_then(|(format, input)| match format {
                Some(Format::Json) => chrome::read(path, input, &mut timeline),
                Some(Format::Protobuf) => tensorflow::read_binary(path, input, &mut timeline),
                Some(Format::ProtobufText) => tensorflow::read_text(path, input, &mut timeline),
                None => Err(not_a_trace(input)),
            });
            read.map_err(|error| error.in_file(path))
        })
    })?;
    if timeline.is_empty() {
        let error = Error::new("there are no events in it");
        return Err(paths().next().into_iter().fold(error, Error::in_file));
    }
    timeline.write(context, out)
}
