//! The sessions that an analysis of one session leaves out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use steptrace_decode::Selection;
use steptrace_decode::index::Steps;

use crate::distribution::Distribution;
use crate::units::{count, counted, duration};

/// A sentence on the ranks' sessions other than `judged`, unless the user has made the choice. It names the one whose
/// slowest step stands out most.
pub(crate) fn left_out(steps: &Steps, selection: &Selection, judged: Option<&str>) -> Option<String> {
    if selection.session.is_some() || selection.step.is_some() || steps.sessions().len() < 2 {
        return None;
    }
    let mut others = BTreeMap::<_, Distribution>::new();
    for step in steps.iter().filter(|step| !step.is_helpers() && step.session.name.as_deref() != judged) {
        others.entry(step.session.name.as_deref()).or_default().add(step.duration_ns());
    }
    let times = |all: &Distribution| [all.percentile_ns(50), all.max_ns()].map(|ns| ns.unwrap_or(0));
    let (name, all) = others.iter().min_by_key(|(_, all)| {
        let [typical_ns, slowest_ns] = times(all);
        Reverse(slowest_ns.saturating_sub(typical_ns))
    })?;
    let [typical, slowest] = times(all).map(duration);
    let more = match others.len() as u64 - 1 {
        0 => String::new(),
        more => format!(", and {} more", count(more)),
    };
    Some(format!(
        "The run also has the session {} ({}, typically {typical}, up to {slowest}){more}. Name one with `--session` to \
         judge it.",
        name.unwrap_or("''"),
        counted(all.count(), "step")
    ))
}
