//! `steptrace clean`

mod forks;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use serde::Serialize;
use steptrace_analysis::json;
use steptrace_decode::{AttemptEntry, Catalog, Description, RunEntry, State};
use steptrace_folder::{Life, family};
use steptrace_format::syntax::{self, Expected};

use self::forks::Fork;
use super::record::ring_folder;
use crate::Outcome;
use crate::output::table::Table;
use crate::output::{self, note, units};

/// Remove old recordings, a whole attempt at a time; from one that is running, only old forks that have ended
#[derive(clap::Args)]
#[command(
    after_help = "An attempt is a run, or one execution of a job that was restarted. It goes if any of the limits says so.\n\nExample:\n  steptrace clean --older-than 7d --max-size 10G --dry-run",
    group = clap::ArgGroup::new("limits").required(true).multiple(true).args(["older_than", "keep", "max_size"]),
)]
pub(crate) struct Clean {
    /// Data folders or processes' folders [default: $STEPTRACE_DIR, else ./steptrace.data]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Remove the attempts that ended longer ago than this, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = syntax::parse_duration, allow_hyphen_values = true)]
    older_than: Option<u64>,
    /// Of the attempts that have ended, remove all but this many of the newest
    #[arg(long, value_name = "COUNT", value_parser = parse_count, allow_hyphen_values = true)]
    keep: Option<usize>,
    /// Remove the oldest attempts until all that are left fit in this size, such as 10G
    #[arg(long, value_name = "SIZE", value_parser = parse_limit, allow_hyphen_values = true)]
    max_size: Option<u64>,
    /// Only list what would be removed
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_count(text: &str) -> Result<usize, Expected> {
    syntax::normalize(text).replace('_', "").parse().map_err(|_| Expected("a whole number, such as 10"))
}

/// A small number without a unit would remove everything, and was hardly meant as bytes.
fn parse_limit(text: &str) -> Result<u64, Expected> {
    const SMALLEST_RECORDING: u64 = 16 << 10;
    let (bytes, text) = (syntax::parse_size(text)?, syntax::normalize(text));
    if bytes < SMALLEST_RECORDING && text != "0" && !text.ends_with(char::is_alphabetic) {
        return Err(Expected("a unit, as in 500M or 10G: so small a number is ambiguous"));
    }
    Ok(bytes)
}

/// An attempt, which is kept or removed whole.
struct Candidate<'a> {
    attempt: AttemptEntry<'a>,
    /// Those that would go. One that survived a restart goes with the last attempt that it was in.
    processes: Vec<&'a Description>,
    bytes: u64,
    last_seen_ns: u64,
}

impl<'a> Candidate<'a> {
    fn all_of(run: &'a RunEntry) -> impl Iterator<Item = Self> {
        let later = run.attempts().skip(1).map(Some).chain([None]);
        let all = run.attempts().zip(later).map(|(attempt, next)| {
            let in_next: HashSet<_> = next.iter().flat_map(AttemptEntry::processes).map(|process| process.id).collect();
            let processes: Vec<_> = attempt.processes().filter(|process| !in_next.contains(&process.id)).collect();
            // A survivor's age says nothing about the attempt that it has left behind.
            let replaced_ns =
                next.filter(|_| processes.len() < attempt.processes().len()).map(|next| next.started_ns());
            let bytes = processes.iter().map(|process| steptrace_folder::bytes_on_disk(home(process))).sum();
            Self { attempt, processes, bytes, last_seen_ns: replaced_ns.unwrap_or_else(|| attempt.last_seen_ns()) }
        });
        all.filter(|found| !found.processes.is_empty())
    }

    fn processes(&self) -> impl Iterator<Item = &'a Description> {
        self.processes.iter().copied()
    }

    fn is_whole_run(&self) -> bool {
        self.attempt.run().attempts().len() == 1
    }

    fn name(&self) -> String {
        let run = self.attempt.run().id();
        if self.is_whole_run() { run.to_owned() } else { format!("{run}, attempt {}", self.attempt.number()) }
    }

    fn listed(&self) -> ListedAttempt<'a> {
        ListedAttempt {
            run: self.attempt.run().id(),
            attempt: self.attempt.number(),
            last_seen_unix_ns: self.last_seen_ns,
            bytes: self.bytes,
            paths: self.processes().flat_map(folders).map(Path::to_string_lossy).collect(),
        }
    }
}

