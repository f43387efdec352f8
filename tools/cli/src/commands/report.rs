//! `steptrace report`

use std::path::PathBuf;

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::file;
use crate::selection::Filters;

/// Write one self-contained page: step times, the slowest steps explained, ops, transfers and loss
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace report -o report.html")]
pub(crate) struct Report {
    #[command(flatten)]
    input: Input,
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

impl Report {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let run = self.input.load()?;
        let selection = self.filters.resolve(&run)?;
        let report =
            file::write_whole(&self.output, |out| Ok(steptrace_export::report::write(out, &run, &selection)?))?;
        Ok(input::conclude(&report))
    }
}
