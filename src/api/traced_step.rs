//! Steps that are **traced** for their caller: their events also go to rings in anonymous memory, for the process
//! itself to read.

use std::sync::atomic::Ordering::Relaxed;

use steptrace_format::reader::Image;
use steptrace_format::{Category, EventKind, MAX_LEVEL};

use crate::api::step::Step;
use crate::os;
use crate::runtime::gate::{COMPILED_IN, Lease};
use crate::runtime::lifecycle;
use crate::runtime::process::{self, PROCESS};
use crate::runtime::thread::StepContext;
use crate::store::recording::Recording;
use crate::store::settings::{Settings, WhenFull};
use crate::store::site::Site;
use crate::store::value::AsName;

const BUFFER_BYTES: u64 = 16 << 20;
const BUDGET_BYTES: u64 = 256 << 20;

/// The tracing of one step, whether or not `STEPTRACE` is set. It is the base of `steptrace-publish`.
///
/// All traced steps share one recording, so an image can hold other steps' events too.
#[derive(Debug)]
pub struct TracedStep {
    _lease: Option<Lease>,
    since_ns: u64,
    serial: u64,
    generation: u32,
}

impl TracedStep {
    /// Begins a step whose events up to `level` are traced. The process's own recording, if it
    /// has one, gets them too.
    pub fn begin(id: u64, session: Option<&str>, level: u8) -> (Self, Step) {
        static SITE: Site = Site::new(EventKind::Step, Category::Step, 1, &["step"], &[], &[], None);
        let (level, generation) = (level.clamp(1, MAX_LEVEL), os::generation());
        if !COMPILED_IN {
            return (Self { _lease: None, since_ns: 0, serial: 0, generation }, Step::default());
        }
        lifecycle::prepare_for_events();
        if PROCESS.reset.memory_recording.get().is_none() {
            let unrecorded = || Settings { rank: Settings::rank_from_env(), ..Settings::new() };
            let identity = process::recording().map_or_else(unrecorded, |recording| recording.settings().clone());
            let settings =
                Settings { buffer: BUFFER_BYTES, budget: BUDGET_BYTES, when_full: WhenFull::Overwrite, ..identity };
            if let Ok(recording) = Recording::in_memory(settings) {
                let _ = PROCESS.reset.memory_recording.offer(recording);
            }
        }
        PROCESS.reset.traced_steps.fetch_add(1, Relaxed);
        let context = StepContext::begin(id, session.as_ref().map(AsName::name_value), Some(level), level);
        let (serial, since_ns) = (context.state().serial, os::monotonic_ns());
        (Self { _lease: Lease::new(level), since_ns, serial, generation }, Step::begin(&SITE, context, None, &[]))
    }

    /// The rank that traced steps are recorded under. Asking does not start a recording.
    pub fn rank() -> Option<u64> {
        process::recording().map_or_else(Settings::rank_from_env, |recording| recording.settings().rank)
    }

    /// Tells this step from all others in the process.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Copies all that has been traced since the step began, or `None` if nothing could be.
    pub fn image(&self) -> Option<Image> {
        PROCESS.reset.memory_recording.get().map(|recording| Image::of(recording, self.since_ns))
    }
}

impl Drop for TracedStep {
    fn drop(&mut self) {
        if COMPILED_IN && self.generation == os::generation() {
            PROCESS.reset.traced_steps.fetch_sub(1, Relaxed);
        }
    }
}
