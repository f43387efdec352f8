//! The columns that a summary's tables share. A cell is empty where a row has no such figure.

use steptrace_analysis::distribution::Distribution;
use steptrace_analysis::summary::{NameTotals, PointCount, Totals};
use steptrace_decode::{EventKind, Number, Row};

use crate::output::units;

pub(super) const STATISTICS: [&str; 4] = [">Mean", ">p50", ">p99", ">Max"];
pub(super) const OF_SPANS: [&str; 11] =
    [">Count", ">Total", ">Self", ">Busy", ">Mean", ">p50", ">p99", ">Max", ">Bytes", ">Bandwidth", ""];
pub(super) const OF_POINTS: [&str; 8] = [">Count", ">Min", ">Mean", ">Max", ">Last", "Call site", "First message", ""];

/// The headings of the labels of each table of names, in the order of the tables.
pub(super) const NAME_TABLES: [&[&str]; 7] =
    [&["Steps"], &["Op", "Type"], &["Region", "Category"], &["Device work"], &["Transfer"], &["Send"], &["Collective"]];

/// The place in [`NAME_TABLES`] of the table that a name goes in, and its labels there.
pub(super) fn labels(of: &NameTotals) -> (usize, Vec<String>) {
    let (table, more) = match of.row.kind {
        EventKind::Step => (0, None),
        EventKind::Activity | EventKind::Annotation => (1, Some(of.row.op_type.as_deref().unwrap_or(""))),
        EventKind::DeviceWork => (3, None),
        EventKind::Transfer => (4, None),
        EventKind::Sending => (5, None),
        EventKind::Collective => (6, None),
        _ => (2, Some(of.row.category.as_str())),
    };
    let first = match (&of.session, name(&of.row)) {
        (Some(session), "step") => session.clone(),
        (Some(session), name) => format!("{session}: {name}"),
        (None, name) => name.to_owned(),
    };
    (table, [first].into_iter().chain(more.map(str::to_owned)).collect())
}

pub(super) fn name(row: &Row) -> &str {
    row.name.as_deref().unwrap_or("(other names)")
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
    // `tracing` does not say why a span is entered again.
    let polls = match of.durations.count() - of.later_polls {
        _ if of.later_polls == 0 => None,
        0 => Some("polls or entries".to_owned()),
        spans => Some(format!("polls or entries of {}", units::counted(spans, "span"))),
    };
    let found = all.into_iter().filter(|&(_, count)| count > 0);
    let counts = found.map(|(mark, count)| format!("{} {mark}", units::count(count)));
    polls.into_iter().chain(counts).collect::<Vec<_>>().join(", ")
}

/// The cells under [`STATISTICS`].
pub(super) fn statistics(of: &Distribution) -> [String; 4] {
    let all = [of.mean_ns(), of.percentile_ns(50), of.percentile_ns(99), of.max_ns()];
    all.map(|ns| ns.map_or_else(|| "-".to_owned(), units::duration))
}

/// The cells under [`OF_SPANS`].
pub(super) fn of_spans(of: &Totals) -> impl Iterator<Item = String> + use<> {
    let times = [Some(of.durations.total_ns()), Some(of.self_ns), of.busy_ns].map(|ns| ns.map(units::duration));
    let sizes = [of.bytes.map(units::bytes), of.bytes_per_second().map(|rate| units::bytes(rate) + "/s")];
    ([units::count(of.durations.count())].into_iter())
        .chain(times.map(Option::unwrap_or_default))
        .chain(statistics(&of.durations))
        .chain(sizes.map(Option::unwrap_or_default))
        .chain([marks(of)])
}

pub(super) fn number(number: Number) -> String {
    if let Number::Whole(whole) = number { whole.to_string() } else { units::number(number.as_f64()) }
}

/// The cells under [`OF_POINTS`].
pub(super) fn of_points(of: &PointCount) -> impl Iterator<Item = String> + use<> {
    const LONGEST_MESSAGE: usize = 60;
    let values = [of.min, of.mean.map(Number::from), of.max, of.last].map(|value| value.map(number));
    let message = of.message.as_ref().map(|message| match message.char_indices().nth(LONGEST_MESSAGE) {
        Some((cut, _)) => format!("{}…", &message[..cut]),
        None => message.clone(),
    });
    let first: Vec<_> = of.severity.iter().cloned().chain(message).collect();
    let not_finite = (of.not_finite > 0).then(|| format!("{} not finite", units::count(of.not_finite)));
    let rest = values.into_iter().chain([of.location.clone(), Some(first.join(" ")), not_finite]);
    [units::count(of.count)].into_iter().chain(rest.map(Option::unwrap_or_default))
}
