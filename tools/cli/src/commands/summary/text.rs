//! A summary as text.

use std::io::{self, Write};

use steptrace_analysis::summary::{self, DeviceTimes, MOST_NAMES, Overlap, PointCount};
use steptrace_decode::{Category, Row};

use super::cells::{self, NAME_TABLES, OF_POINTS, OF_SPANS, STATISTICS};
use crate::output::table::{self, Table};
use crate::output::units;

pub(super) const POINT_LABELS: [&str; 2] = ["Point", "Kind"];

pub(super) fn point_labels(of: &PointCount) -> Vec<String> {
    vec![cells::name(&of.row).to_owned(), of.row.kind.to_string()]
}

struct Printer<'a> {
    out: &'a mut dyn Write,
    top: usize,
}

impl Printer<'_> {
    /// Prints nothing for no rows.
    fn table(&mut self, headings: &[&str], mut rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
        let shown: Vec<_> = rows.by_ref().take(self.top).collect();
        if shown.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(headings);
        shown.into_iter().for_each(|row| table.row(row));
        writeln!(self.out)?;
        table.without_empty_columns().write(self.out)?;
        table::write_rest(self.out, rows.count() as u64)
    }

    /// The table at this place of [`NAME_TABLES`].
    fn names(&mut self, summary: &summary::Summary, place: usize) -> io::Result<()> {
        let rows = summary.names.iter().map(|of| (cells::labels(of), of)).filter(|((table, _), _)| *table == place);
        let rows = rows.map(|((_, labels), of)| labels.into_iter().chain(cells::of_spans(&of.totals)).collect());
        self.table(&[NAME_TABLES[place], &OF_SPANS].concat(), rows)
    }
}

fn rows(summary: &summary::Summary) -> impl Iterator<Item = &Row> {
    summary.names.iter().map(|of| &of.row).chain(summary.points.iter().map(|of| &of.row))
}

pub(super) fn write_head(out: &mut dyn Write, summary: &summary::Summary) -> io::Result<()> {
    let report = &summary.report;
    let processes = report.processes.len();
    let noun = if processes == 1 { "process" } else { "processes" };
    writeln!(out, "{} recorded by {processes} {noun}", units::counted(report.events.decoded, "event"))?;
    if let Some(ns) = summary.sampled_ns {
        writeln!(out, "The sampled steps took {} of {}.", units::duration(ns), units::duration(summary.wall_ns))?;
    }
    if rows(summary).next().is_none() && report.events.decoded > 0 {
        writeln!(out, "None matches the filters.")?;
    }
    Ok(())
}

pub(super) fn write(out: &mut dyn Write, summary: &summary::Summary, top: usize) -> io::Result<()> {
    write_head(out, summary)?;
    let mut printer = Printer { out, top };
    printer.names(summary, 0)?;
    let op_types = summary
        .op_types
        .iter()
        .map(|of| [of.op_type.to_string()].into_iter().chain(cells::of_spans(&of.totals)).collect());
    printer.table(&[&["Op type"][..], &OF_SPANS].concat(), op_types)?;
    (1..NAME_TABLES.len()).try_for_each(|place| printer.names(summary, place))?;
    let mut waited: Vec<_> = summary.names.iter().map(|of| (&of.row, &of.totals.waits)).collect();
    waited.retain(|(_, waits)| waits.count() > 0);
    waited.sort_by_key(|(_, waits)| std::cmp::Reverse(waits.total_ns()));
    let waits = waited.iter().map(|(row, waits)| {
        let first = [cells::name(row).to_owned(), units::count(waits.count()), units::duration(waits.total_ns())];
        first.into_iter().chain(cells::statistics(waits)).collect()
    });
    printer.table(&[&["Wait after scheduling", ">Count", ">Total"][..], &STATISTICS].concat(), waits)?;
    let points = summary.points.iter().map(|of| point_labels(of).into_iter().chain(cells::of_points(of)).collect());
    printer.table(&[&POINT_LABELS[..], &OF_POINTS].concat(), points)?;
    write_devices(&mut printer, &summary.devices)?;
    write_times(&mut Printer { out, top: usize::MAX }, summary)?;
    if rows(summary).any(|row| row.name.is_none()) {
        writeln!(out, "\nThe {} names with the most time have their own rows.", units::count(MOST_NAMES as u64))?;
    }
    Ok(())
}

fn time(ns: u64, is_estimate: bool) -> String {
    format!("{}{}", if is_estimate { "~" } else { "" }, units::duration(ns))
}

fn write_devices(printer: &mut Printer<'_>, devices: &[DeviceTimes]) -> io::Result<()> {
    let row = |of: &DeviceTimes| {
        let times = [of.compute_ns, of.communication_ns, of.overlap_ns, of.memcpy_ns, of.memset_ns, of.idle_ns];
        let share = format!("{:.1}%", 100.0 * of.idle_ns as f64 / of.wall_ns.max(1) as f64);
        let cells = [of.device.to_string(), of.who.to_string()].into_iter();
        cells.chain(times.map(|ns| time(ns, of.estimated))).chain([share]).collect()
    };
    let headings =
        ["Device", "Process", ">Compute", ">Communication", ">Overlap", ">Copies", ">Memsets", ">Idle", ">Idle share"];
    printer.table(&headings, devices.iter().map(row))
}

fn write_times(printer: &mut Printer<'_>, summary: &summary::Summary) -> io::Result<()> {
    let categories = summary.categories.iter().map(|of| {
        let (count, self_time) = (units::count(of.totals.durations.count()), units::duration(of.totals.self_ns));
        vec![
            of.category.to_string(),
            count,
            time(of.active_ns, of.estimated),
            format!("{:.1}%", 100.0 * of.share),
            self_time,
        ]
    });
    let whole = if summary.sampled_ns.is_some() { ">Of sampled steps" } else { ">Of wall time" };
    printer.table(&["Category", ">Count", ">Active", whole, ">Self"], categories)?;
    let Overlap { communication_ns, overlap_ns, exposed_ns, estimated, .. } = summary.overlap;
    if communication_ns > 0 {
        writeln!(
            printer.out,
            "\nCommunication: {}, of which {} ({:.1}%) overlaps computation and {} is exposed",
            time(
                communication_ns,
                summary.categories.iter().any(|of| of.category == Category::Communication && of.estimated)
            ),
            time(overlap_ns, estimated),
            100.0 * overlap_ns as f64 / communication_ns as f64,
            time(exposed_ns, estimated),
        )?;
    }
    Ok(())
}
