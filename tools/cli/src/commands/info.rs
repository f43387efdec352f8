//! `steptrace info`

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use steptrace_decode::{Catalog, ClockBreakKind, Process, ProcessReport, Report, Run, Sink, ThreadReport};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::table::Table;
use crate::output::{self, plain, units};
use crate::selection::Filters;
use steptrace_analysis::attempts;
use steptrace_decode::index::Alignment;

const LISTED_RUNS: usize = 10;
const LISTED_THREADS: usize = 20;

/// Show the runs, processes, threads, clocks, loss and damage
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace info --all-runs --json")]
pub(crate) struct Info {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

/// How many events the filters select.
#[derive(Default)]
struct Selected(u64);

impl Sink for Selected {
    fn span(&mut self, span: &steptrace_decode::Span<'_>) {
        self.0 += u64::from(span.status() != steptrace_decode::Status::StartClipped);
    }

    fn point(&mut self, _: &steptrace_decode::Point<'_>) {
        self.0 += 1;
    }
}

impl Info {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let catalog = self.input.runs.catalog()?;
        let run = self.input.read(&catalog, &self.input.choose(&catalog, true)?);
        let (sinks, report) = input::context().decode_parallel(&run, &self.filters.resolve(&run)?, Selected::default);
        let selected = sinks.iter().map(|sink| sink.0).sum();
        if self.json {
            output::print(|out| write_json(out, &catalog, &run, &report, selected))?;
        } else {
            output::print(|out| write_text(out, &catalog, &run, &report, selected))?;
        }
        Ok(input::conclude(&report))
    }
}

fn break_name(kind: ClockBreakKind) -> &'static str {
    if kind == ClockBreakKind::Counter { "counter" } else { "wall_clock" }
}

fn write_json(out: &mut dyn Write, catalog: &Catalog, run: &Run, report: &Report, selected: u64) -> io::Result<()> {
    let runs = catalog.runs().iter().map(|entry| {
        json!({
            "id": entry.id(),
            "start_unix_ns": entry.started_ns().to_string(),
            "processes": entry.processes().len(),
            "attempts": entry.attempts().map(attempts::to_json).collect::<Value>(),
        })
    });
    let damage = report.damage.iter().map(
        |damage| json!({"path": damage.path.to_string_lossy(), "offset": damage.offset, "problem": damage.problem}),
    );
    let head = json!({
        "events": output::events_json(report.events),
        "sampling": output::sampling::json(report),
        "selected": selected,
        "damaged": report.damaged,
        "damage": damage.collect::<Value>(),
        "runs": runs.collect::<Value>(),
    });
    output::write_json_with_list(out, 0, &head, "processes", report.processes.iter(), |out, found| {
        output::write_json_with_list(
            out,
            1,
            &process_json(run, found),
            "threads",
            found.threads.iter(),
            |out, thread| {
                let ThreadReport { serial, os_id, name, events, exited, .. } = thread;
                write!(
                    out,
                    "{}",
                    json!({"serial": serial, "tid": os_id, "name": name, "events": events, "exited": exited})
                )
            },
        )
    })?;
    writeln!(out)
}

fn alignment_json(run: &Run, process: &Process) -> Value {
    let correction = process.correction();
    json!({
        "state": run.alignment(process).as_str(),
        "to_host": correction.basis.map(|basis| &run.processes()[basis].description().host),
        "offset_ns": correction.offset_ns,
        "uncertainty_ns": correction.uncertainty_ns,
        "drift_ppm": correction.drift * 1e6,
        "at_unix_ns": correction.basis.map(|_| correction.apply(correction.reference_ns).to_string()),
    })
}

