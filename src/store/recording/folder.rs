//! A recording's own folder.
//!
//! It is filled under a hidden name and then revealed, so that a reader never finds it without its
//! lock, its description and its name table.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use steptrace_format::layout::{LOCK_FILE, NAMES_FILE, PROCESS_FILE, ProcessHeader};
use steptrace_format::word_of;

use crate::os::{self, LifeLock};

pub(super) struct Folder {
    hidden: PathBuf,
    path: PathBuf,
    lock: LifeLock,
}

/// The name of the folder of this program's recording with this id.
pub(super) fn name(program: &str, id: u64) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let program: String = program.chars().take(40).map(plain).collect();
    format!("{}-{id:016x}", Some(program.trim_matches('-')).filter(|plain| !plain.is_empty()).unwrap_or("program"))
}

/// Creates a `process` file that can be told from its copies.
pub(super) fn create_process_file(path: &Path, words: &[u64]) -> io::Result<File> {
    os::check_file_size(words.len() as u64 * 8)?;
    let (mut file, mut words) = (os::create_file_with(path, &[])?, words.to_vec());
    if let Some(origin) = words.get_mut(word_of!(ProcessHeader, origin)) {
        *origin = steptrace_folder::origin_of(&file.metadata()?);
    }
    file.write_all(bytemuck::cast_slice(&words)).map(|()| file)
}

impl Folder {
    pub(super) fn create_hidden(dir: &Path, name: &str, process: &[u64]) -> io::Result<Self> {
        let (hidden, path) = (dir.join(format!(".{name}")), dir.join(name));
        os::create_private_folder(&hidden)?;
        let filled = (|| {
            create_process_file(&hidden.join(PROCESS_FILE), process)?;
            os::write_new_file(&hidden.join(NAMES_FILE), &[])?;
            LifeLock::create(&hidden.join(LOCK_FILE))
        })();
        let lock = filled.inspect_err(|_| _ = fs::remove_dir_all(&hidden))?;
        Ok(Self { hidden, path, lock })
    }

    /// Gives the folder its name. Returns false if an earlier call, on any thread, has done that.
    pub(super) fn reveal(&self) -> io::Result<bool> {
        match fs::rename(&self.hidden, &self.path) {
            Ok(()) => Ok(true),
            Err(_) if self.path.is_dir() => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) fn hidden(&self) -> &Path {
        &self.hidden
    }

    /// Where it is once it has been revealed.
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes a folder whose recording could not start, or has been copied elsewhere.
    pub(super) fn remove(&self) {
        [&self.hidden, &self.path].into_iter().for_each(|folder| _ = steptrace_folder::remove(folder));
    }

    pub(super) fn abandon(&self) {
        self.lock.abandon();
    }
}
