//! The slowest steps: what `explain` says of each, and its critical path across the ranks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use steptrace_decode::Run;

use super::html::{self, Cell, name, percent, prose};
use steptrace_analysis::explain::Who;
use steptrace_analysis::explain::{Explanation, Part, PartKind, StepExplanation, Verdict};
use steptrace_analysis::units::{self, duration};

const MOST_PARTS: usize = 250;
const MOST_LANES: usize = 12;
const MOST_DIFFERENCES: usize = 5;
const MOST_RANKS: usize = 32;

pub(super) fn write(out: &mut dyn Write, run: &Run, explanation: &Explanation) -> io::Result<()> {
    writeln!(
        out,
        "<section id=slow><h2>{}</h2>",
        if explanation.is_chosen { "The chosen step" } else { "Slowest steps" }
    )?;
    for (place, step) in explanation.steps.iter().enumerate() {
        let verdict = match step.verdict {
            Verdict::Slow => "<b class=bad>slow</b>",
            Verdict::Unfinished => "<b class=bad>unfinished</b>",
            Verdict::Unclear => "<b>no clear cause</b>",
            Verdict::Normal => "<b>ordinary</b>",
            Verdict::Alone => "",
        };
        let (open, title) = (if place == 0 { " open" } else { "" }, step.name.title());
        let time = duration(step.duration_ns());
        writeln!(
            out,
            "<details class=step id=slow-{place}{open}><summary>{} <span>{time}</span> {verdict}</summary>",
            name(&title)
        )?;
        writeln!(out, "<p>{}</p>", prose(&step.text))?;
        step.notes.iter().try_for_each(|caveat| html::note(out, caveat))?;
        write_path(out, run, step)?;
        write_differences(out, run, step)?;
        write_ranks(out, run, step)?;
        writeln!(out, "</details>")?;
    }
    writeln!(out, "</section>")
}

/// The longest parts alone, and each row of the others together.
fn pieces(path: &[Part]) -> Vec<&[Part]> {
    let mut longest: Vec<_> = (0..path.len()).collect();
    longest.sort_by_key(|&index| Reverse(path[index].duration_ns()));
    let alone = longest.into_iter().take(MOST_PARTS).flat_map(|index| [index, index + 1]);
    let cuts: Vec<_> = alone.chain([0, path.len()]).collect::<BTreeSet<_>>().into_iter().collect();
    cuts.windows(2).map(|cut| &path[cut[0]..cut[1]]).collect()
}

/// The processes that get a lane, in order, and whether others on the path share one more.
fn lanes(step: &StepExplanation) -> (Vec<usize>, bool) {
    let mut times = BTreeMap::<usize, u64>::new();
    if step.ranks.len() <= MOST_LANES {
        times.extend(step.ranks.iter().map(|rank| (rank.who.index, 0)));
    }
    step.path.iter().for_each(|part| *times.entry(part.place.who.index).or_default() += part.duration_ns());
    let mut lanes: Vec<_> = times.keys().copied().collect();
    lanes.sort_by_key(|process| Reverse(times[process]));
    lanes.truncate(MOST_LANES);
    lanes.sort_unstable();
    (lanes, times.len() > MOST_LANES)
}

/// A style's class and a legend's words.
fn look(kind: PartKind) -> (&'static str, &'static str) {
    match kind {
        PartKind::Op => ("op", "ops"),
        PartKind::Transfer => ("transfer", "transfers"),
        PartKind::Collective => ("collective", "collectives"),
        PartKind::Input => ("input", "input"),
        PartKind::Queue | PartKind::Wait | PartKind::Wake | PartKind::LateStart => ("wait", "waiting"),
        PartKind::Uncovered => ("uncovered", "in no span"),
    }
}

fn write_path(out: &mut dyn Write, run: &Run, step: &StepExplanation) -> io::Result<()> {
    let (total_ns, (lanes, has_others)) = (step.duration_ns(), lanes(step));
    let mut by_look = BTreeMap::<_, u64>::new();
    step.path.iter().for_each(|part| *by_look.entry(look(part.place.kind)).or_default() += part.duration_ns());
    write!(out, "<h3>Critical path</h3><p class=legend>")?;
    for ((class, words), ns) in by_look {
        write!(out, "<span><i class={class}></i>{words} {}</span>", duration(ns))?;
    }
    write!(out, "</p><div class=timeline><div class=lanes>")?;
    for label in
        lanes.iter().map(|&process| Who::of(run, process).to_string()).chain(has_others.then(|| "others".to_owned()))
    {
        write!(out, "<div>{}</div>", name(&label))?;
    }
    write!(out, "</div><div class=track>")?;
    for ns in html::ticks(total_ns) {
        write!(
            out,
            "<div class=tick style=left:{:.2}%><span>{}</span></div>",
            percent(ns, total_ns),
            html::tick_label(ns)
        )?;
    }
    let culprit = step.differences.first().filter(|_| step.verdict == Verdict::Slow).map(|largest| &largest.place);
    let mut previous_lane = None;
    for piece in pieces(&step.path) {
        let main = piece.iter().max_by_key(|part| part.duration_ns()).unwrap_or(&piece[0]);
        let lane = lanes.binary_search(&main.place.who.index).unwrap_or(lanes.len());
        let ns: u64 = piece.iter().map(Part::duration_ns).sum();
        let left = percent(piece[0].during_ns.start.saturating_sub(step.during_ns.start), total_ns);
        if let Some(from) = previous_lane.replace(lane).filter(|&from| from != lane) {
            write!(out, "<u style=left:{left:.3}%;--lane:{};--lanes:{}></u>", from.min(lane), from.abs_diff(lane))?;
        }
        let (class, label) = match piece {
            [part] => (look(part.place.kind).0, part.place.to_string()),
            _ => ("short", units::counted(piece.len() as u64, "short part")),
        };
        let mark = if piece.len() == 1 && culprit == Some(&main.place) { " culprit" } else { "" };
        let (width, title) =
            (percent(ns, total_ns), format!("{}, {}: {label}", duration(ns), main.place.who.to_string()));
        let shown = if width >= 6.0 { format!("{label}, {}", duration(ns)) } else { String::new() };
        write!(out, "<i class=\"{class}{mark}\" style=left:{left:.3}%;width:{width:.3}%;--lane:{lane}")?;
        writeln!(out, " title=\"{}\">{}</i>", name(&title), name(&shown))?;
    }
    writeln!(out, "</div></div>")?;
    html::left_out(out, step.path.len(), MOST_PARTS, "short parts of the path, which are drawn together")
}

fn write_differences(out: &mut dyn Write, _run: &Run, step: &StepExplanation) -> io::Result<()> {
    if step.differences.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h3>Added to the path, against a typical step</h3>")?;
    let rows = step.differences.iter().take(MOST_DIFFERENCES).map(|found| {
        let names = [found.place.to_string(), found.place.who.to_string()].map(Cell::Name);
        let times = [found.added_ns, found.duration_ns, found.typical_ns].map(|ns| Cell::Time(Some(ns)));
        names.into_iter().chain(times).collect()
    });
    html::table(out, &["What", "Where", ">Added", ">Time", ">Typical"], rows)?;
    html::left_out(out, step.differences.len(), MOST_DIFFERENCES, "that added less")
}

fn write_ranks(out: &mut dyn Write, _run: &Run, step: &StepExplanation) -> io::Result<()> {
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
