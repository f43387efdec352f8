//! `steptrace summary`

use std::io::{self, Write};

use serde_json::{Value, json};
use steptrace_decode::EventKind;

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::table::Table;
use crate::output::{self, units};
use crate::selection::Filters;
use steptrace_analysis::distribution::Distribution;
use steptrace_analysis::summary::{self, Covered, Key, MOST_NAMES, Row};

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
        let summary = summary::Summary::of(&run, &self.filters.resolve(&run)?);
        if self.json {
            output::print_json(&to_json(&summary))?;
        } else {
            output::print(|out| write_text(out, &summary, if self.top == 0 { usize::MAX } else { self.top }))?;
        }
        Ok(input::conclude(&summary.report))
    }
}

fn statistics(of: &Distribution) -> [(&'static str, Option<u64>); 4] {
    [
        ("mean_ns", of.mean_ns()),
        ("p50_ns", of.percentile_ns(50)),
        ("p99_ns", of.percentile_ns(99)),
        ("max_ns", of.max_ns()),
    ]
}

fn marks(row: &Row) -> [(&'static str, u64); 5] {
    let details = row.details.as_deref();
    let [open, clipped, failed, cancelled, invalid] =
        details.map_or([0; 5], |of| [of.open, of.clipped, of.failed, of.cancelled, of.invalid]);
    [("open", open), ("clipped", clipped), ("failed", failed), ("cancelled", cancelled), ("invalid", invalid)]
}

fn waits(row: &Row) -> Option<&Distribution> {
    row.details.as_deref().map(|details| &details.waits).filter(|waits| waits.count() > 0)
}

fn size(row: &Row) -> (Option<u64>, Option<u64>) {
    row.details.as_deref().map_or((None, None), |details| (details.bytes, details.bytes_per_second()))
}

fn with_distribution(mut value: Value, distribution: &Distribution) -> Value {
    (value["count"], value["total_ns"]) = (distribution.count().into(), distribution.total_ns().into());
    statistics(distribution).into_iter().for_each(|(key, ns)| value[key] = ns.into());
    value
}

fn with_row(value: Value, row: &Row) -> Value {
    let mut value = with_distribution(value, &row.durations);
    value["self_ns"] = row.self_ns.into();
    marks(row).into_iter().for_each(|(mark, count)| value[mark] = count.into());
    (value["bytes"], value["bytes_per_second"]) = (size(row).0.into(), size(row).1.into());
    value["wait"] = waits(row).map(|waits| with_distribution(json!({}), waits)).into();
    value
}

fn to_json(summary: &summary::Summary) -> Value {
    let (points, spans): (Vec<_>, Vec<_>) = summary.rows.iter().partition(|(key, _)| key.is_point);
    let names = spans.iter().map(|(key, row)| {
        let Key { name, op_type, kind, category, .. } = key;
        with_row(json!({"name": name, "op_type": op_type, "kind": kind.as_str(), "category": category.as_str()}), row)
    });
    let points = points.iter().map(|(Key { name, kind, category, .. }, row)| {
        json!({"name": name, "kind": kind.as_str(), "category": category.as_str(), "count": row.durations.count()})
    });
    let op_types = summary.op_types().into_iter().map(|(op_type, row)| with_row(json!({"op_type": op_type}), &row));
    let categories = summary.categories().into_iter().map(|(category, row, covered)| {
        with_row(
            json!({
                "category": category.as_str(),
                "active_ns": covered.ns,
                "share": summary.times.share(category),
                "estimated": covered.is_estimate,
            }),
            &row,
        )
    });
    let times = &summary.times;
    let mut value = json!({
        "events": output::events_json(summary.report.events),
        "damaged": summary.report.damaged,
        "sampling": output::sampling::json(&summary.report),
        "wall_ns": times.wall_ns,
        "sampled_ns": times.sampled_ns(),
        "overlap": {
            "communication_ns": times.communication().ns,
            "computation_ns": times.computation.ns,
            "overlap_ns": times.overlap.ns,
            "exposed_ns": times.exposed().ns,
            "estimated": times.overlap.is_estimate,
        },
    });
    // `json!` would copy these.
    (value["categories"], value["op_types"]) = (categories.collect(), op_types.collect());
    (value["names"], value["points"]) = (names.collect(), points.collect());
    value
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
    cells.extend(statistics(of).map(|(_, ns)| or_dash(ns, units::duration)));
    cells
}

fn name(key: &Key) -> &str {
    key.name.as_deref().unwrap_or("(other names)")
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

    fn spans<'r>(&mut self, labels: &[&str], rows: impl Iterator<Item = (Vec<&'r str>, &'r Row)>) -> io::Result<()> {
        let rows: Vec<_> = rows.collect();
        let has_sizes = rows.iter().any(|(_, row)| size(row).0.is_some());
        let sizes: &[&str] = if has_sizes { &[">Bytes", ">Bandwidth"] } else { &[] };
        let to_cells = |(labels, row): &(Vec<&str>, &Row)| {
            let mut cells = cells(labels, &row.durations, &[units::duration(row.self_ns)]);
            if has_sizes {
                let (bytes, rate) = size(row);
                cells.extend([or_dash(bytes, units::bytes), or_dash(rate, |rate| units::bytes(rate) + "/s")]);
            }
            let marks = marks(row).into_iter().filter(|&(_, count)| count > 0);
            cells.push(
                marks.map(|(mark, count)| format!("{} {mark}", units::count(count))).collect::<Vec<_>>().join(", "),
            );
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
        EventKind::Collective => "Collective",
        _ => "Region",
    }
}

fn write_text(out: &mut dyn Write, summary: &summary::Summary, top: usize) -> io::Result<()> {
    let report = &summary.report;
    let processes = report.processes.len();
    let noun = if processes == 1 { "process" } else { "processes" };
    writeln!(out, "{} recorded by {processes} {noun}", units::counted(report.events.decoded, "event"))?;
    if let Some(ns) = summary.times.sampled_ns() {
        writeln!(out, "The sampled steps took {} of {}.", units::duration(ns), units::duration(summary.times.wall_ns))?;
    }
    if summary.rows.is_empty() && report.events.decoded > 0 {
        writeln!(out, "None matches the filters.")?;
    }
    let mut printer = Printer { out, top };
    let spans = |wanted| summary.rows.iter().filter(move |(key, _)| !key.is_point && heading(key.kind) == wanted);
    printer.spans(&["Steps"], spans("Steps").map(|(key, row)| (vec![name(key)], row)))?;
    printer.spans(&["Op type"], summary.op_types().iter().map(|(op_type, row)| (vec![op_type.as_str()], row)))?;
    let typed = spans("Op").map(|(key, row)| (vec![name(key), key.op_type.as_deref().unwrap_or("")], row));
    printer.spans(&["Op", "Type"], typed)?;
    let regions = spans("Region").map(|(key, row)| (vec![name(key), key.category.as_str()], row));
    printer.spans(&["Region", "Category"], regions)?;
    for heading in ["Device work", "Transfer", "Collective"] {
        printer.spans(&[heading], spans(heading).map(|(key, row)| (vec![name(key)], row)))?;
    }
    let mut waited: Vec<_> = summary.rows.iter().filter_map(|(key, row)| Some((name(key), waits(row)?))).collect();
    waited.sort_by_key(|(_, waits)| std::cmp::Reverse(waits.total_ns()));
    let headings = [&["Wait after scheduling", ">Count", ">Total"][..], &STATISTICS].concat();
    printer.table(&headings, waited.iter().map(|(name, waits)| cells(&[name], waits, &[])))?;
    let points = summary.rows.iter().filter(|(key, _)| key.is_point);
    let points =
        points.map(|(key, row)| vec![name(key).to_owned(), key.kind.to_string(), units::count(row.durations.count())]);
    printer.table(&["Point", "Kind", ">Count"], points)?;
    write_times(&mut Printer { out, top: usize::MAX }, summary)?;
    if summary.rows.iter().any(|(key, _)| key.name.is_none()) {
        writeln!(out, "\nThe {} names with the most time have their own rows.", units::count(MOST_NAMES as u64))?;
    }
    Ok(())
}

fn write_times(printer: &mut Printer<'_>, summary: &summary::Summary) -> io::Result<()> {
    let times = &summary.times;
    let time =
        |covered: Covered| format!("{}{}", if covered.is_estimate { "~" } else { "" }, units::duration(covered.ns));
    let share = |part: u64, whole: u64| format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64);
    let categories = summary.categories().into_iter().map(|(category, row, covered)| {
        let (count, self_time) = (units::count(row.durations.count()), units::duration(row.self_ns));
        vec![category.to_string(), count, time(covered), format!("{:.1}%", 100.0 * times.share(category)), self_time]
    });
    let whole = if times.sampled_ns().is_some() { ">Of sampled steps" } else { ">Of wall time" };
    printer.table(&["Category", ">Count", ">Active", whole, ">Self"], categories)?;
    if times.communication().ns > 0 {
        writeln!(
            printer.out,
            "\nCommunication: {}, of which {} ({}) overlaps computation and {} is exposed",
            time(times.communication()),
            time(times.overlap),
            share(times.overlap.ns, times.communication().ns),
            time(times.exposed()),
        )?;
    }
    Ok(())
}
