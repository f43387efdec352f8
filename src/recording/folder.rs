//! A recording's own folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use steptrace_format::layout::{LOCK_FILE, PROCESS_FILE};

use crate::sys::{self, LifeLock};

pub(super) struct Folder {
    path: PathBuf,
    /// `None` on a file system without locks.
    lock: Option<LifeLock>,
}

impl Folder {
    /// Creates the folder under a hidden name and then renames it, so that a reader never finds it
    /// without its lock and its description.
    pub(super) fn create(dir: &Path, program: &str, id: u64, process: &[u64]) -> io::Result<Self> {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
        let name = format!("{}-{id:016x}", program.chars().take(40).map(plain).collect::<String>().trim_matches('-'));
        sys::create_private_folder(dir, true)?;
        let (hidden, path) = (dir.join(format!(".{name}")), dir.join(name));
        sys::create_private_folder(&hidden, false)?;
        let filled = (|| {
            sys::write_new_file(&hidden.join(PROCESS_FILE), bytemuck::cast_slice(process))?;
            let lock = LifeLock::hold(sys::file_options().create_new(true).open(hidden.join(LOCK_FILE))?).ok();
            fs::rename(&hidden, &path)?;
            Ok(Self { path, lock })
        })();
        filled.inspect_err(|_| _ = fs::remove_dir_all(&hidden))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes a folder whose recording could not start.
    pub(super) fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }

    pub(super) fn abandon(&self) {
        self.lock.iter().for_each(LifeLock::abandon);
    }
}
