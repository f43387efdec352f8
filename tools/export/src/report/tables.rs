//! The tables of ops, and of loss.

use std::cmp::Reverse;
use std::io::{self, Write};

use steptrace_decode::{EventKind, Report, Run};

use super::html::{self, Cell};
use steptrace_analysis::summary::{MOST_NAMES, NameTotals, Summary, Totals};
use steptrace_analysis::units::{count, counted};

const MOST_OPS: usize = 2000;
const MOST_OP_TYPES: usize = 200;
const MOST_PROCESSES: usize = 100;
const MOST_DAMAGE: usize = 10;

fn write_spans<'a>(
    out: &mut dyn Write,
    labels: &[&str],
    rows: impl Iterator<Item = (Vec<&'a str>, &'a Totals)>,
) -> io::Result<()> {
    let cells = |(labels, row): (Vec<&str>, &Totals)| {
        let (of, bytes) = (&row.durations, row.bytes);
        let times = [
            Some(of.total_ns()),
            Some(row.self_ns),
            of.mean_ns(),
            of.percentile_ns(50),
            of.percentile_ns(99),
            of.max_ns(),
        ];
        let numbers = [Cell::Count(of.count())].into_iter().chain(times.map(Cell::Time)).chain([Cell::Bytes(bytes)]);
        labels.into_iter().map(|label| Cell::Name(label.to_owned())).chain(numbers).collect()
    };
    let numbers = [">Count", ">Total", ">Self", ">Mean", ">p50", ">p99", ">Max", ">Bytes"];
    html::table(out, &[labels, &numbers].concat(), rows.map(cells))
}

pub(super) fn write_ops(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    let ops: Vec<_> = summary.names.iter().filter(|of| of.row.kind != EventKind::Step).collect();
    writeln!(out, "<section id=ops><h2>Ops</h2>")?;
    if ops.is_empty() {
        html::note(out, "There are no spans other than steps.")?;
        return writeln!(out, "</section>");
    }
    writeln!(out, "<h3>By name, {}</h3>", counted(ops.len().min(MOST_OPS) as u64, "row"))?;
    let rows = ops.iter().take(MOST_OPS).map(|NameTotals { row: key, totals: row, .. }| {
        let op_type = key.op_type.as_deref().unwrap_or(key.kind.as_str());
        (vec![key.name.as_deref().unwrap_or("(other names)"), op_type], row)
    });
    write_spans(out, &["Name", "Type"], rows)?;
    html::left_out(out, ops.len(), MOST_OPS, "rows with less time, which steptrace summary --top 0 prints")?;
    if ops.iter().any(|of| of.row.name.is_none()) {
        html::note(out, &format!("Past the {} with the most time, names share their rows.", count(MOST_NAMES as u64)))?;
    }
    let op_types = &summary.op_types;
    if !op_types.is_empty() {
        writeln!(out, "<h3>By op type</h3>")?;
        write_spans(out, &["Op type"], op_types.iter().take(MOST_OP_TYPES).map(|of| (vec![&*of.op_type], &of.totals)))?;
        html::left_out(out, op_types.len(), MOST_OP_TYPES, "op types with less time")?;
    }
    writeln!(out, "<h3>By category</h3>")?;
    write_spans(out, &["Category"], summary.categories.iter().map(|of| (vec![of.category.as_str()], &of.totals)))?;
    writeln!(out, "</section>")
}

pub(super) fn write_loss(out: &mut dyn Write, run: &Run, report: &Report) -> io::Result<()> {
    let events = report.events;
    let [written, decoded, overwritten, dropped] =
        [events.written, events.decoded, events.overwritten, events.dropped].map(count);
    writeln!(out, "<section id=loss><h2>Loss</h2>")?;
    writeln!(
        out,
        "<p>{written} events written = {decoded} decoded + {overwritten} overwritten + {dropped} dropped.</p>"
    )?;
    steptrace_analysis::loss::notes(report).iter().try_for_each(|line| html::note(out, line))?;
    if report.damaged > 0 {
        writeln!(
            out,
            "<p><b class=bad>damaged</b> Places where the recording cannot be read: {}.</p>",
            count(report.damaged)
        )?;
        report.damage.iter().take(MOST_DAMAGE).try_for_each(|damage| html::note(out, &damage.to_string()))?;
        html::left_out(out, report.damaged as usize, MOST_DAMAGE, "further places")?;
    }
    let mut processes: Vec<_> = report.processes.iter().collect();
    processes.sort_by_key(|process| Reverse(process.events.written.saturating_sub(process.events.decoded)));
    let rows = processes.iter().take(MOST_PROCESSES).map(|process| {
        let (description, events) = (run.processes()[process.index].description(), process.events);
        let names = [description.label(), description.host.clone(), description.state.as_str().to_owned()];
        let counts = [events.written, events.decoded, events.overwritten, events.dropped];
        names.map(Cell::Name).into_iter().chain(counts.map(Cell::Count)).collect()
    });
    html::table(out, &["Process", "Host", "State", ">Written", ">Decoded", ">Overwritten", ">Dropped"], rows)?;
    html::left_out(out, processes.len(), MOST_PROCESSES, "processes that lost no more than these")?;
    writeln!(out, "</section>")
}
