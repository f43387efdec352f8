//! `steptrace record`

mod program;
mod signals;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use steptrace_decode::{Catalog, Description, RunEntry};

use self::program::Program;
use self::signals::Relay;
use crate::output::note;
use crate::{Outcome, input};

const NOTHING_RECORDED: &str =
    "nothing was recorded; the program has to use the steptrace crate, without its `off` feature";

/// Run a program with recording on, then print its summary
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace record -- ./train --epochs 3")]
pub(crate) struct Record {
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Record {
    pub(crate) fn run(self) -> Result<Outcome> {
        let dir = std::path::absolute(input::default_dir())?;
        let earlier: HashSet<u64> = recordings(&dir).iter().map(|found| found.id).collect();
        let (mut program, relay) = (Program::new(&self.command, &dir), Relay::install());
        let status = match program.start(&relay) {
            Ok(mut child) => child.wait()?,
            Err(code) => return Ok(Outcome::Exit(code)),
        };
        relay.aim_at(None);
        drop(relay);
        let mut new = recordings(&dir);
        new.retain(|found| !earlier.contains(&found.id));
        // Other programs can record into the folder meanwhile, and this one can name its run itself.
        if new.iter().any(|found| found.run == program.run) {
            new.retain(|found| found.run == program.run);
        }
        if new.is_empty() {
            note(format_args!("{NOTHING_RECORDED}"));
        } else if !signals::is_interrupted() {
            print_summary(new.into_iter().map(|found| found.path));
        }
        Ok(Outcome::Exit(signals::end_like(status)))
    }
}

fn recordings(dir: &Path) -> Vec<Description> {
    let all = |catalog: Catalog| catalog.runs().iter().flat_map(RunEntry::processes).cloned().collect();
    Catalog::open([dir]).map(all).unwrap_or_default()
}

/// The paths are absolute. A failure is reported, and leaves the exit status to the program.
fn print_summary(paths: impl IntoIterator<Item = PathBuf>) {
    let words = ["steptrace", "summary", "--all-runs"].map(OsString::from);
    crate::run(words.into_iter().chain(paths.into_iter().map(OsString::from)));
}
