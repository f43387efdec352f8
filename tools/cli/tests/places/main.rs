//! The tool and the recorder in the places where people run them: on each file system, in
//! containers, and as a user other than root.
#![cfg(target_os = "linux")]

mod copies;
mod liveness;
mod main_job;
mod place;
mod program;
mod restarts;
#[allow(dead_code)]
#[path = "../cli/tool.rs"]
mod tool;
