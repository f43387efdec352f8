//! Opening an archive: one pass over the headers and the summaries of its frames.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use steptrace_format::names;

use super::frame::{BYTES_A_PLAIN_WORD, FileHeader, FrameHeader, Input, MOST_WORDS, kind};
use super::summary::Summary;
use crate::captures::{Capture, number_and_step};
use crate::description::Description;
use crate::error::{DamageLog, Error, ErrorCause};
use crate::numbers::Bytes;

pub(super) struct ArchiveFile {
    pub(super) path: PathBuf,
    pub(super) input: Input,
}

/// Where a frame's payload lies.
#[derive(Clone, Copy)]
pub(super) struct Payload {
    pub(super) frame_offset: u64,
    pub(super) offset: u64,
    pub(super) bytes: u32,
    pub(super) check: u32,
}

/// A frame of plain words.
#[derive(Clone, Copy)]
pub(super) struct WordFrame {
    pub(super) payload: Payload,
    pub(super) place: u32,
    pub(super) words: u32,
    pub(super) compressed_bytes: u32,
}

#[derive(Default)]
pub(super) struct RingFrames {
    pub(super) states: Vec<WordFrame>,
    pub(super) chunks: Vec<(Payload, Summary)>,
}

#[derive(Default)]
pub(super) struct ProcessFrames {
    pub(super) names: Vec<WordFrame>,
    pub(super) states: Vec<WordFrame>,
    pub(super) rings: BTreeMap<u32, RingFrames>,
}

/// One process in an archive.
pub(crate) struct ArchivedProcess {
    pub(super) file: Arc<ArchiveFile>,
    pub(super) frames: ProcessFrames,
    /// Whether frames of the archive could not be read, which may have been this process's.
    pub(super) is_damaged: bool,
}

impl std::fmt::Debug for ArchivedProcess {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "ArchivedProcess({})", self.file.path.display())
    }
}

/// Whose frames they are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    /// With the id of its recording.
    Process(u64),
    /// With its key.
    Capture(u64),
}

/// What the headers and summaries of its frames say that an archive holds.
pub(crate) struct Archive {
    /// In the order of their ids.
    pub(crate) processes: Vec<(Description, ArchivedProcess)>,
    pub(crate) damage: DamageLog,
    /// Its path, if its writer is still at work or was stopped.
    pub(crate) unfinished: Option<PathBuf>,
}

pub(crate) fn open(path: &Path) -> Result<Archive, Error> {
    let mut options = File::options();
    // The path can have become a pipe since it was looked at.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    read(path, Input::File(options.read(true).open(path).map_err(|error| Error::io(path, error))?))
        .map_err(Error::with_file_kind)
}

/// Returns whether the archive says that it was finished.
fn read_header(file: &ArchiveFile, damage: &mut DamageLog) -> Result<bool, Error> {
    let mut bytes = [0; FileHeader::BYTES + FrameHeader::BYTES];
    let length = file.input.read(0, &mut bytes);
    let header: FileHeader = bytemuck::pod_read_unaligned(&bytes[..FileHeader::BYTES]);
    let cause = match header {
        _ if length == 0 => ErrorCause::Empty,
        _ if header.magic != FileHeader::MAGIC && FrameHeader::parse(&bytes[FileHeader::BYTES..]).is_none() => {
            ErrorCause::Foreign
        }
        // A later version may lay out the rest of its header differently.
        _ if header.is_newer() => ErrorCause::NewerVersion(header.major.into()),
        _ if !header.is_whole() => {
            damage.add(&file.path, 0, "the archive's header fails its checksum");
            return Ok(false);
        }
        FileHeader { required_features: 0, flags, .. } => return Ok(flags & FileHeader::FINISHED != 0),
        FileHeader { required_features, .. } => ErrorCause::UnknownFeatures(required_features.into()),
    };
    Err(Error::new(&file.path, cause))
}

pub(super) fn read(path: &Path, input: Input) -> Result<Archive, Error> {
    let (file, mut damage) = (Arc::new(ArchiveFile { path: path.to_owned(), input }), DamageLog::default());
    let is_finished = read_header(&file, &mut damage)?;
    let length = file.input.len();
    let mut scan = FrameWalk {
        file: &file,
        length,
        damage,
        processes: BTreeMap::new(),
        captures: BTreeMap::new(),
        buffer: Vec::new(),
    };
    let cut_at = scan.frames();
    let FrameWalk { mut damage, processes: found, captures: mut named, .. } = scan;
    if let (Some(offset), true) = (cut_at, is_finished) {
        damage.add(path, offset, "the archive is cut short here");
    }
    let (mut processes, mut spare_words) = (Vec::new(), 2 * names::MAX_WORDS as u64 + length);
    let (mut refusals, mut captures) = (Vec::new(), Vec::new());
    for (owner, mut frames) in found {
        let (id, capture_name) = match owner {
            Owner::Process(id) => (id, None),
            Owner::Capture(key) => match named.remove(&key) {
                Some((id, name)) => (id, Some(name)),
                None => continue,
            },
        };
        // A table has gaps only where an entry was never completed, or a frame is lost.
        let stored: u64 = frames.names.iter().map(|frame| u64::from(frame.words)).sum();
        let size = frames.names.iter().map(|frame| u64::from(frame.place + frame.words)).max().unwrap_or(0);
        match spare_words.checked_sub(size.saturating_sub(stored)) {
            Some(left) => spare_words = left,
            None => damage.add(path, std::mem::take(&mut frames.names)[0].payload.frame_offset, "names are missing"),
        }
        let mut archived = ArchivedProcess { file: Arc::clone(&file), frames, is_damaged: damage.count > 0 };
        match (archived.describe(id, &mut damage), capture_name) {
            (Ok(Some(description)), None) => processes.push((description, archived)),
            (Ok(Some(description)), Some(name)) => {
                captures.push(Capture { name, description, archived: Some(Arc::new(archived)) });
            }
            (Ok(None), _) => {}
            (Err(error), _) => refusals.push((id, error)),
        }
    }
    if processes.is_empty() {
        let empty = || Error::new(path, ErrorCause::EmptyArchive { is_damaged: damage.count > 0 });
        return Err(refusals.pop().map_or_else(empty, |(_, error)| error));
    }
    for (id, error) in refusals {
        damage.add(path, 0, format_args!("process {id:016x} is left out: {error}"));
    }
    let mut index =
        Archive { processes, damage, unfinished: (cut_at.is_some() && !is_finished).then(|| path.to_owned()) };
    index.adopt(path, captures);
    Ok(index)
}

