//! Every signal reaches the program, which starts with the dispositions and the mask that `record` got.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGKILL, SIGPIPE, SIGSEGV, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1};
use steptrace_testkit::lacks;

use super::{Session, eventually, program, record, signal};
use crate::tool::{self, run};

const MODES: [&[&str]; 2] = [&[], &["-o", "run.steptrace"]];

fn catchable() -> impl Iterator<Item = i32> {
    (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).filter(|signal| ![SIGKILL, SIGSTOP].contains(signal))
}

/// Prints `got`, the number and any value of each signal, until its input ends.
fn echo_signals() {
    extern "C" fn echo(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the kernel's `info` is valid, and `write` is signal-safe.
        unsafe {
            let value = if (*info).si_code == libc::SI_QUEUE { (*info).si_value().sival_ptr as u8 } else { 0 };
            let [tens, ones, value] = [signal as u8 / 10, signal as u8 % 10, value].map(|digit| b'0' + digit);
            libc::write(1, [b'g', b'o', b't', b' ', tens, ones, b' ', value, b'\n'].as_ptr().cast(), 9);
        }
    }
    // SAFETY: zeros are a valid `sigaction`, and the handler is signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (echo as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        catchable().for_each(|signal| _ = libc::sigaction(signal, &action, std::ptr::null_mut()));
    }
    println!("\nready");
    std::io::stdin().lines().next();
}

fn assert_all_arrive(mut session: Session, tool: impl Fn(&Session) -> u32) {
    session.wait_for("ready");
    let tool = tool(&session);
    for number in catchable() {
        signal(tool, number);
        assert_eq!(session.wait_for("got "), format!("{number:02} 0"));
    }
    // SAFETY: the value is only copied.
    unsafe { libc::sigqueue(tool as i32, libc::SIGRTMIN(), libc::sigval { sival_ptr: 7 as _ }) };
    assert_eq!(session.wait_for("got "), format!("{} 7", libc::SIGRTMIN()));
    session.resume();
    assert!(session.end().0.success());
}

/// Has the command start with these signals ignored, and those blocked.
fn inheriting<'a>(command: &'a mut Command, ignored: &'static [i32], blocked: &'static [i32]) -> &'a mut Command {
    // SAFETY: the calls are safe after a fork, and the set is made valid before it is used.
    unsafe {
        command.pre_exec(move || {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            blocked.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
            libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
            ignored.iter().for_each(|&signal| _ = libc::signal(signal, libc::SIG_IGN));
            Ok(())
        })
    }
}

#[test]
fn every_signal_reaches_a_program_that_catches_it() {
    let (words, scratch) = (program(echo_signals), tempfile::tempdir().unwrap());
    for options in MODES {
        let mut command = record(scratch.path(), options, &words);
        assert_all_arrive(Session::start(inheriting(&mut command, &[SIGHUP], &[])), |session| session.tool.id());
    }
}

#[test]
fn they_do_so_when_record_is_the_first_process_of_a_container() {
    let (words, scratch) = (program(echo_signals), tempfile::tempdir().unwrap());
    let contained = || {
        let mut command = steptrace_testkit::command("unshare");
        command.current_dir(&scratch).args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
        command
    };
    if lacks(contained().arg("true").output().is_ok_and(|output| output.status.success()), "a pid namespace") {
        return;
    }
    let record = || {
        let mut command = contained();
        command.arg(tool::command().get_program()).args(["record", "-o", "run.steptrace", "--"]);
        command
    };
    assert_all_arrive(Session::start(record().args(words)), |session| {
        let children = format!("/proc/{0}/task/{0}/children", session.tool.id());
        std::fs::read_to_string(children).unwrap().trim().parse().unwrap()
    });
    run(record().args(["sh", "-c", "kill -TERM $$"])).exits(128 + SIGTERM);
}

#[test]
fn a_signal_that_ends_the_program_ends_record_after_it() {
    let scratch = tempfile::tempdir().unwrap();
    for number in [libc::SIGRTMIN() + 3, SIGPIPE, SIGSEGV, libc::SIGPWR] {
        let mut session = Session::start(&mut record(scratch.path(), MODES[1], &["sh", "-c", "echo ready; exec cat"]));
        session.wait_for("ready");
        signal(session.tool.id(), number);
        let (status, stderr) = session.end();
        assert!(status.signal() == Some(number) && stderr.contains("nothing was recorded"), "{status}: {stderr}");
    }
}

#[test]
fn the_program_inherits_what_it_would_without_record() {
    let (words, scratch) = (["grep", "^Sig[BI]", "/proc/self/status"], tempfile::tempdir().unwrap());
    let cases: [(&[i32], &[i32]); 3] =
        [(&[], &[]), (&[SIGPIPE], &[SIGTERM, 40]), (&[SIGCHLD, SIGSEGV, 41], &[SIGUSR1, SIGCHLD])];
    for (ignored, blocked) in cases {
        let alone = run(inheriting(Command::new(words[0]).args(&words[1..]), ignored, blocked)).exits(0).stdout;
        for options in MODES {
            assert_eq!(
                run(inheriting(&mut record(scratch.path(), options, &words), ignored, blocked)).exits(0).stdout,
                alone
            );
        }
    }
}

#[test]
fn record_stops_and_goes_on_with_its_program() {
    let scratch = tempfile::tempdir().unwrap();
    let is_stopped = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tT");
    for options in MODES {
        // Only a process group with a parent outside it can be stopped.
        let mut command = record(scratch.path(), options, &["sh", "-c", "echo ready $$; read line"]);
        let mut session = Session::start(command.process_group(0));
        let pids = [session.wait_for("ready "), session.tool.id().to_string()];
        for (number, stops) in [(SIGTSTP, true), (SIGCONT, false), (SIGTSTP, true), (SIGCONT, false)] {
            signal(session.tool.id(), number);
            eventually("the change", || pids.iter().all(|pid| is_stopped(pid) == stops).then_some(()));
        }
        session.resume();
        assert!(session.end().0.success());
    }
}
