//! A run's events, owned, for assertions.

use std::collections::BTreeMap;

use steptrace_decode::{Category, Event, EventKind, Point, Report, Run, Selection, Sink, Span, SpanId, Status};

/// A span or a point. The fields are those of the decoder's events, with values as text.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct OwnedEvent {
    pub process: usize,
    pub kind: EventKind,
    pub name: String,
    pub op_type: Option<String>,
    pub category: Category,
    pub level: u8,
    pub thread: u32,
    pub thread_name: String,
    pub device: String,
    pub step: Option<u64>,
    pub session: Option<String>,
    pub start_ns: u64,
    pub end_ns: u64,
    pub self_ns: u64,
    pub id: Option<SpanId>,
    pub parent: Option<SpanId>,
    /// `None` for a point.
    pub status: Option<Status>,
    pub nests: bool,
    pub is_cut: bool,
    pub is_invalid: bool,
    pub annotation: Option<String>,
    pub fields: BTreeMap<String, String>,
    /// The latest value of each well-known attribute, under its name in the format.
    pub options: BTreeMap<&'static str, String>,
}

impl OwnedEvent {
    fn new(event: &Event<'_>, at_ns: u64) -> Self {
        let named = |(key, value): (u32, steptrace_decode::Value<'_>)| {
            Some((steptrace_format::key::name(key)?, value.to_string()))
        };
        Self {
            process: event.process().index(),
            kind: event.kind(),
            name: event.name().to_owned(),
            op_type: event.op_type().map(str::to_owned),
            category: event.category(),
            level: event.level(),
            thread: event.thread().serial,
            thread_name: event.thread().name.to_owned(),
            device: event.device().to_owned(),
            step: event.step().map(|step| step.id),
            session: event.step().and_then(|step| step.session).map(str::to_owned),
            start_ns: at_ns,
            end_ns: at_ns,
            self_ns: 0,
            id: None,
            parent: event.parent(),
            status: None,
            nests: false,
            is_cut: event.is_cut(),
            is_invalid: event.is_invalid(),
            annotation: event.annotation().map(|(_, tag)| tag.to_owned()),
            fields: event.fields().map(|(name, value)| (name.to_owned(), value.to_string())).collect(),
            options: event.attributes().filter_map(named).collect(),
        }
    }

    /// A field that holds a number.
    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        self.fields
            .get(field)
            .and_then(|text| text.parse().ok())
            .unwrap_or_else(|| panic!("no number {field} in {self:?}"))
    }
}

/// The events in the order in which they were decoded, and the report.
#[derive(Debug, Default)]
pub struct Decoded {
    /// Spans and points.
    pub events: Vec<OwnedEvent>,
    /// Loss and damage.
    pub report: Report,
}

impl Sink for Decoded {
    fn span(&mut self, span: &Span<'_>) {
        self.events.push(OwnedEvent {
            end_ns: span.end_ns(),
            self_ns: span.self_ns(),
            id: Some(span.id()),
            status: Some(span.status()),
            nests: span.nests(),
            ..OwnedEvent::new(span, span.start_ns())
        });
    }

    fn point(&mut self, point: &Point<'_>) {
        self.events.push(OwnedEvent::new(point, point.time_ns()));
    }
}

impl Decoded {
    /// The selected events.
    pub fn select(run: &Run, selection: &Selection) -> Self {
        let mut decoded = Self::default();
        decoded.report = run.decode(selection, &mut decoded);
        decoded
    }

    /// All events. They must be undamaged, and as many as the report says.
    #[track_caller]
    pub fn whole(run: &Run) -> Self {
        let decoded = Self::select(run, &Selection::default());
        assert_eq!(decoded.report.damage, []);
        let counted = decoded.events.iter().filter(|event| event.status != Some(Status::StartClipped)).count();
        assert_eq!(counted as u64, decoded.report.events.decoded, "{:?}", decoded.report.events);
        decoded
    }

    /// The events' names.
    pub fn names(&self) -> Vec<&str> {
        self.events.iter().map(|event| event.name.as_str()).collect()
    }

    /// The events with this name.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a OwnedEvent> {
        self.events.iter().filter(move |event| event.name == name)
    }

    /// The only event with this name.
    #[track_caller]
    pub fn one<'a>(&'a self, name: &'a str) -> &'a OwnedEvent {
        let found: Vec<_> = self.all(name).take(2).collect();
        assert_eq!(found.len(), 1, "expected one event named {name:?}, and found {found:?}");
        found[0]
    }

    /// Written, decoded, overwritten and dropped.
    pub fn counts(&self) -> (u64, u64, u64, u64) {
        let events = self.report.events;
        (events.written, events.decoded, events.overwritten, events.dropped)
    }
}
