//! Noticing the processes that start to record, by listing their data folders again and again.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use steptrace_folder::family;

/// The entries that have been seen, and were still there at the last look.
#[derive(Default)]
pub(crate) struct Listing(HashSet<PathBuf>);

pub(crate) struct Changes {
    pub(crate) new: Vec<PathBuf>,
    pub(crate) gone: Vec<PathBuf>,
}

/// A process's folder is hidden until it is whole.
fn visible_entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path())
}

impl Listing {
    /// Looks into the folders, and into the annexes of the families.
    pub(crate) fn changes(
        &mut self,
        folders: impl Iterator<Item = PathBuf>,
        families: impl Iterator<Item = u64>,
    ) -> Changes {
        let listed = folders.chain(families.map(family::annex)).flat_map(visible_entries).collect();
        let earlier = std::mem::replace(&mut self.0, listed);
        Changes {
            new: self.0.difference(&earlier).cloned().collect(),
            gone: earlier.difference(&self.0).cloned().collect(),
        }
    }

    /// Makes the entry new again at the next look.
    pub(crate) fn forget(&mut self, entry: &Path) {
        self.0.remove(entry);
    }
}
