//! What the macros record, read back with the decoder. Each test records in a child process.
#![cfg(not(feature = "off"))]

mod call_sites;
mod captures;
mod collectors;
#[cfg(target_os = "linux")]
mod cpu_time;
mod kept;
mod links;
mod macros;
mod properties;
mod retention;
mod rings;
mod settings;
mod spans;
mod steps;
mod uses;
