//! The settings of a recording, from code or from the environment.

mod environment;
mod error;
mod filter;
mod sampling;
mod slow_step;

use std::path::PathBuf;

pub(crate) use environment::Launch;
pub use error::Error;
pub use filter::Filter;
pub use sampling::{Sampling, Schedule};
pub use slow_step::SlowStep;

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

/// All that can be set. [`Builder`](crate::Builder) says what each means.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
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
    /// The key of the annex that `steptrace record` drains.
    pub(crate) annex: Option<u64>,
    pub(crate) run: Option<String>,
    pub(crate) rank: Option<u64>,
    pub(crate) ranks: Option<u64>,
    pub(crate) host: Option<String>,
    pub(crate) launch: Launch,
}

impl Settings {
    const SMALLEST_BUFFER: u64 = 16 << 10;
    const SMALLEST_BUDGET: u64 = 128 << 10;
    const LARGEST: u64 = if usize::BITS < 64 { 1 << 30 } else { 1 << 44 };

    /// The defaults, at level 1, whatever the environment says.
    pub(crate) fn new() -> Self {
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
            annex: None,
            run: None,
            rank: None,
            ranks: None,
            host: None,
            launch: Launch::default(),
        }
    }

    /// Brings the sizes into range.
    pub(crate) fn clamped(self) -> Self {
        Self {
            buffer: self.buffer.clamp(Self::SMALLEST_BUFFER, Self::LARGEST),
            budget: self.budget.clamp(Self::SMALLEST_BUDGET, Self::LARGEST),
            ..self
        }
    }
}
