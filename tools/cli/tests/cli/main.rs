//! Tests of the real `steptrace` binary.

mod input;
mod stacks;
mod steps;
mod summary;
mod tool;
