//! A recording's own folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use steptrace_format::layout::{LOCK_FILE, NAMES_FILE, PROCESS_FILE};

use crate::sys::{self, LifeLock};

pub(super) struct Folder {
    path: PathBuf,
    /// `None` on a file system without locks.
    lock: Option<LifeLock>,
}

/// The name of the folder of this program's recording with this id.
pub(super) fn name(program: &str, id: u64) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let program: String = program.chars().take(40).map(plain).collect();
    format!("{}-{id:016x}", Some(program.trim_matches('-')).filter(|plain| !plain.is_empty()).unwrap_or("program"))
}

impl Folder {
    /// Creates the folder under a hidden name and then renames it, so that a reader never finds it
    /// without its lock, its description and its name table.
    pub(super) fn create(dir: &Path, name: &str, process: &[u64]) -> io::Result<Self> {
        let (hidden, path) = (dir.join(format!(".{name}")), dir.join(name));
        sys::create_private_folder(&hidden)?;
        let filled = (|| {
            sys::write_new_file(&hidden.join(PROCESS_FILE), bytemuck::cast_slice(process))?;
            sys::write_new_file(&hidden.join(NAMES_FILE), &[])?;
            let lock = LifeLock::hold(sys::file_options().create_new(true).open(hidden.join(LOCK_FILE))?).ok();
            fs::rename(&hidden, &path)?;
            Ok(Self { path, lock })
        })();
        filled.inspect_err(|_| _ = fs::remove_dir_all(&hidden))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes a folder whose recording could not start, or has been copied elsewhere.
    pub(super) fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }

    pub(super) fn abandon(&self) {
        self.lock.iter().for_each(LifeLock::abandon);
    }
}
