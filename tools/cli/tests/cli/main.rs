//! Tests of the real `steptrace` binary.

mod archive;
mod clean;
mod completions;
mod control;
mod fuzzed;
mod export;
mod input;
mod record;
mod stacks;
mod steps;
mod stepstats;
mod summary;
mod tool;
