//! `steptrace explain`

mod text;

use steptrace_analysis::explain::hangs::History;
use steptrace_analysis::explain::{self, Options};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output;
use crate::selection::Filters;

/// Say why a run was slow, or who a hung or dead job is waiting for
///
/// It lists what cost the run most, and shows the critical path of one step: the one that --step names, the one that a
/// capture is for, or else that of the first finding. The wording can change in any release; the keys of --json do not.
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
        let context = input::context();
        let history = History::of(&chosen, &context, |attempt| self.input.read(&catalog, &[attempt]))?;
        let run = self.input.read(&catalog, &chosen);
        let mut explanation = explain::explain(&run, &self.filters.resolve(&run)?, &context, &Options::default())?;
        explanation.attempt = chosen.last().filter(|_| chosen.len() == 1).map(|attempt| attempt.number());
        history.into_iter().for_each(|history| explanation.add_history(history));
        if self.json {
            output::print_json(&explanation)?;
        } else {
            output::print(|out| text::write(out, &explanation))?;
        }
        Ok(input::conclude(&explanation.report))
    }
}
