//! The forms in which NVTX says what a range or a mark is.

use std::ffi::{c_char, c_void};

use libc::wchar_t;
use steptrace::__private::foreign::Raw;

use crate::values::{AnyName, Scratch, c_string};

/// What the handle of a domain or of a registered string points to.
pub(super) type Label = AnyName<'static>;

const NARROW: i32 = 1;
const WIDE: i32 = 2;
const REGISTERED: i32 = 3;

/// `nvtxMessageType_t` and `nvtxMessageValue_t`.
#[repr(C)]
pub(super) struct AnyText {
    kind: i32,
    text: *const c_void,
}

/// `nvtxEventAttributes_t`, which has had one layout in all its versions.
#[repr(C)]
pub(super) struct Attributes {
    _version_and_size: [u16; 2],
    category: u32,
    _color: [u32; 2],
    payload_kind: i32,
    _reserved: i32,
    payload: Payload,
    text: AnyText,
}

#[repr(C)]
union Payload {
    u64: u64,
    i64: i64,
    f64: f64,
    u32: u32,
    i32: i32,
    f32: f32,
}

/// What NVTX can give a pointer to. The pointer may be null.
pub(super) trait Message {
    unsafe fn text(message: *const Self, scratch: &Scratch) -> Option<AnyName<'_>>;

    /// The text as the hot path takes it, unless it is unusual.
    unsafe fn raw_text<'a>(_message: *const Self) -> Option<Raw<'a>> {
        None
    }

    /// Its category, which is 0 if it has none, and its payload.
    unsafe fn details(_message: *const Self) -> (u32, Raw<'static>) {
        (0, Raw::Unknown)
    }
}

impl Message for c_char {
    #[inline(always)]
    unsafe fn text(message: *const Self, scratch: &Scratch) -> Option<AnyName<'_>> {
        // SAFETY: the pointer is null or to a C string.
        Some(AnyName::Text(scratch.text(unsafe { c_string(message) }?)))
    }

    #[inline(always)]
    unsafe fn raw_text<'a>(message: *const Self) -> Option<Raw<'a>> {
        // SAFETY: the pointer is null or to a C string.
        unsafe { c_string(message) }.map(Raw::Text)
    }
}

impl Message for wchar_t {
    unsafe fn text(message: *const Self, scratch: &Scratch) -> Option<AnyName<'_>> {
        // SAFETY: the pointer is to a wide string, which is read only up to its NUL.
        let units = (0..).map(|at| unsafe { message.add(at).read() }).take_while(|&unit| unit != 0);
        let characters = units.map(|unit| char::from_u32(unit as _).unwrap_or(char::REPLACEMENT_CHARACTER));
        (!message.is_null()).then(|| AnyName::Text(scratch.collect(characters)))
    }
}

impl Message for AnyText {
    #[inline(always)]
    unsafe fn text(message: *const Self, scratch: &Scratch) -> Option<AnyName<'_>> {
        // SAFETY: the kind says what the text is. A handle is null or comes from `register_string`.
        unsafe {
            let &Self { kind, text } = message.as_ref()?;
            match kind {
                NARROW => c_char::text(text.cast(), scratch),
                WIDE => wchar_t::text(text.cast(), scratch),
                REGISTERED => text.cast::<Label>().as_ref().copied(),
                _ => None,
            }
        }
    }
}

impl Message for Attributes {
    #[inline(always)]
    unsafe fn text(message: *const Self, scratch: &Scratch) -> Option<AnyName<'_>> {
        // SAFETY: the pointer is null or to attributes.
        unsafe { AnyText::text(&message.as_ref()?.text, scratch) }
    }

    #[inline(always)]
    unsafe fn raw_text<'a>(message: *const Self) -> Option<Raw<'a>> {
        // SAFETY: the pointer is null or to attributes, whose text is as in `AnyText::text`.
        unsafe {
            match message.as_ref()?.text {
                AnyText { kind: NARROW, text } => c_char::raw_text(text.cast()),
                AnyText { kind: REGISTERED, text } => Some(text.cast::<Label>().as_ref()?.raw()),
                _ => None,
            }
        }
    }

    #[inline(always)]
    unsafe fn details(message: *const Self) -> (u32, Raw<'static>) {
        // SAFETY: the pointer is null or to attributes, whose kind of payload says which member is set.
        unsafe {
            let Some(Self { category, payload_kind, payload, .. }) = message.as_ref() else { return (0, Raw::Unknown) };
            let payload = match payload_kind {
                1 => Raw::Uint(payload.u64),
                2 => Raw::Int(payload.i64),
                3 => Raw::Float(payload.f64),
                4 => Raw::Uint(payload.u32.into()),
                5 => Raw::Int(payload.i32.into()),
                6 => Raw::Float(payload.f32.into()),
                _ => Raw::Unknown,
            };
            (*category, payload)
        }
    }
}
