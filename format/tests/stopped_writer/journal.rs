//! Memory that keeps a journal of its stores, and the files that each prefix of it leaves.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};

use steptrace_format::layout::{Anchor, ProcessHeader, RingHeader};
use steptrace_format::memory::Word;
use steptrace_format::names::{Mirror, Table};
use steptrace_format::reader::Image;
use steptrace_format::slot;
use steptrace_format::writer::{Host, Need};

pub const DETACHED_SLOTS: usize = 3;
pub const NAMES_WORDS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub enum File {
    Process,
    Names,
    Ring(usize),
}

#[derive(Clone, Copy)]
pub enum Change {
    Store { file: File, at: usize, value: u64 },
    Extend { file: File, words: usize },
}

impl Change {
    pub fn apply(self, image: &mut Image) {
        let (Self::Store { file, .. } | Self::Extend { file, .. }) = self;
        let contents = match file {
            File::Process => &mut image.process,
            File::Names => &mut image.names,
            File::Ring(number) => {
                image.rings.resize(image.rings.len().max(number + 1), Vec::new());
                &mut image.rings[number]
            }
        };
        match self {
            // A store past the end of the file panics here, as it would raise SIGBUS.
            Self::Store { at, value, .. } => contents[at] = value,
            Self::Extend { words, .. } => contents.resize(words.max(contents.len()), 0),
        }
    }
}

thread_local! {
    pub static JOURNAL: RefCell<Vec<Change>> = const { RefCell::new(Vec::new()) };
}

pub fn journal_length() -> usize {
    JOURNAL.with_borrow(Vec::len)
}

fn extend(file: File, words: usize) {
    JOURNAL.with_borrow_mut(|journal| journal.push(Change::Extend { file, words }));
}

/// A word of a file, or by default of memory that dies with the process.
#[derive(Default)]
pub struct JournaledWord {
    value: Cell<u64>,
    place: Option<(File, usize)>,
}

fn words_of(file: File, range: Range<usize>) -> Vec<JournaledWord> {
    range.map(|at| JournaledWord { value: Cell::new(0), place: Some((file, at)) }).collect()
}

impl Word for JournaledWord {
    fn load(&self, _: Ordering) -> u64 {
        self.value.get()
    }

    fn store(&self, value: u64, _: Ordering) {
        if let Some((file, at)) = self.place.filter(|_| self.value.replace(value) != value) {
            JOURNAL.with_borrow_mut(|journal| journal.push(Change::Store { file, at, value }));
        }
        self.value.set(value);
    }

    fn fetch_add(&self, value: u64, _: Ordering) -> u64 {
        let old = self.value.get();
        self.store(old + value, Relaxed);
        old
    }

    fn compare_and_set(&self, current: u64, new: u64, _: Ordering) -> bool {
        let matches = self.value.get() == current;
        if matches {
            self.store(new, Relaxed);
        }
        matches
    }

    fn fence(_: Ordering) {}
}

pub fn detached_slots() -> Vec<JournaledWord> {
    let end = ProcessHeader::SLOTS_AT + DETACHED_SLOTS * slot::WORDS;
    extend(File::Process, end);
    words_of(File::Process, ProcessHeader::SLOTS_AT..end)
}

pub struct NamesFile(Vec<JournaledWord>);

impl NamesFile {
    pub fn new() -> Self {
        Self(words_of(File::Names, 0..NAMES_WORDS))
    }
}

/// A table, and the file that mirrors it.
pub struct Mirrored<'a>(pub Table<'a, JournaledWord>, pub &'a NamesFile);

impl Mirror for Mirrored<'_> {
    fn reserve(&self, place: Range<usize>) -> Option<()> {
        extend(File::Names, place.end);
        Some(())
    }

    fn keep(&self, place: Range<usize>) -> Option<()> {
        self.reserve(place.clone())?;
        self.0.copy_to(place, &self.1.0)
    }
}

/// A clock that ticks once a nanosecond.
pub fn anchor_at(ticks: u64) -> Anchor {
    Anchor { ticks, monotonic_ns: ticks, unix_ns: UNIX_AT_BOOT_NS + ticks }
}

pub const UNIX_AT_BOOT_NS: u64 = 1_700_000_000_000_000_000;
pub const ANCHOR_WINDOW: u32 = 100_000;

pub struct RingFile {
    words: Vec<JournaledWord>,
    header: RingHeader,
    /// For ordinary records, and for ends.
    most_blocks: [u64; 2],
    clock: Rc<Cell<u64>>,
}

impl RingFile {
    pub fn create(header: RingHeader, most_blocks: [u64; 2], clock: Rc<Cell<u64>>) -> Self {
        let file = File::Ring(header.number as usize);
        extend(file, header.block_at(header.blocks));
        Self { words: words_of(file, 0..header.block_at(most_blocks[1])), header, most_blocks, clock }
    }
}

impl Host for RingFile {
    type Word = JournaledWord;

    fn words(&self) -> &[JournaledWord] {
        &self.words
    }

    fn grow(&mut self, blocks: u64, need: Need) -> u64 {
        let blocks = blocks + u64::from(blocks < self.most_blocks[usize::from(need == Need::Closing)]);
        extend(File::Ring(self.header.number as usize), self.header.block_at(blocks));
        blocks
    }

    fn anchor(&mut self) -> (Anchor, u32) {
        (anchor_at(self.clock.get()), ANCHOR_WINDOW)
    }
}
