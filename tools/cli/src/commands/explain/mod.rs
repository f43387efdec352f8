//! `steptrace explain`

mod text;

use crate::Outcome;
use crate::input::{self, Input};
use crate::output;
use crate::selection::Filters;
use steptrace_analysis::explain::attempts::History;
use steptrace_analysis::explain::{self, json};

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
        let catalog = self.input.runs.catalog()?;
        let chosen = self.input.choose(&catalog, false)?;
        let history = History::of(&chosen, |attempt| self.input.read(&catalog, &[attempt]));
        let run = self.input.read(&catalog, &chosen);
        let (mut explanation, report) = explain::explain(&run, &self.filters.resolve(&run)?, 1)?;
        explanation.restarts = history.as_ref().map(|history| history.text(&explanation));
        if self.json {
            let mut value = json::explanation(&run, &explanation);
            value["attempt"] = chosen.last().filter(|_| chosen.len() == 1).map(|attempt| attempt.number()).into();
            value["other_attempts"] = history.map_or_else(|| serde_json::json!([]), |history| history.to_json());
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
