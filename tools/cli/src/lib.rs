//! The inside of the `steptrace` tool. It is a library for its tests, benchmarks and fuzz targets only,
//! and can change in any release.
#![doc(hidden)]

mod commands;
mod following;
mod input;
mod listing;
mod output;
mod runs;
mod selection;
#[cfg(unix)]
mod signals;
mod sources;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Decodes what a program instrumented with steptrace has recorded
#[derive(Parser)]
#[command(name = "steptrace", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

/// How a command ended, when it did its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Done,
    /// The output is written, but part of the input was damaged.
    Damaged,
    /// The command has its own exit code, as `record` has the program's.
    Exit(u8),
}

/// A mistake in the arguments that shows only once they meet the recording. It exits with 2.
#[derive(Debug)]
struct WrongUsage(String);

impl std::fmt::Display for WrongUsage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for WrongUsage {}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(steptrace_export::Error::Io(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    let of_import = || error.downcast_ref().and_then(steptrace_import::Error::io_kind);
    cause.map(std::io::Error::kind).or_else(of_import) == Some(std::io::ErrorKind::BrokenPipe)
}

/// Parses the arguments as [`run`] does, and runs nothing.
pub fn check(arguments: impl IntoIterator<Item: Into<OsString> + Clone>) -> Result<(), clap::Error> {
    Arguments::try_parse_from(arguments).map(drop)
}

/// Runs the tool with these arguments, the first of which is its name, and returns its exit code.
pub fn run(arguments: impl IntoIterator<Item: Into<OsString> + Clone>) -> u8 {
    let arguments = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    match arguments.command.run() {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::Damaged) => 3,
        Ok(Outcome::Exit(code)) => code,
        // The reader, such as `head`, has all that it wants.
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            output::note(format_args!("{error:#}"));
            if error.is::<WrongUsage>() { 2 } else { 1 }
        }
    }
}

/// Runs the tool with the process's arguments.
pub fn main() -> ExitCode {
    run(std::env::args_os()).into()
}
