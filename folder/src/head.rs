//! The start of a folder's `process` file: its header and its description.

use std::io::{self, Read};
use std::path::Path;

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::layout::{MAJOR_VERSION, PROCESS_FILE, ProcessHeader};

/// What a recording says about its process.
#[derive(Clone, Debug)]
pub struct Head {
    /// The fixed part.
    pub header: ProcessHeader,
    words: Vec<u64>,
}

impl Head {
    /// Fails with [`io::ErrorKind::InvalidData`] on what is no recording, or one of a later format.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let mut file = crate::open_plain(&folder.join(PROCESS_FILE))?;
        let mut words = vec![0; (file.metadata()?.len() / 8).min(ProcessHeader::SLOTS_AT as u64) as usize];
        file.read_exact(bytemuck::cast_slice_mut(&mut words))?;
        let header = ProcessHeader::from_words(&words)
            .filter(|header| header.magic == ProcessHeader::MAGIC && header.major <= MAJOR_VERSION)
            .ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { header, words })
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
}
