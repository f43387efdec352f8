//! Reading the settings from environment variables.

use std::path::PathBuf;

use steptrace_format::syntax::{self, Expected, Levels};

use super::{Clock, Filter, Sampling, Settings, SlowStep, WhenFull};
use crate::os;

/// A variable's text, unless it is unset or blank.
fn text(name: &str) -> Option<String> {
    let value = os::variable(name)?;
    Some(syntax::trim(&value.to_string_lossy()).to_owned()).filter(|text| !text.is_empty())
}

/// A variable's value. One that cannot be understood is reported and ignored.
fn parsed<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, Expected>) -> Option<T> {
    let text = text(name)?;
    let shown: String = text.chars().take(80).collect();
    parse(&text).inspect_err(|expected| os::warn(format_args!("ignoring {name}={shown:?}: {expected}"))).ok()
}

fn size(name: &str, least: u64) -> Option<u64> {
    let bytes = parsed(name, syntax::parse_size)?;
    if bytes < least {
        os::warn(format_args!("{name} is only {bytes} bytes; using the least, {} KiB", least >> 10));
    }
    Some(bytes)
}

fn count(name: &str) -> Option<u64> {
    parsed(name, parse_count)
}

fn parse_count(text: &str) -> Result<u64, Expected> {
    text.parse().map_err(|_| Expected("a whole number from 0"))
}

fn parse_clock(text: &str) -> Result<Clock, Expected> {
    match syntax::normalize(text).as_str() {
        "auto" => Ok(Clock::Auto),
        "os" => Ok(Clock::Os),
        _ => Err(Expected("auto or os")),
    }
}

fn parse_when_full(text: &str) -> Result<WhenFull, Expected> {
    match syntax::normalize(text).as_str() {
        "overwrite" => Ok(WhenFull::Overwrite),
        "stop" => Ok(WhenFull::Stop),
        _ => Err(Expected("overwrite or stop")),
    }
}

fn dir() -> Option<PathBuf> {
    let value = os::variable("STEPTRACE_DIR")?;
    let Some(text) = value.to_str().map(syntax::trim) else { return Some(value.into()) };
    (!text.is_empty()).then(|| with_home(text))
}

/// A shell expands `~`, but a service file or a container's settings do not.
fn with_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), os::variable("HOME")) {
        (Some(rest), Some(home)) => PathBuf::from(home).join(rest),
        _ => path.into(),
    }
}

/// The first number that torchrun, MPI or Slurm gives.
fn launcher_number(names: &[&str]) -> Option<u64> {
    names.iter().find_map(|name| text(name)?.parse().ok())
}

fn launcher_run() -> Option<String> {
    let torchrun = || text("TORCHELASTIC_RUN_ID").filter(|id| id != "none");
    let slurm = || Some(format!("{}.{}", text("SLURM_JOB_ID")?, text("SLURM_STEP_ID").unwrap_or("batch".to_owned())));
    torchrun().or_else(|| text("PMIX_NAMESPACE")).or_else(|| text("OMPI_MCA_ess_base_jobid")).or_else(slurm)
}

/// What the environment says about how the process was started.
#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    /// How often Slurm, and then torchrun, have restarted the job.
    pub(crate) restarts: Option<[u64; 2]>,
    /// The host and port at which the ranks meet.
    pub(crate) rendezvous: Option<String>,
    /// The id that `steptrace record` gave, for want of another.
    pub(crate) made_up_run: Option<String>,
}

impl Launch {
    fn from_env() -> Self {
        let restarts = ["SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"].map(|name| launcher_number(&[name]));
        // Anything but a host's name or address, such as a URL, could hold a password.
        let is_host =
            |host: &String| host.len() < 256 && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
        let address = text("MASTER_ADDR").filter(is_host).zip(launcher_number(&["MASTER_PORT"]));
        Self {
            restarts: restarts.iter().any(Option::is_some).then(|| restarts.map(|count| count.unwrap_or(0))),
            rendezvous: address.map(|(host, port)| format!("{host}:{port}")),
            made_up_run: text("STEPTRACE_MADE_UP_RUN"),
        }
    }

    /// The user's id, or else a launcher's, or else the one that `record` made up.
    fn run(&self) -> Option<String> {
        match text("STEPTRACE_RUN") {
            Some(own) if Some(&own) != self.made_up_run.as_ref() => Some(own),
            made_up => launcher_run().or(made_up),
        }
    }
}

