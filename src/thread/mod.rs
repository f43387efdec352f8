//! What the recorder keeps for each thread.

mod lane;
mod state;

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

pub(crate) use lane::{CAPTURE, FILE, LANES, Lane, recording};
pub(crate) use state::{SharedSpan, State};

use crate::gate::{COMPILED_IN, Policy};
use crate::name::AsName;
use crate::value::name_id;

struct Thread {
    /// Not 0 while `state` is lent out. An event from a signal handler or an allocator sees this.
    busy: Cell<u8>,
    in_collector: Cell<bool>,
    is_forking: Cell<bool>,
    policy: Cell<Policy>,
    /// It has no destructor, so it works in other destructors. `on_exit` empties it.
    state: UnsafeCell<ManuallyDrop<State>>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            busy: Cell::new(0),
            in_collector: Cell::new(false),
            is_forking: Cell::new(false),
            policy: Cell::new(Policy::GENERAL),
            state: UnsafeCell::new(ManuallyDrop::new(State::new())),
        }
    };
}

#[inline(always)]
fn with_thread<R>(read: impl FnOnce(&Thread) -> R) -> R {
    // Calling `read` outside of `with` lets it inline whatever its size.
    let thread = THREAD.with(std::ptr::from_ref);
    // SAFETY: the variable has no destructor, so it lasts as long as this thread.
    read(unsafe { &*thread })
}

/// Gives the state back, also if a caller's `AsValue` or `AsName` panics.
struct Loan<'a>(&'a Cell<u8>);

impl Drop for Loan<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.set(self.0.get().wrapping_sub(1));
    }
}

/// Lends out the thread's state. Returns `None` from inside another such call.
#[inline(always)]
pub(crate) fn with_state<R>(work: impl FnOnce(&mut State) -> R) -> Option<R> {
    with_thread(
        #[inline(always)]
        |thread| {
            if thread.busy.get() != 0 {
                return None;
            }
            thread.busy.set(1);
            // This fence and the loan's order the work against this thread's own signal handlers.
            compiler_fence(SeqCst);
            let _loan = Loan(&thread.busy);
            // SAFETY: `busy` was clear, so no other borrow exists, and none starts until it is clear.
            Some(work(unsafe { &mut *thread.state.get() }))
        },
    )
}

#[inline(always)]
pub(crate) fn policy() -> Policy {
    with_thread(|thread| thread.policy.get())
}

#[inline]
fn set_policy(policy: Policy) {
    with_thread(|thread| thread.policy.set(policy));
}

/// Filters out all of this thread's events, as if it were in a step that is not sampled.
pub(crate) fn keep_out_of_rings() {
    set_policy(Policy::new(Some(0), 0));
}

pub(crate) fn is_in_collector() -> bool {
    with_thread(|thread| thread.in_collector.get())
}

/// Runs callbacks, which must not panic, and keeps their own events from any collector.
pub(crate) fn in_collector(callbacks: impl FnOnce()) {
    with_thread(|thread| {
        let outer = thread.in_collector.replace(true);
        callbacks();
        thread.in_collector.set(outer);
    });
}

/// Lets go of the cached registry, so that a removed collector can be dropped.
pub(crate) fn forget_registry() {
    with_state(State::forget_registry);
}

pub(crate) fn on_exit() {
    let _errno = crate::sys::KeepErrno::new();
    with_state(|state| {
        state.exit();
        // Later events are only counted. Nothing would give back the ring that they took, and one
        // from a signal handler could allocate inside the allocator.
        with_thread(|thread| thread.busy.set(2));
    });
}

/// Keeps this thread out of its rings during a fork. In the child, the host's earlier fork handlers run
/// before ours, and must not write to the parent's rings.
pub(crate) fn set_forking(is_forking: bool) {
    with_thread(|thread| {
        if thread.is_forking.replace(is_forking) != is_forking {
            thread.busy.set(thread.busy.get().wrapping_add_signed(if is_forking { 1 } else { -1 }));
        }
    });
}

/// Forgets the parent's rings, in a forked child.
pub(crate) fn abandon_rings() {
    set_forking(false);
    if with_state(State::abandon_rings).is_none() {
        // The fork came from inside the recorder. Staying busy keeps this thread out of the rings.
        with_thread(|thread| thread.busy.set(2));
    }
}

/// Names this thread in recordings. Until then it has the name that it was spawned with.
pub fn set_thread_name(name: impl AsName) {
    if COMPILED_IN {
        let id = name_id(name.name_value()).unwrap_or(0);
        with_state(|state| state.change_identity(|thread| thread.name = id));
    }
}

/// Sets the device of this thread's later activities, unless they name their own.
///
/// Until then it is `/job:localhost/replica:0/task:RANK/device:CPU:0`.
pub fn set_thread_device(device: impl AsName) {
    if COMPILED_IN {
        let id = name_id(device.name_value()).unwrap_or(0);
        with_state(|state| state.change_identity(|thread| thread.device = id));
    }
}
