//! Full disks, unusable folders and resource limits.

use std::sync::Barrier;

use steptrace::{Name, instant, transfer};
use steptrace_testkit::Decoded;

use crate::support::mounts::Mount;
use crate::support::{Launch, case, entries, is_emulated, lacks, load, only_warning, os, program, sized, ticks};

fn crowd(threads: usize, events: u64) {
    let all = Barrier::new(threads);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                ticks(events);
                all.wait();
            });
        }
    });
}

#[test]
fn sixty_four_threads_on_a_tiny_file_system_get_one_warning_and_exact_counts() {
    let events = sized(500, 4_000, 100_000);
    let program = program(|| {
        ticks(1);
        crowd(64, events);
    });
    for mount in [Mount::tmpfs("size=1m"), Mount::image("ext4", 2 << 20), Mount::tmpfs("nr_inodes=12")] {
        let Some(mount) = mount else { continue };
        let recorded = program.clone().dir(mount.path.join("data")).finish();
        let (written, decoded, _, dropped) = recorded.decode().counts();
        assert!(only_warning(&recorded).contains("nearly full"));
        assert!(written == 64 * events + 1 && decoded > 0 && dropped > 0);
    }
}

#[test]
fn growing_rings_leave_the_host_a_quarter_of_a_small_file_system() {
    let program = program(|| ticks(300_000));
    let Some(mount) = Mount::tmpfs("size=2m") else { return };
    let recorded = program.dir(mount.path.join("data")).finish();
    assert!(only_warning(&recorded).contains("nearly full"));
    std::fs::write(mount.path.join("the host's"), vec![1; 512 << 10]).unwrap();
    let (written, decoded, _, dropped) = recorded.decode().counts();
    assert!(written == 300_000 && decoded > 30_000 && dropped == 0);
}

#[test]
fn a_disk_that_fills_up_stops_names_slots_and_rings_from_growing() {
    let program = program(|| {
        ticks(1);
        let filler = steptrace::recording_folder().unwrap().with_file_name("filler");
        std::fs::write(filler, vec![1; 1 << 20]).unwrap_err();
        let _pending: Vec<_> = (0..100).map(|id| transfer!("pending", from: "a", to: "b", id: id)).collect();
        for index in 0..10_000 {
            instant!(Name::new(&format!("name-{index}")), index = index);
        }
    });
    let Some(mount) = Mount::tmpfs("size=1m") else { return };
    let recorded = program.dir(mount.path.join("data")).finish();
    let decoded = recorded.decode();
    only_warning(&recorded);
    assert_eq!(decoded.counts().0, 10_101);
    let mut named = decoded.events.iter().filter(|event| event.name.starts_with("name-"));
    assert!(named.all(|event| event.name == format!("name-{}", event.number("index"))));
}

#[test]
fn an_unusable_folder_gets_one_warning() {
    let program = program(|| {
        crowd(4, 100);
        assert!(steptrace::recording_folder().is_none() && !steptrace::enabled!());
    });
    let refuses = |dir: std::path::PathBuf, why: &str| {
        let recorded = program.clone().dir(dir).finish();
        let warning = only_warning(&recorded);
        assert!(warning.contains("not recording") && warning.contains(why), "{warning}");
    };
    let scratch = tempfile::tempdir().unwrap();
    let [file, circle, pipe] = ["file", "circle", "pipe"].map(|name| scratch.path().join(name));
    std::fs::write(&file, "kept").unwrap();
    std::os::unix::fs::symlink(&circle, &circle).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    refuses(file.clone(), "is a file");
    refuses(file.join("below"), "is a file");
    refuses(pipe, "is a file");
    refuses(circle, "symbolic links");
    refuses(scratch.path().join("n".repeat(300)), "too long");
    assert_eq!(std::fs::read_to_string(file).unwrap(), "kept");
    for (options, why) in [("ro", "Read-only"), ("size=8k", "nearly full"), ("nr_inodes=4", "nearly full")] {
        let Some(mount) = Mount::tmpfs(options) else { return };
        refuses(mount.path.clone(), why);
        assert!(entries(&mount.path).is_empty(), "{options} left something behind");
    }
}

