//! A slot of the `tracing` layer's store, which one span leaves while another comes.

#[path = "../../../src/integrations/tracing/occupant.rs"]
mod protocol;

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use steptrace_format::memory::Word;

use crate::memory::LoomWord;
use crate::model::{race, reached, require};

#[derive(Default)]
struct Slot {
    occupant: LoomWord,
    /// The id of the span that wrote it.
    contents: LoomWord,
}

impl Slot {
    fn insert(&self, id: u64) -> bool {
        let is_claimed = protocol::claim(&self.occupant, id);
        if is_claimed {
            self.contents.store(id, Relaxed);
        }
        is_claimed
    }

    fn read(&self, id: u64) -> bool {
        let contents = self.contents.load(Relaxed);
        let is_held = protocol::held_throughout(&self.occupant, id);
        require(!is_held || contents == id, "a span is entered with its own fields");
        is_held
    }
}

pub fn reader() {
    let slot = Rc::new(Slot::default());
    slot.insert(1);
    let read = Rc::clone(&slot);
    let replace = || {
        protocol::free(&slot.occupant);
        require(slot.insert(2), "a freed slot can be claimed");
    };
    race(replace, move || reached(if read.read(1) { "read" } else { "moved" }));
}

pub fn owners() {
    let slot = Rc::new(Slot::default());
    let other = Rc::clone(&slot);
    let live = |slot: &Slot, id| {
        if !slot.insert(id) {
            return reached("taken");
        }
        require(slot.read(id), "a span keeps its slot");
        protocol::free(&slot.occupant);
        reached("claimed");
    };
    race(|| live(&slot, 1), move || live(&other, 2));
}
