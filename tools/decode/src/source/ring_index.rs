//! Finding the whole blocks of a ring that nothing writes any more, and naming its damage.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use steptrace_format::layout::{Anchor, BlockHeader, RingHeader};
use steptrace_format::memory::Source;
use steptrace_format::record::{Records, kind};
use steptrace_format::slot::Occupied;
use steptrace_format::{block, reader};

use super::{RingIndex, Segment};
use crate::clock;
use crate::error::DamageLog;

const SEGMENT_WORDS: usize = 1 << 15;
/// A block that lasted longer than this is searched for the anchors inside it.
pub(crate) const LONG_BLOCK_NS: u64 = 200_000_000;

/// A longer run of zeros ends the search: a file with holes can claim any length.
const MOST_EMPTY_BLOCKS: u64 = 1 << 15;

/// Where a whole block lies in its file.
#[derive(Clone, Copy)]
pub(super) struct BlockPlace {
    pub(super) at: usize,
    pub(super) used: usize,
    pub(super) sequence: u64,
    anchor: Anchor,
}

/// The blocks of a segment.
pub(super) struct Located {
    /// Which of the indexed files holds them.
    pub(super) file: usize,
    pub(super) blocks: Vec<BlockPlace>,
}

/// Gathers the indexes of one process's rings.
#[derive(Default)]
pub(super) struct Indexer {
    pub(super) rings: Vec<RingIndex>,
    pub(super) paths: Vec<PathBuf>,
    pub(super) located: Vec<Located>,
    pub(super) slots: Vec<Occupied>,
    pub(super) anchors: Vec<Anchor>,
    pub(super) damage: DamageLog,
}

/// `Ok(None)` is an empty block.
fn examine(source: &impl Source, ring: &RingHeader, index: u64) -> Result<Option<BlockPlace>, &'static str> {
    let (at, mut words) = (ring.block_at(index), [0; BlockHeader::WORDS]);
    source.copy_words(at, &mut words);
    let header: BlockHeader = words.into();
    if header.sequence == 0 {
        return Ok(None);
    }
    if header.check != header.checksum(ring.recording, ring.number)
        || header.sequence >= u64::MAX / reader::BLOCK_WORDS_LIMIT
    {
        return Err("a block's header fails its checksum");
    }
    let used = block::committed_length(header.committed, ring.block_words as usize)
        .ok_or("a block has an impossible length")?;
    Ok(Some(BlockPlace { at, used, sequence: header.sequence, anchor: header.anchor }))
}

/// The geometry, among those that this version writes, under which the most blocks are whole.
fn guess_geometry(
    source: &impl Source,
    words: usize,
    identity: RingHeader,
    stated: Option<RingHeader>,
) -> Option<RingHeader> {
    const SAMPLE_BLOCKS: u64 = 8;
    let is_whole = |ring: &RingHeader, index| matches!(examine(source, ring, index), Ok(Some(_)));
    let starts_whole = |ring: &RingHeader| {
        ring.block_at(ring.blocks) <= words
            && (0..ring.newest.saturating_sub(ring.skipped).min(ring.blocks).clamp(1, SAMPLE_BLOCKS))
                .all(|index| is_whole(ring, index))
    };
    if stated.as_ref().is_some_and(starts_whole) {
        return stated;
    }
    // All are judged on the same part of the file. Blocks of twice the true size are whole too, and
    // by reaching further they would outnumber true ones of which one is being rewritten.
    let largest =
        RingHeader { block_words: RingHeader::MAX_BLOCK_WORDS as u64, slots: RingHeader::MAX_SLOTS as u64, ..identity };
    let sample_end = largest.block_at(SAMPLE_BLOCKS).min(words);
    let score = |ring: &RingHeader| {
        let indexes = (0..).take_while(|&index| ring.block_at(index) < sample_end);
        let mut whole = indexes.filter(|&index| is_whole(ring, index)).peekable();
        let first = whole.peek().copied();
        (whole.count(), Reverse(first))
    };
    let sizes = (9..=RingHeader::MAX_BLOCK_WORDS.ilog2()).map(|bits| 1 << bits);
    let guesses = sizes.flat_map(|block_words| {
        [RingHeader::MAX_SLOTS, RingHeader::FEW_SLOTS].map(|slots| RingHeader {
            block_words,
            slots: slots as u64,
            ..stated.unwrap_or(identity)
        })
    });
    // Of equally good ones the last wins: the stated one, or else the largest blocks.
    guesses.filter(|guess| score(guess).0 > 0).chain(stated).max_by_key(score)
}

/// The anchors among a block's records. They have no checksum, so they must lie between those that do:
/// the block's own, and that of the next if there is one.
pub(crate) fn anchors_inside(block: &[u64], next: Option<Anchor>) -> impl Iterator<Item = Anchor> {
    let first_ns = BlockHeader::from_words(block).unwrap_or_default().anchor.monotonic_ns;
    let possible = first_ns..=next.map_or(u64::MAX, |next| next.monotonic_ns);
    Records::new(block)
        .filter(|record| record.head.kind() == kind::ANCHOR)
        .filter_map(|record| Anchor::from_words(record.body))
        .filter(move |anchor| possible.contains(&anchor.monotonic_ns))
}

