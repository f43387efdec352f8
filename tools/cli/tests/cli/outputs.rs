//! What `-o` may replace, where it leads, and what it leaves behind.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use steptrace_testkit::mounts::Mount;
use steptrace_testkit::synthetic::{Process, Site};
use steptrace_testkit::wait_until;
use tempfile::{TempDir, tempdir};

use crate::tool::{command, json, shell};

/// The commands that write one file, which is no archive.
const DERIVERS: [&str; 9] = [
    "report",
    "export -f perfetto",
    "export -f chrome",
    "export -f folded",
    "export -f xspace",
    "stepstats -f pb",
    "stepstats -f json --merged",
    "stepstats -f text --run-metadata",
    "stepstats -f tensorboard",
];

/// Has `data`, with the recording `data/one`, and its archive `a.steptrace`.
pub fn scratch(ops: u64) -> TempDir {
    let dir = tempdir().unwrap();
    let folder = Process::new().run("job").write(dir.path().join("data"), |recording| {
        let (mut main, site) = (recording.thread("main"), recording.site(Site::activity("dense", "MatMul")));
        main.step(7, 0..ops * 10, |main| (0..ops).for_each(|op| main.span(site, op * 10..op * 10 + 5, &[])));
    });
    fs::rename(folder, dir.path().join("data/one")).unwrap();
    shell(&dir, "steptrace snapshot -o a.steptrace data").exits(0);
    dir
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let within = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => [(path.clone(), fs::read(path).unwrap_or_default())].into(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| within(entry.unwrap().path())).collect()
}

