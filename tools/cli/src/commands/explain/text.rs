//! An explanation for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use steptrace_analysis::explain::{Bound, Explanation, Finding, StepExplanation};

use crate::output::plain;
use crate::output::table::Table;
use crate::output::units::{count, counted, duration};

const FINDINGS: usize = 8;
const PARTS: usize = 12;
/// What is less than one part in this many of the step gets no row.
const SMALLEST_PART: u64 = 200;
const DIFFERENCES: usize = 5;
const RANKS: usize = 8;

pub(crate) fn write(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    let Explanation { text, findings, remarks, tail, steps, .. } = explanation;
    writeln!(out, "{}", plain(text))?;
    let shown: Vec<_> = findings.iter().take(FINDINGS).map(Finding::text).collect();
    shown.iter().filter(|&found| found != text).try_for_each(|found| writeln!(out, "\n{}", plain(found)))?;
    explanation.main_bound().iter().try_for_each(|bound| writeln!(out, "\n{}", plain(&bound.text)))?;
    let more = (findings.len() > FINDINGS)
        .then(|| format!("There are {} more findings; --json lists all.", findings.len() - FINDINGS));
    let notes = more
        .iter()
        .chain(tail.iter().map(|tail| &tail.text))
        .chain(remarks)
        .chain(steps.iter().flat_map(|step| &step.notes));
    for (at, note) in notes.filter(|&note| note != text && !shown.contains(&note.as_str())).enumerate() {
        writeln!(out, "{}{}", if at == 0 { "\n" } else { "" }, plain(note))?;
    }
    for step in &explanation.steps {
        write_path(out, step)?;
        write_differences(out, step)?;
        match &step.bound {
            Some(bound) => write_devices(out, bound)?,
            None => write_ranks(out, step)?,
        }
        write_straggler(out, step)?;
    }
    explanation.bound.iter().filter(|_| steps.is_empty()).try_for_each(|bound| write_devices(out, bound))
}

fn write_path(out: &mut dyn Write, step: &StepExplanation) -> io::Result<()> {
    let (title, total_ns) = (step.name.title(), step.duration_ns());
    writeln!(out, "\n{}: critical path, {}", plain(&title), duration(total_ns))?;
    let mut shown: Vec<_> = step.path.iter().collect();
    shown.sort_by_key(|part| Reverse(part.duration_ns()));
    let long = shown.partition_point(|part| part.duration_ns() >= total_ns / SMALLEST_PART);
    let rest = shown.split_off(long.clamp(shown.len().min(1), PARTS));
    shown.sort_by_key(|part| part.during_ns.start);
    if rest.iter().map(|part| part.duration_ns()).sum::<u64>() > total_ns / 2 {
        return write_totals(out, step);
    }
    let share = |ns: u64| share(ns, total_ns);
    let mut table = Table::new(&[">At", ">Time", ">Share", "Where", "Thread", "What"]);
    for part in shown {
        let (at, ns) = (duration(part.during_ns.start - step.during_ns.start), part.duration_ns());
        let thread = part.thread_name.as_deref().unwrap_or("").to_owned();
        table.row([at, duration(ns), share(ns), part.place.who.to_string(), thread, part.place.to_string()]);
    }
    if !rest.is_empty() {
        let (ns, what) = (rest.iter().map(|part| part.duration_ns()).sum(), counted(rest.len() as u64, "shorter part"));
        table.row([String::new(), duration(ns), share(ns), String::new(), String::new(), what]);
    }
    table.write(out)
}

fn share(ns: u64, total_ns: u64) -> String {
    format!("{:.1}%", 100.0 * ns as f64 / total_ns as f64)
}

