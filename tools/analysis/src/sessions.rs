//! The sessions that an analysis of one session leaves out.

use std::cmp::Reverse;

use steptrace_decode::Selection;
use steptrace_decode::index::{Session, Steps};

use crate::units::{count, counted};

/// A sentence on the ranks' sessions other than `judged`, unless the user has made the choice.
pub(crate) fn left_out(steps: &Steps, selection: &Selection, judged: Option<&str>) -> Option<String> {
    let is_left_out = |session: &&Session| session.helper.is_none() && session.name.as_deref() != judged;
    let mut others: Vec<_> = steps.sessions().iter().filter(is_left_out).collect();
    others.sort_by_key(|session| Reverse(session.steps));
    let (first, rest) = others.split_first().filter(|_| selection.session.is_none() && selection.step.is_none())?;
    let name = first.name.as_deref().unwrap_or("''");
    let more = if rest.is_empty() { String::new() } else { format!(", and {} more", count(rest.len() as u64)) };
    Some(format!(
        "The run also has the session {name} ({}){more}. Name a session with `--session` to judge its steps.",
        counted(first.steps, "step")
    ))
}
