//! The cases that need a new recording, and so a process of their own.

use std::path::Path;
use std::process::Command;
use std::sync::{Barrier, Mutex};
use std::time::Instant;

use tempfile::TempDir;

use crate::cases::plain_span;
use crate::meter::{self, Meter};

const CHILD: &str = "STEPTRACE_BENCH_CASE";
const ROUNDS: usize = 9;

pub fn on_tmpfs() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("a temporary folder")
}

/// The mean span while the ring grows to its cap, over the floor.
fn first_lap() -> f64 {
    const SPANS: u64 = 2_000_000;
    plain_span(0);
    let ratio = meter::time(SPANS, &mut plain_span).div_duration_f64(meter::floor(SPANS));
    assert_eq!(meter::recorded("plain"), (SPANS + 1, SPANS + 1));
    ratio
}

/// A first event that has to create its ring, over spawning and joining an empty thread.
fn first_event() -> f64 {
    const THREADS: usize = 100;
    plain_span(0);
    let spawn = |_| meter::time(1, &mut |_| std::thread::spawn(|| ()).join().expect("a thread")).as_secs_f64();
    let spawn = meter::median((0..THREADS).map(spawn).collect());
    let (events, recorded, all_done) = (Mutex::new(Vec::new()), Barrier::new(2), Barrier::new(THREADS + 1));
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let start = Instant::now();
                plain_span(0);
                let elapsed = start.elapsed();
                events.lock().expect("the samples").push(elapsed.as_secs_f64());
                recorded.wait();
                all_done.wait();
            });
            recorded.wait();
        }
        all_done.wait();
    });
    assert_eq!(meter::recorded("plain").1, THREADS as u64 + 1);
    meter::median(events.into_inner().expect("the samples")) / spawn
}

pub fn run_if_child() -> bool {
    let Ok(case) = std::env::var(CHILD) else { return false };
    println!("{}", if case == "first lap" { first_lap() } else { first_event() });
    true
}

fn in_child(case: &str, dir: &Path) -> f64 {
    let mut command = Command::new(std::env::current_exe().expect("this benchmark"));
    let output = command.env(CHILD, case).env("STEPTRACE", "1").env("STEPTRACE_DIR", dir).output().expect("a child");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().parse().expect("a figure")
}

pub fn first_laps_and_threads(meter: &mut Meter) {
    let on_disk = || tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a temporary folder");
    let cases: [(_, _, fn() -> TempDir, _); 4] = [
        ("first lap", "tmpfs", on_tmpfs, 1.4),
        ("first lap", "disk", on_disk, 2.0),
        ("a thread's first event, in thread spawns,", "tmpfs", on_tmpfs, 5.0),
        ("a thread's first event, in thread spawns,", "disk", on_disk, 5.0),
    ];
    for (case, place, scratch, target) in cases {
        let title = format!("{case} on {place}");
        if meter.selects(&title) {
            meter.add(
                &title,
                meter::median((0..ROUNDS).map(|_| in_child(case, scratch().path())).collect()),
                Some(target),
            );
        }
    }
}
