//! Where a process's words come from: a folder, an image in memory, or an archive.

pub(crate) mod file;
pub(crate) mod folder;
mod image;
pub(crate) mod live_names;
pub(crate) mod live_slots;
pub(crate) mod outline;
pub(crate) mod relocated;
pub(crate) mod ring_index;
pub(crate) mod signs;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

pub(crate) use image::from_image;
use steptrace_format::layout::{Anchor, RingHeader};
use steptrace_format::slot::Occupied;

use self::outline::Outline;
use crate::description::Description;
use crate::error::DamageLog;

/// All that is read of a process before its blocks are.
pub(crate) struct Contents {
    pub(crate) description: Description,
    /// The `process` file up to its slots, which an archive keeps word for word.
    #[cfg_attr(not(feature = "archive"), expect(dead_code))]
    pub(crate) start: Vec<u64>,
    pub(crate) names: Vec<u64>,
    /// In order of their numbers.
    pub(crate) rings: Vec<RingIndex>,
    /// The slots of the process and of all its rings.
    pub(crate) slots: Vec<Occupied>,
    /// Enough anchors to map the process's ticks.
    pub(crate) anchors: Vec<Anchor>,
    pub(crate) store: Box<dyn Store>,
    pub(crate) damage: DamageLog,
}

/// The blocks that a ring still has.
pub(crate) struct RingIndex {
    pub(crate) header: RingHeader,
    /// In order of their sequence numbers.
    pub(crate) segments: Vec<Segment>,
    /// The position after the last record.
    pub(crate) end_position: u64,
    /// Whether missing blocks were lost to damage rather than overwritten.
    pub(crate) is_damaged: bool,
}

impl RingIndex {
    /// Whether the record at `position` is in one of the blocks.
    pub(crate) fn holds(&self, position: u64) -> bool {
        self.segment_of(position).is_some()
    }

    /// Whether nothing suggests that its latest blocks are missing.
    pub(crate) fn reaches_its_end(&self) -> bool {
        !self.is_damaged && self.segments.last().map_or(0, |last| *last.sequences.end()) >= self.header.newest
    }

    /// The index of the segment with the record at `position`.
    pub(crate) fn segment_of(&self, position: u64) -> Option<usize> {
        let sequence = position / self.header.block_words;
        let at = self.segments.partition_point(|segment| *segment.sequences.end() < sequence);
        let segment = self.segments.get(at)?;
        (position < segment.cut_at.unwrap_or(self.end_position) && segment.sequences.contains(&sequence)).then_some(at)
    }
}

/// A run of consecutive blocks that is read at once.
pub(crate) struct Segment {
    pub(crate) sequences: RangeInclusive<u64>,
    /// The monotonic time of its first anchor.
    pub(crate) first_ns: u64,
    /// The monotonic time of its last anchor.
    pub(crate) last_ns: u64,
    /// Its size when read, for progress.
    pub(crate) bytes: u64,
    /// Tells the store where it is.
    pub(crate) locator: usize,
    /// The position at which it stops, if the rest of its block was overwritten before it was archived.
    pub(crate) cut_at: Option<u64>,
    /// What is known of it without reading it, as an archive's index has it.
    pub(crate) outline: Option<Arc<Outline>>,
}

impl Segment {
    /// Whether no record lies between this segment and `next`.
    pub(crate) fn is_followed_by(&self, next: &Self) -> bool {
        self.cut_at.is_none() && self.sequences.end() + 1 == *next.sequences.start()
    }
}

/// The committed part of a block, and where it lies.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub(crate) words: &'a [u64],
    pub(crate) path: &'a Path,
    pub(crate) offset: u64,
}

/// Reads segments.
pub(crate) trait Store: Send + Sync {
    /// Gives `each` the segment's blocks, in order. Those that cannot be read are logged and left out.
    /// Afterwards, `buffer` starts with the words of all the others.
    fn read(&self, segment: &Segment, buffer: &mut Vec<u64>, damage: &mut DamageLog, each: &mut dyn FnMut(Block<'_>));
}
