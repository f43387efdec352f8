//! Ends the span of a collective, a send or a receive at the moment when gloo has done its work.
//!
//! Gloo opens a range for each piece of work, and ends it on the thread that finishes the work. A range keeps the
//! callbacks that its thread had when it was made. So the thread gets one more callback while it issues the work. A
//! callback carries no data, and so each **slot** for a pending span has a function of its own.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::libtorch::{Callback, End, Libtorch, Observer, RecordFunction, Scope};
use super::site::text;
use crate::library::{self, steptrace_span as Span};

const ROW: usize = 32;

struct Slot {
    /// 0 while the slot is free.
    id: AtomicU64,
    owner: AtomicU64,
}

static SLOTS: [Slot; ROW * ROW] = [const { Slot { id: AtomicU64::new(0), owner: AtomicU64::new(0) } }; _];

#[inline(never)]
fn finish(slot: &Slot) {
    // Partner: the store in `watch`. The owner is read while the slot cannot yet be taken again.
    let span = Span { id: slot.id.load(Acquire), owner: slot.owner.load(Relaxed) };
    if span.id == 0 || slot.id.compare_exchange(span.id, 0, Relaxed, Relaxed).is_err() {
        return;
    }
    // Gloo ends the range of a collective that failed from the block that caught its error.
    if Libtorch::get().is_some_and(|torch| !(torch.caught_type)().is_null()) {
        // SAFETY: the text is static.
        unsafe { library::set(span, library::STEPTRACE_FACT_FAILED, text(c"gloo gave an error")) };
    }
    library::end(span);
}

unsafe extern "C" fn end<const HIGH: usize, const LOW: usize>(_: *const RecordFunction, _: *mut Observer) {
    finish(&SLOTS[HIGH * ROW + LOW]);
}

macro_rules! ends {
    ($($digit:literal)*) => {{
        const fn row<const HIGH: usize>() -> [End; ROW] {
            [$(end::<HIGH, $digit>),*]
        }
        [$(row::<$digit>()),*]
    }};
}

static ENDS: [[End; ROW]; ROW] =
    ends!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

/// Has a detached span end with the next range that this thread makes. Returns the handle of the callback, for removing
/// it once the work is issued. The caller holds the GIL, so no other thread takes a slot meanwhile.
pub(super) fn watch(torch: &Libtorch, span: Span) -> Option<u64> {
    // Slots are taken in turn, so that a second range of the same work finds its slot still free.
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    // Work that could not be issued had no range, and its caller ended the span.
    let is_free = |Slot { id, owner }: &Slot| {
        let held = Span { id: id.load(Relaxed), owner: owner.load(Relaxed) };
        held.id == 0 || !library::is_recording(held)
    };
    let mut turns = (0..SLOTS.len()).map(|_| NEXT.fetch_add(1, Relaxed) % SLOTS.len());
    let at = (torch.calls_back_on_thread)().then(|| turns.find(|&at| is_free(&SLOTS[at])))??;
    SLOTS[at].owner.store(span.owner, Relaxed);
    // Partner: the load in `finish`.
    SLOTS[at].id.store(span.id, Release);
    Some((torch.add_for_thread)(Callback::new(None, ENDS[at / ROW][at % ROW], &[Scope::Range])))
}
