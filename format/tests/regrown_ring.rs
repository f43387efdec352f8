//! A ring that wraps, and grows later, with its writer stopped after each store.

use std::cell::RefCell;
use std::sync::atomic::Ordering;

use steptrace_decode::{Run, Selection};
use steptrace_format::layout::{Anchor, ProcessHeader, RingHeader, ThreadState};
use steptrace_format::memory::{Word, cells};
use steptrace_format::reader::{self, Image};
use steptrace_format::record::kind;
use steptrace_format::writer::{Host, Need, Writer};
use steptrace_testkit::Decoded;

const NOW: Anchor = Anchor { ticks: 1, monotonic_ns: 1, unix_ns: 1 };
const EVENTS_A_BLOCK: u64 = 3;
const MOST_BLOCKS: u64 = 8;

thread_local! {
    /// The ring's words after each store.
    static STATES: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

/// The word at this index of the latest state.
struct Watched(usize);

impl Word for Watched {
    fn load(&self, _: Ordering) -> u64 {
        STATES.with_borrow(|states| states.last().unwrap()[self.0])
    }

    fn store(&self, value: u64, _: Ordering) {
        STATES.with_borrow_mut(|states| {
            let mut next = states.last().unwrap().clone();
            next[self.0] = value;
            states.push(next);
        });
    }

    fn fetch_add(&self, _: u64, _: Ordering) -> u64 {
        unreachable!("a ring without slots has only loads and stores")
    }

    fn compare_and_set(&self, _: u64, _: u64, _: Ordering) -> bool {
        unreachable!("a ring without slots has only loads and stores")
    }

    fn fence(_: Ordering) {}
}

/// Grants one request in three, by three blocks.
struct Fickle {
    words: Vec<Watched>,
    requests: u64,
}

impl Host for Fickle {
    type Word = Watched;

    fn words(&self) -> &[Watched] {
        &self.words
    }

    fn grow(&mut self, blocks: u64, _: Need) -> u64 {
        self.requests += 1;
        if self.requests.is_multiple_of(3) { MOST_BLOCKS.min(blocks + 3) } else { blocks }
    }

    fn anchor(&mut self) -> (Anchor, u32) {
        (NOW, 1000)
    }
}

/// The events that were written and those that are left, after checking that they have no gap.
fn count(ring: Vec<u64>) -> (u64, u64) {
    let image = Image { process: ProcessHeader::new(7, NOW, 0).words().to_vec(), names: Vec::new(), rings: vec![ring] };
    let report = Decoded::select(&Run::from_images([image]).unwrap(), &Selection::default()).report;
    assert!(report.damage.iter().all(|damage| damage.to_string().contains("names")), "{:?}", report.damage);
    assert!(report.processes[0].gaps.len() <= 1);
    (report.events.written, report.events.decoded)
}

#[test]
fn each_state_of_a_ring_that_grows_after_wrapping_decodes_whole_in_place_and_as_a_copy() {
    let header = RingHeader { recording: 7, block_words: 40, blocks: 2, ..RingHeader::default() };
    let words = header.block_at(MOST_BLOCKS);
    STATES.set(vec![vec![0; words]]);
    let host = Fickle { words: (0..words).map(Watched).collect(), requests: 0 };
    let mut writer = Writer::new(host, header, true, ThreadState { serial: 1, ..ThreadState::default() });
    let (started, events) = (STATES.with_borrow(Vec::len), 32 * EVENTS_A_BLOCK);
    (0..events).for_each(|_| _ = writer.event(kind::POINT, 1, NOW.ticks, &[0; 7]).unwrap());
    let mut last = (0, 0);
    for mut state in STATES.take().into_iter().skip(started) {
        let copy = reader::copy_ring(cells(&mut state), 0).unwrap();
        let now = count(state);
        assert_eq!(count(copy), now);
        assert!((last.0..=last.0 + 1).contains(&now.0) && now.1 + EVENTS_A_BLOCK >= last.1, "{last:?}, then {now:?}");
        last = now;
    }
    assert_eq!(last, (events, MOST_BLOCKS * EVENTS_A_BLOCK));
}
