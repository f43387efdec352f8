//! `steptrace snapshot`

use std::path::{Path, PathBuf};

use anyhow::Result;
use steptrace_decode::Report;
use steptrace_decode::archive::{self, Copied};
use steptrace_format::syntax;

use crate::input;
use crate::output::{self, file, note, units};
use crate::runs::Runs;
use crate::{Outcome, WrongUsage};

/// Save what a running or dead program has recorded, with its captures, to one archive
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace snapshot --last 10s -o hang.steptrace")]
pub(crate) struct Snapshot {
    #[command(flatten)]
    runs: Runs,
    /// The archive to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Only this much of the end of the run, such as 10s, rounded up to whole blocks. Open spans and captures are all kept
    #[arg(long, value_name = "DURATION", value_parser = syntax::parse_duration, allow_hyphen_values = true)]
    last: Option<u64>,
}

impl Snapshot {
    pub(crate) fn run(self) -> Result<Outcome> {
        if output::place::Place::is_terminal(&self.output) {
            return Err(WrongUsage("an archive is not text; give a file, or redirect stdout".to_owned()).into());
        }
        let catalog = self.runs.catalog()?;
        let runs = self.runs.choose(&catalog)?;
        let options = archive::Options { last_ns: self.last, ..archive::Options::default() };
        let copied = file::write_archive(&self.output, &self.runs.sources()?, |out| {
            Ok(archive::snapshot(&catalog, &runs, options, output::byte_counter("archiving").wrap_write(out))?)
        })?;
        Ok(announce(&self.output, copied))
    }
}

/// Says what has been written, and what was damaged.
pub(super) fn announce(path: &Path, copied: Copied) -> Outcome {
    let plural = if copied.processes == 1 { "" } else { "es" };
    let captures = match copied.captures {
        0 => String::new(),
        count => format!(" with {}", units::counted(count as u64, "capture")),
    };
    let sampled = if copied.is_sampled { ", sampled" } else { "" };
    note(format_args!(
        "wrote {}: {} process{plural}{captures}{sampled}, {}",
        path.display(),
        copied.processes,
        units::bytes(copied.bytes)
    ));
    let mut report = Report::default();
    (report.damaged, report.damage) = (copied.damaged, copied.damage);
    input::conclude(&report)
}
