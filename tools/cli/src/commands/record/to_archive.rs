//! `steptrace record -o`: draining a program that it starts, or one that already runs.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use steptrace_decode::archive::{Copied, Drain};
use steptrace_decode::{Catalog, RunEntry, Selection, Sink, State, StepChoice};

use super::destination::Destination;
use super::follow::{Follower, Scope};
use super::program::{Family, Program, variable};
use super::ring_folder::RingFolder;
use super::signals::{self, Relay};
use crate::Outcome;
use crate::commands::snapshot;
use crate::input;
use crate::output::note;
use crate::runs::Runs;

/// Twice the recorder's default, since a ring here has to outlast each pause of the drain.
const BUFFER: &str = "64MiB";
/// How long the processes that the program leaves behind get to start recording.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Target<'a> {
    pub(super) path: &'a Path,
    pub(super) is_quiet: bool,
}

impl Target<'_> {
    fn open(&self) -> Result<(Destination, Drain)> {
        let opened = Destination::create(self.path).and_then(|(destination, file)| {
            let drain = if destination.is_plain() { Drain::new(file) } else { Drain::onto_stream(file) };
            let with_rank = |mut drain: Drain| {
                super::peers::launcher_rank().map_or(Ok(()), |rank| drain.note_writer_rank(rank)).map(|()| drain)
            };
            let drain = drain.and_then(with_rank).inspect_err(|_| destination.discard())?;
            Ok((destination, drain))
        });
        // As text, since a closed pipe would otherwise count as a reader that has had enough.
        opened.map_err(|error| anyhow!("cannot write {}: {error:#}", self.path.display()))
    }

    /// Runs the program. Its exit status becomes the tool's, unless it is 0 and the archive failed.
    pub(super) fn run(&self, words: &[OsString]) -> Result<Outcome> {
        // Opening a pipe can block, and a signal must still end that.
        let (mut destination, drain) = self.open()?;
        let relay = Relay::install();
        let rings = RingFolder::create().inspect_err(|_| destination.discard())?;
        let mut program = Program::new(words, rings.path());
        program.command.env(steptrace_format::control::ANNEX_VARIABLE, rings.annex_key().to_string());
        program.command.envs(variable("STEPTRACE_BUFFER").is_none().then_some(("STEPTRACE_BUFFER", BUFFER)));
        Family::adopt_orphans();
        let mut family = match program.start(&relay) {
            Ok(child) => Family::new(child),
            Err(code) => {
                destination.discard();
                return Ok(Outcome::Exit(code));
            }
        };
        let mut follower = Follower::new(drain, Scope::Own([rings.path().to_owned(), rings.annex()]));
        let drained = drain_family(&mut follower, &mut family, &relay);
        let has_survivors = follower.drain.following().len() > 0;
        let outcome = match drained.and_then(|()| follower.drain.finish()) {
            Ok(copied) if follower.refused.is_some() => {
                follower.refused.iter().for_each(|error| note(format_args!("not in the archive: {error}")));
                rings.keep();
                if copied.processes == 0 {
                    destination.discard()
                } else {
                    _ = self.conclude(&mut destination, copied, relay)
                }
                Outcome::Exit(1)
            }
            Ok(copied) if has_survivors => {
                note(format_args!("processes still record into {}", rings.keep().display()));
                self.conclude(&mut destination, copied, relay)
            }
            Ok(copied) => {
                drop(rings);
                self.conclude(&mut destination, copied, relay)
            }
            Err(error) => {
                report_failure(&destination, &error);
                let folder = rings.keep();
                note(format_args!("the program is not affected, and its latest events stay in {}", folder.display()));
                family.wait(&relay)?;
                Outcome::Exit(1)
            }
        };
        let status = family.status().context("the program's exit status is lost")?;
        Ok(match outcome {
            Outcome::Exit(_) if status.success() => outcome,
            _ => Outcome::Exit(signals::end_like(status)),
        })
    }

    /// Drains the newest run that has a running process, until it ends or a signal comes.
    pub(super) fn attach(&self, mut wanted: Runs) -> Result<Outcome> {
        if wanted.paths.is_empty() {
            wanted.paths.push(crate::runs::default_dir());
        }
        if let Some(file) = wanted.paths.iter().find(|path| path.is_file()) {
            bail!("{} is a file; attach to the folder that the program records into", file.display());
        }
        let catalog = wanted.catalog()?;
        let is_running = |run: &&RunEntry| run.processes().any(|process| process.state == State::Running);
        let chosen = if wanted.run.is_some() { wanted.choose(&catalog)? } else { catalog.runs().iter().collect() };
        let Some(run) = chosen.into_iter().rfind(is_running) else {
            bail!(
                "no program is recording into {}; `steptrace snapshot` saves one that has ended",
                wanted.paths[0].display()
            );
        };
        let (mut destination, drain) = self.open()?;
        let relay = Relay::install();
        let mut follower = Follower::new(drain, Scope::Attached(wanted.paths));
        follower.attach(run);
        note(format_args!("following run {} until it ends; Ctrl-C finishes the archive sooner", run.id()));
        let drained = (|| {
            while !signals::is_interrupted() && !follower.is_done() {
                follower.round()?;
            }
            follower.drain.finish()
        })();
        Ok(match drained {
            Ok(copied) => self.conclude(&mut destination, copied, relay),
            Err(error) => {
                report_failure(&destination, &error);
                Outcome::Exit(1)
            }
        })
    }

    fn conclude(&self, destination: &mut Destination, copied: Copied, relay: Relay) -> Outcome {
        if copied.processes == 0 {
            destination.discard();
            note(format_args!("{}", super::NOTHING_RECORDED));
            return Outcome::Done;
        }
        if let Err(error) = destination.commit() {
            let (path, partial) = (self.path.display(), destination.path());
            note(format_args!("cannot replace {path}: {error}; the archive is {}", partial.display()));
            return Outcome::Exit(1);
        }
        drop(relay);
        let path = destination.path();
        if destination.is_beside() {
            let wanted = self.path.display();
            note(format_args!("{wanted} is in use by another rank or `record`, so this archive is beside it"));
        }
        let outcome = snapshot::announce(&path, copied);
        match (destination.is_plain(), self.is_quiet) {
            (false, _) => {}
            (true, true) => mention_loss(&path),
            (true, false) => {
                super::program::send_stdout_to_stderr();
                super::print_summary(std::path::absolute(&path).ok());
            }
        }
        outcome
    }
}

