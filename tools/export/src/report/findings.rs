//! What `explain` found, in its order and its words.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::Value;
use steptrace_analysis::explain::{Compared, Confidence, Explanation, Finding, Pattern, Slowdown, Tail, hangs};
use steptrace_analysis::units::{counted, duration};

use super::html::{self, name, percent, prose};

const MOST_FINDINGS: usize = 8;
const UNFOLDED_FINDINGS: usize = 3;
const MOST_VALUES: usize = 12;
const MOST_MESSAGES: usize = 5;

pub(super) fn write(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    let Explanation { text, findings, remarks, .. } = explanation;
    writeln!(out, "<section id=findings class={}>", if findings.is_empty() { "calm" } else { "alarm" })?;
    if findings.first().map(Finding::text) != Some(text) {
        writeln!(out, "<p>{}</p>", prose(text))?;
    }
    let shown = &findings[..findings.len().min(MOST_FINDINGS)];
    for (place, finding) in shown.iter().enumerate() {
        if place == UNFOLDED_FINDINGS {
            writeln!(out, "<details><summary>{} more</summary>", shown.len() - place)?;
        }
        writeln!(out, "<article><p>{}</p>", prose(finding.text()))?;
        match finding {
            Finding::Stall(stall) => write_stall(out, stall)?,
            Finding::Slow(slowdown) => write_slowdown(out, explanation, slowdown)?,
        }
        writeln!(out, "</article>")?;
    }
    if shown.len() > UNFOLDED_FINDINGS {
        writeln!(out, "</details>")?;
    }
    html::left_out(out, findings.len(), MOST_FINDINGS, "findings, which steptrace explain --json lists")?;
    if let Some(bound) = explanation.main_bound() {
        writeln!(out, "<article id=bound><p>{}</p>", prose(&bound.text))?;
        super::steps::write_devices(out, bound)?;
        writeln!(out, "</article>")?;
    }
    explanation.tail.iter().try_for_each(|tail| write_tail(out, tail))?;
    remarks.iter().filter(|remark| !text.contains(*remark)).try_for_each(|remark| html::note(out, remark))?;
    writeln!(out, "</section>")
}

fn confidence(confidence: Confidence) -> String {
    match confidence {
        Confidence::Shown => "Shown".to_owned(),
        Confidence::Likely => "Likely".to_owned(),
    }
}

fn write_stall(out: &mut dyn Write, stall: &hangs::Finding) -> io::Result<()> {
    let figures = [
        ("Stood still for", (stall.lost_ns > 0).then(|| duration(stall.lost_ns))),
        ("Confidence", Some(confidence(stall.confidence))),
        ("Thread", stall.thread_name.clone()),
    ];
    html::figures(out, "facts", figures)?;
    write_values(out, "Then", values(&stall.fields, "").collect())
}

fn write_slowdown(out: &mut dyn Write, explanation: &Explanation, slowdown: &Slowdown) -> io::Result<()> {
    let Slowdown { lost_ns, steps, .. } = *slowdown;
    let step = slowdown.step.map_or_else(String::new, |id| id.to_string());
    let pattern = match slowdown.pattern {
        Pattern::Once => format!("Once, in step {step}"),
        Pattern::WarmUp => format!("Warm-up, {}", counted(steps, "step")),
        Pattern::Periodic => format!("Recurs, in {}", counted(steps, "step")),
        Pattern::Since => format!("Since step {step}"),
        Pattern::Drift => "Keeps growing".to_owned(),
        Pattern::Always => "In every step".to_owned(),
        other => format!("{other:?}"),
    };
    let run_ns = explanation.session.as_ref().map(|session| session.total_ns).filter(|&run_ns| run_ns >= lost_ns);
    let share = run_ns.map_or_else(String::new, |run_ns| match percent(lost_ns, run_ns) {
        ..1.0 => ", under 1% of the run".to_owned(),
        share => format!(", {share:.0}% of the run"),
    });
    let figures = [
        ("Pattern", Some(pattern)),
        ("Time lost", Some(duration(lost_ns) + &share)),
        (
            "The run without it",
            run_ns.map(|run_ns| format!("{}, not {}", duration(run_ns - lost_ns), duration(run_ns))),
        ),
        ("Confidence", Some(confidence(slowdown.confidence))),
        ("Thread", slowdown.thread_name.as_deref().map(str::to_owned)),
        ("Not running for", slowdown.off_cpu_ns.filter(|&ns| ns > 0).map(duration)),
    ];
    html::figures(out, "facts", figures)?;
    write_values(out, "Then", values(&slowdown.fields, "").chain(values(&slowdown.counters, "counter")).collect())?;
    for message in slowdown.messages.iter().take(MOST_MESSAGES) {
        let [severity, source, text] = [&message.severity, &message.name, &message.message].map(|text| name(text));
        writeln!(out, "<p class=message><b class=bad>{severity}</b> {source}: {text}</p>")?;
    }
    Ok(())
}

fn write_tail(out: &mut dyn Write, tail: &Tail) -> io::Result<()> {
    writeln!(out, "<article id=tail><p>{}</p>", prose(&tail.text))?;
    let of_ops = tail.ops.iter().flat_map(|op| values(&op.fields, op.name.as_deref().unwrap_or_default()));
    write_values(out, "Slowest 1%", values(&tail.fields, "").chain(of_ops).collect())?;
    writeln!(out, "</article>")
}

/// A name, a remark on whose it is, and its value beside the usual one.
type Row<'a> = (&'a str, &'a str, &'a Compared);

fn values<'a>(values: &'a BTreeMap<String, Compared>, remark: &'a str) -> impl Iterator<Item = Row<'a>> {
    values.iter().map(move |(name, compared)| (&**name, remark, compared))
}

/// Those that differ come first.
fn write_values(out: &mut dyn Write, when: &str, mut rows: Vec<Row<'_>>) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_by_key(|(.., compared)| compared.value == compared.typical);
    write!(out, "<table class=values><tr><th><th>{when}<th>Usually")?;
    for &(label, remark, Compared { value, typical, .. }) in rows.iter().take(MOST_VALUES) {
        let class = if value == typical { "same" } else { "differs" };
        let [value, typical] = [value, typical].map(|value| match value {
            Value::Null => "–".to_owned(),
            Value::String(text) => text.clone(),
            _ => value.as_f64().filter(|number| number.abs() < 1e15).map_or_else(|| value.to_string(), html::number),
        });
        write!(out, "\n<tr class={class}><td>{} <span class=note>{}</span>", name(label), name(remark))?;
        write!(out, "<td>{}<td>{}", name(&value), name(&typical))?;
    }
    writeln!(out, "</table>")?;
    html::left_out(out, rows.len(), MOST_VALUES, "further values")
}
