//! Events from inside the allocator and from signal handlers.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use steptrace::{instant, region, transfer};
use steptrace_decode::Status;
use steptrace_format::layout::mix;

use crate::support::{Launch, allocator, entries, os, printed, program, sized};

#[test]
fn an_allocator_can_record_every_call_from_the_first_of_the_process_on() {
    let recorded = program(|| {
        for index in 0..20 {
            let thread = std::thread::Builder::new().name(format!("a name that the kernel cuts {index}"));
            let work = || (0..200).for_each(|size| region!("work", text = "x".repeat(size)).end());
            thread.spawn(work).unwrap().join().unwrap();
        }
        println!("calls {}", allocator::stop_recording());
    })
    .env("RECORD_ALLOCATIONS", "1")
    .finish();
    let decoded = recorded.decode();
    assert_eq!(decoded.counts().0, printed(&recorded, "calls") + 4_000);
    assert!(decoded.all("work").count() == 4_000 && decoded.all("alloc").count() >= 20 * 199);
    assert!(decoded.events.iter().all(|event| event.status == Some(Status::Complete)));
    assert!(!entries(&recorded.dir)[0].join("ring-3").exists());
}

static HANDLED: AtomicU64 = AtomicU64::new(0);

extern "C" fn handler(_: i32) {
    let (n, calls) = (HANDLED.fetch_add(1, SeqCst), allocator::calls());
    let _span = region!("handler", n = n, check = mix(1, n));
    transfer!("handler's transfer", from: "a", to: "b", n = n, check = mix(1, n)).end();
    if allocator::calls() != calls {
        os::exit_at_once(9);
    }
}

/// Runs `work` while this thread gets a signal every `period_ns`.
fn under_signals(period_ns: u64, work: impl FnOnce()) {
    let period = libc::timespec { tv_sec: 0, tv_nsec: period_ns as i64 };
    // SAFETY: zeroed structures are valid, and the calls only read them and fill `timer`.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, libc::timer_t) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGUSR1);
        event.sigev_notify_thread_id = libc::gettid();
        // Without SA_RESTART, the recorder's own system calls are interrupted.
        let action = libc::sigaction { sa_sigaction: handler as *const () as usize, ..std::mem::zeroed() };
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        libc::timer_settime(
            timer,
            0,
            &libc::itimerspec { it_interval: period, it_value: period },
            std::ptr::null_mut(),
        );
        work();
        libc::timer_delete(timer);
    }
}

#[test]
fn a_10_khz_signal_handler_records_while_its_thread_does() {
    let recorded = program(|| {
        instant!("first");
        let mut n = 0;
        under_signals(sized(20_000_000, 100_000, 100_000), || {
            while HANDLED.load(SeqCst) < sized(50, 3_000, 100_000) {
                region!("loop", n = n, check = mix(1, n)).end();
                n += 1;
            }
        });
        handler(0);
        println!("loops {n}\nsignals {}", HANDLED.load(SeqCst));
    })
    .env("STEPTRACE_BUFFER", "2M")
    .finish();
    let (decoded, loops, signals) = (recorded.decode(), printed(&recorded, "loops"), printed(&recorded, "signals"));
    assert_eq!((decoded.counts().0, recorded.stderr.as_str()), (1 + loops + 2 * signals, ""));
    for event in decoded.events.iter().filter(|event| event.name != "first") {
        assert_eq!((event.number("check"), event.status), (mix(1, event.number("n")), Some(Status::Complete)));
    }
    let kept: Vec<_> = decoded.all("loop").map(|span| span.number("n")).collect();
    assert!(kept.iter().copied().eq(loops - kept.len() as u64..loops));
    assert_eq!(decoded.all("handler").last().unwrap().number("n"), signals - 1);
}

#[test]
fn a_signal_handler_grows_its_ring_without_allocating_however_long_the_path() {
    let program = program(|| {
        instant!("first");
        (0..5_000).for_each(|_| handler(0));
    });
    let scratch = tempfile::tempdir().unwrap();
    let dir = (0..5).fold(scratch.path().to_owned(), |dir, _| dir.join("n".repeat(200)));
    assert_eq!(program.dir(dir).finish().decode().counts(), (10_001, 10_001, 0, 0));
}
