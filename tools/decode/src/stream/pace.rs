//! Keeps the threads that share a process near each other in the recording's time.
//!
//! A span can begin in one thread's rings and end in another's. If one ran far ahead, the halves that
//! wait for the other would fill the memory.

use std::sync::{Condvar, Mutex};

use super::lock;

pub(super) struct Pace {
    /// The time that each part has come to.
    reached: Mutex<Vec<u64>>,
    moved: Condvar,
}

impl Pace {
    pub(super) fn new(parts: usize) -> Self {
        Self { reached: Mutex::new(vec![0; parts]), moved: Condvar::new() }
    }

    pub(super) fn runner(&self, part: usize) -> Runner<'_> {
        Runner { pace: self, part }
    }
}

/// One part's place. Nothing waits for it once it is dropped, also by a panic.
pub(super) struct Runner<'a> {
    pace: &'a Pace,
    part: usize,
}

impl Runner<'_> {
    /// Moves on to `ns`, and waits there while some part is behind and `is_crowded` holds.
    ///
    /// The last part never waits, and each part has or will get a thread, so this cannot deadlock.
    pub(super) fn reach(&self, ns: u64, is_crowded: impl Fn() -> bool) {
        let mut reached = lock(&self.pace.reached);
        reached[self.part] = ns;
        self.pace.moved.notify_all();
        drop(self.pace.moved.wait_while(reached, |all| all.iter().any(|&other| other < ns) && is_crowded()));
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        self.reach(u64::MAX, || false);
    }
}
