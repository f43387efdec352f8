//! Passing signals on to the program, and stopping and ending as it does.
//!
//! The tool catches every signal that it can. The program gets those that it would have got in the tool's place.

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
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::sync::atomic::{AtomicI32, AtomicI64};

    use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, c_int, siginfo_t};
    use rustix::process::{self, Pid, Resource, Rlimit, WaitId, WaitIdOptions};

    use super::*;
    use crate::signals::{self, Mask, STOPPING};

    /// Those that ask the tool itself to end, when it has no program.
    const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
    /// From the kernel, these mean that the tool itself has crashed.
    const FAULTS: [c_int; 7] =
        [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP];
    /// A timer outlasts an exec, so one that goes off in the tool was set for the program.
    const TIMERS: [c_int; 3] = [libc::SIGALRM, libc::SIGPROF, libc::SIGVTALRM];

    /// A yes or no for each signal.
    struct Flags([AtomicBool; signals::LIMIT]);

    impl Flags {
        const fn new() -> Self {
            Self([const { AtomicBool::new(false) }; _])
        }

        fn has(&self, signal: c_int) -> bool {
            self.0[signal as usize].load(SeqCst)
        }

        fn swap(&self, signal: c_int, value: bool) -> bool {
            self.0[signal as usize].swap(value, SeqCst)
        }
    }

    /// The signals that were ignored when the tool started, as under `nohup`.
    static IGNORED: Flags = Flags::new();
    /// Those that were blocked then.
    static BLOCKED: Flags = Flags::new();
    /// Those that came while there was no program.
    static HELD: Flags = Flags::new();
    /// The program's pid, or 0.
    static PROGRAM: AtomicI32 = AtomicI32::new(0);
    /// The signal by which the tool stops as soon as the program has, or 0.
    static STOP_BY: AtomicI32 = AtomicI32::new(0);
    /// The second at which the tool was first asked to end with no program running, or 0.
    static ASKED_AT: AtomicI64 = AtomicI64::new(0);
    /// For how many seconds the tool can finish the archive before a repeated signal ends it.
    const PATIENCE: i64 = 2;

    /// Rust ignores SIGPIPE before it calls `main`, so only a constructor sees what was inherited.
    #[used]
    #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
    #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
    static BEFORE_MAIN: extern "C" fn() = {
        extern "C" fn look_at_sigpipe() {
            IGNORED.swap(SIGPIPE, signals::disposition(SIGPIPE) == Some(libc::SIG_IGN));
        }
        look_at_sigpipe
    };

    /// Whether the program is in a state that `waitid` knows by this flag.
    fn is_in_state(program: i32, state: WaitIdOptions) -> bool {
        let options = state | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Pid::from_raw(program).is_some_and(|pid| matches!(process::waitid(WaitId::Pid(pid), options), Ok(Some(_))))
    }

    fn give_way_if_asked_again(signal: c_int) {
        let second = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_sec + 1;
        if ASKED_AT.compare_exchange(0, second, SeqCst, SeqCst).is_err_and(|first| second - first >= PATIENCE) {
            signals::end_by(signal);
        }
    }

    #[derive(Clone, Copy, PartialEq, Eq)]
    enum Sender {
        /// A terminal, a timer, a fault, a limit or a child's change of state.
        Kernel,
        /// As when it writes to a closed pipe or past `ulimit -f`, which then just fails.
        Tool,
        Program,
        Other,
    }

    fn sender(signal: c_int, info: &siginfo_t, program: i32) -> Sender {
        // SAFETY: the field is a plain number whatever the signal.
        let (pid, own) = (unsafe { info.si_pid() }, process::getpid().as_raw_pid());
        // On Linux the pid is also 0 for a sender outside the container.
        let is_kernel = if cfg!(target_os = "linux") { info.si_code > 0 } else { pid == 0 || signal == SIGCHLD };
        match pid {
            _ if is_kernel => Sender::Kernel,
            _ if pid == own => Sender::Tool,
            1.. if pid == program => Sender::Program,
            _ => Sender::Other,
        }
    }

    /// Whether the program would have got a signal from the kernel in the tool's place, and has not.
    fn is_missed(signal: c_int, program: i32) -> bool {
        // In a container these ids can be 0, which `rustix` does not allow for.
        // SAFETY: the calls touch no memory.
        let (is_in_group, leads_session) =
            unsafe { (program != 0 && libc::getpgid(program) == libc::getpgrp(), libc::getsid(0) == libc::getpid()) };
        // A terminal signals the whole process group, but tells only a session's leader of a hangup.
        match signal {
            SIGHUP | SIGCONT => !is_in_group || leads_session,
            SIGINT | SIGQUIT | SIGTSTP | libc::SIGWINCH => !is_in_group,
            _ => TIMERS.contains(&signal),
        }
    }

    fn pass_on(signal: c_int, info: &siginfo_t, program: i32) {
        #[cfg(target_os = "linux")]
        if info.si_code == libc::SI_QUEUE {
            // SAFETY: a queued signal has a value, which the call only copies.
            unsafe { libc::sigqueue(program, signal, info.si_value()) };
            return;
        }
        let _ = info;
        // SAFETY: `kill` touches no memory, and the program has not been waited for.
        unsafe { libc::kill(program, signal) };
    }

    /// A shell must see the job stop. But a program can catch the request and run on, and it must be drained then.
    fn stop_with_the_program(signal: c_int, sender: Sender, program: i32, is_heeded: bool) {
        if signal == SIGCONT {
            STOP_BY.store(0, SeqCst);
        } else if STOPPING.contains(&signal) && is_heeded {
            STOP_BY.store(signal, SeqCst);
        }
        // The terminal would refuse the tool's own output again and again.
        let must_stop = sender == Sender::Kernel && signal == libc::SIGTTOU;
        let is_due = || must_stop || program == 0 || is_in_state(program, WaitIdOptions::STOPPED);
        if STOP_BY.load(SeqCst) != 0 && is_due() {
            let signal = STOP_BY.swap(0, SeqCst);
            signals::suffer(signal);
            signals::handle(signal, relay);
        }
    }

    extern "C" fn relay(signal: c_int, info: *mut siginfo_t, _: *mut libc::c_void) {
        let (program, errno) = (PROGRAM.load(SeqCst), errno::errno());
        // SAFETY: the kernel gives an SA_SIGINFO handler a valid `info`.
        let info = unsafe { &*info };
        let (sender, is_heeded) = (sender(signal, info, program), !IGNORED.has(signal) && !BLOCKED.has(signal));
        if FAULTS.contains(&signal) && matches!(sender, Sender::Kernel | Sender::Tool) {
            signals::end_by(signal);
        }
        let asks_to_end = ENDING.contains(&signal) && is_heeded;
        // A program that has ended is not waited for while the archive's pipe is stalled.
        if asks_to_end && (program == 0 || is_in_state(program, WaitIdOptions::EXITED)) {
            give_way_if_asked_again(signal);
        }
        if sender == Sender::Other || sender == Sender::Kernel && is_missed(signal, program) {
            if program == 0 {
                HELD.swap(signal, is_heeded && signals::is_fatal(signal));
                INTERRUPTED.fetch_or(asks_to_end, SeqCst);
            } else {
                pass_on(signal, info, program);
            }
        }
        stop_with_the_program(signal, sender, program, is_heeded);
        errno::set_errno(errno);
    }

    /// While this lives, signals do not end the tool.
    pub(crate) struct Relay(());

    impl Relay {
        /// Also catches what is ignored or blocked, since the program can change that for itself.
        pub(crate) fn install() -> Self {
            let inherited = Mask::of(signals::catchable()).apply();
            for signal in signals::catchable() {
                if signal != SIGPIPE {
                    IGNORED.swap(signal, signals::disposition(signal) == Some(libc::SIG_IGN));
                }
                BLOCKED.swap(signal, inherited.has(signal));
                signals::handle(signal, relay);
            }
            Mask::of([]).apply();
            Self(())
        }

        /// Starts the program with the dispositions and the mask that the tool got, and passes signals to it.
        pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
            let restore = || {
                signals::catchable().for_each(|signal| signals::reset(signal, IGNORED.has(signal)));
                Mask::of(signals::catchable().filter(|&signal| BLOCKED.has(signal))).apply();
                Ok(())
            };
            // SAFETY: `restore` reads atomics and makes signal-safe calls.
            unsafe { command.pre_exec(restore) };
            // The program runs before its pid is known, so signals wait. A terminal's signal in the microseconds before
            // it exists is lost, which is better than a second Ctrl-C that nobody pressed.
            let earlier = Mask::of(signals::catchable()).apply();
            let child = command.spawn().inspect(|child| self.aim_at(Some(child.id())));
            earlier.apply();
            child
        }

        /// Passes signals to this process from now on, or to none.
        pub(crate) fn aim_at(&self, program: Option<u32>) {
            STOP_BY.store(0, SeqCst);
            PROGRAM.store(program.unwrap_or(0) as i32, SeqCst);
            // The signal that ended the program can reach the tool after it, and asks nothing of the tool.
            ASKED_AT.store(0, SeqCst);
            let Some(program) = program else { return };
            INTERRUPTED.store(false, SeqCst);
            for held in signals::catchable().filter(|&signal| HELD.swap(signal, false)) {
                // SAFETY: `kill` touches no memory, and the child has not been waited for.
                unsafe { libc::kill(program as i32, held) };
            }
        }
    }

    impl Drop for Relay {
        fn drop(&mut self) {
            for signal in ENDING {
                signals::reset(signal, IGNORED.has(signal) || BLOCKED.has(signal));
            }
        }
    }

    /// The program's exit code. If a signal ended the program, the same signal ends the tool.
    pub(crate) fn end_like(status: ExitStatus) -> u8 {
        let Some(signal) = status.signal() else { return status.code().unwrap_or(1) as u8 };
        // The tool's core must not replace the program's.
        let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        #[cfg(target_os = "linux")]
        let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
        // All output has been flushed.
        signals::end_by(signal)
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
