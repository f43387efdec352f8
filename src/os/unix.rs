//! The calls that all Unix systems share.

use std::ffi::{CStr, OsStr, OsString, c_void};
use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::{ProcessHooks, Published};

/// Keeps the recorder's system calls from disturbing the thread that makes them, until it is dropped: `errno` is put
/// back, and a `pthread_cancel` waits for the host's next call. It would otherwise unwind through a half-made ring.
pub(crate) struct Undisturbed {
    errno: libc::c_int,
    cancel_state: libc::c_int,
}

/// Returns the state that the thread had.
#[cfg(target_os = "linux")]
fn set_cancel_state(state: libc::c_int) -> libc::c_int {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: libc::c_int, earlier: *mut libc::c_int) -> libc::c_int;
    }
    let mut earlier = 0;
    // SAFETY: the call only fills `earlier`.
    unsafe { pthread_setcancelstate(state, &mut earlier) };
    earlier
}

#[cfg(not(target_os = "linux"))]
fn set_cancel_state(state: libc::c_int) -> libc::c_int {
    state
}

fn errno() -> *mut libc::c_int {
    #[cfg(any(target_os = "android", target_os = "netbsd", target_os = "openbsd"))]
    use libc::__errno as location;
    #[cfg(target_os = "linux")]
    use libc::__errno_location as location;
    #[cfg(any(target_vendor = "apple", target_os = "freebsd"))]
    use libc::__error as location;
    // SAFETY: the call has no preconditions.
    unsafe { location() }
}

impl Undisturbed {
    pub(crate) fn new() -> Self {
        const CANCEL_DISABLE: libc::c_int = 1;
        // SAFETY: the pointer is to this thread's `errno`.
        Self { errno: unsafe { *errno() }, cancel_state: set_cancel_state(CANCEL_DISABLE) }
    }
}

impl Drop for Undisturbed {
    fn drop(&mut self) {
        set_cancel_state(self.cancel_state);
        // SAFETY: the pointer is to this thread's `errno`.
        unsafe { *errno() = self.errno };
    }
}

fn read_clock(clock: libc::clockid_t) -> u64 {
    // SAFETY: a zeroed `timespec` is valid, and the call only fills it.
    let time = unsafe {
        let mut time = std::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(crate) fn monotonic_ns() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// For how long this thread has run. A sandbox may refuse to tell.
pub(crate) fn thread_cpu_ns() -> Option<u64> {
    let _host = Undisturbed::new();
    Some(read_clock(libc::CLOCK_THREAD_CPUTIME_ID)).filter(|&ns| ns != 0)
}

/// Reads a variable without the standard library's lock, which the interrupted code may hold.
///
/// A set-id program has none: its caller must not choose what it writes, or where.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    let value = untrusted_variable(name)?;
    let is_trusted = !super::is_privileged();
    if !is_trusted && name == "STEPTRACE" {
        super::warn(format_args!("ignoring STEPTRACE, because this program is set-id or has file capabilities"));
    }
    is_trusted.then_some(value)
}

fn untrusted_variable(name: &str) -> Option<OsString> {
    // Before `main`, a program that does not record should see no allocation.
    let mut buffer = [0; 64];
    buffer.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
    let name = CStr::from_bytes_until_nul(&buffer).ok()?;
    // SAFETY: the name is a C string. `set_var` forbids its callers to run beside a reader like this one.
    // The standard library's own lock is no choice, since a forked child can inherit it locked.
    let value = unsafe { libc::getenv(name.as_ptr()) };
    // SAFETY: `getenv` returns null or a C string.
    (!value.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(value) }.to_bytes()).to_owned())
}

pub(super) fn user() -> libc::uid_t {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

pub(crate) fn host_name() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most the given length.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
}

