//! From events to what timeline viewers know: tracks, slices, counters and arrows.
//!
//! The run is decoded twice: once for a [`Survey`], and once to stream each event to an [`Encoder`].

mod critical_path;
mod flows;
mod lanes;
mod marks;
mod survey;
mod ties;
mod tracks;

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use steptrace_decode::{
    Category, Event, EventKind, Point, Report, Run, Selection, Sink, Span, Status, ThreadReport, Value,
};

use self::flows::Space;
use self::survey::Survey;
use self::ties::{Placement, Ties};
use self::tracks::{Lanes, Numbering};
pub(super) use self::tracks::{Track, TrackKind};
use super::details::{Detail, Details, FLOWS, Label};
use crate::analysis::explain::StepExplanation;
use crate::input;
use crate::output::{note, units};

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
    /// Whether viewers keep the file's order among events of one time, and bind arrows to slices, not to times.
    const IS_EXACT: bool;
    const SHOWS_CRITICAL_PATH: bool = false;
    const FOOTER: &'static [u8];

    fn new(first_ns: u64, last_ns: u64) -> Self;
    /// What must be in the file before anything that has been encoded since it was last emptied.
    fn definitions(&mut self) -> &mut Vec<u8>;
    fn track(&mut self, track: Track, kind: TrackKind, name: &str);
    fn begin(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>);
    fn end(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>);
    /// Returns false if the format cannot hold the value.
    fn counter(&mut self, out: &mut Vec<u8>, track: Track, name: Label<'_>, at_ns: u64, value: Value<'_>) -> bool;
}

/// The encoder and what it has made.
struct Pen<E> {
    encoder: E,
    out: Vec<u8>,
    numbering: Numbering,
}

impl<E: Encoder> Pen<E> {
    #[inline(never)]
    fn draw(&mut self, slice: &Slice<'_>) {
        self.encoder.begin(&mut self.out, slice);
        self.encoder.end(&mut self.out, slice);
    }

    fn lane(&mut self, lanes: &mut Lanes, parent: Track, name: &str, start_ns: u64, free_ns: u64) -> Track {
        lanes.take(start_ns, free_ns.max(start_ns.saturating_add(1)), |count| {
            let track = self.numbering.other(parent);
            let name = if count == 0 { name.to_owned() } else { format!("{name} #{}", count + 1) };
            self.encoder.track(track, TrackKind::Lane(parent), &name);
            track
        })
    }
}

struct Thread {
    track: Track,
    name: String,
    ties: Ties,
    lanes: [Lanes; 3],
}

/// The tracks of the process that is being written.
struct Scene {
    index: usize,
    track: Track,
    /// Its real pid, which its track may not have.
    pid: u64,
    has_wrapped: bool,
    known: Vec<ThreadReport>,
    threads: FxHashMap<u32, Thread>,
    streams: FxHashMap<String, Lanes>,
    counters: FxHashMap<String, Track>,
}

