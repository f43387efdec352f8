//! Spans that can end on any thread.
//!
//! While one is open, a copy of its begin lies in a slot of the process. Its end repeats that copy,
//! so the span decodes even when the ring that began it has wrapped.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use steptrace_format::layout::SpanRef;
use steptrace_format::slot::{self, Saved};
use steptrace_format::writer::Need;

use crate::os::{self, clock};
use crate::runtime::collector::Recipients;
use crate::runtime::emit::{self, AMENDMENT_WORDS};
use crate::runtime::thread::{self, DESTINATIONS, IN_FILES, State, ThreadRing};
use crate::store::value::{Arg, encode_to_fit};

pub(crate) struct Detached {
    rings: [Option<Held>; DESTINATIONS],
    recipients: Option<Recipients>,
    generation: u32,
    /// It began during a panic.
    is_cleanup: bool,
}

/// A detached span in one destination.
struct Held {
    span: SpanRef,
    slot: Option<u16>,
    /// The number of its latest amendment. Tells the decoder how many to wait for, since any ring can hold them.
    amendments: AtomicU32,
}

/// Detaches a span that has just begun in the file's ring alone, into the thread's usual slot.
#[inline(always)]
fn try_detach(ring: &mut ThreadRing, token: u64) -> Option<Held> {
    let index = ring.slot_hint;
    let writer = ring.hot_writer()?;
    let recording = writer.host().recording();
    writer.try_detach_latest(token, recording.whole_slot(index)?)?;
    Some(Held::new(writer.span_ref(token, SpanRef::DETACHED), Some(index)))
}

#[inline]
fn detach(state: &mut State, destination: usize, token: u64) -> Option<Held> {
    let hint = state.rings[destination].slot_hint;
    let writer = state.rings[destination].writer_of(token)?;
    let (recording, mut slot) = (thread::recording(destination)?, None);
    writer.detach(token, |saved| slot = recording.claim_slot(hint, saved));
    let span = writer.span_ref(token, SpanRef::DETACHED);
    state.rings[destination].slot_hint = slot.unwrap_or(hint);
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
    fn try_end(&self, ring: &mut ThreadRing) -> Option<()> {
        let writer = ring.hot_writer_for_ends()?;
        clock::fence();
        let (ticks, recording) = (clock::counter_now(), writer.host().recording());
        let slot = recording.whole_slot(self.slot?.into())?;
        writer.try_late_end(slot, self.amendments.load(Relaxed), ticks)?;
        recording.release_slot(slot);
        Some(())
    }

    #[inline]
    fn end(&self, destination: usize, state: Option<&mut State>, ticks: u64) {
        let Some(recording) = thread::recording(destination) else { return };
        let mut saved = Saved::default();
        let begin = match self.slot {
            Some(index) => {
                saved.load(recording.slot(index.into()));
                saved.words()
            }
            None => &self.span.words(),
        };
        let writer = state.and_then(|state| state.attached_writer(destination));
        match (writer.and_then(|writer| writer.late_end(begin, self.amendments.load(Relaxed), ticks)), self.slot) {
            (Some(()), Some(index)) => recording.release_slot(recording.slot(index.into())),
            (None, Some(index)) => slot::end_in_place(recording.slot(index.into()), os::monotonic_ns()),
            (_, None) => {}
        }
    }
}

impl Detached {
    /// The destinations that hold the span. In a forked child there are none.
    #[inline]
    fn held(&self) -> impl Iterator<Item = (usize, &Held)> {
        let inherited = self.generation != os::generation();
        self.rings
            .iter()
            .enumerate()
            .filter_map(move |(destination, held)| Some((destination, held.as_ref().filter(|_| !inherited)?)))
    }

    /// The clock is fenced, since what the span waited for may have come from another thread.
    #[inline(never)]
    pub(crate) fn end(&self) {
        if let Self { rings: [Some(held), None], recipients: None, generation, .. } = self
            && !std::thread::panicking()
            && *generation == os::generation()
            && thread::with_state(|state| held.try_end(&mut state.rings[IN_FILES])).flatten().is_some()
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
            self.held().for_each(|(destination, held)| held.end(destination, Some(state), ticks));
        });
        if ended.is_none() {
            self.held().for_each(|(destination, held)| held.end(destination, None, 0));
        }
        self.recipients.iter().for_each(Recipients::end);
    }

    pub(crate) fn amend(&self, args: &[Arg<'_>], need: Need) {
        thread::with_state(|state| {
            let mut buffer = [0; AMENDMENT_WORDS];
            let attributes = encode_to_fit(args, &mut buffer);
            for (destination, held) in self.held() {
                held.amend(|number| {
                    let writer = state.attached_writer(destination)?;
                    writer.host().recording().keep_names(0, attributes)?;
                    writer.amend(held.span, number, attributes, need)
                });
            }
        });
        self.recipients.iter().for_each(|recipients| recipients.amend(args));
    }

    /// Takes the span of a token off this thread.
    #[inline(never)]
    pub(crate) fn from_token(token: u64) -> Option<Self> {
        match thread::with_state(|state| try_detach(&mut state.rings[IN_FILES], token)).flatten() {
            Some(held) => Some(Self {
                rings: [Some(held), None],
                recipients: None,
                generation: os::generation(),
                is_cleanup: false,
            }),
            None => Self::from_any_token(token),
        }
    }

    #[cold]
    #[inline(never)]
    fn from_any_token(token: u64) -> Option<Self> {
        thread::with_state(|state| {
            let span = emit::take_span(state, token);
            let rings = std::array::from_fn(|destination| detach(state, destination, span.tokens[destination]));
            Self {
                rings,
                recipients: span.recipients,
                generation: os::generation(),
                is_cleanup: emit::is_cleanup(token),
            }
        })
    }
}