/// Fails if a file of this size would raise SIGXFSZ.
pub(crate) fn check_file_size(bytes: u64) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call only fills `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if bytes as libc::rlim_t > limit.rlim_cur { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

pub(super) fn status(descriptor: RawFd) -> Option<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` accepts any number, and has filled `status` when it returns 0.
    unsafe { (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

/// Stays silent where the write would raise SIGXFSZ or SIGPIPE, or would block.
pub(super) fn write_stderr(line: &[u8]) {
    let Some(status) = status(libc::STDERR_FILENO) else { return };
    let is_file = status.st_mode & libc::S_IFMT == libc::S_IFREG;
    if is_file && check_file_size(status.st_size as u64 + line.len() as u64).is_err() {
        return;
    }
    let mut poll = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: the pointers and lengths describe `poll` and `line`.
    unsafe {
        if libc::poll(&mut poll, 1, 0) != 0 && poll.revents & (libc::POLLERR | libc::POLLHUP) == 0 {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        }
    }
}

/// Creates a folder that only its owner can open.
pub(super) fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

/// Options for a recording's files: private to their owner, and never through a link.
pub(crate) fn file_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// A mapping may reach past the end of its file, so there is nothing to do.
pub(super) fn prepare_to_map(_: &File, _bytes: u64) -> io::Result<()> {
    Ok(())
}

/// Has the hooks called around each fork and at a normal exit, and keeps this library from being unloaded.
///
/// Threads that race here each add the hooks, which must bear that. Were one to rely on another, it
/// could fork before they are in place.
pub(crate) fn hook_process(ProcessHooks { before_fork, in_parent, in_child, at_exit }: ProcessHooks) {
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if HOOKED.load(Relaxed) {
        return;
    }
    let _host = Undisturbed::new();
    // SAFETY: `dladdr` only fills `library`. Pinning the library keeps the hooks valid for ever.
    unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(in_child as *const c_void, &mut library) != 0
            && !library.dli_fname.is_null()
            && libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE).is_null()
        {
            // This is the program itself. The host must not take the error for one of its own.
            libc::dlerror();
        }
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        // A child that is forked during the next call inherits its lock, and must not make it again.
        HOOKED.store(true, Relaxed);
        libc::atexit(at_exit);
    }
}

/// Has `on_exit`, which is the same for all threads, called when this one exits. Returns whether it will be.
///
/// A pthread key's destructor runs after those of thread-local variables, so these can still
/// record, and it does not run on the main thread, so `atexit` handlers can too. It waits for the
/// second round of destructors, so that those of all other keys have had their first.
pub(crate) fn hook_thread_exit(on_exit: &'static fn()) -> bool {
    static ON_EXIT: Published<fn()> = Published::new();
    /// One more than the key, or 0.
    static KEY: AtomicU64 = AtomicU64::new(0);
    fn arm(rounds: usize) {
        if let Some(key) = steptrace_format::handoff::observe(&KEY).checked_sub(1) {
            // SAFETY: the key comes from `pthread_key_create`, and its value is never dereferenced.
            unsafe { libc::pthread_setspecific(key as libc::pthread_key_t, std::ptr::without_provenance(rounds)) };
        }
    }
    extern "C" fn destructor(rounds: *mut c_void) {
        if rounds.addr() > 1 {
            return arm(rounds.addr() - 1);
        }
        ON_EXIT.get().inspect(|on_exit| on_exit());
    }
    ON_EXIT.set(Some(on_exit));
    // SAFETY: the calls only fill `key`, and delete it while nothing uses it.
    unsafe {
        let mut key = 0;
        if KEY.load(Relaxed) == 0
            && libc::pthread_key_create(&mut key, Some(destructor)) == 0
            && !steptrace_format::handoff::publish_if(&KEY, 0, key as u64 + 1)
        {
            libc::pthread_key_delete(key);
        }
    }
    arm(2);
    KEY.load(Relaxed) != 0
}

/// Runs `spawn` with signals blocked, so that the thread it starts takes none of the host's. SIGBUS stays open, since
/// a fault while it is blocked kills the process whatever its handler.
pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    // SAFETY: a zeroed signal set is valid, and the calls only read and fill the sets.
    let before = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::sigdelset(&mut all, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let result = spawn();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    result
}
