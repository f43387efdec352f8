//! Starting the program with recording on.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Child, Command};

use steptrace_format::syntax;

use super::signals::Relay;
use crate::output::note;

/// Where the recorder looks for a run's id when `STEPTRACE_RUN` is unset.
const LAUNCHER_RUNS: [&str; 4] = ["TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID"];

/// A variable's text, unless it is unset or blank.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(syntax::trim(&std::env::var_os(name)?.to_string_lossy()).to_owned()).filter(|text| !text.is_empty())
}

fn is_recording_on() -> bool {
    let Some(text) = variable("STEPTRACE") else { return false };
    let levels = syntax::parse_levels(&text);
    let is_standby = syntax::normalize(&text).contains("standby");
    if let (Err(expected), false) = (levels, is_standby) {
        note(format_args!("using 1 in place of STEPTRACE={text:?}: {expected}"));
    }
    is_standby || levels.is_ok_and(|levels| levels.iter().any(|&level| level > 0))
}

pub(super) struct Program {
    pub(super) command: Command,
    /// The run's id, unless a launcher gives it.
    pub(super) run: Option<String>,
}

impl Program {
    /// `words` are the program and its arguments. It will record into `dir`, which is absolute.
    pub(super) fn new(words: &[OsString], dir: &Path) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("STEPTRACE_DIR", dir);
        if !is_recording_on() {
            command.env("STEPTRACE", "1");
        }
        let has_launcher = LAUNCHER_RUNS.iter().any(|name| variable(name).is_some_and(|id| id != "none"));
        let new_id = || format!("{:016x}", RandomState::new().hash_one(std::process::id()));
        let run = variable("STEPTRACE_RUN").or_else(|| (!has_launcher).then(new_id));
        command.envs(run.iter().map(|id| ("STEPTRACE_RUN", id)));
        Self { command, run }
    }

    /// If the program cannot start, says why and returns the exit code that a shell would.
    pub(super) fn start(&mut self, relay: &Relay) -> Result<Child, u8> {
        let child = self.command.spawn().map_err(|error| {
            note(format_args!("cannot run {}: {error}", self.command.get_program().display()));
            if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
        })?;
        relay.aim_at(Some(child.id()));
        Ok(child)
    }
}
