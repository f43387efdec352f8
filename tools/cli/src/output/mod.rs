//! What the tool prints and writes. Results go to stdout; notes and progress go to stderr.

pub(crate) mod draft;
pub(crate) mod event_text;
pub(crate) mod file;
pub(crate) mod folder;
mod leftovers;
pub(crate) mod place;
pub(crate) mod protection;
mod style;
pub(crate) mod table;

use std::fmt;
use std::io::{self, BufWriter, Write};
use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub(crate) use steptrace_analysis::text::{is_obeyed, plain};
pub(crate) use steptrace_analysis::{sampling, units};

pub(crate) use self::style::Style;

/// Prints one line to stderr.
pub(crate) fn note(message: fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "steptrace: {}", plain(&message.to_string()));
}

/// Prints what a library has to say beside its result.
pub(crate) fn notes(notes: &[steptrace_analysis::Note]) {
    notes.iter().for_each(|text| note(format_args!("{text}")));
}

/// Does as [`note`], unless this was said before.
pub(crate) fn note_once(message: String) {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
    if !said.contains(&message) {
        note(format_args!("{message}"));
        said.push(message);
    }
}

/// Runs `print` on a buffered stdout. Unlike `println!`, it does not panic if the reader has left.
pub(crate) fn print(print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    print(&mut out)?;
    out.flush()
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// A bar on stderr that vanishes when dropped. It shows only on a terminal, and only for long work.
pub(crate) fn progress_bar(what: &'static str, bytes: u64) -> ProgressBar {
    const LONG_WORK_BYTES: u64 = 32 << 20;
    let bar = if bytes < LONG_WORK_BYTES { ProgressBar::hidden() } else { ProgressBar::new(bytes) };
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_message(what).with_finish(ProgressFinish::AndClear)
}

/// Does as [`progress_bar`], for output whose size is not known beforehand.
pub(crate) fn byte_counter(what: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {spinner} {bytes}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::no_length().with_style(style).with_message(what).with_finish(ProgressFinish::AndClear)
}
