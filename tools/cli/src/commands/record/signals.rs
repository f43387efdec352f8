//! Passing signals on to the program, and ending as it ended.

use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A signal asked `record` to end while it had no program to pass it to.
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

#[cfg(unix)]
pub(super) use unix::{Relay, end_like};

#[cfg(unix)]
mod unix {
    use std::os::unix::process::ExitStatusExt;
    use std::sync::atomic::{AtomicI32, AtomicI64};

    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGXFSZ, c_int};

    use super::*;

    const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
    const OTHERS: [c_int; 4] = [SIGALRM, SIGUSR1, SIGUSR2, SIGWINCH];

    /// The program's pid, or 0.
    static PROGRAM: AtomicI32 = AtomicI32::new(0);
    /// The last signal that came while there was no program, or 0.
    static HELD: AtomicI32 = AtomicI32::new(0);
    /// The process that sent it.
    static HELD_FROM: AtomicI32 = AtomicI32::new(0);
    /// The program can be running before its pid is known. A terminal's signal in the microseconds before it
    /// exists is then lost, which is better than a second Ctrl-C that nobody pressed.
    static IS_STARTING: AtomicBool = AtomicBool::new(false);
    /// The second at which the tool was first asked to end with no program running, or 0.
    static ASKED_AT: AtomicI64 = AtomicI64::new(0);
    /// For how many seconds the tool can finish the archive before a repeated signal ends it.
    const PATIENCE: i64 = 2;

    /// Also true of a program that has not been waited for, as when the archive's pipe is stalled.
    fn has_ended(program: i32) -> bool {
        // SAFETY: zeros are a valid `siginfo_t`, and the call is a plain system call that reaps nothing.
        program == 0
            || unsafe {
                let (mut info, options) = (std::mem::zeroed(), libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
                libc::waitid(libc::P_PID, program as libc::id_t, &mut info, options) == 0 && info.si_pid() != 0
            }
    }

    fn give_way_if_asked_again(signal: c_int) {
        // SAFETY: the calls are signal-safe, and `now` is a valid place for the time.
        unsafe {
            let mut now: libc::timespec = std::mem::zeroed();
            libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now);
            #[allow(clippy::useless_conversion, reason = "seconds have 32 bits on some systems")]
            let second = i64::from(now.tv_sec) + 1;
            if ASKED_AT.compare_exchange(0, second, SeqCst, SeqCst).is_err_and(|first| second - first >= PATIENCE) {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }

    extern "C" fn relay(signal: c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let (program, errno) = (PROGRAM.load(SeqCst), errno::errno());
        if ENDING.contains(&signal) && has_ended(program) {
            give_way_if_asked_again(signal);
        }
        pass_on(program, signal, info);
        errno::set_errno(errno);
    }

    fn pass_on(program: i32, signal: c_int, info: *mut libc::siginfo_t) {
        // SAFETY: the kernel gives an SA_SIGINFO handler a valid `info`, and the calls are signal-safe.
        unsafe {
            #[cfg(target_os = "linux")]
            let is_from_terminal = (*info).si_code == libc::SI_KERNEL;
            #[cfg(not(target_os = "linux"))]
            let is_from_terminal = (*info).si_pid() == 0;
            let is_in_group =
                if program == 0 { IS_STARTING.load(SeqCst) } else { libc::getpgid(program) == libc::getpgrp() };
            // A terminal signals the whole process group, but tells only a session's leader of a hangup.
            let has_it_already = is_from_terminal
                && signal != SIGALRM
                && is_in_group
                && (signal != SIGHUP || libc::getsid(0) != libc::getpid());
            if program == 0 && !has_it_already {
                HELD_FROM.store((*info).si_pid(), SeqCst);
                HELD.store(signal, SeqCst);
                INTERRUPTED.fetch_or(ENDING.contains(&signal), SeqCst);
            } else if !has_it_already && (*info).si_pid() != program {
                libc::kill(program, signal);
            }
        }
    }

    extern "C" fn do_nothing(_: c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}

    /// Leaves an ignored signal ignored, so that the program inherits that, as under `nohup`.
    fn handle(signal: c_int, handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut libc::c_void)) {
        // SAFETY: zeros are a valid `sigaction`, and both handlers are signal-safe.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO | libc::SA_RESTART);
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }

    /// While this lives, signals do not end the tool.
    pub(crate) struct Relay(());

    impl Relay {
        pub(crate) fn install() -> Self {
            ENDING.into_iter().chain(OTHERS).for_each(|signal| handle(signal, relay));
            // A write past `ulimit -f` then fails as it does on a full disk.
            handle(SIGXFSZ, do_nothing);
            // SAFETY: it only restores the default, without which a child's status is thrown away.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
            Self(())
        }

        /// Starts the program, and passes signals to it from then on.
        pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
            IS_STARTING.store(true, SeqCst);
            let child = command.spawn().inspect(|child| self.aim_at(Some(child.id())));
            IS_STARTING.store(false, SeqCst);
            child
        }

        /// Passes signals to this process from now on, or to none.
        pub(crate) fn aim_at(&self, program: Option<u32>) {
            PROGRAM.store(program.unwrap_or(0) as i32, SeqCst);
            // The signal that ended the program can reach the tool after it, and asks nothing of the tool.
            ASKED_AT.store(0, SeqCst);
            if let (Some(program), held @ 1..) = (program, HELD.swap(0, SeqCst)) {
                INTERRUPTED.store(false, SeqCst);
                if HELD_FROM.load(SeqCst) != program as i32 {
                    // SAFETY: `kill` touches no memory, and the child has not been waited for.
                    unsafe { libc::kill(program as i32, held) };
                }
            }
        }
    }

    impl Drop for Relay {
        fn drop(&mut self) {
            for signal in ENDING {
                // SAFETY: it only restores the disposition that the tool started with.
                unsafe {
                    if libc::signal(signal, libc::SIG_DFL) == libc::SIG_IGN {
                        libc::signal(signal, libc::SIG_IGN);
                    }
                }
            }
        }
    }

    /// The program's exit code. If a signal ended the program, the same signal ends the tool.
    pub(crate) fn end_like(status: ExitStatus) -> u8 {
        let Some(signal) = status.signal() else { return status.code().unwrap_or(1) as u8 };
        // SAFETY: the calls take valid arguments, and all output has been flushed.
        unsafe {
            // The tool's core must not replace the program's.
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        // A container's first process cannot signal itself.
        128 + signal as u8
    }
}

/// The console signals the program itself.
#[cfg(not(unix))]
pub(super) struct Relay(());

#[cfg(not(unix))]
impl Relay {
    pub(super) fn install() -> Self {
        Self(())
    }

    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.spawn()
    }
}

#[cfg(not(unix))]
pub(super) fn end_like(status: ExitStatus) -> u8 {
    status.code().and_then(|code| code.try_into().ok()).unwrap_or(1)
}
