//! Output files, which appear whole or not at all.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

const BUFFER_BYTES: usize = 1 << 18;

/// Has `write` produce the file at `path`, or stdout for `-`. Only its owner can read a new file.
pub(crate) fn write_whole<T>(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    let through = |out: &mut (dyn Write + Send)| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        let result = write(&mut out)?;
        out.flush()?;
        Ok(result)
    };
    if path == Path::new("-") {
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