/// A path of many short parts says more when they are added up.
fn write_totals(out: &mut dyn Write, step: &StepExplanation) -> io::Result<()> {
    let mut shown = step.totals();
    let rest = shown.split_off(shown.len().min(PARTS));
    let mut table = Table::new(&[">Parts", ">Time", ">Share", "Where", "Thread", "What"]);
    let cells = |parts: u64, ns: u64| [count(parts), duration(ns), share(ns, step.duration_ns())].into_iter();
    for total in shown {
        let thread = total.thread_name.as_deref().unwrap_or("").to_owned();
        table.row(cells(total.count, total.duration_ns).chain([
            total.place.who.to_string(),
            thread,
            total.place.to_string(),
        ]));
    }
    if !rest.is_empty() {
        let (parts, ns) = rest.iter().fold((0, 0), |sum, total| (sum.0 + total.count, sum.1 + total.duration_ns));
        table.row(cells(parts, ns).chain([String::new(), String::new(), counted(rest.len() as u64, "other")]));
    }
    table.write(out)
}

fn write_devices(out: &mut dyn Write, bound: &Bound) -> io::Result<()> {
    let times = [">Turn", ">Compute", ">Communication", ">Copies", ">Input", ">Launches", ">Queued"];
    let mut table = Table::new(&[&["Process", "Device"][..], &times, &["Bound by"]].concat());
    for turn in bound.busiest(RANKS) {
        let names = [turn.who.to_string(), turn.device.to_string()];
        table.row(names.into_iter().chain(turn.times().map(duration)).chain([turn.by.to_string()]));
    }
    writeln!(out)?;
    table.write(out)?;
    write_left_out(out, bound.devices.len())
}

fn write_left_out(out: &mut dyn Write, rows: usize) -> io::Result<()> {
    match rows.saturating_sub(RANKS) {
        0 => Ok(()),
        more => writeln!(out, "and {} more that waited longer for others; --json lists all", count(more as u64)),
    }
}

fn write_differences(out: &mut dyn Write, step: &StepExplanation) -> io::Result<()> {
    let large = step.differences.partition_point(|found| found.added_ns >= step.duration_ns() / SMALLEST_PART);
    let Some(typical_ns) = step.typical_ns.filter(|_| large > 0) else { return Ok(()) };
    writeln!(out, "\nAdded to the path, against a typical step of {}", duration(typical_ns))?;
    let mut table = Table::new(&[">Added", ">Time", ">Typical", "Where", "What"]);
    for difference in step.differences.iter().take(large.min(DIFFERENCES)) {
        let [added, time, typical] = [difference.added_ns, difference.duration_ns, difference.typical_ns].map(duration);
        table.row([added, time, typical, difference.place.who.to_string(), difference.place.to_string()]);
    }
    table.write(out)
}

fn write_ranks(out: &mut dyn Write, step: &StepExplanation) -> io::Result<()> {
    let mut ranks: Vec<_> = step.ranks.iter().collect();
    // Of many, those who waited least for others are the ones to look at.
    let is_straggler = |process| step.straggler.as_ref().is_some_and(|straggler| straggler.who.index == process);
    ranks.sort_by_key(|rank| (!is_straggler(rank.who.index), rank.communication_ns - rank.overlap_ns));
    ranks.truncate(RANKS);
    ranks.sort_by_key(|rank| rank.who.index);
    let mut table = Table::new(&["Process", ">Step", ">Compute", ">Communication", ">Overlap", ">Input", ">Idle"]);
    for rank in ranks {
        let times =
            [rank.duration_ns, rank.compute_ns, rank.communication_ns, rank.overlap_ns, rank.input_ns, rank.idle_ns];
        table.row([rank.who.to_string()].into_iter().chain(times.map(duration)));
    }
    writeln!(out)?;
    table.write(out)?;
    write_left_out(out, step.ranks.len())
}

fn write_straggler(out: &mut dyn Write, step: &StepExplanation) -> io::Result<()> {
    let Some(straggler) = &step.straggler else { return Ok(()) };
    writeln!(
        out,
        "\nStraggler: {}, last at {} of {} collectives, by {} in all",
        plain(&straggler.who.to_string()),
        straggler.times_last,
        straggler.collectives,
        duration(straggler.late_ns)
    )
}
