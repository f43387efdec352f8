//! Loom models of steptrace's lock-free protocols. They run the code that ships, over loom's atomics.
//!
//! Each model must hold in every execution, and must reach each of its outcomes in some execution.
//! Each `Acquire`, `Release` and fence of the recorder, weakened in turn, must break some model.
#![cfg(test)]

mod memory;
mod model;
mod models;
mod orderings;
