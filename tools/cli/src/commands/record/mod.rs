//! `steptrace record`

mod destination;
mod follow;
mod peers;
mod program;
pub(super) mod ring_folder;
mod signals;
mod to_archive;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use steptrace_decode::{Catalog, Description, RunEntry};

use self::program::{Family, Program};
use self::signals::Relay;
use self::to_archive::Target;
use crate::output::note;
use crate::runs::Runs;
use crate::{Outcome, WrongUsage};

const NOTHING_RECORDED: &str =
    "nothing was recorded; the program has to use the steptrace crate, without its `off` feature";

/// Run a program with recording on, then print its summary
#[derive(clap::Args)]
#[command(after_help = "Examples:
  steptrace record -- ./train --epochs 3
  steptrace record -o run.steptrace -- ./train
  steptrace record -o run.steptrace --attach /var/lib/server/steptrace.data")]
pub(crate) struct Record {
    /// Keep the whole run in this archive, however long it is. The summary then goes to stderr
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// In place of a command, follow the program that records into this folder [default: $STEPTRACE_DIR, else
    /// ./steptrace.data]
    #[arg(long, value_name = "PATH", num_args = 0.., requires = "output", conflicts_with = "command")]
    attach: Option<Vec<PathBuf>>,
    /// Attach to the run whose id is or starts with this, in place of the newest that is running
    #[arg(long, value_name = "ID", requires = "attach", conflicts_with = "command")]
    run: Option<String>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(value_name = "CMD", required_unless_present = "attach", trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Record {
    pub(crate) fn run(self) -> Result<Outcome> {
        let Some(path) = &self.output else { return self.into_data_folder() };
        if path == Path::new("-") {
            return Err(WrongUsage("stdout is the program's; give -o a file or a named pipe".to_owned()).into());
        }
        let target = Target { path, is_quiet: self.quiet };
        match self.attach {
            Some(paths) => target.attach(Runs { paths, run: self.run, all_runs: false }),
            None => target.run(&self.command),
        }
    }

    fn into_data_folder(self) -> Result<Outcome> {
        let dir = std::path::absolute(crate::runs::default_dir())?;
        let earlier: HashSet<u64> = recordings(&dir).iter().map(|found| found.id).collect();
        let (mut program, relay) = (Program::new(&self.command, &dir), Relay::install());
        let status = match program.start(&relay) {
            Ok(child) => Family::new(child).wait(&relay)?,
            Err(code) => return Ok(Outcome::Exit(code)),
        };
        drop(relay);
        let mut new = recordings(&dir);
        new.retain(|found| !earlier.contains(&found.id));
        // Other programs can record into the folder meanwhile, and this one can name its run itself.
        let is_its_own =
            |found: &Description| program.run.is_some() && [&found.run, &found.made_up_run].contains(&&program.run);
        if new.iter().any(is_its_own) {
            new.retain(is_its_own);
        }
        if new.is_empty() {
            note(format_args!("{NOTHING_RECORDED}"));
        } else if !self.quiet {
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
