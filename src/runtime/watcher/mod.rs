//! The **watcher** is the recorder's one thread. It exists only for live control and for captures of slow steps.

mod captures;
mod control;

use std::time::Duration;

use self::captures::Captures;
use self::control::Listener;
use crate::os;
use crate::runtime::process::PROCESS;
use crate::runtime::slow_steps::StepTimer;
use crate::runtime::thread;
use crate::store::recording::Recording;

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
    let rule = settings.slow_step.filter(|_| captures.is_some());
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
    match os::with_signals_blocked(|| builder.spawn(watch)) {
        Ok(watcher) => {
            let timer = rule.map(|rule| os::lasting(StepTimer::new(rule, watcher.thread().clone())));
            PROCESS.reset.step_timer.set(timer);
        }
        Err(error) => os::warn(format_args!("no live control and no captures: cannot start a thread: {error}")),
    }
}
