//! Reading one process out of an archive: its state, its names and its chunks.

use std::cell::RefCell;
use std::sync::Arc;

use steptrace_format::layout::{BlockHeader, Origin, ProcessHeader, RingHeader};
use steptrace_format::record::Head;
use steptrace_format::slot::{ATTRIBUTE_WORDS, Occupied, Saved};
use steptrace_format::{block, word_of};
use zstd::zstd_safe::DCtx;

use super::columns::Decoder;
use super::reading::{ArchiveFile, ArchivedProcess, Payload, RingFrames, WordFrame};
use super::summary::Extent;
use crate::clock;
use crate::description::Description;
use crate::error::{DamageLog, Error, ErrorCause};
use crate::source::{Block, Contents, RingIndex, Segment, Store};

/// What decompression needs, kept by each thread since making it costs as much as using it.
#[derive(Default)]
struct Scratch {
    context: DCtx<'static>,
    stored: Vec<u8>,
    plain: Vec<u8>,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

impl ArchiveFile {
    /// Gives `read` the `plain_bytes` that the payload's first `compressed_bytes` hold.
    fn unpack<T>(
        &self,
        payload: &Payload,
        (compressed_bytes, plain_bytes): (u32, u64),
        damage: &mut DamageLog,
        read: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let result = SCRATCH.with_borrow_mut(|Scratch { context, stored, plain }| {
            stored.resize(payload.bytes as usize, 0);
            if self.input.read(payload.offset, stored) < stored.len() {
                return Err("the file changed while it was being read");
            }
            if crc32fast::hash(stored) != payload.check {
                return Err("a frame fails its checksum");
            }
            plain.resize(plain_bytes as usize, 0);
            let length = context.decompress(&mut plain[..], &stored[..compressed_bytes as usize]);
            (length == Ok(plain.len())).then(|| read(plain)).flatten().ok_or("a frame is not as its summary says")
        });
        result.inspect_err(|problem| damage.add(&self.path, payload.frame_offset, problem)).ok()
    }

    fn words<T>(&self, frame: &WordFrame, damage: &mut DamageLog, read: impl FnOnce(&[u64]) -> Option<T>) -> Option<T> {
        let sizes = (frame.compressed_bytes, u64::from(frame.words) * 8);
        self.unpack(&frame.payload, sizes, damage, |bytes| read(&bytemuck::pod_collect_to_vec(bytes)))
    }
}

fn parse_slots(mut words: &[u64]) -> Option<Vec<Occupied>> {
    let mut slots = Vec::new();
    while let Some(&ended_ns) = words.split_off_first() {
        let length = Origin::WORDS + Head(Origin::from_words(words)?.head).body_words().min(ATTRIBUTE_WORDS);
        let mut saved = Saved::default();
        saved.0[..length].copy_from_slice(words.split_off(..length)?);
        slots.push(Occupied { saved, ended_ns });
    }
    Some(slots)
}

/// The header with the description, and the slots.
fn parse_process(words: &[u64]) -> Option<(Vec<u64>, Vec<Occupied>)> {
    let length = ProcessHeader::from_words(words)?.description_words.try_into().ok()?;
    let (start, slots) = words.split_at_checked(ProcessHeader::WORDS.checked_add(length)?)?;
    Some((start.to_vec(), parse_slots(slots)?))
}

impl ArchivedProcess {
    /// Returns `None` if the archive stops before it has anything of the process.
    pub(super) fn describe(&mut self, id: u64, damage: &mut DamageLog) -> Result<Option<Description>, Error> {
        let path = &self.file.path;
        while let Some(frame) = self.frames.states.last() {
            match self
                .file
                .words(frame, damage, parse_process)
                .map(|(start, _)| Description::parse(path, &start, false))
            {
                Some(Ok(description)) => return Ok(Some(Description { id, ..description })),
                Some(Err(error)) if !matches!(error.cause(), ErrorCause::Foreign) => return Err(error),
                Some(Err(_)) => damage.add(path, frame.payload.frame_offset, "expected a process's header"),
                None => {}
            }
            self.frames.states.pop();
        }
        let Some((payload, first)) = self.frames.rings.values().find_map(|ring| ring.chunks.first()) else {
            return Ok(None);
        };
        damage.add(path, payload.frame_offset, "the description of this chunk's process is missing");
        let (program, started_ns) =
            (crate::names::UNKNOWN.to_owned(), first.anchors.first().map_or(0, |at| at.unix_ns));
        Ok(Some(Description { id, path: path.clone(), program, started_ns, ..Description::default() }))
    }

    /// The Unix time of the newest anchor in the process's chunks.
    pub(crate) fn last_activity_ns(&self) -> u64 {
        let chunks = self.frames.rings.values().flat_map(|ring| &ring.chunks);
        chunks.filter_map(|(_, summary)| Some(summary.anchors.last()?.unix_ns)).max().unwrap_or(0)
    }

