//! The life of the process's recording: the first event, a fork, and the exit.

use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::Backoff;
use steptrace_format::handoff;

use crate::published::Published;
use crate::recording::Recording;
use crate::settings::{Builder, Error};
use crate::{capture, clock, gate, name, registry, retention, sys, thread, watch};

static RECORDING: Published<Recording> = Published::new();
/// In a forked child, the recording that it has abandoned.
static INHERITED: Published<Recording> = Published::new();
/// Whether the environment has been read, or a builder has taken its place.
static SETTLED: AtomicU64 = AtomicU64::new(0);
/// The id of the process in which a thread is starting the recording, or 0. Another id is a
/// leftover from before a fork.
static STARTER: AtomicU64 = AtomicU64::new(0);
/// Events that came while the recording was being started.
static EARLY_DROPS: AtomicU64 = AtomicU64::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The process's recording in files, if it has one.
#[inline]
pub(crate) fn recording() -> Option<&'static Recording> {
    RECORDING.get()
}

/// The folder of this process's recording, or `None` if it has none.
pub fn recording_folder() -> Option<&'static Path> {
    settle();
    recording()?.home()
}

/// Changes in a forked child, which makes inherited guards inert.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

pub(crate) fn is_settled() -> bool {
    handoff::observe(&SETTLED) != 0
}

/// Counts an event that cannot be counted in its thread's ring.
#[cold]
pub(crate) fn count_dropped() {
    EARLY_DROPS.fetch_add(1, Relaxed);
    flush_early_drops();
}

fn flush_early_drops() {
    if let Some(recording) = recording() {
        recording.count_dropped(EARLY_DROPS.swap(0, Relaxed));
    }
}

/// Runs `start` while no other thread does. Returns `None` if this thread is already inside the
/// recorder, or if the other thread seems to wait for something that this one holds.
fn exclusively<R>(start: impl FnOnce() -> R) -> Option<R> {
    const PATIENCE_NS: u64 = 5_000_000_000;
    static GAVE_UP: AtomicU64 = AtomicU64::new(0);
    let _errno = sys::KeepErrno::new();
    thread::with_state(|_| {
        let (process, since, backoff) = (std::process::id().into(), sys::monotonic_ns(), Backoff::new());
        loop {
            let starter = handoff::observe(&STARTER);
            if starter != process && starter != 0 {
                handoff::publish_if(&STARTER, starter, 0);
            } else if starter == 0 && handoff::acquire_as(&STARTER, process) {
                break;
            } else if GAVE_UP.load(Relaxed) == process || sys::monotonic_ns() - since > PATIENCE_NS {
                GAVE_UP.store(process, Relaxed);
                return None;
            } else if backoff.is_completed() {
                std::thread::sleep(Duration::from_micros(50));
            } else {
                backoff.snooze();
            }
        }
        let result = start();
        GAVE_UP.store(0, Relaxed);
        handoff::release(&STARTER);
        Some(result)
    })?
}

/// Reads the environment and starts the recording that it asks for, unless that has been done.
/// Returns whether it is done now.
pub(crate) fn settle() -> bool {
    if !gate::COMPILED_IN || is_settled() {
        return true;
    }
    exclusively(|| {
        if is_settled() {
            return;
        }
        let parent = INHERITED.get();
        let settings = match parent {
            Some(parent) => Some(parent.settings().clone().filter(registry::recorder_filter())),
            None => Builder::if_switched_on(),
        };
        if let Some(Err(error)) = settings.map(|settings| install(settings, parent)) {
            sys::warn(format_args!("not recording: {error}"));
        }
        finish_settling();
    });
    is_settled()
}

fn finish_settling() {
    handoff::publish(&SETTLED, 1);
    gate::refresh();
    flush_early_drops();
}

/// Starts a recording with a builder's settings, in place of the environment's.
pub(crate) fn start(settings: Builder) -> Result<(), Error> {
    if !gate::COMPILED_IN {
        return Ok(());
    }
    let started = exclusively(|| match recording() {
        Some(_) => Err(Error::already_started()),
        None => install(settings, None).map(|()| finish_settling()),
    });
    started.unwrap_or_else(|| Err(Error::already_started()))
}

fn install(settings: Builder, parent: Option<&Recording>) -> Result<(), Error> {
    hook_process();
    clock::choose(|| settings.clock);
    let recording = Recording::in_files(settings, parent)?;
    // A child that is forked from here on must not inherit the recording without its filter.
    registry::set_recorder_filter(recording.settings().filter);
    RECORDING.set(Some(recording));
    watch::start(recording);
    // A forked child is no restart.
    if let (Some(keep), Some(home), None) = (recording.settings().keep, recording.home(), parent) {
        retention::keep_newest(home, keep);
    }
    Ok(())
}

/// Gets the process ready for events that go elsewhere than to its files.
pub(crate) fn prepare_for_events() {
    settle();
    hook_process();
    clock::choose(Builder::clock_from_env);
}

pub(crate) fn hook_process() {
    sys::hook_process(in_forked_child, at_exit);
}

/// Only stores to memory, since the child of a threaded program may do little else. The child's
/// first event starts its own recording.
extern "C" fn in_forked_child() {
    let _errno = sys::KeepErrno::new();
    GENERATION.fetch_add(1, Relaxed);
    name::stop_mirror();
    if let Some(parent) = recording() {
        parent.abandon();
        INHERITED.set(Some(parent));
        RECORDING.set(None);
        SETTLED.store(0, Relaxed);
    }
    STARTER.store(0, Relaxed);
    EARLY_DROPS.store(0, Relaxed);
    capture::abandon();
    watch::abandon();
    thread::abandon_rings();
    gate::reset();
}

extern "C" fn at_exit() {
    watch::finish();
    if let Some(recording) = recording() {
        recording.mark_exited();
    }
}

/// The last that runs of a process that exits normally.
#[cfg_attr(any(not(target_os = "linux"), feature = "off"), allow(dead_code))]
pub(crate) extern "C" fn after_exit_handlers() {
    if let Some(recording) = recording() {
        recording.mark_exited();
        recording.trim();
        // An allocator that records would otherwise wrap this thread's ring while it is copied.
        thread::with_state(|_| recording.bring_home()).unwrap_or_else(|| recording.bring_home());
    }
}
