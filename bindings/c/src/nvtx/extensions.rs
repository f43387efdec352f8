//! NVTX's extensions, which have an entry point and tables of their own.
//!
//! Counters of one number are recorded. So are the ranges and marks of the extension for payloads, though without the
//! payloads: a program can begin a range there and end it with an ordinary call.

use std::ffi::{c_char, c_int};
use std::ptr;

use steptrace::Value;

use super::labels::{counter, name_counter};
use super::message::Label;
use super::ranges::{end, mark, pop, push, sample, start};
use crate::guarded;

/// `nvtxExtModuleInfo_t`, up to what is needed.
#[repr(C)]
pub(super) struct Module {
    _version_and_size: [u16; 2],
    /// Which extension it is, and the version of its functions.
    ids: [u16; 2],
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    _id: usize,
    place_count: usize,
    places: *mut *const (),
}

const PAYLOADS: [u16; 2] = [2, 0x0104];
const COUNTERS: [u16; 2] = [4, 0x0102];

/// `nvtxCounterAttr_t`.
#[repr(C)]
struct Counter {
    _size: usize,
    _schema: u64,
    name: *const c_char,
    _description: *const c_char,
    _scope: u64,
    _semantics: *const (),
    /// 0 if the tool is to choose.
    id: u64,
}

/// A function that takes payloads in place of a message.
macro_rules! without_payloads {
    (|$domain:ident $(, $id:ident)?| $(-> $result:ty)? $call:block) => {{
        unsafe extern "C" fn call($domain: *const Label, $($id: u64,)? _: *const (), _: usize) $(-> $result)? {
            // SAFETY: the arguments are NVTX's, and a message can be null.
            unsafe { $call }
        }
        call as *const ()
    }};
}

/// Some versions of the Python package record nothing unless a tool answers this.
extern "C" fn is_enabled(_domain: *const Label) -> u8 {
    1
}

unsafe extern "C" fn register_counter(domain: *const Label, counter: *const Counter) -> u64 {
    // SAFETY: the pointer is null or to a counter.
    guarded(|| unsafe { counter.as_ref().and_then(|it| name_counter(domain, it.id, it.name)) }).unwrap_or(0)
}

unsafe extern "C" fn sample_counter<T: Into<Value<'static>>>(domain: *const Label, id: u64, value: T) {
    // SAFETY: the domain is NVTX's.
    guarded(|| counter(domain, id).map(|name| unsafe { sample(domain, name, value.into()) }));
}

/// Each function of an extension, with its place.
fn functions(ids: [u16; 2]) -> Vec<(usize, *const ())> {
    const NO_MESSAGE: *const c_char = ptr::null();
    match ids {
        PAYLOADS => vec![
            (2, without_payloads!(|domain| { mark(domain, NO_MESSAGE) })),
            (3, without_payloads!(|domain| -> c_int { push(domain, NO_MESSAGE) })),
            (4, without_payloads!(|domain| -> c_int { pop(domain) })),
            (5, without_payloads!(|domain| -> u64 { start(domain, NO_MESSAGE) })),
            (6, without_payloads!(|domain, id| { end(domain, id) })),
            (7, is_enabled as *const ()),
        ],
        COUNTERS => vec![
            (0, register_counter as *const ()),
            (1, sample_counter::<i64> as *const ()),
            (2, sample_counter::<f64> as *const ()),
        ],
        _ => Vec::new(),
    }
}

pub(super) unsafe fn attach(module: *const Module) -> Option<()> {
    // SAFETY: NVTX's tables are as declared here, and each function has the type that its place stands for.
    unsafe {
        let module = module.as_ref().filter(|it| it.segment_count > 0)?;
        let segment = module.segments.as_ref().filter(|it| !it.places.is_null())?;
        for (place, function) in functions(module.ids).into_iter().filter(|&(place, _)| place < segment.place_count) {
            segment.places.add(place).write(function);
        }
    }
    Some(())
}
