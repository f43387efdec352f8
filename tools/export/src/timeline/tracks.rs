//! The tracks of a timeline, and the numbers that viewers know them by.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use steptrace_decode::Run;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Track {
    /// Counts up from 1 in the whole trace.
    pub(crate) id: u32,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum TrackKind {
    Process,
    Thread,
    /// Slices that are no thread's stack, shown under this thread or process.
    Lane(Track),
    Counter(Track),
}

/// Linux gives out no higher pid.
const FIRST_MADE_UP: u32 = 1 << 22;

/// Keeps the real pids and thread ids, but for those that repeat: viewers would take their owners for one.
pub(super) struct Numbering {
    pids: Vec<u32>,
    taken: FxHashSet<u32>,
    main_threads: FxHashSet<u32>,
    made_up: u32,
    tracks: u32,
}

impl Numbering {
    pub(super) fn new(run: &Run) -> Self {
        let (taken, main_threads) = Default::default();
        let mut numbering = Self { pids: Vec::new(), taken, main_threads, made_up: FIRST_MADE_UP, tracks: 0 };
        numbering.pids = run.processes().iter().map(|process| numbering.claim(process.description().pid)).collect();
        numbering
    }

    fn claim(&mut self, wanted: u64) -> u32 {
        let mut number = i32::try_from(wanted).unwrap_or(0) as u32;
        while number == 0 || !self.taken.insert(number) {
            self.made_up += 1;
            number = self.made_up;
        }
        number
    }

    fn track(&mut self, pid: u32, tid: u32) -> Track {
        self.tracks += 1;
        Track { id: self.tracks, pid, tid }
    }

    pub(super) fn process(&mut self, index: usize) -> Track {
        self.track(self.pids[index], self.pids[index])
    }

    pub(super) fn thread(&mut self, process: Track, os_id: u32, is_main: bool) -> Track {
        let tid = if is_main && self.main_threads.insert(process.pid) { process.pid } else { self.claim(os_id.into()) };
        self.track(process.pid, tid)
    }

    pub(super) fn other(&mut self, parent: Track) -> Track {
        let tid = self.claim(0);
        self.track(parent.pid, tid)
    }
}

/// Tracks for slices that need not nest. Viewers drop slices that partly overlap, so each lane takes
/// only those that are clear of all that it has.
#[derive(Default)]
pub(super) struct Lanes {
    /// Each lane, with the start of its first slice and the time from which it is free.
    lanes: Vec<(Track, u64, u64)>,
    by_start: BTreeSet<(u64, usize)>,
    by_free: BTreeSet<(u64, usize)>,
}

impl Lanes {
    /// A lane that is free from `start_ns` until `free_ns`. `new` makes one, given how many there are.
    pub(super) fn take(&mut self, start_ns: u64, free_ns: u64, new: impl FnOnce(usize) -> Track) -> Track {
        let after = self.by_free.range(..=(start_ns, usize::MAX)).next_back();
        // A slice that comes later in the file must not end just as another starts: its end would close that one.
        let before = || self.by_start.range((free_ns, usize::MAX)..).next();
        let index = after.or_else(before).map_or(self.lanes.len(), |&(_, index)| index);
        if index == self.lanes.len() {
            self.lanes.push((new(index), u64::MAX, 0));
        }
        let (track, first_ns, from_ns) = &mut self.lanes[index];
        for (order, time, now) in [
            (&mut self.by_start, *first_ns, start_ns.min(*first_ns)),
            (&mut self.by_free, *from_ns, free_ns.max(*from_ns)),
        ] {
            if time != now {
                order.remove(&(time, index));
                order.insert((now, index));
            }
        }
        (*first_ns, *from_ns) = (start_ns.min(*first_ns), free_ns.max(*from_ns));
        *track
    }
}
