//! Draws one step: a lane for each thread or stream, with the critical path in full colour over all else that ran.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Range;

use steptrace_analysis::explain::{Part, PartKind, Place, StepExplanation, Verdict, Who};
use steptrace_analysis::units::{self, duration};
use steptrace_decode::{Category, EventKind, Run};

use super::html::{self, name, percent};
use super::lanes::{KeptSpan, Lane, LaneKey, StepLanes, Track, slot_ns, window_ns};

const MOST_PARTS: usize = 250;
const MOST_LANES: usize = 16;
/// Of the spans off the path, in all lanes together.
const MOST_SPANS: usize = 1200;
/// A narrower box, in percent of the step, has no room for its name.
const LEAST_LABELLED: f64 = 6.0;

/// The longest parts alone, and each row of the others together.
fn pieces(path: &[Part]) -> Vec<&[Part]> {
    let mut longest: Vec<_> = (0..path.len()).collect();
    longest.sort_by_key(|&index| Reverse(path[index].duration_ns()));
    let alone = longest.into_iter().take(MOST_PARTS).flat_map(|index| [index, index + 1]);
    let cuts: Vec<_> = alone.chain([0, path.len()]).collect::<BTreeSet<_>>().into_iter().collect();
    cuts.windows(2).map(|cut| &path[cut[0]..cut[1]]).collect()
}

/// A style's class and a legend's words.
fn look(kind: PartKind) -> (&'static str, &'static str) {
    match kind {
        PartKind::Op => ("op", "ops"),
        PartKind::Transfer => ("transfer", "transfers"),
        PartKind::Collective => ("collective", "collectives"),
        PartKind::Input => ("input", "input"),
        PartKind::Queue | PartKind::Wait | PartKind::Wake | PartKind::LateStart | PartKind::OtherSteps => {
            ("wait", "waiting")
        }
        PartKind::Uncovered => ("uncovered", "in no span"),
    }
}

fn part_kind(span: &KeptSpan) -> PartKind {
    match (span.kind, span.category) {
        (EventKind::Collective, _) => PartKind::Collective,
        (_, Category::Communication) => PartKind::Transfer,
        (_, Category::Input) => PartKind::Input,
        (_, Category::Wait) => PartKind::Wait,
        _ => PartKind::Op,
    }
}

fn lane_of(part: &Part) -> LaneKey {
    let stream = || Track::Stream(part.thread_name.as_deref().unwrap_or_default().to_owned());
    (part.place.who.index, part.thread.map_or_else(stream, Track::Thread))
}

struct Timeline<'a> {
    step: &'a StepExplanation,
    window_ns: Range<u64>,
    culprit: Option<&'a Place>,
    /// The lanes that are drawn, from the top. What is on the path in any other shares a row below them.
    rows: Vec<LaneKey>,
}

impl Timeline<'_> {
    /// How far from the left a time is, in percent.
    fn at(&self, ns: u64) -> f64 {
        percent(ns.saturating_sub(self.window_ns.start), self.window_ns.end - self.window_ns.start)
    }

    /// `element` is a tag and its classes, and `texts` are a label and a tooltip.
    fn write_box(
        &self,
        out: &mut dyn Write,
        element: [&str; 2],
        during_ns: Range<u64>,
        row: usize,
        texts: [&str; 2],
    ) -> io::Result<()> {
        let ([tag, class], [label, tip]) = (element, texts);

        let (left, width) = (self.at(during_ns.start), self.at(during_ns.end) - self.at(during_ns.start));
        write!(out, "<{tag} class=\"{class}\" style=left:{left:.3}%;width:{width:.3}%;--lane:{row}")?;
        writeln!(out, " title=\"{}\">{}</{tag}>", name(tip), name(if width >= LEAST_LABELLED { label } else { "" }))
    }

    fn write_lane(&self, out: &mut dyn Write, row: usize, lane: &Lane) -> io::Result<()> {
        let on_path = |during_ns: &Range<u64>| {
            let overlaps = |part: &&Part| part.during_ns.start < during_ns.end && during_ns.start < part.during_ns.end;
            let parts = self.step.path.iter().filter(overlaps).filter(|part| lane_of(part) == self.rows[row]);
            parts.map(|part| part.during_ns.start.max(during_ns.start)).min()
        };
        for span in lane.spans.iter().take(MOST_SPANS / self.rows.len()) {
            let (during_ns, time) = (span.start_ns..span.start_ns + span.duration_ns.0, duration(span.duration_ns.0));
            let other_step = span.other_step.as_ref().map_or_else(String::new, |step| format!(", in {step}"));
            let (label, tip) =
                (format!("{}, {time}{other_step}", span.name), format!("{time}: {}{other_step}", span.name));
            // The path is drawn over it, and must leave room for the name.
            let is_free = || on_path(&during_ns).is_none_or(|ns| ns - during_ns.start > span.duration_ns.0 / 2);
            let label = if span.is_mostly_own && is_free() { &label } else { "" };
            let is_culprit =
                |place: &Place| (place.who.index, place.name.as_deref()) == (self.rows[row].0, Some(&span.name));
            let is_before = during_ns.end <= self.step.during_ns.start;
            let mark = if is_before && self.culprit.is_some_and(is_culprit) { " culprit" } else { "" };
            self.write_box(out, ["s", &format!("{}{mark}", look(part_kind(span)).0)], during_ns, row, [label, &tip])?;
        }
        let slot_ns = slot_ns(&self.window_ns);
        let busy: Vec<u64> =
            lane.short_ns.iter().filter(|(_, ns)| **ns >= slot_ns / 4).map(|(slot, _)| *slot).collect();
        for slots in busy.chunk_by(|one, next| next - one <= 2) {
            let [start_ns, end_ns] =
                [slots[0], slots[slots.len() - 1] + 1].map(|slot| self.window_ns.start + slot * slot_ns);
            self.write_box(out, ["s", "short"], start_ns..end_ns, row, ["", "Short spans"])?;
        }
        Ok(())
    }

    fn write_path(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut previous_row = None;
        for piece in pieces(&self.step.path) {
            let main = piece.iter().max_by_key(|part| part.duration_ns()).unwrap_or(&piece[0]);
            let row = self.rows.iter().position(|key| *key == lane_of(main)).unwrap_or(self.rows.len());
            let during_ns = piece[0].during_ns.start..piece[piece.len() - 1].during_ns.end;
            if let Some(from) = previous_row.replace(row).filter(|&from| from != row) {
                let left = self.at(during_ns.start);
                write!(out, "<u style=left:{left:.3}%;--lane:{};--lanes:{}></u>", from.min(row), from.abs_diff(row))?;
            }
            let (class, what) = match piece {
                [part] => (look(part.place.kind).0, part.place.to_string()),
                _ => ("short", units::counted(piece.len() as u64, "short part")),
            };
            let mark = if piece.len() == 1 && self.culprit == Some(&main.place) { " culprit" } else { "" };
            let time = duration(during_ns.end - during_ns.start);
            let (label, tip) = (format!("{what}, {time}"), format!("{time}, {}: {what}", main.place.who));
            self.write_box(out, ["i", &format!("{class}{mark}")], during_ns, row, [&label, &tip])?;
        }
        Ok(())
    }
}

