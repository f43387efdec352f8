//! `record -o` keeps what the rings cannot, and whoever dies, the archive tells the truth.

use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use steptrace_decode::{GapCause, Selection, State, Status};
use steptrace_format::layout::RingHeader;
use steptrace_testkit::Decoded;

use super::{Session, eventually, pause, program, record, signal, wait_for_events};
use crate::archive::{frames, load, load_bytes};
use crate::tool::{run, steptrace};

const TO_FILE: &[&str] = &["-o", "run.steptrace"];

fn ticks(numbers: std::ops::Range<u64>) {
    numbers.for_each(|number| steptrace::region!("tick", number = number).end());
}

fn numbers(decoded: &Decoded) -> Vec<u64> {
    decoded.all("tick").map(|tick| tick.number("number")).collect()
}

fn with_tiny_rings(scratch: &Path, words: &[String]) -> Session {
    Session::start(record(scratch, TO_FILE, words).env("STEPTRACE_BUFFER", "64KiB"))
}

#[test]
fn a_run_that_laps_its_ring_is_kept_whole_and_can_be_cut_anywhere() {
    const BURST: u64 = 2000;
    const BURSTS: u64 = 4;
    let words = program(|| {
        let _outer = steptrace::region!("outer");
        let pending = steptrace::transfer!("tensor", from: "a", to: "b", bytes: 8u64);
        for burst in 0..BURSTS {
            steptrace::instant!(&format!("burst {burst}"));
            ticks(burst * BURST..(burst + 1) * BURST);
            pause();
        }
        drop(pending);
    });
    let scratch = tempfile::tempdir().unwrap();
    let (mut session, archive) = (with_tiny_rings(scratch.path(), &words), scratch.path().join("run.steptrace"));
    let mut rings = None;
    for burst in 1..=BURSTS {
        let folder = rings.insert(session.paused().1.parent().unwrap().to_owned());
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        wait_for_events(&archive, 2 + burst * (BURST + 1));
        session.resume();
    }
    let (status, stderr) = session.end();
    assert!(
        status.success() && stderr.contains("wrote run.steptrace: 1 process") && stderr.contains("tick"),
        "{stderr}"
    );
    assert!(!rings.unwrap().exists());
    assert_eq!(archive.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let decoded = Decoded::whole(&load(&archive));
    assert!(numbers(&decoded).into_iter().eq(0..BURSTS * BURST));
    assert_eq!(load(&archive).processes()[0].description().state, State::Exited);
    assert!(decoded.events.iter().all(|event| event.status.is_none_or(|status| status == Status::Complete)));

    let bytes = std::fs::read(&archive).unwrap();
    let cuts = frames(&bytes).into_iter().filter_map(|frame| load_bytes(&bytes[..frame.bytes.end - 1]).ok());
    let mut seen_open = 0;
    for cut in cuts.map(|run| Decoded::select(&run, &Selection::default())) {
        assert_eq!((cut.report.damaged, cut.counts().2), (1, 0), "{:?}", cut.report.damage);
        let ticks = numbers(&cut);
        let stray = cut.all("tick").zip(0..).find(|(tick, expected)| tick.number("number") != *expected);
        // Before the first chunk there are only the slots, which can hold any one tick.
        let is_only_a_slot = ticks.len() == 1 && !cut.names().contains(&"burst 0");
        assert!(stray.is_none() || is_only_a_slot, "{stray:?}");
        if !ticks.is_empty() && !cut.names().contains(&"burst 3") {
            assert_eq!([cut.one("outer").status, cut.one("tensor").status], [Some(Status::Open); 2]);
            seen_open += 1;
        }
    }
    assert!(seen_open >= 3);
}

#[test]
fn a_drain_that_falls_behind_counts_exactly_and_the_program_never_waits() {
    let words = program(|| {
        for range in [0..100, 100..50_000, 50_000..50_100] {
            ticks(range);
            pause();
        }
    });
    let scratch = tempfile::tempdir().unwrap();
    let mut command = record(scratch.path(), &["-q", "-o", "run.steptrace"], &words);
    let (mut session, archive) =
        (Session::start(command.env("STEPTRACE_BUFFER", "64KiB")), scratch.path().join("run.steptrace"));
    session.paused();
    wait_for_events(&archive, 100);
    signal(session.tool.id(), libc::SIGSTOP);
    session.resume();
    session.paused();
    signal(session.tool.id(), libc::SIGCONT);
    wait_for_events(&archive, 50_000);
    session.resume();
    session.paused();
    session.resume();
    let (status, stderr) = session.end();
    assert!(status.success() && stderr.contains("of 50,100 events were overwritten"), "{stderr}");
    let decoded = Decoded::whole(&load(&archive));
    let (kept, (written, _, overwritten, dropped)) = (numbers(&decoded), decoded.counts());
    assert_eq!((written, dropped, decoded.report.processes[0].gaps.len()), (50_100, 0, 1));
    assert!(kept.iter().copied().eq((0..100).chain(100 + overwritten..50_100)) && kept.len() > 2000);
}

#[test]
fn the_rest_of_a_block_that_was_archived_in_part_is_an_ordinary_loss() {
    let words = program(|| {
        ticks(0..1);
        pause();
        let ring = std::fs::File::open(steptrace::recording_folder().unwrap().join("ring-0")).unwrap();
        let has_wrapped = || {
            let mut words = [0; RingHeader::WORDS * 8];
            ring.read_exact_at(&mut words, 0).unwrap();
            let header = RingHeader::from(std::array::from_fn(|at| u64::from_le_bytes(words.as_chunks().0[at])));
            header.newest > header.blocks
        };
        (1..).take_while(|_| !has_wrapped()).for_each(|number| ticks(number..number + 1));
        pause();
    });
    let scratch = tempfile::tempdir().unwrap();
    let (mut session, archive) = (with_tiny_rings(scratch.path(), &words), scratch.path().join("run.steptrace"));
    session.paused();
    wait_for_events(&archive, 1);
    signal(session.tool.id(), libc::SIGSTOP);
    session.resume();
    session.paused();
    signal(session.tool.id(), libc::SIGCONT);
    session.resume();
    assert!(session.end().0.success());
    let copy = scratch.path().join("copy.steptrace");
    steptrace(&["snapshot", "-o", copy.to_str().unwrap()], &archive).exits(0);
    for run in [load(&archive), load(&copy)] {
        let decoded = Decoded::whole(&run);
        let [gap] = decoded.report.processes[0].gaps[..] else { panic!("{:?}", decoded.report) };
        assert_eq!((gap.cause, &numbers(&decoded)[..2]), (GapCause::Overwritten, &[0, 1 + decoded.counts().2][..]));
        assert!(run.processes()[0].lost_events_during(gap.start_ns, gap.end_ns));
    }
}

#[test]
fn racing_the_writers_tears_nothing_and_miscounts_nothing() {
    let each: u64 = std::env::var("RACED_EVENTS").map_or(60_000, |events| events.parse().unwrap());
    let words = program(|| {
        let work = || (0..each).for_each(|number| steptrace::region!(&format!("n{}", number / 50), n = number).end());
        std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(work)));
    });
    let scratch = tempfile::tempdir().unwrap();
    run(record(scratch.path(), &["-q", "-o", "run.steptrace"], &words).env("STEPTRACE_BUFFER", "64KiB")).exits(0);
    let decoded = Decoded::whole(&load(&scratch.path().join("run.steptrace")));
    assert_eq!((decoded.counts().0, decoded.counts().3), (2 * each, 0));
    let mut seen = std::collections::HashSet::new();
    for event in &decoded.events {
        assert_eq!(event.name, format!("n{}", event.number("n") / 50));
        assert!(seen.insert((event.thread, event.number("n"))), "{event:?} is repeated");
    }
    assert!(seen.len() > 1000);
}

