//! `steptrace diff`

mod text;
mod window;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use steptrace_analysis::diff;
use steptrace_decode::StepChoice;
use steptrace_format::syntax::{self, Expected};

use self::window::Window;
use crate::input::{self, Input};
use crate::output::{self, note, table};
use crate::runs::Runs;
use crate::selection::{Filters, parse_step};
use crate::{Outcome, WrongUsage};

/// Show what changed between two runs, two steps or two windows, apart from noise
///
/// A and B are each a path, a run's id or a step's id. PATH@STEP and RUN@STEP name a step of any run.
/// A window is a range of times or of steps, such as 10s..20s, @-10s.. or PATH@100..199.
/// With a data folder alone, or nothing, it compares the two newest runs.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  steptrace diff before/ after/ --fail-above 5%\n  steptrace diff 6 7\n  \
                        steptrace diff 10s..20s @-10s..")]
pub(crate) struct Diff {
    /// The baseline
    a: Option<PathBuf>,
    /// What to compare with it
    b: Option<PathBuf>,
    /// Where the runs and steps that ids name are [default: $STEPTRACE_DIR, else ./steptrace.data]
    path: Option<PathBuf>,
    /// Exit with 1 if steps are slower beyond noise, and by more than this. With filters, if the chosen ops are
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Print this many rows of each table, or all for 0. JSON has all
    #[arg(long, value_name = "ROWS", default_value_t = 25)]
    top: usize,
    #[command(flatten)]
    style: output::Style,
    /// Read this attempt of each side in place of the latest, or these two, such as 0,1
    #[arg(long, value_name = "N[,N]", value_delimiter = ',')]
    attempt: Vec<usize>,
    /// Keep each host's own clock, in place of aligning them by their transfers and collectives
    #[arg(long)]
    no_align: bool,
    #[command(flatten)]
    filters: Filters,
}

fn parse_percent(text: &str) -> Result<f64, Expected> {
    let text = syntax::trim(text);
    let percent = text.strip_suffix('%').unwrap_or(text).trim().parse::<f64>().ok();
    percent.filter(|percent| percent.is_finite() && *percent >= 0.0).ok_or(Expected("a percentage such as 5% or 2.5"))
}

struct Side {
    input: Input,
    step: Option<StepChoice>,
    window: Option<Window>,
}

impl Side {
    fn new(input: Input, step: Option<StepChoice>) -> Self {
        Self { input, step, window: None }
    }
}

impl Diff {
    fn input(&self, path: Option<&Path>, run: Option<&str>) -> Input {
        let (paths, run) = (path.into_iter().map(Path::to_owned).collect(), run.map(str::to_owned));
        Input { runs: Runs { paths, run, all_runs: false }, attempt: None, no_align: self.no_align }
    }

    fn side(&self, operand: &Path) -> Result<Side> {
        let (folder, step) = (self.path.as_deref(), self.filters.step.clone());
        let Some(text) = operand
            .to_str()
            .filter(|&text| text != "-" && !operand.exists() && (text.contains('@') || !is_in_archive(operand)))
        else {
            return Ok(Side::new(self.input(Some(operand), None), step));
        };
        let (source, part) = text.rsplit_once('@').unwrap_or(("", text));
        let input = match source {
            "" => self.input(folder, None),
            _ if Path::new(source).exists() || is_in_archive(Path::new(source)) => {
                self.input(Some(Path::new(source)), None)
            }
            _ => self.input(folder, Some(source)),
        };
        if let Some(window) = Window::parse(part) {
            return Ok(Side { input, step, window: Some(window) });
        }
        if let Some(step) = parse_step(part).ok().filter(|_| text.contains('@')) {
            return Ok(Side::new(input, Some(step)));
        }
        let catalog = self.input(folder, None).runs.catalog();
        let has_run = |test: &dyn Fn(&str) -> bool| catalog.iter().flat_map(|all| all.runs()).any(|run| test(run.id()));
        match parse_step(text) {
            Ok(step) if !has_run(&|id| id == text) => Ok(Side::new(self.input(folder, None), Some(step))),
            _ if has_run(&|id| id.starts_with(text)) => Ok(Side::new(self.input(folder, Some(text)), step)),
            _ if part.contains("..") && !part.contains('/') => {
                bail!(
                    "{text:?} is no path, run or window; a window has two times, as in 10s..20s, or two steps, as in 100..199"
                )
            }
            _ => bail!("{text:?} is no path, run or step; `steptrace info --all-runs` lists the runs"),
        }
    }

