//! The matrix of transfers between devices, as their receivers recorded them.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use steptrace_decode::{Batch, EventKind, Span, Status};

use super::html::{self, name, natural};
use steptrace_analysis::units;

const MOST_ROWS: usize = 32;
/// These bound the memory of one sink.
const MOST_DEVICES: usize = 1 << 14;
const MOST_PAIRS: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Traffic {
    count: u64,
    bytes: u64,
    longest_ns: u64,
}

impl Traffic {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }
}

/// The traffic between the devices that one sink has seen, by their numbers in it.
#[derive(Default)]
pub(super) struct Transfers {
    devices: FxHashMap<String, u32>,
    pairs: FxHashMap<(u32, u32), Traffic>,
    left_out: u64,
}

impl Transfers {
    fn device(&mut self, name: &str) -> Option<u32> {
        let next = self.devices.len();
        self.devices
            .get(name)
            .copied()
            .or_else(|| (next < MOST_DEVICES).then(|| *self.devices.entry(name.to_owned()).or_insert(next as u32)))
    }

    pub fn add(&mut self, batch: &Batch<'_>) {
        super::of_kind(batch, EventKind::Transfer)
            .filter_map(|at| batch.span(at))
            .for_each(|span| self.add_span(&span));
    }

    fn add_span(&mut self, span: &Span<'_>) {
        let Some(transfer) = span.transfer().filter(|_| span.status() == Status::Complete) else { return };
        let pair = self.device(transfer.from).zip(self.device(transfer.to));
        let traffic = Traffic { count: 1, bytes: span.bytes().unwrap_or(0), longest_ns: span.duration_ns() };
        match pair.filter(|pair| self.pairs.len() < MOST_PAIRS || self.pairs.contains_key(pair)) {
            Some(pair) => self.pairs.entry(pair).or_default().add(traffic),
            None => self.left_out += 1,
        }
    }
}

/// Each device's name without the parts, such as `/job:localhost`, that all of them have.
fn short_names(devices: &[&str]) -> Vec<String> {
    let is_everywhere = |part: &&str| devices.iter().all(|device| device.split('/').any(|other| other == *part));
    let common: Vec<_> = devices[0].split('/').filter(is_everywhere).collect();
    let shorten = |device: &&str| {
        let own: Vec<_> = device.split('/').filter(|part| !common.contains(part)).collect();
        if own.is_empty() { (*device).to_owned() } else { own.join("/") }
    };
    devices.iter().map(shorten).collect()
}

pub(super) fn write(out: &mut dyn Write, sinks: &[Transfers]) -> io::Result<()> {
    let mut devices: Vec<&str> = sinks.iter().flat_map(|found| found.devices.keys()).map(String::as_str).collect();
    devices.sort_by_cached_key(|device| natural(device));
    devices.dedup();
    writeln!(out, "<section id=transfers><h2>Transfers</h2>")?;
    if devices.is_empty() {
        html::note(out, "No transfer was completed.")?;
        return writeln!(out, "</section>");
    }
    let size = devices.len().div_ceil(MOST_ROWS);
    let rows: FxHashMap<&str, usize> = devices.iter().enumerate().map(|(at, &device)| (device, at / size)).collect();
    let label = |group: &[String]| match group {
        [first, .., last] => format!("{first} – {last}"),
        _ => group.concat(),
    };
    let labels: Vec<_> = short_names(&devices).chunks(size).map(label).collect();
    let mut cells = vec![Traffic::default(); labels.len() * labels.len()];
    for found in sinks {
        let row: FxHashMap<_, _> = found.devices.iter().map(|(device, number)| (number, rows[&**device])).collect();
        found.pairs.iter().for_each(|((from, to), &traffic)| cells[row[from] * labels.len() + row[to]].add(traffic));
    }
    html::note(
        out,
        "From the device of a row to that of a column. A receive's time includes the wait for its sender.",
    )?;
    writeln!(out, "<div class=matrices>")?;
    if cells.iter().any(|cell| cell.bytes > 0) {
        write_matrix(out, "Bytes", &labels, &cells, |cell| cell.bytes, units::bytes)?;
    } else {
        write_matrix(out, "Count", &labels, &cells, |cell| cell.count, units::count)?;
    }
    write_matrix(out, "Longest receive", &labels, &cells, |cell| cell.longest_ns, units::duration)?;
    writeln!(out, "</div>")?;
    if size > 1 {
        let all = units::count(devices.len() as u64);
        html::note(out, &format!("Each row and column joins {size} of the {all} devices."))?;
    }
    let left_out = sinks.iter().map(|found| found.left_out).sum::<u64>() as usize;
    html::left_out(out, left_out, 0, "transfers between further devices")?;
    writeln!(out, "</section>")
}

fn write_matrix(
    out: &mut dyn Write,
    title: &str,
    labels: &[String],
    cells: &[Traffic],
    value: fn(&Traffic) -> u64,
    show: fn(u64) -> String,
) -> io::Result<()> {
    const MOST_ROWS_WITH_TEXT: usize = 8;
    let (most, is_dense) = (cells.iter().map(value).max().unwrap_or(0), labels.len() > MOST_ROWS_WITH_TEXT);
    let class = if is_dense { "matrix dense" } else { "matrix" };
    write!(out, "<div><h3>{title}, up to {}</h3><table class=\"{class}\"><tr><th>", show(most))?;
    labels.iter().try_for_each(|label| write!(out, "<th><span>{}</span>", name(label)))?;
    for (from, row) in labels.iter().zip(cells.chunks(labels.len())) {
        write!(out, "\n<tr><th><span>{}</span>", name(from))?;
        for (to, cell) in labels.iter().zip(row) {
            if cell.count == 0 {
                write!(out, "<td>")?;
                continue;
            }
            let (shown, heat) = (show(value(cell)), 10.0 + 0.5 * html::percent(value(cell), most));
            let tip = format!("{shown}, {}: {from} to {to}", units::counted(cell.count, "transfer"));
            write!(out, "<td style=--heat:{heat:.0}% title=\"{}\">{}", name(&tip), if is_dense { "" } else { &shown })?;
        }
    }
    writeln!(out, "</table></div>")
}
