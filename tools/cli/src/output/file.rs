//! Output files, which appear whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::draft::Draft;
use super::place::{self, Place};
use super::protection::{self, Content};

const BUFFER_BYTES: usize = 1 << 18;

/// A pipe that holds less than our buffer makes both sides sleep several times for each write.
#[cfg(target_os = "linux")]
fn widen_if_pipe(out: &File) {
    const PIPE_BYTES: usize = 1 << 20;
    if rustix::pipe::fcntl_getpipe_size(out).is_ok_and(|bytes| bytes < PIPE_BYTES) {
        let _ = rustix::pipe::fcntl_setpipe_size(out, PIPE_BYTES);
    }
}

/// An output that is being written. Only its owner can read a new file.
pub(crate) enum Output<'a> {
    Stream(File),
    Whole { draft: Draft, path: PathBuf, content: Content<'a> },
}

fn check(path: &Path, content: Content<'_>) -> Result<()> {
    protection::check(path, content)?;
    ensure!(!protection::may_be_growing(path), "`record` may still be writing it; give -o another name, or remove it");
    Ok(())
}

impl<'a> Output<'a> {
    /// `-` is stdout.
    pub(crate) fn create(path: &Path, content: Content<'a>) -> Result<Self> {
        let stream = match Place::of(path)? {
            Place::Descriptor(number) => place::open_descriptor(number)?,
            Place::Special(path) => File::options().write(true).open(path)?,
            Place::File(path) => {
                check(&path, content)?;
                let draft = Draft::create_in(path.parent().context("its folder does not exist")?)?;
                return Ok(Self::Whole { draft, path, content });
            }
        };
        #[cfg(target_os = "linux")]
        widen_if_pipe(&stream);
        Ok(Self::Stream(stream))
    }

    pub(crate) fn file(&self) -> &File {
        match self {
            Self::Stream(file) => file,
            Self::Whole { draft, .. } => draft.file(),
        }
    }

    /// Without this, a file does not appear.
    pub(crate) fn finish(self) -> Result<()> {
        let Self::Whole { draft, path, content } = self else { return Ok(()) };
        // Writing can take minutes, in which another command can have used the name.
        check(&path, content)?;
        Ok(draft.publish(&path)?)
    }
}

/// Has `write` produce the file at `path`, or stdout for `-`. It is no archive.
pub(crate) fn write_whole<T>(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
    write_content(path, Content::Derived, write)
}

/// Does as [`write_whole`], for an archive that is made from `inputs`.
pub(crate) fn write_archive<T>(
    path: &Path,
    inputs: &[PathBuf],
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>,
) -> Result<T> {
    write_content(path, Content::Archive(inputs), write)
}

fn write_content<T>(
    path: &Path,
    content: Content<'_>,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>,
) -> Result<T> {
    let written = Output::create(path, content).and_then(|output| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, output.file());
        let result = write(&mut out)?;
        out.flush()?;
        drop(out);
        output.finish().map(|()| result)
    });
    written.with_context(|| format!("cannot write {}", if path == "-" { Path::new("stdout") } else { path }.display()))
}
