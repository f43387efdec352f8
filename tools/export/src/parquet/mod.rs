//! Parquet tables for query engines, as `TABLE/run=RUN/host=HOST/PROCESS.parquet`.
//!
//! A file holds one process and is named by its recording, so hosts can fill one folder at the same
//! time, and a second export replaces the first.

mod rows;
mod table;

use std::path::Path;

use steptrace_decode::index::{Step, Steps};
use steptrace_decode::{Batch, BatchSink, Context, Event, EventKind, Process, ProcessReport, Run, Selection};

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
            EventKind::Transfer | EventKind::Sent | EventKind::Sending => Self::Transfers,
            EventKind::Collective => Self::Collectives,
            EventKind::Counter => Self::Counters,
            _ => Self::Spans,
        }
    }
}

fn fields_json(event: &Event<'_>) -> Option<String> {
    let mut out = Vec::new();
    for_each_field(event, |name, value| {
        out.push(if out.is_empty() { b'{' } else { b',' });
        json::string(&mut out, name);
        out.push(b':');
        json::value(&mut out, value);
    });
    (!out.is_empty()).then(|| String::from_utf8_lossy(&out).into_owned() + "}")
}

/// The files of one process.
struct Files<'a> {
    run: &'a Run,
    root: &'a dyn Folder,
    process: &'a Process,
    /// The recording's id, in hex.
    id: String,
}

impl Files<'_> {
    fn create(&self, table: &str, columns: &[&Row<'_>]) -> Result<Table> {
        let (run, host) = (path_part(self.process.run()), path_part(&self.process.description().host));
        Table::create(self.root, Path::new(&format!("{table}/run={run}/host={host}/{}.parquet", self.id)), columns)
    }

    /// Without an event, the row has only nulls.
    fn with_row<T>(
        &self,
        kind: Kind,
        event: Option<&Event<'_>>,
        step: Option<&Step<'_>>,
        take: impl FnOnce(&[&Row<'_>]) -> T,
    ) -> T {
        let (fields, span) = (event.and_then(fields_json), event.and_then(Event::as_span));
        let (origin, span) = (&rows::origin(self.process, &self.id), span.as_ref());
        let (common, extent) = (&rows::common(self.run, event, step, fields.as_deref()), &rows::extent(span));
        match kind {
            Kind::Spans => take(&[origin, common, extent, &rows::span(self.run, event, span)]),
            Kind::Steps => take(&[origin, common, extent, &rows::step(span)]),
            Kind::Transfers => {
                let id = event.and_then(|event| Some(event.transfer()?.id?.to_string()));
                take(&[origin, common, extent, &rows::transfer(event, id.as_deref())])
            }
            Kind::Collectives => take(&[origin, common, extent, &rows::collective(event)]),
            Kind::Counters => take(&[origin, common, &rows::counter(event)]),
        }
    }

    fn write_totals(&self, report: &ProcessReport) -> Result<()> {
        let origin = &rows::origin(self.process, &self.id);
        let mut gaps = self.create("gaps", &[origin, &rows::gap(None)])?;
        report.gaps.iter().try_for_each(|gap| gaps.push(&[origin, &rows::gap(Some(gap))]))?;
        gaps.finish()?;
        let row: [&Row<'_>; 2] = [origin, &rows::process(self.process, report)];
        let mut processes = self.create("processes", &row)?;
        processes.push(&row)?;
        processes.finish()
    }
}

struct Writer<'a> {
    run: &'a Run,
    root: &'a dyn Folder,
    steps: &'a Steps,
    /// The tables of events of the current process, once they are begun.
    tables: Vec<Table>,
    result: Result<()>,
}

impl<'a> Writer<'a> {
    /// An empty table has its file too, so that a query on it finds its columns.
    fn begin_tables(&mut self, process: &Process) -> Result<Files<'a>> {
        let (run, root, id) = (self.run, self.root, format!("{:016x}", process.description().id));
        let files = Files { run, root, process: &run.processes()[process.index()], id };
        for &(kind, name) in &Kind::ALL[self.tables.len()..] {
            self.tables.push(files.with_row(kind, None, None, |row| files.create(name, row))?);
        }
        Ok(files)
    }

    fn add(&mut self, batch: &Batch<'_>) -> Result<()> {
        let (files, mut stretches) = (self.begin_tables(batch.process())?, Vec::new());
        self.steps.split(batch, |events, _, step| stretches.push((events, step)));
        for (events, step) in stretches {
            let step = step.map(|number| self.steps.get(number));
            for event in events.map(|at| batch.event(at)) {
                let kind = Kind::of(event.kind());
                files.with_row(kind, Some(&event), step.as_ref(), |row| self.tables[kind as usize].push(row))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, process: &Process, report: &ProcessReport) -> Result<()> {
        let files = self.begin_tables(process)?;
        self.tables.drain(..).try_for_each(Table::finish)?;
        files.write_totals(report)
    }
}

impl BatchSink for Writer<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        if self.result.is_ok() {
            self.result = self.add(batch);
        }
    }

    fn finish_process(&mut self, process: &Process, report: &ProcessReport) {
        if self.result.is_ok() {
            self.result = self.finish(process, report);
        }
    }

    fn has_enough(&self) -> bool {
        self.result.is_err()
    }
}

/// Writes tables for query engines.
pub fn parquet(run: &Run, selection: &Selection, context: &Context, root: &dyn Folder) -> Result<Exported> {
    let mut writer = Writer { run, root, steps: context.steps(run)?, tables: Vec::new(), result: Ok(()) };
    let report = context.scan(run, selection, &mut writer)?;
    writer.result.map(|()| report.into())
}
