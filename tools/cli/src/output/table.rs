//! Tables for a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{plain, units};

/// A longer cell pushes the rest of its own row to the right, and leaves the other rows alone.
const WIDEST_COLUMN: usize = 64;

/// How many rows `--top` allows, for which 0 is all.
pub(crate) fn most_rows(top: usize) -> usize {
    if top == 0 { usize::MAX } else { top }
}

/// Says that a table was cut, and how to see the rest.
pub(crate) fn write_rest(out: &mut dyn Write, rows_cut: u64) -> io::Result<()> {
    if rows_cut == 0 { Ok(()) } else { writeln!(out, "and {} more; --top 0 prints all", units::count(rows_cut)) }
}

/// Columns of text. A heading that starts with `>` aligns its column to the right.
pub(crate) struct Table {
    is_right: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(headings: &[&str]) -> Self {
        let titles = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
        Self { is_right: headings.iter().map(|heading| heading.starts_with('>')).collect(), rows: vec![titles] }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| plain(cell.as_ref()).into_owned()).collect());
    }

    /// Drops the columns that have nothing under their headings.
    pub(crate) fn without_empty_columns(mut self) -> Self {
        for column in (0..self.is_right.len()).rev() {
            if self.rows[1..].iter().all(|row| row.get(column).is_none_or(String::is_empty)) {
                self.is_right.remove(column);
                self.rows.iter_mut().filter(|row| column < row.len()).for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let width = |column: usize| self.rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max();
        let widths: Vec<_> =
            (0..self.is_right.len()).map(|column| width(column).unwrap_or(0).min(WIDEST_COLUMN)).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), &is_right) in row.iter().zip(&widths).zip(&self.is_right) {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(if is_right { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
