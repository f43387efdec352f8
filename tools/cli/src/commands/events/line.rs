//! An event as a line of text or of JSON.

use std::fmt::Write as _;
use std::io::{self, Write};

use steptrace_analysis::events::Listed;
use steptrace_decode::Event;

use crate::output::event_text::Title;
use crate::output::{plain, units};

/// Writes lines in one of the two forms.
pub(super) struct Lines {
    is_json: bool,
    text: String,
    /// The recording of the last line, and its label.
    process: Option<(u64, String)>,
}

impl Lines {
    pub(super) fn new(is_json: bool) -> Self {
        Self { is_json, text: String::new(), process: None }
    }

    pub(super) fn write(&mut self, event: Event<'_>, out: &mut Vec<u8>) -> io::Result<()> {
        let listed = Listed(event);
        if self.is_json {
            serde_json::to_writer(&mut *out, &listed)?;
            return writeln!(out);
        }
        let (process, thread, line) = (event.process().description(), event.thread(), &mut self.text);
        self.process.take_if(|(id, _)| *id != process.id);
        let (_, label) = self.process.get_or_insert_with(|| (process.id, process.label()));
        let start = jiff::Timestamp::from_nanosecond(event.start_ns().into()).unwrap_or_default();
        let duration = event.as_span().map(|span| units::duration(span.duration_ns())).unwrap_or_default();
        line.clear();
        // Writing to a string cannot fail.
        let _ = match thread.name {
            "" => write!(line, "{start:.9}  {duration:>7}  {label}  {}  ", thread.os_id),
            name => write!(line, "{start:.9}  {duration:>7}  {label}  {name}  "),
        };
        let step = event.step().map(|step| (step.session, step.id));
        let title = Title { kind: event.kind(), name: event.name(), op_type: event.op_type(), step };
        title.describe(listed.options(), listed.fields(), line);
        listed.status().iter().filter(|&&it| it != "complete").for_each(|status| _ = write!(line, "  ({status})"));
        writeln!(out, "{}", plain(line))
    }
}
