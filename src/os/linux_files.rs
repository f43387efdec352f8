//! Space for mapped files on Linux: how much there is, and how a file gets some.

use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{Advice, MmapRaw, RemapOptions};
use steptrace_format::layout::mix;

use super::ZEROS;
use super::kernel::TMPFS;
use super::reserve::{Room, Stock};

/// Tells the process's root folder, as it was when its files got headroom, from any other.
static ROOT: AtomicU64 = AtomicU64::new(0);

pub(crate) fn page_bytes() -> usize {
    // SAFETY: the call takes only a number.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }.max(4096)
}

/// What `call` fills in, if it returns 0.
///
/// # Safety
///
/// It must have filled all of it by then.
unsafe fn filled<T>(call: impl FnOnce(*mut T) -> c_int) -> Option<T> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: the caller vouches for it.
    (call(value.as_mut_ptr()) == 0).then(|| unsafe { value.assume_init() })
}

#[allow(clippy::unnecessary_cast, reason = "the fields are narrower on some targets")]
fn room_of(status: libc::statvfs) -> Room {
    let [all, free] =
        [status.f_blocks, status.f_bavail].map(|count| (count as u64).saturating_mul(status.f_frsize as u64));
    Room { bytes: Stock { all, free }, inodes: Stock { all: status.f_files as u64, free: status.f_ffree as u64 } }
}

fn room_at(path: &CStr) -> Option<Room> {
    // SAFETY: the path is a C string, and the call fills the status.
    unsafe { filled(|status| libc::statvfs(path.as_ptr(), status)) }.map(room_of)
}

pub(super) fn room_in(folder: &Path) -> Room {
    CString::new(folder.as_os_str().as_bytes()).ok().and_then(|folder| room_at(&folder)).unwrap_or_default()
}

pub(super) fn room_around(file: &File) -> Room {
    // SAFETY: the call takes a number, and fills the status.
    unsafe { filled(|status| libc::fstatvfs(file.as_raw_fd(), status)) }.map(room_of).unwrap_or_default()
}

#[allow(clippy::unnecessary_cast, reason = "the fields are narrower on some targets")]
fn device_and_inode(path: &CStr) -> Option<(u64, u64)> {
    // SAFETY: the path is a C string, and the call fills the status.
    unsafe { filled(|status| libc::stat(path.as_ptr(), status)) }.map(|it| (it.st_dev as u64, it.st_ino as u64))
}

/// The room in a folder, if that lies on this device.
pub(super) fn room_if_on(folder: &CStr, device: u64) -> Option<Room> {
    device_and_inode(folder).filter(|found| found.0 == device).and_then(|_| room_at(folder))
}

fn root() -> u64 {
    device_and_inode(c"/").map_or(0, |(device, inode)| mix(mix(0, device), inode))
}

/// Whether the process can give up its right to its own files, or change its root folder.
pub(crate) fn can_lock_itself_out() -> bool {
    let is_root = super::user() == 0;
    if is_root {
        ROOT.store(root(), Relaxed);
    }
    is_root
}

/// Whether a file that cannot be opened for this reason is still where readers look for it.
pub(super) fn can_use_headroom(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::NotFound || ![0, root()].contains(&ROOT.load(Relaxed))
}

pub(crate) fn session() -> u32 {
    // SAFETY: the call takes only a number.
    unsafe { libc::getsid(0) as u32 }
}

fn allocate(file: &File, mode: c_int, bytes: Range<u64>) -> io::Result<()> {
    let (from, length) = (bytes.start as libc::off_t, (bytes.end - bytes.start) as libc::off_t);
    // SAFETY: the call takes only numbers.
    if unsafe { libc::fallocate(file.as_raw_fd(), mode, from, length) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Gives the file real space from `from` to `to`, and changes nothing that other threads store there.
pub(super) fn reserve_space(file: &File, from: u64, to: u64) -> io::Result<()> {
    // Frequent signals can interrupt every attempt, and then writing takes over.
    for _ in 0..8 {
        match allocate(file, 0, from..to) {
            Err(error) if error.raw_os_error() == Some(libc::EINTR) => {}
            Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOSYS)) => break,
            done => return done,
        }
    }
    super::append_zeros(file, to)
}

