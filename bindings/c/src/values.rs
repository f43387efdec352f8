//! Reading the caller's values and texts, whatever they hold, without allocating.

use std::cell::{Cell, UnsafeCell};
use std::convert::Infallible;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use steptrace::__private::foreign::{self, MAX_TEXT_BYTES, MOST_VALUES, Raw};
use steptrace::{AsName, Category, Flow, Name, Value};

use crate::abi::*;
use crate::guarded;
use crate::lasting::LastingMap;

/// The recorder cuts and marks a text of over its limit, so nothing after this matters.
const TEXT_BYTES_READ: usize = MAX_TEXT_BYTES + 4;
/// The same for a list.
const ITEMS_READ: usize = MAX_TEXT_BYTES / 8 + 1;
/// More than an event holds.
const SCRATCH_BYTES: usize = 2560;

const _: () = assert!(MOST_VALUES == STEPTRACE_MAX_VALUES && size_of::<Flow>() == size_of::<steptrace_flow>());

/// The first `most` of some items. There are none behind a pointer that is null or not aligned.
#[inline(always)]
pub(crate) unsafe fn items<'a, T>(first: *const T, count: usize, most: usize) -> Option<&'a [T]> {
    if first.is_null() || !first.is_aligned() {
        return (count == 0).then_some(&[]);
    }
    // SAFETY: the pointer is to `count` items.
    Some(unsafe { slice::from_raw_parts(first, count.min(most)) })
}

pub(crate) unsafe fn c_string<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the pointer is not null, so it is to a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// Interns a C string.
pub(crate) unsafe fn c_name(text: *const c_char) -> Option<Name> {
    // SAFETY: the pointer is null or to a C string.
    unsafe { c_string(text) }.map(|bytes| Name::new(Scratch::new().text(bytes)))
}

/// `None` for the default.
pub(crate) fn category(number: u32) -> Option<Category> {
    Some(Category::ALL.get(number.checked_sub(1)? as usize).copied().unwrap_or(Category::User))
}

pub(crate) fn level(number: u32) -> u8 {
    number.clamp(1, STEPTRACE_MAX_LEVEL) as u8
}

pub(crate) fn flow_for_caller(flow: Flow) -> steptrace_flow {
    // SAFETY: each is two words, any of which are valid.
    unsafe { std::mem::transmute(flow) }
}

/// Text, or a name that has been interned.
#[derive(Clone, Copy)]
pub(crate) enum AnyName<'a> {
    Text(&'a str),
    Interned(&'a Name),
}

impl AsName for AnyName<'_> {
    fn as_name(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Interned(name) => name.as_str(),
        }
    }

    #[inline(always)]
    fn name_value(&self) -> Value<'_> {
        match *self {
            Self::Text(text) => text.name_value(),
            Self::Interned(name) => name.name_value(),
        }
    }
}

/// Room on the stack for the texts of one call that have to be rewritten as UTF-8.
pub(crate) struct Scratch {
    used: Cell<usize>,
    bytes: UnsafeCell<MaybeUninit<[u8; SCRATCH_BYTES]>>,
}