/// What the command did, as `--json` has it.
#[derive(Serialize)]
struct Cleaned<'a> {
    dry_run: bool,
    removed: Vec<ListedAttempt<'a>>,
    kept: Vec<ListedAttempt<'a>>,
    live: Vec<ListedAttempt<'a>>,
    recycled: Recycled,
}

#[derive(Serialize)]
struct ListedAttempt<'a> {
    run: &'a str,
    attempt: usize,
    #[serde(serialize_with = "json::text")]
    last_seen_unix_ns: u64,
    bytes: u64,
    paths: Vec<Cow<'a, str>>,
}

#[derive(Serialize)]
struct Recycled {
    forks: u64,
    bytes: u64,
}

/// What the limits say of the attempts that have ended, each list newest first, and of the forks of the others.
struct Choice<'a> {
    kept: Vec<Candidate<'a>>,
    removed: Vec<Candidate<'a>>,
    recycled: Vec<Fork<'a>>,
}

impl Clean {
    pub(crate) fn run(mut self) -> Result<Outcome> {
        if self.paths.is_empty() {
            self.paths.push(crate::runs::default_dir());
            // No program has recorded yet, which is no reason for a nightly job to fail.
            self.paths.retain(|default| default.exists());
        }
        let catalog = self.catalog()?;
        let attempts = catalog.runs().iter().flat_map(Candidate::all_of);
        // A server can live, and fork again, without a recording of its own.
        let live_families = family::live_families();
        let has_live_fork = |process: &Description| process.family.is_some_and(|id| live_families.contains(&id));
        let is_live = |found: &Candidate<'_>| found.processes().any(|it| may_be_live(it) || has_live_fork(it));
        let (live, ended): (Vec<_>, Vec<_>) = attempts.partition(is_live);
        let forks = live.iter().flat_map(|found| Fork::all_of(found.attempt)).collect();
        let Choice { mut kept, removed: mut chosen, mut recycled } = self.choose(ended, &live, forks);
        let mut has_failed = false;
        if !self.dry_run {
            self.paths.iter().for_each(|dir| steptrace_folder::remove_half_made(dir));
            kept.extend(chosen.extract_if(.., |found| {
                let removed = found.processes().try_for_each(remove);
                let failure =
                    removed.err().inspect(|error| note(format_args!("cannot remove run {}: {error}", found.name())));
                has_failed |= failure.is_some();
                failure.is_some()
            }));
            recycled.retain(|fork| {
                let failure = fork.recycle().err().inspect(|error| note(format_args!("cannot remove a fork: {error}")));
                has_failed |= failure.is_some();
                failure.is_none()
            });
        }
        self.print(&Choice { kept, removed: chosen, recycled }, &live)?;
        Ok(if has_failed { Outcome::Exit(1) } else { Outcome::Done })
    }

    fn catalog(&self) -> Result<Catalog> {
        if let Some(file) = self.paths.iter().find(|path| path.is_file()) {
            bail!("{} is a file, and `clean` removes only recordings in folders", file.display());
        }
        Ok(Catalog::open_without_links(self.paths.iter().filter(|path| !steptrace_folder::is_empty(path)))?)
    }

