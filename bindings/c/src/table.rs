//! A table of guards that callers name by an **id**, from any thread and for as long as they like.
//!
//! An id holds a slot's index and its **generation**, so one that has been closed finds nothing. A guard that is closed
//! while others use it is dropped by the last of them. Nothing waits, and only growing past `FIRST` allocates.

use std::alloc::{self, Layout};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use steptrace::__private::foreign;

/// A slot's state has its generation in the high half. Below that is this bit, and then the count of its users.
const OPEN: u64 = 1 << 31;
const GENERATION: u64 = !0 << 32;
const FREE_LISTS: usize = 16;
/// Each is as long as all the slots before it.
const CHUNKS: usize = 20;

/// Zeros are a slot that has never been used.
struct Slot<T> {
    state: AtomicU64,
    /// While it is free: one more than the index of the next free slot, or 0.
    next_free: AtomicU32,
    /// The list that it returns to, so that a thread whose spans end elsewhere gets its slots back.
    home: AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

/// The low half is one more than the index of its first slot. The high half counts changes, so that a thread that was
/// held up does not take a changed list for the one it saw.
#[repr(align(128))]
struct FreeList(AtomicU64);

/// `FIRST` is a power of two.
pub(crate) struct Table<T, const FIRST: usize> {
    free: [FreeList; FREE_LISTS],
    ever_used: AtomicU32,
    first: [Slot<T>; FIRST],
    chunks: [AtomicPtr<Slot<T>>; CHUNKS],
}

// SAFETY: a slot's state lets threads share its value while it is open, and gives it to one of them afterwards.
unsafe impl<T: Send + Sync, const FIRST: usize> Sync for Table<T, FIRST> {}

impl<T, const FIRST: usize> Table<T, FIRST> {
    pub(crate) const fn new() -> Self {
        // SAFETY: all of it is atomics and room for values, for which zeros are valid.
        unsafe { MaybeUninit::zeroed().assume_init() }
    }

    /// The pointer to the chunk of an index past the first slots, and the index at which that chunk starts.
    fn chunk_of(&self, index: usize) -> Option<(&AtomicPtr<Slot<T>>, usize)> {
        let number = (index / FIRST).checked_ilog2()?;
        Some((self.chunks.get(number as usize)?, FIRST << number))
    }

    #[inline]
    fn slot(&self, index: usize) -> Option<&Slot<T>> {
        self.first.get(index).or_else(|| {
            let (chunk, start) = self.chunk_of(index)?;
            // Partner: the exchange in `grow`. The chunk's zeros are there.
            let chunk = chunk.load(Acquire);
            // SAFETY: a chunk is never freed, and has `start` slots, which is more than `index - start`.
            (!chunk.is_null()).then(|| unsafe { &*chunk.add(index - start) })
        })
    }

