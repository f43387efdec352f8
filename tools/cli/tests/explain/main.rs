//! Tests of `steptrace explain` and of clock alignment, on recordings with given times.

mod alignment;
mod attempts;
mod failures;
mod job;
mod links;
mod slow_steps;
mod stalls;
#[allow(dead_code)]
#[path = "../cli/tool.rs"]
mod tool;