    pub(crate) fn load(&self, description: &Description) -> Contents {
        let (file, mut damage, mut names) = (&self.file, DamageLog::default(), Vec::new());
        for frame in &self.frames.names {
            file.words(frame, &mut damage, |words| {
                let place = frame.place as usize..frame.place as usize + words.len();
                names.resize(names.len().max(place.end), 0);
                names[place].copy_from_slice(words);
                Some(())
            });
        }
        let state = self.frames.states.last().and_then(|frame| file.words(frame, &mut damage, parse_process));
        let (start, mut slots) = state.unwrap_or_default();
        let mut store = ArchiveStore { file: Arc::clone(file), chunks: Vec::new(), firsts: Vec::new() };
        let (mut rings, mut anchors) = (Vec::new(), Vec::new());
        for (&number, frames) in &self.frames.rings {
            let parse =
                |words: &[u64]| Some((RingHeader::from_words(words)?, parse_slots(&words[RingHeader::WORDS..])?));
            let state = frames.states.iter().rev().find_map(|frame| file.words(frame, &mut damage, parse));
            let (header, mut ring_slots) = state.unwrap_or_default();
            slots.append(&mut ring_slots);
            let block_words =
                frames.chunks.first().map_or(BlockHeader::WORDS as u32, |chunk| chunk.1.extent.block_words);
            let header = RingHeader {
                recording: description.id,
                number: number.into(),
                block_words: block_words.into(),
                ..header
            };
            let mut ring = RingIndex { header, segments: Vec::new(), end_position: 0, is_damaged: self.is_damaged };
            store.add_ring(frames, &mut ring, &mut damage);
            rings.push(ring);
            let mut own: Vec<_> = frames.chunks.iter().flat_map(|(_, summary)| &summary.anchors).copied().collect();
            clock::thin(&mut own);
            anchors.append(&mut own);
        }
        let (description, store) = (description.clone(), Box::new(store));
        Contents { description, start, names, rings, slots, anchors, store, damage }
    }
}

/// A segment is one chunk, or the chunks with the pieces of one block.
struct ArchiveStore {
    file: Arc<ArchiveFile>,
    chunks: Vec<(Payload, Extent)>,
    /// The first chunk of each segment.
    firsts: Vec<usize>,
}

impl ArchiveStore {
    fn add_ring(&mut self, frames: &RingFrames, ring: &mut RingIndex, damage: &mut DamageLog) {
        let mut previous = Extent { blocks: 1, ..Extent::default() };
        for (payload, summary) in &frames.chunks {
            let extent = summary.extent;
            let is_in_order = match extent.from {
                0 => extent.first_sequence > previous.last_sequence(),
                from => (extent.first_sequence, from, 1) == (previous.first_sequence, previous.until, previous.blocks),
            };
            if !is_in_order || u64::from(extent.block_words) != ring.header.block_words {
                damage.add(&self.file.path, payload.frame_offset, "a chunk does not follow the one before it");
                ring.is_damaged = true;
                continue;
            }
            if extent.from == 0 {
                // Only the last piece of a block has an outline.
                if let Some(unfinished) = ring.segments.last_mut().filter(|last| last.outline.is_none()) {
                    unfinished.cut_at = Some(ring.end_position);
                }
                let (sequences, locator) = (extent.first_sequence..=extent.last_sequence(), self.firsts.len());
                let first_ns = summary.anchors[0].monotonic_ns;
                ring.segments.push(Segment {
                    sequences,
                    first_ns,
                    last_ns: first_ns,
                    bytes: 0,
                    locator,
                    cut_at: None,
                    outline: None,
                });
                self.firsts.push(self.chunks.len());
            }
            if let Some(segment) = ring.segments.last_mut() {
                segment.last_ns = summary.anchors.last().map_or(segment.last_ns, |anchor| anchor.monotonic_ns);
                segment.bytes += u64::from(extent.words) * 8;
                segment.outline.clone_from(&summary.outline);
            }
            ring.end_position = extent.last_sequence() * ring.header.block_words + u64::from(extent.until);
            self.chunks.push((*payload, extent));
            previous = extent;
        }
    }
}

/// Restores a chunk's words into `out`, which has their size. Returns the end of each block in it.
fn restore(columns: &[u8], extent: &Extent, payload: &Payload, out: &mut [u64]) -> Option<Vec<usize>> {
    let (mut decoder, mut ends, mut at) = (Decoder::new(columns, &extent.column_bytes), Vec::new(), 0);
    for sequence in extent.first_sequence..=extent.last_sequence() {
        let room = (out.len() - at).min(extent.block_words as usize);
        let words = decoder.block(extent.from as usize, &mut out[at..at + room])?;
        if extent.from == 0 && out[at] != sequence {
            return None;
        }
        at += words;
        ends.push(at);
    }
    (at == out.len() && decoder.least_bytes() <= payload.bytes.into()).then_some(ends)
}

impl Store for ArchiveStore {
    fn read(&self, segment: &Segment, buffer: &mut Vec<u64>, damage: &mut DamageLog, each: &mut dyn FnMut(Block<'_>)) {
        let end = self.firsts.get(segment.locator + 1).copied().unwrap_or(self.chunks.len());
        let (chunks, mut ends) = (&self.chunks[self.firsts[segment.locator]..end], Vec::new());
        for (payload, extent) in chunks {
            let place = extent.from as usize..(extent.from + extent.words) as usize;
            buffer.resize(buffer.len().max(place.end), 0);
            let sizes = (extent.compressed_bytes, extent.all_column_bytes());
            let restore = |columns: &[u8]| restore(columns, extent, payload, &mut buffer[place.clone()]);
            let Some(found) = self.file.unpack(payload, sizes, damage, restore) else { break };
            ends = if extent.from == 0 { found } else { vec![place.end] };
        }
        let mut start = 0;
        for end in ends {
            buffer[start + word_of!(BlockHeader, committed)] = block::committed_word(end - start);
            each(Block { words: &buffer[start..end], path: &self.file.path, offset: chunks[0].0.frame_offset });
            start = end;
        }
    }
}
