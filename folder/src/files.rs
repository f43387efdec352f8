//! The files that the recorder puts in a process's folder. Links among them are never followed.

use std::fs::{self, DirEntry, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use steptrace_format::control::{APPLIED_FILE, CAPTURES_FOLDER, DRAFT_PREFIX, REQUEST_FILE};
use steptrace_format::layout::{LOCK_FILE, NAMES_FILE, PROCESS_FILE, RING_FILE_PREFIX};

/// Opens a plain file to read it. Links, pipes and devices are refused, so a recording cannot point elsewhere.
pub fn open_plain(path: &Path) -> io::Result<File> {
    let not_plain = || io::Error::other("it is not a plain file");
    if !path.symlink_metadata()?.is_file() {
        return Err(not_plain());
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.read(true).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(not_plain()) }
}

/// The folder's ring files with their numbers, in order.
pub fn ring_files(folder: &Path) -> Vec<(u64, PathBuf)> {
    let numbered = |entry: DirEntry| {
        let name = entry.file_name();
        let digits = name.to_str()?.strip_prefix(RING_FILE_PREFIX)?;
        let number = digits.parse::<u32>().ok().filter(|number| number.to_string() == digits)?;
        Some((number.into(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(numbered).collect();
    files.sort();
    files
}

fn is_own_file(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let name = name.to_str().unwrap_or("");
    let is_draft = name.starts_with(DRAFT_PREFIX);
    // A file is replaced by writing it under a hidden name first, and a kill can leave that.
    let name = name.strip_prefix('.').unwrap_or(name);
    let is_ring = name.strip_prefix(RING_FILE_PREFIX).is_some_and(|number| number.parse::<u32>().is_ok());
    (is_ring || is_draft || [PROCESS_FILE, NAMES_FILE, LOCK_FILE, REQUEST_FILE, APPLIED_FILE].contains(&name))
        && entry.file_type().is_ok_and(|kind| kind.is_file())
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
}

fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

fn entries(folder: &Path) -> io::Result<Vec<DirEntry>> {
    unless_gone(fs::read_dir(folder).and_then(Iterator::collect))
}

/// What the recorder has made of a folder, in the order in which it can be removed.
#[derive(Default)]
struct Contents {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Contents {
    fn of(folder: &Path) -> io::Result<Self> {
        let found = entries(folder)?;
        let storage = crate::Head::read(folder).ok().and_then(|head| head.storage());
        let mut contents = storage.map_or(Ok(Self::default()), |storage| Self::of(&storage))?;
        if let Some(captures) = found.iter().find(|entry| entry.file_name() == CAPTURES_FOLDER && is_folder(entry)) {
            for capture in entries(&captures.path())?.into_iter().filter(is_folder) {
                contents.add(capture.path(), entries(&capture.path())?);
            }
            contents.folders.push(captures.path());
        }
        contents.add(folder.to_owned(), found);
        Ok(contents)
    }

    fn add(&mut self, folder: PathBuf, mut found: Vec<DirEntry>) {
        found.retain(is_own_file);
        // With these last, what an interrupted removal leaves is still a recording that has ended.
        found.sort_by_cached_key(|file| (file.file_name() == PROCESS_FILE, file.file_name() == LOCK_FILE));
        self.files.extend(found.iter().map(DirEntry::path));
        self.folders.push(folder);
    }
}

/// The room that a recording takes: the blocks of all the files and folders that [`remove`] removes.
pub fn bytes_on_disk(folder: &Path) -> u64 {
    #[cfg(unix)]
    let allocated = |found: Metadata| std::os::unix::fs::MetadataExt::blocks(&found) * 512;
    #[cfg(not(unix))]
    let allocated = |found: Metadata| found.len();
    let Contents { files, folders } = Contents::of(folder).unwrap_or_default();
    files.iter().chain(&folders).filter_map(|path| path.symlink_metadata().ok()).map(allocated).sum()
}

/// Removes a recording with its captures, and the files that it points to. Ask [`life`](crate::life) first.
///
/// Anything that a user has put beside the files stays, and so does the folder then. Several
/// processes may remove one recording at once.
pub fn remove(folder: &Path) -> io::Result<()> {
    let Contents { files, folders } = Contents::of(folder)?;
    files.iter().try_for_each(|file| unless_gone(fs::remove_file(file)))?;
    folders.iter().for_each(|folder| _ = fs::remove_dir(folder));
    Ok(())
}