/// Gives real space to bytes that only the caller can store to, by writing their zeros. On a disk that
/// makes a few large pages, which fault in at a third of the cost of small ones.
pub(super) fn fill(file: &File, mut bytes: Range<usize>, is_in_memory: bool) -> io::Result<()> {
    const PAGES: usize = 64;
    // Without it, XFS would set aside more than a growing file has asked for.
    if bytes.len() > ZEROS.len() && !is_in_memory {
        let _ = allocate(file, libc::FALLOC_FL_KEEP_SIZE, bytes.start as u64..bytes.end as u64);
    }
    while !bytes.is_empty() {
        let piece = |index: usize| &ZEROS[..bytes.len().saturating_sub(index * ZEROS.len()).min(ZEROS.len())];
        let pages: [_; PAGES] = std::array::from_fn(|index| IoSlice::new(piece(index)));
        // SAFETY: an `IoSlice` is an `iovec`, and the call only reads those.
        match unsafe { libc::pwritev(file.as_raw_fd(), pages.as_ptr().cast(), PAGES as c_int, bytes.start as _) } {
            written @ 1.. => bytes.start += written as usize,
            0 => return Err(io::ErrorKind::WriteZero.into()),
            _ if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            _ => return Err(io::Error::last_os_error()),
        }
    }
    Ok(())
}

/// Undoes [`fill`]. The last page goes whole, since nothing follows the bytes in it.
pub(super) fn give_back(file: &File, bytes: Range<usize>) {
    let pages = bytes.start as u64..bytes.end.next_multiple_of(page_bytes()) as u64;
    if !bytes.is_empty() {
        let _ = allocate(file, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, pages);
    }
}

/// Faults pages in for writing, as Linux can from 5.14 on.
pub(super) fn populate(map: &MmapRaw, bytes: Range<usize>, is_before_hole: bool) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    // Reading ahead would fill megabytes of memory with the hole's zeros.
    let _ = is_before_hole.then(|| map.advise(Advice::Random));
    let populated = map.advise_range(Advice::PopulateWrite, bytes.start, bytes.len());
    let _ = is_before_hole.then(|| map.advise(Advice::Normal));
    let would_fault = |error: &io::Error| error.raw_os_error() == Some(libc::EFAULT);
    populated.map_err(|error| if would_fault(&error) { io::ErrorKind::StorageFull.into() } else { error })
}

/// Whether the file is on tmpfs.
pub(super) fn is_in_memory(file: &File) -> bool {
    // SAFETY: the call takes a number, and fills the status.
    unsafe { filled(|status| libc::fstatfs(file.as_raw_fd(), status)) }.is_some_and(|it| it.f_type as u32 == TMPFS)
}

/// Faults in pages that have been [filled](fill) on tmpfs, at a quarter of the cost of [`populate`].
///
/// A fault for reading also maps the pages around it, and tmpfs, which writes nothing back, maps them for writing too.
/// A page that this misses has its space all the same, and faults in at its first store.
pub(super) fn populate_in_memory(map: &MmapRaw, bytes: Range<usize>) {
    /// The kernel's default for `fault_around_bytes`.
    const AROUND: usize = 64 << 10;
    // A page that earlier bytes share is mapped already, and would not fault.
    let bytes = bytes.start.next_multiple_of(page_bytes())..bytes.end;
    for at in bytes.clone().step_by(AROUND).chain(bytes.last()) {
        let _ = map.advise_range(Advice::PopulateRead, at, 1);
    }
}

fn protect(map: &MmapRaw, bytes: Range<usize>, access: c_int) -> io::Result<()> {
    // SAFETY: the bytes lie in the mapping, and `Mapping` hands out none that are closed off.
    let failed = !bytes.is_empty()
        && unsafe { libc::mprotect(map.as_mut_ptr().add(bytes.start).cast(), bytes.len(), access) } != 0;
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Keeps `mlockall` and valgrind's leak search, which touch all that they can, from the pages after `bytes`.
pub(super) fn close_off(map: &MmapRaw, bytes: usize) {
    let _ = protect(map, bytes.next_multiple_of(page_bytes())..map.len(), libc::PROT_NONE);
}

/// Undoes [`close_off`] for the first `bytes`.
pub(super) fn open_up(map: &MmapRaw, bytes: usize) -> io::Result<()> {
    protect(map, 0..bytes.min(map.len()), libc::PROT_READ | libc::PROT_WRITE)
}

/// Lengthens a mapping, which may move it. `&mut` proves that nothing points into it.
pub(super) fn lengthen(map: &mut MmapRaw, _: Option<&File>, bytes: usize) -> io::Result<()> {
    // Only a mapping with one protection can move.
    open_up(map, map.len())?;
    // SAFETY: `Mapping` hands out only the words that have space in the file.
    unsafe { map.remap(bytes, RemapOptions::new().may_move(true)) }
}
