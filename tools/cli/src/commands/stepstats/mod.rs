//! `steptrace stepstats`

mod print;
mod tensorboard;

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use steptrace_decode::index::Session;
use steptrace_decode::stepstats::{Step, Steps};
use steptrace_decode::{Run, Selection, StepChoice};

use crate::input::{self, Input};
use crate::output::file::write_whole;
use crate::output::place::{Place, create_folder, names_folder};
use crate::output::{self, note, units};
use crate::selection::Filters;
use crate::{Outcome, WrongUsage};

const EXAMPLES: &str = "Examples:
  steptrace stepstats --step 7 -o step7.pb
  steptrace stepstats --each --run-metadata -o steps
  steptrace stepstats --each --format tensorboard -o logs";

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// Binary protobuf
    #[value(aliases = ["proto", "protobuf", "binary"])]
    Pb,
    /// Protobuf's text format
    #[value(aliases = ["pbtxt", "txt", "textproto"])]
    Text,
    /// Protobuf's JSON
    Json,
    /// An event file with the graph and the RunMetadata, in the folder that -o names
    Tensorboard,
}

/// Write TensorFlow's StepStats or RunMetadata, by default of the latest step that ended, or of the one that a capture is for
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Stepstats {
    #[command(flatten)]
    input: Input,
    /// The form of the output [default: by the file's name, else pb; text without -o]
    #[arg(short, long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write a RunMetadata, which also has the cost graph and the partition graphs
    #[arg(long)]
    run_metadata: bool,
    /// Write every step, into the folder that -o names
    #[arg(long, requires = "output")]
    each: bool,
    /// Write one message with all the steps, and the ops outside them
    #[arg(long, conflicts_with = "each")]
    merged: bool,
    /// Write here in place of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

impl Stepstats {
    pub(crate) fn run(mut self) -> Result<Outcome> {
        let (path, format) = (self.output.as_deref().unwrap_or(Path::new("-")), self.format());
        if matches!(format, Format::Pb | Format::Tensorboard) && Place::is_terminal(path) {
            bail!(WrongUsage("this format is binary; give -o FILE, or --format text to read it here".to_owned()));
        }
        if self.each && format != Format::Tensorboard && Place::is_stream(path) {
            bail!(WrongUsage("--each writes a file for each step; give -o FOLDER, or use --merged".to_owned()));
        }
        let run = self.input.load()?;
        if self.filters.step.is_none() && !self.each && !self.merged {
            self.filters.step = steptrace_analysis::captured::step(&run);
        }
        let selection = self.filters.resolve(&run)?;
        let steps = Steps::decode_with(&run, &selection, &input::context())?;
        let only = self.choose(&run, &selection, &steps).inspect_err(|_| _ = input::conclude(steps.report()))?;
        let all = only.is_none().then(|| steps.iter().chain([steps.outside()]).filter(|step| step.node_count() > 0));
        let chosen = only.iter().cloned().chain(all.into_iter().flatten());
        let mut names = Names::new(run.steps().sessions());
        let named = chosen.clone().map(|step| (names.next(&step), step));
        let bar = || output::progress_bar("writing", chosen.clone().map(|step| work(&step)).sum());
        if format == Format::Tensorboard {
            write_whole(&event_file(path)?, |out| tensorboard::write(out, named, &bar()))?;
        } else if let Some(step) = only.as_ref().filter(|_| !self.each) {
            write_whole(path, |out| self.write(out, format, step))?;
        } else {
            self.write_each(path, format, named, &bar())?;
        }
        mention_flaws(chosen);
        Ok(input::conclude(steps.report()))
    }

    fn format(&self) -> Format {
        let by_name = |path: &Path| match path.extension().map(|end| end.to_string_lossy().to_lowercase()).as_deref() {
            _ if tensorboard::is_event_file(path) => Format::Tensorboard,
            Some("json") => Format::Json,
            Some("pbtxt" | "txt" | "txtpb" | "textproto") => Format::Text,
            _ => Format::Pb,
        };
        self.format.unwrap_or_else(|| self.output.as_deref().filter(|path| *path != "-").map_or(Format::Text, by_name))
    }

    /// The one step to write, or `None` for each that has a node.
    fn choose<'a>(&self, run: &Run, selection: &Selection, steps: &'a Steps<'_>) -> Result<Option<Step<'a>>> {
        if let Some(StepChoice { id, session, .. }) = &self.filters.step {
            let wanted = session.as_ref().map_or_else(|| id.to_string(), |session| format!("{session}:{id}"));
            let missing = || format!("the run has no step {wanted}; `steptrace steps` lists them");
            return steps.iter().next().with_context(missing).map(Some);
        }
        let (filled, outside) = (steps.iter().filter(|step| step.node_count() > 0), steps.outside());
        ensure!(
            filled.clone().next().is_some() || outside.node_count() > 0,
            "no op or transfer is selected; StepStats are made of what activity!, annotation! and transfer! record"
        );
        if self.merged || self.each {
            return Ok(self.merged.then(|| steps.merged()));
        }
        let main = run.steps().session(selection);
        let preference = |step: &Step<'_>| {
            step.joined()
                .map(|step| (Some(step.session) == main, !step.is_helpers(), !step.is_open(), !step.is_incomplete))
        };
        let mut count = 0;
        let Some(latest) = filled.inspect(|_| count += 1).max_by_key(preference) else { return Ok(Some(outside)) };
        if count > 1 {
            let count = units::count(count);
            note(format_args!("using step {} of {count} steps; see --step, --each and --merged", title(&latest)));
        }
        if outside.node_count() > 0 {
            let count = units::count(outside.node_count() as u64);
            note(format_args!("ops and transfers outside any step: {count}; --each and --merged include them"));
        }
        Ok(Some(latest))
    }

    fn write(&self, out: &mut dyn Write, format: Format, step: &Step<'_>) -> Result<()> {
        Ok(match format {
            Format::Text => step.reflect(self.run_metadata, |fields| print::text(out, &fields)),
            Format::Json => step.reflect(self.run_metadata, |fields| print::json(out, &fields)),
            Format::Pb | Format::Tensorboard if self.run_metadata => step.write_run_metadata(out),
            Format::Pb | Format::Tensorboard => step.write_step_stats(out),
        }?)
    }

    fn write_each<'a>(
        &self,
        folder: &Path,
        format: Format,
        steps: impl Iterator<Item = (String, Step<'a>)>,
        bar: &ProgressBar,
    ) -> Result<()> {
        create_folder(folder)?;
        let extension = match format {
            Format::Text => "pbtxt",
            Format::Json => "json",
            Format::Pb | Format::Tensorboard => "pb",
        };
        for (name, step) in steps {
            write_whole(&folder.join(format!("{name}.{extension}")), |out| self.write(out, format, &step))?;
            bar.inc(work(&step));
        }
        Ok(())
    }
}

