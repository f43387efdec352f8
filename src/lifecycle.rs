//! The life of the process's recording: the first event, a fork, and the exit.

use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use steptrace_format::handoff;
use steptrace_format::shortage::Shortage;

use crate::published::Published;
use crate::recording::Recording;
use crate::settings::{Builder, Error};
use crate::{capture, clock, family, gate, name, registry, retention, sys, thread, watch};

static RECORDING: Published<Recording> = Published::new();
/// In a forked child, the recording that it has abandoned.
static INHERITED: Published<Recording> = Published::new();
/// Whether the environment has been read, or a builder has taken its place.
static SETTLED: AtomicU64 = AtomicU64::new(0);
/// How many threads are trying to start the recording.
static STARTERS: AtomicU64 = AtomicU64::new(0);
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
        let events = EARLY_DROPS.swap(0, Relaxed);
        if events > 0 {
            recording.blame(Shortage::Reentry);
            recording.count_dropped(events);
        }
    }
}

/// Runs `start` unless this thread is inside the recorder already. Its own events meanwhile are dropped.
fn as_recorder<R>(start: impl FnOnce() -> R) -> Option<R> {
    let _errno = sys::KeepErrno::new();
    thread::with_state(|_| start())
}

/// Reads the environment and starts the recording that it asks for, unless that has been done.
/// Returns whether it is done now. Threads that come at once each do all of it, so none waits.
pub(crate) fn settle() -> bool {
    if !gate::COMPILED_IN || is_settled() {
        return true;
    }
    as_recorder(|| {
        STARTERS.fetch_add(1, Relaxed);
        let parent = INHERITED.get();
        let settings = recording().is_none().then(|| match parent {
            Some(parent) => Some(parent.settings().clone().filter(registry::filter_of(parent))),
            None => Builder::if_switched_on(),
        });
        let failure = settings.flatten().and_then(|settings| install(settings, parent).err());
        let is_last = STARTERS.fetch_sub(1, Relaxed) == 1;
        match (recording(), failure) {
            (Some(recording), _) if !is_settled() => open(recording),
            (Some(_), _) => {}
            (None, None) => finish_settling(),
            // Another thread may yet succeed, and have taken the room that this one lacked.
            (None, Some(_)) if !is_last => {}
            (None, Some(error)) => {
                sys::warn_about_space(format_args!("not recording: {error}"));
                finish_settling();
            }
        }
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
    let started = as_recorder(|| recording().is_none().then(|| install(settings, INHERITED.get())));
    started.flatten().unwrap_or_else(|| Err(Error::already_started()))
}

fn install(settings: Builder, parent: Option<&'static Recording>) -> Result<(), Error> {
    hook_process();
    family::found();
    clock::choose(|| settings.clock);
    let recording = RECORDING.offer(Recording::prepare(settings, parent)?).map_err(|unchosen| {
        unchosen.discard();
        Error::already_started()
    })?;
    open(recording);
    start_services(recording);
    // A forked child is no restart.
    if let (Some(keep), Some(home), None) = (recording.settings().keep, recording.home(), parent) {
        retention::keep_newest(home, keep);
    }
    Ok(())
}

fn open(recording: &'static Recording) {
    recording.open();
    registry::start_filter(recording, recording.settings().filter);
    finish_settling();
}

fn start_services(recording: &'static Recording) {
    watch::start(recording);
    recording.finish_starting();
}

/// Gives a refused fork a recording after all, once it has lived long enough. Returns the one that it has then.
#[cold]
pub(crate) fn reconsider(refused: &'static Recording) -> &'static Recording {
    let Some(admitted) = refused.appeal(INHERITED.get()) else { return refused };
    let admitted = Box::leak(Box::new(admitted));
    admitted.open();
    RECORDING.set(Some(admitted));
    registry::start_filter(admitted, registry::filter_of(refused));
    start_services(admitted);
    admitted
}

/// Gets the process ready for events that go elsewhere than to its files.
pub(crate) fn prepare_for_events() {
    settle();
    hook_process();
    clock::choose(Builder::clock_from_env);
}

/// Runs before `main`. Forks share a budget even if their parent never records.
#[cfg_attr(any(not(target_os = "linux"), feature = "off"), allow(dead_code))]
pub(crate) extern "C" fn before_main() {
    as_recorder(|| Builder::is_switched_on().then(family::found));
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
    STARTERS.store(0, Relaxed);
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
