//! A `Writer` under a reader. Each event's site is its number, from 1.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use steptrace_format::block::{self, Unreadable};
use steptrace_format::layout::{Anchor, BlockHeader, RingHeader, ThreadState};
use steptrace_format::memory::{Source, cells};
use steptrace_format::reader;
use steptrace_format::record::{Head, Records, kind};
use steptrace_format::writer::{Host, Need, Writer};

use crate::memory::LoomWord;
use crate::model::{race, reached, require};

const RECORDING: u64 = 7;

#[derive(Clone)]
pub struct Ring {
    pub words: Rc<[LoomWord]>,
    header: RingHeader,
    most_blocks: u64,
}

impl Host for Ring {
    type Word = LoomWord;

    fn words(&self) -> &[LoomWord] {
        &self.words
    }

    fn grow(&mut self, _: u64, _: Need) -> u64 {
        self.most_blocks
    }

    fn anchor(&mut self) -> (Anchor, u32) {
        (Anchor { ticks: 0, monotonic_ns: 1, unix_ns: 0 }, 1000)
    }
}

impl Ring {
    /// A ring with one slot, whose blocks have `room` words for records.
    pub fn new(room: usize, blocks: u64, most_blocks: u64) -> Self {
        let block_words = (BlockHeader::WORDS + room) as u64;
        let header = RingHeader { recording: RECORDING, block_words, slots: 1, blocks, ..RingHeader::default() };
        Self { words: LoomWord::with_one_writer(header.block_at(most_blocks)).into(), header, most_blocks }
    }

    pub fn start(&self) -> Box<Writer<Self>> {
        Box::new(Writer::new(self.clone(), self.header, true, ThreadState::default()))
    }
}

/// Writes an event as the recorder does: on the hot path if that will take it.
fn event(writer: &mut Writer<Ring>, kind: u8, number: u32) {
    writer.try_event(kind, number, 0, |_| Some(0)).or_else(|| writer.event(kind, number, 0, &[])).unwrap();
}

pub fn point(writer: &mut Writer<Ring>, number: u32) {
    event(writer, kind::POINT, number);
}

/// The events of a block, which must be those that its header announces.
fn block_events(block: &[u64]) -> Vec<u32> {
    let header = BlockHeader::from_words(block).unwrap();
    require(header.check == header.checksum(RECORDING, 0), "a block's header is from one lap");
    let mut records = Records::new(&block[..block::committed_length(header.committed, block.len()).unwrap()]);
    let events: Vec<_> =
        records.by_ref().filter(|record| record.head.is_event()).map(|record| record.head.subject()).collect();
    require(records.malformed_at().is_none(), "committed records are written");
    let expected = (header.events_before as u32 + 1..).take(events.len());
    require(events.iter().copied().eq(expected), "a block's records are from its header's lap");
    events
}

/// The events of a copied ring, which must be a gapless run.
pub fn events(copy: &[u64]) -> Vec<u32> {
    let header = RingHeader::from_words(copy).unwrap();
    let blocks = copy[header.block_at(0)..].chunks(header.block_words as usize);
    let events: Vec<_> = blocks.rev().flat_map(block_events).collect();
    require(header.blocks > 0, "a copy has a block");
    require(events.windows(2).all(|pair| pair[0] + 1 == pair[1]), "a copy is a gapless run");
    events
}

/// A reader's view. Loom would feed a loop stale values for ever, so each new attempt yields.
struct View {
    words: Rc<[LoomWord]>,
    attempts: Cell<u32>,
}

impl Source for View {
    #[track_caller]
    fn load_word(&self, at: usize, order: Ordering) -> u64 {
        if at == 0 && self.attempts.replace(self.attempts.get() + 1) > 0 {
            loom::thread::yield_now();
        }
        self.words.load_word(at, order)
    }

    fn copy_words(&self, at: usize, out: &mut [u64]) {
        self.words.copy_words(at, out);
    }

    #[track_caller]
    fn fence(&self, order: Ordering) {
        self.words.fence(order);
    }
}

/// A ring is created and grows, but does not wrap.
pub fn starting() {
    let ring = Ring::new(1, 1, 2);
    let Ring { words, header: geometry, .. } = ring.clone();
    let writer = || {
        let mut writer = ring.start();
        (1..=2).for_each(|number| point(&mut writer, number));
    };
    race(writer, move || {
        let Some(header) = reader::read_header(&words[..]) else { return reached("no ring") };
        let is_whole = header.blocks > 0 && RingHeader { magic: 0, newest: 0, blocks: 1, ..header } == geometry;
        require(is_whole, "a ring's header is whole");
        if header.newest > 0 {
            let mut block = vec![0; header.block_words as usize];
            require(
                reader::copy_block(&words[..], &header, header.newest, &mut block).is_ok(),
                "the newest block is there",
            );
            block_events(&block);
        }
        reached(["no block", "first block", "grown"][header.newest as usize]);
    });
}

/// The first block is appended to and then rewritten.
pub fn block() {
    let ring = Ring::new(2, 2, 2);
    let mut writer = ring.start();
    point(&mut writer, 1);
    race(
        || (2..=6).for_each(|number| point(&mut writer, number)),
        move || {
            let mut block = vec![0; ring.header.block_words as usize];
            match block::copy(&ring.words[..], ring.header.block_at(0), &mut block) {
                Ok(_) => reached(if block_events(&block).contains(&1) { "old lap" } else { "new lap" }),
                Err(Unreadable::Empty) => reached("empty"),
                Err(Unreadable::Overwritten) => reached("overwritten"),
                Err(Unreadable::Malformed) => require(false, "a block that is being written is not taken for damage"),
            }
        },
    );
}

/// The writer laps the reader.
pub fn wrapping() {
    let ring = Ring::new(2, 2, 2);
    let mut writer = ring.start();
    point(&mut writer, 1);
    let view = View { words: ring.words, attempts: Cell::new(0) };
    race(
        || (2..=6).for_each(|number| point(&mut writer, number)),
        move || {
            let events = events(&reader::copy_ring(&view, 0).unwrap());
            reached(match (view.attempts.get(), events.first()) {
                (1, Some(1)) => "from the start",
                (1, _) => "wrapped",
                _ => "retried",
            });
        },
    );
}

/// A span stays open while its block is overwritten.
pub fn open_span() {
    let ring = Ring::new(1, 2, 2);
    let mut writer = ring.start();
    event(&mut writer, kind::BEGIN, 1);
    let view = View { words: ring.words, attempts: Cell::new(0) };
    race(
        || (2..=3).for_each(|number| point(&mut writer, number)),
        move || {
            let mut copy = reader::copy_ring(&view, 0).unwrap();
            let in_block = events(&copy).contains(&1);
            let slot = reader::occupied_slots(cells(&mut copy), RingHeader::WORDS, 1).next();
            let in_slot = slot.is_some_and(|slot| Head(slot.saved.origin().head).subject() == 1);
            require(in_block || in_slot, "an open span is in every copy");
            reached(if !in_slot {
                "in its block"
            } else if in_block {
                "in both"
            } else {
                "in its slot"
            });
        },
    );
}
