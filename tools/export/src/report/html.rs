//! The pieces that the page is made of. A recording's text reaches it only through [`Text`].

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use steptrace_analysis::text::plain;
use steptrace_analysis::units;

/// Text that is safe in an element and in a quoted attribute, cut to a bounded number of bytes.
pub(super) struct Text<'a>(&'a str, usize);

pub(super) fn name(text: &str) -> Text<'_> {
    Text(text, 300)
}

pub(super) fn prose(text: &str) -> Text<'_> {
    Text(text, 4000)
}

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut room, mut buffer) = (self.1, [0; 4]);
        for c in plain(self.0).chars() {
            let escaped = match c {
                '&' => "&amp;",
                '<' => "&lt;",
                '>' => "&gt;",
                '"' => "&quot;",
                '\'' => "&#39;",
                _ => c.encode_utf8(&mut buffer),
            };
            let Some(left) = room.checked_sub(escaped.len()) else { return out.write_char('…') };
            room = left;
            out.write_str(escaped)?;
        }
        Ok(())
    }
}

pub(super) enum Cell {
    Name(String),
    Count(u64),
    Time(Option<u64>),
    Bytes(Option<u64>),
}

/// A table that sorts by any column. A heading that starts with `>` is one of numbers.
pub(super) fn table(out: &mut dyn Write, headings: &[&str], rows: impl Iterator<Item = Vec<Cell>>) -> io::Result<()> {
    write!(out, "<div class=scroll><table><thead><tr>")?;
    for heading in headings {
        let class = if heading.starts_with('>') { " class=n" } else { "" };
        write!(out, "<th{class}><button>{}</button>", heading.trim_start_matches('>'))?;
    }
    write!(out, "<tbody>")?;
    for row in rows {
        write!(out, "\n<tr>")?;
        for cell in row {
            let (number, show): (_, fn(u64) -> String) = match cell {
                Cell::Name(text) => {
                    write!(out, "<td>{}", name(&text))?;
                    continue;
                }
                Cell::Count(count) => (Some(count), units::count),
                Cell::Time(ns) => (ns, units::duration),
                Cell::Bytes(bytes) => (bytes, units::bytes),
            };
            match number {
                Some(number) => write!(out, "<td data-n={number}>{}", show(number))?,
                None => write!(out, "<td data-n=-1>–")?,
            }
        }
    }
    writeln!(out, "</table></div>")
}

/// Figures under their labels, without those that are unknown.
pub(super) fn figures(
    out: &mut dyn Write,
    class: &str,
    figures: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> io::Result<()> {
    write!(out, "<dl class={class}>")?;
    for (label, figure) in figures {
        figure.iter().try_for_each(|figure| write!(out, "<div><dt>{label}<dd>{}</div>", name(figure)))?;
    }
    writeln!(out, "</dl>")
}

pub(super) fn note(out: &mut dyn Write, text: &str) -> io::Result<()> {
    writeln!(out, "<p class=note>{}</p>", prose(text))
}

/// Says how many of `all` items were left out by showing only `most`.
pub(super) fn left_out(out: &mut dyn Write, all: usize, most: usize, what: &str) -> io::Result<()> {
    if all <= most {
        return Ok(());
    }
    note(out, &format!("Left out: {} {what}.", units::count((all - most) as u64)))
}

/// Round times from 0 up to `most_ns`, with at most `most_gaps` between them.
pub(super) fn ticks(most_ns: u64, most_gaps: u64) -> impl Iterator<Item = u64> {
    let power = 10u64.pow((most_ns / most_gaps).max(1).ilog10());
    let gap = [1, 2, 5].map(|factor| power * factor).into_iter().find(|gap| most_ns / gap <= most_gaps);
    let gap = gap.unwrap_or(power.saturating_mul(10));
    (0..=most_ns / gap).map(move |tick| tick * gap)
}

pub(super) fn tick_label(ns: u64) -> String {
    if ns == 0 { "0".to_owned() } else { units::duration(ns).replace(".00 ", " ").replace(".0 ", " ") }
}

pub(super) fn percent(part: u64, whole: u64) -> f64 {
    (100.0 * part as f64 / whole.max(1) as f64).min(100.0)
}

/// A whole number in full, and any other to four digits.
pub(super) fn number(number: f64) -> String {
    let (sign, size) = (if number < 0.0 { "-" } else { "" }, number.abs());
    match size {
        _ if size >= 1e15 || size < 1e-3 && size > 0.0 => format!("{number:.3e}"),
        _ if size >= 1e3 || size.fract() == 0.0 => format!("{sign}{}", units::count(size.round() as u64)),
        _ => format!("{number:.*}", (3.0 - size.log10().floor()) as usize)
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
    }
}

/// Puts `gpu2` before `gpu10`.
pub(super) fn natural(name: &str) -> (Vec<(usize, &[u8])>, &str) {
    let words = name.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    (words.map(|word| (if word[0].is_ascii_digit() { word.len() } else { 0 }, word)).collect(), name)
}
