//! The program behaves as it does without `record`.

use std::io::Write;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};

use super::{Session, program, record, signal};
use crate::tool::{self, json, run};

const MODES: [&[&str]; 2] = [&[], &["-o", "run.steptrace"]];

#[test]
fn only_this_run_is_summarized() {
    let words = program(|| steptrace::region!(&std::env::var("NAME").unwrap()).end());
    let scratch = tempfile::tempdir().unwrap();
    for (name, other, run_id) in [("earlier", "later", ""), ("later", "earlier", "job"), ("again", "later", "job")] {
        let mut command = record(scratch.path(), &[], &words);
        let ran = run(command.env("NAME", name).env("STEPTRACE", "off").env("STEPTRACE_RUN", run_id)).exits(0);
        assert!(ran.stdout.contains(name) && !ran.stdout.contains(other), "{}", ran.stdout);
    }
    assert_eq!(json(&["info"], scratch.path().join("steptrace.data"))["runs"][1]["id"], "job");
}

#[test]
fn settings_that_are_given_stay() {
    let scratch = tempfile::tempdir().unwrap();
    let echo = ["sh", "-c", "echo $STEPTRACE ${#STEPTRACE_RUN}"];
    for (name, value, expected) in [
        ("STEPTRACE", "", "1 16\n"),
        ("STEPTRACE", "2,memory=0", "2,memory=0 16\n"),
        ("STEPTRACE", "standby", "standby 16\n"),
        ("STEPTRACE", "loud", "1 16\n"),
        ("STEPTRACE_RUN", "job", "1 3\n"),
        ("SLURM_JOB_ID", "7", "1 0\n"),
    ] {
        assert_eq!(
            run(record(scratch.path(), &[], &echo).env(name, value)).exits(0).stdout,
            expected,
            "{name}={value}"
        );
    }
}

#[test]
fn nvtx_gets_the_library_that_came_with_the_tool_unless_it_has_another() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let prefix = scratch.path().canonicalize().unwrap();
    let (tool, library) = (prefix.join("bin/steptrace"), prefix.join("lib/libsteptrace.so"));
    ["bin", "lib"].into_iter().for_each(|folder| std::fs::create_dir(prefix.join(folder)).unwrap());
    std::fs::hard_link(env!("CARGO_BIN_EXE_steptrace"), &tool).unwrap();
    let seen = |given: Option<&str>| {
        let mut command = steptrace_testkit::command(&tool);
        command.current_dir(&prefix).args(["record", "--", "sh", "-c", "printf %s \"${NVTX_INJECTION64_PATH-unset}\""]);
        run(command.env_remove("NVTX_INJECTION64_PATH").envs(given.map(|path| ("NVTX_INJECTION64_PATH", path)))).stdout
    };
    assert_eq!(seen(None), "unset");
    std::fs::write(&library, "").unwrap();
    assert_eq!(
        [None, Some("/another/tool.so"), Some("")].map(seen),
        [library.to_str().unwrap(), "/another/tool.so", ""]
    );
}

#[test]
fn streams_and_the_exit_code_pass_through() {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::write(scratch.path().join("input"), "to stdout\n").unwrap();
    for options in MODES {
        let mut command = record(scratch.path(), options, &["sh", "-c", "cat; echo to stderr >&2; exit 7"]);
        let ran = run(command.stdin(std::fs::File::open(scratch.path().join("input")).unwrap()));
        assert_eq!(ran.exits(7).says("to stderr").says("nothing was recorded").stdout, "to stdout\n");
        run(&mut record(scratch.path(), options, &["./missing"])).exits(127).says("cannot run ./missing");
        run(&mut record(scratch.path(), options, &["./input"])).exits(126).says("cannot run ./input");
        assert!(!scratch.path().join("run.steptrace").exists());
    }
}

#[test]
fn signals_reach_the_program_and_its_death_is_repeated() {
    let scratch = tempfile::tempdir().unwrap();
    let script = "trap 'echo handled' USR1; echo ready; while read line || [ $((tries += 1)) -lt 9 ]; do :; done";
    for options in MODES {
        let mut session = Session::start(&mut record(scratch.path(), options, &["sh", "-c", script]));
        session.wait_for("ready");
        signal(session.tool.id(), libc::SIGUSR1);
        // A shell can leave a trap until its `read` returns.
        let mut input = session.tool.stdin.take().unwrap();
        let feeder = std::thread::spawn(move || while writeln!(input).is_ok() {});
        session.wait_for("handled");
        signal(session.tool.id(), libc::SIGTERM);
        assert_eq!(session.end().0.signal(), Some(libc::SIGTERM));
        feeder.join().unwrap();
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let scratch = tempfile::tempdir().unwrap();
    let script = "trap '' HUP; exec \"$0\" record -- sh -c 'kill -HUP $$; echo alive'";
    let mut command = steptrace_testkit::command("sh");
    command.current_dir(scratch.path()).args(["-c", script]).arg(tool::command().get_program());
    assert_eq!(run(&mut command).exits(0).stdout, "alive\n");
}

#[test]
fn ctrl_c_on_a_terminal_arrives_once() {
    let words = program(|| {
        use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
        static COUNTS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
        extern "C" fn count(signal: i32) {
            COUNTS[usize::from(signal == libc::SIGUSR1)].fetch_add(1, SeqCst);
        }
        // SAFETY: the handler only adds to an atomic.
        let _ =
            [libc::SIGINT, libc::SIGUSR1].map(|signal| unsafe { libc::signal(signal, count as *const () as usize) });
        for (awaited, line) in COUNTS.iter().zip(["ready", "interrupted"]) {
            println!("\n{line}");
            super::eventually("a signal", || (awaited.load(SeqCst) > 0).then_some(()));
        }
        std::process::exit(COUNTS[0].load(SeqCst) as i32);
    });
    let (scratch, mut master, mut slave) = (tempfile::tempdir().unwrap(), 0, 0);
    // SAFETY: the call fills in two new descriptors, which are then owned here.
    let (mut terminal, _slave) = unsafe {
        assert_eq!(libc::openpty(&mut master, &mut slave, std::ptr::null_mut(), std::ptr::null(), std::ptr::null()), 0);
        (std::fs::File::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
    };
    let mut command = record(scratch.path(), &[], &words);
    // SAFETY: both calls are safe after a fork.
    unsafe {
        command.pre_exec(move || {
            libc::setsid();
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::ioctl(slave, libc::TIOCSCTTY, 0);
            Ok(())
        })
    };
    let mut session = Session::start(&mut command);
    session.wait_for("ready");
    // While the tool is stopped it cannot repeat the signal so soon that the two would merge.
    signal(session.tool.id(), libc::SIGSTOP);
    terminal.write_all(b"\x03").unwrap();
    session.wait_for("interrupted");
    signal(session.tool.id(), libc::SIGCONT);
    super::eventually("the tool's taking the signal", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", session.tool.id())).unwrap();
        (status.contains("ShdPnd:\t0000000000000000") && status.contains("State:\tS")).then_some(())
    });
    signal(session.tool.id(), libc::SIGUSR1);
    assert_eq!(session.end().0.code(), Some(1));
}
