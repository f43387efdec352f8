//! The ranges that a thread has pushed. Each domain nests on its own, so a pop takes the latest of its domain.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use steptrace::__private::foreign;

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
    level: usize,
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
    foreign::undisturbed(|| DEEP.try_with(work).ok().flatten())
}

/// A stack cannot leave its thread, and has no destructor, so a reference to it is valid for as long as it can be used.
impl Stack {
    /// This thread's. It also takes any name that another thread has given to this one.
    pub(super) fn get<'a>() -> &'a Self {
        let stack = STACK.with(std::ptr::from_ref);
        foreign::set_thread_pointer(stack.cast());
        // SAFETY: see above.
        let (stack, given) = (unsafe { &*stack }, labels::names_given());
        if stack.names_given.replace(given) != given {
            labels::take_name();
        }
        stack
    }

    /// This thread's, for a hot path, unless [`Self::get`] has something to do.
    #[inline(always)]
    pub(super) fn at_hand<'a>() -> Option<&'a Self> {
        // SAFETY: see above. Only `get` sets the pointer.
        unsafe { foreign::thread_pointer().cast::<Self>().as_ref() }
            .filter(|it| it.names_given.get() == labels::names_given())
    }

    #[inline(always)]
    fn at(&self, depth: usize) -> Pushed {
        self.shallow.get(depth).map_or_else(|| with_deep(depth, |it| *it).unwrap_or(NOTHING), Cell::get)
    }

    #[inline(always)]
    fn set(&self, depth: usize, pushed: Pushed) {
        match self.shallow.get(depth) {
            Some(place) => place.set(pushed),
            None => _ = with_deep(depth, move |place| *place = pushed),
        }
    }

    /// The latest range of a domain below a depth, and its own depth.
    #[inline(always)]
    fn latest(&self, domain: usize, below: usize) -> Option<(usize, Pushed)> {
        (0..below).rev().map(|depth| (depth, self.at(depth))).find(|(_, it)| it.domain == domain)
    }

    /// Pushes the range that `begin` gives the id of, and returns its level.
    #[inline(always)]
    pub(super) fn push(&self, domain: usize, begin: impl FnOnce() -> Option<u64>) -> Option<usize> {
        self.push_at(self.depth.get(), domain, begin)
    }

    /// Does as [`Self::push`], if that takes no call.
    #[inline(always)]
    pub(super) fn try_push(&self, domain: usize, begin: impl FnOnce() -> Option<u64>) -> Option<usize> {
        self.push_at(Some(self.depth.get()).filter(|&depth| depth < SHALLOW)?, domain, begin)
    }

    #[inline(always)]
    fn push_at(&self, depth: usize, domain: usize, begin: impl FnOnce() -> Option<u64>) -> Option<usize> {
        let id = begin()?;
        let level = self.latest(domain, depth).map_or(0, |(_, it)| it.level + 1);
        self.depth.set(depth + 1);
        // A signal handler's ranges must go above this one.
        compiler_fence(SeqCst);
        self.set(depth, Pushed { domain, id, level });
        Some(level)
    }

    /// Returns the range's id and level.
    pub(super) fn pop(&self, domain: usize) -> Option<(u64, usize)> {
        let (depth, pushed) = self.latest(domain, self.depth.get())?;
        let top = self.depth.get() - 1;
        (depth..top).for_each(|depth| self.set(depth, self.at(depth + 1)));
        self.lower_to(top);
        Some((pushed.id, pushed.level))
    }

    /// Pops the topmost range, if it is of this domain and `end` ends it. Returns its level.
    #[inline(always)]
    pub(super) fn try_pop(&self, domain: usize, end: impl FnOnce(u64) -> Option<()>) -> Option<usize> {
        let top = self.depth.get().wrapping_sub(1);
        let pushed = Some(self.shallow.get(top)?.get()).filter(|it| it.domain == domain)?;
        end(pushed.id)?;
        self.lower_to(top);
        Some(pushed.level)
    }

    #[inline(always)]
    fn lower_to(&self, depth: usize) {
        // Only now may a signal handler's ranges take the place.
        compiler_fence(SeqCst);
        self.depth.set(depth);
    }
}
