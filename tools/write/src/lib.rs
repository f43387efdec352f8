//! Writes recordings with given times, through the same writer and name table as the recorder.
//!
//! Times are true nanoseconds from [`EPOCH_NS`]. Each host sees them through its own [`Clock`].
//!
//! ```ignore
//! use steptrace_testkit::synthetic::{Clock, Process, Site, key};
//!
//! let clock = Clock::new().offset_ns(3_000_000).drift_ppm(20.0);
//! Process::new().run("job").rank(1).host("b").clock(clock).write(dir, |recording| {
//!     let mut main = recording.thread("main");
//!     main.step(7, 1_000..9_000, |main| {
//!         main.span(Site::activity("dense", "MatMul"), 2_000..5_000, &[]);
//!         let join = [(key::GROUP, "dp".into()), (key::SEQ, 7.into()), (key::SIZE, 2.into())];
//!         main.span(Site::collective("AllReduce"), 5_000..8_000, &join);
//!     });
//! });
//! ```

mod clock;
mod recording;
mod site;
mod thread;

pub use clock::{Clock, EPOCH_NS};
pub use recording::{Process, Recording};
pub use site::{AsSite, Site, SiteId, Value};
pub use steptrace_format::layout::StepState;
pub use steptrace_format::reader::Image;
pub use steptrace_format::{Category, EventKind, key};
pub use thread::{Open, Thread};
