//! Archiving a process that the decoder has loaded: a snapshot, or the last of a drained process.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io::{self, Write};
use std::ops::Range;

use steptrace_format::layout::{BlockHeader, ProcessHeader, SpanRef};
use steptrace_format::slot::Occupied;

use super::captures::AddedCaptures;
use super::frame::{FileHeader, kind};
use super::writer::{Blocks, CHUNK_WORDS, Framer, state_words};
use crate::error::DamageLog;
use crate::source::live_names::place_of;
use crate::source::{Contents, RingIndex};
use crate::{Catalog, Damage, RunEntry};

/// The first word of a ring that is not in the archive yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cursor {
    pub(super) sequence: u64,
    pub(super) from: usize,
}

/// What went into an archive.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Copied {
    /// How many processes.
    pub processes: usize,
    /// How many captures.
    pub captures: usize,
    /// Whether a process recorded only some steps.
    pub is_sampled: bool,
    /// The archive's size.
    pub bytes: u64,
    /// In how many places the input was damaged.
    pub damaged: u64,
    /// The first hundred of them.
    pub damage: Vec<Damage>,
}

/// An archive that is being written.
pub(super) struct ArchiveWriter<W> {
    pub(super) out: W,
    pub(super) framer: Framer,
    pub(super) blocks: Blocks,
    /// Frames that wait for the next [`ArchiveWriter::flush`].
    pub(super) frames: Vec<u8>,
    pub(super) damage: DamageLog,
    /// The process and the name of each capture so far.
    pub(super) captures: HashSet<(u64, String)>,
    pub(super) is_sampled: bool,
    chunk_words: usize,
    bytes: u64,
}

impl<W: Write> ArchiveWriter<W> {
    pub(super) fn start(out: W, flags: u32) -> io::Result<Self> {
        let (frames, damage) = (bytemuck::bytes_of(&FileHeader::new(flags)).to_vec(), DamageLog::default());
        let (framer, blocks) = (Framer::new()?, Blocks::default());
        let mut output = Self {
            out,
            framer,
            blocks,
            frames,
            damage,
            captures: HashSet::new(),
            is_sampled: false,
            chunk_words: CHUNK_WORDS,
            bytes: 0,
        };
        output.flush()?;
        Ok(output)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.frames)?;
        self.bytes += self.frames.len() as u64;
        self.frames.clear();
        Ok(())
    }

    pub(super) fn words(&mut self, kind: u32, recording: u64, place: u64, words: &[u64]) -> io::Result<()> {
        self.framer.words(&mut self.frames, kind, recording, place, words)
    }

    pub(super) fn end(&mut self, processes: usize) -> io::Result<Copied> {
        self.framer.end(&mut self.frames);
        self.flush()?;
        Ok(Copied {
            processes,
            captures: self.captures.len(),
            is_sampled: self.is_sampled,
            bytes: self.bytes,
            damaged: self.damage.count,
            damage: self.damage.listed.clone(),
        })
    }

    /// Adds these parts of the name table, the process's state, and each ring from its cursor on.
    pub(super) fn add(
        &mut self,
        contents: &Contents,
        names: impl Iterator<Item = Range<usize>>,
        mut cursor: impl FnMut(&RingIndex) -> Cursor,
    ) -> io::Result<()> {
        let id = contents.description.id;
        self.damage.merge(&contents.damage);
        let last_entry = steptrace_format::names::entries(&contents.names).last();
        let end = last_entry.map_or(0, |entry| place_of(&entry).end.min(contents.names.len()));
        for part in names.filter(|part| part.start < end) {
            self.words(kind::NAMES, id, part.start as u64, &contents.names[part.start..part.end.min(end)])?;
        }
        let mut slots: HashMap<Option<u64>, Vec<&Occupied>> = HashMap::new();
        for slot in &contents.slots {
            let span = slot.saved.origin().span;
            let is_known = contents.rings.binary_search_by_key(&span.ring.into(), |ring| ring.header.number).is_ok();
            let is_on_ring = is_known && span.flags & SpanRef::DETACHED == 0;
            slots.entry(is_on_ring.then_some(span.ring.into())).or_default().push(slot);
        }
        for RingIndex { header, .. } in &contents.rings {
            let slots = slots.remove(&Some(header.number)).unwrap_or_default();
            self.words(kind::RING, id, header.number, &state_words(&header.words(), slots))?;
        }
        if ProcessHeader::from_words(&contents.start).is_some_and(|header| header.magic == ProcessHeader::MAGIC) {
            let slots = slots.remove(&None).unwrap_or_default();
            self.words(kind::PROCESS, id, 0, &state_words(&described(&contents.start), slots))?;
        }
        contents.rings.iter().try_for_each(|ring| self.add_ring(contents, ring, cursor(ring)))?;
        self.flush()
    }

    fn add_ring(&mut self, contents: &Contents, ring: &RingIndex, mut cursor: Cursor) -> io::Result<()> {
        let (mut buffer, mut damage, mut result) = (Vec::new(), DamageLog::default(), Ok(()));
        self.blocks.clear();
        let first_sequence = cursor.sequence;
        for segment in ring.segments.iter().filter(|segment| *segment.sequences.end() >= first_sequence) {
            if segment.cut_at.is_some() {
                self.close_chunk(ring, 0)?;
            }
            contents.store.read(segment, &mut buffer, &mut damage, &mut |block| {
                if result.is_ok() {
                    result = self.add_block(ring, block.words, &mut cursor);
                }
            });
            std::mem::replace(&mut result, Ok(()))?;
            if segment.cut_at.is_some() {
                self.framer.chunk(&mut self.frames, &ring.header, &self.blocks, 0, true)?;
                self.blocks.clear();
            }
        }
        self.damage.merge(&damage);
        self.close_chunk(ring, 0)
    }

    fn add_block(&mut self, ring: &RingIndex, block: &[u64], cursor: &mut Cursor) -> io::Result<()> {
        let Some(BlockHeader { sequence, .. }) = BlockHeader::from_words(block) else { return Ok(()) };
        let from = if sequence == cursor.sequence { cursor.from } else { 0 };
        if sequence < cursor.sequence || from > block.len() {
            return Ok(());
        }
        if sequence != cursor.sequence || self.blocks.words() >= self.chunk_words {
            self.close_chunk(ring, 0)?;
        }
        let Ok(()) = self.blocks.add(block.len(), |out| {
            out.copy_from_slice(block);
            Ok::<_, Infallible>(block.len())
        });
        *cursor = Cursor { sequence: sequence + 1, from: 0 };
        if from > 0 { self.close_chunk(ring, from) } else { Ok(()) }
    }

    fn close_chunk(&mut self, ring: &RingIndex, from: usize) -> io::Result<()> {
        self.framer.chunk(&mut self.frames, &ring.header, &self.blocks, from, false)?;
        self.blocks.clear();
        self.flush()
    }
}

