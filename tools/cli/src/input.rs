//! Choosing the recordings to read, decoding them with a progress bar, and reporting loss.

use std::path::PathBuf;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use steptrace_decode::{Catalog, Point, Report, Run, RunEntry, Selection, Sink, Span};
use steptrace_format::syntax;

use crate::Outcome;
use crate::output::{self, note, units};

/// The data folder that is used when none is given.
pub(crate) fn default_dir() -> PathBuf {
    let value = std::env::var_os("STEPTRACE_DIR").unwrap_or_default();
    let Some(text) = value.to_str().map(syntax::trim) else { return value.into() };
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => if text.is_empty() { "steptrace.data" } else { text }.into(),
    }
}

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct Input {
    /// Data folders, processes' folders or archives [default: $STEPTRACE_DIR, else ./steptrace.data]
    #[arg(value_name = "PATH")]
    pub(crate) paths: Vec<PathBuf>,
    /// Read the run whose id is or starts with this, in place of the newest
    #[arg(long, value_name = "ID", help_heading = "Input")]
    pub(crate) run: Option<String>,
    /// Read every run
    #[arg(long, conflicts_with = "run", help_heading = "Input")]
    pub(crate) all_runs: bool,
    /// Keep each host's own clock, in place of aligning them by their transfers and collectives
    #[arg(long, help_heading = "Input")]
    pub(crate) no_align: bool,
}

impl Input {
    pub(crate) fn catalog(&self) -> Result<Catalog> {
        let catalog = if self.paths.is_empty() { Catalog::open([default_dir()]) } else { Catalog::open(&self.paths) }?;
        for path in catalog.unfinished() {
            note(format_args!(
                "{} lacks the end of its run: `record` is still writing it, or was stopped",
                path.display()
            ));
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
        let newest = self.paths.iter().filter_map(|path| runs.iter().rposition(|run| is_under(run, path)));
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

    pub(crate) fn load(&self) -> Result<Run> {
        self.load_from(&self.catalog()?)
    }

    pub(crate) fn load_from(&self, catalog: &Catalog) -> Result<Run> {
        let mut run = catalog.load(self.choose(catalog)?);
        if !self.no_align {
            crate::analysis::align::align(&mut run);
        }
        Ok(run)
    }
}

struct WithProgress<'a, S>(&'a mut S, &'a ProgressBar);

impl<S: Sink> Sink for WithProgress<'_, S> {
    #[inline(always)]
    fn span(&mut self, span: &Span<'_>) {
        self.0.span(span);
    }

    #[inline(always)]
    fn point(&mut self, point: &Point<'_>) {
        self.0.point(point);
    }

    fn progress(&mut self, bytes: u64) {
        self.0.progress(bytes);
        self.1.inc(bytes);
    }

    fn share_done(&mut self, process: &steptrace_decode::Process, shares: usize) {
        self.0.share_done(process, shares);
    }
}

/// Streams the selected events to one sink, in order.
pub(crate) fn decode(run: &Run, selection: &Selection, sink: &mut impl Sink) -> Report {
    let bar = output::progress_bar("decoding", run.bytes(selection));
    run.decode(selection, &mut WithProgress(sink, &bar))
}

/// How many sinks [`decode_parallel`] makes.
pub(crate) fn threads() -> usize {
    /// Each sink has its own tables, so this also bounds the memory.
    const MOST_THREADS: usize = 8;
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS)
}

/// Streams the selected events to one new sink per processor, and returns those.
pub(crate) fn decode_parallel<S: Sink + Send>(
    run: &Run,
    selection: &Selection,
    new_sink: impl Fn() -> S,
) -> (Vec<S>, Report) {
    let mut sinks: Vec<S> = (0..threads()).map(|_| new_sink()).collect();
    let bar = output::progress_bar("decoding", run.bytes(selection));
    let report =
        run.decode_parallel(selection, &mut sinks.iter_mut().map(|sink| WithProgress(sink, &bar)).collect::<Vec<_>>());
    (sinks, report)
}

/// Mentions loss and damage on stderr. Every command that reads events ends with this.
pub(crate) fn conclude(report: &Report) -> Outcome {
    const SHOWN: usize = 10;
    let events = report.events;
    let written = units::count(events.written);
    if events.overwritten > 0 {
        let lost = units::count(events.overwritten);
        note(format_args!(
            "{lost} of {written} events were overwritten; raise STEPTRACE_BUFFER, or keep all with `steptrace record -o`"
        ));
    }
    if events.dropped > 0 {
        note(format_args!(
            "{} of {written} events were dropped before they reached a ring",
            units::count(events.dropped)
        ));
    }
    report.damage.iter().take(SHOWN).for_each(|damage| note(format_args!("damaged: {damage}")));
    if report.damaged > SHOWN as u64 {
        note(format_args!("damaged in {} more places", units::count(report.damaged - SHOWN as u64)));
    }
    if report.damaged > 0 { Outcome::Damaged } else { Outcome::Done }
}
