//! A queue of forks in memory that several processes share.
//!
//! Nobody waits for anybody, since any of them can be stopped or killed at any moment. A process that
//! is killed in the middle of a call loses at most the one entry that it had in hand, and its place.
//!
//! Each push takes a **position**, and positions share the **places** in turn. A place's first word is 0 while it is
//! free, [`handoff::OWNED`] while it is filled, and then the **tag** of its position. So one that has been stopped while
//! the queue went round cannot mistake another's entry for its own. Whoever clears a tag has that entry.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::handoff;
use steptrace_format::memory::store_all;

/// With the default budget, the smallest forks take about half of this.
const CAPACITY: usize = 1 << 15;
/// Room for the processes that push at once after each has found the queue not full.
const SLACK: u64 = 1 << 10;

/// A fork that has a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Entry {
    /// Its recording's id.
    pub(super) id: u64,
    /// The room that it takes, once it has ended.
    pub(super) bytes: u64,
    /// How many forks had begun when it was seen to have ended.
    pub(super) forks_then: u64,
}

/// All zeros are an empty queue.
#[repr(C)]
pub(super) struct Queue {
    head: AtomicU64,
    tail: AtomicU64,
    bytes: AtomicU64,
    places: [[AtomicU64; 4]; CAPACITY],
}

fn tag(position: u64) -> u64 {
    position + handoff::OWNED + 1
}

impl Queue {
    pub(super) fn len(&self) -> u64 {
        // The tail comes first, or to one that is stopped in between, the queue would seem full.
        let tail = handoff::observe(&self.tail);
        tail.saturating_sub(self.head.load(Relaxed))
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() + SLACK >= CAPACITY as u64
    }

    /// The room that its forks take.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    fn place(&self, position: u64) -> &[AtomicU64; 4] {
        &self.places[position as usize % CAPACITY]
    }

    /// A queue that has no place left forgets the fork, whose recording then stays.
    pub(super) fn push(&self, entry: Entry) {
        while self.len() + SLACK / 2 < CAPACITY as u64 {
            let position = self.tail.fetch_add(1, Relaxed);
            let [state, words @ ..] = self.place(position);
            if !handoff::acquire(state) {
                continue;
            }
            store_all(words, 0, &[entry.id, entry.bytes, entry.forks_then]);
            self.bytes.fetch_add(entry.bytes, Relaxed);
            handoff::publish(state, tag(position));
            // Either the one who pops this position sees the tag, or this sees that it has been passed.
            handoff::meet::<AtomicU64>();
            if self.head.load(Relaxed) <= position || self.take(position).is_none() {
                return;
            }
        }
    }

    fn read(&self, position: u64) -> Option<Entry> {
        let [state, words @ ..] = self.place(position);
        let is_there = handoff::observe(state) == tag(position);
        let [id, bytes, forks_then] = is_there.then(|| words.each_ref().map(|word| word.load(Relaxed)))?;
        Some(Entry { id, bytes, forks_then })
    }

    fn take(&self, position: u64) -> Option<Entry> {
        let entry = self.read(position).filter(|_| handoff::publish_if(&self.place(position)[0], tag(position), 0))?;
        self.bytes.fetch_sub(entry.bytes, Relaxed);
        Some(entry)
    }

    /// Takes the oldest entry, if `is_wanted` says so.
    pub(super) fn pop_if(&self, is_wanted: impl Fn(&Entry) -> bool) -> Option<Entry> {
        loop {
            let head = self.head.load(Relaxed);
            let seen = self.read(head);
            if head >= self.tail.load(Relaxed) || seen.is_some_and(|entry| !is_wanted(&entry)) {
                return None;
            }
            if self.head.compare_exchange(head, head + 1, Relaxed, Relaxed).is_err() {
                continue;
            }
            handoff::meet::<AtomicU64>();
            let Some(entry) = self.take(head) else { continue };
            if seen == Some(entry) || is_wanted(&entry) {
                return Some(entry);
            }
            self.push(entry);
        }
    }

    pub(super) fn pop(&self) -> Option<Entry> {
        self.pop_if(|_| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> Box<Queue> {
        // SAFETY: a queue is made of atomics, for which zeros are valid.
        unsafe { Box::new_zeroed().assume_init() }
    }

    fn entry(id: u64) -> Entry {
        Entry { id, bytes: id, forks_then: !id }
    }

    #[test]
    fn a_push_that_never_finished_holds_nobody_up() {
        let queue = empty();
        queue.tail.fetch_add(1, Relaxed);
        for id in 2..3 * CAPACITY as u64 {
            queue.push(entry(id));
            assert_eq!((queue.bytes(), queue.pop(), queue.pop()), (id, Some(entry(id)), None));
        }
    }

    #[test]
    fn a_pop_that_is_stopped_while_the_queue_goes_round_still_gets_its_entry() {
        let queue = empty();
        queue.push(entry(1));
        queue.head.fetch_add(1, Relaxed);
        for id in 2..3 * CAPACITY as u64 {
            queue.push(entry(id));
            assert_eq!(queue.pop(), Some(entry(id)));
        }
        assert_eq!((queue.take(0), queue.bytes()), (Some(entry(1)), 0));
    }

    #[test]
    fn threads_that_race_get_each_entry_once() {
        const EACH: u64 = 100_000;
        let queue = &*empty();
        let work = |thread: u64| {
            let turn = move |index| {
                queue.push(entry(2 + thread * EACH + index));
                queue.pop()
            };
            move || (0..EACH).filter_map(turn).collect::<Vec<_>>()
        };
        let mut popped: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..4).map(|thread| scope.spawn(work(thread))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        popped.extend(std::iter::from_fn(|| queue.pop()));
        popped.sort_by_key(|entry| entry.id);
        assert!(popped.into_iter().eq((2..2 + 4 * EACH).map(entry)));
        assert_eq!(queue.bytes(), 0);
    }
}
