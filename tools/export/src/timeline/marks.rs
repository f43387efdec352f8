//! What a timeline shows besides events: gaps, clock breaks and changes of settings.

use steptrace_decode::{ClockBreakKind, Process, Report, Value};

use super::tracks::Lanes;
use super::{Arrows, Encoder, Shape, Slice, Timeline, Track, TrackKind};
use crate::details::{Detail, Details};
use crate::{gap_name, thread_name};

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

impl<E: Encoder> Timeline<'_, E> {
    /// Adds what only the end of decoding tells.
    pub(super) fn draw_marks(&mut self, report: &Report) {
        let shown = self.shown.clone();
        for found in &report.processes {
            let process = &self.run.processes()[found.index];
            let name_of = |serial: u32| {
                let thread =
                    &found.threads[found.threads.binary_search_by_key(&serial, |thread| thread.serial).ok()?];
                Some(thread_name(&thread.name, thread.os_id))
            };
            for (serial, track, first_name) in self.past_threads.remove(&found.index).unwrap_or_default() {
                if let Some(name) = name_of(serial).filter(|name| **name != *first_name) {
                    self.trace.encoder.track(track, TrackKind::Thread, &name);
                }
            }

            let mut lanes = Lanes::default();
            for gap in &found.gaps {
                let (start_ns, end_ns) =
                    (gap.start_ns.max(*shown.start()), gap.end_ns.max(gap.start_ns).min(*shown.end()));
                if start_ns > end_ns {
                    continue;
                }
                let thread = gap.thread.and_then(name_of);
                let mut details = vec![("events", Value::Uint(gap.events)), ("cause", Value::Text(gap.cause.as_str()))];
                details.extend(thread.as_deref().map(|name| ("thread", Value::Text(name))));
                let details: Vec<_> = details.into_iter().map(|(name, value)| (name, Detail::Value(value))).collect();
                let parent = self.trace.process(process);
                let track = self.trace.lane(&mut lanes, parent, "lost events", start_ns, end_ns);
                self.trace.draw(&Slice {
                    end_ns,
                    shape: Shape::Closed,
                    ..instant(track, &gap_name(gap), start_ns, &details)
                });
            }

            let mut lanes = Lanes::default();
            for (at_ns, name, details) in marks(process).filter(|(at_ns, ..)| shown.contains(at_ns)) {
                let parent = self.trace.process(process);
                let track = self.trace.lane(&mut lanes, parent, "recorder", at_ns, at_ns);
                self.trace.draw(&instant(track, name, at_ns, &details));
            }
        }
    }
}
