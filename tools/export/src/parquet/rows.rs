//! The columns of each table. Given no event, each function gives a row of nulls, which is the schema.

use steptrace_decode::{Event, EventKind, Gap, Point, Process, ProcessReport, Span, SpanId, Status};

use super::table::Cell;
use super::table::Cell::{Bool, Float, Id, Int, Text};
use crate::details::status_name;

type Cells<'a, const N: usize> = [(&'static str, Cell<'a>); N];

/// Either kind of event.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) event: &'a Event<'a>,
    pub(super) span: Option<&'a Span<'a>>,
    pub(super) point: Option<&'a Point<'a>>,
}

/// The first columns of every table. `id` is the recording's, in hex.
pub(super) fn origin<'a>(process: &Process, id: &'a str) -> Cells<'a, 4> {
    let (description, attempt) = (process.description(), Int(Some(process.attempt() as u64)));
    let role = Text(Some(description.role.as_str()));
    [("process", Text(Some(id))), ("rank", Int(description.rank)), ("attempt", attempt), ("role", role)]
}

/// The next columns of every table of events.
pub(super) fn common<'a>(source: Option<Source<'a>>, fields: Option<&'a str>) -> Cells<'a, 9> {
    let event = source.map(|source| source.event);
    let (step, thread) = (event.and_then(Event::step), event.map(Event::thread));
    let start = |source: Source<'_>| source.span.map(Span::start_ns).or(source.point.map(Point::time_ns));
    [
        ("thread", Int(thread.map(|thread| thread.serial.into()))),
        ("thread_name", Text(thread.map(|thread| thread.name).filter(|name| !name.is_empty()))),
        ("session", Text(step.and_then(|step| step.session))),
        ("step", Id(step.map(|step| step.id))),
        ("step_serial", Int(step.and_then(|step| step.serial))),
        ("name", Text(event.map(Event::name))),
        ("category", Text(event.map(|event| event.category().as_str()))),
        ("start_unix_ns", Int(source.and_then(start))),
        ("fields", Text(fields)),
    ]
}

/// The next columns of every table that has spans.
pub(super) fn extent(source: Option<Source<'_>>) -> Cells<'_, 3> {
    let span = source.and_then(|source| source.span);
    [
        ("duration_ns", Int(span.map(Span::duration_ns))),
        ("status", Text(span.map(|span| status_name(span.status())))),
        ("failure", Text(span.and_then(Span::failure))),
    ]
}

pub(super) fn span(source: Option<Source<'_>>) -> Cells<'_, 11> {
    let (event, span) = (source.map(|source| source.event), source.and_then(|source| source.span));
    let queued = |span: &Span<'_>| Some(span.start_ns().saturating_sub(span.scheduled_ns()?));
    let is_device_work = |span: &&Span<'_>| span.kind() == EventKind::DeviceWork;
    [
        ("kind", Text(event.map(|event| event.kind().as_str()))),
        ("op_type", Text(event.and_then(Event::op_type))),
        ("device", Text(event.map(Event::device))),
        ("self_ns", Int(span.map(Span::self_ns))),
        ("queued_ns", Int(span.and_then(queued))),
        ("busy_ns", Int(span.and_then(Span::busy_ns))),
        ("span", Int(span.map(|span| span.id().number()))),
        ("parent", Int(event.and_then(Event::parent).map(SpanId::number))),
        ("correlation", Id(event.and_then(Event::correlation))),
        ("clock_domain", Text(span.filter(is_device_work).and_then(Span::clock_domain))),
        ("cancelled", Bool(span.is_some_and(Span::is_cancelled))),
    ]
}

pub(super) fn step(source: Option<Source<'_>>) -> Cells<'_, 1> {
    let is_incomplete = |span: &Span<'_>| {
        span.status() != Status::Complete || span.process().lost_events_during(span.start_ns(), span.end_ns())
    };
    [("incomplete", Bool(source.and_then(|source| source.span).is_some_and(is_incomplete)))]
}

/// `id` is the transfer's, as text.
pub(super) fn transfer<'a>(source: Option<Source<'a>>, id: Option<&'a str>) -> Cells<'a, 6> {
    let transfer = source.and_then(|source| source.event.transfer());
    [
        ("side", Text(source.map(|source| if source.span.is_some() { "receive" } else { "send" }))),
        ("from_device", Text(transfer.map(|transfer| transfer.from))),
        ("to_device", Text(transfer.map(|transfer| transfer.to))),
        ("id", Text(id)),
        ("method", Text(transfer.map(|transfer| transfer.method))),
        ("bytes", Int(source.and_then(|source| source.event.bytes()))),
    ]
}

pub(super) fn collective(source: Option<Source<'_>>) -> Cells<'_, 5> {
    let collective = source.and_then(|source| source.event.collective());
    [
        ("group_name", Text(collective.map(|collective| collective.group))),
        ("seq", Id(collective.map(|collective| collective.seq))),
        ("group_size", Int(collective.and_then(|collective| collective.size))),
        ("group_rank", Int(collective.and_then(|collective| collective.rank))),
        ("bytes", Int(source.and_then(|source| source.event.bytes()))),
    ]
}

pub(super) fn counter(source: Option<Source<'_>>) -> Cells<'_, 1> {
    [("value", Float(source.and_then(|source| source.point?.value()?.as_f64())))]
}

pub(super) fn process<'a>(process: &'a Process, report: &'a ProcessReport) -> Cells<'a, 10> {
    let (description, events) = (process.description(), report.events);
    [
        ("program", Text(Some(&description.program))),
        ("pid", Int(Some(description.pid))),
        ("state", Text(Some(description.state.as_str()))),
        ("start_unix_ns", Int(Some(process.started_ns()))),
        ("duration_ns", Int(Some(report.last_ns.saturating_sub(process.started_ns())))),
        ("written", Int(Some(events.written))),
        ("decoded", Int(Some(events.decoded))),
        ("overwritten", Int(Some(events.overwritten))),
        ("dropped", Int(Some(events.dropped))),
        ("sampling", Text(report.sampling.as_deref())),
    ]
}

pub(super) fn gap(gap: Option<&Gap>) -> Cells<'static, 5> {
    [
        ("thread", Int(gap.and_then(|gap| gap.thread).map(u64::from))),
        ("start_unix_ns", Int(gap.map(|gap| gap.start_ns))),
        ("duration_ns", Int(gap.map(|gap| gap.end_ns.saturating_sub(gap.start_ns)))),
        ("events", Int(gap.map(|gap| gap.events))),
        ("cause", Text(gap.map(|gap| gap.cause.as_str()))),
    ]
}
