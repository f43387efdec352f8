//! From events to what timeline viewers know: tracks, slices, counters and arrows.
//!
//! Each event streams to an [`Encoder`]. If that needs a [`Survey`], the run is decoded once more for it.

mod critical_path;
mod flows;
mod lanes;
mod marks;
mod scene;
mod survey;
mod ties;
mod tracks;

use std::io::{self, Write};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use steptrace_decode::{
    Category, Context, Event, EventKind, Point, Process, Run, Selection, Sink, Span, Status, Value,
};

use self::flows::Space;
use self::scene::{Pen, Scene};
use self::survey::Survey;
pub(super) use self::tracks::{Track, TrackKind};
use super::details::{Detail, Details, FLOWS, Label, OWN_CLOCK, RARE};
use crate::Exported;
use steptrace_analysis::Note;

/// At least the size of the file's own buffer, which is then bypassed.
const FLUSH_BYTES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Closed,
    /// A slice with no end.
    Open,
    Instant,
}

/// The ids of the arrows at one slice.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrows<'a> {
    pub(super) out: &'a [u64],
    /// Those whose source is known to come before the slice's start.
    pub(super) to_start: &'a [u64],
    pub(super) to_end: &'a [u64],
}

#[derive(Clone, Copy)]
pub(super) struct Slice<'a> {
    pub(super) track: Track,
    pub(super) name: Label<'a>,
    pub(super) category: Option<Category>,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) shape: Shape,
    pub(super) details: Details<'a>,
    pub(super) arrows: Arrows<'a>,
}

/// A file format. Name indexes mean something else after each process's track.
pub(super) trait Encoder {
    /// Whether times are absolute, viewers keep the file's order within one time, and arrows bind to slices.
    const IS_EXACT: bool;
    const SHOWS_CRITICAL_PATH: bool = false;
    const FOOTER: &'static [u8];

    fn new(first_ns: u64) -> Self;
    /// What must be in the file before anything that has been encoded since it was last emptied.
    fn definitions(&mut self) -> &mut Vec<u8>;
    fn track(&mut self, track: Track, kind: TrackKind, name: &str);
    /// Does what `begin` and `end` do, faster, for a span that has only a step, fields, and the `indexes`
    /// of its name and op type. Returns false if it cannot, and may then have written a part.
    fn plain(&mut self, out: &mut Vec<u8>, track: Track, span: &Span<'_>, indexes: (u32, u32)) -> bool;
    fn begin(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>);
    fn end(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>);
    /// Returns false if the format cannot hold the value.
    fn counter(&mut self, out: &mut Vec<u8>, track: Track, name: Label<'_>, at_ns: u64, value: Value<'_>) -> bool;
}

struct Timeline<'a, E> {
    run: &'a Run,
    selection: &'a Selection,
    survey: Survey,
    pen: Pen<E>,
    scene: Scene,
    /// By process, the serial, track and name of each thread that has been written.
    past_threads: FxHashMap<usize, Vec<(u32, Track, Rc<str>)>>,
    file: &'a mut dyn Write,
    written: io::Result<()>,
}

/// The owner of a slice's [`Arrows`].
#[derive(Default)]
struct ArrowIds {
    out: Vec<u64>,
    to_start: Vec<u64>,
    to_end: Vec<u64>,
}

impl ArrowIds {
    fn arrows(&self) -> Arrows<'_> {
        Arrows { out: &self.out, to_start: &self.to_start, to_end: &self.to_end }
    }
}

/// A step is told from the others by its name, as viewers show no details at a glance.
fn step_name(event: &Event<'_>) -> Option<String> {
    let step = event.step().filter(|_| event.kind() == EventKind::Step)?;
    Some(step.session.map_or_else(|| format!("step {}", step.id), |session| format!("{session} step {}", step.id)))
}

