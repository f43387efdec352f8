//! A comparison as text.

use std::io::{self, Write};

use steptrace_analysis::diff::{Basis, Change, Diff, Measure, OpChange, Side, StepTimes, Tail, Verdict};

use crate::output::table::{self, Table};
use crate::output::{plain, units};

fn time(ns: f64) -> String {
    units::duration(ns.abs().round() as u64)
}

fn signed(ns: f64) -> String {
    format!("{}{}", if ns <= -0.5 { '-' } else { '+' }, time(ns))
}

pub(super) fn relative(change: &Change) -> String {
    match change.percent() {
        None => "-".to_owned(),
        Some(percent @ 900.0..) => format!("x{}", units::count((1.5 + percent / 100.0) as u64)),
        Some(percent) => format!("{percent:+.1}%"),
    }
}

fn interval(change: &Change) -> String {
    change.interval_ns.map_or_else(|| "-".to_owned(), |[low, high]| format!("{} to {}", signed(low), signed(high)))
}

fn headline(diff: &Diff) -> String {
    let total = &diff.total.change;
    let subject = match (diff.total.measure == Measure::StepTime, diff.basis) {
        (true, Basis::Steps) => "The step",
        (true, _) => "A typical step",
        (false, Basis::Calls) => "The spans' work",
        (false, _) => "The chosen spans' work in a step",
    };
    let judgement = match diff.total.verdict {
        Verdict::Unknown => "There are too few samples to tell that from noise.".to_owned(),
        Verdict::Noise => format!("That is within noise: {}.", interval(total)),
        verdict => format!("B is {}: {}.", verdict.as_str(), interval(total)),
    };
    let [before, after] = total.rounded_ns().map(units::duration);
    format!("{subject} takes {before} in A and {after} in B ({}). {judgement}", relative(total))
}

/// What the typical step does not show.
fn slow_steps(diff: &Diff, Tail { a, b, ops, .. }: &Tail) -> String {
    let [before, after] = [a, b].map(|side| side.durations.mean_ns().unwrap_or(0));
    let percent = 100.0 * (after as f64 / before.max(1) as f64 - 1.0);
    let [before, after] = [before, after].map(units::duration);
    let of = |side: &StepTimes| match side.slow_steps {
        0 => "none".to_owned(),
        slow => {
            let [slow, all] = [slow, side.durations.count()].map(units::count);
            format!("{slow} of {all} (up to {})", units::duration(side.durations.max_ns().unwrap_or(0)))
        }
    };
    let mut text = format!(
        "But the slow steps differ, and the mean step takes {before} in A and {after} in B ({percent:+.1}%). \
         Steps over twice the median: {} in A, {} in B.",
        of(a),
        of(b)
    );
    let changes = ops.iter().map(|op| {
        format!("{} ({})", op.row.name.as_deref().unwrap_or("(other names)"), signed(op.b_ns as f64 - op.a_ns as f64))
    });
    if !ops.is_empty() {
        text += &format!(" The mean changes most in {}.", changes.collect::<Vec<_>>().join(", "));
    }
    let (letter, side, times) = if a.excess_share() > b.excess_share() { ('A', &diff.a, a) } else { ('B', &diff.b, b) };
    let session = side.session.as_ref().map(|name| format!("{name}:")).unwrap_or_default();
    text + &format!(" `steptrace explain --step {session}{}` on {letter} finds the cause.", times.slowest)
}

/// Each row has a cell for each of `headings`.
fn write_table<'a>(
    out: &mut dyn Write,
    headings: &[&str],
    rows: impl Iterator<Item = (Vec<String>, &'a Change, Verdict)>,
    top: usize,
) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    let mut table = Table::new(&[headings, &[">A", ">B", ">Change", ">", ">Interval", "Verdict"]].concat());
    for (labels, change, verdict) in rows.by_ref().take(top) {
        let [before, after] = change.rounded_ns().map(units::duration);
        let cells =
            [before, after, signed(change.added_ns), relative(change), interval(change), verdict.as_str().to_owned()];
        table.row(labels.into_iter().chain(cells));
    }
    writeln!(out)?;
    table.write(out)?;
    table::write_rest(out, rows.count() as u64)
}

