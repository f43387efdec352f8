//! From events to what timeline viewers know: tracks, slices, counters and arrows.
//!
//! A *track* is a row in the viewer, and a *slice* is a bar on one. Spans that nest go on their thread's track, and
//! the others on *lanes*, tracks on which nothing overlaps. Each event streams to an [`Encoder`], which knows the file
//! format. Most spans are *plain*: they nest, and have only a step, an op type and fields. Those take a shorter way.

mod arrows;
mod critical_path;
mod first_pass;
mod lanes;
mod marks;
mod scene;
mod ties;
mod tracks;

use std::io::Write;
use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use steptrace_analysis::Note;
use steptrace_decode::index::{Links, TransferLink, Unjoined};
use steptrace_decode::{
    Batch, BatchSink, Category, Context, Event, EventKind, Flags, Point, Process, Run, Selection, Span, Status,
    Stretch, Value,
};

use self::arrows::{ArrowIds, LINK_KEYS, LinkEnds, transfer_arrow};
use self::first_pass::first_pass;
use self::scene::{Pen, Scene};
pub(super) use self::tracks::{Track, TrackKind};
use crate::details::{Detail, Details, Label, RARE};
use crate::{Exported, FLUSH_BYTES, Result};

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

/// A file format. The numbers of fields' names mean something else after each process's track.
pub(super) trait Encoder {
    /// Whether times are absolute, viewers keep the file's order within one time, and arrows bind to slices.
    const IS_EXACT: bool;
    const SHOWS_CRITICAL_PATH: bool = false;
    /// Over a longer time than this, readers round the times.
    const EXACT_FOR_NS: u64 = u64::MAX;
    const FOOTER: &'static [u8];

