//! `steptrace steps`

use std::io::{self, Write};

use steptrace_analysis::steps::{Order, SessionTimes, StepList, StepRow, top_steps};
use steptrace_decode::{Process, Run};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::table::{self, Table};
use crate::output::{self, plain, units};
use crate::selection::{self, Filters};

const DEFAULT_TOP: usize = 50;
/// A longer list is printed as several tables, since a table is held in memory.
const ROWS_PER_TABLE: usize = 10_000;

#[derive(clap::ValueEnum, Clone, Copy)]
enum Sort {
    /// The earliest first
    #[value(alias = "time")]
    Start,
    /// The slowest first
    #[value(alias = "slowest", alias = "latency")]
    Duration,
    /// The most events first
    Events,
    /// The most bytes first
    Bytes,
}

/// List the steps, joined across processes
#[derive(clap::Args)]
#[command(
    after_help = "--step, --session, --from, --to and --min-duration choose steps. --name, --category, --thread \
                        and --where choose the events that are counted, and the steps that have any.\n\nExamples:\n  \
                        steptrace steps --sort duration --top 10\n  steptrace steps --where 'batch_size>=8'"
)]
pub(crate) struct Steps {
    #[command(flatten)]
    input: Input,
    /// The order of the steps
    #[arg(long, value_name = "ORDER", default_value = "start", ignore_case = true)]
    sort: Sort,
    /// List this many steps, or all for 0 [default: 50, and all in JSON]
    #[arg(long, value_name = "ROWS")]
    top: Option<usize>,
    #[command(flatten)]
    style: output::Style,
    #[command(flatten)]
    filters: Filters,
}

impl Steps {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let run = self.input.load()?;
        let selection = self.filters.resolve_silently(&run)?;
        let order = match self.sort {
            Sort::Start => Order::Start,
            Sort::Duration => Order::Duration,
            Sort::Events => Order::Events,
            Sort::Bytes => Order::Bytes,
        };
        let most_in_text = table::most_rows(self.top.unwrap_or(DEFAULT_TOP));
        let most = if self.style.json { table::most_rows(self.top.unwrap_or(0)) } else { most_in_text };
        let found = top_steps(&run, &selection, order, most, &input::context())?;
        let (is_empty, is_filtered) = (found.selected == 0, selection != Default::default());
        if is_empty {
            selection::check_names(&run, &selection)?;
        }
        if self.style.json {
            if is_empty && is_filtered {
                output::note(format_args!("no step matches the filters"));
            }
            output::print_json(&found)?;
        }
        if self.style.has_text() && is_empty {
            let text = match output::sampling::text(&found.report) {
                _ if is_filtered => "No step matches the filters.",
                Some(_) => "No step was sampled.",
                None => "No steps; `step!(id)` marks one.",
            };
            output::print(|out| writeln!(out, "{text}"))?;
        } else if self.style.has_text() {
            output::print(|out| write_text(out, &run, &found, most_in_text))?;
        }
        Ok(input::conclude(&found.report))
    }
}

fn notes(row: &StepRow<'_>) -> String {
    let marks = [
        ("open", row.open),
        ("failed", row.failed),
        ("incomplete", row.incomplete),
        ("repeated", row.repeated),
        ("helper", row.helper),
    ];
    let mut notes: Vec<_> = marks.iter().filter(|mark| mark.1).map(|mark| mark.0.to_owned()).collect();
    notes.extend((row.failed_spans > 0).then(|| units::counted(row.failed_spans, "failed span")));
    notes.join(", ")
}

fn fields(row: &StepRow<'_>) -> String {
    let show = |(name, value): (&String, &serde_json::Value)| match value {
        serde_json::Value::String(text) if !text.is_empty() && !text.contains(' ') => format!("{name}={text}"),
        _ if value.is_f64() => format!("{name}={}", units::number(value.as_f64().unwrap_or_default())),
        _ => format!("{name}={value}"),
    };
    row.fields.iter().map(show).collect::<Vec<_>>().join(" ")
}

fn write_text(out: &mut dyn Write, run: &Run, list: &StepList<'_>, most: usize) -> io::Result<()> {
    const HEADINGS: [&str; 10] =
        ["Step", ">Start", ">Duration", ">Events", ">Ops", ">Bytes", ">Processes", "Longest in", "Notes", "Fields"];
    let started_ns = run.processes().iter().map(Process::started_ns).min().unwrap_or(0);
    let labels: Vec<_> = run.processes().iter().map(|process| process.description().label()).collect();
    let mut rows = list.steps.iter().take(most).peekable();
    while rows.peek().is_some() {
        let mut table = Table::new(&HEADINGS);
        for row in rows.by_ref().take(ROWS_PER_TABLE) {
            let spread = [
                row.step.processes().filter(|part| part.is_helpers == row.helper).count().to_string(),
                labels[row.step.longest().process].clone(),
            ];
            let figures = [
                row.step.label(),
                format!("{:.6} s", row.start_unix_ns.saturating_sub(started_ns) as f64 / 1e9),
                units::duration(row.duration_ns),
                units::count(row.event_count),
                units::count(row.op_count),
                units::bytes(row.bytes),
            ];
            let spread = if labels.len() > 1 { spread } else { Default::default() };
            table.row(figures.into_iter().chain(spread).chain([notes(&row), fields(&row)]));
        }
        table.without_empty_columns().write(out)?;
    }
    table::write_rest(out, list.selected - list.steps.len().min(most) as u64)?;
    write_percentiles(out, list)
}

fn write_percentiles(out: &mut dyn Write, list: &StepList<'_>) -> io::Result<()> {
    // Helpers' steps have times of their own only if no rank has steps.
    let sessions = list.sessions.chunk_by(|one, other| one.helper == other.helper).next().unwrap_or_default();
    write!(out, "\n{}", units::counted(list.selected, "step"))?;
    for SessionTimes { session, durations, slowest, .. } in sessions {
        if sessions.len() > 1 {
            let name = session.map_or_else(|| "no session".to_owned(), |name| format!("session {name}"));
            write!(out, "\n  {} ended in {}", units::count(durations.count()), plain(&name))?;
        }
        let [p50, p99, max] =
            [50, 99, 100].map(|percent| units::duration(durations.percentile_ns(percent).unwrap_or(0)));
        let prefix = session.map(|name| format!("{}:", plain(name))).unwrap_or_default();
        write!(out, ": p50 {p50}, p99 {p99}, max {max} in step {prefix}{slowest}")?;
    }
    writeln!(out)
}
