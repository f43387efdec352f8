//! Records each op and each node of a backward pass, at level 2.
//!
//! Torch spends over 100 ns on an op for any callback at all. So this one is disabled while no thread wants level 2.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::libtorch::{Callback, Libtorch, Observer, RecordFunction, Scope};
use super::site::Site;
use super::{autograd, observer};
use crate::library::{self, steptrace_span as Span};

const LEVEL: u32 = 2;
/// How many places of the table a name can be in. Once they are all taken, its events spell it out.
const PROBES: usize = 8;

struct Known {
    name: CString,
    site: Site,
}

static KNOWN: [AtomicPtr<Known>; 1 << 13] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];
static HANDLE: OnceLock<u64> = OnceLock::new();
static THREADS_THAT_WANT_OPS: AtomicUsize = AtomicUsize::new(0);

fn site(name: Option<&CStr>) -> Site {
    let options = name.is_none().then_some(c"name, op_type");
    Site::new(library::STEPTRACE_KIND_ACTIVITY, LEVEL, name, options)
}

#[cold]
fn learn(place: &AtomicPtr<Known>, name: &CStr) -> *mut Known {
    let new = Box::into_raw(Box::new(Known { name: name.to_owned(), site: site(Some(name)) }));
    // Partner: the load in `begin`.
    place.compare_exchange(std::ptr::null_mut(), new, AcqRel, Acquire).map_or_else(
        |other| {
            // SAFETY: no other thread has seen it.
            drop(unsafe { Box::from_raw(new) });
            other
        },
        |_| new,
    )
}

#[inline]
fn begin(name: &CStr) -> Span {
    let hash = rustc_hash::FxBuildHasher.hash_one(name.to_bytes()) as usize;
    for place in (0..PROBES).map(|probe| &KNOWN[hash.wrapping_add(probe) % KNOWN.len()]) {
        // Partner: the exchange in `learn`.
        let known = Some(place.load(Acquire)).filter(|known| !known.is_null()).unwrap_or_else(|| learn(place, name));
        // SAFETY: what is in the table stays.
        let known = unsafe { &*known };
        if *known.name == *name {
            return known.site.begin(&[]);
        }
    }
    static ANY: OnceLock<Site> = OnceLock::new();
    ANY.get_or_init(|| site(None)).begin(&[name, name])
}

unsafe extern "C" fn start(result: *mut *mut Observer, function: *const RecordFunction) -> *mut *mut Observer {
    // A forked child inherits the callback, and may be a loader's worker, which is to leave no recording.
    let span = Libtorch::get().filter(|_| library::has_started()).map(|torch| {
        autograd::follow(torch);
        // SAFETY: these are a callback's arguments.
        begin(unsafe { torch.name(function) })
    });
    // SAFETY: as above.
    unsafe { observer::hand_over(result, span.unwrap_or_default()) }
}

pub(super) fn add_callback(torch: &Libtorch) {
    HANDLE.get_or_init(|| {
        let handle =
            (torch.add_for_process)(Callback::new(Some(start), observer::end, &[Scope::Op, Scope::BackwardNode]));
        (torch.disable)(handle);
        handle
    });
}

/// Has the callback be enabled if this thread's step wants ops now, or that of another did when it last called this.
pub(super) fn follow_level(torch: &Libtorch) {
    /// Counted in `THREADS_THAT_WANT_OPS`.
    struct Wish(Cell<bool>);

    impl Drop for Wish {
        fn drop(&mut self) {
            THREADS_THAT_WANT_OPS.fetch_sub(self.0.get().into(), Relaxed);
        }
    }

    thread_local!(static WISH: Wish = const { Wish(Cell::new(false)) });
    static IS_ENABLED: crate::py::Guarded<Cell<bool>> = crate::py::Guarded(Cell::new(false));

    let wants = library::has_started() && library::is_enabled(library::STEPTRACE_CATEGORY_COMPUTE, LEVEL);
    match (WISH.try_with(|wish| wish.0.replace(wants)), wants) {
        (Ok(false), true) => _ = THREADS_THAT_WANT_OPS.fetch_add(1, Relaxed),
        (Ok(true), false) => _ = THREADS_THAT_WANT_OPS.fetch_sub(1, Relaxed),
        _ => {}
    }
    let is_wanted = THREADS_THAT_WANT_OPS.load(Relaxed) != 0;
    if let Some(&handle) = HANDLE.get().filter(|_| IS_ENABLED.replace(is_wanted) != is_wanted) {
        if is_wanted { (torch.enable)(handle) } else { (torch.disable)(handle) }
    }
}