    fn new(first_ns: u64) -> Self;
    /// What must be in the file before anything that has been encoded since it was last emptied.
    fn definitions(&mut self) -> &mut Vec<u8>;
    fn track(&mut self, track: Track, kind: TrackKind, name: &str);
    /// Sets the track and the step of the plain spans that follow.
    fn enter_stretch(&mut self, track: Track, step: Option<u64>);
    /// Does what `begin` and `end` do, for a plain span. Returns false if it cannot, and may then have written a part.
    fn plain(&mut self, out: &mut Vec<u8>, span: &Event<'_>) -> bool;
    fn begin(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>);
    fn end(&mut self, out: &mut Vec<u8>, slice: &Slice<'_>);
    /// Returns false if the format cannot hold the value.
    fn counter(&mut self, out: &mut Vec<u8>, track: Track, name: Label<'_>, at_ns: u64, value: Value<'_>) -> bool;
}

struct Timeline<'a, E> {
    run: &'a Run,
    selection: &'a Selection,
    context: &'a Context,
    /// `None` in a run without sends.
    links: Option<&'a Links>,
    /// `None` until the first pass has been needed.
    link_ends: Option<LinkEnds>,
    /// The time in which gaps and marks are shown.
    shown: RangeInclusive<u64>,
    pen: Pen<E>,
    scene: Scene,
    /// By process, the serial, track and name of each thread that has been written.
    past_threads: FxHashMap<usize, Vec<(u32, Track, Rc<str>)>>,
    file: &'a mut dyn Write,
    result: Result<()>,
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
    fn release_threads(&mut self) {
        let Scene { process: Some(process), threads, .. } = std::mem::take(&mut self.scene) else { return };
        for thread in threads {
            thread.ties.release(&mut self.pen.out);
            self.past_threads.entry(process).or_default().push((thread.serial, thread.track, thread.name));
        }
    }

    fn flush(&mut self) {
        for bytes in [self.pen.encoder.definitions(), &mut self.pen.out] {
            if self.result.is_ok() {
                self.result = self.file.write_all(bytes).map_err(Into::into);
            }
            bytes.clear();
        }
    }

    fn transfer_link(&self, event: &Event<'_>) -> Option<TransferLink> {
        self.links.filter(|_| event.kind() == EventKind::Transfer || event.kind().is_send())?.transfer_of(event)
    }

    /// The arrows from and to an event, but for the one that ends at a receive.
    fn arrow_ids(&mut self, event: &Event<'_>) -> ArrowIds {
        let mut ids = ArrowIds::default();
        if event.keys().intersects(LINK_KEYS) {
            // If this is cancelled, so is the scan that it is in.
            let count = || first_pass(self.run, self.selection, self.context).map(|(ends, _)| ends).unwrap_or_default();
            ids = self.link_ends.get_or_insert_with(count).arrows_at(self.run, event);
        }
        if event.kind().is_send() {
            ids.out.extend(self.transfer_link(event).as_ref().and_then(transfer_arrow));
        }
        ids
    }

    /// Draws a slice on its thread's own track.
    fn draw_nested(&mut self, event: &Event<'_>, mut slice: Slice<'_>) {
        let Self { scene, pen, .. } = self;
        let thread = scene.thread(pen, event);
        slice.track = thread.track;
        pen.draw_follows(thread.track, &mut slice);
        if thread.is_free_of_ties(event) {
            return pen.draw(&slice);
        }
        let (mut begin, mut end) = (Vec::with_capacity(256), Vec::with_capacity(32));
        pen.encoder.begin(&mut begin, &slice);
        pen.encoder.end(&mut end, &slice);
        let placement = thread.placement(event);
        thread.ties.place(&mut pen.out, &placement, &begin, &end, slice.end_ns);
    }

    fn span(&mut self, span: &Span<'_>) {
        let (name, ids) = (step_name(span), self.arrow_ids(span));
        let is_endless = span.status() == Status::Open
            && (E::IS_EXACT || !span.nests() || self.scene.thread(&mut self.pen, span).can_be_endless_in_json());
        let shape = if is_endless { Shape::Open } else { Shape::Closed };
        let slice = Slice {
            track: self.scene.track,
            name: name.as_deref().map_or(Label::name_of(span), Label::from),
            category: Some(span.category()),
            start_ns: span.start_ns(),
            end_ns: span.end_ns(),
            shape,
            details: Details::of(**span),
            arrows: ids.arrows(),
        };
        if !span.nests() || span.kind() == EventKind::DeviceWork {
            return self.draw_on_lane(span, slice);
        }
        self.draw_nested(span, slice);
    }

    fn counter(&mut self, point: &Point<'_>, value: Value<'_>) -> bool {
        let (Self { scene, pen, .. }, name) = (self, Label::name_of(point));
        let track = scene.counters.get(name.text).copied().unwrap_or_else(|| {
            let track = pen.numbering.other(scene.track);
            pen.encoder.track(track, TrackKind::Counter(scene.track), name.text);
            *scene.counters.entry(name.text.to_owned()).or_insert(track)
        });
        pen.encoder.counter(&mut pen.out, track, name, point.time_ns().min(i64::MAX as u64), value)
    }

    fn point(&mut self, point: &Point<'_>) {
        let value = if point.kind() == EventKind::Counter { point.value() } else { None };
        if value.is_some_and(|value| self.counter(point, value)) {
            return;
        }
        let (ids, at_ns) = (self.arrow_ids(point), point.time_ns().min(i64::MAX as u64));
        let extra = value.map(|value| ("value", Detail::Value(value)));
        let mut slice = Slice {
            name: Label::name_of(point),
            category: Some(point.category()),
            details: Details { extra: extra.as_slice(), ..Details::of(**point) },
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

    /// Writes plain spans from `at` on, and returns the index of the first event that is not written.
    fn plain_spans(&mut self, batch: &Batch<'_>, mut at: usize, end: usize) -> usize {
        const NOT_PLAIN: Flags = Flags::HAS_FIELDS.union(Flags::HAS_OPTIONS).complement();
        let Self { scene, pen, .. } = self;
        let thread = scene.thread(pen, &batch.event(at));
        while at < end && pen.out.len() < FLUSH_BYTES {
            let (event, length) = (batch.event(at), pen.out.len());
            let is_written = matches!(event.kind(), EventKind::Region | EventKind::Activity)
                && !event.flags().intersects(NOT_PLAIN)
                && !event.keys().intersects(RARE.union(LINK_KEYS))
                && thread.is_free_of_ties(&event)
                && pen.encoder.plain(&mut pen.out, &event);
            if !is_written {
                pen.out.truncate(length);
                break;
            }
            at += 1;
        }
        at
    }

    fn stretch(&mut self, batch: &Batch<'_>, Stretch { mut events, step, .. }: Stretch<'_>) {
        let mut has_entered = false;
        while !events.is_empty() {
            // A thread gets its track only once it has something on it.
            if matches!(batch.kinds()[events.start], EventKind::Region | EventKind::Activity) {
                if !std::mem::replace(&mut has_entered, true) {
                    let track = self.scene.thread(&mut self.pen, &batch.event(events.start)).track;
                    self.pen.encoder.enter_stretch(track, step.map(|step| step.id));
                }
                events.start = self.plain_spans(batch, events.start, events.end);
            }
            if let Some(event) = events.next().map(|at| batch.event(at)) {
                event.as_span().inspect(|span| self.span(span));
                event.as_point().inspect(|point| self.point(point));
            }
            if self.pen.out.len() >= FLUSH_BYTES {
                self.flush();
            }
        }
    }
}

impl<E: Encoder> BatchSink for Timeline<'_, E> {
    fn batch(&mut self, batch: &Batch<'_>) {
        if self.scene.process.is_none() {
            self.scene = Scene::new(&mut self.pen, batch.process());
        }
        batch.stretches().for_each(|stretch| self.stretch(batch, stretch));
    }

    fn leave_process(&mut self, _: &Process) {
        self.release_threads();
    }

    fn has_enough(&self) -> bool {
        self.result.is_err()
    }
}

/// The transfers that get no arrow.
fn transfer_notes(links: &Links) -> Vec<Note> {
    let Unjoined { sends, receives, ambiguous, .. } = links.unjoined();
    let backwards = links.transfers().filter(TransferLink::is_backwards).count() as u64;
    let notes = [
        (ambiguous, Note::AmbiguousTransfers { count: ambiguous }),
        (sends + receives, Note::UnjoinedTransfers { sends, receives }),
        (backwards, Note::BackwardTransfers { count: backwards }),
    ];
    notes.into_iter().filter_map(|(count, note)| (count > 0).then_some(note)).collect()
}

/// Writes the selected events in `E`'s format.
pub(super) fn write<E: Encoder>(
    run: &Run,
    selection: &Selection,
    context: &Context,
    file: &mut dyn Write,
) -> Result<Exported> {
    let may_send = |process: &Process| process.may_have(EventKind::Sent) || process.may_have(EventKind::Sending);
    let links = run.processes().iter().any(may_send).then(|| context.links(run)).transpose()?;
    let needs_times = !E::IS_EXACT || *selection != Selection::default();
    let (link_ends, shown) = needs_times.then(|| first_pass(run, selection, context)).transpose()?.unzip();
    let shown = shown.unwrap_or(0..=i64::MAX as u64);
    let mut notes = links.map(transfer_notes).unwrap_or_default();
    notes.extend((shown.end().saturating_sub(*shown.start()) > E::EXACT_FOR_NS).then_some(Note::RoundedTimes));

    let (pen, (scene, past_threads)) = (Pen::new(E::new(*shown.start().min(shown.end())), run), Default::default());
    let mut timeline =
        Timeline { run, selection, context, links, link_ends, shown, pen, scene, past_threads, file, result: Ok(()) };
    let report = context.scan(run, selection, &mut timeline)?;
    std::mem::replace(&mut timeline.result, Ok(()))?;
    timeline.draw_marks(&report);
    if let Some(step) = E::SHOWS_CRITICAL_PATH.then(|| critical_path::find(run, selection)).flatten() {
        let process = timeline.pen.process(&run.processes()[step.longest_in.index]);
        critical_path::draw(&mut timeline.pen, process, &step);
    }
    context.check()?;
    timeline.pen.out.extend_from_slice(E::FOOTER);
    timeline.flush();
    timeline.result.map(|()| Exported { report, notes })
}
