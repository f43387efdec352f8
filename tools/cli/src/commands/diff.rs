//! `steptrace diff`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use steptrace_decode::{Run, StepChoice};
use steptrace_format::syntax::{self, Expected};

use crate::input::{self, Input};
use crate::output::table::Table;
use crate::output::{self, note, plain, units};
use crate::runs::Runs;
use crate::selection::{Filters, parse_step};
use crate::{Outcome, WrongUsage};
use steptrace_analysis::diff::{self, Basis, Change, Line, Verdict};
use steptrace_decode::Row as Key;

/// Show what changed between two runs or two steps, apart from noise
///
/// A and B are each a path, a run's id or a step's id. PATH@STEP and RUN@STEP name a step of any run.
/// With a data folder alone, or nothing, it compares the two newest runs.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  steptrace diff before/ after/ --fail-above 5%\n  steptrace diff 6 7")]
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
    /// Print JSON
    #[arg(long)]
    json: bool,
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
            return Ok(Side { input: self.input(Some(operand), None), step });
        };
        if let Some((source, Ok(step))) = text.rsplit_once('@').map(|(source, step)| (source, parse_step(step))) {
            let input = match source {
                "" => self.input(folder, None),
                _ if Path::new(source).exists() || is_in_archive(Path::new(source)) => {
                    self.input(Some(Path::new(source)), None)
                }
                _ => self.input(folder, Some(source)),
            };
            return Ok(Side { input, step: Some(step) });
        }
        let catalog = self.input(folder, None).runs.catalog();
        let has_run = |test: &dyn Fn(&str) -> bool| catalog.iter().flat_map(|all| all.runs()).any(|run| test(run.id()));
        match parse_step(text) {
            Ok(step) if !has_run(&|id| id == text) => Ok(Side { input: self.input(folder, None), step: Some(step) }),
            _ if has_run(&|id| id.starts_with(text)) => Ok(Side { input: self.input(folder, Some(text)), step }),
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
        let diff = diff::Diff::of(runs, selections.each_ref())?;
        let names =
            [(execution(runs[0]), a.step.map(|step| step.id)), (execution(runs[1]), b.step.map(|step| step.id))];
        // A gate that has nothing to judge would pass whatever happened.
        if self.fail_above.is_some() && (diff.total.before_ns == 0.0 || diff.total.after_ns() == 0.0) {
            bail!("a side has no finished span that matches, so --fail-above has nothing to judge");
        }
        let exceeded = self.fail_above.filter(|&percent| diff.exceeds(percent));
        let printed = if self.json {
            output::print_json(&to_json(&diff, names, exceeded.is_some()))
        } else {
            output::print(|out| write_text(out, &diff, names, if self.top == 0 { usize::MAX } else { self.top }))
        };
        let outcomes: Vec<_> = diff.reports.iter().take(if is_one_run { 1 } else { 2 }).map(input::conclude).collect();
        // The verdict holds even if the reader of the output has left.
        if let Some(percent) = exceeded {
            note(format_args!("the change of {} is above the limit of {percent}%", relative(&diff.total)));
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

/// Each side's run, attempt and step.
type Names<'a> = [((&'a str, usize), Option<u64>); 2];

fn execution(run: &Run) -> (&str, usize) {
    run.processes().first().map_or(("", 0), |process| process.execution())
}

fn with_change(mut value: Value, change: &Change, verdict: Verdict) -> Value {
    let bound = |end: usize| change.interval_ns.map(|bounds| bounds[end]);
    let times = [
        ("a_ns", Some(change.before_ns)),
        ("b_ns", Some(change.after_ns())),
        ("change_ns", Some(change.added_ns)),
        ("change_low_ns", bound(0)),
        ("change_high_ns", bound(1)),
    ];
    value["verdict"] = verdict.as_str().into();
    times.into_iter().for_each(|(key, ns)| value[key] = ns.map(|ns| ns.round() as i64).into());
    value["change_percent"] = change.percent().map(|percent| (percent * 100.0).round() / 100.0).into();
    value
}

fn with_line<K>(mut value: Value, line: &Line<K>) -> Value {
    (value["a_count"], value["b_count"]) = (line.calls[0].into(), line.calls[1].into());
    with_change(value, &line.change, line.verdict())
}

fn to_json(diff: &diff::Diff, names: Names<'_>, has_failed: bool) -> Value {
    let [a, b] = [0, 1].map(|side| {
        json!({
            "run": names[side].0.0,
            "attempt": names[side].0.1,
            "step": names[side].1.map(|id| id.to_string()),
            "steps": diff.steps[side][0],
            "steps_left_out": diff.steps[side][1],
            "events": output::events_json(diff.reports[side].events),
            "sampling": output::sampling::json(&diff.reports[side]),
            "damaged": diff.reports[side].damaged,
        })
    });
    let basis = match diff.basis {
        Basis::Batches(_) => "runs",
        Basis::Steps => "steps",
        Basis::Calls => "calls",
    };
    let total = json!({"measure": if diff.is_step_time { "step_time" } else { "self_time" }});
    let total = with_change(total, &diff.total, diff.total.verdict());
    let mut value = json!({"a": a, "b": b, "basis": basis, "failed": has_failed, "total": total});
    let op = |line: &Line<Key>| {
        let Key { name, op_type, kind, category, .. } = &line.key;
        with_line(json!({"name": name, "op_type": op_type, "kind": kind.as_str(), "category": category.as_str()}), line)
    };
    value["categories"] =
        diff.categories.iter().map(|of| with_line(json!({"category": of.key.as_str()}), of)).collect();
    value["ops"] = diff.ops.iter().map(op).collect();
    value
}