impl Indexer {
    /// Indexes the ring with this `number` of the recording with this id, in a file of `words` words.
    pub(super) fn add(&mut self, source: &impl Source, words: usize, path: PathBuf, recording: u64, number: u64) {
        let (identity, damage_before) = (RingHeader { recording, number, ..RingHeader::default() }, self.damage.count);
        let stated = reader::read_header(source);
        let found =
            guess_geometry(source, words, identity, stated.map(|stated| RingHeader { recording, number, ..stated }));
        // A writer that was killed before it wrote the magic leaves a ring that is merely empty.
        if found != stated || (stated.is_none() && source.load_word(0, std::sync::atomic::Ordering::Relaxed) != 0) {
            self.damage.add(&path, 0, "the ring's header is not this ring's");
        }
        if let Some(header) = found {
            let places = self.find_blocks(source, words, &path, &header);
            self.check_continuity(&places, &path, &header, damage_before);
            let slots =
                (words.saturating_sub(RingHeader::WORDS) / steptrace_format::slot::WORDS).min(header.slots as usize);
            self.slots.extend(reader::occupied_slots(source, RingHeader::WORDS, slots));
            let end_position = places.last().map_or(0, |last| last.sequence * header.block_words + last.used as u64);
            let segments = self.segments(source, &places);
            self.rings.push(RingIndex {
                header,
                segments,
                end_position,
                is_damaged: self.damage.count > damage_before,
            });
        }
        self.paths.push(path);
    }

    fn find_blocks(&mut self, source: &impl Source, words: usize, path: &Path, header: &RingHeader) -> Vec<BlockPlace> {
        if words < header.block_at(header.blocks) {
            let expected = header.block_at(header.blocks) as u64 * 8;
            self.damage.add(
                path,
                words as u64 * 8,
                format_args!("the file ends here, and should have {expected} bytes"),
            );
        }
        let (mut places, mut empty) = (Vec::new(), 0);
        for index in (0..).take_while(|&index| header.block_at(index) + BlockHeader::WORDS <= words) {
            let found = examine(source, header, index);
            empty = if matches!(found, Ok(None)) { empty + 1 } else { 0 };
            if empty > MOST_EMPTY_BLOCKS {
                break;
            }
            match found {
                Ok(place) => {
                    places.extend(place.map(|place| BlockPlace { used: place.used.min(words - place.at), ..place }))
                }
                Err(problem) => self.damage.add(path, header.block_at(index) as u64 * 8, problem),
            }
        }
        places.sort_by_key(|place| place.sequence);
        places.dedup_by_key(|place| place.sequence);
        places
    }

    /// The blocks must be consecutive and fill the ring, but for one that was being rewritten.
    fn check_continuity(&mut self, places: &[BlockPlace], path: &Path, header: &RingHeader, damage_before: u64) {
        if self.damage.count > damage_before {
            return;
        }
        let newest = places.last().map_or(0, |last| last.sequence).max(header.newest);
        let oldest = header.oldest(newest.saturating_add(1));
        let mut expected = places.first().map_or(oldest, |first| first.sequence.min(oldest));
        for sequence in places.iter().map(|place| place.sequence).chain([newest.saturating_add(1)]) {
            if sequence > expected {
                let offset = header.block_at(header.index_of(expected)) as u64 * 8;
                self.damage.add(path, offset, format_args!("blocks {expected} to {} are missing", sequence - 1));
            }
            expected = sequence.saturating_add(1);
        }
    }

    fn segments(&mut self, source: &impl Source, places: &[BlockPlace]) -> Vec<Segment> {
        let (mut segments, mut buffer): (Vec<Segment>, _) = (Vec::new(), Vec::new());
        let mut anchors = Vec::new();
        for (index, place) in places.iter().enumerate() {
            anchors.push(place.anchor);
            let next = places.get(index + 1).filter(|next| next.sequence == place.sequence + 1);
            if next.is_none_or(|next| next.anchor.monotonic_ns.wrapping_sub(place.anchor.monotonic_ns) > LONG_BLOCK_NS)
            {
                buffer.resize(place.used, 0);
                source.copy_words(place.at, &mut buffer);
                anchors.extend(anchors_inside(&buffer, next.map(|next| next.anchor)));
            }
            let (first_ns, bytes) = (place.anchor.monotonic_ns, place.used as u64 * 8);
            let last_ns = anchors.last().map_or(first_ns, |anchor| anchor.monotonic_ns);
            match (segments.last_mut(), self.located.last_mut()) {
                (Some(open), Some(located))
                    if *open.sequences.end() + 1 == place.sequence && open.bytes < SEGMENT_WORDS as u64 * 8 =>
                {
                    (open.sequences, open.last_ns) = (*open.sequences.start()..=place.sequence, last_ns);
                    open.bytes += bytes;
                    located.blocks.push(*place);
                }
                _ => {
                    let (sequences, locator) = (place.sequence..=place.sequence, self.located.len());
                    segments.push(Segment {
                        sequences,
                        first_ns,
                        last_ns,
                        bytes,
                        locator,
                        cut_at: None,
                        outline: None,
                    });
                    self.located.push(Located { file: self.paths.len(), blocks: vec![*place] });
                }
            }
        }
        clock::thin(&mut anchors);
        self.anchors.append(&mut anchors);
        segments
    }
}
