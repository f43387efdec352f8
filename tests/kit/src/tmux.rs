//! A real terminal to run a program in.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// A tmux server on a socket of its own, with one window. Dropping this ends it.
pub struct Tmux(TempDir);

impl Tmux {
    /// Runs the program and the arguments of `command` in a window of 100 by 30, in [`Self::folder`].
    /// Returns `None` if the machine [lacks](crate::lacks) tmux.
    pub fn start(command: &Command) -> Option<Self> {
        (!crate::lacks(Command::new("tmux").arg("-V").output().is_ok(), "tmux")).then_some(())?;
        let tmux = Self(tempfile::tempdir().expect("a temporary folder"));
        let mut start = tmux.command(&["new-session", "-d", "-x", "100", "-y", "30"]);
        let started = start.arg(command.get_program()).args(command.get_args()).status();
        assert!(started.expect("tmux starts").success());
        Some(tmux)
    }

    /// Its temporary folder.
    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.env_remove("TMUX").current_dir(self.folder());
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.folder().join("socket")).args(words);
        command
    }

    /// Runs one of tmux's commands, and returns what it prints.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        let output = self.command(words).output().expect("tmux starts");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).expect("the output is UTF-8")
    }

    /// Waits until the screen has, for each item, a line with all its texts. Returns the screen.
    #[track_caller]
    pub fn shows(&self, lines: &[&[&str]]) -> String {
        let start = Instant::now();
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            let is_shown = |texts: &&[&str]| screen.lines().any(|line| texts.iter().all(|text| line.contains(text)));
            if lines.iter().all(is_shown) {
                return screen;
            }
            assert!(start.elapsed() < Duration::from_secs(180), "{lines:?} never showed in:\n{screen}");
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).output();
    }
}
