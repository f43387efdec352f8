//! The running recorder: what decides where an event goes, and takes it there.
//!
//! All that the process has is in [`process`], and all that a thread has is in [`thread`]. An event passes the [`gate`],
//! gets its [`route`], and is written by [`emit`]. [`lifecycle`] starts the recording, and sees to forks and the exit.

pub(crate) mod collector;
pub(crate) mod detached;
pub(crate) mod emit;
pub(crate) mod gate;
pub(crate) mod left_out;
pub(crate) mod lifecycle;
pub(crate) mod process;
pub(crate) mod registry;
pub(crate) mod route;
pub(crate) mod slow_steps;
pub(crate) mod thread;
pub(crate) mod watcher;
