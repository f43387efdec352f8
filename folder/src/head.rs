//! The start of a folder's `process` file: its header and its description.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::key;
use steptrace_format::layout::{MAJOR_VERSION, PROCESS_FILE, ProcessHeader};

use crate::origin;

/// A witness is a thread of the process that holds a robust mutex in the `process` file. However the
/// process ends, the kernel marks that mutex, and the mark travels with every copy made afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    /// No thread holds the mutex.
    Absent,
    /// The process lived when the file was last written.
    Watching,
    /// The process has exited, died, or become another program.
    SawTheEnd,
}

/// What a recording says about its process.
#[derive(Clone, Debug)]
pub struct Head {
    /// The fixed part.
    pub header: ProcessHeader,
    words: Vec<u64>,
    /// That of the file that was read.
    origin: u64,
}

impl Head {
    /// Fails with [`io::ErrorKind::InvalidData`] on what is no recording, or one of a later format.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let mut file = crate::open_plain(&folder.join(PROCESS_FILE))?;
        let metadata = file.metadata()?;
        let mut words = vec![0; (metadata.len() / 8).min(ProcessHeader::SLOTS_AT as u64) as usize];
        file.read_exact(bytemuck::cast_slice_mut(&mut words))?;
        let header = ProcessHeader::from_words(&words)
            .filter(|header| header.magic == ProcessHeader::MAGIC && header.major <= MAJOR_VERSION)
            .ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { header, words, origin: origin::origin_of(&metadata) })
    }

    /// The start of a `process` file that has yet to be written.
    pub fn of_words(words: Vec<u64>) -> Option<Self> {
        Some(Self { header: ProcessHeader::from_words(&words)?, words, origin: 0 })
    }

    /// The description. Its keys are in [`steptrace_format::key`].
    pub fn attributes(&self) -> Attributes<'_> {
        let rest = &self.words[ProcessHeader::WORDS..];
        Attributes(rest.get(..self.header.description_words as usize).unwrap_or(rest))
    }

    /// The first value with this key.
    pub fn value(&self, key: u32) -> Option<Raw<'_>> {
        self.attributes().find(|attribute| attribute.key == key).map(|attribute| attribute.value)
    }

    /// The first value with this key, if it is a text.
    pub fn text(&self, key: u32) -> Option<&str> {
        if let Raw::Text(bytes) = self.value(key)? { str::from_utf8(bytes).ok() } else { None }
    }

    /// The first value with this key, if it is an unsigned number.
    pub fn number(&self, key: u32) -> Option<u64> {
        if let Raw::Uint(number) = self.value(key)? { Some(number) } else { None }
    }

    /// Ids for the process, its parent, and so on up.
    pub fn lineage(&self) -> &[u64] {
        if let Some(Raw::Uints(ids)) = self.value(key::LINEAGE) { ids } else { &[] }
    }

    /// What the kernel has to say about the process.
    pub fn witness(&self) -> Witness {
        /// `FUTEX_OWNER_DIED` in futex(2).
        const OWNER_DIED: u32 = 1 << 30;
        let is_free = self.header.description_words <= (ProcessHeader::WITNESS_AT - ProcessHeader::WORDS) as u64;
        match self.words.get(ProcessHeader::WITNESS_AT).filter(|_| is_free).map_or(0, |&word| word as u32) {
            0 => Witness::Absent,
            futex if futex & OWNER_DIED == 0 => Witness::Watching,
            _ => Witness::SawTheEnd,
        }
    }

    /// Whether this is known not to be the file that the process wrote, as after `cp`, `tar` or `rsync`.
    pub fn is_copy(&self) -> bool {
        origin::differ(self.header.origin, self.origin)
    }

    /// Whether this is known to be the file that the process wrote.
    pub fn is_original(&self) -> bool {
        self.header.origin != 0 && !self.is_copy()
    }

    /// Whether the folder only points to the recording's files, because it is not safe to map them there.
    pub fn is_pointer(&self) -> bool {
        self.value(key::STORAGE).is_some()
    }

    /// The folder that this one points to, if it can be found and holds the very same recording.
    pub fn storage(&self) -> Option<PathBuf> {
        let storage = Path::new(self.text(key::STORAGE)?);
        let name = storage.file_name()?.to_str()?;
        let is_named_for_it = name.starts_with("steptrace-") && name.ends_with(&format!("-{:016x}", self.header.id));
        if !is_named_for_it || !storage.is_absolute() || !storage.symlink_metadata().ok()?.is_dir() {
            return None;
        }
        // The id is in the folder's name for all to see. The start is known only to those who can read it.
        let found = Self::read(storage).ok()?;
        let is_same = (found.header.id, found.header.started) == (self.header.id, self.header.started);
        (is_same && !found.is_pointer()).then(|| storage.to_owned())
    }
}
