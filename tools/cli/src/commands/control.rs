//! `steptrace control`

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use steptrace_analysis::json;
use steptrace_decode::{Catalog, Description, State};
use steptrace_format::control::{
    APPLIED_FILE, DRAFT_PREFIX, MAX_MUTED_BYTES, MAX_REQUEST_BYTES, REQUEST_FILE, Request,
};
use steptrace_format::syntax::{self, Expected, Levels};

use crate::output::draft::{self, HiddenName};
use crate::output::table::Table;
use crate::output::{self, note};
use crate::runs::Runs;
use crate::selection::{parse_glob, processes_named};
use crate::{Outcome, WrongUsage};

const PATIENCE: Duration = Duration::from_secs(5);

/// Change what a running program records, or show it
///
/// The program must have been started with STEPTRACE=standby, or with a list such as
/// STEPTRACE=1,standby to record from the start. This returns once the change is in effect.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  steptrace control --on\n  steptrace control --set 1,compute=2 --mute 'poll*'\n  steptrace control --off"
)]
pub(crate) struct Control {
    #[command(flatten)]
    runs: Runs,
    /// Record at level 1
    #[arg(long, group = "levels")]
    on: bool,
    /// Record nothing
    #[arg(long, group = "levels")]
    off: bool,
    /// Record these categories and levels, written as for STEPTRACE
    #[arg(long, value_name = "LEVELS", group = "levels", value_parser = syntax::parse_levels)]
    set: Option<Levels>,
    /// Leave out the events whose names match this glob. Can be repeated
    #[arg(long, value_name = "GLOB", value_parser = parse_one_line_glob)]
    mute: Vec<String>,
    /// Take back the muted globs that equal or match this one; '*' takes back all. Can be repeated
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    unmute: Vec<String>,
    /// Only these processes: a rank, a pid, a recording's id, or a glob of the program or the host
    #[arg(long, value_name = "PROCESS", value_delimiter = ',')]
    process: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What the chosen processes record, as `--json` has it.
#[derive(Serialize)]
struct Settings<'a> {
    processes: Vec<ProcessSettings<'a>>,
}

#[derive(Serialize)]
struct ProcessSettings<'a> {
    #[serde(skip)]
    process: &'a Description,
    #[serde(serialize_with = "json::hex")]
    id: u64,
    pid: u64,
    rank: Option<u64>,
    filter: String,
    muted: Vec<String>,
}

impl<'a> ProcessSettings<'a> {
    fn of(process: &'a Description) -> Result<Self> {
        // The program can also change its filter itself, so its own notes are the truth.
        let run = Catalog::open([&process.path])?.load_newest();
        let changes: Vec<_> = run.processes().iter().flat_map(|process| process.settings_changes()).collect();
        let filter = changes.iter().rev().find_map(|change| change.filter).unwrap_or("0").to_owned();
        let muted = latest_request(process).unwrap_or_default().muted;
        Ok(Self { process, id: process.id, pid: process.pid, rank: process.rank, filter, muted })
    }
}

fn parse_one_line_glob(text: &str) -> Result<String, Expected> {
    if text.contains(['\n', '\r']) {
        Err(Expected("a glob on one line; ? matches a line break"))
    } else {
        parse_glob(text)
    }
}

fn read_small(process: &Description, name: &str) -> Option<String> {
    let path = process.path.join(name);
    let is_small_file = path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_REQUEST_BYTES);
    std::fs::read_to_string(is_small_file.then_some(path)?).ok()
}

fn latest_request(process: &Description) -> Option<Request> {
    Request::parse(&read_small(process, REQUEST_FILE)?)
}

fn applied_id(process: &Description) -> Option<u64> {
    read_small(process, APPLIED_FILE)?.parse().ok()
}

/// Replaces the latest request by what `change` makes of it. Returns `None` if another command came in between.
///
/// This needs no lock. A command makes its draft, removes all others, reads the latest request, and renames its draft.
/// Of two at once, the later one either removes the other's draft, whose renaming then fails, or reads its request.
fn try_send(process: &Description, change: impl Fn(Request) -> Result<Request>) -> Result<Option<u64>> {
    let (draft, mut file) = HiddenName::make(&process.path, DRAFT_PREFIX, draft::create_new)?;
    for entry in std::fs::read_dir(&process.path)? {
        let name = entry?.file_name();
        if name.to_string_lossy().starts_with(DRAFT_PREFIX) && draft.path().file_name() != Some(&name) {
            unless_gone(std::fs::remove_file(process.path.join(name)))?;
        }
    }
    let Some(latest) = latest_request(process) else { return Ok(None) };
    let request = change(latest)?;
    let publish = || {
        // The folder keeps others out. The program must be able to read what root has written.
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        file.write_all(request.to_string().as_bytes())?;
        drop(file);
        draft.rename(&process.path.join(REQUEST_FILE))
    };
    Ok(unless_gone(publish())?.then_some(request.id))
}

/// Whether the file was still there.
fn unless_gone(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) => Ok(false),
        result => result.map(|()| true),
    }
}

