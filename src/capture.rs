//! Steps that are traced for their caller, into rings in anonymous memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::reader::Image;
use steptrace_format::{Category, EventKind, MAX_LEVEL};

use crate::gate::{self, COMPILED_IN, Lease};
use crate::name::AsName;
use crate::published::Published;
use crate::recording::Recording;
use crate::settings::Builder;
use crate::site::Site;
use crate::step::{Step, StepContext};
use crate::{lifecycle, sys};

const BUFFER_BYTES: u64 = 16 << 20;
const BUDGET_BYTES: u64 = 256 << 20;

static RECORDING: Published<Recording> = Published::new();
static RUNNING: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(crate) fn recording() -> Option<&'static Recording> {
    RECORDING.get()
}

/// A level that is at least that of every running capture, or 0 if none runs.
pub(crate) fn running_level() -> u8 {
    if RUNNING.load(Relaxed) == 0 { 0 } else { gate::leased_level() }
}

/// Forgets the parent's rings, in a forked child.
pub(crate) fn abandon() {
    RECORDING.set(None);
    RUNNING.store(0, Relaxed);
}

/// The tracing of one step, whether or not `STEPTRACE` is set. It is the base of `steptrace-publish`.
///
/// All captures share one recording, so an image can hold other steps' events too.
#[derive(Debug)]
pub struct Capture {
    _lease: Option<Lease>,
    since_ns: u64,
    serial: u64,
    generation: u32,
}

impl Capture {
    /// Begins a step whose events up to `level` are captured. The process's own recording, if it
    /// has one, gets them too.
    pub fn begin(id: u64, session: Option<&str>, level: u8) -> (Self, Step) {
        static SITE: Site = Site::new(EventKind::Step, Category::Step, 1, &["step"], &[], &[], None);
        let (level, generation) = (level.clamp(1, MAX_LEVEL), lifecycle::generation());
        if !COMPILED_IN {
            return (Self { _lease: None, since_ns: 0, serial: 0, generation }, Step::default());
        }
        lifecycle::prepare_for_events();
        if recording().is_none() {
            let unrecorded = || Builder { rank: Builder::rank_from_env(), ..Builder::new() };
            let identity = lifecycle::recording().map_or_else(unrecorded, |recording| recording.settings().clone());
            let settings = identity.buffer(BUFFER_BYTES).budget(BUDGET_BYTES).when_full(Default::default());
            if let Ok(recording) = Recording::in_memory(settings) {
                let _ = RECORDING.offer(recording);
            }
        }
        RUNNING.fetch_add(1, Relaxed);
        let context = StepContext::begin(id, session.as_ref().map(AsName::name_value), Some(level), level);
        let (serial, since_ns) = (context.state().serial, sys::monotonic_ns());
        (Self { _lease: Lease::new(level), since_ns, serial, generation }, Step::begin(&SITE, context, None, &[]))
    }

    /// The rank that captures are recorded under. Asking does not start a recording.
    pub fn rank() -> Option<u64> {
        lifecycle::recording().map_or_else(Builder::rank_from_env, |recording| recording.settings().rank)
    }

    /// Tells this step from all others in the process.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Copies all that has been captured since the step began, or `None` if nothing could be.
    pub fn image(&self) -> Option<Image> {
        recording().map(|recording| recording.image(self.since_ns))
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if COMPILED_IN && self.generation == lifecycle::generation() {
            RUNNING.fetch_sub(1, Relaxed);
        }
    }
}