struct FrameWalk<'a> {
    file: &'a ArchiveFile,
    length: u64,
    damage: DamageLog,
    processes: BTreeMap<Owner, ProcessFrames>,
    /// By key: the id of its process, and its name.
    captures: BTreeMap<u64, (u64, String)>,
    buffer: Vec<u8>,
}

impl FrameWalk<'_> {
    /// Returns where the whole frames stop, unless the last of a known kind is an end frame.
    fn frames(&mut self) -> Option<u64> {
        /// One read of this size takes in a header and nearly any summary.
        const READ_BYTES: usize = 1024;
        let ArchiveFile { path, input } = self.file;
        let (mut offset, mut has_ended) = (FileHeader::BYTES as u64, false);
        while offset + FrameHeader::BYTES as u64 <= self.length {
            self.buffer.resize(READ_BYTES, 0);
            let read = input.read(offset, &mut self.buffer);
            let Some(header) = FrameHeader::parse(&self.buffer[..read]) else {
                self.damage.add(path, offset, "expected a frame, and found none");
                offset = input.find_frame(offset + 1)?;
                continue;
            };
            if offset + header.bytes() > self.length {
                return Some(offset);
            }
            self.buffer.resize(FrameHeader::BYTES + header.summary_bytes as usize, 0);
            if let Some(rest) = self.buffer.get_mut(read..).filter(|rest| !rest.is_empty()) {
                input.read(offset + read as u64, rest);
            }
            if crc32fast::hash(&self.buffer[FrameHeader::BYTES..]) != { header.summary_check } {
                self.damage.add(path, offset, "a frame's summary fails its checksum");
            } else if self.take(&header, offset).is_none() {
                self.damage.add(path, offset, "a frame's summary is impossible");
            }
            offset += header.bytes();
            if let known @ kind::NAMES..=kind::END = header.kind {
                has_ended = known == kind::END;
            }
        }
        (!has_ended).then_some(offset.min(self.length))
    }

    fn take(&mut self, header: &FrameHeader, frame_offset: u64) -> Option<()> {
        let (offset, bytes) = (frame_offset + self.buffer.len() as u64, header.payload_bytes);
        let payload = Payload { frame_offset, offset, bytes, check: header.payload_check };
        let mut summary = Bytes(&self.buffer[FrameHeader::BYTES..]);
        let (kind, owner) = match header.kind.checked_sub(kind::IN_CAPTURE) {
            Some(kind @ kind::NAMES..=kind::CHUNK) => (kind, Owner::Capture(header.recording)),
            _ => (header.kind, Owner::Process(header.recording)),
        };
        match kind {
            kind::CAPTURE => {
                let (process, length) = (summary.number()?, summary.small()?);
                let name =
                    str::from_utf8(summary.0.get(..length)?).ok().filter(|name| number_and_step(name).is_some())?;
                self.captures.insert(header.recording, (process, name.to_owned()));
            }
            kind::CHUNK => {
                let summary = Summary::parse(summary, bytes)?;
                let ring = self.processes.entry(owner).or_default().rings.entry(summary.extent.ring);
                push_tightly(&mut ring.or_default().chunks, (payload, summary));
            }
            kind::NAMES | kind::PROCESS | kind::RING => {
                let most_words = (bytes as usize / BYTES_A_PLAIN_WORD).min(MOST_WORDS) as u32;
                let frame = WordFrame {
                    payload,
                    place: summary.small()?,
                    words: summary.small().filter(|&words| words <= most_words)?,
                    compressed_bytes: summary.small().filter(|&compressed| compressed <= bytes)?,
                };
                let process = self.processes.entry(owner).or_default();
                let frames = match kind {
                    kind::PROCESS => &mut process.states,
                    kind::RING => &mut process.rings.entry(frame.place).or_default().states,
                    _ if u64::from(frame.place) + u64::from(frame.words) > names::MAX_WORDS as u64 => return None,
                    _ => &mut process.names,
                };
                push_tightly(frames, frame);
            }
            _ => {}
        }
        Some(())
    }
}

/// Many rings have one frame of a kind, and a `Vec` would make room for four.
fn push_tightly<T>(list: &mut Vec<T>, item: T) {
    if list.is_empty() {
        list.reserve_exact(1);
    }
    list.push(item);
}