/// Returns the id of the request that has the change.
fn send(process: &Description, change: impl Fn(Request) -> Result<Request>) -> Result<u64> {
    const ATTEMPTS: u32 = 100;
    for attempt in 0..ATTEMPTS {
        if let Some(id) = try_send(process, &change)? {
            return Ok(id);
        }
        // Commands that undo each other's drafts spread out, up to a second apart.
        let longest_us = 1000 << attempt.min(10);
        std::thread::sleep(Duration::from_micros(RandomState::new().hash_one(attempt) % longest_us));
    }
    bail!("other commands keep changing it")
}

impl Control {
    pub(crate) fn run(self) -> Result<Outcome> {
        let listening = self.listening()?;
        let levels = self.set.or((self.on || self.off).then_some([self.on.into(); _]));
        if levels.is_some() || !self.mute.is_empty() || !self.unmute.is_empty() {
            self.change(&listening, levels)?;
        }
        self.show(&listening)?;
        Ok(Outcome::Done)
    }

    /// The chosen processes that run and listen, with their latest requests.
    fn listening(&self) -> Result<Vec<(Description, Request)>> {
        let catalog = self.runs.catalog()?;
        let is_running = |process: &&Description| process.state == State::Running;
        // A run that has ended since is no candidate, however new it is.
        let runs = match (&self.runs.run, self.runs.all_runs) {
            (None, false) => {
                catalog.runs().iter().filter(|run| run.processes().any(|process| is_running(&process))).collect()
            }
            _ => self.runs.choose(&catalog)?,
        };
        let all: Vec<_> = runs.iter().flat_map(|run| run.processes().map(|process| (run.id(), process))).collect();
        let mut wanted = Vec::new();
        for name in &self.process {
            wanted.extend(processes_named(all.iter().map(|(_, process)| *process), syntax::trim(name))?);
        }
        let chosen = all.iter().enumerate().filter(|(index, _)| wanted.is_empty() || wanted.contains(index));
        let running: Vec<_> = chosen.map(|(_, found)| *found).filter(|(_, process)| is_running(process)).collect();
        let listening: Vec<_> = running
            .iter()
            .filter_map(|&(run, process)| Some((run, process.clone(), latest_request(process)?)))
            .collect();
        let mut ids: Vec<_> = listening.iter().map(|(run, ..)| *run).collect();
        ids.dedup();
        match (running.len(), listening.len()) {
            (0, _) => bail!("no process of these recordings is running"),
            (_, 0) => {
                bail!("no running process listens; start the program with STEPTRACE=standby, or STEPTRACE=1,standby")
            }
            _ if ids.len() > 1 && !self.runs.all_runs => {
                bail!("several runs are live ({}); choose with --run or --all-runs", ids.join(", "))
            }
            (all, some) if some < all => {
                note(format_args!("{} running processes were not started with standby", all - some))
            }
            _ => {}
        }
        Ok(listening.into_iter().map(|(_, process, request)| (process, request)).collect())
    }

    /// The request that follows `latest`.
    fn next_request(&self, process: &Description, latest: Request, levels: Option<Levels>) -> Result<Request> {
        let is_taken_back =
            |glob: &String| self.unmute.iter().any(|other| other == glob || syntax::glob_matches(other, glob));
        let mut muted: Vec<_> =
            latest.muted.iter().filter(|glob| !is_taken_back(glob)).chain(&self.mute).cloned().collect();
        muted.sort();
        muted.dedup();
        if muted.join("\n").len() > MAX_MUTED_BYTES {
            bail!(WrongUsage(format!(
                "the muted globs can take {MAX_MUTED_BYTES} bytes in all; use fewer and wider ones"
            )));
        }
        // A request that is not in effect yet must not be lost under this one.
        let unanswered = latest.levels.filter(|_| applied_id(process) != Some(latest.id));
        Ok(Request { id: latest.id.wrapping_add(1), levels: levels.or(unanswered), muted })
    }

    fn change(&self, listening: &[(Description, Request)], levels: Option<Levels>) -> Result<()> {
        // A request that one process cannot take goes to none.
        for (process, latest) in listening {
            self.next_request(process, latest.clone(), levels)?;
        }
        let mut requests = Vec::new();
        for (process, _) in listening {
            let id = send(process, |latest| self.next_request(process, latest, levels));
            requests.push((process, id.with_context(|| format!("cannot write to {}", process.path.display()))?));
        }
        let sent = Instant::now();
        loop {
            requests.retain(|&(process, id)| applied_id(process).is_none_or(|applied| applied < id));
            match requests.first() {
                None => return Ok(()),
                Some((process, _)) if sent.elapsed() > PATIENCE => {
                    bail!(
                        "{} has not answered; if it is stopped, the change takes effect when it runs again; if it has \
                        dropped its privileges, it cannot read the request",
                        process.label()
                    )
                }
                Some(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    fn show(&self, listening: &[(Description, Request)]) -> Result<()> {
        let processes = listening.iter().map(|(process, _)| ProcessSettings::of(process)).collect::<Result<_>>()?;
        if self.json {
            return Ok(output::print_json(&Settings { processes })?);
        }
        let mut table = Table::new(&["Process", "Host", "Levels", "Muted"]);
        for ProcessSettings { process, filter, muted, .. } in processes {
            table.row([
                process.label().as_str(),
                &process.host,
                if filter == "0" { "off" } else { &filter },
                &muted.join(" "),
            ]);
        }
        Ok(output::print(|out| table.write(out))?)
    }
}
