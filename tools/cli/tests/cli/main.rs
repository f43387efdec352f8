//! Tests of the real `steptrace` binary.

mod archive;
mod captures;
mod clean;
mod completions;
mod control;
mod damage;
mod diff;
mod export;
mod filters;
mod forks;
mod fuzzed;
mod input;
mod limits;
mod loss;
mod outputs;
mod record;
mod report;
mod runs;
mod sampling;
mod sources;
mod stacks;
mod steps;
mod stepstats;
mod summary;
mod text;
mod tool;
