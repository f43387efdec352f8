//! What a timeline shows besides events: processes, threads, gaps, clock breaks and changes of settings.

use steptrace_decode::{ClockBreakKind, Gap, Process, Run, Value};

use super::survey::Survey;
use super::tracks::Lanes;
use super::{Arrows, Encoder, Pen, Scene, Shape, Slice, Thread, Timeline, Track, TrackKind};
use crate::export::details::{Detail, Details};
use crate::export::{gap_name, process_name, thread_name};

pub(super) fn instant<'a>(
    track: Track,
    name: &'a str,
    at_ns: u64,
    extra: &'a [(&'static str, Detail<'a>)],
) -> Slice<'a> {
    Slice {
        track,
        name: name.into(),
        category: None,
        start_ns: at_ns,
        end_ns: at_ns,
        shape: Shape::Instant,
        details: Details::only(extra),
        arrows: Arrows::default(),
    }
}

type Mark<'a> = (u64, &'static str, Vec<(&'static str, Detail<'a>)>);

fn marks(process: &Process) -> impl Iterator<Item = Mark<'_>> {
    let text = |text| Detail::Value(Value::Text(text));
    let breaks = process.clock_breaks().map(move |found| {
        let clock = if found.kind == ClockBreakKind::Counter { "counter" } else { "wall_clock" };
        let details = vec![("clock", text(clock)), ("jump_ns", Detail::Value(Value::Int(found.jump_ns)))];
        (found.at_ns, "clock break", details)
    });
    let changes = process.settings_changes().into_iter().skip(1).map(move |change| {
        let details = [("levels", change.filter), ("muted", change.muted)];
        (
            change.at_ns,
            "settings changed",
            details.iter().filter_map(|&(name, value)| Some((name, text(value?)))).collect(),
        )
    });
    breaks.chain(changes)
}

impl Survey {
    /// Widens the times to those of the processes themselves, within which all gaps and marks lie.
    pub(super) fn include_marks(&mut self, run: &Run) {
        for report in &self.report.processes {
            self.first_ns = self.first_ns.min(run.processes()[report.index].started_ns());
            self.last_ns = self.last_ns.max(report.last_ns);
        }
    }
}

impl Scene {
    pub(super) fn new(index: usize, track: Track, has_wrapped: bool) -> Self {
        let (threads, streams, counters) = Default::default();
        Self { index, track, has_wrapped, threads, streams, counters, known: Vec::new(), pid: 0 }
    }

    #[inline(always)]
    pub(super) fn thread<E: Encoder>(&mut self, pen: &mut Pen<E>, serial: u32) -> &mut Thread {
        #[cold]
        fn new<E: Encoder>(pen: &mut Pen<E>, process: Track, name: &str, os_id: u32, is_main: bool) -> Thread {
            let (track, name) = (pen.numbering.thread(process, os_id, is_main), thread_name(name, os_id));
            pen.encoder.track(track, TrackKind::Thread, &name);
            Thread { track, name, ties: Default::default(), lanes: Default::default() }
        }
        self.threads.entry(serial).or_insert_with(|| {
            let known = self.known.binary_search_by_key(&serial, |thread| thread.serial).map(|at| &self.known[at]);
            let (name, os_id) = known.map_or(("", 0), |thread| (&thread.name, thread.os_id));
            new(pen, self.track, name, os_id, u64::from(os_id) == self.pid)
        })
    }
}

impl<E: Encoder> Timeline<'_, E> {
    /// Finishes the current process, and moves on to the one at `index` through any that have no events.
    #[cold]
    pub(super) fn open_processes_through(&mut self, index: usize) {
        let mut threads: Vec<_> = self.scene.threads.drain().map(|(_, thread)| thread).collect();
        threads.sort_by_key(|thread| thread.track.id);
        threads.into_iter().for_each(|thread| thread.ties.release(&mut self.pen.out));
        while let Some(report) = self.survey.report.processes.get_mut(self.opened).filter(|next| next.index <= index) {
            self.opened += 1;
            if self.is_filtered && report.index != index && report.gaps.is_empty() {
                continue;
            }
            let (process, gaps) = (&self.run.processes()[report.index], std::mem::take(&mut report.gaps));
            self.scene = Scene {
                known: std::mem::take(&mut report.threads),
                pid: process.description().pid,
                ..Scene::new(
                    report.index,
                    self.pen.numbering.process(report.index),
                    process.lost_events_during(0, u64::MAX),
                )
            };
            self.pen.encoder.track(self.scene.track, TrackKind::Process, &process_name(process));
            self.draw_marks(process, &gaps);
            if let Some(step) = self.critical_path.take_if(|step| step.process == process.index()) {
                super::critical_path::draw(&mut self.pen, self.scene.track, self.run, &step);
            }
        }
    }

    fn draw_marks(&mut self, process: &Process, gaps: &[Gap]) {
        let Self { scene, pen, survey: Survey { first_ns, last_ns, .. }, .. } = self;
        let (first_ns, last_ns) = (*first_ns, *last_ns);
        let mut lanes = Lanes::default();
        for gap in gaps
            .iter()
            .filter(|gap| gap.start_ns.min(gap.end_ns) <= last_ns && gap.end_ns.max(gap.start_ns) >= first_ns)
        {
            let start_ns = gap.start_ns.max(first_ns).min(last_ns);
            let end_ns = gap.end_ns.min(last_ns).max(start_ns);
            let thread = gap.thread.map(|serial| scene.thread(pen, serial).name.clone());
            let mut details = vec![("events", Value::Uint(gap.events)), ("cause", Value::Text(gap.cause.as_str()))];
            details.extend(thread.as_deref().map(|name| ("thread", Value::Text(name))));
            let details: Vec<_> = details.into_iter().map(|(name, value)| (name, Detail::Value(value))).collect();
            let track = pen.lane(&mut lanes, scene.track, "lost events", start_ns, end_ns);
            pen.draw(&Slice { end_ns, shape: Shape::Closed, ..instant(track, &gap_name(gap), start_ns, &details) });
        }
        let mut lanes = Lanes::default();
        for (at_ns, name, details) in marks(process).filter(|(at_ns, ..)| (first_ns..=last_ns).contains(at_ns)) {
            let track = pen.lane(&mut lanes, scene.track, "recorder", at_ns, at_ns);
            pen.draw(&instant(track, name, at_ns, &details));
        }
    }
}
