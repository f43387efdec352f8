//! `steptrace export`

use std::path::PathBuf;

use crate::export::Format;
use crate::input::{self, Input};
use crate::selection::Filters;
use crate::{Outcome, WrongUsage};

/// Write the events for a viewer or a query engine
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  steptrace export -o trace.pftrace\n  steptrace export --step 7 -o step7.json\n  \
                        steptrace export --format parquet -o /shared/tables")]
pub(crate) struct Export {
    #[command(flatten)]
    input: Input,
    /// The format [default: from the ending of the output's name]
    #[arg(long, short, ignore_case = true)]
    format: Option<Format>,
    /// The file to write, or - for stdout. A folder for parquet, and if you like for xspace
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

impl Export {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let format = self.format.or_else(|| Format::of(&self.output)).ok_or_else(|| {
            let name = self.output.display();
            WrongUsage(format!(
                "cannot tell the format from the name {name}; add --format perfetto, chrome, xspace, folded or parquet"
            ))
        })?;
        let run = self.input.load()?;
        let report = format.write(&run, &self.filters.resolve(&run)?, &self.output)?;
        Ok(input::conclude(&report))
    }
}
