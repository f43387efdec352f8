//! Turning the paths that people give into ones that can be read.
//!
//! One file of a recording stands for its folder. A pipe is copied to a file without a name, since an archive is read
//! out of order and more than once. Other profilers' traces are imported into such a file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use steptrace_decode::file_kind::{FileKind, belongs_to_recording};
use steptrace_import::Sources;

/// The traces that the command reads.
static TRACES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Keeps any output from taking the place of these traces.
pub(crate) fn protect(traces: &[PathBuf]) {
    TRACES.lock().unwrap_or_else(PoisonError::into_inner).extend_from_slice(traces);
}

pub(crate) fn protected_traces() -> Vec<PathBuf> {
    TRACES.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// `paths`, with one archive in the place of the traces among them. Asking again gives the same answer.
pub(crate) fn with_traces_imported(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    static IMPORTED: Mutex<Vec<(Vec<PathBuf>, Sources)>> = Mutex::new(Vec::new());
    let mut imported = IMPORTED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, sources)) = imported.iter().find(|(known, _)| *known == paths) {
        return Ok(sources.paths().to_vec());
    }
    let sources = Sources::new(&paths, &crate::input::context())?;
    sources.notes().iter().cloned().for_each(crate::output::note_once);
    protect(sources.traces());
    let readable = sources.paths().to_vec();
    imported.push((paths, sources));
    Ok(readable)
}

/// A path that holds what `path` stands for. `-` is stdin. Asking again gives the same answer.
pub(crate) fn readable(path: &Path) -> Result<PathBuf> {
    let path = if path == "-" && cfg!(unix) { Path::new("/dev/stdin") } else { path };
    #[cfg(unix)]
    if let Some(copy) = piped::copy_of(path).with_context(|| format!("cannot read {}", path.display()))? {
        return Ok(copy);
    }
    let is_part = |file: &PathBuf| {
        file.is_file()
            && belongs_to_recording(file)
            && matches!(FileKind::of(file), Ok(FileKind::PartOfRecording | FileKind::Other))
    };
    let file = path.canonicalize().ok().filter(is_part);
    let Some(folder) = file.as_deref().and_then(Path::parent) else { return Ok(path.to_owned()) };
    crate::output::note_once(format!(
        "{} is one file of a recording; reading all of {}",
        path.display(),
        folder.display()
    ));
    Ok(folder.to_owned())
}

/// Whether `input`, which [`readable`] gave, was piped from `file` or from one just like it.
pub(crate) fn is_copy(input: &Path, file: &Path) -> bool {
    const PIECE_BYTES: u64 = 1 << 16;
    let piece = |file: &File| {
        let mut bytes = Vec::new();
        file.take(PIECE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    let are_equal = || -> io::Result<bool> {
        let (input, file) = (File::open(input)?, File::open(file)?);
        // The first frames have the recordings' random ids, and each frame has its checksum.
        Ok(input.metadata()?.len() == file.metadata()?.len() && piece(&input)? == piece(&file)?)
    };
    #[cfg(unix)]
    return piped::is_copy(input) && are_equal().unwrap_or(false);
    #[cfg(not(unix))]
    false
}

#[cfg(unix)]
mod piped {
    use std::io::{IsTerminal, Seek};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileTypeExt;
    use std::sync::MutexGuard;

    use anyhow::{bail, ensure};

    use super::*;
    use crate::output::place::{Place, duplicate};

    struct Copied {
        pipe: PathBuf,
        copy: PathBuf,
        _file: File,
    }

    fn copies() -> MutexGuard<'static, Vec<Copied>> {
        static COPIES: Mutex<Vec<Copied>> = Mutex::new(Vec::new());
        COPIES.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_copy(path: &Path) -> bool {
        copies().iter().any(|copied| copied.copy == path)
    }

    /// `None` if `path` is no pipe.
    pub(super) fn copy_of(path: &Path) -> Result<Option<PathBuf>> {
        if let Some(copied) = copies().iter().find(|copied| copied.pipe == path) {
            return Ok(Some(copied.copy.clone()));
        }
        let is_pipe = path.metadata().is_ok_and(|found| found.file_type().is_fifo() || found.file_type().is_socket());
        let (mut pipe, descriptor) = match Place::of(path) {
            Ok(Place::Descriptor(number)) if is_pipe => (duplicate(number)?, Some(number)),
            Ok(Place::Descriptor(0)) if io::stdin().is_terminal() => bail!("it is a terminal; pipe an archive into it"),
            Ok(Place::Special(_)) if is_pipe => (File::open(path)?, None),
            _ => return Ok(None),
        };
        let no_room = || format!("cannot copy it to {}; set TMPDIR", std::env::temp_dir().display());
        let mut file = tempfile::tempfile().with_context(no_room)?;
        ensure!(io::copy(&mut pipe, &mut file).with_context(no_room)? > 0, "nothing came through the pipe");
        file.rewind()?;
        // In the pipe's place, the copy keeps the name by which the user knows it.
        // SAFETY: nothing in the tool owns or reads the descriptor that is replaced.
        let has_its_place = descriptor.is_some_and(|number| unsafe { libc::dup2(file.as_raw_fd(), number) } == number);
        let copy = if has_its_place { path.to_owned() } else { format!("/dev/fd/{}", file.as_raw_fd()).into() };
        copies().push(Copied { pipe: path.to_owned(), copy: copy.clone(), _file: file });
        Ok(Some(copy))
    }
}
