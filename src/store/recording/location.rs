//! Where a recording's files lie.
//!
//! On network and copy-on-write file systems, a store to a mapping can stall or raise SIGBUS even
//! though its space is reserved. There the recording's **home**, in the data folder, holds only a pointer
//! to a folder of local **storage**, until a normal exit replaces the pointer by a copy.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use steptrace_folder::FileSystem;
use steptrace_format::layout::{
    Anchor, LOCK_FILE, NAMES_FILE, PROCESS_FILE, ProcessHeader, RING_FILE_PREFIX, RingHeader,
};
use steptrace_format::reader::{self, File};
use steptrace_format::text::MAX_TEXT_BYTES;
use steptrace_format::word_of;

use super::Recording;
use super::folder::{self, Folder};
use crate::os;

pub(super) struct Location {
    /// In the data folder.
    home: Folder,
    /// Holds the mapped files, if `home` cannot.
    storage: Option<Folder>,
}

impl Location {
    /// `describe` gives the start of a `process` file, which points to the storage if it gets one.
    pub(super) fn create_hidden(
        dir: &Path,
        name: &str,
        describe: impl Fn(Option<&str>) -> Vec<u64>,
    ) -> io::Result<Self> {
        let is_new = !dir.exists();
        let dir = os::prepare_data_folder(dir)?;
        if is_new {
            hide_from_git(&dir);
        }
        if os::is_safe_to_map(&dir) {
            return Ok(Self { home: Folder::create_hidden(&dir, name, &describe(None))?, storage: None });
        }
        let storage = create_storage(&format!("steptrace-{name}"), &describe(None)).ok_or_else(|| {
            io::Error::other(
                "its file system is not safe for mapped files, and none of TMPDIR, /tmp and /dev/shm can stand in",
            )
        })?;
        let home =
            Folder::create_hidden(&dir, name, &describe(storage.path().to_str())).inspect_err(|_| storage.remove())?;
        Ok(Self { home, storage: Some(storage) })
    }

    /// Shows the recording to readers. Several threads may call this, but for one location in a process.
    pub(super) fn reveal(&self) -> io::Result<()> {
        self.storage.iter().try_for_each(|storage| storage.reveal().map(drop))?;
        if self.home.reveal()? {
            os::witness::prepare(&self.live().join(PROCESS_FILE));
            self.storage.iter().for_each(|storage| warn_if_short_lived(storage.path(), self.home()));
        }
        Ok(())
    }

    pub(super) fn home(&self) -> &Path {
        self.home.path()
    }

    /// Where the mapped files are until they are revealed.
    pub(super) fn hidden(&self) -> &Path {
        self.storage.as_ref().unwrap_or(&self.home).hidden()
    }

    /// The folder with the mapped files.
    pub(super) fn live(&self) -> &Path {
        self.storage.as_ref().unwrap_or(&self.home).path()
    }

    pub(super) fn remove(&self) {
        self.storage.iter().chain([&self.home]).for_each(Folder::remove);
    }

    pub(super) fn abandon(&self) {
        self.storage.iter().chain([&self.home]).for_each(Folder::abandon);
        os::witness::abandon();
    }
}

/// Keeps a data folder that we have made out of `git status`, if it is likely to show there.
fn hide_from_git(dir: &Path) {
    if dir.ends_with("steptrace.data") || dir.ancestors().any(|folder| folder.join(".git").exists()) {
        let _ = os::write_new_file(&dir.join(".gitignore"), b"*\n");
    }
}

/// Whoever puts the data folder on a volume expects to find the rings there after a crash.
fn warn_if_short_lived(storage: &Path, home: &Path) {
    /// Forked children inherit it.
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let is_in_container = matches!(FileSystem::of(Path::new("/")), FileSystem::Overlay | FileSystem::Sandbox);
    if is_in_container && FileSystem::of(storage) != FileSystem::Disk && !HAS_WARNED.swap(true, Relaxed) {
        let [dir, place] = [home, storage].map(|folder| folder.parent().unwrap_or(folder).display());
        os::warn(format_args!(
            "{dir} is not safe for mapped files, and gets the rings only at a normal exit; after a crash they are \
             in {place}, and go with this container. `steptrace record -o` saves them as they are written"
        ));
    }
}

fn create_storage(name: &str, process: &[u64]) -> Option<Folder> {
    let places = os::variable("TMPDIR").map(PathBuf::from).into_iter().chain(["/tmp".into(), "/dev/shm".into()]);
    places
        .filter(|place| place.is_absolute() && os::is_safe_to_map(place))
        .filter_map(|place| os::prepare_data_folder(&place).ok())
        .filter(|place| place.join(name).to_str().is_some_and(|pointer| pointer.len() <= MAX_TEXT_BYTES))
        .find_map(|place| Folder::create_hidden(&place, name, process).ok())
}

impl Recording {
    /// Replaces the pointer to local storage, if there is one, by a copy. Threads may still record.
    pub(crate) fn copy_to_data_folder(&self) {
        let Some(Location { home, storage: Some(storage) }) = &self.location else { return };
        let mut written = Vec::new();
        match self.copy_to(home.path(), &mut written) {
            Ok(()) => storage.remove(),
            Err(error) => {
                written.iter().for_each(|path| _ = fs::remove_file(path));
                let (home, storage) = (home.path().display(), storage.path().display());
                os::warn(format_args!("cannot copy the recording to {home}: {error}; it stays in {storage}"));
            }
        }
    }

    /// Until the last step, readers follow the pointer.
    fn copy_to(&self, home: &Path, written: &mut Vec<PathBuf>) -> io::Result<()> {
        let mut begin = |name: String| {
            written.push(home.join(&name));
            home.join(name)
        };
        // A network file system may report a failed write only at the sync, and the original is about to go.
        let write = |path: &Path, words: &[u64]| os::create_file_with(path, bytemuck::cast_slice(words))?.sync_all();
        reader::copy(self, 0, |file| match file {
            File::Ring(ring) => {
                let read = ring.and_then(|ring| Some((RingHeader::from_words(&ring)?.number, ring)));
                let (number, ring) = read.ok_or_else(|| io::Error::other("one of its rings cannot be read"))?;
                write(&begin(format!("{RING_FILE_PREFIX}{number}")), &ring)
            }
            // A reader would take a locked copy for live rings, whose blocks lie in another order.
            File::Names(names) => {
                [(LOCK_FILE, Vec::new()), (NAMES_FILE, names)].iter().try_for_each(|(name, words)| {
                    let hidden = begin(format!(".{name}"));
                    write(&hidden, words).and_then(|()| fs::rename(hidden, home.join(name)))
                })
            }
            File::Process(mut process) => {
                // It takes the original's place, so it has no time of copying.
                process[word_of!(ProcessHeader, copied)..][..Anchor::WORDS].fill(0);
                let hidden = begin(format!(".{PROCESS_FILE}"));
                folder::create_process_file(&hidden, &process)?.sync_all()?;
                fs::rename(hidden, home.join(PROCESS_FILE))
            }
        })
    }
}