/// Nothing for a run on one host.
fn alignment_text(run: &Run, process: &Process) -> Option<String> {
    let correction = process.correction();
    let basis = correction.basis.map(|basis| &run.processes()[basis].description().host);
    let sign = if correction.offset_ns < 0 { '-' } else { '+' };
    let offset = format!("{sign}{:.6} s", correction.offset_ns.unsigned_abs() as f64 / 1e9);
    Some(match run.alignment(process) {
        Alignment::Reference => basis.map(|_| "none; other hosts are put on this clock".to_owned())?,
        Alignment::Aligned => format!(
            "{offset} ± {} at {}, drift {:+.1} ppm, to match {}",
            units::duration(correction.uncertainty_ns?),
            units::time(correction.apply(correction.reference_ns)),
            correction.drift * 1e6,
            basis?
        ),
        Alignment::OneWay => format!("{offset}, uncertainty unknown: its links with {} go one way only", basis?),
        Alignment::Unaligned => "unaligned".to_owned(),
    })
}

/// All but its threads, of which there can be millions.
fn process_json(run: &Run, found: &ProcessReport) -> Value {
    let process = &run.processes()[found.index];
    let description = process.description();
    let gaps = found.gaps.iter().map(|gap| {
        json!({
            "thread": gap.thread,
            "start_unix_ns": gap.start_ns.to_string(),
            "duration_ns": gap.end_ns - gap.start_ns,
            "events": gap.events,
            "cause": gap.cause.as_str(),
        })
    });
    let breaks = process.clock_breaks().map(
        |found| json!({"at_unix_ns": found.at_ns.to_string(), "kind": break_name(found.kind), "jump_ns": found.jump_ns}),
    );
    let changes = process.settings_changes().into_iter().map(|change| {
        let muted = change.muted.map(|globs| globs.lines().collect::<Vec<_>>());
        json!({"at_unix_ns": change.at_ns.to_string(), "filter": change.filter, "muted": muted})
    });
    json!({
        "id": format!("{:016x}", description.id),
        "run": process.run(),
        "attempt": process.attempt(),
        "path": description.path.to_string_lossy(),
        "format_version": format!("{}.{}", description.version.0, description.version.1),
        "program": description.program,
        "pid": description.pid,
        "rank": description.rank,
        "role": description.role.as_str(),
        "helps": description.helps,
        "restarts": description.restarts.map(|[slurm, torchrun]| json!({"slurm": slurm, "torchrun": torchrun})),
        "rendezvous": description.rendezvous,
        "host": description.host,
        "parent": description.parent.map(|parent| format!("{parent:016x}")),
        "state": description.state.as_str(),
        "stopped": description.is_stopped(),
        "start_unix_ns": process.started_ns().to_string(),
        "duration_ns": found.last_ns.saturating_sub(process.started_ns()),
        "clock": {
            "source": description.clock,
            "ticks_per_second": process.ticks_per_second().round() as u64,
            "breaks": breaks.collect::<Value>(),
            "reversals": found.clock_reversals,
            "alignment": alignment_json(run, process),
        },
        "settings": changes.collect::<Value>(),
        "events": output::events_json(found.events),
        "sampling": found.sampling,
        "captured": output::captures::captured_json(description.captured.as_ref()),
        "captures": output::captures::json(description),
        "gaps": gaps.collect::<Value>(),
    })
}

fn equation(events: steptrace_decode::EventCounts) -> String {
    let [written, decoded, overwritten, dropped] =
        [events.written, events.decoded, events.overwritten, events.dropped].map(units::count);
    format!("{written} written = {decoded} decoded + {overwritten} overwritten + {dropped} dropped")
}

