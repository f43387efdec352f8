//! Very many threads and names.

use std::collections::HashSet;
use std::sync::Barrier;

use steptrace::{instant, region};

use crate::support::{Launch, bytes_in, entries, is_emulated, os, program, sized, ticks, written};

/// How many rings this process has mapped, besides the spares that root has.
fn mapped_rings() -> u64 {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let numbers = maps.lines().filter_map(|line| line.rsplit_once("/ring-")?.1.parse().ok());
    numbers.filter(|&number: &u32| number < 1_000_000_000).collect::<HashSet<_>>().len() as u64
}

#[test]
fn threads_that_race_for_the_first_event_share_one_recording() {
    let program = program(|| {
        let all = Barrier::new(16);
        let race = || {
            all.wait();
            ticks(10);
        };
        std::thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(race)));
    });
    for _ in 0..sized(1, 10, 300) {
        assert_eq!(written(&program.finish().decode()), [160]);
    }
}

#[test]
fn short_threads_share_a_few_rings_and_stay_distinct() {
    let threads = sized(200, 4_000, 100_000);
    let recorded = program(|| {
        let descriptors = os::descriptors();
        steptrace::recording_folder().unwrap();
        for batch in 0..threads / 4 {
            let spawn = |index: u64| std::thread::spawn(move || region!("life", thread = 4 * batch + index).end());
            [0, 1, 2, 3].map(spawn).into_iter().for_each(|thread| thread.join().unwrap());
        }
        assert!(os::descriptors() == descriptors && mapped_rings() <= 4);
    })
    .finish();
    let (decoded, folder) = (recorded.decode(), &entries(&recorded.dir)[0]);
    let serials: HashSet<_> = decoded.events.iter().map(|event| event.thread).collect();
    assert_eq!((decoded.counts(), serials.len() as u64), ((threads, threads, 0, 0), threads));
    assert!(entries(folder).len() <= 3 + 4 && bytes_in(folder) < (1 << 20) + 200 * threads);
}

#[test]
fn a_busy_thread_records_beside_thousands_of_idle_ones_within_the_budget() {
    let (idle, budget) = (sized(200, 2_000, 2_000), 96 << 20);
    let recorded = program(|| {
        let (descriptors, all) = (os::descriptors(), Barrier::new(idle as usize + 1));
        steptrace::recording_folder().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..idle {
                let thread = std::thread::Builder::new().stack_size(256 << 10);
                thread
                    .spawn_scoped(scope, || {
                        let _idle = region!("idle");
                        all.wait();
                        all.wait();
                    })
                    .unwrap();
            }
            all.wait();
            ticks(50_000);
            let used = (os::descriptors(), mapped_rings());
            all.wait();
            assert_eq!(used, (descriptors, idle + 1));
        });
    })
    .env("STEPTRACE_BUDGET", budget.to_string())
    .finish();
    let decoded = recorded.decode();
    assert_eq!((decoded.counts().0, decoded.counts().3, decoded.all("idle").count() as u64), (idle + 50_000, 0, idle));
    assert_eq!(decoded.all("tick").last().unwrap().number("index"), 49_999);
    assert!(bytes_in(&entries(&recorded.dir)[0]) <= budget);
}

#[test]
fn threads_past_the_budget_are_counted_and_the_earlier_ones_keep_recording() {
    let recorded = program(|| {
        ticks(1);
        let all = Barrier::new(100);
        let join_crowd = || {
            instant!("crowd");
            all.wait();
        };
        std::thread::scope(|scope| (0..100).for_each(|_| _ = scope.spawn(join_crowd)));
        ticks(10_000);
    })
    .env("STEPTRACE_BUDGET", "256K")
    .finish();
    let decoded = recorded.decode();
    assert!(crate::support::only_warning(&recorded).contains("STEPTRACE_BUDGET"));
    assert_eq!((decoded.counts().0, decoded.counts().3), (10_101, 100 - decoded.all("crowd").count() as u64));
    assert_eq!(decoded.all("tick").last().unwrap().number("index"), 9_999);
    assert!(bytes_in(&entries(&recorded.dir)[0]) <= 256 << 10);
}

