//! A reader that is slower than a lap of the ring.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use steptrace_decode::Run;
use steptrace_format::layout::{Anchor, ProcessHeader, RingHeader, ThreadState};
use steptrace_format::memory::Source;
use steptrace_format::reader::{self, Image};
use steptrace_format::record::kind;
use steptrace_format::writer::{Host, Need, Writer};
use steptrace_testkit::Decoded;

const NOW: Anchor = Anchor { ticks: 1, monotonic_ns: 1, unix_ns: 1 };

struct Ring(Rc<[Cell<u64>]>);

impl Host for Ring {
    type Word = Cell<u64>;

    fn words(&self) -> &[Cell<u64>] {
        &self.0
    }

    fn grow(&mut self, blocks: u64, _: Need) -> u64 {
        blocks
    }

    fn anchor(&mut self) -> (Anchor, u32) {
        (NOW, 1000)
    }
}

/// Before each read, the writer goes round the ring.
struct Outrun {
    words: Rc<[Cell<u64>]>,
    writer: RefCell<Writer<Ring>>,
    written: Cell<u64>,
}

impl Outrun {
    fn after_a_lap(&self) -> &[Cell<u64>] {
        for _ in 0..self.words.len() / 8 {
            self.writer.borrow_mut().event(kind::POINT, 1, NOW.ticks, &[0; 7]).unwrap();
            self.written.set(self.written.get() + 1);
        }
        &self.words
    }
}

impl Source for Outrun {
    fn load_word(&self, at: usize, order: Ordering) -> u64 {
        self.after_a_lap().load_word(at, order)
    }

    fn copy_words(&self, at: usize, out: &mut [u64]) {
        self.after_a_lap().copy_words(at, out);
    }

    fn fence(&self, _: Ordering) {}
}

#[test]
fn a_ring_that_cannot_be_caught_still_gives_its_count() {
    let header = RingHeader { recording: 7, block_words: 40, blocks: 2, ..RingHeader::default() };
    let words: Rc<[_]> = vec![Cell::new(0); header.block_at(2)].into();
    let writer = Writer::new(Ring(Rc::clone(&words)), header, true, ThreadState { serial: 1, ..Default::default() });
    let ring = Outrun { words, writer: writer.into(), written: Cell::new(0) };
    ring.after_a_lap();
    let (before, copy) = (ring.written.get(), reader::copy_ring(&ring, 0).unwrap());
    let image = Image { process: ProcessHeader::new(7, NOW, 0).words().to_vec(), names: Vec::new(), rings: vec![copy] };
    let (written, decoded, overwritten, _) = Decoded::whole(&Run::from_images([image]).unwrap()).counts();
    assert!((before..=ring.written.get()).contains(&written), "{written} after {before}");
    assert_eq!((decoded, overwritten), (0, written));
}
