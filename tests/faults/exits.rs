//! Events at the very end of a thread or a process.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use steptrace::{Span, instant, region};
use steptrace_decode::{State, Status};

use crate::support::{Launch, entries, os, program, sized, states, wait_until};

struct Farewell(u64, Option<Span>);

impl Drop for Farewell {
    fn drop(&mut self) {
        self.1.take();
        instant!("destructor", thread = self.0);
    }
}

#[test]
fn thread_local_destructors_record_in_either_order_on_their_own_thread() {
    thread_local!(static EARLY: Cell<Option<Farewell>> = const { Cell::new(None) });
    thread_local!(static LATE: Cell<Option<Farewell>> = const { Cell::new(None) });
    let live = |thread: u64| {
        EARLY.set(Some(Farewell(thread, None)));
        LATE.set(Some(Farewell(thread, Some(region!("life", thread = thread)))));
    };
    let decoded = program(|| {
        steptrace::recording_folder().unwrap();
        for batch in 0..25 {
            let threads = [0, 1, 2, 3].map(|index| std::thread::spawn(move || live(4 * batch + index)));
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        }
    })
    .finish()
    .decode();
    let serials: HashMap<_, _> = decoded.all("life").map(|span| (span.number("thread"), span.thread)).collect();
    assert!(decoded.all("life").all(|span| span.status == Some(Status::Complete)));
    assert!(decoded.all("destructor").all(|event| serials[&event.number("thread")] == event.thread));
    assert_eq!(decoded.counts(), (300, 300, 0, 0));
}

#[test]
fn key_destructors_of_every_round_are_recorded_or_counted_and_leak_no_ring() {
    const ROUNDS: usize = 4;
    static KEY: AtomicU32 = AtomicU32::new(0);
    fn arm(rounds_left: usize) {
        // SAFETY: the key exists, and its value is only a number.
        unsafe { libc::pthread_setspecific(KEY.load(SeqCst), std::ptr::without_provenance(rounds_left)) };
    }
    extern "C" fn destructor(rounds_left: *mut libc::c_void) {
        instant!("destructor", round = ROUNDS - rounds_left.addr());
        arm(rounds_left.addr() - 1);
    }
    let recorded = program(|| {
        instant!("main");
        let mut key = 0;
        // SAFETY: the call only fills `key`. It comes after the recorder's, and so does its destructor.
        unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
        KEY.store(key, SeqCst);
        for _ in 0..50 {
            os::on_thread(|| {
                instant!("work");
                arm(ROUNDS);
            });
        }
    })
    .finish();
    let decoded = recorded.decode();
    assert_eq!(decoded.counts().0, 1 + 50 * (1 + ROUNDS as u64));
    assert_eq!(decoded.all("destructor").filter(|event| event.number("round") == 0).count(), 50);
    assert!(!entries(&recorded.dir)[0].join("ring-2").exists());
}

#[test]
fn a_threads_first_event_can_come_after_the_standard_library_has_forgotten_it() {
    static KEY: AtomicU32 = AtomicU32::new(0);
    extern "C" fn destructor(rounds_left: *mut libc::c_void) {
        match rounds_left.addr() {
            1 => instant!("destructor"),
            // SAFETY: the key exists, and its value is only a number.
            left => _ = unsafe { libc::pthread_setspecific(KEY.load(SeqCst), std::ptr::without_provenance(left - 1)) },
        }
    }
    let recorded = program(|| {
        // As with `panic = "abort"`.
        std::panic::set_hook(Box::new(|_| std::process::abort()));
        let mut key = 0;
        // SAFETY: the call only fills `key`.
        unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
        KEY.store(key, SeqCst);
        let thread = std::thread::Builder::new().name("a name that the kernel cuts".into());
        thread.spawn(|| destructor(std::ptr::without_provenance_mut(4))).unwrap().join().unwrap();
    })
    .finish();
    assert_eq!(recorded.decode().names(), ["destructor"]);
}

#[test]
fn exit_handlers_record_whether_they_were_added_before_the_first_event_or_after() {
    extern "C" fn handler() {
        region!("handler").end();
    }
    // SAFETY: the handler is a plain function.
    let add_handler = || assert_eq!(unsafe { libc::atexit(handler) }, 0);
    let recorded = program(|| {
        add_handler();
        instant!("main");
        add_handler();
    })
    .finish();
    let (run, decoded) = (recorded.run(), recorded.decode());
    assert_eq!((decoded.names(), states(&run)), (vec!["main", "handler", "handler"], vec![State::Exited]));
    assert!(decoded.events[2].end_ns <= run.processes()[0].ended_ns().unwrap());
}

#[test]
fn a_process_exits_cleanly_while_sixteen_threads_record() {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let program = program(|| {
        for _ in 0..16 {
            std::thread::spawn(|| {
                for index in 0u64.. {
                    region!(format!("busy-{}", index % 1_000), index = index).end();
                    STARTED.fetch_add((index == 0).into(), SeqCst);
                    if index % 32 == 0 {
                        std::thread::yield_now();
                    }
                }
            });
        }
        wait_until(|| STARTED.load(SeqCst) == 16);
    });
    for _ in 0..sized(2, 20, 200) {
        let recorded = program.clone().env("STEPTRACE_BUFFER", "64K").finish();
        assert!(recorded.decode().counts().0 >= 16 && recorded.stderr.is_empty());
        assert_eq!(states(&recorded.run()), [State::Exited]);
    }
}
