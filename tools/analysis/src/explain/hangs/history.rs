//! How the other attempts of a run came to their ends.

use serde::{Serialize, Serializer};
use steptrace_decode::{AttemptEntry, Context, Run, Selection};

use super::finding::{Cause, Details, Finding};
use crate::attempts::{Ending, describe_ending};
use crate::{Result, json, units};

/// Only so many of the latest are decoded. Of the others, the states of their processes are told.
const EXAMINED: usize = 3;
/// An attempt's typical step is the median of so many of its last.
const TYPICAL_OF: usize = 1000;

#[derive(Debug, Serialize)]
struct Other {
    attempt: usize,
    #[serde(serialize_with = "json::text")]
    start_unix_ns: u64,
    processes: usize,
    state: &'static str,
    finding: Option<Finding>,
    text: String,
}

/// The attempts of a run, seen from one of them. It serializes as the list of the others.
#[derive(Debug)]
pub struct History {
    number: usize,
    /// The latest first.
    others: Vec<Other>,
    /// How this one ended, if it is the last.
    last_ending: Option<Ending>,
}

/// The finding that names what ended an attempt, with its clause.
fn cause(run: &Run, context: &Context) -> Result<Option<(Finding, String)>> {
    context.links(run)?;
    let (steps, all) = (context.steps(run)?, Selection::default());
    let session = steps.session(&all);
    let last = session.into_iter().flat_map(|session| steps.in_session(session.number).rev().take(TYPICAL_OF));
    let mut times_ns: Vec<_> = last.filter(|step| !step.is_open()).map(|step| step.duration_ns()).collect();
    times_ns.sort_unstable();
    let findings = super::find(run, &all, context, session, times_ns.get(times_ns.len() / 2).copied())?.findings;
    let is_alone = run.processes().iter().filter(|process| !super::is_helper(process)).count() == 1;
    Ok(findings.into_iter().next().and_then(|finding| {
        let clause = match &finding.details {
            Details::Mismatch(mismatch) => {
                format!("the ranks of group {} called different collectives", mismatch.group)
            }
            Details::Stall(stall) => {
                // A launcher kills the other ranks, so a death says nothing unless it was waited for, or there are none.
                let was_awaited = stall.waits.first().is_some_and(|wait| wait.direct);
                let is_death = matches!(finding.cause, Cause::Died | Cause::LastSeen);
                (!is_death || was_awaited || is_alone).then(|| stall.in_brief.clone())?
            }
        };
        Some((finding, clause))
    }))
}

impl History {
    /// Gives `None` unless `chosen` is one attempt of several. `read` loads another.
    pub fn of(
        chosen: &[AttemptEntry<'_>],
        context: &Context,
        read: impl Fn(AttemptEntry<'_>) -> Run,
    ) -> Result<Option<Self>> {
        let &[own] = chosen else { return Ok(None) };
        let other = |(index, attempt): (usize, AttemptEntry<'_>)| {
            let (finding, clause) = if index < EXAMINED { cause(&read(attempt), context)? } else { None }.unzip();
            let clause = clause.unwrap_or_else(|| describe_ending(attempt));
            Ok(Other {
                attempt: attempt.number(),
                start_unix_ns: attempt.started_ns(),
                processes: attempt.processes().len(),
                state: Ending::of(attempt).as_str(),
                finding,
                text: format!("In attempt {}, {clause}.", attempt.number()),
            })
        };
        let others = own.run().attempts().rev().filter(|attempt| attempt.number() != own.number());
        let others: Vec<_> = others.enumerate().map(other).collect::<Result<_>>()?;
        let last_ending = (own.number() == others.len()).then(|| Ending::of(own));
        Ok((!others.is_empty()).then_some(Self { number: own.number(), others, last_ending }))
    }

    /// A few sentences. `is_well` says that nothing keeps this attempt from going on.
    pub fn text(&self, is_well: bool) -> String {
        let times = match self.others.len() {
            1 => "once".to_owned(),
            count => format!("{} times", units::count(count as u64)),
        };
        let number = self.number;
        let mut sentences = vec![match self.last_ending.filter(|_| is_well) {
            Some(Ending::Exited) => format!("The job was restarted {times}, and attempt {number} finished."),
            Some(Ending::Running) => format!("The job was restarted {times}, and attempt {number} is running."),
            _ => format!("The job was restarted {times}, and this is attempt {number}."),
        }];
        sentences.extend(self.others.iter().take(EXAMINED).rev().map(|other| other.text.clone()));
        sentences.extend((self.others.len() > EXAMINED).then(|| "`steptrace info` lists the others.".to_owned()));
        sentences.join(" ")
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.collect_seq(self.others.iter().rev())
    }
}
