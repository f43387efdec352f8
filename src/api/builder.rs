//! Starting a recording from code.

use std::path::PathBuf;

use crate::runtime::lifecycle;
use crate::store::settings::{Clock, Error, Filter, Sampling, Settings, SlowStep, WhenFull};

/// Starts a recording from code. Most programs need only `STEPTRACE=1`.
///
/// ```no_run
/// steptrace::Builder::from_env().dir("/dev/shm/traces").buffer(8 << 20).start()?;
/// # Ok::<(), steptrace::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `start` to begin recording"]
pub struct Builder(Settings);

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The defaults, at level 1, whatever the environment says.
    pub fn new() -> Self {
        Self(Settings::new())
    }

    /// The defaults, changed by the `STEPTRACE` variables. It is at level 1 if `STEPTRACE` is unset.
    ///
    /// A value that cannot be understood gives one line on stderr, and is ignored.
    pub fn from_env() -> Self {
        Self(Settings::from_env())
    }

    /// What to record, as `STEPTRACE` does.
    pub fn filter(self, filter: Filter) -> Self {
        Self(Settings { filter, ..self.0 })
    }

    /// Where recordings go, as `STEPTRACE_DIR` does.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self(Settings { dir: dir.into(), ..self.0 })
    }

    /// The cap on one thread's events in bytes, as `STEPTRACE_BUFFER` does. The least is 16 KiB.
    pub fn buffer(self, bytes: u64) -> Self {
        Self(Settings { buffer: bytes, ..self.0 }.clamped())
    }

    /// The cap on the process's files in bytes, as `STEPTRACE_BUDGET` does. The least is 128 KiB.
    pub fn budget(self, bytes: u64) -> Self {
        Self(Settings { budget: bytes, ..self.0 }.clamped())
    }

    /// What a full ring does, as `STEPTRACE_WHEN_FULL` does.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self(Settings { when_full, ..self.0 })
    }

    /// The clock, as `STEPTRACE_CLOCK` does. It cannot change once a collector or a traced step has
    /// used it.
    pub fn clock(self, clock: Clock) -> Self {
        Self(Settings { clock, ..self.0 })
    }

    /// Which steps to record, as `STEPTRACE_SAMPLE` does.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self(Settings { sampling, ..self.0 })
    }

    /// Whether to obey `steptrace control`, as `standby` in `STEPTRACE` does. Add [`Filter::OFF`] to
    /// record nothing until it says so.
    pub fn live_control(self, live_control: bool) -> Self {
        Self(Settings { live_control, ..self.0 })
    }

    /// Saves the steps that pass this limit, and those that fail, as `STEPTRACE_SLOW_STEP` does.
    pub fn slow_step(self, limit: SlowStep) -> Self {
        Self(Settings { slow_step: Some(limit), ..self.0 })
    }

    /// The most steps to save, as `STEPTRACE_CAPTURES` does.
    pub fn captures(self, captures: u64) -> Self {
        Self(Settings { captures, ..self.0 })
    }

    /// The cap on all saved steps in bytes, as `STEPTRACE_CAPTURE_BUDGET` does.
    pub fn capture_budget(self, capture_budget: u64) -> Self {
        Self(Settings { capture_budget, ..self.0 })
    }

    /// Removes all but this many of the program's ended recordings, as `STEPTRACE_KEEP` does.
    pub fn keep(self, recordings: u64) -> Self {
        Self(Settings { keep: Some(recordings), ..self.0 })
    }

    /// The id that the processes of one job share, as `STEPTRACE_RUN` does.
    pub fn run(self, run: impl Into<String>) -> Self {
        Self(Settings { run: Some(run.into()), ..self.0 })
    }

    /// This process's rank in its job, as `STEPTRACE_RANK` does.
    pub fn rank(self, rank: u64) -> Self {
        Self(Settings { rank: Some(rank), ..self.0 })
    }

    /// The host's name, as `STEPTRACE_HOST` does.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self(Settings { host: Some(host.into()), ..self.0 })
    }

    /// Changes a setting that is given as text, for another language.
    #[doc(hidden)]
    pub fn set(mut self, name: &str, value: &str) -> Result<Self, Error> {
        self.0.set(name, value).map_err(|expected| Error::invalid(&format!("{name}={value}"), expected))?;
        Ok(Self(self.0.clamped()))
    }

    /// Starts recording. With the `off` feature it does nothing.
    ///
    /// # Errors
    ///
    /// If the folder cannot be created, or if the process already has a recording, which is so after
    /// any event under `STEPTRACE=1`.
    pub fn start(self) -> Result<(), Error> {
        lifecycle::start(self.0)
    }
}
