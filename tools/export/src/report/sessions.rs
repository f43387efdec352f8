//! A chart of step times for each session. A **bar** stands for one step, or for the slowest of several in a row.

use std::cmp::Reverse;
use std::io::{self, Write};

use steptrace_analysis::explain::Explanation;
use steptrace_analysis::steps::step_within;
use steptrace_analysis::units::{self, duration};
use steptrace_decode::index::{Session, Step};
use steptrace_decode::{Run, Selection};

use super::html::{self, name, percent};

const MOST_SESSIONS: usize = 6;
const MOST_BARS: usize = 300;
/// Of the bars that are cut off, so many have their times written beside them.
const MOST_LABELS: usize = 4;

#[derive(Clone, Copy)]
struct Bar {
    id: u64,
    duration_ns: u64,
    /// The time in no step before it.
    pause_ns: u64,
    /// What is wrong with it, if its time may not be its whole length.
    flaw: Option<&'static str>,
    /// The first of its steps among those that are explained.
    explained: Option<usize>,
}

impl Bar {
    fn height_ns(&self) -> u64 {
        self.duration_ns.saturating_add(self.pause_ns)
    }

    fn join(self, other: Self) -> Self {
        let explained = self.explained.into_iter().chain(other.explained).min();
        Self { explained, ..if other.height_ns() > self.height_ns() { other } else { self } }
    }
}

struct Chart<'a> {
    session: &'a Session,
    bars: Vec<Bar>,
    /// It doubles whenever there would be too many bars, so one look at each step is enough.
    steps_per_bar: u64,
    steps: u64,
    ids: [u64; 2],
    latest_end_ns: Option<u64>,
    shows_pauses: bool,
}

impl Chart<'_> {
    fn add(&mut self, step: &Step<'_>, explained: Option<usize>) {
        let flaw = match step {
            _ if step.is_open() => Some("unfinished"),
            _ if step.has_failed() => Some("failed"),
            _ => step.is_incomplete.then_some("partly lost"),
        };
        let (longest, latest_end_ns) = (step.longest(), self.latest_end_ns.filter(|_| self.shows_pauses));
        let pause_ns = latest_end_ns.map_or(0, |end_ns| longest.start_ns.saturating_sub(end_ns));
        let bar = Bar { id: step.id, duration_ns: step.duration_ns(), pause_ns, flaw, explained };
        if self.steps == MOST_BARS as u64 * self.steps_per_bar {
            self.bars = self.bars.chunks(2).map(|pair| pair[0].join(pair[1])).collect();
            self.steps_per_bar *= 2;
        }
        match self.bars.last_mut().filter(|_| !self.steps.is_multiple_of(self.steps_per_bar)) {
            Some(last) => *last = last.join(bar),
            None => self.bars.push(bar),
        }
        self.ids = [if self.steps == 0 { step.id } else { self.ids[0] }, step.id];
        (self.steps, self.latest_end_ns) = (self.steps + 1, self.latest_end_ns.max(Some(step.end_ns())));
    }

    /// The height that so many percent of the bars do not exceed.
    fn height_ns(&self, percent: usize) -> u64 {
        let mut heights: Vec<u64> = self.bars.iter().map(Bar::height_ns).collect();
        *heights.select_nth_unstable((self.bars.len() - 1) * percent / 100).1
    }

    /// The top of the scale. A few bars that are far above the others are cut off, so that the others keep their shape.
    fn top_ns(&self) -> u64 {
        let most_ns = self.height_ns(85).saturating_mul(3);
        let kept_ns = self.bars.iter().map(Bar::height_ns).filter(|&ns| ns <= most_ns).max().unwrap_or(0);
        // A bar that is cut off must still stand above all others.
        if kept_ns == self.height_ns(100) { kept_ns } else { kept_ns.saturating_add(kept_ns / 2) }
    }

    /// The highest of the bars that are cut off, where their labels have room.
    fn labelled(&self, top_ns: u64) -> Vec<usize> {
        let mut cut: Vec<usize> = (0..self.bars.len()).filter(|&at| self.bars[at].height_ns() > top_ns).collect();
        cut.sort_by_key(|&at| Reverse(self.bars[at].height_ns()));
        cut.into_iter().fold(Vec::new(), |mut labelled, at| {
            let has_room = labelled.iter().all(|other: &usize| other.abs_diff(at) * 5 > self.bars.len());
            labelled.extend((has_room && labelled.len() < MOST_LABELS).then_some(at));
            labelled
        })
    }

    /// Steps above `limit_ns` are marked.
    fn write(&self, out: &mut dyn Write, limit_ns: Option<u64>, is_main: bool) -> io::Result<()> {
        // The slowest of several steps is often above the limit for one.
        let limit_ns =
            limit_ns.map(|ns| if self.steps_per_bar > 1 { ns.max(self.height_ns(50).saturating_mul(2)) } else { ns });
        let (top_ns, is_slow) = (self.top_ns(), |bar: &Bar| {
            bar.flaw.is_none() && limit_ns.is_some_and(|limit_ns| bar.duration_ns > limit_ns)
        });
        let (labelled, has_pause) = (self.labelled(top_ns), |bar: &Bar| bar.pause_ns > top_ns / 50);
        let helper = if self.session.helper.is_some() { ", of a helper" } else { "" };
        let title = self.session.name.as_deref().unwrap_or(if is_main { "" } else { "No session" });
        write!(out, "<p class=legend><strong>{}</strong>", name(title))?;
        write!(out, "<span><i class=plain></i>{}{helper}</span>", units::counted(self.steps, "step"))?;
        if let ([bar], false) = (&self.bars[..], is_main) {
            return writeln!(out, "<span>{}</span></p>", duration(bar.duration_ns));
        }
        if let Some(limit_ns) = limit_ns.filter(|_| self.bars.iter().any(is_slow)) {
            write!(out, "<span><i class=outlier></i>above {}</span>", duration(limit_ns))?;
        }
        if self.bars.iter().any(has_pause) {
            write!(out, "<span><i class=pause></i>time before the step</span>")?;
        }
        if self.bars.iter().any(|bar| bar.flaw.is_some()) {
            write!(out, "<span><i class=partial></i>unfinished, failed or partly lost</span>")?;
        }
        if self.steps_per_bar > 1 {
            write!(out, "<span>Each bar is the slowest of {} steps in a row</span>", units::count(self.steps_per_bar))?;
        }
        write!(out, "</p><div class=\"chart{}\">", if is_main { " main" } else { "" })?;
        for ns in html::ticks(top_ns, if is_main { 5 } else { 3 }) {
            let (bottom, label) = (percent(ns, top_ns), html::tick_label(ns));
            write!(out, "<div class=level style=bottom:{bottom:.2}%><span>{label}</span></div>")?;
        }
        for (at, bar) in self.bars.iter().enumerate() {
            let class = if bar.flaw.is_some() {
                "partial"
            } else if is_slow(bar) {
                "outlier"
            } else {
                "plain"
            };
            let link = bar.explained.map_or_else(String::new, |at| format!(" href=#slow-{at}"));
            let cut = if bar.height_ns() > top_ns { " class=cut" } else { "" };
            write!(out, "<a{link}{cut} title=\"Step {}: {}", bar.id, duration(bar.duration_ns))?;
            bar.flaw.iter().try_for_each(|flaw| write!(out, ", {flaw}"))?;
            let height = percent(bar.duration_ns, top_ns);
            if has_pause(bar) {
                let above = percent(bar.height_ns(), top_ns) - height;
                write!(
                    out,
                    ", after {} in no step\"><i class=pause style=height:{above:.2}%></i>",
                    duration(bar.pause_ns)
                )?;
            } else {
                write!(out, "\">")?;
            }
            write!(out, "<i class={class} style=height:{height:.2}%></i>")?;
            if labelled.contains(&at) {
                write!(
                    out,
                    "<em{}>{}</em>",
                    if (self.bars.len() - at) * 15 < self.bars.len() { " class=last" } else { "" },
                    duration(bar.height_ns())
                )?;
            }
            writeln!(out, "</a>")?;
        }
        let [first, last] = self.ids;
        writeln!(out, "</div><p class=ends><span>step {first}</span><span>step {last}</span></p>")
    }
}

