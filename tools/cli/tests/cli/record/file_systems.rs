//! `record -o` on a real file system that is full, or that is not safe to map.

use std::path::Path;
use std::process::Command;

use steptrace_testkit::{Decoded, lacks};

use super::program;
use crate::archive::load;
use crate::tool::{self, Ran, run, steptrace};

/// Runs `script` in `scratch`, with mounts of its own. `$0` is the tool, and `$@` the program.
fn with_mounts(scratch: &Path, script: &str, words: &[String]) -> Option<Ran> {
    let unshare = ["--mount", "--map-root-user", "sh", "-c"];
    let probe = Command::new("unshare").args(unshare).arg("mount -t tmpfs none \"$0\"").arg(scratch).output();
    if lacks(probe.is_ok_and(|output| output.status.success()), "`unshare --mount` and the right to mount a tmpfs") {
        return None;
    }
    let mut command = steptrace_testkit::command("unshare");
    Some(run(command.current_dir(scratch).args(unshare).arg(script).arg(tool::command().get_program()).args(words)))
}

fn much() {
    for number in 0..300_000u64 {
        steptrace::region!("tick", number = number, noise = steptrace_format::layout::mix(number, 1)).end();
    }
    println!("\nunharmed");
}

#[test]
fn a_full_disk_ends_in_a_readable_archive_and_a_clear_message() {
    let (words, scratch) = (program(much), tempfile::tempdir().unwrap());
    let script =
        "mkdir disk && mount -t tmpfs -o size=1m none disk && mount -t tmpfs -o size=1g none /dev/shm || exit 9
        echo earlier > disk/old.steptrace
        \"$0\" record -o disk/old.steptrace -- \"$@\"; echo exit $?; cp disk/* .; rm disk/*
        \"$0\" record -o disk/new.steptrace -- \"$@\"; echo exit $?; cp disk/* .
        \"$0\" clean --keep 0 /dev/shm && ls -A /dev/shm | wc -l";
    let Some(ran) = with_mounts(scratch.path(), script, &words) else { return };
    let ran = ran.exits(0).says("cannot write more of disk/new.steptrace: No space left on device");
    assert_eq!(ran.stdout.matches("unharmed\nexit 1\n").count(), 2, "{}", ran.stdout);
    assert!(ran.stdout.contains("Removed 2 runs") && ran.stdout.ends_with("\n0\n"), "{}", ran.stdout);
    assert_eq!(std::fs::read(scratch.path().join("old.steptrace")).unwrap(), b"earlier\n");
    for archive in ["new.steptrace", "old.steptrace.partial"].map(|name| scratch.path().join(name)) {
        steptrace(&["info"], &archive).exits(0).says("lacks the end of its run");
        let decoded = Decoded::whole(&load(&archive));
        assert!(decoded.events.len() > 20_000);
        assert!(decoded.events.iter().zip(0..).all(|(tick, number)| tick.number("number") == number));
    }
}

#[test]
fn a_limit_on_file_sizes_is_a_full_disk() {
    let (words, scratch) = (program(much), tempfile::tempdir().unwrap());
    // The limit is the tool's alone, so that the rings can grow.
    let script =
        "ulimit -S -f 2000; exec \"$0\" record -o run.steptrace -- sh -c 'ulimit -f hard; exec \"$@\"' sh \"$@\"";
    let mut command = steptrace_testkit::command("sh");
    command.current_dir(scratch.path()).env("STEPTRACE_BUDGET", "9000T").env("TMPDIR", scratch.path());
    let script = script.replace("hard", "$(ulimit -H -f)");
    let ran = run(command.args(["-c", &script]).arg(tool::command().get_program()).args(words));
    assert!(ran.exits(1).says("File too large").stdout.contains("unharmed"));
    assert!(Decoded::whole(&load(&scratch.path().join("run.steptrace"))).events.len() > 20_000);
}

#[test]
fn rings_that_move_to_local_storage_are_drained_and_cleaned() {
    let words = program(|| {
        (0..20_000).for_each(|_| steptrace::region!("tick").end());
        if std::env::var_os("DIE").is_some() {
            super::signal(std::process::id(), libc::SIGKILL);
        }
    });
    let scratch = tempfile::tempdir().unwrap();
    let script = r#"mkdir below fuse local && bindfs below fuse || exit 77
        trap 'umount fuse' EXIT
        export STEPTRACE_BUDGET=9000T
        TMPDIR=$PWD/fuse "$0" record -o exited.steptrace -- env TMPDIR="$PWD/local" "$@" >&2
        TMPDIR=$PWD/fuse "$0" record -o died.steptrace -- env TMPDIR="$PWD/local" DIE=1 "$@" >&2
        find fuse local -mindepth 1 | wc -l
        TMPDIR=$PWD/local STEPTRACE=1 STEPTRACE_DIR=fuse DIE=1 "$@" >&2
        ls local | wc -l
        "$0" clean --keep 0 fuse >&2
        find fuse local -mindepth 1 | wc -l"#;
    let Some(ran) = with_mounts(scratch.path(), script, &words) else { return };
    if lacks(ran.code != Some(77), "FUSE and bindfs") {
        return;
    }
    assert_eq!(ran.stdout, "0\n1\n0\n", "{}", ran.stderr);
    for archive in ["exited.steptrace", "died.steptrace"] {
        assert_eq!(Decoded::whole(&load(&scratch.path().join(archive))).counts(), (20_000, 20_000, 0, 0));
    }
}

#[test]
fn a_pipe_that_nobody_reads_is_a_failure() {
    let (scratch, (reader, writer)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    // Another test's child can hold the reader for a moment, between its fork and its exec.
    drop(reader);
    super::eventually("the pipe's closing", || std::io::Write::write_all(&mut &writer, b"x").err());
    let mut command = super::record(scratch.path(), &["-o", "/dev/stdout"], &["true"]);
    run(command.stdout(writer)).exits(1).says("cannot write /dev/stdout: Broken pipe");
}

fn waiting_bytes(pipe: &std::io::PipeReader) -> i32 {
    let mut bytes = 0;
    // SAFETY: the request writes one integer.
    assert_eq!(unsafe { libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(pipe), libc::FIONREAD, &mut bytes) }, 0);
    bytes
}

#[test]
fn a_stalled_pipe_does_not_keep_the_tool_from_ending() {
    let (words, scratch) = (program(much), tempfile::tempdir().unwrap());
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = super::record(scratch.path(), &["-o", "/dev/stdout"], &words);
    command.env("STEPTRACE_BUDGET", "9000T").env("TMPDIR", scratch.path());
    let mut tool = command.stdout(writer).stderr(std::process::Stdio::null()).spawn().unwrap();
    super::eventually("a stalled pipe", || (waiting_bytes(&reader) > 32_768).then_some(()));
    let status = super::eventually("the tool's end", || {
        super::signal(tool.id(), libc::SIGTERM);
        tool.try_wait().unwrap()
    });
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(libc::SIGTERM));
}
