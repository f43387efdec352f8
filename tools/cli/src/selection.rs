//! The filters that all commands that read events share.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::tz::TimeZone;
use steptrace_analysis::{Error, fields};
use steptrace_decode::{Batch, BatchSink, Category, Condition, Description, Process, Run, Selection, Sink, StepChoice};
use steptrace_format::syntax::{self, Expected};

use crate::WrongUsage;
use crate::output::note_once;

/// A time on the command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    AfterStart(u64),
    BeforeEnd(u64),
    Unix(u64),
}

/// A Unix time, and for how many nanoseconds more it would be printed the same.
fn parse_unix(text: &str) -> Option<(u64, u64)> {
    const MS: u64 = 1_000_000;
    // From 2001 to 2286, the number of digits tells the unit.
    let unit = match text.split('.').next()?.len() {
        _ if !text.chars().all(|c| c.is_ascii_digit() || c == '.') => None,
        10 => Some(("s", 0)),
        13 => Some(("ms", MS - 1)),
        16 => Some(("us", 999)),
        18.. => Some(("ns", 0)),
        _ => return None,
    };
    if let Some((unit, slack)) = unit {
        return Some((
            syntax::parse_duration(&format!("{text}{unit}")).ok()?,
            if text.contains('.') { 0 } else { slack },
        ));
    }
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_uppercase();
    let civil = |text: &str, zone| text.trim_end().parse::<jiff::civil::DateTime>().ok()?.to_zoned(zone).ok();
    let (time, slack) = match text.strip_suffix("UTC") {
        Some(printed) => {
            let has_ms = printed.trim_end().rsplit_once('.').is_some_and(|(_, fraction)| fraction.len() == 3);
            (civil(printed, TimeZone::UTC)?.timestamp(), if has_ms { MS - 1 } else { 0 })
        }
        None => {
            // As `date` and `git` print it, the offset follows a space.
            let exact = text.replace(" +", "+").replace(" -", "-").parse::<jiff::Timestamp>().ok();
            (exact.or_else(|| Some(civil(&text, TimeZone::system())?.timestamp()))?, 0)
        }
    };
    Some((time.as_nanosecond().try_into().ok()?, slack))
}

/// The first and the last moment that the text stands for. Outputs cut times short, so those can differ.
fn parse_moments(text: &str) -> Result<[Moment; 2], Expected> {
    const FORMS: Expected = Expected(
        "a time since the start such as 1.5s, one before the end such as -10s, a date such as 2026-01-31T12:00:00Z or \
         '2026-01-31 12:00:00.250 UTC', or a Unix time in s, ms, us or ns",
    );
    let text = syntax::trim(text);
    let relative = match text.strip_prefix('-') {
        Some(before) => syntax::parse_duration(before).map(Moment::BeforeEnd),
        None => syntax::parse_duration(text.trim_start_matches('+')).map(Moment::AfterStart),
    };
    let unix = || parse_unix(text).map(|(ns, slack)| [ns, ns.saturating_add(slack)].map(Moment::Unix));
    relative.ok().map(|moment| [moment; 2]).or_else(unix).ok_or(FORMS)
}

pub(crate) fn parse_from(text: &str) -> Result<Moment, Expected> {
    parse_moments(text).map(|[first, _]| first)
}

pub(crate) fn parse_to(text: &str) -> Result<Moment, Expected> {
    parse_moments(text).map(|[_, last]| last)
}

/// Some filters take lists, so `100,200` and `1 2` must not pass for one number.
fn has_several_numbers(text: &str) -> bool {
    let parts = text.split(|c: char| c == ',' || c.is_whitespace());
    parts.filter(|part| part.contains(|c: char| c.is_ascii_digit())).count() > 1
}

pub(crate) fn parse_step(text: &str) -> Result<StepChoice, Expected> {
    let text = syntax::trim(text);
    let (session, id) =
        text.rsplit_once(':').map_or((None, text), |(session, id)| (Some(session.trim().to_owned()), id));
    if has_several_numbers(id) {
        return Err(Expected("one step id, without commas or spaces; choose several steps with --from and --to"));
    }
    let id = syntax::normalize(id).trim_start_matches('#').replace('_', "");
    let id = id.strip_prefix("0x").map_or_else(|| id.parse(), |digits| u64::from_str_radix(digits, 16));
    let mut choice =
        StepChoice::new(id.map_err(|_| Expected("a step id such as 7 or 0x1f, or SESSION:ID such as train:7"))?);
    choice.session = session;
    Ok(choice)
}