impl<E: Encoder> Timeline<'_, E> {
    #[inline(always)]
    fn prepare(&mut self, event: &Event<'_>) {
        if Some(event.process().index()) != self.scene.process {
            self.enter_process(event.process());
        }
        if self.pen.out.len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    #[cold]
    fn enter_process(&mut self, process: &Process) {
        self.leave_process();
        self.scene = Scene::new(&mut self.pen, process);
    }

    fn leave_process(&mut self) {
        let Scene { process: Some(process), threads, .. } = std::mem::take(&mut self.scene) else { return };
        for thread in threads {
            thread.ties.release(&mut self.pen.out);
            self.past_threads.entry(process).or_default().push((thread.serial, thread.track, thread.name));
        }
    }

    #[cold]
    fn flush(&mut self) {
        for bytes in [self.pen.encoder.definitions(), &mut self.pen.out] {
            if self.written.is_ok() {
                self.written = self.file.write_all(bytes);
            }
            bytes.clear();
        }
    }

    /// The arrows from and to an event, but for a transfer's.
    fn arrow_ids(&mut self, event: &Event<'_>, scheduled_before: bool) -> ArrowIds {
        if event.key_bits() & (FLOWS | OWN_CLOCK) == 0 {
            return ArrowIds::default();
        }
        if !self.survey.is_done {
            self.survey = Survey::of(self.run, self.selection);
        }
        let (mut ids, flows, process) = (ArrowIds::default(), &mut self.survey.flows, event.process().index() as u32);
        event.flows_out().for_each(|id| flows.arrows_from(Space::Flow { process }, id, &mut ids.out));
        for (index, id) in event.flows_in().enumerate() {
            let arrows = if index == 0 && scheduled_before { &mut ids.to_start } else { &mut ids.to_end };
            arrows.extend(flows.next_arrow_to(Space::Flow { process }, id));
        }
        let space = Space::Correlation { process };
        match (event.kind(), event.correlation()) {
            (EventKind::Launch, Some(id)) => flows.arrows_from(space, id, &mut ids.out),
            (EventKind::DeviceWork, Some(id)) => ids.to_end.extend(flows.next_arrow_to(space, id)),
            _ => {}
        }
        ids
    }

    /// Draws a slice on its thread's own track.
    fn draw_nested(&mut self, event: &Event<'_>, mut slice: Slice<'_>) {
        let Self { scene, pen, .. } = self;
        let thread = scene.thread(pen, event);
        let placement = thread.placement(event, slice.details.span, slice.start_ns);
        slice.track = thread.track;
        pen.draw_follows(thread.track, &mut slice);
        if thread.ties.is_free(&placement) {
            return pen.draw(&slice);
        }
        let (mut begin, mut end) = (Vec::with_capacity(256), Vec::with_capacity(32));
        pen.encoder.begin(&mut begin, &slice);
        pen.encoder.end(&mut end, &slice);
        thread.ties.place(&mut pen.out, &placement, &begin, &end, slice.end_ns);
    }

    #[inline(never)]
    fn any_span(&mut self, span: &Span<'_>) {
        let (name, scheduled_before) = (step_name(span), span.scheduled_ns().is_some_and(|ns| ns <= span.start_ns()));
        let ids = self.arrow_ids(span, scheduled_before);
        let is_endless = span.status() == Status::Open
            && (E::IS_EXACT || !span.nests() || self.scene.thread(&mut self.pen, span).can_be_endless_in_json());
        let shape = if is_endless { Shape::Open } else { Shape::Closed };
        let slice = Slice {
            track: self.scene.track,
            name: name.as_deref().map_or(span.indexed_name().into(), Label::from),
            category: Some(span.category()),
            start_ns: span.start_ns(),
            end_ns: span.end_ns(),
            shape,
            details: Details::of_span(span),
            arrows: ids.arrows(),
        };
        if !span.nests() || span.kind() == EventKind::DeviceWork {
            return self.draw_on_lane(span, slice);
        }
        self.draw_nested(span, slice);
    }

    fn counter(&mut self, point: &Point<'_>, value: Value<'_>) -> bool {
        let (Self { scene, pen, .. }, name) = (self, Label::from(point.indexed_name()));
        let track = scene.counters.get(name.text).copied().unwrap_or_else(|| {
            let track = pen.numbering.other(scene.track);
            pen.encoder.track(track, TrackKind::Counter(scene.track), name.text);
            *scene.counters.entry(name.text.to_owned()).or_insert(track)
        });
        pen.encoder.counter(&mut pen.out, track, name, point.time_ns().min(i64::MAX as u64), value)
    }
}

