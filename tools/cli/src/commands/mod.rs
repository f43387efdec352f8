//! One module per command.

mod clean;
mod completions;
mod control;
mod diff;
mod events;
mod explain;
mod export;
mod import;
mod info;
mod locate;
mod record;
mod report;
mod snapshot;
mod sql;
mod stacks;
mod steps;
mod stepstats;
mod summary;
mod top;

use crate::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Clean(clean::Clean),
    Completions(completions::Completions),
    Control(control::Control),
    Diff(diff::Diff),
    Events(events::Events),
    Explain(explain::Explain),
    Export(export::Export),
    Import(import::Import),
    Info(info::Info),
    Locate(locate::Locate),
    Record(record::Record),
    Report(report::Report),
    Snapshot(snapshot::Snapshot),
    Sql(sql::Sql),
    Stacks(stacks::Stacks),
    Steps(steps::Steps),
    Stepstats(stepstats::Stepstats),
    Summary(summary::Summary),
    Top(top::Top),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Clean(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Control(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Events(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Info(command) => command.run(),
            Self::Locate(command) => command.run(),
            Self::Record(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Snapshot(command) => command.run(),
            Self::Sql(command) => command.run(),
            Self::Stacks(command) => command.run(),
            Self::Steps(command) => command.run(),
            Self::Stepstats(command) => command.run(),
            Self::Summary(command) => command.run(),
            Self::Top(command) => command.run(),
        }
    }
}
