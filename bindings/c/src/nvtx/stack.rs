//! The ranges that a thread has pushed. Each domain nests on its own, so a pop takes the latest of its domain.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use super::labels;

/// Only ranges deeper than this allocate.
const SHALLOW: usize = 32;

#[derive(Clone, Copy)]
struct Pushed {
    /// The address of its domain.
    domain: usize,
    /// That of its claim, which is 0 if it is not recorded.
    id: u64,
    /// How many ranges of its domain are around it.
    level: i32,
}

pub(super) struct Stack {
    depth: Cell<usize>,
    /// What [`labels::names_given`] was when this thread last looked for its name.
    names_given: Cell<u64>,
    shallow: [Cell<Pushed>; SHALLOW],
}

const NOTHING: Pushed = Pushed { domain: 0, id: 0, level: 0 };

thread_local! {
    static STACK: Stack = const {
        Stack { depth: Cell::new(0), names_given: Cell::new(0), shallow: [const { Cell::new(NOTHING) }; SHALLOW] }
    };
    static DEEP: RefCell<Vec<Pushed>> = const { RefCell::new(Vec::new()) };
}

#[cold]
#[inline(never)]
fn with_deep<R>(depth: usize, work: impl FnOnce(&mut Pushed) -> R) -> Option<R> {
    let work = |deep: &RefCell<Vec<Pushed>>| {
        let (mut deep, at) = (deep.try_borrow_mut().ok()?, depth - SHALLOW);
        let length = deep.len().max(at + 1);
        deep.resize(length, NOTHING);
        Some(work(&mut deep[at]))
    };
    steptrace::__private::foreign::undisturbed(|| DEEP.try_with(work).ok().flatten())
}

impl Stack {
    /// This thread's. Calling `work` outside of `with` lets it inline whatever its size.
    #[inline(always)]
    pub(super) fn with<R>(work: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: the variable has no destructor, so it lasts as long as this thread.
        work(unsafe { &*STACK.with(std::ptr::from_ref) })
    }

    #[inline(always)]
    pub(super) fn look_for_thread_name(&self) {
        let given = labels::names_given();
        if self.names_given.get() != given {
            self.names_given.set(given);
            labels::take_name();
        }
    }

    #[inline(always)]
    fn get(&self, depth: usize) -> Pushed {
        self.shallow.get(depth).map_or_else(|| with_deep(depth, |it| *it).unwrap_or(NOTHING), Cell::get)
    }

    #[inline(always)]
    fn set(&self, depth: usize, pushed: Pushed) {
        match self.shallow.get(depth) {
            Some(place) => place.set(pushed),
            None => _ = with_deep(depth, |place| *place = pushed),
        }
    }

    /// The latest range of a domain, and its depth.
    #[inline(always)]
    fn latest(&self, domain: usize) -> Option<(usize, Pushed)> {
        (0..self.depth.get()).rev().map(|depth| (depth, self.get(depth))).find(|(_, it)| it.domain == domain)
    }

    /// Returns the range's level.
    #[inline(always)]
    pub(super) fn push(&self, domain: usize, id: u64) -> i32 {
        let (depth, level) = (self.depth.get(), self.latest(domain).map_or(0, |(_, it)| it.level.saturating_add(1)));
        self.depth.set(depth + 1);
        // A signal handler's ranges must go above this one.
        compiler_fence(SeqCst);
        self.set(depth, Pushed { domain, id, level });
        level
    }

    /// Returns the range's id and level.
    #[inline(always)]
    pub(super) fn pop(&self, domain: usize) -> Option<(u64, i32)> {
        let ((depth, pushed), top) = (self.latest(domain)?, self.depth.get() - 1);
        (depth..top).for_each(|depth| self.set(depth, self.get(depth + 1)));
        // Only now may a signal handler's ranges take its place.
        compiler_fence(SeqCst);
        self.depth.set(top);
        Some((pushed.id, pushed.level))
    }
}
