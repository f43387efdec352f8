//! A reference that is set rarely, read without waiting, and can be cleared in a forked child.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

use steptrace_format::handoff;

pub(crate) struct Published<T: 'static> {
    address: AtomicU64,
    holds: PhantomData<&'static T>,
}

fn address_of<T>(value: Option<&'static T>) -> u64 {
    value.map_or(0, |value| ptr::from_ref(value).expose_provenance() as u64)
}

/// Keeps `value` for the life of the process, where a leak checker finds it even after it has lost a race to be
/// published, or has been replaced in a fork. A host's LeakSanitizer would otherwise fail its tests.
pub(crate) fn lasting<T>(value: T) -> &'static T {
    // The list is never read.
    static NEWEST: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
    let entry: &'static (T, AtomicPtr<()>) = Box::leak(Box::new((value, AtomicPtr::default())));
    entry.1.store(NEWEST.swap(ptr::from_ref(entry).cast_mut().cast(), Relaxed), Relaxed);
    &entry.0
}

impl<T> Published<T> {
    pub(crate) const fn new() -> Self {
        Self { address: AtomicU64::new(0), holds: PhantomData }
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&'static T> {
        let address = handoff::observe(&self.address) as usize;
        // SAFETY: the address is null or comes from a `&'static T`, whose value was published with it.
        unsafe { ptr::with_exposed_provenance::<T>(address).as_ref() }
    }

    pub(crate) fn set(&self, value: Option<&'static T>) {
        handoff::publish(&self.address, address_of(value));
    }

    /// Publishes `value` for ever, unless there is one already. Then it gives `value` back.
    pub(crate) fn offer(&self, value: T) -> Result<&'static T, Box<T>> {
        let value = Box::into_raw(Box::new(value));
        if handoff::publish_if(&self.address, 0, value.expose_provenance() as u64) {
            // SAFETY: the box is never freed now.
            Ok(unsafe { &*value })
        } else {
            // SAFETY: the pointer comes from a box, and nobody else has seen it.
            Err(unsafe { Box::from_raw(value) })
        }
    }

    /// Sets `new` if the reference is still `current`.
    pub(crate) fn replace(&self, current: Option<&'static T>, new: &'static T) -> bool {
        handoff::publish_if(&self.address, address_of(current), address_of(Some(new)))
    }
}
