//! Stops the protocol after every single store, and decodes what the files then hold.

mod journal;
mod program;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use steptrace_decode::{Run, Status};
use steptrace_format::layout::{BlockHeader, ProcessHeader, RingHeader};
use steptrace_format::reader::Image;
use steptrace_testkit::{Decoded, OwnedEvent};

use crate::journal::{Change, File, JOURNAL, UNIX_AT_BOOT_NS, anchor_at};
use crate::program::{Program, Promise, RECORDING, STARTED, Shape, Written};

/// The files after the first `stores` changes.
struct Stopped<'a> {
    stores: usize,
    /// The sequence numbers of each ring's blocks.
    blocks: Vec<Vec<u64>>,
    seen: &'a mut BTreeSet<&'static str>,
}

/// The blocks of a ring. All but the oldest, which may be being rewritten, must be there.
fn blocks_of(ring: &[u64]) -> Vec<u64> {
    let header = RingHeader::from_words(ring).filter(|header| header.magic != 0).unwrap_or_default();
    let sequence = |index| BlockHeader::from_words(&ring[header.block_at(index)..]).unwrap().sequence;
    let blocks: Vec<_> = (0..header.blocks).map(sequence).collect();
    let oldest = (header.newest + 2).saturating_sub(header.blocks).max(1);
    assert!((oldest..=header.newest).all(|sequence| blocks.contains(&sequence)), "{blocks:?} in {header:?}");
    blocks
}

impl Stopped<'_> {
    fn has_begun(&self, call: &Written) -> bool {
        call.during.start < self.stores
    }

    fn has_returned(&self, call: &Written) -> bool {
        call.during.end <= self.stores
    }

    fn survives(&self, call: &Written) -> bool {
        self.has_returned(call) && self.blocks[call.ring].contains(&call.block)
    }

    fn check_absent(&mut self, promise: &Promise) {
        if self.has_returned(&promise.begin) && !promise.is_dropped {
            let is_open = promise.is_span && !promise.end.as_ref().is_some_and(|end| self.has_begun(end));
            let has_end =
                promise.end.as_ref().is_some_and(|end| self.survives(end) && end.block != promise.begin.block);
            assert!(!is_open && !has_end && !self.survives(&promise.begin), "{promise:?} is missing");
            self.seen.insert("overwritten");
        }
    }

    fn check_present(&mut self, index: usize, promise: &Promise, event: &OwnedEvent) {
        let at = |call: &Written| UNIX_AT_BOOT_NS + call.ticks;
        assert!(self.has_begun(&promise.begin) && !promise.is_dropped, "{event:?} was never written");
        assert_eq!(event.options["id"], (!(index as u64)).to_string());
        assert_eq!((event.start_ns, event.step, event.thread), (at(&promise.begin), promise.step, promise.thread));
        let end = promise.end.as_ref().filter(|end| self.has_begun(end));
        let is_detached = promise.detached_at.is_some_and(|at| at < self.stores);
        let case = match (event.status, end) {
            (None, _) if !promise.is_span => "point",
            (Some(Status::Open), Some(end)) if !self.has_returned(end) => "open while ending",
            (Some(Status::Open), None) if !self.survives(&promise.begin) && is_detached => "detached, in a slot alone",
            (Some(Status::Open), None) if !self.survives(&promise.begin) => "open, in a slot alone",
            (Some(Status::Open), None) => "open",
            (Some(Status::Complete), Some(end)) if event.end_ns == at(end) => {
                if end.ring == promise.begin.ring {
                    "complete"
                } else {
                    "ended on another thread"
                }
            }
            (Some(Status::EndClipped), Some(end)) if is_detached && !self.survives(end) => "end overwritten",
            _ => panic!("{event:?} is not {promise:?} after {} stores", self.stores),
        };
        self.seen.insert(case);
    }

    fn check(&mut self, promises: &[Promise], decoded: &Decoded) {
        let events: BTreeMap<usize, _> =
            decoded.events.iter().map(|event| (event.name.parse().unwrap(), event)).collect();
        assert_eq!(events.len(), decoded.events.len(), "an event is repeated");
        for (index, promise) in promises.iter().enumerate() {
            match events.get(&index) {
                Some(event) => self.check_present(index, promise, event),
                None => self.check_absent(promise),
            }
        }
        // An event counts from the store that makes it visible, which is the last of its call.
        let returned = || promises.iter().filter(|promise| self.has_returned(&promise.begin));
        let (written, dropped) = (returned().count(), returned().filter(|promise| promise.is_dropped).count());
        let expected = (written as u64, events.len() as u64, (written - events.len() - dropped) as u64, dropped as u64);
        assert_eq!(decoded.counts(), expected, "after {} stores", self.stores);
        self.seen.extend((dropped > 0).then_some("dropped"));
    }
}