    fn choose<'a>(
        &self,
        mut ended: Vec<Candidate<'a>>,
        live: &[Candidate<'a>],
        mut forks: Vec<Fork<'a>>,
    ) -> Choice<'a> {
        ended.sort_by_key(|found| Reverse((found.last_seen_ns, found.attempt.number())));
        forks.sort_by_key(|fork| Reverse(fork.last_seen_ns));
        // Attempts and forks go in one order of age, as far as the size and the age decide.
        let sizes = ended.iter().map(|found| (found.last_seen_ns, found.bytes, false));
        let mut sizes: Vec<_> = sizes.chain(forks.iter().map(|fork| (fork.last_seen_ns, fork.bytes, true))).collect();
        sizes.sort_by_key(|&(last_seen_ns, ..)| Reverse(last_seen_ns));
        let now_ns = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64);
        let live_bytes: u64 = live.iter().map(|found| found.bytes).sum();
        let mut bytes = live_bytes.saturating_sub(forks.iter().map(|fork| fork.bytes).sum());
        let staying = sizes.into_iter().take_while(|&(last_seen_ns, own_bytes, _)| {
            bytes += own_bytes;
            self.max_size.is_none_or(|most| bytes <= most)
                && self.older_than.is_none_or(|age_ns| now_ns.saturating_sub(last_seen_ns) <= age_ns)
        });
        let (staying_forks, staying): (Vec<_>, Vec<_>) = staying.partition(|&(.., is_fork)| is_fork);
        let removed = ended.split_off(staying.len().min(self.keep.unwrap_or(usize::MAX)));
        let recycled = forks.split_off(if self.keep == Some(0) { 0 } else { staying_forks.len() });
        Choice { kept: ended, removed, recycled }
    }

    fn print<'a>(&self, Choice { kept, removed, recycled }: &Choice<'a>, live: &[Candidate<'a>]) -> io::Result<()> {
        let (forks, fork_bytes) = (recycled.len() as u64, recycled.iter().map(|fork| fork.bytes).sum());
        if self.json {
            let [removed, kept, live] =
                [removed, kept, live].map(|attempts| attempts.iter().map(Candidate::listed).collect());
            let recycled = Recycled { forks, bytes: fork_bytes };
            return output::print_json(&Cleaned { dry_run: self.dry_run, removed, kept, live, recycled });
        }
        let mut table = Table::new(&["Run", "Ended", ">Processes", ">Size", "Program"]);
        for found @ Candidate { processes, bytes, last_seen_ns, .. } in removed {
            let (program, count) = (&processes[0].program, processes.len().to_string());
            table.row(
                [&found.name(), &units::time(*last_seen_ns), &count, &units::bytes(*bytes), program]
                    .map(String::as_str),
            );
        }
        let noun = if removed.iter().chain(kept).chain(live).all(Candidate::is_whole_run) { "run" } else { "attempt" };
        let total = |attempts: &[Candidate<'_>]| {
            let bytes = attempts.iter().map(|found| found.bytes).sum();
            format!("{} ({})", units::counted(attempts.len() as u64, noun), units::bytes(bytes))
        };
        output::print(|out| {
            if !removed.is_empty() {
                table.write(out)?;
            }
            let verb = if self.dry_run { "Would remove" } else { "Removed" };
            write!(out, "{verb} {}, leaving {}", total(removed), total(kept))?;
            if live.is_empty() { writeln!(out) } else { writeln!(out, " and {} that may be running", total(live)) }?;
            if forks > 0 {
                let (forks, bytes) = (units::counted(forks, "fork"), units::bytes(fork_bytes));
                writeln!(out, "{verb} {forks} ({bytes}) of those, whose events count as overwritten")?;
            }
            Ok(())
        })
    }
}

/// The folder with a process's files, and then the one that points to it.
fn folders(process: &Description) -> impl Iterator<Item = &Path> {
    [Some(&process.path), process.home.as_ref()].into_iter().flatten().map(PathBuf::as_path)
}

/// The folder in the data folder. What is asked of it covers the files that it points to.
fn home(process: &Description) -> &Path {
    process.home.as_ref().unwrap_or(&process.path)
}

/// A process counts as live unless it is known to be gone, and `record` does not wait to archive it.
fn may_be_live(process: &Description) -> bool {
    process.state == State::Running
        || steptrace_folder::life(home(process)) != Life::Ended
        || home(process).parent().and_then(ring_folder::is_in_use) == Some(true)
}

/// Removes the recording of a process that has ended, and an annex or the folder of a killed `record` with the last of them.
fn remove(process: &Description) -> io::Result<()> {
    steptrace_folder::remove(home(process))?;
    if let Some(abandoned) = home(process)
        .parent()
        .filter(|parent| family::is_annex(parent) || ring_folder::is_in_use(parent) == Some(false))
    {
        let _ = fs::remove_dir(abandoned);
    }
    Ok(())
}
