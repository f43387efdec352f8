//! Memory that a process and its forks all write to.

use std::io;
use std::sync::atomic::AtomicU64;

/// So many words of zeros, which are never freed.
#[cfg(unix)]
pub(crate) fn words_shared_with_forks(count: usize) -> io::Result<&'static [AtomicU64]> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the call makes a new mapping, at an address of the kernel's choice.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), count * 8, access, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping is page-aligned, is never unmapped, and is only ever accessed through atomics.
    Ok(unsafe { std::slice::from_raw_parts(start.cast(), count) })
}

/// So many words of zeros, which are never freed. This system has no forks.
#[cfg(not(unix))]
pub(crate) fn words_shared_with_forks(count: usize) -> io::Result<&'static [AtomicU64]> {
    Ok(Vec::leak((0..count).map(|_| AtomicU64::new(0)).collect()))
}

/// Maps a page with this name, which shows in `/proc` for this process and for its forks until they `exec`.
#[cfg(target_os = "linux")]
pub(crate) fn map_marker(name: &str) {
    let Ok(name) = std::ffi::CString::new(name) else { return };
    // SAFETY: the name is a C string. The mapping is new, cannot be touched, and outlasts its own descriptor.
    unsafe {
        let file = libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC) as libc::c_int;
        if file >= 0 {
            libc::mmap(std::ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE, file, 0);
            libc::close(file);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn map_marker(_: &str) {}