/// About how many bytes a step's output takes.
fn work(step: &Step<'_>) -> u64 {
    const BYTES_PER_NODE: u64 = 128;
    const BYTES_PER_FILE: u64 = 4096;
    step.node_count() as u64 * BYTES_PER_NODE + BYTES_PER_FILE
}

/// TensorBoard reads only files with certain names, so any other name is taken as their folder.
fn event_file(path: &Path) -> Result<PathBuf> {
    if Place::is_stream(path) || tensorboard::is_event_file(path) && !names_folder(path) {
        return Ok(path.to_owned());
    }
    create_folder(path).map(|()| path.join(tensorboard::file_name()))
}

/// A step as `--step` takes it.
fn title(step: &Step<'_>) -> String {
    step.joined().map_or_else(String::new, |step| step.label())
}

/// Gives steps names that are safe in a path, and unique even where letter case makes no difference.
struct Names {
    /// How many sessions have each prefix, in lower case.
    sessions: HashMap<String, u64>,
    /// How often each name was given, but for those that are sure to be unique.
    given: HashMap<String, u64>,
}

fn prefix(session: &Session) -> String {
    const LONGEST: usize = 48;
    let safe = |c: char| if c.is_alphanumeric() { c } else { '_' };
    session.name.as_deref().unwrap_or("step").chars().map(safe).take(LONGEST).collect()
}

impl Names {
    fn new(all: &[Session]) -> Self {
        let mut sessions = HashMap::new();
        all.iter().for_each(|session| *sessions.entry(prefix(session).to_lowercase()).or_default() += 1);
        Self { sessions, given: HashMap::new() }
    }

    fn next(&mut self, step: &Step<'_>) -> String {
        let Some(step) = step.joined() else { return "ops".to_owned() };
        let prefix = prefix(step.session);
        let name = format!("{prefix}-{}", step.id);
        if !step.is_repeated && self.sessions[&prefix.to_lowercase()] == 1 {
            return name;
        }
        let count = self.given.entry(name.to_lowercase()).or_default();
        *count += 1;
        if *count == 1 { name } else { format!("{name}.{count}") }
    }
}

fn mention_flaws<'a>(steps: impl Iterator<Item = Step<'a>>) {
    let flaws = ["did not end", "may have lost events", "shared its id with another step of its session"];
    let (mut found, mut invalid) = (flaws.map(|_| None), 0);
    for step in steps {
        invalid += step.invalid_count();
        let Some(joined) = step.joined() else { continue };
        for (found, has) in found.iter_mut().zip([joined.is_open(), joined.is_incomplete, joined.is_repeated]) {
            if has {
                found.get_or_insert_with(|| (joined.label(), 0)).1 += 1;
            }
        }
    }
    for (flaw, found) in flaws.into_iter().zip(found) {
        match found {
            None => {}
            Some((only, 1)) => note(format_args!("step {only} {flaw}")),
            Some((first, count)) => note(format_args!("step {first} {flaw}, as did {} more", count - 1)),
        }
    }
    if invalid > 0 {
        note(format_args!("nodes with a negative size or time, whose labels end in [invalid]: {invalid}"));
    }
}
