//! `steptrace explain`

use crate::Outcome;
use crate::analysis::explain::{self, json, text};
use crate::input::{self, Input};
use crate::output;
use crate::selection::Filters;

/// Say why a step was slow, or who a hung or dead job is waiting for
///
/// Without --step, it explains the slowest step, or in a capture the one that it is for. The wording can change in any release; the keys of
/// --json do not.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace explain --step 7")]
pub(crate) struct Explain {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Explain {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let run = self.input.load()?;
        let (explanation, report) = explain::explain(&run, &self.filters.resolve(&run)?, 1)?;
        if self.json {
            let mut value = json::explanation(&run, &explanation);
            value["events"] = output::events_json(report.events);
            value["sampling"] = output::sampling::json(&report);
            value["damaged"] = report.damaged.into();
            output::print_json(&value)?;
        } else {
            output::print(|out| text::write(out, &run, &explanation))?;
        }
        Ok(input::conclude(&report))
    }
}
