//! What an event is, on one line.

use std::fmt::{Display, Write};

use steptrace_decode::EventKind;

/// What names an event.
pub(crate) struct Title<'a> {
    pub(crate) kind: EventKind,
    pub(crate) name: &'a str,
    pub(crate) op_type: Option<&'a str>,
    /// The session and the id.
    pub(crate) step: Option<(Option<&'a str>, u64)>,
}

/// `train:7`, or `7`
pub(crate) fn step_label(session: Option<&str>, id: u64) -> String {
    session.map_or(id.to_string(), |session| format!("{session}:{id}"))
}

impl Title<'_> {
    /// Appends the title, the options and the fields, as the macros spell them.
    pub(crate) fn describe<'o, 'f>(
        &self,
        options: impl Iterator<Item = (&'o str, impl Display)>,
        fields: impl Iterator<Item = (&'f str, impl Display)>,
        line: &mut String,
    ) {
        let (name, step) = (self.name, self.step.map(|(session, id)| step_label(session, id)));
        // Writing to a string cannot fail.
        let _ = match (self.kind, self.op_type) {
            (EventKind::Step, _) => write!(line, "step {}", step.as_deref().unwrap_or("")),
            (_, Some(op_type)) => write!(line, "{name} ({op_type})"),
            (EventKind::Region | EventKind::Instant, _) => write!(line, "{name}"),
            (kind, _) => write!(line, "{kind} {name}"),
        };
        for (name, value) in options {
            let is_flag = matches!(name, "panicked" | "cancelled");
            let _ = if is_flag { write!(line, "  {name}") } else { write!(line, "  {name}: {value}") };
        }
        fields.for_each(|(name, value)| _ = write!(line, "  {name}={value}"));
        step.iter().filter(|_| self.kind != EventKind::Step).for_each(|step| _ = write!(line, "  [step {step}]"));
    }
}
