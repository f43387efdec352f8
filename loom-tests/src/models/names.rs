//! The name table and its mirror.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use steptrace_format::handoff;
use steptrace_format::memory::Word;
use steptrace_format::names::{self, Entry, Mirror, TEXT, Table};

use crate::memory::LoomWord;
use crate::model::{race, reached, require};

const WORDS: usize = 6;

#[derive(Default)]
struct Shared {
    entries: [LoomWord; WORDS],
    index: [LoomWord; 2],
    allotted: LoomWord,
    mirrored: LoomWord,
    file: [LoomWord; WORDS],
    /// Stands for the recorder's pointer to the file.
    has_file: LoomWord,
    reservations: Cell<u32>,
}

impl Mirror for Shared {
    fn reserve(&self, _: Range<usize>) -> Option<()> {
        self.reservations.set(self.reservations.get() + 1);
        (handoff::observe(&self.has_file) != 0).then_some(())
    }

    fn keep(&self, place: Range<usize>) -> Option<()> {
        self.reserve(place.clone())?;
        self.table().copy_to(place, &self.file)
    }
}

impl Shared {
    fn table(&self) -> Table<'_, LoomWord> {
        Table { entries: &self.entries, index: &self.index, allotted: &self.allotted, mirrored: &self.mirrored }
    }

    fn start_mirror(&self) {
        handoff::publish(&self.has_file, 1);
        require(self.table().start_mirror(0, self).is_some(), "the mirror starts");
    }

    fn insert(&self, name: &[u8]) {
        let id = self.table().insert(names::header(TEXT, name), name, WORDS, self);
        require(id.is_some(), "a name is added while there is room");
    }

    fn find(&self, name: &[u8]) -> Option<u32> {
        let id = self.table().find(names::header(TEXT, name), name)?;
        let file = self.file.each_ref().map(|word| word.load(Relaxed));
        require(Entry::read(&file, id).is_some_and(|entry| entry.bytes == name), "a name in use is in the file");
        Some(id)
    }
}

pub fn publication() {
    let shared = Rc::new(Shared::default());
    shared.start_mirror();
    let finder = Rc::clone(&shared);
    race(|| shared.insert(b"dense"), move || reached(finder.find(b"dense").map_or("missing", |_| "found")));
}

/// Recording starts while another thread adds a name.
pub fn mirror() {
    let shared = Rc::new(Shared::default());
    let starter = Rc::clone(&shared);
    race(|| shared.insert(b"dense"), move || starter.start_mirror());
    require(shared.find(b"dense").is_some(), "a name that was added is found");
    reached(if shared.reservations.get() == 1 { "copied" } else { "written" });
}

pub fn two_writers() {
    let shared = Rc::new(Shared::default());
    shared.start_mirror();
    let other = Rc::clone(&shared);
    race(|| shared.insert(b"dense"), move || other.insert(b"relu"));
    let (first, second) = (shared.find(b"dense"), shared.find(b"relu"));
    require(first.is_some() && second.is_some() && first != second, "each name has its own id");
    reached(if first < second { "first is lower" } else { "second is lower" });
}