/// The header and the description from the start of a `process` file.
pub(super) fn described(start: &[u64]) -> Vec<u64> {
    let mut header = ProcessHeader::from_words(start).unwrap_or_default();
    let room = start.get(ProcessHeader::WORDS..start.len().min(ProcessHeader::SLOTS_AT)).unwrap_or(&[]);
    header.description_words = header.description_words.min(room.len() as u64);
    [&header.words(), &room[..header.description_words as usize]].concat()
}

/// The last block that was opened at or before `since_ns` on the monotonic clock.
fn block_at(contents: &Contents, ring: &RingIndex, since_ns: u64) -> u64 {
    let mut found = 0;
    if let Some(segment) = ring.segments.iter().take_while(|segment| segment.first_ns <= since_ns).last() {
        contents.store.read(segment, &mut Vec::new(), &mut DamageLog::default(), &mut |block| {
            let header = BlockHeader::from_words(block.words).filter(|header| header.anchor.monotonic_ns <= since_ns);
            found = header.map_or(found, |header| header.sequence);
        });
    }
    found
}

/// How to make a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Keep only the blocks that cover this much time up to the end of each run, or up to now.
    pub last_ns: Option<u64>,
    /// A chunk is closed once it has this many words, or at the default, which is the most.
    pub chunk_words: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { last_ns: None, chunk_words: CHUNK_WORDS }
    }
}

/// Writes an archive of these runs, with all their captures.
///
/// # Errors
///
/// If `out` fails.
pub fn snapshot(catalog: &Catalog, runs: &[&RunEntry], options: Options, out: impl Write) -> io::Result<Copied> {
    let Options { last_ns, chunk_words } = options;
    let mut output =
        ArchiveWriter { chunk_words: chunk_words.min(CHUNK_WORDS), ..ArchiveWriter::start(out, FileHeader::FINISHED)? };
    output.damage.merge(&catalog.damage);
    for run in runs {
        let since_unix_ns = last_ns.map(|last_ns| run.last_seen_ns().saturating_sub(last_ns));
        for (description, contents) in run.processes().zip(run.contents()) {
            output.is_sampled |= description.sampling.is_some();
            // The latest anchor is the best guide, should the wall clock have been set.
            let latest = contents.anchors.iter().max_by_key(|anchor| anchor.monotonic_ns);
            let since_ns = since_unix_ns
                .zip(latest)
                .map(|(since_ns, anchor)| anchor.monotonic_ns.saturating_add(since_ns).saturating_sub(anchor.unix_ns));
            let sequence = |ring: &RingIndex| since_ns.map_or(0, |since_ns| block_at(&contents, ring, since_ns));
            output
                .add(&contents, std::iter::once(0..usize::MAX), |ring| Cursor { sequence: sequence(ring), from: 0 })?;
            drop(contents);
            output.add_captures(description, &mut AddedCaptures::default())?;
        }
    }
    output.end(runs.iter().map(|run| run.processes().len()).sum())
}
