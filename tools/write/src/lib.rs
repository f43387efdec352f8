//! Writes steptrace recordings offline, from events with given times. Importers and tests use it.
//!
//! A [`Process`] says who made a recording, and starts a [`Recording`], which is a folder. Each [`Thread`] of that
//! takes its events in order of time. An event has a [`Site`], which is what all the events of one macro call share,
//! and *attributes* of its own: pairs of a [`key`] and a [`Value`]. The bytes come from the recorder's own ring writer,
//! so every command reads them as it does a program's. A recording of any size can be [streamed](Process::stream) instead.
//!
//! ```
//! use steptrace_write::{Process, Site, key};
//!
//! # let dir = tempfile::tempdir()?;
//! let t = 1_767_225_600_000_000_000; // Unix nanoseconds
//! let recording = Process::new("train", "node1").run("job").rank(1).start(&dir, t)?;
//! recording.thread("main").step(7, t + 1_000..t + 9_000, |main| {
//!     main.span(Site::activity("dense", "MatMul"), t + 2_000..t + 5_000, &[(recording.field("rows"), 64.into())]);
//!     let call = [(key::GROUP, "dp".into()), (key::SEQ, 7.into()), (key::SIZE, 2.into())];
//!     main.span(Site::collective("AllReduce"), t + 5_000..t + 8_000, &call);
//! });
//! let folder = recording.finish()?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Adding an event returns no error. [`Recording::finish`] returns the first that there was.
#![forbid(unsafe_code)]

mod clock;
mod destination;
mod process;
mod recording;
mod site;
mod thread;

pub use clock::{Clocks, TICKS_PER_NS};
pub use destination::Destination;
pub use process::Process;
pub use recording::Recording;
pub use site::{AsSite, Site, SiteId, Value};
pub use steptrace_format::layout::{Anchor, StepState};
pub use steptrace_format::reader::Image;
pub use steptrace_format::{Category, EventKind, key};
pub use thread::{Open, Thread};
