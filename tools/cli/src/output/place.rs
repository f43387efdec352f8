//! Where a path on the command line leads: to a stream, which is written where it stands, or to a file.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf, is_separator};

use anyhow::{Context, Result, bail, ensure};

use super::protection::{self, Content};

pub(crate) enum Place {
    /// A descriptor that the tool was started with, such as `/dev/stdout`. Opening it again would lose its position.
    Descriptor(i32),
    /// A named pipe or a device.
    Special(PathBuf),
    /// An absolute path that is no link. A link to it keeps pointing at it.
    File(PathBuf),
}

/// Whether `path` is a folder, or is spelled as one.
pub(crate) fn names_folder(path: &Path) -> bool {
    let text = path.to_string_lossy();
    path.is_dir() || text.strip_suffix('.').unwrap_or(&text).ends_with(is_separator)
}

/// The number of the descriptor, if `path`, whose folder has no links, is an entry in the tool's list of those.
fn descriptor(path: &Path) -> Option<i32> {
    let lists = ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"].into_iter();
    let number = path.file_name()?.to_str()?.parse::<u32>().ok()?.try_into().ok()?;
    lists
        .filter_map(|list| Path::new(list).canonicalize().ok())
        .any(|list| path.parent() == Some(&list))
        .then_some(number)
}

/// A second descriptor for the same open file.
#[cfg(unix)]
pub(crate) fn duplicate(descriptor: i32) -> io::Result<File> {
    // SAFETY: the call takes any number, and returns a descriptor that nothing else owns.
    unsafe {
        match libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) {
            -1 => Err(io::Error::last_os_error()),
            new => Ok(std::os::fd::FromRawFd::from_raw_fd(new)),
        }
    }
}

/// Only stdout can be named here.
#[cfg(windows)]
pub(crate) fn duplicate(_: i32) -> io::Result<File> {
    std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned().map(File::from)
}

impl Place {
    /// `-` is stdout.
    pub(crate) fn of(path: &Path) -> Result<Self> {
        const MOST_LINKS: usize = 40;
        if path == "-" {
            return Ok(Self::Descriptor(1));
        }
        let mut current = path.to_owned();
        for _ in 0..MOST_LINKS {
            ensure!(!names_folder(&current), "that names a folder, and this output is one file; add the file's name");
            current = std::path::absolute(current)?;
            let (folder, name) = current.parent().zip(current.file_name()).context("its folder does not exist")?;
            let folder = match folder.canonicalize() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("its folder does not exist"),
                found => found?,
            };
            current = folder.join(name);
            if let Some(number) = descriptor(&current) {
                return Ok(Self::Descriptor(number));
            }
            match current.read_link() {
                Ok(target) => current = folder.join(target),
                Err(_) if path.metadata().is_ok_and(|found| !found.is_file()) => return Ok(Self::Special(path.into())),
                Err(_) => return Ok(Self::File(current)),
            }
        }
        bail!("its links go round in a circle")
    }

    pub(crate) fn is_stream(path: &Path) -> bool {
        matches!(Self::of(path), Ok(Self::Descriptor(_) | Self::Special(_)))
    }

    pub(crate) fn is_terminal(path: &Path) -> bool {
        match Self::of(path) {
            Ok(Self::Descriptor(number)) => duplicate(number).is_ok_and(|file| file.is_terminal()),
            // Opening a pipe would wait for its reader, and closing it would end that reader.
            #[cfg(unix)]
            Ok(Self::Special(path)) => {
                path.metadata().is_ok_and(|found| std::os::unix::fs::FileTypeExt::is_char_device(&found.file_type()))
                    && File::options().write(true).open(path).is_ok_and(|device| device.is_terminal())
            }
            _ => false,
        }
    }
}

/// Opens [`Place::Descriptor`]. Whatever is added to an archive or a recording damages it.
pub(crate) fn open_descriptor(number: i32) -> Result<File> {
    let file = duplicate(number)?;
    if cfg!(target_os = "linux")
        && file.metadata()?.len() > 0
        && let Ok(path) = Path::new("/proc/self/fd").join(number.to_string()).canonicalize()
        && File::open(&path).is_ok()
    {
        protection::check(&path, Content::Derived)?;
    }
    Ok(file)
}

/// Makes a folder for outputs, with its parents.
pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    let create = || {
        let folder = std::path::absolute(folder)?;
        if let Some(first_new) = folder.ancestors().take_while(|path| !path.exists()).last() {
            protection::check(first_new, Content::Derived)?;
        }
        Ok::<_, anyhow::Error>(std::fs::create_dir_all(folder)?)
    };
    let is_file = Place::is_stream(folder) || folder.is_file();
    ensure!(!is_file, "{} is a file, and -o must name a folder here", folder.display());
    create().with_context(|| format!("cannot create the folder {}", folder.display()))
}