fn write_text(out: &mut dyn Write, catalog: &Catalog, run: &Run, report: &Report, selected: u64) -> io::Result<()> {
    let mut runs = Table::new(&["Run", "Started", ">Attempts", ">Processes", "Program"]);
    for entry in catalog.runs().iter().rev().take(LISTED_RUNS) {
        let program = entry.processes().next().map_or("", |first| &first.program);
        let [attempts, processes] = [entry.attempts().len(), entry.processes().len()].map(|count| count.to_string());
        runs.row([entry.id(), &units::time(entry.started_ns()), &attempts, &processes, program]);
    }
    runs.write(out)?;
    if catalog.runs().len() > LISTED_RUNS {
        writeln!(out, "and {} older runs; --json lists all", catalog.runs().len() - LISTED_RUNS)?;
    }
    let restarted: HashMap<_, _> =
        catalog.runs().iter().filter(|entry| entry.attempts().len() > 1).map(|entry| (entry.id(), entry)).collect();
    let mut shown = None;
    for found in &report.processes {
        let (id, number) = run.processes()[found.index].execution();
        let entry = restarted.get(id).filter(|_| shown.replace((id, number)) != Some((id, number)));
        if let Some(attempt) = entry.and_then(|entry| entry.attempts().nth(number)) {
            let (started, ending) = (units::time(attempt.started_ns()), attempts::describe_ending(attempt));
            writeln!(out, "\n{}", plain(&format!("Attempt {number} of run {id}, from {started}: {ending}")))?;
        }
        write_process(out, run, found)?;
    }
    writeln!(out, "\nEvents: {}", equation(report.events))?;
    if selected != report.events.decoded {
        writeln!(out, "Selected: {}", units::count(selected))?;
    }
    writeln!(
        out,
        "Damage: {}",
        if report.damaged == 0 { "none".to_owned() } else { format!("in {} places", report.damaged) }
    )
}

fn write_process(out: &mut dyn Write, run: &Run, found: &ProcessReport) -> io::Result<()> {
    let process = &run.processes()[found.index];
    let description = process.description();
    let since_start = |ns: u64| units::duration(ns.saturating_sub(process.started_ns()));
    let mut lines = vec![
        ("Folder", description.path.display().to_string()),
        ("Host", format!("{}, pid {}", description.host, description.pid)),
        ("Time", format!("{} from {}", since_start(found.last_ns), units::time(process.started_ns()))),
        ("Clock", format!("{}, {:.3} MHz", description.clock, process.ticks_per_second() / 1e6)),
    ];
    lines.extend(alignment_text(run, process).map(|text| ("Offset", text)));
    for found in process.clock_breaks() {
        let (direction, size) =
            (if found.jump_ns < 0 { "back" } else { "ahead" }, units::duration(found.jump_ns.unsigned_abs()));
        lines.push((
            "Break",
            format!(
                "the {} jumped {direction} by {size} at {}",
                break_name(found.kind).replace('_', " "),
                units::time(found.at_ns)
            ),
        ));
    }
    if found.clock_reversals > 0 {
        lines.push(("Break", format!("a thread's clock ran backwards {} times", found.clock_reversals)));
    }
    for change in process.settings_changes() {
        let muted = change
            .muted
            .map(|globs| ("Muted", if globs.is_empty() { "nothing".to_owned() } else { globs.replace('\n', " ") }));
        let setting = change.filter.map(|filter| ("Filter", filter.to_owned())).or(muted);
        lines.extend(setting.map(|(label, value)| (label, format!("{value} from {}", since_start(change.at_ns)))));
    }
    lines.extend(found.sampling.as_deref().map(|rule| ("Sampled", output::sampling::rule_text(rule))));
    lines.extend(output::captures::lines(description));
    lines.push(("Events", equation(found.events)));
    let state = if description.is_stopped() { "stopped" } else { description.state.as_str() };
    writeln!(out, "\n{} ({state})", plain(&description.label()))?;
    lines.iter().try_for_each(|(label, text)| writeln!(out, "  {label:<7} {}", plain(text)))?;
    let mut busiest: Vec<_> = found.threads.iter().collect();
    busiest.sort_by_key(|thread| std::cmp::Reverse(thread.events));
    let mut threads = Table::new(&[">  Thread", ">Events", "Name"]);
    for thread in busiest.iter().take(LISTED_THREADS) {
        threads.row([&thread.os_id.to_string(), &units::count(thread.events), &thread.name]);
    }
    threads.write(out)?;
    if busiest.len() > LISTED_THREADS {
        writeln!(out, "  and {} more threads; --json lists all", busiest.len() - LISTED_THREADS)?;
    }
    Ok(())
}
