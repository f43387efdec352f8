//! What the macros record, read back with the decoder. Each test records in a child process.
#![cfg(not(feature = "off"))]

mod rings;
mod spans;
mod steps;
