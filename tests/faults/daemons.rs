//! Hosts that pull the floor away: descriptors, the working directory, privileges.

use std::os::fd::AsRawFd;

use steptrace::instant;
use steptrace_decode::State;
use steptrace_testkit::Decoded;

use crate::support::{Launch, entries, lacks, load, only_warning, os, pause, program, states, ticks};

fn close_from(first: i32) {
    // SAFETY: nothing in the child uses these descriptors again.
    (first..256).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
}

/// Makes a ring, the name table and the number of rings grow.
fn grow() {
    ticks(20_000);
    (0..1_000).for_each(|index| instant!(format!("name-{index}")));
    os::on_thread(|| instant!("new thread"));
}

#[test]
fn a_host_can_close_every_descriptor_and_reuse_the_numbers() {
    let mut running = program(|| {
        ticks(1);
        close_from(3);
        let files: Vec<_> = (0..8).map(|_| tempfile::tempfile().unwrap()).collect();
        let untouched = || assert!(files.iter().all(|file| file.metadata().unwrap().len() == 0));
        grow();
        assert!(os::wait(os::fork(untouched)).success());
        pause();
    })
    .start();
    running.wait_for("paused");
    let run = load(running.dir());
    assert_eq!((states(&run), Decoded::whole(&run).counts()), (vec![State::Running], (21_002, 21_002, 0, 0)));
}

#[test]
fn a_daemon_gets_its_standard_descriptors_back() {
    let recorded = program(|| {
        let daemon = os::fork(|| {
            close_from(0);
            grow();
            let standard = [0, 1, 2].map(|_| std::fs::File::open("/dev/null").unwrap());
            assert_eq!(standard.each_ref().map(AsRawFd::as_raw_fd), [0, 1, 2]);
        });
        assert!(os::wait(daemon).success());
    })
    .finish();
    assert_eq!(recorded.decode().counts(), (21_001, 21_001, 0, 0));
}

#[test]
fn a_host_can_change_directory() {
    let recorded = program(|| {
        ticks(1);
        std::fs::create_dir("elsewhere").and_then(|()| std::env::set_current_dir("elsewhere")).unwrap();
        grow();
        assert!(os::wait(os::fork(|| ticks(1))).success() && entries(".").is_empty());
    })
    .env("STEPTRACE_DIR", "data")
    .finish();
    assert_eq!(recorded.decode().counts(), (21_003, 21_003, 0, 0));
}

#[test]
fn a_host_that_drops_privileges_keeps_recording_in_the_space_that_it_has() {
    let program = program(|| {
        ticks(1);
        os::become_stranger();
        grow();
        ticks(1);
    });
    if lacks(os::is_root(), "root, to have privileges") {
        return;
    }
    let recorded = program.finish();
    let decoded = recorded.decode();
    assert!(only_warning(&recorded).contains("permission denied"));
    assert_eq!((decoded.counts().0, decoded.names().last()), (21_003, Some(&"tick")));
    assert_eq!((decoded.all("name-999").count(), states(&recorded.run())), (1, vec![State::Exited]));
}
