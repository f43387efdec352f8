//! Archiving recordings while they are made offline, so that they never need a folder.

use std::convert::Infallible;
use std::io::{self, Write};

use steptrace_format::layout::{ProcessHeader, RingHeader};
use steptrace_format::{reader, slot};

use super::copy::{ArchiveWriter, Copied, described};
use super::frame::{FileHeader, kind};
use super::writer::{CHUNK_WORDS, state_words};
use crate::source::file::Settled;

/// Writes an archive from the parts of recordings, which `steptrace-write` can stream.
pub struct Builder<W> {
    output: ArchiveWriter<W>,
    /// The ring whose blocks wait for their chunk.
    ring: RingHeader,
    processes: usize,
}

/// The frame of a file that has `header` and then, from `slots_at` on, only slots.
fn state(header: &[u64], file: &[u64], slots_at: usize) -> Vec<u64> {
    let count = file.len().saturating_sub(slots_at) / slot::WORDS;
    state_words(header, &reader::occupied_slots(&Settled(file), slots_at, count).collect::<Vec<_>>())
}

impl<W: Write> Builder<W> {
    /// Starts the archive. Here and in all methods, the only errors are those of `out`.
    pub fn new(out: W) -> io::Result<Self> {
        Ok(Self { output: ArchiveWriter::start(out, FileHeader::FINISHED)?, ring: RingHeader::default(), processes: 0 })
    }

    fn close_chunk(&mut self) -> io::Result<()> {
        let ArchiveWriter { framer, frames, blocks, .. } = &mut self.output;
        framer.chunk(frames, &self.ring, blocks, 0, false)?;
        blocks.clear();
        self.output.flush()
    }

    /// Adds the committed words of a ring's next block.
    pub fn block(&mut self, ring: &RingHeader, words: &[u64]) -> io::Result<()> {
        let is_same_ring = (ring.recording, ring.number) == (self.ring.recording, self.ring.number);
        if !is_same_ring || self.output.blocks.words() >= CHUNK_WORDS {
            self.close_chunk()?;
            self.ring = *ring;
        }
        let Ok(()) = self.output.blocks.add(words.len(), |out| {
            out.copy_from_slice(words);
            Ok::<_, Infallible>(words.len())
        });
        Ok(())
    }

    /// Adds a ring's header and slots.
    pub fn ring(&mut self, words: &[u64]) -> io::Result<()> {
        let header = RingHeader::from_words(words).unwrap_or_default();
        self.output.words(
            kind::RING,
            header.recording,
            header.number,
            &state(&header.words(), words, RingHeader::WORDS),
        )
    }

    /// Adds a recording's `process` and `names` files.
    pub fn process(&mut self, process: &[u64], names: &[u64]) -> io::Result<()> {
        let id = ProcessHeader::from_words(process).unwrap_or_default().id;
        self.processes += 1;
        self.output.words(kind::NAMES, id, 0, &names[..names.len().min(steptrace_format::names::MAX_WORDS)])?;
        self.output.words(kind::PROCESS, id, 0, &state(&described(process), process, ProcessHeader::SLOTS_AT))
    }

    /// Ends the archive.
    pub fn finish(&mut self) -> io::Result<Copied> {
        self.close_chunk()?;
        self.output.end(self.processes)
    }
}
