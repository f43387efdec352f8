//! What Linux does better than the portable way.

use std::ffi::{CStr, CString};
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// From statfs(2).
pub(super) const TMPFS: u32 = 0x0102_1994;

pub(crate) fn kernel_trusts_counter() -> bool {
    // The architecture guarantees its counter. The TSC is trusted while the kernel offers it.
    cfg!(target_arch = "aarch64")
        || fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource")
            .is_ok_and(|sources| sources.split_whitespace().any(|source| source == "tsc"))
}

/// Whether stores to reserved space on this file system neither fail nor wait for a server. Only
/// those that are known to overwrite in place, locally, are trusted.
pub(crate) fn is_safe_to_map(path: &Path) -> bool {
    // From statfs(2).
    const EXT: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const RAMFS: u32 = 0x8584_58f6;
    const OVERLAY: u32 = 0x794c_7630;
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return false };
    let mut status = MaybeUninit::uninit();
    // SAFETY: the path is a C string, and the call has filled `status` when it returns 0.
    let status = unsafe { (libc::statfs(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    status.is_some_and(|status| match status.f_type as u32 {
        // An overlay hides the kind of its upper layer, and gives its figures. Btrfs counts no inodes,
        // and ZFS gives its records, of 128 KiB by default, as blocks.
        OVERLAY => status.f_files != 0 && status.f_bsize <= 64 << 10,
        kind => [EXT, XFS, TMPFS, RAMFS].contains(&kind),
    })
}

/// Whether the program has rights that whoever started it lacks.
pub(super) fn is_privileged() -> bool {
    // SAFETY: the call takes only a number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

pub(crate) fn thread_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub(crate) fn with_thread_name<R>(read: impl FnOnce(&str) -> R) -> R {
    const KERNEL_LIMIT: usize = 15;
    if thread_id() == std::process::id() {
        return read("main");
    }
    let mut buffer = [0u8; KERNEL_LIMIT + 1];
    // SAFETY: the call writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, buffer.as_mut_ptr()) };
    let name = CStr::from_bytes_until_nul(&buffer).map_or(&[][..], CStr::to_bytes);
    // `thread::current` is not safe to call at every moment of a thread's life, so it is only asked
    // for a name that the kernel may have cut.
    if name.len() == KERNEL_LIMIT
        && let Some(thread) = super::current_thread::if_named()
        && let Some(whole) = thread.name()
    {
        return read(whole);
    }
    read(steptrace_format::text::valid_prefix(name))
}

pub(crate) fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}
