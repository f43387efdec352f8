//! Values and rings that pass from thread to thread.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::Cell;
use steptrace_format::layout::ThreadState;
use steptrace_format::memory::Word;
use steptrace_format::writer::{Need, Writer};
use steptrace_format::{handoff, reader};

use super::ring::{self, Ring};
use crate::memory::LoomWord;
use crate::model::{race, reached, require, spawn};

/// As a recording or a ring is published: built in plain memory, and then named in a word.
pub fn value() {
    let shared = Rc::new((LoomWord::default(), [Cell::new(0), Cell::new(0)]));
    let publisher = Rc::clone(&shared);
    let publisher = spawn(move || {
        let (word, values) = &*publisher;
        values[0].set(10);
        handoff::publish(word, 1);
        values[1].set(20);
        require(
            !handoff::publish_if(word, 0, 2) && handoff::publish_if(word, 1, 2),
            "only the current value is replaced",
        );
    });
    let observer = spawn(move || {
        let number = handoff::observe(&shared.0) as usize;
        require(number == 0 || shared.1[number - 1].get() == 10 * number, "a published value is whole");
        reached(["none", "published", "replaced"][number]);
    });
    [publisher, observer].into_iter().for_each(|thread| thread.join().unwrap());
}

struct Shared {
    owner: LoomWord,
    /// The writer's private state is plain memory.
    writer: Cell<Option<Box<Writer<Ring>>>>,
    events: std::cell::Cell<u32>,
}

impl Shared {
    fn write_and_release(&self, serial: u32) {
        let writer = self.writer.take();
        require(writer.is_some(), "a ring has one writer");
        let mut writer = writer.unwrap();
        writer.set_thread(ThreadState { serial, ..ThreadState::default() }, Need::Ordinary);
        self.events.set(self.events.get() + 1);
        ring::point(&mut writer, self.events.get());
        self.writer.set(Some(writer));
        handoff::release(&self.owner);
    }
}

/// A thread exits, and two new ones want its ring.
pub fn ring() {
    let memory = Ring::new(4, 3, 3);
    let shared =
        Rc::new(Shared { owner: LoomWord::default(), writer: Cell::new(Some(memory.start())), events: 0.into() });
    require(handoff::acquire(&shared.owner), "a free ring can be taken");
    let newcomers = [2, 3].map(|serial| {
        let shared = Rc::clone(&shared);
        spawn(move || {
            let is_adopted = handoff::acquire(&shared.owner);
            if is_adopted {
                shared.write_and_release(serial);
            }
            reached(if is_adopted { "adopted" } else { "taken" });
        })
    });
    shared.write_and_release(1);
    newcomers.into_iter().for_each(|thread| thread.join().unwrap());
    let copy = reader::copy_ring(&memory.words[..], 0).unwrap();
    require(ring::events(&copy).into_iter().eq(1..=shared.events.get()), "each owner appends to the last one's events");
}

/// Each of two threads changes something that the other must act on.
pub fn meeting() {
    let shared = Rc::new((LoomWord::many(2), std::cell::Cell::new(0)));
    let other = Rc::clone(&shared);
    let change = |(words, informed): &(Vec<LoomWord>, std::cell::Cell<u64>), own: usize| {
        words[own].store(1, Relaxed);
        handoff::meet::<LoomWord>();
        let seen = words[1 - own].load(Relaxed);
        informed.set(informed.get() + seen);
    };
    race(|| change(&shared, 0), move || change(&other, 1));
    require(shared.1.get() > 0, "one of two threads sees the other's change");
    reached(if shared.1.get() == 1 { "one" } else { "both" });
}
