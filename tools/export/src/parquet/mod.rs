//! Parquet tables for query engines, as `TABLE/run=RUN/host=HOST/PROCESS.parquet`.
//!
//! A file holds one process and is named by its recording, so hosts can fill one folder at the same
//! time, and a second export replaces the first.

mod rows;
mod table;

use std::path::PathBuf;

use steptrace_decode::{Context, EventKind, Point, Process, Run, Selection, Sink, Span};

use self::rows::Source;
use self::table::{Row, Table};
use super::details::for_each_field;
use super::{json, path_part};
use crate::{Exported, Folder, Result};

/// The tables of events. Each event is in exactly one.
#[derive(Clone, Copy)]
enum Kind {
    Spans,
    Steps,
    Transfers,
    Collectives,
    Counters,
}

impl Kind {
    const ALL: [(Self, &str); 5] = [
        (Self::Spans, "spans"),
        (Self::Steps, "steps"),
        (Self::Transfers, "transfers"),
        (Self::Collectives, "collectives"),
        (Self::Counters, "counters"),
    ];

    fn of(kind: EventKind) -> Self {
        match kind {
            EventKind::Step => Self::Steps,
            EventKind::Transfer | EventKind::Sent => Self::Transfers,
            EventKind::Collective => Self::Collectives,
            EventKind::Counter => Self::Counters,
            _ => Self::Spans,
        }
    }

    fn with_row<T>(self, origin: &Row<'_>, source: Option<Source<'_>>, take: impl FnOnce(&[&Row<'_>]) -> T) -> T {
        let fields = source.and_then(fields_json);
        let (common, extent) = (&rows::common(source, fields.as_deref()), &rows::extent(source));
        match self {
            Self::Spans => take(&[origin, common, extent, &rows::span(source)]),
            Self::Steps => take(&[origin, common, extent, &rows::step(source)]),
            Self::Transfers => {
                let id = source.and_then(|source| Some(source.event.transfer()?.id?.to_string()));
                take(&[origin, common, extent, &rows::transfer(source, id.as_deref())])
            }
            Self::Collectives => take(&[origin, common, extent, &rows::collective(source)]),
            Self::Counters => take(&[origin, common, &rows::counter(source)]),
        }
    }
}

fn fields_json(source: Source<'_>) -> Option<String> {
    let mut out = Vec::new();
    for_each_field(source.event, |name, value| {
        out.push(if out.is_empty() { b'{' } else { b',' });
        json::string(&mut out, name);
        out.push(b':');
        json::value(&mut out, value);
    });
    (!out.is_empty()).then(|| String::from_utf8_lossy(&out).into_owned() + "}")
}

/// The files of one process.
struct Files<'a> {
    root: &'a dyn Folder,
    process: &'a Process,
    id: String,
}

impl<'a> Files<'a> {
    fn new(root: &'a dyn Folder, process: &'a Process) -> Self {
        Self { root, process, id: format!("{:016x}", process.description().id) }
    }

    fn path(&self, table: &str) -> PathBuf {
        let (run, host) = (path_part(self.process.run()), path_part(&self.process.description().host));
        PathBuf::from(format!("{table}/run={run}/host={host}/{}.parquet", self.id))
    }

    fn origin(&self) -> [(&'static str, table::Cell<'_>); 4] {
        rows::origin(self.process, &self.id)
    }

    /// An empty table has its file too, so that a query on it finds its columns.
    fn event_tables(&self) -> Result<Vec<Table>> {
        let create = |(kind, name): (Kind, _)| {
            kind.with_row(&self.origin(), None, |row| Table::create(self.root, self.path(name), row))
        };
        Kind::ALL.into_iter().map(create).collect()
    }
}

struct Writer<'a> {
    root: &'a dyn Folder,
    run: &'a Run,
    current: Option<(Files<'a>, Vec<Table>)>,
    /// Which processes have their tables of events.
    is_written: Vec<bool>,
    result: Result<()>,
}

impl Writer<'_> {
    fn finish_process(&mut self) -> Result<()> {
        self.current.take().into_iter().flat_map(|(_, tables)| tables).try_for_each(Table::finish)
    }

    fn start_process(&mut self, index: usize) -> Result<()> {
        self.finish_process()?;
        let files = Files::new(self.root, &self.run.processes()[index]);
        let tables = files.event_tables()?;
        (self.current, self.is_written[index]) = (Some((files, tables)), true);
        Ok(())
    }

    fn add(&mut self, source: Source<'_>) {
        let index = source.event.process().index();
        if self.result.is_ok() && !self.is_written[index] {
            self.result = self.start_process(index);
        }
        if let (Ok(()), Some((files, tables))) = (&self.result, &mut self.current) {
            let kind = Kind::of(source.event.kind());
            self.result = kind.with_row(&files.origin(), Some(source), |row| tables[kind as usize].push(row));
        }
    }
}

impl Sink for Writer<'_> {
    fn span(&mut self, span: &Span<'_>) {
        self.add(Source { event: span, span: Some(span), point: None });
    }

    fn point(&mut self, point: &Point<'_>) {
        self.add(Source { event: point, span: None, point: Some(point) });
    }
}

/// Writes the tables.
pub fn parquet(run: &Run, selection: &Selection, context: &Context, root: &dyn Folder) -> Result<Exported> {
    let mut writer =
        Writer { root, run, current: None, is_written: vec![false; run.processes().len()], result: Ok(()) };
    let report = context.decode(run, selection, &mut writer);
    std::mem::replace(&mut writer.result, Ok(()))?;
    for found in &report.processes {
        if !writer.is_written[found.index] {
            writer.start_process(found.index)?;
        }
        writer.finish_process()?;
        let files = Files::new(root, &run.processes()[found.index]);
        let mut gaps = Table::create(root, files.path("gaps"), &[&files.origin(), &rows::gap(None)])?;
        found.gaps.iter().try_for_each(|gap| gaps.push(&[&files.origin(), &rows::gap(Some(gap))]))?;
        gaps.finish()?;
        let row: [&Row<'_>; 2] = [&files.origin(), &rows::process(files.process, found)];
        let mut processes = Table::create(root, files.path("processes"), &row)?;
        processes.push(&row)?;
        processes.finish()?;
    }
    Ok(report.into())
}
