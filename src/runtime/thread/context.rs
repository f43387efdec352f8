//! The step that a thread is in, and how it passes to other threads.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use steptrace_format::layout::StepState;
use steptrace_format::{Category, MAX_LEVEL};

use super::State;
use crate::os::clock;
use crate::runtime::gate::{self, COMPILED_IN, Gate, StepFilter};
use crate::runtime::process::{self, PROCESS};
use crate::store::value::{Value, name_id};

/// Puts other threads, or later work, in a step. The default is no step.
///
/// ```
/// let step = steptrace::step!(7);
/// let context = step.context();
/// std::thread::spawn(move || {
///     let _in_step = context.enter();
///     let _op = steptrace::activity!("dense", "MatMul");
/// });
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StepContext {
    id: u64,
    serial: u64,
    session: u32,
    /// The step's own level, if it has one. At 0 it is left out.
    level: Option<u8>,
    /// The level at which it also goes to anonymous memory.
    traced_level: u8,
}

impl StepContext {
    pub(crate) const NONE: Self = Self { id: 0, serial: 0, session: 0, level: None, traced_level: 0 };

    /// A new step. `level` is the caller's choice for it; without one, sampling decides.
    #[inline]
    pub(crate) fn begin(id: u64, session: Option<Value<'_>>, level: Option<u8>, traced_level: u8) -> Self {
        process::mark_took_part();
        Self {
            serial: PROCESS.kept.steps.fetch_add(1, Relaxed) + 1,
            session: session.and_then(name_id).unwrap_or(0),
            traced_level,
            ..Self::by_id(id, level)
        }
    }

    #[inline]
    fn by_id(id: u64, level: Option<u8>) -> Self {
        let sampled = || process::recording().is_none_or(|recording| recording.settings().sampling.records(id));
        let level = level.map(|level| level.min(MAX_LEVEL)).or_else(|| (!sampled()).then_some(0));
        Self { id, serial: StepState::BY_ID, level, ..Self::NONE }
    }

    /// The step with this id, for code that has nothing but the id. It is what `step: id` means in a macro.
    pub fn of_id(id: u64) -> Self {
        match Self::current() {
            current if current.id() == Some(id) => current,
            // Any traced step might be the one that is meant.
            _ => Self { traced_level: gate::traced_level(), ..Self::by_id(id, None) },
        }
    }

    /// The step of device work, which is only known once it has been joined to its launch.
    pub(crate) fn of_device_work() -> Self {
        let current = Self::current();
        let traced_level = gate::traced_level().max(current.traced_level);
        // The thread's own step may be left out while the one that launched the work is not.
        if current.is_left_out() {
            Self { traced_level, level: Some(1), ..Self::NONE }
        } else {
            Self { traced_level, ..current }
        }
    }

    /// The step that this thread is in.
    #[inline]
    pub fn current() -> Self {
        if Gate::load(Category::Step).is_open(1) {
            super::with_state(|state| state.step()).unwrap_or_default()
        } else {
            Self::NONE
        }
    }

    /// Which of the process's steps it is, or 0 for none.
    #[cfg(feature = "tracing")]
    #[inline(always)]
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// The step's id, or `None` for no step, which is also what a step gives when recording is off.
    #[inline]
    pub fn id(&self) -> Option<u64> {
        (self.serial != 0).then_some(self.id)
    }

    /// Puts this thread in the step until the guard drops. Entering no step changes nothing.
    ///
    /// Entering and leaving note the thread's CPU time, at most once in 2 ms.
    #[inline]
    pub fn enter(&self) -> Entered {
        let entered = Entered(self.enter_for_event());
        entered.note_cpu_time();
        entered
    }

    /// Does as [`enter`](Self::enter) for one event or span, which must make no system call.
    #[doc(hidden)]
    #[inline]
    pub fn enter_for_event(&self) -> InStep {
        #[inline(never)]
        fn enter(context: &StepContext) -> u64 {
            // The step's events must not be timed before the context was handed over.
            clock::fence();
            super::with_state(|state| state.enter(*context)).unwrap_or(0)
        }
        let ticket = if COMPILED_IN && (self.serial != 0 || self.level.is_some() || self.traced_level != 0) {
            enter(self)
        } else {
            0
        };
        InStep { ticket, not_send: PhantomData }
    }

    #[inline]
    pub(crate) fn state(&self) -> StepState {
        // The format keeps 0 for a step without a level.
        let level = self.level.map_or(0, |level| u32::from(level) + 1);
        StepState { id: self.id, serial: self.serial, session: self.session, level }
    }

    /// As plain data. That of no step is zeros.
    #[doc(hidden)]
    #[inline]
    pub fn to_words(self) -> [u64; 3] {
        let levels = u32::from_le_bytes([self.traced_level, self.level.unwrap_or(0), self.level.is_some().into(), 0]);
        [self.id, self.serial, u64::from(self.session) << 32 | u64::from(levels)]
    }

    /// Undoes [`Self::to_words`].
    #[doc(hidden)]
    #[inline]
    pub fn from_words([id, serial, rest]: [u64; 3]) -> Self {
        let [traced_level, level, has_level, ..] = rest.to_le_bytes();
        Self { id, serial, session: (rest >> 32) as u32, level: (has_level != 0).then_some(level), traced_level }
    }

    #[inline]
    pub(crate) fn filter(&self) -> StepFilter {
        StepFilter::new(self.level, self.traced_level)
    }

    #[inline]
    pub(crate) fn is_left_out(&self) -> bool {
        self.level == Some(0)
    }
}

/// Keeps a thread in a step. Guards may drop in any order: the thread is in the latest step that it
/// has not left.
#[must_use = "the thread leaves the step when this guard drops; bind it to a name such as `_in_step`"]
#[derive(Debug, Default)]
pub struct Entered(InStep);

impl Entered {
    /// Keeps the thread in the step, and returns the ticket for leaving it, or 0.
    pub(crate) fn into_ticket(self) -> u64 {
        std::mem::ManuallyDrop::new(self).0.ticket
    }

    /// Takes any ticket of this thread. One that has been used leaves nothing.
    pub(crate) fn from_ticket(ticket: u64) -> Self {
        Self(InStep { ticket, not_send: PhantomData })
    }

    #[inline(always)]
    fn note_cpu_time(&self) {
        #[inline(never)]
        fn note() {
            super::with_state(State::note_cpu_time);
        }
        if COMPILED_IN && self.0.ticket != 0 {
            note();
        }
    }
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        self.note_cpu_time();
    }
}

/// An [`Entered`] that notes no CPU time.
#[derive(Debug, Default)]
pub struct InStep {
    /// 0 if nothing was entered.
    ticket: u64,
    not_send: PhantomData<*const ()>,
}

impl Drop for InStep {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn leave(ticket: u64) {
            super::with_state(|state| state.leave(ticket));
        }
        if COMPILED_IN && self.ticket != 0 {
            leave(self.ticket);
        }
    }
}
