//! The process's name table: each text, site and note once, under an **id** that lasts for the life of the process.
//!
//! It lies in static memory, so ids exist before recording starts and stay valid in a forked child. The recording's
//! `names` file is its **mirror**.

mod hints;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::names::{self, MAX_WORDS, Mirror, Table};
use steptrace_format::text::{self, MAX_TEXT_BYTES};

pub(crate) use self::hints::{hinted_id, intern_dynamic};
use crate::os::{Published, Undisturbed, lasting};

/// A text that lasts, and its id.
#[derive(Clone, Copy)]
pub(crate) struct Handle {
    pub(crate) text: &'static str,
    /// 0 if the table had no room.
    pub(crate) id: u32,
}

impl Handle {
    pub(crate) fn new(text: &str) -> Self {
        match intern(text) {
            Some(id) => Self { text: text_of(id), id },
            None => Self { text: String::leak(text.to_owned()), id: 0 },
        }
    }
}

/// Words that start as zero. The compiler would take seconds to check a plain array of this size.
struct Zeroed<const N: usize>(MaybeUninit<[AtomicU64; N]>);

impl<const N: usize> std::ops::Deref for Zeroed<N> {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: each one is made of zeros, which are valid atomics.
        unsafe { self.0.assume_init_ref() }
    }
}

// Zeroed statics cost no memory until they are touched, and no allocation, lock or system call
// ever: a signal handler or an allocator can add a name.
static ENTRIES: Zeroed<MAX_WORDS> = Zeroed(MaybeUninit::zeroed());
static INDEX: Zeroed<{ 1 << 19 }> = Zeroed(MaybeUninit::zeroed());
static ALLOTTED: AtomicU64 = AtomicU64::new(0);
static MIRRORED: AtomicU64 = AtomicU64::new(0);
static MIRROR: Published<&'static (dyn Mirror + Sync)> = Published::new();

/// The words that one kind of entry may still take. A program can make any number of these at run time,
/// so each kind has its own share, and the rest is kept for sites and handles.
pub(crate) struct Allowance {
    left: AtomicU64,
    /// It is one of this many parts of the table, and of a quarter of the process's budget.
    parts: u64,
}

static DYNAMIC_NAMES: Allowance = Allowance::new(4);
/// The names of sessions, threads, devices and later fields, which cannot go inline.
static LABELS: Allowance = Allowance::new(8);
pub(crate) static NOTES: Allowance = Allowance::new(16);

impl Allowance {
    const fn new(parts: u64) -> Self {
        Self { left: AtomicU64::new(MAX_WORDS as u64 / parts), parts }
    }

    /// The id of an entry, which is added if it is new and there is room.
    pub(crate) fn intern(&self, kind: u8, bytes: &[u8]) -> Option<u32> {
        let header = names::header(kind, bytes);
        table().find(header, bytes).or_else(|| self.insert(header, bytes))
    }

    fn insert(&self, header: u64, bytes: &[u8]) -> Option<u32> {
        let words = 2 + bytes.len() as u64 / 8;
        if self.left.load(Relaxed) < words {
            return None;
        }
        let id = insert(header, bytes)?;
        let _ = self.left.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(words)));
        Some(id)
    }
}

#[inline(always)]
pub(crate) fn table() -> Table<'static, AtomicU64> {
    Table { entries: &ENTRIES, index: &INDEX, allotted: &ALLOTTED, mirrored: &MIRRORED }
}

struct CurrentMirror;

impl Mirror for CurrentMirror {
    fn reserve(&self, place: Range<usize>) -> Option<()> {
        MIRROR.get()?.reserve(place)
    }

    fn keep(&self, place: Range<usize>) -> Option<()> {
        MIRROR.get()?.keep(place)
    }
}

/// Has `mirror` keep the table from word `from` on. Several threads may start one mirror at once.
pub(crate) fn start_mirror(mirror: &'static (dyn Mirror + Sync), from: usize, budget_bytes: u64) {
    for allowance in [&DYNAMIC_NAMES, &LABELS, &NOTES] {
        allowance.left.fetch_min(budget_bytes / 8 / 4 / allowance.parts, Relaxed);
    }
    MIRROR.set(Some(lasting(mirror)));
    // Room has been made for all but the names of the last moments.
    let _ = table().start_mirror(from, &CurrentMirror);
}

pub(crate) fn stop_mirror() {
    MIRRORED.store(0, Relaxed);
    MIRROR.set(None);
}

/// The id of an entry, which is added if it is new. `None` if there is no room.
pub(crate) fn intern_entry(kind: u8, bytes: &[u8]) -> Option<u32> {
    let header = names::header(kind, bytes);
    table().find(header, bytes).or_else(|| insert(header, bytes))
}

fn insert(header: u64, bytes: &[u8]) -> Option<u32> {
    let _host = Undisturbed::new();
    table().insert(header, bytes, MAX_WORDS, &CurrentMirror)
}

/// Interns a name that lasts: a literal or a handle.
pub(crate) fn intern(name: &str) -> Option<u32> {
    if name.len() > MAX_TEXT_BYTES {
        return intern(text::cut(name.as_bytes(), &mut [0; MAX_TEXT_BYTES]));
    }
    intern_entry(names::TEXT, name.as_bytes())
}

/// Interns a name that may never come again, and that can go inline.
fn find_or_insert_dynamic(name: &str) -> Option<u32> {
    (name.len() <= MAX_TEXT_BYTES).then(|| DYNAMIC_NAMES.intern(names::TEXT, name.as_bytes()))?
}

/// Interns a plain string that names a session, a thread, a device or a field.
pub(crate) fn intern_label(name: &str) -> Option<u32> {
    if name.len() > MAX_TEXT_BYTES {
        return intern_label(text::cut(name.as_bytes(), &mut [0; MAX_TEXT_BYTES]));
    }
    LABELS.intern(names::TEXT, name.as_bytes())
}

/// The content of the entry with this id and length, both of which interning gave.
#[inline(always)]
fn bytes_of(id: u32, length: usize) -> Option<&'static [u8]> {
    let at = (id as usize * names::UNIT_WORDS + 1) * 8;
    let fits = at.checked_add(length)? <= size_of_val(&ENTRIES);
    // SAFETY: the bytes lie within the table, and an entry is never written once its id is out.
    fits.then(|| unsafe { std::slice::from_raw_parts(ENTRIES.as_ptr().cast::<u8>().add(at), length) })
}

/// The text of an id that interning a text returned.
pub(crate) fn text_of(id: u32) -> &'static str {
    text::valid_prefix(bytes_of(id, table().locate(id).1).unwrap_or(&[]))
}
