//! Reading a process while it writes.

use steptrace_decode::State;

use crate::support::workload::{self, Ledger};
use crate::support::{Launch, announce, case, load, os, program, sized, states, wait_until};

const NAMES: u64 = 16;

#[test]
fn a_reader_at_full_speed_finds_no_event_torn_repeated_or_out_of_order() {
    let writer = program(|| workload::write_for_ever(NAMES));
    let (mut checked, mut copies) = (0, 0);
    // A copy of the smallest rings holds few events, so they get the smaller share.
    for (buffer, tenths) in [("16K", 1), ("64K", 9)] {
        let (file, ledger) = Ledger::create();
        let running = writer.clone().env("LEDGER", file.path()).env("STEPTRACE_BUFFER", buffer).start();
        wait_until(|| ledger.acknowledged() > 0);
        let (enough, mut overwritten) = (checked + tenths * sized(2_000, 20_000, 10_000_000), 0);
        while checked < enough || overwritten == 0 {
            let (before, run, after) = (ledger.acknowledged(), load(running.dir()), ledger.begun());
            let (_, counts) = workload::check(&run, NAMES);
            assert_eq!((states(&run), counts.dropped), (vec![State::Running], 0));
            assert!((before..=after).contains(&counts.written), "{counts:?} is not within {before}..={after}");
            (checked, copies, overwritten) = (checked + counts.decoded, copies + 1, counts.overwritten);
        }
        assert_eq!(running.kill().stderr, "");
    }
    announce(format_args!("{checked} events checked in {copies} copies"));
}

#[test]
fn a_stopped_reader_does_not_hold_up_the_writer() {
    let either = program(|| match case().as_str() {
        "write" => workload::write_for_ever(NAMES),
        dir => loop {
            workload::check(&load(dir.as_ref()), NAMES);
            println!("read");
        },
    });
    let (file, ledger) = Ledger::create();
    let writer = either.clone().env("CASE", "write").env("LEDGER", file.path()).env("STEPTRACE_BUFFER", "16K").start();
    wait_until(|| ledger.acknowledged() > 0);
    let mut reader = either.env("CASE", writer.dir()).start();
    for _ in 0..sized(2, 10, 200) {
        reader.wait_for("read");
        os::signal(reader.child().id(), libc::SIGSTOP);
        let before = ledger.read();
        wait_until(|| ledger.read().iter().zip(&before).all(|(now, before)| now.acknowledged > before.begun + 500));
        os::signal(reader.child().id(), libc::SIGCONT);
    }
    reader.wait_for("read");
    assert_eq!(reader.kill().stderr, "");
    workload::check(&writer.kill().run(), NAMES);
}
