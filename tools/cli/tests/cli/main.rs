//! Tests of the real `steptrace` binary.

mod agreement;
mod archive;
mod captures;
mod cases;
mod clean;
mod completions;
mod conditions;
mod control;
mod damage;
mod diff;
mod events;
mod export;
mod filters;
mod forks;
mod fuzzed;
mod groups;
mod import;
mod input;
mod limits;
mod loss;
mod outputs;
mod parquet;
mod record;
mod report;
mod runs;
mod sampling;
mod sources;
mod sql;
mod stacks;
mod steps;
mod stepstats;
mod summary;
mod text;
mod tool;
#[cfg(unix)]
mod top;