impl<E: Encoder> Sink for Timeline<'_, E> {
    #[inline(always)]
    fn try_span(&mut self, span: &Span<'_>) -> bool {
        let is_plain = matches!(span.kind(), EventKind::Region | EventKind::Activity)
            && span.nests()
            && span.status() == Status::Complete
            && span.key_bits() & (FLOWS | RARE) == 0;
        let (length, pen) = (self.pen.out.len(), &mut self.pen);
        if is_plain
            && length < FLUSH_BYTES
            && let (Some(indexes), Some(thread)) = (span.indexes(), self.scene.current_thread(span))
            && let placement = thread.placement(span, Some(span), span.start_ns())
            && thread.ties.is_free(&placement)
            && pen.encoder.plain(&mut pen.out, thread.track, span, indexes)
        {
            return true;
        }
        pen.out.truncate(length);
        false
    }

    #[inline(never)]
    fn span(&mut self, span: &Span<'_>) {
        self.prepare(span);
        if !self.try_span(span) {
            self.any_span(span);
        }
    }

    fn point(&mut self, point: &Point<'_>) {
        self.prepare(point);
        let value = if point.kind() == EventKind::Counter { point.value() } else { None };
        if value.is_some_and(|value| self.counter(point, value)) {
            return;
        }
        let (details, at_ns) = (Details::of_event(point), point.time_ns().min(i64::MAX as u64));
        let mut ids = self.arrow_ids(point, true);
        ids.to_start.append(&mut ids.to_end);
        if point.kind() == EventKind::Sent {
            ids.out.extend(self.survey.links.find(point).and_then(lanes::transfer_arrow));
        }
        let extra = value.map(|value| ("value", Detail::Value(value)));
        let mut slice = Slice {
            name: point.indexed_name().into(),
            category: Some(point.category()),
            details: Details { extra: extra.as_slice(), ..details },
            arrows: ids.arrows(),
            ..marks::instant(self.scene.track, "", at_ns, &[])
        };
        if point.has_given_times() {
            slice.track = self.scene.thread(&mut self.pen, point).track;
            self.pen.draw(&slice);
        } else {
            self.draw_nested(point, slice);
        }
    }
}

/// Writes the selected events in `E`'s format.
pub(super) fn write<E: Encoder>(
    run: &Run,
    selection: &Selection,
    context: &Context,
    file: &mut dyn Write,
) -> io::Result<Exported> {
    let is_needed = !E::IS_EXACT || *selection != Selection::default() || Survey::has_sends(run);
    let survey = if is_needed { Survey::of(run, selection) } else { Survey::default() };
    let pen = Pen::new(E::new(survey.first_ns.min(survey.last_ns)), run);
    let (scene, past_threads) = Default::default();
    let mut timeline = Timeline { run, selection, survey, pen, scene, past_threads, file, written: Ok(()) };
    let report = context.decode(run, selection, &mut timeline);
    timeline.draw_marks(&report);
    if let Some(step) = E::SHOWS_CRITICAL_PATH.then(|| critical_path::find(run, selection)).flatten() {
        let process = timeline.pen.process(&run.processes()[step.process]);
        critical_path::draw(&mut timeline.pen, process, run, &step);
    }
    timeline.pen.out.extend_from_slice(E::FOOTER);
    timeline.flush();
    timeline.written?;

    let Survey { links, flows, first_ns, last_ns, .. } = timeline.survey;
    let mut notes = links.notes();
    let (backwards, ambiguous) = (links.iter().filter(|link| link.is_backwards()).count() as u64, flows.ambiguous());
    notes.extend((backwards > 0).then_some(Note::BackwardTransfers { count: backwards }));
    notes.extend((ambiguous > 0).then_some(Note::AmbiguousLaunches { count: ambiguous }));
    notes.extend(
        (!E::IS_EXACT && last_ns.saturating_sub(first_ns) > crate::chrome::EXACT_NS).then_some(Note::RoundedTimes),
    );
    Ok(Exported { report, notes })
}
