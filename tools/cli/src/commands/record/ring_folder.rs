//! The private folder in which a program records while `record -o` drains it.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use steptrace_folder::{Head, Life, family};
use steptrace_format::control::DRAINED_FOLDER_PREFIX;
use steptrace_format::syntax;
use tempfile::TempDir;

use super::program::variable;
use crate::output::{note, units};

/// The recorder's default for `STEPTRACE_BUDGET`.
const DEFAULT_BUDGET: u64 = 512 << 20;

/// Dropping this removes the folder, but for what may not be in the archive.
pub(super) struct RingFolder {
    folder: PathBuf,
    /// Names the annex, for processes that run as another user than `record` does.
    annex_key: u64,
    is_kept: bool,
    /// Tells `clean` that the folder is in use.
    _lock: Option<File>,
}

/// The free bytes of a file system that is in memory.
#[cfg(target_os = "linux")]
fn room_in_memory(path: &Path) -> Option<u64> {
    let status = rustix::fs::statfs(path).ok()?;
    // A tmpfs without a limit reports no blocks at all.
    let room = if status.f_blocks == 0 { u64::MAX } else { status.f_bavail.saturating_mul(status.f_bsize as u64) };
    (status.f_type as u64 == libc::TMPFS_MAGIC as u64).then_some(room)
}

#[cfg(not(target_os = "linux"))]
fn room_in_memory(_: &Path) -> Option<u64> {
    None
}

/// Makes a folder under a new, random name, so nothing can have been planted in its place.
fn create_in(place: &Path) -> std::io::Result<PathBuf> {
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
    builder.prefix(DRAINED_FOLDER_PREFIX).rand_bytes(RANDOM_LETTERS).tempdir_in(place).map(TempDir::keep)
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
        let annex_key = RandomState::new().hash_one(&folder);
        Ok(Self {
            annex_key,
            _lock: File::open(&folder).ok().filter(|file| file.try_lock().is_ok()),
            folder,
            is_kept: false,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.folder
    }

    pub(super) fn annex_key(&self) -> u64 {
        self.annex_key
    }

    pub(super) fn annex(&self) -> PathBuf {
        family::annex(self.annex_key)
    }

    /// Leaves the folder where it is.
    pub(super) fn keep(mut self) -> PathBuf {
        self.is_kept = true;
        self.folder.clone()
    }
}

impl Drop for RingFolder {
    fn drop(&mut self) {
        if fs::remove_dir(self.annex()).is_err() && self.annex().exists() {
            note(format_args!("what another user's processes recorded stays in {}", self.annex().display()));
        }
        if self.is_kept {
            return;
        }
        // A recording that is still here has started late, or could not be read whole.
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let (folder, is_hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
            let is_snapshot = Head::read(&folder).is_ok_and(|head| head.header.copied.unix_ns != 0);
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder && (is_snapshot || is_hidden) && steptrace_folder::life(&folder) == Life::Ended {
                let _ = steptrace_folder::remove(&folder);
            }
        }
        if fs::remove_dir(&self.folder).is_err() && self.folder.exists() {
            note(format_args!("what is not in the archive stays in {}", self.folder.display()));
        }
    }
}

/// If `folder` was made by `record`, whether that may still run. Its lock is on a descriptor that stays
/// open, so it holds on an overlay too.
pub(crate) fn is_in_use(folder: &Path) -> Option<bool> {
    let is_ours = folder.canonicalize().ok()?.file_name()?.to_str()?.starts_with(DRAINED_FOLDER_PREFIX);
    is_ours.then(|| !File::open(folder).is_ok_and(|folder| folder.try_lock_shared().is_ok()))
}
