//! `steptrace record`, around real programs.
#![cfg(target_os = "linux")]

mod attach;
mod captures;
mod file_systems;
mod one_name;
mod pass_through;
mod signals;
mod whole_run;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use steptrace_decode::Selection;
use steptrace_testkit::Decoded;

use crate::archive::load_bytes;
use crate::tool;

/// Set in the test binary when it is the recorded program.
const IS_PROGRAM: &str = "RECORDED_BY_TEST";

/// The words that run `body`: this binary again, which runs this test up to here.
fn program(body: impl FnOnce()) -> Vec<String> {
    if std::env::var_os(IS_PROGRAM).is_some() {
        body();
        std::process::exit(0);
    }
    let (binary, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let words = [binary.to_str().unwrap(), "--exact", test.name().unwrap(), "--nocapture", "--format=terse"];
    ["env", &format!("{IS_PROGRAM}=1")].into_iter().chain(words).map(str::to_owned).collect()
}

/// In a program: tells the test its pid and its folder, and waits for a line or the end of its input.
fn pause() {
    println!("\npaused {} {}", std::process::id(), steptrace::recording_folder().unwrap().display());
    std::io::stdin().lines().next();
}

/// `steptrace record` in `scratch`.
fn record(scratch: &Path, options: &[&str], words: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = tool::command();
    command.current_dir(scratch).arg("record").args(options).arg("--").args(words);
    command
}

fn signal(pid: u32, signal: i32) {
    // SAFETY: `kill` touches no memory.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

#[track_caller]
fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "{what} never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Waits until an archive that is being written has this many events.
#[track_caller]
fn wait_for_events(archive: &Path, written: u64) {
    eventually("the archive's catching up", || {
        let mut nothing = Selection::default();
        nothing.min_duration_ns = u64::MAX;
        let run = load_bytes(&std::fs::read(archive).ok()?).ok()?;
        (Decoded::select(&run, &nothing).counts().0 >= written).then_some(())
    });
}

/// A `record` that runs. Dropping this closes the program's input, which ends its pauses.
struct Session {
    tool: Child,
    stdout: BufReader<ChildStdout>,
}

impl Session {
    fn start(command: &mut Command) -> Self {
        let mut tool = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(tool.stdout.take().unwrap()), tool }
    }

    #[track_caller]
    fn wait_for(&mut self, prefix: &str) -> String {
        let mut lines = (&mut self.stdout).lines().map_while(Result::ok);
        let found = lines.find_map(|line| Some(line.strip_prefix(prefix)?.to_owned()));
        found.unwrap_or_else(|| panic!("the program never printed {prefix:?}"))
    }

    /// Waits for the program's [`pause`], and returns its pid and its folder.
    #[track_caller]
    fn paused(&mut self) -> (u32, PathBuf) {
        let line = self.wait_for("paused ");
        let (pid, folder) = line.split_once(' ').unwrap();
        (pid.parse().unwrap(), folder.into())
    }

    fn resume(&mut self) {
        writeln!(self.tool.stdin.as_mut().unwrap()).unwrap();
    }

    /// The exit status and stderr. The program's input stays open until the tool has ended.
    fn end(mut self) -> (ExitStatus, String) {
        let stderr = std::io::read_to_string(self.tool.stderr.take().unwrap()).unwrap();
        (self.tool.wait().unwrap(), stderr)
    }
}
