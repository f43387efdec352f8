//! The life of the process's recording: the first event, a fork, and the exit.
//!
//! The process has **settled** once it knows whether it records: the environment has been read, or a builder has
//! started a recording. A forked child settles again at its own first event.

use std::sync::atomic::Ordering::Relaxed;

use steptrace_format::handoff;

use crate::os::{self, clock};
use crate::runtime::process::{self, PROCESS};
use crate::runtime::{gate, registry, thread, watcher};
use crate::store::family::{self, Family};
use crate::store::recording::{self, Recording};
use crate::store::retention;
use crate::store::settings::{Clock, Error, Filter, Settings};

/// Runs `start` unless this thread is inside the recorder already. Its own events meanwhile are dropped.
fn as_recorder<R>(start: impl FnOnce() -> R) -> Option<R> {
    let _host = os::Undisturbed::new();
    thread::with_state(|_| start())
}

/// Reads the environment and starts the recording that it asks for, unless that has been done.
/// Returns whether it is done now. Threads that come at once each do all of it, so none waits.
pub(crate) fn settle() -> bool {
    if !gate::COMPILED_IN || process::is_settled() {
        return true;
    }
    as_recorder(|| {
        PROCESS.reset.starters.fetch_add(1, Relaxed);
        let parent = PROCESS.kept.parent_recording.get();
        let settings = process::recording().is_none().then(|| match parent {
            Some(parent) => Some(Settings { filter: registry::filter_of(parent), ..parent.settings().clone() }),
            None => Settings::if_switched_on(),
        });
        let failure = settings.flatten().and_then(|settings| install(settings, parent).err());
        let is_last = PROCESS.reset.starters.fetch_sub(1, Relaxed) == 1;
        match (process::recording(), failure) {
            (Some(recording), _) if !process::is_settled() => open(recording),
            (Some(_), _) => {}
            (None, None) => finish_settling(),
            // Another thread may yet succeed, and have taken the room that this one lacked.
            (None, Some(_)) if !is_last => {}
            (None, Some(error)) => {
                family::warn_about_space(family(), format_args!("not recording: {error}"));
                finish_settling();
            }
        }
    });
    process::is_settled()
}

fn finish_settling() {
    handoff::publish(&PROCESS.reset.is_settled, 1);
    gate::refresh();
    process::count_dropped(0);
}

/// Starts a recording with a builder's settings, in place of the environment's.
pub(crate) fn start(settings: Settings) -> Result<(), Error> {
    if !gate::COMPILED_IN {
        return Ok(());
    }
    let started =
        as_recorder(|| process::recording().is_none().then(|| install(settings, PROCESS.kept.parent_recording.get())));
    started.flatten().unwrap_or_else(|| Err(Error::already_started()))
}

fn install(settings: Settings, parent: Option<&'static Recording>) -> Result<(), Error> {
    hook_process();
    clock::choose(|| settings.clock == Clock::Auto);
    // This comes first, since it may be what makes room.
    if let Some(keep) = settings.keep {
        retention::keep_newest(&settings.dir, recording::described(&settings), keep);
    }
    let offered = PROCESS.reset.recording.offer(Recording::prepare(settings, parent, family())?);
    let recording = offered.map_err(|unchosen| unchosen.discard()).map_err(|()| Error::already_started())?;
    open(recording);
    start_services(recording);
    Ok(())
}

fn open(recording: &'static Recording) {
    recording.open();
    thread::hook_exit();
    registry::start_filter(recording, recording.settings().filter);
    finish_settling();
}

fn start_services(recording: &'static Recording) {
    watcher::start(recording);
    recording.finish_starting();
}

/// Gives a refused fork a recording after all, once it has lived long enough.
#[cold]
pub(crate) fn reconsider(refused: &'static Recording) {
    let _host = os::Undisturbed::new();
    let Some(admitted) = refused.ask_again(PROCESS.kept.parent_recording.get()) else { return };
    let admitted = os::lasting(admitted);
    admitted.open();
    thread::hook_exit();
    PROCESS.reset.recording.set(Some(admitted));
    registry::start_filter(admitted, registry::filter_of(refused));
    start_services(admitted);
}

/// Gets the process ready for events that go elsewhere than to its files.
pub(crate) fn prepare_for_events() {
    settle();
    hook_process();
    clock::choose(|| Settings::clock_from_env() == Clock::Auto);
}

/// Maps the memory that forks share, unless the process has it.
fn family() -> Option<&'static Family> {
    let shared = &PROCESS.shared_with_forks;
    if shared.get().is_none() {
        shared.replace(None, Family::new(Settings::rank_from_env())?);
    }
    shared.get()
}

pub(crate) fn hook_process() {
    extern "C" fn before_fork() {
        thread::set_forking(true);
    }
    extern "C" fn in_parent() {
        thread::set_forking(false);
    }
    /// The child's first event starts its own recording.
    extern "C" fn in_child() {
        let _host = os::Undisturbed::new();
        os::begin_generation();
        PROCESS.reset_in_child();
        thread::abandon_rings();
        gate::reset();
    }
    os::hook_process(os::ProcessHooks { before_fork, in_parent, in_child, at_exit });
}

extern "C" fn at_exit() {
    PROCESS.reset.step_timer.get().inspect(|timer| timer.wait_until_saved());
    mark_exited();
}

/// Has the process read as exited. A signal handler can call this.
pub fn mark_exited() {
    process::recording().inspect(|recording| recording.mark_exited());
}

/// Does all that a normal exit does, for a process that is about to leave in another way.
pub fn finish() {
    let _host = os::Undisturbed::new();
    at_exit();
    after_exit_handlers();
}

/// What the process records or, if it has yet to settle, what it will. This starts nothing.
pub fn configured_filter() -> Option<Filter> {
    match process::recording().or(PROCESS.kept.parent_recording.get()) {
        Some(recording) => Some(registry::filter_of(recording)),
        None if process::is_settled() => None,
        None => Settings::filter_if_switched_on(),
    }
}

/// Forks share a budget even if their parent never records.
#[cfg(all(target_os = "linux", not(feature = "off")))]
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

/// Runs at a normal exit, after the `atexit` handlers and the ordinary destructors, which can record.
#[cfg(all(target_os = "linux", not(feature = "off")))]
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static AFTER_EXIT_HANDLERS: extern "C" fn() = after_exit_handlers;

#[cfg_attr(any(not(target_os = "linux"), feature = "off"), allow(dead_code))]
extern "C" fn before_main() {
    as_recorder(|| Settings::filter_if_switched_on().inspect(|_| os::note_loading()).map(|_| family()));
}

extern "C" fn after_exit_handlers() {
    if let Some(recording) = process::recording().filter(|_| PROCESS.reset.is_finished.swap(1, Relaxed) == 0) {
        recording.mark_exited();
        recording.trim();
        // An allocator that records would otherwise wrap this thread's ring while it is copied.
        thread::with_state(|_| recording.copy_to_data_folder()).unwrap_or_else(|| recording.copy_to_data_folder());
    }
}
