//! Telling what a file is from its first bytes, so that it is neither misread nor overwritten.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use steptrace_format::layout::{PROCESS_FILE, ProcessHeader, RingHeader};

use crate::source::folder::ring_files;

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// An archive, whole or not.
    #[cfg(feature = "archive")]
    Archive {
        /// Whether its header says that its writer reached the end.
        is_finished: bool,
    },
    /// A ring, or the `process` file of a recording.
    PartOfRecording,
    /// Files that were packed or compressed by another program.
    Packed(Packing),
    /// Anything else.
    Other,
}

/// A way to pack files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    /// Where its signature is, and what.
    signature: (usize, &'static [u8]),
    name: &'static str,
    unpacker: &'static str,
}

const TAR: Packing = Packing { signature: (257, b"ustar"), name: "tar", unpacker: "tar -xf" };
const ZIP: Packing = Packing { signature: (0, b"PK\x03\x04"), name: "zip", unpacker: "unzip" };
const PACKINGS: [Packing; 6] = [
    TAR,
    ZIP,
    Packing { signature: (0, b"\x1f\x8b"), name: "gzip", unpacker: "gzip -d" },
    Packing { signature: (0, b"\x28\xb5\x2f\xfd"), name: "zstd", unpacker: "zstd -d" },
    Packing { signature: (0, b"\xfd7zXZ\0"), name: "xz", unpacker: "xz -d" },
    Packing { signature: (0, b"BZh"), name: "bzip2", unpacker: "bzip2 -d" },
];

impl Packing {
    /// The rest of a sentence about the file at `path`.
    pub fn advice(self, path: &Path) -> String {
        let ends_as_tar = |path: &Path| {
            let ending = path.extension().unwrap_or_default();
            ["tar", "tgz", "tzst", "txz", "tbz2"].iter().any(|tar| ending.eq_ignore_ascii_case(tar))
        };
        let holds_tar = self != ZIP && (ends_as_tar(path) || ends_as_tar(&path.with_extension("")));
        let unpacker = if holds_tar { TAR.unpacker } else { self.unpacker };
        format!("is a {} file; unpack it with `{unpacker}`, and give the folder or archive that comes out", self.name)
    }
}

impl FileKind {
    /// Looks at the file that `path` leads to. What is no plain file is not opened.
    ///
    /// # Errors
    ///
    /// If the file is missing or cannot be read.
    pub fn of(path: &Path) -> io::Result<Self> {
        const START_BYTES: u64 = 512;
        let mut start = Vec::new();
        if path.metadata()?.is_file() {
            File::open(path)?.take(START_BYTES).read_to_end(&mut start)?;
        }
        #[cfg(feature = "archive")]
        if let Some(is_finished) = crate::archive::says_finished(&start) {
            return Ok(Self::Archive { is_finished });
        }
        if [ProcessHeader::MAGIC, RingHeader::MAGIC].iter().any(|magic| start.starts_with(&magic.to_le_bytes())) {
            return Ok(Self::PartOfRecording);
        }
        let is_signed = |&Packing { signature: (at, bytes), .. }: &Packing| {
            start.get(at..).is_some_and(|rest| rest.starts_with(bytes))
        };
        Ok(PACKINGS.into_iter().find(is_signed).map_or(Self::Other, Self::Packed))
    }
}

/// Whether `path` has a name like those of the recorder's files, which have no ending, in a process's folder.
/// It need not exist.
pub fn belongs_to_recording(path: &Path) -> bool {
    let is_part = |file: &Path| FileKind::of(file).is_ok_and(|kind| kind == FileKind::PartOfRecording);
    let is_recording =
        |folder: &Path| is_part(&folder.join(PROCESS_FILE)) || ring_files(folder).iter().any(|(_, ring)| is_part(ring));
    path.extension().is_none() && path.parent().is_some_and(is_recording)
}
