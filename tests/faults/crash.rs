//! SIGKILL at random moments of a writer that wraps, grows, interns names and churns threads.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use steptrace_decode::{Catalog, State};

use crate::support::workload::{self, Ledger};
use crate::support::{Launch, announce, load, program, sized, states, wait_until};

#[test]
fn a_killed_writer_leaves_a_gapless_run_up_to_its_last_acknowledged_event() {
    const NAMES: u64 = u64::MAX;
    let writer = program(|| workload::write_for_ever(NAMES));
    let (kills, random) = (sized(7, 48, 2_000), RandomState::new());
    let (mut wrapped, mut open, mut mid_event) = (0, 0, 0);
    for round in 0..kills {
        let (file, ledger) = Ledger::create();
        let buffer = ["16K", "64K", "1M"][round as usize % 3];
        let stops = round % 7 == 6;
        let writer = writer.clone().env("STEPTRACE_WHEN_FULL", if stops { "stop" } else { "overwrite" });
        let mut running = writer.env("LEDGER", file.path()).env("STEPTRACE_BUFFER", buffer).start();
        running.wait_for("starting");
        // The moments spread from the making of the folder to many laps later.
        let events = if round == 0 { 10_000 } else { random.hash_one(round) % (1 << (round % 16)) };
        wait_until(|| ledger.acknowledged() >= events);
        std::thread::sleep(Duration::from_micros(random.hash_one(!round) % 700));
        let recorded = running.kill();
        assert!(stops || recorded.stderr.is_empty(), "{}", recorded.stderr);
        if ledger.begun() == 0 && Catalog::open([&recorded.dir]).is_err() {
            continue;
        }
        let run = load(&recorded.dir);
        let (trails, counts) = workload::check(&run, NAMES);
        assert_eq!(states(&run), [State::Died]);
        assert!((ledger.acknowledged()..=ledger.begun()).contains(&counts.written), "round {round}: {counts:?}");
        trails.iter().for_each(workload::Trail::assert_gapless_to_its_end);
        assert_eq!(if stops { counts.overwritten } else { counts.dropped }, 0);
        for (worker, progress) in ledger.read().iter().enumerate().filter(|_| counts.dropped == 0) {
            let Some(last) = progress.must_be_there() else { continue };
            let trail = trails.iter().rfind(|trail| trail.worker == worker).expect("the worker's events");
            assert!(trail.numbers.contains(&last), "round {round}: worker {worker} lost event {last}");
            if let Some(held) = progress.must_be_open() {
                assert!(trail.open.contains(&held), "round {round}: span {held} of worker {worker} is not open");
                open += 1;
            }
        }
        wrapped += u64::from(counts.overwritten > 0);
        mid_event += u64::from(ledger.begun() > ledger.acknowledged());
    }
    assert!(wrapped > 0 && open > 0);
    announce(format_args!("{kills} kills, {mid_event} inside an event, {wrapped} after wrapping; {open} open spans"));
}
