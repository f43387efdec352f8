//! `steptrace snapshot`

use std::path::Path;

use steptrace_decode::{State, Status};
use steptrace_testkit::synthetic::{Process, Site};
use steptrace_testkit::{Decoded, Scenario};

use super::{assert_same, load, workload};
use crate::tool::{Ran, json, steptrace};

fn snapshot(options: &[&str], output: &Path, input: &Path) -> Ran {
    steptrace(&[&["snapshot", "-o", output.to_str().unwrap()], options].concat(), input)
}

#[test]
fn an_archive_decodes_exactly_as_its_folder_does() {
    for seed in 0..2 {
        let scratch = tempfile::tempdir().unwrap();
        let [dir, file, copy] = ["data", "run.steptrace", "copy.steptrace"].map(|name| scratch.path().join(name));
        workload::write(&dir, seed, 12);
        snapshot(&[], &file, &dir).exits(0).says("1 process");
        snapshot(&[], &copy, &file).exits(0);
        assert_same(&Decoded::whole(&load(&file)), &Decoded::whole(&load(&dir)), "a snapshot");
        assert_eq!(std::fs::read(&file).unwrap(), std::fs::read(&copy).unwrap());
        assert_eq!(json(&["summary"], &file), json(&["summary"], &dir));
    }
}

#[test]
fn a_running_program_is_saved_with_its_open_spans() {
    let mut running = Scenario::new().env("STEPTRACE_BUFFER", "64KiB").spawn(|| {
        let _outer = steptrace::region!("outer", rows = 7u64);
        let _pending = steptrace::transfer!("tensor", from: "a", to: "b", bytes: 8u64);
        (0..20_000).for_each(|_| steptrace::region!("inner").end());
        println!("\nready");
        std::io::stdin().lines().count();
    });
    running.wait_for("ready");
    let file = running.dir().join("live.steptrace");
    snapshot(&[], &file, running.dir()).exits(0);
    let run = load(&file);
    let decoded = Decoded::whole(&run);
    assert_eq!(run.processes()[0].description().state, State::Copied);
    assert_eq!((decoded.one("outer").status, decoded.one("outer").number("rows")), (Some(Status::Open), 7));
    assert_eq!(decoded.one("tensor").status, Some(Status::Open));
    assert_eq!(decoded.counts(), running.kill().decode().counts());
}

#[test]
fn last_keeps_the_end_of_a_dead_run() {
    const SPAN_NS: u64 = 2_000_000;
    let scratch = tempfile::tempdir().unwrap();
    let [dir, file] = ["data", "last.steptrace"].map(|name| scratch.path().join(name));
    Process::new().dies().write(&dir, |recording| {
        let (mut main, site) = (recording.thread("main"), recording.site(Site::region("tick")));
        main.begin(Site::region("outer"), 0, &[]);
        (0..60_000).for_each(|index| main.span(site, index * SPAN_NS..index * SPAN_NS + 10, &[]));
    });
    for (last, spans) in [("250ms", 125), ("250 ms", 125), ("0.25s", 125), ("1m30s", 45_000)] {
        snapshot(&["--last", last], &file, &dir).exits(0);
        let (written, decoded, ..) = Decoded::whole(&load(&file)).counts();
        assert_eq!(written, 60_001);
        assert!((spans..spans + 2600).contains(&decoded), "{last}: {decoded}");
    }
    assert_eq!(Decoded::whole(&load(&file)).one("outer").status, Some(Status::Open));
    for bad in ["soon", "10", "-5s"] {
        snapshot(&["--last", bad], &file, &dir).exits(2).says("such as 250ms, 0.25s or 1m30s");
    }
}

#[test]
fn a_failure_leaves_an_existing_file_alone_and_damage_is_reported() {
    let scratch = tempfile::tempdir().unwrap();
    let [dir, file] = ["data", "run.steptrace"].map(|name| scratch.path().join(name));
    std::fs::write(&file, "earlier").unwrap();
    snapshot(&[], &file, &dir).exits(1).says("does not exist");
    assert_eq!(std::fs::read(&file).unwrap(), b"earlier");
    workload::write(&dir, 0, 4);
    let ring = load(&dir).processes()[0].description().path.join("ring-1");
    std::fs::File::options().write(true).open(ring).unwrap().set_len(80_000).unwrap();
    snapshot(&[], &file, &dir).exits(3).says("ring-1 at byte 80000");
    assert!(steptrace(&["info", "--json"], &file).json()["events"]["decoded"].as_u64().unwrap() > 1000);
}
