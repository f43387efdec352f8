//! `steptrace summary`

use std::io::{self, Write};

use steptrace_analysis::distribution::Distribution;
use steptrace_analysis::summary::{self, DeviceTimes, MOST_NAMES, Overlap, Totals};
use steptrace_decode::{Category, EventKind, Row};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::table::Table;
use crate::output::{self, units};
use crate::selection::Filters;

const DEFAULT_TOP: usize = 25;

/// Show where the time went: by op type, name and category
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace summary --step 12 --category compute --top 10")]
pub(crate) struct Summary {
    #[command(flatten)]
    input: Input,
    /// Print this many rows of each table, or all for 0. JSON has all
    #[arg(long, value_name = "ROWS", default_value_t = DEFAULT_TOP)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Summary {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let run = self.input.load()?;
        let summary = summary::summary(&run, &self.filters.resolve(&run)?, &input::context())?;
        if self.json {
            output::print_json(&summary)?;
        } else {
            output::print(|out| write_text(out, &summary, if self.top == 0 { usize::MAX } else { self.top }))?;
        }
        Ok(input::conclude(&summary.report))
    }
}

/// The counts of the spans that are out of the ordinary.
fn marks(of: &Totals) -> String {
    let all = [
        ("open", of.open),
        ("clipped", of.clipped),
        ("failed", of.failed),
        ("cancelled", of.cancelled),
        ("invalid", of.invalid),
    ];
    let found = all.into_iter().filter(|&(_, count)| count > 0);
    found.map(|(mark, count)| format!("{} {mark}", units::count(count))).collect::<Vec<_>>().join(", ")
}

const STATISTICS: [&str; 4] = [">Mean", ">p50", ">p99", ">Max"];

fn or_dash(number: Option<u64>, show: impl Fn(u64) -> String) -> String {
    number.map_or_else(|| "-".to_owned(), show)
}

/// The count, the total, the `extra` cells and the statistics.
fn cells(labels: &[&str], of: &Distribution, extra: &[String]) -> Vec<String> {
    let mut cells: Vec<_> = labels.iter().map(|&label| label.to_owned()).collect();
    cells.extend([units::count(of.count()), units::duration(of.total_ns())]);
    cells.extend_from_slice(extra);
    cells.extend(
        [of.mean_ns(), of.percentile_ns(50), of.percentile_ns(99), of.max_ns()].map(|ns| or_dash(ns, units::duration)),
    );
    cells
}

fn name(row: &Row) -> &str {
    row.name.as_deref().unwrap_or("(other names)")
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
        table.write(self.out)?;
        match rows.count() {
            0 => Ok(()),
            more => writeln!(self.out, "and {} more; --top 0 prints all", units::count(more as u64)),
        }
    }

    fn spans<'r>(&mut self, labels: &[&str], rows: impl Iterator<Item = (Vec<&'r str>, &'r Totals)>) -> io::Result<()> {
        let rows: Vec<_> = rows.collect();
        let has_sizes = rows.iter().any(|(_, totals)| totals.bytes.is_some());
        let sizes: &[&str] = if has_sizes { &[">Bytes", ">Bandwidth"] } else { &[] };
        let to_cells = |(labels, totals): &(Vec<&str>, &Totals)| {
            let mut cells = cells(labels, &totals.durations, &[units::duration(totals.self_ns)]);
            if has_sizes {
                cells.push(or_dash(totals.bytes, units::bytes));
                cells.push(or_dash(totals.bytes_per_second(), |rate| units::bytes(rate) + "/s"));
            }
            cells.push(marks(totals));
            cells
        };
        let headings = [labels, &[">Count", ">Total", ">Self"], &STATISTICS, sizes, &[""]].concat();
        self.table(&headings, rows.iter().map(to_cells))
    }
}

/// The heading of the table that a kind of span goes in.
fn heading(kind: EventKind) -> &'static str {
    match kind {
        EventKind::Step => "Steps",
        EventKind::Activity | EventKind::Annotation => "Op",
        EventKind::DeviceWork => "Device work",
        EventKind::Transfer => "Transfer",
        EventKind::Sending => "Send",
        EventKind::Collective => "Collective",
        _ => "Region",
    }
}

fn write_text(out: &mut dyn Write, summary: &summary::Summary, top: usize) -> io::Result<()> {
    let report = &summary.report;
    let processes = report.processes.len();
    let noun = if processes == 1 { "process" } else { "processes" };
    writeln!(out, "{} recorded by {processes} {noun}", units::counted(report.events.decoded, "event"))?;
    if let Some(ns) = summary.sampled_ns {
        writeln!(out, "The sampled steps took {} of {}.", units::duration(ns), units::duration(summary.wall_ns))?;
    }
    let rows = || summary.names.iter().map(|of| &of.row).chain(summary.points.iter().map(|of| &of.row));
    if rows().next().is_none() && report.events.decoded > 0 {
        writeln!(out, "None matches the filters.")?;
    }
    let mut printer = Printer { out, top };
    let names = || summary.names.iter().map(|of| (&of.row, &of.totals));
    let spans = |wanted| names().filter(move |(row, _)| heading(row.kind) == wanted);
    printer.spans(&["Steps"], spans("Steps").map(|(row, totals)| (vec![name(row)], totals)))?;
    printer.spans(&["Op type"], summary.op_types.iter().map(|of| (vec![&*of.op_type], &of.totals)))?;
    let ops = spans("Op").map(|(row, totals)| (vec![name(row), row.op_type.as_deref().unwrap_or("")], totals));
    printer.spans(&["Op", "Type"], ops)?;
    let regions = spans("Region").map(|(row, totals)| (vec![name(row), row.category.as_str()], totals));
    printer.spans(&["Region", "Category"], regions)?;
    for heading in ["Device work", "Transfer", "Send", "Collective"] {
        printer.spans(&[heading], spans(heading).map(|(row, totals)| (vec![name(row)], totals)))?;
    }
    let mut waited: Vec<_> = names().filter(|(_, totals)| totals.waits.count() > 0).collect();
    waited.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.waits.total_ns()));
    let headings = [&["Wait after scheduling", ">Count", ">Total"][..], &STATISTICS].concat();
    printer.table(&headings, waited.iter().map(|(row, totals)| cells(&[name(row)], &totals.waits, &[])))?;
    let points =
        summary.points.iter().map(|of| vec![name(&of.row).to_owned(), of.row.kind.to_string(), units::count(of.count)]);
    printer.table(&["Point", "Kind", ">Count"], points)?;
    write_devices(&mut printer, &summary.devices)?;
    write_times(&mut Printer { out, top: usize::MAX }, summary)?;
    if rows().any(|row| row.name.is_none()) {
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