fn time(ns: f64) -> String {
    units::duration(ns.abs().round() as u64)
}

fn signed(ns: f64) -> String {
    format!("{}{}", if ns <= -0.5 { '-' } else { '+' }, time(ns))
}

fn relative(change: &Change) -> String {
    match change.percent() {
        None => "-".to_owned(),
        Some(percent @ 900.0..) => format!("x{}", units::count((1.5 + percent / 100.0) as u64)),
        Some(percent) => format!("{percent:+.1}%"),
    }
}

fn interval(change: &Change) -> String {
    change.interval_ns.map_or_else(|| "-".to_owned(), |[low, high]| format!("{} to {}", signed(low), signed(high)))
}

fn headline(diff: &diff::Diff) -> String {
    let total = &diff.total;
    let subject = match (diff.is_step_time, diff.basis) {
        (true, Basis::Steps) => "The step",
        (true, _) => "A typical step",
        (false, Basis::Calls) => "The spans' work",
        (false, _) => "The chosen spans' work in a step",
    };
    let judgement = match total.verdict() {
        Verdict::Unknown => "There are too few samples to tell that from noise.".to_owned(),
        Verdict::Noise => format!("That is within noise: {}.", interval(total)),
        verdict => format!("B is {}: {}.", verdict.as_str(), interval(total)),
    };
    let (before, after) = (time(total.before_ns), time(total.after_ns()));
    format!("{subject} takes {before} in A and {after} in B ({}). {judgement}", relative(total))
}

fn write_lines<K>(
    out: &mut dyn Write,
    headings: &[&str],
    lines: &[&Line<K>],
    labels: impl Fn(&K) -> Vec<String>,
) -> io::Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(&[headings, &[">A", ">B", ">Change", ">", ">Interval", "Verdict"]].concat());
    for line in lines {
        let change = &line.change;
        let (before, after, added) = (time(change.before_ns), time(change.after_ns()), signed(change.added_ns));
        let cells = [before, after, added, relative(change), interval(change), line.verdict().as_str().to_owned()];
        table.row(labels(&line.key).into_iter().chain(cells));
    }
    writeln!(out)?;
    table.write(out)
}

fn write_text(out: &mut dyn Write, diff: &diff::Diff, names: Names<'_>, top: usize) -> io::Result<()> {
    writeln!(out, "{}\n", headline(diff))?;
    for ((letter, ((run, attempt), step)), [whole, left_out]) in ["A", "B"].into_iter().zip(names).zip(diff.steps) {
        let has_restart = names.iter().any(|((_, attempt), _)| *attempt > 0);
        let run = &if has_restart { format!("{run}, attempt {attempt}") } else { run.to_owned() };
        let step = step.map_or_else(String::new, |id| format!("step {id} of "));
        write!(out, "{letter}: {step}run {}, with {}", plain(run), units::counted(whole as u64, "whole step"))?;
        if left_out > 0 {
            write!(out, " and {} that are open, failed or partly lost", units::count(left_out as u64))?;
        }
        writeln!(out)?;
    }
    match diff.basis {
        Basis::Calls => writeln!(out, "Times are self times in the whole run.")?,
        Basis::Batches(size @ 2..) => {
            writeln!(out, "Times are self times per step and process, over batches of {size} steps.")?
        }
        _ => writeln!(out, "Times are self times per step and process.")?,
    }
    if diff.basis == Basis::Steps && diff.is_step_time && diff.total.verdict() == Verdict::Slower {
        writeln!(out, "What waits for a slow op is slower too; `steptrace explain --step ID` finds the cause.")?;
    }
    let categories: Vec<_> = diff.categories.iter().take(top).collect();
    write_lines(out, &["Category"], &categories, |category| vec![category.to_string()])?;
    let count = |verdict| diff.ops.iter().filter(|line| line.verdict() == verdict).count() as u64;
    let mut shown: Vec<_> = diff.ops.iter().filter(|line| line.verdict() != Verdict::Noise).collect();
    let more = shown.split_off(shown.len().min(top)).len();
    write_lines(out, &["Op", "Type"], &shown, |key| {
        let name = key.name.as_deref().unwrap_or("(other names)").to_owned();
        vec![name, key.op_type.as_deref().unwrap_or(key.kind.as_str()).to_owned()]
    })?;
    if more > 0 {
        writeln!(out, "and {} more; --top 0 prints all", units::count(more as u64))?;
    }
    writeln!(
        out,
        "\nWithin noise: {} of {}",
        units::count(count(Verdict::Noise)),
        units::counted(diff.ops.len() as u64, "op")
    )
}
