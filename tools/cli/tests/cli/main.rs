//! Tests of the real `steptrace` binary.

mod control;
mod input;
mod stacks;
mod steps;
mod summary;
mod tool;
