//! Copying the slots of a running process. Each look at a file is a system call, so they are read all at once.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::{self, Acquire};

use steptrace_format::layout::RingHeader;
use steptrace_format::memory::Source;
use steptrace_format::reader;
use steptrace_format::slot::{self, Occupied};

use super::file::{Settled, WordFile};

/// The occupied ones of `count` slots at word `at`. It is `slot::copy` for all of them in three reads.
pub(crate) fn read_slots(file: &WordFile, at: usize, count: usize) -> Vec<Occupied> {
    let count = count.min(file.words().saturating_sub(at) / slot::WORDS);
    let read = || {
        let mut words = vec![0; count * slot::WORDS];
        file.copy_words(at, &mut words);
        // Partners: the stores and the fence in `slot::claim`. It keeps the three reads in order.
        file.fence(Acquire);
        words
    };
    let before = read();
    if reader::occupied_slots(&Settled(&before), 0, count).next().is_none() {
        return Vec::new();
    }
    let (copy, after) = (read(), read());
    let starts = (0..count).map(|index| index * slot::WORDS).filter(|&start| before[start] == after[start]);
    starts.filter_map(|start| slot::copy(&Settled(&copy), start)).collect()
}

/// [`reader::copy_ring`], with [`read_slots`] for the slots.
pub(crate) fn copy_ring(file: &WordFile, header: &RingHeader, since_ns: u64) -> Option<Vec<u64>> {
    reader::copy_ring(&Ring { file, header, slots: OnceCell::new() }, since_ns)
}

/// A ring whose slots are all read when the first is asked for, which is after its blocks.
struct Ring<'a> {
    file: &'a WordFile,
    header: &'a RingHeader,
    slots: OnceCell<Vec<u64>>,
}

impl Ring<'_> {
    /// If the word is in a slot: the slots, and its place among them.
    fn among_slots(&self, at: usize) -> Option<(Settled<'_>, usize)> {
        let read = || read_slots(self.file, RingHeader::WORDS, self.header.slots as usize);
        let slots = || self.slots.get_or_init(|| read().iter().flat_map(Occupied::to_slot).collect());
        (RingHeader::WORDS..self.header.block_at(0)).contains(&at).then(|| (Settled(slots()), at - RingHeader::WORDS))
    }
}

impl Source for Ring<'_> {
    fn load_word(&self, at: usize, order: Ordering) -> u64 {
        self.among_slots(at).map_or_else(|| self.file.load_word(at, order), |(slots, at)| slots.load_word(at, order))
    }

    fn copy_words(&self, at: usize, out: &mut [u64]) {
        match self.among_slots(at) {
            Some((slots, at)) => slots.copy_words(at, out),
            None => self.file.copy_words(at, out),
        }
    }

    fn fence(&self, order: Ordering) {
        self.file.fence(order);
    }
}
