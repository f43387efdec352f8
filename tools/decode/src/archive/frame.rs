//! The start of an archive, and the frames that follow it.

use std::fs::File;

use bytemuck::{Pod, Zeroable};

const MAJOR_VERSION: u16 = 1;
const MINOR_VERSION: u16 = 1;

/// The kinds of frame. Readers skip those that they do not know.
pub(super) mod kind {
    /// A part of a process's name table.
    pub const NAMES: u32 = 1;
    /// A process's header, description and slots. It replaces any earlier one.
    pub const PROCESS: u32 = 2;
    /// A ring's header and slots. It replaces any earlier one.
    pub const RING: u32 = 3;
    /// Blocks of a ring.
    pub const CHUNK: u32 = 4;
    /// Ends an archive that was finished. Only kinds from later versions can follow it.
    pub const END: u32 = 5;
    /// Names a capture and its process, once all of its frames are there.
    pub const CAPTURE: u32 = 6;
    /// The rank that a launcher gave to the `record` that wrote the archive. It is the first frame, if it is there.
    pub const WRITER_RANK: u32 = 7;
    /// AddedCaptures to the first four kinds in a capture's frames, which have its key in place of a recording's id.
    pub const IN_CAPTURE: u32 = 16;
}

/// The most words that a frame holds.
pub(super) const MOST_WORDS: usize = 1 << 22;
/// The most words that a chunk holds. Each decoding thread has buffers for one.
pub(super) const MOST_CHUNK_WORDS: usize = 1 << 19;
/// The least payload for each word of names or states. A reader keeps up to 46 bytes for one.
pub(super) const BYTES_A_PLAIN_WORD: usize = 4;
/// The least payload for each item in the lists of a chunk's summary. A reader keeps up to 56 bytes for one.
pub(super) const BYTES_A_LISTED_ITEM: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FileHeader {
    pub(super) magic: [u8; 8],
    pub(super) major: u16,
    minor: u16,
    pub(super) required_features: u32,
    pub(super) flags: u32,
    check: u32,
}

impl FileHeader {
    pub(super) const BYTES: usize = size_of::<Self>();
    pub(super) const MAGIC: [u8; 8] = *b"STEPARC\n";
    /// The writer reached the end frame, so an archive without one has been truncated.
    pub(super) const FINISHED: u32 = 1;

    pub(super) fn new(flags: u32) -> Self {
        Self { magic: Self::MAGIC, major: MAJOR_VERSION, minor: MINOR_VERSION, flags, ..Self::zeroed() }.sealed()
    }

    fn sealed(self) -> Self {
        Self { check: checksum_but_last(&self), ..self }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.check == checksum_but_last(self)
    }

    /// Whether it is from a later version, and not one of ours with a damaged version field.
    pub(super) fn is_newer(&self) -> bool {
        self.magic == Self::MAGIC && self.major > MAJOR_VERSION && !Self { major: MAJOR_VERSION, ..*self }.is_whole()
    }
}

/// Starts a frame. The summary and the payload follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct FrameHeader {
    marker: [u8; 4],
    pub(super) kind: u32,
    pub(super) recording: u64,
    pub(super) summary_bytes: u32,
    pub(super) payload_bytes: u32,
    pub(super) summary_check: u32,
    pub(super) payload_check: u32,
    check: u32,
}

const _: () = assert!(FileHeader::BYTES == 24 && FrameHeader::BYTES == 36);

impl FrameHeader {
    pub(super) const BYTES: usize = size_of::<Self>();
    const MARKER: [u8; 4] = *b"\xf9STF";

    pub(super) fn new(kind: u32, recording: u64, summary: &[u8], payload: &[u8]) -> Self {
        let header = Self {
            marker: Self::MARKER,
            kind,
            recording,
            summary_bytes: summary.len() as u32,
            payload_bytes: payload.len() as u32,
            summary_check: crc32fast::hash(summary),
            payload_check: crc32fast::hash(payload),
            check: 0,
        };
        Self { check: checksum_but_last(&header), ..header }
    }

    /// The header at the start of `bytes`, if a whole one is there.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let header: Self = bytemuck::pod_read_unaligned(bytes.get(..Self::BYTES)?);
        (header.marker == Self::MARKER && header.check == checksum_but_last(&header)).then_some(header)
    }

    /// The size of the frame.
    pub(super) fn bytes(&self) -> u64 {
        Self::BYTES as u64 + u64::from(self.summary_bytes) + u64::from(self.payload_bytes)
    }
}

/// Whether the archive that starts with these bytes says that it was finished. `None` if it is no archive.
pub(crate) fn says_finished(start: &[u8]) -> Option<bool> {
    let (header, rest) = start.split_at_checked(FileHeader::BYTES)?;
    let header: FileHeader = bytemuck::pod_read_unaligned(header);
    (header.magic == FileHeader::MAGIC || FrameHeader::parse(rest).is_some())
        .then_some(header.flags & FileHeader::FINISHED != 0)
}

/// The rank that a launcher gave to the `record` that wrote the archive at `path`.
pub fn writer_rank(path: &std::path::Path) -> Option<u64> {
    let mut bytes = [0; FrameHeader::BYTES + size_of::<u64>()];
    Input::File(File::open(path).ok()?).read(FileHeader::BYTES as u64, &mut bytes);
    let (header, summary) = (FrameHeader::parse(&bytes)?, bytes.last_chunk()?);
    (header.kind == kind::WRITER_RANK && header.summary_bytes >= 8).then(|| u64::from_le_bytes(*summary))
}

fn checksum_but_last<T: Pod>(header: &T) -> u32 {
    crc32fast::hash(&bytemuck::bytes_of(header)[..size_of::<T>() - size_of::<u32>()])
}

/// An archive's bytes. A file is read, not mapped: a mapping would fault if it were truncated.
pub(super) enum Input {
    File(File),
    Memory(Vec<u8>),
}

impl Input {
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::File(file) => file.metadata().map_or(0, |metadata| metadata.len()),
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    /// Fills `out` from `offset` on, as far as the bytes go, and returns how far that is.
    pub(super) fn read(&self, offset: u64, out: &mut [u8]) -> usize {
        match self {
            Self::File(file) => crate::source::file::read_at(file, offset, out),
            Self::Memory(bytes) => {
                std::io::Read::read(&mut bytes.get(offset as usize..).unwrap_or(&[]), out).unwrap_or(0)
            }
        }
    }

    /// The offset of the first frame from `offset` on.
    pub(super) fn find_frame(&self, mut offset: u64) -> Option<u64> {
        let mut window = [0; 4096];
        loop {
            let length = self.read(offset, &mut window);
            let starts = length.checked_sub(FrameHeader::BYTES)? + 1;
            if let Some(at) = (0..starts).find(|&at| FrameHeader::parse(&window[at..length]).is_some()) {
                return Some(offset + at as u64);
            }
            offset += starts as u64;
        }
    }
}
