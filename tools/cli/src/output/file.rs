//! Output files, which appear whole or not at all.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

const BUFFER_BYTES: usize = 1 << 18;

/// A pipe that holds less than our buffer makes both sides sleep several times for each write.
#[cfg(target_os = "linux")]
fn widen_if_pipe(out: &impl std::os::fd::AsRawFd) {
    const PIPE_BYTES: libc::c_int = 1 << 20;
    // SAFETY: these take no pointer, and change nothing if the descriptor is no pipe or the size is refused.
    unsafe {
        if (0..PIPE_BYTES).contains(&libc::fcntl(out.as_raw_fd(), libc::F_GETPIPE_SZ)) {
            libc::fcntl(out.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES);
        }
    }
}

/// Has `write` produce the file at `path`, or stdout for `-`. Only its owner can read a new file.
pub(crate) fn write_whole<T>(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let through = |out: &mut (dyn Write + Send)| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        let result = write(&mut out)?;
        out.flush()?;
        Ok(result)
    };
    if path == Path::new("-") {
        #[cfg(target_os = "linux")]
        widen_if_pipe(&io::stdout());
        return through(&mut io::stdout());
    }
    let written = (|| {
        // A pipe or a device is written to, not replaced. A link keeps pointing at its file.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return through(&mut OpenOptions::new().write(true).open(path)?);
        }
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
        let mut temporary = tempfile::Builder::new().prefix(".steptrace-").tempfile_in(folder)?;
        let result = through(temporary.as_file_mut())?;
        temporary.persist(target)?;
        Ok(result)
    })();
    written.with_context(|| format!("cannot write {}", path.display()))
}
