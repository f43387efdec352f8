//! Adds up verdicts, in all and by each trait of the jobs.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Job, Miss, Verdict};

/// In how many of the jobs to which a question applies the answer was yes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    /// The answer was yes.
    pub yes: u64,
    /// The question applied.
    pub of: u64,
}

impl Share {
    fn add(&mut self, answer: Option<bool>) {
        self.yes += u64::from(answer == Some(true));
        self.of += u64::from(answer.is_some());
    }

    /// It is 0 of none.
    pub fn percent(self) -> f64 {
        100.0 * self.yes as f64 / self.of.max(1) as f64
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = if self.of == 0 { String::new() } else { format!("{:.1}% of {:<4}", self.percent(), self.of) };
        write!(out, "{text:>16}")
    }
}

/// The fields of [`Verdict`], over many jobs.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Tally {
    pub right_first: Share,
    pub wrong_cause_shown: Share,
    pub false_alarms: Share,
    pub fixed_time_right: Share,
    pub lost_time_right: Share,
}

impl Tally {
    fn add(&mut self, verdict: &Verdict) {
        self.right_first.add(verdict.fault.map(|fault| fault.is_ok()));
        self.wrong_cause_shown.add(Some(verdict.shows_wrong_cause));
        self.false_alarms.add(verdict.has_false_alarm);
        self.fixed_time_right.add(verdict.is_fixed_time_right);
        self.lost_time_right.add(verdict.is_lost_time_right);
    }

    /// The targets: 97% right, no wrong cause shown, false alarms in 1%, and 97% of the times after a fix within 10%.
    pub fn meets_targets(&self) -> bool {
        let is_mostly = |share: Share| share.of == 0 || share.percent() >= 97.0;
        is_mostly(self.right_first)
            && self.wrong_cause_shown.yes == 0
            && self.false_alarms.percent() <= 1.0
            && is_mostly(self.fixed_time_right)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { right_first, wrong_cause_shown, false_alarms, fixed_time_right, lost_time_right } = self;
        write!(out, "{right_first}{:>12}{false_alarms}{fixed_time_right}{lost_time_right}", wrong_cause_shown.yes)
    }
}

/// The scores of many jobs. It displays as a table.
#[derive(Default)]
pub struct Scores {
    /// Over all jobs.
    pub total: Tally,
    by_trait: BTreeMap<(&'static str, String), Tally>,
    misses: BTreeMap<Miss, u64>,
}

impl Scores {
    /// Counts one job.
    pub fn add(&mut self, job: &Job, verdict: &Verdict) {
        self.total.add(verdict);
        job.traits().into_iter().for_each(|key| self.by_trait.entry(key).or_default().add(verdict));
        verdict.fault.and_then(Result::err).into_iter().for_each(|miss| *self.misses.entry(miss).or_default() += 1);
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [right, wrong, alarms, fixed, lost] =
            ["right first", "wrong shown", "false alarms", "fixed run ±10%", "lost ±10%"];
        writeln!(out, "{:26}{right:>16}{wrong:>12}{alarms:>16}{fixed:>16}{lost:>16}", "")?;
        let mut latest = "";
        for ((name, value), tally) in &self.by_trait {
            let heading = if std::mem::replace(&mut latest, name) == *name { "" } else { name };
            writeln!(out, "{heading:8}{value:18}{tally}")?;
        }
        writeln!(out, "{:26}{}", "all", self.total)?;
        writeln!(out, "{:26}{:>16}{:>12}{:>16}{:>16}", "target", "97%", 0, "1%", "97%")?;
        writeln!(out, "misses: {:?}", self.misses)
    }
}
