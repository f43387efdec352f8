//! Two threads change what the gate is derived from.

#[path = "../../../src/runtime/gate/refresh.rs"]
mod refresh;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use steptrace_format::memory::Word;

use crate::memory::LoomWord;
use crate::model::{race, reached, require};

#[derive(Default)]
struct Shared {
    gate: [LoomWord; 2],
    /// Each thread's wish, which is one bit of every gate word.
    wishes: [LoomWord; 2],
}

impl Shared {
    fn is_open_for(&self, bits: u64) -> bool {
        self.gate.iter().all(|word| word.load(Relaxed) & !refresh::TAG & bits == bits)
    }

    fn change(&self, thread: usize) {
        self.wishes[thread].store(1 << thread, Relaxed);
        let derivations = Cell::new(0);
        refresh::refresh(&self.gate, || {
            derivations.set(derivations.get() + 1);
            [self.wishes[0].load(Relaxed) | self.wishes[1].load(Relaxed); 2]
        });
        require(self.is_open_for(1 << thread), "a thread's next event finds its own change");
        reached(if derivations.get() == 1 { "at once" } else { "again" });
    }
}

pub fn two_changes() {
    let shared = Rc::new(Shared::default());
    let other = Rc::clone(&shared);
    race(|| shared.change(0), move || other.change(1));
    require(shared.is_open_for(0b11), "the gate ends up with both changes");
}
