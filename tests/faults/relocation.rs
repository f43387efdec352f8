//! Data folders on file systems that are not safe to map.

use std::path::{Path, PathBuf};

use steptrace::{instant, region};
use steptrace_decode::{Catalog, Selection, State, Status};
use steptrace_testkit::{Decoded, Scenario};
use tempfile::TempDir;

use crate::support::mounts::Mount;
use crate::support::{Launch, entries, load, only_warning, os, pause, program, states, ticks, wait_until, written};

/// A data folder on such a file system, and the local storage that stands in for it.
struct Remote {
    dir: PathBuf,
    local: TempDir,
    _mount: Mount,
}

impl Remote {
    fn on(mount: Mount) -> Self {
        Self { dir: mount.path.join("data"), local: tempfile::tempdir_in("/dev/shm").unwrap(), _mount: mount }
    }

    fn each_kind() -> impl Iterator<Item = Self> {
        [Mount::fuse(), Mount::image("btrfs", 128 << 20)].into_iter().flatten().map(Self::on)
    }

    fn host(&self, program: &Scenario) -> Scenario {
        program.clone().dir(&self.dir).env("TMPDIR", self.local.path()).env("STEPTRACE_HOST", "node-7")
    }

    fn storage(&self) -> PathBuf {
        entries(&self.local).pop().unwrap()
    }
}

fn has_rings(folder: &Path) -> bool {
    folder.join("ring-0").exists()
}

#[test]
fn the_folder_points_to_local_rings_and_gets_a_copy_at_exit() {
    extern "C" fn last_words() {
        instant!("last words");
    }
    let program = program(|| {
        // SAFETY: the handler is a plain function. It is added first, so it runs after the recorder's.
        unsafe { libc::atexit(last_words) };
        std::mem::forget(region!("outer"));
        ticks(10_000);
        assert!(steptrace::recording_folder().unwrap().starts_with(std::env::var("STEPTRACE_DIR").unwrap()));
        pause();
    });
    for remote in Remote::each_kind() {
        let mut running = remote.host(&program).env("STEPTRACE_BUFFER", "64K").start();
        running.wait_for("paused");
        let home = entries(&remote.dir).pop().unwrap();
        assert!(has_rings(&remote.storage()) && !has_rings(&home));
        let (run, found_while_running) = (load(&remote.dir), Catalog::open([&remote.dir]).unwrap());
        assert_eq!((states(&run), Decoded::whole(&run).counts().0), (vec![State::Running], 10_001));
        assert_eq!(run.processes()[0].description().home.as_ref(), Some(&home));

        let recorded = running.wait();
        assert!(recorded.status.success() && recorded.stderr.is_empty());
        assert!(has_rings(&home) && entries(&remote.local).is_empty());
        for run in [recorded.run(), found_while_running.load_newest()] {
            let decoded = Decoded::whole(&run);
            assert_eq!((states(&run), decoded.counts().0), (vec![State::Exited], 10_002));
            assert_eq!((decoded.one("outer").status, decoded.one("last words").status), (Some(Status::Open), None));
        }
    }
}

#[test]
fn the_copy_is_whole_also_before_the_process_has_gone() {
    let program = program(|| {
        ticks(10_000);
        // The C library flushes its streams last of all, and this pipe has no room for what waits.
        let (reader, writer) = std::io::pipe().unwrap();
        let (text, buffer) = (vec![0u8; 1 << 20], vec![0u8; 2 << 20].leak());
        // SAFETY: the stream owns its descriptor, and its buffer is never freed.
        unsafe {
            let stream = libc::fdopen(std::os::fd::IntoRawFd::into_raw_fd(writer), c"w".as_ptr());
            libc::setvbuf(stream, buffer.as_mut_ptr().cast(), libc::_IOFBF, buffer.len());
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
        }
        std::mem::forget(reader);
        pause();
        std::process::exit(0);
    });
    for remote in Remote::each_kind() {
        let mut running = remote.host(&program).start();
        running.wait_for("paused");
        drop(running.child().stdin.take());
        wait_until(|| entries(&remote.local).is_empty());
        let run = load(&remote.dir);
        assert_eq!((states(&run), Decoded::whole(&run).counts()), (vec![State::Exited], (10_000, 10_000, 0, 0)));
        assert!(running.child().try_wait().unwrap().is_none());
        running.kill();
    }
}

#[test]
fn after_a_crash_the_rings_are_found_if_they_are_that_recordings_own() {
    let program = program(|| {
        ticks(1_000);
        pause();
    });
    for remote in Remote::each_kind() {
        let mut running = remote.host(&program).start();
        running.wait_for("paused");
        let recorded = running.kill();
        assert_eq!((states(&recorded.run()), recorded.decode().counts().1), (vec![State::Died], 1_000));

        let (storage, aside) = (remote.storage(), remote.local.path().join("aside"));
        let is_out_of_reach = || {
            let decoded = Decoded::select(&recorded.run(), &Selection::default());
            let [damage] = &decoded.report.damage[..] else { panic!("{:?}", decoded.report.damage) };
            assert!(damage.problem.contains(&format!("{} on host node-7", storage.display())), "{damage}");
            assert!(decoded.events.is_empty());
        };
        std::fs::rename(&storage, &aside).unwrap();
        is_out_of_reach();
        std::os::unix::fs::symlink(&aside, &storage).unwrap();
        is_out_of_reach();
        std::fs::remove_file(&storage).unwrap();
        let other = program.clone().dir(remote.local.path().join("other")).finish();
        std::fs::rename(entries(&other.dir).pop().unwrap(), &storage).unwrap();
        is_out_of_reach();
        assert_eq!(Decoded::whole(&load(&aside)).counts().1, 1_000);
    }
}

#[test]
fn a_copy_that_fails_leaves_the_pointer_and_the_rings() {
    let program = program(|| {
        ticks(10_000);
        os::limit(libc::RLIMIT_FSIZE, 20_000);
    });
    let Some(remote) = Mount::fuse().map(Remote::on) else { return };
    let recorded = remote.host(&program).finish();
    assert!(only_warning(&recorded).contains(&format!("it stays in {}", remote.storage().display())));
    assert_eq!((states(&recorded.run()), recorded.decode().counts().1), (vec![State::Exited], 10_000));
}

#[test]
fn a_forked_child_and_running_threads_do_not_disturb_the_copy() {
    let program = program(|| {
        ticks(100);
        let child = os::split().unwrap_or_else(|| {
            ticks(7);
            std::process::exit(0)
        });
        assert!(os::wait(child).success());
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            ticks(5_000);
            sender.send(()).unwrap();
            ticks(u64::MAX);
        });
        receiver.recv().unwrap();
    });
    let Some(remote) = Mount::fuse().map(Remote::on) else { return };
    let recorded = remote.host(&program).env("STEPTRACE_BUFFER", "64K").finish();
    let written = written(&recorded.decode());
    assert!(written[0] >= 5_100 && written[1..] == [7], "{written:?}");
    assert!(entries(&remote.local).is_empty() && recorded.stderr.is_empty());
}

#[test]
fn retention_covers_the_copies() {
    let program = program(|| ticks(1));
    let Some(remote) = Mount::fuse().map(Remote::on) else { return };
    for _ in 0..3 {
        remote.host(&program).env("STEPTRACE_KEEP", "1").finish();
    }
    assert_eq!(states(&load(&remote.dir)), [State::Exited; 2]);
}
