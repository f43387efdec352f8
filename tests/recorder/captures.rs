use std::path::{Path, PathBuf};
use std::time::Duration;

use steptrace::{SlowStep, instant, region, step};
use steptrace_decode::{Catalog, State, Status};
use steptrace_testkit::{Decoded, Recorded, Scenario};

/// No step reaches this by accident, so only failures are saved.
const NEVER: &str = "1h";

fn visible(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder.join("captures")).into_iter().flatten().map(|entry| entry.unwrap());
    let mut paths: Vec<_> =
        entries.filter(|entry| entry.file_name().as_encoded_bytes()[0] != b'.').map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn captures(recorded: &Recorded) -> Vec<PathBuf> {
    visible(&recorded.run().processes()[0].description().path)
}

fn decode(capture: &Path) -> Decoded {
    Decoded::whole(&Catalog::open([capture]).unwrap().load_newest())
}

/// In the child: waits until some capture meets the condition. One that is being replaced is skipped.
fn wait_for_capture(condition: impl Fn(&Decoded) -> bool) {
    let read = |path: &PathBuf| Some(Decoded::select(&Catalog::open([path]).ok()?.load_newest(), &Default::default()));
    for _ in 0..12_000 {
        if visible(steptrace::recording_folder().unwrap()).iter().filter_map(read).any(|decoded| condition(&decoded)) {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    panic!("no such capture came");
}

fn has_step(decoded: &Decoded, id: u64, status: Status) -> bool {
    decoded.all("step").any(|step| step.step == Some(id) && step.status == Some(status))
}

#[test]
fn a_failed_step_is_saved_with_its_neighbours_before_the_ring_wraps() {
    let recorded = Scenario::new().env("STEPTRACE_SLOW_STEP", NEVER).env("STEPTRACE_BUFFER", "64K").run(|| {
        for id in 0..2000 {
            let step = step!(id);
            (0..100).for_each(|_| region!("work").end());
            if id == 1000 {
                step.fail("overflow");
            }
            drop(step);
            if id == 1001 {
                wait_for_capture(|decoded| has_step(decoded, 1001, Status::Complete));
            }
        }
    });
    assert!(!has_step(&recorded.decode(), 1000, Status::Complete));
    let [capture] = &captures(&recorded)[..] else { panic!("{}", recorded.stderr) };
    assert!(capture.ends_with("1-step-1000") && recorded.stderr.contains("step 1000 failed after"));
    let saved = decode(capture);
    for id in 997..=1001 {
        assert_eq!(saved.all("work").filter(|work| work.step == Some(id)).count(), 100, "step {id}");
    }
    assert!(!has_step(&saved, 990, Status::Complete));
}

#[test]
fn a_step_that_stays_open_is_saved_while_it_hangs_and_again_when_it_ends() {
    let recorded = Scenario::new().env("STEPTRACE_SLOW_STEP", "20 ms").run(|| {
        let _step = step!(7);
        let _stuck = region!("stuck");
        wait_for_capture(|decoded| has_step(decoded, 7, Status::Open));
    });
    let [capture] = &captures(&recorded)[..] else { panic!("{}", recorded.stderr) };
    assert!(has_step(&decode(capture), 7, Status::Complete) && recorded.stderr.contains("step 7 is still open after"));
}

#[test]
fn a_multiple_of_the_median_is_judged_for_each_session() {
    let recorded = Scenario::new().env("STEPTRACE_SLOW_STEP", "3X").env("STEPTRACE_CAPTURES", "100").run(|| {
        (100..105).for_each(|id| step!(id, session: "quick").end());
        // These are far slower than the other session's median, and too few to have their own.
        for id in 0..5 {
            let _step = step!(id, session: "train");
            std::thread::sleep(Duration::from_millis(10));
        }
        let _step = step!(5, session: "train");
        wait_for_capture(|decoded| has_step(decoded, 5, Status::Open));
    });
    let saved = captures(&recorded);
    assert!(saved.len() == 1 && saved[0].ends_with("1-step-5"), "{saved:?}");
    let step = decode(&saved[0]).all("step").find(|step| step.step == Some(5)).cloned().unwrap();
    assert!(step.end_ns - step.start_ns >= 29_000_000);
}

#[test]
fn captures_are_capped_in_number_and_in_size() {
    let fail_often = || {
        for id in 0..20 {
            let step = step!(id);
            (0..20_000).for_each(|_| instant!("tick"));
            step.fail("again");
        }
    };
    let few = Scenario::new().env("STEPTRACE_SLOW_STEP", NEVER).env("STEPTRACE_CAPTURES", "3").run(fail_often);
    assert_eq!(captures(&few).len(), 3);
    assert_eq!(few.stderr.matches("no more steps are saved: STEPTRACE_CAPTURES").count(), 1, "{}", few.stderr);
    let small = Scenario::new().env("STEPTRACE_SLOW_STEP", NEVER).env("STEPTRACE_CAPTURE_BUDGET", "1M").run(fail_often);
    let files = captures(&small)
        .into_iter()
        .inspect(|capture| _ = decode(capture))
        .flat_map(|capture| std::fs::read_dir(capture).unwrap());
    let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((1..=1 << 20).contains(&bytes) && small.stderr.contains("STEPTRACE_CAPTURE_BUDGET"), "{bytes}");
}

#[test]
fn a_step_that_panics_is_saved_even_at_the_exit() {
    let recorded = Scenario::new().env("STEPTRACE_SLOW_STEP", NEVER).run(|| {
        let work = || {
            let _step = step!(3);
            panic!("out of memory");
        };
        std::thread::spawn(work).join().unwrap_err();
    });
    assert!(has_step(&decode(&captures(&recorded)[0]), 3, Status::Complete));
}

#[test]
fn limits_are_read_as_people_write_them() {
    for text in ["250ms", "250 ms", "'0.25s'"] {
        assert_eq!(text.parse::<SlowStep>().unwrap(), SlowStep::LongerThan(Duration::from_millis(250)));
    }
    for text in ["2.5x", "2.5 X", "x2.5", "2.5× median"] {
        assert_eq!(text.parse::<SlowStep>().unwrap(), SlowStep::TimesMedian(2.5));
    }
    for text in ["250", "0.5x", "infx", "0", "slow"] {
        assert!(text.parse::<SlowStep>().unwrap_err().to_string().contains("such as 250ms"), "{text}");
    }
}

#[test]
fn a_snapshot_from_code_is_a_recording_and_replaces_nothing() {
    let recorded = Scenario::new().run(|| {
        let beside = |name| steptrace::recording_folder().unwrap().join(name);
        let _open = region!("open");
        (0..50_000u64).for_each(|index| instant!("tick", index = index));
        steptrace::snapshot(beside("nested/all"), None).unwrap();
        steptrace::snapshot(beside("recent"), Some(Duration::ZERO)).unwrap();
        instant!("later");
        assert!(steptrace::snapshot(beside("recent"), None).unwrap_err().to_string().contains("recent"));
    });
    let folder = recorded.run().processes()[0].description().path.clone();
    let (all, recent) = (decode(&folder.join("nested/all")), decode(&folder.join("recent")));
    assert_eq!((all.counts(), recent.counts().0), ((50_001, 50_001, 0, 0), 50_001));
    assert!(recent.events.len() < 5000 && recent.all("tick").last().unwrap().number("index") == 49_999);
    assert_eq!(recent.one("open").status, Some(Status::Open));
    assert_eq!(
        Catalog::open([folder.join("recent")]).unwrap().load_newest().processes()[0].description().state,
        State::Copied
    );
}
