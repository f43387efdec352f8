//! The test binary's allocator. It counts calls, and records each if `RECORD_ALLOCATIONS` is set.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });

const STOPPED: u64 = 1 << 63;
static BEGUN: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);

/// How often this thread has called the allocator.
pub fn calls() -> u64 {
    CALLS.get()
}

/// Stops the recording of calls, and returns how many there were.
pub fn stop_recording() -> u64 {
    let begun = BEGUN.fetch_or(STOPPED, SeqCst);
    super::wait_until(|| ENDED.load(SeqCst) == begun);
    begun
}

fn is_asked_to_record() -> bool {
    static ANSWER: AtomicU64 = AtomicU64::new(u64::MAX);
    if ANSWER.load(SeqCst) == u64::MAX {
        // SAFETY: the name is a C string, and no test changes its own environment.
        ANSWER.store((!unsafe { libc::getenv(c"RECORD_ALLOCATIONS".as_ptr()) }.is_null()).into(), SeqCst);
    }
    ANSWER.load(SeqCst) == 1
}

fn watch<R>(name: &str, layout: Layout, call: impl FnOnce() -> R) -> R {
    CALLS.set(CALLS.get() + 1);
    if !is_asked_to_record() || BEGUN.fetch_add(1, SeqCst) >= STOPPED {
        return call();
    }
    let span = steptrace::region!(name, category: Memory, size = layout.size());
    let result = call();
    span.end();
    ENDED.fetch_add(1, SeqCst);
    result
}

// SAFETY: each call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        watch("alloc", layout, || unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        watch("dealloc", layout, || unsafe { System.dealloc(pointer, layout) });
    }
}