    fn sides(&self) -> Result<[Side; 2]> {
        if let (Some(a), Some(b)) = (&self.a, &self.b) {
            if self.path.is_some() && a.exists() && b.exists() {
                return Err(WrongUsage("compare two paths, not three".to_owned()).into());
            }
            return Ok([self.side(a)?, self.side(b)?]);
        }
        let catalog = self.input(self.a.as_deref(), None).runs.catalog()?;
        let attempts: Vec<_> = catalog.runs().iter().flat_map(|run| run.attempts()).collect();
        let Some(&[older, newest]) = attempts.last_chunk() else {
            bail!("there is only one run; name two paths, runs or steps to compare");
        };
        // Two attempts that are named are those of the newest run.
        Ok([if self.attempt.len() == 2 { newest } else { older }, newest].map(|attempt| Side {
            input: Input { attempt: Some(attempt.number()), ..self.input(self.a.as_deref(), Some(attempt.run().id())) },
            step: self.filters.step.clone(),
            window: None,
        }))
    }

    pub(crate) fn run(self) -> Result<Outcome> {
        if self.attempt.len() > 2 {
            return Err(WrongUsage("--attempt takes one attempt, or one for each side".to_owned()).into());
        }
        let [mut a, mut b] = self.sides()?;
        a.input.attempt = self.attempt.first().copied().or(a.input.attempt);
        b.input.attempt = self.attempt.last().copied().or(b.input.attempt);
        if a.step.is_some() != b.step.is_some() {
            return Err(WrongUsage("compare a run with a run, or a step with a step".to_owned()).into());
        }
        let first = a.input.load()?;
        let is_one_run = (&a.input.runs, a.input.attempt) == (&b.input.runs, b.input.attempt);
        let second = if is_one_run { None } else { Some(b.input.load()?) };
        let runs = [&first, second.as_ref().unwrap_or(&first)];
        let mut selections = [self.filters.resolve(runs[0])?, self.filters.resolve(runs[1])?];
        (selections[0].step, selections[1].step) = (a.step.clone(), b.step.clone());
        for ((side, run), selection) in [&a, &b].into_iter().zip(runs).zip(&mut selections) {
            side.window.iter().try_for_each(|window| window.apply(run, selection))?;
        }
        let mut diff = diff::diff(runs, selections.each_ref(), &input::context())?;
        if diff.basis == diff::Basis::Calls && (a.window.is_some() || b.window.is_some()) {
            for (side, run) in [&a, &b].into_iter().zip(runs) {
                side.window.iter().try_for_each(|window| window.check_is_in(run))?;
            }
            note(format_args!("a window has no whole step, so total times are compared; give windows of one length"));
        }
        if let Some(percent) = self.fail_above {
            // A gate that has nothing to judge would pass whatever happened.
            if diff.total.change.rounded_ns().contains(&0) {
                bail!("a side has no finished span that matches, so --fail-above has nothing to judge");
            }
            diff.fail_above(percent);
        }
        let printed = self.style.print(&diff, |out| text::write(out, &diff, table::most_rows(self.top)));
        let outcomes: Vec<_> = [&diff.a.report, &diff.b.report]
            .into_iter()
            .take(if is_one_run { 1 } else { 2 })
            .map(input::conclude)
            .collect();
        // The verdict holds even if the reader of the output has left.
        if let Some(percent) = self.fail_above.filter(|_| diff.failed) {
            note(format_args!("the change of {} is above the limit of {percent}%", text::relative(&diff.total.change)));
            return Ok(Outcome::Exit(1));
        }
        printed?;
        Ok(if outcomes.contains(&Outcome::Damaged) { Outcome::Damaged } else { Outcome::Done })
    }
}

/// Whether the path leads through a file, as that of a capture in an archive does.
fn is_in_archive(path: &Path) -> bool {
    path.ancestors().any(Path::is_file)
}
