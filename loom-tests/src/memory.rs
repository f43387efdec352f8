//! The protocol's memory on loom's atomics, with one ordering weakened on request.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

use loom::sync::atomic::{AtomicU64, fence};
use steptrace_format::memory::Word;

/// Loom forgets a word's older stores, and with them the executions that read those.
const REMEMBERED_STORES: usize = 7;

/// Takes `Acquire`, `Release` or the total order of `SeqCst` out of the orderings on one line.
#[derive(Clone, Copy, Debug)]
pub struct Weakening {
    /// From the root of the workspace.
    pub file: &'static Path,
    pub line: u32,
    pub half: Ordering,
}

// Loom runs all of a model's threads on the thread of its test.
thread_local! {
    pub static WEAKENING: Cell<Option<Weakening>> = const { Cell::new(None) };
    /// The places of all the orderings that executions have used.
    static USED: RefCell<BTreeSet<&'static Location<'static>>> = const { RefCell::new(BTreeSet::new()) };
    /// Whether an execution has reached the weakened line.
    pub static REACHED: Cell<bool> = const { Cell::new(false) };
}

fn is_same_file(compiled: &str, file: &Path) -> bool {
    let mut plain = PathBuf::new();
    Path::new(compiled).iter().for_each(|part| if part == ".." { _ = plain.pop() } else { plain.push(part) });
    plain.ends_with(file)
}

impl Weakening {
    fn is_at(&self, place: &Location<'_>) -> bool {
        self.line == place.line() && is_same_file(place.file(), self.file)
    }

    /// Whether any execution so far has used an ordering on its line.
    pub fn was_used(&self) -> bool {
        USED.with_borrow(|used| used.iter().any(|place| self.is_at(place)))
    }
}

#[track_caller]
fn in_force(order: Ordering) -> Ordering {
    if order == Relaxed {
        return order;
    }
    let caller = Location::caller();
    USED.with_borrow_mut(|used| used.insert(caller));
    let is_here = |weakening: &Weakening| weakening.is_at(caller);
    let weakened = match (order, WEAKENING.get().filter(is_here).map(|weakening| weakening.half)) {
        (AcqRel, Some(Acquire)) => Release,
        (AcqRel, Some(Release)) => Acquire,
        (SeqCst, Some(SeqCst)) => AcqRel,
        (_, Some(half)) if half == order => Relaxed,
        _ => return order,
    };
    REACHED.set(true);
    weakened
}

/// A shared word that starts as 0.
pub struct LoomWord {
    atomic: AtomicU64,
    stores: Cell<usize>,
    /// The latest value, in a word that has one writer.
    latest: Cell<Option<u64>>,
}

impl Default for LoomWord {
    fn default() -> Self {
        Self { atomic: AtomicU64::new(0), stores: Cell::new(1), latest: Cell::new(None) }
    }
}

impl LoomWord {
    /// Words that any thread may write.
    pub fn many(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::default()).collect()
    }

    /// Words with one writer at a time. A relaxed store of the value that is there already is left
    /// out: it multiplies the executions, and a reader can only gain order from it.
    pub fn with_one_writer(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self { latest: Cell::new(Some(0)), ..Self::default() }).collect()
    }

    fn note_store(&self, value: u64) {
        self.latest.set(self.latest.get().map(|_| value));
        self.stores.set(self.stores.get() + 1);
        assert!(self.stores.get() <= REMEMBERED_STORES, "the model stores to one word more often than loom remembers");
    }
}

impl Word for LoomWord {
    #[track_caller]
    fn load(&self, order: Ordering) -> u64 {
        self.atomic.load(in_force(order))
    }

    #[track_caller]
    fn store(&self, value: u64, order: Ordering) {
        if order != Relaxed || self.latest.get() != Some(value) {
            self.atomic.store(value, in_force(order));
            self.note_store(value);
        }
    }

    #[track_caller]
    fn fetch_add(&self, value: u64, order: Ordering) -> u64 {
        let old = self.atomic.fetch_add(value, in_force(order));
        self.note_store(old + value);
        old
    }

    #[track_caller]
    fn compare_and_set(&self, current: u64, new: u64, order: Ordering) -> bool {
        let is_set = self.atomic.compare_exchange(current, new, in_force(order), Relaxed).is_ok();
        if is_set {
            self.note_store(new);
        }
        is_set
    }

    #[track_caller]
    fn fence(order: Ordering) {
        match in_force(order) {
            Relaxed => {}
            order => fence(order),
        }
    }
}