#[test]
fn children_and_new_threads_are_followed() {
    let words = program(|| {
        let depth: u64 = std::env::var("DEPTH").map_or(0, |depth| depth.parse().unwrap());
        (0..5).for_each(|_| std::thread::spawn(|| ticks(0..100)).join().unwrap());
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| ticks(0..1000))));
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(std::env::args().skip(1)).env("DEPTH", (depth + 1).to_string());
        match depth {
            0 => assert!(again.status().unwrap().success()),
            // The last one outlives the program.
            1 => _ = again.spawn().map(|child| (child, pause())).unwrap(),
            _ => {
                println!("\nlast");
                eventually("the file", || Path::new("go on").exists().then_some(()));
                ticks(0..7);
            }
        }
    });
    let scratch = tempfile::tempdir().unwrap();
    let mut session = Session::start(&mut record(scratch.path(), TO_FILE, &words));
    session.wait_for("last");
    session.resume();
    let mut notes = std::io::BufReader::new(session.tool.stderr.as_mut().unwrap());
    assert!(std::io::BufRead::lines(&mut notes).any(|line| line.unwrap().contains("still records")));
    std::fs::write(scratch.path().join("go on"), "").unwrap();
    assert!(session.end().0.success());
    let run = load(&scratch.path().join("run.steptrace"));
    let decoded = Decoded::whole(&run);
    assert_eq!(decoded.counts(), (10_507, 10_507, 0, 0));
    assert!(decoded.report.processes.iter().map(|process| process.threads.len()).eq([8, 8, 9]));
    assert!(run.processes().iter().all(|process| process.run() == run.processes()[0].run()));
}

