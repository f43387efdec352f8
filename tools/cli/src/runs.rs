//! Finding the recordings, and choosing among their runs.

use std::path::PathBuf;

use anyhow::{Result, bail};
use steptrace_decode::{Catalog, RunEntry};
use steptrace_format::syntax;

use crate::output::note;

/// The data folder that is used when none is given.
pub(crate) fn default_dir() -> PathBuf {
    let value = std::env::var_os("STEPTRACE_DIR").unwrap_or_default();
    let Some(text) = value.to_str().map(syntax::trim) else { return value.into() };
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => if text.is_empty() { "steptrace.data" } else { text }.into(),
    }
}

#[derive(clap::Args, Clone, Debug, PartialEq, Eq)]
pub(crate) struct Runs {
    /// Data folders, processes' folders, archives, or other profilers' traces [default: $STEPTRACE_DIR, else ./steptrace.data]
    #[arg(value_name = "PATH")]
    pub(crate) paths: Vec<PathBuf>,
    /// Read the run whose id is or starts with this, in place of the newest
    #[arg(long, value_name = "ID", help_heading = "Input")]
    pub(crate) run: Option<String>,
    /// Read every run
    #[arg(long, conflicts_with = "run", help_heading = "Input")]
    pub(crate) all_runs: bool,
}

impl Runs {
    /// The folders and archives that are read.
    pub(crate) fn sources(&self) -> Result<Vec<PathBuf>> {
        let default = self.paths.is_empty().then(default_dir);
        let paths = self.paths.iter().chain(&default).map(|path| crate::sources::readable(path));
        crate::sources::with_traces_imported(paths.collect::<Result<_>>()?)
    }

    pub(crate) fn catalog(&self) -> Result<Catalog> {
        let catalog = Catalog::open(self.sources()?)?;
        for path in catalog.unfinished() {
            note(format_args!(
                "{} lacks the end of its run: `record` is still writing it, or was stopped",
                path.display()
            ));
        }
        for link in catalog.skipped_links() {
            note(format_args!("skipped the link {}: it leads nowhere, or is another user's", link.display()));
        }
        Ok(catalog)
    }

    /// The runs that the flags choose. Without flags, the newest of each path.
    pub(crate) fn choose<'a>(&self, catalog: &'a Catalog) -> Result<Vec<&'a RunEntry>> {
        let runs = catalog.runs();
        if self.all_runs {
            return Ok(runs.iter().collect());
        }
        if let Some(id) = self.run.as_deref().map(syntax::trim) {
            let exact: Vec<_> = runs.iter().filter(|run| run.id() == id).collect();
            let found =
                if exact.is_empty() { runs.iter().filter(|run| run.id().starts_with(id)).collect() } else { exact };
            if found.len() != 1 {
                let newest: Vec<_> = runs.iter().rev().take(10).map(RunEntry::id).collect();
                let problem = if found.is_empty() { "no run has" } else { "several runs have" };
                bail!("{problem} an id that starts with {id:?}; the newest are {}", newest.join(", "));
            }
            return Ok(found);
        }
        let is_under = |run: &RunEntry, path| run.processes().any(|process| process.path.starts_with(path));
        let sources = self.sources()?;
        let newest = sources.iter().filter_map(|path| runs.iter().rposition(|run| is_under(run, path)));
        let mut chosen: Vec<usize> = newest.chain(runs.len().checked_sub(1)).collect();
        chosen.sort_unstable();
        chosen.dedup();
        if chosen.len() < runs.len() {
            let ids: Vec<_> = chosen.iter().map(|&index| runs[index].id()).collect();
            note(format_args!(
                "using the newest of {} runs, {}; see --run and --all-runs",
                runs.len(),
                ids.join(" and ")
            ));
        }
        Ok(chosen.into_iter().map(|index| &runs[index]).collect())
    }
}
