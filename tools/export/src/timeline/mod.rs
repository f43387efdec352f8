//! From events to what timeline viewers know: tracks, slices, counters and arrows.
//!
//! A *track* is a row in the viewer, and a *slice* is a bar on one. Spans that nest go on their thread's track, and
//! the others on *lanes*, tracks on which nothing overlaps. Each event streams to an [`Encoder`], which knows the file
//! format. Most spans are *plain*: they nest, and have only a step, an op type and fields. Those take a shorter way.

mod arrows;
mod critical_path;
mod encoder;
mod first_pass;
mod lanes;
mod marks;
mod ties;
mod tracks;
mod writer;

use std::io::Write;
use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use steptrace_analysis::Note;
use steptrace_decode::index::{Links, TransferLink, Unjoined};
use steptrace_decode::{
    Batch, BatchSink, Context, Event, EventKind, Flags, Point, Process, Run, Selection, Span, Status, Stretch, Value,
};

use self::arrows::{ArrowIds, LINK_KEYS, LinkEnds, transfer_arrow};
pub(super) use self::encoder::{Arrows, Encoder, Shape, Slice};
use self::first_pass::first_pass;
pub(super) use self::tracks::{Track, TrackKind};
use self::writer::{ProcessTracks, TraceWriter};
use crate::details::{Detail, Details, Label, RARE};
use crate::{Exported, FLUSH_BYTES, Result};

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
    trace: TraceWriter<E>,
    tracks: ProcessTracks,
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
        let ProcessTracks { process: Some(process), threads, .. } = std::mem::take(&mut self.tracks) else { return };
        for thread in threads {
            thread.ties.release(&mut self.trace.out);
            self.past_threads.entry(process).or_default().push((thread.serial, thread.track, thread.name));
        }
    }

    fn flush(&mut self) {
        for bytes in [self.trace.encoder.definitions(), &mut self.trace.out] {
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
        let Self { tracks, trace, .. } = self;
        let thread = tracks.thread(trace, event);
        slice.track = thread.track;
        trace.draw_follows(thread.track, &mut slice);
        if thread.is_free_of_ties(event) {
            return trace.draw(&slice);
        }
        let (mut begin, mut end) = (Vec::with_capacity(256), Vec::with_capacity(32));
        trace.encoder.begin(&mut begin, &slice);
        trace.encoder.end(&mut end, &slice);
        let placement = thread.placement(event);
        thread.ties.place(&mut trace.out, &placement, &begin, &end, slice.end_ns);
    }

    fn span(&mut self, span: &Span<'_>) {
        let (name, ids) = (step_name(span), self.arrow_ids(span));
        let is_endless = span.status() == Status::Open
            && (E::IS_EXACT || !span.nests() || self.tracks.thread(&mut self.trace, span).can_be_endless_in_json());
        let shape = if is_endless { Shape::Open } else { Shape::Closed };
        let slice = Slice {
            track: self.tracks.track,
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
        let (Self { tracks, trace, .. }, name) = (self, Label::name_of(point));
        let track = tracks.counters.get(name.text).copied().unwrap_or_else(|| {
            let track = trace.numbering.other(tracks.track);
            trace.encoder.track(track, TrackKind::Counter(tracks.track), name.text);
            *tracks.counters.entry(name.text.to_owned()).or_insert(track)
        });
        let is_written =
            trace.encoder.counter(&mut trace.out, track, name, point.time_ns().min(i64::MAX as u64), value);
        if is_written {
            trace.encoder.describe_sample(&mut trace.out, point);
        }
        is_written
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
            ..marks::instant(self.tracks.track, "", at_ns, &[])
        };
        if point.has_given_times() {
            slice.track = self.tracks.thread(&mut self.trace, point).track;
            self.trace.draw(&slice);
        } else {
            self.draw_nested(point, slice);
        }
    }

    /// Writes plain spans from `at` on, and returns the index of the first event that is not written.
    fn plain_spans(&mut self, batch: &Batch<'_>, mut at: usize, end: usize) -> usize {
        const NOT_PLAIN: Flags = Flags::HAS_FIELDS.union(Flags::HAS_OPTIONS).complement();
        let Self { tracks, trace, .. } = self;
        let thread = tracks.thread(trace, &batch.event(at));
        while at < end && trace.out.len() < FLUSH_BYTES {
            let (event, length) = (batch.event(at), trace.out.len());
            let is_written = matches!(event.kind(), EventKind::Region | EventKind::Activity)
                && !event.flags().intersects(NOT_PLAIN)
                && !event.keys().intersects(RARE.union(LINK_KEYS))
                && thread.is_free_of_ties(&event)
                && trace.encoder.plain(&mut trace.out, &event);
            if !is_written {
                trace.out.truncate(length);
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
                    let track = self.tracks.thread(&mut self.trace, &batch.event(events.start)).track;
                    self.trace.encoder.enter_stretch(track, step.map(|step| step.id));
                }
                events.start = self.plain_spans(batch, events.start, events.end);
            }
            if let Some(event) = events.next().map(|at| batch.event(at)) {
                event.as_span().inspect(|span| self.span(span));
                event.as_point().inspect(|point| self.point(point));
            }
            if self.trace.out.len() >= FLUSH_BYTES {
                self.flush();
            }
        }
    }
}

impl<E: Encoder> BatchSink for Timeline<'_, E> {
    fn batch(&mut self, batch: &Batch<'_>) {
        if self.tracks.process.is_none() {
            self.tracks = ProcessTracks::new(&mut self.trace, batch.process());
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

    let (trace, (tracks, past_threads)) =
        (TraceWriter::new(E::new(*shown.start().min(shown.end())), run), Default::default());
    let mut timeline = Timeline {
        run,
        selection,
        context,
        links,
        link_ends,
        shown,
        trace,
        tracks,
        past_threads,
        file,
        result: Ok(()),
    };
    let report = context.scan(run, selection, &mut timeline)?;
    std::mem::replace(&mut timeline.result, Ok(()))?;
    timeline.draw_marks(&report);
    if let Some(step) = E::SHOWS_CRITICAL_PATH.then(|| critical_path::find(run, selection, context)).flatten() {
        let process = timeline.trace.process(&run.processes()[step.longest_in.index]);
        critical_path::draw(&mut timeline.trace, process, &step);
    }
    context.check()?;
    timeline.trace.encoder.end_file(&mut timeline.trace.out);
    timeline.flush();
    timeline.result.map(|()| Exported { report, notes })
}