/// Returns the cases that were met.
fn stop_after(seeds: Range<u64>, shape: Shape, is_a_stop: impl Fn(Change) -> bool) -> Vec<&'static str> {
    let mut seen = BTreeSet::new();
    for seed in seeds {
        let promises = Program::run(seed, shape);
        let process = ProcessHeader::new(RECORDING, anchor_at(STARTED), 0).words().to_vec();
        let (mut image, journal) = (Image { process, ..Image::default() }, JOURNAL.take());
        println!("seed {seed}: {} states", journal.len());
        for (change, stores) in journal.into_iter().zip(1..) {
            change.apply(&mut image);
            if !is_a_stop(change) {
                continue;
            }
            let decoded = Decoded::whole(&Run::from_images([image.clone()]).unwrap());
            let blocks = image.rings.iter().map(|ring| blocks_of(ring)).collect();
            Stopped { stores, blocks, seen: &mut seen }.check(&promises, &decoded);
        }
    }
    seen.into_iter().collect()
}

fn stop_after_every_store(seeds: Range<u64>, most_blocks: [u64; 2], overwrite: bool) -> Vec<&'static str> {
    stop_after(seeds, Shape::tiny(most_blocks, overwrite), |_| true)
}

/// The decoder tries the recorder's real sizes when a header looks wrong, so these have cases of their own.
#[test]
fn rings_of_a_real_size_at_each_change_of_block() {
    for slots in [RingHeader::MAX_SLOTS, RingHeader::FEW_SLOTS] {
        let shape = Shape { actions: 9000, block_words: 512, slots, most_blocks: [16, 16], overwrite: true };
        let first_block = RingHeader { slots: slots as u64, ..RingHeader::default() }.block_at(0);
        let changes_block = |change| match change {
            Change::Store { file: File::Ring(0), at, .. } => {
                at < RingHeader::WORDS || at.checked_sub(first_block).is_some_and(|at| at % 512 == 0)
            }
            _ => false,
        };
        assert!(stop_after(12..13, shape, changes_block).contains(&"overwritten"));
    }
}

#[test]
fn rings_that_grow_and_wrap() {
    let expected = [
        "complete",
        "detached, in a slot alone",
        "end overwritten",
        "ended on another thread",
        "open",
        "open while ending",
        "open, in a slot alone",
        "overwritten",
        "point",
    ];
    assert_eq!(stop_after_every_store(0..4, [3, 3], true), expected);
}

#[test]
fn rings_of_two_blocks() {
    assert!(stop_after_every_store(4..6, [2, 2], true).contains(&"open, in a slot alone"));
}

#[test]
fn rings_that_stop_with_room_for_their_ends() {
    let seen = stop_after_every_store(6..8, [4, 12], false);
    assert!(seen.contains(&"dropped") && !seen.contains(&"overwritten"), "{seen:?}");
}

#[test]
fn rings_that_stop_and_end_their_spans_in_the_slots() {
    let seen = stop_after_every_store(8..12, [3, 3], false);
    assert!(seen.contains(&"dropped") && !seen.contains(&"overwritten"), "{seen:?}");
}