fn is_on((levels, standby): (Levels, bool)) -> bool {
    standby || Filter(levels) != Filter::OFF
}

impl Settings {
    pub(crate) fn from_env() -> Self {
        Self::with_variables(parsed("STEPTRACE", syntax::parse_switch).unwrap_or((Filter::level(1).0, false)))
    }

    /// The environment's settings, if it switches recording on.
    pub(crate) fn if_switched_on() -> Option<Self> {
        let switch = parsed("STEPTRACE", syntax::parse_switch);
        switch.filter(|&switch| is_on(switch)).map(Self::with_variables)
    }

    /// The environment's filter, if it switches recording on. A value that cannot be understood is reported later.
    pub(crate) fn filter_if_switched_on() -> Option<Filter> {
        let switch = os::variable("STEPTRACE").and_then(|text| syntax::parse_switch(text.to_str()?).ok());
        switch.filter(|&switch| is_on(switch)).map(|(levels, _)| Filter(levels))
    }

    /// Changes one setting, named and spelled as its variable is, but in lower case and without `STEPTRACE_`.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), Expected> {
        let value = syntax::trim(value);
        let text = || Some(value.to_owned()).filter(|text| !text.is_empty());
        match name {
            "filter" => (self.filter.0, self.live_control) = syntax::parse_switch(value)?,
            "dir" => self.dir = text().map(|text| with_home(&text)).ok_or(Expected("a folder"))?,
            "buffer" => self.buffer = syntax::parse_size(value)?,
            "budget" => self.budget = syntax::parse_size(value)?,
            "when_full" => self.when_full = parse_when_full(value)?,
            "clock" => self.clock = parse_clock(value)?,
            "sample" => self.sampling = Sampling::parse(value)?,
            "slow_step" => self.slow_step = Some(SlowStep::parse(value)?),
            "captures" => self.captures = parse_count(value)?,
            "capture_budget" => self.capture_budget = syntax::parse_size(value)?,
            "keep" => self.keep = Some(parse_count(value)?),
            "run" => self.run = text(),
            "rank" => self.rank = Some(parse_count(value)?),
            "ranks" => self.ranks = Some(parse_count(value)?),
            "host" => self.host = text(),
            _ => return Err(Expected("the name of a setting, such as filter, dir or buffer")),
        }
        Ok(())
    }

    pub(crate) fn clock_from_env() -> Clock {
        text("STEPTRACE_CLOCK").and_then(|text| parse_clock(&text).ok()).unwrap_or_default()
    }

    fn with_variables((levels, live_control): (Levels, bool)) -> Self {
        let default = Self::new();
        let buffer = size("STEPTRACE_BUFFER", Self::SMALLEST_BUFFER).unwrap_or(default.buffer);
        let budget = size("STEPTRACE_BUDGET", Self::SMALLEST_BUDGET).unwrap_or(default.budget);
        let (rank, launch) = (count("STEPTRACE_RANK"), Launch::from_env());
        let settings = Self {
            filter: Filter(levels),
            live_control,
            slow_step: parsed("STEPTRACE_SLOW_STEP", SlowStep::parse),
            captures: count("STEPTRACE_CAPTURES").unwrap_or(default.captures),
            capture_budget: parsed("STEPTRACE_CAPTURE_BUDGET", syntax::parse_size).unwrap_or(default.capture_budget),
            keep: count("STEPTRACE_KEEP"),
            annex: count(steptrace_format::control::ANNEX_VARIABLE),
            dir: dir().unwrap_or(default.dir),
            when_full: parsed("STEPTRACE_WHEN_FULL", parse_when_full).unwrap_or_default(),
            clock: parsed("STEPTRACE_CLOCK", parse_clock).unwrap_or_default(),
            sampling: parsed("STEPTRACE_SAMPLE", Sampling::parse).unwrap_or_default(),
            run: launch.run(),
            launch,
            rank: rank.or_else(Self::rank_from_env),
            ranks: launcher_number(&["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]),
            host: text("STEPTRACE_HOST"),
            ..default
        };
        Self { buffer, budget, ..settings }.clamped()
    }

    /// The rank that the environment gives, read without any warning.
    pub(crate) fn rank_from_env() -> Option<u64> {
        launcher_number(&["STEPTRACE_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"])
    }
}
