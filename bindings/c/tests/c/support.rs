//! Building the library and the programs, and running them.

use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use steptrace_decode::State;
use steptrace_testkit::{Recorded, Running, Scenario, command};

pub const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// The folder of libsteptrace.so and .a, which cargo does not build for a test by itself.
pub static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let profile = folder.file_name().filter(|&name| name != "debug").unwrap_or(OsStr::new("dev"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--package", "steptrace-c", "--profile"]).arg(profile);
    output_of(cargo.arg("--target-dir").arg(folder.parent().unwrap()));
    folder
});

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[derive(Clone, Copy, Debug, Hash)]
pub enum Link {
    Shared,
    Static,
    Nothing,
}

/// A program or a library that has been compiled.
pub struct Binary {
    pub path: PathBuf,
}

impl Binary {
    pub fn new(source: &str, link: Link) -> Self {
        Self::with_flags(source, link, &[])
    }

    pub fn with_flags(source: &str, link: Link, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (path, package) = (folder.path().join("program"), Path::new(PACKAGE));
        let mut compiler = Command::new("cc");
        compiler.args(["-std=c11", "-D_GNU_SOURCE", "-O1", "-pthread", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]);
        compiler.arg("-I").arg(package.join("include")).args(flags);
        compiler.arg(package.join("tests/c/programs").join(source)).arg("-o").arg(&path);
        match link {
            Link::Shared => {
                compiler.arg(LIBRARIES.join("libsteptrace.so")).arg(format!("-Wl,-rpath,{}", LIBRARIES.display()))
            }
            Link::Static => {
                compiler.arg(LIBRARIES.join("libsteptrace.a")).args(["-Wl,--gc-sections,--strip-debug", "-lm"])
            }
            Link::Nothing => &mut compiler,
        };
        output_of(compiler.arg("-ldl"));
        // One that a static holds is never dropped, so each run replaces the last one's.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((Path::new(source).file_name(), link, flags));
        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("c-{hash:x}"));
        std::fs::rename(path, &kept).unwrap();
        Self { path: kept }
    }

    /// `words` are the case and its arguments.
    pub fn start(&self, scenario: &Scenario, words: &[&str]) -> Running {
        scenario.spawn_program(command(&self.path).args(words))
    }

    /// Runs a case, which must succeed.
    #[track_caller]
    pub fn run_in(&self, scenario: &Scenario, words: &[&str]) -> Recorded {
        let recorded = self.start(scenario, words).wait();
        assert!(recorded.status.success(), "{words:?} ended with {}:\n{}", recorded.status, recorded.stderr);
        recorded
    }

    #[track_caller]
    pub fn run(&self, case: &str) -> Recorded {
        self.run_in(&Scenario::new(), &[case])
    }
}

pub fn states(recorded: &Recorded) -> Vec<State> {
    recorded.run().processes().iter().map(|process| process.description().state).collect()
}

/// Some fields or options, as `name=value name=value`.
pub fn listed(attributes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    Vec::from_iter(attributes.into_iter().map(|(name, value)| format!("{}={}", name.as_ref(), value.as_ref())))
        .join(" ")
}
