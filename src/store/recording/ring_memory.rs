//! The space of one ring, and how it grows.
//!
//! A ring starts as a seed of three pages (see [`steptrace_format::writer`]), so an idle thread or a
//! short fork costs little. It then sprouts, grows to its **window**, which the budget keeps room
//! for, and goes on to its cap while there is plenty. If it is refused, it wraps, and asks again later.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use steptrace_format::layout::{Anchor, RingHeader};
use steptrace_format::memory::store_all;
use steptrace_format::shortage::Shortage;
use steptrace_format::word_of;
use steptrace_format::writer::{Host, Need};

use super::Recording;
use super::space::Share;
use crate::os::{self, Mapping, Undisturbed, clock};
use crate::store::settings::WhenFull;

/// The most that a ring grows at once, which bounds the pause of the event that grows it.
const GROWTH_WORDS: u64 = (256 << 10) / 8;
/// Blocks to fill after the system has refused, before it is asked again.
const RETRY_AFTER_BLOCKS: u64 = 32;

/// The layout of a new ring.
pub(super) struct Seed {
    /// The pages of the header and of the start of each block.
    pages: [Range<usize>; 3],
    /// The hole after each.
    holes: [Range<usize>; 3],
}

impl Seed {
    /// A ring that wraps needs one block that keeps its count while another is rewritten.
    pub(super) const BLOCKS: u64 = 2;

    pub(super) fn of(geometry: &RingHeader) -> Self {
        let (page, words) = (os::page_bytes() / 8, geometry.block_at(Self::BLOCKS));
        let starts = [0, geometry.block_at(0), geometry.block_at(1)].map(|at| at / page * page);
        let ends = [starts[1], starts[2], words];
        let pages = std::array::from_fn(|index| starts[index]..(starts[index] + page).min(ends[index]));
        Self { holes: std::array::from_fn(|index| pages[index].end..ends[index]), pages }
    }

    pub(super) fn words(&self) -> usize {
        self.holes[2].end
    }

    pub(super) fn reserved_words(&self) -> usize {
        self.pages.iter().map(Range::len).sum()
    }

    /// Reserves a seed's pages in a new mapping.
    pub(super) fn plant(&self, mapping: &mut Mapping) -> io::Result<()> {
        mapping.reserve_pieces(&self.pages, self.words(), self.words())
    }
}

/// A ring's mapping, and the limits on its growth.
pub(crate) struct RingMemory {
    mapping: Mapping,
    geometry: RingHeader,
    most_blocks: u64,
    is_seed: bool,
    /// Blocks to fill before the next attempt to get space.
    retry_in: u64,
    recording: &'static Recording,
}

impl RingMemory {
    pub(super) fn new(seed: Mapping, geometry: RingHeader, recording: &'static Recording) -> Self {
        Self { mapping: seed, geometry, most_blocks: recording.most_blocks(), is_seed: true, retry_in: 0, recording }
    }

    #[inline(always)]
    pub(crate) fn recording(&self) -> &'static Recording {
        self.recording
    }

    /// Whether to ask for space, now that this many more blocks have been filled.
    fn may_ask(&mut self, filled: u64) -> bool {
        self.retry_in = self.retry_in.saturating_sub(filled);
        self.retry_in == 0
    }

    /// Notes why the ring did not get the space that it asked for.
    fn note(&mut self, shortage: Shortage) {
        store_all(self.words(), word_of!(RingHeader, shortage), &[shortage.bit()]);
        if !matches!(shortage, Shortage::Buffer | Shortage::Budget) {
            self.retry_in = RETRY_AFTER_BLOCKS;
        }
    }

    /// How many blocks to add, and from which share of the budget.
    fn plan_growth(&self, blocks: u64, need: Need) -> Result<(u64, Share), Shortage> {
        let (space, block_words) = (&self.recording.space, self.geometry.block_words);
        let cap = match (self.recording.settings.when_full, need) {
            (WhenFull::Overwrite, _) => self.most_blocks,
            // The last block is kept for the ends of the spans that are open when the ring stops.
            (WhenFull::Stop, Need::Ordinary) => self.most_blocks - 1,
            (WhenFull::Stop, Need::Closing) => return Ok((1, Share::NewRing)),
        };
        let (share, goal) = match space.window_words() / block_words {
            window if blocks < window => (Share::Window, window.min(cap)),
            _ => (Share::Growth, cap),
        };
        let room = GROWTH_WORDS.min(space.available(share) as u64) / block_words;
        match (blocks * 2).min(goal).saturating_sub(blocks) {
            0 => Err(Shortage::Buffer),
            _ if room == 0 => Err(Shortage::Budget),
            wanted => Ok((wanted.min(room), share)),
        }
    }
}

impl Host for RingMemory {
    type Word = AtomicU64;

    #[inline(always)]
    fn words(&self) -> &[AtomicU64] {
        self.mapping.words()
    }

    fn select_block(&mut self, block: Range<usize>) {
        self.mapping.select(block);
        self.mapping.prefetch_selected();
    }

    #[inline(always)]
    fn block(&self, _: Range<usize>) -> &[AtomicU64] {
        self.mapping.selected()
    }

    fn is_seed(&self) -> bool {
        self.is_seed
    }

    fn sprout(&mut self, need: Need) {
        if !self.may_ask(1) {
            return;
        }
        let (_host, seed, recording) = (Undisturbed::new(), Seed::of(&self.geometry), self.recording);
        let is_urgent = recording.settings.when_full == WhenFull::Stop && need == Need::Closing;
        let share = if is_urgent { Share::NewRing } else { Share::Window };
        let fill_holes = || self.mapping.reserve_pieces(&seed.holes, seed.words(), seed.words());
        match recording.space.spend(seed.words() - seed.reserved_words(), share, fill_holes) {
            Ok(()) => self.is_seed = false,
            Err(shortage) => self.note(shortage),
        }
    }

    fn grow(&mut self, blocks: u64, need: Need) -> u64 {
        if !self.may_ask(blocks) {
            return blocks;
        }
        let (_host, geometry) = (Undisturbed::new(), self.geometry);
        let grown = self.plan_growth(blocks, need).and_then(|(added, share)| {
            let (words, most_words) = (geometry.block_at(blocks + added), geometry.block_at(self.most_blocks));
            let grow = || self.mapping.grow(words, most_words).map(|()| blocks + added);
            self.recording.space.spend((added * geometry.block_words) as usize, share, grow)
        });
        grown.inspect_err(|&shortage| self.note(shortage)).unwrap_or(blocks)
    }

    fn anchor(&mut self) -> (Anchor, u32) {
        self.recording.report_severing();
        let anchor = clock::anchor();
        (anchor, clock::window(&anchor, &self.recording.started))
    }
}
