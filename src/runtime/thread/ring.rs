//! A thread's ring in one recording.
//!
//! There are two **destinations**: the process's recording in files, and one in anonymous memory for traced steps.

use steptrace_format::layout::{RingHeader, StepState, ThreadState};
use steptrace_format::writer::Need;

use crate::os::clock;
use crate::runtime::process::{self, PROCESS};
use crate::store::recording::{OwnedRing, Recording, RingWriter};

pub(crate) const IN_FILES: usize = 0;
pub(crate) const IN_MEMORY: usize = 1;
pub(crate) const DESTINATIONS: usize = 2;

/// Events to drop after a ring could not be created, before the next attempt.
const RETRY_AFTER: u32 = 1 << 16;
/// Keeps the tokens of earlier rings, and the 0 of an empty guard, clear of the current block.
const TOKEN_GAP: u64 = 2 * RingHeader::MAX_BLOCK_WORDS as u64;

/// A ring, under what can take the hot path to it. That path reads only the cycle counter, and writes no change of
/// context. With both in one enum, it has one thing to test.
enum Access {
    NoRing,
    /// The ring is not [ready](ThreadRing::is_ready).
    Slow(OwnedRing),
    /// The ring has yet to hear of the thread's identity or step.
    HotForOpenSpans(OwnedRing),
    Hot(OwnedRing),
}

impl Access {
    #[inline(always)]
    fn take(&mut self) -> Option<OwnedRing> {
        match std::mem::replace(self, Self::NoRing) {
            Self::NoRing => None,
            Self::Slow(ring) | Self::HotForOpenSpans(ring) | Self::Hot(ring) => Some(ring),
        }
    }
}

/// A guard holds a token for its span: the position that the writer gave. Tokens never
/// repeat on a thread, so one from an earlier ring, as before a fork, cannot end another span.
pub(crate) struct ThreadRing {
    ring: Access,
    /// Whether the clock is the cycle counter, and the recording's file has every name.
    is_ready: bool,
    /// The lowest token of the current ring.
    first_token: u64,
    retry_in: u32,
    /// The detached slot that this thread used last.
    pub(crate) slot_hint: usize,
}

#[inline]
pub(crate) fn recording(destination: usize) -> Option<&'static Recording> {
    if destination == IN_FILES { process::recording() } else { PROCESS.reset.memory_recording.get() }
}

impl ThreadRing {
    pub(super) const fn new() -> Self {
        Self { ring: Access::NoRing, is_ready: false, first_token: TOKEN_GAP, retry_in: 0, slot_hint: 0 }
    }

    /// The writer, whichever step it is in.
    #[inline(always)]
    pub(crate) fn writer(&mut self) -> Option<&mut RingWriter> {
        match &mut self.ring {
            Access::NoRing => None,
            Access::Slow(ring) | Access::HotForOpenSpans(ring) | Access::Hot(ring) => Some(ring.writer()),
        }
    }

    /// The writer, if a new event can take the hot path to it.
    #[inline(always)]
    pub(crate) fn hot_writer(&mut self) -> Option<&mut RingWriter> {
        if let Access::Hot(ring) = &mut self.ring { Some(ring.writer()) } else { None }
    }

    /// The writer, if the end of a span can take the hot path to it.
    #[inline(always)]
    pub(crate) fn hot_writer_for_ends(&mut self) -> Option<&mut RingWriter> {
        if let Access::HotForOpenSpans(ring) | Access::Hot(ring) = &mut self.ring { Some(ring.writer()) } else { None }
    }

    /// Whether only a change of the thread's identity or step keeps a new event off the hot path.
    #[inline(always)]
    pub(crate) fn lacks_only_context(&self) -> bool {
        matches!(self.ring, Access::HotForOpenSpans(_))
    }

    /// The writer, unless the token is stale. A hot path need not ask, since a stale token is in no current block.
    #[inline]
    pub(crate) fn writer_of(&mut self, token: u64) -> Option<&mut RingWriter> {
        if token >= self.first_token { self.writer() } else { None }
    }

    /// Notes a change of the thread's identity or step. The ring hears of it with the next event,
    /// so a worker that leaves a step and enters it again writes nothing.
    #[inline]
    pub(super) fn compare(&mut self, thread: &ThreadState, step: &StepState) {
        let Some(mut ring) = self.ring.take() else { return };
        self.ring = match ring.writer() {
            _ if !self.is_ready => Access::Slow(ring),
            writer if writer.step() == step && writer.thread() == thread => Access::Hot(ring),
            _ => Access::HotForOpenSpans(ring),
        };
    }

    /// Writes the thread's identity and step, where the ring has others.
    pub(super) fn sync(&mut self, thread: &ThreadState, step: &StepState) {
        if let Some(recording) = self.writer().map(|writer| writer.host().recording()) {
            self.is_ready = clock::uses_counter() && recording.has_all_names();
            recording.keep_context_names(thread, step);
        }
        if let Some(writer) = self.writer() {
            if writer.thread() != thread {
                writer.set_thread(*thread, Need::Ordinary);
            }
            if writer.step() != step {
                writer.set_step(*step);
            }
        }
        self.compare(thread, step);
    }

    pub(super) fn attach(&mut self, recording: &'static Recording, thread: ThreadState) {
        recording.keep_context_names(&thread, &StepState::NONE);
        let ring = recording.adopt_ring().or_else(|| {
            let (waiting, retry_in) = (self.retry_in > 0, self.retry_in.checked_sub(1).unwrap_or(RETRY_AFTER));
            self.retry_in = retry_in;
            if waiting { None } else { recording.create_ring(thread) }
        });
        self.ring = ring.map_or(Access::NoRing, Access::Slow);
        let first_token = self.first_token;
        if let Some(writer) = self.writer() {
            writer.skip_to(first_token);
            self.first_token = writer.position();
            self.slot_hint = thread.serial as usize % 8;
            self.retry_in = 0;
        }
    }

    /// Takes the ring away, and makes its tokens stale.
    pub(super) fn take_ring(&mut self) -> Option<OwnedRing> {
        if let Some(position) = self.writer().map(|writer| writer.position()) {
            self.first_token = position + TOKEN_GAP;
        }
        self.retry_in = 0;
        self.ring.take()
    }
}
