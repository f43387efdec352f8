//! What has been written of a trace so far, and the tracks that it has declared.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use steptrace_decode::{Event, Flags, Process, Run};

use super::ties::{Placement, Ties};
use super::tracks::{Lanes, Numbering};
use super::{Arrows, Encoder, Slice, Track, TrackKind};
use crate::{process_name, thread_name};

/// The encoder and what it has made.
pub(super) struct TraceWriter<E> {
    pub(super) encoder: E,
    pub(super) out: Vec<u8>,
    pub(super) numbering: Numbering,
    processes: Vec<Option<Track>>,
}

impl<E: Encoder> TraceWriter<E> {
    pub(super) fn new(encoder: E, run: &Run) -> Self {
        Self { encoder, out: Vec::new(), numbering: Numbering::new(run), processes: vec![None; run.processes().len()] }
    }

    #[inline(never)]
    pub(super) fn draw(&mut self, slice: &Slice<'_>) {
        self.encoder.begin(&mut self.out, slice);
        self.encoder.end(&mut self.out, slice);
    }

    /// Moves the arrows that may have left after `slice` began to an instant at its end. Viewers would turn them round.
    pub(super) fn draw_follows(&mut self, track: Track, slice: &mut Slice<'_>) {
        let arrows = Arrows { to_start: std::mem::take(&mut slice.arrows.to_end), ..Arrows::default() };
        if !arrows.to_start.is_empty() {
            self.draw(&Slice { arrows, ..super::marks::instant(track, "follows", slice.end_ns, &[]) });
        }
    }

    pub(super) fn process(&mut self, process: &Process) -> Track {
        *self.processes[process.index()].get_or_insert_with(|| {
            let track = self.numbering.process(process.index());
            self.encoder.track(track, TrackKind::Process, &process_name(process));
            self.encoder.describe_process(process);
            track
        })
    }

    pub(super) fn lane(&mut self, lanes: &mut Lanes, parent: Track, name: &str, start_ns: u64, free_ns: u64) -> Track {
        lanes.take(start_ns, free_ns.max(start_ns.saturating_add(1)), |count| {
            let track = self.numbering.other(parent);
            let name = if count == 0 { name.to_owned() } else { format!("{name} #{}", count + 1) };
            self.encoder.track(track, TrackKind::Lane(parent), &name);
            track
        })
    }
}

pub(super) struct ThreadTracks {
    pub(super) serial: u32,
    pub(super) track: Track,
    pub(super) name: Rc<str>,
    pub(super) ties: Ties,
    /// For transfers, collectives and other spans.
    pub(super) lanes: Option<Box<[Lanes; 3]>>,
    has_wrapped: bool,
    /// The start of the first event that came.
    first_ns: Option<u64>,
    /// Whether its open spans are drawn with no end. Mixing the two ways would break their nesting.
    is_endless: Option<bool>,
}

impl ThreadTracks {
    /// Whether a span that contains the event and starts with it may still come.
    #[inline(always)]
    fn may_be_tied(&mut self, event: &Event<'_>) -> bool {
        // A span whose begin was overwritten knows no parent. It is older than all that survived.
        let is_recovered = self.has_wrapped
            && (event.start_ns() < *self.first_ns.get_or_insert(event.start_ns())
                || event.flags().contains(Flags::OPEN));
        event.parent_start_ns().map_or(is_recovered, |parent_ns| parent_ns == event.start_ns())
    }

    /// Whether the event can be written as it comes.
    #[inline(always)]
    pub(super) fn is_free_of_ties(&mut self, event: &Event<'_>) -> bool {
        !self.may_be_tied(event) && self.ties.are_all_before(event.start_ns())
    }

    pub(super) fn placement(&mut self, event: &Event<'_>) -> Placement {
        let (id, start_ns) = (event.as_span().map(|span| span.id()), event.start_ns());
        Placement { id, parent: event.parent(), start_ns, may_be_tied: self.may_be_tied(event) }
    }

    /// JSON readers put a slice with no end inside a child that starts with it, so such a one needs an end.
    pub(super) fn can_be_endless_in_json(&mut self) -> bool {
        *self.is_endless.get_or_insert(!self.ties.await_a_parent())
    }
}

/// The tracks of the process that is being written.
#[derive(Default)]
pub(super) struct ProcessTracks {
    pub(super) process: Option<usize>,
    pub(super) track: Track,
    has_wrapped: bool,
    pub(super) threads: Vec<ThreadTracks>,
    pub(super) streams: FxHashMap<String, Lanes>,
    pub(super) counters: FxHashMap<String, Track>,
    /// Any number of threads can have one long name.
    thread_names: FxHashSet<Rc<str>>,
    places: FxHashMap<u32, usize>,
    last_place: usize,
}

impl ProcessTracks {
    pub(super) fn new<E: Encoder>(trace: &mut TraceWriter<E>, process: &Process) -> Self {
        let has_wrapped = process.lost_events_during(0, u64::MAX);
        Self { process: Some(process.index()), track: trace.process(process), has_wrapped, ..Self::default() }
    }

    #[inline]
    pub(super) fn thread<E: Encoder>(&mut self, trace: &mut TraceWriter<E>, event: &Event<'_>) -> &mut ThreadTracks {
        if self.threads.get(self.last_place).is_none_or(|thread| thread.serial != event.thread_serial()) {
            self.change_thread(trace, event);
        }
        &mut self.threads[self.last_place]
    }

    #[cold]
    fn change_thread<E: Encoder>(&mut self, trace: &mut TraceWriter<E>, event: &Event<'_>) {
        let steptrace_decode::Thread { serial, os_id, name, .. } = event.thread();
        self.last_place = *self.places.entry(serial).or_insert_with(|| {
            let is_main = u64::from(os_id) == event.process().description().pid;
            let (track, name) = (trace.numbering.thread(self.track, os_id, is_main), thread_name(name, os_id));
            trace.encoder.track(track, TrackKind::Thread, &name);
            let name = self.thread_names.get(&*name).cloned().unwrap_or_else(|| name.into());
            self.thread_names.insert(Rc::clone(&name));
            let (has_wrapped, (ties, lanes, first_ns, is_endless)) = (self.has_wrapped, Default::default());
            self.threads.push(ThreadTracks { serial, track, name, ties, lanes, has_wrapped, first_ns, is_endless });
            self.threads.len() - 1
        });
    }
}
