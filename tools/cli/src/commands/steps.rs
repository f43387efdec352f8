//! `steptrace steps`

use std::collections::BTreeMap;
use std::io::{self, Write};

use steptrace_analysis::distribution::Distribution;
use steptrace_analysis::steps::{StepRow, StepRows, steps};
use steptrace_decode::index::Step;
use steptrace_decode::{Process, Run};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::table::Table;
use crate::output::{self, plain, units};
use crate::selection::Filters;

/// A longer list is printed as several tables, since a table is held in memory.
const ROWS_PER_TABLE: usize = 10_000;
/// Only so many sessions get a line with their percentiles.
const MOST_SESSIONS: usize = 1000;

/// List the steps, joined across processes
#[derive(clap::Args)]
#[command(
    after_help = "--step, --session, --from, --to and --min-duration choose steps. --name, --category and --thread choose \
                        the events that are counted.\n\nExample:\n  steptrace steps --min-duration 20ms"
)]
pub(crate) struct Steps {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Steps {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let run = self.input.load()?;
        let selection = self.filters.resolve_silently(&run)?;
        let found = steps(&run, &selection, &input::context())?;
        let steps = &found.steps;
        if steps.is_empty() {
            crate::selection::check_conditions(&run, &selection)?;
        }
        if self.json {
            if steps.is_empty() && selection != Default::default() {
                output::note(format_args!("no step matches the filters"));
            }
            output::print_json(&found)?;
        } else if steps.is_empty() {
            let is_filtered = selection != Default::default();
            let text = match output::sampling::text(&found.report) {
                _ if is_filtered => "No step matches the filters.",
                Some(_) => "No step was sampled.",
                None => "No steps; `step!(id)` marks one.",
            };
            output::print(|out| writeln!(out, "{text}"))?;
        } else {
            output::print(|out| write_text(out, &run, steps))?;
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

/// The steps of one session that have ended.
struct Ended<'a> {
    durations: Distribution,
    slowest: Step<'a>,
}

fn write_text(out: &mut dyn Write, run: &Run, steps: &StepRows<'_>) -> io::Result<()> {
    const HEADINGS: [&str; 9] =
        ["Step", ">Start", ">Duration", ">Events", ">Ops", ">Bytes", ">Processes", "Longest in", "Notes"];
    let started_ns = run.processes().iter().map(Process::started_ns).min().unwrap_or(0);
    let is_shown =
        |column: usize| run.processes().len() > 1 || !matches!(HEADINGS[column], ">Processes" | "Longest in");
    let columns: Vec<usize> = (0..HEADINGS.len()).filter(|&column| is_shown(column)).collect();
    let labels: Vec<_> = run.processes().iter().map(|process| process.description().label()).collect();
    let (mut rows, mut sessions) = (steps.iter().peekable(), BTreeMap::new());
    while rows.peek().is_some() {
        let mut table = Table::new(&columns.iter().map(|&column| HEADINGS[column]).collect::<Vec<_>>());
        for row in rows.by_ref().take(ROWS_PER_TABLE) {
            let cells = [
                row.step.label(),
                format!("{:.6} s", row.start_unix_ns.saturating_sub(started_ns) as f64 / 1e9),
                units::duration(row.duration_ns),
                units::count(row.event_count),
                units::count(row.op_count),
                units::bytes(row.bytes),
                row.step.processes().filter(|part| part.is_helpers == row.helper).count().to_string(),
                labels[row.step.longest().process].clone(),
                notes(&row),
            ];
            table.row(columns.iter().map(|&column| &cells[column]));
            let key = (row.helper, row.step.session.number);
            if !row.open && (sessions.len() < MOST_SESSIONS || sessions.contains_key(&key)) {
                let ended = sessions
                    .entry(key)
                    .or_insert_with(|| Ended { durations: Distribution::default(), slowest: row.step.clone() });
                ended.durations.add(row.duration_ns);
                if row.duration_ns >= ended.slowest.duration_ns() {
                    ended.slowest = row.step;
                }
            }
        }
        table.write(out)?;
    }
    // Helpers' steps have times of their own only if no rank has steps.
    let has_ranks = sessions.keys().any(|&(is_helpers, _)| !is_helpers);
    sessions.retain(|&(is_helpers, _), _| is_helpers != has_ranks);
    write!(out, "\n{}", units::counted(steps.len() as u64, "step"))?;
    for Ended { durations, slowest } in sessions.values() {
        if sessions.len() > 1 {
            let name = slowest
                .session
                .name
                .as_deref()
                .map_or_else(|| "no session".to_owned(), |name| format!("session {name}"));
            write!(out, "\n  {} ended in {}", units::count(durations.count()), plain(&name))?;
        }
        let [p50, p99, max] =
            [50, 99, 100].map(|percent| units::duration(durations.percentile_ns(percent).unwrap_or(0)));
        write!(out, ": p50 {p50}, p99 {p99}, max {max} in step {}", plain(&slowest.label()))?;
    }
    writeln!(out)
}
