//! The settings of a recording, from code or from the environment.

mod environment;
mod error;
mod sampling;
mod slow_step;

use std::path::PathBuf;

pub(crate) use environment::Launch;
pub use error::Error;
pub use sampling::{Sampling, Schedule};
pub use slow_step::SlowStep;

use crate::{Filter, lifecycle};

/// What a full ring does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Overwrites its oldest events.
    #[default]
    Overwrite,
    /// Drops new events, but still ends the spans that it began.
    Stop,
}

/// Which clock times events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// The cycle counter where the kernel trusts it, else the operating system's clock.
    #[default]
    Auto,
    /// The operating system's monotonic clock.
    Os,
}

/// Starts a recording from code. Most programs need only `STEPTRACE=1`.
///
/// ```no_run
/// steptrace::Builder::from_env().dir("/dev/shm/traces").buffer(8 << 20).start()?;
/// # Ok::<(), steptrace::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `start` to begin recording"]
pub struct Builder {
    pub(crate) filter: Filter,
    pub(crate) dir: PathBuf,
    pub(crate) buffer: u64,
    pub(crate) budget: u64,
    pub(crate) when_full: WhenFull,
    pub(crate) clock: Clock,
    pub(crate) sampling: Sampling,
    pub(crate) live_control: bool,
    pub(crate) slow_step: Option<SlowStep>,
    pub(crate) captures: u64,
    pub(crate) capture_budget: u64,
    pub(crate) keep: Option<u64>,
    pub(crate) run: Option<String>,
    pub(crate) rank: Option<u64>,
    pub(crate) ranks: Option<u64>,
    pub(crate) host: Option<String>,
    pub(crate) launch: Launch,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    pub(crate) const SMALLEST_BUFFER: u64 = 16 << 10;
    pub(crate) const SMALLEST_BUDGET: u64 = 128 << 10;
    const LARGEST: u64 = if usize::BITS < 64 { 1 << 30 } else { 1 << 44 };

    /// The defaults, at level 1, whatever the environment says.
    pub fn new() -> Self {
        Self {
            filter: Filter::level(1),
            dir: "steptrace.data".into(),
            buffer: 32 << 20,
            budget: 512 << 20,
            when_full: WhenFull::default(),
            clock: Clock::default(),
            sampling: Sampling::default(),
            live_control: false,
            slow_step: None,
            captures: 10,
            capture_budget: 256 << 20,
            keep: None,
            run: None,
            rank: None,
            ranks: None,
            host: None,
            launch: Launch::default(),
        }
    }

    /// What to record, as `STEPTRACE` does.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Where recordings go, as `STEPTRACE_DIR` does.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), ..self }
    }

    /// The cap on one thread's events in bytes, as `STEPTRACE_BUFFER` does. The least is 16 KiB.
    pub fn buffer(self, bytes: u64) -> Self {
        Self { buffer: bytes.clamp(Self::SMALLEST_BUFFER, Self::LARGEST), ..self }
    }

    /// The cap on the process's files in bytes, as `STEPTRACE_BUDGET` does. The least is 128 KiB.
    pub fn budget(self, bytes: u64) -> Self {
        Self { budget: bytes.clamp(Self::SMALLEST_BUDGET, Self::LARGEST), ..self }
    }

    /// What a full ring does, as `STEPTRACE_WHEN_FULL` does.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// The clock, as `STEPTRACE_CLOCK` does. It cannot change once a collector or a traced step has
    /// used it.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Which steps to record, as `STEPTRACE_SAMPLE` does.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// Whether to obey `steptrace control`, as `standby` in `STEPTRACE` does. Add [`Filter::OFF`] to
    /// record nothing until it says so.
    pub fn live_control(self, live_control: bool) -> Self {
        Self { live_control, ..self }
    }

    /// Saves the steps that pass this limit, and those that fail, as `STEPTRACE_SLOW_STEP` does.
    pub fn slow_step(self, limit: SlowStep) -> Self {
        Self { slow_step: Some(limit), ..self }
    }

    /// The most steps to save, as `STEPTRACE_CAPTURES` does.
    pub fn captures(self, captures: u64) -> Self {
        Self { captures, ..self }
    }

    /// The cap on all saved steps in bytes, as `STEPTRACE_CAPTURE_BUDGET` does.
    pub fn capture_budget(self, capture_budget: u64) -> Self {
        Self { capture_budget, ..self }
    }

    /// Removes all but this many of the program's ended recordings, as `STEPTRACE_KEEP` does.
    pub fn keep(self, recordings: u64) -> Self {
        Self { keep: Some(recordings), ..self }
    }

    /// The id that the processes of one job share, as `STEPTRACE_RUN` does.
    pub fn run(self, run: impl Into<String>) -> Self {
        Self { run: Some(run.into()), ..self }
    }

    /// This process's rank in its job, as `STEPTRACE_RANK` does.
    pub fn rank(self, rank: u64) -> Self {
        Self { rank: Some(rank), ..self }
    }

    /// The host's name, as `STEPTRACE_HOST` does.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Starts recording. With the `off` feature it does nothing.
    ///
    /// # Errors
    ///
    /// If the folder cannot be created, or if the process already has a recording, which is so after
    /// any event under `STEPTRACE=1`.
    pub fn start(self) -> Result<(), Error> {
        lifecycle::start(self)
    }
}
