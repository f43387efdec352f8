//! Puts autograd's own threads, which run the backward pass of each device, in the step of the thread that asked for it.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::libtorch::Libtorch;
use crate::library::{self, steptrace_context as Context, steptrace_stay as Stay};

/// The step of the latest backward pass. Its lock is only ever tried, so nothing waits, also in a forked child.
static STEP: Mutex<Context> = Mutex::new(Context { opaque: [0; 3] });
static PASSES: AtomicU64 = AtomicU64::new(0);

/// In place of a count of passes, for a thread that has asked for one. It has its own steps.
const CALLER: u64 = u64::MAX;

thread_local! {
    static FOLLOWED: Cell<u64> = const { Cell::new(0) };
    static STAY: Cell<Stay> = const { Cell::new(Stay { id: 0, owner: 0 }) };
}

/// This thread is about to ask for a backward pass.
pub(super) fn share_step() {
    FOLLOWED.set(CALLER);
    if let Ok(mut step) = STEP.try_lock() {
        *step = library::current_context();
        // Partner: the load in `follow`.
        PASSES.fetch_add(1, Release);
    }
}

/// One of autograd's threads stays in the step until it runs the next pass, since it does nothing in between.
#[inline]
pub(super) fn follow(torch: &Libtorch) {
    // Partner: the addition in `share_step`.
    let (followed, passes) = (FOLLOWED.get(), PASSES.load(Acquire));
    if followed == CALLER || followed == passes || (torch.backward_pass)() == -1 {
        return;
    }
    if let Ok(step) = STEP.try_lock().map(|step| *step) {
        FOLLOWED.set(passes);
        library::leave(STAY.get());
        STAY.set(library::enter(step));
    }
}
