//! What the fault tests share.

pub mod allocator;
pub mod os;
pub mod workload;

use std::path::{Path, PathBuf};

use steptrace_decode::{Catalog, Run, State};
use steptrace_testkit::{Decoded, Recorded, Running, Scenario};
pub use steptrace_testkit::{announce, lacks, mounts, wait_until};

/// In a child, runs `body` and exits. So all that follows in the test runs in the parent alone.
pub fn program(body: impl FnOnce()) -> Scenario {
    if Scenario::is_child() {
        Scenario::new().spawn(body);
    }
    Scenario::new()
}

/// Runs the body that was given to [`program`].
pub trait Launch {
    fn start(&self) -> Running;
    /// It must exit with 0.
    fn finish(&self) -> Recorded;
}

impl Launch for Scenario {
    fn start(&self) -> Running {
        self.spawn(|| unreachable!())
    }

    #[track_caller]
    fn finish(&self) -> Recorded {
        self.run(|| unreachable!())
    }
}

/// Which of a test's cases this child is to run.
pub fn case() -> String {
    std::env::var("CASE").expect("the test names a case")
}

/// Whether the tests run under valgrind or qemu.
pub fn is_emulated() -> bool {
    std::env::var_os("STEPTRACE_TEST_RUNNER").is_some()
}

/// A count under emulation, in `cargo test`, and in `scripts/long-tests`.
pub fn sized(emulated: u64, short: u64, long: u64) -> u64 {
    match (is_emulated(), std::env::var_os("LONG_TESTS")) {
        (true, _) => emulated,
        (_, None) => short,
        (_, Some(_)) => long,
    }
}

/// In a child, tells the parent and waits to be killed, or for [`Running::wait`].
pub fn pause() {
    println!("paused");
    std::io::stdin().lines().next();
}

pub fn ticks(count: u64) {
    (0..count).for_each(|index| steptrace::instant!("tick", index = index));
}

#[track_caller]
pub fn load(dir: &Path) -> Run {
    let catalog = Catalog::open([dir]).unwrap_or_else(|error| panic!("{error}"));
    catalog.load(catalog.runs())
}

pub fn states(run: &Run) -> Vec<State> {
    run.processes().iter().map(|process| process.description().state).collect()
}

/// What each process wrote.
pub fn written(decoded: &Decoded) -> Vec<u64> {
    decoded.report.processes.iter().map(|process| process.events.written).collect()
}

/// The one line that the child printed to stderr.
#[track_caller]
pub fn only_warning(recorded: &Recorded) -> &str {
    let text = recorded.stderr.trim_end();
    assert!(text.starts_with("steptrace: ") && text.lines().count() == 1, "expected one warning, and found {text:?}");
    text
}

/// The number that the child printed after `prefix`.
#[track_caller]
pub fn printed(recorded: &Recorded, prefix: &str) -> u64 {
    let number = recorded.stdout.lines().find_map(|line| line.strip_prefix(prefix)?.trim().parse().ok());
    number.unwrap_or_else(|| panic!("no {prefix:?} in {:?}", recorded.stdout))
}

pub fn entries(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The space that a folder's files take on their file system.
pub fn bytes_in(folder: &Path) -> u64 {
    use std::os::unix::fs::MetadataExt;
    entries(folder).iter().map(|file| file.metadata().unwrap().blocks() * 512).sum()
}
