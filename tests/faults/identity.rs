//! Processes and libraries that could be mistaken for one another.

use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Barrier;

use steptrace::{instant, region};
use steptrace_decode::{State, Status};
use steptrace_testkit::{Decoded, command};

use crate::support::{Launch, case, is_emulated, lacks, load, os, pause, program, states, ticks, written};

fn myself(case: &str) -> Command {
    let mut command = command(std::env::current_exe().unwrap());
    command.args(std::env::args_os().skip(1)).envs(std::env::vars_os()).env("CASE", case);
    command
}

#[test]
fn a_spawned_child_and_an_exec_get_their_own_recordings() {
    let mut running = program(|| match case().as_str() {
        "first" => {
            let _span = region!("before exec");
            assert!(myself("spawned").status().unwrap().success());
            panic!("{}", myself("last").exec());
        }
        "spawned" => ticks(2),
        _ => {
            ticks(3);
            pause();
        }
    })
    .env("CASE", "first")
    // An emulator makes up a process's own start time, so there descent cannot join the three.
    .env("STEPTRACE_RUN", if is_emulated() { "emulated" } else { "" })
    .start();
    running.wait_for("paused");
    let run = load(running.dir());
    let (decoded, pid) = (Decoded::whole(&run), |index: usize| run.processes()[index].description().pid);
    assert_eq!((states(&run), written(&decoded)), (vec![State::Died, State::Exited, State::Running], vec![1, 2, 3]));
    assert_eq!((pid(0), decoded.one("before exec").status), (pid(2), Some(Status::Open)));
}

#[test]
fn two_containers_with_pid_1_stay_apart_and_only_the_living_one_is_running() {
    fn contained(body: impl FnOnce()) -> bool {
        let status = os::wait(os::fork(|| {
            // SAFETY: the call takes only a number.
            let failed = unsafe { libc::unshare(libc::CLONE_NEWPID) } != 0;
            os::exit_at_once((failed || !os::wait(os::fork(body)).success()).into());
        }));
        status.success()
    }
    let program = program(|| {
        assert!(
            contained(|| ticks(1))
                && contained(|| {
                    ticks(2);
                    pause();
                })
        )
    });
    let can_contain = Command::new("unshare").args(["--pid", "--fork", "true"]).output();
    if lacks(!is_emulated() && can_contain.is_ok_and(|output| output.status.success()), "a pid namespace") {
        return;
    }
    let mut running = program.start();
    running.wait_for("paused");
    let run = load(running.dir());
    assert!(run.processes().iter().all(|process| process.description().pid == 1));
    assert_eq!((states(&run), written(&Decoded::whole(&run))), (vec![State::Died, State::Running], vec![1, 2]));
    assert!(running.wait().status.success());
}

/// Loads a copy of the test plugin, and returns its handle and its function.
fn load_plugin(name: &str) -> (*mut libc::c_void, extern "C" fn(u64)) {
    std::fs::copy(std::env::current_exe().unwrap().with_file_name("libsteptrace_test_plugin.so"), name).unwrap();
    // SAFETY: the names are C strings, and the symbol has this type in `plugin/src/lib.rs`.
    unsafe {
        let library = libc::dlopen(CString::new(name).unwrap().as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        let work: Option<extern "C" fn(u64)> = std::mem::transmute(libc::dlsym(library, c"plugin_work".as_ptr()));
        (library, work.unwrap())
    }
}

#[test]
fn a_host_and_two_libraries_each_record_and_one_can_be_unloaded() {
    let program = program(|| {
        instant!("host");
        let ((first, work_in_first), (_, work_in_second)) = (load_plugin("./first.so"), load_plugin("./second.so"));
        let meeting = std::sync::Arc::new(Barrier::new(2));
        let worker = std::thread::spawn({
            let meeting = meeting.clone();
            move || {
                work_in_first(1);
                work_in_second(2);
                meeting.wait();
                meeting.wait();
                work_in_second(2);
            }
        });
        meeting.wait();
        // SAFETY: nothing calls into the library again.
        assert_eq!(unsafe { libc::dlclose(first) }, 0);
        meeting.wait();
        worker.join().unwrap();
        assert!(os::wait(os::fork(|| ())).success());
    });
    let recorded = program.finish();
    let decoded = recorded.decode();
    let libraries: Vec<_> = decoded.all("plugin").map(|span| (span.process, span.number("library"))).collect();
    assert_eq!((libraries, decoded.one("host").process), (vec![(1, 1), (2, 2), (2, 2)], 0));
    assert_eq!(states(&recorded.run()), [State::Exited; 3]);
    assert!(!program.env("STEPTRACE", "0").finish().dir.exists());
}
