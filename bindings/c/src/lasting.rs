//! Memory that lasts as long as the process, and sets that keep each distinct thing there once.
//!
//! Callers hold plain pointers to sites and names and never free them. Neither takes a lock or, for the first few MiB,
//! the allocator, so a signal handler or a forked child can make them.

use std::cell::UnsafeCell;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use rustc_hash::FxBuildHasher;
use steptrace::__private::foreign::{self, Keep};

const ARENA_WORDS: usize = 1 << 19;

pub(crate) struct Arena {
    used: AtomicUsize,
    words: UnsafeCell<MaybeUninit<[u64; ARENA_WORDS]>>,
}

// SAFETY: `used` gives each word to one caller.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena { used: AtomicUsize::new(0), words: UnsafeCell::new(MaybeUninit::zeroed()) };

fn room_for<T>(count: usize) -> &'static mut [MaybeUninit<T>] {
    const { assert!(align_of::<T>() <= align_of::<u64>()) };
    let words = (size_of::<T>() * count).div_ceil(8);
    match ARENA.used.fetch_update(Relaxed, Relaxed, |used| Some(used + words).filter(|&end| end <= ARENA_WORDS)) {
        // SAFETY: these words lie in the arena, are aligned for `T`, and have been given to nobody else.
        Ok(at) => unsafe { std::slice::from_raw_parts_mut(ARENA.words.get().cast::<u64>().add(at).cast(), count) },
        Err(_) => foreign::undisturbed(|| Box::leak(Box::new_uninit_slice(count))),
    }
}

impl Keep for Arena {
    fn keep<T: Copy>(items: &[T]) -> &'static [T] {
        room_for(items.len()).write_copy_of_slice(items)
    }
}

struct Entry<K: 'static, V: 'static> {
    key: K,
    value: V,
    next: Option<&'static Self>,
}

/// A map that only grows.
pub(crate) struct LastingMap<K: 'static, V: 'static, const BUCKETS: usize>([AtomicPtr<Entry<K, V>>; BUCKETS]);

impl<K: Hash + Eq + Sync, V: Sync, const BUCKETS: usize> LastingMap<K, V, BUCKETS> {
    pub(crate) const fn new() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; BUCKETS])
    }

    fn bucket(&self, key: &K) -> &AtomicPtr<Entry<K, V>> {
        &self.0[FxBuildHasher.hash_one(key) as usize % BUCKETS]
    }

    fn first(bucket: &AtomicPtr<Entry<K, V>>) -> Option<&'static Entry<K, V>> {
        // Partner: the exchange in `get_or_make`. An entry is whole before it can be found.
        // SAFETY: a bucket is null or holds an entry, which is never changed or freed.
        unsafe { bucket.load(Acquire).as_ref() }
    }

    fn find(first: Option<&'static Entry<K, V>>, key: &K) -> Option<&'static V> {
        std::iter::successors(first, |entry| entry.next).find(|entry| entry.key == *key).map(|entry| &entry.value)
    }

    pub(crate) fn get(&self, key: &K) -> Option<&'static V> {
        Self::find(Self::first(self.bucket(key)), key)
    }

    pub(crate) fn get_or_default(&self, key: K) -> &'static V
    where
        V: Default,
    {
        let Ok(value) = self.get_or_make(key, || Ok::<_, Infallible>(V::default()));
        value
    }

    /// The value of `key`. Threads that race to make it all get the same.
    pub(crate) fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<&'static V, E> {
        let bucket = self.bucket(&key);
        let mut next = Self::first(bucket);
        if let Some(value) = Self::find(next, &key) {
            return Ok(value);
        }
        let value = make()?;
        let entry = ptr::from_mut(room_for(1)[0].write(Entry { key, value, next }));
        // SAFETY: the entry lasts, and is this call's alone until the exchange succeeds.
        unsafe {
            let address_of = |next: Option<&Entry<K, V>>| next.map_or(ptr::null(), ptr::from_ref).cast_mut();
            // Partner: the load in `first`.
            while bucket.compare_exchange(address_of(next), entry, Release, Relaxed).is_err() {
                next = Self::first(bucket);
                if let Some(value) = Self::find(next, &(*entry).key) {
                    return Ok(value);
                }
                (*entry).next = next;
            }
            Ok(&(*entry).value)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_race_get_one_value_for_each_key_also_past_the_arena() {
        static MAP: LastingMap<usize, [usize; 128], 64> = LastingMap::new();
        let make_all = || {
            let make = |key| MAP.get_or_make(key, || Ok::<_, ()>([key; 128])).unwrap();
            (0..2 * ARENA_WORDS / 128).map(make).collect::<Vec<_>>()
        };
        let [one, other] = [make_all; 2].map(std::thread::spawn).map(|thread| thread.join().unwrap());
        for (key, (one, other)) in one.into_iter().zip(other).enumerate() {
            assert!(ptr::eq(one, other) && *one == [key; 128]);
        }
    }
}