pub(super) fn write(out: &mut dyn Write, run: &Run, step: &StepExplanation, lanes: &StepLanes) -> io::Result<()> {
    // For each lane, its time on the path, its time in all, and its thread's name.
    let mut all: BTreeMap<LaneKey, (u64, u64, &str)> =
        lanes.iter().map(|(key, lane)| (key.clone(), (0, lane.busy_ns, &*lane.name))).collect();
    let mut by_look = BTreeMap::<_, u64>::new();
    for part in &step.path {
        all.entry(lane_of(part)).or_insert((0, 0, part.thread_name.as_deref().unwrap_or_default())).0 +=
            part.duration_ns();
        *by_look.entry(look(part.place.kind)).or_default() += part.duration_ns();
    }
    let mut rows: Vec<LaneKey> = all.keys().cloned().collect();
    rows.sort_by_key(|key| Reverse((all[key].0, all[key].1)));
    let has_others = rows.get(MOST_LANES).is_some_and(|key| all[key].0 > 0);
    rows.truncate(MOST_LANES);
    rows.sort_by_cached_key(|key| (key.0, matches!(key.1, Track::Stream(_)), html::natural(all[key].2), key.1.clone()));

    write!(out, "<h3>Critical path</h3><p class=legend>")?;
    for ((class, words), ns) in by_look {
        write!(out, "<span><i class={class}></i>{words} {}</span>", duration(ns))?;
    }
    write!(out, "<span><i class=\"op aside\"></i>off the path</span></p><div class=timeline><div class=lanes>")?;
    for key @ (process, track) in &rows {
        let who = if run.processes().len() > 1 { Who::of(run, *process).to_string() } else { String::new() };
        let track = match (track, all[key].2) {
            (Track::Stream(stream), _) => stream.clone(),
            (Track::Thread(serial), "") => format!("thread {serial}"),
            (Track::Thread(_), name) => name.to_owned(),
        };
        let (who, track) = (name(&who), name(&track));
        write!(out, "<div title=\"{who} {track}\">{who} <span>{track}</span></div>")?;
    }
    write!(out, "{}</div><div class=track>", if has_others { "<div>others</div>" } else { "" })?;
    let culprit = step.differences.first().filter(|_| step.verdict == Verdict::Slow).map(|largest| &largest.place);
    let timeline = Timeline { step, window_ns: window_ns(step), culprit, rows };
    let Range { start: start_ns, end: end_ns } = timeline.window_ns;
    for ns in html::ticks(end_ns - start_ns, 5) {
        let (left, label) = (timeline.at(start_ns + ns), html::tick_label(ns));
        write!(out, "<div class=tick style=left:{left:.2}%><span>{label}</span></div>")?;
    }

    for (row, key) in timeline.rows.iter().enumerate() {
        lanes.get(key).into_iter().try_for_each(|lane| timeline.write_lane(out, row, lane))?;
    }
    timeline.write_path(out)?;
    writeln!(out, "</div></div>")?;
    if start_ns < step.during_ns.start {
        html::note(
            out,
            &format!("The step begins at {}, after what delayed it.", duration(step.during_ns.start - start_ns)),
        )?;
    }
    html::left_out(out, step.path.len(), MOST_PARTS, "short parts of the path, which are drawn together")?;
    html::left_out(out, all.len(), MOST_LANES, "threads and streams that did less")
}
