//! The bytes of a steptrace recording, and the protocol by which they are written and read.
//!
//! The recorder and the decoder meet only here. `docs/format.md` specifies the bytes, which are
//! stable. This crate's Rust API is internal to steptrace and can change in any release.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[cfg(target_endian = "big")]
compile_error!("steptrace supports little-endian targets only");

pub mod attribute;
pub mod block;
pub mod control;
pub mod forks;
pub mod handoff;
pub mod key;
pub mod layout;
pub mod memory;
pub mod names;
pub mod reader;
pub mod record;
pub mod shortage;
pub mod slot;
pub mod syntax;
pub mod text;
mod vocabulary;
pub mod writer;

pub use vocabulary::{Category, EventKind, MAX_LEVEL};
