//! A fork while another thread holds `tracing`'s lock for the layer.
#![cfg(unix)]

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use steptrace::Filter;
use steptrace_testkit::Scenario;
use tracing::subscriber::Interest;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry};

static IS_ARMED: AtomicBool = AtomicBool::new(false);
static FORKING: Barrier = Barrier::new(2);

/// Once armed, it holds up the next renewal of the call sites until the fork is done.
struct Stalling;

impl<S: Subscriber> Layer<S> for Stalling {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        if IS_ARMED.swap(false, Relaxed) {
            FORKING.wait();
            FORKING.wait();
        }
        Interest::always()
    }
}

#[test]
fn a_child_that_is_forked_during_a_renewal_can_change_its_filter() {
    const PATIENCE_SECONDS: u32 = 60;
    let recorded = Scenario::new().run(|| {
        registry().with(steptrace::tracing::layer()).with(Stalling).init();
        tracing::info!(name: "parent", "");
        IS_ARMED.store(true, Relaxed);
        let renewing = std::thread::spawn(|| steptrace::set_filter(Filter::level(3)));
        FORKING.wait();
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
            FORKING.wait();
            libc::waitpid(child, &mut status, 0);
        }
        renewing.join().unwrap();
        assert_eq!(status, 0, "the child hung");
    });
    assert_eq!(recorded.decode().names(), ["parent", "child"]);
}