pub(crate) fn parse_glob(text: &str) -> Result<String, Expected> {
    syntax::check_glob(text).map(|()| text.to_owned())
}

fn parse_categories(text: &str) -> Result<Vec<Category>, Expected> {
    syntax::trim(text).split(',').map(syntax::parse_category).collect()
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Filters")]
pub(crate) struct Filters {
    /// Only this step: SESSION:ID, or an id of the main session. If the id repeats, the latest
    #[arg(long, value_name = "ID", value_parser = parse_step)]
    pub(crate) step: Option<StepChoice>,
    /// Only the steps of this session. '' is the one without a name
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
    /// Only what ends after this: 1.5s from the start, -10s from the end, a date, or a Unix time
    #[arg(long, value_name = "TIME", value_parser = parse_from, allow_hyphen_values = true)]
    from: Option<Moment>,
    /// Only what starts before this
    #[arg(long, value_name = "TIME", value_parser = parse_to, allow_hyphen_values = true)]
    to: Option<Moment>,
    /// Only these processes: a rank, a pid, a recording's id, or a glob of the program or the host
    #[arg(long, value_name = "PROCESS", value_delimiter = ',')]
    process: Vec<String>,
    /// Only these threads: a glob of the name, or a thread id. Can be repeated
    #[arg(long, value_name = "THREAD", value_parser = parse_glob)]
    thread: Vec<String>,
    /// Only these categories, such as compute,communication
    #[arg(long, value_name = "CATEGORY", value_parser = parse_categories)]
    category: Vec<Vec<Category>>,
    /// Only events whose name or op type matches this glob. Can be repeated
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    name: Vec<String>,
    /// Only spans that last at least this long, such as 250us
    #[arg(long, value_name = "DURATION", value_parser = syntax::parse_duration)]
    min_duration: Option<u64>,
    /// Only events whose field, or else their step's, is so: 'batch_size>=8', 'tenant=eu-*'. Several must all hold
    #[arg(long = "where", value_name = "CONDITION", value_parser = Condition::parse)]
    conditions: Vec<Vec<Condition>>,
}

/// The indexes of the processes that `wanted` names. A number is a rank if any process has that rank.
pub(crate) fn processes_named<'a>(
    processes: impl Iterator<Item = &'a Description> + Clone,
    wanted: &str,
) -> Result<Vec<usize>> {
    const SHORTEST_ID: usize = 4;
    let matching = |test: &dyn Fn(&Description) -> bool| {
        processes.clone().enumerate().filter(|(_, process)| test(process)).map(|(index, _)| index).collect::<Vec<_>>()
    };
    let plain = syntax::normalize(wanted);
    let number = |prefix| {
        let digits = plain.trim_start_matches(prefix).trim_start_matches(['=', ':']);
        digits.parse::<u64>().ok().filter(|_| !has_several_numbers(wanted))
    };
    let candidates = [
        matching(&|process| number("rank").is_some() && process.given_rank() == number("rank")),
        matching(&|process| Some(process.pid) == number("pid")),
        matching(&|process| plain.len() >= SHORTEST_ID && format!("{:016x}", process.id).starts_with(&plain)),
        matching(&|process| {
            [&process.program, &process.host, &process.label()].iter().any(|name| syntax::glob_matches(wanted, name))
        }),
    ];
    candidates.into_iter().find(|found| !found.is_empty()).ok_or_else(|| {
        let known: Vec<_> = processes.take(8).map(Description::label).collect();
        anyhow::anyhow!("no process matches {wanted:?}; the run has {}", known.join(", "))
    })
}

impl Moment {
    pub(crate) fn unix_ns(self, run: &Run) -> u64 {
        struct Nothing;
        impl Sink for Nothing {}
        match self {
            Self::Unix(ns) => ns,
            Self::AfterStart(ns) => {
                run.processes().iter().map(Process::started_ns).min().unwrap_or(0).saturating_add(ns)
            }
            Self::BeforeEnd(ns) => {
                // Only its events tell when a process died.
                let known: Option<Vec<u64>> = run.processes().iter().map(Process::ended_ns).collect();
                let decoded = || {
                    run.decode(&Selection::default(), &mut Nothing)
                        .processes
                        .iter()
                        .map(|process| process.last_ns)
                        .collect()
                };
                known.unwrap_or_else(decoded).into_iter().max().unwrap_or(0).saturating_sub(ns)
            }
        }
    }
}

