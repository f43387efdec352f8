//! Notes of CPU time: when they are taken, and what they tell.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use steptrace::{Filter, region, step};
use steptrace_format::layout::RingHeader;
use steptrace_format::record::{Records, kind};
use steptrace_testkit::{OwnedEvent, Recorded, Scenario, wait_until};

const MS: u64 = 1_000_000;

/// How many notes the first thread took.
fn notes(recorded: &Recorded) -> u64 {
    let bytes = std::fs::read(recorded.run().processes()[0].description().path.join("ring-0")).unwrap();
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let header = RingHeader::from_words(&words).unwrap();
    let blocks = words[header.block_at(0)..].chunks(header.block_words as usize).filter(|block| block[0] != 0);
    let records = blocks.flat_map(|block| Records::new(&block[..block[1] as u32 as usize]));
    records.filter(|record| record.head.kind() == kind::CPU_TIME).count() as u64
}

fn pause() {
    std::thread::sleep(Duration::from_millis(3));
}

fn run_for(cpu_ns: u64) {
    let used_ns = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only fills `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        time.tv_sec as u64 * 1_000 * MS + time.tv_nsec as u64
    };
    let until_ns = used_ns() + cpu_ns;
    while used_ns() < until_ns {}
}

#[test]
fn tiny_steps_note_at_most_once_a_millisecond_and_notes_are_no_events() {
    for clock in ["auto", "os"] {
        let scenario = Scenario::new().env("STEPTRACE_CLOCK", clock);
        let recorded = scenario.run(|| (0..20_000).for_each(|id| step!(id).end()));
        let decoded = recorded.decode();
        let took_ns = decoded.events[19_999].end_ns - recorded.run().processes()[0].started_ns();
        assert_eq!(decoded.counts(), (20_000, 20_000, 0, 0));
        assert!((1..=took_ns / MS * 11 / 10 + 2).contains(&notes(&recorded)), "{} in {took_ns} ns", notes(&recorded));
    }
}

#[test]
fn only_recorded_steps_and_their_contexts_note() {
    let recorded = Scenario::new().run(|| {
        let step = step!(1).detach();
        for _ in 0..5 {
            pause();
            region!("in a step by its option", step: step.context()).end();
            let _left_out = step!(2, trace: 0);
            pause();
        }
        steptrace::set_filter(Filter::OFF);
        for _ in 0..5 {
            pause();
            drop(step.context().enter());
        }
    });
    assert!((1..=2).contains(&notes(&recorded)), "{}", notes(&recorded));
}

#[test]
fn a_thread_that_records_nothing_does_not_fill_its_ring_with_notes() {
    let recorded = Scenario::new().run(|| {
        let step = step!(1);
        for _ in 0..10 {
            pause();
            drop(step.context().enter());
        }
        std::mem::forget(step);
    });
    assert_eq!(notes(&recorded), 3);
}

#[test]
fn a_stopped_process_did_not_run_and_a_busy_thread_did() {
    let mut running = Scenario::new().spawn(|| {
        static GO_ON: AtomicBool = AtomicBool::new(false);
        let step = step!(0);
        let context = step.context();
        let work = move || {
            let (_in_step, _op) = (context.enter(), region!("busy"));
            run_for(100 * MS);
        };
        std::thread::spawn(work).join().unwrap();
        step.end();
        std::thread::spawn(|| GO_ON.store(std::io::stdin().lines().count() == 0, Relaxed));
        let (_step, _op) = (step!(1), region!("spin"));
        println!("\nready");
        while !GO_ON.load(Relaxed) {
            std::hint::spin_loop();
        }
    });
    running.wait_for("ready");
    let live = steptrace_decode::Catalog::open([running.dir()]).unwrap().load_newest();
    let (process, pid) = (live.processes()[0].description(), running.child().id() as i32);
    // SAFETY: the call takes only numbers.
    let signal = |signal| assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
    assert!(!process.is_stopped());
    signal(libc::SIGSTOP);
    wait_until(|| process.is_stopped());
    let stopped = Instant::now();
    std::thread::sleep(Duration::from_millis(300));
    let stopped_ns = stopped.elapsed().as_nanos() as u64;
    signal(libc::SIGCONT);
    wait_until(|| !process.is_stopped());

    let recorded = running.wait();
    let (run, decoded) = (recorded.run(), recorded.decode());
    let named = |name| decoded.events.iter().find(|event| event.name == name).unwrap();
    let off_ns = |span: &OwnedEvent| run.processes()[0].off_cpu_ns(span.thread, span.start_ns..span.end_ns);
    let (spin, busy) = (named("spin"), named("busy"));
    assert!(off_ns(spin) >= Some(stopped_ns * 9 / 10), "{:?} of {stopped_ns}", off_ns(spin));
    assert!(busy.end_ns - busy.start_ns - off_ns(busy).unwrap() >= 95 * MS, "{:?} of {busy:?}", off_ns(busy));
    assert_eq!(run.processes()[0].off_cpu_ns(busy.thread, spin.start_ns..spin.end_ns), None);
}
