//! The texts that NVTX is given once: registered strings, and the names of domains, categories, counters and threads.

use std::convert::Infallible;
use std::ffi::{c_char, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use steptrace::__private::foreign::{self, Keep};
use steptrace::AsName;

use super::message::{AnyText, Label, Message};
use crate::guarded;
use crate::lasting::{Arena, LastingMap};
use crate::values::{Scratch, lasting_name};

/// Python's `nvtx` registers every message. Those past this are plain text, and leave the name table to others.
const MOST_INTERNED_BYTES: usize = 1 << 20;

/// By a hash of their text.
static LABELS: LastingMap<u64, Label, { 1 << 16 }> = LastingMap::new();
static INTERNED_BYTES: AtomicUsize = AtomicUsize::new(0);
/// By the address of their domain, and their number.
static CATEGORIES: LastingMap<(usize, u32), Latest, 256> = LastingMap::new();
/// By the address of their domain, and their id.
static COUNTERS: LastingMap<(usize, u64), Latest, 256> = LastingMap::new();
/// The names that threads have been given by others, and have yet to take. The key is either id of the thread.
static THREADS: LastingMap<u32, Latest, 256> = LastingMap::new();
static NAMES_GIVEN: AtomicU64 = AtomicU64::new(0);

/// The label that something was given last.
#[derive(Default)]
struct Latest(AtomicPtr<Label>);

impl Latest {
    fn set(&self, label: &'static Label) {
        // Partners: the load and the swap below.
        self.0.store(ptr::from_ref(label).cast_mut(), Release);
    }

    fn get(&self) -> Option<&'static Label> {
        // SAFETY: it is null or comes from `set`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn take(&self) -> Option<&'static Label> {
        // SAFETY: it is null or comes from `set`.
        unsafe { self.0.swap(ptr::null_mut(), Acquire).as_ref() }
    }
}

unsafe fn label<M: Message>(message: *const M) -> Option<&'static Label> {
    let scratch = Scratch::new();
    // SAFETY: the message is NVTX's.
    let text = unsafe { M::text(message, &scratch) }?;
    let text = text.as_name();
    let make = || {
        Ok::<_, Infallible>(if INTERNED_BYTES.fetch_add(text.len() + 16, Relaxed) < MOST_INTERNED_BYTES {
            Label::Interned(lasting_name(text))
        } else {
            Label::Text(str::from_utf8(Arena::keep(text.as_bytes())).unwrap_or_default())
        })
    };
    LABELS.get_or_make(BuildHasherDefault::<DefaultHasher>::new().hash_one(text), make).ok()
}

pub(super) unsafe extern "C" fn register_string<M: Message>(_domain: *const Label, text: *const M) -> *const Label {
    // SAFETY: the text is NVTX's.
    guarded(|| unsafe { label(text) }).map_or(ptr::null(), ptr::from_ref)
}

pub(super) unsafe extern "C" fn name_category<M: Message>(domain: *const Label, number: u32, text: *const M) {
    // SAFETY: the text is NVTX's.
    guarded(|| unsafe { label(text) }.map(|label| CATEGORIES.get_or_default((domain.addr(), number)).set(label)));
}

pub(super) fn category(domain: *const Label, number: u32) -> Option<&'static Label> {
    CATEGORIES.get(&(domain.addr(), number))?.get()
}

/// Returns the counter's id, which it chooses if `id` is 0.
pub(super) unsafe fn name_counter(domain: *const Label, id: u64, text: *const c_char) -> Option<u64> {
    const FIRST_CHOSEN_ID: u64 = 1 << 32;
    // SAFETY: the text is NVTX's.
    let label = unsafe { label(text) }?;
    let id = if id == 0 { FIRST_CHOSEN_ID + ptr::from_ref(label).addr() as u64 } else { id };
    COUNTERS.get_or_default((domain.addr(), id)).set(label);
    Some(id)
}

pub(super) fn counter(domain: *const Label, id: u64) -> Option<&'static Label> {
    COUNTERS.get(&(domain.addr(), id))?.get()
}

/// Programs give the kernel's id, or else the low half of `pthread_self`.
fn own_ids() -> [u32; 2] {
    // SAFETY: the call has no preconditions.
    [foreign::os_thread_id(), unsafe { libc::pthread_self() } as u32]
}

pub(super) unsafe extern "C" fn name_thread<M: Message>(id: u32, text: *const M) {
    // SAFETY: the text is NVTX's.
    guarded(|| unsafe {
        if own_ids().contains(&id) {
            take_name();
            M::text(text, &Scratch::new()).map(steptrace::set_thread_name)
        } else {
            THREADS.get_or_default(id).set(label(text)?);
            // Partner: the load in `names_given`. The thread finds its name.
            NAMES_GIVEN.fetch_add(1, Release);
            None
        }
    });
}

/// Changes whenever a thread names another, which should then call [`take_name`].
#[inline(always)]
pub(super) fn names_given() -> u64 {
    // Partner: the addition in `name_thread`.
    NAMES_GIVEN.load(Acquire)
}

/// Takes the name that another thread has given to this one, if any has.
#[cold]
#[inline(never)]
pub(super) fn take_name() {
    own_ids().iter().filter_map(|id| THREADS.get(id)?.take()).for_each(steptrace::set_thread_name);
}

/// `nvtxResourceAttributes_t`.
#[repr(C)]
pub(super) struct Resource {
    _version_and_size: [u16; 2],
    kind: i32,
    id: u64,
    name: AnyText,
}

/// Of all resources, only threads have a name in a recording.
pub(super) unsafe extern "C" fn name_resource(_domain: *const Label, resource: *const Resource) -> *const c_void {
    const THREAD_KINDS: [i32; 2] = [1 << 16 | 3, 1 << 16 | 4];
    // SAFETY: the pointer is null or to a resource.
    unsafe {
        if let Some(thread) = resource.as_ref().filter(|it| THREAD_KINDS.contains(&it.kind)) {
            name_thread(thread.id as u32, &thread.name);
        }
    }
    ptr::null()
}
