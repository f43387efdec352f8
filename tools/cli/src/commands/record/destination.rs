//! The file of an archive that grows for as long as its run lasts.
//!
//! A new file is written in place, so that it is there however `record` ends. A file that exists is
//! replaced only by a finished archive, which grows beside it until then.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(super) struct Destination {
    /// Where the archive grows.
    path: PathBuf,
    /// The file that it will replace.
    replaces: Option<PathBuf>,
    is_plain: bool,
}

fn create_new(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

impl Destination {
    pub(super) fn create(path: &Path) -> io::Result<(Self, File)> {
        let in_place = |file, is_plain| (Self { path: path.to_owned(), replaces: None, is_plain }, file);
        // A pipe or a device is written to, not replaced.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Ok(in_place(File::options().write(true).open(path)?, false));
        }
        match create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok(in_place(created?, true)),
        }
        // A link keeps pointing at its file.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut attempt = 1;
        loop {
            let suffix = if attempt == 1 { "partial".to_owned() } else { format!("partial-{attempt}") };
            let path = target.with_added_extension(suffix);
            match create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
                created => return Ok((Self { path, replaces: Some(target), is_plain: true }, created?)),
            }
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the archive can be read back.
    pub(super) fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Puts the finished archive in its place.
    pub(super) fn commit(&self) -> io::Result<()> {
        self.replaces.as_ref().map_or(Ok(()), |target| fs::rename(&self.path, target))
    }

    /// Removes an archive that has nothing in it.
    pub(super) fn discard(&self) {
        if self.is_plain {
            let _ = fs::remove_file(&self.path);
        }
    }
}