#[test]
fn killing_the_program_loses_nothing() {
    let words = program(|| {
        let _outer = steptrace::region!("outer");
        ticks(0..30_000);
        pause();
    });
    let scratch = tempfile::tempdir().unwrap();
    let mut session = Session::start(&mut record(scratch.path(), TO_FILE, &words));
    let (pid, folder) = session.paused();
    signal(pid, libc::SIGKILL);
    assert_eq!(session.end().0.signal(), Some(libc::SIGKILL));
    let run = load(&scratch.path().join("run.steptrace"));
    let decoded = Decoded::whole(&run);
    assert!(numbers(&decoded).into_iter().eq(0..30_000));
    assert_eq!(
        (run.processes()[0].description().state, decoded.one("outer").status),
        (State::Died, Some(Status::Open))
    );
    assert!(!folder.parent().unwrap().exists());
}

#[test]
fn killing_record_harms_neither_the_program_nor_the_file_that_it_would_replace() {
    let words = program(|| {
        let _outer = steptrace::region!("outer");
        ticks(0..5000);
        pause();
        ticks(5000..9000);
        println!("\nunharmed");
    });
    let scratch = tempfile::tempdir().unwrap();
    let [archive, partial] = ["run.steptrace", "run.steptrace.partial"].map(|name| scratch.path().join(name));
    std::fs::write(&archive, "earlier").unwrap();
    let mut session = Session::start(&mut record(scratch.path(), TO_FILE, &words));
    let rings = session.paused().1.parent().unwrap().to_owned();
    wait_for_events(&partial, 5001);
    session.tool.kill().unwrap();
    session.resume();
    session.wait_for("unharmed");
    session.end();
    assert_eq!(std::fs::read(&archive).unwrap(), b"earlier");
    steptrace(&["info"], &partial).exits(0).says("lacks the end of its run");
    let decoded = Decoded::whole(&load(&partial));
    assert_eq!((decoded.counts(), decoded.one("outer").status), ((5001, 5001, 0, 0), Some(Status::Open)));
    assert_eq!(Decoded::whole(&load(&rings)).counts(), (9001, 9001, 0, 0));
    eventually("the removal", || {
        steptrace(&["clean", "--keep", "0"], &rings).exits(0);
        (!rings.exists()).then_some(())
    });

    run(&mut record(scratch.path(), TO_FILE, &words)).exits(0);
    assert_eq!(Decoded::whole(&load(&archive)).counts(), (9001, 9001, 0, 0));
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 2);
}

#[test]
fn without_room_on_a_tmpfs_the_rings_go_to_the_temporary_folder() {
    let words = program(|| {
        ticks(0..10);
        pause();
    });
    let scratch = tempfile::tempdir().unwrap();
    let mut command = record(scratch.path(), TO_FILE, &words);
    command.env("STEPTRACE_BUDGET", "9000T").env("TMPDIR", scratch.path());
    let ran = run(&mut command).exits(0).says("no tmpfs has room");
    assert!(ran.stdout.contains(&format!("{}/steptrace-record-", scratch.path().display())), "{}", ran.stdout);
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 1);
    // Anyone could replace a folder in here by a link.
    std::fs::set_permissions(scratch.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(run(&mut command).exits(1).says("any user could swap").stdout, "");
}

