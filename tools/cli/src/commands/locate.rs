//! `steptrace locate`, which is hidden: the Python package asks it which runs it opens. It decodes no events.

use crate::input::Input;
use crate::runs::default_dir;
use crate::{Outcome, output};

#[derive(clap::Args)]
#[command(hide = true)]
pub(crate) struct Locate {
    #[command(flatten)]
    input: Input,
}

impl Locate {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let catalog = self.input.runs.catalog()?;
        let chosen = self.input.choose(&catalog, false)?;
        let mut runs: Vec<_> = chosen.iter().map(|attempt| attempt.run().id()).collect();
        runs.dedup();
        output::print_json(&serde_json::json!({ "default_path": default_dir().to_string_lossy(), "runs": runs }))?;
        Ok(Outcome::Done)
    }
}
