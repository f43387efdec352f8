//! The body of a test, run in a child process with its own environment and data folder.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use steptrace_decode::{Catalog, Run};
use tempfile::TempDir;

use crate::Decoded;

/// In a child, says which of the test's scenarios to run.
const CHILD: &str = "STEPTRACE_TEST_SCENARIO";
/// Words to put before a test binary, such as an emulator and its options.
pub(crate) const RUNNER: &str = "STEPTRACE_TEST_RUNNER";
/// What launchers set, which would change a recording's identity.
const LAUNCHER_PREFIXES: [&str; 8] =
    ["STEPTRACE", "RANK", "MASTER_", "WORLD_SIZE", "SLURM_", "OMPI_", "PMI", "TORCHELASTIC_"];

/// A command for one of the project's binaries, through the runner and without inherited settings.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let runner = std::env::var(RUNNER).unwrap_or_default();
    let mut words = runner.split_whitespace().map(OsStr::new).chain([program.as_ref()]);
    let mut command = Command::new(words.next().expect("the program is always there"));
    command.args(words);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name != RUNNER) {
        if LAUNCHER_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// The settings of a child. It records at level 1 into a new folder, unless told otherwise.
///
/// The child runs the test from its start up to the first scenario with the same label, runs that
/// body and exits. So a test with several different bodies labels them, and makes no assertion
/// about one before it has started the others, or returns early when [`Scenario::is_child`].
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    label: String,
    variables: Vec<(OsString, OsString)>,
    dir: Option<PathBuf>,
}

impl Scenario {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether this process is a scenario's child.
    pub fn is_child() -> bool {
        std::env::var_os(CHILD).is_some()
    }

    /// Tells this body from the test's others.
    pub fn label(self, label: &str) -> Self {
        Self { label: label.to_owned(), ..self }
    }

    /// Sets a variable in the child.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Records into this data folder, in place of a new one.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// Starts `body` in a child. In a child that was started for another label, the result is hollow.
    pub fn spawn(&self, body: impl FnOnce()) -> Running {
        if let Some(label) = std::env::var_os(CHILD) {
            if label == *self.label {
                body();
                std::process::exit(0);
            }
            return Running { child: None, stdout: None, dir: PathBuf::new(), scratch: None };
        }
        let test = std::thread::current().name().expect("a test's own thread").to_owned();
        self.spawn_program(
            command(std::env::current_exe().expect("the test binary"))
                .args(["--exact", &test, "--nocapture", "--include-ignored", "--format=terse"])
                .env(CHILD, &self.label),
        )
    }

    /// Starts any program with these settings. Make its [`command`] first.
    pub fn spawn_program(&self, program: &mut Command) -> Running {
        let scratch = tempfile::tempdir().expect("a temporary folder");
        let dir = self.dir.clone().unwrap_or_else(|| scratch.path().join("data"));
        let mut child = program
            .env("STEPTRACE", "1")
            .env("STEPTRACE_DIR", &dir)
            .envs(self.variables.iter().cloned())
            .current_dir(scratch.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(scratch.path().join("stderr")).expect("a file for stderr"))
            .spawn()
            .expect("the program starts");
        Running { stdout: child.stdout.take().map(BufReader::new), child: Some(child), dir, scratch: Some(scratch) }
    }

    /// Runs `body` in a child, which must succeed.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) -> Recorded {
        let recorded = self.spawn(body).wait();
        assert!(recorded.status.success(), "the child ended with {}:\n{}", recorded.status, recorded.stderr);
        recorded
    }
}

/// A child that may still run. Dropping this kills it.
pub struct Running {
    child: Option<Child>,
    stdout: Option<BufReader<ChildStdout>>,
    dir: PathBuf,
    scratch: Option<TempDir>,
}

impl Running {
    /// The child's process. Its standard input is a pipe, so it can wait by reading that.
    pub fn child(&mut self) -> &mut Child {
        self.child.as_mut().expect("a real child")
    }

    /// The data folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Waits for the child to print a line that starts with `prefix`, and returns the rest of it.
    #[track_caller]
    pub fn wait_for(&mut self, prefix: &str) -> String {
        let Some(stdout) = &mut self.stdout else { return String::new() };
        let found =
            stdout.lines().map_while(Result::ok).find_map(|line| Some(line.strip_prefix(prefix)?.trim().to_owned()));
        found.unwrap_or_else(|| panic!("the child never printed {prefix:?}:\n{}", self.stderr()))
    }

    fn stderr(&self) -> String {
        let bytes = self.scratch.as_ref().and_then(|scratch| std::fs::read(scratch.path().join("stderr")).ok());
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(mut self) -> Recorded {
        if self.child.is_some() {
            self.child().kill().expect("the child can be killed");
        }
        self.wait()
    }

    /// Closes the child's standard input and waits for it to end.
    pub fn wait(mut self) -> Recorded {
        let (mut status, mut stdout) = (ExitStatus::default(), String::new());
        if let Some(pipe) = self.stdout.take() {
            drop(self.child().stdin.take());
            stdout = std::io::read_to_string(pipe).expect("the child's output is text");
            status = self.child().wait().expect("the child can be waited for");
        }
        Recorded { status, stdout, stderr: self.stderr(), dir: self.dir.clone(), _scratch: self.scratch.take() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.is_some() {
            let _ = self.child().kill().and_then(|()| self.child().wait());
        }
    }
}

/// A child that has ended. Dropping this removes its folder.
pub struct Recorded {
    /// How it ended.
    pub status: ExitStatus,
    /// What it printed and [`Running::wait_for`] did not take.
    pub stdout: String,
    /// What it printed to stderr.
    pub stderr: String,
    /// Its data folder.
    pub dir: PathBuf,
    _scratch: Option<TempDir>,
}

impl Recorded {
    /// All the runs in its data folder, as one.
    #[track_caller]
    pub fn run(&self) -> Run {
        let catalog = Catalog::open([&self.dir]).unwrap_or_else(|error| panic!("{error}\n{}", self.stderr));
        catalog.load(catalog.runs())
    }

    /// All of its events, which must be undamaged.
    #[track_caller]
    pub fn decode(&self) -> Decoded {
        Decoded::whole(&self.run())
    }
}