fn write_side(out: &mut dyn Write, letter: char, side: &Side, has_restart: bool) -> io::Result<()> {
    let step = side.step.map(|id| format!("step {id} of ")).unwrap_or_default();
    let session = side.session.as_ref().map(|name| format!("session {name} of ")).unwrap_or_default();
    let attempt = if has_restart { format!(", attempt {}", side.attempt) } else { String::new() };
    let ends = [(" from", side.from_unix_ns), (" to", side.to_unix_ns)];
    let window: String = ends.iter().filter_map(|(word, ns)| Some(format!("{word} {}", units::time((*ns)?)))).collect();
    let place = format!("{step}{session}run {}{attempt}{window}", side.run);
    write!(out, "{letter}: {}, with {}", plain(&place), units::counted(side.steps, "whole step"))?;
    if side.steps_left_out > 0 {
        let cut = if window.is_empty() { "" } else { "cut by those times, " };
        write!(out, " and {} left out as {cut}open, failed or partly lost", units::count(side.steps_left_out))?;
    }
    writeln!(out)
}

fn name(op: &OpChange) -> String {
    op.row.name.as_deref().unwrap_or("(other names)").to_owned()
}

/// The row of an op's busiest thread, if that says something that the op's own row does not.
fn busiest_thread(op: &OpChange) -> Option<(Vec<String>, &Change, Verdict)> {
    const NOTABLE_PERCENT: f64 = 10.0;
    let thread =
        op.busiest_thread.as_ref().filter(|thread| matches!(thread.verdict, Verdict::Slower | Verdict::Faster))?;
    let (own, all) = (thread.change.percent().unwrap_or(f64::INFINITY), op.line.change.percent().unwrap_or(0.0));
    let rank = thread.b_rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
    let labels = vec![name(op), format!("{}{rank}", thread.b_thread.as_deref().unwrap_or("a thread"))];
    (thread.verdict != op.line.verdict || (own - all).abs() > NOTABLE_PERCENT).then_some((
        labels,
        &thread.change,
        thread.verdict,
    ))
}

pub(super) fn write(out: &mut dyn Write, diff: &Diff, top: usize) -> io::Result<()> {
    writeln!(out, "{}\n", headline(diff))?;
    if let Some(tail) = diff.tail.as_ref().filter(|tail| tail.notable) {
        writeln!(out, "{}\n", plain(&slow_steps(diff, tail)))?;
    }
    for (letter, side) in [('A', &diff.a), ('B', &diff.b)] {
        write_side(out, letter, side, diff.a.attempt + diff.b.attempt > 0)?;
    }
    diff.b.other_sessions.iter().try_for_each(|text| writeln!(out, "{}", plain(text)))?;
    match diff.basis {
        Basis::Calls => writeln!(out, "Times are self times in the whole run.")?,
        Basis::Batches(size @ 2..) => {
            writeln!(out, "Times are self times per step and process, over batches of {size} steps.")?
        }
        _ => writeln!(out, "Times are self times per step and process.")?,
    }
    if (diff.basis, diff.total.measure, diff.total.verdict) == (Basis::Steps, Measure::StepTime, Verdict::Slower) {
        writeln!(out, "What waits for a slow op is slower too; `steptrace explain --step ID` finds the cause.")?;
    }
    let categories = diff.categories.iter();
    write_table(
        out,
        &["Category"],
        categories.map(|of| (vec![of.category.to_string()], &of.line.change, of.line.verdict)),
        top,
    )?;
    let changed: Vec<_> = diff.ops.iter().filter(|op| op.line.verdict != Verdict::Noise).collect();
    let op_type = |op: &OpChange| op.row.op_type.as_deref().unwrap_or(op.row.kind.as_str()).to_owned();
    let ops = changed.iter().map(|op| (vec![name(op), op_type(op)], &op.line.change, op.line.verdict));
    write_table(out, &["Op", "Type"], ops, top)?;
    write_table(out, &["Op on its busiest thread", "In B"], diff.ops.iter().filter_map(busiest_thread), top)?;
    let (noise, all) = ((diff.ops.len() - changed.len()) as u64, diff.ops.len() as u64);
    writeln!(out, "\nWithin noise: {} of {}", units::count(noise), units::counted(all, "op"))
}
