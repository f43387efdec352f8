//! The advice on loss names its cause.

use steptrace::instant;
use steptrace_testkit::mounts::Mount;
use steptrace_testkit::{Scenario, lacks};

use crate::tool::steptrace;

fn flood() {
    (0..100_000u64).for_each(|index| instant!("tick", index = index));
}

/// The notes of `summary`, which must be those of other commands and of an archive too.
fn notes(scenario: Scenario, body: impl FnOnce()) -> String {
    let recorded = scenario.run(body);
    let (scratch, notes) = (tempfile::tempdir().unwrap(), steptrace(&["summary"], &recorded.dir).exits(0).stderr);
    let archive = scratch.path().join("a.steptrace");
    steptrace(&["snapshot", "-o", archive.to_str().unwrap()], &recorded.dir).exits(0);
    assert_eq!(steptrace(&["stacks"], &archive).exits(0).stderr, notes);
    notes
}

#[track_caller]
fn assert_blames(notes: &str, cause: &str) {
    let causes = ["STEPTRACE_BUFFER", "STEPTRACE_BUDGET", "nearly full", "permission", "open files", "signal handler"];
    assert_eq!(causes.into_iter().filter(|cause| notes.contains(cause)).collect::<Vec<_>>(), [cause], "{notes}");
}

#[test]
fn a_full_ring_is_blamed_on_the_setting_that_bounds_it() {
    for (setting, when_full) in
        ["STEPTRACE_BUFFER", "STEPTRACE_BUDGET"].iter().flat_map(|it| [(it, "overwrite"), (it, "stop")])
    {
        let scenario = Scenario::new().env(setting, "256K").env("STEPTRACE_WHEN_FULL", when_full);
        assert_blames(&notes(scenario, flood), setting);
    }
}

#[test]
fn a_small_file_system_is_blamed() {
    let Some(mount) = Mount::tmpfs("size=1m") else { return };
    assert_blames(&notes(Scenario::new().dir(mount.path.join("data")), flood), "nearly full");
}

/// Has more threads at once than root has spare rings.
fn crowd() {
    let all = std::sync::Barrier::new(20);
    let join = || {
        instant!("crowd");
        all.wait();
    };
    std::thread::scope(|scope| (0..20).for_each(|_| _ = scope.spawn(join)));
}

#[test]
fn threads_without_rings_are_blamed_on_descriptors() {
    let body = || {
        instant!("first");
        // SAFETY: the call only reads the limits.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 3, rlim_max: 3 }) };
        crowd();
    };
    assert_blames(&notes(Scenario::new(), body), "open files");
}

#[test]
fn threads_without_rings_are_blamed_on_a_permission() {
    // SAFETY: the call has no arguments.
    if lacks(unsafe { libc::geteuid() } == 0, "root, to have privileges") {
        return;
    }
    let body = || {
        instant!("first");
        // SAFETY: the call takes only a number.
        assert_eq!(unsafe { libc::setuid(65534) }, 0);
        crowd();
    };
    assert_blames(&notes(Scenario::new(), body), "permission");
}

#[test]
fn an_event_from_inside_the_recorder_is_blamed_on_that() {
    extern "C" fn in_fork_handler() {
        instant!("inside");
    }
    let body = || {
        // SAFETY: the handler is a function, and the child only exits.
        unsafe {
            libc::pthread_atfork(Some(in_fork_handler), None, None);
            instant!("first");
            match libc::fork() {
                0 => libc::_exit(0),
                child => assert_eq!(libc::waitpid(child, std::ptr::null_mut(), 0), child),
            }
        }
    };
    assert_blames(&notes(Scenario::new(), body), "signal handler");
}

#[test]
fn a_recording_without_causes_says_that_it_has_none() {
    let kept = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/format-1.0/recording");
    steptrace(&["summary"], kept).exits(0).says("were overwritten; the recording does not say why");
}