    /// Returns the index of a slot that has never been used.
    #[cold]
    fn grow(&self) -> Option<usize> {
        let index = self.ever_used.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1)).ok()? as usize;
        if self.slot(index).is_none() {
            let (chunk, length) = self.chunk_of(index)?;
            let layout = Layout::array::<Slot<T>>(length).ok()?;
            // SAFETY: the layout is not empty, and the memory is freed only if nobody else has seen it.
            foreign::undisturbed(|| unsafe {
                let new = alloc::alloc_zeroed(layout);
                // Partner: the load in `slot`.
                if !new.is_null() && chunk.compare_exchange(ptr::null_mut(), new.cast(), Release, Relaxed).is_err() {
                    alloc::dealloc(new, layout);
                }
            });
        }
        Some(index)
    }

    fn reuse(&self, list: usize) -> Option<usize> {
        let without_first = |list: u64| {
            let next = self.slot((list as u32).checked_sub(1)? as usize)?.next_free.load(Relaxed);
            Some((list & GENERATION).wrapping_add(1 << 32) | u64::from(next))
        };
        // Partner: the update in `empty`. The slot's link is there, and its last value has been moved out.
        self.free[list].0.fetch_update(Acquire, Acquire, without_first).ok().map(|list| list as u32 as usize - 1)
    }

    /// Returns the value's id, which is not 0. If there is no memory, it drops the value.
    pub(crate) fn insert(&self, value: T) -> Option<u64> {
        let home = foreign::thread_number() as usize % FREE_LISTS;
        let index = self.reuse(home).or_else(|| self.grow())?;
        let slot = self.slot(index)?;
        slot.home.store(home as u32, Relaxed);
        // SAFETY: the slot is free and on no list, so it is this call's alone.
        unsafe { (*slot.value.get()).write(value) };
        let generation = (slot.state.load(Relaxed) & GENERATION).wrapping_add(1 << 32);
        // Partner: the update in `change`. Whoever finds the slot open sees its value.
        slot.state.store(generation | OPEN, Release);
        Some(generation | (index as u64 + 1))
    }

    /// Changes the state of the slot that `id` names, if that is still open. Returns it with the state that it had.
    #[inline]
    fn change(&self, id: u64, new_state: impl Fn(u64) -> Option<u64>) -> Option<(&Slot<T>, u64)> {
        let slot = self.slot((id as u32).checked_sub(1)? as usize)?;
        let if_open = |state: u64| new_state(state).filter(|_| state & (GENERATION | OPEN) == id & GENERATION | OPEN);
        // Partners: the store in `insert`, and the subtraction in `with`. Whoever empties the slot follows its users.
        Some((slot, slot.state.fetch_update(AcqRel, Relaxed, if_open).ok()?))
    }

    /// # Safety
    ///
    /// The caller has left the slot of `id` closed and without users, as only one caller does.
    unsafe fn empty(&self, slot: &Slot<T>, id: u64) -> T {
        // SAFETY: the slot holds a value, which nobody else can reach now.
        let value = unsafe { (*slot.value.get()).assume_init_read() };
        let with_slot = |list: u64| {
            slot.next_free.store(list as u32, Relaxed);
            Some((list & GENERATION).wrapping_add(1 << 32) | id & !GENERATION)
        };
        // Partner: the update in `reuse`.
        let _ = self.free[slot.home.load(Relaxed) as usize % FREE_LISTS].0.fetch_update(Release, Relaxed, with_slot);
        value
    }

    /// Lends out the value of `id`, unless it has been closed.
    pub(crate) fn with<R>(&self, id: u64, work: impl FnOnce(&T) -> R) -> Option<R> {
        let (slot, _) = self.change(id, |state| Some(state.wrapping_add(1)))?;
        // SAFETY: the slot holds a value, which stays there while it has a user.
        let result = work(unsafe { (*slot.value.get()).assume_init_ref() });
        // Partners: itself, and the update in `change`.
        if slot.state.fetch_sub(1, AcqRel) & !GENERATION == 1 {
            // SAFETY: it was closed, and this was its last user.
            drop(unsafe { self.empty(slot, id) });
        }
        Some(result)
    }

    /// Drops the value of `id`, now or when its last user is done.
    pub(crate) fn close(&self, id: u64) {
        if let Some((slot, state)) = self.change(id, |state| Some(state & !OPEN))
            && state & !GENERATION == OPEN
        {
            // SAFETY: this call closed it, and it had no user.
            drop(unsafe { self.empty(slot, id) });
        }
    }

    /// Closes `id` and returns its value, unless that is in use.
    pub(crate) fn take(&self, id: u64) -> Option<T> {
        let (slot, _) = self.change(id, |state| (state & !GENERATION == OPEN).then_some(state & !OPEN))?;
        // SAFETY: this call closed it, and it had no user.
        Some(unsafe { self.empty(slot, id) })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_old_or_made_up_id_finds_nothing() {
        let table = Table::<u32, 2>::new();
        let old = table.insert(1).unwrap();
        table.close(old);
        let new = table.insert(2).unwrap();
        assert_eq!(old as u32, new as u32);
        for id in [old, 0, 2, 3, u64::MAX, new + (1 << 32)] {
            table.close(id);
            assert_eq!((table.with(id, |&value| value), table.take(id)), (None, None));
        }
        assert_eq!(table.take(new), Some(2));
    }

    #[test]
    fn a_value_that_is_closed_while_in_use_is_dropped_afterwards() {
        let (table, value) = (Table::<Arc<()>, 2>::new(), Arc::new(()));
        let id = table.insert(Arc::clone(&value)).unwrap();
        table.with(id, |held| {
            assert!(table.take(id).is_none());
            table.close(id);
            assert_eq!((Arc::strong_count(held), table.with(id, |_| ())), (2, None));
        });
        assert_eq!(Arc::strong_count(&value), 1);
    }

    #[test]
    fn threads_that_use_and_close_one_anothers_values_drop_each_once() {
        static TABLE: Table<(usize, Arc<()>), 2> = Table::new();
        let (ids, counted) = ([const { AtomicU64::new(0) }; 100], Arc::new(()));
        let work = || {
            for place in (0..ids.len()).cycle().take(20_000) {
                let found = TABLE.with(ids[place].load(Relaxed), |(held, _)| *held);
                assert!(found.is_none_or(|held| held == place));
                TABLE.close(ids[place].load(Relaxed));
                TABLE.close(ids[place].swap(TABLE.insert((place, Arc::clone(&counted))).unwrap(), Relaxed));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        ids.iter().for_each(|id| TABLE.close(id.load(Relaxed)));
        assert_eq!(Arc::strong_count(&counted), 1);
        assert!(TABLE.ever_used.load(Relaxed) < 500);
    }
}
