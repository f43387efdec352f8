//! Starting the program with recording on, and waiting for it.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use steptrace_format::syntax;

use super::signals::Relay;
use crate::output::note;

/// Where the recorder looks for a run's id when `STEPTRACE_RUN` is unset.
const LAUNCHER_RUNS: [&str; 4] = ["TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID"];
/// Names the library that NVTX loads as its tool.
const NVTX_TOOL: &str = "NVTX_INJECTION64_PATH";

/// A variable's text, unless it is unset or blank.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(syntax::trim(&std::env::var_os(name)?.to_string_lossy()).to_owned()).filter(|text| !text.is_empty())
}

/// The libsteptrace that was built or installed with this tool.
fn library() -> Option<PathBuf> {
    let tool = std::env::current_exe().ok()?;
    let (bin, prefix) = (tool.parent()?, tool.ancestors().nth(2)?);
    let folders = [bin.to_owned(), prefix.join("lib"), prefix.join("lib64")];
    let of_debian = prefix.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH));
    folders.into_iter().chain([of_debian]).map(|folder| folder.join("libsteptrace.so")).find(|path| path.is_file())
}

fn is_recording_on() -> bool {
    let Some(text) = variable("STEPTRACE") else { return false };
    let switch = syntax::parse_switch(&text)
        .inspect_err(|expected| note(format_args!("using 1 in place of STEPTRACE={text:?}: {expected}")));
    switch.is_ok_and(|(levels, is_standby)| is_standby || levels.iter().any(|&level| level > 0))
}

pub(super) struct Program {
    pub(super) command: Command,
    /// The id that the program gets, unless a launcher has given one. A launcher that it starts overrides
    /// one that is made up.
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
        if std::env::var_os(NVTX_TOOL).is_none() {
            command.envs(library().map(|path| (NVTX_TOOL, path)));
        }
        let has_launcher = LAUNCHER_RUNS.iter().any(|name| variable(name).is_some_and(|id| id != "none"));
        let new_id = || format!("{:016x}", RandomState::new().hash_one(std::process::id()));
        let given = variable("STEPTRACE_RUN");
        let made_up = (given.is_none() && !has_launcher).then(new_id);
        command.envs(made_up.iter().map(|id| ("STEPTRACE_MADE_UP_RUN", id)));
        let run = given.or(made_up);
        command.envs(run.iter().map(|id| ("STEPTRACE_RUN", id)));
        Self { command, run }
    }

    /// If the program cannot start, says why and returns the exit code that a shell would.
    pub(super) fn start(&mut self, relay: &Relay) -> Result<Child, u8> {
        relay.spawn(&mut self.command).map_err(|error| {
            note(format_args!("cannot run {}: {error}", self.command.get_program().display()));
            if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
        })
    }
}

/// The program, and the descendants that have lost their parents.
pub(super) struct Family {
    program: Child,
    status: Option<ExitStatus>,
}

impl Family {
    /// Makes orphans the tool's children, so that it knows whether any are left.
    pub(super) fn adopt_orphans() {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    }

    pub(super) fn new(program: Child) -> Self {
        Self { program, status: None }
    }

    /// How the program ended, once it has been reaped.
    pub(super) fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// Reaps those that have ended, and returns whether any are left.
    pub(super) fn reap(&mut self, relay: &Relay) -> io::Result<bool> {
        self.reap_or_wait(relay, false)
    }

    /// Waits for the program.
    pub(super) fn wait(&mut self, relay: &Relay) -> io::Result<ExitStatus> {
        self.reap_or_wait(relay, true)?;
        self.status.ok_or_else(|| io::Error::other("the program's exit status is lost"))
    }

    #[cfg(unix)]
    fn reap_or_wait(&mut self, relay: &Relay, waits: bool) -> io::Result<bool> {
        use rustix::process::{Pid, WaitOptions, wait};
        loop {
            match wait(if waits && self.status.is_none() { WaitOptions::empty() } else { WaitOptions::NOHANG }) {
                Ok(None) => return Ok(true),
                Err(error) if error.kind() != ErrorKind::Interrupted => {
                    return self.status.map(|_| false).ok_or(error.into());
                }
                Ok(Some((pid, status))) if pid == Pid::from_child(&self.program) && self.status.is_none() => {
                    relay.aim_at(None);
                    self.status = Some(std::os::unix::process::ExitStatusExt::from_raw(status.as_raw()));
                }
                _ => {}
            }
        }
    }

    #[cfg(not(unix))]
    fn reap_or_wait(&mut self, _: &Relay, waits: bool) -> io::Result<bool> {
        self.status = if waits { Some(self.program.wait()?) } else { self.program.try_wait()? };
        Ok(self.status.is_none())
    }
}

/// Keeps what the tool prints from now on out of the program's output.
pub(super) fn send_stdout_to_stderr() {
    #[cfg(unix)]
    let _ = rustix::stdio::dup2_stdout(io::stderr());
}