#[test]
fn a_recording_of_a_newer_format_is_reported_and_left_in_place() {
    let scratch = tempfile::tempdir().unwrap();
    let newer = steptrace_testkit::synthetic::Process::new().write(scratch.path(), |_| {});
    let mut process = std::fs::read(newer.join("process")).unwrap();
    process[8] = 9;
    std::fs::write(newer.join("process"), process).unwrap();
    let words = ["sh", "-c", "mv \"$0\" \"$STEPTRACE_DIR/newer\"; echo \"$STEPTRACE_DIR\"", newer.to_str().unwrap()];
    let mut command = record(scratch.path(), TO_FILE, &words);
    let ran = run(command.env("STEPTRACE_BUDGET", "9000T").env("TMPDIR", scratch.path()));
    let ran = ran.exits(1).says("has format version 9");
    assert!(Path::new(ran.stdout.trim()).join("newer/process").exists());
}

#[test]
fn a_bad_output_stops_the_program_from_starting() {
    let scratch = tempfile::tempdir().unwrap();
    for (output, code, problem) in
        [("no/such/folder", 1, "cannot write no/such"), (".", 1, "cannot write ."), ("-", 2, "stdout")]
    {
        assert_eq!(
            run(&mut record(scratch.path(), &["-o", output], &["echo", "ran"])).exits(code).says(problem).stdout,
            ""
        );
    }
}

#[test]
fn retention_removes_nothing_that_waits_to_be_archived() {
    let words = program(|| {
        ticks(0..10);
        pause();
    });
    let scratch = tempfile::tempdir().unwrap();
    // The tool is stopped, so the first process is still there when the second starts.
    let script = ["sh", "-c", r#"kill -STOP $PPID; "$@" < /dev/null; "$@" < /dev/null; kill -CONT $PPID"#, "sh"];
    let words: Vec<_> = script.map(str::to_owned).into_iter().chain(words).collect();
    run(record(scratch.path(), TO_FILE, &words).env("STEPTRACE_KEEP", "0")).exits(0);
    assert_eq!(Decoded::whole(&load(&scratch.path().join("run.steptrace"))).counts(), (20, 20, 0, 0));
}

#[test]
fn a_snapshot_among_the_rings_is_not_taken_for_a_process() {
    let words = program(|| {
        ticks(0..10);
        for number in 0..30 {
            let folder = steptrace::recording_folder().unwrap().with_file_name(format!("saved-{number}"));
            steptrace::snapshot(folder, None).unwrap();
        }
        ticks(10..20);
    });
    let scratch = tempfile::tempdir().unwrap();
    // The tool is stopped, so it finds the process and its snapshots in one listing.
    let script = ["sh", "-c", r#"kill -STOP $PPID; "$@"; kill -CONT $PPID"#, "sh"];
    let words: Vec<_> = script.map(str::to_owned).into_iter().chain(words).collect();
    run(&mut record(scratch.path(), TO_FILE, &words)).exits(0).says("1 process,");
    assert!(numbers(&Decoded::whole(&load(&scratch.path().join("run.steptrace")))).into_iter().eq(0..20));
}

#[test]
fn more_rings_than_descriptors_are_all_drained_while_they_live() {
    const THREADS: usize = 80;
    let words = program(|| {
        let barrier = std::sync::Barrier::new(THREADS + 1);
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| (ticks(0..1), barrier.wait(), barrier.wait()));
            }
            (barrier.wait(), pause(), barrier.wait())
        });
    });
    let scratch = tempfile::tempdir().unwrap();
    let script = r#"ulimit -S -n 50; exec "$0" record -o run.steptrace -- sh -c 'ulimit -S -n 512; exec "$@"' sh "$@""#;
    let mut command = steptrace_testkit::command("sh");
    command.current_dir(scratch.path()).args(["-c", script]).arg(crate::tool::command().get_program()).args(words);
    let mut session = Session::start(&mut command);
    session.paused();
    wait_for_events(&scratch.path().join("run.steptrace"), THREADS as u64);
    session.resume();
    assert!(session.end().0.success());
}
