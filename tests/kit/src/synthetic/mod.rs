//! Recordings for tests, made by `steptrace-write` on hosts whose clocks can be wrong.
//!
//! Times are true nanoseconds from [`EPOCH_NS`]. Each host sees them through its own [`Clock`].
//!
//! ```ignore
//! let clock = Clock::new().offset_ns(3_000_000).drift_ppm(20.0);
//! Process::new().run("job").rank(1).host("b").clock(clock).write(dir, |recording| {
//!     recording.thread("main").span(Site::activity("dense", "MatMul"), 2_000..5_000, &[]);
//! });
//! ```

mod clock;

use std::path::{Path, PathBuf};

pub use clock::{Clock, EPOCH_NS};
pub use steptrace_write::*;

/// A [`steptrace_write::Process`] with a simulated clock, which panics where that returns an error.
#[derive(Clone, Debug)]
pub struct Process {
    inner: steptrace_write::Process,
    started_ns: u64,
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty)?),)*) => {$(
        #[doc = concat!("As [`steptrace_write::Process::", stringify!($name), "`].")]
        pub fn $name(self $(, $argument: $type)?) -> Self {
            Self { inner: self.inner.$name($($argument)?), ..self }
        }
    )*};
}

impl Default for Process {
    fn default() -> Self {
        Self::new()
    }
}

impl Process {
    /// A program named `synthetic` on the host `host`, which starts at time 0, never wraps and exits.
    pub fn new() -> Self {
        Self { inner: steptrace_write::Process::new("synthetic", "host").clock(Clock::new()), started_ns: 0 }
    }

    forward! {
        program(program: &str),
        host(host: &str),
        run(run: &str),
        rank(rank: u64),
        ranks(ranks: u64),
        restarts(count: u64),
        pid(pid: u64),
        lineage(lineage: &[u64]),
        clock(clock: Clock),
        buffer_bytes(bytes: u64),
        stops_when_full(),
        dies(),
        copied_at(at_ns: u64),
        sampling(rule: &str),
    }

    /// Sets when recording starts.
    pub fn started_ns(self, started_ns: u64) -> Self {
        Self { started_ns, ..self }
    }

    /// As [`steptrace_write::Process::image`].
    #[track_caller]
    pub fn image(&self, record: impl FnOnce(&Recording)) -> Image {
        self.inner.image(self.started_ns, record).expect("the events are in order")
    }

    /// Writes what `record` records to a new folder in `dir`, and returns that folder.
    #[track_caller]
    pub fn write(&self, dir: impl AsRef<Path>, record: impl FnOnce(&Recording)) -> PathBuf {
        let recording = self.inner.start(dir, self.started_ns).expect("the folder can be made");
        record(&recording);
        recording.finish().expect("the recording can be written")
    }
}
