//! The columns of each table. Given no event, each function gives a row of nulls, which is the schema.

use steptrace_decode::index::Step;
use steptrace_decode::{Event, EventKind, Gap, Process, ProcessReport, Run, Span, SpanId, Status};

use super::table::Cell;
use super::table::Cell::{Bool, Float, Id, Int, Text};
use crate::details::status_name;
use crate::step_serial;

type Cells<'a, const N: usize> = [(&'static str, Cell<'a>); N];

/// The first columns of every table. `id` is the recording's, in hex.
pub(super) fn origin<'a>(process: &Process, id: &'a str) -> Cells<'a, 4> {
    let (description, attempt) = (process.description(), Int(Some(process.attempt() as u64)));
    let role = Text(Some(description.role.as_str()));
    [("process", Text(Some(id))), ("rank", Int(description.rank)), ("attempt", attempt), ("role", role)]
}

/// The next columns of every table of events.
pub(super) fn common<'a>(
    run: &Run,
    event: Option<&Event<'a>>,
    step: Option<&'a Step<'a>>,
    fields: Option<&'a str>,
) -> Cells<'a, 10> {
    let thread = event.map(Event::thread);
    [
        ("thread", Int(thread.map(|thread| thread.serial.into()))),
        ("thread_name", Text(thread.map(|thread| thread.name).filter(|name| !name.is_empty()))),
        ("session", Text(step.and_then(|step| step.session.name.as_deref()))),
        ("step", Id(step.map(|step| step.id))),
        ("step_serial", Int(event.and_then(|event| step_serial(run, event)))),
        ("step_number", Int(step.map(|step| step.number.index() as u64))),
        ("name", Text(event.map(Event::name))),
        ("category", Text(event.map(|event| event.category().as_str()))),
        ("start_unix_ns", Int(event.map(Event::start_ns))),
        ("fields", Text(fields)),
    ]
}

/// The next columns of every table that has spans.
pub(super) fn extent<'a>(span: Option<&Span<'a>>) -> Cells<'a, 3> {
    [
        ("duration_ns", Int(span.map(Span::duration_ns))),
        ("status", Text(span.map(|span| status_name(span.status())))),
        ("failure", Text(span.and_then(Span::failure))),
    ]
}

pub(super) fn span<'a>(run: &Run, event: Option<&Event<'a>>, span: Option<&Span<'a>>) -> Cells<'a, 11> {
    let parent = span.map_or_else(|| event?.parent(), |span| run.container_of(span));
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
        ("parent", Int(parent.map(SpanId::number))),
        ("correlation", Id(event.and_then(Event::correlation))),
        ("clock_domain", Text(span.filter(is_device_work).and_then(Span::clock_domain))),
        ("cancelled", Bool(span.is_some_and(Span::is_cancelled))),
    ]
}

pub(super) fn step(span: Option<&Span<'_>>) -> Cells<'static, 1> {
    let is_incomplete = |span: &Span<'_>| {
        span.status() != Status::Complete || span.process().lost_events_during(span.start_ns(), span.end_ns())
    };
    [("incomplete", Bool(span.is_some_and(is_incomplete)))]
}

/// `id` is the transfer's, as text.
pub(super) fn transfer<'a>(event: Option<&Event<'a>>, id: Option<&'a str>) -> Cells<'a, 6> {
    let transfer = event.and_then(Event::transfer);
    [
        ("side", Text(event.map(|event| if event.kind().is_send() { "send" } else { "receive" }))),
        ("from_device", Text(transfer.map(|transfer| transfer.from))),
        ("to_device", Text(transfer.map(|transfer| transfer.to))),
        ("id", Text(id)),
        ("method", Text(transfer.map(|transfer| transfer.method))),
        ("bytes", Int(event.and_then(Event::bytes))),
    ]
}

pub(super) fn collective<'a>(event: Option<&Event<'a>>) -> Cells<'a, 5> {
    let collective = event.and_then(Event::collective);
    [
        ("group_name", Text(collective.map(|collective| collective.group))),
        ("seq", Id(collective.map(|collective| collective.seq))),
        ("group_size", Int(collective.and_then(|collective| collective.size))),
        ("group_rank", Int(collective.and_then(|collective| collective.rank))),
        ("bytes", Int(event.and_then(Event::bytes))),
    ]
}

pub(super) fn counter(event: Option<&Event<'_>>) -> Cells<'static, 1> {
    [("value", Float(event.and_then(|event| event.as_point()?.value()?.as_f64())))]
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
