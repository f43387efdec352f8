//! Plain mappings and the OS clock, for systems other than Linux.

use std::path::Path;

pub(crate) fn kernel_trusts_counter() -> bool {
    false
}

pub(crate) fn is_safe_to_map(_: &Path) -> bool {
    true
}

/// Whether the program has rights that whoever started it lacks.
#[cfg(unix)]
pub(super) fn is_privileged() -> bool {
    // SAFETY: the calls have no arguments and cannot fail.
    unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() }
}

pub(crate) fn thread_id() -> u32 {
    0
}

pub(crate) fn with_thread_name<R>(read: impl FnOnce(&str) -> R) -> R {
    let thread = super::current_thread::if_named();
    read(thread.as_ref().and_then(std::thread::Thread::name).unwrap_or(""))
}

pub(crate) fn boot_id() -> Option<String> {
    None
}