impl Scratch {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        let mut scratch = MaybeUninit::<Self>::uninit();
        // SAFETY: the other field needs no value. A literal of the struct would have all its bytes set to zero.
        unsafe {
            (&raw mut (*scratch.as_mut_ptr()).used).write(Cell::new(0));
            scratch.assume_init()
        }
    }

    /// Keeps as many of `characters` as matter and fit, and marks a cut. It leaves half the room for later texts.
    #[cold]
    #[inline(never)]
    pub(crate) fn collect(&self, characters: impl Iterator<Item = char>) -> &str {
        const CUT: char = '…';
        let start = self.used.get();
        let room = ((SCRATCH_BYTES - start) / 2).min(TEXT_BYTES_READ);
        // SAFETY: this room lies within the bytes, and no earlier text uses it.
        let room = unsafe { slice::from_raw_parts_mut(self.bytes.get().cast::<MaybeUninit<u8>>().add(start), room) };
        let mut length = 0;
        for character in characters {
            let is_cut = length + character.len_utf8() + CUT.len_utf8() > room.len();
            let mut buffer = [0; 4];
            let encoded = if is_cut { CUT } else { character }.encode_utf8(&mut buffer).as_bytes();
            let Some(place) = room.get_mut(length..length + encoded.len()) else { break };
            length += place.write_copy_of_slice(encoded).len();
            if is_cut {
                break;
            }
        }
        self.used.set(start + length);
        // SAFETY: whole characters have been written there, and are never written again.
        unsafe { str::from_utf8_unchecked(room[..length].assume_init_ref()) }
    }

    #[inline(always)]
    pub(crate) fn text<'a>(&'a self, bytes: &'a [u8]) -> &'a str {
        let bytes = &bytes[..bytes.len().min(TEXT_BYTES_READ)];
        // SAFETY: ASCII is UTF-8.
        if bytes.is_ascii() { unsafe { str::from_utf8_unchecked(bytes) } } else { self.any_text(bytes) }
    }

    #[inline(never)]
    fn any_text<'a>(&'a self, bytes: &'a [u8]) -> &'a str {
        let replaced = |chunk: std::str::Utf8Chunk<'a>| {
            chunk.valid().chars().chain((!chunk.invalid().is_empty()).then_some(char::REPLACEMENT_CHARACTER))
        };
        str::from_utf8(bytes).unwrap_or_else(|_| self.collect(bytes.utf8_chunks().flat_map(replaced)))
    }

    #[inline(always)]
    pub(crate) unsafe fn name<'a>(&'a self, value: &'a steptrace_value) -> Option<AnyName<'a>> {
        // SAFETY: the tag says which member is set. A name is null or comes from `steptrace_intern`.
        unsafe {
            match value.tag {
                STEPTRACE_VALUE_TEXT => {
                    let steptrace_text { data, size } = value.data.text;
                    Some(AnyName::Text(self.text(items(data.cast(), size, TEXT_BYTES_READ)?)))
                }
                STEPTRACE_VALUE_NAME => value.data.name.cast::<Name>().as_ref().map(AnyName::Interned),
                _ => None,
            }
        }
    }

    #[inline(always)]
    pub(crate) unsafe fn value<'a>(&'a self, value: &'a steptrace_value) -> Value<'a> {
        let data = &value.data;
        // SAFETY: the tag says which member is set. A flow is laid out as the caller's.
        unsafe {
            match value.tag {
                STEPTRACE_VALUE_UINT => data.u64.into(),
                STEPTRACE_VALUE_INT => data.i64.into(),
                STEPTRACE_VALUE_FLOAT => data.f64.into(),
                STEPTRACE_VALUE_BOOL => (data.u64 != 0).into(),
                STEPTRACE_VALUE_TEXT | STEPTRACE_VALUE_NAME => match self.name(value) {
                    Some(AnyName::Text(text)) => text.into(),
                    Some(AnyName::Interned(name)) => name.into(),
                    None => Value::NONE,
                },
                STEPTRACE_VALUE_INTS => {
                    items(data.list.items.cast::<i64>(), data.list.count, ITEMS_READ).map_or(Value::NONE, Value::from)
                }
                STEPTRACE_VALUE_UINTS => {
                    items(data.list.items.cast::<u64>(), data.list.count, ITEMS_READ).map_or(Value::NONE, Value::from)
                }
                STEPTRACE_VALUE_FLOW => (&*ptr::from_ref(&data.flow).cast::<Flow>()).into(),
                _ => Value::NONE,
            }
        }
    }
}

impl<'a> AnyName<'a> {
    #[inline(always)]
    pub(crate) fn raw(self) -> Raw<'a> {
        match self {
            Self::Text(text) => Raw::Text(text.as_bytes()),
            Self::Interned(name) => foreign::raw_name(name),
        }
    }

    #[inline(always)]
    pub(crate) fn interned(&self) -> Option<Raw<'static>> {
        if let Self::Interned(name) = self { Some(foreign::raw_name(name)) } else { None }
    }
}