struct Timeline<'a, E> {
    run: &'a Run,
    is_filtered: bool,
    survey: Survey,
    critical_path: Option<StepExplanation>,
    pen: Pen<E>,
    scene: Scene,
    /// How many of the report's processes have been opened.
    opened: usize,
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
        if event.process().index() != self.scene.index {
            self.open_processes_through(event.process().index());
        }
        if self.pen.out.len() >= FLUSH_BYTES {
            self.flush();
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
        let (mut ids, flows, process) = (ArrowIds::default(), &mut self.survey.flows, self.scene.index as u32);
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
    #[inline(always)]
    fn draw_nested(&mut self, event: &Event<'_>, mut slice: Slice<'_>, placement: &Placement) {
        let thread = self.scene.thread(&mut self.pen, event.thread_serial());
        slice.track = thread.track;
        if thread.ties.is_free(placement) {
            self.pen.encoder.begin(&mut self.pen.out, &slice);
            self.pen.encoder.end(&mut self.pen.out, &slice);
        } else {
            draw_tied(&mut self.pen, &mut thread.ties, slice, placement);
        }
    }

    #[inline(always)]
    fn placement(&self, event: &Event<'_>, span: Option<&Span<'_>>, start_ns: u64) -> Placement {
        let may_be_tied = match event.parent_start_ns() {
            Some(parent_ns) => parent_ns == start_ns,
            None => self.scene.has_wrapped && span.is_some() && event.process().lost_events_during(start_ns, start_ns),
        };
        Placement { id: span.map(Span::id), parent: event.parent(), start_ns, may_be_tied }
    }

    #[inline(never)]
    fn unusual_span(&mut self, span: &Span<'_>, plain: Slice<'_>) {
        let (name, scheduled_before) = (step_name(span), span.scheduled_ns().is_some_and(|ns| ns <= span.start_ns()));
        let ids = self.arrow_ids(span, scheduled_before);
        // JSON readers put a slice with no end inside those that start with it, so that one gets an end.
        let mut is_untied = || {
            span.parent_start_ns() != Some(span.start_ns())
                && self.scene.thread(&mut self.pen, span.thread_serial()).ties.is_empty()
        };
        let is_endless = span.status() == Status::Open && (E::IS_EXACT || !span.nests() || is_untied());
        let shape = if is_endless { Shape::Open } else { Shape::Closed };
        let name = name.as_deref().map_or(plain.name, Label::from);
        let mut slice = Slice { name, shape, arrows: ids.arrows(), ..plain };
        if !span.nests() || span.kind() == EventKind::DeviceWork {
            return self.draw_on_lane(span, slice);
        }
        // An arrow that arrives at the end would bind to whatever is innermost then.
        let late = if E::IS_EXACT && shape == Shape::Closed { &[] } else { std::mem::take(&mut slice.arrows.to_end) };
        if !late.is_empty() {
            let track = self.scene.thread(&mut self.pen, span.thread_serial()).track;
            let arrows = Arrows { to_start: late, ..Arrows::default() };
            self.pen.draw(&Slice { arrows, ..marks::instant(track, "follows", slice.end_ns, &[]) });
        }
        self.draw_nested(span, slice, &self.placement(span, Some(span), span.start_ns()));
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

#[inline(never)]
fn draw_tied<E: Encoder>(pen: &mut Pen<E>, ties: &mut Ties, slice: Slice<'_>, placement: &Placement) {
    let (mut begin, mut end) = (Vec::with_capacity(256), Vec::with_capacity(32));
    pen.encoder.begin(&mut begin, &slice);
    pen.encoder.end(&mut end, &slice);
    ties.place(&mut pen.out, placement, &begin, &end, slice.end_ns);
}

impl<E: Encoder> Sink for Timeline<'_, E> {
    fn span(&mut self, span: &Span<'_>) {
        self.prepare(span);
        let slice = Slice {
            track: self.scene.track,
            name: span.indexed_name().into(),
            category: Some(span.category()),
            start_ns: span.start_ns(),
            end_ns: span.end_ns(),
            shape: Shape::Closed,
            details: Details::of_span(span),
            arrows: Arrows::default(),
        };
        let is_plain = matches!(span.kind(), EventKind::Region | EventKind::Activity | EventKind::Annotation);
        if is_plain && span.nests() && span.status() == Status::Complete && slice.details.keys & FLOWS == 0 {
            self.draw_nested(span, slice, &self.placement(span, Some(span), span.start_ns()));
        } else {
            self.unusual_span(span, slice);
        }
    }

    fn point(&mut self, point: &Point<'_>) {
        self.prepare(point);
        let value = if point.kind() == EventKind::Counter { point.value() } else { None };
        if value.is_some_and(|value| self.counter(point, value)) {
            return;
        }
        let (details, at_ns) = (Details::of_event(point), point.time_ns().min(i64::MAX as u64));
        let mut ids = if details.keys & FLOWS == 0 { ArrowIds::default() } else { self.arrow_ids(point, true) };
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
            slice.track = self.scene.thread(&mut self.pen, point.thread_serial()).track;
            self.pen.draw(&slice);
        } else {
            self.draw_nested(point, slice, &self.placement(point, None, at_ns));
        }
    }
}

/// Writes the selected events in `E`'s format.
pub(super) fn write<E: Encoder>(run: &Run, selection: &Selection, file: &mut dyn Write) -> io::Result<Report> {
    let critical_path = if E::SHOWS_CRITICAL_PATH { critical_path::find(run, selection) } else { None };
    let mut survey = Survey::of(run, selection);
    let is_filtered = *selection != Selection::default();
    if !is_filtered {
        survey.include_marks(run);
    }
    let encoder = E::new(survey.first_ns.min(survey.last_ns), survey.last_ns);
    let pen = Pen { encoder, out: Vec::new(), numbering: Numbering::new(run) };
    let scene = Scene::new(usize::MAX, Track { id: 0, pid: 0, tid: 0 }, false);
    let mut timeline =
        Timeline { run, is_filtered, survey, critical_path, pen, scene, opened: 0, file, written: Ok(()) };
    let report = input::decode(run, selection, &mut timeline);
    timeline.open_processes_through(usize::MAX);
    timeline.pen.out.extend_from_slice(E::FOOTER);
    timeline.flush();
    timeline.written?;

    let Survey { links, flows, .. } = timeline.survey;
    links.mention_unjoined();
    let backwards = links.iter().filter(|link| link.is_backwards()).count() as u64;
    if backwards > 0 {
        let count = units::count(backwards);
        note(format_args!(
            "{count} transfers have no arrow, as the clocks say that they arrived before they were sent"
        ));
    }
    if flows.ambiguous() > 0 {
        let count = units::count(flows.ambiguous());
        note(format_args!("{count} correlation ids belong to several launches, and have no arrow"));
    }
    Ok(report)
}