#[test]
fn no_recording_or_archive_is_replaced_by_anything_else() {
    let dir = scratch(3);
    let setup = "ln -s a.steptrace link.json; ln a.steptrace hard.tfevents; ln -s data/one inside
        ln data/one/ring-0 ring.copy; mkdir steps; cp a.steptrace steps/step-7.pb
        (printf X; tail -c +2 a.steptrace) > damaged.steptrace
        steptrace export -f parquet -o tables data; cp a.steptrace tables/spans/*/*/*.parquet
        steptrace export -f xspace -o logs data; cp a.steptrace logs/plugins/profile/*/*.pb";
    shell(&dir, setup).exits(0);
    let before = files(dir.path());
    let parts = ["data/one/ring-0", "inside/process", "data/one/names", "inside/ring-9", "ring.copy"];
    let archives = ["a.steptrace", "link.json", "hard.tfevents", "damaged.steptrace", "- >> a.steptrace"];
    for words in DERIVERS {
        for output in parts.iter().chain(&archives) {
            shell(&dir, &format!("steptrace {words} data -o {output}")).exits(1);
        }
    }
    for part in parts {
        shell(&dir, &format!("steptrace snapshot a.steptrace -o {part}")).exits(1).says("recording");
        assert_eq!(
            shell(&dir, &format!("steptrace record -o {part} -- echo ran")).exits(1).says("recording").stdout,
            ""
        );
    }
    for words in [
        "report -o a.steptrace",
        "stepstats --each -o steps",
        "export -f parquet -o tables",
        "export -f xspace -o logs",
    ] {
        shell(&dir, &format!("steptrace {words} a.steptrace")).exits(1).says("it is an archive");
    }
    assert!(files(dir.path()) == before);
    shell(&dir, "for _ in 1 2; do steptrace report -o inside/report.html data; done").exits(0);
}

#[test]
fn an_archive_is_replaced_only_by_one_that_was_not_made_from_it() {
    let dir = scratch(3);
    shell(&dir, "ln -s a.steptrace link; ln a.steptrace hard").exits(0);
    let before = files(dir.path());
    for script in [
        "steptrace snapshot --last 1ns -o a.steptrace a.steptrace",
        "steptrace snapshot -o link data a.steptrace",
        "steptrace snapshot -o hard link",
        "STEPTRACE_DIR=a.steptrace steptrace snapshot -o a.steptrace",
        "steptrace snapshot -o a.steptrace - < a.steptrace",
        "cat a.steptrace | steptrace snapshot -o a.steptrace -",
    ] {
        shell(&dir, script).exits(1).says("an archive that this command reads");
    }
    assert!(files(dir.path()) == before);
    let other = scratch(5);
    shell(&dir, &format!("steptrace snapshot -o link {}/a.steptrace; test -L link", other.path().display())).exits(0);
    assert_eq!(json(&["info"], dir.path().join("a.steptrace"))["events"]["decoded"], 6);
}

#[test]
fn a_descriptor_is_written_where_it_stands() {
    let dir = scratch(3);
    shell(&dir, "ln -s /dev/stdout link").exits(0);
    let routes = ["/dev/stdout >> log", "/dev/fd/7 7>> log", "/proc/self/fd/7 7>> log", "link >> log", "- >> log"];
    for words in DERIVERS.into_iter().chain(["snapshot"]) {
        shell(&dir, &format!("steptrace {words} data -o - | cat > alone")).exits(0);
        let alone = fs::read(dir.path().join("alone")).unwrap();
        for route in routes.into_iter().chain((words != "snapshot").then_some("/dev/stderr 2>> log")) {
            shell(&dir, &format!("echo before > log; steptrace {words} data -o {route}")).exits(0);
            let log = fs::read(dir.path().join("log")).unwrap();
            assert!(log.starts_with(b"before\n") && log.len() == 7 + alone.len(), "{words} -o {route}");
        }
    }
    let shared =
        shell(&dir, "(echo before; steptrace export -f folded -o /dev/stdout data; echo after) > log; cat log");
    let lines: Vec<_> = shared.stdout.lines().collect();
    assert!(matches!(lines[..], ["before", .., op, "after"] if op.contains("dense")), "{lines:?}");
}

#[test]
fn a_path_that_ends_with_a_slash_is_a_folder() {
    let dir = scratch(3);
    let before = files(dir.path());
    for words in ["report data", "export -f chrome data", "stepstats data", "snapshot data"] {
        for output in ["new/", "new/.", "data"] {
            shell(&dir, &format!("steptrace {words} -o {output}")).exits(1).says("names a folder");
        }
    }
    shell(&dir, "steptrace record -o new/ -- true").exits(1).says("names a folder");
    assert!(files(dir.path()) == before);
    for words in ["export -f parquet", "export -f xspace", "stepstats --each", "stepstats -f tensorboard"] {
        shell(&dir, &format!("steptrace {words} -o new.tfevents/ data")).exits(0);
        assert!(!files(&dir.path().join("new.tfevents")).is_empty());
        fs::remove_dir_all(dir.path().join("new.tfevents")).unwrap();
    }
}

/// Signals the tool while it has a file open in `folder`, and returns what is left there.
fn interrupt(words: &[&str], input: &Path, folder: &Path, signal: i32) -> BTreeMap<PathBuf, Vec<u8>> {
    for _ in 0..20 {
        let mut tool = command().args(words).arg(input).current_dir(folder).spawn().unwrap();
        let pid = tool.id();
        let is_writing = || {
            let mut open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            open.any(|entry| entry.path().read_link().is_ok_and(|file| file.starts_with(folder) && file != folder))
        };
        let mut ended = None;
        wait_until(|| {
            ended = tool.try_wait().unwrap();
            ended.is_some() || is_writing()
        });
        if ended.is_none() {
            // SAFETY: `kill` touches no memory, and the child has not been waited for.
            unsafe { libc::kill(pid as i32, signal) };
        }
        let status = tool.wait().unwrap();
        // FUSE keeps a removed file under such a name until it hears that the file is closed.
        wait_until(|| files(folder).keys().all(|file| !file.to_string_lossy().contains(".fuse_hidden")));
        let left = files(folder);
        left.keys().for_each(|file| _ = fs::remove_file(file));
        // On a busy machine, the signal can come when the output is whole.
        if status.signal() == Some(signal) && left.keys().all(|file| file.to_string_lossy().contains("/.steptrace-")) {
            return left;
        }
    }
    panic!("{words:?} was never interrupted");
}

#[test]
fn an_interrupted_command_leaves_no_file() {
    let dir = scratch(200_000);
    let mounts =
        [(Mount::tmpfs("size=256m"), libc::SIGKILL), (Mount::fuse(), libc::SIGTERM), (Mount::fuse(), libc::SIGRTMIN())];
    for (mount, signal) in &mounts {
        let Some(mount) = mount else { continue };
        for words in
            [&["export", "-o", "t.json"][..], &["export", "-o", "t.parquet"], &["snapshot", "-o", "t.steptrace"]]
        {
            let left = interrupt(words, &dir.path().join("data"), &mount.path, *signal);
            assert!(left.is_empty(), "{words:?} left {:?} on signal {signal}", left.keys());
        }
    }
}
