//! libsteptrace under real C programs. Each function of a file in `programs/` is one case.
#![cfg(target_os = "linux")]

mod bad_input;
mod docs;
mod events;
mod nvtx;
mod promises;
mod settings;
mod support;
