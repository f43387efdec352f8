//! System calls that the standard library lacks.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;

/// The user `nobody`.
pub const STRANGER: u32 = 65534;

pub fn is_root() -> bool {
    // SAFETY: the call has no arguments.
    unsafe { libc::geteuid() == 0 }
}

pub fn become_stranger() {
    // SAFETY: the calls take only numbers, and an empty list.
    let failed = unsafe { libc::setgroups(0, std::ptr::null()) | libc::setgid(STRANGER) | libc::setuid(STRANGER) };
    assert_eq!(failed, 0);
}

/// Forks. Returns the child's id in the parent. A child that hangs dies of SIGALRM.
pub fn split() -> Option<i32> {
    // SAFETY: the tests' children use only the allocator, which glibc readies for them.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        // SAFETY: the call takes only a number.
        unsafe { libc::alarm(600) };
    }
    (child != 0).then_some(child)
}

/// Runs `body` in a forked child, which ends without any exit handler.
pub fn fork(body: impl FnOnce()) -> i32 {
    split().unwrap_or_else(|| exit_at_once(catch_unwind(AssertUnwindSafe(body)).is_err().into()))
}

pub fn exit_at_once(code: i32) -> ! {
    // SAFETY: the call takes only a number.
    unsafe { libc::_exit(code) }
}

pub fn wait(child: i32) -> ExitStatus {
    let mut status = 0;
    // SAFETY: the call only fills `status`.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    ExitStatus::from_raw(status)
}

pub fn signal(process: u32, signal: i32) {
    // SAFETY: the call takes only numbers.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}

/// Sets a soft limit, and returns what it was.
pub fn limit(resource: libc::__rlimit_resource_t, most: u64) -> u64 {
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls only fill and read the limits.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut old), 0);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, ..old }), 0);
    }
    old.rlim_cur
}

pub fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

pub fn set_errno(value: i32) {
    // SAFETY: the pointer is to this thread's `errno`.
    unsafe { *libc::__errno_location() = value };
}

/// A number in `/proc/self/status`, such as `Threads` or `VmRSS` in KiB.
pub fn status(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// How many of this process's mappings have `text` in their line.
pub fn mappings(text: &str) -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter(|line| line.contains(text)).count()
}

/// Runs `work` on a new thread, to its very end.
pub fn on_thread(work: impl FnOnce() + Send + 'static) {
    std::thread::spawn(work).join().unwrap();
}
