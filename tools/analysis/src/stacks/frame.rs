//! A copy of one event, as `stacks` lists it.

use serde::Serialize;
use serde_json::{Map, Value as Json};
use steptrace_decode::{Category, Event, EventKind, LeftOutStep, Status};

use crate::events::{Listed, option_json};
use crate::json;

/// A span can be given any number of fields while it is open.
const MOST_FIELDS: usize = 64;

/// A span or a point.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// Its name.
    pub name: String,
    /// Its op's type.
    pub op_type: Option<String>,
    /// Which macro recorded it.
    #[serde(serialize_with = "json::text")]
    pub kind: EventKind,
    /// Its category.
    #[serde(serialize_with = "json::text")]
    pub category: Category,
    /// The id of its step.
    #[serde(serialize_with = "json::optional_text")]
    pub step: Option<u64>,
    /// The session of its step.
    pub session: Option<String>,
    /// False if it is no event, but a step that sampling left out.
    pub sampled: bool,
    /// The serial of the thread that began it.
    pub thread: u32,
    /// Its file and line.
    pub location: Option<String>,
    /// The macro's options that say what it is waiting for or how it ended.
    pub options: Map<String, Json>,
    /// Its fields.
    pub fields: Map<String, Json>,
    /// When it began.
    #[serde(serialize_with = "json::text")]
    pub start_unix_ns: u64,
    /// How long that was before its process was last known to live.
    pub age_ns: u64,
    /// How long it took.
    #[serde(rename = "duration_ns", skip_serializing_if = "Length::is_open")]
    pub length: Length,
}

/// How long an event took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Length {
    /// It has not ended.
    Open,
    /// It is a point.
    Point,
    /// It ended after so many nanoseconds.
    Ended(u64),
}

impl Length {
    fn is_open(&self) -> bool {
        *self == Self::Open
    }
}

fn options(event: &Event<'_>) -> Map<String, Json> {
    // Every registered op has a device, which says nothing about where a thread is.
    let is_listed = |(name, _): &(&str, _)| *name != "device" || event.kind() != EventKind::Activity;
    Listed(*event).options().filter(is_listed).map(|(name, it)| (name.to_owned(), option_json(name, it))).collect()
}

impl Frame {
    pub(super) fn new(event: &Event<'_>) -> Self {
        let mut fields = Map::new();
        for (name, value) in event.fields() {
            if fields.len() < MOST_FIELDS || fields.contains_key(name) {
                fields.insert(name.to_owned(), json::value(value));
            }
        }
        Self {
            name: event.name().to_owned(),
            op_type: event.op_type().map(str::to_owned),
            kind: event.kind(),
            category: event.category(),
            step: event.step().map(|step| step.id),
            session: event.step().and_then(|step| step.session).map(str::to_owned),
            sampled: true,
            thread: event.thread_serial(),
            location: event.location().map(|(file, line)| format!("{file}:{line}")),
            options: options(event),
            fields,
            start_unix_ns: event.start_ns(),
            age_ns: 0,
            length: match event.as_span() {
                None => Length::Point,
                Some(span) if span.status() == Status::Open => Length::Open,
                Some(span) => Length::Ended(span.duration_ns()),
            },
        }
    }

    pub(super) fn of_left_out(step: &LeftOutStep<'_>) -> Self {
        Self {
            name: "step".to_owned(),
            op_type: None,
            kind: EventKind::Step,
            category: Category::Step,
            step: Some(step.id),
            session: step.session.map(str::to_owned),
            sampled: false,
            thread: step.thread,
            location: None,
            options: step.panicked_ns.map(|_| ("panicked".to_owned(), true.into())).into_iter().collect(),
            fields: Map::new(),
            start_unix_ns: step.start_ns,
            age_ns: 0,
            length: step.panicked_ns.map_or(Length::Open, |ns| Length::Ended(ns.saturating_sub(step.start_ns))),
        }
    }

    /// When it ended. For an open span, that is its start.
    pub fn end_unix_ns(&self) -> u64 {
        if let Length::Ended(ns) = self.length { self.start_unix_ns + ns } else { self.start_unix_ns }
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let texts = [Some(&self.name), self.op_type.as_ref(), self.location.as_ref(), self.session.as_ref()];
        let value_bytes = |value: &Json| match value {
            Json::String(text) => text.len(),
            Json::Array(items) => size_of_val(items.as_slice()),
            _ => 0,
        };
        let entry_bytes =
            |(name, value): (&String, _)| 2 * size_of::<(String, Json)>() + name.len() + value_bytes(value);
        2 * size_of::<Self>()
            + texts.into_iter().flatten().map(String::len).sum::<usize>()
            + self.options.iter().chain(&self.fields).map(entry_bytes).sum::<usize>()
    }
}
