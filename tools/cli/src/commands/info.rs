//! `steptrace info`

use std::collections::HashMap;
use std::io::{self, Write};

use steptrace_analysis::attempts;
use steptrace_analysis::info::{self, CaptureCause, ProcessInfo};
use steptrace_decode::index::Alignment;
use steptrace_decode::{Catalog, Run};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::table::Table;
use crate::output::{self, plain, units};
use crate::selection::Filters;

const LISTED_RUNS: usize = 10;
const LISTED_THREADS: usize = 20;

/// Show the runs, processes, threads, clocks, loss and damage
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace info --all-runs --json")]
pub(crate) struct Info {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    style: output::Style,
    #[command(flatten)]
    filters: Filters,
}

impl Info {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let catalog = self.input.runs.catalog()?;
        let run = self.input.read(&catalog, &self.input.choose(&catalog, true)?);
        let info = info::info(&catalog, &run, &self.filters.resolve(&run)?, &input::context())?;
        self.style.print(&info, |out| write_text(out, &catalog, &run, &info))?;
        Ok(input::conclude(&info.report))
    }
}

/// Nothing for a run on one host.
fn alignment_text(run: &Run, found: &ProcessInfo<'_>) -> Option<String> {
    let info::AlignmentInfo { to_host, offset_ns, uncertainty_ns, drift_ppm, at_unix_ns, .. } = found.clock.alignment;
    let offset = format!("{}{:.6} s", if offset_ns < 0 { '-' } else { '+' }, offset_ns.unsigned_abs() as f64 / 1e9);
    Some(match run.alignment(found.process) {
        Alignment::Reference => to_host.map(|_| "none; other hosts are put on this clock".to_owned())?,
        Alignment::Aligned => {
            let (uncertainty, at) = (units::duration(uncertainty_ns?), units::time(at_unix_ns?));
            format!("{offset} ± {uncertainty} at {at}, drift {drift_ppm:+.1} ppm, to match {}", to_host?)
        }
        Alignment::OneWay => format!("{offset}, uncertainty unknown: its links with {} go one way only", to_host?),
        Alignment::Unaligned => "unaligned".to_owned(),
    })
}

fn capture_text(CaptureCause { step, session, cause, duration_ns, .. }: &CaptureCause) -> String {
    let session = session.as_ref().map(|session| format!("{session}:")).unwrap_or_default();
    let what = match cause.as_deref() {
        Some("open") => "was open after",
        Some("failed") => "failed after",
        _ => "took",
    };
    let outcome = duration_ns.map(|ns| format!(" {what} {}", units::duration(ns))).unwrap_or_default();
    format!("step {session}{step}{outcome}")
}

fn equation(events: steptrace_decode::EventCounts) -> String {
    let [written, decoded, overwritten, dropped] =
        [events.written, events.decoded, events.overwritten, events.dropped].map(units::count);
    format!("{written} written = {decoded} decoded + {overwritten} overwritten + {dropped} dropped")
}

fn write_text(out: &mut dyn Write, catalog: &Catalog, run: &Run, info: &info::Info<'_>) -> io::Result<()> {
    let info::Info { report, selected, .. } = info;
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
    for found in &info.processes {
        let (id, number) = found.process.execution();
        let entry = restarted.get(id).filter(|_| shown.replace((id, number)) != Some((id, number)));
        if let Some(attempt) = entry.and_then(|entry| entry.attempts().nth(number)) {
            let (started, ending) = (units::time(attempt.started_ns()), attempts::describe_ending(attempt));
            writeln!(out, "\n{}", plain(&format!("Attempt {number} of run {id}, from {started}: {ending}")))?;
        }
        write_process(out, run, found)?;
    }
    writeln!(out, "\nEvents: {}", equation(report.events))?;
    if *selected != report.events.decoded {
        writeln!(out, "Selected: {}", units::count(*selected))?;
    }
    writeln!(
        out,
        "Damage: {}",
        if report.damaged == 0 { "none".to_owned() } else { format!("in {} places", report.damaged) }
    )
}

fn write_process(out: &mut dyn Write, run: &Run, found: &ProcessInfo<'_>) -> io::Result<()> {
    let process = found.process;
    let description = process.description();
    let since_start = |ns: u64| units::duration(ns.saturating_sub(process.started_ns()));
    let mut lines = vec![
        description
            .imported_from
            .clone()
            .map_or_else(|| ("Folder", description.path.display().to_string()), |name| ("Trace", name)),
        ("Host", format!("{}, pid {}", description.host, description.pid)),
        ("Time", format!("{} from {}", units::duration(found.duration_ns), units::time(process.started_ns()))),
        ("Clock", format!("{}, {:.3} MHz", description.clock, process.ticks_per_second() / 1e6)),
    ];
    lines.extend(alignment_text(run, found).map(|text| ("Offset", text)));
    for found in &found.clock.breaks {
        let (direction, size) =
            (if found.jump_ns < 0 { "back" } else { "ahead" }, units::duration(found.jump_ns.unsigned_abs()));
        lines.push((
            "Break",
            format!(
                "the {} jumped {direction} by {size} at {}",
                found.kind.replace('_', " "),
                units::time(found.at_unix_ns)
            ),
        ));
    }
    if found.clock.reversals > 0 {
        lines.push(("Break", format!("a thread's clock ran backwards {} times", found.clock.reversals)));
    }
    for change in process.settings_changes() {
        let muted = change
            .muted
            .map(|globs| ("Muted", if globs.is_empty() { "nothing".to_owned() } else { globs.replace('\n', " ") }));
        let setting = match (change.filter, &description.imported_from) {
            (Some(filter), Some(_)) => Some(("Traced", if filter == "0" { "not" } else { "again" }.to_owned())),
            (filter, _) => filter.map(|filter| ("Filter", filter.to_owned())).or(muted),
        };
        lines.extend(setting.map(|(label, value)| (label, format!("{value} from {}", since_start(change.at_ns)))));
    }
    lines.extend(found.sampling.as_deref().map(|rule| ("Sampled", output::sampling::rule_text(rule))));
    lines.extend(found.captured.as_ref().map(|cause| ("For", capture_text(cause))));
    for capture in &found.captures {
        let why = capture.cause.as_ref().map(|cause| format!(" ({})", capture_text(cause))).unwrap_or_default();
        lines.push(("Capture", format!("{}{why}", capture.path)));
    }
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
