//! Tables for a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::plain;

/// A longer cell pushes the rest of its own row to the right, and leaves the other rows alone.
const WIDEST_COLUMN: usize = 64;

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
