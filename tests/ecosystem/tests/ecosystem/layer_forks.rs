//! A fork or a raised step, while another thread renews `tracing`'s call sites for the layer.
#![cfg(unix)]

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use steptrace::Filter;
use steptrace_testkit::Scenario;
use tracing::subscriber::Interest;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry};

const PATIENCE_SECONDS: u32 = 60;

static IS_ARMED: AtomicBool = AtomicBool::new(false);
static STALL: Barrier = Barrier::new(2);

/// Once armed, it holds up the next renewal of the call sites between two meetings at `STALL`.
struct Stalling;

impl<S: Subscriber> Layer<S> for Stalling {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        if IS_ARMED.swap(false, Relaxed) {
            STALL.wait();
            STALL.wait();
        }
        Interest::always()
    }
}

#[test]
fn a_child_that_is_forked_during_a_renewal_can_change_its_filter() {
    let recorded = Scenario::new().run(|| {
        registry().with(steptrace::tracing::layer()).with(Stalling).init();
        tracing::info!(name: "parent", "");
        IS_ARMED.store(true, Relaxed);
        let renewing = std::thread::spawn(|| steptrace::set_filter(Filter::level(3)));
        STALL.wait();
        let mut status = -1;
        // SAFETY: the calls take only numbers and a local, and the child ends without returning.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(PATIENCE_SECONDS);
                steptrace::set_filter(Filter::level(2));
                steptrace::instant!("child");
                libc::_exit(0);
            }
            STALL.wait();
            libc::waitpid(child, &mut status, 0);
        }
        renewing.join().unwrap();
        assert_eq!(status, 0, "the child hung");
    });
    assert_eq!(recorded.decode().names(), ["parent", "child"]);
}

#[test]
fn a_raised_step_gets_its_finer_spans_while_another_threads_renewal_is_stuck() {
    let work = |turn: u64| tracing::trace_span!("fine", turn).in_scope(|| ());
    for stuck_level in [2, 3] {
        let recorded = Scenario::new().label(&stuck_level.to_string()).run(|| {
            // SAFETY: the call takes only a number.
            unsafe { libc::alarm(PATIENCE_SECONDS) };
            let filtered = Stalling.with_filter(tracing::level_filters::LevelFilter::INFO);
            registry().with(steptrace::tracing::layer()).with(filtered).init();
            tracing::info!(name: "coarse", "");
            work(0);
            IS_ARMED.store(true, Relaxed);
            let stuck = std::thread::spawn(move || steptrace::step!(1, trace: stuck_level).end());
            STALL.wait();
            let raised = steptrace::step!(2, trace: 3);
            work(1);
            STALL.wait();
            stuck.join().unwrap();
            work(2);
            drop(raised);
            work(3);
        });
        if !Scenario::is_child() {
            assert!(recorded.decode().all("fine").map(|span| span.number("turn")).eq([1, 2]));
        }
    }
}
