//! The recorder's one thread. It exists only for live control and for captures of slow steps.

mod captures;
mod control;
mod ledger;
mod policy;
mod steps;

use std::time::Duration;

use self::captures::Captures;
use self::control::Listener;
pub(crate) use self::steps::Watched;
use crate::recording::Recording;
use crate::{sys, thread};

/// Well within the 100 ms in which a request takes effect.
const TICK: Duration = Duration::from_millis(20);
const STACK_BYTES: usize = 256 << 10;

/// Starts the thread, if the recording's settings need it.
pub(crate) fn start(recording: &'static Recording) {
    let settings = recording.settings();
    let mut listener = settings.live_control.then(|| Listener::new(recording)).flatten();
    let mut captures = settings.slow_step.and_then(|_| Captures::new(recording));
    if listener.is_none() && captures.is_none() {
        return;
    }
    let has_captures = captures.is_some();
    let watch = move || {
        // An allocator that records must not fill a ring with this thread's own work.
        thread::keep_out_of_rings();
        loop {
            listener.iter_mut().for_each(Listener::poll);
            captures.iter_mut().for_each(Captures::poll);
            std::thread::park_timeout(TICK);
        }
    };
    let builder = std::thread::Builder::new().name("steptrace".to_owned()).stack_size(STACK_BYTES);
    // The host's signals must go to the host's threads.
    match sys::with_signals_blocked(|| builder.spawn(watch)) {
        Ok(watcher) if has_captures => steps::start(settings.slow_step, watcher.thread().clone()),
        Ok(_) => {}
        Err(error) => sys::warn(format_args!("no live control and no captures: cannot start a thread: {error}")),
    }
}

/// Forgets the parent's thread, in a forked child.
pub(crate) fn abandon() {
    steps::abandon();
}

/// Gives the thread a moment to save the last slow steps, at a normal exit.
pub(crate) fn finish() {
    steps::wait_until_saved();
}
