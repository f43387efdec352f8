//! A summary by a key, as text.

use std::io::{self, Write};

use steptrace_analysis::summary::{Group, GroupKey, GroupValue, GroupedSummary, MOST_EXACT_NUMBERS};

use super::cells::{self, NAME_TABLES, OF_POINTS, OF_SPANS};
use super::text;
use crate::output::table::{self, Table};
use crate::output::{plain, units};

fn label(value: &GroupValue, key: &GroupKey) -> String {
    match *value {
        GroupValue::Number(ns) if key.is_time() => format!("{} s", ns.as_f64() / 1e9),
        GroupValue::Number(number) => cells::number(number),
        GroupValue::Range { from, below } => format!("[{}, {})", cells::number(from), cells::number(below)),
        GroupValue::Bool(flag) => flag.to_string(),
        GroupValue::Text(ref text) if text.is_empty() => "\"\"".to_owned(),
        GroupValue::Text(ref text) => text.to_string(),
        _ => "(none)".to_owned(),
    }
}

struct Printer<'a> {
    out: &'a mut dyn Write,
    key: &'a GroupKey,
    top: usize,
    /// How many names have no value at all, and so no rows.
    left_out: u64,
}

impl Printer<'_> {
    /// `names` has each name's labels and groups.
    fn table<'g, T: 'g, C: Iterator<Item = String>>(
        &mut self,
        [labels, columns]: [&[&str]; 2],
        names: impl Iterator<Item = (Vec<String>, &'g [Group<T>])>,
        cells: impl Fn(&T) -> C,
    ) -> io::Result<()> {
        let (names, without): (Vec<_>, Vec<_>) =
            names.partition(|(_, groups)| groups.iter().any(|group| group.by.value != GroupValue::Missing));
        self.left_out += without.len() as u64;
        if names.is_empty() {
            return Ok(());
        }
        let is_text = |group: &Group<T>| matches!(group.by.value, GroupValue::Text(_));
        let is_left = names.iter().any(|(_, groups)| groups.iter().any(is_text));
        let heading = format!("{}{}", if is_left { "" } else { ">" }, plain(&self.key.to_string()));
        let mut table = Table::new(&[labels, &[&heading], columns].concat());
        let (most_values, mut values_cut) = (self.top.max(MOST_EXACT_NUMBERS + 1), 0);
        for (labels, groups) in names.iter().take(self.top) {
            for group in groups.iter().take(most_values) {
                table.row(labels.iter().cloned().chain([label(&group.by.value, self.key)]).chain(cells(&group.of)));
            }
            values_cut += groups.len().saturating_sub(most_values);
        }
        writeln!(self.out)?;
        table.without_empty_columns().write(self.out)?;
        let names_cut = names.iter().skip(self.top).map(|(_, groups)| groups.len());
        table::write_rest(self.out, (values_cut + names_cut.sum::<usize>()) as u64)
    }
}

pub(super) fn write(out: &mut dyn Write, grouped: &GroupedSummary, key: &GroupKey, top: usize) -> io::Result<()> {
    text::write_head(out, &grouped.summary)?;
    let mut printer = Printer { out, key, top, left_out: 0 };
    for (place, labels) in NAME_TABLES.into_iter().enumerate() {
        let names =
            grouped.groups.chunk_by(|one, other| (&one.of.row, &one.of.session) == (&other.of.row, &other.of.session));
        let names = names.map(|groups| (cells::labels(&groups[0].of), groups));
        let names = names.filter_map(|((table, labels), groups)| (table == place).then_some((labels, groups)));
        printer.table([labels, &OF_SPANS], names, |of| cells::of_spans(&of.totals))?;
    }
    let points = (grouped.point_groups)
        .chunk_by(|one, other| (&one.of.row, &one.of.location) == (&other.of.row, &other.of.location))
        .map(|groups| (text::point_labels(&groups[0].of), groups));
    printer.table([&text::POINT_LABELS, &OF_POINTS], points, cells::of_points)?;
    match printer.left_out {
        0 => Ok(()),
        names => {
            writeln!(out, "\nLeft out for having no {}: {}", plain(&key.to_string()), units::counted(names, "name"))
        }
    }
}