/// Does as [`raw`], for a value that must be a name.
#[inline(always)]
pub(crate) unsafe fn raw_name(value: &steptrace_value) -> Option<Raw<'_>> {
    // SAFETY: the caller's value is valid.
    if matches!(value.tag, STEPTRACE_VALUE_TEXT | STEPTRACE_VALUE_NAME) { unsafe { raw(value) } } else { None }
}

/// The value as the hot path takes it, unless it is unusual.
#[inline(always)]
pub(crate) unsafe fn raw(value: &steptrace_value) -> Option<Raw<'_>> {
    let data = &value.data;
    // SAFETY: the tag says which member is set. A name is null or comes from `steptrace_intern`.
    Some(unsafe {
        match value.tag {
            STEPTRACE_VALUE_NONE => Raw::Unknown,
            STEPTRACE_VALUE_UINT => Raw::Uint(data.u64),
            STEPTRACE_VALUE_INT => Raw::Int(data.i64),
            STEPTRACE_VALUE_FLOAT => Raw::Float(data.f64),
            STEPTRACE_VALUE_BOOL => Raw::Bool(data.u64 != 0),
            STEPTRACE_VALUE_TEXT => Raw::Text(items(data.text.data.cast(), data.text.size, TEXT_BYTES_READ)?),
            STEPTRACE_VALUE_NAME => foreign::raw_name(data.name.cast::<Name>().as_ref()?),
            STEPTRACE_VALUE_INTS => Raw::Ints(items(data.list.items.cast(), data.list.count, ITEMS_READ)?),
            STEPTRACE_VALUE_UINTS => Raw::Uints(items(data.list.items.cast(), data.list.count, ITEMS_READ)?),
            _ => return None,
        }
    })
}

/// The value, if it is an integer that is not negative.
pub(crate) unsafe fn unsigned(value: &steptrace_value) -> Option<u64> {
    // SAFETY: the tag says which member is set.
    unsafe {
        match value.tag {
            STEPTRACE_VALUE_UINT => Some(value.data.u64),
            STEPTRACE_VALUE_INT => value.data.i64.try_into().ok(),
            _ => None,
        }
    }
}

/// The value, if it is a flow.
pub(crate) unsafe fn flow(value: &steptrace_value) -> Option<Flow> {
    // SAFETY: the tag says which member is set. Each type is two words, any of which are valid.
    (value.tag == STEPTRACE_VALUE_FLOW).then(|| unsafe { std::mem::transmute::<steptrace_flow, Flow>(value.data.flow) })
}

/// Runs `work` on an event's values.
#[inline(always)]
pub(crate) unsafe fn with_values<R>(given: &[steptrace_value], work: impl FnOnce(&mut [Value<'_>]) -> R) -> R {
    let (scratch, mut values) = (Scratch::new(), [const { MaybeUninit::uninit() }; MOST_VALUES]);
    let values = &mut values[..given.len().min(MOST_VALUES)];
    for (value, given) in values.iter_mut().zip(given) {
        // SAFETY: the caller's values are valid.
        value.write(unsafe { scratch.value(given) });
    }
    // SAFETY: each has just been written.
    work(unsafe { values.assume_init_mut() })
}

/// The one lasting copy of a name.
pub(crate) fn lasting_name(text: &str) -> &'static Name {
    static NAMES: LastingMap<Name, Name, { 1 << 14 }> = LastingMap::new();
    let name = Name::new(text);
    let Ok(name) = NAMES.get_or_make(name, || Ok::<_, Infallible>(name));
    name
}

/// Interns text, and returns a value that stands for it and costs no lookup. Given any other value, it returns none.
///
/// A name's memory is never freed, so give plain text where it does not repeat.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptrace_intern(text: steptrace_value) -> steptrace_value {
    // SAFETY: the crate's contract.
    let name = guarded(|| unsafe { Scratch::new().name(&text).map(|name| lasting_name(name.as_name())) });
    let tag = if name.is_some() { STEPTRACE_VALUE_NAME } else { STEPTRACE_VALUE_NONE };
    steptrace_value { tag, data: steptrace_data { name: name.map_or(ptr::null(), ptr::from_ref).cast() } }
}
