//! libsteptrace: the one recorder of a process that is not Rust, behind a C ABI and NVTX's entry points.
//!
//! `include/steptrace.h` is generated from this crate, so the comments of exported items speak to C programmers.
//!
//! # Safety
//!
//! Every exported function has one contract, which the header states: a pointer is null, or points to what its type and
//! its count say until the call returns. Nothing else is trusted.

#![cfg(unix)]
#![allow(clippy::missing_safety_doc, reason = "the contract above is that of every function")]

mod lasting;
/// cbindgen:ignore
mod nvtx;
mod table;

// The header has their items in this order.
mod abi;

mod sites;

mod events;

mod spans;

mod facts;

mod steps;

mod values;

mod control;

mod collectors;

use std::fmt;
use std::io::{Cursor, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use steptrace::__private::foreign;

use crate::abi::steptrace_error;

/// Runs the body of an exported function. A panic, which would abort the host, gives the default instead.
///
/// The hot paths go without it, since they have no way to panic.
#[inline(always)]
fn guarded<R: Default>(body: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        std::mem::forget(payload);
        R::default()
    })
}

/// Gives the caller the reason for a failure, and returns false. It does not allocate.
unsafe fn report(error: *mut steptrace_error, message: fmt::Arguments<'_>) -> bool {
    if error.is_null() {
        foreign::warn(message);
        return false;
    }
    let mut text = [0; size_of::<steptrace_error>()];
    let room = text.len() - 1;
    let _ = Cursor::new(&mut text[..room]).write_fmt(message);
    let whole_characters = text.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
    text[whole_characters..].fill(0);
    // SAFETY: the pointer is not null, so it is to room for an error.
    unsafe { error.write(steptrace_error { message: text.map(|byte| byte as _) }) };
    false
}
