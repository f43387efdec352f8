//! Tests of `steptrace explain` and of clock alignment, on recordings with given times.

mod alignment;
mod attempts;
mod cases;
mod failures;
mod job;
mod links;
mod patterns;
mod slow_steps;
mod stalls;
#[allow(dead_code)]
#[path = "../cli/tool.rs"]
mod tool;