#[test]
fn a_folder_that_is_deleted_or_replaced_during_the_run_gets_one_warning() {
    let program = program(|| {
        ticks(1);
        let folder = steptrace::recording_folder().unwrap();
        std::fs::remove_dir_all(folder.parent().unwrap()).unwrap();
        if case() == "replaced" {
            std::fs::create_dir_all(folder).unwrap();
            std::fs::write(folder.join("ring-0"), "kept").unwrap();
        }
        ticks(20_000);
        steptrace::snapshot("snapshot", None).unwrap();
        let report = Decoded::select(&load("snapshot".as_ref()), &Default::default()).report;
        assert_eq!(report.damaged, 1);
        crowd(4, 10_000);
        assert!(case() != "replaced" || std::fs::read_to_string(folder.join("ring-0")).unwrap() == "kept");
    });
    for case in ["deleted", "replaced"] {
        assert!(only_warning(&program.clone().env("CASE", case).finish()).contains("moved or removed"));
    }
}

#[test]
fn a_limit_on_file_sizes_raises_no_signal() {
    let program = program(|| {
        os::limit(libc::RLIMIT_FSIZE, case().parse().unwrap());
        ticks(20_000);
    });
    let under = |bytes: u64| program.clone().env("CASE", bytes.to_string()).finish();
    // Stderr is a file too, and so is what an emulator makes of /proc.
    assert!(is_emulated() || under(0).stderr.is_empty());
    assert!(only_warning(&under(4_096)).contains("not recording"));
    for (bytes, has_ring) in [(8_192, false), (200_000, true)] {
        let recorded = under(bytes);
        let (written, decoded, ..) = recorded.decode().counts();
        assert!(only_warning(&recorded).contains("too large"));
        assert_eq!((written, decoded > 0), (20_000, has_ring));
    }
}

#[test]
fn a_process_without_descriptors_or_address_space_runs_on() {
    let program = program(|| {
        let case = case();
        if case.ends_with("later") {
            ticks(1);
        }
        let (resource, most) = match case.starts_with("descriptors") {
            true => (libc::RLIMIT_NOFILE, 3),
            false => (libc::RLIMIT_AS, (os::status("VmSize") + 512) << 10),
        };
        let before = os::limit(resource, most);
        ticks(100_000);
        os::limit(resource, before);
    });
    if is_emulated() && lacks(false, "limits that do not also bind an emulator") {
        return;
    }
    for (resource, why) in [("descriptors", "too many open files"), ("addresses", "out of memory")] {
        assert!(only_warning(&program.clone().env("CASE", resource).finish()).contains("not recording"));
        let recorded = program.clone().env("CASE", format!("{resource} later")).finish();
        let decoded = recorded.decode();
        // Root's rings grow without a descriptor.
        let has_headroom = resource == "descriptors" && os::is_root();
        assert!(if has_headroom { decoded.counts().1 == 100_001 } else { only_warning(&recorded).contains(why) });
        assert_eq!((decoded.counts().0, decoded.events.last().unwrap().number("index")), (100_001, 99_999));
    }
}

#[test]
fn a_warning_neither_kills_nor_blocks_a_host_whose_stderr_is_broken_or_full() {
    let program = program(|| {
        use std::os::fd::AsRawFd;
        let (reader, writer) = std::io::pipe().unwrap();
        let _reader = (case() == "full").then_some(reader);
        // SAFETY: the calls take numbers, and a buffer with its length.
        unsafe {
            libc::fcntl(writer.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK);
            while libc::write(writer.as_raw_fd(), [0u8; 4096].as_ptr().cast(), 4096) > 0 {}
            libc::fcntl(writer.as_raw_fd(), libc::F_SETFL, 0);
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::alarm(600);
        }
        ticks(1);
    });
    for case in ["broken", "full"] {
        assert_eq!(program.clone().env("CASE", case).env("STEPTRACE_BUFFER", "plenty").finish().decode().counts().0, 1);
    }
}

/// Asserts that a quarter of the bytes and of the inodes are free, for any user.
#[track_caller]
fn assert_reserve(mount: &Mount) {
    let path = std::ffi::CString::new(mount.path.to_str().unwrap()).unwrap();
    // SAFETY: a zeroed status is valid, the path is a C string, and the call only fills the status.
    let status = unsafe {
        let mut status: libc::statvfs = std::mem::zeroed();
        assert_eq!(libc::statvfs(path.as_ptr(), &mut status), 0);
        status
    };
    let (blocks, inodes) = ((status.f_bavail, status.f_blocks), (status.f_ffree, status.f_files));
    assert!(blocks.0 >= blocks.1 / 4 && inodes.0 >= inodes.1 / 4, "free: {blocks:?} blocks, {inodes:?} inodes");
    assert!(blocks.0 < blocks.1 / 2 || inodes.0 < inodes.1 / 2, "the test did not come near the reserve");
}