/// The session that is explained comes first, and then those that record most.
pub(super) fn write(
    out: &mut dyn Write,
    run: &Run,
    selection: &Selection,
    explanation: &Explanation,
) -> io::Result<()> {
    let index = run.steps();
    let main = explanation.steps.first().map(|step| index.get(step.number).session).or(index.session(selection));
    let is_main = |session: &Session| main.is_some_and(|main| main.number == session.number);
    let mut sessions: Vec<&Session> = index.sessions().iter().collect();
    sessions.sort_by_key(|session| (!is_main(session), session.helper.is_some(), Reverse(session.events)));
    let is_sampled = run.processes().iter().any(|process| process.description().sampling.is_some());
    let new_chart = |session| Chart {
        session,
        bars: Vec::new(),
        steps_per_bar: 1,
        steps: 0,
        ids: [0; 2],
        latest_end_ns: None,
        shows_pauses: is_main(session) && !is_sampled,
    };
    let mut charts: Vec<Chart<'_>> = sessions.iter().copied().take(MOST_SESSIONS).map(new_chart).collect();
    for step in index.iter().filter_map(|step| step_within(step, selection)) {
        if let Some(chart) = charts.iter_mut().find(|chart| chart.session.number == step.session.number) {
            chart.add(&step, explanation.steps.iter().position(|explained| explained.number == step.number));
        }
    }
    charts.retain(|chart| chart.steps > 0);
    if charts.is_empty() {
        return Ok(());
    }
    writeln!(out, "<section id=steps><h2>Step times</h2>")?;
    let limit_ns = explanation.session.as_ref().map(|model| model.typical_ns.saturating_add(model.noise_ns));
    for chart in &charts {
        chart.write(out, limit_ns.filter(|_| is_main(chart.session)), is_main(chart.session))?;
    }
    html::left_out(out, sessions.len(), MOST_SESSIONS, "sessions that record less, which --session shows")?;
    writeln!(out, "</section>")
}