#[test]
fn distinct_dynamic_names_keep_memory_flat_and_decode_right() {
    let names = sized(20_000, 400_000, 10_000_000);
    let name = |index: u64| format!("/requests/of/tenant/{index}/decode");
    let program = program(|| {
        let record = |indexes: std::ops::Range<u64>| indexes.for_each(|index| instant!(name(index), index = index));
        record(0..names / 2);
        let half_way = os::status("VmRSS");
        record(names / 2..names);
        instant!("a new site");
        assert!(is_emulated() || os::status("VmRSS") < half_way + 1_024);
    });
    let recorded = program.env("STEPTRACE_BUFFER", "1M").finish();
    let decoded = recorded.decode();
    let (last, named) = decoded.events.split_last().unwrap();
    assert!(named.len() > 5_000 && named.iter().all(|event| event.name == name(event.number("index"))));
    assert_eq!((last.name.as_str(), decoded.counts().0, decoded.counts().3), ("a new site", names + 1, 0));
    assert!(bytes_in(&entries(&recorded.dir)[0]) < 7 << 20);
}

#[test]
fn endless_field_names_sessions_and_filters_leave_room_for_new_call_sites() {
    let recorded = program(|| {
        for n in 0..12_000u64 {
            steptrace::step!(n, session: n.to_string()).field(format!("f{n}"), n);
            steptrace::set_filter(steptrace::Filter::level(1 + n as u8 % 2));
        }
        steptrace::instant!("late", n = 1);
    })
    .env("STEPTRACE_BUDGET", "256K")
    .finish();
    let decoded = recorded.decode();
    assert_eq!((decoded.one("late").number("n"), decoded.counts().3), (1, 0));
}

#[test]
fn a_fork_with_one_span_takes_little_and_one_that_lives_on_gets_a_whole_ring() {
    let recorded = program(|| {
        ticks(1);
        let short = || {
            region!("short").end();
            assert!(bytes_in(steptrace::recording_folder().unwrap()) <= 44 << 10);
        };
        let long = || {
            std::mem::forget((0..128u64).map(|depth| region!("nested", depth = depth)).collect::<Vec<_>>());
            ticks(100_000);
        };
        assert!(os::wait(os::fork(short)).success() && os::wait(os::fork(long)).success());
    })
    .env("STEPTRACE_BUFFER", "512K")
    .finish();
    let decoded = recorded.decode();
    assert_eq!((decoded.all("short").count(), decoded.all("nested").count()), (1, 128));
    assert!((30_000..33_000).contains(&decoded.all("tick").count()));
}

#[test]
fn threads_that_get_busy_after_others_have_filled_the_budget_have_their_windows() {
    // The defaults, or the rings of `record -o`, all divided by this.
    let scale = sized(32, 32, 1);
    let (budget, window_events) = ((512 << 20) / scale, (4 << 20) / scale / 16);
    let program = program(|| {
        let (buffer_events, done) = (crate::support::case().parse::<u64>().unwrap() / 16, Barrier::new(2));
        let stay = |events: u64| {
            ticks(events);
            done.wait();
            std::thread::park();
        };
        std::thread::scope(|scope| {
            let idle = std::iter::repeat_n(buffer_events, 12).chain(std::iter::repeat_n(1, 2_000 / scale as usize));
            for events in idle {
                std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, move || stay(events)).unwrap();
                done.wait();
            }
            for _ in 0..5 {
                scope.spawn(|| {
                    (0..2 * window_events).for_each(|index| instant!("late", index = index));
                    stay(0)
                });
                done.wait();
            }
            std::process::exit(0)
        })
    });
    for (buffer, when_full) in [(32 << 20, "overwrite"), (64 << 20, "overwrite"), (32 << 20, "stop")] {
        let (buffer, program) = ((buffer / scale).to_string(), program.clone().env("STEPTRACE_WHEN_FULL", when_full));
        let recorded = program
            .env("STEPTRACE_BUDGET", budget.to_string())
            .env("STEPTRACE_BUFFER", &buffer)
            .env("CASE", buffer)
            .finish();
        let mut selection = steptrace_decode::Selection::default();
        selection.step = Some(steptrace_decode::StepChoice::new(u64::MAX));
        let report = steptrace_testkit::Decoded::select(&recorded.run(), &selection).report;
        let late: Vec<_> = report.processes[0].threads.iter().rev().take(5).map(|thread| thread.events).collect();
        assert!(late.iter().all(|&events| events >= window_events), "{late:?} in {when_full} mode");
        assert!(bytes_in(&entries(&recorded.dir)[0]) <= budget);
    }
}
