//! `steptrace summary`

mod cells;
mod groups;
mod text;

use steptrace_analysis::summary::{self, GroupKey};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::{self, table};
use crate::selection::{self, Filters};

const DEFAULT_TOP: usize = 25;
/// With a key, each name takes several rows.
const DEFAULT_TOP_NAMES: usize = 5;

/// Show where the time went: by op type, name and category
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  steptrace summary --step 12 --category compute --top 10\n  \
                        steptrace summary --by batch_size --where 'tenant=eu-*'")]
pub(crate) struct Summary {
    #[command(flatten)]
    input: Input,
    /// Divide each name by a field, by thread, tid, process, rank, host, device, session or step, or by time:10s
    #[arg(long, value_name = "KEY")]
    by: Option<GroupKey>,
    /// Print this many names in each table, or all for 0. JSON has all [default: 25, and 5 with --by]
    #[arg(long, value_name = "ROWS")]
    top: Option<usize>,
    #[command(flatten)]
    style: output::Style,
    #[command(flatten)]
    filters: Filters,
}

impl Summary {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let (run, context) = (self.input.load()?, input::context());
        let selection = self.filters.resolve(&run)?;
        let top = |default| table::most_rows(self.top.unwrap_or(default));
        let summary = if let Some(key) = &self.by {
            let grouped = summary::summary_by(&run, &selection, key, &context).map_err(selection::of_fields)?;
            self.style.print(&grouped, |out| groups::write(out, &grouped, key, top(DEFAULT_TOP_NAMES)))?;
            grouped.summary
        } else {
            let summary = summary::summary(&run, &selection, &context)?;
            self.style.print(&summary, |out| text::write(out, &summary, top(DEFAULT_TOP)))?;
            summary
        };
        Ok(input::conclude(&summary.report))
    }
}
