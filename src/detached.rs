//! Spans that can end on any thread.
//!
//! While one is open, a copy of its begin lies in a slot of the process. Its end repeats that copy,
//! so the span decodes even when the ring that began it has wrapped.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use steptrace_format::layout::SpanRef;
use steptrace_format::slot::{self, Saved};
use steptrace_format::writer::Need;

use crate::collector::Audience;
use crate::emit::{self, AMENDMENT_WORDS};
use crate::gate::{COMPILED_IN, Route};
use crate::site::Site;
use crate::thread::{self, FILE, LANES, Lane, State};
use crate::value::{Arg, Args, encode_to_fit};
use crate::{clock, lifecycle, sys};

/// A span that ends when this guard drops, on whichever thread that is.
///
/// The default is a guard of no span, as the macros return when recording is off.
#[must_use = "the span ends when this guard drops; bind it to a name such as `_span`"]
#[derive(Default)]
pub struct DetachedSpan(Option<Open>);

struct Open {
    lanes: [Option<Held>; LANES],
    audience: Option<Audience>,
    generation: u32,
    /// It began during a panic.
    is_cleanup: bool,
}

struct Held {
    span: SpanRef,
    slot: Option<u16>,
    /// The number of its latest amendment. Tells the decoder how many to wait for, since any ring can hold them.
    amendments: AtomicU32,
}

/// Begins a detached span.
#[inline(always)]
pub fn begin_detached(site: &Site, route: Route, args: impl Args) -> DetachedSpan {
    emit::begin(site, route, args).detach()
}

/// Detaches a span that has just begun in the file's ring alone, into the thread's usual slot.
#[inline(always)]
fn try_detach(lane: &mut Lane, token: u64) -> Option<Held> {
    let (index, position) = (lane.slot_hint, lane.position(token));
    let writer = lane.hot_writer()?;
    let recording = writer.host().recording();
    writer.try_detach_latest(position, recording.slot(index))?;
    Some(Held::new(writer.span_ref(position, SpanRef::DETACHED), Some(index)))
}

#[inline]
fn detach(state: &mut State, lane: usize, token: u64) -> Option<Held> {
    let hint = state.lanes[lane].slot_hint;
    let (writer, position) = state.lanes[lane].resolve(token)?;
    let (recording, mut slot) = (thread::recording(lane)?, None);
    writer.detach(position, |saved| slot = recording.claim_slot(hint, saved));
    let span = writer.span_ref(position, SpanRef::DETACHED);
    state.lanes[lane].slot_hint = slot.unwrap_or(hint);
    Some(Held::new(span, slot))
}

impl Held {
    #[inline(always)]
    fn new(span: SpanRef, slot: Option<usize>) -> Self {
        Self { span, slot: slot.map(|index| index as u16), amendments: AtomicU32::new(0) }
    }

    /// Has `write` record an amendment under a number that no other has.
    fn amend(&self, write: impl FnOnce(u32) -> Option<()>) {
        let earlier = self.amendments.fetch_update(Relaxed, Relaxed, |count| Some(count.saturating_add(1)));
        let earlier = earlier.unwrap_or(u32::MAX);
        let number = earlier.saturating_add(1);
        if write(number).is_none() {
            // If a later number is taken, this one stays unused, and the decoder passes the span on last.
            let _ = self.amendments.compare_exchange(number, earlier, Relaxed, Relaxed);
        }
    }

    #[inline(always)]
    fn try_end(&self, lane: &mut Lane) -> Option<()> {
        let (writer, index) = (lane.hot_writer_for_ends()?, self.slot?.into());
        let recording = writer.host().recording();
        clock::fence();
        writer.try_late_end(recording.slot(index), self.amendments.load(Relaxed), clock::counter_now())?;
        recording.release_slot(index);
        Some(())
    }

