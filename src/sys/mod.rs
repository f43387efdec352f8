//! What the recorder asks of the operating system.

#[cfg(unix)]
mod data_folder;
#[cfg(unix)]
mod life_lock;
mod mapping;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "portable.rs")]
mod os;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "not_linux.rs")]
mod tuned;

use std::fmt;
use std::fs::File;
use std::io::{self, Write};

#[cfg(unix)]
pub(crate) use data_folder::{have_one_owner, prepare_data_folder};
#[cfg(unix)]
pub(crate) use life_lock::LifeLock;
pub(crate) use mapping::Mapping;
pub(crate) use os::*;
pub(crate) use tuned::*;

static ZEROS: [u8; 4096] = [0; 4096];

/// Writes one line to stderr. It takes no lock and does not allocate, so any context may call it.
pub(crate) fn warn(message: fmt::Arguments<'_>) {
    let mut line = [0; 1024];
    let mut cursor = io::Cursor::new(&mut line[..1023]);
    let _ = write!(cursor, "steptrace: {message}");
    let length = cursor.position() as usize;
    line.iter_mut().take(length).filter(|byte| byte.is_ascii_control()).for_each(|byte| *byte = b' ');
    line[length] = b'\n';
    write_stderr(&line[..=length]);
}

/// Grows a file opened for appending to at least `bytes`. Several threads may do so at once.
fn append_zeros(mut file: &File, bytes: u64) -> io::Result<()> {
    loop {
        match bytes.saturating_sub(file.metadata()?.len()) {
            0 => return Ok(()),
            missing => file.write_all(&ZEROS[..missing.min(4096) as usize])?,
        }
    }
}

/// Creates a private file with this content, without raising SIGXFSZ.
pub(crate) fn write_new_file(path: &std::path::Path, content: &[u8]) -> io::Result<()> {
    create_file_with(path, content).map(drop)
}

/// Does as [`write_new_file`], and returns the file.
pub(crate) fn create_file_with(path: &std::path::Path, content: &[u8]) -> io::Result<File> {
    check_file_size(content.len() as u64)?;
    let mut file = file_options().create_new(true).open(path)?;
    file.write_all(content).map(|()| file)
}
