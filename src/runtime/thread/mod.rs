//! What the recorder keeps for each thread: its rings, the step that it is in, and its identity.
//!
//! That **state** is lent to one call at a time. An event from a signal handler or an allocator that finds it lent
//! out is dropped, and counted.

mod context;
mod cpu_time;
mod ring;
mod state;

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

pub use context::{Entered, InStep, StepContext};
pub(crate) use ring::{DESTINATIONS, IN_FILES, IN_MEMORY, ThreadRing, recording};
pub(crate) use state::{SharedSpan, State};

use crate::os;
use crate::runtime::gate::{StepFilter, cold};
use crate::runtime::process::PROCESS;

struct Thread {
    /// Not 0 while `state` is lent out. An event from a signal handler or an allocator sees this.
    busy: Cell<u8>,
    is_forking: Cell<bool>,
    step_filter: Cell<StepFilter>,
    /// See [`number`]. It is 0 until that is first called.
    number: Cell<u64>,
    pointer: Cell<*const ()>,
    /// It has no destructor, so it works in other destructors. `on_exit` empties it.
    state: UnsafeCell<ManuallyDrop<State>>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            busy: Cell::new(0),
            is_forking: Cell::new(false),
            step_filter: Cell::new(StepFilter::GENERAL),
            number: Cell::new(0),
            pointer: Cell::new(std::ptr::null()),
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
                cold();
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
pub(crate) fn step_filter() -> StepFilter {
    with_thread(|thread| thread.step_filter.get())
}

/// A number that is not 0 and that no other thread of the process has had. A fork keeps it.
#[inline]
pub(crate) fn number() -> u64 {
    with_thread(|thread| {
        if thread.number.get() == 0 {
            thread.number.set(PROCESS.kept.thread_numbers.fetch_add(1, Relaxed) + 1);
        }
        thread.number.get()
    })
}

/// The thread's [`number`], which it has once it has a ring. Until then this may be 0.
#[inline(always)]
pub(crate) fn known_number() -> u64 {
    with_thread(|thread| thread.number.get())
}

/// What libsteptrace keeps here for the thread, or null. In a shared library, each thread-local variable costs a call.
#[inline(always)]
pub fn thread_pointer() -> *const () {
    with_thread(|thread| thread.pointer.get())
}

/// Sets what [`thread_pointer`] gives.
#[inline]
pub fn set_thread_pointer(pointer: *const ()) {
    with_thread(|thread| thread.pointer.set(pointer));
}

#[inline]
fn set_step_filter(step_filter: StepFilter) {
    with_thread(|thread| thread.step_filter.set(step_filter));
}

/// Filters out all of this thread's events, as if it were in a step that is not sampled.
pub(crate) fn keep_out_of_rings() {
    set_step_filter(StepFilter::new(Some(0), 0));
}

/// Lets go of the cached registry, so that a removed collector can be dropped.
pub(crate) fn forget_registry() {
    with_state(State::forget_registry);
}

/// Has this thread give up what it holds when it exits. Until then it can be the [`witness`](os::witness).
pub(crate) fn hook_exit() {
    if os::hook_thread_exit(&(on_exit as fn())) {
        os::witness::volunteer();
    }
}

fn on_exit() {
    let _host = os::Undisturbed::new();
    with_state(|state| {
        state.exit();
        // Later events are only counted. Nothing would give back the ring that they took, and one
        // from a signal handler could allocate inside the allocator.
        with_thread(|thread| thread.busy.set(2));
    });
    os::witness::withdraw();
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
