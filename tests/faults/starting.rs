//! First events that come while another thread starts the recording.

use std::sync::Barrier;

use steptrace::{Collector, Filter, region, step};

use crate::support::{Launch, entries, only_warning, os, program, sized, wait_until};

#[test]
fn threads_that_begin_at_once_make_one_recording_and_lose_nothing() {
    const THREADS: u64 = 8;
    let program = program(|| {
        let (start, descriptors) = (Barrier::new(THREADS as usize), os::descriptors());
        let work = |id: u64| {
            start.wait();
            let _step = step!(id);
            region!("work").end();
        };
        std::thread::scope(|scope| (0..THREADS).for_each(|id| _ = scope.spawn(move || work(id))));
        assert!(os::descriptors() <= descriptors + 1);
    })
    .env("STEPTRACE_BUFFER", "plenty");
    for _ in 0..sized(2, 30, 1_000) {
        let recorded = program.finish();
        let decoded = recorded.decode();
        assert_eq!(decoded.counts(), (2 * THREADS, 2 * THREADS, 0, 0));
        assert!(decoded.all("work").all(|work| work.step.is_some()));
        assert_eq!(entries(&recorded.dir).len(), 1);
        assert!(only_warning(&recorded).contains("STEPTRACE_BUFFER"));
    }
}

#[test]
fn threads_that_change_the_collectors_at_once_all_return() {
    struct Idle;
    impl Collector for Idle {}
    program(|| {
        let change = || (0..sized(100, 5_000, 50_000)).for_each(|_| steptrace::register(Idle, Filter::OFF).remove());
        let threads: Vec<_> = (0..4).map(|_| std::thread::spawn(change)).collect();
        wait_until(|| threads.iter().all(|thread| thread.is_finished()));
    })
    .finish();
}
