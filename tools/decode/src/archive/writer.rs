//! Making frames. They gather in buffers, since a round writes its chunks after what it read later.

use std::io;

use steptrace_format::layout::{Anchor, BlockHeader, RingHeader};
use steptrace_format::slot::Occupied;
use zstd::bulk::Compressor;

use super::columns::Encoder;
use super::frame::{BYTES_A_PLAIN_WORD, FrameHeader, kind};
use super::summary::{Extent, Summary};
use crate::numbers::put;
use crate::source::outline::Outliner;
use crate::source::ring_index::{LONG_BLOCK_NS, anchors_inside};

/// A chunk is closed once it has this many words. It is what one step costs to read, at least.
pub(super) const CHUNK_WORDS: usize = 1 << 17;
/// Higher levels search longer for matches, and the columns have few.
const LEVEL: i32 = 1;
/// Columns that are smaller than this together share one zstd frame, whose tables would outweigh them.
const SMALL_BYTES: usize = 2048;

/// Consecutive blocks of one ring.
#[derive(Default)]
pub(super) struct Blocks {
    words: Vec<u64>,
    ends: Vec<usize>,
}

impl Blocks {
    pub(super) fn clear(&mut self) {
        self.ends.clear();
    }

    pub(super) fn words(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Has `fill` write a block of at most `room` words and return its length.
    pub(super) fn add<E>(&mut self, room: usize, fill: impl FnOnce(&mut [u64]) -> Result<usize, E>) -> Result<(), E> {
        let start = self.words();
        if self.words.len() < start + room {
            self.words.resize(start + room, 0);
        }
        self.ends.push(start + fill(&mut self.words[start..start + room])?);
        Ok(())
    }

    fn iter(&self) -> impl Iterator<Item = &[u64]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.words[start..end])
    }
}

/// The words of a `PROCESS` or a `RING` frame.
pub(super) fn state_words<'a>(header: &[u64], slots: impl IntoIterator<Item = &'a Occupied>) -> Vec<u64> {
    let mut words = header.to_vec();
    for slot in slots {
        words.push(slot.ended_ns);
        words.extend(slot.saved.words());
    }
    words
}

pub(super) struct Framer {
    compressor: Compressor<'static>,
    encoder: Encoder,
    summary: Vec<u8>,
    payload: Vec<u8>,
    /// The key of the latest capture, and whether the frames are that one's.
    last_capture: u64,
    is_in_capture: bool,
}

fn compress(compressor: &mut Compressor<'_>, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
    let (position, mut end) = (out.len() as u64, io::Cursor::new(out));
    end.set_position(position);
    compressor.compress_to_buffer(bytes, &mut end).map(drop)
}

/// The anchors that a folder's index would take from these blocks.
fn anchors(blocks: &Blocks, from: usize) -> Vec<Anchor> {
    let anchor_of = |block: &[u64]| BlockHeader::from_words(block).unwrap_or_default().anchor;
    let (mut anchors, mut blocks) = (Vec::new(), blocks.iter().peekable());
    while let Some(block) = blocks.next() {
        let first = anchor_of(block);
        anchors.extend((from == 0).then_some(first));
        let next = blocks.peek().map(|next| anchor_of(next));
        if next.is_none_or(|next| next.monotonic_ns.wrapping_sub(first.monotonic_ns) > LONG_BLOCK_NS) {
            anchors.extend(anchors_inside(block, next).skip(anchors_inside(&block[..from], next).count()));
        }
    }
    anchors
}

impl Framer {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            compressor: Compressor::new(LEVEL)?,
            encoder: Encoder::new(),
            summary: Vec::new(),
            payload: Vec::new(),
            last_capture: 0,
            is_in_capture: false,
        })
    }

    fn seal(&mut self, out: &mut Vec<u8>, kind: u32, recording: u64, least_bytes: usize) {
        let (kind, recording) =
            if self.is_in_capture { (kind + kind::IN_CAPTURE, self.last_capture) } else { (kind, recording) };
        self.payload.resize(self.payload.len().max(least_bytes), 0);
        out.extend(bytemuck::bytes_of(&FrameHeader::new(kind, recording, &self.summary, &self.payload)));
        out.append(&mut self.summary);
        out.append(&mut self.payload);
    }

    /// A frame of plain words. `place` is where they go in the name table, or the ring's number.
    pub(super) fn words(
        &mut self,
        out: &mut Vec<u8>,
        kind: u32,
        recording: u64,
        place: u64,
        words: &[u64],
    ) -> io::Result<()> {
        compress(&mut self.compressor, bytemuck::cast_slice(words), &mut self.payload)?;
        [place, words.len() as u64, self.payload.len() as u64].into_iter().for_each(|n| put(&mut self.summary, n));
        self.seal(out, kind, recording, words.len() * BYTES_A_PLAIN_WORD);
        Ok(())
    }

    /// A chunk of `blocks`, without the first `from` words if there is one block.
    /// `may_grow` says that more of that block can follow in another chunk.
    pub(super) fn chunk(
        &mut self,
        out: &mut Vec<u8>,
        ring: &RingHeader,
        blocks: &Blocks,
        from: usize,
        may_grow: bool,
    ) -> io::Result<()> {
        let (Some(first), Some(last)) = (blocks.iter().next(), blocks.iter().last()) else { return Ok(()) };
        let mut outliner = (!may_grow).then(|| Outliner::new(ring));
        self.encoder.clear();
        for block in blocks.iter() {
            self.encoder.add(block, from);
            outliner.iter_mut().for_each(|outliner| outliner.add(block));
        }
        let (columns, least_bytes) = self.encoder.finish();
        if columns.iter().map(Vec::len).sum::<usize>() < SMALL_BYTES {
            compress(&mut self.compressor, &columns.concat(), &mut self.payload)?;
        } else {
            let mut filled = columns.iter().filter(|column| !column.is_empty());
            filled.try_for_each(|column| compress(&mut self.compressor, column, &mut self.payload))?;
        }
        let extent = Extent {
            ring: ring.number as u32,
            block_words: ring.block_words as u32,
            first_sequence: first[0],
            blocks: blocks.ends.len() as u32,
            from: from as u32,
            until: last.len() as u32,
            words: (blocks.words() - from) as u32,
            compressed_bytes: self.payload.len() as u32,
            column_bytes: columns.each_ref().map(|column| column.len() as u32),
        };
        let outline = outliner.map(|outliner| outliner.finish().into());
        let summary = Summary { extent, anchors: anchors(blocks, from), outline };
        summary.write(&mut self.summary);
        self.seal(out, kind::CHUNK, ring.recording, least_bytes.max(summary.least_bytes()));
        Ok(())
    }

    pub(super) fn start_capture(&mut self) {
        (self.last_capture, self.is_in_capture) = (self.last_capture + 1, true);
    }

    /// Without its process's id and its name, readers ignore the capture.
    pub(super) fn end_capture(&mut self, out: &mut Vec<u8>, whose: Option<(u64, &String)>) {
        self.is_in_capture = false;
        if let Some((process, name)) = whose {
            [process, name.len() as u64].into_iter().for_each(|number| put(&mut self.summary, number));
            self.summary.extend(name.as_bytes());
            self.seal(out, kind::CAPTURE, self.last_capture, 0);
        }
    }

    pub(super) fn end(&mut self, out: &mut Vec<u8>) {
        self.seal(out, kind::END, 0, 0);
    }
}
