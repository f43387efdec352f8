//! `steptrace steps`

use std::io::{self, Write};

use serde_json::{Value, json};
use steptrace_decode::{Process, Run};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::table::Table;
use crate::output::{self, plain, units};
use crate::selection::Filters;
use steptrace_analysis::distribution::Distribution;
use steptrace_analysis::steps::{self, Step};

/// A longer list is printed as several tables, since a table is held in memory.
const ROWS_PER_TABLE: usize = 10_000;

/// List the steps, joined across processes
#[derive(clap::Args)]
#[command(after_help = "--step, --from, --to and --min-duration choose steps. --name, --category and --thread choose \
                        the events that are counted.\n\nExample:\n  steptrace steps --min-duration 20ms")]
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
        let found = steps::Steps::of(&run, &selection);
        let steps = found.list();
        if self.json {
            if steps.is_empty() && selection != Default::default() {
                output::note(format_args!("no step matches the filters"));
            }
            let head = json!({"events": output::events_json(found.report.events), "sampling": output::sampling::json(&found.report), "damaged": found.report.damaged});
            output::print_json_with_list(&head, "steps", steps.iter().map(|step| to_json(&run, step)))?;
        } else if steps.is_empty() {
            let is_filtered = selection != Default::default();
            let text = match output::sampling::text(&found.report) {
                _ if is_filtered => "No step matches the filters.",
                Some(_) => "No step was sampled.",
                None => "No steps; `step!(id)` marks one.",
            };
            output::print(|out| writeln!(out, "{text}"))?;
        } else {
            output::print(|out| write_text(out, &run, &steps))?;
        }
        Ok(input::conclude(&found.report))
    }
}

fn marks(step: &Step<'_>) -> [(&'static str, bool); 5] {
    [
        ("open", step.is_open()),
        ("failed", step.has_failed()),
        ("incomplete", step.is_incomplete),
        ("repeated", step.is_repeated),
        ("helper", step.is_helpers()),
    ]
}

fn to_json(run: &Run, step: &Step<'_>) -> Value {
    let parts = step.parts.iter().map(|part| {
        let description = run.processes()[part.process()].description();
        json!({
            "id": format!("{:016x}", description.id),
            "rank": description.rank,
            "role": description.role.as_str(),
            "start_unix_ns": part.start_ns.to_string(),
            "duration_ns": part.duration_ns(),
        })
    });
    let counts = step.counts();
    let mut value = json!({
        "id": step.id.to_string(),
        "session": step.session,
        "run": run.processes()[step.longest().process()].run(),
        "attempt": run.processes()[step.longest().process()].attempt(),
        "start_unix_ns": step.start_ns().to_string(),
        "duration_ns": step.longest().duration_ns(),
        "event_count": counts.events,
        "op_count": counts.ops,
        "bytes": counts.bytes,
        "failed_spans": counts.failed_spans,
    });
    marks(step).into_iter().for_each(|(mark, holds)| value[mark] = holds.into());
    value["processes"] = parts.collect();
    value
}

fn label(step: &Step<'_>) -> String {
    step.session.map_or_else(|| step.id.to_string(), |session| format!("{session}:{}", step.id))
}

fn write_text(out: &mut dyn Write, run: &Run, steps: &[Step<'_>]) -> io::Result<()> {
    const HEADINGS: [&str; 9] =
        ["Step", ">Start", ">Duration", ">Events", ">Ops", ">Bytes", ">Processes", "Longest in", "Notes"];
    let started_ns = run.processes().iter().map(Process::started_ns).min().unwrap_or(0);
    let is_shown =
        |column: usize| run.processes().len() > 1 || !matches!(HEADINGS[column], ">Processes" | "Longest in");
    let columns: Vec<usize> = (0..HEADINGS.len()).filter(|&column| is_shown(column)).collect();
    for steps in steps.chunks(ROWS_PER_TABLE) {
        let mut table = Table::new(&columns.iter().map(|&column| HEADINGS[column]).collect::<Vec<_>>());
        for step in steps {
            let (counts, longest) = (step.counts(), step.longest());
            let mut notes: Vec<_> = marks(step).iter().filter(|mark| mark.1).map(|mark| mark.0.to_owned()).collect();
            notes.extend((counts.failed_spans > 0).then(|| units::counted(counts.failed_spans, "failed span")));
            let cells = [
                label(step),
                format!("{:.6} s", step.start_ns().saturating_sub(started_ns) as f64 / 1e9),
                units::duration(longest.duration_ns()),
                units::count(counts.events),
                units::count(counts.ops),
                units::bytes(counts.bytes),
                step.main_parts().count().to_string(),
                run.processes()[longest.process()].description().label(),
                notes.join(", "),
            ];
            table.row(columns.iter().map(|&column| &cells[column]));
        }
        table.write(out)?;
    }
    write!(out, "\n{}", units::counted(steps.len() as u64, "step"))?;
    let has_ranks = steps.iter().any(|step| !step.is_helpers());
    let ended = steps.iter().filter(|step| !step.is_open() && step.is_helpers() != has_ranks);
    let mut durations = Distribution::default();
    ended.clone().for_each(|step| _ = durations.add(step.longest().duration_ns()));
    if let Some(slowest) = ended.max_by_key(|step| step.longest().duration_ns()) {
        let [p50, p99, max] =
            [50, 99, 100].map(|percent| units::duration(durations.percentile_ns(percent).unwrap_or(0)));
        write!(out, ": p50 {p50}, p99 {p99}, max {max} in step {}", plain(&label(slowest)))?;
    }
    writeln!(out)
}
