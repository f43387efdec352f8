//! A draft is a file that gets its name only when it is whole, and leaves nothing behind otherwise.
//!
//! Where the file system allows, a draft has no name at all, so not even SIGKILL leaves it. Elsewhere it has a hidden
//! one, which is removed on an error and on any signal that can be caught.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::leftovers::RemovedOnSignal;

/// Query engines pass over names that start with a dot.
const PREFIX: &str = ".steptrace-";

/// Creates a file that only its owner can read, unless the name is taken.
pub(crate) fn create_new(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create_new(true).open(path)
}

/// A random name, which is removed unless it is renamed.
pub(crate) struct HiddenName {
    path: TempPath,
    _guard: RemovedOnSignal,
}

impl HiddenName {
    /// Has `create` make a file under a new name in `folder`.
    pub(crate) fn make<T>(
        folder: &Path,
        prefix: &str,
        create: impl Fn(&Path) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        let guarded = |path: &Path| {
            let guard = RemovedOnSignal::new(path);
            create(path).map(|made| (guard, made))
        };
        let ((_guard, made), path) =
            tempfile::Builder::new().prefix(prefix).rand_bytes(12).make_in(folder, guarded)?.into_parts();
        Ok((Self { path, _guard }, made))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn rename(self, target: &Path) -> io::Result<()> {
        Ok(self.path.persist(target)?)
    }
}

pub(crate) struct Draft {
    file: File,
    name: Option<HiddenName>,
    folder: PathBuf,
}

impl Draft {
    pub(crate) fn create_in(folder: &Path) -> io::Result<Self> {
        let (name, file) = match nameless::create_in(folder) {
            Some(file) => (None, file),
            None => HiddenName::make(folder, PREFIX, create_new).map(|(name, file)| (Some(name), file))?,
        };
        Ok(Self { file, name, folder: folder.to_owned() })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Names it `target`, which is in its folder, in place of any file there.
    pub(crate) fn publish(self, target: &Path) -> io::Result<()> {
        let link = |path: &Path| nameless::link(&self.file, path);
        match self.name {
            Some(name) => {
                // A network file system can keep a full disk or quota to itself until now.
                if target.exists() {
                    self.file.sync_data()?;
                }
                name.rename(target)
            }
            None => match link(target) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    HiddenName::make(&self.folder, PREFIX, link)?.0.rename(target)
                }
                linked => linked,
            },
        }
    }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    use rustix::fs::{AtFlags, CWD, linkat};

    use super::*;

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub(super) fn create_in(folder: &Path) -> Option<File> {
        let file = File::options().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
        // Without /proc it could not be named later.
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub(super) fn create_in(_: &Path) -> Option<File> {
        None
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
