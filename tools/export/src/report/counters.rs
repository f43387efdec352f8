//! Counters over time: a chart for each name, with a line for each process.

use std::collections::BTreeMap;
use std::io::{self, Write};

use steptrace_analysis::explain::{Explanation, Who};
use steptrace_analysis::units::duration;
use steptrace_decode::{Batch, EventKind, Process, Run};

use super::html::{self, name, percent};

const MOST_NAMES: usize = 24;
const MOST_LINES: usize = 4;
const MOST_BUCKETS: usize = 200;

/// One process's samples, as the least and the greatest in each **bucket** of time. Buckets are `1 << shift` ns long
/// and start at multiples of that, so they are the same in whatever order the samples come.
#[derive(Default)]
struct Line {
    shift: u32,
    buckets: BTreeMap<u64, [f64; 2]>,
}

impl Line {
    fn add(&mut self, at_ns: u64, [least, most]: [f64; 2]) {
        let range = self.buckets.entry(at_ns >> self.shift << self.shift).or_insert([least, most]);
        *range = [range[0].min(least), range[1].max(most)];
        if self.buckets.len() > MOST_BUCKETS {
            self.widen(self.shift + 1);
        }
    }

    fn widen(&mut self, shift: u32) {
        self.shift = shift.max(self.shift);
        std::mem::take(&mut self.buckets).into_iter().for_each(|(at_ns, range)| self.add(at_ns, range));
    }
}

#[derive(Default)]
pub(super) struct Counters {
    processes: Vec<usize>,
    /// The first names in the alphabet, and one more to show that there are more. Lines go by place in `processes`.
    lines: BTreeMap<String, [Line; MOST_LINES]>,
}

impl Counters {
    /// The first of `processes` that can have counters get lines.
    pub fn new(run: &Run, processes: &[usize]) -> Self {
        let has_counters = |&process: &usize| run.processes()[process].may_have(EventKind::Counter);
        Self { processes: processes.iter().copied().filter(has_counters).take(MOST_LINES).collect(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    fn lines_of(&mut self, name: &str) -> Option<&mut [Line; MOST_LINES]> {
        if !self.lines.contains_key(name) {
            self.lines.insert(name.to_owned(), Default::default());
            if self.lines.len() > MOST_NAMES + 1 {
                self.lines.pop_last();
            }
        }
        self.lines.get_mut(name)
    }

    pub fn add(&mut self, batch: &Batch<'_>) {
        let Some(place) = self.processes.iter().position(|&process| process == batch.process().index()) else { return };
        for point in super::of_kind(batch, EventKind::Counter).filter_map(|at| batch.point(at)) {
            let Some(value) = point.value().and_then(|value| value.as_f64()).filter(|value| value.is_finite()) else {
                continue;
            };
            self.lines_of(point.name()).into_iter().for_each(|lines| lines[place].add(point.time_ns(), [value; 2]));
        }
    }

    pub fn merge(sinks: Vec<Self>) -> Self {
        let merge = |mut all: Self, sink: Self| {
            for (name, lines) in sink.lines {
                for (whole, line) in all.lines_of(&name).into_iter().flatten().zip(lines) {
                    whole.widen(line.shift);
                    line.buckets.into_iter().for_each(|(at_ns, range)| whole.add(at_ns, range));
                }
            }
            all
        };
        sinks.into_iter().reduce(merge).unwrap_or_default()
    }

    /// All charts share one axis of time, on which the first step that is explained is marked.
    pub fn write(&self, out: &mut dyn Write, run: &Run, explanation: &Explanation) -> io::Result<()> {
        let times = || self.lines.values().flatten().flat_map(|line| line.buckets.keys().copied());
        let (Some(first_ns), Some(last_ns)) = (times().min(), times().max()) else { return Ok(()) };
        let x = |at_ns: u64| percent(at_ns.saturating_sub(first_ns), last_ns - first_ns);
        let marked =
            explanation.steps.first().filter(|step| step.during_ns.start <= last_ns && step.during_ns.end >= first_ns);
        write!(out, "<section id=counters><h2>Counters</h2><p class=legend>")?;
        for (place, &process) in self.processes.iter().enumerate().filter(|_| run.processes().len() > 1) {
            write!(out, "<span><i class=line{place}></i>{}</span>", name(&Who::of(run, process).to_string()))?;
        }
        marked.iter().try_for_each(|step| write!(out, "<span><i class=moment></i>step {}</span>", step.name.id))?;
        writeln!(out, "</p><div class=counters>")?;
        let started_ns = run.processes().iter().map(Process::started_ns).min().unwrap_or(0);
        let [from, to] = [first_ns, last_ns].map(|ns| duration(ns.saturating_sub(started_ns)));
        for (counter, lines) in self.lines.iter().take(MOST_NAMES) {
            let values = || lines.iter().flat_map(|line| line.buckets.values().flatten().copied());
            let (least, most) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
            // Halves cannot overflow.
            let y = |value: f64| {
                if least < most { 100.0 * ((most / 2.0 - value / 2.0) / (most / 2.0 - least / 2.0)) } else { 50.0 }
            };
            write!(out, "<figure><h3>{}</h3><p class=range><span>{}</span>", name(counter), html::number(most))?;
            write!(
                out,
                "<span>{}</span></p><svg viewBox=\"0 0 100 100\" preserveAspectRatio=none>",
                html::number(least)
            )?;
            if let Some(step) = marked {
                let (left, right) = (x(step.during_ns.start), x(step.during_ns.end));
                write!(out, "<rect class=moment x={left:.2} width={:.2} height=100 />", right - left)?;
            }
            for (place, line) in lines.iter().enumerate().rev().filter(|(_, line)| !line.buckets.is_empty()) {
                write!(out, "<polygon class=line{place} points=\"")?;
                let tops = line.buckets.iter().map(|(&at_ns, range)| (at_ns, range[1]));
                let bottoms = line.buckets.iter().rev().map(|(&at_ns, range)| (at_ns, range[0]));
                tops.chain(bottoms).try_for_each(|(at_ns, value)| write!(out, "{:.2},{:.1} ", x(at_ns), y(value)))?;
                write!(out, "\" />")?;
            }
            writeln!(out, "</svg><p class=ends><span>{from}</span><span>{to} into the run</span></p></figure>")?;
        }
        writeln!(out, "</div>")?;
        if self.lines.len() > MOST_NAMES {
            html::note(
                out,
                &format!("Left out: the counters after the first {MOST_NAMES} names. --name chooses others."),
            )?;
        }
        let with_counters = run.processes().iter().filter(|process| process.may_have(EventKind::Counter)).count();
        html::left_out(out, with_counters, self.processes.len(), "processes with counters, which --process shows")?;
        writeln!(out, "</section>")
    }
}
