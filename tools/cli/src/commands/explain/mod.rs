//! `steptrace explain`

mod text;

use steptrace_analysis::explain::hangs::History;
use steptrace_analysis::explain::{self, Explanation, Options};
use steptrace_decode::{Run, Selection};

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
    #[command(flatten)]
    style: output::Style,
    #[command(flatten)]
    filters: Filters,
}

/// Explains the chosen attempt, with how the others ended.
pub(crate) fn explained(
    input: &Input,
    filters: &Filters,
    options: &Options,
) -> anyhow::Result<(Run, Selection, Explanation)> {
    let catalog = input.runs.catalog()?;
    let chosen = input.choose(&catalog, false)?;
    let context = input::context();
    let history = History::of(&chosen, &context, |attempt| input.read(&catalog, &[attempt]))?;
    let run = input.read(&catalog, &chosen);
    let selection = filters.resolve(&run)?;
    let mut explanation = explain::explain(&run, &selection, &context, options)?;
    explanation.attempt = chosen.last().filter(|_| chosen.len() == 1).map(|attempt| attempt.number());
    history.into_iter().for_each(|history| explanation.add_history(history));
    Ok((run, selection, explanation))
}

impl Explain {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let (.., explanation) = explained(&self.input, &self.filters, &Options::default())?;
        self.style.print(&explanation, |out| text::write(out, &explanation))?;
        Ok(input::conclude(&explanation.report))
    }
}
