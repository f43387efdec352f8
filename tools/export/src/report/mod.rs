//! A run as one page of HTML.
//!
//! Every list on it has a cap, and every text a greatest length, which keeps it under 10 MB. All of it
//! is drawn here, so it can be read where scripts are blocked; its script only sorts and opens.

mod chart;
mod html;
mod slow_steps;
mod tables;
mod transfers;

use std::io::{self, Write};

use steptrace_decode::{Process, Report, Run, Selection};

use self::html::{name, prose};
use steptrace_analysis::distribution::Distribution;
use steptrace_analysis::explain::{self, Explanation, Finding, Options};
use steptrace_analysis::steps::step_within;
use steptrace_analysis::summary::summary;
use steptrace_analysis::units;

const SLOWEST_STEPS: usize = 5;
const MOST_FINDINGS: usize = 8;
/// The browser itself refuses any request.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// Writes the page.
pub fn write(out: &mut dyn Write, run: &Run, selection: &Selection) -> crate::Result<Report> {
    let explanation = explain::explain(run, selection, &Default::default(), &Options { steps: SLOWEST_STEPS })?;
    let report = explanation.report.clone();
    let first = run.processes().first();
    let title = first.map_or("", |process| &*process.description().program);
    writeln!(out, "<!doctype html><html lang=en><meta charset=utf-8>")?;
    writeln!(out, "<meta http-equiv=Content-Security-Policy content=\"{POLICY}\">")?;
    writeln!(
        out,
        "<meta name=viewport content=\"width=device-width,initial-scale=1\"><link rel=icon href=\"data:,\">"
    )?;
    writeln!(out, "<title>{} · steptrace</title><style>{}</style>", name(title), include_str!("page.css"))?;
    let started = units::time(run.processes().iter().map(Process::started_ns).min().unwrap_or(0));
    let filtered = if *selection == Selection::default() { "" } else { " · filtered" };
    let id = name(first.map_or("", Process::run));
    writeln!(out, "<header><h1>{}</h1><span class=note>run {id} · {started}{filtered}</span>", name(title))?;
    writeln!(out, "<nav><a href=#ops>Ops</a><a href=#transfers>Transfers</a><a href=#loss>Loss</a></nav></header>")?;
    write_findings(out, &explanation)?;
    if let Some(text) = steptrace_analysis::sampling::text(&report) {
        html::note(out, &format!("Note that {text}."))?;
    }
    write_steps(out, run, selection, &explanation, &report)?;
    if !explanation.steps.is_empty() {
        slow_steps::write(out, run, &explanation)?;
    }
    tables::write_ops(out, &summary(run, selection, &Default::default())?)?;
    transfers::write(out, run, selection)?;
    tables::write_loss(out, run, &report)?;
    let version = env!("CARGO_PKG_VERSION");
    writeln!(
        out,
        "<footer class=note>steptrace {version}. To browse every event, use <code>steptrace export</code>.</footer>"
    )?;
    writeln!(out, "<script>{}</script>", include_str!("page.js"))?;
    Ok(report)
}

fn write_findings(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    let (headline, findings) = (&explanation.text, &explanation.findings);
    let class = if findings.is_empty() { "calm" } else { "alarm" };
    writeln!(out, "<section id=findings class={class}><p>{}</p>", prose(headline))?;
    let texts = findings.iter().take(MOST_FINDINGS).map(Finding::text);
    for text in texts.chain(explanation.remarks.iter().map(String::as_str)).filter(|text| text != headline) {
        writeln!(out, "<p>{}</p>", prose(text))?;
    }
    html::left_out(out, findings.len(), MOST_FINDINGS, "findings, which steptrace explain --json lists")?;
    writeln!(out, "</section>")
}

/// The main figures and the chart.
fn write_steps(
    out: &mut dyn Write,
    run: &Run,
    selection: &Selection,
    explanation: &Explanation,
    report: &Report,
) -> io::Result<()> {
    let session = run.steps().session(selection);
    let all = run.steps().iter().filter_map(|step| step_within(step, selection));
    let (steps, others): (Vec<_>, Vec<_>) = all.partition(|step| Some(step.session) == session);
    let mut times = Distribution::default();
    steps.iter().filter(|step| !step.is_open()).for_each(|step| _ = times.add(step.longest().duration_ns()));
    let time = |percent| times.percentile_ns(percent).map_or_else(|| "–".to_owned(), units::duration);
    let figures = [
        ("Processes", units::count(report.processes.len() as u64)),
        ("Steps", units::count(steps.len() as u64)),
        ("Median step", time(50)),
        ("Slowest step", time(100)),
        ("Events", units::count(report.events.decoded)),
        ("Events lost", units::count(report.events.overwritten.saturating_add(report.events.dropped))),
    ];
    write!(out, "<dl>")?;
    let damage = (report.damaged > 0).then(|| ("Damaged places", units::count(report.damaged)));
    figures
        .into_iter()
        .chain(damage)
        .try_for_each(|(label, figure)| write!(out, "<div><dt>{label}<dd>{figure}</div>"))?;
    writeln!(out, "</dl>")?;
    if !steps.is_empty() {
        writeln!(out, "<section id=steps><h2>Step times</h2>")?;
        chart::write(out, &steps, &explanation.steps)?;
        html::left_out(out, others.len(), 0, "steps of other sessions, which --step SESSION:ID shows")?;
        writeln!(out, "</section>")?;
    }
    Ok(())
}
