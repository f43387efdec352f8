//! The steps that are explained: what `explain` says of each, its timeline, and each process's time.

use std::io::{self, Write};

use steptrace_analysis::explain::{Bound, Difference, Explanation, StepExplanation, Verdict};
use steptrace_analysis::units::duration;
use steptrace_decode::Run;

use super::html::{self, Cell, name, prose};
use super::lanes::StepLanes;
use super::timeline;

const MOST_DIFFERENCES: usize = 5;
const MOST_RANKS: usize = 32;

pub(super) fn write(out: &mut dyn Write, run: &Run, explanation: &Explanation, lanes: &[StepLanes]) -> io::Result<()> {
    if explanation.steps.is_empty() {
        return Ok(());
    }
    writeln!(out, "<section id=slow><h2>Steps in detail</h2>")?;
    for (place, (step, lanes)) in explanation.steps.iter().zip(lanes).enumerate() {
        let verdict = match step.verdict {
            Verdict::Slow => "<b class=bad>slow</b>",
            Verdict::Unfinished => "<b class=bad>unfinished</b>",
            Verdict::Unclear => "<b>no clear cause</b>",
            Verdict::Normal => "<b>ordinary</b>",
            Verdict::Alone => "",
        };
        let session = step.name.session.as_ref().map_or_else(String::new, |session| format!(" of {}", name(session)));
        let (open, id, time) = (if place == 0 { " open" } else { "" }, step.name.id, duration(step.duration_ns()));
        writeln!(out, "<details class=step id=slow-{place}{open}>")?;
        writeln!(out, "<summary>Step {id}{session} <span>{time}</span> {verdict}</summary>")?;
        if explanation.findings.first().is_none_or(|first| first.text() != step.text) {
            writeln!(out, "<p>{}</p>", prose(&step.text))?;
        }
        step.notes.iter().try_for_each(|note| html::note(out, note))?;
        timeline::write(out, run, step, lanes)?;
        write_differences(out, step)?;
        write_ranks(out, step)?;
        if let Some(bound) = &step.bound {
            writeln!(out, "<h3>Where each device spent its turn</h3>")?;
            write_devices(out, bound)?;
        }
        writeln!(out, "</details>")?;
    }
    writeln!(out, "</section>")
}

fn write_differences(out: &mut dyn Write, step: &StepExplanation) -> io::Result<()> {
    if step.differences.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h3>Added to the path, against a typical step</h3>")?;
    let matters = |found: &&Difference| found.added_ns >= step.differences[0].added_ns / 100;
    let rows = step.differences.iter().filter(matters).take(MOST_DIFFERENCES).map(|found| {
        let names = [found.place.to_string(), found.place.who.to_string()].map(Cell::Name);
        let times = [found.added_ns, found.duration_ns, found.typical_ns].map(|ns| Cell::Time(Some(ns)));
        names.into_iter().chain(times).collect()
    });
    html::table(out, &["What", "Where", ">Added", ">Time", ">Typical"], rows)?;
    html::left_out(out, step.differences.iter().filter(matters).count(), MOST_DIFFERENCES, "that added less")
}

pub(super) fn write_devices(out: &mut dyn Write, bound: &Bound) -> io::Result<()> {
    let rows = bound.busiest(MOST_RANKS).into_iter().map(|turn| {
        let names = [turn.who.to_string(), turn.device.to_string(), turn.by.to_string()].map(Cell::Name);
        names.into_iter().chain(turn.times().map(|ns| Cell::Time(Some(ns)))).collect()
    });
    let headings = [
        "Process",
        "Device",
        "Bound by",
        ">Turn",
        ">Compute",
        ">Communication",
        ">Copies",
        ">Input",
        ">Launches",
        ">Queued",
    ];
    html::table(out, &headings, rows)?;
    html::left_out(out, bound.devices.len(), MOST_RANKS, "devices that waited longer for others")
}

fn write_ranks(out: &mut dyn Write, step: &StepExplanation) -> io::Result<()> {
    let is_straggler = |process| step.straggler.as_ref().is_some_and(|straggler| straggler.who.index == process);
    let mut ranks: Vec<_> = step.ranks.iter().collect();
    ranks.sort_by_key(|rank| (!is_straggler(rank.who.index), rank.communication_ns.saturating_sub(rank.overlap_ns)));
    ranks.truncate(MOST_RANKS);
    ranks.sort_by_key(|rank| rank.who.index);
    writeln!(out, "<h3>Where each process spent the step</h3>")?;
    let rows = ranks.into_iter().map(|rank| {
        let label = rank.who.to_string() + if is_straggler(rank.who.index) { " (straggler)" } else { "" };
        let times =
            [rank.duration_ns, rank.compute_ns, rank.communication_ns, rank.overlap_ns, rank.input_ns, rank.idle_ns];
        [Cell::Name(label)].into_iter().chain(times.map(|ns| Cell::Time(Some(ns)))).collect()
    });
    html::table(out, &["Process", ">Step", ">Compute", ">Communication", ">Overlap", ">Input", ">Idle"], rows)?;
    html::left_out(out, step.ranks.len(), MOST_RANKS, "processes that waited longer for others")
}