    #[inline]
    fn end(&self, lane: usize, state: Option<&mut State>, ticks: u64) {
        let Some(recording) = thread::recording(lane) else { return };
        let mut saved = Saved::default();
        let begin = match self.slot {
            Some(index) => {
                saved.load(recording.slot(index.into()));
                saved.words()
            }
            None => &self.span.words(),
        };
        let writer = state.and_then(|state| state.attached_writer(lane));
        match (writer.and_then(|writer| writer.late_end(begin, self.amendments.load(Relaxed), ticks)), self.slot) {
            (Some(()), Some(index)) => recording.release_slot(index.into()),
            (None, Some(index)) => slot::end_in_place(recording.slot(index.into()), sys::monotonic_ns()),
            (_, None) => {}
        }
    }
}

impl Open {
    /// The lanes that hold the span. In a forked child there are none.
    #[inline]
    fn held(&self) -> impl Iterator<Item = (usize, &Held)> {
        let inherited = self.generation != lifecycle::generation();
        self.lanes
            .iter()
            .enumerate()
            .filter_map(move |(lane, held)| Some((lane, held.as_ref().filter(|_| !inherited)?)))
    }

    /// The clock is fenced, since what the span waited for may have come from another thread.
    #[inline(never)]
    fn end(&self) {
        if let Self { lanes: [Some(held), None], audience: None, generation, .. } = self
            && !std::thread::panicking()
            && *generation == lifecycle::generation()
            && thread::with_state(|state| held.try_end(&mut state.lanes[FILE])).flatten().is_some()
        {
            return;
        }
        self.end_anyhow();
    }

    #[cold]
    #[inline(never)]
    fn end_anyhow(&self) {
        if std::thread::panicking() {
            self.amend(&[emit::panic_mark(self.is_cleanup)], Need::Closing);
        }
        let ended = thread::with_state(|state| {
            let ticks = clock::now_fenced();
            self.held().for_each(|(lane, held)| held.end(lane, Some(state), ticks));
        });
        if ended.is_none() {
            self.held().for_each(|(lane, held)| held.end(lane, None, 0));
        }
        self.audience.iter().for_each(Audience::end);
    }

    fn amend(&self, args: &[Arg<'_>], need: Need) {
        thread::with_state(|state| {
            let mut buffer = [0; AMENDMENT_WORDS];
            let attributes = encode_to_fit(args, &mut buffer);
            for (lane, held) in self.held() {
                held.amend(|number| {
                    let writer = state.attached_writer(lane)?;
                    writer.host().recording().keep_names(0, attributes)?;
                    writer.amend(held.span, number, attributes, need)
                });
            }
        });
        self.audience.iter().for_each(|audience| audience.amend(args));
    }
}

impl DetachedSpan {
    #[inline(never)]
    pub(crate) fn from_token(token: u64) -> Self {
        match thread::with_state(|state| try_detach(&mut state.lanes[FILE], token)).flatten() {
            Some(held) => Self(Some(Open {
                lanes: [Some(held), None],
                audience: None,
                generation: lifecycle::generation(),
                is_cleanup: false,
            })),
            None => Self::from_any_token(token),
        }
    }

    #[cold]
    #[inline(never)]
    fn from_any_token(token: u64) -> Self {
        Self(thread::with_state(|state| {
            let span = emit::take_span(state, token);
            let lanes = std::array::from_fn(|lane| detach(state, lane, span.tokens[lane]));
            Open {
                lanes,
                audience: span.audience,
                generation: lifecycle::generation(),
                is_cleanup: emit::is_cleanup(token),
            }
        }))
    }

    /// Whether the span is being recorded, for skipping the preparation of its fields.
    #[inline(always)]
    pub fn is_recording(&self) -> bool {
        COMPILED_IN && self.0.is_some()
    }

    #[inline]
    pub(crate) fn amend(&self, args: impl Args) {
        args.with_slice(|args| self.0.iter().for_each(|open| open.amend(args, Need::Ordinary)));
    }

    fn amend_in_line(&self, args: impl Args) {
        self.amend(args);
    }
}

impl Drop for DetachedSpan {
    #[inline(always)]
    fn drop(&mut self) {
        if COMPILED_IN && let Some(open) = &self.0 {
            open.end();
        }
    }
}

impl fmt::Debug for DetachedSpan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("DetachedSpan").field("is_recording", &self.is_recording()).finish()
    }
}

crate::span::span_methods!(DetachedSpan);
