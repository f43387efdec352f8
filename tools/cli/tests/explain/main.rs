//! Tests of `steptrace explain` and of clock alignment, on recordings with given times.

mod alignment;
mod attempts;
mod cases;
mod devices;
mod failures;
mod job;
mod kineto;
mod links;
mod patterns;
mod sends;
mod sessions;
mod slow_steps;
mod stalls;
mod stopped;
mod streams;
#[allow(dead_code)]
#[path = "../cli/tool.rs"]
mod tool;
mod waits;
