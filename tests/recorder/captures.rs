use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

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

/// The ids of the steps that the captures in a data folder are for, in order.
fn saved_ids(recorded: &Recorded) -> Vec<u64> {
    let run = recorded.run();
    let captures = run.processes().iter().flat_map(|process| process.description().captures());
    let mut ids: Vec<_> = captures.map(|capture| capture.captured().unwrap().step.id).collect();
    ids.sort_unstable();
    ids
}

/// In the child: a step that fails for a reason of its own, and takes at least this long.
fn fail_after(id: u64, time: Duration) {
    let step = step!(id);
    (0..5000).for_each(|_| instant!("tick"));
    std::thread::sleep(time);
    step.fail(&"x".repeat(id as usize + 1));
}

/// In the child: fails a step that is far longer than all since then, and waits for its capture.
fn fail_worse_than(since: Instant, id: u64) {
    fail_after(id, since.elapsed() * 2);
    wait_for_capture(|decoded| has_step(decoded, id, Status::Complete));
}

#[test]
fn a_worse_step_takes_the_place_of_a_lesser_one_under_either_cap() {
    let fail_often = || {
        let start = Instant::now();
        (0..30).for_each(|id| fail_after(id, Duration::from_millis(id)));
        fail_worse_than(start, 30);
        (31..40).for_each(|id| fail_after(id, Duration::ZERO));
    };
    let few = Scenario::new().env("STEPTRACE_SLOW_STEP", NEVER).env("STEPTRACE_CAPTURES", "3").run(fail_often);
    assert!(saved_ids(&few).len() == 3 && saved_ids(&few).contains(&30), "{}", few.stderr);
    assert!(few.stderr.lines().count() < 20 && few.stderr.contains("step 30 "), "{}", few.stderr);
    let small = Scenario::new().env("STEPTRACE_SLOW_STEP", NEVER).env("STEPTRACE_CAPTURE_BUDGET", "4M").run(fail_often);
    let files = captures(&small)
        .into_iter()
        .inspect(|capture| _ = decode(capture))
        .flat_map(|capture| std::fs::read_dir(capture).unwrap());
    let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(bytes <= 4 << 20 && saved_ids(&small).contains(&30), "{bytes}: {}", small.stderr);
}

#[test]
fn a_budget_that_holds_no_capture_gives_one_warning() {
    let scenario = Scenario::new().env("STEPTRACE_SLOW_STEP", NEVER).env("STEPTRACE_CAPTURE_BUDGET", "8K");
    let recorded = scenario.run(|| (0..20).for_each(|id| fail_after(id, Duration::ZERO)));
    assert!(recorded.stderr.lines().count() == 1 && recorded.stderr.contains("STEPTRACE_CAPTURE_BUDGET"));
    assert!(!recorded.run().processes()[0].description().path.join("captures").exists());
}

#[test]
fn steps_that_keep_failing_for_one_reason_are_one_capture() {
    let recorded = Scenario::new().env("STEPTRACE_SLOW_STEP", NEVER).run(|| {
        for id in 0..10_000 {
            let step = step!(id);
            if id % 100 == 0 {
                step.fail(&format!("request {id} was refused"));
            }
        }
    });
    assert_eq!(saved_ids(&recorded).len(), 1, "{}", recorded.stderr);
}

#[test]
fn one_stall_of_nine_requests_is_one_capture() {
    let recorded = Scenario::new().env("STEPTRACE_SLOW_STEP", "50ms").run(|| {
        let requests: Vec<_> = (0..9).map(|id| step!(id).detach()).collect();
        wait_for_capture(|decoded| has_step(decoded, 0, Status::Open));
        drop(requests);
    });
    assert_eq!(saved_ids(&recorded).len(), 1, "{}", recorded.stderr);
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_and_its_forks_share_the_caps_whether_or_not_it_records() {
    if steptrace_testkit::lacks_under("qemu", "to start a thread in a fork") {
        return;
    }
    let in_fork = |body: &dyn Fn()| {
        // SAFETY: the child only records and exits, and the parent waits for it.
        unsafe {
            match libc::fork() {
                0 => {
                    body();
                    libc::exit(0)
                }
                child => assert_eq!(libc::waitpid(child, &mut 0, 0), child),
            }
        }
    };
    let recorded = ["records", "idle"].map(|parent| {
        Scenario::new().label(parent).env("STEPTRACE_SLOW_STEP", NEVER).env("STEPTRACE_CAPTURES", "3").run(|| {
            if parent == "records" {
                instant!("serving");
            }
            let start = Instant::now();
            (0..30).for_each(|id| in_fork(&|| fail_after(id, Duration::ZERO)));
            in_fork(&|| fail_worse_than(start, 30));
        })
    });
    for recorded in &recorded {
        assert!(saved_ids(recorded).len() == 3 && saved_ids(recorded).contains(&30), "{}", recorded.stderr);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn captures_and_snapshots_leave_the_file_systems_reserve() {
    use steptrace_testkit::mounts::Mount;
    for options in ["size=2m", "size=64m,nr_inodes=40"] {
        let mount = if Scenario::is_child() { None } else { Mount::tmpfs(options) };
        let Some(dir) = mount.as_ref().map(|mount| mount.path.clone()).or(Scenario::is_child().then(PathBuf::new))
        else {
            return;
        };
        let scenario = Scenario::new().dir(dir.join("data")).env("STEPTRACE_BUFFER", "256K");
        let recorded = scenario.env("STEPTRACE_SLOW_STEP", NEVER).env("STEPTRACE_CAPTURES", "100").run(|| {
            (0..40).for_each(|id| fail_after(id, Duration::from_millis(5)));
            let copy = |number: u32| {
                steptrace::snapshot(steptrace::recording_folder().unwrap().join(number.to_string()), None)
            };
            assert!((0..100).any(|number| copy(number).is_err()));
        });
        assert_eq!(recorded.stderr.matches("cannot be saved").count(), 1, "{}", recorded.stderr);
        let path = std::ffi::CString::new(dir.to_str().unwrap()).unwrap();
        // SAFETY: all zeros are a valid `statvfs`, which the call only fills.
        let found = unsafe {
            let mut found: libc::statvfs = std::mem::zeroed();
            assert_eq!(libc::statvfs(path.as_ptr(), &mut found), 0);
            found
        };
        assert!(found.f_bavail * 5 >= found.f_blocks && found.f_favail * 5 >= found.f_files, "{options}");
    }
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
