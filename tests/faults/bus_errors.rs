//! Stores that raise SIGBUS although their space was reserved, and the host's own SIGBUS.

use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;

use steptrace::{Name, instant, region, transfer};
use steptrace_decode::Shortage;
use steptrace_testkit::{Decoded, lacks_under};

use crate::support::mounts::Mount;
use crate::support::{Launch, case, os, program, ticks};

#[test]
fn truncating_a_live_file_does_not_kill_the_host() {
    if lacks_under("valgrind", "to signal a thread that has given up its signal stack") {
        return;
    }
    let program = program(|| {
        let (_open, _pending) = (region!("open"), transfer!("pending", from: "a", to: "b"));
        ticks(5_000);
        std::fs::write(steptrace::recording_folder().unwrap().join(case()), "").unwrap();
        (0..1_000).for_each(|index| instant!(Name::new(&format!("name-{index}"))));
        transfer!("later", from: "a", to: "b").end();
        os::on_thread(|| ticks(1));
        ticks(50_000);
    });
    for file in ["ring-0", "names", "process"] {
        let recorded = program.clone().env("CASE", file).finish();
        assert!(recorded.stderr.contains("not counted"), "{file}: {}", recorded.stderr);
        assert!(Decoded::select(&recorded.run(), &Default::default()).report.damaged > 0, "{file}");
    }
}

#[test]
fn a_ring_whose_blocks_a_copy_shares_keeps_what_it_has_when_the_disk_is_full() {
    let program = program(|| {
        ticks(5_000);
        let folder = steptrace::recording_folder().unwrap();
        let mut copy = std::process::Command::new("cp");
        assert!(
            copy.arg("--reflink")
                .arg(folder.join("ring-0"))
                .arg(folder.with_file_name("copy"))
                .status()
                .unwrap()
                .success()
        );
        let filler = std::fs::File::create(folder.with_file_name("filler")).unwrap();
        let mut end = 0;
        for bytes in [1 << 24, 1 << 18, 1 << 12] {
            // SAFETY: the call takes only numbers.
            while end < 1 << 30 && unsafe { libc::fallocate(filler.as_raw_fd(), 0, end, bytes) } == 0 {
                end += bytes;
            }
        }
        ticks(50_000);
    });
    let Some(mount) = Mount::image("xfs", 320 << 20) else { return };
    let decoded = program.dir(mount.path.join("data")).finish().decode();
    assert!(decoded.events.iter().take(5_000).map(|event| event.number("index")).eq(0..5_000));
    assert!(decoded.report.processes[0].dropped_for.contains(&Shortage::Severed));
}

#[test]
fn the_hosts_own_bus_errors_go_where_they_went() {
    extern "C" fn exit_with_7(_: i32) {
        os::exit_at_once(7)
    }
    let program = program(|| {
        let case = case();
        let handler = if case.starts_with("handled") { exit_with_7 as *const () as usize } else { libc::SIG_DFL };
        // SAFETY: the handler only exits. The store is meant to fault, past the end of an empty file.
        unsafe {
            os::limit(libc::RLIMIT_CORE, 0);
            if !case.starts_with("rust") {
                libc::signal(libc::SIGBUS, handler);
            }
            ticks(1);
            if case.ends_with("sent") {
                libc::raise(libc::SIGBUS);
            } else {
                let (empty, access) = (tempfile::tempfile().unwrap(), libc::PROT_WRITE);
                libc::mmap(std::ptr::null_mut(), 1, access, libc::MAP_SHARED, empty.as_raw_fd(), 0)
                    .cast::<u8>()
                    .write_volatile(1);
            }
        }
    });
    for case in ["default fault", "default sent", "rust fault", "handled fault", "handled sent"] {
        let status = program.clone().env("CASE", case).start().wait().status;
        let expected = if case.starts_with("handled") { (Some(7), None) } else { (None, Some(libc::SIGBUS)) };
        assert_eq!((status.code(), status.signal()), expected, "{case}");
    }
}

fn truncate(file: &str) {
    std::fs::write(steptrace::recording_folder().unwrap().join(file), "").unwrap();
}

#[test]
fn truncating_a_file_that_the_recorders_own_thread_reads_does_not_kill_the_host() {
    program(|| {
        ticks(1);
        steptrace::step!(0).end();
        let step = steptrace::step!(1);
        truncate("names");
        step.fail("to be saved");
    })
    .env("STEPTRACE_SLOW_STEP", "1h")
    .finish();
}

#[test]
fn a_fork_that_installs_its_own_handler_outlives_a_truncation_and_still_gets_its_signals() {
    extern "C" fn exit_with_7(_: i32) {
        os::exit_at_once(7)
    }
    let recorded = program(|| {
        ticks(1);
        let worker = os::fork(|| {
            // SAFETY: the handler only exits. PyTorch's data loaders install one like it.
            unsafe { libc::signal(libc::SIGBUS, exit_with_7 as *const () as usize) };
            ticks(5_000);
            truncate("ring-0");
            ticks(50_000);
            instant!("survived");
            std::fs::write(steptrace::recording_folder().unwrap().with_file_name("survived"), "").unwrap();
            // SAFETY: the call takes only a number.
            unsafe { libc::raise(libc::SIGBUS) };
        });
        assert_eq!(os::wait(worker).code(), Some(7));
    })
    .finish();
    assert!(recorded.dir.join("survived").exists());
}

#[test]
fn a_fork_tells_of_its_own_severed_mapping_and_not_of_its_parents() {
    let sever = || {
        ticks(5_000);
        truncate("ring-0");
        ticks(50_000);
    };
    let recorded = program(|| {
        sever();
        assert!(os::wait(os::fork(sever)).success() && os::wait(os::fork(|| ticks(5_000))).success());
    })
    .finish();
    let processes = Decoded::select(&recorded.run(), &Default::default()).report.processes;
    let severed = processes.iter().filter(|process| process.dropped_for.contains(&Shortage::Severed));
    assert_eq!((processes.len(), severed.count()), (3, 2));
}

#[test]
fn a_later_handler_that_passes_signals_back_to_the_recorders_runs_once() {
    if lacks_under("valgrind", "to nest signals on Rust's small signal stack") {
        return;
    }
    static EARLIER: std::sync::OnceLock<libc::sigaction> = std::sync::OnceLock::new();
    /// Does as Python's `faulthandler`.
    extern "C" fn pass_back(signal: i32) {
        // SAFETY: the calls only read the text and the action.
        unsafe {
            libc::write(2, c"handled\n".as_ptr().cast(), 8);
            libc::sigaction(signal, EARLIER.get().unwrap(), std::ptr::null_mut());
            libc::raise(signal);
        }
    }
    // SAFETY: a zeroed action is valid, and the calls only read and fill the actions.
    let program = program(|| unsafe {
        os::limit(libc::RLIMIT_CORE, 0);
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
        ticks(1);
        let [mut later, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
        (later.sa_sigaction, later.sa_flags) = (pass_back as *const () as usize, libc::SA_NODEFER);
        libc::sigaction(libc::SIGBUS, &later, &mut earlier);
        EARLIER.get_or_init(|| earlier);
        os::on_thread(|| ticks(1));
        libc::raise(libc::SIGBUS);
    });
    let recorded = program.start().wait();
    let said: Vec<_> = recorded.stderr.lines().filter(|line| !line.starts_with("qemu: ")).collect();
    assert_eq!((recorded.status.signal(), said), (Some(libc::SIGBUS), vec!["handled"]));
}
