//! Reaching a data folder without passing through anything that another user has planted.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const MOST_LINKS: usize = 40;
const ANYONE_WRITES: u32 = 0o002;
/// A folder that a group writes to and passes on to all that is made in it.
const TEAM: u32 = 0o2020;

/// Creates the absolute path `dir` where it is missing, and returns it without links.
///
/// In a folder that anyone can write to, each step must belong to this user, to root or to that
/// folder's owner. Anybody else could have put it there, or could swap it later.
pub(crate) fn prepare_data_folder(dir: &Path) -> io::Result<PathBuf> {
    let last_first = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut reached, mut steps, mut links) = (PathBuf::from("/"), last_first(dir), 0);
    while let Some(step) = steps.pop() {
        match step.to_str() {
            Some("/") => reached = step.into(),
            Some(".") => {}
            Some("..") => _ = reached.pop(),
            _ => {
                let next = reached.join(step);
                let found = find_or_create(&next, &fs::metadata(&reached)?)?;
                if found.is_dir() {
                    reached = next;
                } else if !found.is_symlink() {
                    return Err(io::Error::new(ErrorKind::NotADirectory, format!("{} is a file", next.display())));
                } else if links == MOST_LINKS {
                    return Err(io::Error::from_raw_os_error(libc::ELOOP));
                } else {
                    links += 1;
                    steps.extend(last_first(&fs::read_link(next)?));
                }
            }
        }
    }
    Ok(reached)
}

pub(crate) fn is_own(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.uid() == super::system::user())
}

/// Whether this user lacks the permission to make anything in `dir`.
pub(crate) fn is_forbidden(dir: &Path) -> bool {
    let Ok(dir) = std::ffi::CString::new(dir.as_os_str().as_encoded_bytes()) else { return false };
    // SAFETY: the path is a C string.
    let result = unsafe { libc::faccessat(libc::AT_FDCWD, dir.as_ptr(), libc::W_OK | libc::X_OK, libc::AT_EACCESS) };
    result != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EACCES)
}

fn find_or_create(path: &Path, parent: &Metadata) -> io::Result<Metadata> {
    if fs::symlink_metadata(path).is_err() {
        // Teammates may add their own recordings, which are private in turn.
        let mode = if parent.mode() & (TEAM | ANYONE_WRITES) == TEAM { 0o770 } else { 0o700 };
        match DirBuilder::new().mode(mode).create(path) {
            // Other ranks start at the same moment.
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    let found = fs::symlink_metadata(path)?;
    let user = super::system::user();
    if parent.mode() & ANYONE_WRITES != 0 && ![user, 0, parent.uid()].contains(&found.uid()) {
        let (path, owner) = (path.display(), found.uid());
        let problem = format!("{path} belongs to another user ({owner}) and lies where anyone could have planted it");
        return Err(io::Error::new(ErrorKind::PermissionDenied, problem));
    }
    Ok(found)
}
