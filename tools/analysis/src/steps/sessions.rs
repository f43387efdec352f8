//! The times of each session's steps.

use std::collections::BTreeMap;

use serde::Serialize;
use steptrace_decode::index::{SessionNumber, Step};

use crate::distribution::Distribution;
use crate::json;

const MOST_SESSIONS: usize = 1000;

/// The selected steps of one session that have ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SessionTimes<'a> {
    /// Its name.
    pub session: Option<&'a str>,
    /// The id of its run.
    pub run: &'a str,
    /// Its attempt.
    pub attempt: usize,
    /// Whether these are steps in which no rank has a part.
    pub helper: bool,
    /// Their durations.
    #[serde(flatten)]
    pub durations: Distribution,
    /// The id of the last of those that took longest.
    #[serde(serialize_with = "json::text")]
    pub slowest: u64,
}

#[derive(Default)]
pub(super) struct Sessions<'a>(BTreeMap<(bool, SessionNumber), SessionTimes<'a>>);

impl<'a> Sessions<'a> {
    pub(super) fn add(&mut self, step: &Step<'a>) {
        let (session, helper, ns) = (step.session, step.is_helpers(), step.duration_ns());
        if step.is_open() || self.0.len() == MOST_SESSIONS && !self.0.contains_key(&(helper, session.number)) {
            return;
        }
        let times = self.0.entry((helper, session.number)).or_insert_with(|| SessionTimes {
            session: session.name.as_deref(),
            run: &session.run,
            attempt: session.attempt,
            helper,
            durations: Distribution::default(),
            slowest: step.id,
        });
        times.durations.add(ns);
        if times.durations.max_ns() == Some(ns) {
            times.slowest = step.id;
        }
    }

    /// Those of ranks come first.
    pub(super) fn into_times(self) -> Vec<SessionTimes<'a>> {
        self.0.into_values().collect()
    }
}
