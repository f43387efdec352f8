//! A queue of forks in memory that several processes share.
//!
//! Nobody waits for anybody, since any of them can be stopped or killed at any moment. A process that
//! is killed in the middle of a call loses at most the one entry that it had in hand.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::handoff;

/// With the default budget, the smallest forks take about half of this.
const CAPACITY: usize = 1 << 15;
/// Room for the processes that push at once after each has found the queue not full.
const SLACK: u64 = 1 << 10;
const EMPTY: u64 = 0;
/// In a place that was popped before its entry came, which has to go to another place then.
const PASSED: u64 = 1;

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
    places: [[AtomicU64; 3]; CAPACITY],
}

impl Queue {
    pub(super) fn len(&self) -> u64 {
        let head = self.head.load(Relaxed);
        self.tail.load(Relaxed).saturating_sub(head)
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() + SLACK >= CAPACITY as u64
    }

    /// The room that its forks take.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    fn place(&self, position: u64) -> &[AtomicU64; 3] {
        &self.places[position as usize % CAPACITY]
    }

    /// A queue that has no place left forgets the fork, whose recording then stays.
    pub(super) fn push(&self, entry: Entry) {
        while self.len() + SLACK / 2 < CAPACITY as u64 {
            let [id, bytes, forks_then] = self.place(self.tail.fetch_add(1, Relaxed));
            bytes.store(entry.bytes, Relaxed);
            forks_then.store(entry.forks_then, Relaxed);
            self.bytes.fetch_add(entry.bytes, Relaxed);
            if handoff::publish_if(id, EMPTY, entry.id) {
                return;
            }
            self.bytes.fetch_sub(entry.bytes, Relaxed);
            id.store(EMPTY, Relaxed);
        }
    }

    fn read(&self, position: u64) -> Option<Entry> {
        let [id, bytes, forks_then] = self.place(position);
        let id = Some(handoff::observe(id)).filter(|&id| id > PASSED)?;
        Some(Entry { id, bytes: bytes.load(Relaxed), forks_then: forks_then.load(Relaxed) })
    }

    /// Takes the oldest entry, if `is_wanted` says so.
    pub(super) fn pop_if(&self, is_wanted: impl Fn(&Entry) -> bool) -> Option<Entry> {
        loop {
            let head = self.head.load(Relaxed);
            let seen = self.read(head);
            if head >= self.tail.load(Relaxed) || seen.is_some_and(|entry| !is_wanted(&entry)) {
                return None;
            }
            let [id, ..] = self.place(head);
            if self.head.compare_exchange(head, head + 1, Relaxed, Relaxed).is_err()
                || handoff::publish_if(id, EMPTY, PASSED)
            {
                continue;
            }
            let Some(entry) = self.read(head) else { continue };
            id.store(EMPTY, Relaxed);
            let _ = self.bytes.fetch_update(Relaxed, Relaxed, |bytes| Some(bytes.saturating_sub(entry.bytes)));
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
