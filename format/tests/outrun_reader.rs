//! A writer that moves on between the reads of a copy.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use steptrace_decode::{Run, Selection, Status};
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

/// Before each read, the writer takes a turn.
struct Outrun<F> {
    words: Rc<[Cell<u64>]>,
    writer: RefCell<Writer<Ring>>,
    turn: F,
}

impl<F: Fn(&mut Writer<Ring>)> Outrun<F> {
    fn new(blocks: u64, turn: F) -> Self {
        let header = RingHeader { recording: 7, block_words: 40, slots: 2, blocks, ..RingHeader::default() };
        let (words, thread): (Rc<[_]>, _) =
            (vec![Cell::new(0); header.block_at(blocks)].into(), ThreadState { serial: 1, ..Default::default() });
        Self { writer: Writer::new(Ring(Rc::clone(&words)), header, true, thread).into(), words, turn }
    }

    fn after_a_turn(&self) -> &[Cell<u64>] {
        (self.turn)(&mut self.writer.borrow_mut());
        &self.words
    }

    fn decode_a_copy(&self) -> Decoded {
        let process = ProcessHeader { copied: NOW, ..ProcessHeader::new(7, NOW, 0) }.words().to_vec();
        let image = Image { process, names: Vec::new(), rings: vec![reader::copy_ring(self, 0).unwrap()] };
        Decoded::select(&Run::from_images([image]).unwrap(), &Selection::default())
    }
}

fn points(writer: &mut Writer<Ring>, count: u64) {
    (0..count).for_each(|_| _ = writer.event(kind::POINT, 1, NOW.ticks, &[0; 7]).unwrap());
}

impl<F: Fn(&mut Writer<Ring>)> Source for Outrun<F> {
    fn load_word(&self, at: usize, order: Ordering) -> u64 {
        self.after_a_turn().load_word(at, order)
    }

    fn copy_words(&self, at: usize, out: &mut [u64]) {
        self.after_a_turn().copy_words(at, out);
    }

    fn fence(&self, _: Ordering) {}
}

#[test]
fn a_ring_that_cannot_be_caught_still_gives_its_count() {
    const LAP: u64 = 12;
    let taken = Cell::new(0);
    let ring = Outrun::new(2, |writer| {
        points(writer, LAP);
        taken.set(taken.get() + LAP);
    });
    ring.after_a_turn();
    let copy = ring.decode_a_copy();
    let (written, decoded, overwritten, _) = copy.counts();
    assert!((LAP..=taken.get()).contains(&written), "{written}");
    assert_eq!((decoded, overwritten, copy.report.damaged), (0, written, 0));
}

#[test]
fn spans_that_followed_each_other_are_not_open_together() {
    for reads_a_span in 2..20 {
        let (open, reads) = (Cell::new(None), Cell::new(0));
        let ring = Outrun::new(1000, |writer| {
            if reads.replace(reads.get() + 1) % reads_a_span == 0 {
                open.take().into_iter().for_each(|position| writer.end(position, NOW.ticks));
                open.set(writer.event(kind::BEGIN, 1, NOW.ticks, &[]));
                // The span outlives its block, and so goes to a slot.
                points(writer, 4);
            }
        });
        let events = ring.decode_a_copy().events;
        assert_eq!(events.iter().filter(|event| event.status == Some(Status::Open)).count(), 1, "{reads_a_span}");
    }
}
