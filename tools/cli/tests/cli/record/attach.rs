//! `record --attach`

use std::io::Write;
use std::path::Path;

use steptrace_decode::{State, Status};
use steptrace_testkit::{Decoded, Running, Scenario};

use super::{Session, signal, wait_for_events};
use crate::archive::load;
use crate::tool::{self, steptrace};

/// A program that records 2,000 spans for each line of its input, in a ring that holds fewer than 4,000.
fn start(dir: &Path, run: &str) -> Running {
    let mut running = Scenario::new().dir(dir).env("STEPTRACE_RUN", run).env("STEPTRACE_BUFFER", "64KiB").spawn(|| {
        let _outer = steptrace::region!("outer");
        println!("\nready");
        std::io::stdin().lines().for_each(|_| (0..2000).for_each(|_| steptrace::region!("tick").end()));
    });
    running.wait_for("ready");
    running
}

fn attach(dir: &Path, archive: &Path) -> Session {
    Session::start(tool::command().args(["record", "-o"]).arg(archive).arg("--attach").arg(dir))
}

#[test]
fn a_running_program_and_the_later_processes_of_its_run_are_followed_to_their_end() {
    let scratch = (!Scenario::is_child()).then(|| tempfile::tempdir().unwrap());
    let [dir, archive] =
        ["data", "run.steptrace"].map(|name| scratch.as_ref().map_or("".into(), |at| at.path().join(name)));
    let mut first = start(&dir, "job");
    let session = attach(&dir, &archive);
    for burst in 0..3 {
        wait_for_events(&archive, 1 + burst * 2000);
        writeln!(first.child().stdin.as_mut().unwrap()).unwrap();
    }
    let (stranger, second) = (start(&dir, "other"), start(&dir, "job"));
    wait_for_events(&archive, 6002);
    let _ended = (first.wait(), second.kill());
    let (status, stderr) = session.end();
    assert!(status.success() && stderr.contains("2 processes"), "{stderr}");
    assert_eq!(Decoded::whole(&load(&archive)).counts(), (6002, 6002, 0, 0));
    assert_eq!(std::fs::read_dir(&dir).unwrap().count(), 3);
    stranger.wait();
    steptrace(&["record", "-o", archive.to_str().unwrap(), "--attach"], &dir).exits(1).says("no program is recording");
}

#[test]
fn a_signal_finishes_the_archive_and_the_program_runs_on() {
    let scratch = (!Scenario::is_child()).then(|| tempfile::tempdir().unwrap());
    let [dir, archive] =
        ["data", "run.steptrace"].map(|name| scratch.as_ref().map_or("".into(), |at| at.path().join(name)));
    let running = start(&dir, "job");
    let session = attach(&dir, &archive);
    wait_for_events(&archive, 1);
    signal(session.tool.id(), libc::SIGTERM);
    assert!(session.end().0.success());
    assert_eq!(steptrace(&["info"], &archive).exits(0).stderr, "");
    let run = load(&archive);
    assert_eq!(run.processes()[0].description().state, State::Copied);
    assert_eq!(Decoded::whole(&run).one("outer").status, Some(Status::Open));
    assert!(running.wait().status.success());
}
