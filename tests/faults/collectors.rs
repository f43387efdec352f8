//! Custom collectors that misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use steptrace::{Collector, Event, Filter, Update, instant, region, register};

use crate::support::{Launch, case, os, program};

/// Counts its calls, and runs a function in each.
struct Calls(AtomicU64, fn(&str));

impl Calls {
    fn add(in_callback: fn(&str)) -> Arc<Self> {
        let calls = Arc::new(Self(AtomicU64::new(0), in_callback));
        register(calls.clone(), Filter::level(1));
        calls
    }

    fn called(&self, callback: &str) {
        self.0.fetch_add(1, SeqCst);
        self.1(callback);
    }

    fn count(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

impl Collector for Calls {
    fn begin(&self, _: &Event<'_>) {
        self.called("begin");
    }
    fn amend(&self, _: &Update<'_>) {
        self.called("amend");
    }
    fn point(&self, _: &Event<'_>) {
        self.called("point");
    }
    fn end(&self, _: &Update<'_>) {
        self.called("end");
    }
}

const CALLBACKS: [&str; 4] = ["begin", "amend", "point", "end"];

fn ten_rounds_of_callbacks() {
    for _ in 0..10 {
        let span = region!("span");
        span.field("rows", 1);
        instant!("point");
    }
}

#[test]
fn a_collector_that_panics_is_dropped_and_the_rest_carry_on() {
    let program = program(|| {
        std::panic::set_hook(Box::new(|_| instant!("panic hook")));
        let (bad, good) = (Calls::add(|callback| assert_ne!(callback, case())), Calls::add(|_| ()));
        ten_rounds_of_callbacks();
        drop(std::panic::take_hook());
        assert_eq!((CALLBACKS[bad.count() as usize - 1], good.count()), (&*case(), 40));
    });
    for callback in CALLBACKS {
        let recorded = program.clone().env("CASE", callback).finish();
        assert!(crate::support::only_warning(&recorded).contains("a collector panicked"));
        assert_eq!(recorded.decode().counts(), (21, 21, 0, 0));
    }
}

#[test]
fn a_collector_that_panics_while_the_host_unwinds_does_not_abort_it() {
    let recorded = program(|| {
        Calls::add(|callback| assert_ne!(callback, "end"));
        std::panic::catch_unwind(|| {
            let _span = region!("span");
            panic!("the host's own");
        })
        .unwrap_err();
        instant!("after");
    })
    .finish();
    assert_eq!(recorded.decode().names(), ["span", "after"]);
}

#[test]
fn a_collector_can_record_register_and_change_errno_in_its_callbacks() {
    struct Idle;
    impl Collector for Idle {}
    let decoded = program(|| {
        let busy = Calls::add(|callback| {
            region!("inside", callback = callback).end();
            register(Idle, Filter::level(2)).remove();
            os::set_errno(libc::EIO);
        });
        let good = Calls::add(|_| ());
        os::set_errno(libc::EDOM);
        ten_rounds_of_callbacks();
        assert_eq!((os::errno(), busy.count(), good.count()), (libc::EDOM, 40, 40));
    })
    .finish()
    .decode();
    assert_eq!((decoded.all("inside").count(), decoded.counts()), (40, (60, 60, 0, 0)));
}
