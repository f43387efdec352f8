//! `steptrace report`

use std::path::PathBuf;

use steptrace_export::report;

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::file;
use crate::selection::Filters;

/// Write one self-contained page: findings, step times, timelines, counters, ops, transfers and loss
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
        let (run, selection, explanation) = super::explain::explained(&self.input, &self.filters, &report::EXPLAIN)?;
        file::write_whole(&self.output, |out| {
            Ok(report::write(&run, &selection, &input::context(), &explanation, out)?)
        })?;
        Ok(input::conclude(&explanation.report))
    }
}
