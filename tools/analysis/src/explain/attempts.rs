//! How the attempts before the one that is explained came to their ends.

use serde_json::{Value, json};
use steptrace_decode::{AttemptEntry, Run, Selection};

use super::model::{Explanation, StallCause};
use super::{json, wording};
use crate::attempts::{Ending, describe_ending};
use crate::units;

/// Only so many of the latest are decoded. Of the others, the states of their processes are told.
const EXAMINED: usize = 3;

struct Other {
    facts: Value,
    text: String,
}

/// The attempts of a run, seen from one of them.
pub struct History {
    number: usize,
    /// The latest first.
    others: Vec<Other>,
    /// How this one ended, if it is the last.
    last_ending: Option<Ending>,
}

/// The finding that names what ended an attempt, in words and as JSON.
fn cause(run: &Run) -> Option<(String, Value)> {
    let (explanation, _) = super::explain(run, &Selection::default(), 0).ok()?;
    // A launcher kills the other ranks, so a death says nothing unless it was waited for, or there are none.
    let is_alone = run.processes().iter().filter(|process| !super::is_helper(process)).count() == 1;
    let stall = explanation.stalls.first().filter(|stall| {
        !matches!(stall.cause, StallCause::Died | StallCause::LastSeen) || stall.is_absent || is_alone
    })?;
    Some((wording::stall_in_brief(run, stall), json::stall(run, stall)))
}

impl History {
    /// Returns `None` unless `chosen` is one attempt of several.
    pub fn of(chosen: &[AttemptEntry<'_>], read: impl Fn(AttemptEntry<'_>) -> Run) -> Option<Self> {
        let &[own] = chosen else { return None };
        let other = |(index, attempt): (usize, AttemptEntry<'_>)| {
            let (text, finding) = (index < EXAMINED).then(|| cause(&read(attempt))).flatten().unzip();
            let text =
                format!("In attempt {}, {}.", attempt.number(), text.unwrap_or_else(|| describe_ending(attempt)));
            let mut facts = crate::attempts::to_json(attempt);
            (facts["finding"], facts["text"]) = (finding.into(), text.as_str().into());
            Other { facts, text }
        };
        let others = own.run().attempts().rev().filter(|attempt| attempt.number() != own.number());
        let others: Vec<_> = others.enumerate().map(other).collect();
        let last_ending = (own.number() == others.len()).then(|| Ending::of(own));
        (!others.is_empty()).then_some(Self { number: own.number(), others, last_ending })
    }

    pub fn text(&self, explanation: &Explanation) -> String {
        let times = match self.others.len() {
            1 => "once".to_owned(),
            count => format!("{} times", units::count(count as u64)),
        };
        let (number, is_well) = (self.number, explanation.stalls.is_empty() && explanation.mismatches.is_empty());
        let mut sentences = vec![match self.last_ending.filter(|_| is_well) {
            Some(Ending::Exited) => format!("The job was restarted {times}, and attempt {number} finished."),
            Some(Ending::Running) => format!("The job was restarted {times}, and attempt {number} is running."),
            _ => format!("The job was restarted {times}, and this is attempt {number}."),
        }];
        sentences.extend(self.others.iter().take(EXAMINED).rev().map(|other| other.text.clone()));
        sentences.extend((self.others.len() > EXAMINED).then(|| "`steptrace info` lists the others.".to_owned()));
        sentences.join(" ")
    }

    pub fn to_json(&self) -> Value {
        json!(self.others.iter().rev().map(|other| &other.facts).collect::<Vec<_>>())
    }
}
