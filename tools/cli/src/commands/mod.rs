//! One module per command.

mod info;

use crate::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Info(info::Info),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Info(command) => command.run(),
        }
    }
}
