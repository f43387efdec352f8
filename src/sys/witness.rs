//! Having the kernel mark the end of this process in its `process` file.
//!
//! One thread, the witness, holds a robust mutex whose futex is a word of that file. If the thread
//! ends with its process, be it by SIGKILL, the kernel marks the word. A thread that exits by itself
//! lets go first, and the next one that starts to record takes its place. Nobody ever waits for it.
//!
//! The mutex lies across two pages: its first word is the last of the file's first page, and the rest
//! is private. So the C library's pointers are not in the file, to be copied or damaged there.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::handoff;
use steptrace_format::layout::ProcessHeader;

const PAGE: usize = (ProcessHeader::WITNESS_AT + 1) * 8;

/// The address of the mutex, or 0.
static MUTEX: AtomicU64 = AtomicU64::new(0);
/// The process that it belongs to. A child can be forked before it has anything to abandon.
static OWNER: AtomicU64 = AtomicU64::new(0);

fn mutex() -> Option<*mut libc::pthread_mutex_t> {
    let address = handoff::observe(&MUTEX);
    (address != 0 && OWNER.load(Relaxed) == u64::from(std::process::id()))
        .then(|| std::ptr::with_exposed_provenance_mut(address as usize))
}

fn create(process_file: &Path) -> Option<*mut libc::pthread_mutex_t> {
    let file = super::file_options().open(process_file).ok()?;
    let (access, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the second mapping replaces only a page of the first, which is new. The mutex is aligned
    // and lies within the two, and the file has been written up to the end of that page.
    unsafe {
        if libc::sysconf(libc::_SC_PAGESIZE) != PAGE as libc::c_long {
            return None;
        }
        let pages = libc::mmap(std::ptr::null_mut(), 2 * PAGE, access, private, -1, 0);
        if pages == libc::MAP_FAILED {
            return None;
        }
        let (mutex, mut kind) = (pages.byte_add(PAGE - 8).cast(), std::mem::zeroed());
        let is_ready = libc::mmap(pages, PAGE, access, libc::MAP_SHARED | libc::MAP_FIXED, file.as_raw_fd(), 0)
            == pages
            && libc::madvise(pages, PAGE, libc::MADV_DONTFORK) == 0
            && libc::pthread_mutexattr_init(&mut kind) == 0
            && libc::pthread_mutexattr_setrobust(&mut kind, libc::PTHREAD_MUTEX_ROBUST) == 0
            && libc::pthread_mutexattr_setpshared(&mut kind, libc::PTHREAD_PROCESS_SHARED) == 0
            && libc::pthread_mutex_init(mutex, &kind) == 0;
        if !is_ready {
            libc::munmap(pages, 2 * PAGE);
        }
        is_ready.then_some(mutex)
    }
}

/// Makes this thread the witness. It is called once in a process, and failing does no harm.
pub(crate) fn appoint(process_file: &Path) {
    if let Some(mutex) = create(process_file) {
        OWNER.store(std::process::id().into(), Relaxed);
        handoff::publish(&MUTEX, mutex.expose_provenance() as u64);
        super::hook_thread_exit();
    }
}

/// Makes this thread the witness if there is none. It must [`withdraw`] when it exits.
pub(super) fn volunteer() {
    // SAFETY: the mutex has been initialized, and is never unmapped in this process.
    unsafe {
        if let Some(mutex) = mutex()
            && libc::pthread_mutex_trylock(mutex) == libc::EOWNERDEAD
        {
            libc::pthread_mutex_consistent(mutex);
        }
    }
}

pub(super) fn withdraw() {
    // SAFETY: as above. A robust mutex refuses a thread that does not hold it.
    mutex().into_iter().for_each(|mutex| _ = unsafe { libc::pthread_mutex_unlock(mutex) });
}

/// Forgets the parent's mutex, in a forked child.
pub(crate) fn abandon() {
    MUTEX.store(0, Relaxed);
}
