//! The system's calls for signals. All that is here can be used in a handler, and between a fork and an exec.

use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH, c_int, sigset_t};

pub(crate) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut libc::c_void);

/// No system has a signal with this number or a higher one.
pub(crate) const LIMIT: usize = 129;
/// Those that stop a process and can be caught.
pub(crate) const STOPPING: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

/// The signals that can have a handler, real-time ones included.
pub(crate) fn catchable() -> impl Iterator<Item = c_int> {
    (1..LIMIT as c_int).filter(|&signal| ![SIGKILL, SIGSTOP].contains(&signal) && disposition(signal).is_some())
}

/// Whether the signal ends a process that does nothing about it.
pub(crate) fn is_fatal(signal: c_int) -> bool {
    #[cfg(target_os = "macos")]
    if [libc::SIGINFO, libc::SIGIO].contains(&signal) {
        return false;
    }
    !STOPPING.contains(&signal) && ![SIGCHLD, SIGCONT, SIGURG, SIGWINCH].contains(&signal)
}

/// `SIG_DFL`, `SIG_IGN` or a handler. `None` if there is no such signal, or the C library keeps it for itself.
pub(crate) fn disposition(signal: c_int) -> Option<libc::sighandler_t> {
    // SAFETY: zeros are a valid `sigaction`, and the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(signal, std::ptr::null(), &mut action) == 0).then_some(action.sa_sigaction)
    }
}

/// The handler must be signal-safe. No other interrupts it, so signals are handled in the order of their delivery.
pub(crate) fn handle(signal: c_int, handler: Handler) {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the type that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        libc::sigfillset(&mut action.sa_mask);
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

/// Takes away any handler.
pub(crate) fn reset(signal: c_int, is_ignored: bool) {
    // SAFETY: the call touches no memory.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// The signals that a thread blocks.
#[derive(Clone, Copy)]
pub(crate) struct Mask(sigset_t);

impl Mask {
    pub(crate) fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: the set is made valid before it is added to.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
            Self(set)
        }
    }

    pub(crate) fn has(&self, signal: c_int) -> bool {
        // SAFETY: the set is valid.
        unsafe { libc::sigismember(&self.0, signal) == 1 }
    }

    /// Makes it this thread's mask, and returns the one before.
    pub(crate) fn apply(self) -> Self {
        let mut earlier = self;
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, &mut earlier.0) };
        earlier
    }
}

/// Lets the signal do to the tool what it does by default. Its handler is gone afterwards.
pub(crate) fn suffer(signal: c_int) {
    reset(signal, false);
    let earlier = Mask::of(catchable().filter(|&other| other != signal)).apply();
    // SAFETY: the call touches no memory.
    unsafe { libc::raise(signal) };
    earlier.apply();
}

/// Ends the tool by this signal. A container's first process cannot signal itself, and exits as a shell would say.
pub(crate) fn end_by(signal: c_int) -> ! {
    suffer(signal);
    // SAFETY: the call touches no memory.
    unsafe { libc::_exit(128 + signal) }
}
