//! The private folder in which a program records while `record -o` drains it.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use steptrace_format::control::DRAINED_FOLDER_PREFIX;
use steptrace_format::syntax;
use tempfile::TempDir;

use super::program::variable;
use crate::output::{note, units};

/// The recorder's default for `STEPTRACE_BUDGET`.
const DEFAULT_BUDGET: u64 = 512 << 20;

/// Dropping this removes the folder.
pub(super) struct RingFolder {
    folder: TempDir,
    /// Tells `clean` that the folder is in use.
    _lock: Option<File>,
}

/// The free bytes of a file system that is in memory.
#[cfg(target_os = "linux")]
fn room_in_memory(path: &Path) -> Option<u64> {
    use std::os::unix::ffi::OsStrExt;
    let path = std::ffi::CString::new(path.as_os_str().as_bytes()).ok()?;
    let mut status = std::mem::MaybeUninit::uninit();
    // SAFETY: the path is a C string, and the call has filled `status` when it returns 0.
    let status = unsafe { (libc::statfs(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    // A tmpfs without a limit reports no blocks at all.
    let room = if status.f_blocks == 0 { u64::MAX } else { status.f_bavail.saturating_mul(status.f_bsize as u64) };
    (status.f_type as u64 == libc::TMPFS_MAGIC as u64).then_some(room)
}

#[cfg(not(target_os = "linux"))]
fn room_in_memory(_: &Path) -> Option<u64> {
    None
}

/// Makes a folder under a new, random name, so nothing can have been planted in its place.
fn create_in(place: &Path) -> std::io::Result<TempDir> {
    const RANDOM_LETTERS: usize = 12;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};
        const ANYONE_WRITES: u32 = 0o002;
        const STICKY: u32 = 0o1000;
        if place.metadata()?.mode() & (ANYONE_WRITES | STICKY) == ANYONE_WRITES {
            return Err(std::io::Error::other("any user could swap what is in it"));
        }
        builder.permissions(std::fs::Permissions::from_mode(0o700));
    }
    builder.prefix(DRAINED_FOLDER_PREFIX).rand_bytes(RANDOM_LETTERS).tempdir_in(place)
}

impl RingFolder {
    /// On the first tmpfs that has room for one process's budget, or else in the temporary folder.
    pub(super) fn create() -> Result<Self> {
        let budget = variable("STEPTRACE_BUDGET").and_then(|text| syntax::parse_size(&text).ok());
        let budget = budget.unwrap_or(DEFAULT_BUDGET);
        let chosen = variable("STEPTRACE_DIR").map(|_| crate::runs::default_dir());
        let usual = [Some("/dev/shm".into()), variable("XDG_RUNTIME_DIR").map(PathBuf::from)];
        let temporary = std::path::absolute(std::env::temp_dir())?;
        let places = [chosen].into_iter().chain(usual).flatten().chain([temporary.clone()]);
        let mut roomy = places.filter(|place| room_in_memory(place).is_some_and(|room| room >= budget));
        let folder = match roomy.find_map(|place| create_in(&std::path::absolute(place).ok()?).ok()) {
            Some(folder) => folder,
            None => {
                let (budget, shown) = (units::bytes(budget), temporary.display());
                if cfg!(target_os = "linux") {
                    note(format_args!("no tmpfs has room for STEPTRACE_BUDGET, {budget}; the rings are in {shown}"));
                }
                create_in(&temporary).with_context(|| format!("cannot make a folder in {shown}; set TMPDIR"))?
            }
        };
        Ok(Self { _lock: File::open(folder.path()).ok().filter(|file| file.try_lock().is_ok()), folder })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Leaves the folder where it is.
    pub(super) fn keep(self) -> PathBuf {
        self.folder.keep()
    }
}

/// If `folder` was made by `record`, whether that still runs.
pub(crate) fn is_in_use(folder: &Path) -> Option<bool> {
    let is_ours = folder.canonicalize().ok()?.file_name()?.to_str()?.starts_with(DRAINED_FOLDER_PREFIX);
    is_ours.then(|| File::open(folder).is_ok_and(|folder| folder.try_lock_shared().is_err()))
}