/// Drains until the program has ended, and so has each process of it that records.
fn drain_family(follower: &mut Follower, family: &mut Family, relay: &Relay) -> io::Result<()> {
    while family.status().is_none() {
        follower.round()?;
        family.reap(relay)?;
    }
    let (ended, mut has_said) = (Instant::now(), false);
    let mut wait_until = ended + GRACE;
    loop {
        // A process starts its recording before it ends, so the order of these two matters.
        let has_descendants = family.reap(relay)?;
        if has_descendants && Instant::now() >= wait_until && follower.has_live_family() {
            wait_until = Instant::now() + GRACE;
        }
        let may_start = has_descendants && Instant::now() < wait_until;
        if follower.is_done() && !may_start {
            return Ok(());
        }
        follower.round()?;
        if signals::is_interrupted() {
            return Ok(());
        }
        let recording = follower.drain.following().next().map(|process| format!("{} still records", process.label()));
        let awaited = recording.or_else(|| (wait_until > ended + GRACE).then(|| "a fork of it may yet record".into()));
        if let Some(awaited) = awaited.filter(|_| !has_said && ended.elapsed() >= GRACE) {
            note(format_args!("the program has ended, but {awaited}; Ctrl-C stops the wait"));
            has_said = true;
        }
    }
}

fn report_failure(destination: &Destination, error: &io::Error) {
    note(format_args!("cannot write more of {}: {error}; it is readable up to here", destination.path().display()));
}

fn mention_loss(archive: &Path) {
    struct Nothing;
    impl Sink for Nothing {}
    // The figures are the same under any selection, and this one leaves nearly every chunk unread.
    let mut selection = Selection::default();
    selection.step = Some(StepChoice::new(u64::MAX));
    if let Ok(catalog) = Catalog::open([archive]) {
        input::conclude(&catalog.load(catalog.runs()).decode(&selection, &mut Nothing));
    }
}