#[test]
fn many_processes_that_start_at_once_and_crash_leave_the_reserve_of_bytes_and_inodes() {
    let program = program(|| {
        // Each is a process of its own, since this one has recorded nothing.
        for _ in 0..sized(4, 10, 100) {
            let children: Vec<_> = (0..16).map(|index| os::fork(|| ticks(1 + index % 4 * 1_000))).collect();
            assert!(children.into_iter().all(|child| os::wait(child).success()));
        }
    });
    let mounts: [&dyn Fn() -> _; 3] =
        [&|| Mount::tmpfs("size=2m"), &|| Mount::tmpfs("nr_inodes=200"), &|| Mount::image("ext4", 3 << 20)];
    for mount in mounts.iter().filter_map(|mount| mount()) {
        let recorded = program.clone().dir(mount.path.join("data")).finish();
        assert_reserve(&mount);
        assert!(recorded.stderr.lines().all(|line| line.contains("nearly full")), "{}", recorded.stderr);
        assert!(recorded.decode().counts().1 > 1_000);
    }
}

/// Takes the last page of the recording's file system, and returns the file that has.
fn fill_up() -> std::path::PathBuf {
    let path = steptrace::recording_folder().unwrap().with_file_name("filler");
    let mut filler = std::fs::File::create(&path).unwrap();
    assert!((0..1 << 14).any(|_| std::io::Write::write_all(&mut filler, &[1; 4096]).is_err()));
    path
}

#[test]
fn a_seed_on_a_full_disk_wraps_and_is_copied_without_touching_its_holes() {
    let program = program(|| {
        ticks(1);
        fill_up();
        std::mem::forget((0..20u64).map(|depth| steptrace::region!("nested", depth = depth)).collect::<Vec<_>>());
        ticks(20_000);
        steptrace::snapshot("snapshot", None).unwrap();
        assert_eq!(Decoded::whole(&load("snapshot".as_ref())).all("nested").count(), 12);
    });
    for mount in [Mount::tmpfs("size=1m"), Mount::image("ext4", 2 << 20)].into_iter().flatten() {
        let decoded = program.clone().dir(mount.path.join("data")).finish().decode();
        assert_eq!((decoded.counts().0, decoded.counts().3), (20_021, 0));
        assert_eq!(decoded.all("tick").last().unwrap().number("index"), 19_999);
    }
}

#[test]
fn a_ring_that_wrapped_in_a_shortage_grows_again_after_it() {
    let is_gapless = |decoded: &Decoded| {
        let indexes: Vec<_> = decoded.all("after").map(|event| event.number("index")).collect();
        indexes.windows(2).all(|pair| pair[0] + 1 == pair[1])
    };
    let program = program(|| {
        ticks(case().parse().unwrap());
        // The name table must have this site before the disk is full.
        let after = |index: u64| instant!("after", index = index);
        after(0);
        let filler = fill_up();
        ticks(4_000);
        std::fs::remove_file(&filler).unwrap();
        for index in 0..24_000 {
            after(index);
            if index % 6_000 == 5_999 {
                let live = Decoded::whole(&load(filler.parent().unwrap()));
                assert!(is_gapless(&live) && live.events.last().unwrap().number("index") == index);
            }
        }
    });
    // This budget makes the blocks small.
    let program = program.env("STEPTRACE_BUDGET", "16M");
    for before in [1, 1_100] {
        let Some(mount) = Mount::tmpfs("size=4m") else { return };
        let decoded = program.clone().dir(mount.path.join("data")).env("CASE", before.to_string()).finish().decode();
        assert!(is_gapless(&decoded) && decoded.all("after").count() > 14_000);
        assert_eq!((decoded.counts().0, decoded.counts().3), (before + 28_001, 0));
    }
}

#[test]
fn an_overlay_on_btrfs_gets_no_mapped_file() {
    let program = program(|| {
        ticks(1);
        let folder = steptrace::recording_folder().unwrap();
        assert!(!folder.join("ring-0").exists());
    });
    let Some(btrfs) = Mount::image("btrfs", 128 << 20) else { return };
    let [lower, upper, work, merged] = ["lower", "upper", "work", "merged"].map(|name| btrfs.path.join(name));
    [&lower, &upper, &work, &merged].into_iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    let options = format!("lowerdir={},upperdir={},workdir={}", lower.display(), upper.display(), work.display());
    let mut mount = std::process::Command::new("mount");
    if !lacks(
        mount.args(["-t", "overlay", "-o", &options, "overlay"]).arg(&merged).status().unwrap().success(),
        "overlayfs",
    ) {
        assert_eq!(program.dir(merged.join("data")).finish().decode().counts(), (1, 1, 0, 0));
    }
}
