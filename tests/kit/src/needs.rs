//! What a test does when the machine lacks something, or has yet to do it.

use std::io::Write;
use std::time::Duration;

/// Prints a line that the test harness does not hide.
pub fn announce(line: std::fmt::Arguments<'_>) {
    let line = format!("{}: {line}\n", std::thread::current().name().unwrap_or("?"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Says so, and returns true, if the test lacks what it needs. With `NO_SKIPS` set, that fails it.
pub fn lacks(is_there: bool, what: &str) -> bool {
    if !is_there {
        assert!(std::env::var_os("NO_SKIPS").is_none(), "this test needs {what}");
        announce(format_args!("SKIPPED, because it needs {what}"));
    }
    !is_there
}

/// [`lacks`], for a program that has `--version`.
pub fn lacks_program(name: &str) -> bool {
    lacks(std::process::Command::new(name).arg("--version").output().is_ok(), name)
}

/// [`lacks`], for what this emulator cannot do.
pub fn lacks_under(emulator: &str, what: &str) -> bool {
    let is_under = std::env::var(crate::scenario::RUNNER).is_ok_and(|runner| runner.starts_with(emulator));
    lacks(!is_under, &format!("{what}, which {emulator} cannot do"))
}

/// Waits for as long as it takes, short of a hang.
#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(600), "it never happened");
        std::thread::sleep(Duration::from_micros(100));
    }
}
