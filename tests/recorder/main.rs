//! What the macros record, read back with the decoder. Each test records in a child process.
#![cfg(not(feature = "off"))]

mod collectors;
mod kept;
mod links;
mod macros;
mod properties;
mod rings;
mod settings;
mod spans;
mod steps;
mod uses;
