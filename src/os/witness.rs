//! Having the kernel mark the end of this process in its `process` file.
//!
//! One thread, the witness, holds a robust mutex whose futex is a word of that file. If the thread
//! ends with its process, be it by SIGKILL, the kernel marks the word. A thread that exits by itself
//! lets go first, and the next one that starts to record takes its place. Nobody ever waits for it.
//!
//! The mutex lies across two pages: its first word is the last of the file's first page, and the rest
//! is private. So the C library's pointers are not in the file, to be copied or damaged there.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use memmap2::MmapOptions;
use steptrace_format::handoff;
use steptrace_format::layout::ProcessHeader;

use super::BusErrorGuard;
use super::mapping::Sever;

const PAGE: usize = (ProcessHeader::WITNESS_AT + 1) * 8;

/// The address of the mutex, or 0.
static MUTEX: AtomicU64 = AtomicU64::new(0);
/// The process that it belongs to. A child can be forked before it has anything to abandon.
static OWNER: AtomicU64 = AtomicU64::new(0);
/// Whether a thread holds it. The futex cannot be trusted to say, since the file can be truncated.
static IS_HELD: AtomicBool = AtomicBool::new(false);

fn mutex() -> Option<*mut libc::pthread_mutex_t> {
    let address = handoff::observe(&MUTEX);
    (address != 0 && OWNER.load(Relaxed) == u64::from(std::process::id()))
        .then(|| std::ptr::with_exposed_provenance_mut(address as usize))
}

fn create(process_file: &Path) -> Option<*mut libc::pthread_mutex_t> {
    let file = (super::page_bytes() == PAGE).then(|| super::file_options().open(process_file).ok())??;
    let (pages, guard) = (MmapOptions::new().len(2 * PAGE).map_raw(&file).ok()?, BusErrorGuard::new(Sever::Page));
    guard.cover(Some(&pages));
    let (access, private) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
    // SAFETY: the private page replaces only the second of these two. The mutex is aligned and lies within them.
    let mutex = unsafe {
        let (second, mut kind) = (pages.as_mut_ptr().add(PAGE).cast(), std::mem::zeroed());
        let is_ready = libc::mmap(second, PAGE, access, private, -1, 0) == second
            && libc::pthread_mutexattr_init(&mut kind) == 0
            && libc::pthread_mutexattr_setrobust(&mut kind, libc::PTHREAD_MUTEX_ROBUST) == 0
            && libc::pthread_mutexattr_setpshared(&mut kind, libc::PTHREAD_PROCESS_SHARED) == 0;
        let mutex = second.byte_sub(8).cast();
        (is_ready && libc::pthread_mutex_init(mutex, &kind) == 0).then_some(mutex)?
    };
    std::mem::forget((pages, guard));
    Some(mutex)
}

/// Makes the mutex for a thread to [`volunteer`] for. It is called once in a process, and failing does no harm.
pub(crate) fn prepare(process_file: &Path) {
    if let Some(mutex) = create(process_file) {
        IS_HELD.store(false, Relaxed);
        OWNER.store(std::process::id().into(), Relaxed);
        handoff::publish(&MUTEX, mutex.expose_provenance() as u64);
    }
}

/// Makes this thread the witness if there is none. It must [`withdraw`] when it exits.
pub(crate) fn volunteer() {
    if let Some(mutex) = mutex().filter(|_| !IS_HELD.swap(true, Relaxed)) {
        // SAFETY: the mutex has been initialized, and is never unmapped.
        let has_it = unsafe { libc::pthread_mutex_trylock(mutex) } != libc::EBUSY;
        IS_HELD.store(has_it, Relaxed);
    }
}

pub(crate) fn withdraw() {
    // SAFETY: as above. A robust mutex refuses a thread that does not hold it.
    if mutex().is_some_and(|mutex| unsafe { libc::pthread_mutex_unlock(mutex) } == 0) {
        IS_HELD.store(false, Relaxed);
    }
}

/// Forgets the parent's mutex, in a forked child.
pub(crate) fn abandon() {
    MUTEX.store(0, Relaxed);
}
