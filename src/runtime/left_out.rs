//! Steps that are left out of the recording, by sampling or by a level of 0.
//!
//! Such a step writes nothing to a ring, and is no event. But while it is open it holds one of the
//! process's slots, so that a reader knows where the process hangs or died. The last one that a
//! panic ended keeps its slot, until another of its session ends well.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use steptrace_format::layout::{Origin, SpanRef, StepState};
use steptrace_format::record::{Head, kind};
use steptrace_format::slot::{self, Saved};
use steptrace_format::{Category, EventKind, handoff};

use crate::os;
use crate::runtime::gate::Gate;
use crate::runtime::process::{self, PROCESS};
use crate::runtime::thread::{self, IN_FILES};
use crate::store::recording::Recording;
use crate::store::site::Site;

/// Lets a reader that does not know [`SpanRef::LEFT_OUT`] show the slot as an open step.
static SITE: Site = Site::new(EventKind::Step, Category::Step, 1, &["step"], &[], &[], None);

/// An open step that is left out. Dropping this ends it.
#[derive(Debug)]
pub(crate) struct LeftOut {
    slot: u16,
    /// It began during a panic, which is thus not what ends it.
    is_cleanup: bool,
    /// An exception of another language is what ends it.
    is_marked_panicked: AtomicBool,
    session: u32,
    generation: u32,
}

impl LeftOut {
    /// `None` if the step would not have been recorded anyway.
    #[inline(never)]
    pub(crate) fn begin(step: StepState) -> Option<Self> {
        // A refused fork can get another recording before the step ends, in which this slot would be another's.
        let recording =
            process::recording().filter(|it| !it.is_refused() && Gate::load(Category::Step).is_recorded())?;
        let slot = thread::with_state(|state| {
            let origin = Origin {
                span: SpanRef { ring: u32::MAX, flags: SpanRef::LEFT_OUT, position: step.serial },
                anchor_ticks: 0,
                anchor_ns: os::monotonic_ns(),
                thread: state.identify(),
                step,
                head: Head::new(kind::BEGIN, 0, SITE.id().unwrap_or(0), 0).0,
            };
            recording.keep_context_names(&origin.thread, &step);
            recording.keep_names(Head(origin.head).subject(), &mut [])?;
            let mut saved = Saved::default();
            saved.0[..Origin::WORDS].copy_from_slice(&origin.words());
            let hint = &mut state.rings[IN_FILES].slot_hint;
            recording.claim_slot(*hint, &saved).inspect(|&slot| *hint = slot)
        })??;
        let (is_cleanup, generation) = (std::thread::panicking(), os::generation());
        Some(Self {
            slot: slot as u16,
            is_cleanup,
            is_marked_panicked: false.into(),
            session: step.session,
            generation,
        })
    }

    /// `None` in a forked child.
    fn recording(&self) -> Option<&'static Recording> {
        process::recording().filter(|_| self.generation == os::generation())
    }

    /// Notes that the step has left its thread.
    pub(crate) fn detach(&self) {
        let span = self.recording().and_then(|recording| slot::contents(recording.slot(self.slot.into()))?.first());
        let detached = SpanRef { ring: u32::MAX, flags: SpanRef::LEFT_OUT | SpanRef::DETACHED, position: 0 };
        span.into_iter().for_each(|word| word.store(detached.words()[0], Relaxed));
    }

    pub(crate) fn mark_panicked(&self) {
        self.is_marked_panicked.store(true, Relaxed);
    }

    /// From the high bits down: its session, and one more than its slot.
    fn word(&self) -> u64 {
        u64::from(self.session) << 16 | u64::from(self.slot + 1)
    }
}

impl Drop for LeftOut {
    #[inline(never)]
    fn drop(&mut self) {
        let Some(recording) = self.recording() else { return };
        let (earlier, own) = (handoff::observe(&PROCESS.reset.panicked_step), self.word());
        let has_panicked = std::thread::panicking() && !self.is_cleanup || self.is_marked_panicked.load(Relaxed);
        if has_panicked {
            slot::end_in_place(recording.slot(self.slot.into()), os::monotonic_ns());
        }
        let supersedes = has_panicked || earlier != 0 && earlier >> 16 == own >> 16 && !self.is_cleanup;
        let has_superseded = supersedes
            && handoff::publish_if(&PROCESS.reset.panicked_step, earlier, if has_panicked { own } else { 0 });
        if has_superseded && earlier != 0 {
            recording.release_slot(recording.slot(usize::from(earlier as u16 - 1)));
        }
        if !(has_panicked && has_superseded) {
            recording.release_slot(recording.slot(self.slot.into()));
        }
    }
}
