//! The chart of step times.

use std::io::{self, Write};

use super::html::{self, percent};
use steptrace_analysis::explain::StepExplanation;
use steptrace_analysis::units::{self, duration};
use steptrace_decode::index::Step;

const MOST_BARS: usize = 300;

fn time_ns(step: &Step<'_>) -> u64 {
    step.longest().duration_ns()
}

/// `steps` are of one session, and not empty. A bar links to its step among `explained`.
pub(super) fn write(out: &mut dyn Write, steps: &[Step<'_>], explained: &[StepExplanation]) -> io::Result<()> {
    let typical = explained.iter().find_map(|step| Some((step.typical_ns?, step.noise_ns)));
    let limit_ns = typical.map_or(u64::MAX, |(typical_ns, noise_ns)| typical_ns.saturating_add(noise_ns));
    let is_outlier = |step: &Step<'_>| !step.is_open() && time_ns(step) > limit_ns;
    // A step that hangs would flatten all the others.
    let top_ns = steps.iter().max_by_key(|step| (!step.is_open(), time_ns(step))).map_or(0, time_ns);
    let size = steps.len().div_ceil(MOST_BARS);

    let outliers = units::counted(steps.iter().filter(|step| is_outlier(step)).count() as u64, "outlier");
    write!(out, "<p class=legend><span><i class=bar-key></i>step</span>")?;
    if typical.is_some() {
        write!(out, "<span><i class=outlier></i>{outliers} above {}</span>", duration(limit_ns))?;
    }
    if steps.iter().any(|step| step.is_open() || step.has_failed() || step.is_incomplete) {
        write!(out, "<span><i class=partial></i>unfinished, failed or partly lost</span>")?;
    }
    write!(out, "</p><div class=chart>")?;
    for ns in html::ticks(top_ns) {
        write!(
            out,
            "<div class=level style=bottom:{:.2}%><span>{}</span></div>",
            percent(ns, top_ns),
            html::tick_label(ns)
        )?;
    }
    for group in steps.chunks(size) {
        let step = group.iter().max_by_key(|step| time_ns(step)).unwrap_or(&group[0]);
        let (class, mark) = match step {
            _ if step.is_open() => ("partial", ", unfinished"),
            _ if is_outlier(step) => ("outlier", ", an outlier"),
            _ if step.has_failed() => ("partial", ", failed"),
            _ if step.is_incomplete => ("partial", ", partly lost"),
            _ => ("plain", ""),
        };
        let is_here = |found: &StepExplanation| {
            found.name.session == step.session.name && group.iter().any(|step| step.id == found.name.id)
        };
        let link = explained.iter().position(is_here).map_or_else(String::new, |at| format!(" href=#slow-{at}"));
        let (id, time, height) = (step.id, duration(time_ns(step)), percent(time_ns(step), top_ns));
        writeln!(
            out,
            "<a{link} title=\"Step {id}: {time}{mark}\"><i class={class} style=height:{height:.2}%></i></a>"
        )?;
    }
    let (first, last) = (steps[0].id, steps[steps.len() - 1].id);
    writeln!(out, "</div><p class=ends><span>step {first}</span><span>step {last}</span></p>")?;
    if size > 1 {
        html::note(out, &format!("Each bar is the slowest of {} steps in a row.", units::count(size as u64)))?;
    }
    Ok(())
}
