//! A run as one page of HTML.
//!
//! It shows an [`Explanation`], the steps of the index, and what one more pass over the run finds: the summary, the
//! transfers, the counters, and what each thread did during the steps that are explained.
//!
//! Every list on it has a cap, and every text a greatest length, which keeps it under 10 MB. All of it
//! is drawn here, so it can be read where scripts are blocked; its script only sorts and opens.

mod counters;
mod findings;
mod html;
mod lanes;
mod sessions;
mod steps;
mod tables;
mod timeline;
mod transfers;

use std::io::{self, Write};

use steptrace_analysis::explain::{Explanation, Options};
use steptrace_analysis::summary::{self, Summary};
use steptrace_analysis::{sampling, units};
use steptrace_decode::{Batch, BatchSink, Context, EventKind, Process, Report, Run, Selection, Split};

use self::counters::Counters;
use self::html::name;
use self::lanes::Lanes;
use self::transfers::Transfers;

/// What the page wants of `explain`.
pub const EXPLAIN: Options = Options { steps: 5 };
/// The browser itself refuses any request.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// What the page reads from the run besides its summary. A pass fills the parts that are there.
#[derive(Default)]
struct Details<'a> {
    transfers: Option<Transfers>,
    surroundings: Option<(Lanes<'a>, Counters)>,
}

impl BatchSink for Details<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        if let Some(transfers) = &mut self.transfers {
            transfers.add(batch);
        }
        if let Some((lanes, counters)) = &mut self.surroundings {
            lanes.add(batch);
            counters.add(batch);
        }
    }
}

/// The places in a batch of the events of one kind.
fn of_kind<'a>(batch: &'a Batch<'_>, kind: EventKind) -> impl Iterator<Item = usize> + 'a {
    // Most batches have none, and this test is done many events at a time.
    let has_any = batch.kinds().iter().fold(false, |has_any, &other| has_any | (other == kind));
    let kinds = if has_any { batch.kinds() } else { &[] };
    (0..kinds.len()).filter(move |&at| kinds[at] == kind)
}

/// Writes the page. `explanation` is of the same run and selection, with the options [`EXPLAIN`].
pub fn write(
    run: &Run,
    selection: &Selection,
    context: &Context,
    explanation: &Explanation,
    out: &mut dyn Write,
) -> crate::Result<()> {
    // A chosen step narrows the tables. The charts keep what is around it.
    let mut around = selection.clone();
    (around.step, around.session) = (None, None);
    let shown = lanes::processes(run, explanation);
    let surroundings = || Some((Lanes::new(run, &explanation.steps, &shown), Counters::new(run, &shown)));
    let is_one_pass = around == *selection;
    let new_details =
        || Details { transfers: Some(Transfers::default()), surroundings: surroundings().filter(|_| is_one_pass) };
    let (summary, mut details) = summary::summary_with(run, selection, context, new_details)?;
    if !is_one_pass {
        let new_details = || Details { transfers: None, surroundings: surroundings() };
        details.extend(context.scan_parallel(run, &around, Split::Batches, new_details)?.0);
    }
    let transfers: Vec<_> = details.iter_mut().filter_map(|details| details.transfers.take()).collect();
    let (lanes, counters): (Vec<_>, Vec<_>) = details.into_iter().filter_map(|details| details.surroundings).unzip();
    let counters = Counters::merge(counters);

    write_head(out, run, *selection != Selection::default(), !counters.is_empty())?;
    findings::write(out, explanation)?;
    if let Some(text) = sampling::text(&summary.report) {
        html::note(out, &format!("Note that {text}."))?;
    }
    write_figures(out, explanation, &summary)?;
    sessions::write(out, run, &around, explanation)?;
    steps::write(out, run, explanation, &Lanes::merge(lanes))?;
    counters.write(out, run, explanation)?;
    tables::write_ops(out, &summary)?;
    transfers::write(out, &transfers)?;
    tables::write_loss(out, run, &summary.report)?;
    let version = env!("CARGO_PKG_VERSION");
    writeln!(
        out,
        "<footer class=note>steptrace {version}. To browse every event, use <code>steptrace export</code>.</footer>"
    )?;
    Ok(writeln!(out, "<script>{}</script>", include_str!("page.js"))?)
}

fn write_head(out: &mut dyn Write, run: &Run, is_filtered: bool, has_counters: bool) -> io::Result<()> {
    let first = run.processes().first();
    let title = name(first.map_or("", |process| &*process.description().program));
    writeln!(out, "<!doctype html><html lang=en><meta charset=utf-8>")?;
    writeln!(out, "<meta http-equiv=Content-Security-Policy content=\"{POLICY}\">")?;
    writeln!(
        out,
        "<meta name=viewport content=\"width=device-width,initial-scale=1\"><link rel=icon href=\"data:,\">"
    )?;
    writeln!(out, "<title>{title} · steptrace</title><style>{}</style>", include_str!("page.css"))?;
    let started = units::time(run.processes().iter().map(Process::started_ns).min().unwrap_or(0));
    let (id, filtered) = (name(first.map_or("", Process::run)), if is_filtered { " · filtered" } else { "" });
    writeln!(out, "<header><h1>{title}</h1><span class=note>run {id} · {started}{filtered}</span>")?;
    let counters = if has_counters { "<a href=#counters>Counters</a>" } else { "" };
    writeln!(
        out,
        "<nav>{counters}<a href=#ops>Ops</a><a href=#transfers>Transfers</a><a href=#loss>Loss</a></nav></header>"
    )
}

fn write_figures(out: &mut dyn Write, explanation: &Explanation, summary: &Summary) -> io::Result<()> {
    let Report { events, damaged, ref processes, .. } = summary.report;
    let session = explanation.session.as_ref();
    let figures = [
        ("Processes", Some(units::count(processes.len() as u64))),
        ("Steps", session.map(|session| units::count(session.steps))),
        ("Typical step", session.map(|session| units::duration(session.typical_ns))),
        (
            "Spent waiting",
            session.and_then(|session| session.waiting_share).map(|share| format!("{:.0}%", 100.0 * share)),
        ),
        ("Events", Some(units::count(events.decoded))),
        ("Events lost", Some(units::count(events.overwritten.saturating_add(events.dropped)))),
        ("Damaged places", (damaged > 0).then(|| units::count(damaged))),
    ];
    html::figures(out, "figures", figures)
}
