//! Tests of the real `steptrace` binary.

mod completions;
mod control;
mod input;
mod stacks;
mod steps;
mod stepstats;
mod summary;
mod tool;
