//! One module per command.

mod export;
mod info;
mod record;
mod snapshot;
mod stepstats;

use crate::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Export(export::Export),
    Info(info::Info),
    Record(record::Record),
    Snapshot(snapshot::Snapshot),
    Stepstats(stepstats::Stepstats),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Export(command) => command.run(),
            Self::Info(command) => command.run(),
            Self::Record(command) => command.run(),
            Self::Snapshot(command) => command.run(),
            Self::Stepstats(command) => command.run(),
        }
    }
}
