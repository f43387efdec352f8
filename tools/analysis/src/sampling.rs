//! Saying that a run recorded only some of its steps.

use std::collections::BTreeSet;

use steptrace_decode::Report;

fn rules(report: &Report) -> BTreeSet<&str> {
    report.processes.iter().filter_map(|process| process.sampling.as_deref()).collect()
}

pub fn rule_text(rule: &str) -> String {
    if rule == "unknown" {
        "by a rule that is not recorded".to_owned()
    } else {
        format!("with STEPTRACE_SAMPLE={rule}")
    }
}

/// A sentence without its capital and its full stop, unless all steps were recorded.
pub fn text(report: &Report) -> Option<String> {
    const MOST_RULES: usize = 3;
    let rules: Vec<_> = rules(report).into_iter().take(MOST_RULES).map(rule_text).collect();
    let is_whole_run = report.processes.iter().all(|process| process.sampling.is_some());
    let (what, how) = (if is_whole_run { "the run" } else { "a part of the run" }, rules.join(" and "));
    (!rules.is_empty()).then(|| format!("{what} was sampled {how}, so its figures leave out the other steps"))
}
