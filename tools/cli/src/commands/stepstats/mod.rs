//! `steptrace stepstats`

mod print;
mod tensorboard;

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use steptrace_decode::StepChoice;
use steptrace_decode::stepstats::{Encoder, Step, Steps};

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
        let bar = output::progress_bar("decoding", run.bytes(&selection));
        let steps = Steps::decode_with_progress(&run, &selection, move |bytes| bar.inc(bytes));
        let chosen = self.choose(&steps).inspect_err(|_| _ = input::conclude(steps.report()))?;
        let names = names(&chosen);
        if format == Format::Tensorboard {
            write_whole(&event_file(path)?, |out| tensorboard::write(out, &chosen, &names))?;
        } else if self.each {
            self.write_each(path, format, &chosen, &names)?;
        } else {
            write_whole(path, |out| self.write(out, format, &chosen[0], &mut Encoder::default()))?;
        }
        mention_flaws(&chosen);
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

    /// The steps to write, which are at least one.
    fn choose<'a>(&self, steps: &'a Steps<'_>) -> Result<Vec<Step<'a>>> {
        if let Some(StepChoice { id, session, .. }) = &self.filters.step {
            let wanted = session.as_ref().map_or_else(|| id.to_string(), |session| format!("{session}:{id}"));
            let missing = || format!("the run has no step {wanted}; `steptrace steps` lists them");
            return Ok(vec![steps.iter().next().with_context(missing)?]);
        }
        let (mut filled, outside): (Vec<_>, _) =
            (steps.iter().filter(|step| step.node_count() > 0).collect(), steps.outside());
        ensure!(
            !filled.is_empty() || outside.node_count() > 0,
            "no op or transfer is selected; StepStats are made of what activity!, annotation! and transfer! record"
        );
        if self.merged {
            return Ok(vec![steps.merged()]);
        }
        if self.each || filled.is_empty() {
            filled.extend(Some(outside).filter(|outside| outside.node_count() > 0));
            return Ok(filled);
        }
        let chosen = latest(&filled).clone();
        if filled.len() > 1 {
            let count = units::count(filled.len() as u64);
            note(format_args!("using step {} of {count} steps; see --step, --each and --merged", title(&chosen)));
        }
        if outside.node_count() > 0 {
            let count = units::count(outside.node_count() as u64);
            note(format_args!("ops and transfers outside any step: {count}; --each and --merged include them"));
        }
        Ok(vec![chosen])
    }

    fn write(&self, out: &mut dyn Write, format: Format, step: &Step<'_>, encoder: &mut Encoder) -> Result<()> {
        Ok(match format {
            Format::Text => step.reflect(self.run_metadata, |fields| print::text(out, &fields)),
            Format::Json => step.reflect(self.run_metadata, |fields| print::json(out, &fields)),
            Format::Pb | Format::Tensorboard if self.run_metadata => step.write_run_metadata(encoder, out),
            Format::Pb | Format::Tensorboard => step.write_step_stats(encoder, out),
        }?)
    }

    fn write_each(&self, folder: &Path, format: Format, steps: &[Step<'_>], names: &[String]) -> Result<()> {
        create_folder(folder)?;
        let extension = match format {
            Format::Text => "pbtxt",
            Format::Json => "json",
            Format::Pb | Format::Tensorboard => "pb",
        };
        let bar = output::progress_bar("writing", steps.iter().map(work).sum());
        let mut encoder = Encoder::default();
        for (step, name) in steps.iter().zip(names) {
            write_whole(&folder.join(format!("{name}.{extension}")), |out| {
                self.write(out, format, step, &mut encoder)
            })?;
            bar.inc(work(step));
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

/// The latest whole step of the busiest session, which is not that of an input pipeline.
fn latest<'a, 'b>(steps: &'b [Step<'a>]) -> &'b Step<'a> {
    let mut sessions: HashMap<_, usize> = HashMap::new();
    steps.iter().for_each(|step| *sessions.entry(step.session()).or_default() += step.node_count());
    let rank =
        |step: &&Step<'a>| (!step.is_helpers(), sessions[&step.session()], !step.is_open(), !step.is_incomplete());
    steps.iter().max_by_key(rank).expect("the caller has a step")
}

/// A step as `--step` takes it.
fn title(step: &Step<'_>) -> String {
    let id = step.id().unwrap_or(0);
    step.session().map_or_else(|| id.to_string(), |session| format!("{session}:{id}"))
}

/// A name for each step that is safe in a path, and unique even where letter case makes no difference.
fn names(steps: &[Step<'_>]) -> Vec<String> {
    const LONGEST_SESSION: usize = 48;
    let (mut taken, mut repeats) = (HashSet::new(), HashMap::new());
    let name = |step: &Step<'_>| {
        let safe = |c: char| if c.is_alphanumeric() { c } else { '_' };
        let session: String = step.session().unwrap_or("step").chars().map(safe).take(LONGEST_SESSION).collect();
        let first = step.id().map_or_else(|| "ops".to_owned(), |id| format!("{session}-{id}"));
        if taken.insert(first.to_lowercase()) {
            return first;
        }
        let repeat: &mut u64 = repeats.entry(first.to_lowercase()).or_insert(1);
        *repeat += 1;
        format!("{first}.{repeat}")
    };
    steps.iter().map(name).collect()
}

fn mention_flaws(steps: &[Step<'_>]) {
    let mention = |test: &dyn Fn(&Step<'_>) -> bool, flaw: &str| {
        let flawed: Vec<_> = steps.iter().filter(|step| step.id().is_some() && test(step)).collect();
        match flawed[..] {
            [] => {}
            [only] => note(format_args!("step {} {flaw}", title(only))),
            [first, ..] => note(format_args!("step {} {flaw}, as did {} more", title(first), flawed.len() - 1)),
        }
    };
    mention(&|step| step.is_open(), "did not end");
    mention(&|step| step.is_incomplete(), "may have lost events");
    mention(&|step| step.is_repeated(), "shared its id with another step of its process");
    match steps.iter().map(Step::invalid_count).sum::<usize>() {
        0 => {}
        count => note(format_args!("nodes with a negative size or time, whose labels end in [invalid]: {count}")),
    }
}
