//! The process's name table, and handles to the names in it.

mod hints;

use std::borrow::Cow;
use std::fmt;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steptrace_format::names::{self, MAX_WORDS, Mirror, Table};
use steptrace_format::text::{self, MAX_TEXT_BYTES};

pub(crate) use self::hints::intern_dynamic;
use crate::published::Published;
use crate::recording::Recording;
use crate::sys::KeepErrno;
use crate::value::{Datum, Value};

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
static MIRROR: Published<Recording> = Published::new();
/// The words that dynamic names may still take. The rest is kept for sites and handles.
static DYNAMIC_WORDS: AtomicU64 = AtomicU64::new(MAX_WORDS as u64 / 4);

#[inline(always)]
fn table() -> Table<'static, AtomicU64> {
    Table { entries: &ENTRIES, index: &INDEX, allotted: &ALLOTTED, mirrored: &MIRRORED }
}

struct NamesFile;

impl Mirror<AtomicU64> for NamesFile {
    fn reserve(&self, words: usize) -> Option<&[AtomicU64]> {
        MIRROR.get()?.reserve_names(words)
    }
}

/// Keeps the table in `recording` from now on.
pub(crate) fn start_mirror(recording: &'static Recording, budget_bytes: u64) -> Option<()> {
    DYNAMIC_WORDS.fetch_min(budget_bytes / 8 / 16, Relaxed);
    MIRROR.set(Some(recording));
    let started = table().start_mirror(&NamesFile);
    if started.is_none() {
        stop_mirror();
    }
    started
}

pub(crate) fn stop_mirror() {
    MIRRORED.store(0, Relaxed);
    MIRROR.set(None);
}

pub(crate) fn table_words() -> usize {
    table().used()
}

pub(crate) fn copy_table() -> Vec<u64> {
    ENTRIES.iter().take(table().used()).map(|word| word.load(Relaxed)).collect()
}

/// The id of an entry, which is added if it is new. `None` if there is no room.
pub(crate) fn intern_entry(kind: u8, bytes: &[u8]) -> Option<u32> {
    let header = names::header(kind, bytes);
    table().find(header, bytes).or_else(|| insert(header, bytes))
}

fn insert(header: u64, bytes: &[u8]) -> Option<u32> {
    let _errno = KeepErrno::new();
    table().insert(header, bytes, MAX_WORDS, &NamesFile)
}

/// Interns a name that lasts: a literal or a handle.
pub(crate) fn intern(name: &str) -> Option<u32> {
    if name.len() > MAX_TEXT_BYTES {
        return intern(text::cut(name.as_bytes(), &mut [0; MAX_TEXT_BYTES]));
    }
    intern_entry(names::TEXT, name.as_bytes())
}

/// Interns a name that may never come again.
fn find_or_insert_dynamic(name: &str) -> Option<u32> {
    let header = names::header(names::TEXT, name.as_bytes());
    table().find(header, name.as_bytes()).or_else(|| insert_dynamic(header, name))
}

fn insert_dynamic(header: u64, name: &str) -> Option<u32> {
    let words = 2 + name.len() as u64 / 8;
    if name.len() > MAX_TEXT_BYTES || DYNAMIC_WORDS.load(Relaxed) < words {
        return None;
    }
    let id = insert(header, name.as_bytes())?;
    let _ = DYNAMIC_WORDS.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(words)));
    Some(id)
}

/// The content of the entry with this id and length, both of which interning gave.
#[inline(always)]
fn bytes_of(id: u32, length: usize) -> Option<&'static [u8]> {
    let at = id as usize * names::UNIT_WORDS + 1;
    let words = ENTRIES.get(at..at + length.div_ceil(8))?;
    // SAFETY: the bytes lie within `words`, and an entry is never written once its id is out.
    Some(unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), length) })
}

/// The text of an id that interning a text returned.
pub(crate) fn text_of(id: u32) -> &'static str {
    text::valid_prefix(bytes_of(id, table().locate(id).1).unwrap_or(&[]))
}

/// A name interned beforehand, so that recording it costs no lookup.
///
/// It is valid for the life of the process, also if recording starts later. Its memory is never
/// freed, so pass a plain string for names that do not repeat.
///
/// ```
/// let name = steptrace::Name::new("layer1/dense");
/// let _op = steptrace::activity!(name, "MatMul");
/// ```
#[derive(Clone, Copy)]
pub struct Name {
    text: &'static str,
    /// 0 if the table had no room.
    pub(crate) id: u32,
}

impl Name {
    /// Interns `name`. One of over 1,024 bytes is cut.
    pub fn new(name: &str) -> Self {
        crate::lifecycle::hook_process();
        match intern(name) {
            Some(id) => Self { text: text_of(id), id },
            None => Self { text: String::leak(name.to_owned()), id: 0 },
        }
    }

    /// The name's text.
    pub fn as_str(&self) -> &'static str {
        self.text
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Name {}

impl std::hash::Hash for Name {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.text)
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// What can name an event, a device or an op type: any string, or a [`Name`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a name", label = "write a string or a `steptrace::Name`")]
pub trait AsName {
    /// The name's text.
    fn as_name(&self) -> &str;

    #[doc(hidden)]
    #[inline(always)]
    fn name_value(&self) -> Value<'_> {
        Value(Datum::Interned(self.as_name()))
    }
}

impl AsName for Name {
    fn as_name(&self) -> &str {
        self.text
    }

    #[inline(always)]
    fn name_value(&self) -> Value<'_> {
        Value(Datum::Name(self))
    }
}

impl AsName for str {
    #[inline(always)]
    fn as_name(&self) -> &str {
        self
    }
}

impl AsName for String {
    #[inline(always)]
    fn as_name(&self) -> &str {
        self
    }
}

impl AsName for Cow<'_, str> {
    #[inline(always)]
    fn as_name(&self) -> &str {
        self
    }
}

macro_rules! through_pointer {
    ($($pointer:ty),*) => {$(
        impl<T: AsName + ?Sized> AsName for $pointer {
            #[inline(always)]
            fn as_name(&self) -> &str {
                (**self).as_name()
            }

            #[inline(always)]
            fn name_value(&self) -> Value<'_> {
                (**self).name_value()
            }
        }
    )*};
}

through_pointer!(&T, &mut T, Box<T>, std::rc::Rc<T>, std::sync::Arc<T>);
