//! The lowest layer: system calls and the clock. It knows nothing of recordings.
//!
//! Three modules have one file for each kind of platform: `system` for Unix and the rest, and `kernel` and `files` for
//! Linux and the rest. Whatever must call back into the recorder is given a function.

mod ancestry;
#[cfg(target_os = "linux")]
mod bus_errors;
pub(crate) mod clock;
mod current_thread;
#[cfg(unix)]
mod data_folder;
#[cfg_attr(target_os = "linux", path = "linux_files.rs")]
#[cfg_attr(not(target_os = "linux"), path = "plain_files.rs")]
mod files;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "not_linux.rs")]
mod kernel;
#[cfg(unix)]
mod known_file;
#[cfg(unix)]
mod life_lock;
mod mapping;
mod published;
mod reserve;
mod shared_words;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "not_unix.rs")]
mod system;
#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), path = "no_witness.rs")]
pub(crate) mod witness;

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use steptrace_format::layout::mix;

pub(crate) use ancestry::{Ancestry, note_loading};
#[cfg(target_os = "linux")]
use bus_errors::BusErrorGuard;
#[cfg(target_os = "linux")]
pub(crate) use bus_errors::take_news_of_severing;
#[cfg(unix)]
pub(crate) use data_folder::{is_forbidden, is_own, prepare_data_folder};
pub(crate) use files::*;
pub(crate) use kernel::*;
#[cfg(unix)]
use known_file::{KnownFile, Reopened};
#[cfg(unix)]
pub(crate) use life_lock::LifeLock;
pub(crate) use mapping::{Mapping, Tail};
pub(crate) use published::{Published, lasting};
pub(crate) use reserve::{create_file_with, create_private_folder, has_inodes_to_spare, spare_in, write_new_file};
pub(crate) use shared_words::{map_marker, words_shared_with_forks};
pub(crate) use system::*;

static ZEROS: [u8; 4096] = [0; 4096];
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A number that changes in a forked child. What remembers it can tell that it has been inherited.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// The first thing to call in a forked child.
pub(crate) fn begin_generation() {
    GENERATION.fetch_add(1, Relaxed);
}

/// What [`hook_process`] arranges to be called.
#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) struct ProcessHooks {
    pub(crate) before_fork: extern "C" fn(),
    pub(crate) in_parent: extern "C" fn(),
    pub(crate) in_child: extern "C" fn(),
    pub(crate) at_exit: extern "C" fn(),
}

/// Writes one line to stderr. It takes no lock and does not allocate, so any context may call it.
pub(crate) fn warn(message: fmt::Arguments<'_>) {
    let mut line = [0; 1024];
    let mut cursor = io::Cursor::new(&mut line[..1023]);
    let _ = write!(cursor, "steptrace: {message}");
    let length = cursor.position() as usize;
    line.iter_mut().take(length).filter(|byte| byte.is_ascii_control()).for_each(|byte| *byte = b' ');
    line[length] = b'\n';
    if is_new(&line[..length]) {
        write_stderr(&line[..=length]);
    }
}

/// Whether this line is new. Threads that start a recording at once all have the same to say.
fn is_new(line: &[u8]) -> bool {
    static WRITTEN: [AtomicU64; 32] = [const { AtomicU64::new(0) }; 32];
    let hash = line.iter().fold(0, |hash, &byte| mix(hash, byte.into())) | 1;
    let mut places = WRITTEN.iter().map(|place| place.compare_exchange(0, hash, Relaxed, Relaxed));
    places.find(|&found| found.is_ok() || found == Err(hash)) != Some(Err(hash))
}

/// Grows a file to at least `bytes`. Several threads may do so at once.
fn append_zeros(mut file: &File, bytes: u64) -> io::Result<()> {
    #[cfg(unix)]
    // SAFETY: the call takes only numbers.
    if unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), libc::F_SETFL, libc::O_APPEND) } != 0 {
        return Err(io::Error::last_os_error());
    }
    loop {
        match bytes.saturating_sub(file.metadata()?.len()) {
            0 => return Ok(()),
            missing => file.write_all(&ZEROS[..missing.min(4096) as usize])?,
        }
    }
}
