//! Hosts that pull the floor away: descriptors, the working directory, privileges.

use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::Barrier;

use steptrace::{Name, instant, transfer};
use steptrace_decode::State;
use steptrace_testkit::Decoded;

use crate::support::mounts::Mount;
use crate::support::{
    Launch, bytes_in, case, entries, is_emulated, lacks, load, only_warning, os, pause, program, sized, states, ticks,
};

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

/// Takes away the process's way to its files, as the test's case says.
fn lock_out() {
    match case().as_str() {
        "user" => os::become_stranger(),
        "chroot" => std::fs::create_dir("jail").and_then(|()| std::os::unix::fs::chroot("jail")).unwrap(),
        _ => _ = os::limit(libc::RLIMIT_NOFILE, 3),
    }
}

/// Records on this many new threads at once.
fn serve(threads: usize, events: u64) {
    let all = Barrier::new(threads);
    let serve = || {
        ticks(events);
        all.wait();
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(serve)));
}

fn cannot_use_headroom() -> bool {
    lacks(os::is_root(), "root, to have privileges") || is_emulated() && lacks(false, "the system's own madvise")
}

#[test]
fn a_daemon_that_locks_itself_out_keeps_the_events_of_old_and_new_threads() {
    let events = sized(2_000, 10_000, 200_000);
    let program = program(|| {
        ticks(1);
        lock_out();
        ticks(events);
        (0..5_000).for_each(|index| instant!(Name::new(&format!("name-{index}"))));
        std::mem::forget((0..1_000).map(|id| transfer!("pending", from: "a", to: "b", id: id)).collect::<Vec<_>>());
        serve(4, events);
    });
    if cannot_use_headroom() {
        return;
    }
    for case in ["user", "chroot", "descriptors"] {
        let recorded = program.clone().env("CASE", case).finish();
        let (decoded, all, folder) = (recorded.decode(), 5 * events + 6_001, &entries(&recorded.dir)[0]);
        assert_eq!((decoded.counts(), recorded.stderr.as_str()), ((all, all, 0, 0), ""), "{case}");
        assert_eq!((decoded.all("name-4999").count(), states(&recorded.run())), (1, vec![State::Exited]));
        assert!(folder.join("process").metadata().unwrap().blocks() * 512 > 1_000 * 320, "each transfer has a slot");
        let files = entries(folder).into_iter().map(|file| file.metadata().unwrap());
        assert!(files.clone().all(|file| (file.uid(), file.mode() & 0o777) == (0, 0o600)));
        assert!(files.map(|file| file.len()).sum::<u64>() < 128 << 20 && bytes_in(folder) < (2 << 20) + 20 * all);
    }
}

#[test]
fn threads_beyond_the_spare_rings_are_counted() {
    let program = program(|| {
        ticks(1);
        os::become_stranger();
        serve(12, 10);
    });
    if cannot_use_headroom() {
        return;
    }
    let recorded = program.finish();
    assert!(only_warning(&recorded).contains("permission denied"));
    assert_eq!(recorded.decode().counts(), (121, 81, 0, 40));
}

#[test]
fn forks_that_record_and_then_drop_privileges_keep_their_events() {
    let program = program(|| {
        ticks(1);
        let worker = |is_daemon: bool| {
            // SAFETY: the call has no arguments.
            assert!(!is_daemon || unsafe { libc::setsid() } > 0);
            ticks(1);
            os::become_stranger();
            ticks(20_000);
            serve(if is_daemon { 2 } else { 0 }, 20_000);
        };
        assert!([true, false].into_iter().all(|is_daemon| os::wait(os::fork(|| worker(is_daemon))).success()));
    });
    if !cannot_use_headroom() {
        assert_eq!(program.finish().decode().counts(), (80_003, 80_003, 0, 0));
    }
}

#[test]
fn a_daemon_that_has_locked_itself_out_leaves_the_reserve() {
    let program = program(|| {
        ticks(1);
        lock_out();
        serve(4, 50_000);
    });
    for case in ["user", "chroot"] {
        let Some(mount) = Mount::tmpfs("size=2m").filter(|_| !cannot_use_headroom()) else { return };
        std::fs::set_permissions(mount.path.parent().unwrap(), PermissionsExt::from_mode(0o755)).unwrap();
        let recorded = program.clone().dir(mount.path.join("data")).env("CASE", case).finish();
        assert!(only_warning(&recorded).contains("nearly full"));
        assert_eq!(recorded.decode().counts().0, 200_001);
        std::fs::write(mount.path.join("the host's"), vec![1; 512 << 10]).unwrap();
    }
}

#[test]
fn headroom_takes_no_space_even_in_locked_memory_and_is_gone_after_an_exit() {
    let program = program(|| {
        ticks(1);
        // SAFETY: the call takes only a number. It touches each page that it can.
        unsafe { libc::mlockall(libc::MCL_CURRENT) };
        assert!(bytes_in(steptrace::recording_folder().unwrap()) <= 128 << 10);
    });
    let Some(mount) = Mount::tmpfs("size=256m") else { return };
    let recorded = program.dir(mount.path.join("data")).finish();
    let files = entries(&entries(&recorded.dir)[0]);
    assert_eq!((files.len(), recorded.decode().counts()), (4, (1, 1, 0, 0)));
    assert!(files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() < 128 << 10);
}