/// Whether any event passes. It decodes no further than the first that does.
fn matches_any(run: &Run, selection: &Selection) -> bool {
    struct Found(bool);
    impl BatchSink for Found {
        fn batch(&mut self, _: &Batch<'_>) {
            self.0 = true;
        }

        fn has_enough(&self) -> bool {
            self.0
        }
    }
    let mut found = Found(false);
    crate::input::context().scan(run, selection, &mut found).is_ok() && found.0
}

/// Makes wrong usage of an error about a field, and points to the filter that was probably meant.
pub(crate) fn of_fields(error: Error) -> anyhow::Error {
    let filter = match &error {
        Error::NoSuchField { name, .. } => match name.to_lowercase().as_str() {
            "duration" | "duration_ns" | "dur" | "latency" => Some("--min-duration"),
            "rank" | "pid" | "host" | "process" => Some("--process"),
            "name" | "op" | "op_type" => Some("--name"),
            "thread" | "tid" => Some("--thread"),
            "time" | "start" => Some("--from"),
            "step" => Some("--step"),
            "session" => Some("--session"),
            "category" => Some("--category"),
            _ => None,
        },
        Error::Incomparable { .. } | Error::TooManyGroups(_) => None,
        _ => return error.into(),
    };
    WrongUsage(format!("{error}{}", filter.map(|flag| format!("; see also {flag}")).unwrap_or_default())).into()
}

/// For when nothing matches. It fails if no event could meet a condition, and notes a session that the run lacks.
pub(crate) fn check_names(run: &Run, selection: &Selection) -> Result<()> {
    const LISTED: usize = 20;
    let context = crate::input::context();
    if let Some(wanted) = &selection.session {
        let sessions = context.steps(run)?.sessions();
        let names: BTreeSet<_> = sessions.iter().map(|session| session.name.as_deref().unwrap_or("''")).collect();
        if !sessions.is_empty() && !sessions.iter().any(|session| session.is_named(wanted)) {
            let more = if names.len() > LISTED { " and more" } else { "" };
            let names = Vec::from_iter(names.into_iter().take(LISTED)).join(", ");
            note_once(format!("no session is named {wanted:?}; the sessions are {names}{more}"));
        }
    }
    fields::check_conditions(run, &selection.conditions, &context).map_err(of_fields)
}

impl Filters {
    /// What the filters select. If that is nothing, a note says so.
    pub(crate) fn resolve(&self, run: &Run) -> Result<Selection> {
        let selection = self.resolve_silently(run)?;
        if selection != Selection::default() && !matches_any(run, &selection) {
            check_names(run, &selection)?;
            let id = run.processes().first().map_or("", Process::run);
            note_once(format!("no event matches the filters in run {id}"));
        }
        Ok(selection)
    }

    /// What each `--process` names.
    pub(crate) fn processes(&self) -> impl Iterator<Item = &str> {
        self.process.iter().map(|text| syntax::trim(text)).filter(|text| !text.is_empty())
    }

    /// For a command that applies some filters to steps and others to events.
    pub(crate) fn resolve_silently(&self, run: &Run) -> Result<Selection> {
        let mut selection = Selection::default();
        (selection.step, selection.session) = (self.step.clone(), self.session.clone());
        let of_step = self.step.as_ref().and_then(|step| step.session.as_ref());
        if of_step.zip(self.session.as_ref()).is_some_and(|(one, other)| one != other) {
            return Err(WrongUsage("--step and --session name different sessions".to_owned()).into());
        }
        (selection.from_ns, selection.to_ns) =
            (self.from.map(|from| from.unix_ns(run)), self.to.map(|to| to.unix_ns(run)));
        if selection.from_ns.zip(selection.to_ns).is_some_and(|(from_ns, to_ns)| from_ns > to_ns) {
            return Err(WrongUsage("--from is later than --to".to_owned()).into());
        }
        for wanted in self.processes() {
            selection.processes.extend(processes_named(run.processes().iter().map(Process::description), wanted)?);
        }
        (selection.threads, selection.names) = (self.thread.clone(), self.name.clone());
        selection.categories = self.category.concat();
        selection.min_duration_ns = self.min_duration.unwrap_or(0);
        selection.conditions = self.conditions.concat();
        Ok(selection)
    }
}
