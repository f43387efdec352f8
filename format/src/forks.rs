//! What is counted of forks that have no recording, or none any more.

use core::sync::atomic::Ordering::Relaxed;

use crate::layout::{BlockHeader, ForkLoss, ProcessHeader, RingHeader};
use crate::memory::{Source, Word};
use crate::record::{Records, kind};
use crate::{reader, word_of};

/// So many of a server's newest forks are never recycled.
pub const NEWEST_KEPT: u64 = 64;

impl ForkLoss {
    /// Adds these counts to those in the words of a `process` file. Other processes may do so at once.
    pub fn add_to<W: Word>(&self, process: &[W]) {
        let counters = process.get(word_of!(ProcessHeader, forks)..).unwrap_or(&[]).iter().zip(self.words());
        counters.filter(|(_, count)| *count != 0).for_each(|(counter, count)| _ = counter.fetch_add(count, Relaxed));
    }

    /// What recycling a fork with this header loses, apart from its rings.
    pub fn of_process(header: &ProcessHeader) -> Self {
        let Self { recycled, dropped, refused_events, .. } = header.forks;
        let dropped = dropped.saturating_add(refused_events).saturating_add(header.dropped);
        Self { recycled: recycled.saturating_add(1), dropped, refused_events: 0, ..header.forks }
    }

    /// Adds a ring whose process has ended. `None` if a span in it is open, or if it cannot be read.
    pub fn with_ring<S: Source + ?Sized>(self, ring: &S) -> Option<Self> {
        let Some(header) = reader::read_header(ring) else {
            // It was never used.
            return (ring.load_word(0, Relaxed) == 0).then_some(self);
        };
        let mut block = alloc::vec![0; header.block_words as usize];
        // The header can be one block behind.
        let mut newest = [header.newest.saturating_add(1), header.newest].into_iter();
        let used = newest.find_map(|sequence| reader::copy_block(ring, &header, sequence, &mut block).ok())?;
        let (mut events, mut open) = (BlockHeader::from_words(&block)?.events_before, 0);
        for record in Records::new(block.get(..used)?) {
            events = events.saturating_add(record.head.is_event().into());
            open += match record.head.kind() {
                kind::BEGIN => 1,
                // One that is detached is in a slot of the process while it is open.
                kind::END | kind::DETACH if record.head.subject() != 0 => -1,
                _ => 0,
            };
        }
        let mut slots = alloc::vec![0; header.block_at(0)];
        ring.copy_words(0, &mut slots);
        let slots = crate::memory::cells(&mut slots);
        let in_slot = reader::occupied_slots(slots, RingHeader::WORDS, header.slots as usize).next().is_some();
        (open == 0 && !in_slot).then(|| Self {
            overwritten: self.overwritten.saturating_add(events),
            dropped: self.dropped.saturating_add(header.dropped),
            ..self
        })
    }
}
